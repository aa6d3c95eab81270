"""Transfers the cells of a table that fits in memory to the calling process."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

from dask_pairs.engine.config import MB
from dask_pairs.engine.counted_tables import CellSource, CountedTables
from dask_pairs.engine.executors.base import Executor
from dask_pairs.engine.executors.tasks import Reduction, TaskContext
from dask_pairs.engine.job import JobSpec, JobState, Stage, StepEstimate
from dask_pairs.engine.shuffle.base import MemoryBlock
from dask_pairs.errors import LimitError, OptionName
from dask_pairs.records.group_by import GroupedCells, group_records, split_into_buckets
from dask_pairs.records.serialization import count_weight_words
from dask_pairs.records.word_format import Words

# Each task may hold a table of the full size before it finds that the total is too large.
_MAX_TASK_COUNT = 4
_MEMORY_TO_TABLE_RATIO = 12
# The size of a table includes a word for each count, which a record of two words omits.
_MAX_SIZE_RATIO = 3 / 2


class CellCollector:
    """Holds one record for each cell of each table, until together they exceed `max_bytes`."""

    def __init__(self, table_count: int, max_bytes: int) -> None:
        self.tables: list[list[Words]] | None = (
            [[] for _ in range(table_count)] if max_bytes else None
        )
        self.nbytes, self._max_bytes = 0, max_bytes

    def add_cells(self, table_index: int, cells: GroupedCells) -> None:
        """Add `cells`, sized as by `KeyedTable.compute_record_bytes` so that strategies agree."""
        records = cells.to_records()
        self.nbytes += records.nbytes + 8 * (len(cells.counts) - count_weight_words(cells.counts))
        if self.nbytes > self._max_bytes:
            self.tables = None
        elif self.tables is not None:
            self.tables[table_index].append(records)

    @staticmethod
    def merge(collectors: Sequence[CellCollector]) -> CellCollector:
        merged_collector = CellCollector(0, collectors[0]._max_bytes)
        merged_collector.nbytes = sum(collector.nbytes for collector in collectors)
        parts = [collector.tables for collector in collectors if collector.tables is not None]
        if len(parts) < len(collectors) or merged_collector.nbytes > merged_collector._max_bytes:
            return CellCollector(0, 0)
        merged_collector.tables = [list(chain(*blocks)) for blocks in zip(*parts, strict=True)]
        return merged_collector


def get_fitting_cells(tables: CountedTables, max_bytes: int) -> Sequence[Iterable[Words]] | None:
    """Return the records of each table if they are known to fit without a pass over the shards."""
    if keyed_tables := tables.keyed_tables:
        min_bytes, max_possible_bytes = map(
            sum, zip(*(table.estimate_record_bytes() for table in keyed_tables), strict=True)
        )
        if min_bytes <= max_bytes < max_possible_bytes:
            min_bytes = sum(table.compute_record_bytes() for table in keyed_tables)
        return keyed_tables if min_bytes <= max_bytes else None
    shuffle_data = tables.shards[0].source.data
    # Repartitioned records are in several stores, and those in files are about to be deleted.
    is_in_memory = shuffle_data.nbytes == tables.record_bytes and not shuffle_data.file_paths
    if (
        not is_in_memory
        or shuffle_data.has_overflowed
        or _MAX_SIZE_RATIO * shuffle_data.nbytes > max_bytes
    ):
        return None
    return [
        [block.words for block in blocks if isinstance(block, MemoryBlock)]
        for blocks in shuffle_data.blocks
    ]


class CollectTableStage(Stage):
    """Builds the table without a summary. Raises LimitError if it does not fit in memory."""

    def run(self, state: JobState) -> None:
        executor, tables = state.executor, state.tables
        max_bytes = max(
            executor.budget.max_combined_bytes,
            min(
                executor.config.max_shard_limit,
                executor.memory_limit.headroom_bytes // _MEMORY_TO_TABLE_RATIO,
            ),
        )
        state.cells = get_fitting_cells(tables, max_bytes)
        if state.cells is None and not tables.keyed_tables:
            inputs = tables.create_inputs(_MAX_TASK_COUNT)
            state.cells = tables.executor.map_reduce(_CollectCells(max_bytes), inputs).tables
        if state.cells is None:
            raise LimitError(
                t"The table exceeds {max_bytes / MB:,.0f} MB, which is the maximum that can "
                t"be built within the memory limit. Write it to disk with evaluate and "
                t"{OptionName('save_table')}, or raise {OptionName('memory_limit')}."
            )

    def estimate_steps(self, job: JobSpec, executor: Executor) -> list[StepEstimate]:
        return [StepEstimate(_CollectCells.stage_name, _MAX_TASK_COUNT)]


@dataclass(frozen=True)
class _CollectCells(Reduction[CellSource, CellCollector]):
    stage_name = "Collecting"
    is_reusable = False
    max_bytes: int

    def map(self, context: TaskContext, value: CellSource) -> CellCollector:
        collector = CellCollector(1, self.max_bytes)
        for table_index, records, _ in value.iter_records(context):
            for bucket in split_into_buckets(records, 2, 2):
                collector.add_cells(table_index, group_records(bucket, 2))
            if collector.tables is None:
                break
        return collector

    def merge(self, context: TaskContext, results: Sequence[CellCollector]) -> CellCollector:
        return CellCollector.merge(results)
