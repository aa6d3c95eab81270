"""Tests of the Arrow IPC reader, and of id columns that hold lists."""

import json
import random
from itertools import product

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dask_pairs.errors import InputError, LimitError
from dask_pairs.sources.base import BATCH_ROWS, ReadOptions
from tests.helpers.file_formats import join_with_truth, open_files, read_columns


def write_ipc(path, table, is_stream=False, batch_rows=None, **options):
    create_writer = pa.ipc.new_stream if is_stream else pa.ipc.new_file
    with create_writer(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, batch_rows)
    return path


@pytest.mark.parametrize("batch_rows", [1, 7, None])
@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"compression": "lz4"}, {"compression": "zstd"}, {"use_legacy_format": True}]
)
def test_rows_are_preserved_across_layouts_and_splits(tmp_path, options, is_stream, batch_rows):
    rng = random.Random(0)
    numbers = [rng.choice([None, 2**63 + 1, 5]) for _ in range(40)]
    words = [rng.choice([None, "a", "é"]) for _ in range(40)]
    table = pa.table(
        {
            "unused": pa.array(words).dictionary_encode(),
            "n": pa.array(numbers, pa.uint64()),
            "meta": [{"s": word} for word in words],
            "category": pa.array(words).dictionary_encode(),
        }
    )
    table = pa.Table.from_batches([table.to_batches()[0][:0], *table.to_batches()])
    path = write_ipc(tmp_path / "a.arrow", table, is_stream, batch_rows, **options)
    for split in None, 1, 9:
        columns = read_columns(path, "category", "n", "meta.s", split=split)
        assert columns == [words, numbers, words]


def test_stream_with_replaced_dictionaries_is_read_in_order(tmp_path):
    column = pa.chunked_array([pa.array([*text]).dictionary_encode() for text in ("ab", "cb", "d")])
    path = write_ipc(tmp_path / "no-extension", pa.table({"a": column}), is_stream=True)
    assert read_columns(path, "a", split=1) == [list("abcbd")]


@pytest.mark.parametrize("method", ["write_ipc", "write_ipc_stream"])
@pytest.mark.parametrize("compression", ["uncompressed", "zstd"])
def test_polars_files_are_read(tmp_path, method, compression):
    words = ["a" * 30, None, "b"]
    frame = pl.DataFrame({"s": words, "c": pl.Series(words, dtype=pl.Categorical)})
    getattr(frame, method)(tmp_path / "a.ipc", compression=compression)
    assert read_columns(tmp_path / "a.ipc", "s", "c", split=1) == [words, words]


@pytest.mark.parametrize("is_stream", [False, True])
def test_truncated_or_extended_file_is_rejected(tmp_path, is_stream):
    path = write_ipc(tmp_path / "a.arrow", pa.table({"a": range(100)}), is_stream, 50)
    content = path.read_bytes()
    for corrupt_content in b"", content[:20], content[:-3], content[:-300], content + b"\xff" * 8:
        path.write_bytes(corrupt_content)
        with pytest.raises(InputError, match=r"Cannot read .*a\.arrow"):
            read_columns(path, "a")


def test_offset_out_of_bounds_is_rejected(tmp_path):
    path = write_ipc(tmp_path / "a.arrow", pa.table({"a": ["abc", "defg", "h"]}))
    offsets = np.int32([0, 3, 7, 8]).tobytes()
    path.write_bytes(path.read_bytes().replace(offsets, np.int32([0, 3, 1 << 30, 8]).tobytes()))
    with pytest.raises(InputError, match=r"Cannot read .*a\.arrow"):
        read_columns(path, "a")


def test_compressed_batch_above_the_limit_is_rejected(tmp_path):
    table = pa.table({"a": pa.repeat("x" * 100, 100_000), "b": pa.repeat(1, 100_000)})
    path = write_ipc(tmp_path / "a.feather", table, compression="zstd")
    options = ReadOptions(max_reader_bytes=5_000_000, memory_limit=10**8)
    assert open_files(path, "b", options=options).reader_bytes >= 800_000
    with pytest.raises(LimitError, match="smaller batches"):
        open_files(path, "a", options=options)


def test_parquet_list_above_the_limit_is_rejected(tmp_path):
    lists = pa.ListArray.from_arrays([0, 200_000], pa.repeat(1, 200_000))
    pq.write_table(pa.table({"id": lists}), path := tmp_path / "a.parquet")
    options = ReadOptions(max_reader_bytes=5_000_000, memory_limit=10**8)
    with pytest.raises(LimitError, match=r"One list of .*a row per member"):
        open_files(path, "id", has_id=True, options=options)


def test_hugging_face_directory_gives_only_its_data_files(tmp_path):
    (split := tmp_path / "train").mkdir()
    names = ["data-00000-of-00002.arrow", "data-00001-of-00002.arrow"]
    for index, name in enumerate([*names, "cache-1f.arrow"]):
        write_ipc(split / name, pa.table({"a": [index]}), is_stream=True)
    state = {"_data_files": [{"filename": name} for name in names]}
    (split / "state.json").write_text(json.dumps(state))
    (split / "dataset_info.json").write_text("{}")
    (tmp_path / "dataset_dict.json").write_text('{"splits": ["train"]}')
    assert read_columns(split, "a") == read_columns(tmp_path, "a") == [[0, 1]]
    (split / names[1]).unlink()
    with pytest.raises(InputError, match="missing file"):
        open_files(split, "a")


LIST_WRITERS = {
    "parquet": lambda path, table: pq.write_table(table, path, row_group_size=6),
    "arrow": lambda path, table: write_ipc(path, table, batch_rows=6),
}


@pytest.mark.parametrize("extension", LIST_WRITERS)
@pytest.mark.parametrize(
    "list_type",
    [
        pa.list_(pa.string()),
        pa.large_list(pa.large_string()),
        pa.list_(pa.dictionary(pa.int32(), pa.string())),
    ],
)
def test_id_lists_give_a_row_for_each_member(tmp_path, extension, list_type):
    rng = random.Random(0)
    lists = [[f"{row}.{index}" for index in range(rng.choice([0, 1, 2, 11]))] for row in range(20)]
    table = pa.table({"id": pa.array([None, *lists], list_type), "cluster": range(-1, 20)})
    LIST_WRITERS[extension](path := tmp_path / f"a.{extension}", table)
    expected = [(member, row) for row, members in enumerate(lists) for member in members]
    for split, batch_rows in product([None, 3], [4, BATCH_ROWS]):
        options = ReadOptions(batch_scale=batch_rows / BATCH_ROWS)
        columns = read_columns(path, "id", "cluster", has_id=True, split=split, options=options)
        assert list(zip(*columns, strict=True)) == expected
    with pytest.raises(InputError, match="cannot be a label"):
        open_files(path, "id", "cluster")


@pytest.mark.parametrize("extension", LIST_WRITERS)
def test_join_expands_id_lists_and_rejects_duplicate_ids(tmp_path, extension):
    path, truth = tmp_path / f"a.{extension}", {1: "x", 2: "x", 3: "x"}
    LIST_WRITERS[extension](path, pa.table({"id": [[1, 2], [3]], "cluster": ["a", "b"]}))
    assert join_with_truth(truth, path).pairs == (1, 2, 0, 0)
    LIST_WRITERS[extension](path, pa.table({"id": [[1, 2], [3, 2]], "cluster": ["a", "b"]}))
    with pytest.raises(InputError, match="duplicated ids, such as 2"):
        join_with_truth(truth, path)
