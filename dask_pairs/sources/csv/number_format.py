"""Infers how text represents integers: pandas writes `3.0` in a column with nulls, else `3`.

Each column's policy is inferred once, from a sample of every file. A task that reads a value that
contradicts it raises RereadRequired, and the next plan scans the complete files.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dask_pairs.errors import InputError, RereadRequired

_EXACT_FLOAT_LIMIT = 2**53


class NumberFormat(Enum):
    INTEGER = auto()  # 3
    INTEGRAL_FLOAT = auto()  # 3.0, or 3.000e+00 from numpy.savetxt
    LOSSY_FLOAT = auto()  # 1.23457e+06, or an INTEGRAL_FLOAT too large for float64 to be exact
    OTHER = auto()


_FLOAT_FORMATS = frozenset({NumberFormat.INTEGRAL_FLOAT, NumberFormat.LOSSY_FLOAT})
# Exponent notation whose mantissa has every digit of the integer part.
_COMPLETE_MANTISSAS = "|".join(rf"\.\d{{{power},}}[eE]\+{power:02}" for power in range(16))
_PATTERNS = {
    NumberFormat.INTEGER: r"^(0|-?[1-9]\d*)$",
    NumberFormat.INTEGRAL_FLOAT: rf"^-?((0|[1-9]\d*)\.0|\d([eE]\+00|{_COMPLETE_MANTISSAS}))$",
    NumberFormat.LOSSY_FLOAT: r"^-?\d([.,]\d+)?[eE]\+(0[1-9]|[1-9]\d)$",
}
# R writes an integer below 10^15 with an exponent only if that is both exact and shorter. Six
# significant digits are excluded, since `printf("%g")` rounds to six.
_EXACT_EXPONENT_PATTERN = r"^-?[1-9](e\+0[56]|{})$".format(
    "|".join(rf"([.,]\d{{0,{min(power - 7, 3)}}}[1-9])?e\+{power:02}" for power in range(7, 15))
)

# One example value for each format that occurs.
type FormatExamples = dict[NumberFormat, str]
# A file, and the formats of one of its columns.
type FileFormats = tuple[object, FormatExamples]


def expand_exact_exponents(values: pa.Array) -> pa.Array:
    """Return the strings `values` with each exact integer such as `1e+05` as its digits."""
    if b"e+" not in bytes(values.buffers()[2] or b""):
        return values
    matches = pc.match_substring_regex(values, _EXACT_EXPONENT_PATTERN)
    if not matches.true_count:
        return values
    numbers = pc.replace_substring(values.filter(matches), ",", ".")
    integers = numbers.cast(pa.float64()).cast(pa.int64())
    return pc.replace_with_mask(values, matches, integers.cast(pa.string()))


def detect_number_formats(values: pa.Array) -> FormatExamples:
    """Return one example of each format among the strings `values`."""
    formats: FormatExamples = {}
    values = values.drop_null()
    for number_format, pattern in _PATTERNS.items():
        matches = pc.match_substring_regex(values, pattern)
        if matches.true_count:
            matched_values, values = values.filter(matches), values.filter(pc.invert(matches))
            if number_format is NumberFormat.INTEGRAL_FLOAT:
                formats |= _classify_floats(matched_values)
            else:
                formats[number_format] = matched_values[0].as_py()
    if len(values):
        formats[NumberFormat.OTHER] = values[0].as_py()
    return formats


def _classify_floats(texts: pa.Array) -> FormatExamples:
    """Return one example each of the integral, fractional and lossy floats among `texts`."""
    numbers = np.abs(np.from_dlpack(texts.cast(pa.float64())))
    masks = {
        NumberFormat.INTEGRAL_FLOAT: numbers % 1 == 0,
        NumberFormat.OTHER: numbers % 1 != 0,
        NumberFormat.LOSSY_FLOAT: numbers >= _EXACT_FLOAT_LIMIT,
    }
    return {
        number_format: texts[int(mask.argmax())].as_py()
        for number_format, mask in masks.items()
        if mask.any()
    }


class NumberFormatPolicy(NamedTuple):
    """How to read one column of one file."""

    converts_floats: bool = False
    """Whether every value is an INTEGRAL_FLOAT, which is converted to an INTEGER."""
    unexpected_formats: frozenset[NumberFormat] = frozenset()
    """The formats that would invalidate this policy."""

    @property
    def accepts_integers(self) -> bool:
        """Whether canonical integers need no conversion or validation."""
        return not self.converts_floats and NumberFormat.INTEGER not in self.unexpected_formats

    def normalize_values(self, values: pa.Array) -> pa.Array:
        """Return `values` normalized. Raises RereadRequired for an unexpected format."""
        has_strings = pa.types.is_string(values.type) and values.null_count < len(values)
        if not has_strings or not (self.converts_floats or self.unexpected_formats):
            return values
        text_bytes = values.buffers()[2].to_pybytes()
        if self.converts_floats:
            return _convert_floats_to_integers(values, text_bytes)
        # Only a value with a point or an exponent can have a float format.
        needs_scan = (
            b"." in text_bytes or b"+" in text_bytes or self.unexpected_formats - _FLOAT_FORMATS
        )
        if needs_scan and self.unexpected_formats & detect_number_formats(values).keys():
            raise RereadRequired
        return values


def _convert_floats_to_integers(values: pa.Array, text_bytes: bytes) -> pa.Array:
    if pc.ends_with(values, ".0").false_count:
        if detect_number_formats(values).keys() != {NumberFormat.INTEGRAL_FLOAT}:
            raise RereadRequired
        return values.cast(pa.float64()).cast(pa.int64()).cast(pa.string())
    integer_strings = pc.binary_replace_slice(values, -2, 2**31, "")
    if b"-0" in text_bytes:
        integer_strings = pc.replace_substring_regex(integer_strings, "^-0$", "0")
    try:
        bounds = pc.min_max(integer_strings.cast(pa.int64())).as_py()
    except pa.ArrowInvalid:
        raise RereadRequired from None
    if max(-bounds["min"], bounds["max"]) >= _EXACT_FLOAT_LIMIT:
        raise RereadRequired
    return integer_strings


def infer_format_policies(column: str, files: Sequence[FileFormats]) -> list[NumberFormatPolicy]:
    """Return the policy for `column` in each of `files`, given their formats.

    Raises InputError if the formats are ambiguous or lossy.
    """
    numeric_files = [
        (file, formats) for file, formats in files if formats and NumberFormat.OTHER not in formats
    ]
    if not numeric_files:
        return [NumberFormatPolicy()] * len(files)
    for file, formats in numeric_files:
        if NumberFormat.LOSSY_FLOAT in formats:
            raise InputError(
                f"Column {column!r} of {file} contains {formats[NumberFormat.LOSSY_FLOAT]}, "
                f"which may have lost digits. Write the column as integers or strings (in pandas, "
                f"with the type Int64; in R, with options(scipen = 99))."
            )
        if len(formats) > 1:
            raise _create_mixed_format_error(column, (file, formats), (file, formats))
    integer_file, float_file = (
        next(((file, formats) for file, formats in files if number_format in formats), None)
        for number_format in (NumberFormat.INTEGER, NumberFormat.INTEGRAL_FLOAT)
    )
    if float_file is None:
        return [
            NumberFormatPolicy(unexpected_formats=_FLOAT_FORMATS.difference(formats))
            for _, formats in files
        ]
    if all(NumberFormat.OTHER not in formats for _, formats in files):
        non_integer_formats = frozenset(NumberFormat) - {NumberFormat.INTEGER}
        return [
            NumberFormatPolicy(converts_floats=True)
            if NumberFormat.INTEGRAL_FLOAT in formats
            else NumberFormatPolicy(unexpected_formats=non_integer_formats)
            for _, formats in files
        ]
    if integer_file is not None:
        raise _create_mixed_format_error(column, integer_file, float_file)
    return [NumberFormatPolicy(unexpected_formats=frozenset({NumberFormat.INTEGER}))] * len(files)


def validate_distinct_labels(values: pa.Array, column_location: str) -> None:
    """Raise InputError if two `values` differ only in no-break spaces or full-width digits."""
    if labels := values.filter(pc.match_substring_regex(values, "\xa0|^[\uff10-\uff19]+$")):
        all_labels = set(values.to_pylist())
        for label in labels.to_pylist():
            if (normalized_label := normalize("NFKC", label)) in all_labels:
                raise InputError(
                    f"{column_location} contains both {normalized_label!r} and {label!r}, which "
                    f"may be one label. Replace the no-break spaces or full-width digits, or "
                    f"store the labels in Parquet."
                )


def _create_mixed_format_error(
    column: str, integer_file: FileFormats, float_file: FileFormats
) -> InputError:
    float_location = "the same file" if float_file[0] is integer_file[0] else float_file[0]
    return InputError(
        f"Column {column!r} writes integers in two ways, as "
        f"{integer_file[1][NumberFormat.INTEGER]} in {integer_file[0]} and as "
        f"{float_file[1][NumberFormat.INTEGRAL_FLOAT]} in {float_location}, so one cluster may "
        f"have two labels. Write them in one way (in pandas, with the type Int64). If 3 and 3.0 "
        f"are different labels, store them as strings in Parquet."
    )
