"""Selects columns of an in-memory table: pandas, Polars, Arrow, or a mapping of arrays."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from dask_pairs.errors import InputError, OptionName
from dask_pairs.sources.arrays.array_likes import detect_library
from dask_pairs.sources.schema import (
    create_duplicate_column_error,
    create_missing_column_error,
    require_field,
    take_field,
)

if TYPE_CHECKING:
    import polars as pl

_TABLE_NAME = "the table"


def select_columns(table: object, columns: Sequence[str]) -> list[tuple[str, object]]:
    """Return the name and array of each of `columns`. Raises MissingColumnError."""
    distinct_columns = list(dict.fromkeys(columns))
    arrays = dict(zip(distinct_columns, _get_arrays(table, distinct_columns), strict=True))
    return [(column, arrays[column]) for column in columns]


def find_key[Key](keys: Sequence[Key], column: str) -> Key:
    """Return the one of `keys` that equals `column`, directly or as a string."""
    matches: list[Key] = [key for key in keys if isinstance(key, str) and key == column]
    matches = matches or [key for key in keys if str(key) == column]
    if len(matches) > 1:
        raise create_duplicate_column_error(column, _TABLE_NAME)
    if not matches:
        raise create_missing_column_error(column, _TABLE_NAME, keys)
    return matches[0]


def _get_arrays(table: Any, columns: list[str]) -> list[object]:
    library = detect_library(table)
    if library == "pandas" and table.ndim == 2:
        column_keys = list(table.columns)
        index_levels = [name for name in table.index.names if name not in [None, *column_keys]]
        keys = [find_key([*column_keys, *index_levels], column) for column in columns]
        return [
            table[key] if key in column_keys else table.index.get_level_values(key) for key in keys
        ]
    if library == "polars" and hasattr(table, "get_column"):
        return [_get_polars_column(table, column) for column in columns]
    if isinstance(table, Mapping):
        return [table[find_key(list(table), column)] for column in columns]
    if isinstance(table, np.ndarray) and table.dtype.names:
        return [table[find_key(table.dtype.names, column)] for column in columns]
    if hasattr(table, "__arrow_c_stream__"):
        return _read_stream_columns(table, columns)
    hint = " Call its collect(), or pass its files." if hasattr(table, "collect") else ""
    raise InputError(
        t"{OptionName('data')} must be a table, or paths, directories, globs or URLs, not a "
        t"{type(table).__name__}.{hint}"
    )


def _get_polars_column(frame: pl.DataFrame, column: str) -> object:
    if column not in frame.columns:
        # Convert only this column to Arrow, since another may have a type that Arrow lacks.
        for name in frame.columns:
            if column.startswith(f"{name}."):
                return _read_stream_columns(frame[[name]], [column])[0]
    return frame.get_column(find_key(frame.columns, column))


def _read_stream_columns(table: object, columns: list[str]) -> list[pa.ChunkedArray]:
    try:
        reader = pa.RecordBatchReader.from_stream(table)
        fields = [require_field(reader.schema, column, _TABLE_NAME) for column in columns]
        batches = [[take_field(batch, path) for path, _ in fields] for batch in reader]
    except pa.ArrowException as error:
        raise InputError(f"Cannot read data as a table: {error}.") from None
    return [
        pa.chunked_array([batch[index] for batch in batches], type_)
        for index, (_, type_) in enumerate(fields)
    ]
