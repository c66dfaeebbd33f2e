"""Views, and operators that join, cut and pad."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from plait.frontends.torch.registry import AtenCall, AtenOperators, Scalar, axis_of, refuse_unless
from plait.ir.assumptions import ShapeError
from plait.ir.sizes import Size, product
from plait.ir.types import DType
from plait.ops.composites import shaping
from plait.ops.composites.indexing import take, triangle
from plait.ops.composites.scattering import scatter_rows
from plait.ops.composites.shaping import BEYOND_ANY_AXIS, Border, narrow, pad, pick
from plait.ops.composites.tracer import Tracer, where
from plait.ops.updates import DynamicSlice
from plait.ops.views import Window

operators = AtenOperators()


@operators.add("view _unsafe_view")
def _view(call: AtenCall, x: Tracer, shape: Sequence[Size]) -> Tracer:
    return shaping.reshape(x, shape)


@operators.add("permute")
def _permute(call: AtenCall, x: Tracer, dims: Sequence[int]) -> Tracer:
    return x.transpose(x.axes(dims))


@operators.add("transpose.int t")
def _transpose(call: AtenCall, x: Tracer, first: int = 0, second: int = -1) -> Tracer:
    a, b = axis_of(x, first), axis_of(x, second)
    return x.transpose({a: b, b: a}.get(axis, axis) for axis in range(x.rank))


@operators.add("expand")
def _expand(call: AtenCall, x: Tracer, shape: Sequence[Size], implicit: bool) -> Tracer:
    x = x.along(len(shape) - x.rank, len(shape))
    return x.broadcast([old if new == -1 else new for old, new in zip(x.shape, shape, strict=True)])


@operators.add("unsqueeze")
def _unsqueeze(call: AtenCall, x: Tracer, dim: int) -> Tracer:
    return shaping.unsqueeze(x, [dim])


@operators.add("squeeze squeeze.dim squeeze.dims")
def _squeeze(call: AtenCall, x: Tracer, dims: int | Sequence[int] | None = None) -> Tracer:
    dims = range(x.rank) if dims is None else [dims] if isinstance(dims, int) else dims
    if not x.rank:
        return x
    return shaping.squeeze(x, [d for d in dims if x.assumptions.decide_equal(x.shape[d], 1)])


def _sliced(x: Tracer, dim: int, start: Size | None, end: Size | None, step: Size) -> Tracer:
    start, end = 0 if start is None else start, BEYOND_ANY_AXIS if end is None else end
    return shaping.slice_axis(x, x.axis(dim), start, end, x.assumptions.fix(step))


@operators.add("slice.Tensor")
def _slice(call: AtenCall, x: Tracer, *bounds: Any) -> Tracer:
    return _sliced(x, *bounds)


def _from_start(x: Tracer, dim: int, index: Size) -> Size:
    position = index if x.assumptions.decide(index) else index + x.shape[dim]
    if not (x.assumptions.assume(position) and x.assumptions.assume(x.shape[dim] - 1 - position)):
        raise ShapeError(f"index {index} is out of range for axis {dim} of {x}")
    return position


@operators.add("select.int")
def _select(call: AtenCall, x: Tracer, dim: int, index: Size) -> Tracer:
    if x.assumptions.is_run_time(index):
        return take(x, call.term(index, DType.INT64), x.axis(dim))
    return pick(x, x.axis(dim), _from_start(x, dim, index))


@operators.add("split_with_sizes")
def _split(call: AtenCall, x: Tracer, lengths: Sequence[Size], dim: int) -> list[Tracer]:
    return shaping.split(x, x.axis(dim), lengths)


@operators.add("cat")
def _concatenate(call: AtenCall, parts: Sequence[Tracer], dim: int) -> Tracer:
    rank = max(part.rank for part in parts)  # an empty vector may stand beside any rank
    parts = [part.cast(call.dtype) for part in parts if part.rank == rank]
    axis = parts[0].axis(dim)
    return shaping.concatenate([x for x in parts if x.shape[axis] != 0] or parts, axis)


@operators.add("flip")
def _flip(call: AtenCall, x: Tracer, dims: Sequence[int]) -> Tracer:
    for axis in x.axes(dims) if x.rank else ():
        x = shaping.flip(x, axis)
    return x


@operators.add("repeat")
def _repeat(call: AtenCall, x: Tracer, repeats: Sequence[Size]) -> Tracer:
    return shaping.tile(x.along(len(repeats) - x.rank, len(repeats)), repeats)


def _amounts(x: Tracer, padding: Sequence[Size]) -> list[tuple[Size, Size]]:
    """PyTorch lists them from the last axis."""
    pairs = list(zip(padding[::2], padding[1::2], strict=True))
    return [(0, 0)] * (x.rank - len(pairs)) + pairs[::-1]


@operators.add("constant_pad_nd")
def _pad(call: AtenCall, x: Tracer, padding: Sequence[Size], value: Scalar) -> Tracer:
    return pad(x, _amounts(x, padding), call.term(value, x.dtype))


def _extend(border: Border, call: AtenCall, x: Tracer, padding: Sequence[Size]) -> Tracer:
    """A negative amount cuts from the extended tensor."""
    added = list(map(x.assumptions.at_least_zero, padding))
    x = pad(x, _amounts(x, added), border)
    cuts = [wanted - given for wanted, given in zip(padding, added, strict=True)]
    return x if all(cut == 0 for cut in cuts) else pad(x, _amounts(x, cuts), 0)


for _rank in (1, 2, 3):
    operators[f"reflection_pad{_rank}d"] = partial(_extend, Border.REFLECT)
    operators[f"replication_pad{_rank}d"] = partial(_extend, Border.EDGE)


@operators.add("tril")
def _lower(call: AtenCall, x: Tracer, diagonal: Size) -> Tracer:
    return triangle(x, diagonal, upper=False)


@operators.add("triu")
def _upper(call: AtenCall, x: Tracer, diagonal: Size) -> Tracer:
    return triangle(x, diagonal, upper=True)


@operators.add("diagonal")
def _diagonal(call: AtenCall, x: Tracer, offset: int, first: int, second: int) -> Tracer:
    pair = x.axes([first, second])
    x = x.transpose([*(axis for axis in range(x.rank) if axis not in pair), *pair])
    rows, columns = map(x.assumptions.fix, x.shape[-2:])
    row, column = max(-offset, 0), max(offset, 0)
    length = max(min(rows - row, columns - column), 0)
    flat = x.reshape((*x.shape[:-2], rows * columns))
    return narrow(flat, flat.rank - 1, row * columns + column if length else 0, length, columns + 1)


@operators.add("unfold")
def _unfold(call: AtenCall, x: Tracer, dim: int, size: int, step: int) -> Tracer:
    if not x.rank:
        return x.reshape([1])
    return x.apply(Window((x.axis(dim),), (size,), (step,), (1,)))


@operators.add("plait.strided")
def _strided(
    call: AtenCall, storage: Tracer, shape: Sequence[Size], strides: Sequence[Size], offset: Size
) -> Tracer:
    """`as_strided`, of a tensor whose C order is that of the storage."""
    flat = storage.reshape([product(storage.shape)])
    return flat.apply(DynamicSlice(tuple(shape), tuple(strides)), call.term(offset, DType.INT64))


@operators.add("resize")
def _resize(call: AtenCall, x: Tracer, shape: Sequence[Size], memory_format: str | None) -> Tracer:
    refuse_unless(memory_format in (None, "torch.contiguous_format"), "this memory format")
    count = product(x.shape)
    return pad(x.reshape([count]), [(0, product(shape) - count)], 0).reshape(shape)


def _replace_part(x: Tracer, axis: int, start: Size, part: Tracer) -> Tracer:
    end = start + part.shape[axis]
    pieces = narrow(x, axis, 0, start), part, narrow(x, axis, end, x.shape[axis] - end)
    return shaping.concatenate([piece for piece in pieces if piece.shape[axis] != 0], axis)


@operators.add("slice_scatter")
def _slice_scatter(
    call: AtenCall,
    x: Tracer,
    part: Tracer,
    dim: int,
    start: Size | None,
    end: Size | None,
    step: Size,
) -> Tracer:
    axis, step = x.axis(dim), x.assumptions.fix(step)
    part = part.cast(x.dtype).broadcast(_sliced(x, dim, start, end, step).shape)
    if part.shape[axis] == 0:
        return x
    first = _sliced(x, dim, 0, 0 if start is None else start, 1).shape[axis]
    if step == 1:
        return _replace_part(x, axis, first, part)
    length = x.shape[axis]
    place = x.composer.iota(length).along(axis, x.rank) - first
    is_new = (place >= 0) & (place < part.shape[axis] * step) & (place % step).equals(0)
    spread = shaping.repeat_elements(part, axis, step)
    amounts = first, length - first - spread.shape[axis]
    return where(
        is_new, pad(spread, [amounts if n == axis else (0, 0) for n in range(x.rank)], 0), x
    )


@operators.add("select_scatter")
def _select_scatter(call: AtenCall, x: Tracer, part: Tracer, dim: int, index: Size) -> Tracer:
    axis = x.axis(dim)
    place = x.composer.iota(x.shape[axis]).along(axis, x.rank)
    part = shaping.unsqueeze(part.cast(x.dtype), [axis])
    return where(place.equals(_from_start(x, dim, index)), part, x)


@operators.add("diagonal_scatter")
def _diagonal_scatter(call: AtenCall, x: Tracer, part: Tracer, *where: int) -> Tracer:
    count = product(x.shape)
    places = _diagonal(call, x.composer.iota(count).reshape(x.shape), *where)
    return scatter_rows(x.reshape([count]), places, part.cast(x.dtype)).reshape(x.shape)
