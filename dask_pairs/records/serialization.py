"""Serializes and parses records. `word_format` specifies their layout."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from dask_pairs.jit import (
    Int64Array,
    MutableInt64Array,
    MutableInt64Matrix,
    as_unsigned,
    kernel,
)
from dask_pairs.records.column import Column
from dask_pairs.records.field_column import FieldColumn, is_reference
from dask_pairs.records.label_array import LabelArray
from dask_pairs.records.word_format import (
    LOW_32_BITS_MASK,
    NO_WORDS,
    SMALL_WEIGHT,
    Words,
    copy_words,
    find_field_end,
    read_weight,
    write_weight,
)

_BLOCK_WORDS = 1 << 18
# If more weights than this differ from 1, all are written: a mixture causes branch mispredictions.
_MAX_WEIGHTED_FRACTION = 1 / 8


class HasByteSize(Protocol):
    @property
    def nbytes(self) -> int: ...


class ParsedRecords(NamedTuple):
    words: Words
    starts: NDArray[np.int64]
    """The offset of each field in `words`, indexed by field and then by record."""
    weights: NDArray[np.int64]

    def get_field(self, index: int) -> LabelArray:
        return LabelArray(self.words, self.starts[index])


def serialize_records(
    columns: Sequence[Column], weights: NDArray[np.int64] | None = None
) -> Iterator[Words]:
    """Yield the rows of `columns` as blocks of records.

    Rows of weight 0 are dropped. `weights` defaults to 1.
    """
    return serialize_fields([FieldColumn.from_column(column) for column in columns], weights)


def serialize_fields(columns: Sequence[FieldColumn], weights: Words | None) -> Iterator[Words]:
    """As `serialize_records`, for columns of field words."""
    if weights is not None and not weights.all():
        rows = np.flatnonzero(weights)
        columns, weights = [column.take(rows) for column in columns], weights.take(rows)
    row_count = len(columns[0].words)
    weighted_count = 0 if weights is None else np.count_nonzero(weights != 1)
    weights = weights if weights is not None and weighted_count else NO_WORDS
    force_weights = bool(weighted_count > _MAX_WEIGHTED_FRACTION * row_count)
    has_long_fields = any(len(column.pool) for column in columns)
    has_small_weights = force_weights and weights.max() <= LOW_32_BITS_MASK
    if not has_long_fields and (has_small_weights or not weighted_count):
        fields = [weights | SMALL_WEIGHT] if weighted_count else []
        fields += (column.words for column in columns)
        for start in range(0, row_count, step := _BLOCK_WORDS // len(fields)):
            yield np.stack([words[start : start + step] for words in fields], axis=1).ravel()
        return
    sizes = np.full(row_count, len(columns))
    if weighted_count:
        sizes += (force_weights or weights != 1) + (weights > LOW_32_BITS_MASK).astype(np.int64)
    for column in columns:
        if len(column.pool):
            _add_field_sizes(*column, sizes)
    ends, start = sizes.cumsum(), 0
    while start < row_count:
        first_offset = ends[start] - sizes[start]
        stop = max(start + 1, int(ends.searchsorted(first_offset + _BLOCK_WORDS)))
        block = np.empty(ends[stop - 1] - first_offset, np.int64)
        cursors = ends[start:stop] - sizes[start:stop] - first_offset
        _write_weights(weights[start:stop], force_weights, cursors, block)
        for words, pool in columns:
            _write_fields(words[start:stop], pool, cursors, block)
        yield block
        start = stop


def count_weight_words(weights: Words) -> int:
    """Return how many words `serialize_fields` writes for the positive `weights`."""
    weighted_count = np.count_nonzero(weights != 1)
    is_forced = weighted_count > _MAX_WEIGHTED_FRACTION * len(weights)
    large_count = np.count_nonzero(weights > LOW_32_BITS_MASK)
    return int((len(weights) if is_forced else weighted_count) + large_count)


def concatenate_blocks(blocks: Sequence[Words]) -> Words:
    """Return `blocks` as one array. A single block is not copied."""
    return blocks[0] if len(blocks) == 1 else np.concatenate([NO_WORDS, *blocks])


def concatenate_and_clear(blocks: list[Words]) -> Words:
    """Concatenate `blocks` and clear the list, so that their memory can be freed."""
    words = concatenate_blocks(blocks)
    blocks.clear()
    return words


def group_by_byte_limit[T: HasByteSize](blocks: Iterable[T], max_bytes: int) -> Iterator[list[T]]:
    """Yield consecutive `blocks` in groups of at most `max_bytes`, or of one larger block."""
    group: list[T] = []
    group_bytes = 0
    for block in blocks:
        if group and group_bytes + block.nbytes > max_bytes:
            yield group
            group, group_bytes = [], 0
        group.append(block)
        group_bytes += block.nbytes
    if group:
        yield group


def parse_records(words: Words, field_count: int) -> ParsedRecords:
    """Return the field offsets and weights of records with `field_count` fields."""
    starts = np.empty((field_count, len(words) // field_count), np.int64)
    weights = np.empty(starts.shape[1], np.int64)
    record_count = _parse_records(words, starts, weights)
    return ParsedRecords(words, starts[:, :record_count], weights[:record_count])


@kernel
def _add_field_sizes(words: Int64Array, pool: Int64Array, sizes: MutableInt64Array) -> None:
    """Add to each size the words that a referenced field has beyond its first."""
    for row in range(len(words)):
        if is_reference(words[row]):
            start = words[row] & LOW_32_BITS_MASK
            sizes[row] += find_field_end(pool, start) - start - 1


@kernel
def _write_weights(
    weights: Int64Array, force_weights: bool, cursors: MutableInt64Array, block: MutableInt64Array
) -> None:
    for row in range(len(weights)):
        cursors[row] = write_weight(block, cursors[row], weights[row], force_weights)


@kernel
def _write_fields(
    words: Int64Array, pool: Int64Array, cursors: MutableInt64Array, block: MutableInt64Array
) -> None:
    """Write one field of each record at its cursor, and advance the cursor."""
    for row in range(len(words)):
        if is_reference(words[row]):
            start = words[row] & LOW_32_BITS_MASK
            cursors[row] = copy_words(pool, start, find_field_end(pool, start), block, cursors[row])
        else:
            block[as_unsigned(cursors[row])] = words[row]
            cursors[row] += 1


@kernel
def _parse_records(
    words: Int64Array, starts: MutableInt64Matrix, weights: MutableInt64Array
) -> int:
    offset = record_index = 0
    while offset < len(words):
        offset, weights[record_index] = read_weight(words, offset)
        for field_index in range(len(starts)):
            starts[field_index, record_index] = offset
            offset = find_field_end(words, offset)
        record_index += 1
    return record_index
