"""Sorts the edges of a sweep by key: a range partitioning, and then a sort of each bucket.

An edge is three words: two node numbers, and the bits of a float64 key.
"""

import numpy as np
from numpy.typing import NDArray

from dask_pairs.jit import (
    Float64Array,
    Int32Array,
    Int64Array,
    MutableInt32Array,
    MutableInt64Array,
    as_unsigned,
    kernel,
)
from dask_pairs.jit.intrinsics import prefetch
from dask_pairs.records.word_format import Words

_MAX_INT64 = 2**63 - 1
_SEARCH_BATCH_ROWS = 256


def partition_edges(edges: Words, splitters: NDArray[np.float64]) -> tuple[Words, Words]:
    """Order `edges` by bucket, and return them with the word offset of each bucket.

    Bucket `2 * i + 1` has the keys that equal `splitters[i]`, and so needs no sorting however large
    it is. The even buckets have the keys in between.
    """
    buckets = np.empty(len(edges) // 3, np.int32)
    offsets = np.zeros(2 * len(splitters) + 2, np.int64)
    # The padding to a power of two gives a binary search without branches.
    padded_splitters = np.full(1 << len(splitters).bit_length(), np.nan)
    padded_splitters[: len(splitters)] = splitters
    _assign_key_buckets(edges.view(np.float64), padded_splitters, buckets, offsets[1:])
    offsets, output = offsets.cumsum(), np.empty(len(edges), np.int64)
    _scatter_edges(edges, buckets, offsets.copy(), output)
    return output, offsets


def argsort_edges(edges: Words) -> Words:
    """Return the row numbers of `edges` by ascending key."""
    # Sorting words is several times faster than `argsort`, so each holds a row number below as
    # many leading bits of the key as fit. That nearly always decides the order.
    order = np.empty(len(edges) // 3, np.int64)
    row_bit_count = len(order).bit_length()
    is_exact = _pack_sort_keys(edges, row_bit_count, order)
    order.sort()
    order &= (1 << row_bit_count) - 1
    if is_exact:
        return order
    keys = edges.view(np.float64)[2::3][order]
    # A stable sort takes linear time on nearly sorted keys.
    return order[keys.argsort(kind="stable")] if (keys[1:] < keys[:-1]).any() else order


@kernel
def _pack_sort_keys(edges: Int64Array, row_bit_count: int, words: MutableInt64Array) -> bool:
    """Fill `words`, and return whether they hold all bits in which the keys differ."""
    low, high = _MAX_INT64, -_MAX_INT64
    for row in range(len(words)):
        bits = edges[3 * row + 2]
        words[row] = bits ^ (bits >> 63 & _MAX_INT64)  # These integers are ordered as the floats.
        low, high = min(low, words[row]), max(high, words[row])
    shift = 0
    key_range = as_unsigned(high) - as_unsigned(low)
    while key_range >> as_unsigned(shift) >> as_unsigned(63 - row_bit_count):
        shift += 1
    for row in range(len(words)):
        leading_bits = np.int64((as_unsigned(words[row]) - as_unsigned(low)) >> as_unsigned(shift))
        words[row] = leading_bits << row_bit_count | row
    return shift == 0


@kernel
def _assign_key_buckets(
    edges: Float64Array,
    splitters: Float64Array,
    buckets: MutableInt32Array,
    sizes: MutableInt64Array,
) -> None:
    buckets[:] = 0
    for start in range(0, len(buckets), _SEARCH_BATCH_ROWS):
        # One step for many rows at a time, since the steps of one search depend on each other.
        end, step = min(len(buckets), start + _SEARCH_BATCH_ROWS), len(splitters) >> 1
        while step:
            for row in range(start, end):
                index = as_unsigned(row)
                splitter = splitters[as_unsigned(buckets[index] + step - 1)]
                buckets[index] += step * (splitter < edges[as_unsigned(3 * row + 2)])
            step >>= 1
        for row in range(start, end):
            buckets[row] = 2 * buckets[row] + (splitters[buckets[row]] == edges[3 * row + 2])
            sizes[buckets[row]] += 3


@kernel
def _scatter_edges(
    edges: Int64Array, buckets: Int32Array, cursors: MutableInt64Array, output: MutableInt64Array
) -> None:
    for row in range(len(buckets)):
        offset = cursors[as_unsigned(buckets[row])]
        cursors[as_unsigned(buckets[row])] = offset + 3
        prefetch(output, offset + 16)
        for index in range(3):
            output[as_unsigned(offset + index)] = edges[as_unsigned(3 * row + index)]
