"""Resize and Upsample. Each axis is resampled by itself, as a weighted sum of gathers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial

import numpy as np

from plait.frontends.onnx.registry import Call, Ints, Operators, choose
from plait.ir.assumptions import Misfit
from plait.ir.sizes import Size, product
from plait.ir.types import DType
from plait.ops.composites.indexing import take
from plait.ops.composites.shaping import repeat_elements
from plait.ops.composites.terms import Term, clip, maximum, where
from plait.ops.elementwise import CEIL, FLOOR, ROUND

operators = Operators()

_EXACT_DENOMINATOR = 256
"""A scale that is a multiple of one over this gives an output length without rounding."""

_SLACK = 4
"""How much larger than the input and the output a tensor between two axes may be."""

_TIE = 1e-6
"""A float32 coordinate this near to a half is a tie, as in ONNX Runtime: 0.3 is not quite 3/10."""


@dataclass(frozen=True)
class _Axis:
    number: int
    old: Size
    new: Size
    scale: float | Fraction | None  # a float if the model gives it, and None for new / old
    region: tuple[float, float] = (0.0, 1.0)


@dataclass(frozen=True)
class _Lengths:
    """The facts of an axis, as scalars of the dtype in which coordinates are computed."""

    old: Term
    new: Term
    scale: tuple[Term, Term]  # a numerator and a denominator
    region: tuple[float, float]

    def unscaled(self, x: Term) -> Term:
        """Divides last, so that a result that should be a whole or a half is exactly that."""
        return x * self.scale[1] / self.scale[0]


def _half_pixel(i: Term, n: _Lengths) -> Term:
    return n.unscaled(i + 0.5) - 0.5


def _symmetric(i: Term, n: _Lengths) -> Term:
    return n.unscaled(i + 0.5 - n.new / 2) + (n.old - 1) / 2


def _cropped(i: Term, n: _Lengths) -> Term:
    (start, end), last = n.region, n.old - 1
    spread = start * last + i * (end - start) * last / (n.new - 1)
    return where(n.new > 1, spread, 0.5 * (start + end) * last)


_COORDINATES: dict[str, Callable[[Term, _Lengths], Term]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda i, n: where(n.new > 1, _half_pixel(i, n), 0),
    "align_corners": lambda i, n: i * (n.old - 1) / maximum(n.new - 1, 1),
    "asymmetric": lambda i, n: n.unscaled(i),
    "tf_half_pixel_for_nn": lambda i, n: n.unscaled(i + 0.5),
    "tf_crop_and_resize": _cropped,
}


def _rounded(x: Term, goes_up: Callable[[Term, float], Term]) -> Term:
    floor = x.apply(FLOOR)
    return where(goes_up(x - floor - 0.5, _TIE * (x.dtype is DType.FLOAT32)), floor + 1, floor)


_ROUNDINGS: dict[str, Callable[[Term], Term]] = {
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


def _triangle(distance: Term) -> Term:
    return maximum(1 - distance, 0)


def cubic(a: float, distance: Term) -> Term:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return where(distance <= 1, near, where(distance < 2, far, 0))


@dataclass(frozen=True)
class _Filter:
    radius: int
    weight: Callable[[Term], Term]  # of a distance
    antialias: bool
    exclude_outside: bool

    def sample(self, x: Term, axis: _Axis, coordinates: Term) -> Term:
        stretch = 1.0
        if self.antialias:
            fix = x.assumptions.fix
            stretch = min(float(axis.scale or max(fix(axis.new), 1) / fix(axis.old)), 1)
        reach = math.ceil(self.radius / stretch)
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


def _at(x: Term, axis: _Axis, positions: Term) -> Term:
    return take(x, clip(positions.cast(DType.INT64), 0, axis.old - 1), axis.number)


def _coordinates(x: Term, axis: _Axis, transformation: str, *, is_nearest: bool) -> Term:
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
    return choose("coordinate_transformation_mode", transformation, _COORDINATES)(i, lengths)


def _by_scale(x: Term, number: int, scale: float) -> _Axis:
    if not 0 < scale < math.inf:
        raise Misfit(f"cannot resize {x} by {scale}")
    old, ratio = x.shape[number], Fraction(scale)
    if ratio.denominator <= _EXACT_DENOMINATOR:
        return _Axis(number, old, old * ratio.numerator // ratio.denominator, scale)
    if x.assumptions.is_run_time(old):
        length = x.composer.sizes([old], ()).cast(DType.FLOAT32) * scale
        return _Axis(number, old, x.composer.size_of(length, 0), scale)
    return _Axis(number, old, int(np.float32(scale) * x.assumptions.fix(old)), scale)


def _by_sizes(x: Term, numbers: Ints, sizes: Sequence[Size], policy: str) -> list[_Axis]:
    assumptions, olds = x.assumptions, [x.shape[number] for number in numbers]
    for old, new in zip(olds, sizes, strict=True):
        if old != new and not (assumptions.assume(new) and assumptions.assume(old - 1)):
            raise Misfit(f"cannot resize {x} to {assumptions.show(sizes)}")
    policies = {"stretch": None, "not_larger": min, "not_smaller": max}
    if pick := choose("keep_aspect_ratio_policy", policy, policies):
        lengths = [assumptions.fix(old) for old in olds]
        pairs = zip(sizes, lengths, strict=True)
        scale = pick(Fraction(assumptions.fix(new), n or 1) for new, n in pairs)
        return [
            _Axis(number, old, int(scale * n + 0.5), scale)
            for number, old, n in zip(numbers, olds, lengths, strict=True)
        ]
    axes = []
    for number, old, new in zip(numbers, olds, sizes, strict=True):
        times = 1 if new == old else new // old
        whole = Fraction(times) if isinstance(times, int) and times * old == new else None
        axes.append(_Axis(number, old, new, whole))
    return axes


@operators.add("Resize", 10)
def _resize(
    call: Call,
    x: Term,
    roi: Term | None = None,
    scales: Term | None = None,
    sizes: Term | None = None,
    *,
    antialias: int = 0,
    axes: Ints = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Term:
    if call.opset == 10:
        return _upsample(call, x, roi or (), mode=mode)
    numbers = x.axes(axes) or range(x.rank)
    given = [term for term in (scales, sizes) if term and product(term.shape) != 0]
    if len(given) != 1:
        raise Misfit("it needs either scales or sizes")
    wanted = given[0].conform([len(numbers)])
    if given[0] is sizes:
        resized = _by_sizes(x, numbers, call.sizes(wanted), keep_aspect_ratio_policy)
    else:
        resized = list(map(partial(_by_scale, x), numbers, call.array(wanted).tolist()))
    if coordinate_transformation_mode == "tf_crop_and_resize" and roi:
        starts, ends = call.array(roi.conform([2 * len(numbers)])).reshape(2, -1).tolist()
        regions = zip(resized, starts, ends, strict=True)
        resized = [replace(axis, region=(start, end)) for axis, start, end in regions]
    options = bool(antialias), bool(exclude_outside)
    filters = {
        "nearest": None,
        "linear": _Filter(1, _triangle, *options),
        "cubic": _Filter(2, partial(cubic, cubic_coeff_a), *options),
    }
    method = choose("mode", mode, filters) or nearest_mode
    return _resample(x, resized, coordinate_transformation_mode, method, extrapolation_value)


@operators.add("Upsample", 7)
def _upsample(
    call: Call, x: Term, scales: Term | Sequence[float], *, mode: str = "nearest"
) -> Term:
    factors = call.array(scales).ravel().tolist() if isinstance(scales, Term) else scales
    if len(factors) != x.rank:
        raise Misfit(f"resizing {x} takes {x.rank} scales, not {len(factors)}")
    linear = choose("mode", mode, {"nearest": None, "linear": _Filter(1, _triangle, False, False)})
    axes = [_by_scale(x, number, factor) for number, factor in enumerate(factors)]
    if linear:
        return _resample(x, axes, "asymmetric", linear)
    for axis, factor in zip(axes, factors, strict=True):
        x = _resample(x, [axis], "asymmetric", "floor" if factor >= 1 else "ceil")
    return x


def _in_order(x: Term, axes: Sequence[_Axis]) -> Sequence[_Axis]:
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


def _resample(
    x: Term, axes: Sequence[_Axis], transformation: str, method: _Filter | str, outside: float = 0
) -> Term:
    """`method` is a filter, or the rounding that finds the nearest neighbour."""
    y = x
    if isinstance(method, _Filter):
        y = x.widened() if x.dtype.is_float else x.cast(DType.FLOAT64)
    insides = []
    for axis in _in_order(x, axes):
        if axis.new == axis.old and axis.scale == 1 and axis.region == (0, 1):
            continue
        coordinates = _coordinates(x, axis, transformation, is_nearest=isinstance(method, str))
        if isinstance(method, _Filter):
            y = method.sample(y, axis, coordinates)
        elif (transformation, method) in _REPEATING and axis.scale and axis.scale % 1 == 0:
            y = repeat_elements(y, axis.number, int(axis.scale))
        else:
            y = _at(y, axis, choose("nearest_mode", method, _ROUNDINGS)(coordinates))
        if transformation == "tf_crop_and_resize":
            inside = (coordinates >= 0) & (coordinates <= axis.old - 1)
            insides.append(inside.along(axis.number, x.rank))
    for inside in insides:
        y = where(inside, y, outside)
    if y.dtype.is_float and x.dtype.is_integer:
        limits = np.iinfo(x.dtype.numpy)
        y = clip(y.apply(ROUND), limits.min, limits.max)
    return y.cast(x.dtype)
