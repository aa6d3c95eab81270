"""Links a kernel's object code into this process as a builtin function, through llvmlite alone."""

import ctypes
from collections.abc import Callable
from functools import cache

import llvmlite.binding as llvm
import numpy as np

# The only symbol that object code exports: the `PyMethodDef` of its wrapper.
METHOD_SYMBOL = "dask_pairs_method"
# The symbols of the exception types. `PyExc_*` is unusable: numba redefines it as the address of
# the type, whereas without numba it is the address of a pointer to the type.
EXCEPTION_SYMBOLS: dict[type[Exception], str] = {
    TypeError: "dask_pairs_type_error",
    RuntimeError: "dask_pairs_runtime_error",
}

_create_builtin_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


@cache
def get_host_cpu() -> tuple[str, str, str]:
    """Return the target triple, the CPU name and the CPU features."""
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list the features on every platform.
        features = ""
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), features


def create_target_machine() -> llvm.TargetMachine:
    """Return a code generator for the host CPU, with the options of numba's own."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, cpu_name, features = get_host_cpu()
    target = llvm.Target.from_triple(triple)
    relocation_model = {"x86": "static", "ppc": "pic"}.get(target.name[:3], "default")
    return target.create_target_machine(
        cpu=cpu_name, features=features, opt=3, reloc=relocation_model, jit=True
    )


def load_object_code(object_code: bytes) -> Callable[..., object]:
    """Link `object_code`, and return its wrapper as a builtin function."""
    for exception, symbol in EXCEPTION_SYMBOLS.items():
        llvm.add_symbol(symbol, id(exception))
    # One engine for each kernel keeps their symbols apart.
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), create_target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
    engine.finalize_object()
    method_address = engine.get_global_value_address(METHOD_SYMBOL)
    # Never unmap the code: a daemon thread may still execute it at interpreter shutdown.
    engine.detach()
    # The wrapper receives the array type as `self`, for its type checks.
    return _create_builtin_function(method_address, np.ndarray, None)
