"""Assigns codes to the first field of records, without parsing them into columns first.

A shard's table exceeds the core's own cache, so probes are batched and prefetched. A slot holds an
integer label itself, and a hash of any other, so that one cache miss decides nearly every probe.
"""

import numpy as np
from numpy.typing import NDArray

from dask_pairs.jit import (
    Int32Array,
    Int64Array,
    MutableInt32Array,
    MutableInt64Array,
    as_unsigned,
    inline_kernel,
    kernel,
)
from dask_pairs.jit.intrinsics import likely, prefetch
from dask_pairs.records.hashing import TABLE_SEED, map_hash_to_bucket, mix_hash
from dask_pairs.records.word_format import (
    LOW_32_BITS_MASK,
    MAGIC,
    NO_WORDS,
    Words,
    compare_words,
    contains_header,
    copy_words,
    find_field_end,
    find_record_end,
    hash_fields,
    is_header_word,
    read_weight,
)

_BATCH_SIZE = 32
_SLOTS_PER_KEY = 3


class KeyTable:
    """Codes count from 0 in the order of insertion. `clear` keeps the memory for the next shard."""

    def __init__(self) -> None:
        self._storage = self._pool = NO_WORDS
        self.clear()

    def __len__(self) -> int:
        return self._key_count

    @property
    def keys(self) -> Words:
        """The keys in the order of their codes, as records of one field. It is a view."""
        return self._pool[: self._word_count]

    def clear(self, capacity: int = 0) -> None:
        """Remove all keys, and prepare for about `capacity` new ones."""
        word_count = 2 * _SLOTS_PER_KEY * max(capacity, 2 * _BATCH_SIZE)
        if len(self._storage) < word_count:
            self._storage = np.empty(word_count + word_count // 8, np.int64)
        self._slots = self._storage[:word_count]
        self._slots.fill(0)
        self._key_count = self._word_count = 0

    def encode_records(self, records: Words, field_count: int) -> NDArray[np.int32]:
        """Return the code of the first field of each record, inserting new ones."""
        if len(self._pool) < self._word_count + len(records):
            keys, self._pool = self.keys, np.empty(2 * self._word_count + len(records), np.int64)
            self._pool[: len(keys)] = keys
        codes = np.empty(len(records) // field_count, np.int32)
        batch = np.empty(3 * _BATCH_SIZE, np.int64)
        stride = 0 if contains_header(records) else field_count
        offset = row = 0
        while True:
            offset, row, self._key_count, self._word_count = _encode_records(
                records,
                field_count,
                stride,
                offset,
                row,
                self._slots,
                self._pool,
                self._key_count,
                self._word_count,
                batch,
                codes,
            )
            if offset == len(records):
                return codes[:row]
            keys = self.keys.copy()
            self.clear(2 * len(self))
            self.encode_records(keys, 1)


def replace_keys(
    records: Words, field_count: int, codes: NDArray[np.int32], code_offset: int
) -> Words:
    """Return each record as its second field, `code_offset + code`, and any third field."""
    output = np.empty(len(records), np.int64)
    if len(records) == field_count * len(codes):
        _replace_single_words(records, field_count, codes, code_offset, output)
        return output
    return output[: _replace_fields(records, field_count, codes, code_offset, output)]


@inline_kernel
def _load_batch(
    records: Int64Array,
    field_count: int,
    stride: int,
    offset: int,
    slots: Int64Array,
    batch: MutableInt64Array,
) -> tuple[int, int]:
    """Write the offset, tag and slot of a batch of keys. Return the end offset and key count."""
    size = 0
    while size < _BATCH_SIZE and offset < len(records):
        start, tag = offset, records[as_unsigned(offset)]
        if stride:
            offset += stride
        else:
            start = read_weight(records, offset)[0]
            offset, tag = find_record_end(records, offset, field_count), records[as_unsigned(start)]
            if is_header_word(tag):  # So is this tag, which therefore equals no integer.
                tag = MAGIC << 40 | hash_fields(records, start, 1, TABLE_SEED)[1] & ~(-1 << 40)
        slot = 2 * map_hash_to_bucket(mix_hash(TABLE_SEED, tag), len(slots) >> 1)
        prefetch(slots, slot)
        index = as_unsigned(3 * size)
        batch[index], batch[index + as_unsigned(1)] = start, tag
        batch[index + as_unsigned(2)] = slot
        size += 1
    return offset, size


@kernel
def _encode_records(
    records: Int64Array,
    field_count: int,
    stride: int,
    offset: int,
    row: int,
    slots: MutableInt64Array,
    pool: MutableInt64Array,
    key_count: int,
    word_count: int,
    batch: MutableInt64Array,
    codes: MutableInt32Array,
) -> tuple[int, int, int, int]:
    """Fill `codes` until half of the slots are used. Return the offset, row and both counts.

    A slot is a tag, and then 0 if it is empty, or else `pool offset << 32 | code + 1`.
    """
    while offset < len(records) and 4 * (key_count + _BATCH_SIZE) <= len(slots):
        offset, size = _load_batch(records, field_count, stride, offset, slots, batch)
        for index in range(0, 3 * size, 3):
            start, tag = batch[as_unsigned(index)], batch[as_unsigned(index + 1)]
            slot = batch[as_unsigned(index + 2)]
            while True:
                entry = slots[as_unsigned(slot + 1)]
                if not entry:
                    key_count += 1
                    entry = word_count << 32 | key_count
                    slots[as_unsigned(slot)], slots[as_unsigned(slot + 1)] = tag, entry
                    end = find_field_end(records, start)
                    word_count = copy_words(records, start, end, pool, word_count)
                    break
                if slots[as_unsigned(slot)] == tag and (
                    likely(not is_header_word(tag))
                    or compare_words(
                        pool, entry >> 32, records, start, find_field_end(records, start)
                    )
                ):
                    break
                slot = slot + 2 if slot + 2 < len(slots) else 0
            codes[as_unsigned(row)] = (entry & LOW_32_BITS_MASK) - 1
            row += 1
    return offset, row, key_count, word_count


@kernel
def _replace_single_words(
    records: Int64Array,
    field_count: int,
    codes: Int32Array,
    code_offset: int,
    output: MutableInt64Array,
) -> None:
    for row in range(len(codes)):
        offset = row * field_count
        output[as_unsigned(offset)] = records[as_unsigned(offset + 1)]
        output[as_unsigned(offset + 1)] = code_offset + codes[row]
        if field_count > 2:
            output[as_unsigned(offset + 2)] = records[as_unsigned(offset + 2)]


@kernel
def _replace_fields(
    records: Int64Array,
    field_count: int,
    codes: Int32Array,
    code_offset: int,
    output: MutableInt64Array,
) -> int:
    offset = write_offset = 0
    for code in codes:
        start = find_field_end(records, read_weight(records, offset)[0])
        offset = find_field_end(records, start)
        write_offset = copy_words(records, start, offset, output, write_offset) + 1
        output[write_offset - 1] = code_offset + code
        if field_count > 2:
            start, offset = offset, find_field_end(records, offset)
            write_offset = copy_words(records, start, offset, output, write_offset)
    return write_offset
