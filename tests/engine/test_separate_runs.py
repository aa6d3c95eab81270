"""Runs in separate datasets, against a separate `evaluate` call for each."""

from collections import Counter

import numpy as np
import pytest

import dask_pairs as dp
from dask_pairs.engine.stages.scan import DatasetSplit
from tests.helpers.datasets import write_parts
from tests.helpers.engine import create_small_config


def write_dataset(path, ids, seed, id_type=int, **columns):
    labels = np.random.default_rng(seed).integers(0, 40, len(ids))
    columns |= {"id": ids.astype(id_type), "source": ids % 2, "region": ids % 3}
    return write_parts(path, 2 + seed, label=labels, **columns)


@pytest.fixture
def datasets(tmp_path):
    """The runs lack different ids, and one has ids of another type."""
    return {
        "data": write_dataset(tmp_path / "truth", np.arange(600), 0),
        "pred_data": {
            "same": write_dataset(tmp_path / "same", np.arange(600)[::-1], 1),
            "text": write_dataset(tmp_path / "text", np.arange(50, 700), 2, str),
            "large": write_dataset(tmp_path / "large", np.arange(-2000, 400), 3),
        },
    }


def assert_equal_to_separate_calls(datasets, resources, **keywords):
    comparison = dp.compare("label", "label", **datasets, **keywords, **resources)
    assert list(comparison) == list(datasets["pred_data"])
    for name, path in datasets["pred_data"].items():
        expected = dp.evaluate("label", "label", **datasets | {"pred_data": path}, **keywords)
        assert comparison[name] == expected
        assert str(path) in comparison[name].run.inputs


@pytest.mark.parametrize(
    "keywords",
    [
        {"on": "id", "unmatched": "singleton", "by": "region", "total_items": 5000},
        {"on": "id", "unmatched": "drop", "weight": "region"},
        {"on": "id", "unmatched": "drop", "truth_sample": "clusters"},
        {"on": ["source", "id"], "unmatched": "drop", "count": "region", "explain": 2},
    ],
)
def test_joined_runs_equal_separate_calls(datasets, keywords):
    resources = {"engine_config": create_small_config(30_000)}
    assert_equal_to_separate_calls(datasets, resources, **keywords)


def test_joined_runs_on_workers_with_checkpoint_equal_separate_calls(datasets, client, tmp_path):
    config = create_small_config(8000, checkpoint_task_count=2)
    resources = {"scheduler": client, "checkpoint": tmp_path / "state", "engine_config": config}
    assert_equal_to_separate_calls(datasets, resources, on="id", unmatched="singleton")


def test_difference_between_runs_is_paired(datasets):
    datasets["pred_data"] = dict.fromkeys("ab", datasets["pred_data"]["same"])
    comparison = dp.compare("label", "label", **datasets, on="id", baseline="a")
    difference = comparison["b"].differences["pair_f"]
    assert (difference.value, difference.low, difference.high) == (0, 0, 0)


def test_truth_is_read_once(datasets, monkeypatch):
    row_counts, iter_batches = Counter(), DatasetSplit.iter_batches

    def count_rows(split, context):
        row_counts[split.columns[1].key[0]] += split.row_count
        return iter_batches(split, context)

    monkeypatch.setattr(DatasetSplit, "iter_batches", count_rows)
    del datasets["pred_data"]["text"]
    dp.compare("label", "label", **datasets, on="id", unmatched="drop", scheduler="sync")
    assert row_counts == {"truth": 600, "pred": 3000}


def test_runs_by_position_equal_separate_calls(tmp_path):
    ids = np.arange(600)
    runs = {
        name: write_dataset(tmp_path / name, ids, seed, size=ids)
        for seed, name in enumerate("abc", 1)
    }
    datasets = {"data": write_dataset(tmp_path / "truth", ids, 0), "pred_data": runs}
    resources = {"engine_config": create_small_config()}
    assert_equal_to_separate_calls(datasets, resources, by_position=True, by="region")
    with pytest.raises(dp.InputError, match="'size' must be in the dataset of the truth"):
        dp.compare("label", "label", **datasets, by_position=True, count="size")


def test_unmatched_error_names_the_dataset_of_the_run(datasets):
    with pytest.raises(dp.InputError, match=r"text.*50 only in the truth"):
        dp.compare("label", "label", **datasets, on="id")
