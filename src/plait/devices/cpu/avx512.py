"""Emits the instructions that only AVX-512 has.

Their intrinsics take exactly one register, so a vector of any other length goes piece by piece.
"""

from collections.abc import Callable

from plait.devices.llvm.text import I32, FunctionWriter, LlvmType, LlvmValue, uniform

_CURRENT_ROUNDING = uniform(I32, 4)


def scale(out: FunctionWriter, x: LlvmValue, exponent: LlvmValue) -> LlvmValue:
    suffix, width = ("ps", 16) if x.type.element == "float" else ("pd", 8)
    register = LlvmType(x.type.element, width)
    name = f"llvm.x86.avx512.mask.scalef.{suffix}.512"
    options = (
        LlvmValue(register, "zeroinitializer"),
        uniform(LlvmType(f"i{width}"), -1),
        _CURRENT_ROUNDING,
    )
    return _by_register(
        out, width, lambda a, b: out.call(name, register, a, b, *options), x, exponent
    )


def look_up(out: FunctionWriter, table: LlvmValue, indices: LlvmValue) -> LlvmValue:
    low, high = (out.shuffle(table, table, range(first, first + 16)) for first in (0, 16))
    name = "llvm.x86.avx512.vpermi2var.ps.512"
    return _by_register(out, 16, lambda piece: out.call(name, low.type, low, piece, high), indices)


def _by_register(
    out: FunctionWriter, width: int, operation: Callable[..., LlvmValue], *operands: LlvmValue
) -> LlvmValue:
    lanes = operands[0].type.lanes
    vectors = [out.as_vector(operand) for operand in operands]
    pieces = []
    for first in range(0, lanes, width):
        picks = [min(first + lane, lanes - 1) for lane in range(width)]
        pieces.append(operation(*(out.shuffle(vector, vector, picks) for vector in vectors)))
    return out.join(pieces, lanes)
