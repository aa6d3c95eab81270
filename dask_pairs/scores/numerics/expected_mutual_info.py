"""Expected mutual information of two random clusterings with given cluster sizes.

The overlap c of clusters of sizes `a` and `b` is hypergeometric, with mean m = a*b/n. The pair
adds E[c*ln(c/m) - (c - m)] / n to the expectation; in this form all terms are non-negative.
Log-gamma is not used, because it loses at least five digits at a billion items.
"""

from math import comb

import numpy as np
from numpy.typing import NDArray

from dask_pairs.model.summary import Histogram, Int64Array
from dask_pairs.scores.numerics.entropy import sort_histogram

Float64Array = NDArray[np.float64]

_NODE_COUNT = 24  # Each node reduces the interpolation error in an octave 5.8-fold.
_MAX_SIZES_PER_OCTAVE = 32  # An octave with more distinct sizes is interpolated.
_MIN_SERIES_MEAN = 200  # From this mean, _MOMENT_COUNT terms converge to rounding error.
_MOMENT_COUNT = 30
_BLOCK_PAIR_COUNT = 1 << 14  # Size pairs per vectorized block.


def compute_expected_mutual_info(first_sizes: Histogram, second_sizes: Histogram, n: int) -> float:
    """Return the terms of E[MI] for all cluster pairs of two size histograms over `n` items."""
    if not first_sizes or not second_sizes:
        return 0.0
    (a, a_weights), (b, b_weights) = map(_interpolate_sizes, (first_sizes, second_sizes))
    total = 0.0
    for start in range(0, a.size * b.size, _BLOCK_PAIR_COUNT):
        i, j = np.divmod(np.arange(start, min(start + _BLOCK_PAIR_COUNT, a.size * b.size)), b.size)
        terms = np.empty(i.size)
        use_series = a[i] / n * b[j] >= _MIN_SERIES_MEAN
        for method, mask in (_sum_by_moments, use_series), (_sum_by_recurrence, ~use_series):
            if mask.any():
                terms[mask] = method(a[i[mask]], b[j[mask]], n)
        total += float((terms * a_weights[i] * b_weights[j]).sum())
    return total / n


def _interpolate_sizes(histogram: Histogram) -> tuple[Int64Array, Float64Array]:
    """Return fewer, weighted sizes whose sum equals that of `histogram` to rounding error.

    A pair's term is analytic in each size, so within an octave it equals its interpolant on
    Chebyshev nodes. The weights distribute each cluster count over those nodes.
    """
    sizes, counts = sort_histogram(histogram)
    starts = np.flatnonzero(np.diff(np.frexp(sizes)[1])) + 1
    all_sizes, all_weights = [], []
    weights: np.ndarray
    for octave, weights in zip(np.split(sizes, starts), np.split(counts, starts), strict=True):
        if octave.size > _MAX_SIZES_PER_OCTAVE:
            from numpy.polynomial.chebyshev import chebpts2, chebvander

            low, span = octave[0], octave[-1] - octave[0]
            unit_nodes = (chebpts2(_NODE_COUNT) + 1) / 2
            nodes = low + np.unique(np.rint(unit_nodes * span).astype(np.int64))
            node_basis, size_basis = (
                chebvander((points - low) / span * 2 - 1, nodes.size - 1).T
                for points in (nodes, octave)
            )
            octave, weights = nodes, np.linalg.solve(node_basis, (size_basis * weights).sum(axis=1))
        all_sizes.append(octave)
        all_weights.append(weights)
    return np.concatenate(all_sizes), np.concatenate(all_weights, dtype=np.float64)


def _sum_by_recurrence(a: Int64Array, b: Int64Array, n: int) -> Float64Array:
    """Return E[deviance] per size pair, by the probability recurrence from the mode outward."""
    exact_a, exact_b = a.astype(object), b.astype(object)  # Products can exceed 2**63.
    exact_mode = (exact_a + 1) * (exact_b + 1) // (n + 2)
    offset = ((exact_mode * n - exact_a * exact_b) / n).astype(np.float64)
    mode, mean = exact_mode.astype(np.int64), a / n * b
    total, probability_mass = _compute_deviance(mode, offset, mean), np.ones(a.size)
    # The cells of the 2x2 table. Each step decrements two cells and increments the other two.
    diagonal, off_diagonal = (mode, n - a - b + mode), (a - mode, b - mode)
    directions = (1, off_diagonal, diagonal), (-1, diagonal, off_diagonal)
    for direction, decreasing_cells, increasing_cells in directions:
        active_indices, weight, step = np.arange(a.size), np.ones(a.size), 0
        while active_indices.size:
            step += 1
            for decreasing_cell, increasing_cell in zip(
                decreasing_cells, increasing_cells, strict=True
            ):
                weight *= (decreasing_cell[active_indices] + (1.0 - step)) / (
                    increasing_cell[active_indices] + float(step)
                )
            is_active = weight > 1e-21 * total[active_indices]
            active_indices, weight, shift = (
                active_indices[is_active],
                weight[is_active],
                direction * step,
            )
            deviance = _compute_deviance(
                mode[active_indices] + shift, offset[active_indices] + shift, mean[active_indices]
            )
            total[active_indices] += weight * deviance
            probability_mass[active_indices] += weight
    return total / probability_mass


def _compute_deviance(
    overlap: Int64Array, offset: Float64Array, mean: Float64Array
) -> Float64Array:
    """Return c*ln(c/m) - (c - m) for c = `overlap`, c - m = `offset` and m = `mean`."""
    return overlap * np.log1p(np.where(overlap > 0, offset / mean, 0.0)) - offset


def _sum_by_moments(a: Int64Array, b: Int64Array, n: int) -> Float64Array:
    """Return E[deviance] per size pair, by a Taylor series whose cost is independent of variance.

    The probability recurrence gives each central moment from the lower ones. They are stored as
    moments of c/m - 1 to prevent overflow.
    """
    mean = a / n * b
    off_diagonal = (a / n * (n - b) + b / n * (n - a)) / mean
    variance_factor = (n - a) / n * (n - b) / mean
    powers = [mean ** -float(k) for k in range(_MOMENT_COUNT)]
    moments = [np.ones(a.size), np.zeros(a.size)]
    for k in range(1, _MOMENT_COUNT):
        moments.append(np.zeros(a.size))  # Placeholder: its term is the k of the divisor n - k.
        terms = (
            comb(k, j)
            * powers[k - 1 - j]
            * (variance_factor * moments[j] - off_diagonal * moments[j + 1] + moments[j + 2])
            for j in range(k)
        )
        moments[-1] = sum(terms, np.zeros(a.size)) / (n - k)
    series = ((-1) ** k * moments[k] / (k * (k - 1)) for k in range(_MOMENT_COUNT, 1, -1))
    return mean * sum(series, np.zeros(a.size))
