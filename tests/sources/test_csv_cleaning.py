"""Whitespace, comment lines and empty rows in delimited text."""

import random
import sys
from functools import partial

import pytest

import dask_pairs as dp
from dask_pairs.errors import InputError
from tests.helpers.source_reading import read_dataset
from tests.helpers.text_files import get_block_options, write_text


@pytest.mark.parametrize("padding", [" ", "\t", "  ", "\xa0", "\u3000"])
def test_whitespace_is_trimmed_and_blank_is_null(tmp_path, padding):
    path = write_text(tmp_path, "t,p\n1,a b\n1_,_a b\n_,é_\n".replace("_", padding))
    assert read_dataset(path, "t", "p") == [["1", "1", None], ["a b", "a b", "é"]]


def test_every_unicode_space_is_trimmed(tmp_path):
    for space in set(filter(str.isspace, map(chr, range(sys.maxunicode)))) - set("\r\n"):
        path = write_text(tmp_path, f"t,p\n{space}a,b{space}\n")
        assert read_dataset(path, "t", "p") == [["a"], ["b"]]


def test_ignore_rule_matches_padded_value(tmp_path):
    path = write_text(tmp_path, "t\tp\n1 \ta\n1 \ta\n0 \ta\n")
    assert dp.evaluate("t", "p", data=path, truth_ignore=[0]).pairs == (1, 0, 0, 0)


def test_padded_null_values_and_floats_are_recognized(tmp_path):
    path = write_text(tmp_path, "t,p\n3.0 ,a\n NA,b\n")
    assert read_dataset(path, "t", null_values=["NA"]) == [["3", None]]
    with pytest.raises(InputError, match="contains NA,"):
        read_dataset(path, "t")


@pytest.mark.parametrize("seed", range(150))
def test_comments_and_empty_rows_are_skipped_anywhere(tmp_path, seed):
    generator = random.Random(seed)
    read_small_blocks = partial(read_dataset, **get_block_options(generator.choice([5, 16, 1000])))
    delimiter, line_end = generator.choice(",\t"), generator.choice(["\n", "\r\n", "\r"])
    labels = generator.choice([["1", "22"], ["1", "#tag", "", '"a\n# b\n,,\nc"']])
    rows = [["r", "1", "1"]] + [["#id", *generator.choices(labels, k=2)] for _ in range(12)]
    has_header = generator.random() < 0.5
    lines = [delimiter.join(row) for row in [["1", "2", "3"]] * has_header + rows]
    for _ in range(5):
        skipped_line = generator.choice(["# x,7,8", '# a,"b', "# ", "#", ",,", " , ,", "  ", ""])
        lines.insert(generator.randint(0, len(lines)), skipped_line.replace(",", delimiter))
    content = line_end.join(lines) + line_end * generator.randint(0, 1)
    path = write_text(tmp_path, content, generator.choice(["a.csv", "a.csv.gz"]))
    expected = [[row[index].strip('"') or None for row in rows] for index in (1, 2)]
    assert (
        read_small_blocks(
            path, "2", "3", has_header=has_header, split=generator.choice([None, 1, 4])
        )
        == expected
    )


@pytest.mark.parametrize("header", ["t,p\n", ""])
def test_empty_row_without_other_columns_is_null(tmp_path, header):
    path = write_text(tmp_path, f"{header},\n#tag,1\n  \n,\n")
    columns = ("t", "p") if header else ("1", "2")
    assert read_dataset(path, *columns, has_header=bool(header)) == [
        [None, "#tag", None],
        [None, "1", None],
    ]


@pytest.mark.parametrize("seed", range(60))
def test_space_aligned_columns_are_parsed(tmp_path, seed):
    generator = random.Random(seed)
    read_small_blocks = partial(read_dataset, **get_block_options(generator.choice([5, 16, 1000])))
    labels = generator.choice([["1", "-22", "333"], ["a", "bb", '"c  d"']])
    rows = [generator.choices(labels, k=3) for _ in range(12)]
    has_header, justify = generator.random() < 0.5, generator.choice([str.ljust, str.rjust])
    lines = [
        " ".join(justify(field, generator.randint(1, 8)) for field in row)
        for row in [["1", "2", "3"]] * has_header + rows
    ]
    path = write_text(tmp_path, generator.choice(["\n", "\r\n"]).join(lines))
    expected = [[row[index].strip('"') for row in rows] for index in (0, 2)]
    assert (
        read_small_blocks(path, "1", "3", has_header=has_header, split=generator.randint(1, 20))
        == expected
    )


@pytest.mark.parametrize("header", ["1 2 3\n", ""])
def test_single_spaces_separate_empty_cells(tmp_path, header):
    path = write_text(tmp_path, f"{header}a  c\na b \na b c\n")
    assert read_dataset(path, "2", "3", has_header=bool(header)) == [
        [None, "b", "b"],
        ["c", None, "c"],
    ]


@pytest.mark.parametrize("split", [None, 1])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_comments_in_one_column_leave_no_rows(tmp_path, line_end, split):
    path = write_text(tmp_path, "#\n# a\n\n1\n# b\n \n#\n# c\n".replace("\n", line_end))
    assert read_dataset(path, "1", has_header=False, split=split) == [[None, "1", None, "#"]]
