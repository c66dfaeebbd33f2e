"""Integer division, shifts and powers, defined for every value that a lane can hold."""

from plait.ir.types import DType
from plait.kernels.loops.builder import known
from plait.kernels.maths.vec import Vec


def divide(a: Vec, b: Vec) -> Vec:
    """Rounds toward zero. Dividing by 0 gives 0, and the least integer over -1 wraps around."""
    if known(b.operand) not in (None, 0, -1):
        return a / b
    is_zero = b.equals(0)
    if not a.dtype.is_signed:
        return is_zero.select(0, _truncated_quotient(a, is_zero.select(1, b)))
    would_trap = is_zero | b.equals(-1)
    return would_trap.select(a * b, _truncated_quotient(a, would_trap.select(1, b)))


def _truncated_quotient(a: Vec, b: Vec) -> Vec:
    if a.width == 64:
        return a / b
    # Only floats divide in vectors. With bits to spare, rounding never reaches the next integer.
    exact = DType.FLOAT64 if a.width == 32 else DType.FLOAT32
    return (a.convert(exact) / b.convert(exact)).convert(a.dtype)


def remainder(a: Vec, b: Vec) -> Vec:
    return b.equals(0).select(0, a - divide(a, b) * b)


def floor_divide(a: Vec, b: Vec) -> Vec:
    if (divisor := known(b.operand)) is not None and divisor > 0:
        if int(divisor).bit_count() == 1:
            return a >> int(divisor).bit_length() - 1
        if a.dtype.is_signed:  # for a negative number, a // b is ~(~a // b)
            sign = a >> a.width - 1
            return sign ^ ((a ^ sign).view("u") / b.view("u")).view("i")
    return divide(a, b) - _was_rounded_up(a, b).convert(a.dtype)


def modulo(a: Vec, b: Vec) -> Vec:
    if (divisor := known(b.operand)) is not None and divisor > 0:
        return a & int(divisor) - 1 if int(divisor).bit_count() == 1 else a - floor_divide(a, b) * b
    return remainder(a, b) + _was_rounded_up(a, b).select(b, 0)


def _was_rounded_up(a: Vec, b: Vec) -> Vec:
    return ((a ^ b) < 0) & remainder(a, b).differs(0)


def shift_left(a: Vec, count: Vec) -> Vec:
    return (count.view("u") < a.width).select(a << (count & a.width - 1), 0)


def shift_right(a: Vec, count: Vec) -> Vec:
    if a.dtype.is_signed:
        return a >> count.view("u").at_most(a.width - 1).view("i")
    return (count < a.width).select(a >> (count & a.width - 1), 0)


def power(base: Vec, exponent: Vec) -> Vec:
    """Wraps around. A negative power is 0, unless the base is 1 or -1."""
    count = known(exponent.operand)
    if count is not None and count >= 0:
        return repeated_product(base, count)
    is_negative = exponent < 0
    result = _square_and_multiply(base, is_negative.select(exponent & 1, exponent))
    return (is_negative & abs(base).differs(1)).select(0, result)


def repeated_product(base: Vec, count: int) -> Vec:
    if count < 2:
        return base if count else base.like(1)
    root = repeated_product(base, count // 2)
    return root * root * base if count % 2 else root * root


def _square_and_multiply(base: Vec, exponent: Vec) -> Vec:
    builder = base.builder
    variables = [builder.variable(term.operand) for term in (base.like(1), base, exponent)]
    with builder.loop(0, base.width):
        product, square, rest = (Vec(builder, builder.get(variable)) for variable in variables)
        with builder.when(builder.any(rest.differs(0).operand)):
            product = (rest & 1).equals(1).select(product * square, product)
            for variable, term in zip(
                variables, (product, square * square, rest >> 1), strict=True
            ):
                builder.set(variable, term.operand)
    return Vec(builder, builder.get(variables[0]))
