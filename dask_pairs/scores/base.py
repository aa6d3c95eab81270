"""The `Score` type, its decorator, and the context that score functions receive."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from inspect import signature
from math import inf
from typing import Any, Literal, get_args

from dask_pairs.errors import OptionName, UndefinedScoreError
from dask_pairs.model.summary import Summary, Table
from dask_pairs.model.weighted_summary import WeightedSums, get_item_weights

type Family = Literal["pair", "information", "set", "matching", "permetrics"]
type AverageMethod = Literal["min", "geometric", "arithmetic", "max"]
AVERAGE_METHODS = get_args(AverageMethod.__value__)


@dataclass(frozen=True)
class ScoreContext:
    """The inputs of the score functions, and a cache of their intermediate values."""

    summary: Summary
    table: Table | None = None
    _cache: dict[object, Any] = field(default_factory=dict)

    @property
    def weighted_sums(self) -> WeightedSums | None:
        """The statistics that replace the counts, unless every item weighs 1."""
        weights = get_item_weights(self.summary)
        return weights.sums if weights else None

    @property
    def pairs(self) -> tuple[int, int, int, int]:
        """yy, yn, ny and nn: counts, or weights in fixed point."""
        return self.weighted_sums.pairs if self.weighted_sums else self.summary.pairs

    def get_cached[R](self, function: Callable[[ScoreContext], R]) -> R:
        """Return `function(self)`, which is evaluated at most once per context."""
        if function not in self._cache:
            self._cache[function] = function(self)
        return self._cache[function]


@dataclass(frozen=True, kw_only=True, repr=False)
class Score:
    """A score function and its metadata. The field names are keys of the JSON score list."""

    name: str
    family: Family
    title: str
    formula: str
    meaning: str
    prefer: str
    function: Callable[..., float]
    """Takes a `ScoreContext` and the parameters. Raises ZeroDivisionError where undefined."""
    aliases: tuple[str, ...] = ()
    undefined: str = "never"
    """Completes the sentence "It is undefined when ..."."""
    low: float = 0
    high: float = 1
    higher_is_better: bool | None = True
    symmetric: bool = False
    """Whether swapping truth and prediction preserves the value, at the default parameters."""
    default: bool = True
    parameters: tuple[str, ...] = ()
    supports_weights: bool = True

    @property
    def interval(self) -> str:
        """The range as text, such as "[0, +inf)"."""
        low = "(-inf" if self.low == -inf else f"[{self.low:g}"
        high = "+inf)" if self.high == inf else f"{self.high:g}]"
        return f"{low}, {high}"

    def select_arguments(self, parameters: Mapping[str, object]) -> dict[str, object]:
        """Return the entries of `parameters` that this score accepts."""
        return {name: parameters[name] for name in self.parameters if name in parameters}

    def __call__(self, context: ScoreContext, **parameters: object) -> float:
        """Compute the score. Raises UndefinedScoreError if its denominator is zero."""
        try:
            return self.function(context, **parameters)
        except ZeroDivisionError:
            raise UndefinedScoreError(
                t"{self.name} is undefined when {self.undefined}. "
                t"Pass {OptionName('force_finite', True)} to get "
                t"{OptionName('finite_value')} instead."
            ) from None

    def __repr__(self) -> str:
        return f"<Score {self.name}>"


def define_score(**metadata: Any) -> Callable[[Callable[..., float]], Score]:
    """Return a decorator that converts a function to a `Score` with the fields in `metadata`.

    The score's name and parameter names come from the function's signature.
    """

    def create_score(function: Callable[..., float]) -> Score:
        parameters = tuple(signature(function).parameters)[1:]
        return Score(name=function.__name__, function=function, parameters=parameters, **metadata)

    return create_score
