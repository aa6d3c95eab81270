"""Tests of the Delta reader, on tables that deltalake writes."""

import json
from datetime import date

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from dask_pairs.errors import InputError
from dask_pairs.sources.fingerprints import compute_input_fingerprint
from tests.helpers.file_formats import open_files, read_columns


def read_rows(path, *columns, **keywords):
    return set(zip(*read_columns(path, *columns, **keywords), strict=True))


def commit_actions(path, *actions):
    lines = "\n".join(map(json.dumps, actions))
    (path / "_delta_log" / f"{1:020}.json").write_text(lines)


def read_first_action(path, name):
    lines = (path / "_delta_log" / f"{0:020}.json").read_text().splitlines()
    return next(action[name] for action in map(json.loads, lines) if name in action)


def test_only_the_current_version_is_read(tmp_path):
    write_deltalake(tmp_path, pa.table({"a": [1, 2]}))
    write_deltalake(tmp_path, pa.table({"a": [3, 4]}), mode="overwrite")
    fingerprint = compute_input_fingerprint([tmp_path])
    assert fingerprint == compute_input_fingerprint([tmp_path])
    DeltaTable(tmp_path).delete("a = 3")
    DeltaTable(tmp_path).create_checkpoint()
    write_deltalake(tmp_path, pa.table({"a": [5], "b": ["x"]}), mode="append", schema_mode="merge")
    assert read_rows(tmp_path, "a", "b", split=1) == {(4, None), (5, "x")}
    assert fingerprint != compute_input_fingerprint([tmp_path])
    DeltaTable(tmp_path).delete()
    assert read_columns(tmp_path, "a") == [[]]
    with pytest.raises(InputError, match="no column 'c'"):
        open_files(tmp_path, "c")


def test_partition_values_come_from_the_log(tmp_path):
    words = ["a b/%20é=", "NA", None, "3.0"]
    columns = {"id": [[1], [2], [3], [4]], "s": words, "n": [1, -2, None, 1]}
    table = pa.table(columns | {"d": [date(2020, 1, 10)] * 4})
    write_deltalake(path := tmp_path / "my table", table, partition_by=["s", "n", "d"])
    expected = set(zip([1, 2, 3, 4], words, columns["n"], ["2020-01-10"] * 4, strict=True))
    assert read_rows(path, "id", "s", "n", "d", has_id=True) == expected
    assert read_rows(path, "s", "n") == {row[1:3] for row in expected}


def test_files_of_a_table_are_rejected(tmp_path):
    write_deltalake(tmp_path, pa.table({"a": [1]}))
    with pytest.raises(InputError, match=r"Delta table.*Pass that directory alone"):
        open_files(tmp_path / "*.parquet", "a")
    next(tmp_path.glob("*.parquet")).unlink()
    with pytest.raises(InputError, match="does not exist"):
        open_files(tmp_path, "a")


def test_deletion_vectors_are_rejected(tmp_path):
    write_deltalake(tmp_path, pa.table({"a": [1, 2]}))
    features = dict.fromkeys(["readerFeatures", "writerFeatures"], ("deletionVectors",))
    protocol = {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}
    commit_actions(tmp_path, protocol)
    assert read_columns(tmp_path, "a") == [[1, 2]]
    add = read_first_action(tmp_path, "add")
    vector = {"storageType": "u", "pathOrInlineDv": "0" * 20, "sizeInBytes": 34, "cardinality": 1}
    remove = {"remove": {"path": add["path"], "dataChange": True}}
    commit_actions(tmp_path, protocol, remove, {"add": add | {"deletionVector": vector}})
    with pytest.raises(InputError, match="uses deletion vectors"):
        open_files(tmp_path, "a")


def test_column_mapping_is_rejected(tmp_path):
    write_deltalake(tmp_path, pa.table({"a": [1]}))
    metadata = read_first_action(tmp_path, "metaData")
    schema = json.loads(metadata["schemaString"])
    mapping = {"delta.columnMapping.id": 1, "delta.columnMapping.physicalName": "col-1"}
    schema["fields"][0]["metadata"] = mapping
    metadata["schemaString"] = json.dumps(schema)
    metadata["configuration"] = {"delta.columnMapping.mode": "name"}
    protocol = {"minReaderVersion": 2, "minWriterVersion": 5}
    commit_actions(tmp_path, {"protocol": protocol}, {"metaData": metadata})
    with pytest.raises(InputError, match="uses column mapping"):
        open_files(tmp_path, "a")
