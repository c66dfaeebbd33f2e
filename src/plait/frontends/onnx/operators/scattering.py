"""Operators that write elements by their positions."""

import math
from collections.abc import Callable
from typing import TypeAlias

from plait.frontends.onnx.operators.windows import explicit_slidings
from plait.frontends.onnx.registry import Ints, OnnxCall, Operators, choose
from plait.ir.assumptions import ShapeError
from plait.ir.graph import require
from plait.ir.sizes import Size, product
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites.scattering import scatter_along, scatter_points, scatter_rows
from plait.ops.composites.shaping import concatenate, move_axis, narrow, pad, replaced
from plait.ops.composites.tracer import Tracer, elementwise
from plait.ops.composites.windows import Sliding
from plait.ops.updates import Scatter
from plait.ops.views import Window

_Write: TypeAlias = Callable[[Tracer, Tracer, ew.Elementwise | None], Tracer]

operators = Operators()

_COMBINERS = {"none": None, "add": ew.ADD, "mul": ew.MULTIPLY, "max": ew.MAXIMUM, "min": ew.MINIMUM}
_MAX_OVERLAP = 8  # windows over one element, along one axis, that Col2Im adds without a scatter
_FOR_BOOLS = {ew.ADD: ew.OR, ew.MULTIPLY: ew.AND}


def _reduced(write: _Write, x: Tracer, updates: Tracer, reduction: str) -> Tracer:
    if reduction == "mean":
        return _mean(write, x, updates)
    combiner = choose("reduction", reduction, _COMBINERS)
    if combiner and x.dtype is DType.BOOL:
        combiner = _FOR_BOOLS.get(combiner, combiner)
    return write(x, updates, combiner)


def _mean(write: _Write, x: Tracer, updates: Tracer) -> Tracer:
    def total(part: Callable[[Tracer], Tracer]) -> Tracer:
        return write(part(x), part(updates), ew.ADD)

    counts = total(lambda y: y.composer.constant(1, DType.INT64).broadcast(y.shape))
    if x.dtype.is_float:
        return (total(lambda y: y.cast(DType.FLOAT64)) / counts.cast(DType.FLOAT64)).cast(x.dtype)
    # Sums of the two halves cannot wrap around, and long division joins them.
    require(x.dtype.is_integer, f"{x} has no mean")
    wide = DType.INT64 if x.dtype.is_signed else DType.UINT64
    high = total(lambda y: elementwise(ew.SHIFT_RIGHT, y.cast(wide), 32).cast(DType.INT64))
    low = total(lambda y: y.cast(DType.UINT32).cast(DType.INT64))
    rest = (high % counts * 2**32 + low) / counts
    return (elementwise(ew.FLOOR_DIVIDE, high, counts) * 2**32 + rest).cast(x.dtype)


@operators.add("Scatter", 9)
@operators.add("ScatterElements", 11)
def _scatter_elements(
    x: Tracer, indices: Tracer, updates: Tracer, *, axis: int = 0, reduction: str = "none"
) -> Tracer:
    def write(y: Tracer, new: Tracer, combiner: ew.Elementwise | None) -> Tracer:
        return scatter_along(y, indices, new, x.axis(axis), combiner)

    return _reduced(write, x, updates.conform(indices.shape), reduction)


@operators.add("ScatterND", 11)
def _scatter_nd(x: Tracer, indices: Tracer, updates: Tracer, *, reduction: str = "none") -> Tracer:
    return _reduced(lambda y, *rest: scatter_points(y, indices, *rest), x, updates, reduction)


@operators.add("TensorScatter", 24)
def _tensor_scatter(
    cache: Tracer,
    update: Tracer,
    starts: Tracer | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tracer:
    along = cache.axis(axis)
    if along == 0 or update.rank != cache.rank:
        raise ShapeError(f"cannot write {update} along axis {axis} of {cache}")
    update = update.conform(replaced(cache.shape, along, update.shape[along]))
    outer, rank = update.shape[: along + 1], along + 1
    indices = [cache.composer.iota(size).along(n, rank) for n, size in enumerate(outer)]
    if starts:
        indices[along] += starts.conform(outer[:1]).along(0, rank)
    if choose("mode", mode, {"linear": False, "circular": True}):
        indices[along] %= cache.shape[along]
    points = concatenate([i.broadcast(outer).reshape((*outer, 1)) for i in indices], rank)
    return scatter_points(cache, points, update)


@operators.add("MaxUnpool", 9)
def _max_unpool(
    call: OnnxCall,
    x: Tracer,
    indices: Tracer,
    output_shape: Tracer | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Tracer:
    axes = zip(x.shape[2:], explicit_slidings(x, kernel_shape, strides, (), pads), strict=True)
    shape = [*x.shape[:2], *((n - 1) * a.stride + a.size - sum(a.amounts) for n, a in axes)]
    shape = call.sizes(output_shape) if output_shape else shape
    if len(shape) != x.rank or not all(map(call.assumptions.assume, shape)):
        raise ShapeError(f"cannot unpool {x} to {call.assumptions.show(shape)}")
    zeros = x.like(0).broadcast((product(shape),))
    offsets = indices.conform(x.shape).reshape((count := product(x.shape),))
    return zeros.apply(Scatter(None), x.reshape((count, 1)), offsets).reshape(shape)


def _overlaps_little(axis: Sliding) -> bool:
    is_regular = axis.stride == 1 or (axis.dilation == 1 and axis.size % axis.stride == 0)
    return is_regular and axis.size <= _MAX_OVERLAP * axis.stride


def _overlap_add(x: Tracer, at: int, axis: Sliding, length: Size) -> Tracer:
    """Folds axis 2, of taps, into the axis of their windows. With the taps gone, that is `at`.

    Each run of `stride` taps tiles the image, so the result is a sum of a few shifted copies.
    """
    total = None
    for run in range(axis.size // axis.stride):
        tiles = move_axis(narrow(x, 2, run * axis.stride, axis.stride), 2, at + 1)
        covered = tiles.shape[at] * axis.stride
        tiles = tiles.reshape((*tiles.shape[:at], covered, *tiles.shape[at + 2 :]))
        before = run * axis.stride * axis.dilation - axis.before
        amounts = [
            (before, length - before - covered) if n == at else (0, 0) for n in range(tiles.rank)
        ]
        total = pad(tiles, amounts, 0) + (0.0 if total is None else total)
    assert total
    return total


@operators.add("Col2Im", 18)
def _col2im(
    call: OnnxCall,
    x: Tracer,
    image_shape: Tracer,
    block_shape: Tracer,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tracer:
    """Windows over a padded image's own offsets say where each element is added."""
    space, block = call.sizes(image_shape), call.integers(block_shape)
    if x.rank != 3 or not all(map(call.assumptions.assume, space)):
        raise ShapeError(f"cannot fold {x} into images of {call.assumptions.show(space)}")
    axes = explicit_slidings(x.like(0).broadcast((1, 1, *space)), block, strides, dilations, pads)
    padded, rank = [n + sum(a.amounts) for n, a in zip(space, axes, strict=True)], len(space)
    strides, dilations = tuple(a.stride for a in axes), tuple(a.dilation for a in axes)
    offsets = x.composer.iota(product(padded)).reshape(padded)
    offsets = offsets.apply(Window(tuple(range(rank)), tuple(block), strides, dilations))
    places, taps = product(offsets.shape[:rank]), math.prod(block)
    batch = x.shape[0]
    x = x.conform((batch, x.shape[1], places))
    if not call.assumptions.assume_equal(x.shape[1] % taps, 0):
        raise ShapeError(f"{x} does not hold blocks of {block}")
    channels = x.shape[1] // taps
    if x.dtype.is_float and all(map(_overlaps_little, axes)):
        y = x.widened().reshape((batch, channels, *block, *offsets.shape[:rank]))
        for axis, length in zip(axes, space, strict=True):
            y = _overlap_add(y, 1 + rank, axis, length)
        return y.cast(x.dtype)
    columns = x.widened().reshape((batch, channels, taps, places)).transpose([3, 2, 0, 1])
    zeros = columns.like(0).broadcast((product(padded), batch, channels))
    y = scatter_rows(zeros, offsets.reshape((places, taps)), columns, ew.ADD)
    y = move_axis(y, 0, 2).reshape((batch, channels, *padded))
    return pad(y, [(0, 0), (0, 0), *((-a.before, -a.after) for a in axes)], 0).cast(x.dtype)
