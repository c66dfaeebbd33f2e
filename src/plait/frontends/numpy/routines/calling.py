"""Emits extern calls on tensors, and calls of the inner loops of ufuncs and gufuncs."""

import warnings
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from plait.frontends.numpy import reals
from plait.frontends.numpy.storages import alias_info
from plait.frontends.numpy.tensors import NumpyType, TracedTensor, Untranslated, plane_type
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract
from plait.ir.compound import TOKEN
from plait.ir.graph import Graph, Node, Value
from plait.ir.sizes import Size, ceil_divide, product, total
from plait.ir.types import DType, Shape
from plait.ops.composites import shaping
from plait.ops.composites.tracer import Tracer, elementwise
from plait.ops.control import If
from plait.ops.effects import PythonCall
from plait.ops.elementwise import SHIFT_RIGHT
from plait.ops.externs import (
    BoundAddress,
    CArgument,
    CCall,
    CellTable,
    ExternCall,
    InputRows,
    OutputRows,
    RunLength,
)
from plait.ops.views import Broadcast, Reshape
from plait.runtime.externs import find
from plait.runtime.failures import raising


class Core(NamedTuple):
    """The dtype of an operand of a gufunc, and the shape of one item of its stack."""

    dtype: NumpyType
    shape: Shape = ()

    @property
    def width(self) -> Size:
        """In real numbers."""
        return product(self.shape) * (1 + (self.dtype.kind == "c"))


def require_bound(*symbols: str) -> None:
    for symbol in symbols:
        if find(symbol) is None:
            raise Untranslated(f"this installation, which lacks `{symbol}`")


def extern(trace: Trace, op: ExternCall, *inputs: Tracer) -> Tracer:
    require_bound(*op.symbols)
    return Tracer(trace, trace.emit(op, *(x.value for x in inputs)))


def require_all(trace: Trace, holds: Tracer, error: type[Exception], message: str) -> None:
    """Makes the program raise unless every flag is true."""
    trace.require(~reals.anywhere(~holds) if holds.rank else holds, *raising(error, message))


def warn_unless(trace: Trace, holds: Tracer, message: str) -> None:
    """Gives a `RuntimeWarning` unless every flag is true. Only then does it take the GIL."""
    ledger = alias_info(trace)
    ledger.has_effects = True
    call = PythonCall(f"warning: {message}", partial(_warn, message), ())
    before, passing = Value(TOKEN), Value(TOKEN)
    node = Node(call, (before,), TOKEN, trace.origin)
    op = If((Graph((passing,), (), (passing,)), Graph((before,), (node,), node.outputs)))
    (trace.token,) = trace.control(op, reals.anywhere(~holds), trace.token)


def _warn(message: str) -> list[Any]:
    warnings.warn(message, RuntimeWarning, stacklevel=2)
    return []


def as_rows(x: TracedTensor, stack: Shape, depth: int) -> Tracer:
    """A row for each item of the stack, whose last `depth` axes it has, or one vector for all."""
    core = x.shape[x.ndim - depth :]
    width = Core(x.dtype, core).width
    x = _unrepeated(x, depth)
    if product(x.shape[: x.ndim - depth]) == 1:
        return x.interleaved().reshape([width])
    return x.broadcast((*stack, *core)).interleaved().reshape([product(stack), width])


def _unrepeated(x: TracedTensor, depth: int) -> TracedTensor:
    """The number of which `x` is a broadcast, if it is one."""
    value = x.real.value
    while not (depth or x.imaginary) and value.node and isinstance(value.op, Broadcast | Reshape):
        if (value := value.node.inputs[0]).type.elements == 1:
            return TracedTensor(Tracer(x.real.composer, value))
    return x


def from_rows(rows: Tracer, stack: Shape, cores: Sequence[Core]) -> list[TracedTensor]:
    """The results that lie side by side in each row."""
    results = []
    for core, (start, end) in zip(cores, pairwise(columns_of(cores, rows.dtype)), strict=True):
        part = shaping.narrow(rows, 1, start, end - start)
        part = part if plane_type(core.dtype) is rows.dtype else _as_int32(part, core.width)
        shape = (*stack, *core.shape, *[2] * (core.dtype.kind == "c"))
        results.append(TracedTensor.from_interleaved(part.reshape(shape), core.dtype))
    return results


def _as_int32(cells: Tracer, count: Size) -> Tracer:
    """The C ints that a routine left among floats."""
    if cells.dtype.bytes == 4:
        return cells.bitcast(DType.INT32)
    rows, width = cells.shape
    shifts = cells.composer.constant([0, 32], DType.INT64)
    halves = elementwise(SHIFT_RIGHT, cells.bitcast(DType.INT64).reshape((rows, width, 1)), shifts)
    return shaping.narrow(halves.cast(DType.INT32).reshape((rows, 2 * width)), 1, 0, count)


def columns_of(cores: Sequence[Core], dtype: DType = DType.FLOAT64) -> list[Size]:
    """Where each starts in a row of `dtype`, and then where the last ends."""
    widths = [ceil_divide(x.width * plane_type(x.dtype).bytes, dtype.bytes) for x in cores]
    return [total(widths[:n]) for n in range(len(cores) + 1)]


def written_in_python(trace: Trace, name: str, *args: Abstract) -> Abstract:
    """Compiles a call of a function of `python/prelude/routines.py`."""
    from plait.frontends.python.prelude import routines

    return trace.call(getattr(routines, name), args)


class InnerLoop(NamedTuple):
    """One loop of a ufunc. `sizes` are those of its core axes, in the order of its signature."""

    module: str
    name: str
    inputs: Sequence[Core]
    outputs: Sequence[Core]
    sizes: Shape = ()
    shortcut: str = "loop"  # names the routine that calls it, and may serve easy items by itself

    @property
    def symbol(self) -> str:
        """Without `loop:` or `data:`."""
        given, made = ("".join(x.dtype.char for x in y) for y in (self.inputs, self.outputs))
        return f"{self.module}:{self.name}:{given}->{made}"

    def call(
        self, pointers: Sequence[CArgument], steps: Shape, status: Size | None = None
    ) -> CCall:
        """`steps` are the bytes between items. With `status`, that column is 1 if it fails."""
        inner = [
            x.dtype.itemsize * product(x.shape[axis + 1 :])
            for x in (*self.inputs, *self.outputs)
            for axis in range(len(x.shape))
        ]
        tables = tuple(pointers), (RunLength(), *self.sizes), (*steps, *inner)
        arguments: tuple[CArgument, ...] = (
            *map(CellTable, tables),
            BoundAddress(f"data:{self.symbol}"),
        )
        if status is None:
            return CCall(f"loop:{self.symbol}", arguments)
        loop = BoundAddress(f"loop:{self.symbol}")
        return CCall(f"plait:{self.shortcut}_fails", (loop, *arguments), DType.INT64, status)

    def over(
        self,
        operands: Sequence[TracedTensor],
        stack: Shape,
        cycles: Size,
        run: Size = 1,
        may_fail: bool = False,
        unrolled: str = "",
    ) -> list[TracedTensor]:
        """Its outputs for a stack of items, and if it `may_fail`, flags of where it has."""
        trace, dtype = operands[0].trace, plane_type(self.outputs[0].dtype)
        require_bound(f"loop:{self.symbol}")
        pairs = zip(operands, self.inputs, strict=True)
        rows = [as_rows(x.astype(core.dtype), stack, len(core.shape)) for x, core in pairs]
        *columns, end = columns_of(self.outputs, dtype)
        width = end + may_fail
        pointers: list[CArgument] = [*map(InputRows, range(len(rows))), *map(OutputRows, columns)]
        steps = [x.shape[-1] * x.dtype.bytes * (x.rank - 1) for x in rows]
        steps += [width * dtype.bytes] * len(columns)
        call = self.call(pointers, tuple(steps), end if may_fail else None)
        op = ExternCall((call,), dtype, product(stack), width, cycles, run, 0, unrolled)
        status = [Core(np.dtype(dtype.numpy))] * may_fail
        return from_rows(extern(trace, op, *rows), stack, [*self.outputs, *status])
