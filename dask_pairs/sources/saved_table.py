"""Validates saved tables against their manifests, and reads their flag columns."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dask_pairs.errors import InputError, OptionName
from dask_pairs.sources.base import FlaggedValues, Values
from dask_pairs.sources.parquet_partition import Footer, ParquetPartition
from dask_pairs.sources.partitions import PartitionWrapper
from dask_pairs.storage.filesystem import Location
from dask_pairs.storage.table_format import FLAG_COLUMN_SUFFIX, FORMAT_VERSION, MANIFEST_NAME

_RECOVERY_HINT = "Pass the complete directory as it was written, or save the table again."


def validate_saved_tables(footers: Sequence[Footer], has_count_column: bool) -> None:
    """Raise InputError if a saved table among `footers` is incomplete or read without counts."""
    if not any(footer.table_metadata for footer in footers):
        return
    footers_by_directory: dict[str, list[Footer]] = {}
    for footer in footers:
        footers_by_directory.setdefault(footer.partition.file.parent.name, []).append(footer)
    for directory_name, table_footers in footers_by_directory.items():
        if any(footer.table_metadata for footer in table_footers):
            _validate_manifest(table_footers[0].partition.file.parent, table_footers)
            if not has_count_column:
                raise InputError(
                    t"{directory_name} is a saved table, in which a row represents many items. "
                    t"Read it with {OptionName('count', 'count')}."
                )


def validate_exports(footers: Sequence[Footer]) -> None:
    """Raise InputError if `footers` mix saved errors with other files, as items would repeat."""
    exported_files = [footer.partition.file for footer in footers if footer.is_export]
    if 0 < len(exported_files) < sum(bool(footer.types) for footer in footers):
        raise InputError(
            t"The input includes {exported_files[0].parent.name}, which "
            t"{OptionName('save_errors')} or {OptionName('save_clusters')} wrote, together with "
            t"other files. Move that directory out of the input."
        )


def _validate_manifest(directory: Location, footers: Sequence[Footer]) -> None:
    manifest = directory.get_child(MANIFEST_NAME)
    with manifest.translate_errors():
        if not manifest.exists():
            raise InputError(
                f"{directory.name} contains parts of a saved table but no {MANIFEST_NAME}, so the "
                f"table may be unfinished. {_RECOVERY_HINT}"
            )
        table_id, row_counts = _parse_metadata(manifest.read_bytes(), manifest, "parts")
    missing_parts = dict(row_counts)
    for partition, _, metadata, *_ in footers:
        file = partition.file
        part_table_id = metadata and _parse_metadata(metadata, file, "marked")[0]
        expected_row_count = missing_parts.pop(file.base_name, None)
        if (part_table_id, partition.row_count) != (table_id, expected_row_count):
            raise InputError(
                f"{file.name} is not a part of the saved table in its directory. {_RECOVERY_HINT}"
            )
    if missing_parts:
        raise InputError(
            f"The saved table {directory.name} is missing {len(missing_parts):,} of its "
            f"{len(row_counts):,} parts, such as {next(iter(missing_parts))}. {_RECOVERY_HINT}"
        )


def _parse_metadata(text: bytes, file: Location, key: str) -> tuple[str, Any]:
    """Return the table id and the value of `key` from the JSON `text` of a manifest or part."""
    try:
        metadata = json.loads(text)
        if metadata["format"] <= FORMAT_VERSION:
            return metadata["table"], metadata[key]
    except ValueError, KeyError, TypeError:
        raise InputError(f"{file.name} is corrupt. {_RECOVERY_HINT}") from None
    raise InputError(
        f"{file.name} is from a table in format {metadata['format']}, which is newer than this "
        f"dask-pairs reads (format {FORMAT_VERSION}). Upgrade dask-pairs."
    )


@dataclass(frozen=True)
class FlaggedPartition(PartitionWrapper[ParquetPartition]):
    """Wraps a `partition` whose last columns are the flags of those at `flagged_indices`."""

    flagged_indices: tuple[int, ...]

    @property
    def source_names(self) -> Sequence[str]:
        return self.partition.source_names[: -len(self.flagged_indices)]

    def read(self, *dependency_values: object) -> Iterator[Sequence[Values]]:
        for batch in self.partition.read():
            columns: list[pa.Array] = list(batch)
            for index in reversed(self.flagged_indices):
                flags = cast(NDArray[np.uint8], np.from_dlpack(columns.pop()))
                columns[index] = FlaggedValues(columns[index], flags)
            yield columns


def add_flag_columns(
    partition: ParquetPartition, table_metadata: bytes | None, columns: Sequence[str]
) -> ParquetPartition | FlaggedPartition:
    """Return `partition` with the flags of those `columns` that `table_metadata` lists."""
    if not table_metadata:
        return partition
    _, flagged_columns = _parse_metadata(table_metadata, partition.file, "marked")
    indices = tuple(index for index, column in enumerate(columns) if column in flagged_columns)
    if not indices:
        return partition
    flag_paths = tuple((columns[index] + FLAG_COLUMN_SUFFIX,) for index in indices)
    return FlaggedPartition(replace(partition, sources=partition.sources + flag_paths), indices)
