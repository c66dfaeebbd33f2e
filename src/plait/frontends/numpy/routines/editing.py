"""Functions that cut elements out of an array, put them in, or assemble one from others."""

import itertools
from functools import partial
from typing import Any

import numpy as np

from plait.frontends.numpy import tensors
from plait.frontends.numpy.arrays import Array, arrays_in
from plait.frontends.numpy.conversion import (
    array,
    axes_of,
    axis_of,
    index,
    lengths,
    promoted,
    scalar,
    tensor,
)
from plait.frontends.numpy.indexing import get_item, set_item
from plait.frontends.numpy.positions import at_least_zero, holds
from plait.frontends.numpy.result_orders import named_order, rule_for
from plait.frontends.numpy.routines.calling import require_all
from plait.frontends.numpy.table import ENTRIES, Family
from plait.frontends.numpy.tensors import TracedTensor, Untranslated
from plait.frontends.numpy.ufuncs import apply
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, python_type
from plait.ir.sizes import Size, product
from plait.ir.types import DType, Shape
from plait.ops import elementwise as ew
from plait.ops.composites import shaping
from plait.ops.composites.broadcasting import broadcast_shapes
from plait.ops.composites.indexing import take, true_positions
from plait.ops.composites.reductions import reduce
from plait.ops.composites.tracer import Tracer, clip, where
from plait.runtime.failures import raising

_TITLE = "Editing and assembling"
family = Family(_TITLE, is_routine=True)
like_either = Family(_TITLE, is_routine=True, order=rule_for("pad", None))
like_operand = Family(_TITLE, is_routine=True, order=rule_for("sort", None))


def _along(trace: Trace, arr: Abstract, axis: Abstract) -> tuple[TracedTensor, int]:
    x = tensor(trace, arr)
    return (x.ravel(), 0) if axis is None else (x, axis_of(trace, axis, x.ndim))


def _is_integer(value: Abstract) -> bool:
    return issubclass(kind := python_type(value), int | np.integer) and kind is not bool


def _position(trace: Trace, given: Abstract, axis: int, length: Size, spare: int) -> Tracer:
    place = trace.integer(index(trace, given))
    message = raising(IndexError, f"index {{}} is out of bounds for axis {axis} with size {{}}")
    trace.require((place >= -length) & (place < length + spare), *message, place, length)
    return where(place < 0, place + length, place)


def _order_of_rest(
    ndim: int, arr: Abstract, obj: Abstract, *rest: Abstract, **named: Abstract
) -> Any:
    arrays = arrays_in([arr, obj])
    given = tensor(arrays[0].trace, obj) if arrays else None
    if given is None or (given.size == 1 and given.dtype != bool):
        return named_order("A", arr, ndim)
    return 0, *(axis for axis in named_order("K", arr, ndim) if axis)


@Family(_TITLE, is_routine=True, order=_order_of_rest)(
    "delete", "An array of positions, or a mask, only along the first axis."
)
def delete(trace: Trace, arr: Abstract, obj: Abstract, axis: Abstract = None) -> TracedTensor:
    x, along = _along(trace, arr, axis)
    length = x.shape[along]
    if _is_integer(obj):
        place, kept = (
            _position(trace, obj, along, length, 0),
            trace.iota(at_least_zero(trace, length - 1)),
        )
        kept = kept + (kept >= place).cast(DType.INT64)
    elif isinstance(obj, slice) or along:
        raise Untranslated("these positions")
    elif (given := tensor(trace, obj)).dtype == bool and given.ndim == 1:
        kept = true_positions(~given.real.conform([length]))
    elif given.dtype.kind == "i":
        flags = Array.holding(TracedTensor(trace.constant(True).broadcast([length])))
        set_item(trace, flags, Array.holding(given.ravel()), False)
        kept = true_positions(flags.read().real)
    else:
        raise Untranslated("these positions")
    return x.map(lambda part: take(part, kept, along))


@like_either("insert", "At one position.")
def insert(
    trace: Trace, arr: Abstract, obj: Abstract, values: Abstract, axis: Abstract = None
) -> TracedTensor:
    x, along = _along(trace, arr, axis)
    if not _is_integer(obj) or tensor(trace, values).ndim > x.ndim:
        raise Untranslated("several positions")
    length, new = x.shape[along], tensor(trace, values, x.dtype)
    place = _position(trace, obj, along, length, 1)
    new = new.reshape((1,) * (x.ndim - new.ndim) + new.shape)
    new, count = new.map(lambda part: shaping.move_axis(part, 0, along)), new.shape[0]
    both = tensors.concatenate([x, new.broadcast(shaping.replaced(x.shape, along, count))], along)
    at = trace.iota(length + count)
    sources = where(at < place, at, where(at < place + count, at - place + length, at - count))
    return both.map(lambda part: take(part, sources, along))


def _depth(blocks: Abstract) -> int:
    if type(blocks) is not list:
        if not isinstance(blocks, Array | np.ndarray) and python_type(blocks) in (list, tuple):
            raise Untranslated("tuples, or a list whose length depends on the data")
        return 0
    if len(depths := set(map(_depth, blocks))) != 1:
        raise Untranslated("lists that are empty, or of unequal depths")
    return depths.pop() + 1


@family("block", "For blocks in C order.")
def block(trace: Trace, arrays: Abstract) -> Array:
    def rank(blocks: Abstract) -> int:
        return max(map(rank, blocks)) if type(blocks) is list else tensor(trace, blocks).ndim

    if not all(x.is_in_c_order for x in arrays_in(arrays)):
        raise Untranslated("blocks in another order than C's")
    ndim = max(depth := _depth(arrays), rank(arrays))

    def assembled(blocks: Abstract, axis: int) -> TracedTensor:
        if type(blocks) is not list:
            return (x := tensor(trace, blocks)).reshape((1,) * (ndim - x.ndim) + x.shape)
        return tensors.concatenate(promoted(trace, [assembled(x, axis + 1) for x in blocks]), axis)

    return Array.holding(assembled(arrays, ndim - depth))


def _slope(trace: Trace, x: TracedTensor, axis: int, spacing: Abstract) -> TracedTensor:
    """Central differences, and one-sided ones at the ends."""
    length = x.shape[axis]
    if tensor(trace, spacing).ndim or not holds(trace, length - 2):
        raise Untranslated("coordinates, or an axis that may be too short")

    def quotient(first: Size, second: Size, count: Size, step: Abstract) -> TracedTensor:
        rise = apply(
            trace, np.subtract, x.narrow(axis, second, count), x.narrow(axis, first, count)
        )
        return apply(trace, np.divide, rise, step).astype(x.dtype)

    twice: Abstract = apply(trace, np.multiply, 2.0, spacing)
    twice = scalar(twice, float) if python_type(spacing) in (int, float) else twice  # it stays weak
    parts = quotient(0, 1, 1, spacing), quotient(0, 2, length - 2, twice)
    return tensors.concatenate([*parts, quotient(length - 2, length - 1, 1, spacing)], axis)


@like_operand("gradient", "For even spacings, and `edge_order=1`.")
def gradient(trace: Trace, f: Abstract, *varargs: Abstract, axis: Abstract = None) -> Any:
    x = tensor(trace, f)
    axes = axes_of(trace, axis, x.ndim)
    if x.dtype == bool or not axes or len(varargs) not in (0, 1, len(axes)):
        raise Untranslated("these arguments")
    x, spacings = x.astype(np.result_type(x.dtype, 1.0)), itertools.cycle(varargs or [1.0])
    slopes = tuple(_slope(trace, x, n, next(spacings)) for n in axes)
    return slopes if slopes[1:] else slopes[0]


@family("ediff1d", "With no `to_begin` or `to_end`.")
def ediff1d(trace: Trace, ary: Abstract) -> Any:
    if (x := tensor(trace, ary)).dtype == bool:
        raise Untranslated("bools")
    return ENTRIES["diff"].translate(trace, x.ravel())


@family("extract")
def extract(trace: Trace, condition: Abstract, arr: Abstract) -> TracedTensor:
    places = true_positions(tensor(trace, condition, bool).ravel().real)
    return tensor(
        trace,
        get_item(
            trace, Array.holding(tensor(trace, arr).ravel()), Array.holding(TracedTensor(places))
        ),
    )


@family("resize")
def resize(trace: Trace, a: Abstract, new_shape: Abstract) -> Array:
    x, shape = tensor(trace, a).ravel(), lengths(trace, new_shape)
    if not holds(trace, x.size - 1):
        raise Untranslated("an array that may be empty")
    sources = trace.iota(product(shape)) % x.size
    return Array.holding(x.map(lambda part: take(part, sources, 0)).reshape(shape))


@family("diagflat")
def diagflat(trace: Trace, v: Abstract, k: Abstract = 0) -> Any:
    return ENTRIES["diag"].translate(trace, Array.holding(tensor(trace, v).ravel()), k)


@family("dsplit")
def dsplit(trace: Trace, ary: Abstract, indices_or_sections: Abstract) -> Any:
    if tensor(trace, ary).ndim < 3:
        raise ValueError("dsplit only works on arrays of 3 or more dimensions")
    return ENTRIES["split"].translate(trace, ary, indices_or_sections, 2)


def _indices_from(name: str, trace: Trace, arr: Abstract, k: Abstract = 0) -> Any:
    if len(shape := tensor(trace, arr).shape) != 2:
        raise ValueError("input array must be 2-d")
    return ENTRIES[name].translate(trace, shape[0], k, shape[1])


for _name in ("tril_indices", "triu_indices"):
    family(f"{_name}_from")(partial(_indices_from, _name))


@family("asarray_chkfinite")
def asarray_chkfinite(trace: Trace, a: Abstract) -> Array:
    is_finite = apply(trace, np.isfinite, a).real
    require_all(trace, is_finite, ValueError, "array must not contain infs or NaNs")
    return array(trace, a)


@family("trim_zeros", "For a vector.")
def trim_zeros(trace: Trace, filt: Abstract, trim: Abstract = "fb") -> Abstract:
    if not (isinstance(filt, Array) and filt.ndim == 1 and trim in ("f", "b", "fb", "bf")):
        raise Untranslated("these arguments")
    is_kept, places = tensor(trace, filt, bool).real, trace.iota(length := filt.size)
    first = reduce(ew.MINIMUM, where(is_kept, places, length), [0]).reshape(())
    end = reduce(ew.MAXIMUM, where(is_kept, places + 1, 0), [0]).reshape(())
    start, stop = (trace.size(clip(x, 0, length), 0) for x in (first, end))
    return get_item(
        trace, filt, slice(start if "f" in trim else None, stop if "b" in trim else None)
    )


@family("broadcast_shapes")
def common_shape(trace: Trace, *args: Abstract) -> Shape:
    return broadcast_shapes(trace.assumptions, (), *(lengths(trace, shape) for shape in args))
