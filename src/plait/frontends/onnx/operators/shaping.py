"""Operators that rearrange, cut, join and pad."""

from plait.frontends.onnx.registry import Ints, OnnxCall, Operators, choose, scalar
from plait.ir.assumptions import ShapeError, distance
from plait.ir.graph import require
from plait.ir.sizes import Size, ceil_divide, maximum, minimum, product, total
from plait.ops.composites import shaping
from plait.ops.composites.broadcasting import broadcast_shapes, check_broadcast
from plait.ops.composites.shaping import Border
from plait.ops.composites.tracer import Operand, Tracer

operators = Operators()


@operators.add("Reshape", 5)
def _reshape(call: OnnxCall, x: Tracer, shape: Tracer, *, allowzero: int = 0) -> Tracer:
    assumptions, sizes = call.assumptions, call.sizes(shape)
    for axis, size in enumerate(sizes):
        copied = x.shape[axis] if axis < x.rank else None
        if size == copied:
            continue
        if assumptions.is_run_time(size):
            if not assumptions.is_known(size):
                return _reshape_by_data(x, call.sizes(shape), copies=not allowzero)
            if copied is not None and not allowzero:
                is_literal = minimum(size, 1) - minimum(copied, 1)
                template = "a size of {} in the new shape stands for the old size, {}"
                assumptions.check(is_literal, template, (size, copied))
        elif not assumptions.decide(size):
            sizes[axis] = assumptions.fix(size)
        elif not allowzero and not assumptions.decide(size - 1):
            if copied is None:
                raise ShapeError(
                    f"{x} has no axis {axis} for the 0 in {assumptions.show(sizes)} to copy"
                )
            sizes[axis] = copied
    return shaping.reshape(x, sizes)


def _reshape_by_data(x: Tracer, sizes: list[Size], *, copies: bool) -> Tracer:
    """Only the running program can tell which of the sizes are 0 or -1."""
    assumptions, count = x.assumptions, product(x.shape)
    for axis, size in enumerate(sizes):
        assumptions.check(minimum(size, 0) + 1, "a shape cannot have the size {}", (size, 0))
        if copies and axis < x.rank:
            sizes[axis] = size + x.shape[axis] * (1 - minimum(distance(size, 0), 1))
    gaps = [-minimum(size, 0) for size in sizes]
    assumptions.check(1 - total(gaps), "{} sizes of the new shape are -1", (total(gaps), 0))
    rest = count // product(distance(size, 0) for size in sizes)
    pairs = zip(sizes, gaps, strict=True)
    shape = [x.composer.named(maximum(size, 0) + gap * rest) for size, gap in pairs]
    if not assumptions.assume_equal(count, product(shape)):
        raise ShapeError(f"cannot reshape {x} to {assumptions.show(shape)}")
    return x.reshape(shape)


@operators.add("Flatten", 1)
def _flatten(x: Tracer, *, axis: int = 1) -> Tracer:
    axis = axis if axis == x.rank else x.axis(axis)
    return x.reshape((product(x.shape[:axis]), product(x.shape[axis:])))


@operators.add("Squeeze", 1)
def _squeeze(call: OnnxCall, x: Tracer, axes: Tracer | Ints | None = None) -> Tracer:
    if axes is None or axes == ():
        return x.reshape(size for size in x.shape if not _is_one(call, size))
    return shaping.squeeze(x, call.integers(axes))


def _is_one(call: OnnxCall, size: Size) -> bool:
    """A rank cannot depend on the data. As a last resort, a call in which it would fails."""
    if call.known.pins_sizes and call.assumptions.is_run_time(size):
        template = "a size that depends on the data is {}, which changes the rank. Give it axes"
        call.assumptions.check(distance(size, 1) - 1, template, (size, 0))
        return False
    return call.assumptions.decide_equal(size, 1)


@operators.add("Unsqueeze", 1)
def _unsqueeze(call: OnnxCall, x: Tracer, axes: Tracer | Ints) -> Tracer:
    return shaping.unsqueeze(x, call.integers(axes))


@operators.add("Transpose", 1)
def _transpose(x: Tracer, *, perm: Ints = ()) -> Tracer:
    if perm and len(perm) != x.rank:
        raise ShapeError(f"{list(perm)} does not permute the axes of {x}")
    return x.transpose(x.axes(perm) or reversed(range(x.rank)))


@operators.add("Expand", 8)
def _expand(call: OnnxCall, x: Tracer, shape: Tracer) -> Tracer:
    sizes = tuple(call.sizes(shape))
    if not all(map(call.assumptions.assume, sizes)):
        raise ShapeError(f"cannot expand {x} to {call.assumptions.show(sizes)}")
    result = broadcast_shapes(call.assumptions, x.shape, sizes)
    for size, length in zip(sizes[::-1], result[::-1], strict=False):
        if call.assumptions.is_run_time(size):
            check_broadcast(call.assumptions, size, length)
    return x.broadcast(result)


@operators.add("Tile", 6)
def _tile(call: OnnxCall, x: Tracer, repeats: Tracer) -> Tracer:
    return shaping.tile(x, call.sizes(repeats))


@operators.add("Concat", 4)
def _concat(first: Tracer, *rest: Tracer, axis: int) -> Tracer:
    return shaping.concatenate([first, *rest], first.axis(axis))


@operators.add("Split", 2)
def _split(
    call: OnnxCall,
    x: Tracer,
    split: Tracer | Ints | None = None,
    *,
    axis: int = 0,
    num_outputs: int = 0,
) -> list[Tracer]:
    axis, count = x.axis(axis), len(call.node.outputs)
    size, lengths = x.shape[axis], call.sizes(split or ())
    may_be_even = not (lengths or call.assumptions.is_run_time(size % count))
    if not lengths and (
        not num_outputs or (may_be_even and call.assumptions.assume_equal(size % count, 0))
    ):
        lengths = [size // count] * count
    elif not lengths:
        longest = ceil_divide(size, count)
        lengths = [longest] * (count - 1) + [size - longest * (count - 1)]
    require(len(lengths) == count == (num_outputs or count), f"it does not make {count} parts")
    return shaping.split(x, axis, lengths)


@operators.add("Slice", 1)
def _slice(
    call: OnnxCall,
    x: Tracer,
    starts: Tracer | Ints,
    ends: Tracer | Ints,
    axes: Tracer | Ints | None = None,
    steps: Tracer | None = None,
) -> Tracer:
    given = call.integers(axes) if axes else ()
    firsts, stops = (_bounds(call, bounds, len(given) or 1) for bounds in (starts, ends))
    chosen = x.axes(given or range(len(firsts)))
    strides = call.integers(steps) if steps else [1] * len(firsts)
    if not len(firsts) == len(stops) == len(chosen) == len(strides) or 0 in strides:
        raise ShapeError("it needs a start, an end and a step other than 0 for each axis")
    for axis, start, stop, step in zip(chosen, firsts, stops, strides, strict=True):
        x = shaping.slice_axis(x, axis, start, stop, step)
    return x


def _bounds(call: OnnxCall, bounds: Tracer | Ints, count: int) -> list[Size]:
    """They may be a slice themselves, whose length only the running program can check."""
    if isinstance(bounds, Tracer) and call.assumptions.is_run_time(*bounds.shape):
        bounds = bounds.conform([count])
    return call.sizes(bounds)


@operators.add("Pad", 2)
def _pad(
    call: OnnxCall,
    x: Tracer,
    pads: Tracer | Ints,
    value: Tracer | float | None = None,
    axes: Tracer | None = None,
    *,
    mode: str = "constant",
) -> Tracer:
    sizes = call.sizes(pads)
    chosen = x.axes(call.integers(axes) if axes else range(x.rank))
    if len(sizes) != 2 * len(chosen):
        raise ShapeError(f"padding {len(chosen)} axes of {x} cannot take {len(sizes)} amounts")
    amounts: list[tuple[Size, Size]] = [(0, 0)] * x.rank
    for n, axis in enumerate(chosen):
        amounts[axis] = sizes[n], sizes[n + len(chosen)]
    fills: dict[str, Operand | Border] = {border.value: border for border in Border}
    fills["constant"] = scalar(x.like(value or 0))
    return shaping.pad(x, amounts, choose("mode", mode, fills))


def _blocks_first(x: Tracer, blocksize: int, mode: str) -> bool:
    """Whether the position in a block varies more slowly than the channel."""
    require(blocksize > 0, "blocksize must be positive")
    if x.rank != 4:
        raise ShapeError(f"{x} should have 4 axes")
    return choose("mode", mode, {"DCR": True, "CRD": False})


@operators.add("DepthToSpace", 1)
def _depth_to_space(x: Tracer, *, blocksize: int, mode: str = "DCR") -> Tracer:
    blocks_first = _blocks_first(x, blocksize, mode)
    batch, _, channels, height, width = shaping.split_axis(x, 1, blocksize**2).shape
    if blocks_first:
        x = x.reshape((batch, blocksize, blocksize, channels, height, width))
        x = x.transpose([0, 3, 4, 1, 5, 2])
    else:
        x = x.reshape((batch, channels, blocksize, blocksize, height, width))
        x = x.transpose([0, 1, 4, 2, 5, 3])
    return x.reshape((batch, channels, height * blocksize, width * blocksize))


@operators.add("SpaceToDepth", 1)
def _space_to_depth(x: Tracer, *, blocksize: int, mode: str = "DCR") -> Tracer:
    order = [0, 3, 5, 1, 2, 4] if _blocks_first(x, blocksize, mode) else [0, 1, 3, 5, 2, 4]
    rows, columns = (shaping.split_axis(x, axis, blocksize).shape[axis + 1] for axis in (2, 3))
    batch, channels = x.shape[:2]
    x = x.reshape((batch, channels, rows, blocksize, columns, blocksize)).transpose(order)
    return x.reshape((batch, channels * blocksize**2, rows, columns))
