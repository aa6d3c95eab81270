"""The data of the report's charts, against brute-force counts."""

from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dask_pairs as dp
from dask_pairs.output.charts import (
    MAX_AXIS_VALUE,
    MAX_BIN_COUNT,
    MAX_HEAT_MAP_COLUMNS,
    bin_errors_by_size,
    build_error_matrix,
    create_axis,
)


def generate_labels(cluster_count):
    rng = np.random.default_rng(cluster_count)
    truth = (rng.random(400) ** 3 * cluster_count).astype(int)
    return truth.tolist(), np.where(rng.random(400) < 0.3, rng.permutation(truth), truth).tolist()


@pytest.mark.parametrize("cluster_count", [1, 4, 30, 300])
def test_size_bins_match_brute_force_counts(cluster_count):
    truth, pred = generate_labels(cluster_count)
    summary = dp.evaluate(truth, pred, pred_noise=[1]).summary
    pred = [-index - 1 if label == 1 else label for index, label in enumerate(pred)]
    for side, labels, other_labels in (summary.truth, truth, pred), (summary.pred, pred, truth):
        sizes, bins = Counter(labels), bin_errors_by_size(side)
        assert len(bins) <= MAX_BIN_COUNT
        assert sum(size_bin.cluster_count for size_bin in bins) == len(sizes)
        for min_size, max_size, _, pair_count, wrong_pair_count in bins:
            items = zip(labels, other_labels, strict=True)
            items = [item for item in items if min_size <= sizes[item[0]] <= max_size]
            is_wrong = [a[1] != b[1] for a, b in combinations(items, 2) if a[0] == b[0]]
            assert (pair_count, wrong_pair_count) == (len(is_wrong), sum(is_wrong))


@pytest.mark.parametrize("cluster_count", [4, 30, 300])
def test_error_matrix_has_table_cells_of_worst_clusters(cluster_count):
    truth, pred = generate_labels(cluster_count)
    cells, splits = (
        Counter(zip(truth, pred, strict=True)),
        dp.evaluate(truth, pred, explain=10).splits,
    )
    labels, rows = build_error_matrix(splits)
    assert len(labels) <= MAX_HEAT_MAP_COLUMNS
    assert len(rows) >= min(len(splits), MAX_HEAT_MAP_COLUMNS // 2)
    for expected_cluster, (cluster, counts) in zip(splits, rows, strict=False):
        assert (cluster, sum(counts)) == (expected_cluster, truth.count(cluster.label))
        displayed_counts = {
            label: count for label, count in zip(labels, counts, strict=False) if count
        }
        assert displayed_counts == {
            label: cells[cluster.label, label] for label in displayed_counts
        }
        assert {label for label, _ in cluster.largest_parts[:2]} <= displayed_counts.keys()


@settings(derandomize=True)
@given(st.lists(st.floats(), min_size=1, max_size=3))
def test_axis_covers_finite_values_with_few_ticks(values):
    axis = create_axis("", np.array(values))
    assert 2 <= len(axis.ticks) <= 8
    for value, percent in zip(values, axis.to_percent(np.array(values)), strict=True):
        assert -0.01 <= percent <= 100.01 if abs(value) < MAX_AXIS_VALUE else np.isnan(percent)
