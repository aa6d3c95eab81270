"""A spreadsheet's row of units or totals is rejected, rather than counted as an item."""

import pytest

from dask_pairs.errors import InputError
from tests.helpers.source_reading import read_dataset
from tests.helpers.text_files import get_block_options, write_text

HEADER, ROWS = "id,t,p\n", "a,1,1\nb,1,2\nc,2,2\n"


@pytest.mark.parametrize("row", ["Total,4,5", '"Grand Total","1,234.5",', ",SUM:,5"])
@pytest.mark.parametrize("trailer", ["", "\r\n,,\r\n# note\r\n"])
@pytest.mark.parametrize("block_bytes", [5, 1000])
@pytest.mark.parametrize(("name", "encoding"), [("a.csv", "utf-8"), ("a.csv.gz", "utf-16")])
def test_total_row_is_rejected(tmp_path, row, trailer, block_bytes, name, encoding):
    path = write_text(tmp_path, (HEADER + ROWS + row + trailer).encode(encoding), name)
    with pytest.raises(InputError, match=r"line 5: .* may be a row of totals.*'# item'"):
        read_dataset(path, "t", "p", encoding=encoding, **get_block_options(block_bytes))


def test_total_row_of_a_split_file_is_rejected(tmp_path):
    path = write_text(tmp_path, HEADER + ROWS * 10_000 + "Total,4,5\n")
    with pytest.raises(InputError, match="line 30,002: "):
        read_dataset(path, "t", "p", split=7000)


@pytest.mark.parametrize(
    "rows",
    ["Total,4,5\nd,1,1", "total,1,1\ntotal,4,5", "Total,oil,5", "Totally,4,5", "# item\nTotal,4,5"],
)
def test_item_named_total_is_read(tmp_path, rows):
    expected = [line.split(",")[0] for line in (ROWS + rows).splitlines() if line != "# item"]
    assert read_dataset(write_text(tmp_path, HEADER + ROWS + rows), "id") == [expected]


@pytest.mark.parametrize("row", [",-,-", ",kg,%", "(name),[m],", "\n,class,class"])
def test_units_row_is_rejected(tmp_path, row):
    path = write_text(tmp_path, f"{HEADER}{row}\n{ROWS}")
    with pytest.raises(InputError, match=r"a\.csv, line [23]: .* as units do.*'# item'"):
        read_dataset(path, "t", "p")


@pytest.mark.parametrize(
    ("row", "expected"),
    [("z,x,x", "x"), (",x,3", "x"), (",NA,NA", None), ("# item\n,-,-", "-"), (",-,-\n,-,-", "-")],
)
def test_first_item_with_text_labels_is_read(tmp_path, row, expected):
    path = write_text(tmp_path, f"{HEADER}{row}\n{ROWS}")
    assert read_dataset(path, "t", null_values=["NA"])[0][0] == expected


def test_text_label_at_the_start_of_one_of_many_files_is_read(tmp_path):
    for index in range(11):
        write_text(tmp_path, HEADER + ",noise,noise\n" * (index == 0) + ROWS, f"{index}.csv")
    assert read_dataset(tmp_path, "t") == [["noise", *"112" * 11]]
