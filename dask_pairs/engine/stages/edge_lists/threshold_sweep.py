"""Computes the curve of a swept edge list, in one task with the memory of all threads."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import cast

import numpy as np
from numpy.typing import NDArray

from dask_pairs.counting.rules import FlagPairCounts, apply_rules
from dask_pairs.engine.config import MB
from dask_pairs.engine.executors.base import Executor
from dask_pairs.engine.executors.tasks import Reduction, TaskContext, TaskInput
from dask_pairs.engine.job import InputStatistics, JobSpec, JobState, Stage, StepEstimate
from dask_pairs.engine.memory import MemoryLimit
from dask_pairs.engine.shuffle.base import PartitionSpec
from dask_pairs.engine.shuffle.coordinator import create_partition_spec
from dask_pairs.engine.stages.count import create_null_error, validate_totals
from dask_pairs.engine.stages.edge_lists.graph_spec import GraphSpec
from dask_pairs.engine.stages.edge_lists.node_numbering import (
    NumberedGraph,
    estimate_numbering_steps,
    number_nodes,
)
from dask_pairs.engine.stages.edge_lists.root_search import ROOT_STAGE_NAME, find_roots
from dask_pairs.engine.stages.edge_lists.task_outputs import (
    ColumnWriter,
    OutputsReduction,
    TaskOutputs,
    create_range_inputs,
    get_range_task_count,
    iter_with_progress,
)
from dask_pairs.errors import LimitError, OptionName
from dask_pairs.graph.edge_sorting import argsort_edges
from dask_pairs.graph.key_table import KeyTable, replace_keys
from dask_pairs.graph.merge_tree import (
    BYTES_PER_NODE,
    DROPPED_CODE,
    MAX_ITEM_COUNT,
    MAX_NODE_COUNT,
    SINGLETON_CODE,
    MergeTree,
)
from dask_pairs.graph.union_find import index_edges
from dask_pairs.model.curve_data import CurveColumns
from dask_pairs.model.labels import LabelFlag
from dask_pairs.records.column import Column
from dask_pairs.sources.base import ColumnRole

_LABEL_STREAM = "nodes by label"
_NULL_CLUSTER_CODE = 0
_LIMIT_STEP_BYTES = 100 * MB


@dataclass(frozen=True)
class SweepStage(Stage):
    """The swept list is the last one of `graph`."""

    graph: GraphSpec

    def run(self, state: JobState) -> None:
        executor, graph = state.executor, self.graph
        self._validate_estimated_size(executor)
        numbered_graph = number_nodes(executor, graph)
        _validate_size(executor, numbered_graph.node_count, graph.rules.total_items)
        truth_roots = None if graph.has_labels else find_roots(executor, numbered_graph, 0)
        byte_count = numbered_graph.node_count * (state.job.truth.label_bytes + 8)
        spec = create_partition_spec(executor, [1], [1], byte_count)
        identity = numbered_graph.outputs.token, truth_roots and truth_roots.token, spec
        inputs = create_range_inputs(executor, numbered_graph.shard_count, byte_count, identity)
        truth = executor.map_reduce(_ShuffleTruth(numbered_graph, truth_roots, spec), inputs)
        flag_pairs = cast(FlagPairCounts, +truth.counts)
        statistics = InputStatistics(
            [flag_pairs], numbered_graph.node_count, numbered_graph.node_count
        )
        if graph.rules.nulls == "error" and flag_pairs[LabelFlag.NULL, LabelFlag.NONE]:
            raise create_null_error(numbered_graph.outputs.examples["null", (ColumnRole.TRUTH, 0)])
        validate_totals(state.job, statistics)
        state.statistics, state.joined_row_count = statistics, numbered_graph.outputs.counts["rows"]
        unlisted_count = statistics.count_unlisted_items(graph.rules)
        reduction = _MergeEdges(numbered_graph, truth, spec.shard_count)
        state.curve = executor.map_reduce(reduction, [TaskInput(unlisted_count)])

    def estimate_steps(self, job: JobSpec, executor: Executor) -> list[StepEstimate]:
        self._validate_estimated_size(executor)
        node_count = job.estimated_row_count
        byte_count = node_count * (job.truth.label_bytes + 8)
        return [
            *estimate_numbering_steps(executor, self.graph),
            *([] if self.graph.has_labels else [StepEstimate(ROOT_STAGE_NAME, 1, 8 * node_count)]),
            StepEstimate(
                _ShuffleTruth.stage_name, get_range_task_count(executor, byte_count), byte_count
            ),
            StepEstimate(_MergeEdges.stage_name, 1),
        ]

    def _validate_estimated_size(self, executor: Executor) -> None:
        """Check the labelled rows that metadata counts exactly, before any row is read."""
        partitions = self.graph.labels.partitions
        row_count = sum(part.row_count for part in partitions if part.has_exact_row_count)
        _validate_size(executor, row_count, self.graph.rules.total_items)


def _validate_size(executor: Executor, node_count: int, total_items: int | None) -> None:
    """Raise LimitError, naming the limit that is needed, unless the nodes fit in one task."""
    if node_count > MAX_NODE_COUNT or (total_items or 0) > MAX_ITEM_COUNT:
        raise LimitError(
            t"A sweep supports {MAX_NODE_COUNT:,} listed items, and {OptionName('total_items')} up "
            t"to {MAX_ITEM_COUNT:,}. Score one {OptionName('threshold')} at a time instead."
        )

    def is_sufficient(limit: MemoryLimit) -> bool:
        budget = limit.compute_budget(1)
        # A bucket of edges is loaded, sorted and indexed while the nodes are in memory.
        edge_bytes = 4 * budget.max_shard_bytes
        return node_count * BYTES_PER_NODE + edge_bytes <= limit.get_task_pool_bytes(budget)

    if is_sufficient(limit := executor.memory_limit):
        return
    first_step = ceil(limit.limit_bytes / _LIMIT_STEP_BYTES)
    # One step more, because the resident size varies slightly between runs.
    candidates = range(first_step * _LIMIT_STEP_BYTES, 2**50, _LIMIT_STEP_BYTES)
    index = 1 + bisect_left(
        candidates, True, key=lambda size: is_sufficient(replace(limit, limit_bytes=size))
    )
    raise LimitError(
        t"A sweep holds its {node_count:,} items in the memory of one process, and "
        t"{limit.limit_bytes / MB:,.0f} MB is too little. Set {OptionName('memory_limit')} to "
        t"{candidates[index] // MB}MB or more (on a cluster, for each worker), or score one "
        t"{OptionName('threshold')} at a time, which has no such limit."
    )


@dataclass(frozen=True)
class _ShuffleTruth(OutputsReduction[range]):
    """Applies the rules, and shuffles the index of each node with an ordinary label by that."""

    stage_name = "Grouping the truth"
    numbered_graph: NumberedGraph
    truth_roots: TaskOutputs | None
    spec: PartitionSpec

    def map(self, context: TaskContext, value: range) -> TaskOutputs:
        writer, outputs = ColumnWriter(context, self.spec, 2), TaskOutputs()
        for shard_index in iter_with_progress(context, value):
            if self.truth_roots is None:
                parts = [
                    columns[1] for columns in self.numbered_graph.iter_nodes(context, shard_index)
                ]
            else:
                parts = [Column(self.truth_roots.load_shard(context, shard_index))]
            start = int(self.numbered_graph.shard_offsets[shard_index])
            for labels in parts:
                nodes = Column(np.arange(start, start := start + len(labels.values)))
                if labels.flags is None:
                    outputs.counts[LabelFlag.NONE, LabelFlag.NONE] += len(labels.values)
                    writer.add_columns([labels, nodes])
                    continue
                resolved_labels, _, weights, counts = apply_rules(
                    labels, nodes, None, self.numbered_graph.graph.rules
                )
                outputs.counts.update(counts)
                flags = np.asarray(resolved_labels.flags)
                is_dropped = np.zeros(len(flags), bool) if weights is None else weights == 0
                is_null = flags == LabelFlag.NULL_CLUSTER
                for code, mask in (DROPPED_CODE, is_dropped), (_NULL_CLUSTER_CODE, is_null):
                    outputs.store_words(context, (code, shard_index), nodes.values[mask])
                rows = np.flatnonzero(flags == LabelFlag.NONE)
                writer.add_columns([labels.take(rows)._replace(flags=None), nodes.take(rows)])
        outputs.streams[_LABEL_STREAM] = writer.close()
        return outputs


@dataclass(frozen=True)
class _MergeEdges(Reduction[int, tuple[CurveColumns, int]]):
    stage_name = "Sweeping"
    is_reusable = False
    numbered_graph: NumberedGraph
    truth: TaskOutputs
    truth_shard_count: int

    def map(self, context: TaskContext, value: int) -> tuple[CurveColumns, int]:
        numbered_graph, tree = self.numbered_graph, MergeTree(self._load_truth_codes(context))
        edge_list, outputs = numbered_graph.graph.edge_lists[-1], numbered_graph.outputs
        key = "edges", len(numbered_graph.graph.edge_lists) - 1
        bucket_count = outputs.streams[key].spec.shard_count if key in outputs.streams else 0
        for bucket in range(bucket_count):
            context.report_progress(0.7 * bucket / bucket_count)
            if bucket % 2:  # All its keys are equal.
                for edges in outputs.iter_chunks(context, key, bucket):
                    tree.add_edges(index_edges(edges, 3, numbered_graph.shard_offsets))
            else:
                edges = outputs.load_shard(context, key, bucket)
                order = argsort_edges(edges)
                tree.add_edges(index_edges(edges, 3, numbered_graph.shard_offsets, order))
        columns, truth_pair_count = tree.compute_curve(value)
        sign = edge_list.edges.sign
        if edge_list.thresholds:
            keys = np.sort(sign * np.array(edge_list.thresholds))
            rows = columns.threshold[1:].searchsorted(keys, "right")
            columns = columns.take(rows)._replace(threshold=keys)
        else:
            columns = columns.take(slice(1, None))
        thresholds = columns.threshold
        thresholds *= sign
        thresholds += 0.0  # Replaces -0.0.
        return columns, truth_pair_count

    def merge(
        self, context: TaskContext, results: Sequence[tuple[CurveColumns, int]]
    ) -> tuple[CurveColumns, int]:
        (result,) = results
        return result

    def _load_truth_codes(self, context: TaskContext) -> NDArray[np.int32]:
        codes = np.full(self.numbered_graph.node_count, SINGLETON_CODE, np.int32)
        for code in DROPPED_CODE, _NULL_CLUSTER_CODE:
            for shard_index in range(self.numbered_graph.shard_count):
                codes[self.truth.load_shard(context, (code, shard_index))] = code
        first_code, labels = _NULL_CLUSTER_CODE + 1, KeyTable()
        for shard_index in range(self.truth_shard_count):
            labels.clear(len(labels))
            for records in self.truth.iter_chunks(context, _LABEL_STREAM, shard_index):
                label_codes = labels.encode_records(records, 2)
                nodes, node_codes = (
                    replace_keys(records, 2, label_codes, first_code).reshape(-1, 2).T
                )
                codes[nodes] = node_codes
            first_code += len(labels)
        return codes
