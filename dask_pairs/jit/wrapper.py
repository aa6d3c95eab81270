"""Generates a kernel's CPython wrapper, which checks and unboxes arguments and releases the GIL.

Numba's own wrapper calls into numba's C extensions, and leaves the type checks to its dispatcher.
"""

import ctypes
import sys
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from dask_pairs.jit.loader import EXCEPTION_SYMBOLS, METHOD_SYMBOL
from dask_pairs.jit.signatures import ArrayType, ParameterType

_CHAR, _INT, _SIZE = ir.IntType(8), ir.IntType(32), cgutils.intp_t
_POINTER = _CHAR.as_pointer()
_METH_FASTCALL = 0x80
_NPY_ARRAY_C_CONTIGUOUS, _NPY_ARRAY_WRITEABLE = 0x1, 0x400
_SWAPPED_BYTE_ORDER = ord(">" if sys.byteorder == "little" else "<")

# The leading fields of three C structs. The last two are part of NumPy's stable ABI.
_PY_OBJECT = {
    "reference_count": ir.ArrayType(_CHAR, object.__basicsize__ - ctypes.sizeof(ctypes.c_void_p)),
    "ob_type": _POINTER,
}
_PY_ARRAY_OBJECT = _PY_OBJECT | {
    "data": _POINTER,
    "nd": _INT,
    "dimensions": _SIZE.as_pointer(),
    "strides": _SIZE.as_pointer(),
    "base": _POINTER,
    "descr": _POINTER,
    "flags": _INT,
}
_PY_ARRAY_DESCR = _PY_OBJECT | {
    "typeobj": _POINTER,
    "kind": _CHAR,
    "type": _CHAR,
    "byteorder": _CHAR,
    "former_flags": _CHAR,
    "type_num": _INT,
}


def build_wrapper_module(
    compiled: Any, kernel_name: str, parameters: dict[str, ParameterType]
) -> ir.Module:
    """An LLVM module that exports the `PyMethodDef` for numba's compile result `compiled`."""
    context = compiled.target_context
    module = context.create_module("wrapper")
    function_type = ir.FunctionType(_POINTER, [_POINTER, _POINTER.as_pointer(), _SIZE])
    function = ir.Function(module, function_type, f"call.{kernel_name}")
    _WrapperBuilder(context, function, kernel_name).build_body(compiled, parameters)

    name = context.insert_const_string(module, kernel_name)
    method = ir.Constant.literal_struct([name, function, _INT(_METH_FASTCALL), _POINTER(None)])
    ir.GlobalVariable(module, method.type, METHOD_SYMBOL).initializer = method
    return module


class _WrapperBuilder:
    def __init__(self, context: Any, function: ir.Function, kernel_name: str) -> None:
        self._context = context
        self._kernel_name = kernel_name
        self._builder = ir.IRBuilder(function.append_basic_block())
        self._api = context.get_python_api(self._builder)
        self._ndarray_type, self._arguments, self._argument_count = function.args

    def build_body(self, compiled: Any, parameters: dict[str, ParameterType]) -> None:
        builder, convention = self._builder, self._context.call_conv
        argument_types, return_type = compiled.signature.args, compiled.signature.return_type
        self._build_check(
            self._is_equal(self._argument_count, len(parameters)),
            f"takes {len(parameters)} positional arguments",
        )
        values = []
        for index, (name, parameter) in enumerate(parameters.items()):
            argument = self._load_item(self._arguments, index)
            if isinstance(parameter, ArrayType):
                values.append(self._unbox_array(argument, name, parameter, argument_types[index]))
            else:
                values.append(self._unbox_scalar(argument, name, argument_types[index]))

        callee_type = convention.get_function_type(return_type, argument_types)
        callee = ir.Function(builder.module, callee_type, compiled.fndesc.llvm_func_name)
        thread_state = self._api.save_thread()
        status, result = convention.call_function(
            builder, callee, return_type, argument_types, values
        )
        self._api.restore_thread(thread_state)
        self._build_check(status.is_ok, "raised an exception in compiled code", RuntimeError)
        builder.ret(self._api.from_native_value(return_type, result))

    def _unbox_scalar(self, argument: ir.Value, name: str, numba_type: types.Type) -> ir.Value:
        builder = self._builder
        is_number = self._call_predicate("PyNumber_Check", argument)
        self._build_check(
            builder.and_(is_number, builder.not_(self._is_array(argument))),
            f"argument {name!r} must be a scalar of type {numba_type}",
        )
        native = self._api.to_native_value(numba_type, argument)
        with cgutils.if_unlikely(builder, native.is_error):
            builder.ret(_POINTER(None))
        return native.value

    def _unbox_array(
        self, argument: ir.Value, name: str, parameter: ArrayType, numba_type: types.Type
    ) -> ir.Value:
        builder, dtype = self._builder, np.dtype(parameter.dtype)
        message = (
            f"argument {name!r} must be a {'writable ' * parameter.writable}C-contiguous"
            f" {parameter.ndim}-dimensional array of {dtype}"
        )
        self._build_check(self._is_array(argument), message)
        fields = self._load_fields(argument, _PY_ARRAY_OBJECT)
        descriptor = self._load_fields(fields["descr"], _PY_ARRAY_DESCR)
        # One dtype can have several type numbers, such as those of long and long long.
        type_numbers = sorted({np.dtype(code).num for code in np.typecodes["All"] if dtype == code})
        type_matches = [self._is_equal(descriptor["type_num"], number) for number in type_numbers]
        flags = _NPY_ARRAY_C_CONTIGUOUS | _NPY_ARRAY_WRITEABLE * parameter.writable
        conditions = [
            reduce(builder.or_, type_matches),
            builder.not_(self._is_equal(descriptor["byteorder"], _SWAPPED_BYTE_ORDER)),
            self._is_equal(fields["nd"], parameter.ndim),
            self._is_equal(builder.and_(fields["flags"], _INT(flags)), flags),
        ]
        self._build_check(reduce(builder.and_, conditions), message)

        array = self._context.make_array(numba_type)(self._context, builder)
        self._context.populate_array(
            array,
            data=builder.bitcast(fields["data"], array.data.type),
            shape=[self._load_item(fields["dimensions"], axis) for axis in range(parameter.ndim)],
            strides=[self._load_item(fields["strides"], axis) for axis in range(parameter.ndim)],
            itemsize=dtype.itemsize,
            meminfo=None,
        )
        return array._getvalue()

    def _build_check(
        self, condition: ir.Value, message: str, exception: type[Exception] = TypeError
    ) -> None:
        with cgutils.if_unlikely(self._builder, self._builder.not_(condition)):
            self._api.err_set_string(
                EXCEPTION_SYMBOLS[exception], f"{self._kernel_name}() {message}."
            )
            self._builder.ret(_POINTER(None))

    def _is_array(self, argument: ir.Value) -> ir.Value:
        argument_type = self._load_fields(argument, _PY_OBJECT)["ob_type"]
        return self._call_predicate("PyType_IsSubtype", argument_type, self._ndarray_type)

    def _is_equal(self, value: ir.Value, constant: int) -> ir.Value:
        return self._builder.icmp_signed("==", value, value.type(constant))

    def _call_predicate(self, name: str, *arguments: ir.Value) -> ir.Value:
        function_type = ir.FunctionType(_INT, [_POINTER] * len(arguments))
        function = cgutils.get_or_insert_function(self._builder.module, function_type, name)
        return cgutils.is_not_null(self._builder, self._builder.call(function, arguments))

    def _load_item(self, pointer: ir.Value, index: int) -> ir.Value:
        return self._builder.load(self._builder.gep(pointer, [_SIZE(index)]))

    def _load_fields(self, pointer: ir.Value, layout: dict[str, ir.Type]) -> dict[str, ir.Value]:
        builder = self._builder
        struct = builder.bitcast(pointer, ir.LiteralStructType(layout.values()).as_pointer())
        return {
            name: builder.load(cgutils.gep_inbounds(builder, struct, 0, index))
            for index, name in enumerate(layout)
        }
