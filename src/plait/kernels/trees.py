"""The kernel that descends decision trees.

A step has no branch, since none could be predicted. It is a chain of dependent loads, so the trees
of a group take their steps together. A group stays in the cache while a block of rows meets it.
"""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import chain
from typing import cast

from plait.fusion.space import new_index
from plait.ir.graph import Node, Value
from plait.ir.sizes import ceil_divide, of_atom
from plait.ir.types import DType
from plait.kernels.kernel import Kernel
from plait.kernels.loops.builder import immediate
from plait.kernels.loops.code import Code, Operand, Type
from plait.kernels.lowering import Lowering
from plait.kernels.scope import Scope
from plait.kernels.writer import KernelWriter
from plait.ops.elementwise import ADD, MINIMUM
from plait.ops.trees import (
    BRANCH,
    COLUMN,
    FIELDS,
    LEAF,
    NEXT,
    PATHS,
    THRESHOLD,
    DescendTrees,
    neutral_vote,
)

_ROWS_PER_TASK = 16
_MAX_BLOCK_ROWS = 512
_CYCLES_PER_TREE = 16

_BLIND_STEPS = 10
"""So many are taken without looking whether all paths have ended, as that test is mispredicted."""

_STEPS_PER_LOOK = 2


def write_descent(writer: KernelWriter, lowering: Lowering, node: Node, op: DescendTrees) -> Kernel:
    b, (keys, _, groups, _) = writer.builder, node.inputs
    rows, count = keys.shape[0], groups.shape[0]
    descent, tasks = _Descent(writer, lowering, node, op), ceil_divide(rows, _ROWS_PER_TASK)
    cycles = count * op.together * _CYCLES_PER_TREE
    with writer.runs([tasks]) as (_, start, stop):
        end = b.apply(Code.MINIMUM, b.multiply(stop, _ROWS_PER_TASK), writer.size(rows))
        with b.loop(b.multiply(start, _ROWS_PER_TASK), end, descent.block_rows) as first:
            descent.block(first, b.apply(Code.MINIMUM, b.subtract(end, first), descent.block_rows))
            b.spend(writer.size(descent.block_rows * cycles))
    return writer.finish("trees", tasks, rows * cycles)


class _Descent:
    def __init__(
        self, writer: KernelWriter, lowering: Lowering, node: Node, op: DescendTrees
    ) -> None:
        self._writer, self._lowering, self._op, self._b = writer, lowering, op, writer.builder
        self._keys, self._records, self._groups, self._votes = node.inputs
        self._scores = writer.buffers[lowering.places[node.output]]
        self._width = cast(int, self._keys.shape[1])
        fitting = self._b.machine.level2_bytes // 4 // (self._width * self._keys.dtype.bytes)
        self.block_rows = min(max(fitting, _ROWS_PER_TASK), _MAX_BLOCK_ROWS)
        self._block = writer.allocate(self._keys.dtype, self.block_rows * self._width)

    def block(self, first: Operand, rows: Operand) -> None:
        b, op, size = self._b, self._op, self._writer.size
        scores = b.offset(self._scores, b.multiply(first, op.targets))
        with b.loop(0, b.multiply(rows, op.targets)) as i:
            b.store(b.offset(scores, i), immediate(neutral_vote(op.combiner), Type(DType.FLOAT64)))
        with b.loop(0, rows) as row:
            lanes = min(b.machine.lanes(self._keys.dtype), 8)
            for k, (keys,) in self._sweep(self._keys, [b.add(first, row)], lanes):
                b.store(b.offset(self._block, b.add(b.multiply(row, self._width), k)), keys)
        abreast = PATHS // op.together  # rows that make up for a lack of trees
        whole = b.subtract(rows, self._writer.divide(rows, abreast)[1])
        ranges = [(size(0), whole, abreast), (whole, rows, 1)][: 1 + (abreast > 1)]
        with b.loop(0, size(self._groups.shape[0])) as group:
            steps, target = (self._read(self._groups, group, size(n)) for n in (0, 1))
            for start, stop, count in ranges:
                with b.loop(start, stop, count) as row:
                    place = b.offset(scores, b.add(b.multiply(row, op.targets), target))
                    for n, leaves in enumerate(self._leaves(group, steps, row, count)):
                        self._vote(leaves, b.offset(place, n * op.targets))

    def _leaves(
        self, group: Operand, steps: Operand, first: Operand, rows: int
    ) -> list[list[Operand]]:
        """For each of `rows` rows from `first`: its leaf in each tree of the group."""
        b, trees = self._b, range(self._op.together)
        keys = b.offset(self._block, b.multiply(first, self._width))
        roots = [b.multiply(b.add(b.multiply(group, len(trees)), n), len(FIELDS)) for n in trees]
        paths = [[b.variable(root) for root in roots] for _ in range(rows)]

        def step() -> None:
            for row, places in enumerate(paths):
                for place in places:
                    b.set(place, self._next(b.get(place), b.offset(keys, row * self._width)))

        def leaves() -> list[list[Operand]]:
            return [[self._field(b.get(place), LEAF) for place in places] for places in paths]

        with b.loop(0, b.apply(Code.MINIMUM, steps, _BLIND_STEPS)):
            step()
        with b.loop(_BLIND_STEPS, steps, _STEPS_PER_LOOK):
            merged = reduce(partial(b.apply, Code.OR), chain(*leaves()))
            with b.when(b.apply(Code.LESS_EQUAL, BRANCH, merged)), b.loop(0, _STEPS_PER_LOOK):
                step()
        return [[b.convert(leaf, DType.INT64) for leaf in row] for row in leaves()]

    def _next(self, record: Operand, keys: Operand) -> Operand:
        """Keys are unsigned so that this is a comparison and an addition with its carry."""
        b = self._b
        key = b.load(b.offset(keys, b.convert(self._field(record, COLUMN), DType.INT64)))
        is_above = b.convert(b.less(self._field(record, THRESHOLD), key), key.type.dtype)
        number = b.add(self._field(record, NEXT), is_above)
        return b.convert(b.multiply(number, len(FIELDS)), DType.INT64)

    def _vote(self, leaves: Sequence[Operand], scores: Operand) -> None:
        b = self._b
        code = {ADD: Code.ADD, MINIMUM: Code.MINIMUM}.get(self._op.combiner, Code.MAXIMUM)
        for k, votes in self._sweep(self._votes, leaves, 4):
            total = reduce(partial(b.apply, code), (b.convert(x, DType.FLOAT64) for x in votes))
            place = b.offset(scores, k)
            b.store(place, b.apply(code, total, b.load(place, total.type.lanes)))

    def _sweep(
        self, matrix: Value, rows: Sequence[Operand], lanes: int
    ) -> Iterator[tuple[Operand, list[Operand]]]:
        """Inside a loop over the columns: the column, and what each of `rows` has there."""
        row, column = map(new_index, ("row", "column"), matrix.shape)
        element = self._lowering.term(matrix, (of_atom(row), of_atom(column)))
        ends = self._writer.size(0), self._writer.size(matrix.shape[1])
        for scope, k in Scope(self._writer).sweep(column, *ends, lanes):
            values = (scope.at([(row, n)]).value(element) for n in rows)
            yield k, [self._b.splat(value, scope.lanes) for value in values]

    def _field(self, record: Operand, field: int) -> Operand:
        return self._read(self._records, self._b.add(record, field))

    def _read(self, x: Value, *index: Operand) -> Operand:
        symbols = [new_index(f"axis{n}", size) for n, size in enumerate(x.shape)]
        element = self._lowering.term(x, tuple(map(of_atom, symbols)))
        return Scope(self._writer).at(zip(symbols, index, strict=True)).value(element)
