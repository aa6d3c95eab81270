"""Hash partitioning of records, and a Bloom filter on their labels."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dask_pairs.jit import (
    Int32Array,
    Int64Array,
    MutableInt32Array,
    MutableInt64Array,
    UInt8Array,
    as_unsigned,
    kernel,
)
from dask_pairs.jit.intrinsics import likely, prefetch
from dask_pairs.records.hashing import TABLE_SEED, map_hash_to_bucket, mix_hash
from dask_pairs.records.serialization import ParsedRecords
from dask_pairs.records.word_format import (
    Words,
    copy_words,
    find_field_end,
    find_record_end,
    hash_fields,
    is_integer_pair,
    read_weight,
)


class PartitionedRecords(NamedTuple):
    """Records ordered by bucket. Bucket `i` is `words[bounds[i]:bounds[i + 1]]`."""

    words: Words
    bounds: NDArray[np.int64]

    def split_buckets(self) -> list[Words]:
        return [self.words[start:end] for start, end in pairwise(self.bounds.tolist())]


def hash_partition(
    words: Words,
    field_count: int,
    key_field_count: int,
    bucket_count: int,
    seed: int,
    out: Words | None = None,
) -> PartitionedRecords:
    """Partition `words` into `bucket_count` buckets by the hash of the first `key_field_count`
    fields.

    The records are written to `out` if it is provided.
    """
    if bucket_count == 1 and out is None:
        return PartitionedRecords(words, np.array([0, len(words)]))
    buckets, sizes = np.empty((2, len(words) // field_count), np.int32)
    bounds = np.zeros(bucket_count + 1, np.int64)
    record_count = _assign_buckets(
        words, field_count, key_field_count, seed, buckets, sizes, bounds[1:]
    )
    return _build_partitions(words, buckets[:record_count], sizes, bounds, out)


def partition_by_index(
    records: ParsedRecords, buckets: NDArray[np.int32], bucket_count: int
) -> PartitionedRecords:
    """Partition `records` into `bucket_count` buckets. `buckets` has the bucket of each record."""
    sizes, bounds = np.empty(len(buckets), np.int32), np.zeros(bucket_count + 1, np.int64)
    _measure_records(records.words, len(records.starts), buckets, sizes, bounds[1:])
    return _build_partitions(records.words, buckets, sizes, bounds, None)


def build_bloom_filter(fields: Words) -> NDArray[np.uint8]:
    """Return a Bloom filter with one hash function that contains `fields`."""
    bucket_sizes = np.zeros(max(1 << 14, min(1 << 20, 512 * len(fields))), np.int64)
    buckets, sizes = np.empty((2, len(fields)), np.int32)
    _assign_buckets(fields, 1, 1, TABLE_SEED, buckets, sizes, bucket_sizes)
    return (bucket_sizes > 0).view(np.uint8)


def filter_records(words: Words, field_count: int, filter_bits: NDArray[np.uint8]) -> Words:
    """Return the records of which either of the last two fields matches `filter_bits`."""
    output = np.empty(len(words), np.int64)
    return output[: _filter_records(words, field_count, filter_bits, output)].copy()


def _build_partitions(
    words: Words, buckets: Int32Array, sizes: Int32Array, bounds: Words, out: Words | None
) -> PartitionedRecords:
    bounds = bounds.cumsum()
    out = np.empty(len(words), np.int64) if out is None else out[: len(words)]
    _scatter_records(words, buckets, sizes, bounds.copy(), out)
    return PartitionedRecords(out, bounds)


@kernel
def _assign_buckets(
    words: Int64Array,
    field_count: int,
    key_field_count: int,
    seed: int,
    buckets: MutableInt32Array,
    sizes: MutableInt32Array,
    bucket_sizes: MutableInt64Array,
) -> int:
    """Find the bucket and the size of each record, and return the record count."""
    offset = record_count = 0
    while offset < len(words):
        if likely(key_field_count == 1 and is_integer_pair(words, offset, field_count)):
            end, hash_value = offset + 2, mix_hash(seed, words[as_unsigned(offset)])
        else:
            end, hash_value = hash_fields(
                words, read_weight(words, offset)[0], key_field_count, seed
            )
            for _ in range(field_count - key_field_count):
                end = find_field_end(words, end)
        bucket = map_hash_to_bucket(hash_value, len(bucket_sizes))
        buckets[as_unsigned(record_count)], sizes[as_unsigned(record_count)] = bucket, end - offset
        bucket_sizes[as_unsigned(bucket)] += end - offset
        record_count, offset = record_count + 1, end
    return record_count


@kernel
def _measure_records(
    words: Int64Array,
    field_count: int,
    buckets: Int32Array,
    sizes: MutableInt32Array,
    bucket_sizes: MutableInt64Array,
) -> None:
    offset = 0
    for index in range(len(buckets)):
        sizes[index] = find_record_end(words, offset, field_count) - offset
        bucket_sizes[buckets[index]] += sizes[index]
        offset += sizes[index]


@kernel
def _scatter_records(
    words: Int64Array,
    buckets: Int32Array,
    sizes: Int32Array,
    cursors: MutableInt64Array,
    out: MutableInt64Array,
) -> None:
    offset = 0
    for index in range(len(buckets)):
        bucket, end = np.uint32(buckets[index]), offset + sizes[index]
        write_offset = cursors[bucket]
        cursors[bucket] = write_offset + sizes[index]
        prefetch(out, write_offset + 16)
        copy_words(words, offset, end, out, write_offset)
        offset = end


@kernel
def _filter_records(
    words: Int64Array, field_count: int, filter_bits: UInt8Array, output: MutableInt64Array
) -> int:
    offset = write_offset = 0
    while offset < len(words):
        if likely(is_integer_pair(words, offset, field_count)):
            end = offset + 2
            truth_hash, pred_hash = (
                mix_hash(TABLE_SEED, words[as_unsigned(offset)]),
                mix_hash(TABLE_SEED, words[as_unsigned(offset + 1)]),
            )
        else:
            end = hash_fields(words, read_weight(words, offset)[0], field_count - 2, 0)[0]
            end, truth_hash = hash_fields(words, end, 1, TABLE_SEED)
            end, pred_hash = hash_fields(words, end, 1, TABLE_SEED)
        if (
            filter_bits[as_unsigned(map_hash_to_bucket(truth_hash, len(filter_bits)))]
            | filter_bits[as_unsigned(map_hash_to_bucket(pred_hash, len(filter_bits)))]
        ):
            write_offset = copy_words(words, offset, end, output, write_offset)
        offset = end
    return write_offset
