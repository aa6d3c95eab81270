"""Expands paths, directories, globs and URLs to files, in natural order."""

import json
import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import TypeGuard

from dask_pairs.errors import InputError, OptionName
from dask_pairs.storage.commit_logs import validate_commit_logs
from dask_pairs.storage.credentials import QUERY_PATTERN, redact_credentials
from dask_pairs.storage.delta_log import read_delta_snapshot
from dask_pairs.storage.filesystem import Entry, Location, parse_location, suppress_access_denied
from dask_pairs.storage.staged_dataset import UNFINISHED_MARKER_NAME
from dask_pairs.storage.table_format import MANIFEST_NAME

_ARRAY_FILE_PATTERN = re.compile(r"\.(npy|tiff?)$", re.IGNORECASE)
# A store may hold plain tables too, as that of SpatialData does.
_ZARR_STORE_PATTERN = re.compile(r"\.zarr(/|$)(?!.*\.(parquet|csv|tsv)\b)", re.IGNORECASE)
# An .h5ad file alone is a table.
_HDF5_FILE_PATTERN = re.compile(r"\.(h5|hdf5?|he5)(?=/|$)|\.h5ad(?=/)", re.IGNORECASE)
_DIGITS_PATTERN = re.compile(r"([0-9]+)")
_WILDCARD_PATTERN = re.compile(r"[*?[]")
_TABLE_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi"}
_HUGGING_FACE_STATE = "state.json"
_HUGGING_FACE_METADATA = {_HUGGING_FACE_STATE, "dataset_info.json"}
_HUGGING_FACE_SPLIT_LIST = "dataset_dict.json"

# A file and its canonical path.
type _Match = tuple[Location, str]


class DeltaTableError(InputError):
    """A path is in the Delta table at `directory`, whose files cannot be listed directly."""

    directory: Location


def is_path(data: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(data, str | os.PathLike)


def is_array_path(path: object) -> TypeGuard[str | os.PathLike[str]]:
    """Return whether `path` names a `.npy` or TIFF file, or an array in Zarr or HDF5."""
    text = _remove_query(path)
    return bool(is_zarr_path(text) or _ARRAY_FILE_PATTERN.search(text) or split_hdf5_path(text))


def is_zarr_path(path: object) -> TypeGuard[str | os.PathLike[str]]:
    """Return whether `path` names a `.zarr` directory, or an array or group in one."""
    text = _remove_query(path)
    return bool(_ZARR_STORE_PATTERN.search(text)) and not _ARRAY_FILE_PATTERN.search(text)


def list_zarr_stores(data: object) -> list[Location]:
    """Return the locations of the paths in `data` if all are Zarr paths, and otherwise none."""
    paths = _parse_paths(data)
    stores = list(map(parse_location, paths)) if all(map(is_zarr_path, paths)) else []
    if len({store.resolve_path() for store in stores}) < len(stores):
        raise InputError(f"{format_paths(data)} lists a store twice. Give each store once.")
    return stores


def split_hdf5_path(path: str) -> tuple[str, str] | None:
    """Return the file and the dataset name in a path such as `file.h5/group/name`, or None."""
    for match in _HDF5_FILE_PATTERN.finditer(path):
        if not os.path.isdir(os.path.expanduser(file := path[: match.end()])):
            return file, path[match.end() :].strip("/")
    return None


def is_delta_root(data: object, error: DeltaTableError) -> bool:
    """Return whether `data` is only the directory of the table that raised `error`."""
    paths = _parse_paths(data)
    return len(paths) == 1 and parse_location(paths[0]).name == error.directory.name


def list_data_files(data: object) -> list[Location]:
    """Return `list_files(data)`, or the current data files if `data` is a Delta table."""
    try:
        return list_files(data)
    except DeltaTableError as error:
        if not is_delta_root(data, error):
            raise
        return [file for file, _ in read_delta_snapshot(error.directory)[1]]


def list_files(data: object) -> list[Location]:
    """Return the files of a path, directory, glob or URL, or of a list of those.

    Raises InputError if one matches nothing, a file occurs twice, or a table format manages it.
    """
    files: dict[str, Location] = {}
    for path_or_url in _parse_paths(data):
        for file, resolved_path in _expand_path(path_or_url):
            if duplicate_file := files.get(resolved_path):
                alias_note = (
                    "" if duplicate_file.name == file.name else f" (also as {duplicate_file.name})"
                )
                raise InputError(
                    f"{file.name} is listed twice{alias_note}, so its rows would count twice. "
                    "Give each file once."
                )
            files[resolved_path] = file
    # The directories of individually named files have not been listed yet.
    files_by_directory = {
        (file.filesystem.format_name(""), file.path.rpartition("/")[0]): file
        for file in files.values()
    }
    roots = (_find_dataset_root(file.parent) for file in files_by_directory.values())
    for root in {root.name: root for root in roots}.values():
        _reject_managed_table(root)
    return list(files.values())


def format_paths(data: object) -> str:
    """Return a short description of the paths in `data`, without credentials."""
    names = [redact_credentials(os.fspath(path)) for path in _parse_paths(data)]
    return ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1:,} more"


def _remove_query(path: object) -> str:
    """Return `path` without the query string of a URL, or "" if it is not a path."""
    return QUERY_PATTERN.sub(r"\1", os.fspath(path)) if is_path(path) else ""


def _parse_paths(data: object) -> list[str | os.PathLike[str]]:
    paths = list(data) if isinstance(data, list | tuple) else [data]
    if not paths or not all(is_path(path) and os.fspath(path) for path in paths):
        raise InputError(
            t"{OptionName('data')} must be a table, or one or more paths, directories, globs or "
            t"URLs."
        )
    return [path for path in paths if is_path(path)]


def _expand_path(path_or_url: str | os.PathLike[str]) -> list[_Match]:
    location = root = parse_location(path_or_url)
    search = _FileSearch()
    with location.translate_errors():
        is_directory = location.is_directory()
        if is_directory is False:
            return [(location, location.resolve_path())]
        if is_directory:
            matches = list(search.iter_glob_matches(location, []))
            reason = "holds no data files (names that start with _ or . are skipped)"
        elif _WILDCARD_PATTERN.search(os.fspath(path_or_url)):
            root, segments = _split_pattern(location)
            # `**` can reach one path in several ways.
            matches = list(dict.fromkeys(search.iter_glob_matches(root, segments)))
            reason = "matches no files"
        else:
            matches, reason = [], "does not exist"
    if not matches:
        raise InputError(f"{format_paths(path_or_url)} {reason}. Check the path.")
    files = [file for file, _ in matches]
    for directory, entries in search.entries_by_directory.items():
        validate_commit_logs(directory, entries, files, is_complete=bool(is_directory))
    if (table_root := _find_dataset_root(root)) != root:
        with table_root.translate_errors(), suppress_access_denied():
            validate_commit_logs(table_root, table_root.list_entries(), files, is_complete=False)
    return sorted(matches, key=lambda match: _get_natural_sort_key(match[0].path))


def _get_natural_sort_key(path: str) -> tuple[list[str | int], str]:
    """Return a key that sorts part-2 before part-10."""
    tokens = enumerate(_DIGITS_PATTERN.split(path))
    return [int(token) if index % 2 else token for index, token in tokens], path


def _split_pattern(pattern: Location) -> tuple[Location, list[str]]:
    """Return the deepest existing directory of `pattern`, and the remaining segments."""
    segments: list[str] = []
    while pattern.path and not pattern.is_directory():
        segments.insert(0, pattern.base_name)
        pattern = pattern.parent
    return pattern if pattern.is_remote or pattern.path else pattern.get_child(""), segments


class _FileSearch:
    """Finds the files of one directory or glob, and records each directory that it lists."""

    def __init__(self) -> None:
        self.entries_by_directory: dict[Location, list[Entry]] = {}
        self._prefetched_entries: dict[str, list[Entry]] = {}

    def iter_glob_matches(self, directory: Location, segments: list[str]) -> Iterator[_Match]:
        """Yield the files below `directory` that match `segments`, or all if there are none."""
        if segments in ([], ["**"]):
            self._prefetched_entries = directory.filesystem.list_recursive(directory.path)
            yield from self._iter_all_files(directory, ())
            return
        segment, *remaining_segments = segments
        if segment == "**":
            yield from self.iter_glob_matches(directory, remaining_segments)
        child_segments = segments if segment == "**" else remaining_segments
        resolved_path, matches_hidden = directory.resolve_path(), segment[0] in "_."
        for entry in self._list_entries(directory):
            if fnmatchcase(entry.name, segment) and (matches_hidden or not _is_hidden(entry.name)):
                if entry.is_directory:
                    child = directory.get_child(entry.name)
                    yield from self.iter_glob_matches(child, child_segments)
                elif not remaining_segments:
                    yield _create_match(directory, resolved_path, entry)

    def _iter_all_files(self, directory: Location, ancestors: tuple[str, ...]) -> Iterator[_Match]:
        if (resolved_path := directory.resolve_path()) in ancestors:
            raise InputError(f"{directory.name} links back to a parent directory. Remove the link.")
        entries = self._list_entries(directory)
        data_entries = [entry for entry in entries if not _is_hidden(entry.name)]
        data_entries = _select_hugging_face_data(directory, data_entries)
        if not data_entries and any(entry.name == MANIFEST_NAME for entry in entries):
            raise InputError(f"The saved table {directory.name} has no parts. Save it again.")
        for entry in data_entries:
            if entry.is_directory:
                child = directory.get_child(entry.name)
                yield from self._iter_all_files(child, (*ancestors, resolved_path))
            else:
                yield _create_match(directory, resolved_path, entry)

    def _list_entries(self, directory: Location) -> list[Entry]:
        """List `directory`. Raises InputError if its files alone are not a complete dataset."""
        entries = self._prefetched_entries.get(directory.path) or directory.list_entries()
        names = {entry.name for entry in entries}
        if "" in names:
            raise InputError(
                f"{directory.name} has keys that contain '//', which cannot be read. "
                "Rename those keys with single slashes."
            )
        if UNFINISHED_MARKER_NAME in names:
            raise InputError(
                f"{directory.name} is a dataset that was never finished. Wait for the run that "
                "writes it, or delete the directory and write it again."
            )
        if "metadata" in names or not names.isdisjoint(_TABLE_LOGS):
            _reject_managed_table(directory.get_child("data") if "metadata" in names else directory)
        self.entries_by_directory[directory] = entries
        return entries


def _select_hugging_face_data(directory: Location, entries: list[Entry]) -> list[Entry]:
    """Return the data files of a saved Hugging Face dataset, or else the other `entries`.

    Such a directory also holds metadata, and the cached results of transformations.
    """
    names = {entry.name for entry in entries}
    if not names >= _HUGGING_FACE_METADATA:
        return [entry for entry in entries if entry.name != _HUGGING_FACE_SPLIT_LIST]
    state = directory.get_child(_HUGGING_FACE_STATE)
    try:
        data_names = {
            file_entry["filename"] for file_entry in json.loads(state.read_bytes())["_data_files"]
        }
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{state.name} does not list the data files: {error}") from None
    if missing_names := data_names - names:
        raise InputError(
            f"{state.name} lists {len(missing_names):,} missing file(s), such as "
            f"{min(missing_names)}. Save the dataset again."
        )
    return [entry for entry in entries if entry.name in data_names]


def _create_match(directory: Location, resolved_path: str, entry: Entry) -> _Match:
    file = directory.get_child(entry.name)
    return file, file.resolve_path() if entry.is_link else f"{resolved_path}/{entry.name}"


def _is_hidden(name: str) -> bool:
    """Return whether `name` is Spark or Hadoop metadata. `_key=value` is not."""
    if name[0] == "_":
        return "=" not in name
    return name[0] == "." or name.endswith((".crc", "_$folder$"))


def _find_dataset_root(directory: Location) -> Location:
    while "=" in directory.base_name:
        directory = directory.parent
    return directory


def _reject_managed_table(directory: Location) -> None:
    """Raise InputError if `directory` belongs to a Delta, Hudi or Iceberg table."""
    formats = []
    # Permission to read a file does not imply permission to list the directories around it.
    with directory.translate_errors(), suppress_access_denied():
        formats = [
            _TABLE_LOGS[log] for log in _TABLE_LOGS if directory.get_child(log).is_directory()
        ]
        metadata = directory.parent.get_child("metadata")
        has_metadata = directory.base_name == "data" and metadata.is_directory()
        if has_metadata and any(
            ".metadata.json" in entry.name for entry in metadata.list_entries()
        ):
            directory, formats = directory.parent, ["an Iceberg"]
    if not formats:
        return
    cause = (
        f"{directory.name} is {formats[0]} table. Its directory keeps deleted and replaced rows, "
        "which reading its files would count."
    )
    if formats != [_TABLE_LOGS["_delta_log"]]:
        raise InputError(f"{cause} Export the current version to Parquet files.")
    error = DeltaTableError(f"{cause} Pass that directory alone.")
    error.directory = directory
    raise error
