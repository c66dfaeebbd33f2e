"""The kernel of an extern call: a loop over batches of rows, which calls the op's C functions."""

from typing import cast

from plait.fusion.space import new_index
from plait.ir.graph import Node, Value
from plait.ir.sizes import Size, ceil_divide, minimum, of_atom
from plait.ir.types import DType
from plait.kernels import small_matrices
from plait.kernels.kernel import Kernel
from plait.kernels.loops.code import INDEX, Code, Operand, Type
from plait.kernels.loops.flow import BYTES
from plait.kernels.lowering import Lowering
from plait.kernels.scope import Scope
from plait.kernels.writer import KernelWriter
from plait.ops import externs
from plait.ops.externs import CArgument, CCall, ExternCall
from plait.ops.views import Reshape
from plait.runtime.externs import PREFIX

_CELLS = Type(DType.INT64, pointer=True)


def write_extern(writer: KernelWriter, lowering: Lowering, node: Node, op: ExternCall) -> Kernel:
    b, runs = writer.builder, ceil_divide(op.rows, op.run)
    calls = _CallWriter(writer, lowering, node, op)
    cycles = minimum(op.run, op.rows) * op.cycles
    if runs == 1:
        calls.write_run(writer.size(0))
    elif op.is_repeatable:
        with writer.runs([runs]) as (_, start, stop), b.loop(start, stop) as run:
            calls.write_run(run)
    else:
        with writer.long_loop(0, writer.size(runs), length=runs, cycles=cycles) as run:
            calls.write_run(run)
    tasks = (runs if op.is_repeatable else minimum(runs, 1)) * minimum(op.width, 1)
    return writer.finish("extern", tasks, op.rows * op.cycles)


class _CallWriter:
    def __init__(
        self, writer: KernelWriter, lowering: Lowering, node: Node, op: ExternCall
    ) -> None:
        self._writer, self._builder, self._lowering = writer, writer.builder, lowering
        self._inputs, self._op = node.inputs, op
        self._output = writer.buffers[lowering.places[node.output]]
        self._workspace = writer.allocate(DType.UINT8, op.workspace)
        self._first = self._length = writer.size(0)
        self._rows: dict[int, Operand] = {}
        self._opened: dict[CCall, Operand] = {}
        for call in op.steps:
            for inner in externs.within(call.arguments):
                if isinstance(inner, CCall):
                    (self._opened[inner],) = self._invoke(inner, [INDEX])

    def write_run(self, run: Operand) -> None:
        b, op, size = self._builder, self._op, self._writer.size
        self._first = b.multiply(run, size(op.run))
        self._length = b.apply(Code.MINIMUM, b.subtract(size(op.rows), self._first), size(op.run))
        self._rows.clear()
        if not op.unrolled:
            return self._write_calls()
        inputs = [self._input_rows(n) for n in range(len(self._inputs))]
        widths = [cast(int, x.shape[-1]) for x in self._inputs]
        is_easy = small_matrices.write(b, op.unrolled, inputs, widths, self._output_rows(0))
        with b.when(b.negate(is_easy), rarely=True):
            self._write_calls()
        return None

    def _write_calls(self) -> None:
        b = self._builder
        for call in self._op.steps:
            for result in self._invoke(call, [Type(call.returns)] if call.returns else []):
                b.store(self._output_rows(call.column), b.convert(result, self._op.dtype))

    def _invoke(self, call: CCall, results: list[Type]) -> tuple[Operand, ...]:
        b, arguments = self._builder, list(map(self._value, call.arguments))
        return b.invoke(b.bitcast(self._bound(call.symbol), BYTES), arguments, results, True)

    def _bound(self, symbol: str) -> Operand:
        b = self._builder
        return b.load(b.bitcast(b.address(PREFIX + symbol), _CELLS))

    def _value(self, argument: CArgument) -> Operand:
        b, size = self._builder, self._writer.size
        match argument:
            case externs.InputRows(number, offset):
                return b.offset(self._input_rows(number), size(offset))
            case externs.InputValue(number):
                return self._element(self._inputs[number], self._first, size(0))
            case externs.OutputRows(offset):
                return self._output_rows(offset)
            case externs.Workspace(offset):
                return b.offset(self._workspace, size(offset))
            case externs.FirstRow():
                return self._first
            case externs.RunLength():
                return self._length
            case externs.BoundAddress(symbol):
                return self._bound(symbol)
            case externs.CellTable(cells):
                table = b.bitcast(b.local(8 * len(cells)), _CELLS)
                for n, cell in enumerate(cells):
                    b.store(b.offset(table, n), b.bitcast(self._value(cell), INDEX))
                return table
            case CCall():
                return self._opened[argument]
        return size(argument)

    def _output_rows(self, offset: Size) -> Operand:
        b, size = self._builder, self._writer.size
        return b.offset(
            self._output, b.add(b.multiply(self._first, size(self._op.width)), size(offset))
        )

    def _input_rows(self, number: int) -> Operand:
        if number not in self._rows:
            self._rows[number] = self._in_memory(self._inputs[number])
        return self._rows[number]

    def _in_memory(self, x: Value) -> Operand:
        """A broadcast or a constant has no buffer, so the run's part of it is written out."""
        b, writer, source = self._builder, self._writer, x
        width, is_shared = writer.size(x.shape[-1]), x.rank == 1
        while source not in self._lowering.buffers and isinstance(source.op, Reshape):
            source = cast(Node, source.node).inputs[0]
        if source in self._lowering.buffers:
            buffer = writer.buffers[self._lowering.buffers[source]]
            return buffer if is_shared else b.offset(buffer, b.multiply(self._first, width))
        rows = 1 if is_shared else minimum(self._op.run, self._op.rows)
        memory = writer.allocate(x.dtype, rows * x.shape[-1])
        with b.loop(0, 1 if is_shared else self._length) as row, b.loop(0, width) as column:
            element = self._element(x, b.add(self._first, row), column)
            b.store(b.offset(memory, b.add(b.multiply(row, width), column)), element)
        return memory

    def _element(self, x: Value, row: Operand, column: Operand) -> Operand:
        symbols = list(map(new_index, ("row", "column")[-x.rank :], x.shape))
        term = self._lowering.term(x, tuple(map(of_atom, symbols)))
        return Scope(self._writer).at(zip(symbols[::-1], (column, row), strict=False)).value(term)
