"""Full outer hash join of two datasets by id, within one shard."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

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
from dask_pairs.jit.intrinsics import likely
from dask_pairs.model.labels import LabelFlag
from dask_pairs.records.column import Column
from dask_pairs.records.hashing import BUCKET_SEED, TABLE_SEED, map_hash_to_bucket, mix_hash
from dask_pairs.records.label_array import LabelArray
from dask_pairs.records.partitioning import hash_partition
from dask_pairs.records.word_format import (
    CONTROL,
    LOW_32_BITS_MASK,
    Words,
    compare_words,
    find_field_end,
    hash_fields,
    is_header_word,
    is_integer_pair,
    read_weight,
)

# A bucket and its hash table fit in the L2 cache. A batch amortizes the calls from Python.
_BUCKET_WORDS = 1 << 14
_BUCKETS_PER_BATCH = 16
_MAX_BUCKET_COUNT = 4096
_SLOTS_PER_RECORD = 3
_ABSENT_OFFSET = -1


class ConflictingRecordsError(Exception):
    """Two records of one side have the same id, and differ in another field."""

    def __init__(self, side_index: int, records: MatchedRecords) -> None:
        super().__init__(side_index, records)
        self.side_index, self.records = side_index, records


class MatchedRecords(NamedTuple):
    """One side of a batch of joined rows."""

    words: Words
    offsets: NDArray[np.int32]
    """The offset of the first field of each row, or `_ABSENT_OFFSET`."""

    def gather_column(self, field_index: int) -> Column:
        """Return one field of each row, flagged `LabelFlag.ABSENT` where this side has no row."""
        values = np.empty(len(self.offsets), np.int64)
        if _gather_integers(self.words, self.offsets, field_index, values):
            return Column(values)
        is_absent = self.offsets == _ABSENT_OFFSET
        if is_absent.all():
            return Column(np.zeros(len(values), np.int32)).flag_rows(is_absent, LabelFlag.ABSENT)
        # An absent row reuses the field of another row, since its value must be valid.
        offsets = np.where(is_absent, self.offsets.max(), self.offsets)
        _find_field_offsets(self.words, offsets, field_index, values)
        column = Column.from_record_fields(LabelArray(self.words, values))
        if not is_absent.any():
            return column
        flags = 0 if column.flags is None else column.flags
        return column._replace(flags=np.where(is_absent, np.uint8(LabelFlag.ABSENT), flags))


def outer_join(
    sides: list[Words], field_counts: Sequence[int], id_field_count: int
) -> Iterator[tuple[MatchedRecords, MatchedRecords]]:
    """Join two `sides` on their first `id_field_count` fields, and clear the list.

    Yields batches with one row per distinct id. Weights are ignored, so equal records count once.
    Raises ConflictingRecordsError if the records of an id differ within a side.
    """
    bucket_count = min(_MAX_BUCKET_COUNT, sum(map(len, sides)) // _BUCKET_WORDS + 1)
    # Popping frees each side as soon as it is partitioned.
    (left, left_bounds), (right, right_bounds) = (
        hash_partition(sides.pop(0), field_count, id_field_count, bucket_count, BUCKET_SEED)
        for field_count in field_counts
    )
    left_field_count, right_field_count = field_counts
    capacities = np.diff(left_bounds) // left_field_count
    capacities += np.diff(right_bounds) // right_field_count
    slots = np.empty(_SLOTS_PER_RECORD * capacities.max(), np.int32)
    keys = np.empty(capacities.max(), np.int64)
    for start in range(0, bucket_count, _BUCKETS_PER_BATCH):
        stop = start + _BUCKETS_PER_BATCH
        left_offsets, right_offsets = np.empty((2, capacities[start:stop].sum()), np.int32)
        row_count, side_index, first_offset, second_offset = _join_buckets(
            left,
            left_bounds[start : stop + 1],
            left_field_count,
            left_offsets,
            right,
            right_bounds[start : stop + 1],
            right_field_count,
            right_offsets,
            id_field_count,
            slots,
            keys,
        )
        if first_offset != second_offset:
            offsets = np.array([first_offset, second_offset], np.int32)
            words = right if side_index else left
            raise ConflictingRecordsError(side_index, MatchedRecords(words, offsets))
        if row_count:
            yield (
                MatchedRecords(left, left_offsets[:row_count]),
                MatchedRecords(right, right_offsets[:row_count]),
            )


@kernel
def _join_buckets(
    left: Int64Array,
    left_bounds: Int64Array,
    left_field_count: int,
    left_offsets: MutableInt32Array,
    right: Int64Array,
    right_bounds: Int64Array,
    right_field_count: int,
    right_offsets: MutableInt32Array,
    id_field_count: int,
    slots: MutableInt32Array,
    keys: MutableInt64Array,
) -> tuple[int, int, int, int]:
    """Write the record offsets of each distinct id, and return the row count.

    Also return a side index and the offsets of two conflicting records, which are otherwise equal.
    """
    total_row_count = 0
    for bucket in range(len(left_bounds) - 1):
        left_start, left_stop = left_bounds[bucket], left_bounds[bucket + 1]
        right_start, right_stop = right_bounds[bucket], right_bounds[bucket + 1]
        capacity = (left_stop - left_start) // left_field_count
        capacity += (right_stop - right_start) // right_field_count
        bucket_slots = slots[: _SLOTS_PER_RECORD * capacity]
        bucket_slots[:] = -1
        left_side = left, left_offsets[total_row_count:]
        right_side = right, right_offsets[total_row_count:]
        table = bucket_slots, keys, id_field_count
        row_count, first_offset, second_offset = _insert_records(
            left_side, left_start, left_stop, left_field_count, right_side, table, 0
        )
        if first_offset != second_offset:
            return 0, 0, first_offset, second_offset
        row_count, first_offset, second_offset = _insert_records(
            right_side, right_start, right_stop, right_field_count, left_side, table, row_count
        )
        if first_offset != second_offset:
            return 0, 1, first_offset, second_offset
        total_row_count += row_count
    return total_row_count, 0, 0, 0


@inline_kernel
def _insert_records(
    side: tuple[Int64Array, MutableInt32Array],
    offset: int,
    stop: int,
    field_count: int,
    other_side: tuple[Int64Array, MutableInt32Array],
    table: tuple[MutableInt32Array, MutableInt64Array, int],
    row_count: int,
) -> tuple[int, int, int]:
    """Assign each record in `offset:stop` to the row of its id, and append a row for a new id.

    Return the row count, and the offsets of two conflicting records or two zeros.
    """
    words, offsets = side
    other_words, other_offsets = other_side
    slots, keys, id_field_count = table
    while offset < stop:
        start, id_end, offset, key, hash_value = _read_record(
            words, offset, field_count, id_field_count
        )
        slot = map_hash_to_bucket(hash_value, len(slots))
        while True:
            row = slots[as_unsigned(slot)]
            if row < 0:
                slots[as_unsigned(slot)], keys[as_unsigned(row_count)] = row_count, key
                offsets[as_unsigned(row_count)] = start
                other_offsets[as_unsigned(row_count)] = _ABSENT_OFFSET
                row_count += 1
                break
            if keys[as_unsigned(row)] == key:
                previous_start = offsets[as_unsigned(row)]
                if likely(previous_start == _ABSENT_OFFSET):
                    if not is_header_word(key) or compare_words(
                        other_words, other_offsets[as_unsigned(row)], words, start, id_end
                    ):
                        offsets[as_unsigned(row)] = start
                        break
                elif compare_words(words, previous_start, words, start, offset):
                    break
                elif compare_words(words, previous_start, words, start, id_end):
                    return row_count, previous_start, start
            slot = slot + 1 if slot + 1 < len(slots) else 0
    return row_count, 0, 0


@inline_kernel
def _read_record(
    words: Int64Array, offset: int, field_count: int, id_field_count: int
) -> tuple[int, int, int, int, int]:
    """Return the start of a record's id, its end, the end of the record, a key and a hash.

    An id of one integer is its own key. Every other key is a header that contains part of the hash.
    """
    if likely(is_integer_pair(words, offset, field_count)):
        key = words[as_unsigned(offset)]
        return offset, offset + 1, offset + 2, key, mix_hash(TABLE_SEED, key)
    start = read_weight(words, offset)[0]
    id_end, hash_value = hash_fields(words, start, id_field_count, TABLE_SEED)
    key = words[as_unsigned(start)]
    if id_end != start + 1 or is_header_word(key):
        key = CONTROL | hash_value & LOW_32_BITS_MASK
    return start, id_end, _skip_fields(words, id_end, field_count - id_field_count), key, hash_value


@inline_kernel
def _skip_fields(words: Int64Array, offset: int, field_count: int) -> int:
    while field_count:
        offset, field_count = find_field_end(words, offset), field_count - 1
    return offset


@kernel
def _gather_integers(
    words: Int64Array, offsets: Int32Array, field_index: int, values: MutableInt64Array
) -> bool:
    """Copy one field of each record to `values`. Return False at an absent row or a header."""
    for row in range(len(offsets)):
        if offsets[row] == _ABSENT_OFFSET:
            return False
        value = words[as_unsigned(_skip_fields(words, offsets[row], field_index))]
        if is_header_word(value):
            return False
        values[row] = value
    return True


@kernel
def _find_field_offsets(
    words: Int64Array, offsets: Int32Array, field_index: int, field_offsets: MutableInt64Array
) -> None:
    for row in range(len(offsets)):
        field_offsets[row] = _skip_fields(words, offsets[row], field_index)
