"""Finds the root of every node, in tasks that each have the memory of all threads.

If the nodes fit in that memory, there is one task. Otherwise each window of nodes takes one pass
over the remaining edges, from the highest window down, and one pass in ascending order.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from dask_pairs.engine.executors.base import Executor, logger
from dask_pairs.engine.executors.tasks import TaskContext, TaskInput
from dask_pairs.engine.stages.edge_lists.node_numbering import NumberedGraph
from dask_pairs.engine.stages.edge_lists.task_outputs import (
    OutputsReduction,
    TaskOutputs,
    iter_with_progress,
)
from dask_pairs.graph.union_find import NodeWindow, index_edges, resolve_roots
from dask_pairs.records.word_format import Words

ROOT_STAGE_NAME = "Finding components"


def get_window_size(executor: Executor) -> int:
    """Return the node count of a window. A task holds two windows, and some chunks of edges."""
    budget = executor.budget
    byte_count = executor.memory_limit.get_task_pool_bytes(budget) - 4 * budget.max_shard_bytes
    return max(1, min(executor.config.max_window_size, byte_count // 16))


def find_roots(executor: Executor, numbered_graph: NumberedGraph, list_index: int) -> TaskOutputs:
    """Return the root of each node under one edge list, as a stream for each shard index."""
    offsets, window_size = numbered_graph.shard_offsets, get_window_size(executor)
    windows, start = [], 0
    while start < numbered_graph.shard_count:
        stop = max(start + 1, int(offsets.searchsorted(offsets[start] + window_size, "right")) - 1)
        windows.append(range(start, stop))
        start = stop
    if windows[1:]:
        logger.info("Dividing %d nodes into %d windows", numbered_graph.node_count, len(windows))
    key = "edges", list_index
    source, parts = numbered_graph.outputs.select_streams([key]), []
    numbered_graph.outputs.streams.pop(key, None)  # The edges are freed after the first window.
    for shards in reversed(windows):
        reduction = _UniteWindow(source, key, offsets, has_node_numbers=shards is windows[-1])
        identity = source.token, list_index, shards
        source = executor.map_reduce(reduction, [TaskInput(shards, identity)])
        parts.append(source.select_streams(shards))
        source = source.select_streams([key])
    roots = parts.pop()
    for index, shards in enumerate(windows[1:], 1):
        sources = TaskOutputs.combine([roots, parts.pop()])
        resolution = _ResolveWindow(sources, windows[:index], offsets)
        resolved_outputs = executor.map_reduce(
            resolution, [TaskInput(shards, (sources.token, shards))]
        )
        roots = TaskOutputs.combine([roots, resolved_outputs])
    return roots


@dataclass(frozen=True)
class _UniteWindow(OutputsReduction[range]):
    stage_name = ROOT_STAGE_NAME
    source: TaskOutputs
    edge_key: Hashable
    shard_offsets: Words
    has_node_numbers: bool

    def map(self, context: TaskContext, value: range) -> TaskOutputs:
        offsets, outputs = self.shard_offsets, TaskOutputs()
        window = NodeWindow(range(offsets[value.start], offsets[value.stop]))
        total_bytes, byte_count = self.source.get_shard_bytes(self.edge_key, 0), 0
        for chunk in self.source.iter_chunks(context, self.edge_key, 0):
            context.report_progress(byte_count / total_bytes)
            byte_count += chunk.nbytes
            edges = index_edges(chunk, 2, offsets) if self.has_node_numbers else chunk
            outputs.store_words(context, self.edge_key, window.add_edges(edges))
        _store_roots(context, outputs, window.find_roots(), value, offsets)
        return outputs


@dataclass(frozen=True)
class _ResolveWindow(OutputsReduction[range]):
    stage_name = "Resolving components"
    source: TaskOutputs
    lower_windows: Sequence[range]
    shard_offsets: Words

    def map(self, context: TaskContext, value: range) -> TaskOutputs:
        roots, outputs = self._load_roots(context, value), TaskOutputs()
        for shards in iter_with_progress(context, self.lower_windows):
            start = int(self.shard_offsets[shards.start])
            resolve_roots(roots, start, self._load_roots(context, shards))
        _store_roots(context, outputs, roots, value, self.shard_offsets)
        return outputs

    def _load_roots(self, context: TaskContext, shards: range) -> Words:
        offsets = self.shard_offsets - self.shard_offsets[shards.start]
        roots = np.empty(offsets[shards.stop], np.int64)
        for index in shards:
            roots[offsets[index] : offsets[index + 1]] = self.source.load_shard(context, index)
        return roots


def _store_roots(
    context: TaskContext, outputs: TaskOutputs, roots: Words, shards: range, shard_offsets: Words
) -> None:
    offsets = shard_offsets - shard_offsets[shards.start]
    for index in shards:  # A view would keep the complete window in memory.
        outputs.store_words(context, index, roots[offsets[index] : offsets[index + 1]].copy())
