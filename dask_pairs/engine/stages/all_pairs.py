"""Scores all pairs of several columns, by the cheapest method that their tables allow."""

import gc
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from math import ceil

from dask_pairs.engine.executors.base import Executor, logger
from dask_pairs.engine.executors.tasks import Reduction, TaskContext
from dask_pairs.engine.job import (
    InputSplit,
    JobSpec,
    JobState,
    Stage,
    StepEstimate,
)
from dask_pairs.engine.stages.count import CountStage, RecordLimitExceeded
from dask_pairs.engine.stages.row_shuffles import RowPasses, RowPassUnavailable
from dask_pairs.engine.stages.run_sequence import get_table_bytes, release_shuffle_data
from dask_pairs.engine.stages.scan import ScanStage
from dask_pairs.engine.stages.summarize import SummarizeStage
from dask_pairs.records.group_by import group_records
from dask_pairs.records.serialization import concatenate_blocks, serialize_records

# More tables in one shuffle make its segments too small to read efficiently.
_MAX_SHUFFLED_TABLE_COUNT = 3
# Unless this many tables fit in memory together, shuffling rows is faster than rereading them.
_MIN_GROUP_SIZE = 8
# Tables with smaller clusters, on average, gain too little from aggregation.
_MIN_MEAN_CLUSTER_SIZE = 32
_SAMPLE_ROW_COUNT = 1 << 15


@dataclass(frozen=True)
class AllPairsStage(Stage):
    """Counts all tables in one read if they are small, and otherwise shuffles whole rows.

    Where neither applies, it reads the input once for each group of tables.
    """

    scan: ScanStage

    def run(self, state: JobState) -> None:
        executor, indexes = state.executor, range(len(state.job.preds))
        salt, row_passes = executor.task_id_salt, RowPasses(state.job, self.scan.dataset)
        keeps_rows = row_passes.keeps_rows(executor)
        # Rows that are not kept give no tables, so they replace only many tables.
        may_skip_count = len(indexes) > (1 if keeps_rows else _MAX_SHUFFLED_TABLE_COUNT)
        try:
            is_large = may_skip_count and self._predict_large_tables(state)
            if not is_large and (group := self._try_group(state, salt, indexes)):
                return _combine_groups(state, [group])
            if (
                is_large
                or keeps_rows
                or not self._try_group(state, salt, indexes[:1], is_probe=True)
            ):
                executor.task_id_salt = f"{salt} rows"
                with suppress(RowPassUnavailable):
                    return row_passes.run(state)
            logger.info("Reading the input once for each group of tables")
            group_size = _MAX_SHUFFLED_TABLE_COUNT if is_large else ceil(len(indexes) / 2)
            _combine_groups(state, self._score_groups(state, salt, indexes, group_size, []))
        finally:
            executor.task_id_salt = salt

    def estimate_steps(self, job: JobSpec, executor: Executor) -> list[StepEstimate]:
        stages = CountStage(), SummarizeStage(0)
        return [step for stage in stages for step in stage.estimate_steps(job, executor)]

    def _predict_large_tables(self, state: JobState) -> bool:
        """Return whether the first rows show that the first column has many clusters."""
        dataset, job = self.scan.dataset, state.job
        if dataset.row_count < 4 * _SAMPLE_ROW_COUNT:
            return False
        splits = dataset.create_inputs(state.executor, job.record_bytes_per_row)
        cluster_count = state.executor.map_reduce(_EstimateClusterCount(job), splits[:1])
        return cluster_count * _MIN_MEAN_CLUSTER_SIZE >= dataset.row_count

    def _try_group(
        self, state: JobState, salt: str, indexes: range, is_probe: bool = False
    ) -> JobState | None:
        """Score the tables at `indexes`. Return None if a probe or a large group overflows."""
        job, executor, group = state.job, state.executor, slice(indexes.start, indexes.stop)
        executor.task_id_salt = f"{salt} tables={indexes}"
        job = replace(job, truths=job.truths[group], preds=job.preds[group])
        is_limited = is_probe or len(indexes) > _MAX_SHUFFLED_TABLE_COUNT
        max_bytes = executor.budget.max_combined_bytes // (_MIN_GROUP_SIZE if is_probe else 1)
        count_stage = CountStage(max_bytes if is_limited else None)
        group_state = JobState(job, executor)
        with suppress(RecordLimitExceeded):
            for stage in self.scan, count_stage, SummarizeStage(0):
                stage.run(group_state)
            release_shuffle_data(group_state)
            return group_state
        gc.collect()  # The traceback is a reference cycle that holds the buffers of the tasks.
        return None

    def _score_groups(
        self, state: JobState, salt: str, indexes: range, group_size: int, groups: list[JobState]
    ) -> list[JobState]:
        """Append a state for each `group_size` tables to `groups`. A group may be halved."""
        for start in range(0, len(indexes), group_size):
            group_indexes = indexes[start : start + group_size]
            if group := self._try_group(state, salt, group_indexes):
                groups.append(group)
            else:
                self._score_groups(state, salt, group_indexes, ceil(len(group_indexes) / 2), groups)
            if sum(map(get_table_bytes, groups)) > state.executor.budget.max_combined_bytes:
                groups[-1].cells = None
        return groups


@dataclass(frozen=True)
class _EstimateClusterCount(Reduction[InputSplit, float]):
    """Applies the Chao1 estimator, a lower bound, to the first rows of the first column."""

    stage_name = "Sampling"
    job: JobSpec

    def map(self, context: TaskContext, value: InputSplit) -> float:
        for batch in value.iter_batches(context):
            column = batch.columns[self.job.truth.key].take(slice(_SAMPLE_ROW_COUNT))
            counts = group_records(concatenate_blocks([*serialize_records([column])]), 1).counts
            single_count, double_count = int((counts == 1).sum()), int((counts == 2).sum())
            return len(counts) + single_count**2 / (2 * double_count + 2)
        return 0.0

    def merge(self, context: TaskContext, results: Sequence[float]) -> float:
        return max(results)


def _combine_groups(state: JobState, groups: Sequence[JobState]) -> None:
    counts = [counts for group in groups for counts in group.statistics.flag_pair_counts]
    state.statistics = replace(groups[0].statistics, flag_pair_counts=counts)
    state.tables = groups[0].tables
    state.accumulators = [accumulator for group in groups for accumulator in group.accumulators]
    if all(group.cells is not None for group in groups):
        state.cells = [table for group in groups for table in group.cells or ()]
