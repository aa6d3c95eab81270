"""Detects and separates heavy keys: clusters too large for partitioning by key.

Their cells are partitioned by both labels, and their partial statistics are merged at the end.
"""

from collections.abc import Iterator

import numpy as np

from dask_pairs.records.dictionary import LabelDictionary
from dask_pairs.records.group_by import (
    GroupedCells,
    aggregate_records,
    group_records,
    split_into_buckets,
)
from dask_pairs.records.label_array import LabelArray
from dask_pairs.records.partitioning import partition_by_index
from dask_pairs.records.serialization import (
    concatenate_and_clear,
    concatenate_blocks,
    parse_records,
)
from dask_pairs.records.word_format import Words

# The hash tables of a bucket are several times its size, so larger buckets are split.
_MAX_BUCKET_WORDS = 1 << 19
_HEAVY_KEY_FRACTION = 1 / 128


def iter_cluster_groups(
    words: Words, field_count: int, is_partial: bool, merge_cells: bool = True
) -> Iterator[tuple[GroupedCells, bool]]:
    """Yield the cells of `words` in groups, with whether a group's clusters are partial.

    With `is_partial`, every cluster spans several shards. `group_records` receives `merge_cells`.
    """
    for bucket in split_into_buckets(words, field_count, field_count - (not is_partial)):
        if is_partial or len(bucket) <= _MAX_BUCKET_WORDS:
            yield group_records(bucket, field_count, merge_cells), is_partial
            continue
        blocks, regular_blocks = aggregate_records([bucket], field_count), []
        heavy_keys = find_heavy_keys(max(blocks, key=len), field_count)
        while blocks:
            regular_records, heavy_records = split_heavy_keys(blocks.pop(), field_count, heavy_keys)
            regular_blocks.append(regular_records.copy())
            if len(heavy_records):
                yield group_records(heavy_records, field_count, False), True
        regular_records = concatenate_and_clear(regular_blocks)
        for regular_bucket in split_into_buckets(regular_records, field_count, field_count - 1):
            yield group_records(regular_bucket, field_count, False), False


def find_heavy_keys(sample: Words, field_count: int) -> LabelArray:
    """Return the multi-cell keys that have over `_HEAVY_KEY_FRACTION` of the cells of `sample`."""
    records = parse_records(
        concatenate_blocks(aggregate_records([sample], field_count)), field_count
    )
    keys = LabelDictionary(field_count - 1)
    cell_counts = np.bincount(keys.encode_labels(records.get_field(0)))
    is_heavy = cell_counts > max(1, _HEAVY_KEY_FRACTION * len(records.weights))
    heavy_keys = LabelDictionary(field_count - 1)  # A copy, which does not hold the other keys.
    heavy_keys.encode_labels(keys.label_array.take(is_heavy))
    return heavy_keys.label_array


def split_heavy_keys(words: Words, field_count: int, heavy_keys: LabelArray) -> list[Words]:
    """Return the records whose key is not in `heavy_keys`, and those whose key is."""
    if not len(heavy_keys):
        return [words, words[:0]]
    keys, records = LabelDictionary(field_count - 1), parse_records(words, field_count)
    keys.encode_labels(heavy_keys)
    return partition_by_index(
        records, (keys.lookup_codes(records.get_field(0)) >= 0).astype(np.int32), 2
    ).split_buckets()
