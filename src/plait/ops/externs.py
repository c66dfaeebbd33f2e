"""Extern calls: ops that call native routines, which are bound by name when a plan is loaded.

An op maps rows to rows, a run of consecutive rows at a time. Its attributes spell out the C calls
for each run, so a new routine needs no new kernel. This is `scipy.special.j0`, through its ufunc's
inner loop:

    CCall("loop:scipy.special:j0:d->d", (
        CellTable((InputRows(0), OutputRows())), CellTable((RunLength(),)), CellTable((8, 8)), 0))
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from dataclasses import field
from typing import Any, TypeAlias

import numpy as np

from plait.ir.compound import RefType, Type
from plait.ir.graph import Op, Pattern, Resolve, require
from plait.ir.sizes import Expr, Size
from plait.ir.types import Array, DType, TensorType
from plait.ops.effects import Effect
from plait.records import dataclass
from plait.runtime.externs import address_of

_PLUMBING = ("c:", "data:", "plait:open_")


@dataclass(frozen=True)
class InputRows:
    """A pointer to the run's rows of an input, plus `offset` elements. They are only read."""

    input: int
    offset: Size = 0


@dataclass(frozen=True)
class InputValue:
    """The first element of the row of an input."""

    input: int


@dataclass(frozen=True)
class OutputRows:
    """A pointer to the run's rows of the output, plus `offset` elements."""

    offset: Size = 0


@dataclass(frozen=True)
class Workspace:
    """A pointer into the op's scratch memory, plus `offset` bytes."""

    offset: Size = 0


@dataclass(frozen=True)
class FirstRow:
    """The number of the run's first row."""


@dataclass(frozen=True)
class RunLength:
    """The number of rows in the run."""


@dataclass(frozen=True)
class BoundAddress:
    """The address that `runtime/externs.py` binds to a symbol."""

    symbol: str


@dataclass(frozen=True)
class CellTable:
    """A pointer to an array of 8-byte cells. With one cell, it passes a number by reference."""

    cells: tuple[CArgument, ...]


@dataclass(frozen=True)
class CCall:
    """One call of a C function. Any result is cast, and stored at `column` of the output's row.

    As an argument of another call, it returns a pointer, and is made before the first row.
    """

    symbol: str
    arguments: tuple[CArgument, ...]
    returns: DType | None = None
    column: Size = 0


CArgument: TypeAlias = (
    "Size | InputRows | InputValue | OutputRows | Workspace | FirstRow | RunLength | BoundAddress"
    " | CellTable | CCall"
)
"""A size is passed as an int64."""


@dataclass(frozen=True)
class ExternCall(Op):
    """Makes the C calls `steps` for each run of rows, and gives `[rows, width]`.

    An input is `[rows, any]`, or else a vector that all rows share. The op is pure and thread-safe,
    and its runs are shared among threads.
    """

    pattern = Pattern.OPAQUE
    steps: tuple[CCall, ...] = field(repr=False)
    dtype: DType
    rows: Size
    width: Size
    cycles: Size = field(repr=False)  # for one row
    run: Size = field(default=1, repr=False)  # the most rows that a call gets; at least 1
    workspace: Size = field(default=0, repr=False)  # bytes
    unrolled: str = ""
    """Names a routine of `kernels/small_matrices.py`, which serves all but the hard rows."""
    sizes: tuple[Size, ...] = field(init=False, repr=False)  # those in the calls, for scoping

    def __post_init__(self) -> None:
        parts = (getattr(x, "offset", getattr(x, "column", x)) for x in within(self.steps))
        object.__setattr__(self, "sizes", tuple(x for x in parts if isinstance(x, Expr)))

    def __str__(self) -> str:
        return f"the native routine `{self.name}`"

    @property
    def name(self) -> str:
        return " ".join(x for x in self.symbols if not (x.startswith(_PLUMBING) or "_fails" in x))

    @property
    def symbols(self) -> list[str]:
        parts = within(self.steps)
        return list(dict.fromkeys(x.symbol for x in parts if isinstance(x, CCall | BoundAddress)))

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        is_valid = all(x.rank == 1 or (x.rank == 2 and x.shape[0] == self.rows) for x in inputs)
        require(is_valid, f"{list(inputs)} do not have {self.rows} rows")
        return TensorType(self.dtype, (self.rows, self.width))

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        return _Evaluation(self, inputs, resolve).finish()


class SerialExternCall(ExternCall):
    """An extern call that also mutates its first input, so one thread takes the rows in order.

    Only the kernel of a `StatefulCall` has it.
    """

    is_repeatable = False


@dataclass(frozen=True)
class StatefulCall(Effect):
    """`(token, ref, *tensors)` makes an extern call that advances the state which the ref holds.

    A random draw is one. It has an effect, so a loop that holds one is not parallel, unless the
    call `is_contained` and each trip has a ref of its own.
    """

    call: SerialExternCall
    is_contained: bool = False  # whether the ref holds all of that state, and no pointer to more

    def __str__(self) -> str:
        return str(self.call)

    def infer_rest(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        state, *rest = inputs
        require(isinstance(state, RefType), f"{state} is not a ref")
        assert isinstance(state, RefType)
        return self.call.infer_all([state.contents, *rest])


def within(arguments: Sequence[CArgument]) -> Iterator[CArgument]:
    """Each argument, after those that it holds."""
    for argument in arguments:
        if isinstance(argument, CCall | CellTable):
            yield from within(argument.arguments if isinstance(argument, CCall) else argument.cells)
        yield argument


class _Evaluation:
    """The reference: the same calls, made through ctypes."""

    def __init__(self, op: ExternCall, inputs: Sequence[Array], resolve: Resolve) -> None:
        self._op, self._resolve = op, resolve
        self._inputs = [np.ascontiguousarray(x) for x in inputs]
        self._output = np.zeros((resolve(op.rows), resolve(op.width)), op.dtype.numpy)
        self._workspace = np.zeros(resolve(op.workspace), np.uint8)
        self._tables: list[Array] = []
        self._rows = slice(0)

    def finish(self) -> Array:
        run = self._resolve(self._op.run)
        for first in range(0, len(self._output) if self._output.size else 0, run):
            self._rows = slice(first, first + run)
            for call in self._op.steps:
                result = self._call(call, call.returns)
                if call.returns:
                    self._output[first, self._resolve(call.column)] = result
            self._tables.clear()
        return self._output

    def _call(self, call: CCall, returns: DType | None) -> Any:
        values = [np.asarray(self._value(x)) for x in call.arguments]
        types = [np.ctypeslib.as_ctypes_type(x.dtype) for x in values]
        result = np.ctypeslib.as_ctypes_type(returns.numpy) if returns else None
        return ctypes.CFUNCTYPE(result, *types)(address_of(call.symbol))(
            *(x.item() for x in values)
        )

    def _input(self, number: int) -> Array:
        array = self._inputs[number]
        return array[self._rows] if array.ndim == 2 else array

    def _pointer(self, array: Array, offset: Size) -> int:
        return array.ctypes.data + self._resolve(offset) * array.itemsize

    def _value(self, argument: CArgument) -> Any:
        match argument:
            case InputRows(number, offset):
                return self._pointer(self._input(number), offset)
            case InputValue(number):
                return self._input(number).flat[0]
            case OutputRows(offset):
                return self._pointer(self._output[self._rows], offset)
            case Workspace(offset):
                return self._pointer(self._workspace, offset)
            case FirstRow():
                return self._rows.start
            case RunLength():
                return len(self._output[self._rows])
            case BoundAddress(symbol):
                return address_of(symbol)
            case CellTable(cells):
                self._tables.append(np.array(list(map(self._value, cells)), np.int64))
                return self._tables[-1].ctypes.data
            case CCall():
                return self._call(argument, DType.INT64)
        return self._resolve(argument)
