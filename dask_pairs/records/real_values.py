"""Real numbers as columns. A field holds the bits of a float64, so joins carry it unchanged."""

from decimal import Decimal
from numbers import Real

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dask_pairs.model.labels import LabelFlag
from dask_pairs.records.column import Column
from dask_pairs.records.column_encoder import InvalidValueError

# The fourth power of the total weight, which hubert_gamma_raw has, must fit a float64.
MAX_WEIGHT = 1e50


def encode_reals(values: NDArray[np.generic] | pa.Array) -> Column:
    """Encode `values`, and flag nulls and NaN. Raises InvalidValueError unless floats hold them."""
    numbers = convert_to_floats(values, is_lossless=True)
    column, is_null = Column.from_integers(numbers.view(np.int64)), np.isnan(numbers)
    return column.flag_rows(is_null, LabelFlag.NULL) if is_null.any() else column


def encode_item_weights(values: NDArray[np.generic] | pa.Array) -> Column:
    """Encode `values`. Raises InvalidValueError unless all are from 0 to `MAX_WEIGHT`."""
    numbers = convert_to_floats(values)
    if np.isnan(min_weight := numbers.min()):
        raise InvalidValueError("has null or NaN values, but every item needs a weight.")
    if min_weight < 0:
        raise InvalidValueError(f"contains {min_weight:g}, but a weight cannot be negative.")
    if (max_weight := numbers.max()) > MAX_WEIGHT:
        raise InvalidValueError(f"contains {max_weight:g}, but the largest weight is {MAX_WEIGHT}.")
    # Adding zero turns -0.0 into 0.0, so that equal weights have equal fields.
    return Column.from_integers((numbers + 0.0).view(np.int64))


def format_real_objects(values: NDArray[np.object_]) -> NDArray[np.object_]:
    """Return `values` with text for each float or decimal other than NaN."""
    items = (
        str(value) if isinstance(value, float | np.floating | Decimal) and value == value else value
        for value in values
    )
    return np.fromiter(items, object, len(values))


def decode_reals(column: Column) -> NDArray[np.float64]:
    """Return the numbers of `column`, with 0 for a flagged row."""
    values, labels, flags = column
    bits = values.astype(np.int64) if labels is None else labels.take(values).to_integers()
    return (bits if flags is None else np.where(flags, 0, bits)).view(np.float64)


def convert_to_floats(
    values: NDArray[np.generic] | pa.Array, is_lossless: bool = False
) -> NDArray[np.float64]:
    """Return `values` as contiguous floats, with NaN for a null."""
    if isinstance(values, np.ndarray):
        for value in values if values.dtype == object else ():
            if not isinstance(value, Real | Decimal | None):
                raise InvalidValueError(f"must contain numbers, but contains {value!r}.")
        return np.ascontiguousarray(values, np.float64)
    try:
        values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
        if pa.types.is_decimal(values.type):  # A direct cast does not round to the nearest float.
            decimals, values = values, values.cast(pa.large_string()).cast(pa.float64())
            if is_lossless and values.cast(pa.large_string()).cast(decimals.type) != decimals:
                raise InvalidValueError("mixes floats with decimals that a float64 cannot hold.")
        values = values.cast(pa.float64(), safe=is_lossless)
    except pa.ArrowException as error:
        raise InvalidValueError(f"cannot be read as floats. {error}") from None
    return np.asarray(np.from_dlpack(values.fill_null(np.nan) if values.null_count else values))
