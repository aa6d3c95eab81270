"""Chooses how the counted cells reach the summary. The result is the same under each strategy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from dask_pairs.counting.keyed_table import KeyedTable
from dask_pairs.engine.config import Strategy
from dask_pairs.engine.counted_tables import BlockSource, CountedTables
from dask_pairs.engine.executors.base import Executor, logger
from dask_pairs.engine.executors.tasks import Reduction, TaskContext, TaskInput
from dask_pairs.engine.job import InputStatistics, JobSpec, JobState
from dask_pairs.engine.shuffle.base import MemoryBlock, PartitionSpec, ShuffleData
from dask_pairs.engine.shuffle.coordinator import create_cluster_spec, fit_cluster_shards
from dask_pairs.engine.shuffle.writer import ShuffleWriter
from dask_pairs.model.labels import LabelFlag
from dask_pairs.records.column import Column
from dask_pairs.records.serialization import serialize_records
from dask_pairs.records.word_format import Words
from dask_pairs.summarizing.cluster_statistics import SQUARE_OVERFLOW_SIZE


class PartialTables(NamedTuple):
    """The counts of a set of splits: a keyed table for each table of the job, or else records."""

    statistics: InputStatistics
    keyed_tables: Sequence[KeyedTable]
    records: ShuffleData | None

    @property
    def nbytes(self) -> int:
        """The size of the tables and blocks in memory."""
        blocks = (
            (block for stream in self.records.blocks for block in stream) if self.records else ()
        )
        record_bytes = sum(block.words.nbytes for block in blocks if isinstance(block, MemoryBlock))
        return record_bytes + sum(table.nbytes for table in self.keyed_tables)


def choose_strategy(tables: PartialTables, job: JobSpec) -> Strategy:
    """Return the cheapest strategy that can summarize the merged `tables`."""
    if tables.records is not None:
        return Strategy.SHUFFLE if tables.records.has_overflowed else Strategy.RECORD_TREE
    # A keyed table has no code for unlisted items, and its sums of squares have 64 bits.
    item_count = tables.statistics.item_count
    if tables.statistics.count_unlisted_items(job.rules) or item_count >= SQUARE_OVERFLOW_SIZE:
        return Strategy.RECORD_TREE
    return Strategy.KEYED_TREE


def prepare_tables(tables: PartialTables, job: JobSpec, executor: Executor) -> CountedTables:
    """Add the unlisted items to the merged `tables`, and convert them for their strategy."""
    strategy, statistics = choose_strategy(tables, job), tables.statistics
    logger.info("Summarizing with the strategy %s", strategy.name)
    if strategy is not Strategy.SHUFFLE:
        executor = executor.get_driver_executor()
    if strategy is Strategy.KEYED_TREE:
        return CountedTables(strategy, executor, tables.keyed_tables, ())
    parts, sources = [tables.records] if tables.records else [], []
    if tables.keyed_tables:
        sources.append(BlockSource(tables.keyed_tables))
    if item_count := statistics.count_unlisted_items(job.rules):
        singleton = Column(np.zeros(1, np.int32), None, np.array([LabelFlag.SINGLETON], np.uint8))
        blocks = list(serialize_records([singleton, singleton], np.array([item_count])))
        sources.append(BlockSource([blocks] * len(job.preds)))
    if sources:
        byte_count = sum(table.estimate_record_bytes()[0] for table in tables.keyed_tables)
        spec = parts[0].spec if parts else create_cluster_spec(executor, job.tables, byte_count)
        parts.append(
            executor.map_reduce(
                WriteRecords("Counting", spec, combine=True), [*map(TaskInput, sources)]
            )
        )
    shards = fit_cluster_shards(executor, ShuffleData.concatenate(parts) if parts[1:] else parts[0])
    return CountedTables(strategy, executor, (), shards)


def create_tables_from_blocks(
    executor: Executor, job: JobSpec, blocks: Sequence[Words]
) -> CountedTables:
    """Return the one table of `job`, from `blocks` of records in memory."""
    spec = create_cluster_spec(executor, job.tables, sum(block.nbytes for block in blocks))
    shuffle_data = executor.map_reduce(
        WriteRecords("Counting", spec, combine=True), [TaskInput(BlockSource([blocks]))]
    )
    return CountedTables(Strategy.SHUFFLE, executor, (), fit_cluster_shards(executor, shuffle_data))


def get_route(state: JobState) -> Literal["tree", "sharded"]:
    """Return "tree" if the table fits in memory. Unlike the strategy, this is deterministic."""
    return "sharded" if state.spilled_bytes or state.cells is None else "tree"


@dataclass(frozen=True)
class WriteRecords(Reduction[BlockSource, ShuffleData]):
    """Shuffles records that are in memory. `combine` aggregates equal records first."""

    is_reusable = False
    stage_name: str  # type: ignore[misc]
    spec: PartitionSpec
    combine: bool = False

    def map(self, context: TaskContext, value: BlockSource) -> ShuffleData:
        writer = ShuffleWriter(context, self.spec, combine=self.combine)
        for stream_index, records, _ in value.iter_records(context):
            writer.add_records(stream_index, records)
        return writer.close()

    def merge(self, context: TaskContext, results: Sequence[ShuffleData]) -> ShuffleData:
        return ShuffleData.concatenate(results)
