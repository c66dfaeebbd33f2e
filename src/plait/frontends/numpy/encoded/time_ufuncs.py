"""The loops of ufuncs for times, as formulas on ticks that are already in one unit."""

import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from plait.frontends.numpy.encoded.units import NAT, is_nat
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites import tracer
from plait.ops.composites.tracer import Tracer, elementwise, where


def _unless_nat(op: Callable[[Tracer, Tracer], Tracer], a: Tracer, b: Tracer) -> Tracer:
    return where(is_nat(a) | is_nat(b), NAT, op(a, b))


def _compared(op: Callable[[Tracer, Tracer], Tracer], a: Tracer, b: Tracer) -> Tracer:
    return op(a, b) & ~(is_nat(a) | is_nat(b))


def from_float(x: Tracer) -> Tracer:
    """What no int64 holds is NaT."""
    x = x.cast(DType.FLOAT64)
    fits = abs(x) < 2.0**63
    return where(fits, where(fits, x, 0.0).cast(DType.INT64), NAT)


def _product(span: Tracer, factor: Tracer) -> Tracer:
    is_float = factor.dtype.is_float
    found = from_float(span.cast(factor.dtype) * factor) if is_float else span * factor
    return where(is_nat(span), span, found)


def _quotient(span: Tracer, divisor: Tracer) -> Tracer:
    """It rounds toward zero, for `//` too."""
    if divisor.dtype.is_float:
        return where(is_nat(span), span, from_float(span.cast(divisor.dtype) / divisor))
    return _divided(ew.DIVIDE, NAT, is_nat(span) | divisor.equals(0), span, divisor)


def _divided(op: ew.Elementwise, otherwise: int, is_bad: Tracer, a: Tracer, b: Tracer) -> Tracer:
    return where(is_bad, otherwise, elementwise(op, a, where(is_bad, 1, b)))


def _of_spans(op: ew.Elementwise, otherwise: int, a: Tracer, b: Tracer) -> Tracer:
    return _divided(op, otherwise, is_nat(a) | is_nat(b) | b.equals(0), a, b)


def _ratio(a: Tracer, b: Tracer) -> Tracer:
    return where(is_nat(a) | is_nat(b), np.nan, a.cast(DType.FLOAT64) / b.cast(DType.FLOAT64))


_whole_ratio = partial(_of_spans, ew.FLOOR_DIVIDE, 0)
_remainder = partial(_of_spans, ew.MODULO, NAT)

LOOPS: dict[tuple[np.ufunc, str], Callable[..., Tracer | tuple[Tracer, Tracer]]] = {
    (np.add, "tt"): partial(_unless_nat, operator.add),
    (np.subtract, "tt"): partial(_unless_nat, operator.sub),
    (np.multiply, "tn"): _product,
    (np.multiply, "nt"): lambda a, b: _product(b, a),
    (np.divide, "tn"): _quotient,
    (np.divide, "tt"): _ratio,
    (np.floor_divide, "tn"): _quotient,
    (np.floor_divide, "tt"): _whole_ratio,
    (np.remainder, "tt"): _remainder,
    (np.divmod, "tt"): lambda a, b: (_whole_ratio(a, b), _remainder(a, b)),
    (np.negative, "t"): lambda a: where(is_nat(a), a, -a),
    (np.positive, "t"): lambda a: a,
    (np.absolute, "t"): lambda a: where(is_nat(a), a, abs(a)),
    (np.equal, "tt"): partial(_compared, Tracer.equals),
    (np.not_equal, "tt"): lambda a, b: ~_compared(Tracer.equals, a, b),
    (np.less, "tt"): partial(_compared, operator.lt),
    (np.less_equal, "tt"): partial(_compared, operator.le),
    (np.greater, "tt"): partial(_compared, operator.gt),
    (np.greater_equal, "tt"): partial(_compared, operator.ge),
    (np.minimum, "tt"): tracer.minimum,
    (np.maximum, "tt"): partial(_unless_nat, tracer.maximum),
    (np.fmin, "tt"): lambda a, b: tracer.minimum(a - 1, b - 1) + 1,
    (np.fmax, "tt"): tracer.maximum,
    (np.isnat, "t"): is_nat,
    (np.isnan, "t"): is_nat,
    (np.isfinite, "t"): lambda a: ~is_nat(a),
}
"""By the ufunc, and a letter for each operand: `t` for a time and `n` for a number."""
