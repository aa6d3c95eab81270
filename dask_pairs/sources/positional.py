"""Aligns two datasets by row number."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import ClassVar, Protocol, Self, runtime_checkable

from dask_pairs.errors import InputError, OptionName
from dask_pairs.sources.base import (
    BATCH_ROWS,
    Dataset,
    FlaggedValues,
    Partition,
    TaskScheduler,
    Values,
    get_row_count,
    read_partitions,
)
from dask_pairs.sources.partitions import PartitionWrapper

# The rows of text are counted in partitions of about this size, which cannot be split afterwards.
_COUNTED_PARTITION_ROWS = 1 << 20


@runtime_checkable
class _RowSkippingPartition(Protocol):
    def forbid_skipped_rows(self) -> Partition:
        """Return a partition that raises where it would skip a row that may be an item."""


def align_by_position(first: Dataset, second: Dataset, scheduler: TaskScheduler) -> Dataset:
    """Return the columns of both datasets, counting their rows where necessary.

    Raises InputError if the row counts differ.
    """
    first, second = _count_dataset_rows(first, scheduler), _count_dataset_rows(second, scheduler)
    if first.row_count != second.row_count:
        raise InputError(
            t"{first.name} has {first.row_count:,} rows but {second.name} has "
            t"{second.row_count:,}. To align them by position they must have the same length, and "
            t"in a text file of one column a blank line is a row, even at the end. If they have "
            t"ids, join them with {OptionName('on')}."
        )
    return zip_datasets(first, second)


def zip_datasets(first: Dataset, second: Dataset) -> Dataset:
    """Return the columns of two datasets whose exact row counts are equal."""
    rows = _ZippedPartition(
        *(_RowRange(side.partitions, 0, side.row_count) for side in (first, second))
    )
    return Dataset(
        first.columns + second.columns,
        rows.split(4 * BATCH_ROWS),
        f"{first.name} and {second.name}",
        first.file_count + second.file_count,
        first.reader_bytes + second.reader_bytes,
    )


def _split_partitions(partitions: Sequence[Partition], row_count: int) -> list[Partition]:
    children = (child for partition in partitions for child in partition.split(row_count))
    return [child for child in children if child.row_count]


@dataclass(frozen=True)
class _CountedPartition(PartitionWrapper[Partition]):
    """A partition whose estimated row count is replaced by the exact one."""

    exact_row_count: int

    has_exact_row_count: ClassVar[bool] = True

    @property
    def row_count(self) -> int:
        return self.exact_row_count

    def split(self, row_count: int) -> Sequence[Self]:
        return [self]


def _count_dataset_rows(dataset: Dataset, scheduler: TaskScheduler) -> Dataset:
    if all(partition.has_exact_row_count for partition in dataset.partitions):
        return dataset
    partitions = [
        partition.forbid_skipped_rows()
        if isinstance(partition, _RowSkippingPartition)
        else partition
        for partition in _split_partitions(dataset.partitions, _COUNTED_PARTITION_ROWS)
    ]
    if any(partition.dependencies for partition in partitions):
        import dask

        count_task = dask.delayed(_count_partition_rows)
        row_counts: Sequence[int] = scheduler.compute_collections(
            *(
                count_task(dask.delayed(partition, traverse=False), *partition.dependencies)
                for partition in partitions
            )
        )
    else:
        row_counts = scheduler.map_items(_count_partition_rows, partitions)
    return replace(
        dataset, partitions=[*map(_CountedPartition, partitions, row_counts, strict=True)]
    )


def _count_partition_rows(partition: Partition, *dependency_values: object) -> int:
    return sum(map(get_row_count, partition.read(*dependency_values)))


def _slice_batch(batch: Sequence[Values], row_slice: slice) -> list[Values]:
    return [
        FlaggedValues(values.values[row_slice], values.flags[row_slice])
        if isinstance(values, FlaggedValues)
        else values[row_slice]
        for values in batch
    ]


@dataclass(frozen=True)
class _RowRange:
    """The `row_count` rows of one side's `partitions` that follow the first `skip_row_count`."""

    partitions: Sequence[Partition]
    skip_row_count: int
    row_count: int

    @cached_property
    def offsets(self) -> list[int]:
        """The row of this range at which each partition starts, and at which the last ends."""
        row_counts = (partition.row_count for partition in self.partitions)
        return list(accumulate(row_counts, initial=-self.skip_row_count))

    @property
    def source_names(self) -> list[str]:
        names = zip(self.partitions[0].source_names, self.partitions[-1].source_names, strict=True)
        return [
            first_name if first_name == last_name else f"the files from {first_name} to {last_name}"
            for first_name, last_name in names
        ]

    @property
    def dependencies(self) -> list[object]:
        return [delayed for partition in self.partitions for delayed in partition.dependencies]

    def select_rows(self, start: int, stop: int) -> _RowRange:
        first, end = bisect_right(self.offsets, start) - 1, bisect_left(self.offsets, stop)
        return _RowRange(self.partitions[first:end], start - self.offsets[first], stop - start)

    def read(self, dependency_values: Sequence[object]) -> Iterator[Sequence[Values]]:
        start, stop = self.skip_row_count, self.skip_row_count + self.row_count
        for batch, row_count, _ in read_partitions(self.partitions, dependency_values):
            if start < row_count and stop > 0:
                yield _slice_batch(batch, slice(max(start, 0), stop))
            start, stop = start - row_count, stop - row_count
            # A partition that ends here is read to its end, which validates its row count.
            if stop <= 0 and self.offsets[-1] > self.row_count:
                return


@dataclass(frozen=True)
class _ZippedPartition:
    """The same rows of both sides."""

    first: _RowRange
    second: _RowRange

    has_exact_row_count: ClassVar[bool] = True

    @property
    def row_count(self) -> int:
        return self.first.row_count

    @property
    def source_names(self) -> Sequence[str]:
        return self.first.source_names + self.second.source_names

    @property
    def dependencies(self) -> Sequence[object]:
        return self.first.dependencies + self.second.dependencies

    def split(self, row_count: int) -> Sequence[_ZippedPartition]:
        """Split at the later of the sides' partition ends, so none is read more than twice."""
        sides = [
            replace(side, partitions=_split_partitions(side.partitions, row_count))
            for side in (self.first, self.second)
        ]
        partitions, start = [], 0
        while start < self.row_count:
            ends = (side.offsets[bisect_right(side.offsets, start)] for side in sides)
            stop = min(self.row_count, max(ends))
            partitions.append(_ZippedPartition(*(side.select_rows(start, stop) for side in sides)))
            start = stop
        return partitions

    def read(self, *dependency_values: object) -> Iterator[Sequence[Values]]:
        first_value_count = len(self.first.dependencies)
        second_batches = self.second.read(dependency_values[first_value_count:])
        second: Sequence[Values] = ()
        for first in self.first.read(dependency_values[:first_value_count]):
            while first:
                second = second or next(second_batches)
                row_count = min(get_row_count(first), get_row_count(second))
                yield _slice_batch([*first, *second], slice(row_count))
                first, second = _skip_rows(first, row_count), _skip_rows(second, row_count)
        next(second_batches, None)  # This validates the row count of its last partition.


def _skip_rows(batch: Sequence[Values], row_count: int) -> Sequence[Values]:
    """Return `batch` without its first `row_count` rows, or no columns if no row remains."""
    return _slice_batch(batch, slice(row_count, None)) if get_row_count(batch) > row_count else ()
