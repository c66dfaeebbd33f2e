"""Arithmetic on Python's own bools, ints and floats, with Python's errors.

An int is a symbolic size for as long as that stays simple, so that indices can be proved in range.
It is checked for overflow only where its bounds do not rule that out.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from plait.frontends.numpy import dialect
from plait.frontends.python.branching import Truth, choose
from plait.frontends.python.objects import flag, identity
from plait.frontends.python.prelude import numbers
from plait.frontends.python.promotion import term_of
from plait.frontends.traced.errors import evaluated
from plait.frontends.traced.faults import NOT_REAL, TOO_LARGE, Fault
from plait.frontends.traced.trace import SMALLEST, Trace
from plait.frontends.traced.values import Abstract, Scalar, python_type
from plait.ir.sizes import LARGEST, Bound, Expr, Size, bounds, opaque_atoms, terms_of
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites.tracer import Tracer, elementwise, where
from plait.ops.sources import constant_of
from plait.runtime.plan import FailureKind

Operator: TypeAlias = Callable[..., Any]

COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
_BITWISE = {operator.and_: ew.AND, operator.or_: ew.OR, operator.xor: ew.XOR}
_MAX_TERMS = 4
_MAX_MULTIPLICATIONS = 64


def binary(trace: Trace, op: Operator, a: Abstract, b: Abstract) -> Abstract:
    types = {python_type(a), python_type(b)}
    if op is divmod:
        _require_divisor(trace, op, a, b)
        return binary(trace, operator.floordiv, a, b), binary(trace, operator.mod, a, b)
    if types == {bool} and op in _BITWISE:
        return flag(elementwise(_BITWISE[op], *(term_of(trace, x, DType.BOOL) for x in (a, b))))
    if float in types or op is operator.truediv:
        return _float_operation(trace, op, a, b)
    a, b = as_size(trace, a), as_size(trace, b)
    if isinstance(a, int) and isinstance(b, int):
        return evaluated(op, a, b)
    if op in COMPARISONS:
        return as_value(compare(trace, op, a, b))
    if op not in _INTEGER_RULES:
        raise TypeError(f"unsupported operand types for {op.__name__}: 'int' and 'int'")
    return _INTEGER_RULES[op](trace, op, a, b)


def unary(trace: Trace, op: Operator, x: Abstract) -> Abstract:
    if python_type(x) is float:
        evaluated(op, 1.0)  # raises if it is not for floats
        return x if op is operator.pos else Scalar(float, op(x.term))
    size = as_size(trace, x)
    low, high = bounds(size)
    if op is operator.pos or (op is operator.abs and low >= 0):
        return size
    if op is operator.invert:
        return trace.size(~trace.integer(size), -high - 1, -low - 1)
    if op is operator.neg:
        return _polynomial(trace, operator.mul, size, -1)
    _require_size(trace, size, operator.gt, SMALLEST, FailureKind.OVERFLOW, TOO_LARGE)
    return trace.size(abs(trace.integer(size)), 0, max(-low, high))


def require_no_wrap(trace: Trace, op: Operator, may_wrap: Tracer, *operands: Abstract) -> None:
    """Unless it `may_wrap`, the result of `op` on these integers must fit in 64 bits."""
    x, y = (term_of(trace, n, DType.INT64) for n in (operands[0], operands[-1]))
    if op in (operator.add, operator.sub, operator.mul):
        wraps = overflows(op, x, y)
    elif op in (operator.neg, operator.abs):
        wraps = x.equals(SMALLEST)
    elif op in (operator.floordiv, divmod):
        wraps = x.equals(SMALLEST) & y.equals(-1)
    else:
        return
    trace.require(may_wrap | ~wraps, FailureKind.OVERFLOW, TOO_LARGE)


def overflows(op: Operator, x: Tracer, y: Tracer) -> Tracer:
    """Whether an int64 sum, difference or product overflows."""
    if op is operator.sub:
        return elementwise(ew.XOR, x - y < x, y > 0)
    return elementwise(ew.MULTIPLY_OVERFLOWS if op is operator.mul else ew.ADD_OVERFLOWS, x, y)


def as_size(trace: Trace, number: Abstract) -> Size:
    """An integer of any type, as a Python int."""
    if isinstance(number, Expr):
        return number
    if not isinstance(number, Scalar):
        return evaluated(operator.index, number)
    if number.type is not bool and not number.term.dtype.is_integer:
        raise TypeError(f"'{number.type.__name__}' object cannot be interpreted as an integer")
    if number.term.dtype is DType.UINT64:
        trace.require(number.term <= LARGEST, FailureKind.OVERFLOW, TOO_LARGE)
    return trace.size(number.term)


def as_value(truth: Truth) -> Abstract:
    return flag(truth) if isinstance(truth, Tracer) else truth


def compare(trace: Trace, op: Operator, a: Size, b: Size) -> Truth:
    is_known = trace.assumptions.is_known
    if op in (operator.eq, operator.ne):
        if trace.assumptions.are_equal(a, b) or is_known(a - b - 1) or is_known(b - a - 1):
            return trace.assumptions.are_equal(a, b) == (op is operator.eq)
        test = ew.EQUAL if op is operator.eq else ew.NOT_EQUAL
        return elementwise(test, trace.integer(a), trace.integer(b))
    low, high = (a, b) if op in (operator.lt, operator.le) else (b, a)
    margin = high - low - (op in (operator.lt, operator.gt))
    if is_known(margin) or is_known(-margin - 1):
        return is_known(margin)
    if any(isinstance(x, int) and not SMALLEST <= x <= LARGEST for x in (a, b)):
        return bool(op(*(x if isinstance(x, int) else 0 for x in (a, b))))
    result: Tracer = op(trace.integer(a), trace.integer(b))
    return result


def require(trace: Trace, truth: Truth, kind: FailureKind, template: str, *shown: Size) -> None:
    fail_unless(trace, truth, Fault(kind, template, shown))


def fail_unless(trace: Trace, truth: Truth, fault: Fault) -> None:
    if isinstance(truth, Tracer):
        trace.fail_unless(truth, fault)
    elif not truth:
        trace.fail(fault)


def _require_divisor(trace: Trace, op: Operator, a: Abstract, b: Abstract) -> None:
    if not isinstance(b, Scalar | Expr):
        is_valid: Truth = b != 0
    elif ("divisor", identity(b)) in trace.region.memo:
        return
    elif python_type(b) is float:
        is_valid = elementwise(ew.NOT_EQUAL, term_of(trace, b, DType.FLOAT64), 0)
    else:
        is_valid = compare(trace, operator.ne, as_size(trace, b), 0)
    if is_valid is not True:
        fail_unless(trace, is_valid, Fault.like(op, python_type(a)(1), python_type(b)(0)))
        trace.region.memo["divisor", identity(b)] = b


def truncated(trace: Trace, x: Tracer) -> Size:
    """`int` of a float."""
    x = x.cast(DType.FLOAT64)
    trace.require(x.equals(x), FailureKind.VALUE, "cannot convert float NaN to integer")
    trace.require(is_finite(x), FailureKind.OVERFLOW, "cannot convert float infinity to integer")
    trace.require((x >= -(2.0**63)) & (x < 2.0**63), FailureKind.OVERFLOW, TOO_LARGE)
    return trace.size(x.cast(DType.INT64))


def is_finite(x: Tracer) -> Tracer:
    return abs(x) < math.inf


def fits(size: Size) -> bool:
    low, high = bounds(size)
    return low >= SMALLEST and high <= LARGEST


def is_simple(size: Size) -> bool:
    terms = terms_of(size)
    is_small = len(terms) <= _MAX_TERMS and all(abs(c) <= 2**32 for m, c in terms if m)
    is_flat = all(len(monomial) <= 3 for monomial, _ in terms)
    return is_small and is_flat and sum(1 for _ in opaque_atoms(size)) <= _MAX_TERMS


def _require_size(
    trace: Trace, a: Size, op: Operator, b: Size, kind: FailureKind, message: str
) -> None:
    require(trace, compare(trace, op, a, b), kind, message)


def _polynomial(trace: Trace, op: Operator, a: Size, b: Size) -> Size:
    size: Size = op(a, b)
    if isinstance(size, int) or (fits(size) and is_simple(size)):
        return size
    if op is operator.sub and isinstance(b, int):
        op, b = operator.add, -b
    x, y = trace.integer(a), trace.integer(b)
    if not fits(size):
        if op is operator.sub:
            _require_size(trace, b, operator.gt, SMALLEST, FailureKind.OVERFLOW, TOO_LARGE)
        test = ew.MULTIPLY_OVERFLOWS if op is operator.mul else ew.ADD_OVERFLOWS
        wraps = elementwise(test, x, 0 - y if op is operator.sub else y)
        trace.require(~wraps, FailureKind.OVERFLOW, TOO_LARGE)
    if op is operator.mul or not is_simple(size):
        return trace.bounded(op(x, y), *bounds(size))
    trace.equate(size, op(x, y))
    return size


def _division(trace: Trace, op: Operator, a: Size, b: Size) -> Size:
    if op is operator.mod and isinstance(b, int) and b > LARGEST:
        _require_size(trace, a, operator.ge, 0, FailureKind.OVERFLOW, TOO_LARGE)
        return a
    _require_divisor(trace, op, a, b)
    (low, high), (least, most) = bounds(a), bounds(b)
    is_input = not trace.assumptions.is_run_time(a, b)
    if least >= 0 and fits(a) and fits(b) and (is_input or (isinstance(b, int) and low >= 0)):
        size: Size = op(a, b)
        if is_simple(size):
            return size
    x, y = trace.integer(a), trace.integer(b)
    if isinstance(b, int) and b > 0 and b.bit_count() == 1:
        if op is operator.mod:
            return _bitwise(trace, operator.and_, a, b - 1)
        return _shift(trace, operator.rshift, a, b.bit_length() - 1)
    is_plain = low >= 0 and least >= 0  # then the machine's rounding is Python's
    if op is operator.mod:
        term = elementwise(ew.REMAINDER if is_plain else ew.MODULO, x, y)
        return trace.bounded(term, min(least + 1, 0), max(most - 1, 0))
    if low <= SMALLEST and least < 0 and most >= -1:
        trace.require(~(x.equals(SMALLEST) & y.equals(-1)), FailureKind.OVERFLOW, TOO_LARGE)
    term = elementwise(ew.DIVIDE if is_plain else ew.FLOOR_DIVIDE, x, y)
    if least < 0:
        return trace.bounded(term, -max(-low, high), max(-low, high))
    divisor = max(least, 1)
    return trace.bounded(
        term, max(min(low, 0), SMALLEST) // divisor, min(high, LARGEST) // divisor + 1
    )


def _bitwise(trace: Trace, op: Operator, a: Size, b: Size) -> Size:
    if isinstance(a, int):
        a, b = b, a
    if op is operator.and_ and isinstance(b, int) and b > LARGEST:
        _require_size(trace, a, operator.ge, 0, FailureKind.OVERFLOW, TOO_LARGE)
        b &= LARGEST
    term = elementwise(_BITWISE[op], trace.integer(a), trace.integer(b))
    ends = [min(high, LARGEST) for low, high in map(bounds, (a, b)) if low >= 0]
    if op is operator.and_ and ends:
        return trace.bounded(term, 0, min(ends))
    if len(ends) == 2:
        return trace.bounded(term, 0, 2 ** int(max(ends)).bit_length() - 1)
    return trace.size(term)


def _shift(trace: Trace, op: Operator, a: Size, b: Size) -> Size:
    _require_size(trace, b, operator.ge, 0, FailureKind.VALUE, "negative shift count")
    if op is operator.lshift and isinstance(b, int) and b < 63:
        return _polynomial(trace, operator.mul, a, 2**b)
    x, y = trace.integer(a), trace.integer(b)
    low, high = bounds(a)
    if op is operator.rshift:
        divisor = 2 ** int(min(max(bounds(b)[0], 0), 63))
        ends = max(min(low, 0), SMALLEST) // divisor, min(max(high, 0), LARGEST) // divisor
        return trace.bounded(elementwise(ew.SHIFT_RIGHT, x, y), *ends)
    term = elementwise(ew.SHIFT_LEFT, x, y)
    is_whole = elementwise(ew.SHIFT_RIGHT, term, y).equals(x)
    trace.require(is_whole, FailureKind.OVERFLOW, TOO_LARGE)
    least: Bound = low if low >= 0 else SMALLEST
    return trace.bounded(term, least, LARGEST)


def _power(trace: Trace, op: Operator, a: Size, b: Size) -> Abstract:
    if isinstance(b, Expr) or b > _MAX_MULTIPLICATIONS:
        return trace.call(numbers.integer_power, [a, b])
    if b < 0:
        return _float_operation(trace, op, a, b)
    if b < 2:
        return a if b else 1
    half = _power(trace, op, a, b // 2)
    square = _polynomial(trace, operator.mul, half, half)
    return _polynomial(trace, operator.mul, square, a) if b % 2 else square


_INTEGER_RULES: dict[Operator, Callable[[Trace, Operator, Size, Size], Abstract]] = {
    **dict.fromkeys((operator.add, operator.sub, operator.mul), _polynomial),
    **dict.fromkeys((operator.floordiv, operator.mod), _division),
    **dict.fromkeys((operator.lshift, operator.rshift), _shift),
    **dict.fromkeys(_BITWISE, _bitwise),
    operator.pow: _power,
}


def _float_operation(trace: Trace, op: Operator, a: Abstract, b: Abstract) -> Abstract:
    x, y = (term_of(trace, number, DType.FLOAT64) for number in (a, b))
    if op in COMPARISONS:
        return flag(_compared(trace, op, a, b, x, y))
    evaluated(op, 1.0, 1.0)  # raises if it is not for floats
    if op is operator.pow:
        return _real_or_complex_power(trace, x, y)
    if op in (operator.truediv, operator.floordiv, operator.mod):
        _require_divisor(trace, op, a, b)
    if op is operator.floordiv:
        return Scalar(
            float, dialect.operate(trace, op, *(Scalar(np.float64, t) for t in (x, y))).term
        )
    if op is operator.truediv and _may_round(a, b):
        is_small = (abs(x) < 2.0**53) & (abs(y) < 2.0**53)
        exactly = partial(trace.call, numbers.quotient, [a, b])
        return choose(trace, is_small, lambda: Scalar(float, x / y), exactly)
    return Scalar(float, op(x, y))


def _may_round(a: Abstract, b: Abstract) -> bool:
    """Whether converting two ints to floats may change their quotient."""
    if not (python_type(a) is python_type(b) is int) or (
        isinstance(b, int) and abs(b).bit_count() == 1
    ):
        return False
    return fits(a) and fits(b) and max(abs(end) for n in (a, b) for end in bounds(n)) > 2**53


def _compared(trace: Trace, op: Operator, a: Abstract, b: Abstract, x: Tracer, y: Tracer) -> Tracer:
    """`x` and `y` are the numbers as floats. An int that this rounds is compared exactly."""

    def test(left: Tracer, right: Tracer) -> Tracer:
        if op in (operator.eq, operator.ne):
            return elementwise(ew.EQUAL if op is operator.eq else ew.NOT_EQUAL, left, right)
        result: Tracer = op(left, right)
        return result

    whole = next((n for n in (a, b) if python_type(n) is int), 0)
    if max(map(abs, bounds(whole))) <= 2**53 or not fits(whole):
        return test(x, y)
    integers = (
        trace.integer(n) if n is whole else t.cast(DType.INT64) for n, t in ((a, x), (b, y))
    )
    at_top = trace.constant(bool(op(0, 1) if a is whole else op(1, 0)))  # no int reaches 2**63
    return where(x.equals(y), where(x < 2.0**63, test(*integers), at_top), test(x, y))


def _real_or_complex_power(trace: Trace, x: Tracer, y: Tracer) -> Abstract:
    """A result that is not real fails the call, wherever Python can then replay it."""

    def real() -> Scalar:
        return Scalar(float, float_power(trace, x, y, operator.pow))

    if trace.origin.text not in trace.after_effects or not _may_be_complex(x, y):
        return real()
    if trace.assume_not_negative(x):
        return Scalar(float, float_power(trace, x, y, operator.pow, may_be_negative=False))
    arms = (
        partial(trace.call, numbers.complex_power, [Scalar(float, x), Scalar(float, y)]),
        lambda: Scalar(float, float_power(trace, x, y, operator.pow, may_be_negative=False)),
    )
    return choose(trace, _is_complex(x, y), *arms)


def _may_be_complex(x: Tracer, y: Tracer) -> bool:
    base, exponent = constant_of(x.value), constant_of(y.value)
    may_be_negative = base is None or bool(base < 0)
    return may_be_negative and (exponent is None or not float(exponent).is_integer())


def _is_complex(x: Tracer, y: Tracer) -> Tracer:
    return (x < 0) & is_finite(x) & (y.apply(ew.FLOOR) < y)


def float_power(
    trace: Trace, x: Tracer, y: Tracer, op: Operator, may_be_negative: bool = True
) -> Tracer:
    """`op` is `operator.pow` or `math.pow`, which differ in their errors."""
    base, exponent = constant_of(x.value), constant_of(y.value)
    power = x * x if exponent == 2 else x**y
    is_positive = base is not None and base > 0
    if not is_positive and (exponent is None or exponent < 0):
        is_pole = x.equals(0) & (y < 0) & is_finite(y)
        trace.fail_unless(~is_pole, Fault.like(op, 0.0, -1.0))
    if may_be_negative and _may_be_complex(x, y):
        fault = Fault.like(op, -1.0, 0.5) if op is math.pow else Fault(FailureKind.VALUE, NOT_REAL)
        trace.fail_unless(~_is_complex(x, y), fault)
    if exponent is None or not 0 <= exponent <= 1:
        is_overflow = ~is_finite(power) & is_finite(x) & is_finite(y)
        trace.fail_unless(~is_overflow, Fault.like(op, 1e300, 2.0))
    return power
