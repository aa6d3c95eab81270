"""Connected components by union-find, over a window of the nodes at a time.

A *node number* is `shard_index << 32 | code`, which a task can assign without knowing the sizes of
other shards. A *node index* is dense: the code plus the node count of all earlier shards.

A node's parent never has a larger index. A window therefore needs only its own parents: a node
below it acts as a root, and an edge between two such nodes is left for a lower window.
"""

import numpy as np

from dask_pairs.jit import Int64Array, MutableInt64Array, as_unsigned, inline_kernel, kernel
from dask_pairs.jit.intrinsics import likely, prefetch
from dask_pairs.records.word_format import LOW_32_BITS_MASK, NO_WORDS, Words

SHARD_SHIFT = 32
PREFETCH_DISTANCE = 32


def index_edges(
    edges: Words, field_count: int, shard_offsets: Words, order: Words = NO_WORDS
) -> Words:
    """Return rows of `field_count` words in `order`, with indices for the two node numbers."""
    output = np.empty(len(edges), np.int64)
    _index_edges(edges, field_count, shard_offsets, order, output)
    return output


class NodeWindow:
    """The parents of the nodes with the indices `nodes`."""

    def __init__(self, nodes: range) -> None:
        self._start = nodes.start
        self._parents = np.arange(nodes.start, nodes.stop + 1, dtype=np.int64)  # Never empty.

    def add_edges(self, edges: Words) -> Words:
        """Unite the pairs of node indices in `edges`. Return the pairs left for lower windows."""
        remaining_edges = np.empty(len(edges) if self._start else 0, np.int64)
        word_count = _unite_nodes(edges, self._start, self._parents, remaining_edges)
        return remaining_edges[:word_count].copy()

    def find_roots(self) -> Words:
        """Return the root of each node, which may be any node of its component below the window."""
        _flatten_parents(self._start, self._parents)
        return self._parents[:-1]


@kernel
def resolve_roots(roots: MutableInt64Array, lower_start: int, lower_roots: Int64Array) -> None:
    """Replace each of `roots` that is in the window at `lower_start` by its root there."""
    for index in range(len(roots)):
        if 0 <= roots[index] - lower_start < len(lower_roots):
            roots[index] = lower_roots[roots[index] - lower_start]


@kernel
def _index_edges(
    edges: Int64Array,
    field_count: int,
    shard_offsets: Int64Array,
    order: Int64Array,
    output: MutableInt64Array,
) -> None:
    for row in range(len(edges) // field_count):
        offset = field_count * (order[row] if len(order) else row)
        for field_index in range(2):
            number = edges[as_unsigned(offset + field_index)]
            output[as_unsigned(row * field_count + field_index)] = shard_offsets[
                as_unsigned(number >> SHARD_SHIFT)
            ] + (number & LOW_32_BITS_MASK)
        if field_count > 2:
            output[as_unsigned(row * field_count + 2)] = edges[as_unsigned(offset + 2)]


@inline_kernel
def _get_parent(node: int, start: int, parents: Int64Array) -> int:
    parent: int = parents[as_unsigned(max(0, node - start))]
    return parent if node >= start else node


@inline_kernel
def _find_root(node: int, start: int, parents: MutableInt64Array) -> int:
    """Return the root of `node`, and shorten the path to it."""
    while True:
        # Most paths are this short, and a loop over their steps would mispredict its exit.
        root = _get_parent(
            _get_parent(_get_parent(node, start, parents), start, parents), start, parents
        )
        if likely(node >= start):
            parents[as_unsigned(node - start)] = root
        if likely(_get_parent(root, start, parents) == root):
            return root
        node = root


@kernel
def _unite_nodes(
    edges: Int64Array, start: int, parents: MutableInt64Array, remaining_edges: MutableInt64Array
) -> int:
    word_count = 0
    for offset in range(0, len(edges), 2):
        if offset + 3 * PREFETCH_DISTANCE < len(edges):
            # Load the first three levels of later paths, each once the level before has arrived.
            for side in range(offset, offset + 2):
                prefetch(parents, edges[as_unsigned(side + 3 * PREFETCH_DISTANCE)] - start)
                node = max(0, edges[as_unsigned(side + 2 * PREFETCH_DISTANCE)] - start)
                prefetch(parents, parents[as_unsigned(node)] - start)
                node = max(0, edges[as_unsigned(side + PREFETCH_DISTANCE)] - start)
                node = max(0, parents[as_unsigned(node)] - start)
                prefetch(parents, parents[as_unsigned(node)] - start)
        left = _find_root(edges[as_unsigned(offset)], start, parents)
        right = _find_root(edges[as_unsigned(offset + 1)], start, parents)
        low, high = min(left, right), max(left, right)
        if high >= start:
            parents[as_unsigned(high - start)] = low
        elif low != high:
            remaining_edges[word_count], remaining_edges[word_count + 1] = low, high
            word_count += 2
    return word_count


@kernel
def _flatten_parents(start: int, parents: MutableInt64Array) -> None:
    for index in range(len(parents)):
        if index + PREFETCH_DISTANCE < len(parents):
            prefetch(parents, parents[index + PREFETCH_DISTANCE] - start)
        if parents[index] >= start:
            parents[index] = parents[as_unsigned(parents[index] - start)]
