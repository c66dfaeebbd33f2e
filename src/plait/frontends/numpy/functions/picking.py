"""Gathers and scatters: functions that read or write elements by their positions."""

from functools import partial
from typing import Any

import numpy as np

from plait.frontends.numpy import reals, tensors
from plait.frontends.numpy.arrays import Array, assigned
from plait.frontends.numpy.bounds import take_in_order
from plait.frontends.numpy.conversion import (
    array,
    axis_of,
    index,
    lengths,
    require_storable,
    result_type,
    tensor,
)
from plait.frontends.numpy.functions.creating import full, tri
from plait.frontends.numpy.functions.searching import nonzero
from plait.frontends.numpy.functions.viewing import diagonal, diagonal_view, ravel
from plait.frontends.numpy.indexing import get_item, set_item, unravel
from plait.frontends.numpy.table import Family, written
from plait.frontends.numpy.tensors import TracedTensor, Untranslated
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, python_type
from plait.ir.sizes import maximum, product
from plait.ir.types import DType
from plait.ops.composites import tracer
from plait.runtime.plan import FailureKind

family = Family("Picking and placing")


def _integers(trace: Trace, indices: Abstract) -> tracer.Tracer:
    x = tensor(trace, indices)
    if x.dtype.kind not in "biu":
        raise TypeError(f"indices must be integers, not {x.dtype}")
    return x.real.cast(DType.INT64)


@family("take .take")
def take(
    trace: Trace, a: Abstract, indices: Abstract, axis: Abstract = None, *, mode: str = "raise"
) -> TracedTensor:
    x, places = tensor(trace, a), _integers(trace, indices)
    x, along = (x.ravel(), 0) if axis is None else (x, axis_of(trace, axis, x.ndim))
    if mode == "wrap":
        places = places % x.shape[along]
    elif mode == "clip":
        places = tracer.clip(places, 0, x.shape[along] - 1)
    elif mode != "raise":
        raise ValueError(f"mode must be 'clip', 'raise' or 'wrap', not {mode!r}")
    return x.map(lambda part: take_in_order(trace, part, places, along))


def _key_along(trace: Trace, x: Array, indices: Abstract, axis: Abstract) -> tuple[Array, ...]:
    places, along = array(trace, indices), axis_of(trace, axis, x.ndim)
    if places.ndim != x.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    lines = (TracedTensor(trace.iota(size).along(n, x.ndim)) for n, size in enumerate(x.shape))
    return tuple(places if n == along else Array.holding(line) for n, line in enumerate(lines))


@family("take_along_axis")
def take_along_axis(trace: Trace, arr: Array, indices: Abstract, axis: Abstract = -1) -> Any:
    x, axis = (ravel(trace, arr), 0) if axis is None else (array(trace, arr), axis)
    return get_item(trace, x, _key_along(trace, x, indices, axis))


@family("put_along_axis")
def put_along_axis(
    trace: Trace, arr: Array, indices: Abstract, values: Abstract, axis: Abstract
) -> None:
    if axis is None:
        raise Untranslated("an axis of None")
    set_item(trace, arr, _key_along(trace, arr, indices, axis), values)


@family(".fill")
def fill(trace: Trace, a: Array, value: Abstract) -> None:
    require_storable(trace, value, a.dtype)
    a.write(tensor(trace, value, a.dtype).map(lambda part: part.conform(())))


@family("copyto")
def copyto(
    trace: Trace, dst: Array, src: Abstract, casting: str = "same_kind", where: Abstract = True
) -> None:
    is_weak = python_type(src) in (int, float, complex) and result_type([dst, src]) == dst.dtype
    x = tensor(trace, src, dst.dtype if is_weak else None)
    x = assigned(x, dst.shape)
    if where is not True and np.can_cast(x.dtype, dst.dtype, casting):  # type: ignore[arg-type]
        x = tensors.where(tensor(trace, where, bool).real, x.astype(dst.dtype), dst.read())
    written(dst, x, casting)


@family("fill_diagonal", "Compiled for matrices.")
def fill_diagonal(trace: Trace, a: Array, val: Abstract) -> None:
    if a.ndim != 2:
        raise Untranslated("anything but a matrix")
    target, values = diagonal_view(trace, a, 0, 0, 1), tensor(trace, val, a.dtype)
    if values.ndim:  # they repeat as often as is needed
        values = take(trace, values, TracedTensor(trace.iota(target.size)), mode="wrap")
    target.write(values)


@family("diag")
def diag(trace: Trace, v: Abstract, k: Abstract = 0) -> Array:
    x, offset = array(trace, v), index(trace, k)
    if x.ndim == 2:
        return diagonal(trace, x, offset)
    if x.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    size = x.size + maximum(offset, -offset)
    result = full(trace, (size, size), 0, x.dtype)
    target = diagonal_view(trace, result, offset, 0, 1)
    target.write(x.read().reshape(target.shape))
    return result


@family("unravel_index")
def unravel_index(trace: Trace, indices: Abstract, shape: Abstract) -> tuple[tracer.Tracer, ...]:
    places, sizes = _integers(trace, indices), lengths(trace, shape)
    is_valid = ~reals.anywhere((places < 0) | (places >= product(sizes)))
    trace.require(
        is_valid, FailureKind.VALUE, "an index is out of bounds for {} elements", product(sizes)
    )
    return tuple(unravel(places, sizes))


def _triangle_indices(
    is_upper: bool, trace: Trace, n: Abstract, k: Abstract = 0, m: Abstract = None
) -> Any:
    lower = tri(trace, n, m, index(trace, k) - is_upper, bool).real
    return nonzero(trace, TracedTensor(~lower if is_upper else lower))


family("triu_indices")(partial(_triangle_indices, True))
family("tril_indices")(partial(_triangle_indices, False))


@family("diag_indices")
def diag_indices(trace: Trace, n: Abstract) -> tuple[Array, Array]:
    places = Array.holding(TracedTensor(trace.iota(*lengths(trace, n))))
    return places, places


@family("ix_")
def ix_(trace: Trace, *args: Abstract) -> tuple[tracer.Tracer, ...]:
    lines = (array(trace, x) for x in args)
    places = (nonzero(trace, x)[0] if x.dtype == bool else x.read().real for x in lines)
    return tuple(x.conform(x.shape[:1]).along(n, len(args)) for n, x in enumerate(places))
