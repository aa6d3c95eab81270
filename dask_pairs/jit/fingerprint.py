"""The cache key of a kernel: a digest of everything that its object code depends on.

It covers the bytecode and global values that the kernel reaches, as loaded in this process.
A digest of source files would mislabel the code of a process that outlives an edit or an upgrade.
"""

import hashlib
import os
import sys
from collections.abc import Iterator
from dis import EXTENDED_ARG, opmap
from enum import Enum, EnumType
from functools import cache
from importlib.util import find_spec
from itertools import batched
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, NoneType

import llvmlite
import numpy as np

import dask_pairs
from dask_pairs.jit.loader import get_host_cpu
from dask_pairs.jit.signatures import InlineKernel, get_parameter_types

# The contents of these packages are identified by the versions in `_describe_toolchain`.
_VERSIONED_PACKAGES = {"numpy", "numba", "llvmlite", *sys.stdlib_module_names}
_LITERAL_TYPES = (int, float, complex, str, bytes, slice, range, NoneType)


def compute_cache_key(function: FunctionType) -> str:
    parts = (
        _describe_toolchain(),
        get_host_cpu(),
        get_parameter_types(function),
        _describe_value(function, {}),
    )
    return hashlib.sha256(repr(parts).encode()).hexdigest()


@cache
def _describe_toolchain() -> object:
    numba_spec = find_spec("numba")
    if numba_spec is None or numba_spec.origin is None:
        raise ModuleNotFoundError("No module named 'numba'", name="numba")
    # Reading numba's version file avoids the import of numba or of importlib.metadata.
    paths = [Path(numba_spec.origin).with_name("_version.py")]
    paths += sorted(Path(__file__).parent.glob("*.py"))
    numba_options = sorted(
        (name, value)
        for name, value in os.environ.items()
        if name.startswith("NUMBA_") and name not in ("NUMBA_CACHE_DIR", "NUMBA_NUM_THREADS")
    )
    return (
        (dask_pairs.__version__, sys.version, llvmlite.__version__, np.__version__),
        [hashlib.sha256(path.read_bytes()).hexdigest() for path in paths],
        numba_options,
    )


def _describe_value(value: object, visited: dict[FunctionType, int]) -> object:
    """A structure whose repr is equal between processes and changes when `value` does."""

    def describe_all(*values: object) -> list[object]:
        return [_describe_value(element, visited) for element in values]

    match value:
        case Enum():
            return repr(value), describe_all(value.value)
        case np.ndarray() | np.generic():
            digest = hashlib.sha256(value.tobytes()).hexdigest()
            return type(value), value.dtype, value.shape, value.strides, digest
        case _ if isinstance(value, _LITERAL_TYPES):
            return value
        case tuple():
            return type(value), getattr(value, "_fields", ()), describe_all(*value)
        case frozenset():
            return sorted(map(repr, describe_all(*value)))
        case EnumType():
            return describe_all(*value.__members__.items())
        case InlineKernel():
            return type(value), describe_all(value.function)
        case CodeType():
            return (
                (value.co_qualname, value.co_argcount, value.co_varnames, value.co_names),
                (value.co_code, value.co_exceptiontable, describe_all(*value.co_consts)),
            )
        case ModuleType() if _is_versioned(value.__name__):
            return value.__name__
        case FunctionType() if value in visited:
            return "reference", visited[value]
        case FunctionType() if not _is_versioned(value.__module__):
            visited[value] = len(visited)
            cells = tuple(cell.cell_contents for cell in value.__closure__ or ())
            references = _find_global_references(value.__code__, value.__globals__)
            return describe_all(value.__code__, value.__defaults__, cells, *references)
        case _ if callable(value) and _is_versioned(getattr(value, "__module__", None) or ""):
            return value.__module__, getattr(value, "__qualname__", None) or repr(value)
    raise TypeError(f"A kernel cannot refer to a global of type {type(value).__name__}: {value!r}.")


def _find_global_references(code: CodeType, namespace: dict[str, object]) -> list[object]:
    """The value of each global or module attribute that `code` loads, in bytecode order."""
    references: list[object] = []
    follows_reference = False
    for opcode, argument in _iter_instructions(code):
        if opcode == opmap["LOAD_GLOBAL"] and code.co_names[argument >> 1] in namespace:
            references.append(namespace[code.co_names[argument >> 1]])
            follows_reference = True
        elif (
            opcode == opmap["LOAD_ATTR"]
            and follows_reference
            and isinstance(module := references[-1], ModuleType)
            and not _is_versioned(module.__name__)
        ):
            references[-1] = getattr(module, code.co_names[argument >> 1])
        else:
            follows_reference = False
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            references += _find_global_references(constant, namespace)
    return references


def _iter_instructions(code: CodeType) -> Iterator[tuple[int, int]]:
    """Opcodes with their arguments. `dis.get_instructions` is too slow for start-up."""
    extension = 0
    for opcode, argument in batched(code.co_code, 2, strict=True):
        if opcode == EXTENDED_ARG:
            extension = (extension | argument) << 8
        elif opcode:  # Opcode 0 is an inline cache entry.
            yield opcode, extension | argument
            extension = 0


def _is_versioned(module_name: str) -> bool:
    return module_name.partition(".")[0] in _VERSIONED_PACKAGES
