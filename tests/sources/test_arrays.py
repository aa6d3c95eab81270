import pickle
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from datetime import date
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from dask_pairs.errors import InputError
from dask_pairs.model.labels import LabelType
from dask_pairs.storage.discovery import is_array_path
from tests.helpers.hdf5 import import_h5py
from tests.helpers.source_reading import open_arrays, read_as_lists, read_dataset

VOLUME = np.arange(6 * 7 * 8).reshape(6, 7, 8)
EXAMPLE_UUID = UUID("a8098c1a-f86e-11da-bd1a-00112444be1e")


def open_both_columns(truth, pred):
    return open_arrays([("truth", truth), ("pred", pred)])


def pair_with_types(items):
    return [(type(value), value) for value in items]


@pytest.mark.parametrize(
    ("labels", "label_type", "expected"),
    [
        (range(3), LabelType.INT, [0, 1, 2]),
        ([2**63, 2**63 + 1], LabelType.UINT, None),
        ([2**63, 2**63 + 1, -1], LabelType.MIXED, None),
        ([np.uint64(2**63), np.int8(-1)], LabelType.MIXED, [2**63, -1]),
        ([2**53 + 1, None], LabelType.INT, None),
        ([2**53 + 1, 2.0], LabelType.MIXED, None),
        ([1, "1", True], LabelType.MIXED, None),
        (("a", b"a"), LabelType.MIXED, None),
        (["a", "a\0", float("nan")], LabelType.TEXT, ["a", "a\0", None]),
        (["\ud800", "a"], LabelType.MIXED, None),
        ([date(2020, 1, 2), pd.NaT], LabelType.TEXT, ["2020-01-02", None]),
        (np.array(["a\0b", "a\0c", ""]), LabelType.TEXT, ["a\0b", "a\0c", ""]),
        (np.array(["é\0b", "é"], ">U3"), LabelType.TEXT, ["é\0b", "é"]),
        (np.array([b"a\0b", b"x", b"a"])[::2], LabelType.BYTES, [b"a\0b", b"a"]),
        (np.array(["a\0", "a"], "T"), LabelType.TEXT, ["a\0", "a"]),
        (np.array(["2020-01", "NaT"], "M8[M]"), LabelType.TEXT, ["2020-01-01", None]),
        (np.ma.masked_equal(np.array([2**53 + 1, 0], ">i8"), 0), LabelType.INT, [2**53 + 1, None]),
        (np.ma.array(["a", "b"], mask=[0, 1]), LabelType.TEXT, ["a", None]),
        (np.array([["a"], [None]]), LabelType.MIXED, ["a", None]),
        (pd.Series([2**53 + 1, None], dtype="Int64"), LabelType.INT, [2**53 + 1, None]),
        (pd.Series(["a", b"a", pd.NA], dtype=object), LabelType.MIXED, ["a", b"a", None]),
        (pd.Series(["a", None], dtype="category"), LabelType.TEXT, ["a", None]),
        (pd.Categorical([1, "1", None]), LabelType.MIXED, [1, "1", None]),
        (pd.cut([1, 3], [0, 2, 4]), LabelType.TEXT, ["(0, 2]", "(2, 4]"]),
        (pd.Index(["a", "b"]), LabelType.TEXT, ["a", "b"]),
        (pl.Series(["a", None, "b" * 20]), LabelType.TEXT, ["a", None, "b" * 20]),
        (pl.Series(["a", None], dtype=pl.Categorical), LabelType.TEXT, ["a", None]),
        (pl.Series([1, "1"], dtype=pl.Object), LabelType.MIXED, [1, "1"]),
        (
            pa.chunked_array([pa.array([text]).dictionary_encode() for text in "ab"]),
            LabelType.TEXT,
            [*"ab"],
        ),
        (pa.RunEndEncodedArray.from_arrays([2], [7]), LabelType.INT, [7, 7]),
        (
            pa.array([bytes(16), None, EXAMPLE_UUID.bytes], pa.uuid())[1:],
            LabelType.TEXT,
            [None, str(EXAMPLE_UUID)],
        ),
        ([EXAMPLE_UUID, None], LabelType.TEXT, [str(EXAMPLE_UUID), None]),
    ],
    ids=lambda value: type(value).__name__,
)
@pytest.mark.parametrize("split", [None, 1])
def test_array_labels_are_preserved(labels, label_type, expected, split):
    dataset = open_arrays([("truth", labels)])
    assert dataset.columns[0].label_type is label_type
    assert pair_with_types(read_as_lists(dataset, split)[0]) == pair_with_types(expected or labels)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("cluster", "set data to"),
        ({1, 2}, "not a set"),
        (3, "not a"),
        (pl.col("a"), "not a"),
        (pd.MultiIndex.from_arrays([[1, 2]]), "tuple cannot be a label"),
        (pd.DataFrame({"a": [1, 2]}), "set data to"),
        ([(1, 2), (3, 4)], "tuple cannot be a label"),
        ([[0, 1], [2, 3]], "nested list"),
        ([np.arange(2), np.arange(2)], "nested list"),
        (np.array([1j, 2j]), "complex"),
        ([1, 2, 3], "truth has 3 labels but pred has 2"),
        (np.zeros((2, 1)), r"shape \(2, 1\)"),
        ("missing.npy", "does not exist"),
        ("missing.zarr", "missing.zarr"),
    ],
)
def test_invalid_array_raises_input_error(labels, message):
    with pytest.raises(InputError, match=message):
        open_both_columns(labels, [1, 2])


@given(st.permutations([0, 1, 2]), st.sampled_from([1, -1, 2]), st.integers(1, 400))
def test_memory_layout_preserves_item_alignment(axes, step, split):
    first_array = VOLUME.transpose(axes)[::step]
    for second_array in (
        -first_array,
        np.asfortranarray(-first_array),
        np.ascontiguousarray(-first_array),
    ):
        truth, pred = read_as_lists(open_both_columns(first_array, second_array), split)
        assert (sorted(truth), pred) == (sorted(first_array.flat), [-label for label in truth])


@pytest.fixture(params=["npy", "memmap", "zarr", "zarr path", "zarr in memory", "hdf5"])
def store_array(request, tmp_path):
    with ExitStack() as cleanup:

        def store_array(array, chunks):
            if request.param == "hdf5":
                file = cleanup.enter_context(import_h5py().File(tmp_path / "a.h5", "w"))
                return file.create_dataset("x", data=array, chunks=chunks)
            np.save(tmp_path / "a.npy", np.asfortranarray(array))
            np.save(tmp_path / "b.npy", np.stack([array, array[::-1]]))
            zarr.create_array(tmp_path / "a.zarr", name="x", data=array, chunks=chunks)
            return {
                "npy": tmp_path / "a.npy",
                "memmap": np.load(tmp_path / "b.npy", mmap_mode="r")[1, ::-1],
                "zarr": zarr.open(tmp_path / "a.zarr")["x"],
                "zarr path": f"{tmp_path}/a.zarr/x",
                "zarr in memory": zarr.create_array({}, data=array, chunks=chunks),
            }[request.param]

        yield store_array


def test_stored_volumes_are_read_completely(store_array):
    truth, pred = read_as_lists(open_both_columns(store_array(VOLUME, (4, 3, 5)), -VOLUME), 130)
    assert Counter(zip(truth, pred, strict=True)) == {
        (label, -label): 1 for label in range(VOLUME.size)
    }


def test_stored_partition_pickle_excludes_data(store_array):
    partitions = (
        open_arrays([("truth", store_array(np.arange(10**5), (10**4,)))]).partitions[0].split(10**4)
    )
    assert len(partitions) == 10
    assert len(pickle.dumps(partitions[3])) < 10**5


def test_partitions_align_with_chunks_of_both_arrays():
    truth, pred = (zarr.create_array({}, data=np.arange(30), chunks=(size,)) for size in (4, 6))
    assert [
        partition.row_count for partition in open_both_columns(truth, pred).partitions[0].split(5)
    ] == [12, 12, 6]


@pytest.mark.parametrize("constructor", [np.array, pa.array, pd.Categorical, pl.Series])
def test_partition_pickle_contains_only_its_slice(constructor):
    (partition,) = open_arrays(
        [("truth", constructor([f"label-number-{index}" for index in range(20_000)]))]
    ).partitions
    assert len(pickle.dumps(partition.split(100)[5])) < 10_000


def test_replaced_memory_map_keeps_original_values(tmp_path):
    np.save(file := tmp_path / "a.npy", [1, 2, 3])
    array = np.load(file, mmap_mode="r")
    file.unlink()
    np.save(file, [4, 5, 6])
    assert read_as_lists(open_arrays([("truth", array)])) == [[1, 2, 3]]


def test_array_paths_are_detected_and_opened():
    assert all(map(is_array_path, ["a.npy", "a.zarr", "a.zarr/", "s3://b/a.zarr/labels"]))
    assert not any(map(is_array_path, ["a.parquet", "a.npy.d/x", "zarr", [1]]))


@pytest.mark.parametrize(
    "constructor", [dict, pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch]
)
def test_table_columns_are_selected_by_name(constructor):
    table = constructor({"t": [1, 2], "p": ["a", "b"]})
    assert read_dataset(table, "p", "t", "p") == [["a", "b"], [1, 2], ["a", "b"]]
    with pytest.raises(InputError, match=r"no column 'x'.*'t', 'p'"):
        read_dataset(table, "x")


def test_unrequested_columns_are_ignored():
    unsupported_labels = [object(), 1]
    frame = pd.DataFrame(
        {0: [1, 2], "unsupported": unsupported_labels}, index=pd.Index(["a", "b"], name="id")
    )
    assert read_dataset(frame, "0", "id") == [[1, 2], ["a", "b"]]
    frame = pl.DataFrame(
        {"s": [{"t": 1}, None], "unsupported": pl.Series(unsupported_labels, dtype=pl.Object)}
    )
    assert read_dataset(frame, "s.t") == [[1, None]]


def test_numpy_input_imports_no_optional_library():
    script = """
import sys, numpy
from dask_pairs.sources.dispatch import open_arrays
list(open_arrays([("a", numpy.arange(9)), ("b", list(range(9)))], None).partitions[0].read())
print({"dask", "fsspec", "pandas", "pyarrow.compute", "pyarrow.dataset"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
