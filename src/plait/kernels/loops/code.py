"""The loop IR's types, instructions and statements.

Operations are those of a machine. Operands have one type unless stated, and nothing is checked:
what NumPy means by an op is spelled out above this level. A vector may have any number of lanes;
one wider than a register unrolls the code that uses it. Keep to powers of two where speed matters:
LLVM takes any other vector apart, lane by lane, to carry it from one block to the next.

A bool is one byte in memory, and any nonzero byte is true. A narrow dtype can only be moved,
selected and bit-cast. float16 and bfloat16 can also be converted.
"""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum, auto
from typing import TypeAlias

from plait.ir.types import DType
from plait.records import dataclass


@dataclass(frozen=True, slots=True)
class Type:
    """A scalar, vector or pointer type."""

    dtype: DType
    lanes: int = 1
    pointer: bool = False  # to elements of `dtype`; never a vector

    def __repr__(self) -> str:
        return f"{self.dtype}{'*' * self.pointer}{f'x{self.lanes}' * (self.lanes > 1)}"


INDEX = Type(DType.INT64)
TABLE_LANES = 32


@dataclass(eq=False, slots=True)
class Register:
    """An SSA value. `depth` counts the blocks around its definition."""

    type: Type
    depth: int


@dataclass(frozen=True, slots=True)
class Immediate:
    """A constant: the bits of each lane, as unsigned numbers, or one entry for all lanes."""

    type: Type
    bits: tuple[int, ...]


@dataclass(eq=False, slots=True)
class Variable:
    """A mutable local, which the device keeps in registers."""

    type: Type


Operand: TypeAlias = Register | Immediate


class Code(Enum):
    """The opcodes."""

    # Pure: these can be shared, moved and dropped.
    ADD = auto()  # integers wrap around
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()  # integers truncate; every lane must avoid a zero divisor and overflow
    REMAINDER = auto()  # of integers, as DIVIDE
    FMA = auto()  # a * b + c, rounded once
    DOT = auto()  # int32 a, b, c: c plus the products of their parts; detail: the parts' bits
    SCALE = auto()  # a * 2**b, rounded once, for a float b that is a whole number
    NEGATE = auto()
    ABS = auto()
    SQRT = auto()
    FLOOR = auto()
    CEIL = auto()
    ROUND = auto()  # to nearest, ties to even
    MINIMUM = auto()  # a < b ? a : b, so b if either is NaN
    MAXIMUM = auto()  # a > b ? a : b
    AND = auto()
    OR = auto()
    XOR = auto()
    SHIFT_LEFT = auto()  # by less than the width
    SHIFT_RIGHT = auto()  # arithmetic if signed
    EQUAL = auto()
    NOT_EQUAL = auto()  # true for NaN
    LESS = auto()
    LESS_EQUAL = auto()
    ADD_OVERFLOWS = auto()  # whether the sum of two signed integers wraps around
    MULTIPLY_OVERFLOWS = auto()
    SELECT = auto()  # condition (a scalar, or one for each lane), a, b
    CONVERT = auto()  # by value, to the result's dtype; any integer for a float out of range
    BITCAST = auto()  # also from one pointer to another, and between a pointer and an int64
    SPLAT = auto()
    SHUFFLE = auto()  # a, b; detail: the lanes to take of a followed by b
    LOOKUP = auto()  # a float32 table of TABLE_LANES lanes, int32 indices taken modulo that
    EXTRACT = auto()  # detail: the lane
    INSERT = auto()  # vector, scalar; detail: the lane
    ANY = auto()  # whether some lane of a bool vector is true
    COUNT = auto()  # how many lanes of a bool vector are true, as an int64
    PARTITION = auto()  # vector, mask: the lanes where that is true, and then the others
    OFFSET = auto()  # pointer, elements
    LIBM = auto()  # detail: the C name of the double function, applied to each lane
    ADDRESS = auto()  # detail: a routine with an entry, the number of a function, or a bound cell
    # These read memory or a variable, so they stay in place. Unused, they can be dropped.
    GET = auto()  # detail: the variable
    LOAD = auto()  # pointer[, mask]; a masked lane touches no memory and is 0
    GATHER = auto()  # pointer, int64 offsets in elements[, mask]
    LOCAL = auto()  # a pointer into the frame, aligned as a buffer is; detail: the bytes
    STACK_POINTER = auto()
    EXCHANGE = auto()  # value, int64 thread: the value of that thread of the warp; all take part
    # These have an effect, and no result.
    SET = auto()  # value; detail: the variable
    STORE = auto()  # pointer, value[, mask]
    SCATTER = auto()  # pointer, int64 offsets in elements, value[, mask]
    PREFETCH = auto()  # pointer, which may be invalid; detail: the cache level, 1 or 2
    RANDOMISE = auto()  # pointer to a uint64, which gets bits from the operating system
    BARRIER = auto()  # all threads of a block wait here, and then see each other's stores
    CALL = auto()  # arguments; detail: the routine
    FAIL = auto()  # two int64 for the message; detail: the status that the kernel returns at once
    SPEND = auto()  # int64 cycles of work; after enough it polls, so returns if it is cancelled
    BREAK = auto()  # leaves the innermost `Repeat`
    RETURN = auto()  # the results of a function
    UNREACHABLE = auto()  # follows a call that does not return

    __hash__ = object.__hash__  # Enum's is written in Python


def is_pure(code: Code) -> bool:
    return code._value_ <= Code.ADDRESS._value_


@dataclass(frozen=True, eq=False, slots=True)
class Instruction:
    code: Code
    operands: tuple[Operand, ...]
    result: Register | None = None
    detail: int | str | tuple[int, ...] | Variable | Routine | None = None


@dataclass(frozen=True, eq=False, slots=True)
class ForStatement:
    """`for counter in range(start, stop, step)`, with a positive step. It is not unrolled."""

    counter: Register
    start: Operand
    stop: Operand
    step: Operand
    body: Block
    strip: int = 0  # a multiple of the step: each time the counter has gone so far, it polls


@dataclass(frozen=True, eq=False, slots=True)
class IfStatement:
    condition: Operand
    then: Block
    otherwise: Block
    rarely: bool = False  # `then` is off the hot path


@dataclass(frozen=True, eq=False, slots=True)
class Repeat:
    """An unbounded loop, which runs until a `BREAK`."""

    body: Block


@dataclass(frozen=True, eq=False, slots=True)
class Invoke:
    """Calls the routine's function with the number `target`, or the one at that address.

    If its results are returned at once, and `is_tail` is set, the callee reuses the caller's frame.
    """

    target: int | Operand
    operands: tuple[Operand, ...]
    results: tuple[Register, ...]
    is_foreign: bool = False  # the target is a C function
    is_tail: bool = False


Statement: TypeAlias = Instruction | ForStatement | IfStatement | Repeat | Invoke
Block: TypeAlias = tuple[Statement, ...]


@dataclass(frozen=True, eq=False)
class Subroutine:
    """A function local to a routine, which may be recursive. Every path ends in a `RETURN`."""

    parameters: tuple[Register, ...]
    results: tuple[Type, ...]
    body: Block
    is_foreign: bool = False  # it has C's convention, so that the runtime can call it


def statements_in(block: Block) -> Iterator[Statement]:
    """Each statement, followed by those that it holds."""
    for statement in block:
        yield statement
        if isinstance(statement, ForStatement | Repeat):
            yield from statements_in(statement.body)
        elif isinstance(statement, IfStatement):
            yield from statements_in(statement.then + statement.otherwise)


def count_statements(block: Block) -> int:
    return sum(1 for _ in statements_in(block))


def polls(block: Block) -> bool:
    return any(
        s.strip
        if isinstance(s, ForStatement)
        else isinstance(s, Instruction) and s.code is Code.SPEND
        for s in statements_in(block)
    )


def never_ends(block: Block) -> bool:
    """Whether the block never falls through."""
    return any(isinstance(s, Instruction) and s.code is Code.UNREACHABLE for s in block)


@dataclass(frozen=True)
class Entry:
    """Marks a routine that the runtime launches, and says what its parameters are.

    In order: `buffers` pointers, `scalars` int64, the first task, the end of the tasks, and a
    pointer to the thread's scratch bytes.
    """

    buffers: int
    scalars: int


@dataclass(frozen=True)
class GridEntry(Entry):
    """A GPU kernel's entry, which each of the `threads` of each block runs.

    The first task is the block's number. After the scratch, which all blocks share, come the number
    of blocks, the thread's number, and a pointer to the block's `shared` bytes.

    There, a load or a store of a vector is aligned to its size, and a mask may be a scalar. `FAIL`
    only notes its failure, since other threads may wait for this one. `RETURN` ends the thread.
    """

    threads: int
    shared: int
    read_only: int  # the first so many buffers overlap none that is written


@dataclass(frozen=True, eq=False)
class Routine:
    """The unit of compilation. Its name ends in a hash of its content, so equal ones share code."""

    name: str
    parameters: tuple[Register, ...]
    body: Block
    callees: tuple[Routine, ...]
    entry: Entry | None = None
    functions: tuple[Subroutine, ...] = ()
    is_composed: bool = False  # of other routines, so it pays to optimise it again as a whole
