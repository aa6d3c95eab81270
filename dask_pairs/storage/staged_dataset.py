"""Writes a directory of files: tasks stage its parts, and the client commits all or none."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from os import PathLike
from typing import ClassVar, NamedTuple
from uuid import uuid4

import pyarrow as pa

from dask_pairs.errors import InputError, OptionName
from dask_pairs.storage.filesystem import Location, parse_location

# This file exists until the commit, and contains the dataset's id.
UNFINISHED_MARKER_NAME = "_dask_pairs_unfinished"
EXPORT_METADATA_KEY = b"dask_pairs.export"

_STAGING_DIRECTORY_NAME = "_temporary"
_REMOVAL_ATTEMPT_COUNT = 3
_STAGED_FILE_PATTERN = re.compile(r".+(\.[0-9a-f]{32}){2}")


class StagedPart(NamedTuple):
    """A part that is written but not committed."""

    name: str
    attempt_id: str
    row_count: int


class StagedDataset:
    """The client calls `prepare`, tasks call `stage_part`, and the client calls `commit`.

    With `replace_unfinished`, `directory` may contain the files of an unfinished dataset, which
    `prepare` deletes. All methods except `abort` raise InputError if the file system fails, and
    errors name the option `option_name`, if there is one.
    """

    def __init__(
        self,
        directory: str | PathLike[str],
        option_name: str = "",
        *,
        replace_unfinished: bool = False,
    ) -> None:
        self._option = OptionName(option_name) if option_name else "the output path"
        self._directory = parse_location(directory)
        self._staging_directory = self._directory.get_child(_STAGING_DIRECTORY_NAME)
        self._marker_file = self._directory.get_child(UNFINISHED_MARKER_NAME)
        self._replace_unfinished = replace_unfinished
        self._dataset_id = uuid4().hex
        self._is_prepared = False
        self._directory_existed = False
        self._published_files: list[Location] = []

    def validate_directory(self) -> None:
        """Raise InputError if the directory is in use. Writes nothing."""
        self._list_replaced_files()

    def prepare(self) -> None:
        """Validate and create the directory, and mark the dataset as unfinished."""
        replaced_files = self._list_replaced_files()
        self._is_prepared = True
        with self._directory.translate_errors("write to"):
            for file in replaced_files:
                file.delete()
            self._staging_directory.create_directory()
            self._marker_file.write_bytes(self._dataset_id.encode())

    @contextmanager
    def stage_part(self, name: str, row_count: int) -> Iterator[tuple[StagedPart, pa.NativeFile]]:
        """Yield the part with the relative path `name`, and a new file for this attempt at it."""
        part = StagedPart(name, uuid4().hex, row_count)
        with self._directory.translate_errors("write to"):
            if not self._marker_file.exists():
                raise InputError(
                    t"A worker cannot access {self._directory.name}. Set "
                    t"{self._option} to a directory that all workers share."
                )
            with self._get_staged_file(part).open_output() as sink:
                yield part, sink

    def commit(self, parts: Iterable[StagedPart]) -> None:
        """Move one attempt of each of `parts` into the dataset, and mark that as finished."""
        parts_by_name = {part.name: part for part in sorted(parts)}
        with self._directory.translate_errors("write to"):
            for name, part in parts_by_name.items():
                target = self._reserve_file(name)
                if target.parent != self._directory:
                    target.parent.create_directory()
                self._get_staged_file(part).move(target)
            self._remove_staged_files()
            self._write_manifest({name: part.row_count for name, part in parts_by_name.items()})
            self._marker_file.delete()

    def abort(self) -> None:
        """Remove the files that this writer created, and any directories that become empty."""
        if not self._is_prepared:
            return
        subdirectories = {file.parent for file in self._published_files} - {self._directory}
        steps = [file.delete for file in (self._marker_file, *reversed(self._published_files))]
        # A task that is still running may stage a file during the removal.
        steps += [self._remove_staged_files] * _REMOVAL_ATTEMPT_COUNT
        steps += [directory.remove_if_empty for directory in subdirectories]
        steps += [] if self._directory_existed else [self._directory.remove_if_empty]
        for step in steps:
            # Errors are suppressed, so that they do not replace the error that caused the abort.
            with suppress(*self._directory.filesystem.error_types):
                step()
        self._is_prepared, self._published_files = False, []

    def _write_manifest(self, row_counts: Mapping[str, int]) -> None:
        """Write a manifest for the parts in `row_counts`, if the format has one."""

    def _is_dataset_file(self, file: Location) -> bool:
        """Return whether `file` is known to be one that an interrupted commit left."""
        return False

    def _list_replaced_files(self) -> list[Location]:
        """Return the files for `prepare` to delete. Raises InputError if there are others."""
        directory, staging_directory = self._directory, self._staging_directory
        with directory.translate_errors("write to"):
            is_directory = directory.is_directory()
            self._directory_existed = bool(is_directory)
            if is_directory is None or (is_directory and not directory.list_entries()):
                return []
            if is_directory and self._replace_unfinished and self._marker_file.exists():
                files = list({*directory.list_children()} - {self._marker_file, staging_directory})
                staged_files = (
                    staging_directory.list_children() if staging_directory.exists() else []
                )
                if all(map(self._is_dataset_file, files)) and all(
                    _STAGED_FILE_PATTERN.fullmatch(file.base_name) for file in staged_files
                ):
                    return files + staged_files
        raise InputError(
            t"{directory.name} {'is not empty' if is_directory else 'is a file'}. "
            t"Set {self._option} to a new or empty directory."
        )

    def _remove_staged_files(self) -> None:
        with suppress(FileNotFoundError):  # Object stores may drop a directory with its last file.
            for file in self._staging_directory.list_children():
                if self._dataset_id in file.base_name:
                    file.delete()
            self._staging_directory.remove_if_empty()

    def _reserve_file(self, name: str) -> Location:
        """Return the unused path `name` in the dataset, and register it for `abort` to remove."""
        file = self._directory.get_child(name)
        if file.exists():
            raise InputError(
                t"Another process created {file.name} during the job. "
                t"Set {self._option} to a directory that nothing else writes to."
            )
        self._published_files.append(file)
        return file

    def _get_staged_file(self, part: StagedPart) -> Location:
        name = f"{part.name.replace('/', '-')}.{self._dataset_id}.{part.attempt_id}"
        return self._staging_directory.get_child(name)


class DatasetWriter(StagedDataset):
    """Writes Parquet parts without a manifest, so that every tool reads the directory."""

    _METADATA_KEY: ClassVar[bytes] = EXPORT_METADATA_KEY
    """Marks a Parquet file as a part that this class wrote."""

    def write_table(self, name: str, table: pa.Table) -> StagedPart:
        """Stage `table` as the part `name`."""
        file_name = f"{name.removesuffix('.parquet')}.parquet"
        with self.stage_part(file_name, len(table)) as (part, sink):
            self._write_parquet(table, sink)
        return part

    def _write_parquet(self, table: pa.Table, sink: pa.NativeFile) -> None:
        import pyarrow.parquet as pq

        # Parts are in no order, so statistics would not prune, and most values are distinct.
        dictionary_names = [
            field.name for field in table.schema if pa.types.is_dictionary(field.type)
        ]
        with pq.ParquetWriter(
            sink,
            table.schema,
            use_dictionary=dictionary_names,
            write_statistics=False,
            store_schema=False,
            write_page_checksum=True,
        ) as writer:
            writer.add_key_value_metadata({self._METADATA_KEY: self._dataset_id.encode()})
            writer.write_table(table)

    def _is_dataset_file(self, file: Location) -> bool:
        import pyarrow.parquet as pq

        if file.path.endswith(".parquet") and not file.is_directory():
            with suppress(pa.ArrowInvalid), file.open() as source:
                return self._METADATA_KEY in (pq.read_metadata(source).metadata or {})
        return False
