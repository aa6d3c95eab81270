"""Entropies from size histograms, in nats, to full relative accuracy.

H(pred | truth) is the mean over items of ln(truth cluster size / cell size). With all distinct
sizes sorted, that logarithm is a telescoping sum of ln(next size / size). The entropy is thus a
sum of these log ratios, each weighted by an integer item count. All terms are non-negative, so
there is no cancellation. Only mutual information requires a subtraction.
"""

from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dask_pairs.model.summary import Histogram, Int64Array
from dask_pairs.model.weighted_summary import WeightedSums
from dask_pairs.scores.base import ScoreContext

type SortedHistogram = tuple[Int64Array, Int64Array]

# Mutual information below this fraction of the entropy is recomputed in fixed point.
_CANCELLATION_THRESHOLD = 1 / 256


class Entropies(NamedTuple):
    truth: float
    pred: float
    split: float
    """H(pred | truth)"""
    merge: float
    """H(truth | pred)"""
    mutual_info: float


def get_entropies(context: ScoreContext) -> Entropies:
    """Return the entropies of `context.summary`, computed once per context."""
    return context.get_cached(_compute_entropies)


def sort_histogram(histogram: Histogram) -> SortedHistogram:
    """Return the sizes of `histogram` in ascending order, and their counts."""
    sizes = np.fromiter(histogram, np.int64, len(histogram))
    order = sizes.argsort()
    return sizes[order], np.fromiter(histogram.values(), np.int64, len(histogram))[order]


def _compute_weighted_entropies(sums: WeightedSums) -> Entropies:
    """Terms are rounded, so a difference that should be 0 may be slightly negative."""
    truth, pred, cells = sums.truth.entropy, sums.pred.entropy, sums.cell_entropy
    mutual_info = min(truth + pred - cells, truth, pred)
    values = truth, pred, cells - truth, cells - pred, mutual_info
    return Entropies(*(max(value, 0) / sums.total for value in values))


def _compute_entropies(context: ScoreContext) -> Entropies:
    if context.weighted_sums:
        return _compute_weighted_entropies(context.weighted_sums)
    summary, n = context.summary, context.summary.n
    histograms = [*map(sort_histogram, (summary.truth.sizes, summary.pred.sizes, summary.cells))]
    sizes = np.sort(np.concatenate([[n], *(sizes for sizes, _ in histograms)]), kind="stable")
    sizes = sizes[np.diff(sizes, prepend=0) > 0]
    log_ratios = np.log1p(np.diff(sizes) / sizes[:-1])
    truth_items, pred_items, cell_items = map(partial(_count_cumulative_items, sizes), histograms)
    weights = truth_items, pred_items, cell_items - truth_items, cell_items - pred_items
    truth, pred, split, merge = (float((weight * log_ratios).sum()) / n for weight in weights)
    # The side with the lower entropy loses the fewest digits.
    conditional_entropy, entropy = min((merge, truth), (split, pred))
    mutual_info = entropy - conditional_entropy
    if mutual_info < entropy * _CANCELLATION_THRESHOLD:
        item_counts = truth_items - (cell_items - pred_items)
        mutual_info = _sum_in_fixed_point(sizes.tolist(), item_counts.tolist(), n)
    return Entropies(truth, pred, split, merge, mutual_info)


def _count_cumulative_items(distinct_sizes: Int64Array, histogram: SortedHistogram) -> Int64Array:
    """For each distinct size but the last, count the items in groups of at most that size."""
    (sizes, counts), item_counts = histogram, np.zeros_like(distinct_sizes)
    item_counts[distinct_sizes.searchsorted(sizes)] = sizes * counts
    return item_counts[:-1].cumsum()


def _sum_in_fixed_point(distinct_sizes: list[int], item_counts: list[int], n: int) -> float:
    """Return the mutual information of nearly independent sides; exactly 0 if independent."""
    for fraction_bits in (96, 384):
        weighted_sum = sum(
            weight * _compute_fixed_log(high, low, fraction_bits)
            for (low, high), weight in zip(pairwise(distinct_sizes), item_counts, strict=True)
            if weight
        )
        # Each log ratio has an error of a few ULPs, and no weight exceeds n.
        if weighted_sum > n * len(distinct_sizes) << 56:
            return weighted_sum / (n << fraction_bits)
    return 0.0


def _compute_fixed_log(numerator: int, denominator: int, fraction_bits: int) -> int:
    """Return ln(numerator / denominator) * 2**fraction_bits, from the atanh series."""
    if numerator > 2 * denominator:
        exponent = (numerator // denominator).bit_length() - 1
        mantissa_log = _compute_fixed_log(numerator, denominator << exponent, fraction_bits)
        return exponent * _compute_fixed_log2(fraction_bits) + mantissa_log
    series_sum = power = ((numerator - denominator) << fraction_bits) // (numerator + denominator)
    square, divisor = power * power >> fraction_bits, 3
    while power := power * square >> fraction_bits:
        series_sum += power // divisor
        divisor += 2
    return 2 * series_sum


@cache
def _compute_fixed_log2(fraction_bits: int) -> int:
    return _compute_fixed_log(2, 1, fraction_bits)
