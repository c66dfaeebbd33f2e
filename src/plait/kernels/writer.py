"""The parts that every kernel has: parameters, scratch memory, failures and the loop over tasks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import ceil

from plait.fusion.fused import FusedArea
from plait.ir.graph import Origin
from plait.ir.sizes import Size, at_most, bounds, ceil_divide, minimum
from plait.ir.types import DType
from plait.kernels.kernel import Kernel
from plait.kernels.loops.builder import Argument, immediate
from plait.kernels.loops.code import INDEX, Code, Entry, Operand, Register, Type
from plait.kernels.loops.flow import FlowBuilder
from plait.kernels.machine import Machine
from plait.ops.assembling import OUT_OF_RANGE
from plait.runtime.plan import ALIGNMENT, Failure, FailureKind

_CYCLES_PER_STRIP = 1 << 22


def may_be_long(cycles: Size) -> bool:
    """Whether so much work in one task must poll. The runtime can stop a launch between tasks."""
    return bounds(cycles)[1] > _CYCLES_PER_STRIP


class KernelWriter:
    """The builder of one kernel, which schedules write into."""

    def __init__(self, area: FusedArea, machine: Machine) -> None:
        self.builder = builder = FlowBuilder(machine)
        values = (*area.inputs, *area.outputs)
        self._pointers = [builder.parameter(Type(value.dtype, pointer=True)) for value in values]
        self.buffers: list[Operand] = list(self._pointers)  # a schedule may add some of its own
        self._begin, self._end = builder.parameter(INDEX), builder.parameter(INDEX)
        self._scratch = builder.parameter(Type(DType.UINT8, pointer=True))
        self._scratch_bytes: Size = 0
        self._scalars: dict[Size, Register] = {}
        self._failures: dict[Failure, int] = {}

    def size(self, size: Size) -> Operand:
        """A loop-invariant size. A symbolic one is an argument, so equal layers share code."""
        if isinstance(size, int):
            return immediate(size, INDEX)
        return self._scalars.setdefault(size, self.builder.parameter(INDEX))

    def allocate(self, dtype: DType, count: Size) -> Operand:
        """Uninitialised scratch memory, private to the running thread."""
        start = self.builder.offset(self._scratch, self.size(self._scratch_bytes))
        self._scratch_bytes += ceil_divide(count * dtype.bytes, ALIGNMENT) * ALIGNMENT
        return self.builder.bitcast(start, Type(dtype, pointer=True))

    def filled(self, dtype: DType, count: Size, value: float) -> Operand:
        """Scratch memory that holds `count` times `value`, rounded up to whole registers."""
        b, lanes = self.builder, self.builder.machine.lanes(dtype)
        memory = self.allocate(dtype, count)
        with b.loop(0, self.size(count), lanes) as first:
            b.store(b.offset(memory, first), immediate(value, Type(dtype, lanes)))
        return memory

    def fail_out_of_range(
        self, origin: Origin, index: Operand, length: Operand, template: str = OUT_OF_RANGE
    ) -> None:
        failure = Failure(FailureKind.INDEX, origin.text, template)
        status = self._failures.setdefault(failure, len(self._failures) + 1)
        self.builder.fail(status, index, length)

    def divide(
        self, number: Operand, divisor: Argument, dtype: DType = DType.UINT64
    ) -> tuple[Operand, Operand]:
        """The quotient and remainder of numbers that are not negative, and fit in `dtype`."""
        b = self.builder
        divisor = b.apply(Code.MAXIMUM, divisor, 1)  # it may be hoisted out of an empty loop
        unsigned = (b.convert(x, dtype) for x in (number, divisor))
        quotient = b.convert(b.apply(Code.DIVIDE, *unsigned), DType.INT64)
        return quotient, b.subtract(number, b.multiply(quotient, divisor))

    def unflatten(self, offset: Operand, shape: Sequence[Size]) -> list[Operand]:
        index = []
        for size in reversed(shape[1:]):
            offset, position = self.divide(offset, self.size(size))
            index.append(position)
        return [offset, *reversed(index)] if shape else []

    def exceeds(self, size: Size, limit: int) -> Iterator[bool]:
        """Yields whether `size` is above `limit`. If that is unknown, yields both, in branches."""
        b = self.builder
        if at_most(size, limit) or at_most(limit + 1, size):
            yield not at_most(size, limit)
            return
        with b.when(b.less(limit, self.size(size))):
            yield True
        with b.otherwise():
            yield False

    @contextmanager
    def runs(self, shape: Sequence[Size]) -> Iterator[tuple[list[Operand], Operand, Operand]]:
        """Loops over this call's tasks, which are the points of `shape`, a run at a time.

        A run is a range of the last axis. Yields the other indices, and the range's two ends.
        """
        b = self.builder
        if all(size == 1 for size in shape[:-1]):
            yield [self.size(0)] * (len(shape) - 1), self._begin, self._end
            return
        length = self.size(shape[-1])
        first, _ = self.divide(self._begin, length)
        last, _ = self.divide(b.subtract(self._end, 1), length)
        with b.loop(first, b.add(last, 1)) as run:
            base = b.multiply(run, length)
            start = b.apply(Code.MAXIMUM, b.subtract(self._begin, base), 0)
            stop = b.apply(Code.MINIMUM, b.subtract(self._end, base), length)
            yield self.unflatten(run, shape[:-1]), start, stop

    @contextmanager
    def long_loop(
        self, start: Argument, stop: Argument, step: int = 1, *, length: Size, cycles: Size
    ) -> Iterator[Register]:
        """A loop within a task, which polls so that it can be cancelled, unless it is surely short.

        It covers at most `length` points of `cycles` each. Cheap points go in strips, so a short
        run pays only one branch. Where a point may be long, each is counted.
        """
        b, strip = self.builder, 0
        if may_be_long(length * cycles) and not may_be_long(cycles):
            strip = ceil(_CYCLES_PER_STRIP / (bounds(cycles)[1] * step)) * step
        with b.loop(start, stop, step, strip=strip) as counter:
            yield counter
            if may_be_long(cycles):
                b.spend(self.size(minimum(cycles * step, _CYCLES_PER_STRIP)))

    def finish(self, stem: str, tasks: Size, cycles: Size) -> Kernel:
        routine, failures = self.builder.finish(stem, *self._signature()), tuple(self._failures)
        return Kernel(routine, tuple(self._scalars), tasks, cycles, self._scratch_bytes, failures)

    def _signature(self) -> tuple[list[Register], Entry]:
        pointers, scalars = self._pointers, self._scalars
        parameters = [*pointers, *scalars.values(), self._begin, self._end, self._scratch]
        return parameters, Entry(len(pointers), len(scalars))
