"""Adjusted mutual information at sizes where log-gamma and scikit-learn are inaccurate."""

from collections import Counter

import numpy as np
import pytest

from dask_pairs.model.summary import Side, Summary
from dask_pairs.scores import get_score
from dask_pairs.scores.numerics import expected_mutual_info
from tests.helpers import exact_scores

AMI = get_score("ami")


def create_summary(truth, pred, cells):
    return Summary(cells, Side(truth), Side(pred))


@pytest.mark.parametrize(
    ("a", "b", "n"),
    [
        (1, 1, 2),
        (7, 9, 10),
        (2, 2, 10**18),
        (10**6, 150, 10**9),
        (10**12 - 7, 6, 10**12),
        (2**63 - 4, 190, 2**63 - 1),
        (500, 399, 1000),  # Both sides of the threshold between recurrence and series.
        (500, 400, 1000),
        (201, 201, 202),
        (10**12 - 7, 250, 10**12),
        (7 * 10**8, 290, 10**9),
        (10**4, 1000, 49_999),
    ],
)
def test_expected_mutual_info_matches_exact_sum_for_one_size_pair(a, b, n):
    expected = pytest.approx(
        float(exact_scores.compute_expected_info_term(a, b, n) / n), rel=2e-13, abs=0
    )
    assert expected_mutual_info.compute_expected_mutual_info({a: 1}, {b: 1}, n) == expected
    assert expected_mutual_info.compute_expected_mutual_info({b: 1}, {a: 1}, n) == expected


def test_moment_series_matches_recurrence_for_large_means():
    a, b = np.array([5 * 10**5, 10**7, 10**9 - 10]), np.array([4 * 10**5, 10**6, 10**9 - 10**4])
    recurrence_sums = expected_mutual_info._sum_by_recurrence(a[:2], b[:2], 10**9)
    assert expected_mutual_info._sum_by_moments(a, b, 10**9)[:2] == pytest.approx(
        recurrence_sums, rel=1e-13, abs=0
    )


def test_expected_mutual_info_converges_to_chi_squared_limit():
    n = 6 * 10**18
    actual = expected_mutual_info.compute_expected_mutual_info({n // 3: 3}, {n // 4: 4}, n)
    assert actual == pytest.approx(2 * 3 / (2 * n), rel=1e-14, abs=0)


@pytest.mark.parametrize("sizes", [range(1, 130), range(1000, 10**5, 701), range(8192, 8230)])
def test_size_interpolation_matches_full_sum(sizes, monkeypatch):
    histogram = {size: 1 + size % 3 for size in sizes}
    n = sum(size * count for size, count in histogram.items())
    assert len(expected_mutual_info._interpolate_sizes(histogram)[0]) < len(histogram)
    interpolated_sum = expected_mutual_info.compute_expected_mutual_info(histogram, histogram, n)
    monkeypatch.setattr(expected_mutual_info, "_MAX_SIZES_PER_OCTAVE", len(histogram))
    full_sum = expected_mutual_info.compute_expected_mutual_info(histogram, histogram, n)
    assert interpolated_sum == pytest.approx(full_sum, rel=1e-14, abs=0)


def test_ami_matches_known_value_for_modular_labels():
    row_indices = np.arange(10**6)
    sizes = (
        Counter(np.bincount(row_indices % modulus).tolist()) for modulus in (8000, 7000, 56_000)
    )
    assert exact_scores.compute_from_summary(AMI, create_summary(*sizes)) == pytest.approx(
        0.5878536153698428, abs=1e-12
    )


@pytest.mark.parametrize(
    "histograms",
    [
        ({1: 10**9 - 5, 2: 1, 3: 1}, {1: 10**9 - 4, 2: 2}, {1: 10**9 - 2, 2: 1}),
        ({10**12 - 7: 1, 7: 1}, {1: 10**12 - 6, 6: 1}, {1: 10**12 - 4, 4: 1}),
        ({100: 10**7}, {50: 2 * 10**7}, {50: 10**7, 25: 2 * 10**7}),
    ],
)
def test_ami_is_accurate_for_billions_of_items(histograms):
    expected = exact_scores.compute_adjusted_mutual_info(*histograms)
    assert exact_scores.compute_from_summary(AMI, create_summary(*histograms)) == pytest.approx(
        expected, rel=1e-12, abs=0
    )


def test_ami_is_independent_of_histogram_order():
    sizes = list(range(95_000, 105_000))
    values = set()
    for order in sizes, sizes[::-1]:
        truth = dict.fromkeys(order, 1)
        pred = {size - 1000: 1 for size in order} | {1000: len(order)}
        values.add(exact_scores.compute_from_summary(AMI, create_summary(truth, pred, pred)))
    assert len(values) == 1
    assert 0.99 < values.pop() < 1
