"""Visits the cells of tables cluster by cluster, for the stages that follow the summary."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, Protocol

from dask_pairs.counting.rules import apply_rules
from dask_pairs.engine.config import Strategy
from dask_pairs.engine.counted_tables import BlockSource, CellSource, create_summary_inputs
from dask_pairs.engine.executors.base import Executor
from dask_pairs.engine.executors.tasks import ListReduction, Reduction, TaskContext, TaskInput
from dask_pairs.engine.job import Batch, ColumnSpec, JobSpec, JobState
from dask_pairs.engine.shuffle.base import PartitionSpec, ShuffleData
from dask_pairs.engine.shuffle.coordinator import create_cluster_spec, fit_cluster_shards
from dask_pairs.engine.shuffle.reader import Shard
from dask_pairs.engine.shuffle.writer import ShuffleWriter
from dask_pairs.engine.strategy import WriteRecords
from dask_pairs.records.column import Column
from dask_pairs.records.group_by import GroupedCells
from dask_pairs.records.serialization import serialize_fields
from dask_pairs.records.skew import iter_cluster_groups
from dask_pairs.records.word_format import Words


class CellVisitor[R](Protocol):
    """The state of one task of a pass."""

    def visit_cells(self, index: int, cells: GroupedCells, is_partial: bool) -> Iterator[Words]:
        """Process a group of clusters of table `index`, and yield the records for the next pass."""

    def close(self) -> R: ...


class PassResult[R](NamedTuple):
    task_results: list[R]
    records: ShuffleData


@dataclass(frozen=True)
class ClusterPass[R](Reduction[tuple[int, CellSource], PassResult[R]]):
    """Gives each task a visitor, and shuffles what it yields by `output_spec`.

    `output_spec` has a stream for each table to visit. Later tables are skipped.
    """

    is_reusable = False  # A visitor may stage parts, which a failed run removes.
    stage_name: str  # type: ignore[misc]
    create_visitor: Callable[[TaskContext, int], CellVisitor[R]]
    """Takes the context and the index of the task."""
    output_spec: PartitionSpec
    has_repeated_cells: bool

    def run(self, executor: Executor, shards: Sequence[Shard]) -> PassResult[R]:
        return executor.map_reduce(self, add_task_indexes(create_summary_inputs(executor, shards)))

    def run_on_records(self, executor: Executor, shuffle_data: ShuffleData) -> PassResult[R]:
        """Run on `shuffle_data` (with a spec from `create_cluster_spec`), and free its files."""
        shards = fit_cluster_shards(executor, shuffle_data)
        result = self.run(executor, shards)
        for source in {shard.source for shard in shards}:
            executor.release_files(source.data)
        return result

    def map(self, context: TaskContext, value: tuple[int, CellSource]) -> PassResult[R]:
        (task_index, source), field_counts = value, self.output_spec.field_counts
        visitor = self.create_visitor(context, task_index)
        writer = ShuffleWriter(context, self.output_spec)
        for index, records, is_partial in source.iter_records(context):
            if index >= len(field_counts):
                continue
            for cells, has_fragments in iter_cluster_groups(
                records, field_counts[index], is_partial, self.has_repeated_cells
            ):
                for block in visitor.visit_cells(index, cells, has_fragments):
                    writer.add_records(index, block)
        return PassResult([visitor.close()], writer.close())

    def merge(self, context: TaskContext, results: Sequence[PassResult[R]]) -> PassResult[R]:
        return PassResult(
            list(chain.from_iterable(result.task_results for result in results)),
            ShuffleData.concatenate([result.records for result in results]),
        )


def add_task_indexes[I](inputs: Iterable[TaskInput[I]]) -> list[TaskInput[tuple[int, I]]]:
    """Pair each value with the index of its task, for a reduction that is not reusable."""
    return [
        TaskInput(
            (index, task_input.value), None, task_input.progress_weight, task_input.dependencies
        )
        for index, task_input in enumerate(inputs)
    ]


def transpose_cells(cells: GroupedCells, weights: Words) -> Iterator[Words]:
    """Return a record for each of `cells`, with its two labels swapped."""
    *slice_keys, labels = (key.take(cells.clusters) for key in cells.keys)
    return serialize_fields([*slice_keys, cells.last_fields, labels], weights)


def resolve_rows(
    job: JobSpec, pred_spec: ColumnSpec, batch: Batch
) -> tuple[Column, Column, Words | None]:
    """Return the labels and counts of `batch` as they were counted. A dropped row has count 0."""
    truth, pred = batch.columns[job.truth.key], batch.columns[pred_spec.key]
    if truth.flags is None and pred.flags is None:
        return truth, pred, batch.weights
    return apply_rules(truth, pred, batch.weights, job.rules)[:3]


def get_truth_shards(state: JobState) -> Sequence[Shard]:
    """Return shards that `state.executor` can read, with the first table as their first stream."""
    tables, executor = state.tables, state.executor
    if tables.shards and tables.executor is executor:
        return tables.shards
    if tables.strategy is Strategy.KEYED_TREE:
        source = BlockSource(tables.keyed_tables[:1])
        byte_count = tables.keyed_tables[0].estimate_record_bytes()[0]
    else:  # The records fit in the memory of this process.
        blocks = tables.executor.map_reduce(_CollectRecords(), tables.create_inputs())
        source, byte_count = BlockSource([blocks]), sum(block.nbytes for block in blocks)
    spec = create_cluster_spec(executor, state.job.tables[:1], byte_count)
    shuffle_data = executor.map_reduce(
        WriteRecords(_CollectRecords.stage_name, spec), [TaskInput(source)]
    )
    return fit_cluster_shards(executor, shuffle_data)


class _CollectRecords(ListReduction[CellSource, Words]):
    stage_name = "Sharding cells"
    is_reusable = False

    def map(self, context: TaskContext, value: CellSource) -> list[Words]:
        return [records for index, records, _ in value.iter_records(context) if index == 0]
