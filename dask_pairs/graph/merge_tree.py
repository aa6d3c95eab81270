"""Pair counts and B-cubed scores after every merge of Kruskal's algorithm.

No component keeps a table of its truth labels. Instead the items are put in the leaf order of the
merge tree, where every component that ever exists is an interval. Two items are joined by the
latest merge between their positions, and the items of one truth cluster that are adjacent in that
order determine all merges that join pairs of that cluster. That takes a fixed number of passes.

An edge is three words: two node indices, and the bits of a float64 *key*. Lower keys merge first.
"""

import numpy as np
from numpy.typing import NDArray

from dask_pairs.graph.union_find import PREFETCH_DISTANCE
from dask_pairs.jit import (
    Int32Array,
    Int64Array,
    MutableFloat64Array,
    MutableInt32Array,
    MutableInt64Array,
    as_unsigned,
    inline_kernel,
    kernel,
)
from dask_pairs.jit.intrinsics import likely, prefetch
from dask_pairs.model.curve_data import CurveColumns
from dask_pairs.records.word_format import Words

# The truth codes of an item that is a cluster of its own, and of a node that is not scored.
SINGLETON_CODE, DROPPED_CODE = -1, -2
MAX_NODE_COUNT = 2**31 - 2
# Pair counts must fit in int64.
MAX_ITEM_COUNT = 2**32
BYTES_PER_NODE = 100
# The merge index between items that no merge joins.
_NO_MERGE = 2**31 - 1


class MergeTree:
    """Records the merges of components. `truth_codes` has the truth cluster of each node."""

    def __init__(self, truth_codes: NDArray[np.int32]) -> None:
        self._truth_codes = truth_codes
        # A root holds the complement of its component's item count.
        self._parents = np.where(truth_codes == DROPPED_CODE, np.int32(~0), np.int32(~1))
        # For each merge: the absorbed root, the remaining root, and their item counts.
        self._merges = np.empty(4 * len(truth_codes), np.int32)
        # Like all columns of the curve, it starts with the state before any merge.
        self._keys = np.empty(len(truth_codes) + 1, np.int64)
        self._merge_count = 0

    def add_edges(self, edges: Words) -> None:
        """Add `edges`, whose keys ascend from those of the previous call."""
        self._merge_count = _merge_components(
            edges, self._parents, self._merges, self._keys[1:], self._merge_count
        )

    def compute_curve(self, unlisted_count: int) -> tuple[CurveColumns, int]:
        """Return the initial state and a row for each key that merges, and the truth's pair count.

        `unlisted_count` further items are singletons on both sides. This consumes the tree.
        """
        merges, row_count = self._merges[: 4 * self._merge_count], self._merge_count + 1
        node_count, codes = len(self._truth_codes), self._truth_codes
        listed_count = int(np.count_nonzero(codes != DROPPED_CODE))
        item_count = listed_count + unlisted_count
        boundaries, ordered_codes = np.empty((2, listed_count), np.int32)
        _order_leaves(merges, codes, self._parents, boundaries, ordered_codes)
        del self._parents, self._truth_codes, codes
        # For each truth cluster: its next index in `joining_merges`, and its last position.
        cursors = np.zeros(2 * (int(ordered_codes.max(initial=0)) + 1), np.int32)
        joining_merges, stack = np.empty((2, listed_count), np.int32)
        _find_joining_merges(ordered_codes, boundaries, cursors, stack, joining_merges)
        del boundaries, ordered_codes
        ends = cursors[::2].copy()
        # Sums of rounded terms in fixed point do not depend on the order of tied edges.
        scale = float(1 << (62 - item_count.bit_length()))
        yy, recall = np.zeros(row_count, np.int64), np.zeros(row_count, np.int64)
        truth_pair_count = _count_joined_pairs(joining_merges, ends, scale, stack, yy, recall)
        recall[0] += (item_count - int(ends[-1])) * int(scale)
        del joining_merges, stack, cursors, ends
        keys = self._keys[:row_count].view(np.float64)
        keys[0] = np.nan
        pred_pairs, clusters, largest = (np.empty(row_count, np.int64) for _ in range(3))
        precision = np.empty(row_count)
        columns = keys, yy, pred_pairs, precision, recall.view(np.float64), clusters, largest
        joined_pairs = np.zeros(node_count, np.int64)
        end = _accumulate_rows(merges, item_count, scale, joined_pairs, recall, *columns)
        del self._merges, merges, joined_pairs
        # A copy releases the unused rows.
        rows = [column[:end].copy() if 2 * end < row_count else column[:end] for column in columns]
        return CurveColumns._make(rows), truth_pair_count


@inline_kernel
def _get_parent(node: int, parents: Int32Array) -> int:
    parent: int = parents[as_unsigned(node)]
    return node if parent < 0 else parent


@inline_kernel
def _find_root(node: int, parents: Int32Array) -> int:
    # Union by size keeps paths short, and a loop over the first steps would mispredict its exit.
    node = _get_parent(_get_parent(_get_parent(node, parents), parents), parents)
    while not likely(parents[as_unsigned(node)] < 0):
        node = parents[as_unsigned(node)]
    return node


@kernel
def _merge_components(
    edges: Int64Array,
    parents: MutableInt32Array,
    merges: MutableInt32Array,
    keys: MutableInt64Array,
    merge_count: int,
) -> int:
    """Whether an edge merges is unpredictable, so each is recorded, and may then be overwritten."""
    for offset in range(0, len(edges), 3):
        if offset + 3 * PREFETCH_DISTANCE < len(edges):
            for side in range(offset, offset + 2):
                prefetch(parents, edges[as_unsigned(side + 3 * PREFETCH_DISTANCE)])
                node = edges[as_unsigned(side + 3 * (PREFETCH_DISTANCE // 2))]
                prefetch(parents, _get_parent(node, parents))
                node = edges[as_unsigned(side + 3 * (PREFETCH_DISTANCE // 4))]
                prefetch(parents, _get_parent(_get_parent(node, parents), parents))
        left_node, right_node = edges[as_unsigned(offset)], edges[as_unsigned(offset + 1)]
        left, right = (
            _find_root(left_node, parents),
            _find_root(right_node, parents),
        )
        swap = (left ^ right) * (parents[as_unsigned(left)] > parents[as_unsigned(right)])
        child, root = right ^ swap, left ^ swap
        child_size = ~parents[as_unsigned(child)] * (left != right)
        root_size = ~parents[as_unsigned(root)]
        parents[as_unsigned(left_node)] = parents[as_unsigned(right_node)] = root
        parents[as_unsigned(child)] = root
        parents[as_unsigned(root)] = ~(child_size + root_size)
        index = 4 * merge_count
        merges[as_unsigned(index)], merges[as_unsigned(index + 1)] = child, root
        merges[as_unsigned(index + 2)], merges[as_unsigned(index + 3)] = child_size, root_size
        keys[as_unsigned(merge_count)] = edges[as_unsigned(offset + 2)]
        # A component of dropped nodes connects others, but changes no cluster.
        merge_count += child_size != 0
    return merge_count


@kernel
def _order_leaves(
    merges: Int32Array,
    codes: Int32Array,
    positions: MutableInt32Array,
    boundaries: MutableInt32Array,
    ordered_codes: MutableInt32Array,
) -> None:
    """Replace the parents in `positions`, and fill the truth code of each position.

    `boundaries` receives the merge that joins each position to the one before it.
    """
    position = 0
    for node in range(len(positions)):
        if positions[node] < ~0:
            size = ~positions[node]
            positions[node], boundaries[position] = position, _NO_MERGE
            position += size
    merge_count = len(merges) // 4
    for merge in range(merge_count - 1, -1, -1):
        if merge >= PREFETCH_DISTANCE:
            prefetch(positions, merges[4 * (merge - PREFETCH_DISTANCE)])
            prefetch(positions, merges[4 * (merge - PREFETCH_DISTANCE) + 1])
            prefetch_offset = 4 * (merge - PREFETCH_DISTANCE // 2)
            prefetch(
                boundaries, positions[merges[prefetch_offset + 1]] + merges[prefetch_offset + 3]
            )
        position = positions[merges[4 * merge + 1]] + merges[4 * merge + 3]
        positions[merges[4 * merge]], boundaries[position] = position, merge
    for node in range(len(positions)):
        if node + PREFETCH_DISTANCE < len(positions):
            prefetch(ordered_codes, positions[node + PREFETCH_DISTANCE])
        if codes[node] != DROPPED_CODE:
            ordered_codes[positions[node]] = codes[node]


@kernel
def _find_joining_merges(
    codes: Int32Array,
    boundaries: Int32Array,
    cursors: MutableInt32Array,
    stack: MutableInt32Array,
    joining_merges: MutableInt32Array,
) -> None:
    """List, by truth cluster, the merge that joins each item to the previous one of its cluster."""
    for position in range(len(codes)):
        if position + PREFETCH_DISTANCE < len(codes):
            prefetch(cursors, 2 * codes[position + PREFETCH_DISTANCE])
        if codes[position] >= 0:
            cursors[2 * codes[position]] += 1
    start = 0
    for index in range(0, len(cursors), 2):
        size = cursors[index]
        cursors[index], cursors[index + 1] = start, -1
        start += size
    depth = 0  # The stack has the positions whose boundary exceeds all later ones.
    for position in range(len(codes)):
        if position + 2 * PREFETCH_DISTANCE < len(codes):
            prefetch(cursors, 2 * codes[position + 2 * PREFETCH_DISTANCE])
            prefetch(joining_merges, cursors[2 * max(0, codes[position + PREFETCH_DISTANCE])])
        while depth and boundaries[stack[depth - 1]] <= boundaries[position]:
            depth -= 1
        stack[depth] = position
        depth += 1
        index = 2 * codes[position]
        if index < 0:
            continue
        low, high, previous = 0, depth - 1, cursors[index + 1]
        if previous == position - 1:
            low = high
        while previous >= 0 and low < high:
            middle = (low + high) >> 1
            low, high = (low, middle) if stack[middle] > previous else (middle + 1, high)
        joining_merges[cursors[index]] = boundaries[stack[low]]
        cursors[index] += 1
        cursors[index + 1] = position


@inline_kernel
def _scale_quotient(numerator: int, denominator: int, scale: float) -> np.int64:
    return np.int64(numerator / denominator * scale + 0.5)


@kernel
def _count_joined_pairs(
    joining_merges: Int32Array,
    ends: Int32Array,
    scale: float,
    stack: MutableInt32Array,
    yy: MutableInt64Array,
    recall: MutableInt64Array,
) -> int:
    """Add the increase by each merge to its row of `yy` and `recall`. Return the truth's pairs."""
    start = truth_pair_count = 0
    for end in ends:
        size, depth = end - start, 0
        if not size:
            continue
        truth_pair_count += size * (size - 1) // 2
        recall[0] += size * _scale_quotient(1, size, scale)
        for index in range(start + 1, end + 1):
            if index + PREFETCH_DISTANCE < len(joining_merges):
                prefetch(yy, joining_merges[index + PREFETCH_DISTANCE] + 1)
                prefetch(recall, joining_merges[index + PREFETCH_DISTANCE] + 1)
            merge = joining_merges[index] if index < end else _NO_MERGE
            # A merge joins the items back to the previous later merge with those up to the next.
            while depth and joining_merges[stack[depth - 1]] <= merge:
                depth -= 1
                middle = stack[depth]
                if joining_merges[middle] != _NO_MERGE:
                    row = joining_merges[middle] + 1
                    left, right = middle - (stack[depth - 1] if depth else start), index - middle
                    yy[row] += left * right
                    recall[row] += (
                        _scale_quotient((left + right) * (left + right), size, scale)
                        - _scale_quotient(left * left, size, scale)
                        - _scale_quotient(right * right, size, scale)
                    )
            if index < end:
                stack[depth] = index
                depth += 1
        start = end
    return truth_pair_count


@kernel
def _accumulate_rows(
    merges: Int32Array,
    item_count: int,
    scale: float,
    joined_pairs: MutableInt64Array,
    recall_increases: Int64Array,
    keys: MutableFloat64Array,
    yy: MutableInt64Array,
    pred_pairs: MutableInt64Array,
    precision: MutableFloat64Array,
    recall: MutableFloat64Array,
    clusters: MutableInt64Array,
    largest: MutableInt64Array,
) -> int:
    """Replace the increases by totals, with one row for each key. Return the row count."""
    yy_total = pred_total = row_count = 0
    precision_total, recall_total = item_count * np.int64(scale), 0
    max_size, denominator = 1, item_count * scale
    for row in range(len(keys)):
        if row + PREFETCH_DISTANCE < len(keys):
            prefetch(joined_pairs, merges[4 * (row + PREFETCH_DISTANCE - 1)])
            prefetch(joined_pairs, merges[4 * (row + PREFETCH_DISTANCE - 1) + 1])
        if row:
            child, root = merges[4 * row - 4], merges[4 * row - 3]
            child_size, root_size = merges[4 * row - 2], merges[4 * row - 1]
            size = child_size + root_size
            pair_count = joined_pairs[child] + joined_pairs[root] + yy[row]
            precision_total += (
                _scale_quotient(size + 2 * pair_count, size, scale)
                - _scale_quotient(child_size + 2 * joined_pairs[child], child_size, scale)
                - _scale_quotient(root_size + 2 * joined_pairs[root], root_size, scale)
            )
            joined_pairs[root] = pair_count
            pred_total += child_size * root_size
            max_size = max(max_size, size)
        yy_total += yy[row]
        recall_total += recall_increases[row]
        if row + 1 == len(keys) or keys[row + 1] != keys[row]:
            keys[row_count], yy[row_count], pred_pairs[row_count] = keys[row], yy_total, pred_total
            precision[row_count] = precision_total / denominator
            recall[row_count] = recall_total / denominator
            clusters[row_count], largest[row_count] = item_count - row, max_size
            row_count += 1
    return row_count
