"""The base of the member list, `.clstr` and `.uc` readers, with the columns `id` and `cluster`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from operator import methodcaller
from typing import NoReturn

import pyarrow as pa

from dask_pairs.errors import InputError
from dask_pairs.model.labels import LabelType
from dask_pairs.sources.base import (
    ColumnInfo,
    Dataset,
    InputSpec,
    ReadOptions,
    TaskScheduler,
    Values,
    map_over_files,
)
from dask_pairs.sources.lines.spans import Block, iter_line_blocks
from dask_pairs.sources.schema import create_missing_column_error
from dask_pairs.sources.text_partition import (
    RowError,
    TextPartition,
    format_encoding_error,
    format_row,
)
from dask_pairs.storage.filesystem import Location

_COLUMNS = ("id", "cluster")
_MAX_PARTITIONS_PER_FILE = 4096


@dataclass(frozen=True)
class ClusterFilePartition(TextPartition[str]):
    """Consecutive lines of a file. Each format implements `parse_blocks`."""

    has_numbered_clusters: bool = False
    """Whether clusters are numbered in order, rather than named by the file."""
    preceding_cluster_count: int = 0
    """The sum of `count_clusters` over all earlier partitions of the dataset."""
    separators: bytes = b""
    """The bytes at which a block may end inside a long line."""

    def read(self, *dependency_values: object) -> Iterator[Sequence[Values]]:
        with self.open_blocks() as reader:
            blocks = iter_line_blocks(reader, self.options.line_block_bytes, self.separators)
            for ids, clusters in self.parse_blocks(blocks):
                yield from self.create_batches({"id": ids, "cluster": clusters}, len(ids))

    def count_clusters(self) -> int:
        """Return how many cluster numbers this partition uses."""
        with self.open_blocks() as reader:
            blocks = iter_line_blocks(reader, self.options.line_block_bytes, self.separators)
            return sum(map(self.count_block_clusters, blocks))

    def parse_blocks(self, blocks: Iterator[Block]) -> Iterator[tuple[pa.Array, pa.Array]]:
        """Yield the ids and clusters of each of `blocks`. Raises RowError for an invalid line."""
        raise NotImplementedError

    def count_block_clusters(self, block: Block) -> int:
        """Return how many cluster numbers `block` uses, if `has_numbered_clusters`."""
        raise NotImplementedError


def create_partition[P: ClusterFilePartition](
    partition_type: type[P], spec: InputSpec, options: ReadOptions, file: Location
) -> P:
    """Return all of `file` as a partition. Raises MissingColumnError for an unknown column."""
    for column in spec.columns:
        if column.casefold() not in _COLUMNS:
            raise create_missing_column_error(column, file.name, _COLUMNS)
    sources = tuple(map(str.casefold, spec.columns))
    return partition_type(file, file.get_fingerprint(), sources, spec.encoding, options)


def sample_rows[P: ClusterFilePartition](partition: P) -> P | None:
    """Return `partition` with the mean size of its first rows, or None if it has no rows."""
    with partition.open_blocks() as reader:
        blocks = iter_line_blocks(reader, partition.options.sample_bytes, partition.separators)
        for ids, _ in partition.parse_blocks(blocks):
            if len(ids):
                return replace(partition, row_bytes=len(reader.text) / len(ids))
    return None


def create_dataset(
    partitions: list[ClusterFilePartition],
    spec: InputSpec,
    options: ReadOptions,
    scheduler: TaskScheduler,
) -> Dataset:
    """Return the dataset of `partitions`, one per file. Raises InputError for mixed numbering."""
    files = {partition.has_numbered_clusters: partition.file for partition in partitions}
    if len(files) > 1:
        raise InputError(
            f"The clusters of {files[False]} have names, but those of {files[True]} do not. Name "
            "all of them or none."
        )
    is_numbered = True in files
    columns = tuple(
        ColumnInfo(name, LabelType.INT)
        if is_numbered and name.casefold() == "cluster"
        else ColumnInfo(name, LabelType.TEXT, is_from_text=True)
        for name in spec.columns
    )
    return Dataset(columns, _number_clusters(partitions, scheduler) if is_numbered else partitions)


def raise_invalid_line(block: Block, offset: int, expected_syntax: str) -> NoReturn:
    """Raise RowError with the start of the line at `offset` and the `expected_syntax`."""
    line = block[offset:].tobytes().partition(b"\n")[0]
    if line.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise RowError(format_encoding_error(), offset)
    raise RowError(f"{format_row(line)} is invalid. Expected {expected_syntax}.", offset)


def _number_clusters(
    files: list[ClusterFilePartition], scheduler: TaskScheduler
) -> list[ClusterFilePartition]:
    """Split `files` into their final partitions, and number the clusters across those."""
    partition_bytes = files[0].options.numbered_partition_bytes
    partitions = [
        partition
        for file in files
        for partition in file.split_evenly(
            min(file.estimated_bytes // partition_bytes, _MAX_PARTITIONS_PER_FILE)
        )
    ]
    is_remote = files[0].file.is_remote
    counts = map_over_files(scheduler, methodcaller("count_clusters"), partitions[:-1], is_remote)
    return [
        replace(partition, preceding_cluster_count=count, is_splittable=False)
        for partition, count in zip(partitions, accumulate(counts, initial=0), strict=True)
    ]
