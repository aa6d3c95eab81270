"""Base classes that implement the common members of `Partition`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa

from dask_pairs.sources.base import BATCH_ROWS, Partition, Values
from dask_pairs.sources.hive import Constant
from dask_pairs.storage.filesystem import FileFingerprint, Location


@dataclass(frozen=True)
class FilePartition[Key]:
    """Rows of one file, whose format identifies a column by a `Key`."""

    file: Location
    fingerprint: FileFingerprint
    sources: tuple[Key | Constant, ...]
    """Each column's key in the file, or its value from a `key=value` directory."""

    @property
    def source_names(self) -> Sequence[str]:
        return (self.file.name,) * len(self.sources)

    @property
    def has_exact_row_count(self) -> bool:
        return False

    @property
    def dependencies(self) -> Sequence[object]:
        return ()

    def create_batches(
        self, arrays: Mapping[Key, pa.Array], row_count: int
    ) -> Iterator[Sequence[pa.Array]]:
        """Yield the columns of `sources` from `arrays`, in batches of at most BATCH_ROWS rows."""
        columns = [
            source.repeat(row_count) if isinstance(source, Constant) else arrays[source]
            for source in self.sources
        ]
        for start in range(0, row_count, BATCH_ROWS):
            yield [column.slice(start, BATCH_ROWS) for column in columns]


@dataclass(frozen=True)
class PartitionWrapper[Wrapped: Partition]:
    """Delegates to `partition` every member that a subclass does not override."""

    partition: Wrapped

    @property
    def source_names(self) -> Sequence[str]:
        return self.partition.source_names

    @property
    def row_count(self) -> int:
        return self.partition.row_count

    @property
    def has_exact_row_count(self) -> bool:
        return self.partition.has_exact_row_count

    @property
    def dependencies(self) -> Sequence[object]:
        return self.partition.dependencies

    def split(self, row_count: int) -> Sequence[Self]:
        return [replace(self, partition=child) for child in self.partition.split(row_count)]

    def read(self, *dependency_values: object) -> Iterator[Sequence[Values]]:
        return self.partition.read(*dependency_values)
