"""The gradients of elementwise ops. Where a function has a kink, they are those of PyTorch.

A zero cotangent adds nothing, even where the derivative is infinite or NaN. So an element that is
not used, or that `1 / (1 + exp(-z))` has saturated, spoils no gradient, and composites may compute
both sides of a `Select`. A factor of zero likewise stops an infinite cotangent, such as that of the
root in the distance from a point to itself.
"""

from collections.abc import Callable
from functools import reduce
from math import pi, sqrt
from operator import or_

import numpy as np

from plait.ir.graph import Node
from plait.ops import elementwise as ew
from plait.ops.composites.terms import Term, elementwise, where
from plait.ops.sources import constant_of
from plait.ops.special import ERFC
from plait.ops.views import Broadcast, Reshape
from plait.transforms.autodiff.activity import no_gradient
from plait.transforms.autodiff.sweep import Sweep, pull_back

_Partial = Callable[..., Term]
"""From the output's cotangent `g`, the output `y` and the inputs, to the cotangent of one input."""


def _unless_zero(product: Term, *factors: Term) -> Term:
    """`product`, or 0 where one of its `factors` is 0, even if another is not finite."""
    is_zero = reduce(or_, (x.equals(0) for x in factors))
    if product.composer.open_gradients:  # to which a finite product with 0 is not constant
        is_zero &= product.is_nan()
    return where(is_zero, 0, product)


def times(g: Term, factor: Term) -> Term:
    """A product in which zero times anything is zero."""
    if _is_ordinary(g) or _is_ordinary(factor):
        return g * factor
    return _unless_zero(g * factor, g, factor)


def _is_ordinary(x: Term) -> bool:
    """Whether it is a constant whose elements are all finite, and none zero."""
    value = x.value
    while value.node and isinstance(value.op, Broadcast | Reshape):
        (value,) = value.node.inputs
    array = constant_of(value)
    return array is not None and bool(np.isfinite(array).all() and array.all())


def _root(x: Term) -> Term:
    return x.apply(ew.SQRT)


def _share(g: Term, y: Term, own: Term, other: Term) -> Term:
    """Of a maximum or a minimum. Equal inputs get half each."""
    return where(own.equals(y), where(other.equals(y), g * 0.5, g), 0)


def _of_base(g: Term, y: Term, a: Term, b: Term) -> Term:
    return times(g, b * a ** where(b.equals(0), 1, b - 1))


def _of_exponent(g: Term, y: Term, a: Term, b: Term) -> Term:
    return times(g, y * where(a.equals(0), 1, a).apply(ew.LOG))


def _of_divisor(g: Term, y: Term, a: Term, b: Term) -> Term:
    return -g * ((a - y) / b).apply(ew.ROUND)


def _of_leg(g: Term, y: Term, leg: Term) -> Term:
    return g * (leg / where(y.equals(0), 1, y))


def _same(g: Term, *_: Term) -> Term:
    return g


_KEEP_ZEROS = (ew.NEGATIVE, ew.ADD, ew.SUBTRACT, ew.MULTIPLY, ew.POWER, ew.MAXIMUM, ew.MINIMUM)
"""The ops whose partials give 0 for a zero cotangent by themselves."""

_PARTIALS: dict[ew.Elementwise, tuple[_Partial, ...]] = {
    ew.NEGATIVE: (lambda g, y, x: -g,),
    ew.ABS: (lambda g, y, x: g * x.apply(ew.SIGN),),
    ew.SQRT: (lambda g, y, x: g / (y + y),),
    ew.EXP: (lambda g, y, x: g * y,),
    ew.EXPM1: (lambda g, y, x: g * x.apply(ew.EXP),),
    ew.LOG: (lambda g, y, x: g / x,),
    ew.LOG1P: (lambda g, y, x: g / (x + 1),),
    ew.LOGISTIC: (lambda g, y, x: g * (y * (1 - y)),),
    ew.ERF: (lambda g, y, x: g * ((-x * x).apply(ew.EXP) * (2 / sqrt(pi))),),
    ERFC: (lambda g, y, x: g * ((-x * x).apply(ew.EXP) * (-2 / sqrt(pi))),),
    ew.TANH: (lambda g, y, x: g * ((1 - y) * (1 + y)),),
    ew.SINH: (lambda g, y, x: g * x.apply(ew.COSH),),
    ew.COSH: (lambda g, y, x: g * x.apply(ew.SINH),),
    ew.ASINH: (lambda g, y, x: g / elementwise(ew.HYPOT, x, 1),),
    ew.ACOSH: (lambda g, y, x: g / (_root(x - 1) * _root(x + 1)),),
    ew.ATANH: (lambda g, y, x: g / ((1 - x) * (1 + x)),),
    ew.SIN: (lambda g, y, x: g * x.apply(ew.COS),),
    ew.COS: (lambda g, y, x: -g * x.apply(ew.SIN),),
    ew.TAN: (lambda g, y, x: g * (1 + y * y),),
    ew.ASIN: (lambda g, y, x: g / _root((1 - x) * (1 + x)),),
    ew.ACOS: (lambda g, y, x: -g / _root((1 - x) * (1 + x)),),
    ew.ATAN: (lambda g, y, x: g / (1 + x * x),),
    ew.ADD: (_same, _same),
    ew.SUBTRACT: (_same, lambda g, y, a, b: -g),
    ew.MULTIPLY: (lambda g, y, a, b: times(g, b), lambda g, y, a, b: times(g, a)),
    ew.DIVIDE: (lambda g, y, a, b: g / b, lambda g, y, a, b: -(g / b) * y),
    ew.REMAINDER: (_same, _of_divisor),
    ew.MODULO: (_same, _of_divisor),
    ew.POWER: (_of_base, _of_exponent),
    ew.ATAN2: (
        lambda g, y, a, b: g * (b / (a * a + b * b)),
        lambda g, y, a, b: -g * (a / (a * a + b * b)),
    ),
    ew.HYPOT: (lambda g, y, a, b: _of_leg(g, y, a), lambda g, y, a, b: _of_leg(g, y, b)),
    ew.COPYSIGN: (
        lambda g, y, a, b: where(a.equals(y), g, -g),
        lambda g, y, a, b: g.like(0).broadcast(g.shape),
    ),
    ew.MAXIMUM: (_share, lambda g, y, a, b: _share(g, y, b, a)),
    ew.MINIMUM: (_share, lambda g, y, a, b: _share(g, y, b, a)),
}


def partials_of(op: ew.Elementwise, node: Node) -> tuple[_Partial, ...]:
    if op not in _PARTIALS:
        raise no_gradient(node, f"{op} has none")
    return _PARTIALS[op]


@pull_back.register
def _elementwise(op: ew.Elementwise, sweep: Sweep, node: Node) -> None:
    g, y, inputs = sweep.take(node.output), sweep.term(node.output), sweep.operands(node)
    is_safe = op in _KEEP_ZEROS or _is_ordinary(g) or (op == ew.DIVIDE and _is_ordinary(inputs[1]))
    for value, partial in zip(node.inputs, partials_of(op, node), strict=True):
        if sweep.wants(value):
            part = partial(g, y, *inputs)
            sweep.add(value, part if is_safe else _unless_zero(part, g))


@pull_back.register
def _select(op: ew.Select, sweep: Sweep, node: Node) -> None:
    g, condition = sweep.take(node.output), sweep.term(node.inputs[0])
    for value, chosen in zip(node.inputs[1:], (condition, ~condition), strict=True):
        sweep.add(value, where(chosen, g, 0))


@pull_back.register
def _cast(op: ew.Cast, sweep: Sweep, node: Node) -> None:
    (x,) = node.inputs
    sweep.add(x, sweep.take(node.output).cast(x.dtype))
