"""Algebraic simplification. Each rule keeps NaN, infinities, the sign of zero and wrap-around.

That rules out most of school algebra: `x * 0` is not 0 for NaN, nor is `x + 0` always `x`.
"""

import math
from collections.abc import Sequence

import numpy as np

from plait.ir.builder import Builder
from plait.ir.graph import Op, Value
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.sources import Constant
from plait.ops.views import Broadcast, Reshape
from plait.transforms.constants import uniform
from plait.transforms.view_rules import source_of


def drop_neutral_operand(builder: Builder, op: Op, inputs: Sequence[Value]) -> Value | None:
    """`x * 1`, `x / 1`, `x ** 1`, `x - 0.0`, `x + -0.0` and `x & True` are `x`."""
    if op not in _NEUTRAL:
        return None
    neutral = np.asarray(_NEUTRAL[op]).astype(inputs[0].dtype.numpy).tobytes()
    orders = (inputs, inputs[::-1]) if op in (ew.ADD, ew.MULTIPLY, ew.AND) else (inputs,)
    for x, other in orders:
        if (element := uniform(other)) is not None and element.tobytes() == neutral:
            return x
    return None


_NEUTRAL: dict[Op, float] = {
    ew.ADD: -0.0,
    ew.SUBTRACT: 0.0,
    ew.MULTIPLY: 1,
    ew.DIVIDE: 1,
    ew.POWER: 1,
    ew.AND: -1,
}


def expand_small_power(builder: Builder, op: Op, inputs: Sequence[Value]) -> Value | None:
    """`x ** 2` and `x ** 3` become multiplies. The cube stays within `power`'s allowed error."""
    if op != ew.POWER or (exponent := uniform(inputs[1])) is None:
        return None
    x = inputs[0]
    if exponent == 2:
        return builder.emit(ew.MULTIPLY, x, x)
    if exponent == 3 and not x.dtype.is_half:
        return builder.emit(ew.MULTIPLY, builder.emit(ew.MULTIPLY, x, x), x)
    return None


def divide_by_power_of_two(builder: Builder, op: Op, inputs: Sequence[Value]) -> Value | None:
    """`x / 4` becomes `x * 0.25`. The reciprocal is exact, so the bits are the same."""
    if op != ew.DIVIDE or (divisor := uniform(inputs[1])) is None or divisor.dtype.kind != "f":
        return None
    x = inputs[0]
    fraction, exponent = math.frexp(divisor)
    if abs(fraction) != 0.5 or abs(exponent) >= np.finfo(divisor.dtype).maxexp - 2:
        return None
    factor = builder.emit(Reshape((1,) * x.rank), builder.emit(Constant(np.asarray(1 / divisor))))
    return builder.emit(ew.MULTIPLY, x, builder.emit(Broadcast(x.shape), factor))


def drop_needless_cast(builder: Builder, op: Op, inputs: Sequence[Value]) -> Value | None:
    """A cast to the same dtype, or back from a dtype that holds every value."""
    if not isinstance(op, ew.Cast):
        return None
    (x,) = inputs
    if x.dtype is op.dtype:
        return x
    source = source_of(x, ew.Cast)
    if source is None or source.dtype is not op.dtype:
        return None
    # NumPy calls int64 to float64 safe, though it rounds.
    is_wider = x.dtype.bytes > op.dtype.bytes or op.dtype is DType.BOOL
    return source if is_wider and np.can_cast(op.dtype.numpy, x.dtype.numpy) else None


def select_known_side(builder: Builder, op: Op, inputs: Sequence[Value]) -> Value | None:
    if not isinstance(op, ew.Select):
        return None
    condition, a, b = inputs
    if (choice := uniform(condition)) is not None:
        return a if choice else b
    return None


ARITHMETIC_RULES = (
    drop_neutral_operand,
    expand_small_power,
    divide_by_power_of_two,
    drop_needless_cast,
    select_known_side,
)
