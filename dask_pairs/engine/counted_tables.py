"""The counted cells of a job, and how the tasks of later stages read them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from dask_pairs.counting.keyed_table import KeyedTable
from dask_pairs.engine.config import Strategy
from dask_pairs.engine.executors.base import Executor
from dask_pairs.engine.executors.tasks import TaskContext, TaskInput
from dask_pairs.engine.shuffle.reader import Shard, ShardRecords, create_shard_inputs
from dask_pairs.records.word_format import Words


class CellSource(Protocol):
    """Records for one task, with a stream for each table. A cell is never split between items."""

    def iter_records(self, context: TaskContext) -> Iterator[ShardRecords]: ...


class BlockSource(NamedTuple):
    streams: Sequence[Iterable[Words]]

    def iter_records(self, context: TaskContext) -> Iterator[ShardRecords]:
        for stream_index, blocks in enumerate(self.streams):
            yield from (ShardRecords(stream_index, block, False) for block in blocks)


@dataclass(frozen=True)
class CountedTables:
    """The tables of a job, and the executor that can read them."""

    strategy: Strategy
    executor: Executor
    keyed_tables: Sequence[KeyedTable]
    shards: Sequence[Shard]

    @property
    def record_bytes(self) -> int:
        return sum(shard.nbytes for shard in self.shards)

    def create_inputs(self, max_task_count: int | None = None) -> list[TaskInput[CellSource]]:
        """Divide all cells between tasks."""
        if self.keyed_tables:
            return [TaskInput(BlockSource(self.keyed_tables))]
        return create_summary_inputs(self.executor, self.shards, max_task_count)


def create_summary_inputs(
    executor: Executor, shards: Sequence[Shard], max_task_count: int | None = None
) -> list[TaskInput[CellSource]]:
    """Divide `shards` between tasks."""
    byte_count = sum(shard.nbytes for shard in shards)
    task_count = executor.get_task_count(byte_count, is_reduce=True)
    task_count = min(task_count, max_task_count or task_count)
    return [
        TaskInput(*shard_input) for shard_input in create_shard_inputs(executor, shards, task_count)
    ]
