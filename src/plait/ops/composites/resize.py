"""Resizing. Each axis is resampled by itself, as a weighted sum of gathers."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from plait.ir.assumptions import ShapeError
from plait.ir.sizes import Size, product
from plait.ir.types import DType
from plait.ops.composites.indexing import take
from plait.ops.composites.reductions import reduce_sum
from plait.ops.composites.shaping import repeat_elements, replaced
from plait.ops.composites.tracer import Tracer, clip, maximum, where
from plait.ops.elementwise import CEIL, FLOOR, ROUND
from plait.records import dataclass

_EXACT_DENOMINATOR = 256
"""A scale that is a multiple of one over this gives an output length without rounding."""

_MAX_UNROLLED_TAPS = 12

_SLACK = 4
"""How much larger than the input and the output a tensor between two axes may be."""

_TIE = 1e-6
"""A float32 coordinate this near to a half is a tie, as in ONNX Runtime: 0.3 is not quite 3/10."""


@dataclass(frozen=True)
class ResizedAxis:
    """An axis to resize. `region` is the part of it that "tf_crop_and_resize" covers."""

    number: int
    old: Size
    new: Size
    scale: float | Fraction | None  # a float if the model gives it, and None for new / old
    region: tuple[float, float] = (0.0, 1.0)


@dataclass(frozen=True)
class _Lengths:
    """The facts of an axis, as scalars of the dtype in which coordinates are computed."""

    old: Tracer
    new: Tracer
    scale: tuple[Tracer, Tracer]  # a numerator and a denominator
    region: tuple[float, float]

    def unscaled(self, x: Tracer) -> Tracer:
        """Divides last, so that a result that should be a whole or a half is exactly that."""
        return x * self.scale[1] / self.scale[0]


def _half_pixel(i: Tracer, n: _Lengths) -> Tracer:
    return n.unscaled(i + 0.5) - 0.5


def _symmetric(i: Tracer, n: _Lengths) -> Tracer:
    return n.unscaled(i + 0.5 - n.new / 2) + (n.old - 1) / 2


def _cropped(i: Tracer, n: _Lengths) -> Tracer:
    (start, end), last = n.region, n.old - 1
    spread = start * last + i * (end - start) * last / (n.new - 1)
    return where(n.new > 1, spread, 0.5 * (start + end) * last)


COORDINATES: dict[str, Callable[[Tracer, _Lengths], Tracer]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda i, n: where(n.new > 1, _half_pixel(i, n), 0),
    "align_corners": lambda i, n: i * (n.old - 1) / maximum(n.new - 1, 1),
    "asymmetric": lambda i, n: n.unscaled(i),
    "tf_half_pixel_for_nn": lambda i, n: n.unscaled(i + 0.5),
    "tf_crop_and_resize": _cropped,
}


def _rounded(x: Tracer, goes_up: Callable[[Tracer, float], Tracer]) -> Tracer:
    floor = x.apply(FLOOR)
    return where(goes_up(x - floor - 0.5, _TIE * (x.dtype is DType.FLOAT32)), floor + 1, floor)


ROUNDINGS: dict[str, Callable[[Tracer], Tracer]] = {
    "round_prefer_floor": lambda x: _rounded(x, lambda excess, slack: excess > slack),
    "round_prefer_ceil": lambda x: _rounded(x, lambda excess, slack: excess >= -slack),
    "floor": lambda x: x.apply(FLOOR),
    "ceil": lambda x: x.apply(CEIL),
}

_REPEATING = {
    ("asymmetric", "floor"),
    ("tf_half_pixel_for_nn", "floor"),
    ("half_pixel", "round_prefer_floor"),
    ("half_pixel", "round_prefer_ceil"),
}
"""With these, the nearest neighbours at a whole scale are each element repeated."""


def triangle(distance: Tracer) -> Tracer:
    return maximum(1 - distance, 0)


def cubic(a: float, distance: Tracer) -> Tracer:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return where(distance <= 1, near, where(distance < 2, far, 0))


@dataclass(frozen=True)
class Filter:
    """An interpolation filter. With `antialias`, it is widened where an axis shrinks."""

    radius: int
    weight: Callable[[Tracer], Tracer]  # of a distance
    antialias: bool
    exclude_outside: bool

    def sample(self, x: Tracer, axis: ResizedAxis, coordinates: Tracer) -> Tracer:
        stretch = 1.0
        if self.antialias:
            fix = x.assumptions.fix
            stretch = min(float(axis.scale or max(fix(axis.new), 1) / fix(axis.old)), 1)
        reach = math.ceil(self.radius / stretch)
        if 2 * reach > _MAX_UNROLLED_TAPS:
            return self._sample_widely(x, axis, coordinates, stretch, reach)
        taps = [coordinates.apply(FLOOR) + offset for offset in range(1 - reach, reach + 1)]
        weights = [self.weight(abs(tap - coordinates) * stretch) for tap in taps]
        if self.exclude_outside:
            pairs = zip(taps, weights, strict=True)
            weights = [where((tap >= 0) & (tap < axis.old), weight, 0) for tap, weight in pairs]
        if self.exclude_outside or self.antialias:
            weights = [weight / sum(weights[1:], weights[0]) for weight in weights]
        first, *rest = (
            _at(x, axis, tap) * weight.cast(x.dtype).along(axis.number, x.rank)
            for tap, weight in zip(taps, weights, strict=True)
        )
        return sum(rest, first)

    def _sample_widely(
        self, x: Tracer, axis: ResizedAxis, coordinates: Tracer, stretch: float, reach: int
    ) -> Tracer:
        """For an antialiasing filter: its taps are an axis, over which a reduction runs."""
        coordinates = coordinates.along(0, 2)
        offsets = (x.composer.iota(2 * reach) + (1 - reach)).cast(coordinates.dtype)
        taps = coordinates.apply(FLOOR) + offsets
        weights = self.weight(abs(taps - coordinates) * stretch)
        if self.exclude_outside:
            weights = where((taps >= 0) & (taps < axis.old), weights, 0)
        weights = (weights / reduce_sum(weights, [1])).cast(x.dtype).along(axis.number, x.rank + 1)
        sums = reduce_sum(_at(x, axis, taps) * weights, [axis.number + 1])
        return sums.reshape(replaced(x.shape, axis.number, axis.new))


def _at(x: Tracer, axis: ResizedAxis, positions: Tracer) -> Tracer:
    return take(x, clip(positions.cast(DType.INT64), 0, axis.old - 1), axis.number)


def _coordinates(x: Tracer, axis: ResizedAxis, transformation: str, *, is_nearest: bool) -> Tracer:
    """Where each element of the output lies along the input's axis.

    A nearest neighbour at a ratio of lengths is exact, since float64 holds their products.
    """
    is_ratio = not isinstance(axis.scale, float)
    is_exact = is_nearest and is_ratio and transformation != "tf_crop_and_resize"
    i = x.composer.iota(axis.new).cast(DType.FLOAT64 if is_exact else DType.FLOAT32)
    old, new = i.like(axis.old), i.like(axis.new)
    match axis.scale:
        case None:
            scale = new, old
        case Fraction(numerator=numerator, denominator=denominator):
            scale = i.like(numerator), i.like(denominator)
        case factor:
            scale = i.like(factor), i.like(1)
    lengths = _Lengths(old, new, scale, axis.region)
    return COORDINATES[transformation](i, lengths)


def by_scale(x: Tracer, number: int, scale: float) -> ResizedAxis:
    if not 0 < scale < math.inf:
        raise ShapeError(f"cannot resize {x} by {scale}")
    old, ratio = x.shape[number], Fraction(scale)
    if ratio.denominator <= _EXACT_DENOMINATOR:
        return ResizedAxis(number, old, old * ratio.numerator // ratio.denominator, scale)
    if x.assumptions.is_run_time(old):
        length = x.composer.sizes([old], ()).cast(DType.FLOAT32) * scale
        return ResizedAxis(number, old, x.composer.size_of(length, 0), scale)
    return ResizedAxis(number, old, int(np.float32(scale) * x.assumptions.fix(old)), scale)


def to_size(x: Tracer, number: int, new: Size) -> ResizedAxis:
    old = x.shape[number]
    times = 1 if new == old else new // old
    whole = Fraction(times) if isinstance(times, int) and times * old == new else None
    return ResizedAxis(number, old, new, whole)


def _in_order(x: Tracer, axes: Sequence[ResizedAxis]) -> Sequence[ResizedAxis]:
    """Axes that shrink go first, if a step would otherwise outgrow the input and the output."""
    assumptions, olds, news = x.assumptions, [a.old for a in axes], [a.new for a in axes]
    if assumptions.is_run_time(*olds, *news):
        return axes
    if not all(axis.scale for axis in axes):  # then only a guard can tell
        steps = (product([*news[:n], *olds[n:]]) for n in range(1, len(axes)))
        if all(assumptions.decide(_SLACK * (product(olds) + product(news)) - n) for n in steps):
            return axes
    return sorted(
        axes, key=lambda a: a.scale >= 1 if a.scale else assumptions.decide(a.new - a.old)
    )


def resample(
    x: Tracer,
    axes: Sequence[ResizedAxis],
    transformation: str,
    method: Filter | str,
    outside: float = 0,
) -> Tracer:
    """`x` resized along `axes`. `transformation` is a key of `COORDINATES`.

    `method` is a filter, or the key in `ROUNDINGS` that finds the nearest neighbour.
    """
    y = x
    if isinstance(method, Filter):
        y = x.widened() if x.dtype.is_float else x.cast(DType.FLOAT64)
    insides = []
    for axis in _in_order(x, axes):
        if axis.new == axis.old and axis.scale == 1 and axis.region == (0, 1):
            continue
        coordinates = _coordinates(x, axis, transformation, is_nearest=isinstance(method, str))
        if isinstance(method, Filter):
            y = method.sample(y, axis, coordinates)
        elif (transformation, method) in _REPEATING and axis.scale and axis.scale % 1 == 0:
            y = repeat_elements(y, axis.number, int(axis.scale))
        else:
            y = _at(y, axis, ROUNDINGS[method](coordinates))
        if transformation == "tf_crop_and_resize":
            inside = (coordinates >= 0) & (coordinates <= axis.old - 1)
            insides.append(inside.along(axis.number, x.rank))
    for inside in insides:
        y = where(inside, y, outside)
    if y.dtype.is_float and x.dtype.is_integer:
        limits = np.iinfo(x.dtype.numpy)
        y = clip(y.apply(ROUND), limits.min, limits.max)
    return y.cast(x.dtype)
