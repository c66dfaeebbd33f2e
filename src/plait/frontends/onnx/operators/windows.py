"""Convolution and pooling."""

from dataclasses import replace

from plait.frontends.onnx.registry import Ints, OnnxCall, Operators, choose
from plait.ir.assumptions import LARGEST_AXIS, ShapeError
from plait.ir.graph import require
from plait.ir.sizes import product
from plait.ops import elementwise as ew
from plait.ops.composites import windows
from plait.ops.composites.norms import lp_norm
from plait.ops.composites.reductions import mean, reduce
from plait.ops.composites.tracer import Tracer
from plait.ops.composites.windows import Sliding

operators = Operators()

_COVERS_INPUT = {"NOTSET": False, "": False, "VALID": False, "SAME_UPPER": True, "SAME_LOWER": True}

operators.add("GlobalAveragePool", 1)(lambda x: mean(x, range(2, x.rank)))
operators.add("GlobalLpPool", 2)(lambda x, p=2: lp_norm(x, range(2, x.rank), p))
operators.add("GlobalMaxPool", 1)(lambda x: reduce(ew.MAXIMUM, x, range(2, x.rank)))


def explicit_slidings(
    x: Tracer, window: Ints, strides: Ints, dilations: Ints, pads: Ints
) -> list[Sliding]:
    rank = len(window)
    if not rank or x.rank != rank + 2:
        raise ShapeError(f"cannot slide a window of {list(window)} over {x}")
    strides, dilations, pads = (
        strides or [1] * rank,
        dilations or [1] * rank,
        pads or [0] * 2 * rank,
    )
    require(
        len(strides) == len(dilations) == rank and len(pads) == 2 * rank,
        f"its strides, dilations and pads are not those of {rank} axes",
    )
    require(
        min(*window, *strides, *dilations) > 0, "windows, strides and dilations must be positive"
    )
    require(
        max(*window, *strides, *dilations) <= LARGEST_AXIS,
        "windows, strides and dilations must be below 2**31, which is the limit",
    )
    require(min(pads) >= 0, "pads cannot be negative")
    return list(map(Sliding, window, strides, dilations, pads[:rank], pads[rank:]))


def _slidings(
    x: Tracer,
    window: Ints,
    strides: Ints,
    dilations: Ints,
    pads: Ints,
    auto_pad: str,
    ceil_mode: int = 0,
) -> list[Sliding]:
    axes = explicit_slidings(x, window, strides, dilations, () if auto_pad == "VALID" else pads)
    if choose("auto_pad", auto_pad, _COVERS_INPUT):
        pairs = zip(axes, x.shape[2:], strict=True)
        return [a.padded_to_cover(n, odd_one_first=auto_pad == "SAME_LOWER") for a, n in pairs]
    return [axis.rounded_up() for axis in axes] if ceil_mode and auto_pad != "VALID" else axes


def static_weight(weight: Tracer, kernel_shape: Ints) -> tuple[Tracer, Ints]:
    """The weight with fixed sizes, and its window."""
    shape = [weight.assumptions.fix(size) for size in weight.shape]
    if kernel_shape and list(kernel_shape) != shape[2:]:
        raise ShapeError(f"the weight {weight} does not have the window {list(kernel_shape)}")
    return weight.reshape(shape), shape[2:]


def with_bias(y: Tracer, bias: Tracer | None) -> Tracer:
    return y + bias.conform([y.shape[1]]).along(1, y.rank) if bias else y


@operators.add("Conv", 1)
def conv(
    x: Tracer,
    weight: Tracer,
    bias: Tracer | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tracer:
    require(group > 0, "group must be positive")
    weight, window = static_weight(weight, kernel_shape)
    axes = _slidings(x, window, strides, dilations, pads, auto_pad)
    return with_bias(windows.convolve(x, weight, axes, group), bias)


@operators.add("ConvTranspose", 1)
def _conv_transpose(
    x: Tracer,
    weight: Tracer,
    bias: Tracer | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tracer:
    weight, window = static_weight(weight, kernel_shape)
    axes = explicit_slidings(x, window, strides, dilations, pads)
    covers = choose("auto_pad", auto_pad, _COVERS_INPUT)
    extras, lengths = output_padding or [0] * len(axes), output_shape[-len(axes) :]
    require(len(extras) == len(axes), "output_padding needs a number for each axis")
    require(len(lengths) in (0, len(axes)), "output_shape needs a length for each axis")
    for n, (axis, size, extra) in enumerate(zip(axes, x.shape[2:], extras, strict=True)):
        if lengths or covers:
            length = lengths[n] if lengths else size * axis.stride
            cut = (size - 1) * axis.stride + axis.extent + extra - length
            # An output longer than the windows reach gets its zeros at the end.
            before = (x.assumptions.at_least_zero(cut) + (auto_pad != "SAME_UPPER")) // 2
            axis = replace(axis, before=before, after=cut - before)
        axes[n] = replace(axis, after=axis.after - extra)
    return with_bias(windows.convolve_transposed(x, weight, axes, group), bias)


@operators.add("MaxPool", 1)
def _max_pool(
    call: OnnxCall,
    x: Tracer,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
) -> list[Tracer]:
    axes = _slidings(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    y = windows.max_pool(x, axes)
    if len(call.node.outputs) == 1:
        return [y]
    offsets = x.composer.iota(product(x.shape)).reshape(x.shape)
    offsets = windows.max_pool_positions(x, axes, offsets)
    return [y, _column_major(offsets, x) if storage_order else offsets]


def _column_major(offsets: Tracer, x: Tracer) -> Tracer:
    """Offsets into `x`, as they are when its spatial axes are stored in reverse."""
    within = offsets.like(0)
    for size in reversed(x.shape[2:]):
        within, offsets = within * size + offsets % size, offsets / size
    return offsets * product(x.shape[2:]) + within


@operators.add("AveragePool", 1)
def _average_pool(
    x: Tracer,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tracer:
    axes = _slidings(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return windows.average_pool(x, axes, count_padding=bool(count_include_pad))


@operators.add("LpPool", 2)
def _lp_pool(
    x: Tracer,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Tracer:
    axes = _slidings(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return windows.lp_pool(x, axes, p)
