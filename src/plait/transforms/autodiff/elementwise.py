"""The derivatives of elementwise ops. Where a function has a kink, they are those of PyTorch.

The Jacobian of such an op is diagonal, so one table of partials serves both modes.
"""

from collections.abc import Callable, Collection
from functools import reduce
from math import pi, sqrt
from operator import or_

from plait.ir.graph import Node, Value
from plait.ops import elementwise as ew
from plait.ops.composites.gamma import digamma
from plait.ops.composites.tracer import Tracer, elementwise, where
from plait.ops.sources import Constant
from plait.ops.special import ERFC, GAMMA, LOG_GAMMA
from plait.ops.views import View
from plait.transforms.autodiff.activity import no_gradient
from plait.transforms.autodiff.masks import Cotangent, both
from plait.transforms.autodiff.roots import is_sum_of_squares
from plait.transforms.autodiff.sweep import Sweep, pull_back
from plait.transforms.constants import uniform

_Partial = Callable[..., Tracer]
"""`(g, output, *inputs)` gives `g` times the derivative of the output by one input."""


def _root(x: Tracer) -> Tracer:
    return x.apply(ew.SQRT)


def _of_root(g: Tracer, y: Tracer, x: Tracer) -> Tracer:
    return g * (_over_norm(y) * 0.5) if is_sum_of_squares(x.value) else g / (y + y)


def _over_norm(y: Tracer) -> Tracer:
    """`1 / y`, but 0 at a norm's kink. There its own slope is NaN, as the next derivative is."""
    return where(y.equals(0), _root(y), 1 / y)


def _share(g: Tracer, y: Tracer, own: Tracer, other: Tracer) -> Tracer:
    """Of a maximum or a minimum. Equal inputs get half each."""
    return where(other.equals(y), g * 0.5, g)


def _of_base(g: Tracer, y: Tracer, a: Tracer, b: Tracer) -> Tracer:
    return g * (b * a ** where(b.equals(0), 1, b - 1))


def _of_exponent(g: Tracer, y: Tracer, a: Tracer, b: Tracer) -> Tracer:
    return g * (y * where(a.equals(0), 1, a).apply(ew.LOG))


def _of_divisor(g: Tracer, y: Tracer, a: Tracer, b: Tracer) -> Tracer:
    return -g * ((a - y) / b).apply(ew.ROUND)


def _of_leg(g: Tracer, y: Tracer, leg: Tracer) -> Tracer:
    return g * where(y.equals(0), _root(y), leg / y)


def _same(g: Tracer, *_: Tracer) -> Tracer:
    return g


PARTIALS: dict[ew.Elementwise, tuple[_Partial, ...]] = {
    ew.NEGATIVE: (lambda g, y, x: -g,),
    ew.ABS: (lambda g, y, x: g * x.apply(ew.SIGN),),
    ew.SQRT: (_of_root,),
    ew.EXP: (lambda g, y, x: g * y,),
    ew.EXPM1: (lambda g, y, x: g * x.apply(ew.EXP),),
    ew.LOG: (lambda g, y, x: g / x,),
    ew.LOG1P: (lambda g, y, x: g / (x + 1),),
    ew.LOGISTIC: (lambda g, y, x: g * (y * (1 - y)),),
    ew.ERF: (lambda g, y, x: g * ((-x * x).apply(ew.EXP) * (2 / sqrt(pi))),),
    ERFC: (lambda g, y, x: g * ((-x * x).apply(ew.EXP) * (-2 / sqrt(pi))),),
    GAMMA: (lambda g, y, x: g * (y * digamma(x)),),
    LOG_GAMMA: (lambda g, y, x: g * digamma(x),),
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
    ew.MULTIPLY: (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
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

_LINEAR = (ew.NEGATIVE, ew.ADD, ew.SUBTRACT)
_EXPONENTIAL = (ew.EXP, ew.EXPM1, ew.COSH, ew.SINH)


def partials_of(op: ew.Elementwise, node: Node) -> tuple[_Partial, ...]:
    if op not in PARTIALS:
        raise no_gradient(node, f"{op} has no derivative")
    return PARTIALS[op]


def gate(op: ew.Elementwise, place: int, y: Tracer, *inputs: Tracer) -> Tracer | None:
    """The elements of the output that depend on input number `place`. None stands for all."""
    own, other = inputs[place], inputs[place - 1]
    if op in (ew.MAXIMUM, ew.MINIMUM):
        return own.equals(y)
    if op == ew.MULTIPLY and _is_weighting(other.value):
        return ~other.equals(0)
    return None


def saturated(op: ew.Elementwise, place: int, y: Tracer, *inputs: Tracer) -> Tracer | None:
    """Where a quotient such as `1 / (1 + exp(z))` is flat, though its divisor has overflowed."""
    found = _exponentials(inputs[1].value) if op == ew.DIVIDE and place == 1 else []
    overflows = [abs(Tracer(y.composer, x)).equals(float("inf")) for x in found]
    return reduce(or_, overflows) & y.equals(0) if overflows else None


def _is_weighting(value: Value) -> bool:
    """Whether it is an array of flags, or of constants, whose zeros leave elements out."""
    while value.node and isinstance(value.op, View | ew.Cast):
        (value,) = value.node.inputs
    if isinstance(value.op, Constant):
        return not value.op.array.all()
    return value.dtype.kind == "b"


def _exponentials(value: Value, depth: int = 4) -> list[Value]:
    """Those of which it is a sum or a product."""
    op, inputs = value.op, value.node.inputs if value.node and depth else ()
    if op in _EXPONENTIAL or (op == ew.POWER and inputs and uniform(inputs[0]) is not None):
        return [value]
    is_polynomial = op in (*_LINEAR, ew.MULTIPLY) or isinstance(op, ew.Cast)
    return [y for x in inputs for y in _exponentials(x, depth - 1)] if is_polynomial else []


def _is_data(value: Value, active: Collection[Value]) -> bool:
    """Whether it is an array that is not differentiated, and no mere scalar."""
    source = value
    while source.node and isinstance(source.op, View):
        (source,) = source.node.inputs
    return value not in active and not isinstance(source.op, Constant) and source.type.elements != 1


@pull_back.register
def _elementwise(op: ew.Elementwise, sweep: Sweep, node: Node) -> None:
    g, y, inputs = sweep.pop(node.output), sweep.term(node.output), sweep.operands(node)
    used, task = g.used(), sweep.task
    for place, partial in enumerate(partials_of(op, node)):
        if not sweep.wants(value := node.inputs[place]):
            continue
        if partial is _same:
            sweep.push(value, g)
            continue
        part, passes = partial(g.term, y, *inputs), gate(op, place, y, *inputs)
        is_clean = op in _LINEAR and (g.is_clean or g.is_stored)
        other = inputs[place - 1]
        if op == ew.MULTIPLY and not task.is_nested and _is_data(other.value, task.active):
            passes, is_clean = ~other.equals(0), used is None
        if flat := saturated(op, place, y, *inputs):
            passes = ~(flat & part.equals(0))  # an infinite cotangent still gives NaN
        sweep.push(value, Cotangent(part, both(used, passes), is_clean=is_clean))


@pull_back.register
def _select(op: ew.Select, sweep: Sweep, node: Node) -> None:
    g, condition = sweep.pop(node.output), sweep.term(node.inputs[0])
    used = g.used()
    for value, chosen in zip(node.inputs[1:], (condition, ~condition), strict=True):
        sweep.push(value, Cotangent(g.term, both(used, chosen)))


@pull_back.register
def _cast(op: ew.Cast, sweep: Sweep, node: Node) -> None:
    g, (x,) = sweep.pop(node.output), node.inputs
    sweep.push(x, Cotangent(g.term.cast(x.dtype), g.used(), is_clean=g.is_clean or g.is_stored))
