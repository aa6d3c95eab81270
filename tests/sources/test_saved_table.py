import json
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

from dask_pairs.errors import InputError
from dask_pairs.model.labels import LabelFlag
from dask_pairs.storage.table_format import MANIFEST_NAME, TableWriter
from tests.helpers.source_reading import (
    open_dataset,
    pickle_round_trip,
    read_dataset,
    write_parquet,
)

VERSION_1_TABLE = Path(__file__).parents[1] / "fixtures" / "table_v1"
UNFLAGGED_COLUMNS = {"truth": pa.array([5]), "pred": pa.array(["z"]), "count": pa.array([9])}


def stage_table(directory):
    writer = TableWriter(directory)
    writer.prepare()
    return writer, [
        pickle_round_trip(writer).write_part(name, UNFLAGGED_COLUMNS) for name in ("a", "b", "b")
    ]


def test_flagged_and_unflagged_tables_are_read_together(tmp_path):
    writer, staged_parts = stage_table(tmp_path)
    writer.commit(staged_parts)
    assert {file.name for file in tmp_path.iterdir()} == {MANIFEST_NAME, "a.parquet", "b.parquet"}
    columns = [VERSION_1_TABLE, tmp_path], "pred", "truth", "count"
    assert [
        column_info.has_flags
        for column_info in open_dataset(*columns, has_count_column=True).columns
    ] == [
        True,
        True,
        False,
    ]
    assert read_dataset(*columns, has_count_column=True, split=1) == [
        ["x", LabelFlag.SINGLETON, "y", "z", "z"],
        [10, 10, LabelFlag.NULL_CLUSTER, 5, 5],
        [3, 2, 4, 9, 9],
    ]


def test_counts_are_required():
    with pytest.raises(InputError, match="count='count'"):
        read_dataset(VERSION_1_TABLE, "truth", "pred")


def test_non_empty_directory_is_not_modified(tmp_path):
    (tmp_path / ".hidden").touch()
    writer = TableWriter(tmp_path)
    with pytest.raises(InputError, match="not empty"):
        writer.prepare()
    writer.abort()
    assert (tmp_path / ".hidden").exists()


@pytest.mark.parametrize("name", ["", "new"])
def test_abort_removes_files_and_rejects_later_writes(tmp_path, name):
    writer, _ = stage_table(tmp_path / name)
    writer.abort()
    with pytest.raises(InputError, match="cannot access"):
        writer.write_part("c", UNFLAGGED_COLUMNS)
    assert list(tmp_path.iterdir()) == []


def test_unfinished_table_is_rejected(tmp_path):
    shutil.copytree(VERSION_1_TABLE, tmp_path / "complete")
    stage_table(tmp_path / "unfinished")
    with pytest.raises(InputError, match="never finished"):
        read_dataset(tmp_path, "truth", has_count_column=True)


@pytest.mark.parametrize(
    ("corrupt_table", "message"),
    [
        (lambda directory: (directory / MANIFEST_NAME).unlink(), "may be unfinished"),
        (lambda directory: (directory / MANIFEST_NAME).write_text("{"), "corrupt"),
        (
            lambda directory: (directory / MANIFEST_NAME).write_text(json.dumps({"format": 2})),
            "Upgrade",
        ),
        (
            lambda directory: (directory / "b.parquet").unlink(),
            r"missing 1 of its 2 parts.*b\.parquet",
        ),
        (
            lambda directory: [part.unlink() for part in directory.glob("*.parquet")],
            "has no parts",
        ),
        (
            lambda directory: shutil.copy(directory / "a.parquet", directory / "c.parquet"),
            "not a part",
        ),
        (
            lambda directory: write_parquet(directory / "b.parquet", **UNFLAGGED_COLUMNS),
            "not a part",
        ),
    ],
)
def test_corrupt_table_is_rejected(tmp_path, corrupt_table, message):
    writer, staged_parts = stage_table(tmp_path)
    writer.commit(staged_parts)
    corrupt_table(tmp_path)
    with pytest.raises(InputError, match=message):
        read_dataset(tmp_path, "truth", has_count_column=True)


@pytest.mark.parametrize("name", ["notes.txt", "_temporary/notes.txt", "b.parquet", MANIFEST_NAME])
def test_abort_keeps_foreign_file(tmp_path, name):
    writer, _ = stage_table(tmp_path / "new")
    (foreign_file := tmp_path / "new" / name).write_text("foreign")
    writer.abort()
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [foreign_file]


@pytest.mark.parametrize("name", ["b.parquet", MANIFEST_NAME])
def test_commit_does_not_overwrite_foreign_file(tmp_path, name):
    writer, staged_parts = stage_table(tmp_path)
    (tmp_path / name).write_text("foreign")
    with pytest.raises(InputError, match="Another process created"):
        writer.commit(staged_parts)
    writer.abort()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "foreign"}
