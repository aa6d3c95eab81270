"""A fast path for delimited text whose labels are all canonical decimal integers.

It is several times as fast as Arrow's parser, which handles every block that it rejects.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from dask_pairs.jit import (
    Int64Array,
    MutableInt64Matrix,
    UInt8Array,
    as_unsigned,
    inline_kernel,
    kernel,
)
from dask_pairs.jit.integer_parsing import load_bytes, match_byte, parse_integer
from dask_pairs.jit.intrinsics import count_trailing_zeros, likely
from dask_pairs.sources.arrow_conversion import wrap_integers
from dask_pairs.sources.csv.dialect import Dialect

_CR, _LF = b"\r\n"


def parse_integer_columns(
    text: bytes, end: int, dialect: Dialect, column_indices: Sequence[int]
) -> list[pa.Array] | None:
    """Parse the columns at `column_indices` of the unquoted `text[:end]`, or return None."""
    if not column_indices:
        return None
    output_indices = np.full(dialect.column_count, -1)
    output_indices[column_indices] = range(len(column_indices))
    max_row_count = end // (dialect.column_count + len(column_indices)) + 1
    output = np.empty((len(column_indices), max_row_count), np.int64)
    buffer = np.frombuffer(text, np.uint8, end)
    row_count = _parse_rows(buffer, ord(dialect.delimiter), output_indices, output)
    return [wrap_integers(column[:row_count]) for column in output] if row_count else None


@inline_kernel
def _find_separator(buffer: UInt8Array, offset: int, delimiter: int) -> int:
    """Return the offset of the next `delimiter` or line end."""
    while True:
        word = load_bytes(
            buffer, offset, 8 if likely(offset + 8 <= len(buffer)) else len(buffer) - offset
        )
        bits = match_byte(word, delimiter) | match_byte(word, _LF) | match_byte(word, _CR)
        if likely(bits != 0):
            return offset + (count_trailing_zeros(bits) >> 3)
        offset += 8


@kernel
def _parse_rows(
    buffer: UInt8Array, delimiter: int, output_indices: Int64Array, output: MutableInt64Matrix
) -> int:
    """Fill `output` and return the row count, or 0 if a row is unsupported.

    `buffer` ends with a line end. `output_indices` has each field's row of `output`, or -1.
    """
    offset, row_count, field_count = 0, 0, len(output_indices)
    while offset < len(buffer):
        # Blank lines are skipped, unless there is one column.
        first_byte = buffer[as_unsigned(offset)]
        if not likely(field_count == 1 or (first_byte != _LF and first_byte != _CR)):
            offset += 1
            continue
        for field_index in range(field_count):
            end = _find_separator(buffer, offset, delimiter)
            if not likely(
                (buffer[as_unsigned(end)] == delimiter) == (field_index + 1 < field_count)
            ):
                return 0
            if output_indices[field_index] >= 0:
                is_valid, value = parse_integer(buffer, offset, end)
                if not likely(is_valid):
                    return 0
                output[as_unsigned(output_indices[field_index]), as_unsigned(row_count)] = value
            offset = end + 1
        # After a CR, the LF of a CRLF may follow.
        if not likely(buffer[as_unsigned(offset - 1)] == _LF) and offset < len(buffer):
            offset += int(buffer[as_unsigned(offset)] == _LF)
        row_count += 1
    return row_count
