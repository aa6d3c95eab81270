"""Files that release 0.2.0 wrote from `LABELS` and `OPTIONS`. Never regenerate them."""

import json
from collections import Counter
from itertools import combinations
from pathlib import Path

import pyarrow as pa
import pytest

import dask_pairs as dp
from dask_pairs.model.labels import SINGLETON, LabelFlag
from tests.helpers.source_reading import read_dataset

FIXTURES = Path(__file__).parent / "fixtures" / "release_0_2_0"
LABELS = {
    "truth": ["a", "a", "a", "é", "é", None, None, "noise", "noise", "a"],
    "pred": [1, 1, 2, 2, 2, 2, None, 3, 3, -1],
    "other": [1, 1, 1, 2, 2, 3, 3, 4, 5, 1],
    "lang": ["en", "en", "en", "en", "fr", "fr", "fr", "fr", "fr", "en"],
}
OPTIONS = {"nulls": "cluster", "truth_noise": "noise", "pred_noise": -1, "by": "lang", "explain": 3}


def count_pairs(pred_column, language=None):
    rows = zip(LABELS["truth"], LABELS[pred_column], LABELS["lang"], strict=True)
    counts = Counter(
        (left_row[0] == right_row[0] != "noise", left_row[1] == right_row[1] != -1)
        for left_row, right_row in combinations(
            [row for row in rows if language in (None, row[2])], 2
        )
    )
    return counts[True, True], counts[True, False], counts[False, True], counts[False, False]


def assert_matches_labels(result, pred_column):
    assert result.pairs == count_pairs(pred_column)
    assert {language: slice_result.pairs for language, slice_result in result.slices.items()} == {
        language: count_pairs(pred_column, language) for language in ("en", "fr")
    }
    assert result == dp.evaluate("truth", pred_column, data=pa.table(LABELS), **OPTIONS)
    assert result.run.versions["dask-pairs"] == "0.2.0"
    assert OPTIONS.items() <= result.run.options.items()


def test_released_result_loads_completely():
    result = dp.load(FIXTURES / "result.json")
    assert_matches_labels(result, "pred")
    assert [cluster.label for cluster in result.splits] == ["a", None]
    assert result.splits[0].largest_parts == ((1, 2), (2, 1), (SINGLETON, 1))
    assert result.merges[0].largest_parts == (("é", 2), ("a", 1), (None, 1))
    assert result.heat_map.counts == ((2, 0, 1, 0), (0, 0, 2, 0), (0, 0, 1, 1))
    stored_scores = json.loads((FIXTURES / "result.json").read_bytes())["scores"]
    assert {name: result.score(name) for name in stored_scores} == pytest.approx(stored_scores)


def test_released_comparison_loads_completely():
    comparison = dp.load(FIXTURES / "comparison.json")
    assert list(comparison) == ["pred", "other"]
    for pred_column, result in comparison.items():
        assert_matches_labels(result, pred_column)


def test_released_table_loads_completely():
    table = FIXTURES / "table"
    assert set(
        zip(*read_dataset(table, "truth", "pred", "count", has_count_column=True), strict=True)
    ) == {
        ("a", 1, 2),
        ("a", 2, 1),
        ("a", LabelFlag.SINGLETON, 1),
        ("é", 2, 2),
        (LabelFlag.NULL_CLUSTER, 2, 1),
        (LabelFlag.NULL_CLUSTER, LabelFlag.NULL_CLUSTER, 1),
        (LabelFlag.SINGLETON, 3, 2),
    }
    assert dp.evaluate("truth", "pred", data=table, count="count").pairs == count_pairs("pred")
