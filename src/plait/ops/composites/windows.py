"""Convolution and pooling, over tensors of the form `[batch, channels, *space]`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from math import gcd, prod

from plait.ir.assumptions import ShapeError
from plait.ir.sizes import Size, at_most, ceil_divide, maximum, product
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites.activations import widening
from plait.ops.composites.norms import lp_norm
from plait.ops.composites.reductions import locate, reduce, reduce_sum
from plait.ops.composites.shaping import concatenate, flip, narrow, pad, replaced, split_axis
from plait.ops.composites.tracer import Tracer
from plait.ops.contractions import Conv
from plait.ops.reductions import identity
from plait.ops.views import Window
from plait.records import dataclass

_FAR_OVERHANG = 32
_TAPS_PER_PASS = 6  # what it costs to store a result and to load it again


@dataclass(frozen=True)
class Sliding:
    """How a window moves along one axis."""

    size: int
    stride: int = 1
    dilation: int = 1
    before: Size = 0
    after: Size = 0
    overhang: Size = 0  # how far the last window may reach beyond the padding

    @property
    def extent(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def amounts(self) -> tuple[Size, Size]:
        return self.before, self.after + self.overhang

    def padded_to_cover(self, length: Size, *, odd_one_first: bool) -> "Sliding":
        """With the least padding that gives `ceil(length / stride)` windows."""
        reach = (ceil_divide(length, self.stride) - 1) * self.stride + self.extent
        padding = maximum(reach - length, 0)
        before = (padding + odd_one_first) // 2
        return replace(self, before=before, after=padding - before)

    def rounded_up(self) -> "Sliding":
        """With a last, partial window, unless that would start beyond the input."""
        assert isinstance(self.after, int)
        overhang = min(self.stride - 1, self.extent - 1 - self.after)
        return replace(self, overhang=max(overhang, 0))


def convolve(x: Tracer, weight: Tracer, axes: Sequence[Sliding], groups: int) -> Tracer:
    """The weight is `[out, in / groups, *window]`, and its shape is static."""
    channels = weight.shape[1] * groups
    if x.rank != weight.rank or not x.assumptions.assume_equal(x.shape[1], channels):
        raise ShapeError(f"cannot convolve {x} with {weight} in {groups} group(s)")
    _require_room(x, axes)
    strides, dilations = tuple(a.stride for a in axes), tuple(a.dilation for a in axes)
    op = Conv(strides, dilations, tuple(axis.amounts for axis in axes), groups)
    return x.reshape(replaced(x.shape, 1, channels)).apply(op, weight)


def convolve_transposed(x: Tracer, weight: Tracer, axes: Sequence[Sliding], groups: int) -> Tracer:
    """The weight is `[in, out / groups, *window]`. Padding is cut from the result.

    Outputs whose positions are equal modulo the stride use the same taps, so each such phase is an
    output channel of a plain convolution. Phases that read the same inputs share one. No product
    with an inserted zero is computed, so a NaN reaches only the outputs that its window covers.
    """
    out, rank = weight.shape[1] * groups, len(axes)
    weight = split_axis(weight, 0, groups)
    for n, axis in enumerate(axes):
        weight = _taps_by_phase(weight, 3 + 2 * n, axis)
    sizes = [x.assumptions.fix(ceil_divide(axis.extent, axis.stride)) for axis in axes]
    space = [n + size - 1 for n, size in zip(x.shape[2:], sizes, strict=True)]
    # Where the groups allow, a pixel's channels stay together, as channels-last formats want.
    channel, first_phase = (1 + rank, 1) if groups == 1 else (1, 2)

    def convolve_phases(runs: Sequence[_Phases]) -> Tracer:
        """For one run of phases along each axis."""
        counts = [run.count for run in runs]
        channels = (*counts, out) if groups == 1 else (out, *counts)
        if not all(run.taps for run in runs):
            return x.like(0).broadcast((x.shape[0], *channels, *space))
        part, slidings = weight, []
        for n, (run, size) in enumerate(zip(runs, sizes, strict=True)):
            taps = run.taps
            part = narrow(part, 3 + 2 * n, taps.start, len(taps), taps.step)
            part = narrow(part, 4 + 2 * n, run.first, run.count)
            slidings.append(Sliding(len(taps), 1, taps.step, size - 1 - taps.start, taps[-1]))
        phases = range(4, part.rank, 2)
        order = [0, *phases, 2] if groups == 1 else [0, 2, *phases]
        part = part.transpose([*order, 1, *range(3, part.rank, 2)])
        part = part.reshape((product(channels), *part.shape[2 + rank :]))
        y = convolve(x, part, slidings, groups)
        return y.reshape((y.shape[0], *channels, *y.shape[2:]))

    def join_phases(runs: Sequence[_Phases]) -> Tracer:
        """With all phases of the axes after those of `runs`."""
        if (n := len(runs)) == rank:
            return convolve_phases(runs)
        parts = [join_phases([*runs, run]) for run in _runs_of_phases(axes[n], sizes[n])]
        return concatenate(parts, first_phase + n) if parts[1:] else parts[0]

    y = join_phases([])
    batch, space, strides = y.shape[0], list(y.shape[2 + rank :]), [a.stride for a in axes]
    pairs = (axis for n in range(rank) for axis in (2 + rank + n, first_phase + n))
    y = y.transpose([0, channel, *pairs])
    y = y.reshape((batch, out, *(n * stride for n, stride in zip(space, strides, strict=True))))
    ends = zip(axes, sizes, strict=True)
    cuts = [(-a.before, a.extent - k * a.stride - a.after) for a, k in ends]
    return pad(y, [(0, 0), (0, 0), *cuts], 0)


@dataclass(frozen=True)
class _Phases:
    """Consecutive phases, and the `taps` of `_taps_by_phase` that are not inserted zeros."""

    first: int
    count: int
    taps: range


def _runs_of_phases(axis: Sliding, taps: int) -> list[_Phases]:
    used: defaultdict[int, list[int]] = defaultdict(list)
    for n in reversed(range(axis.size)):
        shift, phase = divmod(n * axis.dilation, axis.stride)
        used[phase].append(taps - 1 - shift)
    step = axis.dilation // gcd(axis.dilation, axis.stride)
    firsts = sorted({0, *used, *(phase + 1 for phase in used)} - {axis.stride})
    firsts = [p for p in firsts if p == 0 or used.get(p) != used.get(p - 1)]
    return [
        _Phases(p, end - p, range(used[p][0], used[p][-1] + 1, step) if p in used else range(0))
        for p, end in pairwise([*firsts, axis.stride])
    ]


def _taps_by_phase(weight: Tracer, position: int, axis: Sliding) -> Tracer:
    """Replace a window's axis by `[taps, stride]`, with the taps reversed."""

    def pad_end(x: Tracer, position: int, amount: Size) -> Tracer:
        return pad(x, [(0, amount if n == position else 0) for n in range(x.rank)], 0)

    shape, taps = weight.shape, ceil_divide(axis.extent, axis.stride)
    weight = weight.reshape(replaced(shape, position, axis.size, 1))
    weight = pad_end(weight, position + 1, axis.dilation - 1)
    weight = weight.reshape(replaced(shape, position, axis.size * axis.dilation))
    weight = narrow(weight, position, 0, axis.extent)
    weight = pad_end(weight, position, taps * axis.stride - axis.extent)
    return flip(weight.reshape(replaced(shape, position, taps, axis.stride)), position)


def max_pool(x: Tracer, axes: Sequence[Sliding]) -> Tracer:
    return _pool(ew.MAXIMUM, x, axes)


def max_pool_positions(x: Tracer, axes: Sequence[Sliding], positions: Tracer) -> Tracer:
    """For each window, the least of `positions`, which has the shape of `x`, at its maximum."""
    windows = _windows(x, axes, identity(ew.MAXIMUM, x.dtype))
    candidates = _windows(positions, axes, identity(ew.MINIMUM, DType.INT64))
    largest = reduce(ew.MAXIMUM, windows, _within(x))
    return _drop_windows(locate(windows, largest, candidates, _within(x)), x)


@widening
def average_pool(x: Tracer, axes: Sequence[Sliding], *, count_padding: bool) -> Tracer:
    sums = _pool(ew.ADD, x, axes)
    count = x.like(1)
    for n, axis in enumerate(axes, 2):
        length = x.shape[n]
        if count_padding:
            length, axis = axis.before + length + axis.after, replace(axis, before=0, after=0)
        if axis.amounts == (0, 0):
            count = count * axis.size
        else:
            inside = reduce_sum(_windows(x.like(1).broadcast((1, 1, length)), [axis], 0), [3])
            count = count * inside.reshape([sums.shape[n]]).along(n, x.rank)
    return sums / count


def lp_pool(x: Tracer, axes: Sequence[Sliding], p: float) -> Tracer:
    return _drop_windows(lp_norm(_windows(x, axes, 0), _within(x), p), x)


def _pool(combiner: ew.Elementwise, x: Tracer, axes: Sequence[Sliding]) -> Tracer:
    """Combines each window. Large ones that overlap go an axis at a time: 13 + 13 taps, not 169."""
    _require_room(x, axes)
    whole = [n for n, axis in enumerate(axes, 2) if _is_one_window(x, n, axis)]
    x = reduce(combiner, x, whole)
    steps = [[Sliding(1) if n in whole else axis for n, axis in enumerate(axes, 2)]]
    # A maximum of maxima would share a gradient among ties in another way.
    if _is_worth_separating(steps[0]) and not x.composer.open_gradients:
        moving = [(n, axis) for n, axis in enumerate(steps[0]) if axis != Sliding(1)]
        steps = [[axis if k == n else Sliding(1) for k in range(len(axes))] for n, axis in moving]
    for step in steps:
        if any(axis != Sliding(1) for axis in step):
            windows = _windows(x, step, identity(combiner, x.dtype))
            x = _drop_windows(reduce(combiner, windows, _within(x)), x)
    return x


def _is_one_window(x: Tracer, number: int, axis: Sliding) -> bool:
    """Whether the axis has a single window, which holds all of it.

    That is assumed of a symbolic length only if the window may overhang it by far.
    """
    length, assumptions = x.shape[number], x.assumptions
    if axis.dilation > 1 or assumptions.is_run_time(length, axis.before, axis.after):
        return False
    spare = axis.size - axis.before - length
    conditions = length - 1, spare, spare + axis.stride - 1 - axis.amounts[1]
    holds = assumptions.decide if at_most(_FAR_OVERHANG, axis.overhang) else assumptions.is_known
    return all(map(holds, conditions))


def _is_worth_separating(axes: Sequence[Sliding]) -> bool:
    """Costs are taps for one result, and each pass makes more results than the next."""
    separate = sum(
        (axis.size + _TAPS_PER_PASS) * prod(later.stride for later in axes[n + 1 :])
        for n, axis in enumerate(axes)
        if axis != Sliding(1)
    )
    return 0 < separate < prod(axis.size for axis in axes) + _TAPS_PER_PASS


def _windows(x: Tracer, axes: Sequence[Sliding], fill: float) -> Tracer:
    _require_room(x, axes)
    window = Window(
        tuple(range(2, x.rank)),
        tuple(axis.size for axis in axes),
        tuple(axis.stride for axis in axes),
        tuple(axis.dilation for axis in axes),
    )
    return pad(x, [(0, 0), (0, 0), *(axis.amounts for axis in axes)], fill).apply(window)


def _within(x: Tracer) -> range:
    """The axes that `_windows` adds to `x`."""
    return range(x.rank, 2 * x.rank - 2)


def _drop_windows(reduced: Tracer, x: Tracer) -> Tracer:
    return reduced.reshape(reduced.shape[: x.rank])


def _require_room(x: Tracer, axes: Sequence[Sliding]) -> None:
    """Each axis holds a window, or is empty."""
    window = [axis.extent for axis in axes]
    if x.rank != len(axes) + 2:
        raise ShapeError(
            f"a window of {window} needs {len(axes) + 2} axes, which {x} does not have"
        )
    for length, axis in zip(x.shape[2:], axes, strict=True):
        room = axis.amounts[0] + length + axis.amounts[1] - axis.extent
        if x.assumptions.is_run_time(length):
            template = "an axis of length {} is too small for a window of {}"
            x.assumptions.check(maximum(room, -length), template, (length, axis.extent))
        elif not x.assumptions.assume(room) and not x.assumptions.assume_equal(length, 0):
            raise ShapeError(f"{x} is too small, with its padding, for a window of {window}")
