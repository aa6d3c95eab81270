"""Tests of the JSON Lines reader, against the standard library's parser."""

import bz2
import gzip
import json
import lzma
import random

import pytest

import dask_pairs as dp
from dask_pairs.errors import InputError
from dask_pairs.sources.base import ColumnRole, ReadOptions
from dask_pairs.sources.lines import json_lines
from tests.helpers.file_formats import open_files, read_columns
from tests.helpers.oracle import count_pairs_brute_force
from tests.helpers.source_reading import convert_to_list

STRINGS = [
    "",
    "a",
    "7",
    "007",
    'q"\\/',
    "\n\t\x00",
    "é",
    "日本",
    "😀",
    "{[,:]}",
    "x" * 19,
    "\\u0041",
]


def write_lines(path, *lines):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"\n".join(line if type(line) is bytes else line.encode() for line in lines))
    return path


def read_labels(path, *columns, **keywords):
    """Return `columns` as text, in which integers and their decimal strings are equal."""
    columns = read_columns(path, *columns, **keywords)
    return [[None if value is None else str(value) for value in column] for column in columns]


def generate_value(rng, depth=0):
    type_index = rng.randrange(5 if depth < 3 else 3)
    if type_index < 3:
        return rng.choice([STRINGS, [0, -1, 2**70, 1.5e-7, -0.0], [None, True, False]][type_index])
    values = [generate_value(rng, depth + 1) for _ in range(rng.randrange(3))]
    return values if type_index == 3 else {rng.choice(["n", "s", "é"]): value for value in values}


def generate_record(rng):
    number = rng.choice([0, 5, -17, 3.0, 1e5, None, 2**63, -(2**63), 10**30, rng.getrandbits(60)])
    fields = [("n", number), ("nn", generate_value(rng)), ("other", generate_value(rng))]
    fields += [("meta", {"x": generate_value(rng), "s": rng.choice(STRINGS)})]
    return dict(rng.sample(fields, rng.randrange(2, 5)))


def format_record(rng, record):
    separators = rng.choice([(",", ":"), (", ", ": "), (" ,\t", " : ")])
    return json.dumps(record, ensure_ascii=rng.random() < 0.5, separators=separators)


def get_expected_labels(record):
    number, meta = record.get("n"), record.get("meta")
    return None if number is None else str(int(number)), meta.get("s") if meta else None


@pytest.mark.parametrize("seed", range(12))
def test_random_records_match_json_across_blocks_and_splits(tmp_path, seed):
    rng = random.Random(seed)
    options = ReadOptions(line_block_bytes=rng.choice([1, 7, 300, 1 << 20]))
    records = [generate_record(rng) for _ in range(100)]
    lines = [format_record(rng, record) + rng.choice(["", "\r", " \n"]) for record in records]
    path = write_lines(tmp_path / "a.jsonl", "\ufeff" * (seed % 2) + lines[0], *lines[1:])
    labels = read_labels(path, "n", "meta.s", split=rng.choice([None, 1, 9]), options=options)
    assert list(zip(*labels, strict=True)) == list(map(get_expected_labels, records))


def test_mutated_lines_are_rejected_or_match_json(tmp_path):
    rng, accepted_count = random.Random(0), 0
    first_line = '{"n": 1, "meta": {"s": "a"}}'
    for _ in range(1500):
        line = format_record(rng, generate_record(rng))
        index = rng.randrange(len(line))
        replacement = rng.choice(["", *'{}[]",:\\0-.eEu \t\x01'])
        line = line[:index] + replacement + line[index + rng.randrange(2) :]
        path = write_lines(tmp_path / "a.jsonl", first_line, line)
        try:
            labels = read_labels(path, "n", "meta.s")
        except InputError as error:
            assert "line 2: " in str(error)
            if "not valid JSON" in str(error):
                with pytest.raises(json.JSONDecodeError):
                    json.loads(line)
        else:
            accepted_count += 1
            assert (labels[0][1], labels[1][1]) == get_expected_labels(json.loads(line)), line
    assert 100 < accepted_count < 1400


def test_scanner_parses_supported_lines_without_fallback(tmp_path, monkeypatch):
    line = r'{"t": "\ud83d\ude00", "v": [1e-3, {"n": []}, {}], "n": 3.0, "m": {"s": "\/\u00e9"}}'
    (partition,) = open_files(write_lines(tmp_path / "a.jsonl", line), "n", "m.s").partitions
    monkeypatch.delattr(json_lines, "parse_fields")
    assert list(map(convert_to_list, next(partition.read()))) == [[3], ["/é"]]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"a": "1"}', "strings in 'a', but earlier lines have numbers"),
        ('{"a": true}', "booleans"),
        ('{"a": 1.0000000000000000001}', "not an integer"),
        ('{"a": 9007199254740993.0}', "too large"),
        ('{"a": 1e999999999}', "too large"),
        ('{"a": Infinity}', "too large"),
        ('{"a": [1]}', "a list"),
        ('{"a": {"b": 1}}', "a.field"),
        ('{"a": 1, "\\u0061": 2}', "'a' twice"),
        ('{"a": 1, "a": 2}', "'a' twice"),
        ('{"a": 1} {"a": 2}', "not valid JSON"),
        ('{"a": 1', "not valid JSON"),
        ('[{"a": 1}]', "not a JSON object"),
        (b'{"s": "\xff"}', "not UTF-8"),
        ('{"s": "\\ud800"}', "not UTF-8"),
        pytest.param('{"x": ' + "[" * 200_000, "not valid JSON", id="deep"),
    ],
)
def test_invalid_line_error_names_file_line_and_cause(tmp_path, line, cause):
    path = write_lines(tmp_path / "a.jsonl", *['{"a": 1, "s": ""}'] * 40, "", line)
    with pytest.raises(InputError, match=rf"a\.jsonl, line 42: .*{cause}"):
        read_columns(path, "a", "s", split=7)


def test_long_line_is_rejected(tmp_path):
    options = ReadOptions(max_row_bytes=100, line_block_bytes=16)
    path = write_lines(tmp_path / "a.json", '{"a": 1}', json.dumps({"a": "x" * 200}))
    with pytest.raises(InputError, match=r"line 2: .* exceeds the limit of 100 bytes"):
        read_columns(path, "a", options=options)


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
@pytest.mark.parametrize("encoding", [None, "utf-16"])
def test_compressed_and_encoded_files_are_read(tmp_path, suffix, module, encoding):
    path = tmp_path / f"a.NDJSON.{suffix}"
    path.write_bytes(module.compress('{"a": "é"}\n{"a": NaN}'.encode(encoding or "utf-8")))
    assert read_columns(path, "a", split=1, encoding=encoding) == [["é", None]]


def test_sparse_key_is_found_after_the_first_block(tmp_path):
    path = write_lines(tmp_path / "a.jsonl", *['{"a": 1, "c": null}'] * 9000, '{"b": "x"}')
    leading, trailing, nulls = read_labels(path, "a", "b", "c")
    assert (leading[-2:], trailing[-2:], set(nulls)) == (["1", None], [None, "x"], {None})
    with pytest.raises(InputError, match=r"no column 'd'.*'a', 'c'"):
        open_files(path, "a", "d")


def test_types_must_agree_between_files(tmp_path):
    write_lines(tmp_path / "1.jsonl", '{"a": null}')
    write_lines(tmp_path / "2.jsonl", '{"a": 1}')
    write_lines(tmp_path / "3.jsonl", "")
    assert read_columns(tmp_path, "a") == [[None, "1"]]
    write_lines(tmp_path / "4.jsonl", '{"a": "1"}')
    with pytest.raises(InputError, match=r"text in .*4\.jsonl, but numbers in .*2\.jsonl"):
        open_files(tmp_path, "a")


def test_directory_names_and_dotted_keys_are_columns(tmp_path):
    write_lines(tmp_path / "k=x" / "a.json", '{"a.b": 1}', '{"a": {"b": 2}}', '{"a": 3}')
    assert read_columns(tmp_path, "a.b", "k") == [["1", "2", None], ["x"] * 3]
    assert read_columns(tmp_path, "k", "k") == [["x"] * 3] * 2


def test_id_lists_are_expanded(tmp_path):
    records = [{"id": [], "c": 0}, {"id": ["a", "b\\"], "c": 1}, {"id": "c", "c": 2}]
    path = write_lines(tmp_path / "a.jsonl", *map(json.dumps, records))
    assert read_labels(path, "id", "c", has_id=True) == [["a", "b\\", "c"], ["1", "1", "2"]]


def test_similarities_may_be_fractional(tmp_path):
    lines = (
        '{"l": 1, "r": 2, "p": 0.95}',
        '{"l": 2, "r": 3, "p": 1e-7}',
        '{"l": 3, "r": 4, "\\u0070": 1}',
    )
    path = write_lines(tmp_path / "a.jsonl", *lines)
    assert read_labels(path, "l", "p", last_role=ColumnRole.SIMILARITY)[1] == ["0.95", "1e-7", "1"]


def test_big_integers_stay_distinct_across_blocks(tmp_path):
    truth = [1, 1, 2**53, 2**53 + 1, 2**64, 2**64 + 1, 2**64, 1, -(2**63), -(2**63)]
    pred = [True, False] * 5
    lines = [json.dumps({"t": row[0], "p": row[1]}) for row in zip(truth, pred, strict=True)]
    for start in range(0, len(lines), 2):  # Each file is one block, of integers or of strings.
        write_lines(tmp_path / f"{start}.jsonl", *lines[start : start + 2])
    result = dp.evaluate("t", "p", data=tmp_path)
    assert result.pairs == count_pairs_brute_force(truth, pred)
