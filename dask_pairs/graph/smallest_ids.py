"""Selects the label of each component: its smallest id.

Integers are ordered by value, also where a text column holds them. Other text follows them, in the
order of its bytes.
"""

import numpy as np
from numpy.typing import NDArray

from dask_pairs.graph.record_columns import get_integers, get_row_labels
from dask_pairs.jit import (
    Int32Array,
    Int64Array,
    MutableInt64Array,
    UInt8Array,
    as_unsigned,
    inline_kernel,
    kernel,
)
from dask_pairs.model.labels import LabelType
from dask_pairs.records.column import Column
from dask_pairs.records.word_format import NUMBER_64, Words, is_header

_NEGATIVE, _NON_NEGATIVE, _TEXT = range(3)
_SIGN_BIT = np.int64(-(2**63))


def select_smallest_ids(
    codes: NDArray[np.int32], code_count: int, ids: Column, id_type: LabelType
) -> Column:
    """Return the smallest of `ids` for each of `code_count` codes, all of which occur."""
    is_unsigned = id_type is LabelType.UINT
    if ids.label_array is None:
        sign_bit = _SIGN_BIT if is_unsigned else 0
        minima = np.full(code_count, np.iinfo(np.int64).max)
        _update_minima(codes, get_integers(ids), int(sign_bit), minima)
        return Column(minima ^ sign_bit)
    labels = get_row_labels(ids)
    first_words, integers = labels.words[labels.starts], labels.to_integers()
    is_negative = first_words == NUMBER_64 | 1 if is_unsigned else integers < 0
    categories = np.where(is_negative, np.uint8(_NEGATIVE), np.uint8(_NON_NEGATIVE))
    offsets, buffer = np.empty(0, np.int64), np.empty(0, np.uint8)
    if id_type in (LabelType.TEXT, LabelType.BYTES):
        categories[is_header(first_words)] = _TEXT
        strings = labels.to_arrow(id_type)
        assert strings is not None
        offsets = np.frombuffer(strings.buffers()[1], np.int64)
        buffer = np.frombuffer(strings.buffers()[2], np.uint8)
    rows = np.full(code_count, -1)
    _select_rows(codes, categories, integers, offsets, buffer, rows)
    return Column.from_label_array(labels.take(rows))


@kernel
def _update_minima(
    codes: Int32Array, values: Int64Array, sign_bit: int, minima: MutableInt64Array
) -> None:
    for row in range(len(codes)):
        code = as_unsigned(codes[row])
        minima[code] = min(minima[code], values[row] ^ sign_bit)


@inline_kernel
def _is_text_less(offsets: Words, buffer: UInt8Array, row: int, other_row: int) -> bool:
    start, other_start = offsets[row], offsets[other_row]
    size, other_size = offsets[row + 1] - start, offsets[other_row + 1] - other_start
    for index in range(min(size, other_size)):
        if buffer[start + index] != buffer[other_start + index]:
            return buffer[start + index] < buffer[other_start + index]
    return size < other_size


@kernel
def _select_rows(
    codes: Int32Array,
    categories: UInt8Array,
    integers: Int64Array,
    offsets: Int64Array,
    buffer: UInt8Array,
    rows: MutableInt64Array,
) -> None:
    for row in range(len(codes)):
        best_row = rows[codes[row]]
        if best_row < 0:
            is_less = True
        elif categories[row] != categories[best_row]:
            is_less = categories[row] < categories[best_row]
        elif categories[row] == _TEXT:
            is_less = _is_text_less(offsets, buffer, row, best_row)
        else:
            is_less = (integers[row] ^ _SIGN_BIT) < (integers[best_row] ^ _SIGN_BIT)
        if is_less:
            rows[codes[row]] = row
