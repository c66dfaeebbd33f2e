"""Resize and Upsample."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial

from plait.frontends.onnx.registry import Ints, OnnxCall, Operators, choose
from plait.ir.assumptions import ShapeError
from plait.ir.sizes import Size, product
from plait.ops.composites.resize import (
    COORDINATES,
    ROUNDINGS,
    Filter,
    ResizedAxis,
    by_scale,
    cubic,
    resample,
    to_size,
    triangle,
)
from plait.ops.composites.tracer import Tracer

operators = Operators()


def _by_sizes(x: Tracer, numbers: Ints, sizes: Sequence[Size], policy: str) -> list[ResizedAxis]:
    assumptions, olds = x.assumptions, [x.shape[number] for number in numbers]
    for old, new in zip(olds, sizes, strict=True):
        if old != new and not (assumptions.assume(new) and assumptions.assume(old - 1)):
            raise ShapeError(f"cannot resize {x} to {assumptions.show(sizes)}")
    policies = {"stretch": None, "not_larger": min, "not_smaller": max}
    if pick := choose("keep_aspect_ratio_policy", policy, policies):
        lengths = [assumptions.fix(old) for old in olds]
        pairs = zip(sizes, lengths, strict=True)
        scale = pick(Fraction(assumptions.fix(new), n or 1) for new, n in pairs)
        return [
            ResizedAxis(number, old, int(scale * n + 0.5), scale)
            for number, old, n in zip(numbers, olds, lengths, strict=True)
        ]
    return list(map(partial(to_size, x), numbers, sizes))


@operators.add("Resize", 10)
def _resize(
    call: OnnxCall,
    x: Tracer,
    roi: Tracer | None = None,
    scales: Tracer | None = None,
    sizes: Tracer | None = None,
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
) -> Tracer:
    if call.opset == 10:
        return _upsample(call, x, roi or (), mode=mode)
    numbers = x.axes(axes) or range(x.rank)
    given = [term for term in (scales, sizes) if term and product(term.shape) != 0]
    if len(given) != 1:
        raise ShapeError("it needs either scales or sizes")
    wanted = given[0].conform([len(numbers)])
    if given[0] is sizes:
        resized = _by_sizes(x, numbers, call.sizes(wanted), keep_aspect_ratio_policy)
    else:
        resized = list(map(partial(by_scale, x), numbers, call.array(wanted).tolist()))
    if coordinate_transformation_mode == "tf_crop_and_resize" and roi:
        starts, ends = call.array(roi.conform([2 * len(numbers)])).reshape(2, -1).tolist()
        regions = zip(resized, starts, ends, strict=True)
        resized = [replace(axis, region=(start, end)) for axis, start, end in regions]
    options = bool(antialias), bool(exclude_outside)
    filters = {
        "nearest": None,
        "linear": Filter(1, triangle, *options),
        "cubic": Filter(2, partial(cubic, cubic_coeff_a), *options),
    }
    method = choose("mode", mode, filters) or nearest_mode
    choose("coordinate_transformation_mode", coordinate_transformation_mode, COORDINATES)
    if isinstance(method, str):
        choose("nearest_mode", method, ROUNDINGS)
    return resample(x, resized, coordinate_transformation_mode, method, extrapolation_value)


@operators.add("Upsample", 7)
def _upsample(
    call: OnnxCall, x: Tracer, scales: Tracer | Sequence[float], *, mode: str = "nearest"
) -> Tracer:
    factors = call.array(scales).ravel().tolist() if isinstance(scales, Tracer) else scales
    if len(factors) != x.rank:
        raise ShapeError(f"resizing {x} takes {x.rank} scales, not {len(factors)}")
    linear = choose("mode", mode, {"nearest": None, "linear": Filter(1, triangle, False, False)})
    axes = [by_scale(x, number, factor) for number, factor in enumerate(factors)]
    if linear:
        return resample(x, axes, "asymmetric", linear)
    for axis, factor in zip(axes, factors, strict=True):
        x = resample(x, [axis], "asymmetric", "floor" if factor >= 1 else "ceil")
    return x
