"""The types of kernel parameters and of the functions that kernels call, without numba."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, get_type_hints

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class ArrayType:
    """The requirements on a C-contiguous array argument."""

    dtype: str
    ndim: int = 1
    writable: bool = False


# Contiguous arrays that a kernel reads...
type UInt8Array = Annotated[NDArray[np.uint8], ArrayType("uint8")]
type Int32Array = Annotated[NDArray[np.int32], ArrayType("int32")]
type Int64Array = Annotated[NDArray[np.int64], ArrayType("int64")]
type Float64Array = Annotated[NDArray[np.float64], ArrayType("float64")]
type Int64Matrix = Annotated[NDArray[np.int64], ArrayType("int64", ndim=2)]
# ...and those that it writes.
type MutableUInt8Array = Annotated[NDArray[np.uint8], ArrayType("uint8", writable=True)]
type MutableInt32Array = Annotated[NDArray[np.int32], ArrayType("int32", writable=True)]
type MutableInt64Array = Annotated[NDArray[np.int64], ArrayType("int64", writable=True)]
type MutableFloat64Array = Annotated[NDArray[np.float64], ArrayType("float64", writable=True)]
type MutableInt64Matrix = Annotated[NDArray[np.int64], ArrayType("int64", ndim=2, writable=True)]

# A scalar parameter is described by the name of its dtype.
type ParameterType = ArrayType | str

_SCALAR_DTYPES = {int: "int64", float: "float64", bool: "bool"}


def get_parameter_types(function: Callable[..., object]) -> dict[str, ParameterType]:
    hints = get_type_hints(function, include_extras=True)
    hints.pop("return", None)
    return {
        name: _SCALAR_DTYPES.get(hint) or hint.__value__.__metadata__[0]
        for name, hint in hints.items()
    }


@dataclass(frozen=True)
class InlineKernel:
    """A function that the compiler inlines into each kernel that calls it."""

    function: Callable[..., object]

    def __call__(self, *args: object, **kwargs: object) -> Any:
        raise TypeError(f"{self.function.__name__}() can be called only from a kernel.")


class Intrinsic(InlineKernel):
    """An inline kernel whose `function` follows the protocol of `numba.extending.intrinsic`."""
