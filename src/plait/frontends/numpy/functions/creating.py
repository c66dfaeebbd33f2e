"""Functions that make arrays."""

import math
from functools import partial
from typing import Any

import numpy as np

from plait.errors import CompileError
from plait.frontends.calls.memory_order import inverse
from plait.frontends.numpy import tensors
from plait.frontends.numpy.arrays import Array, assigned
from plait.frontends.numpy.conversion import (
    abstract,
    check,
    dtype_of,
    fixed,
    index,
    is_static,
    length,
    lengths,
    operand,
    require_storable,
    result_type,
    tensor,
)
from plait.frontends.numpy.merging import reshaped_copy
from plait.frontends.numpy.positions import at_least_zero
from plait.frontends.numpy.result_orders import is_fortran, named_order, new_array, order_letter
from plait.frontends.numpy.storages import alias_info
from plait.frontends.numpy.table import Family
from plait.frontends.numpy.tensors import TracedTensor, Untranslated
from plait.frontends.numpy.ufuncs import apply
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, python_type
from plait.ir.sizes import Size, ceil_divide, maximum, minimum
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites import tracer
from plait.ops.composites.tracer import Tracer
from plait.runtime.plan import FailureKind

family = Family("Creation")
scalars = Family("Scalar types", folds=True)

_SCALAR_TYPES = (
    "bool int8 int16 int32 int64 longlong uint8 uint16 uint32 uint64 ulonglong "
    "float16 float32 float64 complex64 complex128"
)


@family("array")
def array(
    trace: Trace,
    object: Abstract,
    dtype: Any = None,
    *,
    copy: Abstract = True,
    order: Abstract = "K",
    ndmin: int = 0,
) -> Array:
    letter, copy = order_letter(order, "K"), fixed(trace, copy)
    is_array = isinstance(object, Array) and dtype_of(dtype, object.dtype) == object.dtype
    if is_array and not copy and _lies_in(object, letter):
        found: Array = object
    elif copy is not None and not copy:
        if is_array:  # its strides may be known only at run time
            raise CompileError("`copy=False` may fail here. Use `copy=None`.")
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    else:
        if dtype is not None and python_type(object) is float:
            require_storable(trace, object, dtype_of(dtype))
        elements = tensor(trace, object, None if dtype is None else dtype_of(dtype))
        is_any = letter == "A" and not copy
        found = new_array(
            elements, named_order("K" if is_any else letter, object, elements.ndim), object
        )
    if is_array and not copy and letter in "CF":
        found = object if found is object else _unless_contiguous(object, found, letter)
        alias_info(trace).orders.note_reshape(object, found)
    missing = fixed(trace, ndmin) - found.ndim
    return found.reshaped((1,) * missing + found.shape) if missing > 0 else found


def _lies_in(x: Array, letter: str) -> bool:
    return letter in "AK" or x.transposed(named_order(letter, x, x.ndim)).is_packed


def _unless_contiguous(x: Array, copied: Array, letter: str) -> Array:
    """With lengths that are known only later, `x` may be contiguous although nothing shows it."""
    order = named_order(letter, x, x.ndim)
    turned = x.transposed(order)
    if not x.trace.budget or all(isinstance(size, int) for size in x.shape):
        return copied
    return reshaped_copy(turned, turned.shape).transposed(inverse(order))


@family("asarray asanyarray")
def asarray(
    trace: Trace, a: Abstract, dtype: Any = None, order: Abstract = None, *, copy: Abstract = None
) -> Array:
    return array(trace, a, dtype, copy=copy, order=order)


@family("ascontiguousarray")
def ascontiguousarray(trace: Trace, a: Abstract, dtype: Any = None) -> Array:
    return array(trace, a, dtype, copy=None, order="C", ndmin=1)


@family("asfortranarray")
def asfortranarray(trace: Trace, a: Abstract, dtype: Any = None) -> Array:
    return array(trace, a, dtype, copy=None, order="F", ndmin=1)


@family("copy .__copy__")
def copy(trace: Trace, a: Abstract, order: Abstract = "K") -> Array:
    return array(trace, a, order=order)


@family(".copy")
def copy_method(trace: Trace, a: Abstract, order: Abstract = "C") -> Abstract:
    return array(trace, a, order=order_letter(order, "C")) if isinstance(a, Array) else a


@family("astype .astype")
def astype(
    trace: Trace, x: Abstract, dtype: Any, order: Abstract = "K", *, copy: Abstract = True
) -> Abstract:
    if isinstance(x, Array):
        letter, copy = order_letter(order, "K"), bool(fixed(trace, copy)) or None
        if letter == "A":
            letter = "F" if is_fortran(x) else "C"
        return array(trace, x, dtype_of(dtype), copy=copy, order=letter)
    return tensor(trace, x).astype(dtype_of(dtype))


def _as_scalar(kind: type, trace: Trace, value: Abstract = 0) -> Abstract:
    if python_type(value) is float:
        require_storable(trace, value, np.dtype(kind))
    return tensor(trace, value, kind)


for _name in _SCALAR_TYPES.split():
    scalars(_name)(partial(_as_scalar, getattr(np, _name)))


@family("full")
def full(
    trace: Trace, shape: Abstract, fill_value: Abstract, dtype: Any = None, order: Abstract = "C"
) -> Array:
    value = tensor(trace, fill_value, None if dtype is None else dtype_of(dtype))
    if (letter := order_letter(order, "C")) in "AK":
        raise ValueError("only 'C' or 'F' order is permitted")
    elements = assigned(value, lengths(trace, shape))
    return new_array(elements, named_order(letter, None, elements.ndim))


@family("full_like")
def full_like(
    trace: Trace,
    a: Abstract,
    fill_value: Abstract,
    dtype: Any = None,
    order: Abstract = "K",
    *,
    shape: Abstract = None,
) -> Array:
    like = a if isinstance(a, Array) else tensor(trace, a)
    value = tensor(trace, fill_value, dtype_of(dtype, like.dtype))
    elements = assigned(value, like.shape if shape is None else lengths(trace, shape))
    if order_letter(order, "K") == "A":
        order = "F" if is_fortran(a) else "C"
    return new_array(elements, named_order(order, a, elements.ndim), a)


def _constant(
    value: int, trace: Trace, shape: Abstract, dtype: Any = None, order: Abstract = "C"
) -> Array:
    return full(trace, shape, value, dtype_of(dtype), order)


def _constant_like(
    value: int,
    trace: Trace,
    a: Abstract,
    dtype: Any = None,
    order: Abstract = "K",
    *,
    shape: Abstract = None,
) -> Array:
    return full_like(trace, a, value, dtype, order, shape=shape)


family("zeros")(partial(_constant, 0))
family("ones")(partial(_constant, 1))
family("empty ndarray")(partial(_constant, 0))
family("zeros_like")(partial(_constant_like, 0))
family("ones_like")(partial(_constant_like, 1))
family("empty_like")(partial(_constant_like, 0))


@family("arange")
def arange(
    trace: Trace,
    start: Abstract = 0,
    stop: Abstract = None,
    step: Abstract = None,
    dtype: Any = None,
) -> TracedTensor:
    dtype = None if dtype is None else dtype_of(dtype)  # first, since times may be given as text
    start, stop = (0, start) if stop is None else (start, stop)
    bounds = (start, stop, 1 if step is None else step)
    kinds = [tensor(trace, bound).dtype for bound in bounds]
    dtype = dtype_of(dtype, np.result_type(np.int64, *kinds))
    if dtype.kind not in "iuf" or any(kind.kind == "c" for kind in kinds):
        raise Untranslated("bools or complex numbers")
    if all(kind.kind in "iu" for kind in kinds):
        first, last, pace = (index(trace, bound) for bound in bounds)
        steps = trace.iota(_whole_count(trace, last - first, pace))
        return TracedTensor(steps * trace.integer(pace) + trace.integer(first)).astype(dtype)
    # As in NumPy, the step is the difference of the first two elements.
    second = tensor(trace, apply(trace, np.add, start, bounds[2]), dtype).real
    initial = tensor(trace, tensor(trace, start), dtype).real
    steps = trace.iota(_float_count(trace, *bounds)).cast(initial.dtype)
    return TracedTensor(initial + steps * (second - initial))


def _whole_count(trace: Trace, span: Size, step: Size) -> Size:
    pace = maximum(step, -step)
    check(trace, pace - 1, FailureKind.ZERO_DIVISION, "division by zero", 0)
    sign = maximum(minimum(step, 1), -1)
    return ceil_divide(at_least_zero(trace, span * sign), pace)


def _float_count(trace: Trace, start: Abstract, stop: Abstract, step: Abstract) -> Size:
    if is_static((start, stop, step)):
        return max(math.ceil((stop - start) / step), 0)
    span = apply(trace, np.subtract, stop, start)
    count = apply(trace, np.divide, span, step).real.cast(DType.FLOAT64).apply(ew.CEIL)
    trace.require(
        tensor(trace, step, bool).real, FailureKind.ZERO_DIVISION, "float division by zero"
    )
    trace.require(count < 2.0**62, FailureKind.VALUE, "arange: cannot compute length")
    return trace.size(tracer.maximum(count, 0).cast(DType.INT64), 0)


@family("linspace")
def linspace(
    trace: Trace,
    start: Abstract,
    stop: Abstract,
    num: Abstract = 50,
    endpoint: Abstract = True,
    retstep: Abstract = False,
    dtype: Any = None,
) -> Abstract:
    operands = [operand(trace, start), operand(trace, stop)]
    exact = result_type([*operands, 1.0])
    first, last = tensors.broadcast_together([tensor(trace, x, exact) for x in operands])
    count, has_end = length(trace, index(trace, num)), bool(fixed(trace, endpoint))
    places = trace.iota(count).along(0, first.ndim + 1)
    span = apply(trace, np.subtract, last, first)
    step = span.map(lambda part: part / maximum(count - has_end, 1))
    found = tensors.planewise(lambda a, d: places.cast(d.dtype) * d + a, first, step)
    if has_end:
        found = tensors.where(places.equals(maximum(count - 1, 1)), last, found)
    if dtype is not None and dtype_of(dtype).kind in "iu":
        found = TracedTensor(found.term.apply(ew.FLOOR))
    found = found.astype(dtype_of(dtype, exact))
    if not fixed(trace, retstep):
        return found
    has_steps = trace.integer(count - has_end) > 0
    return found, tensors.where(has_steps, step, tensor(trace, np.nan, exact))


@family("logspace")
def logspace(
    trace: Trace,
    start: Abstract,
    stop: Abstract,
    num: Abstract = 50,
    endpoint: Abstract = True,
    base: Abstract = 10.0,
) -> TracedTensor:
    if not issubclass(python_type(base), int | float):
        raise Untranslated("an array of bases")
    return apply(trace, np.power, base, linspace(trace, start, stop, num, endpoint))


def _above_diagonal(trace: Trace, rows: Abstract, columns: Abstract, k: Abstract) -> Tracer:
    """For each element of a matrix, how far it is above diagonal `k`."""
    m, n = map(trace.iota, lengths(trace, (rows, rows if columns is None else columns)))
    return n - m.along(0, 2) - trace.integer(index(trace, k))


@family("eye")
def eye(
    trace: Trace, N: Abstract, M: Abstract = None, k: Abstract = 0, dtype: Any = None
) -> TracedTensor:
    return TracedTensor(_above_diagonal(trace, N, M, k).equals(0)).astype(dtype_of(dtype))


@family("identity")
def identity(trace: Trace, n: Abstract, dtype: Any = None) -> TracedTensor:
    return eye(trace, n, dtype=dtype)


@family("tri")
def tri(
    trace: Trace, N: Abstract, M: Abstract = None, k: Abstract = 0, dtype: Any = None
) -> TracedTensor:
    return TracedTensor(_above_diagonal(trace, N, M, k) <= 0).astype(dtype_of(dtype))


def _triangle(is_upper: bool, trace: Trace, m: Abstract, k: Abstract = 0) -> TracedTensor:
    x = tensor(trace, m)
    if x.ndim == 0:
        raise Untranslated("a scalar")
    distance = _above_diagonal(trace, x.shape[max(x.ndim - 2, 0)], x.shape[-1], k)
    return x.map(lambda part: tracer.where(distance >= 0 if is_upper else distance <= 0, part, 0))


family("triu")(partial(_triangle, True))
family("tril")(partial(_triangle, False))


@family("meshgrid")
def meshgrid(trace: Trace, *xi: Abstract, sparse: Abstract = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    lines = (tensor(trace, x).ravel() for x in xi)
    grids = [
        x.map(partial(Tracer.along, axis=a, rank=len(xi))) for x, a in zip(lines, axes, strict=True)
    ]
    return tuple(grids if fixed(trace, sparse) else tensors.broadcast_together(grids))


@family("indices")
def indices(trace: Trace, dimensions: Abstract, dtype: Any = int) -> TracedTensor:
    lines = [
        TracedTensor(trace.iota(size)).astype(dtype_of(dtype))
        for size in lengths(trace, dimensions)
    ]
    return tensors.stack(meshgrid(trace, *lines, indexing="ij"), 0)


@family("fromfunction")
def fromfunction(trace: Trace, function: Abstract, shape: Abstract, *, dtype: Any = float) -> Any:
    lines = [
        TracedTensor(trace.iota(size)).astype(dtype_of(dtype)) for size in lengths(trace, shape)
    ]
    return trace.call(function, abstract(meshgrid(trace, *lines, indexing="ij")))


def _grid(is_sparse: bool, trace: Trace, key: Abstract) -> Any:
    lines = [_line(trace, cut) for cut in (key if isinstance(key, tuple) else [key])]
    dtype = np.result_type(*(line.dtype for line in lines))
    grids = meshgrid(
        trace, *(line.astype(dtype) for line in lines), sparse=is_sparse, indexing="ij"
    )
    if not isinstance(key, tuple):
        return grids[0]
    return grids if is_sparse else tensors.stack(grids, 0)


def _line(trace: Trace, cut: slice) -> Any:
    start = 0 if cut.start is None else cut.start
    if python_type(cut.step) is not complex:
        return arange(trace, start, cut.stop, cut.step)
    if is_static(cut.step):
        return linspace(trace, start, cut.stop, int(abs(cut.step)))
    count = apply(trace, np.absolute, cut.step).real.cast(DType.INT64)
    return linspace(trace, start, cut.stop, trace.size(count))


family("mgrid")(partial(_grid, False))
family("ogrid")(partial(_grid, True))
