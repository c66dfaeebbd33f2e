"""Convolution and pooling, and their gradients."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from plait.frontends.torch.registry import AtenCall, AtenOperators
from plait.ir.sizes import Size, product
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites import windows
from plait.ops.composites.products import matmul
from plait.ops.composites.reductions import reduce, reduce_sum
from plait.ops.composites.scattering import scatter_along
from plait.ops.composites.shaping import flip, move_axis, pad, repeat_elements, split_axis
from plait.ops.composites.tracer import Tracer, maximum, minimum, where
from plait.ops.composites.windows import Sliding, convolve, convolve_transposed
from plait.ops.reductions import identity
from plait.ops.views import Window

operators = AtenOperators()

Ints = Sequence[Size]


def _slidings(x: Tracer, rank: int, *settings: Ints) -> list[Sliding]:
    """From sizes, strides, dilations and padding. One number may stand for all axes."""
    each = ([x.assumptions.fix(n) for n in given] * (rank // len(given)) for given in settings)
    return [Sliding(k, s, d, p, p) for k, s, d, p in zip(*each, strict=True)]


def _static(weight: Tracer) -> Tracer:
    return weight.widened().reshape(map(weight.assumptions.fix, weight.shape))


@operators.add("convolution")
def _convolution(
    call: AtenCall,
    x: Tracer,
    weight: Tracer,
    bias: Tracer | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: Size,
) -> Tracer:
    x, weight, groups = x.widened(), _static(weight), x.assumptions.fix(groups)
    axes = _slidings(x, x.rank - 2, weight.shape[2:], stride, dilation, padding)
    if transposed:
        extras = list(output_padding) * (len(axes) // len(output_padding))
        axes = [replace(a, after=a.after - n) for a, n in zip(axes, extras, strict=True)]
    y = (convolve_transposed if transposed else convolve)(x, weight, axes, groups)
    return y + bias.widened().along(1, y.rank) if bias else y


@operators.add("convolution_backward")
def _convolution_backward(call: AtenCall, *arguments: Any) -> list[Tracer | None]:
    gradient, x, weight, _, stride, padding, dilation, transposed, _, groups, wanted = arguments
    gradient, x, weight = gradient.widened(), x.widened(), _static(weight)
    groups = x.assumptions.fix(groups)
    axes = _slidings(x, x.rank - 2, weight.shape[2:], stride, dilation, padding)
    results: list[Tracer | None] = [None] * 3
    if wanted[0] and transposed:
        results[0] = _cropped(convolve(gradient, weight, axes, groups), x.shape[2:])
    elif wanted[0]:
        results[0] = _spread(gradient, weight, axes, groups, x.shape[2:])
    if wanted[1]:
        fine, coarse = (gradient, x) if transposed else (x, gradient)
        results[1] = _weight_gradient(fine, coarse, axes, groups)
    if wanted[2]:
        results[2] = reduce_sum(gradient, [0, *range(2, x.rank)]).reshape([gradient.shape[1]])
    return results


def _cropped(x: Tracer, space: Ints) -> Tracer:
    """Cut, or padded with zeros, to `space` along the axes after the first two."""
    ends = ((0, new - old) for old, new in zip(x.shape[2:], space, strict=False))
    return pad(x, [(0, 0), (0, 0), *ends, *[(0, 0)] * (x.rank - 2 - len(space))], 0)


def _spread(x: Tracer, weight: Tracer, axes: Sequence[Sliding], groups: int, space: Ints) -> Tracer:
    """The transposed convolution whose result has the lengths `space`."""
    ends = zip(axes, x.shape[2:], space, strict=True)
    cut = [replace(a, after=(n - 1) * a.stride + a.extent - a.before - m) for a, n, m in ends]
    if any(axis.stride > 1 for axis in axes):
        return convolve_transposed(x, weight, cut, groups)
    flipped = split_axis(weight, 0, groups)
    for axis in range(3, flipped.rank):
        flipped = flip(flipped, axis)
    flipped = move_axis(flipped, 2, 1)
    flipped = flipped.reshape((groups * weight.shape[1], *flipped.shape[2:]))
    full = [replace(a, before=a.extent - 1 - a.before, after=a.extent - 1 - a.after) for a in cut]
    if all(x.assumptions.is_known(n) for axis in full for n in axis.amounts):
        return convolve(x, flipped, full, groups)
    return convolve_transposed(x, weight, cut, groups)


def _patches(x: Tracer, axes: Sequence[Sliding], fill: float) -> Tracer:
    """`x` with trailing axes that run over each window."""
    sizes, strides, dilations = zip(*((a.size, a.stride, a.dilation) for a in axes), strict=True)
    padded = pad(x, [(0, 0), (0, 0), *(axis.amounts for axis in axes)], fill)
    return padded.apply(Window(tuple(range(2, x.rank)), sizes, strides, dilations))


def _weight_gradient(x: Tracer, gradient: Tracer, axes: Sequence[Sliding], groups: int) -> Tracer:
    """A convolution of `x` with the gradient, in which the batch and the channels change places."""
    rank, (batch, out, *space) = len(axes), gradient.shape
    window, each = tuple(axis.size for axis in axes), x.shape[1] // groups
    if each == 1 and out == groups:  # depthwise, where no product has more than one column
        products = _cropped(_patches(x, axes, 0), space) * gradient.along(0, 2 * rank + 2)
        return reduce_sum(products, [0, *range(2, rank + 2)]).reshape((out, 1, *window))
    if all(isinstance(size, int) for size in space):
        gradient, batch = _static(gradient), x.assumptions.fix(batch)
        swapped = [
            Sliding(x.assumptions.fix(n), a.dilation, a.stride, a.before, a.after)
            for a, n in zip(axes, space, strict=True)
        ]
        x = split_axis(x, 1, groups).transpose([2, 1, 0, *range(3, rank + 3)])
        x = x.reshape((each, groups * batch, *x.shape[3:]))
        sums = convolve(x, move_axis(gradient, 0, 1), swapped, groups)
        return move_axis(_cropped(sums, window), 0, 1)
    # A window must have a fixed size, so with dynamic lengths it is a product with the patches.
    patches = split_axis(_cropped(_patches(x, axes, 0), space), 1, groups)
    patches = patches.transpose([1, 0, *range(3, 3 + 2 * rank), 2])
    patches = patches.reshape((groups, batch * product(space), product(window) * each))
    rows = move_axis(gradient, 0, 1).reshape((groups, out // groups, batch * product(space)))
    return move_axis(matmul(rows, patches).reshape((out, *window, each)), rank + 1, 1)


def _pooling(
    x: Tracer, rank: int, size: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool
) -> tuple[Tracer, list[Sliding]]:
    """`x` with a batch axis, and how the window moves."""
    axes = _slidings(x, rank, size, stride or size, dilation, padding)
    return x.along(rank + 2 - x.rank, rank + 2), [a.rounded_up() if ceil_mode else a for a in axes]


def _like(result: Tracer, x: Tracer) -> Tracer:
    """Without the batch axis, if `x` has none."""
    return result.reshape(result.shape[result.rank - x.rank :])


def _places(x: Tracer) -> Tracer:
    """The number of each element within its channel."""
    return x.composer.iota(product(x.shape[2:])).reshape(x.shape[2:]).along(2, x.rank)


def _max_pool(rank: int, call: AtenCall, x: Tracer, *settings: Any) -> list[Tracer]:
    batched, axes = _pooling(x, rank, *settings)
    values = windows.max_pool(batched, axes)
    # The place is that of the last NaN, or else of the first maximum. Padding has the place -1.
    patches, within = _patches(batched, axes, 0), range(rank + 2, 2 * rank + 2)
    places = _patches(_places(batched).cast(_index_dtype(batched)), axes, -1)
    never = identity(ew.MINIMUM, places.dtype)
    is_largest = patches.equals(values.along(0, patches.rank)) & (places >= 0)
    ranks = where(patches.is_nan(), ~places, where(is_largest, places, never))
    best = reduce(ew.MINIMUM, ranks, within).reshape(values.shape)
    return [_like(values, x), _like(where(best < 0, ~best, best), x)]


def _index_dtype(x: Tracer) -> DType:
    return DType.INT32 if x.assumptions.assume(2**31 - 2 - product(x.shape[2:])) else DType.INT64


def _max_pool_backward(
    rank: int, call: AtenCall, gradient: Tracer, x: Tracer, *settings: Any
) -> Tracer:
    batched, axes = _pooling(x, rank, *settings[:-1])
    gradient, places = (y.along(rank + 2 - y.rank, rank + 2) for y in (gradient, settings[-1]))
    if all(axis.extent <= axis.stride and axis.before == 0 for axis in axes):  # a map, which fuses
        dtype = _index_dtype(batched)
        gradient, places = (_repeated(y, axes, batched) for y in (gradient, places.cast(dtype)))
        return _like(where(places.equals(_places(batched).cast(dtype)), gradient, 0), x)
    return _add_at(gradient, places, batched).reshape(x.shape)


def _adaptive_max_pool_backward(
    rank: int, call: AtenCall, gradient: Tracer, x: Tracer, places: Tracer
) -> Tracer:
    batched = (y.along(rank + 2 - y.rank, rank + 2) for y in (gradient, places, x))
    return _add_at(*batched).reshape(x.shape)


def _repeated(pooled: Tracer, axes: Sequence[Sliding], x: Tracer) -> Tracer:
    """Each element of `x` gets that of its window. This is done with the channels last, so that
    the transposes cancel those of the convolutions around it.
    """
    y = move_axis(pooled, 1, x.rank - 1)
    for n, axis in enumerate(axes, 1):
        y = repeat_elements(y, n, axis.stride)
    return _cropped(move_axis(y, x.rank - 1, 1), x.shape[2:])


def _add_at(gradient: Tracer, places: Tracer, x: Tracer) -> Tracer:
    gradient, places = (y.reshape((*y.shape[:2], product(y.shape[2:]))) for y in (gradient, places))
    zeros = gradient.widened().like(0).broadcast((*x.shape[:2], product(x.shape[2:])))
    return scatter_along(zeros, places, gradient.widened(), 2, ew.ADD)


def _divisors(
    x: Tracer, axes: Sequence[Sliding], counts: Ints, count_padding: bool, override: int | None
) -> Tracer:
    """For each window of an average pool."""
    if override:
        return x.like(override)
    result = x.like(1)
    for n, (axis, count) in enumerate(zip(axes, counts, strict=True), 2):
        if axis.overhang == 0 and (count_padding or axis.before == 0):
            result = result * axis.size
            continue
        start = x.composer.iota(count) * axis.stride - axis.before
        end = minimum(start + axis.size, x.shape[n] + axis.after * count_padding)
        covered = end - (start if count_padding else maximum(start, 0))
        result = result * covered.cast(x.dtype).along(n, x.rank)
    return result


def _average_pool(rank: int, call: AtenCall, x: Tracer, *settings: Any) -> Tracer:
    size, stride, padding, ceil_mode, count_padding, override = settings
    batched, axes = _pooling(x.widened(), rank, size, stride, padding, [1], ceil_mode)
    sums = reduce_sum(_patches(batched, axes, 0), range(rank + 2, 2 * rank + 2))
    sums = sums.reshape(sums.shape[: rank + 2])
    return _like(sums / _divisors(batched, axes, sums.shape[2:], count_padding, override), x)


def _average_pool_backward(
    rank: int, call: AtenCall, gradient: Tracer, x: Tracer, *settings: Any
) -> Tracer:
    size, stride, padding, ceil_mode, count_padding, override = settings
    batched, axes = _pooling(x.widened(), rank, size, stride, padding, [1], ceil_mode)
    shares = gradient.widened().along(rank + 2 - x.rank, rank + 2)
    shares = shares / _divisors(batched, axes, shares.shape[2:], count_padding, override)
    if all(axis.size == axis.stride and axis.before == 0 for axis in axes):
        return _like(_repeated(shares, axes, batched), x)
    channels = x.assumptions.fix(batched.shape[1])
    ones = shares.like(1).broadcast((channels, 1, *(axis.size for axis in axes)))
    return _like(_spread(shares, ones, axes, channels, batched.shape[2:]), x)


for _rank in (2, 3):
    operators[f"max_pool{_rank}d_with_indices"] = partial(_max_pool, _rank)
    operators[f"max_pool{_rank}d_with_indices_backward"] = partial(_max_pool_backward, _rank)
    operators[f"adaptive_max_pool{_rank}d_backward"] = partial(_adaptive_max_pool_backward, _rank)
    operators[f"avg_pool{_rank}d"] = partial(_average_pool, _rank)
    operators[f"avg_pool{_rank}d_backward"] = partial(_average_pool_backward, _rank)
