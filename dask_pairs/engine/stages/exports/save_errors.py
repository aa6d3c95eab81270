"""Writes a row for each item whose two clusters differ as sets.

Whether they differ is a property of the item's cell. Two passes over the cells find the error
cells, and a hash join matches the items with them. Only the cells of a shard are held in memory,
and they are distinct, so no key is heavy. Few error cells are broadcast, and no item is shuffled.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dask_pairs.engine.executors.base import Executor
from dask_pairs.engine.executors.tasks import ListReduction, Reduction, TaskContext, TaskInput
from dask_pairs.engine.job import ColumnSpec, InputSplit, JobSpec, JobState, Stage, StepEstimate
from dask_pairs.engine.shuffle.base import PartitionSpec, ShuffleData
from dask_pairs.engine.shuffle.coordinator import create_cluster_spec, create_partition_spec
from dask_pairs.engine.shuffle.reader import (
    Shard,
    ShardGroup,
    ShardSet,
    create_shard_inputs,
    iter_segments,
)
from dask_pairs.engine.shuffle.writer import ShuffleWriter
from dask_pairs.engine.stages.cluster_passes import (
    ClusterPass,
    add_task_indexes,
    get_truth_shards,
    resolve_rows,
    transpose_cells,
)
from dask_pairs.engine.stages.exports.parquet_parts import (
    PartBuffer,
    convert_fields,
    convert_numbers,
)
from dask_pairs.model.labels import LabelType
from dask_pairs.records.cell_lookup import CellLookup
from dask_pairs.records.column import Column
from dask_pairs.records.group_by import GroupedCells
from dask_pairs.records.label_array import LabelArray
from dask_pairs.records.serialization import concatenate_blocks, parse_records, serialize_records
from dask_pairs.records.word_format import NO_WORDS, SINGLETON_WORD, Words
from dask_pairs.sources.base import ColumnRole
from dask_pairs.storage.staged_dataset import DatasetWriter, StagedPart

_SPLIT_STAGE_NAME, _MERGE_STAGE_NAME = "Finding splits", "Finding merges"
_ROW_COLUMN = ColumnSpec((ColumnRole.ID, 0), "row", LabelType.INT, {}, 8)
# The bits of a cell record's weight. A weight of 0 drops a record, and 1 takes no word.
_IS_SPLIT, _IS_MERGED = 1, 2
_IS_CELL, _HAS_SEVERAL_ITEMS = 4, 8
# The ratio of the size of a hash table of cells to that of their records.
_TABLE_FACTOR = 2
# The lookup prefetches, so shards may exceed the cache, which saves many small reads.
_SHARDS_PER_LIMIT = 4

# A split, and the index of its first row.
type _NumberedSplit = tuple[InputSplit, int]
# A group of shards of error cells, and the item records whose cells they may hold.
type _JoinInput = tuple[Sequence[Shard], Iterator[Words]]


@dataclass(frozen=True)
class SaveErrorsStage(Stage):
    """An item record has the fields truth, pred, `id_columns` or the row index, `kept_columns`."""

    job: JobSpec
    writer: DatasetWriter
    id_columns: Sequence[ColumnSpec]
    kept_columns: Sequence[ColumnSpec]

    @property
    def columns(self) -> list[ColumnSpec]:
        ids = self.id_columns or [_ROW_COLUMN]
        return [self.job.truth, self.job.preds[0], *ids, *self.kept_columns]

    def run(self, state: JobState) -> None:
        cells = self._find_error_cells(state)
        parts = self._join_items(state, cells) if cells.nbytes else []
        if not parts:  # Readers need a file for the schema.
            columns = self.create_columns(parse_records(NO_WORDS, len(self.columns))[:2], NO_WORDS)
            parts = [self.writer.write_table("empty", pa.table(columns))]
        state.saved_parts[self.writer] = parts

    def estimate_steps(self, job: JobSpec, executor: Executor) -> list[StepEstimate]:
        task_count = executor.get_task_count(job.estimated_record_bytes, is_reduce=True)
        item_bytes = self._estimate_item_bytes(job.estimated_row_count)
        return [
            StepEstimate(_SPLIT_STAGE_NAME, task_count, job.max_shuffle_bytes),
            StepEstimate(_MERGE_STAGE_NAME, task_count, job.max_shuffle_bytes),
            StepEstimate(_ShuffleItems.stage_name, executor.get_task_count(item_bytes), item_bytes),
            StepEstimate(
                _WriteErrors.stage_name, executor.get_task_count(item_bytes, is_reduce=True)
            ),
        ]

    def iter_item_records(self, context: TaskContext, value: _NumberedSplit) -> Iterator[Words]:
        """Yield a record for each row of a split that is scored."""
        split, first_row = value
        for batch in split.iter_batches(context):
            truth, pred, counts = resolve_rows(self.job, self.job.preds[0], batch)
            specs = *self.id_columns, *self.kept_columns
            columns = [truth, pred, *(batch.columns[spec.key] for spec in specs)]
            weights = None if counts is None else np.minimum(counts, 1)
            if len(truth.values) < batch.row_count:  # Runs of equal rows were collapsed.
                rows = np.arange(len(truth.values)).repeat(np.asarray(batch.weights))
                columns = [column.take(rows) for column in columns]
                weights = np.asarray(weights).take(rows)
            if not self.id_columns:
                columns.insert(2, Column(np.arange(first_row, first_row + batch.row_count)))
                first_row += batch.row_count
            yield from serialize_records(columns, weights)

    def create_columns(self, items: tuple[Words, Words], flags: Words) -> dict[str, pa.Array]:
        """Convert `items`, which are words and the offsets of their fields, to output columns."""
        (words, starts), columns = items, self.columns
        truth, pred, *other_arrays = (
            convert_fields(LabelArray(words, offsets), spec)
            for offsets, spec in zip(starts, columns, strict=True)
        )
        named_arrays = [
            (spec.name, array) for spec, array in zip(columns[2:], other_arrays, strict=True)
        ]
        id_count = len(self.id_columns) or 1
        return {
            **dict(named_arrays[:id_count]),
            "truth": truth,
            "pred": pred,
            "is_split": convert_numbers(flags & _IS_SPLIT != 0),
            "is_merged": convert_numbers(flags & _IS_MERGED != 0),
            **dict(named_arrays[id_count:]),
        }

    def _estimate_item_bytes(self, row_count: int) -> int:
        return row_count * sum(spec.label_bytes for spec in self.columns)

    def _find_error_cells(self, state: JobState) -> ShuffleData:
        """Return the error cells, partitioned for the join with the items."""
        executor, shards = state.executor, get_truth_shards(state)
        cell_bytes = sum(shard.nbytes for shard in shards)
        spec = create_cluster_spec(executor, self.job.tables[:1], cell_bytes)
        split_pass = ClusterPass(_SPLIT_STAGE_NAME, _SplitFinder, spec, has_repeated_cells=True)
        records = split_pass.run(executor, shards).records
        item_bytes = self._estimate_item_bytes(state.statistics.row_count)
        byte_count = max(item_bytes, _TABLE_FACTOR * records.nbytes)
        spec = create_partition_spec(executor, [2], [2], byte_count)
        shard_count = max(
            _SHARDS_PER_LIMIT * byte_count // executor.budget.max_shard_bytes + 1,
            2 * executor.get_task_count(byte_count, is_reduce=True),
        )
        spec = spec._replace(shard_count=min(spec.shard_count, shard_count))
        merge_pass = ClusterPass(_MERGE_STAGE_NAME, _MergeFinder, spec, has_repeated_cells=False)
        return merge_pass.run_on_records(executor, records).records

    def _join_items(self, state: JobState, cells: ShuffleData) -> list[StagedPart]:
        executor, cell_shards = state.executor, ShardSet(cells, cells.spec).list_shards()
        first_rows = accumulate(state.statistics.split_row_counts[:-1], initial=0)
        splits = [
            TaskInput((split, first_row), identity, weight, dependencies)
            for (split, identity, weight, dependencies), first_row in zip(
                state.splits, first_rows, strict=True
            )
        ]
        if _TABLE_FACTOR * cells.nbytes <= executor.budget.max_shard_bytes:
            broadcast = _WriteBroadcastErrors(self, cell_shards)
            return executor.map_reduce(broadcast, add_task_indexes(splits))
        spec = cells.spec._replace(field_counts=(len(self.columns),))
        splits = [split._replace(identity=(split.identity, spec)) for split in splits]
        items = executor.map_reduce(_ShuffleItems(self, spec), splits)
        task_count = executor.get_task_count(items.nbytes, is_reduce=True)
        groups = create_shard_inputs(executor, ShardSet(items, spec).list_shards(), task_count)
        parts = executor.map_reduce(
            _WriteShuffledErrors(self, cell_shards), add_task_indexes(groups)
        )
        for shuffle_data in items, cells:
            executor.release_files(shuffle_data)
        return parts


def _find_divided_cells(
    cells: GroupedCells, has_several_items: NDArray[np.bool_], is_partial: bool
) -> NDArray[np.bool_]:
    """Return whether the cluster of each cell overlaps several clusters of the other side."""
    (labels,), clusters, other_labels, _ = cells
    is_divided = (np.bincount(clusters) > 1) | is_partial
    is_divided[clusters[has_several_items & (other_labels.words == SINGLETON_WORD)]] = True
    return np.asarray(is_divided & (labels.words != SINGLETON_WORD)).take(clusters)


class _SplitFinder:
    """Yields every cell as (pred, truth)."""

    def __init__(self, context: TaskContext, task_index: int) -> None: ...

    def visit_cells(self, index: int, cells: GroupedCells, is_partial: bool) -> Iterator[Words]:
        has_several_items = cells.counts > 1
        is_split = _find_divided_cells(cells, has_several_items, is_partial)
        flags = _IS_CELL | _IS_SPLIT * is_split | _HAS_SEVERAL_ITEMS * has_several_items
        return transpose_cells(cells, flags)

    def close(self) -> None: ...


class _MergeFinder(_SplitFinder):
    """Yields the error cells as (truth, pred)."""

    def visit_cells(self, index: int, cells: GroupedCells, is_partial: bool) -> Iterator[Words]:
        is_merged = _find_divided_cells(cells, cells.counts & _HAS_SEVERAL_ITEMS != 0, is_partial)
        return transpose_cells(cells, cells.counts & _IS_SPLIT | _IS_MERGED * is_merged)


@dataclass(frozen=True)
class _ShuffleItems(Reduction[_NumberedSplit, ShuffleData]):
    stage_name = "Sharding items"
    stage: SaveErrorsStage
    spec: PartitionSpec

    def map(self, context: TaskContext, value: _NumberedSplit) -> ShuffleData:
        writer = ShuffleWriter(context, self.spec)
        for records in self.stage.iter_item_records(context, value):
            writer.add_records(0, records)
        return writer.close()

    def merge(self, context: TaskContext, results: Sequence[ShuffleData]) -> ShuffleData:
        return ShuffleData.concatenate(results)


@dataclass(frozen=True)
class _WriteErrors[I](ListReduction[tuple[int, I], StagedPart]):
    """Probes the error cells with item records, and writes the matches."""

    stage_name = "Saving errors"
    is_reusable = False  # A failed run removes its staged parts.
    stage: SaveErrorsStage
    cell_shards: Sequence[Shard]

    @abstractmethod
    def iter_joins(self, context: TaskContext, value: I) -> Iterator[_JoinInput]:
        """Yield the build side and the probe side of each join of a task."""

    def map(self, context: TaskContext, value: tuple[int, I]) -> list[StagedPart]:
        (task_index, source), field_count = value, len(self.stage.columns)
        buffer = PartBuffer(self.stage.writer, f"{task_index:05}", context.budget.max_shard_bytes)
        for cell_shards, blocks in self.iter_joins(context, source):
            lookup = CellLookup(concatenate_blocks([*_iter_blocks(context, cell_shards)]))
            for block in blocks:
                offset = 0
                while offset < len(block):
                    offset, starts, flags = lookup.match_records(block, offset, field_count)
                    buffer.add_rows(self.stage.create_columns((block, starts), flags))
        return buffer.close()


class _WriteBroadcastErrors(_WriteErrors[_NumberedSplit]):
    def iter_joins(self, context: TaskContext, value: _NumberedSplit) -> Iterator[_JoinInput]:
        yield self.cell_shards, self.stage.iter_item_records(context, value)


class _WriteShuffledErrors(_WriteErrors[ShardGroup]):
    def iter_joins(self, context: TaskContext, value: ShardGroup) -> Iterator[_JoinInput]:
        for index, shard in enumerate(value.shards):
            context.report_progress(index / len(value.shards))
            if not (cell_shard := self.cell_shards[shard.shard_index]).nbytes:
                continue
            if shard.nbytes <= context.budget.max_shard_bytes:
                yield [cell_shard], _iter_blocks(context, [shard])
            else:
                yield [cell_shard], iter_segments(context, shard, 0, slice(None))


def _iter_blocks(context: TaskContext, shards: Sequence[Shard]) -> Iterator[Words]:
    """Yield the records of `shards`, which are only a part of the task's progress."""
    context = replace(context, report_progress=lambda fraction: None)
    return (shard_records.records for shard_records in ShardGroup(shards).iter_records(context))
