"""Shape composites: reshape, slice, split, concatenate, tile and pad."""

from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from itertools import accumulate

from plait.ir import sizes
from plait.ir.assumptions import Assumptions, ShapeError
from plait.ir.limits import MAX_ELEMENTS
from plait.ir.sizes import Size, ceil_divide, product, total
from plait.ir.types import Shape
from plait.ops.assembling import Concat, Gather, Pad
from plait.ops.composites.broadcasting import common_size
from plait.ops.composites.tracer import Operand, Tracer, clip, minimum
from plait.ops.views import Slice

_TO_THE_END = 2**16
"""A slice's bound that is a number this large is expected to lie beyond the axis."""

BEYOND_ANY_AXIS = 2**62
_MAX_UNNAMED_AXES = 2

_MAX_PARTS = 128  # of one Concat, whose kernel takes time superlinear in them to build


class Border(Enum):
    """A padding mode. The comments show how each extends `a b c`."""

    EDGE = "edge"  # a a | a b c | c c
    REFLECT = "reflect"  # c b | a b c | b a
    WRAP = "wrap"  # b c | a b c | a b


def replaced(shape: Shape, axis: int, *new: Size) -> Shape:
    return (*shape[:axis], *new, *shape[axis + 1 :])


def reshape(x: Tracer, shape: Sequence[Size]) -> Tracer:
    """NumPy's `reshape`: one size may be -1."""
    assumptions = x.assumptions
    misfit = ShapeError(f"cannot reshape {x} to {assumptions.show(shape)}")
    old, new = list(x.shape), []
    for size in shape:
        if size in old:
            old.remove(size)  # a size on both sides decides nothing, even where it is 0
        elif size != -1:
            new.append(size)
    count, known = product(old), product(new)
    if shape.count(-1) > 1 or not all(map(assumptions.assume, new)):
        raise misfit
    if -1 not in shape:
        if not assumptions.assume_equal(count, known):
            if not assumptions.assume_equal(product(x.shape), product(shape)):
                raise misfit
            # Both are empty, for this call only; a primitive's type rule cannot see that.
            x = x.reshape(map(assumptions.fix, x.shape))
            return x.reshape(map(assumptions.fix, shape))
        return x.reshape(shape)
    if known == 0:
        raise misfit
    rest = count // known
    if not assumptions.assume(known - 1) or not assumptions.assume_equal(rest * known, count):
        raise misfit
    return x.reshape(rest if size == -1 else size for size in shape)


def squeeze(x: Tracer, axes: Iterable[int]) -> Tracer:
    axes = x.axes(axes)
    x = x.conform([1 if axis in axes else size for axis, size in enumerate(x.shape)])
    return x.reshape(size for axis, size in enumerate(x.shape) if axis not in axes)


def unsqueeze(x: Tracer, axes: Sequence[int]) -> Tracer:
    added = x.axes(axes, len(axes))
    kept = iter(x.shape)
    return x.reshape(1 if axis in added else next(kept) for axis in range(x.rank + len(added)))


def split_axis(x: Tracer, axis: int, count: int) -> Tracer:
    """One axis as two, of which the first has length `count`."""
    size = x.shape[axis]
    if count < 1 or not x.assumptions.assume_equal(size % count, 0):
        raise ShapeError(f"axis {axis} of {x} does not divide into {count} equal parts")
    return x.reshape(replaced(x.shape, axis, count, size // count))


def narrow(x: Tracer, axis: int, start: Size, length: Size, step: int = 1) -> Tracer:
    """Elements `start + i * step` of an axis, which the caller knows to be in range."""
    steps = tuple(step if n == axis else 1 for n in range(x.rank))
    starts = replaced((0,) * x.rank, axis, start)
    return x.apply(Slice(starts, replaced(x.shape, axis, length), steps))


def pick(x: Tracer, axis: int, position: Size) -> Tracer:
    """Indexes an axis by a position that the caller knows to be in range."""
    return narrow(x, axis, position, 1).reshape(replaced(x.shape, axis))


def move_axis(x: Tracer, source: int, target: int) -> Tracer:
    order = [axis for axis in range(x.rank) if axis != source]
    return x.transpose([*order[:target], source, *order[target:]])


def flip(x: Tracer, axis: int) -> Tracer:
    return narrow(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


def slice_axis(x: Tracer, axis: int, start: Size, stop: Size, step: int) -> Tracer:
    """Python's `start:stop:step`, except that going backward, a start before the axis is 0."""
    assumptions, size = x.assumptions, x.shape[axis]
    is_run_time = assumptions.is_run_time(start, stop, size)
    position = _clamped if is_run_time else _position
    if step > 0:
        start, stop = (position(assumptions, bound, size, 0, size) for bound in (start, stop))
        span = stop - start
    else:
        start = position(assumptions, start, size, 0, size - 1)
        span = start - position(assumptions, stop, size, -1, size - 1)
    if is_run_time:
        span = assumptions.at_least_zero(span)
    elif not assumptions.decide(span) or (step < 0 and not assumptions.decide(size - 1)):
        return narrow(x, axis, 0, 0)
    if abs(step) > max(min(sizes.bounds(size)[1], MAX_ELEMENTS), 1):
        return narrow(x, axis, start, sizes.minimum(span, 1))  # such a step in an offset overflows
    return narrow(x, axis, start, ceil_divide(span, abs(step)), step)


def _position(assumptions: Assumptions, bound: Size, size: Size, low: int, high: Size) -> Size:
    """A slice's bound counted from the start, and clamped to `[low, high]`."""
    bound = assumptions.current(bound)
    if isinstance(bound, int) and abs(bound) >= BEYOND_ANY_AXIS:
        return high if bound > 0 else low
    is_far = isinstance(bound, int) and abs(bound) >= _TO_THE_END

    def is_inside(margin: Size) -> bool:
        return not assumptions.decide(-margin) if is_far else assumptions.decide(margin)

    if assumptions.decide(bound):
        return bound if is_inside(high - bound) else high
    return bound + size if is_inside(bound + size - low) else low


def _clamped(assumptions: Assumptions, bound: Size, size: Size, low: int, high: Size) -> Size:
    """As `_position`, in a formula that needs no decision. No step of it can overflow."""
    if isinstance(bound, int) and abs(bound) >= BEYOND_ANY_AXIS:
        return high if bound > 0 else sizes.minimum(low, high)
    if not assumptions.is_known(bound):
        is_negative = -sizes.maximum(sizes.minimum(bound, 0), -1)
        bound = sizes.maximum(bound + is_negative * size, low)
    return bound if assumptions.is_known(high - bound) else sizes.minimum(bound, high)


def split(x: Tracer, axis: int, lengths: Sequence[Size]) -> list[Tracer]:
    assumptions = x.assumptions
    fits = assumptions.assume_equal(total(lengths), x.shape[axis])
    if not fits or not all(map(assumptions.assume, lengths)):
        raise ShapeError(f"cannot split axis {axis} of {x} into {assumptions.show(lengths)}")
    starts = accumulate(lengths, initial=0)
    return [narrow(x, axis, start, n) for start, n in zip(starts, lengths, strict=False)]


def concatenate(parts: Sequence[Tracer], axis: int) -> Tracer:
    shape = list(parts[0].shape)
    for part in parts[1:]:
        for n, size in enumerate(shape):
            if part.rank != len(shape):
                common = None
            else:
                common = size if n == axis else common_size(part.assumptions, size, part.shape[n])
            if common is None:
                raise ShapeError(f"cannot join {parts[0]} and {part} along axis {axis}")
            shape[n] = common
    parts = [p.reshape(replaced(tuple(shape), axis, p.shape[axis])) for p in parts]
    while True:
        groups = (parts[n : n + _MAX_PARTS] for n in range(0, len(parts), _MAX_PARTS))
        parts = [first.apply(Concat(axis), *rest) for first, *rest in groups]
        if len(parts) == 1:
            return parts[0]


def tile(x: Tracer, repeats: Sequence[Size]) -> Tracer:
    if len(repeats) != x.rank or not all(map(x.assumptions.assume, repeats)):
        raise ShapeError(f"cannot repeat {x} {x.assumptions.show(repeats)} times")
    for axis, count in enumerate(repeats):
        if count != 1:
            shape, size = x.shape, x.shape[axis]
            x = x.reshape(replaced(shape, axis, 1, size))
            x = x.broadcast(replaced(shape, axis, count, size))
            x = x.reshape(replaced(shape, axis, count * size))
    return x


def repeat_elements(x: Tracer, axis: int, count: int) -> Tracer:
    """NumPy's `repeat`."""
    shape, size = x.shape, x.shape[axis]
    x = x.reshape(replaced(shape, axis, size, 1)).broadcast(replaced(shape, axis, size, count))
    return x.reshape(replaced(shape, axis, size * count))


def pad(x: Tracer, amounts: Sequence[tuple[Size, Size]], fill: Operand | Border) -> Tracer:
    """Adds elements before and after each axis. A negative amount removes some."""
    positive = x.assumptions.at_least_zero
    added = tuple((positive(before), positive(after)) for before, after in amounts)
    cuts = [(new[0] - old[0], new[1] - old[1]) for new, old in zip(added, amounts, strict=True)]
    # Products of many long sums would be multiplied out, so then each length gets a symbol.
    is_tangled = sum(x.assumptions.is_run_time(*pair) for pair in amounts) > _MAX_UNNAMED_AXES
    name = x.composer.named if is_tangled else lambda size: size
    if not isinstance(fill, Border):
        axes = zip(x.shape, added, strict=True)
        added = tuple((pair[0], name(size + total(pair)) - size - pair[0]) for size, pair in axes)
        return _crop(x.apply(Pad(added), x.like(fill)), cuts, name)
    for axis, (before, after) in enumerate(added):
        if (before, after, *cuts[axis]) != (0, 0, 0, 0):
            x = _extend(x, axis, (before, after), cuts[axis], fill, name)
    return x


def _crop(x: Tracer, cuts: Sequence[tuple[Size, Size]], name: Callable[[Size], Size]) -> Tracer:
    for axis, cut in enumerate(cuts):
        if cut != (0, 0):
            length = x.shape[axis] - total(cut)
            if not x.assumptions.assume(length):
                raise ShapeError(f"cannot cut {x.assumptions.show(cut)} from axis {axis} of {x}")
            x = narrow(x, axis, cut[0], name(length))
    return x


def _with_borders(x: Tracer, axis: int, added: tuple[Size, Size], border: Border) -> Tracer:
    """Borders that are shorter than the axis are slices of it, so the rest needs no gather."""
    size, (before, after) = x.shape[axis], added

    def piece(length: Size, edge: Size, wrapped: Size, mirrored: Size) -> Tracer:
        if border is Border.EDGE:
            return narrow(x, axis, edge, 1).broadcast(replaced(x.shape, axis, length))
        if border is Border.WRAP:
            return narrow(x, axis, wrapped, length)
        return narrow(x, axis, mirrored, length, -1)

    parts = [piece(before, 0, size - before, before)] if before else []
    parts += [x, piece(after, size - 1, 0, size - 2)] if after else [x]
    return concatenate(parts, axis)


def _extend(
    x: Tracer,
    axis: int,
    added: tuple[Size, Size],
    cut: tuple[Size, Size],
    border: Border,
    name: Callable[[Size], Size],
) -> Tracer:
    size = x.shape[axis] - total(cut)
    length = size + total(added)
    # Sizes that only the running program knows may leave an empty axis as it is.
    least = sizes.minimum(length, 1) if x.assumptions.is_run_time(*added) else int(added != (0, 0))
    if not (x.assumptions.assume(size) and x.assumptions.assume(size - least)):
        raise ShapeError(f"cannot extend axis {axis} of {x}, of which nothing is kept")
    is_fixed = all(isinstance(n, int) for n in added) and cut == (0, 0)
    if is_fixed and all(x.assumptions.is_known(size - 1 - n) for n in added):
        return _with_borders(x, axis, added, border)
    position = x.composer.iota(name(length)) - added[0]
    if border is Border.EDGE:
        position = clip(position, 0, size - 1)
    elif border is Border.WRAP:
        position = position % size
    else:
        phase = position % (2 * size - 2)  # 0 where the axis has one element
        position = minimum(phase, -phase + (2 * size - 2))
    return x.apply(Gather(axis), position + cut[0])
