"""Validates similarities or distances, and converts them to keys: lower keys are closer."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dask_pairs.records.column_encoder import InvalidValueError
from dask_pairs.records.real_values import convert_to_floats

_EXACT_FLOAT_LIMIT = 2**53


def convert_similarities(values: NDArray[Any] | pa.Array) -> NDArray[np.floating]:
    """Return `values` as floats, of their own precision if they have one.

    Raises InvalidValueError for a null, a NaN or anything else that is not a number.
    """
    if isinstance(values, pa.Array):
        values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
        is_number = pa.types.is_floating(values.type) or pa.types.is_integer(values.type)
        has_numpy_view = is_number and not values.null_count
        values = np.from_dlpack(values) if has_numpy_view else convert_to_floats(values)
    for value in (int(values.min()), int(values.max())) if values.dtype.kind in "iu" else ():
        if abs(value) > _EXACT_FLOAT_LIMIT:
            raise InvalidValueError(
                f"contains {value}, but thresholds are float64, which cannot distinguish integers "
                "beyond 2^53. Subtract an offset, or cast the column to a float."
            )
    is_float = values.dtype.kind == "f" and values.itemsize <= 8
    numbers: NDArray[Any] = values if is_float else convert_to_floats(values)
    if np.isnan(numbers.min()):
        raise InvalidValueError("has null or NaN values, but every edge needs a number.")
    return cast(NDArray[np.floating], numbers)


def find_excluded_edges(
    values: NDArray[np.floating], sign: int, thresholds: Sequence[float]
) -> NDArray[np.bool_]:
    """Return the mask of the `values` that pass none of the non-empty `thresholds`."""
    limit = _compute_limits(values, sign, thresholds)[-1]
    return np.asarray(values < -limit if sign < 0 else values > limit)


def compute_keys(
    values: NDArray[np.floating], sign: int, thresholds: Sequence[float]
) -> NDArray[np.float64]:
    """Return the key of each value or, with `thresholds`, of the strictest one that it passes."""
    if not thresholds:
        return sign * values.astype(np.float64) + 0.0  # Adding zero replaces -0.0.
    indices = _compute_limits(values, sign, thresholds).searchsorted(sign * values)
    return np.sort(sign * np.array(thresholds))[indices]


def _compute_limits(
    values: NDArray[np.floating], sign: int, thresholds: Sequence[float]
) -> NDArray[np.floating]:
    """Return the ascending keys of `thresholds` in the type of `values`.

    A float32 0.9 then passes the threshold 0.9.
    """
    keys = np.sort(sign * np.array(thresholds))
    with np.errstate(over="ignore"):
        limits = keys.astype(values.dtype)
        # A threshold outside the range of that type must not accept 0 or infinity by rounding.
        is_rounded_up = ((limits == 0) | np.isinf(limits)) & (limits > keys)
        limits[is_rounded_up] = np.nextafter(limits[is_rounded_up], -np.inf)
    return limits
