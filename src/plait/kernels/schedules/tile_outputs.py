"""Writes the outputs of one Winograd tile, and convolves directly where the tile has an outlier.

The transforms mix all of a tile's pixels, so each output's error is in proportion to the largest of
them, even if its own window does not hold that one. So the kernel sums squares along the channels
as it writes. If their total is not finite, or some output is far weaker than the tile as a whole,
it computes the tile again from the pixels and the plain weights. The choice reads only the tile.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from math import prod
from typing import cast

import numpy as np

from plait.fusion.space import extent, new_index
from plait.ir.graph import Value
from plait.ir.indexing import flatten
from plait.ir.sizes import LARGEST, Size, of_atom
from plait.ir.types import DType
from plait.kernels.kernel import Kernel
from plait.kernels.loops.builder import RoutineBuilder, immediate
from plait.kernels.loops.code import INDEX, Code, Operand, Type, Variable
from plait.kernels.lowering import Lowering
from plait.kernels.schedules.microkernel import TABLE_ROWS, choose_tile, tile_routine
from plait.kernels.scope import Scope
from plait.kernels.terms import IndexedExpr, ReadExpr, WriteExpr, instructions, walk
from plait.kernels.winograd import TileEpilogue, TileLoops, interpolated, padded_pixel, witnesses
from plait.kernels.writer import KernelWriter
from plait.ops.winograd import WinogradOutput

_MAX_CONTRAST = 16
"""How many times weaker than the tile's average an output may be. Its error grows as much."""


class TileOutputs:
    """A tile's output transform and epilogue. `points` are its matmuls' results, over `loops`."""

    def __init__(
        self,
        writer: KernelWriter,
        lowering: Lowering,
        op: WinogradOutput,
        x: Value,
        loops: TileLoops,
        points: Sequence[IndexedExpr],
    ) -> None:
        node = lowering.area.dominant
        self.writer, self.builder, self.loops = writer, writer.builder, loops
        self.dtype = node.output.dtype
        self.lanes = writer.builder.machine.lanes(self.dtype)
        self.epilogue = TileEpilogue(lowering, node.output, op, loops)
        self.values = interpolated(op.tilings, points)
        self.witnesses = witnesses(op.tilings, points)
        self.writes = {at: self.epilogue.writes(at, y) for at, y in self.values.items()}
        self.direct = _DirectTile(writer, lowering, op, x, loops, self.epilogue)

    @property
    def cycles(self) -> Size:
        """For one tile."""
        terms = walk(write for writes in self.writes.values() for write in writes)
        each = sum(map(instructions, terms)) + len(self.values) + len(self.witnesses)
        return extent(self.loops.symbols[-1]) * each // self.lanes

    def write(self, tile: Scope, locate: Callable[[Operand], Scope]) -> None:
        """`locate` gives the scope in which `points` are read, from a first channel."""
        b, channels = self.builder, self.loops.symbols[-1]
        zero = immediate(0, Type(self.dtype, self.lanes))
        energies, rest = {at: b.variable(zero) for at in self.values}, b.variable(zero)

        def add_square(energy: Variable, x: Operand) -> None:
            b.set(energy, b.multiply_add(x, x, b.get(energy)))

        with b.loop(0, self.writer.size(extent(channels)), self.lanes) as first:
            scope = locate(first).within(channels, first, self.lanes)
            for point in self.witnesses:
                add_square(rest, scope.value(point))
            for at, y in self.values.items():
                add_square(energies[at], scope.value(y))
                for write in self.writes[at]:
                    scope.write(write)
        total = _sum_of_lanes(b, reduce(b.add, map(b.get, [rest, *energies.values()])))
        least = b.multiply(total, 1 / (len(energies) * self.lanes * _MAX_CONTRAST**2))
        is_sound = b.less(total, np.inf)
        for at, energy in energies.items():
            is_strong = b.any(b.apply(Code.LESS_EQUAL, least, b.get(energy)))
            if margins := self.epilogue.margins(at):
                is_strong = b.select(tile.holds(margins), is_strong, True)
            is_sound = b.apply(Code.AND, is_sound, is_strong)
        with b.when(b.apply(Code.XOR, is_sound, True), rarely=True):
            self.direct.write(tile)


def _sum_of_lanes(b: RoutineBuilder, x: Operand) -> Operand:
    while (half := x.type.lanes // 2) > 0:
        x = b.add(*(b.shuffle(x, x, range(n, n + half)) for n in (0, half)))
    return x


class _DirectTile:
    """Copies a tile's pixels, and runs the microkernel on the windows within that copy."""

    def __init__(
        self,
        writer: KernelWriter,
        lowering: Lowering,
        op: WinogradOutput,
        x: Value,
        loops: TileLoops,
        epilogue: TileEpilogue,
    ) -> None:
        weight, dtype = lowering.area.dominant.inputs[-1], x.dtype
        *self.window, self.depth, self.columns = cast(tuple[int, ...], weight.shape)
        tile = choose_tile(writer.builder.machine, dtype, self.columns, widens=False)
        assert tile and weight.node
        self.writer, self.builder, self.tile = writer, writer.builder, tile
        self.weights = writer.buffers[lowering.buffers[weight.node.inputs[0]]]
        self.points = tuple(tiling.points for tiling in op.tilings)
        self.outputs = tuple(tiling.outputs for tiling in op.tilings)
        self.pixels = writer.allocate(dtype, prod(self.points) * self.depth)
        self.sums = writer.allocate(dtype, tile.rows * tile.width)
        self.table = writer.allocate(DType.INT64, prod(self.window) * TABLE_ROWS)
        pixels, sums = len(writer.buffers), len(writer.buffers) + 1
        writer.buffers += [self.pixels, self.sums]

        self.in_channel, self.out_channel = new_index("channel", self.depth), loops.symbols[-1]
        self.pixel = [new_index(f"pixel{n}", size) for n, size in enumerate(self.points)]
        at, channel = [*map(of_atom, self.pixel)], of_atom(self.in_channel)
        before = TileLoops((*loops.symbols[:-1], self.in_channel))
        source = padded_pixel(lowering, x, before.index(op.tilings, at, op.before))
        self.copy = WriteExpr(
            dtype, (source,), (flatten(at, self.points) * self.depth + channel,), pixels
        )

        self.base = new_index("sums", LARGEST)  # where an output's channel 0 would be
        self.output = [new_index(f"output{n}", size) for n, size in enumerate(self.outputs)]
        value = ReadExpr(dtype, (), (of_atom(self.base) + loops.channel,), sums)
        self.writes = epilogue.writes([*map(of_atom, self.output)], value)

    def write(self, scope: Scope) -> None:
        b, tile, size = self.builder, self.tile, self.writer.size
        with b.loop(0, prod(self.points)) as n, b.loop(0, self.depth, tile.lanes) as first:
            here = scope.at(zip(self.pixel, self.writer.unflatten(n, self.points), strict=True))
            here.within(self.in_channel, first, tile.lanes).write(self.copy)
        taps, count = prod(self.window), prod(self.outputs)
        with b.loop(0, self.columns, tile.width) as column, b.loop(0, count, tile.rows) as top:
            bottom = b.apply(Code.MINIMUM, b.add(top, tile.rows), count)
            self._fill_table(top, bottom)
            panel = b.offset(self.weights, b.multiply(column, taps * self.depth))
            left = (b.subtract(bottom, top), self.table, size(taps), size(self.depth))
            ahead = b.bitcast(panel, Type(DType.UINT8, pointer=True))
            routine = tile_routine(b.machine, tile, True)
            b.call(routine, *left, panel, self.sums, size(0), ahead, size(0))
            stop = b.apply(Code.MINIMUM, b.add(column, tile.width), self.columns)
            with b.loop(top, bottom) as row, b.loop(column, stop, tile.lanes) as first:
                base = b.subtract(b.multiply(b.subtract(row, top), tile.width), column)
                at = zip(self.output, self.writer.unflatten(row, self.outputs), strict=True)
                here = scope.at([*at, (self.base, base)])
                here = here.within(self.out_channel, first, tile.lanes)
                for write in self.writes:
                    here.write(write)

    def _fill_table(self, top: Operand, bottom: Operand) -> None:
        b = self.builder

        def offset(number: Operand, shape: Sequence[int]) -> Operand:
            index = self.writer.unflatten(number, shape)
            strides = (prod(self.points[n + 1 :]) * self.depth for n in range(len(shape)))
            return reduce(b.add, map(b.multiply, index, strides))

        with b.loop(top, bottom) as row, b.loop(0, prod(self.window)) as tap:
            pixel = b.offset(
                self.pixels, b.add(offset(row, self.outputs), offset(tap, self.window))
            )
            place = b.multiply_add(tap, TABLE_ROWS, b.subtract(row, top))
            b.store(b.offset(self.table, place), b.bitcast(pixel, INDEX))


def write_from_tiles(writer: KernelWriter, lowering: Lowering) -> Kernel:
    """The output transform, which is the last of a layer's three kernels. A task is a tile."""
    node = lowering.area.dominant
    op, (products, x, _) = cast(WinogradOutput, node.op), node.inputs
    loops, count = TileLoops.over(op.shape, op.counts), prod(t.points for t in op.tilings)
    points = [lowering.term(products, (n, loops.number, loops.channel)) for n in range(count)]
    outputs = TileOutputs(writer, lowering, op, x, loops, points)
    tiles = loops.count
    with writer.runs([tiles]) as (_, first, last), writer.builder.loop(first, last) as number:
        tile = loops.enter(Scope(writer), number)
        outputs.write(tile, lambda _: tile)
    return writer.finish("from_tiles", tiles, tiles * outputs.cycles)
