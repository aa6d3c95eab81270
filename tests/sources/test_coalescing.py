"""Small batches are concatenated, and an error still names the file of its row."""

import pyarrow as pa
import pytest

import dask_pairs as dp
from dask_pairs.sources.base import BATCH_BYTES
from dask_pairs.sources.coalescing import Segment, group_segments, iter_raw_batches
from tests.helpers.datasets import generate_noisy_labels, write_parts
from tests.helpers.oracle import count_pairs_brute_force
from tests.helpers.source_reading import open_dataset, write_parquet


@pytest.mark.parametrize("is_categorical", [False, True])
def test_small_row_groups_are_coalesced_into_one_batch(tmp_path, is_categorical):
    labels = pa.array(["x", "y", None, "z"] * 1250)
    labels = labels.dictionary_encode() if is_categorical else labels
    struct_array = pa.StructArray.from_arrays([labels], ["t"])
    file = write_parquet(tmp_path / "a", {"row_group_size": 50}, s=labels, n=struct_array)
    for column in "s", "n.t":
        (batch,) = iter_raw_batches(open_dataset(file, column).partitions, ())
        assert batch.values[0].to_pylist() == labels.to_pylist()


def test_small_files_of_different_types_are_counted_exactly(tmp_path):
    truth, pred = generate_noisy_labels(400, 9)
    for index in range(100):
        rows, type_ = slice(4 * index, 4 * index + 4), ["int8", "int64", "float64"][index // 7 % 3]
        labels = pa.array(pred[rows].astype(str))
        labels = labels.dictionary_encode() if index // 11 % 2 else labels
        write_parquet(tmp_path / f"{index}.parquet", t=pa.array(truth[rows]).cast(type_), p=labels)
    assert dp.evaluate("t", "p", data=tmp_path).pairs == count_pairs_brute_force(truth, pred)


@pytest.mark.parametrize("invalid_value", [None, float("nan"), 0.5])
@pytest.mark.parametrize("is_join", [False, True])
def test_invalid_value_error_names_its_file(tmp_path, invalid_value, is_join):
    labels = [1.0] * 100
    labels[65] = invalid_value
    data = write_parts(tmp_path, 10, id=range(100), n=[1] * 100, t=[0] * 100, p=labels)
    keywords = {"pred_data": data, "on": "id"} if is_join else {"count": "n"}
    with pytest.raises(dp.DaskPairsError, match=r"'p' of .*part-6\.parquet"):
        dp.evaluate("t", "p", data=data, **keywords)


def test_null_error_skips_ignored_rows(tmp_path):
    data = write_parts(tmp_path, 3, t=[9, 0, 0, 0, 0, 0], p=[None, 1, 1, 1, None, 1])
    with pytest.raises(dp.DaskPairsError, match=r"part-2\.parquet has null"):
        dp.evaluate("t", "p", data=data, truth_ignore=9)


@pytest.mark.parametrize("column_count", [2, 100])
def test_group_size_limit_includes_dictionaries_and_all_columns(column_count):
    categorical = pa.DictionaryArray.from_arrays(
        [0, 1], [f"label {index}" for index in range(50_000)]
    )
    values = [categorical if column_count == 2 else pa.array(range(2000))] * column_count
    for group in group_segments([Segment(values, len(values[0]), [""] * column_count)] * 300):
        assert sum(array.nbytes for segment in group for array in segment.values) <= 2 * BATCH_BYTES
