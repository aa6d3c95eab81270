"""Header detection in delimited text: leading lines, letter case and row names."""

import pytest

import dask_pairs as dp
from dask_pairs.errors import InputError
from tests.helpers.source_reading import read_dataset
from tests.helpers.text_files import write_text

CAMI_SAMPLE = "#run 1\n@Version:0.9.1\n@SampleID:a\n\n@@SEQUENCEID\tBINID\nk|1\tb5\n"


@pytest.mark.parametrize(
    "leading_lines",
    [
        "# t,p\n",
        "#t,p\n",
        "# title\n# t,p\n# note\n",
        "\ufeff# t and p\nt,p\n",
        "# t,p\nt,p\n",
        "T, P\n",
        "Clusters of t and p\nt,p\n",
        '"Unclosed\nt,p\n',
        "Title,\nExported,2024\n,\nt,p\n",
        "@Version:1\n\n@@t,p\n",
        pytest.param("\ufeff" + "# note\n#\n" * 20_000 + "t,p\n", id="longer than the sample"),
    ],
)
@pytest.mark.parametrize("delimiter", [",", "\t", " "])
def test_header_is_found_among_leading_lines(tmp_path, leading_lines, delimiter):
    path = write_text(tmp_path, f"{leading_lines}1,2\n3,4\n".replace(",", delimiter))
    assert read_dataset(path, "t", "p") == [["1", "3"], ["2", "4"]]


@pytest.mark.parametrize(("name", "delimiter"), [("# of items", ","), ("#", "\t"), ("@id", ",")])
def test_requested_name_keeps_its_prefix(tmp_path, name, delimiter):
    path = write_text(tmp_path, f"{name},p\n1,2\n".replace(",", delimiter))
    assert read_dataset(path, name, "p") == [["1"], ["2"]]


def test_infomap_header_is_the_comment_that_names_the_columns(tmp_path):
    comments = "# v2.8\n# module level 1\n# flow model undirected\n# node_id module flow\n"
    path = write_text(tmp_path, f"{comments}1 5 0.25\n2 6 0.75\n")
    assert read_dataset(path, "node_id", "module") == [["1", "2"], ["5", "6"]]
    assert read_dataset(path, "module") == [["5", "6"]]


@pytest.mark.parametrize("separator", [CAMI_SAMPLE, "@SampleID:b\n", "@@SEQUENCEID\tBINID\n"])
def test_cami_file_with_several_samples_is_rejected(tmp_path, separator):
    assert read_dataset(write_text(tmp_path, CAMI_SAMPLE), "SEQUENCEID", "BINID") == [
        ["k|1"],
        ["b5"],
    ]
    path = write_text(tmp_path, f"{CAMI_SAMPLE}{separator}k|2\tb5\n")
    with pytest.raises(InputError, match=r"line 7: .*sample"):
        read_dataset(path, "SEQUENCEID", "BINID")


def test_later_sample_with_more_columns_does_not_replace_the_first(tmp_path):
    path = write_text(tmp_path, f"{CAMI_SAMPLE}\n@@SEQUENCEID\tBINID\t_LENGTH\nk|2\tb5\t9\n")
    with pytest.raises(InputError, match="no column '_LENGTH'"):
        read_dataset(path, "SEQUENCEID", "BINID", "_LENGTH")


def test_rows_above_the_header_are_rejected(tmp_path):
    with pytest.raises(InputError, match="line 2: 'b,2' is above the header"):
        read_dataset(write_text(tmp_path, "a,1\nb,2\nt,p\nz,3\n"), "t", "p")


def test_numbers_in_a_later_row_are_not_column_names(tmp_path):
    with pytest.raises(InputError, match="use no_header"):
        read_dataset(write_text(tmp_path, "7,\n1,2\n3,4\n"), "1", "2")


def test_letter_case_differs_only_where_unambiguous(tmp_path):
    path = write_text(tmp_path, "Id,ID,p\n1,2,3\n")
    assert read_dataset(path, "ID", "P") == [["2"], ["3"]]
    with pytest.raises(InputError, match="several columns named 'id'"):
        read_dataset(path, "id")
    with pytest.raises(InputError, match="no column 'P'"):
        read_dataset(path, "p", "P")


@pytest.mark.parametrize(
    "content",
    [
        '"t" "p"\n"1" 5 "a b"\n"2" 6 "c"\n',
        "t\tp\nc1\t5\ta b\nc2\t6\tc\n",
        '"","t","p"\n"1",5,"a b"\n"2",6,"c"\n',
        '"";"t";"p"\n"1";5;1,5\n"2";6;2,5\n',
        '"t"\n"c1" 5\n"c2" 6\n',
        "t\nc1\t5\nc2\t6\n",
    ],
)
def test_r_row_names_are_skipped(tmp_path, content):
    assert read_dataset(write_text(tmp_path, content), "t") == [["5", "6"]]


@pytest.mark.parametrize(
    "content",
    [
        "id,t,name\n1,5,Smith, Ann\n2,6,Jones, Bob\n",
        '"id","t","score"\n1,5,0,93\n2,6,0,5\n',
        "id t time\n1 5 2020-01-01 10:00\n2 6 2020-01-01 11:00\n",
        "id,t,p\n1,5,7,\n2,6,8,note\n",
        "id\tt\tp\n1\t5\t7\t\n2\t6\t8\tnote\n",
        '"id","t","p"\n"1","5","7",""\n"2","6","8",""\n',
    ],
)
def test_extra_field_in_every_row_does_not_shift_columns(tmp_path, content):
    with pytest.raises(InputError, match=r"line \d: The \w+ has 3 columns.* ha(s|ve) 4"):
        read_dataset(write_text(tmp_path, content), "t")


def test_r_backslash_quotes_require_escape_char(tmp_path):
    path = write_text(tmp_path, '"t" "p"\n"1" 5 "a"\n"2" 6 "b \\"c\\" d"\n')
    with pytest.raises(InputError, match=r"line 3: .*set escape_char"):
        read_dataset(path, "p")
    assert read_dataset(path, "p", escape_char="\\") == [["a", 'b "c" d']]


@pytest.mark.parametrize("rows", ["1,5,\n2,6,\n", "1,5,a\n1,6,b\n", "1,5,a\n2,6\n"])
def test_extra_field_other_than_row_name_is_rejected(tmp_path, rows):
    with pytest.raises(InputError, match=r"line 2: The table has 2 columns.* has 3"):
        read_dataset(write_text(tmp_path, f"t,p\n{rows}"), "t", "p")


@pytest.mark.parametrize("pred_on", ["id", "2"])
def test_missing_column_error_in_join_suggests_no_header_for_that_side(tmp_path, pred_on):
    (path := tmp_path / "clusters.tsv").write_text("a\ta\na\tb\n")
    truth = {"id": ["a", "b"], "family": [1, 1]}
    with pytest.raises(InputError, match="use pred_no_header"):
        dp.evaluate("family", "1", data=truth, pred_data=path, on="id", pred_on=pred_on)
