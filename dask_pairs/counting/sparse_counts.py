"""A count table for pairs of codes that are too many for a dense array."""

from collections.abc import Iterator

import numpy as np

from dask_pairs.counting.key_encoding import CodedColumn, Codes, get_count, load_codes
from dask_pairs.jit import (
    Int32Array,
    Int64Array,
    Int64Matrix,
    MutableInt32Array,
    MutableInt64Array,
    as_signed,
    as_unsigned,
    kernel,
)
from dask_pairs.jit.intrinsics import prefetch
from dask_pairs.records.word_format import LOW_32_BITS_MASK, Words

_MIN_PENDING_ENTRY_COUNT = 1 << 20
_CHUNK_CELL_COUNT = 1 << 16
_CHUNK_ROW_COUNT, _PREFETCH_DISTANCE = 1024, 32
_ENTRY_BYTES, _RADIX_BITS = 16, 7
_MAX_CACHED_COUNT = 1 << 31
_ONE = np.uint64(1)


class SparseCountTable:
    """A list of entries of two words: `cluster << 32 | pred`, and a count.

    Most items of a cluster tend to share a cell, so a cache has one slot for each cluster. A row
    that misses it is appended to the list, whose equal entries are added up from time to time.
    """

    def __init__(self, max_bytes: int) -> None:
        self._entries = np.empty(0, np.int64)
        self._entry_count = self._written_entry_count = self._cell_count = self._item_count = 0
        self._max_entry_count = max_bytes // _ENTRY_BYTES
        self._cache: Words | None = np.empty(0, np.int64)
        self._shape = 0, 0

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_entries": self._get_entries()}

    @property
    def nbytes(self) -> int:
        """Includes capacity for half as many new entries as there are cells."""
        return 3 * _ENTRY_BYTES // 2 * self._cell_count + 8 * sum(self._shape)

    def count_cells(self) -> tuple[int, int]:
        """Return a lower and an upper bound on the number of cells, after `compact`."""
        return self._cell_count, self._cell_count

    def add_rows(
        self, clusters: CodedColumn, preds: CodedColumn, weights: Words, shape: tuple[int, int]
    ) -> None:
        """Count the rows, each once if `weights` is empty. All codes so far are below `shape`."""
        self._shape = shape
        self._item_count += int(weights.sum()) if len(weights) else len(preds.values)
        if self._item_count >= _MAX_CACHED_COUNT:
            self._release_cache()
        if self._cache is not None and len(self._cache) < shape[0]:
            cache, self._cache = self._cache, np.zeros(shape[0] + len(self._cache), np.int64)
            self._cache[: len(cache)] = cache
        self._reserve_entries(len(clusters.values))
        buffers = np.zeros((3, _CHUNK_ROW_COUNT + _PREFETCH_DISTANCE), np.int32)
        self._entry_count = _add_rows(
            *clusters,
            *preds,
            weights,
            np.empty(0, np.int64) if self._cache is None else self._cache,
            buffers[0],
            buffers[1],
            buffers[2],
            self._entries,
            self._entry_count,
        )
        threshold = max(_MIN_PENDING_ENTRY_COUNT + sum(shape), 4 * self._cell_count)
        if self._entry_count > min(threshold, self._max_entry_count):
            self._sum_entries()

    def compact(self) -> None:
        """Leave one entry for each cell, and release the cache: later rows are merged tables."""
        self._release_cache()
        if self._entry_count > self._cell_count:
            self._sum_entries()
        if self._written_entry_count > 3 * self._cell_count:
            self._entries = self._get_entries().copy()
            self._written_entry_count = self._cell_count

    def iter_cells(self) -> Iterator[tuple[Codes, Codes, Words]]:
        """Yield chunks of clusters, predictions and counts, in ascending order of cluster."""
        self.compact()
        cells = self._get_entries().reshape(-1, 2)
        for start in range(0, len(cells), _CHUNK_CELL_COUNT):
            chunk = cells[start : start + _CHUNK_CELL_COUNT]
            clusters, preds = np.empty((2, len(chunk)), np.int32)
            _unpack_cells(chunk, clusters, preds, counts := np.empty(len(chunk), np.int64))
            yield clusters, preds, counts

    def _release_cache(self) -> None:
        if self._cache is not None:
            cache, self._cache = self._cache[: self._shape[0]], None
            self._reserve_entries(len(cache))
            self._entry_count = _flush_cache(cache, self._entries, self._entry_count)

    def _get_entries(self) -> Words:
        return self._entries[: 2 * self._entry_count]

    def _reserve_entries(self, new_count: int) -> None:
        if 2 * (entry_count := self._entry_count + new_count) > len(self._entries):
            # Unwritten pages take no memory.
            entries, capacity = self._get_entries(), min(self._max_entry_count, 64 * entry_count)
            self._entries = np.empty(2 * (capacity + entry_count + self._shape[0]), np.int64)
            self._entries[: len(entries)] = entries

    def _sum_entries(self) -> None:
        self._written_entry_count = max(self._written_entry_count, self._entry_count)
        entries, (cluster_count, pred_count) = self._get_entries(), self._shape
        # A first pass on the high bits keeps the writes of the second within the cache.
        shift = 32 + max(0, cluster_count.bit_length() - _RADIX_BITS)
        partitioned_entries = np.empty_like(entries)
        _sort_entries(entries, shift, np.zeros(2**_RADIX_BITS + 1, np.int32), partitioned_entries)
        _sort_entries(partitioned_entries, 32, np.zeros(cluster_count + 1, np.int32), entries)
        self._entry_count = self._cell_count = _sum_entries(entries, np.zeros(pred_count, np.int32))


@kernel
def _add_rows(
    cluster_values: Int32Array,
    cluster_lookup: Int32Array,
    cluster_offset: int,
    pred_values: Int32Array,
    pred_lookup: Int32Array,
    pred_offset: int,
    weights: Int64Array,
    cache: MutableInt64Array,
    clusters: MutableInt32Array,
    preds: MutableInt32Array,
    missed_rows: MutableInt32Array,
    entries: MutableInt64Array,
    entry_count: int,
) -> int:
    """A slot is `count << 32 | pred`, and is replaced until its cell has a second item.

    Whether a row misses is too random for a branch, so masks select. Returns the new entry count.
    """
    for start in range(0, len(cluster_values), _CHUNK_ROW_COUNT):
        rows = slice(start, start + _CHUNK_ROW_COUNT)
        load_codes(cluster_values[rows], cluster_lookup, cluster_offset, clusters)
        load_codes(pred_values[rows], pred_lookup, pred_offset, preds)
        counts, row_count = weights[rows], len(cluster_values[rows])
        miss_count = 0 if len(cache) else row_count
        for row in range(row_count if len(cache) else 0):
            prefetch(cache, np.int64(clusters[as_unsigned(row + _PREFETCH_DISTANCE)]))
            slot = cache[np.uint32(clusters[row])]
            is_hit = np.int64(np.uint32(slot) == np.uint32(preds[row]))
            cache[np.uint32(clusters[row])] = slot + (is_hit * get_count(counts, row) << 32)
            missed_rows[as_unsigned(miss_count)] = row
            miss_count += as_signed(1 - is_hit)
        for miss_index in range(miss_count):
            row = missed_rows[miss_index] if len(cache) else miss_index
            cluster, pred = np.uint32(clusters[np.uint32(row)]), np.int64(preds[np.uint32(row)])
            count = get_count(counts, row)
            if len(cache):
                slot, row_word = cache[cluster], count << 32 | pred
                hit_mask = -np.int64(slot & LOW_32_BITS_MASK == pred)  # It has been replaced.
                swap_bits = (slot ^ row_word) & -np.int64(slot < 2 << 32) & ~hit_mask
                cache[cluster] = (slot ^ swap_bits) + (count << 32 & hit_mask)
                row_word = (row_word ^ swap_bits) & ~hit_mask
                count, pred = row_word >> 32, row_word & LOW_32_BITS_MASK
            index = as_unsigned(2 * entry_count)
            entries[index], entries[index + _ONE] = np.int64(cluster) << 32 | pred, count
            entry_count += count != 0
    return entry_count


@kernel
def _flush_cache(cache: Int64Array, entries: MutableInt64Array, entry_count: int) -> int:
    for cluster in range(len(cache)):
        index, count = as_unsigned(2 * entry_count), cache[cluster] >> 32
        entries[index] = cluster << 32 | cache[cluster] & LOW_32_BITS_MASK
        entries[index + _ONE] = count
        entry_count += count != 0
    return entry_count


@kernel
def _sort_entries(
    entries: Int64Array, shift: int, cursors: MutableInt32Array, output: MutableInt64Array
) -> None:
    """Counting-sort `entries` by `key >> shift`. `cursors` must be zero."""
    for entry in range(len(entries) // 2):
        cursors[as_unsigned(entries[2 * entry] >> shift) + _ONE] += 1
    total = 0
    for bucket in range(len(cursors)):
        total += cursors[bucket]
        cursors[bucket] = total
    for entry in range(len(entries) // 2):
        key = entries[2 * entry]
        index = 2 * cursors[as_unsigned(key >> shift)]
        cursors[as_unsigned(key >> shift)] += 1
        prefetch(output, index + 16)
        output[as_unsigned(index)], output[as_unsigned(index + 1)] = key, entries[2 * entry + 1]


@kernel
def _sum_entries(entries: MutableInt64Array, last_cells: MutableInt32Array) -> int:
    """Sum the counts of equal keys in sorted `entries` in place, and return the cell count.

    `last_cells` has the latest cell of each prediction, plus one.
    """
    cell_count = first_cell = previous_key = 0
    for entry in range(len(entries) // 2):
        key, count = entries[2 * entry], entries[2 * entry + 1]
        first_cell += cell_count - first_cell & -as_signed((key ^ previous_key) >> 32 != 0)
        previous_key, entries[as_unsigned(2 * cell_count) + _ONE] = key, 0
        cell = last_cells[as_unsigned(key & LOW_32_BITS_MASK)] - 1
        is_new = as_signed(cell < first_cell)
        cell += cell_count - cell & -is_new
        last_cells[as_unsigned(key & LOW_32_BITS_MASK)] = cell + 1
        entries[as_unsigned(2 * cell)] = key
        entries[as_unsigned(2 * cell) + _ONE] += count
        cell_count += is_new
    return cell_count


@kernel
def _unpack_cells(
    cells: Int64Matrix,
    clusters: MutableInt32Array,
    preds: MutableInt32Array,
    counts: MutableInt64Array,
) -> None:
    for cell in range(len(counts)):
        clusters[cell], preds[cell] = cells[cell, 0] >> 32, cells[cell, 0] & LOW_32_BITS_MASK
        counts[cell] = cells[cell, 1]
