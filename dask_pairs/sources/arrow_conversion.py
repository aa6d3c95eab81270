"""Converts Arrow arrays to the types and sizes that a batch may have."""

from binascii import hexlify
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dask_pairs.sources.base import BATCH_BYTES, Values
from dask_pairs.sources.schema import (
    BYTES_TYPES,
    TEXT_TYPES,
    TypeCategory,
    get_type_category,
    get_value_type,
    is_list_type,
)

_VIEW_REPLACEMENTS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
_STRING_TYPES = TEXT_TYPES | BYTES_TYPES
_SUPPORTED_TYPES = {
    *_STRING_TYPES - set(_VIEW_REPLACEMENTS),
    *(
        pa.type_for_alias(f"{sign}int{bit_count}")
        for sign in ("", "u")
        for bit_count in (8, 16, 32, 64)
    ),
    *(pa.float32(), pa.float64(), pa.bool_(), pa.null()),
}


def wrap_integers(values: NDArray[np.integer], validity: pa.Buffer | None = None) -> pa.Array:
    """Return `values` as an Arrow array, without the import of pandas that `pa.array` causes."""
    buffers = [validity, pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def convert_to_label_array(array: pa.Array, column_location: str) -> pa.Array:
    """Return the labels of `array` in a type that batches support.

    Decimals become integers if all fit in 64 bits. Others stay decimals, which are similarities
    but not labels. Raises InputError, naming `column_location`, for an unsupported dictionary.
    """
    type_, types = array.type, pa.types
    if isinstance(type_, pa.UuidType):
        return _format_uuids(array.storage)
    if isinstance(type_, pa.BaseExtensionType):
        return convert_to_label_array(array.storage, column_location)
    if type_ in _SUPPORTED_TYPES or is_list_type(type_):  # `expand_lists` converts members.
        return array
    if types.is_dictionary(type_):
        if type_.value_type in _SUPPORTED_TYPES:
            return array
        category = get_type_category(get_value_type(type_), column_location)
        if category in (TypeCategory.TEXT, TypeCategory.BYTES):
            values = convert_to_label_array(array.dictionary, column_location)
            return pa.DictionaryArray.from_arrays(array.indices, values, safe=False)
        return convert_to_label_array(array.dictionary_decode(), column_location)
    if types.is_run_end_encoded(type_):
        import pyarrow.compute as pc

        return convert_to_label_array(pc.run_end_decode(array), column_location)
    if types.is_decimal(type_):
        return _narrow_decimals(array)
    if types.is_date(type_) or types.is_timestamp(type_):
        return _format_dates(array)
    if types.is_float16(type_):
        # Widening would hide that float16 represents integers exactly only up to 2,048.
        return array
    return array.cast(_VIEW_REPLACEMENTS.get(type_, pa.large_binary()))


def _narrow_decimals(array: pa.Array) -> pa.Array:
    precision = array.type.precision
    if array.type.bit_width < 128:
        array = array.cast(pa.decimal128(38, array.type.scale))
    for target in (pa.int64(), pa.uint64()) if precision > 18 else (pa.int64(),):
        with suppress(pa.ArrowInvalid):
            return array.cast(target)
    return array


def _format_dates(array: pa.Array) -> pa.Array:
    """Return ISO strings in UTC without trailing zeros, which are equal in every unit."""
    if pa.types.is_timestamp(array.type):
        array = array.cast(pa.timestamp(array.type.unit))
    dictionary_array = array.dictionary_encode()
    text = _strip_time_zeros(dictionary_array.dictionary.cast(pa.string()))
    return pa.DictionaryArray.from_arrays(dictionary_array.indices, text, safe=False)


def merge_int96_readings(microseconds: pa.Array, nanoseconds: pa.Array) -> pa.Array:
    """Combine truncated `microseconds` with `nanoseconds`, which wrap outside 1677 to 2262."""
    import pyarrow.compute as pc

    # Unchecked arithmetic wraps in the same way, which leaves the last three digits.
    truncated_nanoseconds = pc.multiply(microseconds.cast(pa.int64()), 1000)
    remainders = pc.subtract(nanoseconds.cast(pa.int64()), truncated_nanoseconds)
    if not pc.max(remainders).as_py():
        return microseconds
    prefixes = microseconds.cast(pa.timestamp("us")).cast(pa.string())
    suffixes = pc.utf8_lpad(remainders.cast(pa.string()), 3, "0")
    return _strip_time_zeros(pc.binary_join_element_wise(prefixes, suffixes, ""))


def _strip_time_zeros(text: pa.Array) -> pa.Array:
    import pyarrow.compute as pc

    for zeros, replacement in (r"(\.\d*[1-9])0+$", r"\1"), (r"\.0+$", ""), (r" 00:00:00$", ""):
        text = pc.replace_substring_regex(text, zeros, replacement)
    return text


def _format_uuids(array: pa.Array) -> pa.Array:
    """Return canonical UUID strings, which match the same ids in a string column."""
    row_count, start = len(array), 16 * array.offset
    digits = hexlify(array.buffers()[1][start : start + 16 * row_count])
    text = np.full((row_count, 36), ord("-"), np.uint8)
    for dash_count, (group_start, end) in enumerate(pairwise((0, 8, 12, 16, 20, 32))):
        group = np.frombuffer(digits, np.uint8).reshape(row_count, 32)[:, group_start:end]
        text[:, group_start + dash_count : end + dash_count] = group
    validity_bitmap = array.is_valid().buffers()[1] if array.null_count else None
    offsets = pa.py_buffer(36 * np.arange(row_count + 1))
    return pa.Array.from_buffers(
        pa.large_string(), row_count, [validity_bitmap, offsets, pa.py_buffer(text)]
    )


def concatenate_chunks(column: pa.ChunkedArray) -> pa.Array:
    """Return a contiguous copy of `column` that shares at most a small dictionary."""
    chunks = column.chunks
    if pa.types.is_dictionary(column.type) and not all(map(_has_small_dictionary, chunks)):
        chunks = [chunk.dictionary_decode() for chunk in chunks]
    if chunks[0].type in _VIEW_REPLACEMENTS:
        chunks = [chunk.cast(_VIEW_REPLACEMENTS[chunk.type]) for chunk in chunks]
    return pa.concat_arrays(chunks)


def _has_small_dictionary(chunk: pa.DictionaryArray) -> bool:
    """Return whether the dictionary of `chunk` is small and Arrow can unify it."""
    labels, type_ = chunk.dictionary, chunk.type
    is_supported = type_.value_type == pa.string() and type_.index_type == pa.int32()
    return is_supported and len(labels) <= len(chunk) and not labels.null_count


def split_by_byte_limit(columns: Sequence[pa.Array]) -> Iterator[Sequence[pa.Array]]:
    """Yield the batch `columns`, halved until no string column exceeds the byte limit."""
    row_count = len(columns[0])
    if row_count > 1 and any(_exceeds_byte_limit(column) for column in columns):
        yield from split_by_byte_limit([column[: row_count // 2] for column in columns])
        yield from split_by_byte_limit([column[row_count // 2 :] for column in columns])
    elif row_count:
        yield columns


def _exceeds_byte_limit(column: Values) -> bool:
    if not isinstance(column, pa.Array) or isinstance(column.type, pa.BaseExtensionType):
        return False
    return column.type in _STRING_TYPES and column.nbytes > 2 * BATCH_BYTES
