import numpy as np
import pyarrow as pa
import pytest

import dask_pairs as dp
from tests.helpers.datasets import write_parts

TRUTH, PRED = [0, 0, 1, 1, 2, 3], [0, 0, 1, 1, -1, -1]


def test_noise_items_become_singletons():
    assert dp.evaluate(TRUTH, PRED).score("ari") == 16 / 21
    result = dp.evaluate(TRUTH, PRED, pred_noise=-1)
    assert (result.score("ari"), result.rules) == (1, {"pred_noise": 2})


def test_rules_count_weighted_items_in_volumes():
    truth = np.array([0, 0, 1, 1, 2, 2, 2, 9], np.uint16).reshape(2, 2, 2)
    result = dp.evaluate(truth, truth.T, count=np.full((2, 2, 2), 3), truth_ignore=[0, "9"])
    assert (result.n, result.rules) == (15, {"truth_ignore": 9})


def test_text_rule_accepts_empty_dataset(tmp_path):
    truth_directory = write_parts(tmp_path / "gold", 1, id=[1, 2], t=[0, 0])
    empty_directory = write_parts(
        tmp_path / "none", 1, id=pa.array([], "int64"), p=pa.array([], "string")
    )
    keywords = {"on": "id", "unmatched": "singleton", "pred_noise": "noise"}
    assert dp.evaluate(
        "t", "p", data=truth_directory, pred_data=empty_directory, **keywords
    ).pairs == (0, 1, 0, 0)


def test_null_in_ignored_row_is_accepted():
    assert dp.evaluate([0, 1, 1], [None, "a", "a"], truth_ignore=0).n == 2


def test_dropping_all_rows_raises():
    with pytest.raises(dp.DaskPairsError, match="the rules dropped them all"):
        dp.evaluate([0, 0], [1, 2], truth_ignore=0, total_items=8)


@pytest.mark.parametrize(("field_text", "value"), [("-1.000000", -1), ("FALSE", False)])
def test_rule_value_matches_its_string_representations(tmp_path, field_text, value):
    (tmp_path / "a.csv").write_text(f"t,p\na,{field_text}\nb,{field_text}\n")
    assert dp.evaluate("t", "p", data=tmp_path, pred_noise=value).rules == {"pred_noise": 2}


@pytest.mark.parametrize(
    ("labels", "value"),
    [
        (np.array([1, 65535], np.uint16), -1),
        (np.array([1, 2**64 - 1], np.uint64), -1),
        (np.array([1, 2], np.int8), 300),
        (np.array([1, 2]), "noise"),
        (np.array([1, 2]), 0.5),
        (np.array(["1", "-1"]), -1),
        (np.array([True, False]), 2),
    ],
)
def test_rule_value_outside_column_type_raises(labels, value):
    with pytest.raises(dp.DaskPairsError, match=r"pred_noise is .* can only contain"):
        dp.evaluate([0, 0], labels, pred_noise=value)


@pytest.mark.parametrize(
    ("labels", "value"),
    [
        (np.array([1, 2**64 - 1], np.uint64), str(2**64 - 1)),
        (np.array([1.0, -1.0]), "-1"),
        (np.array(["1", "-1"]), "-1"),
        (np.array([1, -1]), np.array(-1)),
        (np.array([b"1", b"x"]), "x"),
        (np.array([True, False]), "false"),
        ([1, "1"], 1),
    ],
)
def test_rule_value_is_converted_to_column_type(labels, value):
    assert dp.evaluate([0, 0], labels, pred_ignore=value).rules == {"pred_ignore": 1}
