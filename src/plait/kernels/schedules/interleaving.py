"""The schedule of a map that interleaves a few streams, as when colour planes become pixels.

    for register of pixels:
        for channel (unrolled): compute a vector
        shuffle those together, and store whole vectors

Its last loop is too short to fill a register, and along any other it would write a lane at a time.
"""

from collections.abc import Sequence
from functools import partial
from typing import cast

from plait.fusion.space import extent
from plait.ir.sizes import at_most, ceil_divide, product, substitute
from plait.kernels.kernel import Kernel
from plait.kernels.loops.code import Code, Operand
from plait.kernels.machine import Machine
from plait.kernels.refinement import stride
from plait.kernels.schedules.row_costs import register_lanes
from plait.kernels.scope import Scope, lanes_below, pick_lanes
from plait.kernels.terms import Lookup, Nest, ReadExpr, WriteExpr, instructions
from plait.kernels.writer import KernelWriter
from plait.records import dataclass

_MAX_STREAMS = 4
_MAX_INSTRUCTIONS = 100  # for one stream
_TASK_POINTS = 1024


@dataclass(frozen=True)
class InterleavedSchedule:
    """The loops, by number, over the streams and along them."""

    across: int
    along: int


def interleaved_schedule(nest: Nest, machine: Machine) -> InterleavedSchedule | None:
    terms = nest.terms
    if nest.columns or any(isinstance(term, Lookup) for term in terms):
        return None
    if sum(map(instructions, terms)) > _MAX_INSTRUCTIONS:
        return None
    reads = [term.sizes[0] for term in terms if isinstance(term, ReadExpr)]
    for across, short in enumerate(nest.rows):
        if extent(short) in range(2, _MAX_STREAMS + 1):
            for along, long in enumerate(nest.rows):
                steps = {(stride(w.sizes[0], short), stride(w.sizes[0], long)) for w in nest.writes}
                if (
                    steps == {(1, extent(short))}
                    and not at_most(extent(long), 2 * _MAX_STREAMS - 1)
                    and all(stride(offset, long) in (0, 1) for offset in reads)
                    and not at_most(register_lanes(nest, machine, long), extent(short))
                ):
                    return InterleavedSchedule(across, along)
    return None


def write_interleaved(writer: KernelWriter, nest: Nest, schedule: InterleavedSchedule) -> Kernel:
    b, short, long = writer.builder, nest.rows[schedule.across], nest.rows[schedule.along]
    count, lanes = cast(int, extent(short)), register_lanes(nest, b.machine, long)
    streams = [nest.mapped(partial(substitute, values={short: n}), (), ()) for n in range(count)]
    outer = [loop for loop in nest.rows if loop not in (short, long)]

    def step(scope: Scope, first: Operand, left: Operand | None) -> None:
        """`left` counts the points, if they do not fill the register."""
        scope = scope.along(long, first, lanes, left and lanes_below(b, left, lanes))
        for writes in zip(*(stream.writes for stream in streams), strict=True):
            vectors = [b.splat(scope.value(write.operands[0]), lanes) for write in writes]
            write = cast(WriteExpr, writes[0])
            start = b.offset(writer.buffers[write.buffer], scope.index(write.sizes[0], True))
            for n in range(0, count * lanes, lanes):
                mask = left and lanes_below(b, b.subtract(b.multiply(left, count), n), lanes)
                b.store(b.offset(start, n), pick_lanes(b, vectors, _woven(n, count, lanes)), mask)

    shape = [*map(extent, outer), ceil_divide(extent(long), _TASK_POINTS)]
    with writer.runs(shape) as (index, first, last):
        scope = Scope(writer).at(zip(outer, index, strict=True))
        stop = b.apply(Code.MINIMUM, b.multiply(last, _TASK_POINTS), writer.size(extent(long)))
        whole = b.apply(Code.AND, stop, -lanes)
        with b.loop(b.multiply(first, _TASK_POINTS), whole, lanes) as point:
            step(scope, point, None)
        if extent(long) % lanes != 0:
            with b.when(b.less(whole, stop)):
                step(scope, whole, b.subtract(stop, whole))
    cycles = product(map(extent, nest.rows)) * (sum(map(instructions, nest.terms)) + 8) // lanes
    return writer.finish("interleave", product(shape), cycles)


def _woven(first: int, count: int, lanes: int) -> Sequence[tuple[int, int]]:
    """For a register of the result: each lane's stream, and its lane there."""
    return [(n % count, n // count) for n in range(first, first + lanes)]
