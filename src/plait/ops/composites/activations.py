"""Activation functions. None overflows where its result is finite, and all keep NaN."""

import math
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Concatenate, ParamSpec

from plait.ir.graph import Value
from plait.ops import elementwise as ew
from plait.ops.composites.reductions import add_up, reduce
from plait.ops.composites.terms import Operand, Term, clip, maximum, where
from plait.ops.reductions import Reduce
from plait.ops.views import Broadcast

_Rest = ParamSpec("_Rest")


def widening(
    function: Callable[Concatenate[Term, _Rest], Term],
) -> Callable[Concatenate[Term, _Rest], Term]:
    """Compute in float32 where the first argument is float16, and round once."""

    @wraps(function)
    def widened(x: Term, /, *args: _Rest.args, **kwargs: _Rest.kwargs) -> Term:
        return function(x.widened(), *args, **kwargs).cast(x.dtype)

    return widened


def relu(x: Term) -> Term:
    return maximum(x, 0)


def leaky_relu(x: Term, slope: Operand) -> Term:
    return where(x < 0, x * slope, x)


@widening
def elu(x: Term, alpha: float, scale: float = 1) -> Term:
    return where(x < 0, alpha * x.apply(ew.EXPM1), x) * scale


@widening
def celu(x: Term, alpha: float) -> Term:
    return where(x < 0, alpha * (x / alpha).apply(ew.EXPM1), x)


@widening
def hard_sigmoid(x: Term, alpha: float, beta: float) -> Term:
    return clip(x * alpha + beta, 0, 1)


@widening
def hard_swish(x: Term) -> Term:
    return x * hard_sigmoid(x, 1 / 6, 0.5)


@widening
def swish(x: Term, alpha: float) -> Term:
    return x * (x * alpha).apply(ew.LOGISTIC)


@widening
def softplus(x: Term) -> Term:
    """It has no `abs` or `maximum`, whose kinks would spoil its second derivative at 0."""
    return where(x > 0, x, 0) + where(x > 0, -x, x).apply(ew.EXP).apply(ew.LOG1P)


@widening
def softsign(x: Term) -> Term:
    return x / (1 + abs(x))


@widening
def mish(x: Term) -> Term:
    return x * softplus(x).apply(ew.TANH)


@widening
def gelu(x: Term) -> Term:
    return 0.5 * x * (1 + (x * math.sqrt(0.5)).apply(ew.ERF))


@widening
def gelu_by_tanh(x: Term) -> Term:
    inner = math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))
    return 0.5 * x * (1 + inner.apply(ew.TANH))


@widening
def softmax(x: Term, axes: Iterable[int]) -> Term:
    axes = tuple(axes)
    powers = (x - reduce(ew.MAXIMUM, x, axes)).apply(ew.EXP)
    return powers * (1 / add_up(powers, axes))


@widening
def log_softmax(x: Term, axes: Iterable[int]) -> Term:
    axes = tuple(axes)
    shifted = x - reduce(ew.MAXIMUM, x, axes)
    return shifted - _log_sum_shifted(shifted, axes)


def log(x: Term) -> Term:
    """Where `x` is `sum(exp(y - max(y)))`, it is as exact as in `log_softmax`."""
    total = x.value.node
    if total and isinstance(total.op, Reduce) and total.op.combiner == ew.ADD:
        power = total.inputs[0].node
        if power and power.op == ew.EXP and _is_shifted(power.inputs[0], total.op.axes):
            return _log_sum_shifted(Term(x.composer, power.inputs[0]), total.op.axes)
    return x.apply(ew.LOG)


def _is_shifted(x: Value, axes: tuple[int, ...]) -> bool:
    """Whether it is some tensor less its maximum along `axes`."""
    if not (x.node and x.op == ew.SUBTRACT):
        return False
    values, spread = x.node.inputs
    top = spread.node.inputs[0].node if spread.node and isinstance(spread.op, Broadcast) else None
    return top is not None and top.op == Reduce(ew.MAXIMUM, axes) and top.inputs == (values,)


@widening
def _log_sum_shifted(shifted: Term, axes: Iterable[int]) -> Term:
    """`log(sum(exp(shifted)))`, where the largest element is 0.

    Its 1 is kept out of the sum, where it would round the small terms away.
    """
    axes, is_top = tuple(axes), shifted.equals(0)
    if shifted.composer.open_gradients:  # to which the largest elements are not constants
        return add_up(shifted.apply(ew.EXP), axes).apply(ew.LOG)
    others = add_up(where(is_top, 0, shifted.apply(ew.EXP)), axes)
    return (others + (add_up(is_top.cast(shifted.dtype), axes) - 1)).apply(ew.LOG1P)
