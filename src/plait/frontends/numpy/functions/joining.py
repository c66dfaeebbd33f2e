"""Functions that join, repeat, pad and roll."""

from functools import partial
from typing import Any

import numpy as np

from plait.frontends.numpy import tensors
from plait.frontends.numpy.arrays import Array
from plait.frontends.numpy.conversion import (
    axis_of,
    dtype_of,
    fixed,
    index,
    indices,
    joined,
    length,
    lengths,
    promoted,
    tensor,
)
from plait.frontends.numpy.functions.reducing import accumulate, smallest, total
from plait.frontends.numpy.functions.viewing import at_least
from plait.frontends.numpy.indexing import get_item
from plait.frontends.numpy.positions import holds
from plait.frontends.numpy.table import Family
from plait.frontends.numpy.tensors import TracedTensor, Untranslated
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, DynamicList
from plait.ir.sizes import Size, maximum
from plait.ops.composites import ordering, shaping, tracer
from plait.ops.composites.indexing import take
from plait.ops.composites.shaping import Border
from plait.runtime.plan import FailureKind

family = Family("Joining, repeating and padding")


def _items(trace: Trace, arrays: Abstract) -> list[Abstract]:
    if isinstance(arrays, Array):
        return [get_item(trace, arrays, n) for n in range(trace.fixed(arrays.shape[0]))]
    if not arrays:
        raise ValueError("need at least one array to join")
    return list(arrays)


def _common(trace: Trace, items: list[Abstract], dtype: Any) -> list[TracedTensor]:
    parts = promoted(trace, [tensor(trace, item) for item in items])
    return [part.astype(dtype_of(dtype, part.dtype)) for part in parts]


@family("concatenate")
def concatenate(
    trace: Trace, arrays: Abstract, axis: Abstract = 0, *, dtype: Any = None
) -> TracedTensor:
    if isinstance(arrays, DynamicList):
        found = joined(arrays, 0 if axis is None else fixed(trace, axis), stacks=False)
        return tensor(trace, found.ravel() if axis is None else found, dtype)
    parts = _common(trace, _items(trace, arrays), dtype)
    if axis is None:
        parts, axis = [part.ravel() for part in parts], 0
    if parts[0].ndim == 0:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    return tensors.concatenate(parts, axis_of(trace, axis, parts[0].ndim))


@family("stack")
def stack(trace: Trace, arrays: Abstract, axis: Abstract = 0, *, dtype: Any = None) -> TracedTensor:
    if isinstance(arrays, DynamicList):
        return tensor(trace, joined(arrays, fixed(trace, axis), stacks=True), dtype)
    parts = _common(trace, _items(trace, arrays), dtype)
    return tensors.stack(parts, axis_of(trace, axis, parts[0].ndim + 1))


def _stacked(ndim: int, axis: int, trace: Trace, tup: Abstract) -> TracedTensor:
    """Each item gets at least `ndim` axes. If that is 1, `axis` yields to the rank."""
    if isinstance(tup, DynamicList):
        own = getattr(tup.item, "ndim", 0)
        if own < ndim - 1:
            raise Untranslated("a list of items of this rank")
        return joined(tup, min(axis, max(own, ndim) - 1), stacks=own < ndim)
    parts = [at_least(ndim, trace, item) for item in _items(trace, tup)]
    return concatenate(trace, parts, min(axis, parts[0].ndim - 1))


family("hstack")(partial(_stacked, 1, 1))
family("vstack")(partial(_stacked, 2, 0))
family("dstack")(partial(_stacked, 3, 2))


@family("column_stack")
def column_stack(trace: Trace, tup: Abstract) -> TracedTensor:
    if isinstance(tup, DynamicList):
        return _stacked(2, 1, trace, tup)
    parts = [tensor(trace, item) for item in _items(trace, tup)]
    return concatenate(trace, [x.reshape((x.size, 1)) if x.ndim < 2 else x for x in parts], 1)


@family("r_", "Arrays and numbers only.")
def row_join(trace: Trace, key: Abstract) -> TracedTensor:
    items = key if isinstance(key, tuple) else (key,)
    if any(isinstance(item, str | slice) for item in items):
        raise Untranslated("slices or directives")
    return concatenate(trace, [at_least(1, trace, x) for x in promoted(trace, items)])


@family("c_", "Arrays only.")
def column_join(trace: Trace, key: Abstract) -> TracedTensor:
    items = key if isinstance(key, tuple) else (key,)
    if any(isinstance(item, str | slice) or tensor(trace, item).ndim > 2 for item in items):
        raise Untranslated("slices, directives or more than two axes")
    return column_stack(trace, promoted(trace, items))


@family("append")
def append(trace: Trace, arr: Abstract, values: Abstract, axis: Abstract = None) -> TracedTensor:
    return concatenate(trace, [arr, values], axis)


@family("tile")
def tile(trace: Trace, A: Abstract, reps: Abstract) -> Array:
    x, counts = tensor(trace, A), lengths(trace, reps)
    x = x.reshape((1,) * (len(counts) - x.ndim) + x.shape)
    return Array.holding(
        x.map(lambda part: shaping.tile(part, (1,) * (x.ndim - len(counts)) + counts))
    )


@family("repeat .repeat")
def repeat(trace: Trace, a: Abstract, repeats: Abstract, axis: Abstract = None) -> TracedTensor:
    x, counts = tensor(trace, a), tensor(trace, repeats)
    x, along = (x.ravel(), 0) if axis is None else (x, axis_of(trace, axis, x.ndim))
    if counts.ndim == 0:
        count: Any = length(trace, index(trace, repeats))
        return x.map(lambda part: shaping.repeat_elements(part, along, count))
    if counts.dtype.kind not in "biu":
        raise TypeError(f"cannot repeat by an array of {counts.dtype}")
    counts = counts.astype(np.int64).broadcast([x.shape[along]])
    is_valid = smallest(trace, counts, initial=0).real >= 0
    trace.require(is_valid, FailureKind.VALUE, "repeats may not contain negative values.")
    counts = TracedTensor(tracer.maximum(counts.real, 0))
    places = trace.iota(trace.size(tracer.maximum(total(trace, counts).real, 0), 0))
    sources = ordering.search_sorted(accumulate(trace, np.add, counts).real, places, right=True)
    return x.map(lambda part: take(part, sources, along))


@family("roll")
def roll(trace: Trace, a: Abstract, shift: Abstract, axis: Abstract = None) -> Array:
    x = tensor(trace, a)
    if axis is None:
        return roll(trace, x.ravel(), shift, 0).reshaped(x.shape)
    shifts, axes = indices(trace, shift), np.atleast_1d(fixed(trace, axis)).tolist()
    for n, along in zip(*np.broadcast_arrays(range(len(shifts)), axes), strict=True):
        along = axis_of(trace, along, x.ndim)
        size = x.shape[along]
        moved = _rotation(trace, shifts[n], size)
        parts = x.narrow(along, size - moved, moved), x.narrow(along, 0, size - moved)
        x = tensors.concatenate(parts, along)
    return Array.holding(x)


def _rotation(trace: Trace, shift: Size, size: Size) -> Size:
    """A shift that does the same, in `[0, size]`."""
    if isinstance(shift, int) and holds(trace, size - abs(shift)):
        return shift if shift >= 0 else shift + size
    return shift % maximum(size, 1)


def _pairs(trace: Trace, value: Abstract, ndim: int) -> list[list[Abstract]]:
    """What comes before and after each axis."""
    if isinstance(value, Array):
        raise Untranslated("an array of amounts")
    given = (
        np.array(value, object)
        if isinstance(value, tuple | list | np.ndarray)
        else np.full((), value, object)
    )
    pairs: list[list[Abstract]] = np.broadcast_to(given, (ndim, 2)).tolist()
    return pairs


@family("pad", "Compiled for the modes constant, edge, wrap, reflect and symmetric.")
def pad(
    trace: Trace,
    array: Abstract,
    pad_width: Abstract,
    mode: Abstract = "constant",
    *,
    constant_values: Abstract = 0,
) -> Array:
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric"):
        raise Untranslated(f"the mode {mode!r}")
    x = tensor(trace, array)
    amounts: list[Any] = [lengths(trace, pair) for pair in _pairs(trace, pad_width, x.ndim)]
    if mode == "symmetric":
        for axis, (before, after) in enumerate(amounts):
            size = x.shape[axis]
            phase = (trace.iota(before + size + after) - before) % (2 * size)
            x = x.map(
                partial(take, indices=tracer.minimum(phase, -phase + (2 * size - 1)), axis=axis)
            )
    elif mode != "constant":
        x = x.map(lambda part: shaping.pad(part, amounts, Border(mode)))
    elif not isinstance(constant_values, tuple | list | np.ndarray | Array):
        x = _padded(x, amounts, constant_values)
    else:
        for axis, fills in enumerate(_pairs(trace, constant_values, x.ndim)):
            for one, fill in zip(
                ((amounts[axis][0], 0), (0, amounts[axis][1])), fills, strict=True
            ):
                x = _padded(x, [one if n == axis else (0, 0) for n in range(x.ndim)], fill)
    return Array.holding(x)


def _padded(x: TracedTensor, amounts: list[Any], value: Abstract) -> TracedTensor:
    fill = tensor(x.trace, value, x.dtype)
    return tensors.planewise(lambda part, each: shaping.pad(part, amounts, each), x, fill)
