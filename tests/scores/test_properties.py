"""Properties of every registered score."""

from collections import Counter
from math import inf

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sklearn import metrics as sklearn

from dask_pairs.errors import UndefinedScoreError
from dask_pairs.scores import AVERAGE_METHODS, REGISTRY, select_scores
from tests.helpers import exact_scores
from tests.helpers.exact_scores import (
    ANY_SIZE_TABLES,
    SMALL_TABLES,
    compute_from_cells,
    compute_scores,
    convert_matrix_to_cells,
    create_table,
    expand_cells_to_labels,
)
from tests.helpers.oracle import compute_expected_summary, count_pairs_brute_force

ONE_ITEM = {(0, 0): 1}
ONE_CLUSTER = {(0, 0): 3}
SINGLETONS = {(0, 0): 1, (1, 1): 1, (2, 2): 1}
FULLY_SPLIT = {(0, 0): 1, (0, 1): 1, (0, 2): 1}
FULLY_MERGED = {(0, 0): 1, (1, 0): 1, (2, 0): 1}
TRIVIAL_TABLES = [ONE_ITEM, ONE_CLUSTER, SINGLETONS, FULLY_SPLIT, FULLY_MERGED]


def add_trivial_examples(test):
    for cells in TRIVIAL_TABLES:
        test = example(cells)(test)
    return test


def compute_defined_scores(cells, scores=None, **parameters):
    scores = scores or REGISTRY.values()
    score_values = compute_scores(
        scores, compute_expected_summary(cells), create_table(cells), **parameters
    )
    return {
        name: value
        for name, value in score_values.values.items()
        if name not in score_values.undefined
    }


def transpose_cells(cells):
    return {(pred, truth): count for (truth, pred), count in cells.items()}


@given(ANY_SIZE_TABLES)
@settings(max_examples=150)
@add_trivial_examples
@example(
    convert_matrix_to_cells([[10**12, 10**12 + 1], [10**12 - 1, 10**12]])
)  # mutual information 3e-50
@example(convert_matrix_to_cells([[10**15, 1, 0], [0, 10**15, 0], [0, 0, 3 * 10**14]]))
@example(
    convert_matrix_to_cells([[3 * 10**9, 7 * 10**9], [3 * 11**9, 7 * 11**9]])
)  # exactly independent
def test_scores_match_reference_implementations(cells):
    oracles = (
        exact_scores.compute_pair_scores,
        exact_scores.compute_information_scores,
        exact_scores.compute_set_scores,
        exact_scores.compute_matching_scores,
    )
    expected = {name: value for oracle in oracles for name, value in oracle(cells).items()}
    assert {*expected, "adjusted_mutual_info"} == set(REGISTRY)
    actual = compute_defined_scores(cells)
    for name, value in expected.items():
        if value is None:
            assert name not in actual
        elif isinstance(actual[name], int):
            assert actual[name] == value
        else:
            # The solver cannot distinguish matchings whose weights are equal as floats.
            absolute_tolerance = 1e-15 if REGISTRY[name].family == "matching" else 0
            assert actual[name] == pytest.approx(float(value), rel=1e-12, abs=absolute_tolerance), (
                name
            )


@given(SMALL_TABLES)
def test_pair_counts_match_brute_force(cells):
    yy, yn, ny, nn = count_pairs_brute_force(*expand_cells_to_labels(cells))
    assert compute_from_cells("hubert_gamma_raw", cells) == yy * nn - yn * ny


@given(SMALL_TABLES)
@add_trivial_examples
def test_scores_agree_with_scikit_learn(cells):
    truth, pred = expand_cells_to_labels(cells)
    for name in "rand", "adjusted_rand", "mutual_info", "homogeneity", "completeness":
        expected = getattr(sklearn, f"{name}_score")(truth, pred)
        assert compute_from_cells(name, cells) == pytest.approx(expected, abs=1e-12), name


@pytest.mark.parametrize("method", AVERAGE_METHODS)
@pytest.mark.parametrize("name", ["normalized_mutual_info", "adjusted_mutual_info"])
@given(SMALL_TABLES)
@settings(max_examples=25)
@add_trivial_examples
@example({(0, 0): 1, (0, 1): 1, (1, 2): 1})
def test_average_methods_agree_with_scikit_learn(name, method, cells):
    expected = getattr(sklearn, f"{name}_score")(
        *expand_cells_to_labels(cells), average_method=method
    )
    assert compute_from_cells(name, cells, average_method=method) == pytest.approx(
        expected, abs=1e-11
    )


@given(SMALL_TABLES, st.sampled_from([0.25, 1, 2, 7.5]))
def test_beta_weights_recall(cells, beta):
    expected = sklearn.v_measure_score(*expand_cells_to_labels(cells), beta=beta)
    assert compute_from_cells("v_measure", cells, beta=beta) == pytest.approx(expected, abs=1e-12)
    actual = compute_defined_scores(cells, select_scores(None), beta=beta)
    for prefix in "pair", "bcubed", "cluster":
        if (precision := actual.get(f"{prefix}_precision")) and (
            recall := actual[f"{prefix}_recall"]
        ):
            expected = (1 + beta**2) / (1 / precision + beta**2 / recall)
            assert actual[f"{prefix}_f"] == pytest.approx(expected, rel=1e-14)


def test_extreme_beta_yields_precision_or_recall():
    cells = convert_matrix_to_cells([[5, 1, 0], [0, 2, 0], [0, 5, 0], [0, 0, 4]])
    for f_score_name, precision, recall in [
        *((f"{k}_f", f"{k}_precision", f"{k}_recall") for k in ("pair", "bcubed", "cluster")),
        ("v_measure", "homogeneity", "completeness"),
    ]:
        assert compute_from_cells(f_score_name, cells, beta=0) == compute_from_cells(
            precision, cells
        )
        assert compute_from_cells(f_score_name, cells, beta=1e300) == pytest.approx(
            compute_from_cells(recall, cells)
        )


@given(ANY_SIZE_TABLES, st.sampled_from(AVERAGE_METHODS))
@settings(max_examples=100)
def test_scores_stay_in_range(cells, method):
    for name, value in compute_defined_scores(cells, average_method=method).items():
        assert REGISTRY[name].low <= value <= REGISTRY[name].high, name
        assert abs(value) < inf
        assert type(value) is (int if name in ("hubert_gamma_raw", "split_join") else float)


@given(ANY_SIZE_TABLES)
@add_trivial_examples
def test_symmetric_scores_are_invariant_under_transposition(cells):
    symmetric = [score for score in REGISTRY.values() if score.symmetric]
    assert compute_defined_scores(transpose_cells(cells), symmetric) == pytest.approx(
        compute_defined_scores(cells, symmetric), 1e-12
    )


def test_asymmetric_scores_change_under_transposition():
    cells = convert_matrix_to_cells([[9, 1, 0, 0], [4, 2, 3, 0], [5, 0, 1, 0], [0, 0, 0, 2]])
    non_square_cells = cells | {(0, 4): 1}
    asymmetric_names = {
        name
        for table in (cells, non_square_cells)
        for (name, original_value), transposed_value in zip(
            compute_defined_scores(table).items(),
            compute_defined_scores(transpose_cells(table)).values(),
            strict=True,
        )
        if original_value != pytest.approx(transposed_value)
    }
    assert asymmetric_names == {name for name, score in REGISTRY.items() if not score.symmetric}


@given(ANY_SIZE_TABLES, st.randoms(use_true_random=False))
def test_scores_are_bitwise_invariant_under_relabeling(cells, random):
    rows, columns = random.sample(range(4), 4), random.sample(range(4), 4)
    shuffled_cells = random.sample(list(cells.items()), len(cells))
    renamed_cells = {(rows[i], columns[j]): count for (i, j), count in shuffled_cells}
    scores = [score for score in REGISTRY.values() if score.family != "matching"]
    assert compute_defined_scores(renamed_cells, scores) == compute_defined_scores(cells, scores)


@given(ANY_SIZE_TABLES)
def test_pair_scores_satisfy_documented_inequalities(cells):
    actual = compute_defined_scores(cells, select_scores(None))
    for names in ("sokal_sneath1", "jaccard", "dice"), ("rogers_tanimoto", "rand", "sokal_sneath2"):
        ordered_values = [actual[name] for name in names if name in actual]
        assert ordered_values == sorted(ordered_values)


@given(
    st.lists(st.integers(1, 5) | st.integers(1, 2**59), min_size=1, max_size=8),
    st.sampled_from(AVERAGE_METHODS),
    st.floats(0.01, 100),
)
def test_identical_clusterings_score_exact_optimum(sizes, method, beta):
    cells = {(i, len(sizes) - i): size for i, size in enumerate(sizes)}
    for name, value in compute_defined_scores(cells, average_method=method, beta=beta).items():
        score = REGISTRY[name]
        if score.higher_is_better is False:
            assert repr(value) in ("0", "0.0"), name
        elif score.high == 1 and name != "russel_rao":
            assert value == 1, name


def test_refinement_has_homogeneity_of_exactly_one():
    cells = convert_matrix_to_cells([[10**11, 7, 0, 0], [0, 0, 12345, 1]])
    assert (
        compute_from_cells("homogeneity", cells)
        == compute_from_cells("completeness", transpose_cells(cells))
        == 1
    )
    assert compute_from_cells("nmi", cells, average_method="min") == 1
    assert compute_from_cells("vi_merge", cells) == 0


def test_mutual_info_is_accurate_for_nearly_independent_sides():
    sizes = range(1000, 1040)
    cells = Counter({(i, j): i * j for i in sizes for j in (3, 50, 10**6)})
    assert compute_from_cells("mutual_info", cells) == 0
    cells[1000, 10**6] += 1
    expected = exact_scores.compute_information_scores(cells)["mutual_info"]
    assert compute_from_cells("mutual_info", cells) == pytest.approx(
        float(expected), rel=1e-14, abs=0
    )


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("hubert_gamma", FULLY_SPLIT, "one cluster or all singletons"),
        ("hubert_gamma", ONE_CLUSTER, "one cluster or all singletons"),
        ("sokal_sneath1", SINGLETONS, "both sides are all singletons"),
        ("sokal_sneath2", ONE_ITEM, "fewer than two items"),
        ("fowlkes_mallows", FULLY_MERGED, "either side is all singletons"),
    ],
)
def test_undefined_score_error_states_condition(name, cells, reason):
    with pytest.raises(UndefinedScoreError, match=f"{name} is undefined when .*{reason}"):
        compute_from_cells(name, cells)


@pytest.mark.parametrize("cells", TRIVIAL_TABLES)
def test_always_defined_scores_are_defined_on_trivial_tables(cells):
    assert compute_defined_scores(cells).keys() >= {
        name for name, score in REGISTRY.items() if score.undefined == "never"
    }
