"""Scores all pairs of columns with one shuffle of whole rows for each column."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, combinations
from math import comb
from typing import NamedTuple

import numpy as np

from dask_pairs.engine.config import Strategy
from dask_pairs.engine.counted_tables import CountedTables
from dask_pairs.engine.executors.base import Executor
from dask_pairs.engine.executors.tasks import Reduction, TaskContext
from dask_pairs.engine.job import (
    ColumnKey,
    ColumnSpec,
    InputSplit,
    InputStatistics,
    JobSpec,
    JobState,
)
from dask_pairs.engine.shuffle.base import PartitionSpec, ShuffleData
from dask_pairs.engine.shuffle.coordinator import create_partition_spec
from dask_pairs.engine.shuffle.reader import ShardGroup, ShardSet, create_shard_inputs
from dask_pairs.engine.shuffle.writer import ShuffleWriter
from dask_pairs.engine.stages.scan import DatasetSplit
from dask_pairs.model.labels import LabelFlag
from dask_pairs.records.column import Column
from dask_pairs.records.serialization import parse_records, serialize_records
from dask_pairs.records.word_format import Words
from dask_pairs.summarizing.accumulator import ResultFields
from dask_pairs.summarizing.cluster_statistics import SQUARE_OVERFLOW_SIZE
from dask_pairs.summarizing.row_passes import RowPassAccumulator, create_summaries, get_mask_count


class RowPassUnavailable(Exception):
    """The input has flagged labels, too many items, or a cluster that exceeds a shard."""


@dataclass(frozen=True)
class RowPasses:
    """A record has the label of each column, and then the mask fields of `row_passes`."""

    job: JobSpec
    dataset: DatasetSplit

    @cached_property
    def columns(self) -> list[ColumnSpec]:
        return list({spec.key: spec for pair in self.job.column_pairs for spec in pair}.values())

    @property
    def row_bytes(self) -> int:
        """The estimated size of a record."""
        label_bytes = sum(spec.label_bytes for spec in self.columns)
        return label_bytes + 8 * get_mask_count(len(self.columns))

    def keeps_rows(self, executor: Executor) -> bool:
        """Return whether the rows are expected to fit in the memory for tables."""
        return self.row_bytes * self.dataset.row_count <= executor.budget.max_combined_bytes

    def run(self, state: JobState) -> None:
        """Set the statistics and the results of `state`, or raise RowPassUnavailable."""
        job, executor, column_count = self.job, state.executor, len(self.columns)
        if job.rules.total_items is not None or len(job.preds) != comb(column_count, 2):
            raise RowPassUnavailable
        field_count = column_count + get_mask_count(column_count)
        byte_count = self.row_bytes * self.dataset.row_count
        spec = create_partition_spec(executor, [field_count], [1], byte_count)
        inputs = [
            split._replace(identity=(split.identity, spec))
            for split in self.dataset.create_inputs(executor, self.row_bytes)
        ]
        keys = [column.key for column in self.columns]
        records, row_count, item_count = executor.map_reduce(_ShuffleRows(keys, spec), inputs)
        keeps_rows = records.nbytes <= executor.budget.max_combined_bytes
        accumulators, kept_rows = [], []
        for index in range(column_count):
            shards = ShardSet(records, (index, records.spec)).list_shards()
            max_bytes = max(shard.nbytes for shard in shards)
            if max_bytes > executor.budget.max_shard_bytes or item_count >= SQUARE_OVERFLOW_SIZE:
                executor.release_files(records)
                raise RowPassUnavailable
            task_count = executor.get_task_count(records.nbytes, is_reduce=True)
            result = executor.map_reduce(
                _SummarizeRows(index, column_count, spec, keeps_rows and index == 0),
                create_shard_inputs(executor, shards, task_count),
            )
            executor.release_files(records)
            records = result.records
            accumulators.append(result.accumulator)
            kept_rows += result.kept_rows
        flag_pair_counts = [Counter({(LabelFlag.NONE, LabelFlag.NONE): item_count})]
        state.statistics = InputStatistics(flag_pair_counts * len(job.preds), row_count, item_count)
        state.tables = CountedTables(Strategy.SHUFFLE, executor, (), ())
        state.result_fields = [
            {None: ResultFields(summary=summary, splits=(), merges=())}
            for summary in create_summaries(accumulators)
        ]
        if keeps_rows:
            pairs = combinations(range(column_count), 2)
            state.cells = [_ProjectedRows(kept_rows, field_count, pair) for pair in pairs]


@dataclass(frozen=True)
class _ProjectedRows:
    """The records of one table, which are built from the shared rows when it is read."""

    blocks: Sequence[Words]
    field_count: int
    field_indexes: tuple[int, int]

    def __iter__(self) -> Iterator[Words]:
        for block in self.blocks:
            rows = parse_records(block, self.field_count)
            fields = map(rows.get_field, self.field_indexes)
            yield from serialize_records([*map(Column.from_record_fields, fields)], rows.weights)


type _ShuffledRows = tuple[ShuffleData, int, int]


@dataclass(frozen=True)
class _ShuffleRows(Reduction[InputSplit, _ShuffledRows]):
    """The result has the records, the row count and the item count."""

    stage_name = "Sharding rows"
    keys: Sequence[ColumnKey]
    spec: PartitionSpec

    def map(self, context: TaskContext, value: InputSplit) -> _ShuffledRows:
        writer, row_count, item_count = ShuffleWriter(context, self.spec), 0, 0
        for batch in value.iter_batches(context):
            columns = [batch.columns[key] for key in self.keys]
            if any(column.flags is not None and column.flags.any() for column in columns):
                raise RowPassUnavailable
            masks = [Column(np.zeros(len(columns[0].values), np.int64))]
            columns += masks * get_mask_count(len(self.keys))
            for records in serialize_records(columns, batch.weights):
                writer.add_records(0, records)
            row_count, item_count = row_count + batch.row_count, item_count + batch.item_count
        return writer.close(), row_count, item_count

    def merge(self, context: TaskContext, results: Sequence[_ShuffledRows]) -> _ShuffledRows:
        records, row_counts, item_counts = zip(*results, strict=True)
        return ShuffleData.concatenate(records), sum(row_counts), sum(item_counts)


class _PassResult(NamedTuple):
    accumulator: RowPassAccumulator
    records: ShuffleData
    """For the next pass."""
    kept_rows: list[Words]


@dataclass(frozen=True)
class _SummarizeRows(Reduction[ShardGroup, _PassResult]):
    column_index: int
    column_count: int
    spec: PartitionSpec
    keeps_rows: bool

    @property
    def stage_name(self) -> str:  # type: ignore[override]
        return f"Clusters of column {self.column_index + 1}"

    def map(self, context: TaskContext, value: ShardGroup) -> _PassResult:
        accumulator = RowPassAccumulator(self.column_index, self.column_count)
        writer, kept_rows = ShuffleWriter(context, self.spec), []
        for _, records, _ in value.iter_records(context):
            if not len(records):
                continue
            if self.keeps_rows:
                kept_rows.append(records)
            next_blocks = accumulator.add_records(records)
            if self.column_index + 1 < self.column_count:
                for block in next_blocks:
                    writer.add_records(0, block)
        return _PassResult(accumulator, writer.close(), kept_rows)

    def merge(self, context: TaskContext, results: Sequence[_PassResult]) -> _PassResult:
        accumulator = RowPassAccumulator(self.column_index, self.column_count)
        for result in results:
            accumulator.merge_from(result.accumulator)
        return _PassResult(
            accumulator,
            ShuffleData.concatenate([result.records for result in results]),
            list(chain.from_iterable(result.kept_rows for result in results)),
        )
