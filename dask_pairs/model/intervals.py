"""The sums for estimates and confidence intervals, and the ratio estimator of pair counts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from dask_pairs.model.summary import Pairs, Summary

# How the truth clusters were selected. "full" is a truth that labels every item.
type SampleDesign = Literal["full", "clusters", "items"]

DEFAULT_CONFIDENCE = 0.95
SUM_FRACTION_BITS = 128


class Estimate(NamedTuple):
    """A score, or a difference of two scores, with its confidence interval.

    Attributes
    ----------
    value : float
        The estimate. With a full truth, it is the exact value.
    low, high : float
        The bounds of the interval.
    """

    value: float
    low: float
    high: float


class RatioSums[T: (int, float)](NamedTuple):
    """Sums over cells of size n, in a truth cluster of size r and weight w.

    s is the size of the cell's predicted cluster in the complete prediction.
    """

    shared_pairs: T
    """w n (n - 1)"""
    truth_pairs: T
    """w n (r - 1)"""
    pred_pairs: T
    """w n (s - 1)"""
    item_recall: T
    """w n^2 / r"""
    item_precision: T
    """w n^2 / s"""
    items: T
    """w n"""


# The sums of each non-empty jackknife group of truth clusters, by group index.
type GroupSums = Mapping[int, RatioSums[float]]


class Baseline(NamedTuple):
    """The candidate that paired differences subtract."""

    name: str
    summary: Summary
    groups: GroupSums


@dataclass(frozen=True)
class IntervalData:
    """The statistics, beyond the summary, for computing estimates and intervals.

    Under a sample design, that summary counts the unsampled items as one truth cluster. Only its
    item count and its predicted side are statistics of the data.
    """

    design: SampleDesign
    groups: GroupSums
    unsampled_item_count: int = 0
    unsampled_cell_count: int = 0
    confidence: float = DEFAULT_CONFIDENCE
    baseline: Baseline | None = None


def add_fixed_point_sums(groups: Iterable[RatioSums[float]]) -> RatioSums[int]:
    """Return the totals of `groups`, with `SUM_FRACTION_BITS` fraction bits."""
    columns = zip([0.0] * len(RatioSums._fields), *groups, strict=True)
    return RatioSums(
        *(sum(int(value * 2.0**SUM_FRACTION_BITS) for value in column) for column in columns)
    )


def estimate_pairs(summary: Summary, sums: RatioSums[int], fraction_bits: int = 0) -> Pairs:
    """Return the pair counts that the estimates of pair precision and recall imply.

    The counts have `fraction_bits` fraction bits. Their total and yy + ny are exact.
    """
    total_count = sum(summary.pairs) << fraction_bits
    pred_count = summary.pairs.yy + summary.pairs.ny << fraction_bits
    # Without predicted pairs in the sample, the item count gives the sampling fraction.
    numerator, denominator = (
        (pred_count, sums.pred_pairs)
        if sums.pred_pairs
        else (summary.n << fraction_bits, 2 * sums.items)
    )
    shared_count, truth_count = (
        (2 * value * numerator + denominator) // (2 * denominator)
        for value in (sums.shared_pairs, sums.truth_pairs)
    )
    split_count = min(truth_count - shared_count, total_count - pred_count)
    return Pairs(
        shared_count, split_count, pred_count - shared_count, total_count - pred_count - split_count
    )
