"""Dictionary encoding of labels, by exact comparison."""

import numpy as np
from numpy.typing import NDArray

from dask_pairs.jit import (
    Int64Array,
    MutableInt32Array,
    MutableInt64Array,
    as_unsigned,
    inline_kernel,
    kernel,
)
from dask_pairs.jit.intrinsics import likely, prefetch
from dask_pairs.records.hashing import TABLE_SEED, mix_hash
from dask_pairs.records.label_array import LabelArray
from dask_pairs.records.word_format import (
    LOW_32_BITS_MASK,
    Words,
    copy_words,
    hash_fields,
)

# A lookup has three dependent loads, so each is prefetched for a chunk of rows at a time.
_CHUNK_ROW_COUNT = 64
_ONE, _HALF_WORD = np.uint64(1), np.uint64(32)
_MIN_PREFETCH_LABEL_COUNT = 1 << 12


class LabelDictionary:
    """Assigns codes from 0 to labels of `field_count` consecutive fields, in insertion order."""

    def __init__(self, field_count: int = 1, capacity: int = 1024) -> None:
        self._field_count = field_count
        self._label_count = 0
        self._slots = _allocate_slots(capacity)
        self._bounds = np.zeros(capacity, np.int64)
        self._pool = np.empty(4 * capacity, np.int64)

    def __len__(self) -> int:
        return self._label_count

    def __getstate__(self) -> dict[str, object]:
        bounds = self._bounds[: self._label_count + 1]
        return vars(self) | {"_bounds": bounds, "_pool": self._pool[: bounds[-1]]}

    @property
    def nbytes(self) -> int:
        """Without the margins, whose pages take no memory until they are written."""
        return self._slots.nbytes + 8 * (self._label_count + self.word_count)

    @property
    def word_count(self) -> int:
        return int(self._bounds[self._label_count])

    @property
    def label_array(self) -> LabelArray:
        """The labels, indexed by code."""
        bounds = self._bounds[: self._label_count + 1]
        return LabelArray(self._pool[: bounds[-1]], bounds[:-1])

    @property
    def label_sizes(self) -> Words:
        """The word count of each label."""
        return np.diff(self._bounds[: self._label_count + 1])

    def encode_labels(self, labels: LabelArray) -> NDArray[np.int32]:
        """Return the code of each of `labels`, inserting new ones."""
        codes = np.empty(len(labels), np.int32)
        row = 0
        while (row := self._probe_labels(labels, row, codes, True)) < len(codes):
            if self._label_count + 1 < len(self._bounds):
                self._pool = _copy_to_larger(self.label_array.words, 4 * len(self._pool) + 1)
                continue
            self._bounds = _copy_to_larger(self._bounds, 2 * len(self._bounds))
            slots, self._slots = self._slots, _allocate_slots(len(self._bounds))
            _move_slots(slots, self._hash_shift, self._slots)
        return codes

    def encode_integers(self, words: Words) -> NDArray[np.int32]:
        """Return the code of each single-word label in `words`, inserting new ones."""
        if self.word_count != self._label_count:  # Some label has several words.
            return self.encode_labels(LabelArray(words, np.arange(len(words))))
        codes, missed_rows = np.empty(len(words), np.int32), np.empty(len(words), np.int64)
        miss_count = _probe_first_slot(
            words, self._hash_shift, self._slots, self._pool, codes, missed_rows
        )
        missed_rows = missed_rows[:miss_count]
        codes[missed_rows] = self.encode_labels(LabelArray(words, missed_rows))
        return codes

    def lookup_codes(self, labels: LabelArray) -> NDArray[np.int32]:
        """Return the code of each of `labels`, or -1 if it is not in the dictionary."""
        codes = np.empty(len(labels), np.int32)
        self._probe_labels(labels, 0, codes, False)
        return codes

    @property
    def _hash_shift(self) -> int:
        """The right shift that maps a hash to its first slot."""
        return 65 - len(self._slots).bit_length()

    def _probe_labels(
        self, labels: LabelArray, row: int, codes: NDArray[np.int32], insert: bool
    ) -> int:
        row, self._label_count = _probe_slots(
            labels.words,
            np.ascontiguousarray(labels.starts),
            row,
            self._field_count,
            insert,
            self._hash_shift,
            self._slots,
            self._pool,
            self._bounds,
            self._label_count,
            codes,
            *np.empty((2, _CHUNK_ROW_COUNT), np.int64),
        )
        return row


def _copy_to_larger(words: Words, word_count: int) -> Words:
    resized_words = np.empty(word_count, np.int64)
    resized_words[: len(words)] = words
    return resized_words


def _allocate_slots(capacity: int) -> Words:
    """Allocate slots for `capacity` labels. A low load factor keeps the probe predictable.

    A slot has the high half of its label's hash, and then the code plus one.
    """
    min_slot_count = max(2 * capacity, min(16 * capacity, 1 << 19))
    return np.zeros(1 << (min_slot_count - 1).bit_length(), np.int64)


@kernel
def _move_slots(old_slots: Int64Array, shift: int, slots: MutableInt64Array) -> None:
    for entry in old_slots:
        slot = as_unsigned(entry) >> as_unsigned(shift)
        while entry and slots[slot]:
            slot = slot + _ONE & as_unsigned(len(slots) - 1)
        slots[slot] |= entry


@kernel
def _probe_first_slot(
    words: Int64Array,
    shift: int,
    slots: Int64Array,
    pool: Int64Array,
    codes: MutableInt32Array,
    missed_rows: MutableInt64Array,
) -> int:
    """Look up single-word labels in their first slot. Fill `missed_rows` and return its length."""
    for row in range(len(words)):
        codes[row] = slots[as_unsigned(mix_hash(TABLE_SEED, words[row])) >> as_unsigned(shift)] - 1
    miss_count = 0
    for row in range(len(words)):
        if not likely(codes[row] >= 0 and pool[np.uint32(codes[row])] == words[row]):
            missed_rows[as_unsigned(miss_count)] = row
            miss_count += 1
    return miss_count


@kernel
def _probe_slots(
    words: Int64Array,
    starts: Int64Array,
    first_row: int,
    field_count: int,
    insert: bool,
    shift: int,
    slots: MutableInt64Array,
    pool: MutableInt64Array,
    bounds: MutableInt64Array,
    label_count: int,
    codes: MutableInt32Array,
    hashes: MutableInt64Array,
    ends: MutableInt64Array,
) -> tuple[int, int]:
    """Fill `codes` from `first_row` until storage is full.

    Return the next row and the label count.
    """
    for chunk_start in range(first_row, len(codes), _CHUNK_ROW_COUNT):
        rows = slice(chunk_start, chunk_start + _CHUNK_ROW_COUNT)
        offsets, chunk_codes = starts[rows], codes[rows]
        for row in range(len(offsets)):
            ends[row], hashes[row] = hash_fields(words, offsets[row], field_count, TABLE_SEED)
            prefetch(slots, np.int64(as_unsigned(hashes[row]) >> as_unsigned(shift)))
        for row in range(len(offsets)):
            slot = _find_slot(slots, hashes[row], as_unsigned(hashes[row]) >> as_unsigned(shift))
            chunk_codes[row] = slots[slot] - 1
            prefetch(bounds, chunk_codes[row] + 1)
        for row in range(len(offsets) if label_count >= _MIN_PREFETCH_LABEL_COUNT else 0):
            end = bounds[as_unsigned(chunk_codes[row] + 1)]
            prefetch(pool, end - 1)
            prefetch(pool, end - ends[row] + offsets[row])
        for row in range(len(offsets)):
            offset, end, hash_value = offsets[row], ends[row], hashes[row]
            if likely(_equals_label(pool, bounds, chunk_codes[row], words, offset, end)):
                continue
            slot = _find_slot(slots, hash_value, as_unsigned(hash_value) >> as_unsigned(shift))
            while slots[slot] and not _equals_label(
                pool, bounds, np.int32(slots[slot] - 1), words, offset, end
            ):
                slot = _find_slot(slots, hash_value, slot + _ONE & as_unsigned(len(slots) - 1))
            if insert and not slots[slot]:
                if label_count + 1 == len(bounds) or bounds[label_count] + end - offset > len(pool):
                    return chunk_start + row, label_count
                bounds[label_count + 1] = copy_words(words, offset, end, pool, bounds[label_count])
                label_count += 1
                slots[slot] = hash_value & ~LOW_32_BITS_MASK | label_count
            chunk_codes[row] = slots[slot] - 1
    return len(codes), label_count


@inline_kernel
def _find_slot(slots: Int64Array, hash_value: int, slot: np.uint64) -> np.uint64:
    """Return the first slot from `slot` on that is empty or has the high half of `hash_value`."""
    while not likely(
        min(as_unsigned(slots[slot]), as_unsigned(slots[slot] ^ hash_value) >> _HALF_WORD) == 0
    ):
        slot = slot + _ONE & as_unsigned(len(slots) - 1)
    return slot


@inline_kernel
def _equals_label(
    pool: Int64Array, bounds: Int64Array, code: np.int32, words: Int64Array, offset: int, end: int
) -> bool:
    """Return whether `code` is that of `words[offset:end]`."""
    if code < 0:
        return False
    start = bounds[np.uint32(code)]
    if bounds[np.uint32(code + 1)] - start != end - offset:
        return False
    distance = start - offset
    while True:  # From both ends, which halves the iterations.
        end -= 1
        difference = pool[as_unsigned(offset + distance)] ^ words[as_unsigned(offset)]
        if difference | pool[as_unsigned(end + distance)] ^ words[as_unsigned(end)]:
            return False
        offset += 1
        if offset >= end:
            return True
