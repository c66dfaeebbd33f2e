"""The stack frame of a super-kernel's function, and its calls to the runtime's services.

native/super/run.cpp is the other side. A service that fails does not return, and the runtime frees
what was held, so nothing here tests a status or cleans up.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum, auto

from plait.ir.graph import Origin
from plait.ir.types import DType
from plait.kernels.loops.builder import Argument
from plait.kernels.loops.code import INDEX, Block, Code, Operand, Register, Subroutine, Type
from plait.kernels.loops.flow import BYTES, FlowBuilder
from plait.kernels.regions.unit import Unit
from plait.runtime.flow import Part, PartKind
from plait.runtime.plan import ALIGNMENT, Failure, FailureKind

OBJECT = Type(DType.INT64, pointer=True)
"""A pointer to a reference-counted object, or to any other array of 8-byte cells."""
CELL_BYTES = 8

_CYCLES_PER_CALL = 100


class ServiceField(IntEnum):
    """The fields of the native `Services` struct."""

    FUEL = 0
    STACK_LIMIT = auto()
    DEPTH_LEFT = auto()
    BUFFERS = auto()
    LENGTHS = auto()
    HAS_MEMORY_LIMIT = auto()
    CALL_HOST = auto()
    ALLOCATE = auto()
    RESIZE = auto()
    FREE = auto()
    MOVE = auto()
    LAUNCH = auto()
    POLL = auto()
    DEEPEN = auto()
    FAIL = auto()
    SPILL = auto()
    KEEP_SPILLED = auto()
    REFUSE_SIZE = auto()
    REFUSE_CALL = auto()
    DELIVER = auto()
    ADOPT = auto()
    SHARE = auto()
    OUTSIDER = auto()


class Header(IntEnum):
    """The fields of the native `Object` struct, which heads a reference-counted buffer."""

    COUNT = 0
    DATA = auto()
    BYTES = auto()


class StackFrame:
    """The builder of one function of a super-kernel: its locals, reference counts and polls."""

    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.builder = b = FlowBuilder(unit.machine)
        self.services = b.parameter(OBJECT)
        self.outsider = b.offset(self.services, ServiceField.OUTSIDER)
        """The dummy owner of borrowed, uncounted memory: arguments, weights and the stack."""
        self.local_bytes = 0
        self.inlined_statements = 0
        self.may_unroll = False  # whether a callee that calls others may be written in place
        self.part = 0
        self.loop_depth = 0
        self.is_seldom = False  # whether the code is not worth the time to make its loops fast
        self._tables: dict[int, Operand] = {}

    def body(self) -> Block:
        self.unit.callees.update((callee.name, callee) for callee in self.builder.callees)
        return self.builder.body()

    def finish(self, parameters: Sequence[Register], results: Sequence[Type]) -> Subroutine:
        return Subroutine((self.services, *parameters), tuple(results), self.body())

    @contextmanager
    def within(self, kind: PartKind, origin: Origin, name: str = "") -> Iterator[None]:
        """The polls that are written meanwhile tell a profile that the time is this part's."""
        outer = self.part
        self.part = self.unit.add_part(Part(kind, outer, (origin.text,), name))
        self.loop_depth += 1
        yield
        self.loop_depth -= 1
        self.part = outer

    @contextmanager
    def seldom(self, is_seldom: bool) -> Iterator[None]:
        """Marks the code written meanwhile as cold, so that its loops are not optimised."""
        outer, self.is_seldom = self.is_seldom, self.is_seldom or is_seldom
        yield
        self.is_seldom = outer

    # Memory

    def read(self, cells: Operand, cell: Argument, type: Type = INDEX) -> Operand:
        b = self.builder
        if type.pointer:
            return b.bitcast(b.load(b.offset(cells, cell)), type)
        return b.load(b.bitcast(b.offset(cells, cell), Type(type.dtype, pointer=True)), type.lanes)

    def write(self, cells: Operand, cell: Argument, value: Operand) -> None:
        b = self.builder
        value = b.bitcast(value, INDEX) if value.type.pointer else value
        b.store(b.bitcast(b.offset(cells, cell), Type(value.type.dtype, pointer=True)), value)

    def buffer(self, position: int) -> Operand:
        with self.builder.at_start():
            return self.read(
                self.read(self.services, ServiceField.BUFFERS, OBJECT), position, BYTES
            )

    def local(self, bytes: int) -> Operand:
        """Whole registers, so that a kernel's masked access can become a plain one."""
        bytes = -(-bytes // ALIGNMENT) * ALIGNMENT
        self.local_bytes += bytes
        return self.builder.local(bytes)

    def table(self, values: Sequence[Operand]) -> Operand:
        """Cells that hold `values` until the next table is made."""
        bytes = max(CELL_BYTES << len(values).bit_length(), ALIGNMENT)
        if bytes not in self._tables:
            with self.builder.at_start():
                self._tables[bytes] = self.builder.bitcast(self.local(bytes), OBJECT)
        for cell, value in enumerate(values):
            self.write(self._tables[bytes], cell, value)
        return self._tables[bytes]

    def allocate(self, bytes: Argument, stride: int = 0, references: int = 0) -> Operand:
        return self.serve(ServiceField.ALLOCATE, bytes, stride, references, results=[OBJECT])[0]

    def retain(self, object: Operand) -> None:
        if object is not self.outsider:
            self.write(object, Header.COUNT, self.builder.add(self.read(object, Header.COUNT), 1))

    def release(self, object: Operand) -> None:
        b = self.builder
        if object is not self.outsider:
            count = b.subtract(self.read(object, Header.COUNT), 1)
            self.write(object, Header.COUNT, count)
            with b.when(b.apply(Code.EQUAL, count, 0)):
                self.serve(ServiceField.FREE, object)

    # Failure and cancellation

    def serve(
        self, service: ServiceField, *arguments: Argument, results: Sequence[Type] = ()
    ) -> tuple[Register, ...]:
        target = self.read(self.services, service, BYTES)
        return self.builder.invoke(target, (self.services, *arguments), results, is_foreign=True)

    def stop(self, service: ServiceField, *arguments: Argument) -> None:
        self.serve(service, *arguments)
        self.builder.unreachable()

    def fail(
        self,
        kind: FailureKind,
        origin: Origin,
        text: str,
        first: Argument = 0,
        second: Argument = 0,
    ) -> None:
        status = self.unit.add_failures(Failure(kind, origin.text, text)) + 1
        self.stop(ServiceField.FAIL, status, first, second)

    def spend(self, cycles: Argument) -> None:
        """Notes work that has been done, and polls for cancellation if there has been enough."""
        with self.builder.when(self._is_spent(cycles), rarely=True):
            self.serve(ServiceField.POLL, self.part)

    def watch_stack(self) -> None:
        """The prologue of a function that may recurse: checks the stack's limit and the fuel."""
        b = self.builder
        pointer = b.bitcast(b.stack_pointer(), INDEX)
        is_low = b.less(pointer, self.read(self.services, ServiceField.STACK_LIMIT))
        with b.when(b.apply(Code.OR, is_low, self._is_spent(_CYCLES_PER_CALL)), rarely=True):
            self.serve(ServiceField.DEEPEN, pointer, self.part)

    def _is_spent(self, cycles: Argument) -> Operand:
        fuel = self.builder.subtract(self.read(self.services, ServiceField.FUEL), cycles)
        self.write(self.services, ServiceField.FUEL, fuel)
        return self.builder.less(fuel, 0)
