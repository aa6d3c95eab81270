"""Removes the whitespace around parsed values."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dask_pairs.jit import Int64Array, UInt8Array, as_unsigned, inline_kernel, kernel
from dask_pairs.jit.intrinsics import likely


def trim_whitespace(values: pa.Array, null_strings: Sequence[str]) -> pa.Array:
    """Return the strings `values` trimmed, with `null_strings` as nulls. Their offset must be 0."""
    offsets = np.frombuffer(values.buffers()[1], np.int32, len(values) + 1)
    text = np.frombuffer(values.buffers()[2] or b"", np.uint8, offsets[-1])
    # As signed bytes, whitespace and all non-ASCII bytes are at most a space.
    if not len(text) or text.view(np.int8).min() > ord(" "):
        return values
    if not _count_padded_values(text, offsets.astype(np.int64)):
        return values
    if (text == ord('"')).any():  # Arrow does not unquote a value after a space, as in `a, "b"`.
        values = pc.replace_substring_regex(values, r'^\s+"(.*)"\s*$', r"\1")
    values = pc.utf8_trim_whitespace(values)
    return pc.if_else(pc.is_in(values, pa.array(null_strings, pa.string())), None, values)


@inline_kernel
def _is_whitespace(text: UInt8Array, index: int) -> bool:
    """Whether the valid UTF-8 character at `index` may be Unicode whitespace."""
    lead_byte = text[as_unsigned(index)]
    if likely(lead_byte < 0x80):
        return lead_byte <= 0x20
    second_byte = text[as_unsigned(index + 1)]
    if lead_byte == 0xC2:
        return second_byte in (0x85, 0xA0)
    return (lead_byte, second_byte) in ((0xE1, 0x9A), (0xE2, 0x80), (0xE2, 0x81), (0xE3, 0x80))


@kernel
def _count_padded_values(text: UInt8Array, offsets: Int64Array) -> int:
    padded_count = 0
    for row in range(len(offsets) - 1):
        first_index, last_index = offsets[as_unsigned(row)], offsets[as_unsigned(row + 1)] - 1
        if first_index <= last_index:
            while text[as_unsigned(last_index)] & 0xC0 == 0x80:
                last_index -= 1
            padded_count += _is_whitespace(text, first_index) or _is_whitespace(text, last_index)
    return padded_count
