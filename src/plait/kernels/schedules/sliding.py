"""The schedule of depthwise convolution and pooling, with channels along the lanes.

    for line, block of pixels along it:     # the tasks
        the address of each input pixel that the block's windows cover
        for register of channels:
            for outer tap: for inner tap, pixel (unrolled): accumulate
        for pixel: the epilogue

Neighbouring windows share their loads. A padded pixel is the address of some fill values, so
borders run the same code as the rest. A convolution whose groups are narrower than a register runs
here too: a shuffle hands each lane the input of its group, one member after the other.
"""

from dataclasses import replace
from math import ceil, gcd, prod
from typing import cast

from plait.fusion.space import extent, new_index
from plait.ir.graph import Node
from plait.ir.sizes import Size, Symbol, at_most, ceil_divide, of_atom, product, substitute
from plait.ir.types import DType
from plait.kernels.elementwise import lower_elementwise
from plait.kernels.kernel import Kernel
from plait.kernels.loops.builder import immediate
from plait.kernels.loops.code import INDEX, Code, Operand, Type, Variable
from plait.kernels.machine import Machine
from plait.kernels.refinement import collapse, joined, stride
from plait.kernels.scope import Scope
from plait.kernels.terms import (
    ApplyExpr,
    ChoiceExpr,
    IndexedExpr,
    Literal,
    Nest,
    ReadExpr,
    ReduceExpr,
    instructions,
)
from plait.kernels.writer import KernelWriter
from plait.ops.contractions import Conv
from plait.ops.elementwise import Cast
from plait.ops.reductions import identity
from plait.records import dataclass

_MAX_TAPS = 256
_MAX_INNER_TAPS = 7
_MAX_STEP = 4
_TABLE_LANES = 4


@dataclass(frozen=True)
class SlidingSchedule:
    """How many neighbouring output pixels are accumulated together."""

    pixels: int


SLIDING_SCHEDULES = (SlidingSchedule(8), SlidingSchedule(4), SlidingSchedule(7))


@dataclass(frozen=True)
class SlidingNest:
    """A nest whose rows end in pixels and channels, and that reduces a window of each channel.

    Tap `k` of pixel `i` reads the input's pixel `i * step + k * dilation`.
    """

    nest: Nest
    reduction: ReduceExpr
    source: ReadExpr
    inside: tuple[Size, ...]  # where one of these is negative, the source is `fill`
    fill: float
    inner: Symbol | None  # the column that slides along the pixels
    step: int = 1
    dilation: int = 1
    group: tuple[int, int] = (1, 1)  # its inputs and outputs. The last column counts several inputs


def has_narrow_groups(node: Node, machine: Machine) -> bool:
    """Whether it is a convolution of which several groups fit in a register, and fill it."""
    op, dtype = node.op, node.output.dtype
    if not (isinstance(op, Conv) and dtype in (DType.FLOAT32, DType.FLOAT64)):
        return False
    *window, inputs, total = cast(tuple[int, ...], node.inputs[1].shape)
    outputs, lanes = total // op.groups, machine.lanes(dtype)
    fits = 1 < outputs < lanes and 0 < inputs <= outputs and lanes % outputs == total % lanes == 0
    return fits and 1 < prod(window) <= _MAX_TAPS // inputs


def as_sliding_groups(nest: Nest, node: Node, machine: Machine) -> SlidingNest | None:
    """`source` is then written as if it had a channel for each output."""
    if not has_narrow_groups(node, machine):
        return None
    (*_, group, output), inputs = nest.rows, cast(int, node.inputs[1].shape[-2])
    source = next(term for term in nest.terms if isinstance(term, ReduceExpr)).operands[0]
    source = source.operands[0] if isinstance(source, ChoiceExpr) else source
    steps = {group: inputs} | ({nest.columns[-1]: 1} if inputs > 1 else {})
    if not isinstance(source, ReadExpr) or any(
        stride(source.sizes[0], x) != steps[x] for x in steps
    ):
        return None
    channel = of_atom(group) * extent(output) + of_atom(output)
    offset = substitute(source.sizes[0], dict.fromkeys(steps, 0)) + channel
    given: dict[IndexedExpr, IndexedExpr] = {source: replace(source, sizes=(offset,))}
    nest = joined(nest.mapped(lambda size: size, nest.rows, nest.columns, given), group, output)
    return as_sliding(nest, machine, (inputs, cast(int, extent(output))))


def as_sliding(nest: Nest, machine: Machine, group: tuple[int, int] = (1, 1)) -> SlidingNest | None:
    reductions = [term for term in nest.terms if isinstance(term, ReduceExpr)]
    is_small = at_most(product(map(extent, nest.columns)), _MAX_TAPS)
    if len(reductions) != 1 or len(nest.rows) < 2 or not is_small:
        return None
    (reduction,), (*outer, pixel, channel) = reductions, nest.rows
    source, *weights = reduction.operands
    inside: tuple[Size, ...] = ()
    fill = 0.0
    if weights and isinstance(source, ApplyExpr) and source.op == Cast(DType.INT32):
        (source,) = source.operands  # bytes are widened as they are loaded
    if isinstance(source, ChoiceExpr) and isinstance(padding := source.operands[1], Literal):
        source, inside, fill = source.operands[0], source.sizes, padding.value
    lanes = machine.lanes(reduction.dtype)
    if not (
        isinstance(source, ReadExpr)
        and source.dtype in (DType.FLOAT32, DType.FLOAT64, DType.INT8, DType.UINT8)
        and isinstance(extent(channel), int)
        and at_most(lanes // 2, extent(channel))
        and not at_most(extent(pixel), 2)
        and stride(source.sizes[0], channel) == 1
        and (group[0] > 1 or stride(source.sizes[0], nest.columns[-1]) != 1)  # no sliding lanes
        and all(stride(margin, channel) == 0 for margin in inside)
        and all(stride(size, pixel) is not None for size in (*source.sizes, *inside))
        and all(weight.indices.isdisjoint((*outer, pixel)) for weight in weights)
        and all(write.indices.isdisjoint(nest.columns) for write in nest.writes)
    ):
        return None
    inner = nest.columns[-1 - (group[0] > 1)]
    ratio = _ratio(pixel, inner, source.sizes[0], inside)
    if ratio and isinstance(taps := extent(inner), int) and taps <= _MAX_INNER_TAPS:
        return SlidingNest(nest, reduction, source, inside, fill, inner, *ratio, group)
    return SlidingNest(nest, reduction, source, inside, fill, None, group=group)


def _ratio(
    pixel: Symbol, tap: Symbol, offset: Size, inside: tuple[Size, ...]
) -> tuple[int, int] | None:
    """The step and the dilation, if `pixel` and `tap` move along one axis."""
    moves = [(stride(size, pixel), stride(size, tap)) for size in (offset, *inside)]
    pairs = [(a, b) for a, b in moves if isinstance(a, int) and isinstance(b, int)]
    if len(pairs) < len(moves) or min(pairs[0]) <= 0:
        return None
    step, dilation = (move // gcd(*pairs[0]) for move in pairs[0])
    is_one_axis = all(a * dilation == b * step for a, b in pairs)
    return (step, dilation) if is_one_axis and max(step, dilation) <= _MAX_STEP else None


class SlidingWriter:
    def __init__(self, writer: KernelWriter, form: SlidingNest, schedule: SlidingSchedule) -> None:
        self.writer, self.builder, self.form = writer, writer.builder, form
        *self.lines, self.pixel, self.channel = form.nest.rows
        self.dtype, self.pixels = form.reduction.dtype, schedule.pixels
        self.lanes = writer.builder.machine.lanes(self.dtype)
        self.member = form.nest.columns[-1] if form.group[0] > 1 else None
        self.outer = [loop for loop in form.nest.columns if loop not in (form.inner, self.member)]
        self.tap = new_index("tap", product(map(extent, self.outer)))
        inner_taps = extent(form.inner) if form.inner else 1
        assert isinstance(inner_taps, int)
        self.inner_taps = inner_taps
        self.reach = (inner_taps - 1) * form.dilation + 1
        span = (self.pixels - 1) * form.step + self.reach
        self.entries = ceil(span / _TABLE_LANES) * _TABLE_LANES
        self.padded = ceil_divide(extent(self.channel), self.lanes) * self.lanes
        self.table = writer.allocate(DType.INT64, extent(self.tap) * self.entries)
        self.fills = writer.filled(form.source.dtype, self.padded, form.fill)
        self.sums = writer.allocate(self.dtype, self.padded * self.pixels)

    def write(self) -> Kernel:
        b, size, nest = self.builder, self.writer.size, self.form.nest
        shape = [*map(extent, self.lines), ceil_divide(extent(self.pixel), self.pixels)]
        with self.writer.runs(shape) as (index, first, last), b.loop(first, last) as block:
            scope = Scope(self.writer).at(zip(self.lines, index, strict=True))
            start = b.multiply(block, self.pixels)
            self._fill_table(scope, start)
            with b.loop(0, size(self.padded), self.lanes) as channel:
                self._accumulate(scope.within(self.channel, channel, self.lanes), channel)
            self._finish(scope, start)
        work = product(map(extent, nest.columns)) + sum(map(instructions, nest.terms))
        cycles = product(shape) * self.pixels * (self.padded // self.lanes) * work
        return self.writer.finish("sliding", product(shape), cycles)

    def _fill_table(self, scope: Scope, start: Operand) -> None:
        b, form = self.builder, self.form
        last = (extent(self.pixel) - 1) * form.step + self.reach - 1
        place = new_index("place", last + self.entries)

        def located(size: Size) -> Size:
            move = stride(size, self.pixel)
            assert move is not None
            zeros = {loop: 0 for loop in (self.pixel, self.channel, form.inner) if loop}
            first = collapse(substitute(size, zeros), self.outer, of_atom(self.tap))
            return first + move // form.step * of_atom(place)

        base = b.bitcast(self.writer.buffers[form.source.buffer], INDEX)
        margins = [*map(located, form.inside), last - of_atom(place)]
        with b.loop(0, self.writer.size(extent(self.tap))) as tap:
            for entry in range(0, self.entries, _TABLE_LANES):
                first = b.multiply_add(start, form.step, entry)
                lanes = scope.at([(self.tap, tap)]).along(place, first, _TABLE_LANES, None)
                offsets = lanes.index(located(form.source.sizes[0]) * form.source.dtype.bytes)
                addresses = b.select(
                    lanes.holds(margins), b.add(base, offsets), b.bitcast(self.fills, INDEX)
                )
                b.store(b.offset(self.table, b.multiply_add(tap, self.entries, entry)), addresses)

    def _accumulate(self, scope: Scope, channel: Operand) -> None:
        b, form, reduction = self.builder, self.form, self.form.reduction
        nothing = immediate(identity(reduction.combiner, self.dtype), Type(self.dtype, self.lanes))
        sums = [b.variable(nothing) for _ in range(self.pixels)]
        with b.loop(0, self.writer.size(extent(self.tap))) as tap:
            index = self.writer.unflatten(tap, [extent(column) for column in self.outer])
            point = scope.at(zip(self.outer, index, strict=True))
            entries = b.offset(self.table, b.multiply(tap, self.entries))
            for member in range(form.group[0]):
                given = [(self.member, self.writer.size(member))] if self.member else []
                self._add_taps(point.at(given), entries, member, sums)
        for pixel, variable in enumerate(sums):
            place = b.add(channel, self.writer.size(pixel * self.padded))
            b.store(b.offset(self.sums, place), b.get(variable))

    def _add_taps(self, scope: Scope, entries: Operand, member: int, sums: list[Variable]) -> None:
        """The inner taps of each pixel, for one input of each group."""
        b, form, reduction = self.builder, self.form, self.form.reduction
        inputs, outputs = form.group
        first = scope.registers[self.channel]
        if outputs > 1:
            first = b.multiply(self.writer.divide(first, outputs)[0], inputs)
        spread = [lane // outputs * inputs + member for lane in range(self.lanes)]
        weights: list[list[Operand]] = []
        uses: dict[int, list[tuple[int, int]]] = {}
        for k in range(self.inner_taps):
            at_tap = scope.at([(form.inner, self.writer.size(k))] if form.inner else [])
            weights.append([at_tap.value(weight) for weight in reduction.operands[1:]])
            for pixel in range(self.pixels):
                uses.setdefault(pixel * form.step + k * form.dilation, []).append((pixel, k))
        for entry in sorted(uses):
            address = b.bitcast(b.load(b.offset(entries, entry)), self.fills.type)
            x = b.load(b.offset(address, first), self.lanes // outputs * inputs, scope.mask)
            x = b.convert(b.shuffle(x, x, spread) if outputs > 1 else x, self.dtype)
            for pixel, k in uses[entry]:
                old = b.get(sums[pixel])
                if weights[k]:
                    b.set(sums[pixel], b.multiply_add(x, weights[k][0], old))
                else:
                    b.set(sums[pixel], lower_elementwise(b, reduction.combiner, (old, x)))

    def _finish(self, scope: Scope, start: Operand) -> None:
        b, size = self.builder, self.writer.size
        stop = b.apply(Code.MINIMUM, b.add(start, self.pixels), size(extent(self.pixel)))
        lanes = self.lanes * (2 if extent(self.channel) % (2 * self.lanes) == 0 else 1)
        with b.loop(start, stop) as pixel, b.loop(0, size(self.padded), lanes) as channel:
            point = scope.at([(self.pixel, pixel)]).within(self.channel, channel, lanes)
            place = b.multiply_add(b.subtract(pixel, start), size(self.padded), channel)
            point.values[self.form.reduction] = b.load(b.offset(self.sums, place), lanes)
            for write in self.form.nest.writes:
                point.write(write)
