"""Teams: the threads of a block that share a row, and combine their parts of its reductions.

A team is a run of the bits of a thread's number. With the lowest bits, neighbouring threads step
along the row. With the highest, they are in neighbouring rows.

    thread = [ team | member ]        thread = [ member | team ]

Parts are combined in an order that only the sizes decide.
"""

from functools import cached_property

from plait.ir.sizes import Size, bounds, ceil_divide, maximum, minimum, total
from plait.ir.types import DType
from plait.kernels.elementwise import lower_elementwise
from plait.kernels.gpu.writer import WARP, GridWriter
from plait.kernels.loops.builder import immediate
from plait.kernels.loops.code import Code, Operand, Type
from plait.ops.elementwise import MAXIMUM, MINIMUM, Elementwise
from plait.ops.reductions import identity
from plait.records import dataclass


def bits_for(count: int) -> int:
    """The ceiling of log2(count), and 0 for a count of 0."""
    return max(count - 1, 0).bit_length()


@dataclass(frozen=True)
class Teams:
    """The division of a block of `threads` into teams, whose width may be symbolic."""

    threads: int
    steps: tuple[Size, ...]  # each is 0 or 1, they never rise, and each 1 doubles a team
    skipped: int = 0  # the bits below the member's: none, or all of the team's
    run: int = 0  # a part of a symbolic width, which puts a member's places a constant apart

    @staticmethod
    def sized(threads: int, count: Size, share: int, run: int = 0) -> "Teams":
        """The least teams whose members have at most `share` of `count` each, or else the block.

        If `count` is symbolic, the runtime works their width out. So one kernel serves all lengths.
        """
        excesses = (count - (share << bit) for bit in range(bits_for(threads)))
        steps = [minimum(maximum(excess, 0), 1) for excess in excesses]
        return Teams(threads, (*[1] * bits_for(run), *steps[bits_for(run) :]), run=run)

    @staticmethod
    def fixed(threads: int, width: int, is_interleaved: bool = False) -> "Teams":
        skipped = bits_for(threads // width) if is_interleaved and width > 1 else 0
        assert 1 << skipped <= WARP
        return Teams(threads, (1,) * bits_for(width), skipped)

    @cached_property
    def width(self) -> Size:
        return 1 + total(step * (1 << bit) for bit, step in enumerate(self.steps))

    def tasks(self, teams: Size) -> Size:
        return ceil_divide(teams, self.threads // self.width)

    def member(self, writer: GridWriter) -> Operand:
        b = writer.builder
        if self.width == 1:
            return writer.size(0)
        shifted = b.apply(Code.SHIFT_RIGHT, writer.thread, self.skipped)
        return b.apply(Code.AND, shifted, b.subtract(writer.size(self.width), 1))

    def places(
        self, writer: GridWriter, start: Operand, slots: int, count: Size
    ) -> list[tuple[Operand, Operand]]:
        """Shares out `slots` places to each member, from `start`, and says which are below `count`.

        The members of a run get interleaved places, and then the next run starts.
        """
        b, first = writer.builder, self.member(writer)
        if self.run:
            first = b.add(first, b.multiply(b.apply(Code.AND, first, -self.run), slots - 1))
        first = b.add(start, first)
        left = b.apply(Code.MINIMUM, b.subtract(writer.size(count), first), 1 << 30)
        steps = (b.multiply(writer.size(self.run or self.width), n) for n in range(slots))
        return [
            (b.add(first, step), b.less(*(b.convert(x, DType.INT32) for x in (step, left))))
            for step in steps
        ]

    def team(self, writer: GridWriter, task: Operand) -> Operand:
        """The number of this thread's team, among those of all tasks."""
        b = writer.builder
        if self.skipped:
            return b.add(b.multiply(task, 1 << self.skipped), self._beside(writer))
        number = b.add(b.multiply(task, self.threads), writer.thread)
        return b.apply(Code.SHIFT_RIGHT, number, writer.size(total(self.steps)))

    def combine(self, writer: GridWriter, combiner: Elementwise, part: Operand) -> Operand:
        """An all-reduce within each team, with equal bits. The whole block must reach it."""
        b = writer.builder
        part = self._within_warp(writer, combiner, part)
        least, most = bounds(self.width * (1 << self.skipped))
        if most <= WARP:
            return part
        if least > WARP:
            return self._across_warps(writer, combiner, part)
        result = b.variable(part)
        with b.when(b.less(WARP, writer.size(self.width))):
            b.set(result, self._across_warps(writer, combiner, part))
        return b.get(result)

    def _within_warp(self, writer: GridWriter, combiner: Elementwise, part: Operand) -> Operand:
        b = writer.builder
        steps = [step for step in self.steps[: bits_for(WARP) - self.skipped] if step != 0]
        for bit, step in enumerate(steps):
            other = b.exchange(part, b.apply(Code.XOR, writer.thread, 1 << self.skipped + bit))
            both = lower_elementwise(b, combiner, (part, other))
            is_member = b.less(1 << bit, writer.size(self.width))
            part = both if step == 1 else b.select(is_member, both, part)
        if steps and combiner in (MAXIMUM, MINIMUM) and part.type.dtype.is_float:
            return b.exchange(part, self._leader(writer))  # the order picked between 0.0 and -0.0
        return part

    def _across_warps(self, writer: GridWriter, combiner: Elementwise, part: Operand) -> Operand:
        """Each warp leaves its result in shared memory. Then each warp combines them all."""
        b, dtype, lanes = writer.builder, part.type.dtype, part.type.lanes
        abreast = 1 << self.skipped
        memory = writer.shared(dtype, self.threads // WARP * abreast * lanes)

        def to_warps(threads: Operand) -> Operand:
            return b.apply(Code.SHIFT_RIGHT, threads, bits_for(WARP))

        def cell(warp: Operand) -> Operand:
            place = b.add(b.multiply(warp, abreast), self._beside(writer))
            return b.offset(memory, b.multiply(place, lanes))

        rank = b.apply(Code.AND, self.member(writer), WARP // abreast - 1)
        b.store(cell(to_warps(writer.thread)), part, b.apply(Code.EQUAL, rank, 0))
        b.barrier()
        first = to_warps(self._leader(writer))
        warps = to_warps(b.multiply(writer.size(self.width), abreast))
        result = b.variable(immediate(identity(combiner, dtype), Type(dtype, lanes)))
        with b.loop(rank, warps, WARP // abreast) as warp:
            other = b.load(cell(b.add(first, warp)), lanes)
            b.set(result, lower_elementwise(b, combiner, (b.get(result), other)))
        b.barrier()  # before the memory is used again
        return self._within_warp(writer, combiner, b.get(result))

    def _leader(self, writer: GridWriter) -> Operand:
        b = writer.builder
        return b.subtract(writer.thread, b.multiply(self.member(writer), 1 << self.skipped))

    def _beside(self, writer: GridWriter) -> Operand:
        return writer.builder.apply(Code.AND, writer.thread, (1 << self.skipped) - 1)
