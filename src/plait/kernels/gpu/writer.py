"""The parts that every GPU kernel has: a thread's place, shared memory and the loop over tasks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from plait.fusion.fused import FusedArea
from plait.ir.graph import Origin
from plait.ir.sizes import Size, bounds, product
from plait.ir.types import DType
from plait.kernels.loops.builder import Argument
from plait.kernels.loops.code import INDEX, Code, Entry, GridEntry, Operand, Register, Type
from plait.kernels.machine import Machine
from plait.kernels.writer import KernelWriter
from plait.ops.assembling import OUT_OF_RANGE
from plait.ops.updates import Overwrite

WARP = 32
GPU = Machine(
    vector_bytes=16,  # the most that a thread moves at once, and what every buffer is aligned to
    vector_registers=32,
    has_fma=True,
    level1_bytes=64 << 10,
    level2_bytes=4 << 20,
    has_libm=False,
)


class GridWriter(KernelWriter):
    """The builder of one GPU kernel. A task is the work of a thread block."""

    def __init__(self, area: FusedArea) -> None:
        super().__init__(area, GPU)
        self._blocks, self._thread = self.builder.parameter(INDEX), self.builder.parameter(INDEX)
        self.thread: Operand = self._thread
        self._shared = self.builder.parameter(Type(DType.UINT8, pointer=True))
        self._shared_bytes = 0
        self._threads = WARP
        self._read_only = 0 if isinstance(area.dominant.op, Overwrite) else len(area.inputs)
        self._is_in_task = False

    @contextmanager
    def tasks(self, threads: int) -> Iterator[Operand]:
        """Loops over the tasks of a block of `threads`, which is a power of two."""
        b, self._threads, self._is_in_task = self.builder, threads, True
        with b.loop(self._begin, self._end, self._blocks) as task:
            # A block nearly always has one task, so whatever left this loop would only hold on to
            # registers. The high bits of a task are zero, but no compiler can know that.
            tied = b.add(self._thread, b.apply(Code.SHIFT_RIGHT, task, 62))
            self.thread = b.apply(Code.AND, tied, threads - 1)
            yield task

    def shared(self, dtype: DType, count: int, start: int = 0) -> Operand:
        """The block's own memory, from byte `start`. Its users keep apart, by place or barrier."""
        b = self.builder
        self._shared_bytes = max(self._shared_bytes, start + count * dtype.bytes)
        return b.bitcast(b.offset(self._shared, start), Type(dtype, pointer=True))

    def is_aligned(self, buffer: int) -> bool:
        """Whether the buffer is still aligned: a dynamic update slice moves its start."""
        return self.buffers[buffer] is self._pointers[buffer]

    def fail_out_of_range(
        self, origin: Origin, index: Operand, length: Operand, template: str = OUT_OF_RANGE
    ) -> None:
        """Before the tasks, all threads fail alike, and end. In a task, the thread goes on."""
        super().fail_out_of_range(origin, index, length, template)
        if not self._is_in_task:
            self.builder.give_back(())

    def divide_below(
        self, number: Operand, divisor: Argument, most: Size
    ) -> tuple[Operand, Operand]:
        """As `divide`, for operands up to `most`. A GPU divides 32 bits several times faster."""
        return self.divide(
            number, divisor, DType.UINT32 if bounds(most)[1] < 2**32 else DType.UINT64
        )

    def unflatten(self, offset: Operand, shape: Sequence[Size]) -> list[Operand]:
        index = []
        for size in reversed(shape[1:]):
            offset, position = self.divide_below(offset, self.size(size), product(shape))
            index.append(position)
        return [offset, *reversed(index)] if shape else []

    def _signature(self) -> tuple[list[Register], Entry]:
        parameters, entry = super()._signature()
        block = self._threads, self._shared_bytes, self._read_only
        parameters += (self._blocks, self._thread, self._shared)
        return parameters, GridEntry(entry.buffers, entry.scalars, *block)
