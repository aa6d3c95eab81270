"""Validates NumPy and Arrow arrays from a source, and encodes them as columns or weights."""

import math

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dask_pairs.errors import InputError
from dask_pairs.jit import Float64Array, MutableInt64Array, kernel
from dask_pairs.model.labels import SINGLETON, Label, LabelFlag, LabelType
from dask_pairs.records.column import Column
from dask_pairs.records.label_array import encode_labels
from dask_pairs.records.string_codec import encode_strings
from dask_pairs.records.word_format import BYTES, TEXT

_INT64_LIMIT = 2**63


class InvalidValueError(InputError):
    """An invalid value in a column. The caller prefixes the message with the column and file."""


class ColumnEncoder:
    """Encodes the batches of one column of `label_type`, and flags nulls and NaN."""

    def __init__(self, label_type: LabelType) -> None:
        self._label_type = label_type
        self._dictionary: tuple[pa.Array, Column] | None = None

    def __call__(self, values: np.ndarray | pa.Array) -> Column:
        """Encode `values`. Raises InvalidValueError if a value cannot be a label."""
        if isinstance(values, np.ndarray):
            return (
                self._encode_objects(values)
                if values.dtype == object
                else self._encode_numbers(values)
            )
        if values.null_count == len(values):
            return Column(np.zeros(len(values), np.int32)).flag_rows(
                _get_null_mask(values), LabelFlag.NULL
            )
        if pa.types.is_decimal(values.type):
            raise InvalidValueError(
                "holds decimals that are fractional or do not fit in 64 bits. Cast it to strings "
                "to use them as labels."
            )
        if pa.types.is_dictionary(values.type):
            column = self._encode_dictionary(values)
        elif pa.types.is_primitive(values.type):
            # Nulls are flagged below, so their integer values are irrelevant.
            column = self._encode_numbers(_to_numpy(values, pa.types.is_floating(values.type)))
        else:
            header = BYTES if self._label_type is LabelType.BYTES else TEXT
            fields = encode_strings(*_get_string_buffers(values), self._label_type, header)
            column = Column.from_packed_fields(*fields)
        return (
            column.flag_rows(_get_null_mask(values), LabelFlag.NULL)
            if values.null_count
            else column
        )

    def _encode_numbers(self, values: np.ndarray) -> Column:
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
        if values.dtype.kind == "f":
            is_nan, column = (
                np.isnan(values),
                self._encode_numbers(_convert_floats_to_integers(values)),
            )
            return column.flag_rows(is_nan, LabelFlag.NULL) if is_nan.any() else column
        if self._label_type is LabelType.TEXT and values.dtype.kind == "i":
            column = Column.from_integers(values)
            if column.label_array is None and values.min() > -_INT64_LIMIT:
                return column  # A canonical decimal is encoded as its integer.
        if self._label_type in (
            LabelType.TEXT,
            LabelType.BYTES,
        ):  # Integers that are matched with text.
            return self(pa.array(values).cast(pa.large_string()))
        return Column.from_integers(values, self._label_type is LabelType.UINT)

    def _encode_dictionary(self, values: pa.DictionaryArray) -> Column:
        dictionary = values.dictionary
        if len(dictionary) > 2 * len(values):
            return self(values.dictionary_decode())
        if self._dictionary is None or not self._dictionary[0].equals(dictionary):
            encoded_dictionary = self(dictionary)
            if encoded_dictionary.label_array is None:
                encoded_dictionary = Column.from_label_array(
                    encoded_dictionary.get_dictionary()
                )._replace(flags=encoded_dictionary.flags)
            self._dictionary = dictionary, encoded_dictionary
        encoded_dictionary = self._dictionary[1]
        indices = np.ascontiguousarray(_to_numpy(values.indices), np.int32)
        if pa.types.is_dictionary(dictionary.type):
            return encoded_dictionary.take(indices)
        flags = None if encoded_dictionary.flags is None else encoded_dictionary.flags[indices]
        return Column(indices, encoded_dictionary.label_array, flags)

    def _encode_objects(self, values: np.ndarray) -> Column:
        labels = [convert_to_label(value) for value in values]
        if self._label_type in (
            LabelType.TEXT,
            LabelType.BYTES,
        ):  # Ids that are matched with text ids.
            labels = [_convert_to_text(label, self._label_type) for label in labels]
        flags = [
            LabelFlag.NULL if label is None else LabelFlag.SINGLETON if label is SINGLETON else 0
            for label in labels
        ]
        column = Column.from_label_array(encode_labels(labels, self._label_type))
        return column._replace(flags=np.array(flags, np.uint8) if any(flags) else None)


def _convert_to_text(label: Label, label_type: LabelType) -> Label:
    label = str(int(label)) if isinstance(label, int) else label
    if label_type is LabelType.TEXT and isinstance(label, bytes):
        raise InvalidValueError(f"contains {label!r}, but the other dataset's ids are not bytes.")
    return label.encode() if label_type is LabelType.BYTES and isinstance(label, str) else label


def convert_to_label(value: object) -> Label:
    """Return the scalar `value` as a label, None for NaN.

    Raises InvalidValueError if it is not a valid label.
    """
    if isinstance(value, float | np.floating):
        return None if math.isnan(value) else int(_convert_floats_to_integers(np.array([value]))[0])
    if isinstance(value, np.integer | np.bool_):
        return value.item()
    if value is None or value is SINGLETON or isinstance(value, int | str | bytes):
        return value
    raise InvalidValueError(f"contains {value!r}, but a label must be an integer, text or bytes.")


def convert_weights(values: np.ndarray | pa.Array) -> tuple[NDArray[np.int64], int]:
    """Return `values` as int64 weights, and their exact total.

    Raises InvalidValueError for a null, negative or fractional value, and InputError on overflow.
    """
    if isinstance(values, pa.Array):
        values = _convert_arrow_weights(values)
    if values.dtype == object:
        integers = [convert_to_label(value) for value in values]
        if invalid_values := [number for number in integers if not isinstance(number, int)]:
            raise InvalidValueError(
                f"contains {invalid_values[0]!r}, but a count must be an integer."
            )
        values = np.array(integers, object)
    elif values.dtype.kind == "f":
        if np.isnan(values).any():
            raise InvalidValueError("has missing values, but every row needs a count.")
        values = _convert_floats_to_integers(values)
    if (min_weight := values.min(initial=0)) < 0:
        raise InvalidValueError(f"contains {min_weight}, but a count cannot be negative.")
    validate_total_weight(int(values.max(initial=0)))
    weights = np.ascontiguousarray(values, np.int64)
    return weights, validate_total_weight(
        (int((weights >> 32).sum()) << 32) + int((weights & 0xFFFFFFFF).sum())
    )


def validate_total_weight(total_weight: int) -> int:
    """Return `total_weight`. Raises InputError if it is 2^63 or more."""
    if total_weight >= _INT64_LIMIT:
        raise InputError(
            f"The counts sum to at least {total_weight:,}; the total must be below 2^63."
        )
    return total_weight


def _convert_arrow_weights(values: pa.Array) -> np.ndarray:
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if values.null_count or pa.types.is_null(values.type):
        raise InvalidValueError("has missing values, but every row needs a count.")
    if not pa.types.is_primitive(values.type):
        import pyarrow.compute as pc

        try:
            strings = values.cast(pa.large_string())
            # Arrow parses 0x10 as 16, and 1.000 is ambiguous between 1 and 1000.
            is_decimal = pc.match_substring_regex(strings, r"^-?[0-9]+(\.0)?$")
            if is_decimal.false_count:
                invalid_value = strings.filter(pc.invert(is_decimal))[0].as_py()
                raise InvalidValueError(
                    f"contains {invalid_value!r}, but counts must be decimal integers."
                )
            values = pc.replace_substring_regex(strings, r"\.0$", "").cast(pa.int64())
        except pa.ArrowInvalid as error:
            raise InvalidValueError(
                f"must contain integers below 2^63 to be counts. {error}"
            ) from None
    return _to_numpy(values)


def _convert_floats_to_integers(values: np.ndarray) -> NDArray[np.int64]:
    """Return `values` as int64, with 0 for NaN.

    Raises InvalidValueError if a value is fractional or inexact.
    """
    exact_integer_limit = 2.0 ** min(53, np.finfo(values.dtype).nmant + 1)
    integers = np.empty(len(values), np.int64)
    all_integers = _truncate_floats(
        np.ascontiguousarray(values, np.float64), exact_integer_limit, integers
    )
    if all_integers and values.itemsize <= 8:
        return integers
    if len(inexact_values := values[np.abs(values) >= exact_integer_limit]):
        raise InvalidValueError(
            f"contains {inexact_values[0]}, which is too large for {values.dtype} to "
            "distinguish adjacent integers. Export the column as integers or text."
        )
    if len(fractions := values[(integers != values) & ~np.isnan(values)]):
        raise InvalidValueError(
            f"contains {fractions[0]}, which is not an integer. Labels must be integers or text."
        )
    return integers


@kernel
def _truncate_floats(values: Float64Array, limit: float, integers: MutableInt64Array) -> bool:
    """Truncate `values` into `integers`. Return whether each is NaN or an integer below `limit`."""
    all_integers = True
    for row in range(len(values)):
        value = values[row]
        integers[row] = number = np.int64(value if abs(value) < limit else 0.0)
        all_integers &= (number == value) | (value != value)
    return all_integers


def _unpack_bitmap(array: pa.Array, buffer_index: int) -> NDArray[np.bool_]:
    byte_offset, start = divmod(array.offset, 8)
    bitmap = np.frombuffer(array.buffers()[buffer_index], np.uint8)[byte_offset:]
    return np.unpackbits(bitmap, count=start + len(array), bitorder="little")[start:].view(bool)


def _get_null_mask(array: pa.Array) -> NDArray[np.bool_]:
    return (
        np.ones(len(array), bool) if array.null_count == len(array) else ~_unpack_bitmap(array, 0)
    )


def _to_numpy(array: pa.Array, fill_nulls: bool = True) -> np.ndarray:
    """Convert `array`. Arrow's conversion imports pandas and makes nullable integers floats."""
    arrow_type = array.type
    if pa.types.is_boolean(arrow_type):
        return _unpack_bitmap(array, 1)
    dtype_kind = (
        "f"
        if pa.types.is_floating(arrow_type)
        else "u"
        if pa.types.is_unsigned_integer(arrow_type)
        else "i"
    )
    item_size = arrow_type.byte_width
    values = np.frombuffer(
        array.buffers()[1], f"{dtype_kind}{item_size}", len(array), array.offset * item_size
    )
    return np.where(_get_null_mask(array), 0, values) if fill_nulls and array.null_count else values


def _get_string_buffers(array: pa.Array) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
    if array.type not in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
        array = array.cast(pa.large_binary())
    item_size = 4 if array.type in (pa.string(), pa.binary()) else 8
    _, offsets, data_buffer = array.buffers()
    int_offsets = np.frombuffer(offsets, f"i{item_size}", len(array) + 1, array.offset * item_size)
    return int_offsets.astype(np.int64, copy=False), np.frombuffer(data_buffer or b"", np.uint8)
