"""Run-length encodes batches with consecutive equal rows, such as those of a volume."""

from collections.abc import Callable, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dask_pairs.jit import (
    Int32Array,
    Int64Array,
    MutableInt32Array,
    MutableInt64Array,
    as_unsigned,
    inline_kernel,
    kernel,
)
from dask_pairs.jit.intrinsics import count_trailing_zeros

_MIN_ROW_COUNT = 4096
_SAMPLE_ROW_COUNT = 1024
_MAX_SAMPLE_RUN_COUNT = 400


class Runs(NamedTuple):
    columns: list[np.ndarray]
    """The first row of each run."""
    lengths: NDArray[np.int64]


def encode_runs(columns: Sequence[object]) -> Runs | None:
    """Return the runs of equal rows, or None unless `columns` are NumPy arrays with long runs."""
    arrays = [
        column
        for column in columns
        if isinstance(column, np.ndarray) and column.dtype.kind in "biuf" and column.itemsize <= 8
    ]
    if len(arrays) < len(columns) or len(arrays[0]) < _MIN_ROW_COUNT:
        return None
    sample = [array[:_SAMPLE_ROW_COUNT] for array in arrays]
    if len(_encode_arrays(sample).lengths) > _MAX_SAMPLE_RUN_COUNT:
        return None
    return _encode_arrays(arrays)


def _encode_arrays(arrays: Sequence[np.ndarray]) -> Runs:
    """Encode `arrays` two at a time. Values are compared bitwise."""
    bitmap = np.zeros(-(-len(arrays[0]) // 64), np.int64)
    bitmap[0] = 1
    pairs = [(pair[0], pair[-1]) for pair in batched(arrays, 2, strict=False)]
    for pair in pairs[1:]:  # The run starts of all other pairs must be known to the first.
        _encode_pair(*pair, bitmap)
    pair_runs = [_encode_pair(*pair, bitmap) for pair in pairs]
    columns = [column for runs in pair_runs for column in runs.columns]
    return Runs(columns[: len(arrays)], pair_runs[0].lengths)


def _encode_pair(
    left_values: np.ndarray, right_values: np.ndarray, bitmap: NDArray[np.int64]
) -> Runs:
    """Add the rows that start a run to `bitmap`, and return the runs of all its rows."""
    is_64_bit = max(left_values.itemsize, right_values.itemsize) == 8
    dtype = np.dtype(np.int64 if is_64_bit else np.int32)
    inputs = [
        np.require(array.view(f"i{array.itemsize}"), dtype, ["C", "A"])
        for array in (left_values, right_values)
    ]
    outputs, lengths = np.empty((2, len(left_values)), dtype), np.empty(len(left_values), np.int64)
    encode: Callable[..., int] = _encode_int64_pair if is_64_bit else _encode_int32_pair
    run_count = encode(inputs[0], inputs[1], bitmap, outputs[0], outputs[1], lengths)
    columns = [
        output[:run_count].astype(f"i{array.itemsize}", copy=False).view(array.dtype)
        for output, array in zip(outputs, (left_values, right_values), strict=True)
    ]
    return Runs(columns, lengths[:run_count])


@inline_kernel
def _differs_from_previous(left_values: np.ndarray, right_values: np.ndarray, row: int) -> np.int64:
    index, previous_index = as_unsigned(row), as_unsigned(row - 1)
    return np.int64(
        (left_values[index] != left_values[previous_index])
        | (right_values[index] != right_values[previous_index])
    )


@inline_kernel
def _write_runs(
    left_values: np.ndarray,
    right_values: np.ndarray,
    bitmap: MutableInt64Array,
    first_output: np.ndarray,
    second_output: np.ndarray,
    lengths: MutableInt64Array,
) -> int:
    """Process 64 rows at a time, so that each is read from memory once. Returns the run count."""
    run_count = 0
    for word_index in range(len(bitmap)):
        word, start = bitmap[word_index], 64 * word_index
        if 0 < start <= len(left_values) - 64:
            for bit in range(64):  # The constant trip count lets LLVM vectorize the loop.
                word |= _differs_from_previous(left_values, right_values, start + bit) << bit
        else:
            for row in range(max(start, 1), min(start + 64, len(left_values))):
                word |= _differs_from_previous(left_values, right_values, row) << (row - start)
        bitmap[word_index] = word
        while word:
            index, run_index = (
                as_unsigned(start + count_trailing_zeros(word)),
                as_unsigned(run_count),
            )
            first_output[run_index], second_output[run_index] = (
                left_values[index],
                right_values[index],
            )
            lengths[run_index] = index
            run_count += 1
            word &= word - 1
    for run in range(run_count - 1):  # `lengths` holds the first rows so far.
        lengths[run] = lengths[run + 1] - lengths[run]
    lengths[run_count - 1] = len(left_values) - lengths[run_count - 1]
    return run_count


@kernel
def _encode_int32_pair(
    left_values: Int32Array,
    right_values: Int32Array,
    bitmap: MutableInt64Array,
    first_output: MutableInt32Array,
    second_output: MutableInt32Array,
    lengths: MutableInt64Array,
) -> int:
    return _write_runs(left_values, right_values, bitmap, first_output, second_output, lengths)


@kernel
def _encode_int64_pair(
    left_values: Int64Array,
    right_values: Int64Array,
    bitmap: MutableInt64Array,
    first_output: MutableInt64Array,
    second_output: MutableInt64Array,
    lengths: MutableInt64Array,
) -> int:
    return _write_runs(left_values, right_values, bitmap, first_output, second_output, lengths)
