"""Writes a row for each cluster: one pass over the cells by truth, and one by prediction."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dask_pairs.engine.executors.base import Executor
from dask_pairs.engine.executors.tasks import TaskContext
from dask_pairs.engine.job import ColumnSpec, JobSpec, JobState, Stage, StepEstimate
from dask_pairs.engine.shuffle.coordinator import create_cluster_spec
from dask_pairs.engine.stages.cluster_passes import ClusterPass, get_truth_shards, transpose_cells
from dask_pairs.engine.stages.exports.parquet_parts import (
    PartBuffer,
    convert_fields,
    convert_numbers,
)
from dask_pairs.errors import LimitError, OptionName
from dask_pairs.model.labels import Label, LabelType, get_label_sort_key
from dask_pairs.records.field_column import FieldColumn
from dask_pairs.records.group_by import GroupedCells
from dask_pairs.records.label_array import LabelArray, encode_labels
from dask_pairs.records.string_codec import decode_strings
from dask_pairs.records.word_format import SINGLETON_WORD, Words
from dask_pairs.storage.staged_dataset import DatasetWriter, StagedPart
from dask_pairs.summarizing.accumulator import PartialClusterStatistics
from dask_pairs.summarizing.cluster_totals import ClusterTotals

# With `count` or `total_items`, a small input can have any number of singletons.
MAX_EXTRA_CLUSTERS = 10**9
_STAGE_NAMES = "Saving truth clusters", "Saving predicted clusters"
_SIDE_NAMES = "truth", "pred"
# From this size, the pair count of a cluster may overflow int64.
_LARGE_CLUSTER_SIZE = 2**32
_SINGLETON_BATCH_ROWS = 1 << 16


class _Fragment(NamedTuple):
    """A subset of the cells of a cluster that spans several shards."""

    statistics: PartialClusterStatistics
    best_match: Label


type _Fragments = dict[Label, _Fragment]


@dataclass(frozen=True)
class _SideSpec:
    side_index: int
    labels: ColumnSpec
    other_labels: ColumnSpec
    item_count: int
    writer: DatasetWriter

    def create_columns(
        self, labels: LabelArray, totals: ClusterTotals, best_matches: LabelArray
    ) -> dict[str, pa.Array]:
        name = encode_labels([_SIDE_NAMES[self.side_index]], LabelType.TEXT)
        names = decode_strings(name.words, name.starts, None, LabelType.TEXT)
        return {
            "side": pa.DictionaryArray.from_arrays(
                convert_numbers(np.zeros(len(labels), np.int32)), names, safe=False
            ),
            "label": self._convert_labels(labels, self.labels),
            "size": convert_numbers(totals.sizes),
            "parts": convert_numbers(totals.cell_counts),
            "best_match": self._convert_labels(best_matches, self.other_labels),
            "best_overlap": convert_numbers(totals.max_cell_sizes),
            "wrong_pairs": self._count_wrong_pairs(totals),
        }

    def _convert_labels(self, labels: LabelArray, spec: ColumnSpec) -> pa.Array:
        """Both sides share a column, so labels of different types become text or bytes."""
        array = convert_fields(labels, spec)
        label_types = {self.labels.label_type, self.other_labels.label_type}
        if len(label_types) > 1 and spec.label_type is not LabelType.BYTES:
            array = array.cast(pa.large_string())
        return array.cast(pa.large_binary()) if LabelType.BYTES in label_types else array

    def _count_wrong_pairs(self, totals: ClusterTotals) -> pa.Array:
        sizes = totals.sizes.view(np.uint64)
        pair_counts = (sizes * sizes - totals.low_squares.view(np.uint64)) >> 1
        if self.item_count < _LARGE_CLUSTER_SIZE:
            return convert_numbers(pair_counts.view(np.int64))
        words = np.stack([pair_counts, np.zeros_like(pair_counts)], axis=1)
        rows = np.flatnonzero(totals.sizes >= _LARGE_CLUSTER_SIZE)
        for row, cluster in zip(rows, totals.take(rows).list_statistics(), strict=True):
            words[row, 1], words[row, 0] = divmod(
                (cluster.size**2 - cluster.square_sum) // 2, 1 << 64
            )
        return pa.Array.from_buffers(pa.decimal128(38), len(words), [None, pa.py_buffer(words)])


@dataclass(frozen=True)
class SaveClustersStage(Stage):
    writer: DatasetWriter

    def run(self, state: JobState) -> None:
        job, executor, summary = state.job, state.executor, state.result_fields[0][None]["summary"]
        cluster_count = max(summary.truth.cluster_count, summary.pred.cluster_count)
        if cluster_count > state.statistics.row_count + MAX_EXTRA_CLUSTERS:
            raise LimitError(
                t"{OptionName('save_clusters')} would write {cluster_count:,} rows for one side, "
                t"from {state.statistics.row_count:,} input rows. The limit is "
                t"{MAX_EXTRA_CLUSTERS:,} more than the input has."
            )
        truth = _SideSpec(0, job.truth, job.preds[0], summary.n, self.writer)
        pred = _SideSpec(1, job.preds[0], job.truth, summary.n, self.writer)
        shards = get_truth_shards(state)
        spec = create_cluster_spec(executor, job.tables[:1], sum(shard.nbytes for shard in shards))
        truth_pass = ClusterPass(_STAGE_NAMES[0], partial(_ClusterWriter, truth), spec, True)
        truth_results, records = truth_pass.run(executor, shards)
        pred_pass = ClusterPass(_STAGE_NAMES[1], partial(_ClusterWriter, pred), spec, False)
        pred_results = pred_pass.run_on_records(executor, records).task_results
        state.saved_parts[self.writer] = [
            *_collect_side_parts(truth, truth_results),
            *_collect_side_parts(pred, pred_results),
        ]

    def estimate_steps(self, job: JobSpec, executor: Executor) -> list[StepEstimate]:
        task_count = executor.get_task_count(job.estimated_record_bytes, is_reduce=True)
        return [
            StepEstimate(_STAGE_NAMES[0], task_count, job.max_shuffle_bytes),
            StepEstimate(_STAGE_NAMES[1], task_count),
        ]


class _ClusterWriter:
    """Writes the complete clusters of one task, and collects the fragments of the others."""

    def __init__(self, side: _SideSpec, context: TaskContext, task_index: int) -> None:
        prefix = f"{_SIDE_NAMES[side.side_index]}-{task_index:05}"
        self._buffer = PartBuffer(side.writer, prefix, context.budget.max_shard_bytes)
        self._side, self._fragments = side, dict[Label, _Fragment]()

    def visit_cells(self, index: int, cells: GroupedCells, is_partial: bool) -> Iterator[Words]:
        (labels,), clusters, other_labels, counts = cells
        part_sizes = np.where(other_labels.words == SINGLETON_WORD, 1, counts)
        totals = ClusterTotals.from_cells(clusters, counts, part_sizes, len(labels.words))
        best_matches = other_labels.take(self._find_best_cells(cells, part_sizes, totals))
        if (is_singleton := labels.words == SINGLETON_WORD).any():
            rows = np.flatnonzero(is_singleton[clusters])
            self._write_singletons(other_labels.take(rows), counts[rows])
            rows = np.flatnonzero(~is_singleton)
            labels, totals = labels.take(rows), totals.take(rows)
            best_matches = best_matches.take(rows)
        if is_partial:
            matches = best_matches.to_labels().decode(self._side.other_labels.label_type)
            fragments = map(_Fragment, totals.list_statistics(), matches, strict=True)
            keys = labels.to_labels().decode(self._side.labels.label_type)
            _merge_fragments(self._fragments, zip(keys, fragments, strict=True))
        else:
            self._write_clusters(labels, totals, best_matches)
        return iter(()) if self._side.side_index else transpose_cells(cells, counts)

    def close(self) -> tuple[list[StagedPart], _Fragments]:
        return self._buffer.close(), self._fragments

    def _find_best_cells(
        self, cells: GroupedCells, part_sizes: Words, totals: ClusterTotals
    ) -> Words:
        """Return the largest cell of each cluster. Ties select the first label in sort order."""
        best_cells = np.empty(len(totals.sizes), np.int64)
        rows = np.flatnonzero(part_sizes == totals.max_cell_sizes.take(cells.clusters))
        clusters = cells.clusters.take(rows)
        best_cells[clusters] = rows
        if len(rows) > len(best_cells):
            rows = rows[np.bincount(clusters).take(clusters) > 1]
            labels = cells.last_fields.take(rows).to_labels()
            rows = rows[labels.argsort(self._side.other_labels.label_type)[::-1]]
            best_cells[cells.clusters.take(rows)] = rows  # The last write to an index is kept.
        return best_cells

    def _write_singletons(self, best_matches: FieldColumn, counts: Words) -> None:
        """Write `counts` rows for each of `best_matches`: the singletons that a rule made."""
        ends = counts.cumsum()
        for start in range(0, ends[-1], _SINGLETON_BATCH_ROWS):
            indices = np.arange(start, min(start + _SINGLETON_BATCH_ROWS, ends[-1]))
            ones = np.ones_like(indices)
            self._write_clusters(
                FieldColumn(np.full(len(indices), SINGLETON_WORD)),
                ClusterTotals(ones, ones, ones, np.zeros_like(ones), ones),
                best_matches.take(ends.searchsorted(indices, "right")),
            )

    def _write_clusters(
        self, labels: FieldColumn, totals: ClusterTotals, best_matches: FieldColumn
    ) -> None:
        self._buffer.add_rows(
            self._side.create_columns(labels.to_labels(), totals, best_matches.to_labels())
        )


def _merge_fragments(
    fragments: _Fragments, other_fragments: Iterable[tuple[Label, _Fragment]]
) -> None:
    for label, other_fragment in other_fragments:
        fragment = fragments.setdefault(label, other_fragment)
        if fragment is not other_fragment:
            best_fragment = min(fragment, other_fragment, key=_get_match_rank)
            statistics = fragment.statistics.merge_with(other_fragment.statistics)
            fragments[label] = _Fragment(statistics, best_fragment.best_match)


def _get_match_rank(fragment: _Fragment) -> tuple[int, tuple[int, int | str | bytes]]:
    return -fragment.statistics.max_cell_size, get_label_sort_key(fragment.best_match)


def _collect_side_parts(
    side: _SideSpec, task_results: list[tuple[list[StagedPart], _Fragments]]
) -> list[StagedPart]:
    """Write the clusters that span several shards, and return all parts of `side`."""
    parts, fragments = list[StagedPart](), dict[Label, _Fragment]()
    for task_parts, task_fragments in task_results:
        parts += task_parts
        _merge_fragments(fragments, task_fragments.items())
    if fragments:
        statistics, best_matches = zip(*fragments.values(), strict=True)
        columns = side.create_columns(
            encode_labels(fragments, side.labels.label_type),
            ClusterTotals.from_statistics(statistics),
            encode_labels(best_matches, side.other_labels.label_type),
        )
        name = f"{_SIDE_NAMES[side.side_index]}-heavy"
        parts.append(side.writer.write_table(name, pa.table(columns)))
    return parts
