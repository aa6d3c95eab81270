import os
import re
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dask_pairs as dp
from dask_pairs.errors import InputError, LimitError
from dask_pairs.model.labels import LabelType
from dask_pairs.sources.base import BATCH_BYTES
from tests.helpers.source_reading import (
    open_dataset,
    read_as_lists,
    read_batches,
    read_dataset,
    write_parquet,
)


def test_split_preserves_row_groups_and_order(tmp_path):
    file = write_parquet(
        tmp_path / "no-extension", {"row_group_size": 10}, a=range(95), b=[[1]] * 95
    )
    dataset = open_dataset(file, "a", "a")
    assert [partition.row_count for partition in dataset.partitions[0].split(30)] == [30, 30, 30, 5]
    assert read_as_lists(dataset, 30) == [list(range(95))] * 2


@pytest.mark.parametrize(
    ("first_labels", "second_labels", "label_type"),
    [
        (pa.array([1], pa.int8()), [2.0], LabelType.INT),
        ([-1], pa.array([2**64 - 1], pa.uint64()), LabelType.UINT),
        (pa.array(["a"]).dictionary_encode(), pa.array(["b"], pa.large_string()), LabelType.TEXT),
        (["a"], pa.array([b"b"], pa.binary(1)), LabelType.BYTES),
        ([None], [True], LabelType.BOOL),
        (pa.array([None], pa.float64()), ["a"], LabelType.TEXT),
        (pa.array([], pa.int8()), ["a"], LabelType.TEXT),
    ],
)
def test_label_types_are_unified(tmp_path, first_labels, second_labels, label_type):
    files = [
        write_parquet(tmp_path / "1.parquet", a=first_labels),
        write_parquet(tmp_path / "2.parquet", a=second_labels),
    ]
    write_parquet(tmp_path / "3.parquet")
    dataset = open_dataset(tmp_path, "a")
    assert (dataset.columns[0].label_type, dataset.file_count) == (label_type, 3)
    assert read_as_lists(dataset) == [
        [label for file in files for label in pq.read_table(file)["a"].to_pylist()]
    ]


def test_bounds_cover_all_files(tmp_path):
    write_parquet(tmp_path / "1", a=pa.array([1], pa.int8()))
    write_parquet(tmp_path / "2", a=pa.array([1], pa.uint16()))
    assert open_dataset(tmp_path, "a").columns[0].bounds == (-128, 65535)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"a": ["1"]}, r"text in .*2\.parquet, but numbers in .*1\.parquet"),
        ({"a": [True]}, r"booleans in .*2\.parquet"),
        ({"b": [1], "c": [1]}, r"no column 'a' in .*2\.parquet.*'b', 'c'"),
        ({"a": [[1]]}, r"2\.parquet has type list"),
    ],
)
def test_type_mismatch_error_names_file(tmp_path, columns, message):
    write_parquet(tmp_path / "1.parquet", a=[1])
    write_parquet(tmp_path / "2.parquet", **columns)
    with pytest.raises(InputError, match=message):
        read_dataset(tmp_path, "a")


@pytest.mark.parametrize("name", ["2.parquet", "2"])
@pytest.mark.parametrize("file_bytes", [0, 3, 100])
def test_truncation_error_names_file(tmp_path, name, file_bytes):
    write_parquet(tmp_path / "1.parquet", a=[1])
    os.truncate(write_parquet(tmp_path / name, a=[1]), file_bytes)
    with pytest.raises(InputError, match=f"{tmp_path}/{name}"):
        read_dataset(tmp_path, "a")


def test_mixed_format_error_names_file(tmp_path):
    write_parquet(tmp_path / "1.parquet", a=[1])
    (tmp_path / "README.md").write_text("Labels of run 7\n")
    with pytest.raises(InputError, match=r"README\.md is not Parquet"):
        read_dataset(tmp_path, "a")


def test_checksums_are_verified(tmp_path):
    options = {"write_page_checksum": True, "compression": None, "use_dictionary": False}
    file = write_parquet(tmp_path / "a.parquet", options, a=range(1000))
    content = bytearray(file.read_bytes())
    content[2000] ^= 1
    file.write_bytes(content)
    with pytest.raises(InputError, match=r"a\.parquet.*checksum"):
        read_dataset(file, "a")


def test_modified_file_is_rejected(tmp_path):
    file = write_parquet(tmp_path / "a.parquet", a=[1, 2])
    (partition,) = open_dataset(file, "a").partitions
    batches = partition.read()
    next(batches)
    os.utime(file, (1, 1))
    with pytest.raises(InputError, match="changed"):
        next(batches)
    file.write_bytes(b"")
    with pytest.raises(InputError, match="changed"):
        read_batches(partition)
    file.unlink()
    with pytest.raises(InputError, match="does not exist"):
        read_batches(partition)


def test_hive_values_are_text(tmp_path):
    for directory in "k=01", "k=1", "k=__HIVE_DEFAULT_PARTITION__", "k=a%2Fb":
        write_parquet(tmp_path / directory / "j=3.0" / "p.parquet", a=[7])
    dataset = open_dataset(tmp_path, "k", "j", "a")
    assert [column_info.is_from_text for column_info in dataset.columns] == [True, True, False]
    assert read_as_lists(dataset) == [["01", "1", None, "a/b"], ["3"] * 4, [7] * 4]
    write_parquet(tmp_path / "k=2" / "j=3" / "p.parquet", a=[7])
    with pytest.raises(InputError, match="two ways"):
        open_dataset(tmp_path, "j")


def test_struct_fields_are_read_by_path(tmp_path):
    rows = [{"b": "x", "c": {"d": 1}}, None] * 10_000
    options = {"row_group_size": 10_000}
    file = write_parquet(tmp_path / "a", options, s=rows, t=rows, **{"t.b": [5] * 20_000})
    expected = [["x", None] * 10_000, [1, None] * 10_000, [5] * 20_000]
    assert read_dataset(file, "s.b", "s.c.d", "t.b") == expected


def test_dates_and_decimals_are_converted(tmp_path):
    timestamps = [datetime(2020, 1, 10), datetime(2020, 1, 10, 0, 0, 10, 500_000), None]
    ids = [Decimal(2**64 - 1), Decimal(2**64 - 2), None]
    for unit in "ms", "ns":
        write_parquet(tmp_path / unit, t=pa.array(timestamps, pa.timestamp(unit, "UTC")), id=ids)
    write_parquet(tmp_path / "one", t=[date(2020, 1, 10)], id=[Decimal("-3.00")])
    time_labels, id_labels = read_dataset(tmp_path, "t", "id")
    assert time_labels == ["2020-01-10", "2020-01-10 00:00:10.5", None] * 2 + ["2020-01-10"]
    assert id_labels == [2**64 - 1, 2**64 - 2, None] * 2 + [-3]


def test_only_repetitive_strings_are_read_as_dictionaries(tmp_path):
    distinct_labels = [f"label-{index}" for index in range(30_000)]
    file = write_parquet(tmp_path / "a", repeated=["x", "y"] * 15_000, distinct=distinct_labels)
    ((repeated_values, distinct_values),) = read_batches(
        open_dataset(file, "repeated", "distinct").partitions[0]
    )
    assert (pa.types.is_dictionary(repeated_values.type), distinct_values.type) == (
        True,
        pa.string(),
    )


def test_long_strings_reduce_batch_row_count(tmp_path):
    labels = pa.array(["x" * 1000, "y" * 1000]).take(np.arange(20_000) % 2)
    file = write_parquet(tmp_path / "a", {"row_group_size": 1000}, s=labels)
    assert (
        max(values.nbytes for (values,) in read_batches(open_dataset(file, "s").partitions[0]))
        < 1.1 * BATCH_BYTES
    )


def test_unstored_range_index_raises_input_error(tmp_path):
    frame = pd.DataFrame({"t": [5, 6]}).rename_axis("id")
    frame.to_parquet(file := tmp_path / "a.parquet")
    with pytest.raises(InputError, match="index=True"):
        read_dataset(file, "id")
    frame.to_parquet(file, index=True)
    assert read_dataset(file, "id") == [[0, 1]]


@pytest.mark.parametrize(("row_count", "is_dictionary"), [(20_000, True), (100_000, False)])
def test_categorical_dictionary_does_not_shrink_batches(tmp_path, row_count, is_dictionary):
    labels = [f"entity-{index}" for index in range(row_count)]
    pd.DataFrame({"t": labels}, dtype="category").to_parquet(file := tmp_path / "a.parquet")
    dataset = open_dataset(file, "t")
    (values,) = next(dataset.partitions[0].read())
    assert len(values) >= 20_000
    assert pa.types.is_dictionary(values.type) == is_dictionary
    assert read_as_lists(dataset) == [labels]


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(
    ("prefix", "write_statistics"), [(None, False), (None, True), ("short", True)]
)
def test_long_labels_after_short_prefix_are_read_in_small_batches(
    tmp_path, prefix, write_statistics, is_nested
):
    labels = pa.array([prefix, "x" * 1000]).take((np.arange(30_000) >= 1000).astype(int))
    options = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    options["write_statistics"] = write_statistics
    column = pa.StructArray.from_arrays([labels], ["f"]) if is_nested else labels
    dataset = open_dataset(
        write_parquet(tmp_path / "a", options, s=column), "s.f" if is_nested else "s"
    )
    # The buffer size includes the decoded batch that a slice references.
    sizes = [values.get_total_buffer_size() for (values,) in dataset.partitions[0].read()]
    assert max(sizes) < 3 * BATCH_BYTES
    assert read_as_lists(dataset) == [labels.to_pylist()]


def test_int96_timestamps_preserve_range(tmp_path):
    timestamps = [datetime(9999, 12, 31), datetime(1, 1, 1), datetime(2020, 1, 10, 0, 0, 1), None]
    file = write_parquet(
        tmp_path / "a", {"use_deprecated_int96_timestamps": True}, t=timestamps, p=[1] * 4
    )
    assert read_dataset(file, "t") == [["9999-12-31", "0001-01-01", "2020-01-10 00:00:01", None]]
    assert dp.evaluate("t", "p", data=file, truth_ignore="9999-12-31", nulls="drop").n == 2


def test_int96_timestamps_preserve_nanoseconds(tmp_path):
    timestamps = pa.array([0, 1, -1, 1000, None], pa.timestamp("ns", "UTC"))
    file = write_parquet(tmp_path / "a", {"use_deprecated_int96_timestamps": True}, t=timestamps)
    assert read_dataset(file, "t")[0] == [
        "1970-01-01",
        "1970-01-01 00:00:00.000000001",
        "1969-12-31 23:59:59.999999999",
        "1970-01-01 00:00:00.000001",
        None,
    ]


def write_large_page(path):
    options = {"use_dictionary": False, "data_page_size": 1 << 30}
    return write_parquet(path, options, t=["x" * 2000] * 10_000)


def write_large_footer(path):
    return write_parquet(path, {"row_group_size": 1}, **{name: range(2000) for name in "tabcdefgh"})


@pytest.mark.parametrize(
    ("write_file", "cause"), [(write_large_page, "pages"), (write_large_footer, "footer")]
)
def test_oversized_reader_is_rejected_with_a_sufficient_limit(tmp_path, write_file, cause):
    file, overhead_bytes = write_file(tmp_path / "a.parquet"), 490_000_000
    with pytest.raises(LimitError, match=rf"{cause} of .*a\.parquet") as error:
        open_dataset(
            file, "t", memory_limit=500_000_000, max_reader_bytes=500_000_000 - overhead_bytes
        )
    limit = int(re.search(r"memory_limit to (\d+) MB", str(error.value))[1]) * 10**6
    dataset = open_dataset(file, "t", memory_limit=limit, max_reader_bytes=limit - overhead_bytes)
    assert 10_000_000 < dataset.reader_bytes < 50_000_000


def test_large_row_group_with_small_pages_has_small_reader_bytes(tmp_path):
    file = write_parquet(tmp_path / "a", {"use_dictionary": False}, t=["x" * 200] * 100_000)
    assert open_dataset(file, "t").reader_bytes < 4_000_000


@pytest.mark.parametrize("write_page_checksum", [False, True])
@pytest.mark.parametrize(("label_count", "is_dictionary"), [(2000, True), (10_000, False)])
def test_dictionary_of_long_labels_is_read_if_it_has_few_entries(
    tmp_path, label_count, is_dictionary, write_page_checksum
):
    labels = [f"{index % label_count:080}" for index in range(20_000)]
    file = write_parquet(tmp_path / "a", {"write_page_checksum": write_page_checksum}, s=labels)
    dataset = open_dataset(file, "s")
    assert pa.types.is_dictionary(next(dataset.partitions[0].read())[0].type) == is_dictionary
    assert read_as_lists(dataset) == [labels]


@pytest.mark.parametrize("write_statistics", [False, True])
def test_plain_labels_after_many_nulls_are_read_in_small_batches(tmp_path, write_statistics):
    labels = pa.array([None, "x" * 5000]).take((np.arange(200_000) >= 197_000).astype(int))
    options = {"use_dictionary": False, "write_statistics": write_statistics}
    (partition,) = open_dataset(write_parquet(tmp_path / "a", options, s=labels), "s").partitions
    assert max(values.get_total_buffer_size() for (values,) in partition.read()) < 3 * BATCH_BYTES
