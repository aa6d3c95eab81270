"""Packs a composite id into one field, so that a join shuffles and hashes one word for most ids.

The encoding is injective for all ids. A sample determines only which of them fit in one word.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dask_pairs.jit import Int64Array, MutableInt64Array, kernel
from dask_pairs.records.column import Column
from dask_pairs.records.dictionary import LabelDictionary
from dask_pairs.records.label_array import LabelArray
from dask_pairs.records.serialization import parse_records
from dask_pairs.records.word_format import (
    BYTES,
    LONG_SIZE_MARKER,
    LOW_32_BITS_MASK,
    NO_WORDS,
    Words,
    copy_words,
    find_field_end,
    is_header,
)

# No integer of this many bits is a header.
_PACKED_BITS = 62
_MAX_DICTIONARY_WORDS = 1000


class _BitField(NamedTuple):
    bit_count: int
    dictionary: LabelArray | None
    """The label of each code. Without it, an integer label is its own code."""

    def encode_column(self, column: Column) -> Words:
        """Return the code of each row, which is negative or too large if it has none."""
        if self.dictionary is None:
            labels = column.label_array
            if labels is None:
                return column.values.astype(np.int64, copy=False)
            return labels.words[labels.starts[column.values]]
        dictionary = LabelDictionary()
        dictionary.encode_labels(self.dictionary)
        codes = column.expand_codes(dictionary.lookup_codes(column.get_dictionary()))
        return codes.astype(np.int64)


@dataclass(frozen=True)
class IdPacker:
    """Encodes an id as an integer of bit fields, or else as a BYTES field of all its words."""

    bit_fields: Sequence[_BitField]

    @classmethod
    def from_samples(cls, samples: Iterable[Sequence[Column]]) -> IdPacker | None:
        """Return a packer for `samples` of the id columns, or None if they exceed one word."""
        dictionaries = defaultdict[int, LabelDictionary](LabelDictionary)
        bit_fields: dict[int, _BitField] = {}
        for columns in samples:
            for index, column in enumerate(columns):
                dictionaries[index].encode_labels(_get_row_labels(column))
                labels = dictionaries[index].label_array
                if not (labels.words >> _PACKED_BITS).any():
                    bit_fields[index] = _BitField(int(labels.words.max()).bit_length(), None)
                elif len(labels.words) < _MAX_DICTIONARY_WORDS:
                    bit_fields[index] = _BitField(len(labels).bit_length(), labels)
                else:
                    return None
        fields = bit_fields.values()
        unused_bits = _PACKED_BITS - sum(field.bit_count for field in fields)
        if not fields or unused_bits < 0:
            return None
        extra_bits = unused_bits // max(1, sum(field.dictionary is None for field in fields))
        return cls(
            [
                _BitField(bit_count + extra_bits * (dictionary is None), dictionary)
                for bit_count, dictionary in fields
            ]
        )

    def compute_checksum(self) -> int:
        """Return a 32-bit checksum of the encoding."""
        words = (
            (bit_count, labels and labels.words.tolist()) for bit_count, labels in self.bit_fields
        )
        return zlib.crc32(repr([*words]).encode())

    def pack_ids(self, columns: Sequence[Column]) -> Column:
        """Return one column for the id `columns`, which must have no nulls."""
        packed_ids = np.zeros(len(columns[0].values), np.int64)
        for field, column in zip(self.bit_fields, columns, strict=True):
            _append_bits(field.encode_column(column), field.bit_count, packed_ids)
        if packed_ids.min() >= 0:
            return Column(packed_ids)
        rows = np.flatnonzero(packed_ids < 0)
        key_labels = _concatenate_fields([_get_row_labels(part.take(rows)) for part in columns])
        starts = np.arange(len(packed_ids))
        starts[rows] = key_labels.starts + len(packed_ids)
        return Column.from_label_array(LabelArray(np.append(packed_ids, key_labels.words), starts))

    def unpack_id(self, column: Column, row: int) -> list[Column]:
        """Return the id in `row` of a packed `column`, as columns of one row."""
        labels = _get_row_labels(column.take([row]))
        start = labels.starts[0]
        if is_header(word := int(labels.words[start])):
            words = labels.words[start + 1 :][: (word & LOW_32_BITS_MASK) // 8]
            parsed_records = parse_records(words, len(self.bit_fields))
            fields = map(parsed_records.get_field, range(len(self.bit_fields)))
            return [*map(Column.from_label_array, fields)]
        columns = []
        for bit_count, dictionary in reversed(self.bit_fields):
            word, code = divmod(word, 1 << bit_count)
            columns.append(Column(np.array([code]), dictionary))
        return columns[::-1]


def _get_row_labels(column: Column) -> LabelArray:
    labels = column.get_dictionary()
    return labels if column.label_array is None else labels.take(column.values)


def _concatenate_fields(columns: Sequence[LabelArray]) -> LabelArray:
    """Return for each row one BYTES field, which contains its field of each of `columns`."""
    sizes = np.ones(len(columns[0]), np.int64)
    for labels in columns:
        _append_fields(labels.words, labels.starts, sizes, NO_WORDS)
    starts, words = sizes.cumsum() - sizes, np.empty(sizes.sum(), np.int64)
    words[starts] = BYTES | LONG_SIZE_MARKER << 32 | 8 * (sizes - 1)
    cursors = starts + 1
    for labels in columns:
        _append_fields(labels.words, labels.starts, cursors, words)
    return LabelArray(words, starts)


@kernel
def _append_bits(codes: Int64Array, bit_count: int, packed_ids: MutableInt64Array) -> None:
    """Shift `codes` into `packed_ids`. An id becomes -1 if a code exceeds `bit_count` bits."""
    for row in range(len(codes)):
        packed_id, code = packed_ids[row], codes[row]
        is_valid = (packed_id >= 0) & (code >> bit_count == 0)
        packed_ids[row] = packed_id << bit_count | code if is_valid else -1


@kernel
def _append_fields(
    words: Int64Array, starts: Int64Array, cursors: MutableInt64Array, output: MutableInt64Array
) -> None:
    """Advance each cursor by the size of its field. Copy the field unless `output` is empty."""
    for row in range(len(starts)):
        start = starts[row]
        end = find_field_end(words, start)
        if len(output):
            copy_words(words, start, end, output, cursors[row])
        cursors[row] += end - start
