import doctest
from inspect import signature

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.metrics import cluster as sklearn
from sklearn.metrics import make_scorer
from sklearn.model_selection import cross_val_score

import dask_pairs as dp
from dask_pairs import metrics
from dask_pairs.errors import InputError

NON_SKLEARN_SCORES = {
    "hubert_gamma_score": 0.45226701686664544,
    "sokal_sneath1_score": 0.25,
    "sokal_sneath2_score": 8 / 9,
}
SKLEARN_FUNCTIONS = [name for name in metrics.__all__ if name not in NON_SKLEARN_SCORES]
TRUTH, PRED = [0, 0, 1, 1, 2, 2], [0, 0, 1, 1, 1, 2]
LABEL_PAIRS = st.lists(
    st.tuples(st.integers(-2, 2), st.sampled_from(["b", "a", "é", "B"])), min_size=1
)


@pytest.mark.parametrize("name", SKLEARN_FUNCTIONS)
def test_signatures_match_sklearn(name):
    actual, expected = (
        [
            (parameter.name, parameter.kind, parameter.default)
            for parameter in signature(getattr(module, name)).parameters.values()
        ]
        for module in (metrics, sklearn)
    )
    assert actual == expected


@pytest.mark.parametrize("name", SKLEARN_FUNCTIONS)
@given(LABEL_PAIRS)
@settings(max_examples=15)
@example([(0, "a")])
@example([(0, "a"), (0, "a")])
@example([(0, "a"), (1, "b")])
@example([(0, "a"), (0, "b")])
@example([(0, "a"), (1, "a")])
def test_values_and_types_match_sklearn(name, items):
    truth, pred = map(list, zip(*items, strict=True))
    actual, expected = (getattr(module, name)(truth, pred) for module in (metrics, sklearn))
    assert actual == pytest.approx(expected, abs=1e-12)
    if isinstance(expected, np.ndarray):
        assert actual.dtype == expected.dtype
    else:
        assert type(actual) is (tuple if isinstance(expected, tuple) else float)


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("normalized_mutual_info_score", {"average_method": "min"}),
        ("adjusted_mutual_info_score", {"average_method": "max"}),
        ("v_measure_score", {"beta": 3}),
        ("homogeneity_completeness_v_measure", {"beta": 0.2}),
        ("contingency_matrix", {"eps": 0.5}),
        ("contingency_matrix", {"dtype": np.float32}),
    ],
)
def test_keyword_results_match_sklearn(name, keywords):
    actual, expected = (
        getattr(module, name)(TRUTH, PRED, **keywords) for module in (metrics, sklearn)
    )
    assert actual == pytest.approx(expected)
    assert np.asarray(actual).dtype == np.asarray(expected).dtype


@pytest.mark.parametrize("name", NON_SKLEARN_SCORES)
def test_non_sklearn_scores_handle_undefined_values(name):
    function = getattr(metrics, name)
    assert function(TRUTH, PRED) == NON_SKLEARN_SCORES[name]
    assert function([0], [0]) == 0
    assert function([0], [0], finite_value=-3) == -3
    with pytest.raises(ZeroDivisionError, match="undefined when"):
        function([0], [0], force_finite=False)


def test_sparse_contingency_matrix_sorts_uint64_labels():
    truth = np.array([2**64 - 1, 0, 2**63, 0], np.uint64)
    matrix = metrics.contingency_matrix(truth, [True, False, True, False], sparse=True)
    assert isinstance(matrix, sparse.csr_matrix)
    assert matrix.toarray().tolist() == [[2, 0], [0, 1], [0, 1]]
    with pytest.raises(InputError, match="eps"):
        metrics.contingency_matrix(TRUTH, PRED, eps=0.1, sparse=True)


@pytest.mark.parametrize(
    "convert_table",
    [np.ndarray.tolist, np.uint8, np.float32, pd.DataFrame, sparse.csr_matrix, sparse.coo_array],
)
def test_mutual_info_accepts_dense_and_sparse_matrices(convert_table):
    table = convert_table(
        np.array([[200, 0, 0, 0], [0, 0, 0, 0], [0, 200, 0, 0], [0, 100, 100, 0]])
    )
    actual = metrics.mutual_info_score(None, None, contingency=table)
    assert actual == pytest.approx(0.7803552045207033, rel=1e-14)


def test_mutual_info_accepts_fractions_large_counts_and_contingency():
    for table in metrics.contingency_matrix(TRUTH, PRED) / 6, dp.contingency(TRUTH, PRED):
        actual = metrics.mutual_info_score(None, None, contingency=table)
        assert actual == pytest.approx(0.7803552045207033, rel=1e-14)
    assert metrics.mutual_info_score(None, None, contingency=np.full((2, 2), 25 * 10**8)) == 0


@pytest.mark.parametrize("table", [[1, 2], [[1, -1]], [[1, np.nan]], [["a"]], [[0, 0]], [[0.0]]])
def test_invalid_contingency_raises_input_error(table):
    with pytest.raises(InputError):
        metrics.mutual_info_score(None, None, contingency=table)


def test_pair_confusion_matrix_is_exact_beyond_int64(monkeypatch):
    result = dp.evaluate([0, 1], [0, 1], count=[31 * 10**8] * 2)
    monkeypatch.setattr(metrics.api, "evaluate", lambda *_, **__: result)
    matrix = metrics.pair_confusion_matrix(None, None)
    assert matrix.tolist() == [[19220000000000000000, 0], [0, 19219999993800000000]]


@pytest.mark.parametrize("name", metrics.__all__)
@pytest.mark.parametrize(("truth", "pred"), [([], []), ([0, 1], [0]), ([0.5, 1], [0, 1])])
def test_invalid_labels_raise_input_error(name, truth, pred):
    with pytest.raises(InputError):
        getattr(metrics, name)(truth, pred)


@pytest.mark.parametrize("name", metrics.__all__)
@pytest.mark.parametrize("labels", [np.eye(3, dtype=int), [[0, 1], [2, 3]], da.ones((2, 1))])
def test_two_dimensional_labels_are_rejected(name, labels):
    with pytest.raises(InputError, match=r"one-dimensional|nested list"):
        getattr(metrics, name)(labels, labels)


def test_invalid_parameter_is_rejected_before_counting():
    with pytest.raises(InputError, match="average_method"):
        metrics.adjusted_mutual_info_score([0], [0, 1], average_method="mean")


def test_functions_accept_dask_arrays_and_pandas_series():
    dask_arrays = da.from_array(TRUTH, chunks=2), da.from_array(PRED, chunks=5)
    for truth, pred in dask_arrays, (pd.Series(TRUTH, dtype="category"), pd.Series(PRED)):
        assert metrics.adjusted_rand_score(truth, pred) == 4 / 9


@pytest.mark.parametrize("name", [name for name in metrics.__all__ if name.endswith("_score")])
def test_functions_work_with_make_scorer(name):
    truth = np.arange(16) % 2
    model, scorer = KMeans(2, n_init=1, random_state=0), make_scorer(getattr(metrics, name))
    scores = cross_val_score(
        model, truth[:, None], truth, scoring=scorer, cv=2, error_score="raise"
    )
    assert scores == pytest.approx([np.log(2) if name == "mutual_info_score" else 1] * 2)


def test_docstring_examples_pass():
    failure_count, attempt_count = doctest.testmod(metrics)
    assert attempt_count and not failure_count
