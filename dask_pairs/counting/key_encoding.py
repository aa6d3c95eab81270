"""Encodes the labels of one column as codes, which index arrays."""

from copy import copy
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dask_pairs.jit import (
    Int32Array,
    Int64Array,
    MutableInt32Array,
    UInt8Array,
    inline_kernel,
    kernel,
)
from dask_pairs.records.column import Column
from dask_pairs.records.dictionary import LabelDictionary
from dask_pairs.records.field_column import FieldColumn
from dask_pairs.records.label_array import LabelArray
from dask_pairs.records.word_format import CONTROL, NO_FLAGS

type Codes = NDArray[np.int32]

# Codes 0 and 1 are LabelFlag.NULL_CLUSTER and LabelFlag.SINGLETON.
FLAG_COUNT = 2
_INT64_MIN, _INT64_MAX = -(2**63), 2**63 - 1
_NO_CODES = np.empty(0, np.int32)
_SAMPLE_ROW_COUNT = 1 << 13


class CodedColumn(NamedTuple):
    """The code of a row is `offset` plus its value, or plus `lookup[value]`, modulo 2**32.

    The kernels that count compute the codes, a chunk at a time.
    """

    values: Codes
    lookup: Codes = _NO_CODES
    offset: int = 0

    def to_codes(self) -> Codes:
        codes = np.empty_like(self.values)
        _load_all_codes(*self, codes)
        return codes


class KeyEncoder:
    """Codes integer labels by their offset from a base, or any labels through `dictionary`."""

    def __init__(self, dictionary: LabelDictionary | None = None) -> None:
        self.dictionary = dictionary
        self.radix = 0
        """The maximum number of codes in the table."""
        self.expected_label_count = 0
        """For a dictionary, its size extrapolated to the end of the input."""
        self.new_label_rate = 1.0
        """For a dictionary, the latest number of insertions per row."""
        self._base, self._min_value, self._max_value = 0, _INT64_MAX, _INT64_MIN
        self._cached_lookup: tuple[LabelArray | None, Codes] = None, _NO_CODES

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_cached_lookup": (None, _NO_CODES)}

    @property
    def code_count(self) -> int:
        return FLAG_COUNT + max(0, self._max_value - self._base + 1)

    @property
    def value_span(self) -> int:
        return max(0, self._max_value - self._min_value)

    @property
    def words_per_label(self) -> float:
        return self.dictionary.word_count / len(self.dictionary) if self.dictionary else 1.0

    @property
    def is_in_range(self) -> bool:
        return self._min_value >= self._base and self.code_count <= self.radix

    def observe_column(self, column: Column, remaining_row_count: int) -> CodedColumn:
        """Add the labels of `column`, and return it as the argument for `apply_base`."""
        values, lookup = column.values, _NO_CODES
        if self.dictionary is not None:
            if column.label_array is None or column.label_array is not self._cached_lookup[0]:
                lookup = self._add_labels(self.dictionary, column, remaining_row_count)
                self._cached_lookup = column.label_array, lookup  # A row group's batches share it.
            if column.label_array is None:
                return CodedColumn(lookup)
            lookup, min_value, max_value = self._cached_lookup[1], 0, len(self.dictionary) - 1
        elif values.dtype == np.int32 and column.flags is None:
            min_value, max_value = _find_range(values)
        else:
            flags = NO_FLAGS if column.flags is None else column.flags
            words, values = values.astype(np.int64, copy=False), np.empty(len(values), np.int32)
            min_value, max_value = _truncate_values(words, flags, values)
        self._min_value = min(self._min_value, min_value)
        self._max_value = max(self._max_value, max_value)
        return CodedColumn(values, lookup)

    def apply_base(
        self, observed_column: CodedColumn, flags: NDArray[np.uint8] | None
    ) -> CodedColumn:
        """Return the codes of an observed column, which `is_in_range`."""
        coded_column = observed_column._replace(offset=(FLAG_COUNT - self._base) % 2**32)
        return (
            coded_column
            if flags is None
            else CodedColumn(np.where(flags, flags - 1, coded_column.to_codes()))
        )

    def expand_range(self) -> KeyEncoder:
        """Return a copy that is in range, with margins that amortize further growth."""
        encoder, span = copy(self), self.value_span
        encoder._cached_lookup = self._cached_lookup
        margin = span // (2 if self.radix else 64)
        if self._min_value < self._base or not self.radix:
            # Tasks are likely to share a base of 0, and no later label is likely to be below it.
            uses_zero_base = 0 <= self._min_value <= span
            encoder._base = 0 if uses_zero_base else max(_INT64_MIN, self._min_value - margin)
        if encoder.code_count > self.radix:
            encoder.radix = encoder.code_count + margin
        return encoder

    def decode_codes(self, codes: Codes, labels: LabelArray | None) -> Column:
        """Return the labels of `codes`. `labels` are those of the dictionary, if there is one."""
        values, flags = codes - FLAG_COUNT, None
        if values.min() < 0:
            flags = np.where(values < 0, codes + 1, 0).astype(np.uint8)
        if self._base:
            values = values + np.int64(self._base)
        # The value of a flagged row must be a valid label too.
        return Column(values if flags is None else values * (flags == 0), labels, flags)

    def get_labels(self) -> FieldColumn:
        """Return the label of each code."""
        if self.dictionary is None:
            labels = FieldColumn(np.arange(-FLAG_COUNT, self.code_count - FLAG_COUNT) + self._base)
        else:
            words, pool = FieldColumn.from_labels(self.dictionary.label_array)
            labels = FieldColumn(np.append(np.empty(FLAG_COUNT, np.int64), words), pool)
        labels.words[:FLAG_COUNT] = CONTROL | np.arange(1, FLAG_COUNT + 1)
        return labels

    def _add_labels(
        self, dictionary: LabelDictionary, column: Column, remaining_row_count: int
    ) -> Codes:
        known_count = len(dictionary)
        if column.label_array is None:
            codes = dictionary.encode_integers(column.values.astype(np.int64, copy=False))
        else:
            codes = dictionary.encode_labels(column.label_array)
        self._min_value, self._max_value = 0, len(dictionary) - 1
        if known_count:
            # A capture-recapture estimate, bounded by the rate of new labels, which never rises.
            known_fraction = (np.count_nonzero(codes < known_count) + 1) / (len(codes) + 1)
            self.new_label_rate = (len(dictionary) - known_count) / len(column.values)
            max_count = len(dictionary) + self.new_label_rate * remaining_row_count
            self.expected_label_count = int(min(known_count / known_fraction, max_count))
        self.expected_label_count = max(self.expected_label_count, len(dictionary))
        return codes


def create_sampled_encoder(column: Column, remaining_row_count: int) -> KeyEncoder:
    """Return a dictionary encoder that has observed the first rows of `column`."""
    encoder = KeyEncoder(LabelDictionary())
    if column.label_array is not None and len(column.label_array) <= _SAMPLE_ROW_COUNT:
        return encoder
    sample_size = min(_SAMPLE_ROW_COUNT, (len(column.values) + 1) // 2)
    for rows in slice(sample_size), slice(sample_size - 1, 2 * sample_size):
        sample = column.take(rows)
        if sample.label_array is not None:
            sample = Column.from_label_array(sample.label_array.take(sample.values))
        encoder.observe_column(sample, remaining_row_count)
    return encoder


@inline_kernel
def load_codes(
    values: Int32Array, lookup: Int32Array, offset: int, codes: MutableInt32Array
) -> None:
    """Fill the start of `codes` from the fields of a `CodedColumn`."""
    if len(lookup):
        for row in range(len(values)):
            codes[row] = lookup[np.uint32(values[row])] + offset
    else:
        for row in range(len(values)):
            codes[row] = values[row] + offset


@inline_kernel
def get_count(weights: Int64Array, row: int) -> int:
    """Return the number of items in `row`, which is 1 if `weights` is empty."""
    return weights[np.uint32(row)] if len(weights) else 1


@kernel
def _load_all_codes(
    values: Int32Array, lookup: Int32Array, offset: int, codes: MutableInt32Array
) -> None:
    load_codes(values, lookup, offset, codes)


@kernel
def _find_range(values: Int32Array) -> tuple[int, int]:
    min_value = max_value = values[0]
    for row in range(len(values)):
        min_value, max_value = min(min_value, values[row]), max(max_value, values[row])
    return min_value, max_value


@kernel
def _truncate_values(
    values: Int64Array, flags: UInt8Array, low_words: MutableInt32Array
) -> tuple[int, int]:
    """Fill `low_words`, and return the minimum and the maximum of the unflagged `values`."""
    min_value, max_value = _INT64_MAX, _INT64_MIN
    for row in range(len(values)):
        low_words[row] = value = values[row]
        if not (len(flags) and flags[row]):
            min_value, max_value = min(min_value, value), max(max_value, value)
    return min_value, max_value
