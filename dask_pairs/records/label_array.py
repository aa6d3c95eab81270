"""Conversion between encoded labels and Python or Arrow values."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dask_pairs.errors import InputError
from dask_pairs.model.labels import SINGLETON, Label, LabelFlag, LabelType, get_label_sort_key
from dask_pairs.records.hex_codec import decode_hex_label
from dask_pairs.records.string_codec import decode_strings, encode_strings
from dask_pairs.records.word_format import (
    BYTES,
    CONTROL,
    LONG_SIZE_MARKER,
    LOW_32_BITS_MASK,
    NO_WORDS,
    NUMBER,
    NUMBER_64,
    TEXT,
    TYPE_MASK,
    Words,
    is_header,
)

type Selection = slice | Sequence[int] | NDArray[np.integer] | NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class LabelArray:
    """A sequence of encoded labels. `starts` contains the offset of each label in `words`."""

    words: Words
    starts: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.starts)

    def take(self, indices: Selection) -> LabelArray:
        """Return the labels at `indices`, sharing `words`."""
        return LabelArray(self.words, self.starts[indices])

    def get_flags(self) -> NDArray[np.uint8]:
        """Return the `LabelFlag` of each label, or 0 for an ordinary label."""
        first_words = self.words[self.starts]
        return np.where(first_words & TYPE_MASK == CONTROL, first_words, 0).astype(np.uint8)

    def to_integers(self) -> NDArray[np.int64]:
        """Return the low 64 bits of each integer label."""
        first_words = self.words[self.starts]
        if len(escaped_indices := np.flatnonzero(first_words >> 1 == NUMBER_64 >> 1)):
            first_words[escaped_indices] = self.words[self.starts[escaped_indices] + 1]
        return first_words

    def decode(self, label_type: LabelType) -> list[Label]:
        """Return the labels of a column of `label_type` as Python objects."""
        fields = zip(self.starts.tolist(), self.words[self.starts].tolist(), strict=True)
        return [_decode_label(self.words, offset, word, label_type) for offset, word in fields]

    def to_arrow(self, label_type: LabelType) -> pa.Array | None:
        """Return an Arrow array with nulls for flags, or None if no Arrow type fits the labels."""
        validity = pa.py_buffer(np.packbits(self.get_flags() == 0, bitorder="little"))
        if label_type in (LabelType.TEXT, LabelType.BYTES):
            return decode_strings(self.words, self.starts, validity, label_type)
        if label_type is LabelType.MIXED or (
            label_type is LabelType.UINT and NUMBER_64 | 1 in self.words[self.starts]
        ):
            return None
        integers: NDArray[np.integer] = self.to_integers()
        if label_type is LabelType.BOOL:
            integers = np.packbits(integers == 1, bitorder="little")
        arrow_type = {
            LabelType.INT: pa.int64(),
            LabelType.UINT: pa.uint64(),
            LabelType.BOOL: pa.bool_(),
        }[label_type]
        return pa.Array.from_buffers(arrow_type, len(self), [validity, pa.py_buffer(integers)])

    def argsort(self, label_type: LabelType) -> NDArray[np.intp]:
        """Return the indices that order the labels by `get_label_sort_key`."""
        array = None if len(self) < 256 else self.to_arrow(label_type)
        if array is None:
            sort_keys = [get_label_sort_key(label) for label in self.decode(label_type)]
            return np.array(sorted(range(len(self)), key=sort_keys.__getitem__), np.intp)
        import pyarrow.compute as pc

        order = np.from_dlpack(pc.sort_indices(array)).astype(np.intp)
        # Arrow sees both flags as null, so it puts them last but does not order them.
        return order[self.get_flags()[order].argsort(kind="stable")]


def encode_integers(
    values: NDArray[np.int64], needs_escape: NDArray[np.bool_], is_signed: bool
) -> LabelArray:
    """Encode `values`, with a NUMBER_64 header where `needs_escape` is true."""
    if not np.count_nonzero(needs_escape):
        return LabelArray(values, np.arange(len(values)))
    starts = np.arange(len(values)) + np.cumsum(needs_escape) - needs_escape
    words = np.empty(len(values) + np.count_nonzero(needs_escape), np.int64)
    words[starts + needs_escape] = values
    words[starts[needs_escape]] = NUMBER_64 | (is_signed & (values[needs_escape] < 0))
    return LabelArray(words, starts)


def encode_labels(labels: Iterable[Label], label_type: LabelType) -> LabelArray:
    """Encode Python `labels` as `label_type`. Raises InputError for an unsupported label."""
    payloads_by_header = defaultdict[int, dict[int, int | bytes]](dict)
    for index, (header, payload) in enumerate(map(_split_label, labels)):
        payloads_by_header[header][index] = payload
    words, starts = NO_WORDS, np.empty(sum(map(len, payloads_by_header.values())), np.int64)
    for header, payloads in payloads_by_header.items():
        encoded_labels = _encode_payloads(header, list(payloads.values()), label_type)
        if len(payloads) == len(starts):
            return encoded_labels
        starts[list(payloads)] = encoded_labels.starts + len(words)
        words = np.concatenate([words, encoded_labels.words])
    return LabelArray(words, starts)


def _split_label(label: Label) -> tuple[int, int | bytes]:
    """Return the type header of `label` and its payload."""
    if label is None or label is SINGLETON:
        return CONTROL, LabelFlag.NULL_CLUSTER if label is None else LabelFlag.SINGLETON
    if isinstance(label, str):
        return TEXT, label.encode(errors="surrogatepass")
    if isinstance(label, bytes):
        return BYTES, label
    if not isinstance(label, int):
        raise InputError(f"A label must be an integer, text or bytes, not {label!r}.")
    if -(2**63) <= label < 2**64:
        return NUMBER_64 | (label < 0), label % 2**64
    return NUMBER, hex(label).encode()


def _encode_payloads(header: int, payloads: list[Any], label_type: LabelType) -> LabelArray:
    """Encode `payloads` that share `header`, with the encoders that array columns use."""
    if header == CONTROL:
        return LabelArray(np.array(payloads, np.int64) | CONTROL, np.arange(len(payloads)))
    if header >> 1 == NUMBER_64 >> 1:
        values, is_negative = np.array(payloads, np.uint64).view(np.int64), bool(header & 1)
        needs_escape = (
            np.ones(len(values), bool) if label_type is LabelType.TEXT else is_header(values)
        )
        if is_negative == (label_type is LabelType.UINT):  # A set sign bit would be misread.
            needs_escape |= values < 0
        return encode_integers(values, needs_escape, is_negative)
    offsets = np.array([0, *accumulate(map(len, payloads))])
    label_bytes = np.frombuffer(b"".join(payloads), np.uint8)
    return LabelArray(*encode_strings(offsets, label_bytes, label_type, header))


def _decode_label(words: Words, offset: int, word: int, label_type: LabelType) -> Label:
    if not is_header(word):
        if label_type is LabelType.UINT:
            return word % 2**64
        return (
            str(word)
            if label_type is LabelType.TEXT
            else bool(word)
            if label_type is LabelType.BOOL
            else word
        )
    header, size = word & TYPE_MASK, word >> 32 & LONG_SIZE_MARKER
    if header == CONTROL:
        return SINGLETON if word & LOW_32_BITS_MASK == LabelFlag.SINGLETON else None
    if word >> 1 == NUMBER_64 >> 1:
        return int(words[offset + 1]) % 2**64 - (word & 1) * 2**64
    if hex_label := decode_hex_label(words, offset, word):
        return hex_label
    payload = words[offset + 1 :].view(np.uint8)
    if size == LONG_SIZE_MARKER:
        label_bytes = payload[: word & LOW_32_BITS_MASK].tobytes()
    else:
        label_bytes = (words[offset].tobytes()[:4] + payload[:size].tobytes())[:size]
    if header == NUMBER:
        return int(label_bytes, 16)
    return label_bytes if header == BYTES else label_bytes.decode(errors="surrogatepass")
