"""Series are paired by position, unless their indexes contradict that."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import dask_pairs as dp
from dask_pairs import metrics
from dask_pairs.errors import InputError
from tests.helpers.oracle import count_pairs_brute_force

IDS = [f"id-{number:02}" for number in range(12)]
TRUTH = pd.Series(np.arange(12) // 3, IDS)
PRED = pd.Series(np.arange(12) // 4, IDS)
SHUFFLED_PRED = PRED.sample(frac=1, random_state=0)
ORDER_ERROR_PATTERN = "Series.align.*by_position=True"


def convert_to_dask(series, partition_count=3):
    return dd.from_pandas(series, partition_count, sort=False)


@pytest.mark.parametrize(
    ("truth", "pred"),
    [
        (TRUTH, SHUFFLED_PRED),
        (TRUTH, SHUFFLED_PRED.rename({"id-00": "other"})),
        (TRUTH.reset_index(drop=True), PRED.reset_index(drop=True)[::-1]),
        (TRUTH.set_axis([IDS, IDS]), PRED.set_axis([IDS, IDS])[::-1]),
        (convert_to_dask(TRUTH), SHUFFLED_PRED),
        (
            convert_to_dask(TRUTH.set_axis(range(12))),
            convert_to_dask(PRED.set_axis(np.int32(range(12)))[::-1], 2),
        ),
        (convert_to_dask(TRUTH), convert_to_dask(PRED[::-1])),
        (convert_to_dask(TRUTH), convert_to_dask(SHUFFLED_PRED, 2)),
    ],
)
def test_reordered_index_requires_by_position(truth, pred):
    for function in dp.evaluate, dp.contingency:
        with pytest.raises(InputError, match=ORDER_ERROR_PATTERN):
            function(truth, pred)
    expected = count_pairs_brute_force(list(truth), list(pred))
    assert dp.evaluate(truth, pred, by_position=True).pairs == expected


@pytest.mark.parametrize("keyword", ["count", "by"])
def test_reordered_index_of_other_column_is_rejected(keyword):
    with pytest.raises(InputError, match=f"'{keyword}'.*{ORDER_ERROR_PATTERN}"):
        dp.evaluate(TRUTH, PRED, **{keyword: SHUFFLED_PRED})


def test_reordered_index_of_candidate_is_rejected():
    with pytest.raises(InputError, match=f"'second'.*{ORDER_ERROR_PATTERN}"):
        dp.compare(TRUTH, {"first": PRED, "second": SHUFFLED_PRED})


def test_reordered_index_in_mapping_requires_by_position():
    data = {"t": TRUTH, "p": SHUFFLED_PRED}
    with pytest.raises(InputError, match=ORDER_ERROR_PATTERN):
        dp.evaluate("t", "p", data=data)
    assert dp.evaluate("t", "p", data=data, by_position=True).pairs == count_pairs_brute_force(
        list(TRUTH), list(SHUFFLED_PRED)
    )


@pytest.mark.parametrize(
    ("truth", "pred"),
    [
        (TRUTH, PRED),
        (TRUTH, PRED.reset_index(drop=True)),
        (TRUTH.set_axis(range(0, 24, 2)), PRED.reset_index(drop=True)),
        (convert_to_dask(TRUTH, 2), convert_to_dask(PRED, 5)),
        (convert_to_dask(TRUTH), PRED),
        (convert_to_dask(TRUTH), convert_to_dask(PRED.set_axis(range(12)))),
        (
            convert_to_dask(TRUTH.set_axis(range(12)), 2),
            convert_to_dask(PRED.set_axis(range(12)), 5),
        ),
    ],
)
def test_consistent_indexes_are_accepted(truth, pred):
    assert dp.evaluate(truth, pred).pairs == count_pairs_brute_force(list(TRUTH), list(PRED))


def test_two_frames_by_position_ignore_indexes():
    frames = {"data": TRUTH.to_frame("t"), "pred_data": SHUFFLED_PRED.to_frame("p")}
    result = dp.evaluate("t", "p", by_position=True, **frames)
    assert result.pairs == count_pairs_brute_force(list(TRUTH), list(SHUFFLED_PRED))


def test_compatibility_interfaces_ignore_indexes():
    expected = metrics.rand_score(list(TRUTH), list(SHUFFLED_PRED))
    assert metrics.rand_score(TRUTH, SHUFFLED_PRED) == expected
    assert dp.ClusteringMetric(TRUTH, SHUFFLED_PRED).RaS() == expected
    assert metrics.contingency_matrix(TRUTH, SHUFFLED_PRED).sum() == 12
