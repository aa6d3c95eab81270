"""Matches records with distinct cells by their first two fields: the probe of a hash join."""

import numpy as np

from dask_pairs.jit import (
    Int64Array,
    MutableInt64Array,
    MutableInt64Matrix,
    as_unsigned,
    kernel,
)
from dask_pairs.jit.intrinsics import likely, prefetch
from dask_pairs.records.hashing import TABLE_SEED
from dask_pairs.records.word_format import (
    LOW_32_BITS_MASK,
    Words,
    compare_words,
    find_field_end,
    hash_fields,
    read_weight,
)

_BATCH_ROWS = 1 << 16
_PREFETCH_DISTANCE = 16


class CellLookup:
    """A hash table of `cells`, which are distinct records of two fields.

    A slot holds 32 bits of the hash, and the offset of the record plus one.
    """

    def __init__(self, cells: Words) -> None:
        self._cells, self._rows = cells, np.empty((4, _BATCH_ROWS), np.int64)
        rows = np.empty((3, len(cells) // 2), np.int64)
        cell_count = _hash_records(cells, 0, 2, rows)[1]
        self._slots = np.zeros(2 << cell_count.bit_length(), np.int64)
        self._shift = 63 - cell_count.bit_length()
        _insert_cells(rows[0, :cell_count], rows[2, :cell_count], self._shift, self._slots)

    def match_records(
        self, words: Words, offset: int, field_count: int
    ) -> tuple[int, Words, Words]:
        """Look up a batch of the unweighted records that start at `offset`.

        Returns the end of the batch, the offsets of each field of the matching records, and the
        weights of their cells.
        """
        offset, row_count = _hash_records(words, offset, field_count, self._rows)
        match_count = _probe_cells(
            words, row_count, self._cells, self._slots, self._shift, self._rows
        )
        starts = np.empty((field_count, match_count), np.int64)
        _find_fields(words, self._rows[0], starts)
        return offset, starts, self._rows[1, :match_count].copy()


@kernel
def _hash_records(
    words: Int64Array, offset: int, field_count: int, rows: MutableInt64Matrix
) -> tuple[int, int]:
    """Fill `rows` with each record's offset, key end and hash. Return the offset and row count."""
    row = 0
    while offset < len(words) and row < rows.shape[1]:
        rows[0, as_unsigned(row)] = offset
        offset, hash_value = hash_fields(words, read_weight(words, offset)[0], 2, TABLE_SEED)
        rows[1, as_unsigned(row)], rows[2, as_unsigned(row)] = offset, hash_value
        remaining_count = field_count - 2
        while remaining_count:
            offset, remaining_count = find_field_end(words, offset), remaining_count - 1
        row += 1
    return offset, row


@kernel
def _insert_cells(
    offsets: Int64Array, hashes: Int64Array, shift: int, slots: MutableInt64Array
) -> None:
    for row in range(len(offsets)):
        prefetch_hash = hashes[as_unsigned(min(row + _PREFETCH_DISTANCE, len(hashes) - 1))]
        prefetch(slots, np.int64(as_unsigned(prefetch_hash) >> as_unsigned(shift)))
        slot = as_unsigned(hashes[row]) >> as_unsigned(shift)
        while slots[slot]:
            slot = slot + as_unsigned(1) & as_unsigned(len(slots) - 1)
        slots[slot] = hashes[row] << 32 | offsets[row] + 1


@kernel
def _probe_cells(
    words: Int64Array,
    row_count: int,
    cells: Int64Array,
    slots: Int64Array,
    shift: int,
    rows: MutableInt64Matrix,
) -> int:
    """Replace the first two of `rows` by the offset and weight of each match, and count those.

    The first loop keeps the rows whose hash is in the table, and the second compares the fields.
    """
    mask, candidate_count, match_count = len(slots) - 1, 0, 0
    for row in range(row_count):
        prefetch_hash = rows[2, as_unsigned(min(row + _PREFETCH_DISTANCE, row_count - 1))]
        prefetch(slots, np.int64(as_unsigned(prefetch_hash) >> as_unsigned(shift)))
        tag = rows[2, row] << 32
        slot = np.int64(as_unsigned(rows[2, row]) >> as_unsigned(shift))
        entry = slots[as_unsigned(slot)]
        # One branch for both outcomes, as a match is unpredictable and a collision is rare.
        while not likely(min(as_unsigned(entry), as_unsigned(entry ^ tag)) <= LOW_32_BITS_MASK):
            slot = slot + 1 & mask
            entry = slots[as_unsigned(slot)]
        index = as_unsigned(candidate_count)
        rows[0, index], rows[1, index] = rows[0, row], rows[1, row]
        rows[2, index], rows[3, index] = slot, entry
        candidate_count += entry != 0
    for row in range(candidate_count):
        prefetch_entry = rows[3, as_unsigned(min(row + _PREFETCH_DISTANCE, candidate_count - 1))]
        prefetch(cells, prefetch_entry & LOW_32_BITS_MASK)
        offset, end, slot, entry = rows[0, row], rows[1, row], rows[2, row], rows[3, row]
        while entry:
            cell_offset, weight = read_weight(cells, (entry & LOW_32_BITS_MASK) - 1)
            if likely(compare_words(cells, cell_offset, words, offset, end)):
                index = as_unsigned(match_count)
                rows[0, index], rows[1, index] = offset, weight
                match_count += 1
                break
            slot = slot + 1 & mask
            entry = slots[as_unsigned(slot)]
    return match_count


@kernel
def _find_fields(words: Int64Array, offsets: Int64Array, starts: MutableInt64Matrix) -> None:
    for row in range(starts.shape[1]):
        offset = offsets[row]
        for field_index in range(len(starts)):
            starts[field_index, row] = offset
            offset = find_field_end(words, offset)
