"""Aggregates equal records, one cache-sized bucket at a time.

The *key* of a record is all its fields but the last. Equal records form a cell, and cells with
equal keys form a cluster. A long field is hashed and compared once, and is then a single word.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dask_pairs.jit import (
    Int64Array,
    MutableInt32Array,
    MutableInt64Array,
    MutableInt64Matrix,
    as_unsigned,
    inline_kernel,
    kernel,
)
from dask_pairs.jit.intrinsics import likely, prefetch
from dask_pairs.records.field_column import REFERENCE, FieldColumn
from dask_pairs.records.hashing import BUCKET_SEED, TABLE_SEED, map_hash_to_bucket, mix_hash
from dask_pairs.records.partitioning import hash_partition
from dask_pairs.records.serialization import (
    concatenate_and_clear,
    concatenate_blocks,
    serialize_fields,
)
from dask_pairs.records.word_format import (
    NO_WORDS,
    Words,
    compare_words,
    find_field_end,
    hash_fields,
    is_integer_pair,
    read_weight,
)

# The tables of a bucket stay in the cache, and a bucket amortizes its calls from Python.
_BUCKET_WORDS = 1 << 17
# Partitioning costs more than it saves for fewer buckets than this.
_MIN_BUCKET_COUNT = 3
_PREFETCH_DISTANCE = 16


class GroupedCells(NamedTuple):
    """The cells of a bucket, and their clusters."""

    keys: Sequence[FieldColumn]
    """The key fields, with a row for each cluster."""
    clusters: NDArray[np.int32]
    """The cluster of each cell."""
    last_fields: FieldColumn
    counts: Words

    def to_records(self) -> Words:
        """Serialize one record per cell."""
        columns = [*(key.take(self.clusters) for key in self.keys), self.last_fields]
        return concatenate_blocks(list(serialize_fields(columns, self.counts)))


def split_into_buckets(words: Words, field_count: int, key_field_count: int) -> list[Words]:
    """Partition `words` by the first `key_field_count` fields. No bucket is empty."""
    if (bucket_count := len(words) // _BUCKET_WORDS) < _MIN_BUCKET_COUNT:
        return [words] if len(words) else []
    partitioned_records = hash_partition(
        words, field_count, key_field_count, bucket_count, BUCKET_SEED
    )
    return [bucket for bucket in partitioned_records.split_buckets() if len(bucket)]


def aggregate_records(blocks: list[Words], field_count: int) -> list[Words]:
    """Return blocks with one record per distinct cell of `blocks`, and clear `blocks`."""
    buckets = split_into_buckets(concatenate_and_clear(blocks), field_count, field_count)
    return [group_records(bucket, field_count).to_records() for bucket in buckets]


def group_records(words: Words, field_count: int, merge_cells: bool = True) -> GroupedCells:
    """Return the cells and clusters of `words`. Without `merge_cells`, each record is a cell."""
    fields = np.empty((field_count + 1, len(words) // field_count), np.int64)
    slots = np.empty(2 * len(words), np.int32)
    row_count, has_references = _decode_records(words, slots, fields)
    pool = words if has_references else NO_WORDS
    *key_fields, last_fields, weights = fields[:, :row_count]
    keys = key_fields[0] if key_fields else np.zeros(row_count, np.int64)
    for key_field in key_fields[1:]:
        keys = assign_codes(keys)[0].astype(np.int64) << 32 | assign_codes(key_field)[0]
    clusters, distinct_keys = assign_codes(keys)
    if len(key_fields) == 1:
        key_columns = [FieldColumn(distinct_keys, pool)]
    else:
        cluster_rows = np.empty(len(distinct_keys), np.intp)
        cluster_rows[clusters] = np.arange(row_count)
        key_columns = [FieldColumn(key_field.take(cluster_rows), pool) for key_field in key_fields]
    if merge_cells:
        cell_clusters = np.empty(row_count, np.int32)
        cell_fields, counts = np.empty((2, row_count), np.int64)
        cell_count = _group_cells(
            clusters, last_fields, weights, slots, cell_clusters, cell_fields, counts
        )
        clusters, last_fields, weights = (
            cell_clusters[:cell_count],
            cell_fields[:cell_count],
            counts[:cell_count],
        )
    return GroupedCells(key_columns, clusters, FieldColumn(last_fields, pool), weights)


def assign_codes(words: Words) -> tuple[NDArray[np.int32], Words]:
    """Number the distinct `words` in order of appearance. Return each one's code, and the words."""
    codes, distinct_words = np.empty(len(words), np.int32), np.empty(len(words) + 1, np.int64)
    slot_bits = (2 * len(words)).bit_length()
    distinct_count = _assign_codes(
        words, np.zeros(1 << slot_bits, np.int32), 64 - slot_bits, codes, distinct_words
    )
    return codes, distinct_words[:distinct_count]


@kernel
def _decode_records(
    words: Int64Array, slots: MutableInt32Array, fields: MutableInt64Matrix
) -> tuple[int, bool]:
    """Write each field and then the weight to a row of `fields`.

    Equal long fields become one reference. Returns the record count, and whether there are any.
    """
    field_count, slot_count = len(fields) - 1, 0
    offset = row = 0
    while offset < len(words):
        if likely(is_integer_pair(words, offset, field_count)):
            fields[0, as_unsigned(row)] = words[as_unsigned(offset)]
            fields[1, as_unsigned(row)] = words[as_unsigned(offset + 1)]
            fields[2, as_unsigned(row)] = 1
            offset, row = offset + 2, row + 1
            continue
        offset, fields[field_count, as_unsigned(row)] = read_weight(words, offset)
        for field_index in range(field_count):
            word, end = words[as_unsigned(offset)], find_field_end(words, offset)
            if end > offset + 1:
                if not slot_count:  # A long field has two words or more, so slots remain free.
                    slot_count = _clear_slots(slots, len(words) * 3 // 4 + 1)
                word = REFERENCE | _find_first_copy(words, offset, slots[:slot_count])
            fields[field_index, as_unsigned(row)], offset = word, end
        row += 1
    return row, slot_count > 0


@inline_kernel
def _clear_slots(slots: MutableInt32Array, slot_count: int) -> int:
    for slot in range(slot_count):
        slots[slot] = 0
    return slot_count


@inline_kernel
def _find_first_copy(words: Int64Array, offset: int, slots: MutableInt32Array) -> int:
    """Return the offset of the first field that equals the one at `offset`."""
    end, hash_value = hash_fields(words, offset, 1, TABLE_SEED)
    slot = map_hash_to_bucket(hash_value, len(slots))
    while slots[as_unsigned(slot)]:
        if compare_words(words, slots[as_unsigned(slot)] - 1, words, offset, end):
            return slots[as_unsigned(slot)] - 1
        slot = slot + 1 if slot + 1 < len(slots) else 0
    slots[as_unsigned(slot)] = offset + 1
    return offset


@kernel
def _assign_codes(
    words: Int64Array,
    slots: MutableInt32Array,
    shift: int,
    codes: MutableInt32Array,
    distinct_words: MutableInt64Array,
) -> int:
    """A slot holds a code plus one. Only a collision branches, as new words are unpredictable."""
    distinct_count = 0
    for row in range(len(words)):
        prefetch_word = words[as_unsigned(min(row + _PREFETCH_DISTANCE, len(words) - 1))]
        prefetch(
            slots, np.int64(as_unsigned(mix_hash(TABLE_SEED, prefetch_word)) >> as_unsigned(shift))
        )
        word = distinct_words[as_unsigned(distinct_count)] = words[row]
        slot = as_unsigned(mix_hash(TABLE_SEED, word)) >> as_unsigned(shift)
        while True:
            is_new = int(slots[slot] == 0)
            code = slots[slot] - 1 + (distinct_count + 1 & -is_new)
            if likely(distinct_words[as_unsigned(code)] == word):
                break
            slot = slot + as_unsigned(1) & as_unsigned(len(slots) - 1)
        codes[row], slots[slot] = code, code + 1
        distinct_count += is_new
    return distinct_count


@kernel
def _group_cells(
    clusters: MutableInt32Array,
    last_fields: MutableInt64Array,
    weights: MutableInt64Array,
    slots: MutableInt32Array,
    cell_clusters: MutableInt32Array,
    cell_fields: MutableInt64Array,
    counts: MutableInt64Array,
) -> int:
    """Fill the cell arrays and return the cell count. The first three arrays are overwritten.

    Most rows of a cluster are in its first cell, which needs no lookup. The others are moved to
    the front, and then go through a hash table.
    """
    cell_count = other_count = 0
    for row in range(len(clusters)):
        cluster, field, weight = np.uint32(clusters[row]), last_fields[row], weights[row]
        # This entry is written again unless the row starts a cluster.
        cell = as_unsigned(cell_count)
        cell_clusters[cell], cell_fields[cell], counts[cell] = cell_count, field, 0
        cell_count += cluster == cell_count
        is_in_first_cell = int(cell_fields[cluster] == field)
        counts[cluster] += weight & -is_in_first_cell
        other_index = as_unsigned(other_count)
        clusters[other_index], last_fields[other_index], weights[other_index] = (
            cluster,
            field,
            weight,
        )
        other_count += 1 - is_in_first_cell
    slot_count = _clear_slots(slots, min(len(slots), 4 * other_count))
    for row in range(other_count):
        cluster, field = np.uint32(clusters[row]), last_fields[row]
        slot = map_hash_to_bucket(mix_hash(mix_hash(TABLE_SEED, clusters[row]), field), slot_count)
        cell = as_unsigned(cell_count)
        cell_clusters[cell], cell_fields[cell], counts[cell] = cluster, field, 0
        while True:
            is_new = int(slots[as_unsigned(slot)] == 0)
            cell = as_unsigned(slots[as_unsigned(slot)] - 1 + (cell_count + 1 & -is_new))
            if likely((cell_clusters[cell] == cluster) & (cell_fields[cell] == field)):
                break
            slot = slot + 1 if slot + 1 < slot_count else 0
        slots[as_unsigned(slot)] = np.int64(cell) + 1
        counts[cell] += weights[row]
        cell_count += is_new
    return cell_count
