"""Tests that the integer fast path matches Arrow's parser, or rejects the block."""

import random

import pytest

import dask_pairs as dp
from dask_pairs.errors import InputError
from dask_pairs.sources.csv import block_parser
from dask_pairs.sources.csv.dialect import Dialect
from dask_pairs.sources.csv.integer_parser import parse_integer_columns
from tests.helpers.source_reading import read_dataset

CANONICAL_INTEGERS = [
    "0",
    "7",
    "-3",
    "12345678",
    "123456789",
    str(2**63 - 1),
    str(1 - 2**63),
    str(0x5AC3E7 << 40),
]
UNSUPPORTED_VALUES = [
    "",
    "-",
    "-0",
    "007",
    "+1",
    "1 ",
    " 1",
    "1.5",
    "x",
    '"5"',
    str(2**63),
    str(-(2**63)),
    "9" * 25,
]


def read_or_get_error(path, columns, **read_options):
    try:
        return read_dataset(path, *columns, **read_options)
    except InputError as error:
        return str(error)


@pytest.mark.parametrize("seed", range(200))
def test_integer_parser_matches_arrow_parser(tmp_path, monkeypatch, seed):
    generator = random.Random(seed)
    column_count, delimiter = generator.randint(1, 4), generator.choice(",\t; ")
    names = list("abcd"[:column_count])
    rows = [names, *(generator.choices(CANONICAL_INTEGERS, k=column_count) for _ in range(12))]
    for _ in range(generator.randint(0, 2)):
        row = generator.choice(rows[1:])
        index = generator.randrange(column_count)
        row[index : index + generator.choice([1, 1, 1, 0, column_count])] = generator.choices(
            UNSUPPORTED_VALUES, k=generator.choice([1, 1, 0])
        )
    line_end = generator.choice(["\n", "\r\n", "\r"])
    text = line_end.join(map(delimiter.join, rows)) + line_end * generator.randint(0, 2)
    (path := tmp_path / "a.csv").write_bytes(text.encode())
    columns = generator.sample(names, generator.randint(1, column_count))
    read_options = {
        "split": generator.choice([None, 3]),
        "null_values": generator.choice([None, ["-3"], []]),
    }
    fast_path_result = read_or_get_error(path, columns, delimiter=delimiter, **read_options)
    monkeypatch.setattr(block_parser, "parse_integer_columns", lambda *_: None)
    assert fast_path_result == read_or_get_error(path, columns, delimiter=delimiter, **read_options)


def test_integer_parser_skips_unrequested_columns():
    text = b"\n1,a long name,-20\r\n\r\n300000000000,,0\ntail"
    columns = parse_integer_columns(text, len(text) - 4, Dialect(",", 3, b""), [2, 0])
    assert [column.to_pylist() for column in columns] == [[-20, 0], [1, 300000000000]]


def test_parsed_integers_match_text_labels(tmp_path):
    for name, labels in ("a", CANONICAL_INTEGERS), ("b", [*CANONICAL_INTEGERS, "x"]):
        (tmp_path / f"{name}.csv").write_text("t,p\n" + "".join(f"{label},1\n" for label in labels))
    expected = {(label, "1"): 2 for label in CANONICAL_INTEGERS} | {("x", "1"): 1}
    assert dp.contingency("t", "p", data=tmp_path) == expected
