"""Counts each split into sparse tables, and tree-reduces those."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dask_pairs.counting.aggregator import AdaptiveAggregator
from dask_pairs.counting.rules import FlagPairCounts, apply_rules, count_affected_items
from dask_pairs.counting.slices import encode_slices, validate_slice_count
from dask_pairs.engine.config import Strategy
from dask_pairs.engine.executors.base import Executor
from dask_pairs.engine.executors.tasks import Reduction, TaskContext
from dask_pairs.engine.job import (
    Batch,
    ColumnSpec,
    InputSplit,
    InputStatistics,
    JobSpec,
    JobState,
    Stage,
    StepEstimate,
)
from dask_pairs.engine.shuffle.base import PartitionSpec
from dask_pairs.engine.shuffle.coordinator import create_cluster_spec
from dask_pairs.engine.shuffle.writer import ShuffleWriter
from dask_pairs.engine.stages.sampled_truth import flag_unsampled_rows, validate_sample_totals
from dask_pairs.engine.strategy import PartialTables, prepare_tables
from dask_pairs.errors import InputError, OptionName
from dask_pairs.model.labels import LabelFlag
from dask_pairs.records.column_encoder import validate_total_weight
from dask_pairs.records.dictionary import LabelDictionary
from dask_pairs.records.word_format import Words


class RecordLimitExceeded(Exception):
    """An internal signal that a task emitted more than `CountStage.max_record_bytes`."""


@dataclass(frozen=True)
class CountStage(Stage):
    max_record_bytes: int | None = None

    def run(self, state: JobState) -> None:
        job, executor = state.job, state.executor
        byte_count = job.record_bytes_per_row * sum(split.value.row_count for split in state.splits)
        spec = create_cluster_spec(executor, job.tables, byte_count)
        splits = [split._replace(identity=(split.identity, spec)) for split in state.splits]
        reduction = _CountSplits(job, spec, len(splits), self.max_record_bytes)
        tables = executor.map_reduce(reduction, splits)
        state.statistics = tables.statistics
        if not job.rereads_splits:
            state.splits = ()
        state.on_splits_counted(tables.statistics)
        state.on_splits_counted = lambda statistics: None  # Its closure references shuffle blocks.
        validate_totals(job, tables.statistics)
        state.tables = prepare_tables(tables, job, executor)

    def estimate_steps(self, job: JobSpec, executor: Executor) -> list[StepEstimate]:
        task_count = executor.get_task_count(job.estimated_record_bytes)
        return [StepEstimate(_CountSplits.stage_name, task_count, job.max_shuffle_bytes)]


@dataclass(frozen=True)
class _CountSplits(Reduction[InputSplit, PartialTables]):
    stage_name = "Counting"
    job: JobSpec
    spec: PartitionSpec
    task_count: int
    max_record_bytes: int | None = None

    def map(self, context: TaskContext, value: InputSplit) -> PartialTables:
        job, writer = self.job, self._create_writer(context)
        aggregators = self._create_aggregators(context, writer, value.row_count)
        statistics, slices = InputStatistics([Counter() for _ in job.preds]), LabelDictionary()
        for batch in value.iter_batches(context):
            statistics.row_count += batch.row_count
            statistics.item_count = validate_total_weight(statistics.item_count + batch.item_count)
            by = job.by and encode_slices(batch.columns[job.by.key], slices)
            for index, (truth_spec, pred_spec) in enumerate(job.column_pairs):
                truth, pred = batch.columns[truth_spec.key], batch.columns[pred_spec.key]
                truth = flag_unsampled_rows(truth) if job.has_truth_sample else truth
                weights, flag_pair_counts = batch.weights, statistics.flag_pair_counts[index]
                if truth.flags is None and pred.flags is None:
                    flag_pair_counts[LabelFlag.NONE, LabelFlag.NONE] += batch.item_count
                else:
                    truth, pred, weights, counts = apply_rules(truth, pred, weights, job.rules)
                    _validate_flags(job, truth_spec, pred_spec, batch, counts, weights)
                    flag_pair_counts.update(counts)
                aggregators[index].add([truth, pred], weights)
                if by:
                    aggregators[job.get_sliced_table_index(index)].add([by, truth, pred], weights)
        statistics.split_row_counts = [statistics.row_count]
        if job.by:
            statistics.slice_labels.update(slices.label_array.decode(job.by.label_type))
        return self._collect_tables(context, statistics, aggregators, writer)

    def merge(self, context: TaskContext, results: Sequence[PartialTables]) -> PartialTables:
        statistics = _merge_statistics([result.statistics for result in results])
        writer = self._create_writer(context)
        if all(result.keyed_tables for result in results):
            aggregators = self._create_aggregators(context, writer, statistics.row_count)
            tables = zip(*(result.keyed_tables for result in results), strict=True)
            for aggregator, (first_table, *other_tables) in zip(aggregators, tables, strict=True):
                aggregator.merge([context.acquire_input(first_table), *other_tables])
            return self._collect_tables(context, statistics, aggregators, writer)
        writer.add_data([result.records for result in results if result.records])
        for result in results:
            for table_index, table in enumerate(result.keyed_tables):
                for records in table:
                    writer.add_records(table_index, records)
        return PartialTables(statistics, [], writer.close())

    def _create_writer(self, context: TaskContext) -> ShuffleWriter:
        return ShuffleWriter(context, self.spec, context.config.forced_strategy < Strategy.SHUFFLE)

    def _create_aggregators(
        self, context: TaskContext, writer: ShuffleWriter, row_count: int
    ) -> list[AdaptiveAggregator]:
        table_bytes = context.budget.max_aggregator_bytes // len(self.job.tables)
        max_bytes = min(context.config.max_aggregator_bytes, table_bytes)
        record_bytes = 0

        def emit_records(table_index: int, records: Words) -> None:
            nonlocal record_bytes
            record_bytes += records.nbytes
            if self.max_record_bytes is not None and record_bytes > self.max_record_bytes:
                raise RecordLimitExceeded
            writer.add_records(table_index, records)

        return [
            AdaptiveAggregator(row_count, max_bytes, partial(emit_records, index))
            for index in range(len(self.job.tables))
        ]

    def _collect_tables(
        self,
        context: TaskContext,
        statistics: InputStatistics,
        aggregators: Sequence[AdaptiveAggregator],
        writer: ShuffleWriter,
    ) -> PartialTables:
        """Return a keyed table from every aggregator or, if one has none, records from all."""
        config = context.config
        # The sums for intervals are part of the passes over records.
        if config.forced_strategy is Strategy.KEYED_TREE and not self.job.sample_design:
            tables = [
                table
                for table_aggregator in aggregators
                if (table := table_aggregator.get_complete_table())
            ]
            is_within_merge_limit = self.task_count <= config.merge_fan_in or all(
                table.count_cells() <= config.max_merged_cell_count
                for table in tables
                if table.is_sparse
            )
            if len(tables) == len(aggregators) and is_within_merge_limit:
                return PartialTables(statistics, tables, None)
        for aggregator in aggregators:
            aggregator.flush()
        return PartialTables(statistics, [], writer.close())


def _merge_statistics(parts: Sequence[InputStatistics]) -> InputStatistics:
    by_candidate = zip(*(part.flag_pair_counts for part in parts), strict=True)
    slice_labels = set().union(*(part.slice_labels for part in parts))
    validate_slice_count(len(slice_labels))
    return InputStatistics(
        [sum(counts, Counter()) for counts in by_candidate],
        sum(part.row_count for part in parts),
        validate_total_weight(sum(part.item_count for part in parts)),
        slice_labels,
        [row_count for part in parts for row_count in part.split_row_counts],
    )


def _validate_flags(
    job: JobSpec,
    truth: ColumnSpec,
    pred: ColumnSpec,
    batch: Batch,
    counts: FlagPairCounts,
    weights: Words | None,
) -> None:
    """Raise InputError for null labels without a rule, and for scored items without a slice."""
    item_counts = count_affected_items(counts, job.rules)
    for side, spec, other_spec in ("truth", truth, pred), ("pred", pred, truth):
        if job.rules.nulls == "error" and item_counts[f"{side}_nulls"]:
            is_null = np.asarray(batch.columns[spec.key].flags) == LabelFlag.NULL
            is_null &= np.asarray(batch.columns[other_spec.key].flags) != LabelFlag.IGNORE
            raise create_null_error(batch.locate_column(spec, is_null))
    if job.by and (by_flags := batch.columns[job.by.key].flags) is not None:
        is_absent = by_flags == LabelFlag.ABSENT
        if (is_absent if weights is None else weights[is_absent]).any():
            raise InputError(
                t"Some items are listed only by the dataset that has no column {job.by.name!r}, so "
                t"{OptionName('by')} cannot assign them to a slice. Add that column to both "
                t"datasets, or leave those items out with {OptionName('unmatched', 'drop')}."
            )


def create_null_error(location: str) -> InputError:
    return InputError(
        t"{location} has null labels. Choose with {OptionName('nulls')}: 'singleton' makes each a "
        t"cluster of its own, 'drop' leaves those rows out, and 'cluster' puts them all in one "
        t"cluster."
    )


def validate_totals(job: JobSpec, statistics: InputStatistics) -> None:
    """Raise InputError for what only the totals show."""
    if job.has_truth_sample:
        validate_sample_totals(job, statistics)
    for flag_pair_counts in statistics.flag_pair_counts:
        item_counts = count_affected_items(flag_pair_counts, job.rules)
        truth_only, pred_only = item_counts["truth_only"], item_counts["pred_only"]
        if job.rules.unmatched == "error" and truth_only + pred_only:
            sample_hint = (
                t"If the truth is a sample of whole clusters, estimate the scores with "
                t"{OptionName('truth_sample')}. Otherwise choose"
            )
            raise InputError(
                t"The two datasets do not have the same ids: {truth_only:,} only in the truth, "
                t"and {pred_only:,} only in the prediction. "
                t"{sample_hint if pred_only else 'Choose'} with {OptionName('unmatched')}: "
                t"'singleton' makes each a cluster of its own on the side that lacks it, and "
                t"'drop' leaves them out."
            )
        if not item_counts["kept"]:
            reason = "the rules dropped them all" if statistics.item_count else "the input is empty"
            raise InputError(f"There are no rows to score: {reason}.")
    if statistics.count_unlisted_items(job.rules) < 0:
        raise InputError(
            t"{OptionName('total_items')} is {job.rules.total_items:,}, but the input lists "
            t"{statistics.item_count:,} items."
        )
