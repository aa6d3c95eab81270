"""Tests of `open_inputs`: column roles, the `by` column and input fingerprints."""

import dask.array as da
import numpy as np
import pyarrow as pa
import pytest
import zarr

import dask_pairs as dp
from dask_pairs.model.options import InputOptions
from dask_pairs.sources.base import ReadOptions
from dask_pairs.sources.coalescing import iter_raw_batches
from dask_pairs.sources.inputs import open_inputs
from tests.helpers.source_reading import SCHEDULER, open_dataset, read_as_lists, write_parquet


def open_job(truth="t", pred="p", unmatched="error", **options):
    inputs = InputOptions(**options)
    return open_inputs(truth, {"p": pred}, inputs, ReadOptions(), SCHEDULER, unmatched=unmatched)


@pytest.mark.parametrize(
    ("truth_group", "pred_group", "unmatched", "expected"),
    [
        ("g", "g", "error", ["id truth by", "id pred"]),
        ("g", "g", "singleton", ["id truth by", "id by pred"]),
        ("g", "x", "singleton", ["id truth by", "id pred"]),
        ("x", "g", "error", ["id truth", "id by pred"]),
    ],
)
@pytest.mark.parametrize("is_stream", [False, True])
def test_by_column_is_read_from_dataset_that_has_it(
    tmp_path, truth_group, pred_group, unmatched, expected, is_stream
):
    columns = {"id": [1], "t": [2], truth_group: [3]}
    truth = pa.table(columns).to_reader() if is_stream else write_parquet(tmp_path / "t", **columns)
    pred = write_parquet(tmp_path / "p", id=[1], p=[4], **{pred_group: [3]})
    datasets = open_job(data=truth, pred_data=pred, on="id", by="g", unmatched=unmatched).datasets
    assert [" ".join(column.role for column in side.columns) for side in datasets] == expected
    assert read_as_lists(datasets[0])[:2] == [[1], [2]]


def test_by_column_missing_from_both_datasets_is_rejected():
    with pytest.raises(dp.InputError, match="Neither dataset has the by column 'g'"):
        open_job(data={"t": [1]}, pred_data={"p": [1]}, by_position=True, by="g")


def test_by_column_missing_from_one_file_is_rejected(tmp_path):
    files = [write_parquet(tmp_path / "a", t=[1], g=[1]), write_parquet(tmp_path / "b", t=[1])]
    with pytest.raises(dp.InputError, match="no column 'g'"):
        open_job(data=files, pred_data={"p": [1, 1], "g": [1, 1]}, by_position=True, by="g")


def test_fingerprint_changes_with_files(tmp_path):
    file = write_parquet(tmp_path / "a", t=[1], p=[1])
    fingerprint = open_job(data=file).get_fingerprint()
    assert open_job(data=file).get_fingerprint() == fingerprint
    write_parquet(file, t=[1, 2], p=[1, 2])
    assert open_job(data=file).get_fingerprint() != fingerprint
    assert open_job([1], [1]).get_fingerprint() is None


def test_fingerprint_changes_with_zarr_chunks(tmp_path):
    paths = tmp_path / "t.zarr", tmp_path / "p.npy"
    array = zarr.create_array(paths[0], shape=(4,), dtype="i8")
    np.save(paths[1], np.arange(4))
    fingerprint = open_job(*paths).get_fingerprint()
    assert open_job(*paths).get_fingerprint() == fingerprint
    array[:] = 1
    assert open_job(*paths).get_fingerprint() != fingerprint


def test_unknown_chunk_sizes_are_computed():
    array = da.arange(20, chunks=5).reshape(10, 2)
    array = array[array[:, 0] > 5]
    assert sorted(read_as_lists(open_job(array, array).datasets[0])[0]) == list(range(6, 20))


def test_empty_row_with_id_or_count_column_is_skipped(tmp_path):
    (file := tmp_path / "a.csv").write_text("id,t\n1,a\n,\n2,b\n")
    datasets = open_job(pred="t", data=file, pred_data=file, on="id").datasets
    assert [read_as_lists(side) for side in datasets] == [[["1", "2"], ["a", "b"]]] * 2
    assert dp.evaluate("t", "t", data=file, count="id").n == 3


def test_small_batches_are_concatenated(tmp_path):
    files = [write_parquet(tmp_path / f"{index}.parquet", t=[index] * 2) for index in range(3)]
    (batch,) = iter_raw_batches(open_dataset(files, "t").partitions, [])
    assert (batch.values[0].to_pylist(), batch.row_count) == ([0, 0, 1, 1, 2, 2], 6)
    assert [segment.source_names[0] for segment in batch.segments] == list(map(str, files))
