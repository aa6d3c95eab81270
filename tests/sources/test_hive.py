"""Columns whose values are in `key=value` directory names."""

import pytest

import dask_pairs as dp
from dask_pairs.errors import InputError
from tests.helpers.source_reading import read_dataset, write_parquet


@pytest.mark.parametrize("null_value", ["NULL", "nan"])
@pytest.mark.parametrize("file_format", ["parquet", "csv"])
def test_ambiguous_directory_value_requires_null_values(tmp_path, file_format, null_value):
    for value in "1.0", null_value:
        (path := tmp_path / f"p={value}" / f"0.{file_format}").parent.mkdir()
        if file_format == "csv":
            path.write_text("t\na\na\n")
        else:
            write_parquet(path, t=["a", "a"])
    with pytest.raises(InputError, match=f"'p' .* contains {null_value}.*null_values"):
        read_dataset(tmp_path, "t", "p")
    assert read_dataset(tmp_path, "t") == [["a"] * 4]
    assert read_dataset(tmp_path, "p", null_values=[null_value]) == [["1", "1", None, None]]
    assert read_dataset(tmp_path, "p", null_values=[]) == [["1.0", "1.0", null_value, null_value]]
    result = dp.evaluate("t", "p", data=tmp_path, null_values=[null_value], nulls="singleton")
    assert (result.n, result.pairs[0]) == (4, 1)


def test_exact_exponent_in_directory_name_is_an_integer(tmp_path):
    for value in "100001", "1e+05":
        write_parquet(tmp_path / f"p={value}" / "0.parquet", t=["a"])
    assert sorted(read_dataset(tmp_path, "p")[0]) == ["100000", "100001"]
