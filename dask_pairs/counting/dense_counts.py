"""A direct-indexed count table for small key spaces, with one byte per key."""

from collections.abc import Iterator

import numpy as np
from numpy import uint32

from dask_pairs.counting.key_encoding import CodedColumn, Codes, load_codes
from dask_pairs.jit import (
    Int32Array,
    Int64Array,
    MutableInt32Array,
    MutableInt64Array,
    MutableInt64Matrix,
    MutableUInt8Array,
    UInt8Array,
    as_unsigned,
    inline_kernel,
    kernel,
)
from dask_pairs.jit.intrinsics import likely, load_unaligned, prefetch
from dask_pairs.records.group_by import assign_codes
from dask_pairs.records.word_format import Words

_CHUNK_CELL_COUNT = 1 << 16
_CHUNK_ROW_COUNT = 1 << 11
# Slots at the end of the array whose counts are discarded.
_DUMMY_SLOT_COUNT = 64


class DenseCountTable:
    """Stores the low byte of each count in an array, and the carries in a list."""

    def __init__(self, cluster_radix: int, pred_radix: int) -> None:
        self._low_bytes = np.zeros(cluster_radix * pred_radix + _DUMMY_SLOT_COUNT, np.uint8)
        self._pred_radix = pred_radix
        self._carries = [np.empty((2, 0), np.int64)]
        self._carry_count = 0

    @property
    def nbytes(self) -> int:
        return self._low_bytes.nbytes + self._carries[0].nbytes

    def count_cells(self) -> tuple[int, int]:
        """Return a lower and an upper bound on the number of cells."""
        nonzero_count = int(np.count_nonzero(self._low_bytes))
        return nonzero_count, nonzero_count + self._carry_count

    def add_rows(
        self, clusters: CodedColumn, preds: CodedColumn, weights: Words, shape: tuple[int, int]
    ) -> None:
        """Count the rows, each once if `weights` is empty."""
        carries = np.empty((len(preds.values), 2), np.int64)
        keys, pred_codes = np.empty((2, _CHUNK_ROW_COUNT), np.int32)
        carry_count = _add_rows(
            *clusters, *preds, weights, self._pred_radix, keys, pred_codes, self._low_bytes, carries
        )
        self._carries.append(carries[:carry_count].T.copy())
        self._carry_count += carry_count
        if self._carry_count > _CHUNK_CELL_COUNT + 2 * self._carries[0].shape[1]:
            self.compact()

    def compact(self) -> None:
        """Leave one carry for each key, in ascending order of key."""
        if len(self._carries) > 1:
            keys, counts = np.concatenate(self._carries, axis=1)
            codes, distinct_keys = assign_codes(keys)
            sums = np.zeros(len(distinct_keys), np.int64)
            np.add.at(sums, codes, counts)
            order = distinct_keys.argsort()
            self._carries = [np.array([distinct_keys[order], sums[order]])]
            self._carry_count = len(order)

    def iter_cells(self) -> Iterator[tuple[Codes, Codes, Words]]:
        """Yield chunks of clusters, predictions and counts, in ascending order of cluster."""
        self.compact()
        (carry_keys, carry_counts), start = self._carries[0], 0
        while start < len(self._low_bytes):
            chunk_size = min(_CHUNK_CELL_COUNT, len(self._low_bytes))
            keys, counts = np.empty(chunk_size, np.int32), np.empty(chunk_size, np.int64)
            carries = slice(carry_keys.searchsorted(start), None)
            start, cell_count = _extract_cells(
                self._low_bytes, carry_keys[carries], carry_counts[carries], start, keys, counts
            )
            if cell_count:
                clusters = keys[:cell_count] // self._pred_radix
                yield clusters, keys[:cell_count] - clusters * self._pred_radix, counts[:cell_count]


@kernel
def _extract_cells(
    low_bytes: UInt8Array,
    carry_keys: Int64Array,
    carry_counts: Int64Array,
    key: int,
    keys: MutableInt32Array,
    counts: MutableInt64Array,
) -> tuple[int, int]:
    """List the cells from `key` until `keys` is full. Return the next key and the cell count."""
    cell_count = carry = 0
    while key < len(low_bytes) and cell_count < len(keys):
        carry_key = carry_keys[carry] if carry < len(carry_keys) else len(low_bytes)
        if key == carry_key:
            keys[cell_count], counts[cell_count] = key, low_bytes[key] + carry_counts[carry]
            key, cell_count, carry = key + 1, cell_count + 1, carry + 1
            continue
        end = min(carry_key, key + 8, key + len(keys) - cell_count)
        if end < key + 8 or load_unaligned(low_bytes, key):
            for index in range(key, end):
                keys[as_unsigned(cell_count)] = index
                counts[as_unsigned(cell_count)] = low_bytes[as_unsigned(index)]
                cell_count += low_bytes[as_unsigned(index)] != 0
        key = end
    return key, cell_count


@kernel
def _add_rows(
    cluster_values: Int32Array,
    cluster_lookup: Int32Array,
    cluster_offset: int,
    pred_values: Int32Array,
    pred_lookup: Int32Array,
    pred_offset: int,
    weights: Int64Array,
    pred_radix: int,
    keys: MutableInt32Array,
    preds: MutableInt32Array,
    low_bytes: MutableUInt8Array,
    carries: MutableInt64Matrix,
) -> int:
    """Count the rows in chunks that stay in the L1 cache, and return the number of carries."""
    # Reading a batch evicts the table, and a sequential prefetch is faster than random misses.
    for offset in range(0, len(low_bytes) if len(low_bytes) < 8 * len(pred_values) else 0, 64):
        prefetch(low_bytes, offset)
    carry_count = 0
    for start in range(0, len(pred_values), len(keys)):
        rows = slice(start, start + len(keys))
        load_codes(cluster_values[rows], cluster_lookup, cluster_offset, keys)
        load_codes(pred_values[rows], pred_lookup, pred_offset, preds)
        chunk = keys[: len(pred_values[rows])]
        for row in range(len(chunk)):
            chunk[row] = uint32(chunk[row]) * uint32(pred_radix) + uint32(preds[row])
        if len(weights):
            for row in range(len(chunk)):
                carry_count = _add_count(
                    chunk[row], weights[start + row], low_bytes, carries, carry_count
                )
            continue
        for _ in range(2):
            key, count = _redirect_repeated_key(chunk, len(low_bytes) - _DUMMY_SLOT_COUNT)
            carry_count = _add_count(key, count, low_bytes, carries, carry_count)
        for row in range(len(chunk)):
            carry_count = _add_count(chunk[row], 1, low_bytes, carries, carry_count)
        for offset in range(len(low_bytes) - _DUMMY_SLOT_COUNT, len(low_bytes)):
            low_bytes[as_unsigned(offset)] = 0
    return carry_count


@inline_kernel
def _add_count(
    key: int,
    count: int,
    low_bytes: MutableUInt8Array,
    carries: MutableInt64Matrix,
    carry_count: int,
) -> int:
    total = low_bytes[uint32(key)] + count
    low_bytes[uint32(key)] = total & 255
    if likely(total < 256):
        return carry_count
    carries[carry_count, 0], carries[carry_count, 1] = key, total & -256
    return carry_count + 1


@inline_kernel
def _redirect_repeated_key(keys: MutableInt32Array, first_dummy: int) -> tuple[int, int]:
    """Redirect the rows of a repeated key to dummy slots, and return it with their number.

    Consecutive additions to one byte would stall.
    """
    row = 1
    while row < min(16, len(keys)) and keys[row] != keys[row - 1]:
        row += 1
    if row >= min(16, len(keys)):
        return first_dummy, 0
    repeated_key, count = keys[row], 0
    for row in range(len(keys)):
        is_repeat = keys[row] == repeated_key
        count += is_repeat
        keys[row] = first_dummy + (row & _DUMMY_SLOT_COUNT - 1) if is_repeat else keys[row]
    return repeated_key, count
