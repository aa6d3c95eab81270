"""`Result`, which `evaluate` returns."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal, Self

from dask_pairs.errors import InputError, LimitError, import_extra
from dask_pairs.model.labels import Label
from dask_pairs.model.result_data import ResultData
from dask_pairs.output.json_format import encode_settings
from dask_pairs.output.result_methods import ResultMethods, ScoreTableMethods
from dask_pairs.output.value_formatting import format_score
from dask_pairs.scores import (
    REGISTRY,
    ScoreSelection,
    get_score,
    validate_parameters,
)
from dask_pairs.scores.estimation import (
    Estimates,
    compute_differences,
    compute_estimates,
    compute_requested_scores,
    compute_result_scores,
)
from dask_pairs.scores.requirements import parse_requirements

if TYPE_CHECKING:
    import pandas as pd

_REPR_SCORES = ScoreSelection(["hubert_gamma", "adjusted_rand"])


class Slices(ScoreTableMethods, dict[Label, "Result"]):
    """A dict from each value of the `by` column to its `Result`."""

    _index_name = "slice"


class Result(ResultData, ResultMethods):
    """The agreement of two clusterings, from which any score can be computed.

    Attributes
    ----------
    n, cells : int
        The numbers of scored items and of nonzero contingency table cells.
    pairs : Pairs
        The exact pair counts (yy, yn, ny, nn), or their estimates under `truth_sample`.
    weights : ItemWeights or None
        With `weight`, the total weights of the items and pairs, from which the scores derive.
    truth_clusters, pred_clusters : ClusterStatistics
        The cluster size statistics of each side.
    rules : mapping of str to int
        The number of items that each null, noise, ignore or unmatched rule affected.
    splits, merges : tuple of WrongCluster
        The `explain` truth and predicted clusters with the most misclassified pairs.
    slices : mapping of label to Result
        One result per value of the `by` column.
    run : Run
        The inputs, options and execution statistics.
    table : Contingency or None
        The contingency table, if it fitted in memory.
    heat_map : HeatMap or None
        The cells of the largest clusters, if the table fitted in memory.
    requirements : tuple of RequirementOutcome
        The outcomes of `check_requirements`.
    """

    slices: Slices  # type: ignore[assignment]

    def __post_init__(self) -> None:
        object.__setattr__(self, "slices", Slices(self.slices))

    @property
    def meets_requirements(self) -> bool:
        """Whether every requirement of `check_requirements` passed."""
        return all(outcome.passed for outcome in self.requirements)

    def check_requirements(self, expressions: str | Sequence[str], **parameters: object) -> Self:
        """Return a copy whose `requirements` and outputs have the outcome of each expression.

        Parameters
        ----------
        expressions : str or sequence of str
            Comparisons such as "pair_recall>=0.6". An undefined or unavailable score fails.
        **parameters
            As for `scores`.

        Raises
        ------
        InputError
            If an expression or a parameter is invalid.
        """
        requirements = parse_requirements(expressions)
        validate_parameters(REGISTRY.values(), parameters)
        outcomes = (requirement.check_score(self.score, parameters) for requirement in requirements)
        return replace(self, requirements=tuple(outcomes))

    def find_best_matches(self, side: Literal["truth", "pred"] = "truth") -> pd.DataFrame:
        """Map each cluster of `side` to the cluster of the other side that it overlaps most.

        Returns
        -------
        pandas.DataFrame
            The columns label, size, best_match and best_overlap. Ties select the lowest label.

        Raises
        ------
        InputError
            If `side` is invalid, or the truth is a sample.
        LimitError
            If the result does not hold its table.
        """
        import_extra("pandas", "pandas", "find_best_matches")
        from dask_pairs.output.dataframe_format import build_best_match_dataframe

        if side not in ("truth", "pred"):
            raise InputError(f"side must be 'truth' or 'pred', not {side!r}.")
        if self.sample:
            raise InputError("Best matches need a full truth, but this result has a truth_sample.")
        if self.table is None:
            raise LimitError(
                "Best matches need the table in memory, which this result does not hold. Score "
                "the data again with save_clusters, which writes them for a table of any size."
            )
        return build_best_match_dataframe(self.table.to_coded_table(), side == "truth")

    @property
    def undefined(self) -> list[str]:
        """The names of the default scores that are undefined for these clusterings."""
        return list(compute_result_scores(self, ScoreSelection()).undefined)

    @cached_property
    def estimates(self) -> Estimates:
        """The `value`, `low` and `high` of each pair and B-cubed score, by name or alias.

        It is empty without `truth_sample`, `confidence` or `baseline`.
        """
        return compute_estimates(self, ScoreSelection("all"))

    @cached_property
    def differences(self) -> Estimates:
        """As `estimates`, for each score minus that of the `baseline` candidate."""
        return compute_differences(self, ScoreSelection("all"))

    def score(
        self,
        name: str,
        *,
        force_finite: bool = True,
        finite_value: float = 0.0,
        **parameters: object,
    ) -> float:
        """Compute one score.

        Parameters
        ----------
        name : str
            A score name or alias, in any case.
        force_finite, finite_value, **parameters
            As for `scores`, which also lists the errors.

        Returns
        -------
        float
            The value. `hubert_gamma_raw` and `split_join` are exact integers.
        """
        selection = ScoreSelection([get_score(name).name], force_finite, finite_value, parameters)
        (value,) = compute_requested_scores(self, selection).values()
        return value

    def scores(
        self,
        names: str | Sequence[str] | None = None,
        *,
        force_finite: bool = True,
        finite_value: float = 0.0,
        **parameters: object,
    ) -> dict[str, float]:
        """Compute several scores.

        Parameters
        ----------
        names : str or sequence of str, optional
            Score names or aliases; a string may be comma-separated. None selects the default
            scores, and "all" every computable score outside the permetrics family.
        force_finite : bool, default True
            Whether an undefined score is `finite_value` instead of an error.
        finite_value : float, default 0.0
            The value of an undefined score.
        **parameters
            `beta`, `average_method` or `log_base`, passed to the scores that accept it.

        Returns
        -------
        dict of str to float
            The values under the requested names, in request order.

        Raises
        ------
        InputError
            If a name is unknown, a parameter is invalid, or a named score has no estimator under
            `truth_sample`.
        UndefinedScoreError
            If a score is undefined and `force_finite` is False.
        LimitError
            If a named matching score has no table or exceeds its size limits.
        MissingExtraError
            If a named matching score requires SciPy, and it is not installed.
        """
        selection = ScoreSelection(names, force_finite, finite_value, parameters)
        return compute_requested_scores(self, selection)

    def __repr__(self) -> str:
        truth_count, pred_count = self.truth_clusters.number, self.pred_clusters.number
        fields = [f"n={self.n:,}", f"clusters={truth_count:,}/{pred_count:,}"]
        if self.weights:
            fields.append(f"weight={self.weights.column!r}")
        if self.n:
            scores = compute_result_scores(self, _REPR_SCORES)
            for name, value in scores.values.items():
                fields.append(
                    f"{name}={'undefined' if name in scores.undefined else format_score(value)}"
                )
        fields += (f"{rule}={item_count:,}" for rule, item_count in self.rules.items())
        fields += (f"{key}={value!r}" for key, value in encode_settings(self).items())
        if self.slices:
            fields.append(f"slices={len(self.slices):,}")
        return f"<Result {' '.join(fields)}>"
