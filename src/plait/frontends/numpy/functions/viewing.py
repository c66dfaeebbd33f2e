"""Functions that give views, which alias their argument."""

from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from plait.errors import CompileError
from plait.frontends.numpy import tensors
from plait.frontends.numpy.arrays import Array
from plait.frontends.numpy.conversion import (
    abstract,
    array,
    axes_of,
    axis_of,
    check,
    dtype_of,
    fixed,
    index,
    indices,
    lengths,
    scalar,
    tensor,
)
from plait.frontends.numpy.indexing import get_item
from plait.frontends.numpy.layouts import Layout
from plait.frontends.numpy.merging import reshaped_copy, snapshot
from plait.frontends.numpy.positions import at_least_zero
from plait.frontends.numpy.result_orders import is_fortran, named_order, new_array, order_letter
from plait.frontends.numpy.storages import alias_info
from plait.frontends.numpy.table import Family
from plait.frontends.numpy.tensors import TracedTensor
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, python_type
from plait.ir.sizes import LARGEST, Size, maximum, minimum, product
from plait.ir.types import Shape
from plait.ops.composites import shaping
from plait.ops.composites.broadcasting import broadcast_shapes
from plait.runtime.plan import FailureKind

family = Family("Views")


def _unpacked(args: tuple[Abstract, ...]) -> Abstract:
    """A method takes its integers one by one, or as one sequence."""
    return args[0] if len(args) == 1 else args


def _as_read(x: Array, order: Abstract) -> Array:
    """A view whose elements, in C order, are those of `x` in this order."""
    if (letter := order_letter(order, "C")) in "AK":
        alias_info(x.trace).orders.note_reading(x, letter)
    return x.transposed(x.order if letter == "K" else named_order(letter, x, x.ndim))


def _completed(trace: Trace, sizes: Shape, total: Size) -> Shape:
    """Where only the running program knows which size is negative, that one takes the rest."""
    assumptions = trace.assumptions
    unsure = [assumptions.is_run_time(size) and not assumptions.is_known(size) for size in sizes]
    if -1 in sizes or not any(unsure):
        return sizes
    pairs = list(zip(sizes, unsure, strict=True))
    is_open = [-maximum(minimum(size, 0), -1) if may_be else 0 for size, may_be in pairs]
    given = [maximum(size, 0) if may_be else size for size, may_be in pairs]
    known = product(size + flag for size, flag in zip(given, is_open, strict=True))
    count = sum(is_open)
    check(trace, 1 - count, FailureKind.VALUE, "only one length may be negative, not {}", count)
    check(trace, known - count, FailureKind.VALUE, "no length follows from {} by 0", total)
    return tuple(
        trace.bounded(trace.integer(size + flag * (total // known)), 0, LARGEST) if may_be else size
        for size, flag, may_be in zip(given, is_open, unsure, strict=True)
    )


@family("reshape")
def reshape(trace: Trace, a: Abstract, shape: Abstract, order: str = "C") -> Array:
    x, sizes = array(trace, a), indices(trace, shape)
    if (letter := order_letter(order, "C")) == "K":
        raise ValueError("order 'K' is not permitted for reshaping")
    if letter == "A":
        alias_info(trace).orders.note_reading(x, letter)
    if letter == "F" or (letter == "A" and is_fortran(x)):
        return transpose(trace, reshape(trace, transpose(trace, x), sizes[::-1]))
    like = trace.constant(False).broadcast(x.shape)
    sizes = shaping.reshape(like, _completed(trace, sizes, x.size)).shape
    view = x.reshaped_view(sizes) or _settled(trace, x, sizes).reshaped_view(sizes)
    return by_order(x, view or reshaped_copy(x, sizes))


def _settled(trace: Trace, x: Array, shape: Shape) -> Array:
    """Guards on the equalities that would make a reshape a view. Gives `x` with its lengths of 1.

    Two lengths that are found equal get one symbol in the next pass.
    """
    assumptions, old, strides = trace.assumptions, x.shape, x.planes[0].layout.strides

    def are_equal(a: Size, b: Size) -> bool:
        is_open = trace.budget is not None and not assumptions.is_run_time(a, b)
        return a == b or (is_open and assumptions.decide_equal(a, b))

    for n in range(1, len(old)):
        are_equal(strides[n - 1], strides[n] * old[n])
        for m in range(1, len(shape)):
            are_equal(product(old[:n]), product(shape[:m]))
    lengths = tuple(1 if are_equal(size, 1) else size for size in old)
    steps = tuple(1 if assumptions.are_equal(step, 1) else step for step in strides)
    starts, ones = (0,) * x.ndim, (1,) * x.ndim
    return x.view(lambda layout: replace(layout.sliced(starts, lengths, ones), strides=steps))


def by_order(source: Array, result: Array) -> Array:
    """A result that is a view or a copy, as the memory order of its source decides."""
    if sum(size != 1 for size in source.shape) > 1 or len(source.planes[0].storage.shape) > 1:
        alias_info(source.trace).orders.note_reshape(source, result)
    return result


@family(".reshape")
def reshape_method(trace: Trace, a: Abstract, *shape: Abstract, order: str = "C") -> Array:
    return reshape(trace, a, _unpacked(shape), order)


@family("ravel .ravel")
def ravel(trace: Trace, a: Abstract, order: str = "C") -> Array:
    x = _as_read(array(trace, a), order)
    y = x if x.is_packed else _settled(trace, x, (x.size,))
    return by_order(x, y.reshaped((y.size,)) if y.is_packed else reshaped_copy(x, (x.size,)))


@family(".flatten")
def flatten(trace: Trace, a: Abstract, order: str = "C") -> TracedTensor:
    return _as_read(array(trace, a), order).read().ravel()


@family("transpose permute_dims")
def transpose(trace: Trace, a: Abstract, axes: Abstract = None) -> Array:
    x = array(trace, a)
    order = range(x.ndim)[::-1] if axes is None else axes_of(trace, axes, x.ndim)
    if len(order) != x.ndim:
        raise ValueError("axes don't match array")
    return x.transposed(order)


@family(".transpose")
def transpose_method(trace: Trace, a: Abstract, *axes: Abstract) -> Array:
    return transpose(trace, a, _unpacked(axes) if axes else None)


@family("swapaxes .swapaxes")
def swapaxes(trace: Trace, a: Abstract, axis1: Abstract, axis2: Abstract) -> Array:
    x = array(trace, a)
    first, second = axis_of(trace, axis1, x.ndim), axis_of(trace, axis2, x.ndim)
    return transpose(trace, x, [{first: second, second: first}.get(n, n) for n in range(x.ndim)])


@family("matrix_transpose")
def matrix_transpose(trace: Trace, x: Abstract) -> Array:
    return swapaxes(trace, x, -1, -2)


@family("moveaxis")
def moveaxis(trace: Trace, a: Abstract, source: Abstract, destination: Abstract) -> Array:
    x = array(trace, a)
    places = (axes_of(trace, axes, x.ndim) for axes in (destination, source))
    moved = dict(zip(*places, strict=True))
    others = (axis for axis in range(x.ndim) if axis not in moved.values())
    return transpose(trace, x, [moved[n] if n in moved else next(others) for n in range(x.ndim)])


@family("expand_dims")
def expand_dims(trace: Trace, a: Abstract, axis: Abstract) -> Array:
    x, axis = array(trace, a), fixed(trace, axis)
    ndim = x.ndim + np.size(axis)
    added, kept = normalize_axis_tuple(axis, ndim), iter(x.shape)
    return x.reshaped(tuple(1 if n in added else next(kept) for n in range(ndim)))


@family("squeeze .squeeze")
def squeeze(trace: Trace, a: Abstract, axis: Abstract = None) -> Array:
    x, assumptions = array(trace, a), trace.assumptions
    axes = axes_of(trace, axis, x.ndim)
    if axis is None:
        axes = tuple(n for n in axes if assumptions.decide_equal(x.shape[n], 1))
    if not all(assumptions.assume_equal(x.shape[n], 1) for n in axes):
        raise ValueError("cannot select an axis to squeeze out which has size not equal to one")
    kept: Array = get_item(
        trace, x, (*(0 if n in axes else slice(None) for n in range(x.ndim)), ...)
    )
    return kept


def at_least(ndim: int, trace: Trace, *arys: Abstract) -> Any:
    def raised(x: Array) -> Array:
        if ndim == 3 and 0 < x.ndim < 3:
            return x.reshaped((1, *x.shape, 1)[-3:])
        return x.reshaped((1,) * (ndim - x.ndim) + x.shape) if x.ndim < ndim else x

    return _unpacked(tuple(raised(array(trace, a)) for a in arys))


for _ndim in (1, 2, 3):
    family(f"atleast_{_ndim}d")(partial(at_least, _ndim))


@family("flip")
def flip(trace: Trace, m: Abstract, axis: Abstract = None) -> Any:
    x = array(trace, m)
    axes = axes_of(trace, axis, x.ndim)
    return get_item(
        trace, x, tuple(slice(None, None, -1 if n in axes else 1) for n in range(x.ndim))
    )


family("flipud")(lambda trace, m: flip(trace, m, 0))
family("fliplr")(lambda trace, m: flip(trace, m, 1))


@family("rot90")
def rot90(trace: Trace, m: Abstract, k: Abstract = 1, axes: Abstract = (0, 1)) -> Array:
    x = array(trace, m)
    first, second = axes_of(trace, axes, x.ndim)
    for _ in range(fixed(trace, k) % 4):
        x = swapaxes(trace, flip(trace, x, second), first, second)
    return x


@family("broadcast_to")
def broadcast_to(trace: Trace, array_: Abstract, shape: Abstract) -> Array:
    x, sizes = array(trace, array_), lengths(trace, shape)
    padded = (1,) * (len(sizes) - x.ndim) + x.shape
    if len(padded) == len(sizes) and all(a in (1, b) for a, b in zip(padded, sizes, strict=True)):
        x = x.reshaped(padded).view(lambda layout: layout.broadcast(sizes))
    else:
        x = _restrided(trace, x, padded, sizes)
    return replace(x, is_writeable=False)


def _restrided(trace: Trace, x: Array, padded: Shape, sizes: Shape) -> Array:
    """Broadcasts axes that may have a length of 1, or may not, by a stride that is then 0."""
    trace.constant(False).broadcast(x.shape).broadcast(sizes)  # checks the lengths

    def spread(layout: Layout) -> Layout:
        axes = zip(padded, layout.strides, strict=True)
        strides = tuple(d * maximum(minimum(n - 1, 1), 0) for n, d in axes)
        return Layout(sizes, strides, layout.offset, layout.long_weights)

    return x.reshaped(padded).view(spread)


@family("broadcast_arrays")
def broadcast_arrays(trace: Trace, *args: Abstract) -> tuple[Array, ...]:
    arrays = [array(trace, a) for a in args]
    shape = broadcast_shapes(trace.assumptions, *(x.shape for x in arrays))
    return tuple(
        replace(broadcast_to(trace, x, shape), leaves_writeable=x.is_writeable) for x in arrays
    )


def diagonal_view(
    trace: Trace, a: Abstract, offset: Abstract, axis1: Abstract, axis2: Abstract
) -> Array:
    x, k = array(trace, a), index(trace, offset)
    if x.ndim < 2:
        raise ValueError("diag requires an array of at least two dimensions")
    x = moveaxis(trace, x, (axis1, axis2), (-2, -1))
    starts = maximum(-k, 0), maximum(k, 0)
    count = at_least_zero(trace, minimum(x.shape[-2] - starts[0], x.shape[-1] - starts[1]))

    def diagonal_of(layout: Layout) -> Layout:
        *outer, down, across = layout.strides
        start = layout.offset + starts[0] * down + starts[1] * across
        weights = (*layout.weights[:-2], sum(layout.weights[-2:]))
        return Layout((*x.shape[:-2], count), (*outer, down + across), start, weights)

    return x.view(diagonal_of)


@family("diagonal .diagonal")
def diagonal(
    trace: Trace, a: Abstract, offset: Abstract = 0, axis1: Abstract = 0, axis2: Abstract = 1
) -> Array:
    return replace(diagonal_view(trace, a, offset, axis1, axis2), is_writeable=False)


@family("lib.stride_tricks.sliding_window_view")
def sliding_window_view(
    trace: Trace, x: Abstract, window_shape: Abstract, axis: Abstract = None
) -> Array:
    found = array(trace, x)
    axes = range(found.ndim) if axis is None else np.atleast_1d(fixed(trace, axis)).tolist()
    for along, size in zip(axes, indices(trace, window_shape), strict=True):
        along = axis_of(trace, along, len(array(trace, x).shape))
        if not (
            trace.assumptions.assume(size) and trace.assumptions.assume(found.shape[along] - size)
        ):
            raise ValueError("window shape cannot be larger than input array shape")
        found = found.view(partial(Layout.windowed, axis=along, size=size))
    return replace(found, is_writeable=False)


def _split(
    is_even: bool, trace: Trace, ary: Abstract, indices_or_sections: Abstract, axis: Abstract = 0
) -> list[Array]:
    x, cuts = array(trace, ary), indices_or_sections
    axis = axis_of(trace, axis, x.ndim)
    size = x.shape[axis]
    ends: list[Size | None]
    if isinstance(cuts, list | tuple | range) or getattr(cuts, "ndim", None):
        ends = [0, *indices(trace, cuts), None]
    elif (count := trace.fixed(index(trace, cuts))) < 1:
        raise ValueError("number sections must be larger than 0.")
    elif is_even and not trace.assumptions.assume_equal(size % count, 0):
        raise ValueError("array split does not result in an equal division")
    else:
        extra = 0 if is_even else size % count
        ends = [n * (size // count) + minimum(n, extra) for n in range(count + 1)]
    return [get_item(trace, x, (*[slice(None)] * axis, slice(*pair))) for pair in pairwise(ends)]


family("split")(partial(_split, True))
family("array_split")(partial(_split, False))
family("vsplit")(lambda trace, ary, cuts: _split(True, trace, ary, cuts, 0))
family("hsplit")(lambda trace, ary, cuts: _split(True, trace, ary, cuts, int(ary.ndim > 1)))


@family("real")
def real(trace: Trace, val: Abstract) -> Abstract:
    if not isinstance(val, Array):
        return _like(val, TracedTensor(tensor(trace, val).real))
    return _part(val, 0) if val.dtype.kind == "c" else val


@family("imag")
def imag(trace: Trace, val: Abstract) -> Abstract:
    if isinstance(val, Array) and val.dtype.kind == "c":
        return _part(val, 1)
    x = tensor(trace, val)
    part = TracedTensor(x.imaginary or tensors.filled(x.real, 0))
    return (
        replace(new_array(part, named_order("A", val, val.ndim), val), is_writeable=False)
        if isinstance(val, Array)
        else _like(val, part)
    )


def _part(x: Array, number: int) -> Array:
    return replace(x, dtype=np.finfo(x.dtype).dtype, planes=(x.planes[number],))


def _like(value: Abstract, part: TracedTensor) -> Abstract:
    """A part of a Python number is one too."""
    kind = python_type(value)
    is_weak = kind in (int, float, complex)
    return scalar(part, float if kind is complex else kind) if is_weak else abstract(part)


@family(".view", "Only between real dtypes of one size, and between a complex one and its parts'.")
def view(trace: Trace, a: Abstract, dtype: Any = None) -> Abstract:
    x = tensor(trace, a)
    if isinstance(a, Array) and (given := a.planes[0].storage.given):
        alias_info(trace).reinterpreted.add(given.place)
    if dtype is not None and dtype is not np.ndarray and not np.dtype(dtype).isnative:
        raise CompileError("cannot view an array in another byte order. Use `astype`.")
    target = dtype_of(None if dtype is np.ndarray else dtype, x.dtype)
    if target == x.dtype:
        return replace(a)
    kinds = x.dtype.kind + target.kind
    if kinds in ("cf", "fc") and tensors.plane_type(target) == x.real.dtype and x.ndim:
        *rows, length = x.shape
        if kinds == "cf":
            return snapshot([a], TracedTensor(x.interleaved()).reshape((*rows, 2 * length)))
        text = "cannot view an axis of the odd length {} as complex numbers"
        check(trace, -(length % 2), FailureKind.VALUE, text, length)
        pairs = (x.narrow(len(rows), part, length // 2, 2).real for part in range(2))
        return snapshot([a], TracedTensor(*pairs))
    if target.itemsize != x.dtype.itemsize or "c" in kinds or target.kind == "b":
        raise CompileError(f"cannot view {x.dtype} as {target}. Use `astype`, or shifts and masks.")
    plane = tensors.plane_type(target)
    bits = TracedTensor(x.real.cast(plane) if x.dtype.kind == "b" else x.real.bitcast(plane))
    return snapshot([a], bits, a.order) if isinstance(a, Array) else bits
