"""Reads the current version of a Delta table's log, through deltalake."""

from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from dask_pairs.errors import InputError, import_extra
from dask_pairs.storage.credentials import redact_credentials
from dask_pairs.storage.filesystem import Location, parse_location

_MAX_READER_VERSION = 3
# The last two are supported only while the table does not use them.
_SUPPORTED_FEATURES = {
    *("timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "variantType"),
    *("columnMapping", "deletionVectors"),
}


class DeltaFile(NamedTuple):
    file: Location
    partition_values: dict[str, pa.Scalar]


def read_delta_snapshot(directory: Location) -> tuple[pa.Schema, list[DeltaFile]]:
    """Return the schema and the data files of the table in `directory`.

    Raises InputError if the log is invalid, or if the files alone do not give the table's rows.
    """
    deltalake = import_extra("deltalake", "delta", "Reading a Delta table")
    try:
        table = deltalake.DeltaTable(directory.name)
        protocol, metadata = table.protocol(), table.metadata()
        features = set(protocol.reader_features or ())
        unsupported = sorted(features - _SUPPORTED_FEATURES)
        if protocol.min_reader_version > _MAX_READER_VERSION:
            unsupported.append(f"reader version {protocol.min_reader_version}")
        if metadata.configuration.get("delta.columnMapping.mode", "none") != "none":
            unsupported.append("column mapping")
        _reject_features(directory, unsupported)
        schema = pa.schema(table.schema().to_arrow())
        actions = pa.table(table.get_add_actions())
    except InputError, MemoryError:
        raise
    except Exception as error:  # Each storage backend has exceptions of its own.
        reason = redact_credentials(str(error)).strip().partition("\n")[0].rstrip(".")
        raise InputError(f"Cannot read the Delta table {directory.name}: {reason}.") from None
    if "deletion_vector" in actions.column_names:
        has_deletions = actions["deletion_vector"].null_count < len(actions)
    else:
        has_deletions = "deletionVectors" in features
    _reject_features(directory, ["deletion vectors"] if has_deletions else [])
    actions = actions.sort_by([("modification_time", "ascending"), ("path", "ascending")])
    files = [
        DeltaFile(
            _resolve_path(directory, path),
            {name: actions["partition"][row][name] for name in metadata.partition_columns},
        )
        for row, path in enumerate(actions["path"].to_pylist())
    ]
    return schema, files


def _reject_features(directory: Location, features: list[str]) -> None:
    if features:
        raise InputError(
            f"The Delta table {directory.name} uses {' and '.join(features)}, which dask-pairs "
            "does not support. Export its current version to Parquet files."
        )


def _resolve_path(directory: Location, uri: str) -> Location:
    """Return the location of the percent-encoded `uri`, which is absolute or relative."""
    path = unquote(uri)
    if path.startswith(("/", "file:/")):
        return Location(directory.filesystem, "/" + path.removeprefix("file:").lstrip("/"))
    return parse_location(path) if "://" in uri else directory.get_child(path)
