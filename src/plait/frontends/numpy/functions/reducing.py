"""Reductions and scans."""

from functools import partial
from typing import Any

import numpy as np

from plait.frontends.numpy import reals, tensors
from plait.frontends.numpy.conversion import axes_of, axis_of, check, dtype_of, fixed, tensor
from plait.frontends.numpy.functions.elementwise import isclose, methods
from plait.frontends.numpy.positions import holds
from plait.frontends.numpy.table import Family, written
from plait.frontends.numpy.tensors import NumpyType, TracedTensor, Untranslated
from plait.frontends.numpy.ufuncs import LOGICAL, apply
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, Scalar
from plait.ir.sizes import Size, minimum, product
from plait.ir.types import Shape
from plait.ops import elementwise as ew
from plait.ops.composites import reductions, shaping, tracer
from plait.ops.composites.loops import Iteration, LoopOutputs, loop
from plait.runtime.plan import FailureKind

family = Family("Reductions", folds=True)

_IN_ANY_ORDER = (ew.ADD, ew.MULTIPLY, ew.MAXIMUM, ew.MINIMUM)


def reduced_shape(trace: Trace, shape: Shape, axes: tuple[int, ...], keepdims: Abstract) -> Shape:
    if fixed(trace, keepdims):
        return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def as_last_axis(x: TracedTensor, axes: tuple[int, ...]) -> TracedTensor:
    others = [axis for axis in range(x.ndim) if axis not in axes]
    count = product(x.shape[axis] for axis in axes)
    return x.transpose([*others, *sorted(axes)]).reshape([*(x.shape[a] for a in others), count])


def require_elements(trace: Trace, count: Size, problem: str) -> None:
    if count == 0:
        raise ValueError(problem)
    if not holds(trace, count - 1):
        check(trace, count - 1, FailureKind.VALUE, problem, 0)


def _accumulator(ufunc: np.ufunc, x: TracedTensor, dtype: Any, out: Abstract) -> NumpyType:
    dtype = out.dtype if dtype is None and out is not None else dtype
    if dtype is not None:
        return dtype_of(dtype)
    try:
        return ufunc.resolve_dtypes((None, x.dtype, None), reduction=True)[0]
    except TypeError as error:
        raise TypeError(str(error)) from None


def _primitive(ufunc: np.ufunc, x: TracedTensor) -> ew.Elementwise | None:
    is_planar = x.imaginary is None or ufunc in (np.add, np.subtract)
    return reals.primitive(ufunc, x.real.dtype) if is_planar and ufunc is not np.power else None


def _running(trace: Trace, ufunc: np.ufunc, x: TracedTensor, axis: int) -> TracedTensor:
    if op := _primitive(ufunc, x):
        return x.map(lambda part: reductions.scan(op, part, axis))
    if not holds(trace, x.shape[axis] - 2):
        if trace.assumptions.is_run_time(x.shape[axis]):
            raise Untranslated("an axis whose length depends on the data")
        return x if trace.fixed(x.shape[axis]) < 2 else _running(trace, ufunc, x, axis)

    def item(position: Size) -> TracedTensor:
        return x.map(lambda part: shaping.pick(part, axis, position))

    def step(iteration: Iteration) -> LoopOutputs:
        pair = TracedTensor(*iteration.carried), item(iteration.position + 1)
        planes = apply(trace, ufunc, *pair).planes
        return LoopOutputs(planes, planes)

    if ufunc is np.power and x.dtype.kind == "i":
        raise Untranslated("integers")
    _, rest = loop(trace, x.shape[axis] - 1, item(0).planes, step)
    later = TracedTensor(*rest).map(lambda part: shaping.move_axis(part, 0, axis))
    return tensors.concatenate([x.narrow(axis, 0, 1), later], axis)


def _combined(
    trace: Trace, ufunc: np.ufunc, x: TracedTensor, axes: tuple[int, ...], start: Any
) -> TracedTensor:
    """With the axes kept. `start` is a tensor with no axes, or None."""
    shape = reduced_shape(trace, x.shape, axes, True)
    op = _primitive(ufunc, x)
    if op in _IN_ANY_ORDER:
        x = x.map(lambda part: reductions.reduce(op, part, axes))
        return x if start is None else apply(trace, ufunc, start, x)
    rows = as_last_axis(x, axes)
    last = rows.ndim - 1
    if start is not None:
        rows = tensors.concatenate([start.broadcast((*rows.shape[:-1], 1)), rows], last)
    return _running(trace, ufunc, rows, last).narrow(last, rows.shape[-1] - 1, 1).reshape(shape)


@methods("ufunc.reduce")
def reduce(
    trace: Trace,
    ufunc: np.ufunc,
    array: Abstract,
    axis: Abstract = 0,
    dtype: Any = None,
    out: Abstract = None,
    keepdims: Abstract = False,
    initial: Abstract = None,
    where: Abstract = True,
) -> Any:
    x = tensor(trace, array, bool if ufunc in LOGICAL else None)
    x = x.astype(_accumulator(ufunc, x, dtype, out))
    axes = () if x.ndim == 0 and axis in (0, -1) else axes_of(trace, axis, x.ndim)
    neutral = initial if ufunc.identity is None else np.array(ufunc.identity).astype(x.dtype)
    if where is not True:
        if neutral is None or _primitive(ufunc, x) not in _IN_ANY_ORDER:
            raise Untranslated("`where`")
        mask = tensor(trace, where, bool).real.broadcast(x.shape)
        x = tensors.where(mask, x, tensor(trace, neutral, x.dtype))
    if neutral is None:
        problem = f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
        for axis in axes:
            require_elements(trace, x.shape[axis], problem)
    if initial is None and _primitive(ufunc, x) not in _IN_ANY_ORDER:
        initial = neutral
    start = None if initial is None else tensor(trace, initial, x.dtype)
    result = _combined(trace, ufunc, x, axes, start)
    result = result.reshape(reduced_shape(trace, x.shape, axes, keepdims))
    return result if out is None else written(out, result, "unsafe")


@methods("ufunc.accumulate")
def accumulate(
    trace: Trace,
    ufunc: np.ufunc,
    array: Abstract,
    axis: Abstract = 0,
    dtype: Any = None,
    out: Abstract = None,
) -> Any:
    x = tensor(trace, array, bool if ufunc in LOGICAL else None)
    x = x.astype(_accumulator(ufunc, x, dtype, out))
    result = _running(trace, ufunc, x, axis_of(trace, axis, x.ndim))
    return result if out is None else written(out, result, "unsafe")


def _total(
    ufunc: np.ufunc,
    trace: Trace,
    a: Abstract,
    axis: Abstract = None,
    dtype: Any = None,
    out: Abstract = None,
    keepdims: Abstract = False,
    initial: Abstract = None,
    where: Abstract = True,
) -> Any:
    return reduce(trace, ufunc, a, axis, dtype, out, keepdims, initial, where)


def _extreme(
    ufunc: np.ufunc,
    trace: Trace,
    a: Abstract,
    axis: Abstract = None,
    out: Abstract = None,
    keepdims: Abstract = False,
    initial: Abstract = None,
    where: Abstract = True,
) -> Any:
    return reduce(trace, ufunc, a, axis, None, out, keepdims, initial, where)


def _cumulative(
    ufunc: np.ufunc, trace: Trace, a: Abstract, axis: Abstract = None, dtype: Any = None
) -> Any:
    x = tensor(trace, a)
    x = x.ravel() if axis is None or not x.ndim else x
    return accumulate(trace, ufunc, x, 0 if axis is None else axis, dtype)


total = family("sum .sum")(partial(_total, np.add))
family("prod .prod")(partial(_total, np.multiply))
largest = family("max amax .max")(partial(_extreme, np.maximum))
smallest = family("min amin .min")(partial(_extreme, np.minimum))
family("any .any")(partial(_extreme, np.logical_or))
everywhere = family("all .all")(partial(_extreme, np.logical_and))
family("cumsum .cumsum")(partial(_cumulative, np.add))
family("cumprod .cumprod")(partial(_cumulative, np.multiply))


def without_nan(trace: Trace, a: Abstract, fill: float) -> TracedTensor:
    x = tensor(trace, a)
    if x.dtype.kind not in "fc":
        return x
    return tensors.where(apply(trace, np.isnan, x).real, tensor(trace, fill, x.dtype), x)


def _nan_total(
    ufunc: np.ufunc,
    trace: Trace,
    a: Abstract,
    axis: Abstract = None,
    dtype: Any = None,
    *,
    keepdims: Abstract = False,
) -> Any:
    return reduce(trace, ufunc, without_nan(trace, a, ufunc.identity), axis, dtype, None, keepdims)


def _nan_extreme(
    ufunc: np.ufunc, trace: Trace, a: Abstract, axis: Abstract = None, *, keepdims: Abstract = False
) -> Any:
    x = TracedTensor(tensor(trace, a).term)
    filled = without_nan(trace, x, -np.inf if ufunc is np.maximum else np.inf)
    found = reduce(trace, ufunc, filled, axis, keepdims=keepdims)
    if x.dtype.kind != "f":
        return found
    is_void = everywhere(trace, TracedTensor(x.real.is_nan()), axis, keepdims=keepdims)
    return tracer.where(is_void.real, np.nan, found.real)


nansum = family("nansum")(partial(_nan_total, np.add))
family("nanprod")(partial(_nan_total, np.multiply))
family("nanmax")(partial(_nan_extreme, np.maximum))
family("nanmin")(partial(_nan_extreme, np.minimum))


def _locate(
    op: ew.Elementwise,
    trace: Trace,
    a: Abstract,
    axis: Abstract = None,
    *,
    keepdims: Abstract = False,
) -> Any:
    x = tensor(trace, a)
    axes = axes_of(trace, axis, x.ndim)
    rows, along = (x.ravel(), 0) if axis is None else (x, axes[0])
    require_elements(trace, rows.shape[along], f"attempt to get the {op} of an empty sequence")
    found = reductions.arg_reduce(op, rows.term, along)
    return found.reshape(reduced_shape(trace, x.shape, axes, keepdims))


family("argmax .argmax")(partial(_locate, ew.MAXIMUM))
family("argmin .argmin")(partial(_locate, ew.MINIMUM))


@family("ptp")
def ptp(
    trace: Trace, a: Abstract, axis: Abstract = None, *, keepdims: Abstract = False
) -> TracedTensor:
    ends = (end(trace, a, axis, keepdims=keepdims) for end in (largest, smallest))
    return apply(trace, np.subtract, *ends)


@family("count_nonzero")
def count_nonzero(
    trace: Trace, a: Abstract, axis: Abstract = None, *, keepdims: Abstract = False
) -> Any:
    return total(trace, tensor(trace, a, bool), axis, keepdims=keepdims)


@family("allclose")
def allclose(trace: Trace, a: Abstract, b: Abstract, *args: Abstract, **kwargs: Abstract) -> Any:
    return Scalar(bool, everywhere(trace, isclose(trace, a, b, *args, **kwargs)).real)


@family("array_equal")
def array_equal(trace: Trace, a1: Abstract, a2: Abstract) -> Any:
    x, y = tensor(trace, a1), tensor(trace, a2)
    if x.ndim != y.ndim:
        return False
    agree = trace.constant(True)
    for axis, (m, n) in enumerate(zip(x.shape, y.shape, strict=True)):
        if m != n:
            agree = agree & trace.integer(m).equals(trace.integer(n))
            x, y = (z.narrow(axis, 0, minimum(m, n)) for z in (x, y))
    return Scalar(bool, agree & everywhere(trace, apply(trace, np.equal, x, y)).real)
