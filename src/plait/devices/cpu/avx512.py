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


def fenced(out: FunctionWriter, loaded: LlvmValue, element_bytes: int) -> LlvmValue:
    """The result of a masked load, behind a fence that keeps the load an instruction of its own.

    LLVM 22 folds such a load into an operation with the same mask, and may then take it out again
    as a whole load, which can run off the end of a page. The fence takes only floats.
    """
    lanes, per_part = loaded.type.lanes, 16 // element_bytes
    if spare := -lanes % per_part:
        loaded = out.shuffle(loaded, loaded, (*range(lanes), *[lanes - 1] * spare))
    floats = LlvmType("float", loaded.type.lanes * element_bytes // 4)
    value = out.value(floats, f"bitcast {loaded} to {floats}")
    value = out.call(f"llvm.arithmetic.fence.{floats.mangled}", floats, value)
    value = out.value(loaded.type, f"bitcast {value} to {loaded.type}")
    return out.shuffle(value, value, range(lanes)) if spare else value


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
