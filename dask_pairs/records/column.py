"""One encoded column of a batch, in the layout that kernels accept."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dask_pairs.jit import Int32Array, MutableInt32Array, kernel
from dask_pairs.model.labels import LabelFlag
from dask_pairs.records.label_array import LabelArray, Selection, encode_integers
from dask_pairs.records.word_format import contains_header, is_header


class Column(NamedTuple):
    values: NDArray[Any]
    """Contiguous: single-word fields as int32 or int64, or int32 indices into `label_array`."""
    label_array: LabelArray | None = None
    flags: NDArray[np.uint8] | None = None
    """The `LabelFlag` of each row. The value of a flagged row is valid but arbitrary."""

    @classmethod
    def from_integers(cls, values: NDArray[Any], is_unsigned: bool = False) -> Column:
        """Encode integer or boolean `values`. `is_unsigned` is the signedness of the column."""
        is_signed = values.dtype.kind == "i"
        fits_int32 = values.dtype.itemsize < (8 if is_signed else 4)
        has_sign_mismatch = is_signed == is_unsigned and (is_signed or values.dtype.itemsize == 8)
        if values.dtype == np.uint64:
            values = values.view(np.int64)
        values = np.ascontiguousarray(values, np.int32 if fits_int32 else np.int64)
        if (has_sign_mismatch and values.min(initial=0) < 0) or (
            not fits_int32 and contains_header(values)
        ):
            values = values.astype(np.int64)
            needs_escape = (is_header(values)) | (has_sign_mismatch & (values < 0))
            return cls.from_label_array(encode_integers(values, needs_escape, is_signed))
        return cls(values)

    @classmethod
    def from_label_array(cls, label_array: LabelArray) -> Column:
        """Return a column with one row per label of `label_array`."""
        return cls(np.arange(len(label_array), dtype=np.int32), label_array)

    @classmethod
    def from_packed_fields(cls, words: NDArray[np.int64], starts: NDArray[np.int64]) -> Column:
        """Return a column of contiguous fields, without a dictionary if all are integers."""
        all_integers = len(words) == len(starts) and not contains_header(words)
        return cls(words) if all_integers else cls.from_label_array(LabelArray(words, starts))

    @classmethod
    def from_record_fields(cls, label_array: LabelArray) -> Column:
        """Return a column of fields that may be flags, without a dictionary if possible."""
        first_words = label_array.words[label_array.starts]
        if not contains_header(first_words):
            return cls(first_words)
        flags = label_array.get_flags()
        first_words[flags != 0] = 0
        column = (
            cls.from_label_array(label_array) if contains_header(first_words) else cls(first_words)
        )
        return column._replace(flags=flags if flags.any() else None)

    def get_dictionary(self) -> LabelArray:
        """Return the dictionary, or one label per row if the column has none."""
        if self.label_array is not None:
            return self.label_array
        return LabelArray(self.values.astype(np.int64, copy=False), np.arange(len(self.values)))

    def expand_codes(self, codes: NDArray[np.int32]) -> NDArray[np.int32]:
        """Return one code per row, given `codes` parallel to `get_dictionary()`."""
        if self.label_array is None:
            return codes
        row_codes = np.empty(len(self.values), np.int32)
        _gather_codes(self.values, codes, row_codes)
        return row_codes

    def take(self, indices: Selection) -> Column:
        flags = None if self.flags is None else self.flags[indices]
        return Column(self.values[indices], self.label_array, flags)

    def fill_absent(self, other: Column) -> Column:
        """Return a column with the rows of `other` where this one is `LabelFlag.ABSENT`."""
        if self.flags is None:
            return self
        is_absent = self.flags == LabelFlag.ABSENT
        flags = np.where(is_absent, np.uint8(0) if other.flags is None else other.flags, self.flags)
        if self.label_array is None and other.label_array is None:
            return Column(np.where(is_absent, other.values, self.values), None, flags)
        dictionary, other_dictionary = self.get_dictionary(), other.get_dictionary()
        words = np.append(dictionary.words, other_dictionary.words)
        labels = LabelArray(
            words, np.append(dictionary.starts, other_dictionary.starts + len(dictionary.words))
        )
        codes = np.arange(len(labels), dtype=np.int32)
        other_codes = other.expand_codes(codes[len(dictionary) :])
        return Column(
            np.where(is_absent, other_codes, self.expand_codes(codes[: len(dictionary)])),
            labels,
            flags,
        )

    def flag_rows(self, mask: NDArray[np.bool_], flag: int) -> Column:
        """Return a copy with `flag` on the unflagged rows that `mask` selects."""
        flags = mask.view(np.uint8) * np.uint8(flag)
        if self.flags is not None:
            flags = flags * (self.flags == 0) + self.flags
        return self._replace(flags=flags)


@kernel
def _gather_codes(indices: Int32Array, codes: Int32Array, row_codes: MutableInt32Array) -> None:
    """Gather `codes` at `indices`. Faster than `np.take`, which first widens the indices."""
    for row in range(len(indices)):
        row_codes[row] = codes[np.uint32(indices[row])]
