"""Selects the reader for an input. Register a new file format in `FILE_FORMATS`."""

__lazy_modules__ = [
    "dask_pairs.sources.arrays.array_reader",
    "dask_pairs.sources.dataframes",
    "dask_pairs.sources.index_order",
]

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import NamedTuple, Protocol, cast

from dask_pairs.errors import InputError
from dask_pairs.sources.arrays.array_likes import detect_library
from dask_pairs.sources.arrays.array_reader import open_non_dask_arrays
from dask_pairs.sources.base import Dataset, InputSpec, ReadOptions, TaskScheduler, map_over_files
from dask_pairs.sources.dataframes import select_columns
from dask_pairs.sources.decompression import get_codec
from dask_pairs.sources.index_order import validate_pandas_indexes
from dask_pairs.sources.schema import MissingColumnError
from dask_pairs.storage.discovery import (
    DeltaTableError,
    format_paths,
    is_delta_root,
    is_path,
    list_files,
    list_zarr_stores,
)
from dask_pairs.storage.filesystem import Location

_MAGIC_BYTE_COUNT = 8


class FileReader[Metadata](Protocol):
    """The functions of a file format's module."""

    def inspect_file(
        self, spec: InputSpec, options: ReadOptions, file: Location
    ) -> Metadata | None:
        """Return the picklable metadata of `file`, or None if it is empty. Runs in a task."""

    def create_dataset(
        self,
        metadata: list[Metadata],
        spec: InputSpec,
        options: ReadOptions,
        scheduler: TaskScheduler,
    ) -> Dataset:
        """Combine the `metadata` of all non-empty files. The caller sets the dataset's name."""


class FileFormat(NamedTuple):
    """A file format, detected by one of its `extensions` or else by its `magic` bytes."""

    title: str
    module: str
    """The name of the `FileReader` in this package, which is imported on first use."""
    extensions: tuple[str, ...] = ()
    magic: bytes | None = None
    """A regular expression for the first bytes of a file."""
    is_compressible: bool = False
    """Whether the extension of a compression codec may follow that of the format."""


_ARROW_EXTENSIONS = ".arrow", ".arrows", ".feather", ".ipc"
# A text file may start with the gene name PAR1, but no control character follows that.
_PARQUET_MAGIC = rb"PAR1(?![\t\r\n -~]{2})"
_JSON_EXTENSIONS = ".jsonl", ".ndjson", ".json"
FILE_FORMATS = {
    "parquet": FileFormat("Parquet", "parquet_lists", (".parquet", ".parq", ".pq"), _PARQUET_MAGIC),
    "arrow": FileFormat("Arrow IPC", "arrow_ipc", _ARROW_EXTENSIONS, rb"ARROW1\x00\x00|\xff{4}"),
    "h5ad": FileFormat("AnnData", "arrays.anndata_obs", (".h5ad",)),
    "jsonl": FileFormat("JSON Lines", "lines.json_lines", _JSON_EXTENSIONS, is_compressible=True),
    "clstr": FileFormat("a CD-HIT file", "lines.clstr", (".clstr",), is_compressible=True),
    "uc": FileFormat("a .uc file", "lines.uc", (".uc",), is_compressible=True),
    "members": FileFormat("a member list", "lines.members"),
    "csv": FileFormat("delimited text", "csv.csv_reader"),
}
_DEFAULT_FORMAT = "csv"


def open_dataset(
    spec: InputSpec, options: ReadOptions, scheduler: TaskScheduler, by_position: bool = False
) -> Dataset:
    """Open `spec.columns` of files or a table. For `by_position`, see `open_arrays`.

    Raises MissingColumnError if the input lacks a column, and InputError if it is invalid.
    """
    if is_path(spec.data) or isinstance(spec.data, list | tuple):
        return replace(_open_paths(spec, options, scheduler), name=format_paths(spec.data))
    if detect_library(spec.data) == "dask":
        from dask_pairs.sources.dask_collections import open_dask_dataframe

        return open_dask_dataframe(spec.data, spec.columns)
    dataset = open_arrays(select_columns(spec.data, spec.columns), scheduler, by_position)
    return replace(dataset, name=type(spec.data).__name__)


def open_arrays(
    arrays: Sequence[tuple[str, object]], scheduler: TaskScheduler, by_position: bool = False
) -> Dataset:
    """Open named `arrays` of one shape as the columns of a dataset, matching rows by position.

    Raises InputError if their indexes contradict that order, unless `by_position` is set.
    """
    if not by_position:
        validate_pandas_indexes(arrays)
    if any(detect_library(array) == "dask" for _, array in arrays):
        from dask_pairs.sources.dask_collections import open_collections

        return open_collections(arrays, scheduler, by_position)
    return open_non_dask_arrays(arrays)


def _open_paths(spec: InputSpec, options: ReadOptions, scheduler: TaskScheduler) -> Dataset:
    # Tasks must not receive the paths, which may have credentials.
    data, spec = spec.data, replace(spec, data=None)
    if stores := list_zarr_stores(data):
        from dask_pairs.sources.arrays import anndata_obs

        tables = [anndata_obs.inspect_zarr_store(spec, store) for store in stores]
        dataset = anndata_obs.create_dataset(tables, spec, options, scheduler)
        return replace(dataset, file_count=len(stores))
    try:
        files = list_files(data)
    except DeltaTableError as error:
        if not is_delta_root(data, error):
            raise
        from dask_pairs.sources.delta import open_delta_table

        return open_delta_table(error.directory, spec, options, scheduler)
    return _open_files(files, spec, options, scheduler)


def _open_files(
    files: list[Location], spec: InputSpec, options: ReadOptions, scheduler: TaskScheduler
) -> Dataset:
    inspect_file = partial(_inspect_file, spec, options)
    inspections = map_over_files(scheduler, inspect_file, files, files[0].is_remote)
    formats = {name: file for (name, _), file in zip(inspections, files, strict=True)}
    format_name, *other_formats = (name for name in FILE_FORMATS if name in formats)
    if other_formats:
        raise InputError(
            f"{formats[other_formats[0]].name} is not {FILE_FORMATS[format_name].title}, as "
            f"{formats[format_name].name} is. If it is not data, exclude it with a glob such as "
            f"*.{format_name}."
        )
    metadata = [outcome for _, outcome in inspections if outcome is not None]
    if errors := [outcome for outcome in metadata if isinstance(outcome, InputError)]:
        # A column that only some files lack is an inconsistency, not a missing column.
        if isinstance(errors[0], MissingColumnError) and len(errors) < len(metadata):
            raise InputError(t"{errors[0]}")
        raise errors[0]
    dataset = _load_reader(format_name).create_dataset(metadata, spec, options, scheduler)
    return replace(dataset, file_count=len(files))


def _inspect_file(spec: InputSpec, options: ReadOptions, file: Location) -> tuple[str, object]:
    """Return the format of `file`, and its metadata or error. Mixed formats are reported first."""
    format_name = spec.format or _detect_format(file)
    try:
        return format_name, _load_reader(format_name).inspect_file(spec, options, file)
    except InputError as error:
        return format_name, error


def _detect_format(file: Location) -> str:
    path = file.path.lower()
    stem = path.rpartition(".")[0] if get_codec(file) else path
    for name, file_format in FILE_FORMATS.items():
        if (stem if file_format.is_compressible else path).endswith(file_format.extensions):
            return name
    file.get_fingerprint()  # Rejects a pipe, where `open` would block.
    with file.translate_errors(), file.open() as source:
        prefix = source.read(_MAGIC_BYTE_COUNT)
    for name, file_format in FILE_FORMATS.items():
        if file_format.magic and re.match(file_format.magic, prefix):
            return name
    return _DEFAULT_FORMAT


def _load_reader(format_name: str) -> FileReader[object]:
    module = import_module(f"dask_pairs.sources.{FILE_FORMATS[format_name].module}")
    return cast("FileReader[object]", module)
