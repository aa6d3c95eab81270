import json

import dask.dataframe as dd
import pandas as pd
import pytest

from dask_pairs.errors import InputError
from dask_pairs.storage.discovery import list_files
from tests.helpers.source_reading import read_dataset, write_parquet


def write_with_dask(directory, partition_count, **options):
    frame = pd.DataFrame({"t": range(2 * partition_count), "k": 1})
    dask_frame = dd.from_pandas(frame, npartitions=partition_count)
    dask_frame.to_parquet(directory, write_metadata_file=True, **options)


@pytest.mark.parametrize(
    ("partition_on", "pattern"), [(None, ""), (None, "*.parquet"), ("k", ""), ("k", "k=1")]
)
def test_file_absent_from_summary_is_rejected(tmp_path, partition_on, pattern):
    write_with_dask(tmp_path, 3, partition_on=partition_on)
    assert read_dataset(tmp_path / pattern, "t") == [list(range(6))]
    write_with_dask(tmp_path, 2, partition_on=partition_on)
    with pytest.raises(InputError, match=r"_metadata, 1 of .* stale .*part\.2\.parquet"):
        list_files(tmp_path / pattern)
    assert len(list_files(list(tmp_path.rglob("*.parquet")))) == 3


def test_file_missing_from_directory_is_rejected(tmp_path):
    write_with_dask(tmp_path, 3)
    assert len(list_files(tmp_path / "part.[01].parquet")) == 2
    (tmp_path / "part.1.parquet").unlink()
    with pytest.raises(InputError, match=r"1 missing file.*part\.1\.parquet"):
        list_files(tmp_path)


def test_summary_need_not_list_empty_file(tmp_path):
    write_with_dask(tmp_path, 1)
    write_parquet(tmp_path / "empty.parquet", t=[])
    assert read_dataset(tmp_path, "t") == [[0, 1]]


def test_file_absent_from_streaming_log_is_rejected(tmp_path):
    (log := tmp_path / "_spark_metadata").mkdir()
    for batch, name in ("8", "expired"), ("9.compact", "a"), ("10", "b"):
        entry = {"path": f"hdfs://host/output/{name}.parquet", "action": "add"}
        (log / batch).write_text(f"v1\n{json.dumps(entry)}")
    for name in "a", "b":
        write_parquet(tmp_path / f"{name}.parquet", t=[1])
    assert read_dataset(tmp_path, "t") == [[1, 1]]
    write_parquet(tmp_path / "retried.parquet", t=[1])
    with pytest.raises(InputError, match=r"_spark_metadata.*retried\.parquet"):
        list_files(tmp_path)


@pytest.mark.parametrize(
    ("log_name", "content", "message"),
    [
        ("_committed_3", '{"added": [], "removed": ["part-0-tid-2-x"]}', "stale.*tid-2"),
        ("_started_2", "", "uncommitted.*tid-2"),
        ("_committed_3", "{", "_committed_3 is invalid"),
    ],
)
def test_removed_or_uncommitted_transaction_is_rejected(tmp_path, log_name, content, message):
    write_parquet(tmp_path / "part-0-tid-1-x", t=[1])
    write_parquet(tmp_path / "part-0-tid-2-x", t=[2])
    (tmp_path / "_started_1").touch()
    (tmp_path / "_committed_1").write_text('{"added": ["part-0-tid-1-x"], "removed": []}')
    assert read_dataset(tmp_path, "t") == [[1, 2]]
    (tmp_path / log_name).write_text(content)
    with pytest.raises(InputError, match=message):
        list_files(tmp_path)
