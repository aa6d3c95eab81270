import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from dask_pairs import evaluate
from dask_pairs.errors import LimitError, MissingExtraError
from dask_pairs.model.summary import Side, Summary
from dask_pairs.scores import REGISTRY, get_score, matching, select_scores
from dask_pairs.scores.numerics import assignment
from tests.helpers.exact_scores import (
    compute_from_cells,
    compute_from_summary,
    compute_scores,
    convert_matrix_to_cells,
    create_table,
)
from tests.helpers.oracle import compute_expected_summary

MATCHING_SCORES = [score for score in REGISTRY.values() if score.family == "matching"]
# Greedy selection of the largest cell matches 5 items; the optimal matching has 8.
NON_GREEDY_CELLS = convert_matrix_to_cells([[5, 4], [4, 0]])


class RaisingTableStub:
    def to_coded_table(self):
        raise AssertionError("the table was read")


def test_matching_is_optimal_where_greedy_is_not():
    assert compute_from_cells("matching_accuracy", NON_GREEDY_CELLS) == 8 / 13


@pytest.mark.parametrize("shape", [(60, 60), (30, 400), (400, 30), (900, 1000)])
@pytest.mark.parametrize("cells_per_cluster", [0.7, 2, 10])
@pytest.mark.parametrize("has_ties", [True, False])
def test_sparse_matching_equals_dense_solver(shape, cells_per_cluster, has_ties, monkeypatch):
    monkeypatch.setattr(assignment, "_BATCH_CELL_COUNT", 12)
    rng = np.random.default_rng(0)
    weights = rng.integers(1, 4, shape) if has_ties else rng.random(shape)
    dense_weights = weights * (rng.random(shape) < cells_per_cluster / min(shape))
    rows, columns = dense_weights.nonzero()
    matched_edges = assignment.find_max_weight_matching(rows, columns, dense_weights[rows, columns])
    assert len(set(rows[matched_edges])) == len(set(columns[matched_edges])) == len(matched_edges)
    max_weight = dense_weights[linear_sum_assignment(dense_weights, maximize=True)].sum()
    assert dense_weights[rows[matched_edges], columns[matched_edges]].sum() == pytest.approx(
        max_weight, rel=1e-13
    )


def test_solver_terminates_on_nearly_equal_large_weights():
    cells = convert_matrix_to_cells(
        [[10**14, 10**14 + 1], [10**14 + 2, 10**14], [10**14 + 1, 10**14 + 3]]
    )
    assert compute_from_cells("matching_accuracy", cells) == (2 * 10**14 + 5) / sum(cells.values())


@given(st.dictionaries(st.tuples(*[st.integers(-1, 2)] * 2), st.integers(1, 4), min_size=1))
def test_flagged_singletons_score_as_separate_clusters(flagged_cells):
    cells = {}
    for (truth, pred), count in flagged_cells.items():
        for _ in range(count):
            unique_label = 3 + sum(cells.values())
            cell = (unique_label if truth < 0 else truth, unique_label if pred < 0 else pred)
            cells[cell] = cells.get(cell, 0) + 1
    summary = compute_expected_summary(cells)
    expected = compute_scores(MATCHING_SCORES, summary, create_table(cells)).values
    assert compute_scores(
        MATCHING_SCORES, summary, create_table(flagged_cells)
    ).values == pytest.approx(expected)


def test_identical_clusters_are_excluded_from_cell_limit():
    base_summary = compute_expected_summary(NON_GREEDY_CELLS)
    truth, pred = (
        Side({**side.sizes, 1: 10**12}, {**side.squares, 1: 10**12}, side.maxima + 10**12)
        for side in (base_summary.truth, base_summary.pred)
    )
    summary = Summary({**base_summary.cells, 1: 10**12}, truth, pred, 10**12)
    table = create_table(NON_GREEDY_CELLS | {(-1, -1): 10**12})
    assert compute_from_summary(get_score("matching_accuracy"), summary, table) == (10**12 + 8) / (
        10**12 + 13
    )


def test_size_limit_applies_per_component(monkeypatch):
    monkeypatch.setattr(assignment, "MAX_COMPONENT_SIZE", 20)
    monkeypatch.setattr(assignment, "_BATCH_CELL_COUNT", 10)
    cells = {
        (2 * k + i, 2 * k + j): n for k in range(200) for (i, j), n in NON_GREEDY_CELLS.items()
    }
    assert compute_from_cells("matching_accuracy", cells) == 8 / 13


def test_oversized_component_raises_limit_error(monkeypatch):
    monkeypatch.setattr(assignment, "MAX_COMPONENT_SIZE", 20)
    cycle = {(i, (i + step) % 30): 1 for i in range(30) for step in (0, 1)}
    with pytest.raises(LimitError, match=r"has 30 clusters.* at most 20"):
        compute_from_cells("matching_accuracy", cycle)


@pytest.mark.parametrize("sizes", [(30, 15), (15, 30)])
def test_limit_error_is_raised_before_any_component_is_solved(sizes, monkeypatch):
    monkeypatch.setattr(assignment, "MAX_COMPONENT_SIZE", 20)
    monkeypatch.setattr(assignment, "_BATCH_CELL_COUNT", 10)
    monkeypatch.setattr(
        assignment, "_solve_assignment", lambda *_: pytest.fail("the solver was called")
    )
    cycles = {
        (100 * cycle + i, 100 * cycle + (i + step) % size): 1
        for cycle, size in enumerate(sizes)
        for i in range(size)
        for step in (0, 1)
    }
    with pytest.raises(LimitError, match="has 30 clusters"):
        compute_from_cells("matching_accuracy", cycles)


@pytest.mark.parametrize("score", MATCHING_SCORES)
def test_cell_limit_is_checked_before_table_is_read(score):
    n = matching.MAX_CELLS + 1
    summary = Summary({1: n}, Side({n: 1}, {n: n}, 1), Side({1: n}, {1: n}, n))
    with pytest.raises(LimitError, match=f"this table has {n:,}"):
        compute_from_summary(score, summary, RaisingTableStub())


def test_missing_table_raises_or_is_recorded_as_not_computed():
    with pytest.raises(LimitError, match="table in memory"):
        compute_scores(select_scores("all"), compute_expected_summary(NON_GREEDY_CELLS))
    score_values = compute_scores(
        select_scores("all"), compute_expected_summary(NON_GREEDY_CELLS), skip_unavailable=True
    )
    assert list(score_values.not_computed) == [score.name for score in MATCHING_SCORES]
    assert len(score_values.values) == len(select_scores("all")) - len(MATCHING_SCORES)


def test_missing_scipy_raises_missing_extra_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.sparse.csgraph", None)
    with pytest.raises(MissingExtraError, match=r"\[matching\]"):
        compute_from_cells("pair_sets_index", NON_GREEDY_CELLS)
    score_values = compute_scores(
        MATCHING_SCORES,
        compute_expected_summary(NON_GREEDY_CELLS),
        RaisingTableStub(),
        skip_unavailable=True,
    )
    assert len(score_values.not_computed) == len(MATCHING_SCORES)


def test_noise_labels_score_as_unique_labels():
    truth, pred = np.random.default_rng(0).integers(-1, 4, (2, 60))
    flagged_result = evaluate(truth, pred, truth_noise=-1, pred_noise=-1)
    unique_label_result = evaluate(
        *(np.where(side < 0, 10 + np.arange(60), side) for side in (truth, pred))
    )
    assert flagged_result.scores("all") == pytest.approx(
        unique_label_result.scores("all"), rel=1e-14
    )
    assert "pair_sets_index" in flagged_result.scores("all")
