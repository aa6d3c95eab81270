"""Sums the frequent cells of two integer columns, when there is no count table."""

from collections.abc import Iterator, Sequence

import numpy as np

from dask_pairs.counting.key_encoding import get_count
from dask_pairs.jit import Int64Array, MutableInt32Array, MutableInt64Matrix, as_unsigned, kernel
from dask_pairs.records.column import Column
from dask_pairs.records.hashing import TABLE_SEED, map_hash_to_bucket
from dask_pairs.records.word_format import NO_WORDS, Words

type WeightedRows = tuple[Sequence[Column], Words | None]

_MAX_SLOT_COUNT, _SLOT_BYTES = 1 << 14, 32
_CHUNK_ROW_COUNT = 1 << 11
# After a batch in which most rows miss, this many batches skip the cache.
_SKIPPED_BATCH_COUNT = 32


def is_cacheable(columns: Sequence[Column]) -> bool:
    return len(columns) == 2 and all(
        column.label_array is None and column.flags is None for column in columns
    )


class CellCache:
    """A direct-mapped cache. A slot has a truth label, a predicted label and a count."""

    def __init__(self, max_bytes: int) -> None:
        slot_count = min(_MAX_SLOT_COUNT, max_bytes // _SLOT_BYTES + 1)
        self._slots = np.zeros((slot_count, _SLOT_BYTES // 8), np.int64)
        self._batches_to_skip = 0

    def add_rows(self, columns: Sequence[Column], weights: Words | None) -> Iterator[WeightedRows]:
        """Yield the evicted cells, and the rows that were not cached."""
        self._batches_to_skip -= 1
        row_count, cached_count = len(columns[0].values), 0
        if self._batches_to_skip < 0:
            truths, preds = (column.values.astype(np.int64, copy=False) for column in columns)
            evicted_cells = np.empty((3, row_count), np.int64)
            indices, missed_rows = np.empty((2, _CHUNK_ROW_COUNT), np.int32)
            cached_count, evicted_count = _add_to_cache(
                truths,
                preds,
                NO_WORDS if weights is None else weights,
                self._slots,
                indices,
                missed_rows,
                evicted_cells,
            )
            yield _convert_to_rows(evicted_cells[:, :evicted_count])
            self._batches_to_skip = _SKIPPED_BATCH_COUNT * (cached_count < row_count)
        rows = slice(cached_count, None)
        yield (
            [column.take(rows) for column in columns],
            weights if weights is None else weights[rows],
        )

    def list_cells(self) -> WeightedRows:
        return _convert_to_rows(self._slots[self._slots[:, 2] != 0, :3].T.copy())


def _convert_to_rows(cells: Words) -> WeightedRows:
    return [Column(cells[0]), Column(cells[1])], cells[2]


@kernel
def _add_to_cache(
    truths: Int64Array,
    preds: Int64Array,
    weights: Int64Array,
    slots: MutableInt64Matrix,
    indices: MutableInt32Array,
    missed_rows: MutableInt32Array,
    evicted_cells: MutableInt64Matrix,
) -> tuple[int, int]:
    """Stop once most rows miss. Return the number of cached rows, and that of evicted cells.

    Short loops let the loads of many rows overlap.
    """
    evicted_count = 0
    for start in range(0, len(truths), len(indices)):
        if 2 * evicted_count > start + len(indices):
            return start, evicted_count
        rows = slice(start, start + len(indices))
        chunk_truths, chunk_preds, counts = truths[rows], preds[rows], weights[rows]
        for row in range(len(chunk_truths)):
            cell_word = chunk_truths[row] + chunk_preds[row] * TABLE_SEED
            indices[row] = map_hash_to_bucket(cell_word, len(slots))
        miss_count = 0
        for row in range(len(chunk_truths)):
            slot = slots[np.uint32(indices[row])]
            is_hit = (slot[0] ^ chunk_truths[row]) | (slot[1] ^ chunk_preds[row]) == 0
            slot[2] += is_hit * get_count(counts, row)
            missed_rows[row] = not is_hit
        for row in range(len(chunk_truths)):
            is_miss, missed_rows[as_unsigned(miss_count)] = missed_rows[row], row
            miss_count += is_miss
        for row in missed_rows[:miss_count]:
            slot, index = slots[np.uint32(indices[row])], as_unsigned(evicted_count)
            truth, pred = chunk_truths[row], chunk_preds[row]
            evicted_cells[0, index], evicted_cells[1, index], evicted_cells[2, index] = (
                slot[0],
                slot[1],
                slot[2],
            )
            kept_count = slot[2] & -np.int64((slot[0] ^ truth) | (slot[1] ^ pred) == 0)
            evicted_count += kept_count != slot[2]
            slot[0], slot[1], slot[2] = truth, pred, kept_count + get_count(counts, row)
    return len(truths), evicted_count
