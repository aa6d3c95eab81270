"""Labels of any type as one word each, so that kernels compare and hash them as integers."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dask_pairs.jit import Int64Array, MutableInt64Array, as_unsigned, inline_kernel, kernel
from dask_pairs.records.column import Column
from dask_pairs.records.label_array import LabelArray
from dask_pairs.records.word_format import (
    CONTROL,
    LOW_32_BITS_MASK,
    NO_WORDS,
    Words,
    find_field_end,
)

# The low 32 bits are the offset of a field in a pool. Records never contain this word.
REFERENCE = CONTROL | 1 << 32


class FieldColumn(NamedTuple):
    """For each row, a field of one word, or a `REFERENCE` to a longer field in `pool`."""

    words: Words
    pool: Words = NO_WORDS
    """Empty if there are no references."""

    @classmethod
    def from_labels(cls, labels: LabelArray) -> FieldColumn:
        words = np.empty(len(labels), np.int64)
        has_references = _reference_fields(labels.words, np.ascontiguousarray(labels.starts), words)
        return cls(words, labels.words if has_references else NO_WORDS)

    @classmethod
    def from_column(cls, column: Column) -> FieldColumn:
        """Convert `column`, with each flag as a field. The words may be `column.values` itself."""
        values, labels, flags = column
        if labels is None:
            fields = cls(values.astype(np.int64, copy=False))
        elif len(labels) < len(values):
            fields = cls.from_labels(labels).take(values)
        else:
            fields = cls.from_labels(labels.take(values))
        if flags is None:
            return fields
        return cls(np.where(flags, flags | np.int64(CONTROL), fields.words), fields.pool)

    def take(self, rows: NDArray[np.integer]) -> FieldColumn:
        return FieldColumn(self.words.take(rows), self.pool)

    def to_labels(self) -> LabelArray:
        starts = np.arange(len(self.words))
        if not len(self.pool):
            return LabelArray(self.words, starts)
        is_long = self.words >> 32 == REFERENCE >> 32
        starts = np.where(is_long, self.words & LOW_32_BITS_MASK, starts + len(self.pool))
        words = self.pool if is_long.all() else np.append(self.pool, self.words)
        return LabelArray(words, starts)


@inline_kernel
def is_reference(word: int) -> bool:
    return word >> 32 == REFERENCE >> 32


@kernel
def _reference_fields(pool: Int64Array, starts: Int64Array, words: MutableInt64Array) -> bool:
    """Fill `words`, and return whether any is a reference."""
    has_references = False
    for row in range(len(starts)):
        start = starts[row]
        is_long = find_field_end(pool, start) > start + 1
        words[row] = REFERENCE | start if is_long else pool[as_unsigned(start)]
        has_references |= is_long
    return has_references
