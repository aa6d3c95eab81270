"""Compiles plain loops with numba: serial, free of the GIL, on first use, and cached on disk.

Dask supplies the threads. Numba's own parallel layer is unsafe inside a thread pool. Numba is
imported only on a cache miss.
"""

from collections.abc import Callable
from typing import SupportsInt, cast

import numpy as np

from dask_pairs.jit.decorators import inline_kernel, kernel
from dask_pairs.jit.signatures import (
    Float64Array,
    Int32Array,
    Int64Array,
    Int64Matrix,
    MutableFloat64Array,
    MutableInt32Array,
    MutableInt64Array,
    MutableInt64Matrix,
    MutableUInt8Array,
    UInt8Array,
)

__all__ = [
    "Float64Array",
    "Int32Array",
    "Int64Array",
    "Int64Matrix",
    "MutableFloat64Array",
    "MutableInt32Array",
    "MutableInt64Array",
    "MutableInt64Matrix",
    "MutableUInt8Array",
    "UInt8Array",
    "as_signed",
    "as_unsigned",
    "inline_kernel",
    "kernel",
]

# An unsigned index avoids numba's negative index check.
as_unsigned = np.uint64
# Inside a kernel, `int` and `np.int64` are one type.
as_signed = cast(Callable[[SupportsInt], int], np.int64)
