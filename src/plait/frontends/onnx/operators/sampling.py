"""Operators that read images at positions which the data gives."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from plait.frontends.onnx.operators.windows import explicit_slidings, static_weight, with_bias
from plait.frontends.onnx.registry import Ints, OnnxCall, Operators, choose
from plait.ir.assumptions import ShapeError
from plait.ir.graph import require
from plait.ir.sizes import Size, product
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites import reductions
from plait.ops.composites.indexing import checked, take_along
from plait.ops.composites.loops import Iteration, LoopOutputs, loop
from plait.ops.composites.products import matmul
from plait.ops.composites.resize import cubic
from plait.ops.composites.shaping import narrow, pick, split_axis
from plait.ops.composites.tracer import Tracer, clip, maximum, minimum, where
from plait.ops.views import window_count

operators = Operators()

_FAR = 2.0**40  # a position beyond every image, which an int64 holds
_FEW_SAMPLES = 2  # along an axis of a bin: then the positions of all regions are held at once


class _Taps(NamedTuple):
    """The pixels along one axis that make up each sample: `[batch, taps, samples]`."""

    indices: Tracer
    weights: Tracer


def _taps(positions: Tracer, count: int) -> _Taps:
    """Nearest, linear or cubic interpolation at `[batch, samples]` positions."""
    positions = positions.reshape((positions.shape[0], 1, positions.shape[1]))
    if count == 1:
        return _Taps(_whole(positions.apply(ew.ROUND)), positions.like(1))
    floor, steps = positions.apply(ew.FLOOR), positions.composer.iota(count) - (count // 2 - 1)
    distance = abs(positions - floor - steps.cast(floor.dtype).along(1, 3))
    weights = 1 - distance if count == 2 else cubic(-0.75, distance)
    return _Taps(_whole(floor) + steps.along(1, 3), weights)


def _whole(x: Tracer) -> Tracer:
    return clip(x, -_FAR, _FAR).cast(DType.INT64)


def _weighted(x: Tracer, axes: Sequence[_Taps], outside: float = 0) -> Tracer:
    """Each sample's pixels times their weights: `[batch, channels, taps, samples]`."""
    batch, channels, *space = x.shape
    if not all(x.assumptions.assume(size - 1) for size in space):
        raise ShapeError(f"cannot sample {x}, which has no pixels")
    samples, rank = axes[0].indices.shape[2], len(axes)
    offsets, weights, inside = [], [], []
    for n, (size, taps) in enumerate(zip(space, axes, strict=True)):
        count = taps.indices.shape[1]
        shape = (batch, *(count if m == n else 1 for m in range(rank)), samples)
        indices = taps.indices.broadcast((batch, count, samples)).reshape(shape)
        offsets.append(clip(indices, 0, size - 1) * product(space[n + 1 :]))
        weights.append(taps.weights.broadcast((batch, count, samples)).reshape(shape))
        inside.append((indices >= 0) & (indices < size))
    taps_in_all = product(taps.indices.shape[1] for taps in axes)
    offset, weight, is_inside = (
        reduce(combine, parts).reshape((batch, 1, taps_in_all, samples))
        for combine, parts in (
            (Tracer.__add__, offsets),
            (Tracer.__mul__, weights),
            (Tracer.__and__, inside),
        )
    )
    offset = offset.reshape((batch, 1, taps_in_all * samples))
    rows = x.reshape((batch, channels, product(space)))
    pixels = take_along(rows, offset.broadcast((batch, channels, taps_in_all * samples)), 2)
    pixels = pixels.reshape((batch, channels, taps_in_all, samples)).cast(weight.dtype)
    return where(is_inside, pixels * weight, outside)


def _reflected(indices: Tracer, size: Size, align_corners: int) -> Tracer:
    """About the middles of the outermost pixels, or else about their edges."""
    period = 2 * (size - align_corners)
    phase = indices % period
    return minimum(phase, -phase + (period - 1 + align_corners))


@operators.add("GridSample", 16)
def _grid_sample(
    x: Tracer,
    grid: Tracer,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tracer:
    count = choose("mode", mode.removeprefix("bi"), {"nearest": 1, "linear": 2, "cubic": 4})
    choose("padding_mode", padding_mode, dict.fromkeys(["zeros", "border", "reflection"]))
    if x.rank < 3 or grid.rank != x.rank:
        raise ShapeError(f"cannot sample {x} at {grid}")
    (batch, channels, *space), outer = x.shape, grid.shape[1:-1]
    points = grid.conform((batch, *outer, len(space))).reshape((batch, product(outer), len(space)))
    points = points.cast(DType.FLOAT64) if x.dtype is DType.FLOAT64 else points.widened()
    axes = []
    for n, size in enumerate(space):
        unit = pick(points, 2, len(space) - 1 - n) + 1
        indices, weights = _taps(
            unit / 2 * (size - 1) if align_corners else (unit * size - 1) / 2, count
        )
        if padding_mode == "border":
            indices = clip(indices, 0, size - 1)
        elif padding_mode == "reflection":
            indices = _reflected(indices, size, bool(align_corners))
        axes.append(_Taps(indices, weights))
    y = reductions.reduce_sum(_weighted(x, axes), [2])
    return y.reshape((batch, channels, *outer)).cast(x.dtype)


@operators.add("AffineGrid", 20)
def _affine_grid(call: OnnxCall, theta: Tracer, size: Tracer, *, align_corners: int = 0) -> Tracer:
    shape = call.sizes(size)
    if len(shape) not in (4, 5) or not all(map(call.assumptions.assume, shape)):
        raise ShapeError(f"cannot make a grid for {call.assumptions.show(shape)}")
    batch, _, *space = shape
    rank = len(space)
    matrices = theta.widened().conform((batch, rank, rank + 1))
    *columns, grid = (
        pick(matrices, 2, n).reshape((batch, *[1] * rank, rank)) for n in range(rank + 1)
    )
    for axis, (length, column) in enumerate(zip(space, reversed(columns), strict=True), 1):
        steps, count = call.composer.iota(length).cast(grid.dtype), grid.like(length)
        unit = 2 * steps / maximum(count - 1, 1) if align_corners else (2 * steps + 1) / count
        grid = grid + (unit - 1).along(axis, rank + 2) * column
    return grid.cast(theta.dtype)


@operators.add("DeformConv", 19)
def _deform_conv(
    x: Tracer,
    weight: Tracer,
    offset: Tracer,
    bias: Tracer | None = None,
    mask: Tracer | None = None,
    *,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Tracer:
    """Samples what each tap of each window reads, and multiplies that by the weight."""
    weight, window = static_weight(weight, kernel_shape)
    slidings = explicit_slidings(x, window, strides, dilations, pads)
    x = split_axis(x.conform((x.shape[0], weight.shape[1] * group, *x.shape[2:])), 1, offset_group)
    (batch, _, each, *space), rank, taps = x.shape, len(window), product(window)
    outer = [
        window_count(size + sum(a.amounts), a.size, a.stride, a.dilation)
        for size, a in zip(space, slidings, strict=True)
    ]
    rows, places = batch * offset_group, product(outer)
    offset = offset.widened().conform((batch, offset_group * taps * rank, *outer))
    offset = offset.reshape((rows, *window, rank, *outer))
    axes = []
    for n, a in enumerate(slidings):
        starts = x.composer.iota(outer[n]).along(rank + n, 2 * rank) * a.stride - a.before
        regular = starts + x.composer.iota(a.size).along(n, 2 * rank) * a.dilation
        positions = pick(offset, 1 + rank, n) + regular.cast(offset.dtype)
        axes.append(_taps(positions.reshape((rows, taps * places)), 2))
    samples = reductions.reduce_sum(_weighted(x.reshape((rows, each, *space)), axes), [2])
    if mask:
        mask = mask.widened().conform((batch, offset_group * taps, *outer))
        samples = samples * mask.reshape((rows, 1, 1, taps * places))
    weights, depth = split_axis(weight.widened(), 0, group), weight.shape[1] * taps
    y = matmul(
        weights.reshape((*weights.shape[:2], depth)), samples.reshape((batch, group, depth, places))
    )
    return with_bias(y.reshape((batch, weight.shape[0], *outer)).cast(x.dtype), bias)


@operators.add("RoiAlign", 10)
def _roi_align(
    call: OnnxCall,
    x: Tracer,
    rois: Tracer,
    batch_indices: Tracer,
    *,
    coordinate_transformation_mode: str = "",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tracer:
    """Without a `sampling_ratio`, the size of a region decides how many samples a bin takes."""
    shifts = {"": 0.5 * (call.opset >= 16), "half_pixel": 0.5, "output_half_pixel": 0}
    shift = choose("coordinate_transformation_mode", coordinate_transformation_mode, shifts)
    combiner = choose("mode", mode.lower(), {"avg": ew.ADD, "max": ew.MAXIMUM})
    bins, boxes = (output_height, output_width), _boxes(x, rois, 4)

    def pooled(boxes: Tracer, images: Tracer) -> Tracer:
        corners = boxes * spatial_scale - shift
        positions, is_used, is_near, counts = [], [], [], []
        for n, (size, count) in enumerate(zip(x.shape[2:], bins, strict=True)):
            start, end = (pick(corners, 1, column).along(0, 5) for column in (1 - n, 3 - n))
            extent = (end - start if shift else maximum(end - start, 1)) / count
            ratio = start.like(sampling_ratio) if sampling_ratio > 0 else extent.apply(ew.CEIL)
            steps = _counting(start, sampling_ratio if sampling_ratio > 0 else _most(ratio), 3 + n)
            place = start + _counting(start, count, 1 + n) * extent + (steps + 0.5) * extent / ratio
            positions.append(where(steps < ratio, clip(place, 0, size - 1), 0))
            is_used.append(steps < ratio)
            is_near.append((place >= -1) & (place <= size))
            counts.append(maximum(ratio, 1))
        values = _in_regions(x, images, positions, 2)
        values = where(is_near[0] & is_near[1], values, 0)
        values = where(is_used[0] & is_used[1], values, 0 if combiner is ew.ADD else -float("inf"))
        y = reductions.reduce(combiner, values, [1, 5, 6])
        y = y / (counts[0] * counts[1]) if combiner is ew.ADD else _zero_where_empty(y)
        return _by_region(y).cast(x.dtype)

    if 0 < sampling_ratio <= _FEW_SAMPLES:
        return pooled(boxes, batch_indices)
    return _one_by_one(pooled, boxes, batch_indices.conform(boxes.shape[:1]))


@operators.add("MaxRoiPool", 1)
def _max_roi_pool(
    x: Tracer, rois: Tracer, *, pooled_shape: Ints, spatial_scale: float = 1.0
) -> Tracer:
    require(len(pooled_shape) == 2 and min(pooled_shape) > 0, "pooled_shape needs two lengths")

    def pooled(boxes: Tracer) -> Tracer:
        scaled = boxes * spatial_scale
        corners = (abs(scaled) + 0.5).apply(ew.FLOOR).apply(ew.COPYSIGN, scaled)
        positions, is_used = [], []
        for n, (size, count) in enumerate(zip(x.shape[2:], pooled_shape, strict=True)):
            start, end = (pick(corners, 1, column).along(0, 5) for column in (2 - n, 4 - n))
            extent, bins = maximum(end - start + 1, 1) / count, _counting(start, count, 1 + n)
            first = clip((bins * extent).apply(ew.FLOOR) + start, 0, size)
            last = clip(((bins + 1) * extent).apply(ew.CEIL) + start, 0, size)
            positions.append(first + _counting(start, _most(last - first), 3 + n))
            is_used.append(positions[-1] < last)
        values = _in_regions(x, pick(boxes, 1, 0).cast(DType.INT64), positions, 1)
        y = reductions.reduce(
            ew.MAXIMUM, where(is_used[0] & is_used[1], values, -float("inf")), [5, 6]
        )
        return _by_region(_zero_where_empty(y)).cast(x.dtype)

    return _one_by_one(pooled, _boxes(x, rois, 5))


def _one_by_one(pooled: Callable[..., Tracer], *regions: Tracer) -> Tracer:
    """Pools each region by itself. Together, all would take as many samples as the largest."""

    def pool_one(now: Iteration) -> LoopOutputs:
        y = pooled(*(narrow(x, 0, now.position, 1) for x in regions))
        return LoopOutputs([], [y.reshape(y.shape[1:])])

    _, (stacked,) = loop(regions[0].composer, regions[0].shape[0], [], pool_one)
    return stacked


def _boxes(x: Tracer, rois: Tracer, columns: int) -> Tracer:
    if x.rank != 4 or rois.rank != 2:
        raise ShapeError(f"cannot pool the regions {rois} of {x}")
    return rois.conform((rois.shape[0], columns)).widened()


def _counting(like: Tracer, count: Size, axis: int) -> Tracer:
    return like.composer.iota(count).cast(like.dtype).along(axis, like.rank)


def _most(x: Tracer) -> Size:
    """The largest of some whole numbers, and at least 1."""
    largest = reductions.reduce(ew.MAXIMUM, where(x > 1, _whole(x), 1), range(x.rank))
    return x.composer.size_of(maximum(largest, 1).reshape(()), 1)


def _in_regions(x: Tracer, images: Tracer, positions: Sequence[Tracer], count: int) -> Tracer:
    """Weighted taps at `[regions, *bins, *samples]` positions, after `[channels, taps]`."""
    rows, columns = (position.shape for position in positions)
    shape = (rows[0], rows[1], columns[2], rows[3], columns[4])
    image = checked(images.conform(shape[:1]), x.shape[0]).along(0, 5)
    flat = [p.broadcast(shape).reshape((1, product(shape))) for p in (image, *positions)]
    axes = [_Taps(flat[0].along(1, 3), flat[1].like(1)), *(_taps(p, count) for p in flat[1:])]
    values = _weighted(x.transpose([1, 0, 2, 3]).along(1, 5), axes)
    return values.reshape((*values.shape[1:3], *shape))


def _by_region(y: Tracer) -> Tracer:
    return y.reshape((y.shape[0], *y.shape[2:5])).transpose([1, 0, 2, 3])


def _zero_where_empty(y: Tracer) -> Tracer:
    return where(y.equals(-float("inf")), 0, y)
