import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dask_pairs as dp
from dask_pairs.sources.coalescing import iter_raw_batches
from dask_pairs.sources.parquet_concatenation import concatenate_files
from tests.helpers.source_reading import open_dataset, write_parquet


def serialize_table(table, **options):
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, **options)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_dictionary": False, "compression": "zstd", "write_statistics": False},
        {"row_group_size": 3, "write_page_index": True, "write_page_checksum": True},
        {"data_page_version": "2.0", "sorting_columns": [pq.SortingColumn(0)]},
    ],
)
def test_concatenated_file_has_all_rows_in_order(options):
    rng = np.random.default_rng(0)
    tables = []
    for row_count in rng.integers(1, 60, 40):
        labels = pa.array(
            rng.integers(-(2**63), 2**63, row_count), mask=rng.random(row_count) < 0.2
        )
        lists = [[1.5, None]] * row_count
        tables.append(pa.table({"a": labels, "text": labels.cast("string"), "lists": lists}))
    contents = [serialize_table(table, **options) for table in tables]
    content = concatenate_files(contents, list(map(len, tables)))
    actual = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True).read()
    assert actual.to_pydict() == pa.concat_tables(tables).to_pydict()


def test_different_schemas_and_row_counts_are_rejected():
    signed_file, unsigned_file = (
        serialize_table(pa.table({"a": pa.array([1], type_)})) for type_ in ("int32", "uint32")
    )
    assert concatenate_files([signed_file, unsigned_file], [1, 1]) is None
    assert concatenate_files([signed_file, signed_file], [1, 2]) is None
    assert concatenate_files([signed_file, b""], [1, 1]) is None


def test_truncated_footer_is_rejected():
    content = serialize_table(pa.table({"a": [1]}), store_schema=False)
    footer_bytes = int.from_bytes(content[-8:-4], "little")
    start, row_groups_end = len(content) - 8 - footer_bytes, content.rindex(b"parquet-cpp") - 2
    for stop in range(start, row_groups_end):
        truncated_content = content[:stop] + (stop - start).to_bytes(4, "little") + b"PAR1"
        assert concatenate_files([content, truncated_content], [1, 1]) is None


def write_small_files(directory):
    options = {"write_page_checksum": True, "compression": None, "use_dictionary": False}
    return [
        write_parquet(
            directory / f"{index}.parquet", options, a=range(index, index + 1000), b=[0] * 1000
        )
        for index in range(5)
    ]


def test_small_files_are_read_in_one_call(tmp_path):
    write_small_files(tmp_path)
    first_partition, *other_partitions = open_dataset(tmp_path, "b", "a", "b").partitions
    expected = [label for index in range(5) for label in range(index, index + 1000)]
    columns = first_partition.read_concatenated(other_partitions)
    assert [column.to_pylist() for column in columns] == [[0] * 5000, expected, [0] * 5000]


def test_checksum_error_names_its_file(tmp_path):
    file = write_small_files(tmp_path)[3]
    content = bytearray(file.read_bytes())
    content[2000] ^= 1
    file.write_bytes(content)
    with pytest.raises(dp.InputError, match=r"3\.parquet.*checksum"):
        dp.evaluate("a", "b", data=tmp_path)


def test_modified_file_is_rejected(tmp_path):
    file = write_small_files(tmp_path)[3]
    partitions = open_dataset(tmp_path, "a").partitions
    os.utime(file, (1, 1))
    with pytest.raises(dp.InputError, match=r"3\.parquet changed"):
        list(iter_raw_batches(partitions, ()))
