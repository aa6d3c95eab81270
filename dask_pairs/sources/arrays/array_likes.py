"""Detects and converts array types, without importing their libraries."""

from collections.abc import Iterable, Mapping, Set
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from dask_pairs.errors import InputError, OptionName
from dask_pairs.sources.arrays.array_partition import ArrowView
from dask_pairs.sources.arrays.on_disk import (
    TiffView,
    create_hdf5_view,
    create_zarr_view,
    get_chunk_shape,
)
from dask_pairs.sources.arrays.python_objects import convert_objects, get_numpy_column_info
from dask_pairs.sources.arrow_conversion import convert_to_label_array
from dask_pairs.sources.base import ColumnInfo
from dask_pairs.sources.schema import unify_types
from dask_pairs.storage.array_files import open_array_path
from dask_pairs.storage.discovery import format_paths, is_array_path, is_path
from dask_pairs.storage.tiff_stack import TiffStack

if TYPE_CHECKING:
    import pandas as pd

_LIBRARIES = {"dask", "h5py", "pandas", "polars", "xarray", "zarr"}


class LabelInput(NamedTuple):
    """An array of labels with its metadata."""

    column_info: ColumnInfo
    values: Any
    """A NumPy array, a `LazyArrayView` or a Dask array."""
    shape: tuple[int, ...]
    chunks: tuple[int, ...] | None = None


def detect_library(value: object) -> str:
    """Return the supported package that defines the class of `value` or a base, or ""."""
    packages = (base.__module__.partition(".")[0] for base in type(value).__mro__)
    return next((name for name in packages if name in _LIBRARIES), "")


def convert_to_label_input(name: str, array_like: Any) -> LabelInput:
    """Wrap `array_like` without reading it. Raises InputError if it is not labels."""
    if isinstance(array_like, np.ndarray):
        return _wrap_numpy_array(name, array_like)
    if isinstance(array_like, pa.Array | pa.ChunkedArray):
        return _wrap_arrow_array(name, array_like)
    if is_array_path(array_like):
        return convert_to_label_input(name, open_array_path(array_like))
    if isinstance(array_like, TiffStack):
        column_info = get_numpy_column_info(array_like.dtype, name)
        return LabelInput(column_info, TiffView(array_like), array_like.shape, array_like.chunks)
    if is_path(array_like):
        raise InputError(
            t"{name} is the text {format_paths([array_like]) if array_like else ''!r}, not an "
            t"array or a path to a .npy, .zarr, TIFF or HDF5 array. To name a column, set "
            t"{OptionName('data')} to its files or table."
        )
    if isinstance(array_like, bytes | Mapping | Set) or hasattr(type(array_like), "columns"):
        raise _create_type_error(name, array_like)
    library = detect_library(array_like)
    if library == "xarray":
        return convert_to_label_input(name, array_like.data)
    if library == "dask" and hasattr(type(array_like), "chunks"):
        column_info = get_numpy_column_info(array_like.dtype, name)
        return LabelInput(column_info, array_like, array_like.shape)
    if library in ("zarr", "h5py") and getattr(array_like, "shape", None):
        view = (create_zarr_view if library == "zarr" else create_hdf5_view)(array_like, name)
        chunks = get_chunk_shape(array_like) if library == "zarr" else array_like.chunks
        column_info = get_numpy_column_info(np.dtype(array_like.dtype), name)
        return LabelInput(column_info, view, array_like.shape, chunks)
    if library in ("zarr", "h5py", "dask") or (library and not hasattr(array_like, "dtype")):
        raise _create_type_error(name, array_like)
    return convert_to_label_input(name, _convert_array_like(name, array_like, library))


def _convert_array_like(
    name: str, array_like: Any, library: str
) -> np.ndarray | pa.Array | pa.ChunkedArray:
    try:
        if library == "pandas":
            return _convert_pandas_series(name, array_like)
        # Polars would export the addresses of Python objects.
        if library == "polars" and str(array_like.dtype) in ("Object", "Int128", "UInt128"):
            return convert_objects(array_like.to_list(), name)
        if hasattr(array_like, "__arrow_c_stream__"):
            return pa.chunked_array(array_like)
        if hasattr(array_like, "__arrow_c_array__"):
            return pa.array(array_like)
    except pa.ArrowException as error:
        raise InputError(
            f"Cannot use {name!r} as labels: {error}. Convert it to strings."
        ) from None
    if hasattr(array_like, "__array__"):
        return np.asarray(array_like)
    if not isinstance(array_like, Iterable):
        raise _create_type_error(name, array_like)
    items = array_like if isinstance(array_like, list | tuple) else list(array_like)
    if items and isinstance(items[0], list | np.ndarray):
        raise InputError(
            f"{name} is a nested list, but must have one label for each item. Convert one-hot "
            "rows or lists of cluster members to labels, and pass a volume as a NumPy array."
        )
    return convert_objects(items, name)


def _create_type_error(name: str, array_like: object) -> InputError:
    return InputError(
        t"{name} must be an array or a sequence of labels, not a {type(array_like).__name__}. "
        t"For the columns of a table, pass their names, and set {OptionName('data')} to the table."
    )


def _wrap_numpy_array(name: str, array: np.ndarray) -> LabelInput:
    if not array.ndim:
        raise InputError(f"{name} is a single value. Pass an array or a sequence of labels.")
    if isinstance(array, np.matrix):
        array = np.asarray(array)
    shape = array.shape
    if array.dtype.kind == "O":
        typed_array = convert_objects(array.reshape(-1).tolist(), name)
        if isinstance(typed_array, np.ndarray):
            array = typed_array.reshape(shape)
        elif array.ndim == 1:
            return _wrap_arrow_array(name, typed_array)
    return LabelInput(get_numpy_column_info(array.dtype, name), array, shape)


def _wrap_arrow_array(name: str, column: pa.Array | pa.ChunkedArray) -> LabelInput:
    column_info = unify_types(name, [(column.type, "")])
    chunks = [column] if isinstance(column, pa.Array) else column.chunks
    # Once, since every batch shares the dictionary. The type of converted decimals varies by chunk.
    if pa.types.is_dictionary(column.type) and not pa.types.is_decimal(column.type.value_type):
        chunks = [convert_to_label_array(chunk, repr(name)) for chunk in chunks]
    view = ArrowView(pa.chunked_array([chunk for chunk in chunks if len(chunk)] or [pa.nulls(0)]))
    return LabelInput(column_info, view, (len(column),))


def _convert_pandas_series(name: str, series: pd.Series) -> np.ndarray | pa.Array | pa.ChunkedArray:
    """Convert `series`. Objects bypass Arrow, which would merge "a" and b"a"."""
    if isinstance(series.dtype, np.dtype):
        return series.to_numpy()
    values = getattr(series, "array", series)
    if series.dtype.name != "category":
        supports_arrow = hasattr(values, "__arrow_array__")
        return values.__arrow_array__() if supports_arrow else np.asarray(values, object)
    categories, codes = values.categories, values.codes
    if categories.dtype.name.startswith("interval"):  # The bins of `pandas.cut`.
        categories = categories.astype(str)
    labels = convert_to_label_input(name, categories).values
    if isinstance(labels, ArrowView):
        dictionary = labels.column.combine_chunks()
    elif labels.dtype.kind == "O":
        return np.append(labels, np.array([None]))[codes]
    else:
        dictionary = pa.array(labels)
    return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), dictionary)
