"""The `math` module: NumPy's functions of a float64, with the errors that Python adds."""

import cmath
import math
import operator
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from plait.frontends.numpy import dialect
from plait.frontends.python import arithmetic
from plait.frontends.python.arithmetic import is_finite
from plait.frontends.python.context import Context
from plait.frontends.python.objects import flag
from plait.frontends.python.prelude import iterables, numbers
from plait.frontends.python.promotion import converted, term_of
from plait.frontends.traced.values import Abstract, Scalar
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops import special
from plait.ops.composites.tracer import Tracer
from plait.runtime.plan import FailureKind

Rule: TypeAlias = Callable[..., Abstract]
_Test: TypeAlias = Callable[..., Tracer]


def _as_term(context: Context, x: Abstract) -> Tracer:
    return term_of(context.trace, context.call(float, x), DType.FLOAT64)


def _function(
    ufunc: np.ufunc | ew.Elementwise, is_outside: _Test | None = None, grows: bool = False
) -> Rule:
    """`is_outside` tests the domain. If it `grows`, it may overflow."""

    def rule(context: Context, *args: Abstract) -> Abstract:
        trace, terms = context.trace, [_as_term(context, x) for x in args]
        if is_outside:
            trace.require(~is_outside(*terms), FailureKind.VALUE, "math domain error")
        if isinstance(ufunc, ew.Elementwise):
            result: Abstract = Scalar(float, terms[0].apply(ufunc))
        else:
            result = dialect.call(trace, ufunc, [Scalar(np.float64, x) for x in terms], {})
        if isinstance(result, tuple):
            return tuple(context.call(int if x.term.dtype.is_integer else float, x) for x in result)
        if grows:
            overflows = ~is_finite(result.term) & is_finite(terms[0])
            trace.require(~overflows, FailureKind.OVERFLOW, "math range error")
        return flag(result.term) if result.term.dtype is DType.BOOL else Scalar(float, result.term)

    return rule


def _to_integer(op: ew.Elementwise | None, context: Context, x: Abstract) -> Abstract:
    if context.call(isinstance, x, (int, np.integer)) is not True:
        term = _as_term(context, x)
        x = Scalar(float, term.apply(op) if op else term)
    return context.call(int, x)


def _log(context: Context, x: Abstract, base: Abstract = None) -> Abstract:
    logs = (_function(np.log, _not_positive)(context, y) for y in (x, base) if y is not None)
    first, *divisor = logs
    return arithmetic.binary(context.trace, operator.truediv, first, *divisor) if divisor else first


def _power(context: Context, x: Abstract, y: Abstract) -> Abstract:
    terms = _as_term(context, x), _as_term(context, y)
    return Scalar(float, arithmetic.float_power(context.trace, *terms, math.pow))


def _ldexp(context: Context, x: Abstract, exponent: Abstract) -> Abstract:
    trace, term = context.trace, _as_term(context, x)
    power = Scalar(np.int64, trace.integer(arithmetic.as_size(trace, exponent)))
    result = dialect.call(trace, np.ldexp, [Scalar(np.float64, term), power], {}).term
    trace.require(is_finite(result) | ~is_finite(term), FailureKind.OVERFLOW, "math range error")
    return Scalar(float, result)


def _of_complex(name: str, context: Context, z: Abstract) -> Abstract:
    trace, z = context.trace, converted(context.trace, context.call(complex, z), complex)
    if name == "phase":
        return context.call(float, context.call(np.angle, z))
    result = converted(trace, context.call(getattr(np, name), z), complex)
    if name != "sqrt":
        # All are made of `exp(x)` and of the sine and the cosine of `y`.
        x, y = z.parts[:: -1 if name in ("sin", "cos", "tan") else 1]
        has_limit = ~is_finite(x) if name in ("tan", "tanh") else x.is_nan()
        has_limit = has_limit | x.equals(-math.inf) if name == "exp" else has_limit
        trace.require(~_is_infinite(y) | has_limit, FailureKind.VALUE, "math domain error")
        overflows = _is_infinite(result.parts[0]) | _is_infinite(result.parts[1])
        is_small = ~(overflows & is_finite(x) & is_finite(y))
        trace.require(is_small, FailureKind.OVERFLOW, "math range error")
    return result


def _not_positive(x: Tracer) -> Tracer:
    return x <= 0


def _is_whole_and_not_positive(x: Tracer) -> Tracer:
    return (x <= 0) & x.apply(ew.FLOOR).equals(x)


def _is_infinite(x: Tracer) -> Tracer:
    return abs(x).equals(math.inf)


def _exceeds_one(x: Tracer) -> Tracer:
    return abs(x) > 1


RULES: dict[object, Rule] = {
    math.sqrt: _function(np.sqrt, lambda x: x < 0),
    math.cbrt: _function(np.cbrt),
    math.exp: _function(np.exp, grows=True),
    math.exp2: _function(np.exp2, grows=True),
    math.expm1: _function(np.expm1, grows=True),
    math.log: _log,
    math.log2: _function(np.log2, _not_positive),
    math.log10: _function(np.log10, _not_positive),
    math.log1p: _function(np.log1p, lambda x: x <= -1),
    math.pow: _power,
    math.sin: _function(np.sin, _is_infinite),
    math.cos: _function(np.cos, _is_infinite),
    math.tan: _function(np.tan, _is_infinite),
    math.asin: _function(np.arcsin, _exceeds_one),
    math.acos: _function(np.arccos, _exceeds_one),
    math.atan: _function(np.arctan),
    math.atan2: _function(np.arctan2),
    math.sinh: _function(np.sinh, grows=True),
    math.cosh: _function(np.cosh, grows=True),
    math.tanh: _function(np.tanh),
    math.asinh: _function(np.arcsinh),
    math.acosh: _function(np.arccosh, lambda x: x < 1),
    math.atanh: _function(np.arctanh, lambda x: abs(x) >= 1),
    math.degrees: _function(np.degrees),
    math.radians: _function(np.radians),
    math.fabs: _function(np.fabs),
    math.copysign: _function(np.copysign),
    math.nextafter: _function(np.nextafter),
    math.fmod: _function(
        np.fmod, lambda x, y: (_is_infinite(x) & y.equals(y)) | (y.equals(0) & x.equals(x))
    ),
    math.modf: _function(np.modf),
    math.frexp: _function(np.frexp),
    math.ldexp: _ldexp,
    math.isnan: _function(np.isnan),
    math.isinf: _function(np.isinf),
    math.isfinite: _function(np.isfinite),
    **{
        getattr(cmath, name): partial(_of_complex, name)
        for name in ("exp", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh", "phase")
    },
    math.floor: partial(_to_integer, ew.FLOOR),
    math.ceil: partial(_to_integer, ew.CEIL),
    math.trunc: partial(_to_integer, None),
    math.erf: _function(ew.ERF),
    math.erfc: _function(special.ERFC),
    math.gamma: _function(special.GAMMA, _is_whole_and_not_positive, grows=True),
    math.lgamma: _function(
        special.LOG_GAMMA, lambda x: _is_whole_and_not_positive(x) & is_finite(x), grows=True
    ),
}

WRITTEN_IN_PYTHON: dict[object, object] = {
    math.prod: iterables.product,
    math.fsum: numbers.exact_total,
    math.gcd: numbers.gcd,
    math.lcm: numbers.lcm,
    math.isqrt: numbers.isqrt,
    math.factorial: numbers.perm,
    math.perm: numbers.perm,
    math.comb: numbers.comb,
    math.isclose: numbers.is_close,
    math.hypot: numbers.hypot,
    math.remainder: numbers.remainder,
    math.dist: numbers.dist,
}
