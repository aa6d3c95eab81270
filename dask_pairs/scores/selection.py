"""Selects scores, validates their parameters and computes their values."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import e, inf
from numbers import Real

from dask_pairs.errors import (
    InputError,
    LimitError,
    MissingExtraError,
    OptionName,
    UndefinedScoreError,
)
from dask_pairs.model.summary import Summary, Table
from dask_pairs.scores.base import AVERAGE_METHODS, Score, ScoreContext
from dask_pairs.scores.registry import REGISTRY, parse_score_names, resolve_score_names

_UNITS_BY_LOG_BASE: Mapping[object, str] = {e: "nats", 2: "bits", 10: "hartleys"}


@dataclass(frozen=True)
class ScoreValues:
    """Computed scores by name, in request order."""

    values: dict[str, float] = field(default_factory=dict)
    undefined: dict[str, str] = field(default_factory=dict)
    """For each score that holds `finite_value`, the condition under which it is undefined."""
    not_computed: dict[str, str] = field(default_factory=dict)
    """For each score that is missing from `values`, the error message."""
    units: dict[str, str] = field(default_factory=dict)
    """For each score that depends on `log_base`, its unit, such as "bits"."""


@dataclass(frozen=True)
class ScoreSelection:
    """The requested score names, and the options with which to compute them."""

    names: str | Sequence[str] | None = None
    """Names or aliases, "all", or None for the default scores of the output format."""
    force_finite: bool = True
    finite_value: float = 0.0
    parameters: Mapping[str, object] = field(default_factory=dict, hash=False)
    """Score parameters such as `beta`. Each is passed to the scores that accept it."""
    other_scores: Sequence[Score] = field(default=(), compare=False)
    """Scores outside `names` that also receive `parameters`, such as those of requirements."""

    def __post_init__(self) -> None:
        if not isinstance(self.finite_value, Real):
            raise InputError(
                t"{OptionName('finite_value')} must be a number, not {self.finite_value!r}."
            )
        if self.names is not None:  # `names` may be an iterator, and is read more than once.
            object.__setattr__(self, "names", tuple(parse_score_names(self.names)))

    @property
    def includes_all(self) -> bool:
        """Whether `names` contains "all", in which case unavailable scores raise no error."""
        return "all" in map(str.lower, self.names or ())

    def validate_weighted(self) -> None:
        """Raise InputError if `names` lists a score that has no meaning for weighted items."""
        if self.names is None or self.includes_all:
            return
        for name, score in resolve_score_names(self.names).items():
            if not score.supports_weights:
                raise InputError(
                    t"{name} has no meaning for weighted items. Choose another score, or omit "
                    t"{OptionName('weight')}."
                )

    def validate_parameters(self, scores: Iterable[Score]) -> dict[str, object]:
        """Return the normalized `parameters`, which `scores` or `other_scores` must accept."""
        return validate_parameters([*scores, *self.other_scores], self.parameters)

    def resolve_calls(self) -> list[tuple[str, Score, Mapping[str, object]]]:
        """Return the requested name, the score and the validated arguments of each score."""
        scores = resolve_score_names(self.names)
        parameters = self.validate_parameters(scores.values())
        return [(name, score, score.select_arguments(parameters)) for name, score in scores.items()]

    def compute(
        self, summary: Summary, table: Table | None = None, *, skip_unavailable: bool = False
    ) -> ScoreValues:
        """Compute the selected scores from `summary` and `table`, keyed by the requested names.

        An undefined score is `finite_value` if `force_finite`, and raises UndefinedScoreError
        otherwise. LimitError and MissingExtraError are recorded in `not_computed` if
        `skip_unavailable`. Raises InputError for an invalid parameter or an empty `summary`.
        """
        calls = self.resolve_calls()
        if not summary.n:
            raise InputError("There are no items to score.")
        context, score_values = ScoreContext(summary, table), ScoreValues()
        for name, score, arguments in calls:
            if context.weighted_sums and not score.supports_weights:
                if not (skip_unavailable or self.includes_all or self.names is None):
                    self.validate_weighted()
                score_values.not_computed[name] = "It has no meaning for weighted items."
                continue
            if "log_base" in score.parameters:
                base = arguments.get("log_base", e)
                score_values.units[name] = _UNITS_BY_LOG_BASE.get(base, f"base-{base} units")
            try:
                score_values.values[name] = score(context, **arguments)
            except UndefinedScoreError:
                if not self.force_finite:
                    raise
                score_values.values[name] = float(self.finite_value)
                is_weightless = context.weighted_sums and not context.weighted_sums.total
                score_values.undefined[name] = (
                    "all weights are 0" if is_weightless else score.undefined
                )
            except (LimitError, MissingExtraError) as error:
                if not (skip_unavailable or self.includes_all):
                    raise
                score_values.not_computed[name] = str(error)
        return score_values


def validate_parameters(
    scores: Collection[Score], parameters: Mapping[str, object]
) -> dict[str, object]:
    """Return the normalized `parameters`.

    Raises InputError if a value is invalid, or if none of `scores` accepts a parameter.
    """
    for name, value in parameters.items():
        if name not in _VALIDATORS:
            choices = ", ".join(_VALIDATORS)
            raise InputError(f"No score takes {name!r}. The parameters are {choices}.")
        if not any(name in score.parameters for score in scores):
            choices = ", ".join(key for key, score in REGISTRY.items() if name in score.parameters)
            raise InputError(
                f"No selected score accepts {name}={value!r}. It applies to {choices}."
            )
    return {name: _VALIDATORS[name](value) for name, value in parameters.items()}


def _validate_beta(value: object) -> float:
    if not (isinstance(value, Real) and 0 <= float(value) < inf):
        raise InputError(t"{OptionName('beta')} must be a finite number, 0 or more, not {value!r}.")
    return float(value)


def _validate_average_method(value: object) -> str:
    if value not in AVERAGE_METHODS:
        choices = ", ".join(AVERAGE_METHODS)
        raise InputError(t"{OptionName('average_method')} must be one of {choices}, not {value!r}.")
    return str(value)


def _validate_log_base(value: object) -> float:
    if not (isinstance(value, Real) and 1 < float(value) < inf):
        raise InputError(
            t"{OptionName('log_base')} must be a finite number above 1, such as 2 for bits, "
            t"not {value!r}."
        )
    return float(value)


_VALIDATORS = {
    "beta": _validate_beta,
    "average_method": _validate_average_method,
    "log_base": _validate_log_base,
}
