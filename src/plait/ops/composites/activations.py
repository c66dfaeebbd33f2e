"""Activation functions. None overflows where its result is finite, and all keep NaN."""

import math
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Concatenate, ParamSpec

from plait.ir.graph import Value
from plait.ops import elementwise as ew
from plait.ops.composites.reductions import reduce, reduce_sum
from plait.ops.composites.tracer import Operand, Tracer, clip, maximum, where
from plait.ops.reductions import Reduce
from plait.ops.views import Broadcast

_Rest = ParamSpec("_Rest")


def widening(
    function: Callable[Concatenate[Tracer, _Rest], Tracer],
) -> Callable[Concatenate[Tracer, _Rest], Tracer]:
    """Compute in float32 where the first argument is float16, and round once."""

    @wraps(function)
    def widened(x: Tracer, /, *args: _Rest.args, **kwargs: _Rest.kwargs) -> Tracer:
        return function(x.widened(), *args, **kwargs).cast(x.dtype)

    return widened


def relu(x: Tracer) -> Tracer:
    return maximum(x, 0)


def leaky_relu(x: Tracer, slope: Operand) -> Tracer:
    return where(x < 0, x * slope, x)


@widening
def elu(x: Tracer, alpha: float, scale: float = 1) -> Tracer:
    return where(x < 0, alpha * x.apply(ew.EXPM1), x) * scale


@widening
def celu(x: Tracer, alpha: float) -> Tracer:
    return where(x < 0, alpha * (x / alpha).apply(ew.EXPM1), x)


@widening
def hard_sigmoid(x: Tracer, alpha: float, beta: float) -> Tracer:
    return clip(x * alpha + beta, 0, 1)


@widening
def hard_swish(x: Tracer) -> Tracer:
    return x * hard_sigmoid(x, 1 / 6, 0.5)


@widening
def swish(x: Tracer, alpha: float) -> Tracer:
    return x * (x * alpha).apply(ew.LOGISTIC)


@widening
def softplus(x: Tracer) -> Tracer:
    """It has no `abs` or `maximum`, whose kinks would spoil its second derivative at 0."""
    return where(x > 0, x, 0) + where(x > 0, -x, x).apply(ew.EXP).apply(ew.LOG1P)


@widening
def softsign(x: Tracer) -> Tracer:
    return x / (1 + abs(x))


@widening
def mish(x: Tracer) -> Tracer:
    return x * softplus(x).apply(ew.TANH)


@widening
def gelu(x: Tracer) -> Tracer:
    return 0.5 * x * (1 + (x * math.sqrt(0.5)).apply(ew.ERF))


@widening
def gelu_by_tanh(x: Tracer) -> Tracer:
    inner = math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))
    return 0.5 * x * (1 + inner.apply(ew.TANH))


@widening
def softmax(x: Tracer, axes: Iterable[int]) -> Tracer:
    axes = tuple(axes)
    powers = (x - reduce(ew.MAXIMUM, x, axes)).apply(ew.EXP)
    return powers * (1 / reduce_sum(powers, axes))


@widening
def log_softmax(x: Tracer, axes: Iterable[int]) -> Tracer:
    axes = tuple(axes)
    shifted = x - reduce(ew.MAXIMUM, x, axes)
    return shifted - _log_sum_shifted(shifted, axes)


def log(x: Tracer) -> Tracer:
    """Where `x` is `sum(exp(y - max(y)))`, it is as exact as in `log_softmax`."""
    total = x.value.node
    if total and isinstance(total.op, Reduce) and total.op.combiner == ew.ADD:
        power = total.inputs[0].node
        if power and power.op == ew.EXP and _is_shifted(power.inputs[0], total.op.axes):
            return _log_sum_shifted(Tracer(x.composer, power.inputs[0]), total.op.axes)
    return x.apply(ew.LOG)


def _is_shifted(x: Value, axes: tuple[int, ...]) -> bool:
    """Whether it is some tensor less its maximum along `axes`."""
    if not (x.node and x.op == ew.SUBTRACT):
        return False
    values, spread = x.node.inputs
    top = spread.node.inputs[0].node if spread.node and isinstance(spread.op, Broadcast) else None
    return top is not None and top.op == Reduce(ew.MAXIMUM, axes) and top.inputs == (values,)


@widening
def _log_sum_shifted(shifted: Tracer, axes: Iterable[int]) -> Tracer:
    """`log(sum(exp(shifted)))`, where the largest element is 0.

    Its 1 is kept out of the sum, where it would round the small terms away.
    """
    axes, is_top = tuple(axes), shifted.equals(0)
    if shifted.composer.open_gradients:  # to which the largest elements are not constants
        return reduce_sum(shifted.apply(ew.EXP), axes).apply(ew.LOG)
    others = reduce_sum(where(is_top, 0, shifted.apply(ew.EXP)), axes)
    return (others + (reduce_sum(is_top.cast(shifted.dtype), axes) - 1)).apply(ew.LOG1P)
