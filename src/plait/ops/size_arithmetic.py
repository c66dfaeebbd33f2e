"""Symbolic constant folding: evaluates primitives on small tensors whose elements are sizes.

Such a tensor is a NumPy array of objects: sizes or, for a float dtype, `SizeFraction`s. This is how
arithmetic on shapes folds away.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Protocol

import numpy as np

from plait.ir import sizes
from plait.ir.graph import Op
from plait.ir.sizes import Expr, Size
from plait.ir.types import Array, DType
from plait.ops import elementwise as ew
from plait.ops.assembling import Concat, Gather, GatherElements, Pad
from plait.ops.reductions import Reduce
from plait.ops.size_fractions import FRACTION_FUNCTIONS, Inexact, SizeFraction
from plait.ops.sources import SizeValues
from plait.ops.views import Broadcast, Reshape, Slice, Transpose


class Oracle(Protocol):
    """Answers questions about sizes, or raises an exception of its own."""

    def decide(self, size: Size) -> bool:
        """Whether `size >= 0`."""

    def decide_equal(self, a: Size, b: Size) -> bool: ...

    def fix(self, size: Size) -> int:
        """The value of `size`."""


def evaluate_on_sizes(
    op: Op, inputs: Sequence[Array], dtype: DType, oracle: Oracle
) -> Array | None:
    """The output, of `dtype`, or None if the op does not keep sizes exact.

    It is an array of objects only if one of its elements is symbolic.
    """
    try:
        result = np.asarray(_evaluate(op, list(map(_as_objects, inputs)), dtype, oracle), object)
    except Inexact:
        return None
    if not all(_fits(element, dtype, oracle) for element in result.ravel()):
        return None
    is_symbolic = any(isinstance(_numerator(element), Expr) for element in result.ravel())
    return result if is_symbolic else fixed(result, dtype, oracle)


def fixed(array: Array, dtype: DType, oracle: Oracle) -> Array:
    """An array that may hold sizes, as plain numbers."""

    def number(element: Any) -> float:
        if isinstance(element, SizeFraction):
            return oracle.fix(element.numerator) / element.denominator
        return oracle.fix(element)

    return _map(number, [array]).astype(dtype.numpy) if array.dtype == object else array


def _as_objects(array: Array) -> Array:
    objects = array.astype(object)
    return _map(SizeFraction.of, [objects]) if array.dtype.kind == "f" else objects


def _numerator(element: Any) -> Size:
    size: Size = element.numerator if isinstance(element, SizeFraction) else element
    return size


def _evaluate(op: Op, inputs: list[Array], dtype: DType, oracle: Oracle) -> Array:
    has_fractions = any(isinstance(x, SizeFraction) for array in inputs for x in array.ravel())
    match op:
        case SizeValues():
            return np.array(op.values, object).reshape(op.shape)
        case Reshape() | Broadcast() | Transpose() | Slice() | Concat() | Pad() | ew.Select():
            return op.evaluate(inputs, oracle.fix)
        case Gather() | GatherElements():
            return op.evaluate([inputs[0], fixed(inputs[1], DType.INT64, oracle)], oracle.fix)
        case ew.Cast():
            return _map(lambda element: _cast(element, dtype, oracle), inputs)
        case ew.Elementwise() if has_fractions and op in FRACTION_FUNCTIONS:
            return _map(FRACTION_FUNCTIONS[op], inputs)
        case _ if has_fractions:
            pass
        case ew.Elementwise() if function := _function(op, oracle):
            return _map(function, inputs)
        case Reduce() if inputs[0].size and (function := _function(op.combiner, oracle)):
            combine = np.frompyfunc(function, 2, 1)
            return reduce(lambda x, a: combine.reduce(x, a, keepdims=True), op.axes, inputs[0])
    raise Inexact


def _map(function: Callable[..., object], inputs: Sequence[Array]) -> Array:
    return np.asarray(np.frompyfunc(function, len(inputs), 1)(*inputs), object)


def _cast(element: Any, dtype: DType, oracle: Oracle) -> object:
    fraction = element if isinstance(element, SizeFraction) else SizeFraction(element + 0)
    if dtype.is_float:
        return fraction
    top, bottom = fraction.numerator, fraction.denominator
    if dtype is DType.BOOL:
        return not oracle.decide_equal(top, 0)
    return top // bottom if bottom == 1 or oracle.decide(top) else -(-top // bottom)


def _function(op: ew.Elementwise, oracle: Oracle) -> Callable[..., Size] | None:
    def sign(a: Size) -> int:
        return 1 if oracle.decide(a) else -1

    def floor_divide(a: Size, b: Size) -> Size:
        return 0 if oracle.decide_equal(b, 0) else a // b

    def modulo(a: Size, b: Size) -> Size:
        return 0 if oracle.decide_equal(b, 0) else a % b

    functions: dict[ew.Elementwise, Callable[..., Size]] = {
        ew.NEGATIVE: operator.neg,
        ew.ABS: lambda a: sizes.maximum(a, -a),
        ew.ADD: operator.add,
        ew.SUBTRACT: operator.sub,
        ew.MULTIPLY: operator.mul,
        ew.DIVIDE: lambda a, b: floor_divide(a * sign(a), b * sign(b)) * sign(a) * sign(b),
        ew.REMAINDER: lambda a, b: modulo(a * sign(a), b * sign(b)) * sign(a),
        ew.FLOOR_DIVIDE: floor_divide,
        ew.MODULO: modulo,
        ew.MAXIMUM: sizes.maximum,
        ew.MINIMUM: sizes.minimum,
        ew.EQUAL: oracle.decide_equal,
        ew.NOT_EQUAL: lambda a, b: not oracle.decide_equal(a, b),
        ew.LESS: lambda a, b: not oracle.decide(a - b),
        ew.LESS_EQUAL: lambda a, b: oracle.decide(b - a),
    }
    return functions.get(op)


def _fits(element: object, dtype: DType, oracle: Oracle) -> bool:
    """Whether nothing wraps around or rounds. A call whose size overflows int64 fails instead."""
    size = _numerator(element)
    if dtype is DType.BOOL:
        return True
    if dtype is DType.INT64 and isinstance(size, Expr):
        return all(abs(coefficient) < 2**62 for _, coefficient in size.terms)
    if dtype.is_float:
        high = 2 ** (np.finfo(dtype.numpy).nmant + 1)
        low = -high
    else:
        low, high = np.iinfo(dtype.numpy).min, min(np.iinfo(dtype.numpy).max, sizes.LARGEST)
    return oracle.decide(size - low) and oracle.decide(high - size)
