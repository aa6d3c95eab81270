"""Converts Python objects and non-numeric NumPy arrays to labels, keeping them distinct."""

from collections.abc import Callable, Sequence
from datetime import date
from decimal import Decimal
from types import UnionType
from uuid import UUID

import numpy as np
import pyarrow as pa

from dask_pairs.errors import InputError
from dask_pairs.model.labels import LabelType
from dask_pairs.sources.arrow_conversion import convert_to_label_array
from dask_pairs.sources.base import BATCH_ROWS, ColumnInfo
from dask_pairs.sources.schema import get_integer_bounds

_LABEL_TYPES_BY_DTYPE_KIND = {
    **dict.fromkeys("iuf", LabelType.INT),
    **dict.fromkeys("UTM", LabelType.TEXT),
    **{"b": LabelType.BOOL, "S": LabelType.BYTES, "O": LabelType.MIXED},
}
# The order matters, since bool is a subclass of int.
_BUILTIN_CONVERTERS: list[tuple[type | UnionType, Callable[..., object]]] = [
    (bool | np.bool_, bool),
    (int | np.integer, int),
    (str, str.__str__),
    (bytes | bytearray, bytes),
    (UUID, str),
]
_BUILTIN_LABEL_TYPES = {bool, int, str, bytes, float, type(None)}
_ARROW_TYPES = {str: pa.large_string(), bytes: pa.large_binary(), bool: pa.bool_()}


def get_numpy_column_info(dtype: np.dtype, name: str) -> ColumnInfo:
    if dtype.kind not in _LABEL_TYPES_BY_DTYPE_KIND or (dtype.kind == "f" and dtype.itemsize > 8):
        raise InputError(
            f"{name!r} has type {dtype}, which cannot be a label. "
            "Use integers, strings, bytes, booleans or dates."
        )
    if dtype.kind not in "iu":
        return ColumnInfo(name, _LABEL_TYPES_BY_DTYPE_KIND[dtype.kind], is_real=dtype.kind == "f")
    bit_count = 8 * dtype.itemsize
    label_type = LabelType.UINT if dtype.kind == "u" and bit_count == 64 else LabelType.INT
    return ColumnInfo(name, label_type, bounds=get_integer_bounds(bit_count, dtype.kind == "i"))


def convert_objects(labels: Sequence[object], name: str) -> np.ndarray | pa.Array:
    """Return a typed array that represents `labels` exactly, or else an object array."""
    types = set(map(type, labels))
    if not types <= _BUILTIN_LABEL_TYPES:
        labels = convert_to_builtin_labels(labels, name)
        types = set(map(type, labels))
    if types in ({float}, {np.float32}, {np.float16}):
        return np.array(labels, types.pop())
    if float in types:
        labels = [None if label != label else label for label in labels]
        types = set(map(type, labels))
    has_nulls = type(None) in types
    types.discard(type(None))
    if types <= {int}:
        for dtype in np.int64, np.uint64:
            try:
                if has_nulls:
                    return pa.array(labels, pa.from_numpy_dtype(dtype))
                return np.array(labels, dtype)
            except OverflowError:
                continue
    elif types <= {int, float} and _fits_floats(labels):
        return np.array(labels, np.float64)
    elif len(types) == 1 and (item_type := types.pop()) in _ARROW_TYPES:
        try:
            return pa.array(labels, _ARROW_TYPES[item_type])
        except UnicodeEncodeError:
            pass  # Lone surrogates, which only Python's own strings hold.
    return np.fromiter(labels, object, len(labels))


def _fits_floats(labels: Sequence[object]) -> bool:
    """Return whether float64 represents the integers of `labels` exactly."""
    return all(abs(label) < 2**53 for label in labels if isinstance(label, int))


def convert_to_builtin_labels(labels: Sequence[object], name: str) -> list[object]:
    return [
        label if type(label) in _BUILTIN_LABEL_TYPES else _convert_to_builtin(label, name)
        for label in labels
    ]


def _convert_to_builtin(label: object, name: str) -> object:
    if type(label).__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return None
    if isinstance(label, float | np.float32 | np.float16):
        # Narrow floats keep their type, which determines their exact integer range.
        return float(label) if isinstance(label, float) else label
    if isinstance(label, Decimal) and label.is_finite():
        return int(label) if label == int(label) else label  # A fraction may be a similarity.
    if isinstance(label, date | np.datetime64):
        array = np.array([label]) if isinstance(label, np.datetime64) else pa.array([label])
        return convert_to_batch_values(array, name)[0].as_py()
    for base_type, convert in _BUILTIN_CONVERTERS:
        if isinstance(label, base_type) and not isinstance(label, np.timedelta64):
            return convert(label)
    raise InputError(
        f"{name!r} holds {label!r:.60}, and a {type(label).__name__} cannot be a label. "
        "Use integers, strings, bytes, booleans or dates, with one label per item."
    )


def convert_to_batch_values(values: pa.Array, name: str) -> pa.Array:
    """Convert the flat NumPy or Arrow array `values` to a type that batches support."""
    if isinstance(values, pa.DictionaryArray) and len(values.dictionary) > BATCH_ROWS:
        # Otherwise every batch would encode the complete dictionary.
        values = values.dictionary_decode()
    if isinstance(values, pa.Array):
        return convert_to_label_array(values, name)
    if type(values) is np.ndarray and values.dtype.kind in "iufb":
        return values
    mask = np.ma.getmaskarray(values) if hasattr(values, "mask") else None
    values = np.asarray(values)
    if values.dtype.kind == "O":
        labels = (values if mask is None else np.where(mask, np.array(None), values)).tolist()
        return np.fromiter(convert_to_builtin_labels(labels, name), object, len(labels))
    native_dtype = None if values.dtype.isnative else values.dtype.newbyteorder("=")
    values = np.ascontiguousarray(values, native_dtype)
    if values.dtype.kind in "UST":
        return _convert_numpy_strings(values, mask, name)
    if values.dtype.kind == "M" and np.datetime_data(values.dtype)[0] not in ("ms", "us", "ns"):
        if not np.can_cast(values.dtype, "M8[s]"):
            raise InputError(f"{name!r} has type {values.dtype}. Cast it to datetime64[ns].")
        values = values.astype("M8[s]")
    return convert_to_label_array(pa.array(values, mask=mask), name)


def _convert_numpy_strings(values: np.ndarray, mask: np.ndarray | None, name: str) -> pa.Array:
    type_ = pa.large_binary() if values.dtype.kind == "S" else pa.large_string()
    if values.dtype.kind != "T" and mask is None and values.itemsize:
        # Arrow's own conversion would end each string at its first NUL.
        codes = values.view(np.uint8 if values.dtype.kind == "S" else np.uint32)
        if values.dtype.kind == "S" or int(codes.max(initial=0)) < 128:
            lengths = np.strings.str_len(values)
            codes = codes.reshape(len(values), -1).astype(np.uint8, copy=False)
            label_bytes = codes[np.arange(codes.shape[1]) < lengths[:, None]]
            offsets = np.concatenate([[0], lengths.cumsum()])
            buffers = [None, pa.py_buffer(offsets), pa.py_buffer(label_bytes)]
            return pa.Array.from_buffers(type_, len(values), buffers)
    try:
        return pa.array(values.astype(object), type_, mask=mask, from_pandas=True)
    except UnicodeEncodeError:
        raise InputError(f"{name!r} holds text that is not valid Unicode. Pass a list.") from None
