"""`scipy.special`. The common functions are ops, which fuse. Other ufuncs run their inner loops."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from plait.frontends.numpy import reals, ufuncs
from plait.frontends.numpy.conversion import axes_of, tensor
from plait.frontends.numpy.derivatives import differentiable
from plait.frontends.numpy.functions.elementwise import call_ufunc
from plait.frontends.numpy.functions.reducing import reduced_shape
from plait.frontends.numpy.positions import holds
from plait.frontends.numpy.result_orders import rule_for
from plait.frontends.numpy.routines.calling import Core, InnerLoop
from plait.frontends.numpy.storages import alias_info
from plait.frontends.numpy.table import Family
from plait.frontends.numpy.tensors import NumpyType, TracedTensor, Untranslated, plane_type
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops import special
from plait.ops.composites.gamma import digamma
from plait.ops.composites.reductions import log_sum_exp, reduce, reduce_sum
from plait.ops.composites.tracer import Tracer, where

scipy = sys.modules["scipy"]  # the program has imported `scipy.special`
fused = Family("`scipy.special`, fused with the work around them", is_routine=True)
like_operand = replace(fused, order=rule_for("cumsum", np.cumsum))
looped = Family("", is_routine=True)

_OF_COUNTS = {"bdtr", "bdtrc", "bdtri", "expn", "kn", "nbdtr", "nbdtrc", "nbdtri", "pdtri", "yn"}
_OF_COUNTS |= {"smirnov", "smirnovi", "sph_harm"}
"""Their loops for floats take the GIL, to warn that they truncate."""
_CYCLES, _RUN = 200, 256
_IS_REENTRANT = np.lib.NumpyVersion(scipy.__version__) >= "1.15.0"
"""Earlier ones have routines that keep state between calls."""


def _log(x: Tracer) -> Tracer:
    return x.apply(ew.LOG)


def _log1p(x: Tracer) -> Tracer:
    return x.apply(ew.LOG1P)


def _exp(x: Tracer) -> Tracer:
    return x.apply(ew.EXP)


def _logit(x: Tracer) -> Tracer:
    """Near a half, the quotient would lose the digits of a small result."""
    twice = 2 * (x - 0.5)
    return where((x < 0.3) | (x > 0.65), _log(x / (1 - x)), _log1p(twice) - _log1p(-twice))


def _times(logarithm: Callable[[Tracer], Tracer], x: Tracer, y: Tracer) -> Tracer:
    is_zero = x.equals(0) & ~y.is_nan()
    if x.composer.open_gradients:  # to which a product with 0 is no constant
        is_zero &= ~reals.is_finite(logarithm(y))
    return where(is_zero, 0, x * logarithm(y))


def _log_expit(x: Tracer) -> Tracer:
    """Each side is the whole smooth function, so its derivatives hold at 0 too."""
    return where(x < 0, x, 0) - _log1p(_exp(where(x < 0, x, -x)))


def _in_double(rule: Callable[[Tracer], Tracer], x: Tracer) -> Tracer:
    return rule(x.cast(DType.FLOAT64)).cast(x.dtype)


_FUSED: dict[str, Callable[..., Tracer]] = {
    "digamma": digamma,
    "erf": lambda x: x.apply(ew.ERF),
    "erfc": lambda x: x.apply(special.ERFC),
    "expit": lambda x: 1 / (1 + _exp(-x)),
    "gammaln": lambda x: where(reals.is_finite(x), x.apply(special.LOG_GAMMA), x),
    "log_expit": _log_expit,
    "logit": _logit,
    "ndtr": partial(_in_double, lambda x: 0.5 * (x * -math.sqrt(0.5)).apply(special.ERFC)),
    "psi": digamma,
    "xlog1py": partial(_times, _log1p),
    "xlogy": partial(_times, _log),
}


def _ignores_errors() -> bool:
    return all(x == "ignore" for kind, x in scipy.special.geterr().items() if kind != "memory")


@differentiable
def _compute(
    name: str, inputs: Sequence[TracedTensor], dtypes: Sequence[NumpyType]
) -> tuple[Any, ...]:
    problem = "`scipy.special.errstate` or `seterr` asks to handle errors"
    alias_info(inputs[0].trace).conditions[_ignores_errors] = problem
    if name in _FUSED and all(dtype.kind == "f" for dtype in dtypes):
        return (_FUSED[name](*(x.real for x in inputs)),)
    cores = list(map(Core, dtypes))
    given, made = cores[: len(inputs)], cores[len(inputs) :]
    if not _IS_REENTRANT or len({plane_type(core.dtype) for core in made}) > 1:
        raise Untranslated("this ufunc")
    if name in _OF_COUNTS and not any(core.dtype.kind == "i" for core in given):
        raise Untranslated("a count that is given as a float")
    loop = InnerLoop("scipy.special", name, given, made)
    return tuple(loop.over(inputs, inputs[0].shape, _CYCLES, _RUN))


for _name in scipy.special.__all__:
    _ufunc = vars(scipy.special).get(_name)
    if isinstance(_ufunc, np.ufunc) and not _ufunc.signature and _ufunc not in ufuncs.UFUNCS:
        ufuncs.EXTENSIONS[_ufunc] = partial(_compute, _name)
        (fused if _name in _FUSED else looped)(f"scipy.special.{_name}")(
            partial(call_ufunc, _ufunc)
        )


def _rows(trace: Trace, a: Abstract, axis: Abstract) -> tuple[Tracer, Tracer, tuple[int, ...]]:
    """The numbers, the largest of each row, and the axes of a row."""
    x = tensor(trace, a)
    if x.dtype not in (np.float32, np.float64, np.int64) or not x.ndim:
        raise Untranslated(f"an array of {x.dtype}, or one with no axes")
    axes, term = axes_of(trace, axis, x.ndim), x.astype(np.result_type(x.dtype, 1.0)).real
    if not all(holds(trace, x.shape[n] - 1) for n in axes):
        raise Untranslated("rows that may be empty")
    return term, reduce(ew.MAXIMUM, term, axes), axes


@replace(fused, order=rule_for("sum", np.sum))(
    "scipy.special.logsumexp", "Not with `b` or `return_sign`."
)
def logsumexp(
    trace: Trace, a: Abstract, axis: Abstract = None, *, keepdims: Abstract = False
) -> Tracer:
    """The largest terms are left out of the sum, which keeps the digits of a result near 0."""
    x, top, axes = _rows(trace, a, axis)
    if trace.open_gradients:  # to which the largest terms are not constants
        return log_sum_exp(x, axes).reshape(reduced_shape(trace, x.shape, axes, keepdims))
    is_top = x.equals(top)
    count = reduce_sum(is_top.cast(x.dtype), axes)
    rest = reduce_sum(where(is_top, 0, _exp(x - where(reals.is_finite(top), top, 0))), axes)
    found = _log1p(rest / count) + _log(count) + top
    return found.reshape(reduced_shape(trace, x.shape, axes, keepdims))


@like_operand("scipy.special.softmax")
def softmax(trace: Trace, x: Abstract, axis: Abstract = None) -> Tracer:
    y, top, axes = _rows(trace, x, axis)
    powers = _exp(y - top)
    return powers / reduce_sum(powers, axes)


@like_operand("scipy.special.log_softmax")
def log_softmax(trace: Trace, x: Abstract, axis: Abstract = None) -> Tracer:
    y, top, axes = _rows(trace, x, axis)
    shifted = y - where(reals.is_finite(top), top, 0)
    return shifted - _log(reduce_sum(_exp(shifted), axes))
