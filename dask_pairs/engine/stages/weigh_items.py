"""Computes the statistics of weighted items, once the rows have been counted.

One read of the rows chooses the fixed-point unit. A second counts them again, with weights in
place of counts, and two passes over those cells sum the weights of each cluster.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dask_pairs.counting.aggregator import AdaptiveAggregator
from dask_pairs.counting.slices import encode_slices
from dask_pairs.engine.executors.base import Executor
from dask_pairs.engine.executors.tasks import Reduction, TaskContext
from dask_pairs.engine.job import (
    Batch,
    ColumnSpec,
    InputSplit,
    JobSpec,
    JobState,
    Stage,
    StepEstimate,
)
from dask_pairs.engine.shuffle.base import PartitionSpec, ShuffleData
from dask_pairs.engine.shuffle.coordinator import create_cluster_spec
from dask_pairs.engine.shuffle.writer import ShuffleWriter
from dask_pairs.engine.stages.cluster_passes import ClusterPass, resolve_rows, transpose_cells
from dask_pairs.errors import InputError, OptionName
from dask_pairs.model.weighted_summary import ItemWeights, WeightedPairs, WeightedSummary
from dask_pairs.records.column import Column
from dask_pairs.records.dictionary import LabelDictionary
from dask_pairs.records.field_column import FieldColumn
from dask_pairs.records.group_by import GroupedCells
from dask_pairs.records.real_values import decode_reals
from dask_pairs.records.word_format import Words
from dask_pairs.summarizing.accumulator import SummarySpec
from dask_pairs.summarizing.passes import SliceIndex
from dask_pairs.summarizing.weighted_sums import (
    TOTAL_BITS,
    SideSums,
    SliceSums,
    combine_sums,
    label_singletons,
)

_SIDE_STAGE_NAMES = "Weighing truth clusters", "Weighing predicted clusters"
# A weighted row needs several times the temporary memory of a counted one.
_BATCH_ROWS = 1 << 15
_MIN_EXPONENT, _EXPONENT_COUNT = -1073, 2098


class _WeightRange(NamedTuple):
    """Describes the weights of one candidate's scored items."""

    exponent_counts: Counter[int]
    """The number of positive weights from 2^(key - 1) up to 2^key."""
    are_all_one: bool

    def get_fraction_bits(self) -> int:
        """Return the precision at which the weights sum to at most 2^`TOTAL_BITS` units."""
        bound = sum(count << key - _MIN_EXPONENT for key, count in self.exponent_counts.items())
        return TOTAL_BITS - bound.bit_length() - _MIN_EXPONENT


@dataclass(frozen=True)
class WeighItemsStage(Stage):
    """Adds `ItemWeights` to each summary of `JobState.result_fields`."""

    column: ColumnSpec

    def run(self, state: JobState) -> None:
        job, name = state.job, self.column.name
        ranges = state.executor.map_reduce(_MeasureWeights(job, self.column), state.splits)
        if not all(weight_range.exponent_counts for weight_range in ranges):
            raise InputError(
                t"There is nothing to score: the {OptionName('weight')} column {name!r} is 0 for "
                t"every scored item."
            )
        specs = [accumulator.spec for accumulator in state.accumulators]
        fraction_bits = [weight_range.get_fraction_bits() for weight_range in ranges]
        are_all_one = all(weight_range.are_all_one for weight_range in ranges)
        sums = [] if are_all_one else self._sum_tables(state, specs, fraction_bits)
        for (_, candidate_index), index in job.table_indexes.items():
            table = state.result_fields[index]
            for slice_index, label in enumerate(specs[index].slice_labels):
                if label not in table:
                    continue
                summary = table[label]["summary"]
                if ranges[candidate_index].are_all_one:
                    pairs = WeightedPairs(*map(float, summary.pairs))
                    weights = ItemWeights(name, float(summary.n), pairs, None)
                else:
                    bit_count = fraction_bits[candidate_index]
                    slice_sums = combine_sums(bit_count, *sums[index], slice_index)
                    weights = ItemWeights.from_sums(name, slice_sums)
                table[label]["summary"] = WeightedSummary.from_summary(summary, weights)

    def estimate_steps(self, job: JobSpec, executor: Executor) -> list[StepEstimate]:
        task_count = executor.get_task_count(job.estimated_record_bytes)
        byte_count = _estimate_record_bytes(job)
        reduce_task_count = executor.get_task_count(byte_count, is_reduce=True)
        return [
            StepEstimate(_MeasureWeights.stage_name, task_count),
            StepEstimate(_CountWeights.stage_name, task_count, byte_count),
            StepEstimate(_SIDE_STAGE_NAMES[0], reduce_task_count, byte_count),
            StepEstimate(_SIDE_STAGE_NAMES[1], reduce_task_count),
        ]

    def _sum_tables(
        self, state: JobState, specs: Sequence[SummarySpec], fraction_bits: Sequence[int]
    ) -> list[tuple[SliceSums, SideSums, SideSums]]:
        """Return the sums over the items, the truth and the prediction of each table."""
        job, executor = state.job, state.executor
        spec = create_cluster_spec(executor, job.tables, _estimate_record_bytes(job))
        splits = [split._replace(identity=(split.identity, spec)) for split in state.splits]
        items, records = executor.map_reduce(
            _CountWeights(job, self.column, specs, fraction_bits, spec), splits
        )
        sides = []
        for side_index, stage_name in enumerate(_SIDE_STAGE_NAMES):
            spec = create_cluster_spec(executor, job.tables, records.nbytes)
            create_visitor = partial(_SideVisitor, specs, side_index)
            cluster_pass = ClusterPass(stage_name, create_visitor, spec, side_index == 0)
            (tables, *task_results), records = cluster_pass.run_on_records(executor, records)
            for index, table in enumerate(tables):
                for other_tables in task_results:
                    table.merge_from(other_tables[index])
                table.finalize_fragments()
            sides.append(tables)
        return list(zip(items, sides[0], sides[1], strict=True))


def _estimate_record_bytes(job: JobSpec) -> int:
    """A fixed-point weight takes two words, where a count takes one."""
    return 2 * job.max_shuffle_bytes - job.estimated_record_bytes


def _iter_small_batches(context: TaskContext, split: InputSplit) -> Iterator[Batch]:
    """Yield the columns and counts of `split`, in batches of at most `_BATCH_ROWS` rows."""
    for batch in split.iter_batches(context):
        for start in range(0, len(next(iter(batch.columns.values())).values), _BATCH_ROWS):
            rows = slice(start, start + _BATCH_ROWS)
            yield batch._replace(
                columns={key: column.take(rows) for key, column in batch.columns.items()},
                weights=None if batch.weights is None else batch.weights[rows],
            )


def _iter_candidates(
    job: JobSpec, column: ColumnSpec, batch: Batch
) -> Iterator[tuple[Column, Column, Words, NDArray[np.float64]]]:
    """Yield the labels, counts and weights of each candidate. A dropped row has count 0."""
    weights, flags = decode_reals(batch.columns[column.key]), batch.columns[column.key].flags
    for pred_spec in job.preds:
        truth, pred, counts = resolve_rows(job, pred_spec, batch)
        counts = np.ones(len(weights), np.int64) if counts is None else counts
        if flags is not None and counts[flags != 0].any():
            raise InputError(
                t"Some items are listed only by the dataset that has no column {column.name!r}, so "
                t"they have no {OptionName('weight')}. Add that column to both datasets, or leave "
                t"those items out with {OptionName('unmatched', 'drop')}."
            )
        yield truth, pred, counts, np.where(counts, weights, 0.0)


@dataclass(frozen=True)
class _MeasureWeights(Reduction[InputSplit, list[_WeightRange]]):
    stage_name = "Measuring weights"
    job: JobSpec
    column: ColumnSpec

    def map(self, context: TaskContext, value: InputSplit) -> list[_WeightRange]:
        histograms = np.zeros((len(self.job.preds), _EXPONENT_COUNT), np.int64)
        are_all_one = [True] * len(histograms)
        for batch in _iter_small_batches(context, value):
            candidates = _iter_candidates(self.job, self.column, batch)
            for index, (_, _, counts, weights) in enumerate(candidates):
                exponents = np.frexp(weights)[1] - _MIN_EXPONENT
                np.add.at(histograms[index], exponents, counts * (weights > 0))
                are_all_one[index] = are_all_one[index] and not counts[weights != 1].any()
        return [
            _WeightRange(+Counter(dict(enumerate(histogram.tolist(), _MIN_EXPONENT))), is_one)
            for histogram, is_one in zip(histograms, are_all_one, strict=True)
        ]

    def merge(
        self, context: TaskContext, results: Sequence[list[_WeightRange]]
    ) -> list[_WeightRange]:
        return [
            _WeightRange(
                sum((part.exponent_counts for part in parts), Counter()),
                all(part.are_all_one for part in parts),
            )
            for parts in zip(*results, strict=True)
        ]


class _WeightedCells(NamedTuple):
    items: list[SliceSums]
    """For each table."""
    records: ShuffleData


@dataclass(frozen=True)
class _CountWeights(Reduction[InputSplit, _WeightedCells]):
    stage_name = "Weighing cells"
    job: JobSpec
    column: ColumnSpec
    specs: Sequence[SummarySpec]
    fraction_bits: Sequence[int]
    """For each candidate."""
    spec: PartitionSpec

    def map(self, context: TaskContext, value: InputSplit) -> _WeightedCells:
        job, writer = self.job, ShuffleWriter(context, self.spec, combine=True)
        table_bytes = context.budget.max_aggregator_bytes // len(job.tables)
        max_bytes = min(context.config.max_aggregator_bytes, table_bytes)
        aggregators = [
            AdaptiveAggregator(value.row_count, max_bytes, partial(writer.add_records, index))
            for index in range(len(job.tables))
        ]
        items = [SliceSums(len(spec.slice_labels)) for spec in self.specs]
        slice_index, slice_labels = SliceIndex(self.specs[-1]), LabelDictionary()
        for batch in _iter_small_batches(context, value):
            by = job.by and encode_slices(batch.columns[job.by.key], slice_labels)
            slices = slice_index.find_slices([FieldColumn.from_column(by)]) if by else None
            candidates = _iter_candidates(job, self.column, batch)
            for index, (truth, pred, counts, reals) in enumerate(candidates):
                weights = np.rint(np.ldexp(reals, self.fraction_bits[index])).astype(np.int64)
                totals = counts * weights
                columns = [label_singletons(truth, weights), label_singletons(pred, weights)]
                items[index].add_squares(np.zeros(len(totals), np.int32), totals, weights)
                aggregators[index].add(columns, totals)
                if by and slices is not None:
                    sliced_index = job.get_sliced_table_index(index)
                    items[sliced_index].add_squares(slices, totals, weights)
                    aggregators[sliced_index].add([by, *columns], totals)
        for aggregator in aggregators:
            aggregator.flush()
        return _WeightedCells(items, writer.close())

    def merge(self, context: TaskContext, results: Sequence[_WeightedCells]) -> _WeightedCells:
        items = context.acquire_input(results[0].items)
        for result in results[1:]:
            for sums, other_sums in zip(items, result.items, strict=True):
                sums.values += other_sums.values
        writer = ShuffleWriter(context, self.spec, combine=True)
        writer.add_data([result.records for result in results])
        return _WeightedCells(items, writer.close())


class _SideVisitor:
    """Sums the clusters of one side. The truth pass also yields the transposed cells."""

    def __init__(
        self, specs: Sequence[SummarySpec], side_index: int, context: TaskContext, task_index: int
    ) -> None:
        self._is_truth, self._slice_indices = side_index == 0, list(map(SliceIndex, specs))
        self._tables = [
            SideSums(len(spec.slice_labels), spec.table.pred if side_index else spec.table.truth)
            for spec in specs
        ]

    def visit_cells(self, index: int, cells: GroupedCells, is_partial: bool) -> Iterator[Words]:
        slices = self._slice_indices[index].find_slices(cells.keys)
        self._tables[index].add_cells(cells, slices, is_partial, self._is_truth)
        return transpose_cells(cells, cells.counts) if self._is_truth else iter(())

    def close(self) -> list[SideSums]:
        return self._tables
