"""Summarizes the tables together with the sums for estimates and confidence intervals."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from dask_pairs.engine.executors.base import Executor, logger
from dask_pairs.engine.job import JobSpec, JobState, Stage, StepEstimate
from dask_pairs.engine.stages.sampled_truth import count_unsampled_items
from dask_pairs.engine.stages.summarize import SummarizeStage, SummaryPasses
from dask_pairs.model.intervals import IntervalData, SampleDesign
from dask_pairs.model.labels import Label
from dask_pairs.records.group_by import GroupedCells
from dask_pairs.records.word_format import Words
from dask_pairs.summarizing.accumulator import SummarySpec, TableAccumulator
from dask_pairs.summarizing.group_sums import GroupAccumulator
from dask_pairs.summarizing.inclusion_weights import estimate_draw_rate
from dask_pairs.summarizing.passes import SliceIndex


@dataclass(frozen=True)
class IntervalStage(Stage):
    """Replaces `SummarizeStage`, and also sets `state.intervals`, at the default confidence."""

    design: SampleDesign
    explain: int

    def run(self, state: JobState) -> None:
        state.intervals = [
            IntervalData(
                self.design,
                accumulator.to_group_sums(),
                count_unsampled_items(state.job, state.statistics, index),
                accumulator.unsampled_cell_count,
            )
            for index, accumulator in enumerate(self._summarize_tables(state))
        ]

    def estimate_steps(self, job: JobSpec, executor: Executor) -> list[StepEstimate]:
        return SummarizeStage(self.explain).estimate_steps(job, executor)

    def _summarize_tables(self, state: JobState) -> list[GroupAccumulator]:
        """Run the passes, and again if the sums need values that only a complete run gives.

        Those are the sizes of the clusters that span shards, and the draw rates.
        """
        executor = state.tables.executor
        known_sizes: list[dict[tuple[int, Label], int]] = [{} for _ in state.job.preds]
        draw_rates, original_salt = [0.0] * len(known_sizes), executor.task_id_salt
        try:
            while True:
                sorted_sizes = [sorted(map(repr, sizes.items())) for sizes in known_sizes]
                executor.task_id_salt = f"{original_salt} {sorted_sizes!a} {draw_rates}"
                passes = _IntervalPasses(self.design, known_sizes, draw_rates)
                SummarizeStage(self.explain, passes).run(state)
                accumulators = [
                    table_accumulator
                    for table_accumulator in state.accumulators
                    if isinstance(table_accumulator, GroupAccumulator)
                ]
                used_rates, draw_rates = draw_rates, self._estimate_draw_rates(state, accumulators)
                if draw_rates == used_rates and not any(
                    table_accumulator.missing_sizes for table_accumulator in accumulators
                ):
                    return accumulators
                logger.info("Summarizing again, with the cluster sizes of the first pass")
                known_sizes = [
                    {**sizes, **accumulator.missing_sizes}
                    for sizes, accumulator in zip(known_sizes, accumulators, strict=True)
                ]
        finally:
            executor.task_id_salt = original_salt

    def _estimate_draw_rates(
        self, state: JobState, accumulators: Sequence[GroupAccumulator]
    ) -> list[float]:
        if self.design != "items":
            return [0.0] * len(accumulators)
        draw_rates = []
        for index, accumulator in enumerate(accumulators):
            sizes = Counter(accumulator.sides[0].sizes.to_dicts()[0])
            item_count = sum(size * cluster_count for size, cluster_count in sizes.items())
            sizes -= Counter([count_unsampled_items(state.job, state.statistics, index)])
            draw_rates.append(estimate_draw_rate(sizes, item_count))
        return draw_rates


@dataclass(frozen=True)
class _IntervalPasses(SummaryPasses):
    design: SampleDesign
    known_sizes: Sequence[Mapping[tuple[int, Label], int]]
    """For each candidate, as are `draw_rates`."""
    draw_rates: Sequence[float]

    def create_accumulators(self, specs: Sequence[SummarySpec]) -> list[TableAccumulator]:
        return [
            GroupAccumulator(spec, self.design, self.known_sizes[index], self.draw_rates[index])
            if spec.table.by is None
            else TableAccumulator(spec)
            for index, spec in enumerate(specs)
        ]

    def summarize_truth(
        self,
        cells: GroupedCells,
        is_partial: bool,
        slice_index: SliceIndex,
        accumulator: TableAccumulator,
    ) -> Iterator[Words]:
        records = super().summarize_truth(cells, is_partial, slice_index, accumulator)
        if isinstance(accumulator, GroupAccumulator):
            return accumulator.add_truth_cells(cells, is_partial)
        return records

    def summarize_pred(
        self, records: Words, is_partial: bool, accumulator: TableAccumulator
    ) -> None:
        if isinstance(accumulator, GroupAccumulator):
            accumulator.add_records(records, is_partial)
        else:
            super().summarize_pred(records, is_partial, accumulator)
