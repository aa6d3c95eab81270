"""Validates a directory's data files against its writer's commit log.

Overwrites and failed jobs leave stale files, which only the writer's own reader skips.
"""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING
from urllib.parse import unquote

from dask_pairs.errors import InputError
from dask_pairs.storage.filesystem import Entry, Location

if TYPE_CHECKING:
    from pyarrow.parquet import FileMetaData

_SUMMARY_NAME = "_metadata"
_STREAMING_LOG_NAME = "_spark_metadata"
_COMMITTED_PREFIX = "_committed_"
_STARTED_PREFIX = "_started_"
_LOG_PREFIXES = (_SUMMARY_NAME, _STREAMING_LOG_NAME, _COMMITTED_PREFIX, _STARTED_PREFIX)


def validate_commit_logs(
    directory: Location, entries: Sequence[Entry], files: Sequence[Location], is_complete: bool
) -> None:
    """Validate `files` against each log among the `entries` of `directory`.

    Raises InputError if a file is stale, or if `is_complete` and one is missing.
    """
    if not (
        logs := {entry.name: entry for entry in entries if entry.name.startswith(_LOG_PREFIXES)}
    ):
        return
    prefix = directory.get_child("").path
    files_by_path = {
        file.path[len(prefix) :]: file for file in files if file.path.startswith(prefix)
    }
    files_by_name = {file.base_name: file for file in files_by_path.values()}
    for entry in logs.values() if files_by_path else ():
        log = directory.get_child(entry.name)
        present_files = files_by_path if entry.name == _SUMMARY_NAME else files_by_name
        with log.translate_errors():
            try:
                stale_names, missing_names = _compare_with_log(log, logs, present_files)
            except InputError:
                raise
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                raise InputError(f"The commit log {log.name} is invalid: {error}") from None
        if stale_names:
            raise InputError(
                f"According to {log.name}, {len(stale_names):,} of the files found are stale or "
                f"uncommitted, such as {present_files[min(stale_names)].name}. Delete them, pass "
                f"the files to read as a list, or delete the log if it is out of date."
            )
        if missing_names and is_complete:
            raise InputError(
                f"{log.name} lists {len(missing_names):,} missing file(s), such as "
                f"{min(missing_names)}. Restore them, or delete the log if it is out of date."
            )


def _compare_with_log(
    log: Location, logs: Mapping[str, Entry], files: Mapping[str, Location]
) -> tuple[Collection[str], Collection[str]]:
    """Return the keys of `files` that `log` excludes, and the keys that it lists in addition."""
    name, is_directory = log.base_name, logs[log.base_name].is_directory
    if name == _SUMMARY_NAME and not is_directory and (paths := _read_summary_paths(log)):
        # A file without row groups has no entry in the summary.
        stale_paths = [path for path in files.keys() - paths if _has_rows(files[path])]
        return stale_paths, paths - files.keys()
    if name == _STREAMING_LOG_NAME and is_directory:
        committed_names = _read_streaming_names(log)
        return files.keys() - committed_names, committed_names - files.keys()
    if name.startswith(_COMMITTED_PREFIX):
        return files.keys() & json.loads(log.read_bytes()).get("removed", ()), ()
    transaction_id = name.removeprefix(_STARTED_PREFIX)
    if name.startswith(_STARTED_PREFIX) and _COMMITTED_PREFIX + transaction_id not in logs:
        return [key for key in files if f"-tid-{transaction_id}-" in key], ()
    return (), ()


def _read_metadata(file: Location) -> FileMetaData | None:
    """Return the Parquet metadata of `file`, or None if it is not Parquet."""
    import pyarrow.parquet as pq

    with file.translate_errors(), file.open() as source:
        return pq.read_metadata(source) if source.read(4) == b"PAR1" else None


def _has_rows(file: Location) -> bool:
    metadata = _read_metadata(file)
    return metadata is not None and metadata.num_rows > 0


def _read_summary_paths(log: Location) -> set[str]:
    """Return the relative paths in a Parquet summary file, as Dask and pyarrow write it."""
    if (metadata := _read_metadata(log)) is None or not metadata.num_columns:
        return set()
    row_groups = map(metadata.row_group, range(metadata.num_row_groups))
    paths = (row_group.column(0).file_path for row_group in row_groups)
    return {path.removeprefix("./") for path in paths if path}


def _read_streaming_names(log: Location) -> set[str]:
    """Return the base names in a Spark streaming log, whose URLs are invalid after a copy."""
    batches = sorted(
        (int(match[1]), entry.name)
        for entry in log.list_entries()
        if (match := re.fullmatch(r"([0-9]+)(\.compact)?", entry.name))
    )
    names: set[str] = set()
    for _, batch_name in reversed(batches):
        _version, *lines = log.get_child(batch_name).read_bytes().splitlines()
        names.update(unquote(json.loads(line)["path"].rpartition("/")[2]) for line in lines)
        if batch_name.endswith(".compact"):  # It includes all earlier batches.
            break
    return names
