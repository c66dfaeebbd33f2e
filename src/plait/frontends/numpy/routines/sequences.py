"""Windows, geometric progressions, and tests of each element."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from plait.frontends.numpy import tensors
from plait.frontends.numpy.arrays import Array
from plait.frontends.numpy.conversion import fixed, index, is_static, tensor
from plait.frontends.numpy.positions import at_least_zero
from plait.frontends.numpy.result_orders import of_map
from plait.frontends.numpy.table import Family
from plait.frontends.numpy.tensors import TracedTensor, Untranslated
from plait.frontends.traced.errors import evaluated
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, Scalar, python_type
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites.tracer import Tracer, where

family = Family("Windows and other sequences", is_routine=True)


def _cosine(x: Tracer) -> Tracer:
    return (math.pi * x).apply(ew.COS)


_WINDOWS: dict[str, Callable[[Tracer], Tracer]] = {
    "bartlett": lambda x: 1 - abs(x),
    "blackman": lambda x: 0.42 + 0.5 * _cosine(x) + 0.08 * _cosine(2 * x),
    "hamming": lambda x: 0.54 + 0.46 * _cosine(x),
    "hanning": lambda x: 0.5 + 0.5 * _cosine(x),
}
"""Of places that run from -1 to 1."""


def _window(name: str, trace: Trace, M: Abstract) -> Abstract:
    if is_static(M):
        return _known(name, trace, M)
    if not issubclass(python_type(M), int | np.integer):
        raise Untranslated("a length that is no integer")
    count = at_least_zero(trace, index(trace, M))
    last = trace.integer(count - 1).cast(DType.FLOAT64)
    places = (2 * trace.iota(count).cast(DType.FLOAT64) - last) / last
    return where(last > 0, _WINDOWS[name](places), 1)


def _known(name: str, trace: Trace, *args: Abstract, **named: Abstract) -> TracedTensor:
    """NumPy makes it once, as the function compiles."""
    given, values = fixed(trace, args), fixed(trace, tuple(named.values()))
    made = evaluated(getattr(np, name), *given, **dict(zip(named, values, strict=True)))
    return tensors.constant(trace, made)


for _name in _WINDOWS:
    family(_name)(partial(_window, _name))
for _name in ("geomspace", "kaiser"):
    family(_name, "For arguments that are known at compile time.")(partial(_known, _name))


def _of_parts(ndim: int, x: Abstract) -> tuple[int, ...]:
    """Of real numbers, NumPy makes new zeros."""
    return of_map(ndim, x) if isinstance(x, Array) and x.dtype.kind == "c" else tuple(range(ndim))


@replace(family, order=_of_parts)("iscomplex")
def iscomplex(trace: Trace, x: Abstract) -> Tracer:
    z = tensor(trace, x)
    return ~z.imaginary.equals(0) if z.imaginary else trace.constant(False).broadcast(z.shape)


@replace(family, order=of_map)("isreal")
def isreal(trace: Trace, x: Abstract) -> Abstract:
    found = ~iscomplex(trace, x)
    return Scalar(bool, found) if python_type(x) in (bool, int, float, complex) else found
