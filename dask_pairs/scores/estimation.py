"""Ratio estimates of scores from a sample of truth clusters, and their confidence intervals."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import sub

from dask_pairs.errors import InputError, OptionName, UndefinedScoreError
from dask_pairs.model.intervals import (
    Estimate,
    IntervalData,
    RatioSums,
    add_fixed_point_sums,
    estimate_pairs,
)
from dask_pairs.model.result_data import ResultData
from dask_pairs.model.summary import Pairs, Summary
from dask_pairs.scores.base import Score, ScoreContext
from dask_pairs.scores.numerics.fixed_point import compute_f_measure
from dask_pairs.scores.numerics.jackknife import compute_margin
from dask_pairs.scores.registry import get_score
from dask_pairs.scores.selection import ScoreSelection, ScoreValues

NO_ESTIMATOR = "It has no estimator from a truth sample. The pair and B-cubed scores have one."
_UNDEFINED_IN_SAMPLE = "the truth sample has too few pairs"

_PAIR_FRACTION_BITS = 64
# Multiplying all pair counts by k multiplies these scores by k to this power.
_HOMOGENEITY_DEGREES = {"hubert_gamma_raw": 2.0, "mcnemar": 0.5}


def _estimate_bcubed_f(sums: RatioSums[int], beta: float = 1.0) -> float:
    precision, recall, items = sums.item_precision, sums.item_recall, sums.items
    return compute_f_measure(precision * recall, precision * items, recall * items, beta)


_DIRECT_ESTIMATORS: Mapping[str, Callable[..., float]] = {
    "pair_precision": lambda sums: sums.shared_pairs / sums.pred_pairs,
    "pair_recall": lambda sums: sums.shared_pairs / sums.truth_pairs,
    "bcubed_precision": lambda sums: sums.item_precision / sums.items,
    "bcubed_recall": lambda sums: sums.item_recall / sums.items,
    "bcubed_f": _estimate_bcubed_f,
}


class Estimates(dict[str, Estimate]):
    """Estimates by score name. A lookup also accepts the aliases of a score."""

    def __missing__(self, name: str) -> Estimate:
        try:
            score = get_score(name)
        except InputError as error:
            raise KeyError(str(error)) from None
        if score.name in self:
            return self[score.name]
        raise KeyError(
            f"There is no interval for {name!r}. Intervals exist for the pair and B-cubed scores "
            "that are defined, and need truth_sample or confidence (for differences, baseline)."
        )


def has_estimator(score: Score) -> bool:
    return score.family == "pair" or score.name in _DIRECT_ESTIMATORS


def compute_result_scores(
    result: ResultData, selection: ScoreSelection, *, skip_unavailable: bool = False
) -> ScoreValues:
    """As `selection.compute`, but the scores of a truth sample are its estimates.

    A score without an estimator is recorded in `not_computed`.
    """
    if result.sample is None:
        return selection.compute(result.summary, result.table, skip_unavailable=skip_unavailable)
    estimator, values = _Estimator(result.summary, result.sample), ScoreValues()
    for name, score, arguments in selection.resolve_calls():
        if not has_estimator(score):
            values.not_computed[name] = NO_ESTIMATOR
        elif (value := estimator.compute_value(score, arguments)) is not None:
            values.values[name] = value
        elif selection.force_finite:
            values.values[name] = float(selection.finite_value)
            values.undefined[name] = _UNDEFINED_IN_SAMPLE
        else:
            raise UndefinedScoreError(f"{score.name} is undefined when {_UNDEFINED_IN_SAMPLE}.")
    return values


def compute_requested_scores(result: ResultData, selection: ScoreSelection) -> dict[str, float]:
    """Return the score values. Raises InputError if a score that is named has no estimator."""
    scores = compute_result_scores(result, selection)
    if scores.not_computed and selection.names is not None and not selection.includes_all:
        raise InputError(
            t"{next(iter(scores.not_computed))} has no estimator under "
            t"{OptionName('truth_sample')}. The pair and B-cubed scores have one."
        )
    return scores.values


def compute_estimates(result: ResultData, selection: ScoreSelection) -> Estimates:
    """Return the interval of each selected score that has an estimator and is defined."""
    if (interval_data := result.intervals) is None:
        return Estimates()
    return _compute_intervals(result, selection, [_Estimator(result.summary, interval_data)])


def compute_differences(result: ResultData, selection: ScoreSelection) -> Estimates:
    """As `compute_estimates`, for the score of `result` minus that of its baseline."""
    if (interval_data := result.intervals) is None or interval_data.baseline is None:
        return Estimates()
    baseline_data = replace(interval_data, groups=interval_data.baseline.groups)
    estimators = (
        _Estimator(result.summary, interval_data),
        _Estimator(interval_data.baseline.summary, baseline_data),
    )
    return _compute_intervals(result, selection, estimators)


def _compute_intervals(
    result: ResultData, selection: ScoreSelection, estimators: Sequence[_Estimator]
) -> Estimates:
    """Return the intervals of the scores of one estimator, or of the differences of two."""
    # Deleting the same truth clusters from both candidates pairs the replicates.
    group_indices = sorted(
        {index for estimator in estimators for index in estimator.interval_data.groups}
    )
    replicates = [estimator.create_replicates(group_indices) for estimator in estimators]
    estimates = Estimates()
    for name, score, arguments in selection.resolve_calls():
        if not has_estimator(score):
            continue
        value = _subtract_values(
            [operand.compute_value(score, arguments) for operand in estimators]
        )
        if value is not None:
            values = [
                _subtract_values(
                    [replicate.estimate_score(score, arguments) for replicate in group]
                )
                for group in zip(*replicates, strict=True)
            ]
            width = score.high - score.low
            low, high = (score.low, score.high) if len(estimators) == 1 else (-width, width)
            estimates[name] = _create_estimate(value, values, result, score, low, high)
    return estimates


@dataclass(frozen=True)
class _EstimatedSummary(Summary):
    """The input of the pair scores, which read nothing but `pairs`."""

    pairs: Pairs = Pairs(0, 0, 0, 0)  # noqa: RUF009


class _Replicate:
    """The estimates from the sums of a subset of the groups."""

    def __init__(self, summary: Summary, sums: RatioSums[int]) -> None:
        self._sums, self._context = sums, None
        # Predicted pairs outside the sample leave yy unknown.
        if sums.pred_pairs or (sums.items and not summary.pairs.yy + summary.pairs.ny):
            pairs = estimate_pairs(summary, sums, _PAIR_FRACTION_BITS)
            self._context = ScoreContext(_EstimatedSummary(pairs=pairs))

    def estimate_score(self, score: Score, arguments: Mapping[str, object]) -> float | None:
        """Return None if the estimate is undefined."""
        try:
            if score.name in _DIRECT_ESTIMATORS:
                return _DIRECT_ESTIMATORS[score.name](self._sums, **arguments)
            if self._context is None:
                return None
            scale: float = 2.0 ** (_PAIR_FRACTION_BITS * _HOMOGENEITY_DEGREES.get(score.name, 0))
            return score.function(self._context, **arguments) / scale
        except ZeroDivisionError:
            return None


class _Estimator:
    """The values and the jackknife replicates of one candidate."""

    def __init__(self, summary: Summary, interval_data: IntervalData) -> None:
        self._summary, self.interval_data = summary, interval_data
        self._totals = add_fixed_point_sums(interval_data.groups.values())

    def compute_value(self, score: Score, arguments: Mapping[str, object]) -> float | None:
        """Return the exact score of a full truth, or else its estimate. None if it is undefined."""
        if self.interval_data.design != "full":
            return _Replicate(self._summary, self._totals).estimate_score(score, arguments)
        try:
            return score.function(ScoreContext(self._summary), **arguments)
        except ZeroDivisionError:
            return None

    def create_replicates(self, group_indices: Iterable[int]) -> list[_Replicate]:
        """Return a replicate without each of the groups."""
        groups = self.interval_data.groups
        deleted_sums = (
            add_fixed_point_sums([groups[index]] if index in groups else [])
            for index in group_indices
        )
        return [
            _Replicate(self._summary, RatioSums(*map(sub, self._totals, sums, strict=True)))
            for sums in deleted_sums
        ]


def _subtract_values(values: Sequence[float | None]) -> float | None:
    """Return the first value minus any other, or None if one is None."""
    return None if None in values else reduce(sub, values)


def _create_estimate(
    value: float,
    replicates: Sequence[float | None],
    result: ResultData,
    score: Score,
    low: float,
    high: float,
) -> Estimate:
    """Return the interval within `low` and `high`, or that range if the variance is unknown."""
    defined_replicates = [replicate for replicate in replicates if replicate is not None]
    if len(defined_replicates) < max(2, len(replicates)):
        return Estimate(value, float(low), float(high))
    assert result.intervals is not None
    confidence = result.intervals.confidence
    margin = compute_margin(defined_replicates, confidence)
    if margin == 0 and result.sample:
        # All sampled clusters agree, as when none has an error. The Clopper-Pearson bound gives the
        # fraction of the other clusters that may still differ.
        unseen_fraction = 1 - ((1 - confidence) / 2) ** (1 / result.truth_clusters.number)
        margin = unseen_fraction * (score.high - score.low)
    return Estimate(
        value,
        min(value, max(value - margin, float(low))),
        max(value, min(value + margin, float(high))),
    )
