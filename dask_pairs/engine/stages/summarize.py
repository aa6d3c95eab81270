"""Summarizes the tables: by truth label first, and then by predicted label."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dask_pairs.engine.config import Strategy
from dask_pairs.engine.counted_tables import CellSource, create_summary_inputs
from dask_pairs.engine.executors.base import Executor
from dask_pairs.engine.executors.tasks import Reduction, TaskContext
from dask_pairs.engine.job import JobSpec, JobState, Stage, StepEstimate
from dask_pairs.engine.shuffle.base import PartitionSpec, ShuffleData
from dask_pairs.engine.shuffle.coordinator import create_cluster_spec, fit_cluster_shards
from dask_pairs.engine.shuffle.writer import ShuffleWriter
from dask_pairs.engine.stages.collect_table import CellCollector, get_fitting_cells
from dask_pairs.model.labels import get_label_sort_key
from dask_pairs.records.group_by import GroupedCells
from dask_pairs.records.skew import iter_cluster_groups
from dask_pairs.records.word_format import Words
from dask_pairs.summarizing.accumulator import SummarySpec, TableAccumulator
from dask_pairs.summarizing.overlaps import OverlapSearch
from dask_pairs.summarizing.passes import (
    SliceIndex,
    summarize_keyed_table,
    summarize_pred,
    summarize_truth,
)
from dask_pairs.summarizing.top_k import TopK


@dataclass(frozen=True)
class SummaryPasses:
    """The work of both passes on records. A subclass may accumulate more than the summary."""

    def create_accumulators(self, specs: Sequence[SummarySpec]) -> list[TableAccumulator]:
        return list(map(TableAccumulator, specs))

    def summarize_truth(
        self,
        cells: GroupedCells,
        is_partial: bool,
        slice_index: SliceIndex,
        accumulator: TableAccumulator,
    ) -> Iterator[Words]:
        return summarize_truth(cells, is_partial, slice_index, accumulator)

    def summarize_pred(
        self, records: Words, is_partial: bool, accumulator: TableAccumulator
    ) -> None:
        summarize_pred(records, is_partial, accumulator)


@dataclass(frozen=True)
class SummarizeStage(Stage):
    """Also selects the `explain` worst clusters, and keeps the tables if they are small."""

    explain: int
    passes: SummaryPasses = field(default_factory=SummaryPasses)

    def run(self, state: JobState) -> None:
        job, tables, executor = state.job, state.tables, state.tables.executor
        slice_labels = [*sorted(state.statistics.slice_labels, key=get_label_sort_key), None]
        item_count = int(job.rules.total_items or state.statistics.item_count)
        specs = [
            SummarySpec(table, slice_labels if table.by else [None], item_count, self.explain)
            for table in job.tables
        ]
        max_bytes = min(
            executor.budget.max_combined_bytes, executor.config.max_table_bytes * len(specs)
        )
        state.cells = get_fitting_cells(tables, max_bytes)
        if tables.strategy is Strategy.KEYED_TREE:
            state.accumulators = list(map(TableAccumulator, specs))
            for table, accumulator in zip(tables.keyed_tables, state.accumulators, strict=True):
                summarize_keyed_table(table, accumulator)
            return
        # Records overflow into the shuffle only if the tables are too large to keep.
        collect_bytes = max_bytes * (
            state.cells is None and tables.strategy is Strategy.RECORD_TREE
        )
        pred_spec = create_cluster_spec(executor, job.tables, tables.record_bytes)
        inputs = [
            task_input._replace(identity=(task_input.identity, pred_spec))
            for task_input in tables.create_inputs()
        ]
        truth_pass = _TruthPass(self.passes, specs, pred_spec, collect_bytes)
        truth_accumulators, collector, pred_records = executor.map_reduce(truth_pass, inputs)
        state.cells = state.cells or collector.tables
        inputs = create_summary_inputs(executor, fit_cluster_shards(executor, pred_records))
        state.accumulators = _merge_into(
            truth_accumulators, [executor.map_reduce(_PredPass(self.passes, specs), inputs)]
        )
        for accumulator in state.accumulators:
            for side in accumulator.sides:
                side.finalize_fragments()

    def estimate_steps(self, job: JobSpec, executor: Executor) -> list[StepEstimate]:
        task_count = executor.get_task_count(job.estimated_record_bytes, is_reduce=True)
        return [
            StepEstimate(_TruthPass.stage_name, task_count, job.max_shuffle_bytes),
            StepEstimate(_PredPass.stage_name, task_count),
        ]


class ExplainStage(Stage):
    """Finds the largest overlaps of the worst clusters."""

    def run(self, state: JobState) -> None:
        search = _FindOverlaps(list(map(OverlapSearch, state.accumulators)))
        overlaps = state.tables.executor.map_reduce(search, state.tables.create_inputs())
        sides = (side for accumulator in state.accumulators for side in accumulator.sides)
        for side, side_overlaps in zip(sides, overlaps, strict=True):
            side.overlaps = side_overlaps

    def estimate_steps(self, job: JobSpec, executor: Executor) -> list[StepEstimate]:
        task_count = executor.get_task_count(job.estimated_record_bytes, is_reduce=True)
        return [StepEstimate(_FindOverlaps.stage_name, task_count)]


class _TruthPassResult(NamedTuple):
    accumulators: list[TableAccumulator]
    collector: CellCollector
    pred_records: ShuffleData


@dataclass(frozen=True)
class _TruthPass(Reduction[CellSource, _TruthPassResult]):
    stage_name = "Truth clusters"
    passes: SummaryPasses
    specs: Sequence[SummarySpec]
    pred_spec: PartitionSpec
    collect_bytes: int

    def map(self, context: TaskContext, value: CellSource) -> _TruthPassResult:
        accumulators, slice_indices = (
            self.passes.create_accumulators(self.specs),
            [*map(SliceIndex, self.specs)],
        )
        writer, collector = (
            ShuffleWriter(context, self.pred_spec),
            CellCollector(len(self.specs), self.collect_bytes),
        )
        for index, records, is_partial in value.iter_records(context):
            field_count = self.specs[index].table.field_count
            for cells, has_fragments in iter_cluster_groups(records, field_count, is_partial):
                for block in self.passes.summarize_truth(
                    cells, has_fragments, slice_indices[index], accumulators[index]
                ):
                    writer.add_records(index, block)
                if collector.tables is not None:
                    collector.add_cells(index, cells)
        return _TruthPassResult(accumulators, collector, writer.close())

    def merge(self, context: TaskContext, results: Sequence[_TruthPassResult]) -> _TruthPassResult:
        accumulators, collectors, pred_records = zip(*results, strict=True)
        return _TruthPassResult(
            _merge_into(context.acquire_input(accumulators[0]), accumulators[1:]),
            CellCollector.merge(collectors),
            ShuffleData.concatenate(pred_records),
        )


@dataclass(frozen=True)
class _PredPass(Reduction[CellSource, list[TableAccumulator]]):
    stage_name = "Predicted clusters"
    passes: SummaryPasses
    specs: Sequence[SummarySpec]

    def map(self, context: TaskContext, value: CellSource) -> list[TableAccumulator]:
        accumulators = self.passes.create_accumulators(self.specs)
        for index, records, is_partial in value.iter_records(context):
            self.passes.summarize_pred(records, is_partial, accumulators[index])
        return accumulators

    def merge(
        self, context: TaskContext, results: Sequence[list[TableAccumulator]]
    ) -> list[TableAccumulator]:
        return _merge_into(context.acquire_input(results[0]), results[1:])


@dataclass(frozen=True)
class _FindOverlaps(Reduction[CellSource, list[TopK]]):
    """The result has an entry for each side of each table."""

    stage_name = "Explaining"
    searches: Sequence[OverlapSearch]

    def map(self, context: TaskContext, value: CellSource) -> list[TopK]:
        overlaps = [search.create_overlaps() for search in self.searches]
        for index, records, _ in value.iter_records(context):
            self.searches[index].scan_records(records, overlaps[index])
        return [side for sides in overlaps for side in sides]

    def merge(self, context: TaskContext, results: Sequence[list[TopK]]) -> list[TopK]:
        return _merge_into(context.acquire_input(results[0]), results[1:])


def _merge_into[T: (TableAccumulator, TopK)](
    targets: list[T], source_lists: Sequence[Sequence[T]]
) -> list[T]:
    for sources in source_lists:
        for target, source in zip(targets, sources, strict=True):
            target.merge_from(source)
    return targets
