"""Tests of replacing an unfinished saved table."""

import pyarrow as pa
import pytest

from dask_pairs.errors import InputError
from dask_pairs.storage.table_format import MANIFEST_NAME, TableWriter

COLUMNS = {"truth": pa.array([1]), "pred": pa.array([1]), "count": pa.array([2])}


@pytest.fixture
def table_directory(tmp_path):
    writer = TableWriter(tmp_path)
    writer.prepare()
    writer.write_part("stale", COLUMNS)
    return tmp_path


def test_replace_unfinished_replaces_only_unfinished_table(table_directory):
    with pytest.raises(InputError, match="not empty"):
        TableWriter(table_directory).prepare()
    writer = TableWriter(table_directory, replace_unfinished=True)
    writer.prepare()
    writer.commit([writer.write_part("new", COLUMNS)])
    assert {path.name for path in table_directory.iterdir()} == {MANIFEST_NAME, "new.parquet"}
    with pytest.raises(InputError, match="not empty"):
        TableWriter(table_directory, replace_unfinished=True).prepare()


@pytest.mark.parametrize("name", ["notes.txt", "other.parquet", "_temporary/notes.txt"])
def test_replace_unfinished_rejects_unrelated_file(table_directory, name):
    (table_directory / name).write_text("user data")
    expected = set(table_directory.rglob("*"))
    with pytest.raises(InputError, match="not empty"):
        TableWriter(table_directory, replace_unfinished=True).prepare()
    assert set(table_directory.rglob("*")) == expected
