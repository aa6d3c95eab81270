"""Marks functions as kernels, and resolves each kernel to machine code on its first call."""

from collections.abc import Callable
from functools import cache, wraps
from threading import Lock
from types import FunctionType
from typing import Any, cast

from dask_pairs.jit.signatures import InlineKernel

_LOCK = Lock()
_ENTRY_POINTS: dict[object, Callable[..., object]] = {}


def kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile for the one signature that the annotations give. Arguments are positional."""

    @wraps(function)
    def call_kernel(*args: P.args, **kwargs: P.kwargs) -> R:
        return _get_entry_point(function)(*args, **kwargs)

    return call_kernel


def inline_kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Mark `function` for inlining into the kernels that call it. Python cannot call it."""
    return InlineKernel(function)


@cache
def _get_entry_point(function: Callable[..., object]) -> Callable[..., Any]:
    # `cache` alone would let every thread that arrives during a compilation repeat it.
    with _LOCK:
        if function not in _ENTRY_POINTS:
            _ENTRY_POINTS[function] = _load_or_compile(cast(FunctionType, function))
        return _ENTRY_POINTS[function]


def _load_or_compile(function: FunctionType) -> Callable[..., object]:
    from dask_pairs.jit.cache import read_entry, write_entry
    from dask_pairs.jit.fingerprint import compute_cache_key
    from dask_pairs.jit.loader import load_object_code

    key = compute_cache_key(function)
    object_code = read_entry(key)
    if object_code is None:
        from dask_pairs.jit.compiler import compile_kernel

        object_code = compile_kernel(function)
        write_entry(key, object_code)
    return load_object_code(object_code)
