"""A join needs a common id, and takes each item's slice from the dataset that has it."""

import numpy as np
import pyarrow as pa
import pytest

import dask_pairs as dp
from tests.helpers.datasets import write_parts
from tests.helpers.engine import count_cells, create_small_config
from tests.helpers.oracle import assert_matches

IDS = np.arange(600)
TRUTH, PRED, SLICES = IDS // 4, IDS // 6, IDS % 3


def evaluate_join(directory, truth_columns, pred_columns, truth_rows, pred_rows, **keywords):
    paths = {}
    for name, columns, rows in (
        ("data", {"t": TRUTH} | truth_columns, truth_rows),
        ("pred_data", {"p": PRED} | pred_columns, pred_rows),
    ):
        table = pa.table({"id": IDS} | columns).take(IDS[rows])
        paths[name] = write_parts(
            directory / name, **dict(zip(table.column_names, table.columns, strict=True))
        )
    keywords = {"unmatched": "singleton", "engine_config": create_small_config(4000)} | keywords
    return dp.evaluate("t", "p", on="id", **paths, **keywords)


def assert_slices_match(result, truth_rows, pred_rows, convert_label=int):
    # An unmatched item is a singleton, which a unique negative label represents.
    truth, pred = np.where(truth_rows, TRUTH, ~IDS), np.where(pred_rows, PRED, ~IDS)
    assert list(result.slices) == [convert_label(label) for label in range(3)]
    for label, slice_result in enumerate(result.slices.values()):
        assert_matches(slice_result, count_cells(truth[label == SLICES], pred[label == SLICES]))


@pytest.mark.parametrize("unmatched", ["error", "singleton", "drop"])
def test_join_without_a_common_id_shows_an_id_of_each_side(tmp_path, unmatched):
    pred_ids = {"id": [f"doc-{index}" for index in IDS]}
    with pytest.raises(dp.InputError, match=r"No id is in both.*such as '?0'?\..*such as 'doc-0'"):
        evaluate_join(tmp_path, {}, pred_ids, IDS, IDS, unmatched=unmatched)


def test_slice_column_only_in_the_prediction_slices_its_unmatched_items(tmp_path):
    result = evaluate_join(tmp_path, {}, {"by": SLICES}, IDS % 5 > 0, IDS, by="by")
    assert_slices_match(result, IDS % 5 > 0, True)


@pytest.mark.parametrize(
    ("pred_type", "convert_label"), [(pa.int64(), int), (pa.uint8(), int), (pa.string(), str)]
)
def test_slice_column_in_both_datasets_slices_all_unmatched_items(
    tmp_path, pred_type, convert_label
):
    rows = IDS % 5 != 0, IDS % 5 != 1
    pred_columns = {"by": pa.array(SLICES).cast(pred_type)}
    result = evaluate_join(tmp_path, {"by": SLICES}, pred_columns, *rows, by="by")
    assert_slices_match(result, *rows, convert_label)


def test_item_without_a_slice_value_is_rejected_unless_dropped(tmp_path):
    arguments = tmp_path, {"by": SLICES}, {}, IDS % 5 > 0, IDS
    with pytest.raises(dp.InputError, match="cannot assign them to a slice"):
        evaluate_join(*arguments, by="by")
    result = evaluate_join(*arguments, by="by", unmatched="drop")
    assert [slice_result.n for slice_result in result.slices.values()] == [160] * 3


def test_slice_column_in_neither_dataset_is_rejected(tmp_path):
    with pytest.raises(dp.InputError, match="'by'"):
        evaluate_join(tmp_path, {}, {}, IDS, IDS, by="by")
