"""Emits conversions between dtypes.

None calls a compiler's helper, such as `__truncdfhf2`: the linker would not find it.
"""

from plait.devices.llvm.text import FunctionWriter, LlvmType, LlvmValue, uniform
from plait.ir.types import DType
from plait.kernels.loops.code import Type

_REBIAS = (127 - 15) << 23  # from the exponent of a float16 to that of a float32
_HALF_INFINITY = 0x7C00
_HALF_NAN = 0x7E00
_HALF_LEAST_NORMAL = 0x0400
_ONE_HALF = 0x3F000000  # as a float32, whose last place is worth the least float16


def convert(
    out: FunctionWriter, x: LlvmValue, source: DType, target: DType, has_half: bool
) -> LlvmValue:
    """`has_half` says whether the processor converts between float16 and float32 itself."""
    if source is DType.FLOAT16:
        return convert(out, _from_half(out, x, has_half), DType.FLOAT32, target, has_half)
    if source is DType.BFLOAT16:
        bits = out.binary("shl", out.cast("zext", x, "i32"), 16)
        return convert(out, out.cast("bitcast", bits, "float"), DType.FLOAT32, target, has_half)
    if target is DType.BFLOAT16:  # through float32, as ml_dtypes goes
        return _to_upper_half(out, convert(out, x, source, DType.FLOAT32, has_half))
    if target is DType.FLOAT16:
        # An integer that float32 has to round is infinite as a float16 anyway.
        if source is DType.FLOAT64:
            return _to_half(out, _narrow_to_odd(out, x), has_half)
        return _to_half(out, convert(out, x, source, DType.FLOAT32, has_half), has_half)
    if target is DType.BOOL:
        return out.compare("fcmp une", x, 0.0) if source.is_float else out.compare("icmp ne", x, 0)

    element = LlvmType.of(Type(target)).element
    narrows = target.bytes < source.bytes
    if source.is_float and target.is_float:
        return out.cast("fptrunc" if narrows else "fpext", x, element)
    if target.is_float:
        return out.cast("sitofp" if source.is_signed else "uitofp", x, element)
    if not source.is_float:
        return out.cast("trunc" if narrows else "sext" if source.is_signed else "zext", x, element)
    if target.bytes < 4:
        return out.cast("trunc", convert(out, x, source, DType.INT32, has_half), element)
    integer = out.cast("fptosi" if target.is_signed else "fptoui", x, element)
    return out.value(integer.type, f"freeze {integer}")  # out of range, it would be poison


def _narrow_to_odd(out: FunctionWriter, x: LlvmValue) -> LlvmValue:
    """Rounds float64 to float32 by round-to-odd, which avoids a double-rounding error."""
    nearest = out.cast("fptrunc", x, "float")
    back = out.cast("fpext", nearest, "double")
    inexact = out.compare("fcmp one", back, x)
    grew = out.compare("icmp ugt", out.cast("bitcast", back, "i64"), out.cast("bitcast", x, "i64"))
    bits = out.cast("bitcast", nearest, "i32")
    truncated = out.binary("sub", bits, out.cast("zext", grew, "i32"))
    return out.cast("bitcast", out.select(inexact, out.binary("or", truncated, 1), bits), "float")


def _to_upper_half(out: FunctionWriter, x: LlvmValue) -> LlvmValue:
    bits = out.cast("bitcast", x, "i32")
    odd = out.binary("and", out.binary("lshr", bits, 16), 1)
    rounded = out.binary("add", out.binary("add", bits, 0x7FFF), odd)
    kept = out.select(out.compare("fcmp uno", x, x), out.binary("or", bits, 1 << 22), rounded)
    return out.cast("trunc", out.binary("lshr", kept, 16), "i16")


def _from_half(out: FunctionWriter, x: LlvmValue, has_half: bool) -> LlvmValue:
    if has_half:
        return out.cast("fpext", out.cast("bitcast", x, "half"), "float")
    bits = out.cast("zext", x, "i32")
    magnitude = out.binary("and", bits, 0x7FFF)
    normal = out.binary("add", out.binary("shl", magnitude, 13), _REBIAS)
    lifted = out.cast("bitcast", out.binary("or", magnitude, _ONE_HALF), "float")
    denormal = out.cast("bitcast", out.binary("fsub", lifted, 0.5), "i32")
    finite = out.select(out.compare("icmp slt", magnitude, _HALF_LEAST_NORMAL), denormal, normal)
    is_finite = out.compare("icmp slt", magnitude, _HALF_INFINITY)
    unsigned = out.select(is_finite, finite, out.binary("add", normal, _REBIAS))
    sign = out.binary("shl", out.binary("and", bits, 0x8000), 16)
    return out.cast("bitcast", out.binary("or", unsigned, sign), "float")


def _to_half(out: FunctionWriter, x: LlvmValue, has_half: bool) -> LlvmValue:
    if has_half:
        return out.cast("bitcast", out.cast("fptrunc", x, "half"), "i16")
    bits = out.cast("bitcast", x, "i32")
    magnitude = out.binary("and", bits, 0x7FFFFFFF)
    # Adding just under half of the last place, and one more if that place is odd, rounds to even.
    odd = out.binary("and", out.binary("lshr", magnitude, 13), 1)
    rounded = out.binary("add", out.binary("add", magnitude, 0xFFF - _REBIAS), odd)
    normal = out.binary("ashr", rounded, 13)
    lifted = out.binary("fadd", out.cast("bitcast", magnitude, "float"), 0.5)
    denormal = out.binary("sub", out.cast("bitcast", lifted, "i32"), _ONE_HALF)
    finite = out.select(out.compare("icmp slt", normal, _HALF_LEAST_NORMAL), denormal, normal)
    number = out.select(out.compare("icmp slt", normal, _HALF_INFINITY), finite, _HALF_INFINITY)
    unsigned = out.select(out.compare("fcmp uno", x, x), uniform(bits.type, _HALF_NAN), number)
    sign = out.binary("and", out.binary("lshr", bits, 16), 0x8000)
    return out.cast("trunc", out.binary("or", unsigned, sign), "i16")
