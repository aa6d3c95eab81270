"""Compiles a kernel with numba to object code that needs only CPython and the C library."""

import ctypes
from functools import cache
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import intrinsic, typeof_impl

from dask_pairs.jit.loader import EXCEPTION_SYMBOLS, METHOD_SYMBOL, create_target_machine
from dask_pairs.jit.signatures import ArrayType, InlineKernel, Intrinsic, get_parameter_types
from dask_pairs.jit.wrapper import build_wrapper_module

_njit: Any = numba.njit
# Kernels never allocate, so they do without numba's runtime, whose reference counts are atomic.
_OPTIONS = {
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "no_cpython_wrapper": True,
    "_nrt": False,
}


def compile_kernel(function: FunctionType) -> bytes:
    parameters = get_parameter_types(function)
    signature = tuple(
        numba.types.Array(
            _get_scalar_type(parameter_type.dtype),
            parameter_type.ndim,
            "C",
            readonly=not parameter_type.writable,
        )
        if isinstance(parameter_type, ArrayType)
        else _get_scalar_type(parameter_type)
        for parameter_type in parameters.values()
    )
    with global_compiler_lock:
        compiled = _njit(signature, **_OPTIONS)(function).overloads[signature]
        wrapper = build_wrapper_module(compiled, function.__name__, parameters)
        module = llvm.parse_assembly(compiled.library.get_llvm_str())
        module.link_in(llvm.parse_assembly(str(wrapper)))
        module.verify()
        target_machine = create_target_machine()
        _remove_unused_symbols(module, target_machine)
        _check_self_contained(module, function.__name__)
        return target_machine.emit_object(module)


def _get_scalar_type(dtype: str) -> numba.types.Type:
    return numba.from_dtype(np.dtype(dtype))


@cache
def _create_numba_function(inline_kernel: InlineKernel) -> object:
    if isinstance(inline_kernel, Intrinsic):
        return intrinsic(inline_kernel.function)
    return _njit(forceinline=True, **_OPTIONS)(inline_kernel.function)


@typeof_impl.register(InlineKernel)
def _get_numba_type(inline_kernel: InlineKernel, _context: object) -> object:
    numba_function = _create_numba_function(inline_kernel)
    cpu_target.typing_context.refresh()  # A new intrinsic is unknown until then.
    return cpu_target.typing_context.resolve_value_type(numba_function)


def _remove_unused_symbols(module: llvm.ModuleRef, target_machine: llvm.TargetMachine) -> None:
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != METHOD_SYMBOL:
            symbol.linkage = "internal"
    passes = llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(target_machine, llvm.PipelineTuningOptions()))


def _check_self_contained(module: llvm.ModuleRef, kernel_name: str) -> None:
    """Reject symbols that exist only in this process: LLVM would abort the next one on loading."""
    unavailable_symbols = [
        symbol.name
        for symbol in (*module.functions, *module.global_variables)
        if symbol.name.startswith(("numba.dynamic.globals", "PyExc_"))
        or (
            symbol.is_declaration
            and not symbol.name.startswith("llvm.")
            and symbol.name not in EXCEPTION_SYMBOLS.values()
            and not hasattr(ctypes.pythonapi, symbol.name)
        )
    ]
    if unavailable_symbols:
        raise TypeError(
            f"Kernel {kernel_name}() depends on numba's runtime: {unavailable_symbols}."
        )
