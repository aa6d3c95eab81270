"""The generated wrapper: argument checks, return values and the GIL."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cloudpickle
import numpy as np
import pytest

from dask_pairs.jit import Int64Array, Int64Matrix, MutableInt64Array, inline_kernel, kernel
from dask_pairs.jit.intrinsics import load_unaligned


@inline_kernel
def multiply_values(value, factor):
    return value * factor


@kernel
def scale_values(values: Int64Array, factor: int, output: MutableInt64Array) -> None:
    for index in range(len(values)):
        output[index] = multiply_values(values[index], factor)


@kernel
def summarize_matrix(matrix: Int64Matrix, offset: float, negate: bool) -> tuple[int, float, bool]:
    return matrix.size, matrix[1, 2] + offset, not negate


def make_read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("dtype", [np.int64, np.longlong])
@pytest.mark.parametrize("factor", [-3, np.int32(-3)])
def test_kernel_reads_a_read_only_array_and_writes_its_output(dtype, factor):
    output = np.zeros(3, dtype)
    assert scale_values(make_read_only(np.arange(3, dtype=dtype)), factor, output) is None
    assert output.tolist() == [0, -3, -6]


def test_kernel_returns_a_tuple_of_python_scalars():
    result = summarize_matrix(np.arange(6).reshape(2, 3), 0.5, np.True_)
    assert result == (6, 5.5, False)
    assert list(map(type, result)) == [int, float, bool]


@pytest.mark.parametrize(
    "output",
    [
        np.zeros(3, np.int32),
        np.zeros(3, np.uint64),
        np.zeros(3, np.float64),
        np.zeros(3, "datetime64[s]"),
        np.zeros(3, np.dtype(np.int64).newbyteorder()),
        np.zeros((3, 1), np.int64),
        np.zeros((), np.int64),
        np.zeros(6, np.int64)[::2],
        make_read_only(np.zeros(3, np.int64)),
        [0, 0, 0],
        None,
    ],
)
def test_invalid_array_raises_type_error(output):
    with pytest.raises(TypeError, match="'output' must be a writable C-contiguous 1-dimensional"):
        scale_values(np.arange(3), 2, output)


def test_fortran_ordered_matrix_raises_type_error():
    with pytest.raises(TypeError, match="'matrix' must be a C-contiguous 2-dimensional"):
        summarize_matrix(np.arange(6).reshape(3, 2).T, 0.5, True)


@pytest.mark.parametrize("factor", ["2", None, np.array([2])])
def test_invalid_scalar_raises_type_error(factor):
    with pytest.raises(TypeError, match="'factor' must be a scalar of type int64"):
        scale_values(np.arange(3), factor, np.arange(3))


def test_integer_out_of_range_raises_overflow_error():
    with pytest.raises(OverflowError):
        scale_values(np.arange(3), 2**63, np.arange(3))


def test_missing_argument_raises_type_error():
    with pytest.raises(TypeError, match="takes 3 positional arguments"):
        scale_values(np.arange(3), 2)


def test_call_leaves_reference_counts_unchanged():
    values, factor = np.arange(3), int("123456789")
    scale_values(values, factor, values)
    expected = sys.getrefcount(values), sys.getrefcount(factor)
    scale_values(values, factor, values)
    assert (sys.getrefcount(values), sys.getrefcount(factor)) == expected


def test_kernel_releases_the_gil():
    @kernel
    def wait_for_flag(flags: MutableInt64Array, write_index: int, read_index: int) -> int:
        # The compiler cannot prove that the indexes differ, so it reloads the flag.
        for iteration in range(1, 10**10):
            flags[write_index] = iteration
            if load_unaligned(flags, read_index):
                return iteration
        return 0

    flags = np.zeros(2, np.int64)
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(wait_for_flag, flags, 0, 1)
        while not flags[0] and not future.done():
            pass
        flags[1] = 1
        assert future.result() > 0


def test_exception_in_a_kernel_raises_runtime_error():
    @kernel
    def sum_range(stride: int) -> int:
        total = 0
        for value in range(0, 10, stride):
            total += value
        return total

    assert sum_range(3) == 18
    with pytest.raises(RuntimeError, match=r"sum_range\(\) raised an exception"):
        sum_range(0)


def test_errors_are_identical_with_and_without_numba_in_the_process(tmp_path):
    code = """
import sys
from dask_pairs.jit import kernel

@kernel
def sum_range(stride: int) -> int:
    total = 0
    for value in range(0, 10, stride):
        total += value
    return total

for arguments in [(), (None,), (0,), (2**63,)]:
    try:
        sum_range(*arguments)
    except Exception as error:
        print(type(error).__name__)
print("numba" in sys.modules)
"""
    expected = ["TypeError", "TypeError", "RuntimeError", "OverflowError"]
    for imports_numba in ("True", "False"):
        output = subprocess.check_output(
            [sys.executable, "-c", code],
            cwd=Path(__file__).parents[2],
            env={"NUMBA_CACHE_DIR": str(tmp_path)},
            text=True,
        )
        assert output.split() == [*expected, imports_numba]


def test_kernel_that_needs_numba_at_run_time_is_rejected():
    @kernel
    def print_value(value: int) -> None:
        print(value)

    with pytest.raises(TypeError, match="depends on numba's runtime"):
        print_value(1)


def test_kernel_is_picklable_by_reference_and_by_value():
    @kernel
    def square_value(value: int) -> int:
        return multiply_values(value, value)

    assert pickle.loads(pickle.dumps(scale_values)) is scale_values
    assert square_value(3) == 9
    assert pickle.loads(cloudpickle.dumps(square_value))(4) == 16
