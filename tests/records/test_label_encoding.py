"""Labels of every type remain distinct and round-trip, or raise an error that names the cause."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dask_pairs as dp
from dask_pairs.model.labels import LabelType
from dask_pairs.records.label_array import encode_labels
from dask_pairs.records.word_format import MAGIC, SINGLETON_WORD, SMALL_WEIGHT
from tests.helpers.datasets import write_parts
from tests.helpers.engine import create_small_config

HEADER_COLLISIONS = st.sampled_from([MAGIC << 40, SINGLETON_WORD, SMALL_WEIGHT | 5])
NUMERIC_STRINGS = (
    st.from_regex(r"[-+ ]?[0-9]{1,21}[./:]?", fullmatch=True)
    | (st.integers(-(2**64), 2**64) | HEADER_COLLISIONS).map(str)
    | st.sampled_from(
        ["0", "-0", "00", "-", "\u0661", "1\n", *map(str, [2**63, -(2**63), 2**63 - 1])]
    )
)
HEX = st.from_regex(r"([0-9a-f]{8}){1,16}", fullmatch=True) | st.uuids().map(str)
MUTATED_HEX = st.builds(
    lambda text, index, replacement: (
        text[: index % len(text)] + replacement + text[index % len(text) + 1 :]
    ),
    HEX,
    st.integers(0, 200),
    st.sampled_from("/:`gAF-\0pq "),
)
NUMERIC_STRINGS |= HEX | MUTATED_HEX
TEXT = (
    st.text(max_size=70)
    | st.sampled_from(["", "\0", "a", "a\0", "x" * 62, "x" * 63])
    | NUMERIC_STRINGS
)
INTEGERS = (
    st.integers() | HEADER_COLLISIONS | st.sampled_from([2**63, 2**64, -(2**63), -(2**63) - 1])
)
TYPES = [
    (pa.int8(), st.integers(-128, 127)),
    (pa.uint32(), st.integers(0, 2**32 - 1)),
    (pa.int64(), st.integers(-(2**63), 2**63 - 1) | HEADER_COLLISIONS),
    (pa.uint64(), st.integers(0, 2**64 - 1) | HEADER_COLLISIONS),
    (pa.bool_(), st.booleans()),
    (pa.string(), TEXT),
    (pa.large_string(), TEXT),
    (pa.binary(), st.binary(max_size=70)),
]


@pytest.mark.parametrize(
    ("arrow_type", "labels"), TYPES, ids=[str(arrow_type) for arrow_type, _ in TYPES]
)
@given(data=st.data(), as_dictionary=st.booleans())
def test_labels_round_trip(arrow_type, labels, data, as_dictionary):
    values = data.draw(st.lists(labels | st.none(), min_size=2, max_size=12)) * 2
    array = pa.array(values, arrow_type)
    array = (array.dictionary_encode() if as_dictionary else array)[1:]
    table = dp.contingency(array, np.zeros(len(array), int), nulls="cluster")
    expected = Counter((value, 0) for value in values[1:])
    assert sorted(map(repr, table.items())) == sorted(map(repr, expected.items()))
    assert all(table[cell] == count for cell, count in expected.items())


@given(st.lists(TEXT | st.none()))
def test_text_labels_convert_to_arrow(labels):
    assert encode_labels(labels, LabelType.TEXT).to_arrow(LabelType.TEXT).to_pylist() == labels


@pytest.mark.parametrize(
    "label_type", [LabelType.INT, LabelType.UINT, LabelType.TEXT, LabelType.BYTES, LabelType.MIXED]
)
@given(st.lists(TEXT | INTEGERS | st.binary() | st.sampled_from(["\ud800", None, dp.SINGLETON])))
def test_python_labels_round_trip(label_type, labels):
    assert encode_labels(labels, label_type).decode(label_type) == labels


@settings(max_examples=200)
@given(st.lists(NUMERIC_STRINGS, min_size=1))
def test_numeric_strings_remain_text(labels):
    table = dp.contingency(pa.array(labels), [0] * len(labels))
    expected = Counter((label, 0) for label in labels)
    assert dict(table.items()) == expected == {cell: table[cell] for cell in expected}
    assert (1, 0) not in table
    assert table + dp.contingency([1], [0]) == {**expected, (1, 0): 1}
    assert encode_labels(labels, LabelType.TEXT).to_arrow(LabelType.TEXT).to_pylist() == labels


@pytest.mark.parametrize("label", ["0123456789abcdef" * 2, "01234567-89ab-cdef-fedc-ba9876543210"])
def test_hex_labels_differing_in_one_byte_are_distinct(label):
    labels = [
        label[:index] + chr(code) + label[index + 1 :]
        for index in range(len(label))
        for code in range(128)
    ]
    table = dp.contingency(pa.array(labels), [0] * len(labels))
    expected = Counter((label, 0) for label in labels)
    assert dict(table.items()) == expected == {cell: table[cell] for cell in expected}


@pytest.mark.parametrize(
    "labels", [[2**63, 2**63 + 1, -1], [1, "1", b"1"], [2**100, 2**100 + 2**64, -(2**100)]]
)
def test_python_list_labels_remain_distinct(labels):
    assert dp.contingency(labels, [0, 0, 0]) == {(label, 0): 1 for label in labels}


def test_signed_and_unsigned_file_labels_remain_distinct(tmp_path):
    for name, column in (
        ("a", pa.array([-1, 5], pa.int8())),
        ("b", pa.array([2**64 - 1, 5], "uint64")),
    ):
        pq.write_table(pa.table({"t": column, "p": [0, 0]}), tmp_path / f"{name}.parquet")
    assert dp.contingency("t", "p", data=tmp_path) == {(-1, 0): 1, (2**64 - 1, 0): 1, (5, 0): 2}


def test_nullable_large_integers_remain_distinct(tmp_path):
    data = write_parts(tmp_path, 1, t=[2**53, 2**53 + 1, None], p=[0, 0, 0])
    assert dp.contingency("t", "p", data=data, nulls="drop") == {(2**53, 0): 1, (2**53 + 1, 0): 1}


def test_integral_floats_are_labels():
    floats = np.array([0.0, -0.0, 3.0, np.nan])
    table = dp.contingency(floats, [1] * 4, nulls="cluster")
    assert table == {(0, 1): 2, (3, 1): 1, (None, 1): 1}


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.array([1, 0.5]), "0.5, which is not an integer"),
        (np.array([1, 2.0**53]), "too large for float64"),
        (np.array([1, 2.0**24], np.float32), "too large for float32"),
        (np.array([1, np.inf]), "inf"),
        (np.array([1, np.nan]), "'truth' has null labels"),
        ([1, None], "'truth' has null labels"),
    ],
)
def test_invalid_label_raises(labels, message):
    with pytest.raises(dp.DaskPairsError, match=message):
        dp.evaluate(labels, [0, 0])


def test_null_label_error_names_file_and_column(tmp_path):
    data = write_parts(tmp_path, 2, t=[1, 2], p=["a", None])
    with pytest.raises(dp.DaskPairsError, match=r"Column 'p' of .*part-1.parquet has null"):
        dp.evaluate("t", "p", data=data)


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ([1, -2], "-2, but a count cannot be negative"),
        ([1, 1.5], "not an integer"),
        ([1, None], "missing values"),
        (["1", "0x10"], "decimal integers"),
        (["1", "1.000"], "decimal integers"),
        ([2**62, 2**62], r"2\^63"),
        (pa.array([1, 2**63], pa.uint64()), r"2\^63"),
        ([0, 0], "no rows to score"),
    ],
)
@pytest.mark.parametrize("file_count", [1, 2])
def test_invalid_counts_raise(tmp_path, counts, message, file_count):
    data = write_parts(tmp_path, file_count, t=[1, 1], p=[1, 1], n=counts)
    with pytest.raises(dp.DaskPairsError, match=message):
        dp.evaluate("t", "p", data=data, count="n", engine_config=create_small_config())
