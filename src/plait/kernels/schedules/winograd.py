"""The schedule of Winograd convolution in one kernel, for many tiles and small weights.

A task takes a strip of tiles through the input transform, the matmul at each point and the output
transform. So the transformed tensors, which are several times the image's size, never exist whole.
"""

from math import ceil
from typing import cast

from plait.fusion.space import new_index
from plait.ir.sizes import LARGEST, ceil_divide, of_atom
from plait.ir.types import DType
from plait.kernels.kernel import Kernel
from plait.kernels.loops.builder import immediate
from plait.kernels.loops.code import INDEX, Code, Operand, Type
from plait.kernels.lowering import Lowering
from plait.kernels.schedules.microkernel import TABLE_ROWS, choose_tile, tile_routine
from plait.kernels.schedules.tile_outputs import TileOutputs
from plait.kernels.scope import Scope
from plait.kernels.terms import ReadExpr, WriteExpr, instructions, walk
from plait.kernels.winograd import TileLoops, input_points
from plait.kernels.writer import KernelWriter
from plait.ops.winograd import WinogradConv
from plait.records import dataclass

_STAGGER = 16
"""Elements between the planes of two points, so that they do not compete for one cache set."""


@dataclass(frozen=True)
class StripSchedule:
    """A strip's transformed tiles take about this share of the second-level cache."""

    share: float = 0.25


STRIP_SCHEDULES = (StripSchedule(), StripSchedule(0.1), StripSchedule(0.6))


class StripWriter:
    """Writes a `WinogradConv`, a strip of tiles at a time."""

    def __init__(self, writer: KernelWriter, lowering: Lowering, schedule: StripSchedule) -> None:
        self.writer, self.builder = writer, writer.builder
        node, machine = lowering.area.dominant, writer.builder.machine
        op, (x, weight, _), dtype = cast(WinogradConv, node.op), node.inputs, node.output.dtype
        self.points, self.depth, self.columns = cast(tuple[int, int, int], weight.shape)
        tile = choose_tile(machine, dtype, self.columns, widens=False)
        assert tile and weight.node
        self.tile, self.panels = tile, ceil(self.columns / tile.width)
        self.weights = writer.buffers[lowering.buffers[weight.node.inputs[0]]]

        row_bytes = self.points * (self.depth + self.panels * tile.width) * dtype.bytes
        tiles = int(machine.level2_bytes * schedule.share) // (row_bytes * tile.rows)
        self.strip = tile.rows * min(max(tiles, 2), 8)
        # Inputs are [points, strip, depth], and sums [points, panels, strip, width].
        self.input_plane = self.strip * self.depth + _STAGGER
        self.sum_plane = self.panels * self.strip * tile.width + _STAGGER
        self.inputs = writer.allocate(dtype, self.points * self.input_plane)
        self.sums = writer.allocate(dtype, self.points * self.sum_plane)
        self.table = writer.allocate(DType.INT64, TABLE_ROWS)
        self.zeros = writer.filled(dtype, self.depth, 0)
        inputs, sums = len(writer.buffers), len(writer.buffers) + 1
        writer.buffers += [self.inputs, self.sums]

        self.base = new_index("base", LARGEST)  # of a tile, within a plane
        self.before, self.after = (
            TileLoops.over(v.shape, op.first.counts) for v in (x, node.output)
        )
        start = of_atom(self.base) + self.before.channel
        self.transforms = [
            WriteExpr(dtype, (point,), (start + n * self.input_plane,), inputs)
            for n, point in enumerate(input_points(lowering, x, op.first, self.before))
        ]
        start = of_atom(self.base) + self.after.channel
        products = [
            ReadExpr(dtype, (), (start + n * self.sum_plane,), sums) for n in range(self.points)
        ]
        self.outputs = TileOutputs(writer, lowering, op.last, x, self.after, products)

    def write(self) -> Kernel:
        b, total = self.builder, self.before.count
        tasks = ceil_divide(total, self.strip)
        with self.writer.runs([tasks]) as (_, first, last), b.loop(first, last) as task:
            start = b.multiply(task, self.strip)
            count = b.apply(Code.MINIMUM, b.subtract(self.writer.size(total), start), self.strip)
            with b.loop(0, count) as slot:
                self._to_tile(b.add(start, slot), slot)
            self._multiply(count)
            with b.loop(0, count) as slot:
                self._from_tile(b.add(start, slot), slot)
        cycles = self.points * self.depth * self.panels * self.tile.vectors
        cycles += self.depth * sum(map(instructions, walk(self.transforms))) // self.tile.lanes
        return self.writer.finish("winograd", tasks, total * (cycles + self.outputs.cycles))

    def _to_tile(self, number: Operand, slot: Operand) -> None:
        b, lanes = self.builder, self.tile.lanes
        tile = self.before.enter(Scope(self.writer, zeros=self.zeros), number)
        tile = tile.at([(self.base, b.multiply(slot, self.depth))])
        with b.loop(0, self.depth, lanes) as channel:
            point = tile.within(self.before.symbols[-1], channel, lanes)
            for write in self.transforms:
                point.write(write)

    def _from_tile(self, number: Operand, slot: Operand) -> None:
        b, width = self.builder, self.tile.width
        tile = self.after.enter(Scope(self.writer), number)

        def locate(channel: Operand) -> Scope:
            panel, _ = self.writer.divide(channel, width)
            sums = b.multiply(b.multiply_add(panel, self.strip - 1, slot), width)
            return tile.at([(self.base, sums)])

        self.outputs.write(tile, locate)

    def _multiply(self, count: Operand) -> None:
        b, tile, size = self.builder, self.tile, self.writer.size
        row_bytes = self.depth * tile.dtype.bytes
        rows = immediate(
            [row * row_bytes for row in range(TABLE_ROWS)], Type(DType.INT64, TABLE_ROWS)
        )
        with b.loop(0, self.points) as point, b.loop(0, self.panels) as panel:
            number = b.multiply_add(point, self.panels, panel)
            weights = b.offset(self.weights, b.multiply(number, self.depth * tile.width))
            ahead = b.bitcast(
                b.offset(weights, self.depth * tile.width), Type(DType.UINT8, pointer=True)
            )
            with b.loop(0, count, tile.rows) as row:
                left = b.multiply_add(point, self.input_plane, b.multiply(row, self.depth))
                b.store(self.table, b.add(b.bitcast(b.offset(self.inputs, left), INDEX), rows))
                within = b.multiply(b.multiply_add(panel, self.strip, row), tile.width)
                sums = b.offset(self.sums, b.multiply_add(point, self.sum_plane, within))
                present = b.apply(Code.MINIMUM, b.subtract(count, row), tile.rows)
                operands = (present, self.table, size(1), size(self.depth), weights)
                b.call(
                    tile_routine(b.machine, tile, True), *operands, sums, size(0), ahead, size(0)
                )
