import bz2
import csv
import gzip
import io
import lzma
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dask_pairs as dp
from dask_pairs.errors import InputError, RereadRequired
from dask_pairs.sources.base import ReadOptions
from tests.helpers.source_reading import open_dataset, read_as_lists, read_dataset
from tests.helpers.text_files import get_block_options, write_text

# More rows than the planner samples.
LARGE_ROW_COUNT = 20_000


@pytest.mark.parametrize(
    "content",
    [
        "t,p\n01,a\n1,\n",
        "t\tp\n01\ta\n1\t",
        "\ufefft;p\r\n01;a\r\n\r\n1;\r\n",
        "t|p\r01|a\r1|\r",
        "\n\nt,p\n  \n01,a\n1,\n\n",
        '"t","p"\n"01","a"\n"1",""\n',
        't, p\n01, "a"\n1, \n',
        "sep=;\nt;p\n01;a\n1;\n",
        ',x;y,t,p\n0,"a,\nb",01,a\n1,,1,\n',
    ],
)
def test_csv_dialects_give_equal_columns(tmp_path, content):
    assert read_dataset(write_text(tmp_path, content), "t", "p") == [["01", "1"], ["a", None]]


@pytest.mark.parametrize(("suffix", "codec"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_text_is_decompressed(tmp_path, suffix, codec):
    content = codec.compress(b"t\tp\n1\t2\n") + codec.compress(b"3\t4\n")
    (file := tmp_path / f"a.{suffix}").write_bytes(content)
    assert read_dataset(file, "p", split=1) == [["2", "4"]]
    file.write_bytes(content[:-12])
    with pytest.raises(InputError, match=f"Cannot read .*a.{suffix}"):
        read_dataset(file, "p")


def test_headerless_columns_are_numbered(tmp_path):
    file = write_text(tmp_path, "PAR1\tsp|b,c\nPAR1\tsp|d,e\n", "clusters")
    assert read_dataset(file, "2", "1", has_header=False) == [["sp|b,c", "sp|d,e"], ["PAR1"] * 2]
    with pytest.raises(InputError, match="use no_header"):
        read_dataset(file, "1")
    file = write_text(tmp_path, "a,b;c\n")
    with pytest.raises(InputError, match="with delimiter"):
        read_dataset(file, "2", has_header=False)
    assert read_dataset(file, "2", has_header=False, delimiter=";") == [["c"]]


@pytest.mark.parametrize("label", ["Homo sapiens", "sp|P1"])
def test_ambiguous_delimiter_in_label_list_is_rejected(tmp_path, label):
    file = write_text(tmp_path, f"{label}\n" * 2)
    with pytest.raises(InputError, match=r"complete labels.*with delimiter"):
        read_dataset(file, "1", has_header=False)
    assert read_dataset(file, "1", has_header=False, delimiter="tab") == [[label] * 2]


def test_explicit_space_delimiter_separates_empty_cells(tmp_path):
    file = write_text(tmp_path, "1  2\n")
    assert read_dataset(file, "1", "2", has_header=False) == [["1"], ["2"]]
    assert read_dataset(file, "2", "3", has_header=False, delimiter=" ") == [[None], ["2"]]


def test_files_may_be_empty_or_differ_in_layout(tmp_path):
    (directory := tmp_path / "k=x").mkdir()
    for index, content in enumerate(["", "t,p\n", "t,p\n1,2\n", "p;t\n4;3\n"]):
        write_text(directory, content, f"{index}.csv")
    assert read_dataset(tmp_path, "t", "k") == [["1", "3"], ["x", "x"]]


@pytest.mark.parametrize("null_string", ["NA", "NaN", "NULL", "\\N", "#REF!", "#DIV/0!"])
def test_ambiguous_null_requires_null_values(tmp_path, null_string):
    file = write_text(tmp_path, f"t,p\n{null_string},a\n,b\n")
    assert read_dataset(file, "p") == [["a", "b"]]
    with pytest.raises(InputError, match=r"a\.csv, line 2: Column 't' .*null_values") as error:
        read_dataset(file, "t")
    assert null_string in str(error.value)
    assert read_dataset(file, "t", null_values=[null_string]) == [[None, None]]
    assert read_dataset(file, "t", null_values=[]) == [[null_string, None]]


@pytest.mark.parametrize("preceding_row_count", [1, LARGE_ROW_COUNT])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        (b"1,2,3\n", "'1,2,3' has 3"),
        (b"1\n", "'1' has 1"),
        (b'1,"2\n3,4\n', "quote that is not closed"),
        (b'"1,2\n3,4\n', "quote that is not closed"),
        (b'1,"2\n3,4" x\n', "unescaped quote"),
        (b"t,p\n", "repeats its header"),
        (b"\xef\xbb\xbft,p\n", "repeats its header"),
        (b'"a\\",b",1\n', "escape_char"),
        (b"NA,1\n", "contains NA,"),
        (b"\xe9,1\n", "not UTF-8.*encoding"),
    ],
)
def test_malformed_row_raises_input_error(tmp_path, preceding_row_count, row, message):
    file = write_text(tmp_path, b"t,p\n" + b"a,bb\n" * preceding_row_count + row)
    with pytest.raises(InputError, match=f"a.csv, line {preceding_row_count + 2:,}: .*{message}"):
        read_dataset(file, "t", "p", split=5000)


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_line_number_includes_skipped_and_quoted_lines(tmp_path, line_end, name):
    read_small_blocks = partial(read_dataset, **get_block_options(7))
    content = 'title\n\nt,p\n# note\n1,"a\nb"\n,\n1,2\n1\n'.replace("\n", line_end)
    with pytest.raises(InputError, match="line 9: "):
        read_small_blocks(write_text(tmp_path, content, name), "t", "p", split=2)


@pytest.mark.parametrize("preceding_row_count", [0, 5])
def test_row_above_size_limit_is_rejected(tmp_path, preceding_row_count):
    content = (
        "t,p\n" + "1,2\n" * preceding_row_count + "1," + "x" * ReadOptions.max_row_bytes + "\n"
    )
    with pytest.raises(InputError, match=f"line {preceding_row_count + 2}: .*16,777,216 bytes"):
        read_dataset(write_text(tmp_path, content), "t", "p")


@pytest.mark.parametrize("name", ["a.txt", "a.txt.gz", "a.txt.xz"])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_encoding_option_decodes_the_file(tmp_path, encoding, name):
    read_small_blocks = partial(read_dataset, **get_block_options(7))
    file = write_text(tmp_path, ("t\tp\r\n" + "é\t€\r\n" * 9).encode(encoding), name)
    assert read_small_blocks(file, "t", "p", encoding=encoding, split=2) == [["é"] * 9, ["€"] * 9]
    with pytest.raises(InputError, match=r"not UTF-8 text\. Set encoding"):
        read_small_blocks(file, "t", "p")


def test_wrong_encoding_is_named_in_the_error(tmp_path):
    file = write_text(tmp_path, "t,p\n" + "a,bb\n" * LARGE_ROW_COUNT + "é,1\n")
    with pytest.raises(InputError, match=r"a\.csv.* is not ascii text. Set encoding"):
        read_dataset(file, "t", encoding="ascii")


def test_split_inside_quotes_requires_reread(tmp_path):
    value = "x\n" + "c,d\n" * LARGE_ROW_COUNT + "e,f"
    file = write_text(tmp_path, "t,p\n" + "a,b\n" * LARGE_ROW_COUNT + f'a,"{value}"\n')
    with pytest.raises(RereadRequired):
        read_as_lists(open_dataset(file, "t"), 1000)
    assert read_dataset(file, "p", split=1000) == [["b"] * LARGE_ROW_COUNT + [value]]


def enclose_padding(label):
    """Return `label`, in angle brackets if the reader would trim it or read it as null."""
    return label if label and label == label.strip() else f"<{label}>"


@given(
    rows=st.lists(
        st.tuples(*[st.text('ab,"\\\n\r é', max_size=4).map(enclose_padding)] * 2), max_size=30
    ),
    split=st.integers(1, 8),
    escape_char=st.sampled_from([None, "\\"]),
)
def test_any_split_preserves_rows(tmp_path, rows, split, escape_char):
    read_small_blocks = partial(read_dataset, **get_block_options(16))
    rows = [("first", "row"), *rows]
    writer = csv.writer(text := io.StringIO(), escapechar=escape_char, doublequote=not escape_char)
    writer.writerows([("t", "p"), *rows])
    file = write_text(tmp_path, text.getvalue())
    columns = read_small_blocks(file, "t", "p", split=split, escape_char=escape_char)
    assert list(zip(*columns, strict=True)) == rows


@given(
    cells=st.lists(st.sampled_from(["a", "bb", '"c\n\nd"', "", ""]), max_size=20),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    has_header=st.booleans(),
    split=st.integers(1, 8),
)
def test_blank_line_in_one_column_is_null(tmp_path, cells, line_end, has_header, split):
    read_small_blocks = partial(read_dataset, **get_block_options(5))
    (directory := tmp_path / "k=x").mkdir(exist_ok=True)
    lines = ["1"] * has_header + ["", "first", *cells, "last", ""]
    file = write_text(directory, "".join(line + line_end for line in lines))
    labels = [line.strip('"') or None for line in lines[has_header:]]
    assert read_small_blocks(file, "1", has_header=has_header, split=split) == [labels]
    assert read_small_blocks(file, "1", "k", has_header=has_header, split=split)[0] == labels


def test_quote_spanning_rows_raises_input_error(tmp_path):
    file = write_text(tmp_path, 't\tp\tnote\n1\t1\t"\n2\t2\tx\n3\t3\t"\n')
    with pytest.raises(InputError, match="unescaped quote"):
        read_dataset(file, "t", "p")


def write_and_read_column(directory, *files):
    """Write one file for each list of labels in `files`, and return the labels as read."""
    for index, labels in enumerate(files):
        write_text(
            directory, "t,p\n" + "".join(f"{label},xx\n" for label in labels), f"{index}.csv"
        )
    return read_dataset(directory, "t", split=5000)[0]


def test_number_formats_are_normalized_across_files(tmp_path):
    labels = write_and_read_column(
        tmp_path,
        ["3", "0", "-1"],
        [""] * LARGE_ROW_COUNT + ["3.0", "-0.0", "-1.0"],
        ["3.00e+01", ""],
    )
    assert labels == ["3", "0", "-1"] + [None] * LARGE_ROW_COUNT + ["3", "0", "-1", "30", None]


@pytest.mark.parametrize(
    "labels",
    [
        ["1", "01", "1.0"],
        ["1.0"] * LARGE_ROW_COUNT + ["1.1", "1.10"],
        ["1", "1.0"] * LARGE_ROW_COUNT + ["one"],
    ],
    ids=["leading zero", "decimals after the sample", "string after the sample"],
)
def test_non_numeric_column_is_not_normalized(tmp_path, labels):
    assert write_and_read_column(tmp_path, labels) == labels


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([["3", "3.0"]], "two ways"),
        ([["3"] * LARGE_ROW_COUNT + ["3.0"]], "two ways"),
        ([["3.0"] * LARGE_ROW_COUNT + ["3"]], "two ways"),
        ([["3", "a"], ["3.0"]], r"3 in .*0\.csv and as 3\.0 in .*1\.csv"),
        ([["3"], ["3.0"] * LARGE_ROW_COUNT + ["3.5"]], "two ways"),
        ([["1.0"] * LARGE_ROW_COUNT + ["9007199254740992.0"]], "lost digits"),
        ([["1"] * LARGE_ROW_COUNT + ["1.23457E+11"]], "lost digits"),
        ([["999999", "1e+06", "1.00001e+06"]], "lost digits"),
        ([["1.0000000e+00", "1.2345678e+08"]], "lost digits"),
        ([["1", "1.23457e+11"]], "lost digits"),
        ([["1", "1E+11"]], "lost digits"),
        ([["1", "1e+15"]], "lost digits"),
        ([["12", "\uff11\uff12"]], "full-width digits"),
        ([["a b", "", "a\xa0b"]], "no-break spaces"),
    ],
)
def test_ambiguous_number_formats_are_rejected(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        write_and_read_column(tmp_path, *files)


@pytest.mark.parametrize("preceding_row_count", [0, LARGE_ROW_COUNT])
def test_r_exponents_are_integers_without_a_reread(tmp_path, preceding_row_count):
    labels = ["7"] * preceding_row_count + ["1e+05", "100001", "-2e+06", "1.2e+07", "1,2345e+14"]
    file = write_text(tmp_path, "t;p\n" + "".join(f"{label};xx\n" for label in labels))
    expected = [str(int(float(label.replace(",", ".")))) for label in labels]
    assert read_as_lists(open_dataset(file, "t"), 5000) == [expected]


@pytest.mark.parametrize(("digit_count", "maximum"), [(7, 99_999_999), (18, 2**53 - 1)])
def test_complete_mantissas_are_integers(tmp_path, digit_count, maximum):
    integers = [0, 1, -1, 100_000, maximum]
    labels = [f"{integer:.{digit_count}e}" for integer in integers]
    assert write_and_read_column(tmp_path, labels) == list(map(str, integers))


@pytest.mark.parametrize("other_label", ["", "x"])
@pytest.mark.parametrize("label", ["100000", "100000.0", "1e+05", "1.0000000e+05"])
@pytest.mark.parametrize("rule_value", [100_000, "1e+05", "1.0000000e+05"])
def test_rules_match_every_integer_format(tmp_path, rule_value, label, other_label):
    file = write_text(tmp_path, f"t,p\n{label},a\n{other_label},a\n")
    assert dp.evaluate("t", "p", data=file, truth_ignore=[rule_value], nulls="singleton").n == 1
