"""Machine operations that numba does not expose. Only kernels call them.

Each function runs only during compilation, so it imports numba and llvmlite itself.
"""

# Numba inspects signatures, which would evaluate the annotations.
from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from dask_pairs.jit.signatures import Intrinsic

if TYPE_CHECKING:
    from llvmlite.ir import IRBuilder, Value
    from numba.core.base import BaseContext
    from numba.core.types import Type
    from numba.core.typing import Context, Signature

BLOCK_BYTES = 32

type Operands = Sequence[Value]
type Lowering = tuple[Signature, Callable[[BaseContext, IRBuilder, Signature, Operands], object]]


def _build_element_pointer(
    context: BaseContext,
    builder: IRBuilder,
    array_type: Type,
    arguments: Operands,
    bit_width: int,
) -> Value:
    from llvmlite import ir

    data_pointer = context.make_array(array_type)(context, builder, arguments[0]).data
    return builder.bitcast(
        builder.gep(data_pointer, [arguments[1]]), ir.IntType(bit_width).as_pointer()
    )


@Intrinsic
def compute_folded_product(context: Context, left_type: Type, right_type: Type) -> Lowering:
    """The two halves of an unsigned 128-bit product, XORed."""
    from llvmlite import ir
    from numba import int64

    def build_ir(
        context: BaseContext, builder: IRBuilder, signature: Signature, arguments: Operands
    ) -> Value:
        int128_type, int64_type = ir.IntType(128), ir.IntType(64)
        product = builder.mul(*(builder.zext(argument, int128_type) for argument in arguments))
        high = builder.lshr(product, int128_type(64))
        return builder.xor(builder.trunc(product, int64_type), builder.trunc(high, int64_type))

    return int64(int64, int64), build_ir


@Intrinsic
def prefetch(context: Context, array: Type, index: Type) -> Lowering:
    """Start to load `array[index]`, so that cache misses overlap."""
    from llvmlite import ir
    from numba import int64, void

    def build_ir(
        context: BaseContext, builder: IRBuilder, signature: Signature, arguments: Operands
    ) -> None:
        address = _build_element_pointer(context, builder, signature.args[0], arguments, 8)
        flag = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=function_type)
        builder.call(function, [address, flag(1), flag(3), flag(1)])

    return void(array, int64), build_ir


@Intrinsic
def load_unaligned(context: Context, array: Type, index: Type) -> Lowering:
    """The eight bytes from `array[index]` on, as a word."""
    from numba import int64

    def build_ir(
        context: BaseContext, builder: IRBuilder, signature: Signature, arguments: Operands
    ) -> Value:
        return builder.load(
            _build_element_pointer(context, builder, signature.args[0], arguments, 64), align=1
        )

    return int64(array, int64), build_ir


@Intrinsic
def copy_block(
    context: Context, source: Type, index: Type, target: Type, target_index: Type
) -> Lowering:
    """Copy `BLOCK_BYTES` bytes from `source[index]` on to `target[target_index]` on."""
    from numba import int64, void
    from numba.core import cgutils

    def build_ir(
        context: BaseContext, builder: IRBuilder, signature: Signature, arguments: Operands
    ) -> None:
        source_pointer, target_pointer = (
            _build_element_pointer(context, builder, signature.args[start], arguments[start:], 8)
            for start in (0, 2)
        )
        cgutils.raw_memcpy(builder, target_pointer, source_pointer, cgutils.intp_t(BLOCK_BYTES), 1)

    return void(source, int64, target, int64), build_ir


@Intrinsic
def count_trailing_zeros(context: Context, word: Type) -> Lowering:
    from llvmlite import ir
    from numba import int64

    def build_ir(
        context: BaseContext, builder: IRBuilder, signature: Signature, arguments: Operands
    ) -> Value:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return int64(int64), build_ir


@Intrinsic
def likely(context: Context, condition: Type) -> Lowering:
    """Keep a branch that is nearly always taken. As a conditional move it would stall the loop."""
    from llvmlite import ir
    from numba import boolean

    def build_ir(
        context: BaseContext, builder: IRBuilder, signature: Signature, arguments: Operands
    ) -> Value:
        bit = ir.IntType(1)
        function_type = ir.FunctionType(bit, [bit, bit])
        function = builder.module.declare_intrinsic("llvm.expect.i1", fnty=function_type)
        return builder.call(function, [arguments[0], bit(1)])

    return boolean(boolean), build_ir
