import doctest
import pickle
import re
from math import log2, sqrt
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dask_pairs import ClusteringMetric, api, clustering_metric
from dask_pairs.errors import InputError
from dask_pairs.scores import get_score

# yy = 3, yn = 7, ny = 2, nn = 24
TRUTH, PRED = [0, 0, 0, 0, 1, 1, 2, 2, 2], [0, 0, 1, 3, 1, 1, 2, 4, 4]
EXPECTED_VALUES = {
    ("MIS", "mutual_info_score"): 0.848686,
    ("NMIS", "normalized_mutual_info_score"): 0.656925,
    ("RaS", "rand_score"): 27 / 36,
    ("ARS", "adjusted_rand_score"): 29 / 110,
    ("FMS", "fowlkes_mallows_score"): 3 / sqrt(50),
    ("HS", "homogeneity_score"): 0.8,
    ("CS", "completeness_score"): 0.557262,
    ("VMS", "v_measure_score"): 0.656925,
    ("PrS", "precision_score"): 3 / 5,
    ("ReS", "recall_score"): 3 / 10,
    ("FS", "f_measure_score"): 6 / 15,
    ("CDS", "czekanowski_dice_score"): 6 / 15,
    ("HGS", "hubert_gamma_score"): 58 / sqrt(10 * 5 * 26 * 31),
    ("JS", "jaccard_score"): 3 / 12,
    ("KS", "kulczynski_score"): 0.45,
    ("MNS", "mc_nemar_score"): 22 / sqrt(26),
    ("PhS", "phi_score"): 58 / sqrt(10 * 5 * 26 * 31),
    ("RTS", "rogers_tanimoto_score"): 27 / 45,
    ("RRS", "russel_rao_score"): 3 / 36,
    ("SS1S", "sokal_sneath1_score"): 3 / 21,
    ("SS2S", "sokal_sneath2_score"): 54 / 63,
    ("PuS", "purity_score"): 8 / 9,
    ("EnS", "entropy_score"): (log2(3) + 2 * log2(3 / 2)) / 9,
    ("TauS", "tau_score"): 18 / sqrt(36 * 33),
    ("GAS", "gamma_score"): 0.5,
    ("GPS", "gplus_score"): 0.25,
}


@pytest.fixture
def evaluate_calls(monkeypatch):
    """Return a list that records the labels of each call of `api.evaluate`."""
    calls, evaluate = [], api.evaluate

    def record_call(*sides, **keywords):
        calls.append(sides)
        return evaluate(*sides, **keywords)

    monkeypatch.setattr(api, "evaluate", record_call)
    monkeypatch.setattr(clustering_metric, "summarize_small_arrays", lambda *sides: None)
    return calls


def test_short_and_long_names_share_one_evaluation(evaluate_calls):
    metric = ClusteringMetric(y_true=np.array(TRUTH), y_pred=np.array(PRED))
    assert not evaluate_calls
    for (short_name, long_name), expected in EXPECTED_VALUES.items():
        assert (
            getattr(metric, short_name)()
            == getattr(metric, long_name)()
            == pytest.approx(expected, abs=1e-6)
        )
    assert len(EXPECTED_VALUES) == 26
    assert len(evaluate_calls) == 1


def test_method_labels_do_not_replace_stored_labels(evaluate_calls):
    metric, other_labels = ClusteringMetric(np.array(TRUTH), np.array(PRED)), np.array(TRUTH)
    assert metric.JS() == 0.25
    assert metric.JS(y_pred=other_labels) == metric.JS(PRED, PRED) == 1
    other_labels[:] = 0
    assert metric.JS(y_pred=other_labels) == 10 / 36
    assert metric.JS() == 0.25
    assert len(evaluate_calls) == 4


def test_assigning_new_labels_counts_again():
    metric = ClusteringMetric(TRUTH, PRED)
    assert metric.JS() == 0.25
    metric.y_pred = TRUTH
    assert metric.JS() == 1


@pytest.mark.parametrize("create_array", [list, np.array, pd.Series, pl.Series])
def test_labels_modified_in_place_are_counted_again(create_array):
    pred = create_array([0, 0, 1, 1])
    metric = ClusteringMetric(create_array([0, 0, 1, 1]), pred)
    assert metric.JS() == metric.get_metrics_by_list_names(["JS"])["JS"] == 1
    pred[2] = 0
    assert metric.JS() == metric.get_metrics_by_list_names(["JS"])["JS"] == 1 / 4


def test_swap_within_large_array_is_detected(evaluate_calls):
    truth = np.arange(50_000.0) // 2
    metric = ClusteringMetric(truth, truth.copy())
    assert (metric.JS(), metric.RaS(), len(evaluate_calls)) == (1, 1, 1)
    truth[[0, 2]] = truth[[2, 0]]
    assert metric.JS() == 24_998 / 25_002


@pytest.mark.parametrize(
    "create_labels", [np.ndarray.tolist, lambda labels: labels.astype(np.int32)[1:-1]]
)
def test_unchanged_list_or_unaligned_array_is_counted_once(create_labels, evaluate_calls):
    truth, pred = (create_labels(np.arange(20_000) // 2) for _ in range(2))
    metric = ClusteringMetric(truth, pred)
    assert (metric.JS(), metric.RaS(), len(evaluate_calls)) == (1, 1, 1)
    pred[2] = -1
    assert metric.JS() < 1


def test_rewritten_file_is_counted_again(tmp_path, evaluate_calls):
    (path := tmp_path / "labels.csv").write_text("t,p\n0,0\n0,0\n")
    metric = ClusteringMetric("t", "p", data=path)
    assert (metric.JS(), metric.RaS(), len(evaluate_calls)) == (1, 1, 1)
    path.write_text("t,p\n0,0\n0,0\n1,0\n")
    assert metric.JS() == 1 / 3


def test_iterator_labels_support_repeated_calls():
    metric = ClusteringMetric(iter(TRUTH), iter(PRED))
    assert metric.JS() == metric.JS() == 0.25


@pytest.mark.parametrize("shape", [(9, 1), (1, 9), (3, 3)])
def test_labels_of_any_shape_are_flattened(shape):
    truth = np.reshape(TRUTH, shape)
    for nested_truth in truth, truth.tolist():
        for pred in PRED, np.reshape(PRED, shape):
            assert ClusteringMetric(nested_truth, pred).JS() == 0.25


def test_constructor_labels_are_optional():
    assert ClusteringMetric().JS(TRUTH, PRED) == 0.25
    with pytest.raises(InputError, match="y_true and y_pred"):
        ClusteringMetric(y_pred=PRED).JS()


def test_method_force_finite_overrides_constructor():
    metric = ClusteringMetric([0, 0, 0], [0, 1, 2])
    assert (metric.HGS(), metric.HGS(finite_value=-1), metric.HGS(None, None, True, 9)) == (
        0,
        -1,
        9,
    )
    with pytest.raises(ZeroDivisionError):
        metric.HGS(force_finite=False)
    strict_metric = ClusteringMetric([0, 0, 0], [0, 1, 2], force_finite=False, finite_value=5)
    with pytest.raises(ValueError, match="undefined"):
        strict_metric.HGS()
    assert (strict_metric.HGS(force_finite=True), strict_metric.HS()) == (5, 1)


def test_methods_apply_and_validate_score_parameters():
    metric = ClusteringMetric(TRUTH, PRED)
    assert metric.FS(beta=2) == metric.FS(None, None, 2) == 15 / 45
    assert metric.VMS(beta=2) == pytest.approx(0.619966173441353)
    assert metric.NMIS(average_method="min") == pytest.approx(0.8)
    with pytest.raises(InputError, match="beta"):
        metric.JS(beta=2)


def test_batch_methods_evaluate_once_per_call(evaluate_calls):
    metric = ClusteringMetric(tuple(TRUTH), tuple(PRED))  # A tuple has no version.
    expected = {"jaccard_score": 0.25, "FS": 1 / 3}
    assert (
        metric.get_metrics_by_list_names(["jaccard_score", "FS"], [None, {"beta": 2}]) == expected
    )
    assert metric.get_metrics_by_dict({"jaccard_score": None, "FS": {"beta": 2}}) == expected
    assert metric.get_metrics_by_list_names(["GAS", "GPS"]) == {"GAS": 0.5, "GPS": 0.25}
    assert metric.get_metric_by_name("FS", {"beta": 2}) == {"FS": 1 / 3}
    assert len(evaluate_calls) == 4


def test_invalid_names_are_rejected_before_counting(evaluate_calls):
    metric = ClusteringMetric(TRUTH, PRED)
    with pytest.raises(InputError, match=r"'SI' is not an external metric.*HGS"):
        metric.get_metrics_by_list_names(["JS", "SI"])
    with pytest.raises(InputError, match="list_paras"):
        metric.get_metrics_by_list_names(["JS", "FS"], [None])
    assert not evaluate_calls


def test_get_support_returns_direction_range_and_best_value(capsys):
    support = ClusteringMetric.get_support("all", verbose=False)
    assert list(support) == [short_name for short_name, _ in EXPECTED_VALUES]
    assert support == ClusteringMetric.SUPPORT
    assert support["EnS"] == {"type": "min", "range": "[0, +inf)", "best": "0"}
    assert support["MIS"]["best"] == "unknown"
    assert ClusteringMetric.get_support("HGS") == {"type": "max", "range": "[-1, 1]", "best": "1"}
    assert capsys.readouterr().out.startswith("HGS")


def test_data_keyword_treats_labels_as_column_names(tmp_path):
    path = tmp_path / "labels.parquet"
    pq.write_table(pa.table({"t": TRUTH, "p": PRED}), path)
    metric = ClusteringMetric("t", "p", data=path, scheduler="sync")
    assert (metric.JS(), metric.JS(y_pred="t")) == (0.25, 1)


def test_objects_and_their_methods_pickle():
    assert pickle.loads(pickle.dumps(ClusteringMetric(TRUTH, PRED).jaccard_score))() == 0.25


def test_docs_list_every_metric():
    page = (Path(__file__).parents[2] / "docs" / "migrating.md").read_text("utf-8")
    rows = re.findall(r"^\| `(\w+)` \| `(\w+)` \| `(\w+)` \|$", page, re.MULTILINE)
    assert rows == [
        (short_name, long_name, get_score(short_name).name)
        for short_name, long_name in EXPECTED_VALUES
    ]


def test_docstring_examples_pass():
    failure_count, attempt_count = doctest.testmod(clustering_metric)
    assert attempt_count and not failure_count
