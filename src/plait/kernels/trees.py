"""The kernel that evaluates a forest of decision trees.

A step has no branch, since none could be predicted. It is a chain of dependent loads, so the trees
of a group take their steps together. A group stays in the cache while a block of rows passes
through it. Small trees are not descended where rows are many: their tests rule leaves out, a vector
at a time. Both ways sum the votes in the same order.
"""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import chain
from typing import cast

from plait.fusion.space import new_index
from plait.ir.graph import Node, Value
from plait.ir.sizes import ceil_divide, of_atom
from plait.ir.types import DType
from plait.kernels.elements import read_element
from plait.kernels.kernel import Kernel
from plait.kernels.loops.builder import immediate
from plait.kernels.loops.code import TABLE_LANES, Code, Operand, Type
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
    SMALL_LEAVES,
    THRESHOLD,
    DescendTrees,
    neutral_vote,
)

_ROWS_PER_TASK = 32
_MAX_BLOCK_ROWS = 512
_CYCLES_PER_TREE, _CYCLES_PER_SMALL_TREE = 16, 4

_BLIND_STEPS = 10
"""So many are taken without looking whether all paths have ended, as that test is mispredicted."""

_STEPS_PER_LOOK = 2


def write_descent(writer: KernelWriter, lowering: Lowering, node: Node, op: DescendTrees) -> Kernel:
    b, (keys, _, groups, _, *small) = writer.builder, node.inputs
    rows, count = keys.shape[0], groups.shape[0]
    descent, tasks = _Descent(writer, lowering, node, op), ceil_divide(rows, _ROWS_PER_TASK)
    cycles = count * op.together * (_CYCLES_PER_SMALL_TREE if small else _CYCLES_PER_TREE)

    def in_blocks(way: _Descent | _Elimination, start: Operand, stop: Operand) -> None:
        with b.loop(start, stop, way.block_rows) as first:
            way.block(first, b.apply(Code.MINIMUM, b.subtract(stop, first), way.block_rows))
            b.spend(writer.size(way.block_rows * cycles))

    with writer.runs([tasks]) as (_, start, stop):
        first = b.multiply(start, _ROWS_PER_TASK)
        end = b.apply(Code.MINIMUM, b.multiply(stop, _ROWS_PER_TASK), writer.size(rows))
        if small:  # a last few rows would leave most lanes empty
            elimination = _Elimination(writer, lowering, node, op)
            left = b.apply(Code.AND, b.subtract(end, first), elimination.block_rows - 1)
            split = b.select(b.less(left, elimination.block_rows // 8), b.subtract(end, left), end)
            in_blocks(elimination, first, split)
            first = split
        in_blocks(descent, first, end)
    return writer.finish("trees", tasks, rows * cycles)


class _TreeWriter:
    def __init__(
        self, writer: KernelWriter, lowering: Lowering, node: Node, op: DescendTrees
    ) -> None:
        self._writer, self._lowering, self._op, self._b = writer, lowering, op, writer.builder
        self._keys, self._records, self._groups, self._votes, *self._small = node.inputs
        self._scores = writer.buffers[lowering.places[node.output]]
        self._width = cast(int, self._keys.shape[1])
        self._code = {ADD: Code.ADD, MINIMUM: Code.MINIMUM}.get(op.combiner, Code.MAXIMUM)
        self._read = partial(read_element, writer, lowering)


class _Elimination(_TreeWriter):
    """For small trees. Rows run along the lanes, and take every test of a tree, in any order."""

    def __init__(
        self, writer: KernelWriter, lowering: Lowering, node: Node, op: DescendTrees
    ) -> None:
        super().__init__(writer, lowering, node, op)
        self.block_rows = min(2 * self._b.machine.lanes(self._keys.dtype), _ROWS_PER_TASK)
        # Lanes beyond the last row hold any keys, and those too lead to a leaf.
        self._columns = writer.allocate(self._keys.dtype, self._width * self.block_rows)
        self._sums = writer.allocate(DType.FLOAT64, op.targets * self.block_rows)

    def block(self, first: Operand, rows: Operand) -> None:
        b, op, size, lanes = self._b, self._op, self._writer.size, self.block_rows
        neutral = immediate(neutral_vote(op.combiner), Type(DType.FLOAT64, lanes))
        with b.loop(0, rows) as row, b.loop(0, self._width) as column:
            key = self._read(self._keys, b.add(first, row), column)
            b.store(b.offset(self._columns, b.add(b.multiply(column, lanes), row)), key)
        with b.loop(0, op.targets * lanes, lanes) as start:
            b.store(b.offset(self._sums, start), neutral)
        with b.loop(0, size(self._groups.shape[0])) as group:
            total, start_tree = b.variable(neutral), b.multiply(group, op.together)
            with b.loop(start_tree, b.add(start_tree, op.together)) as tree:
                vote = b.convert(self._vote(tree, self._leaf(tree)), DType.FLOAT64)
                b.set(total, b.apply(self._code, b.get(total), vote))
            sums = b.offset(self._sums, b.multiply(self._read(self._groups, group, size(1)), lanes))
            b.store(sums, b.apply(self._code, b.get(total), b.load(sums, lanes)))
        with b.loop(0, rows) as row, b.loop(0, op.targets) as target:
            score = b.load(b.offset(self._sums, b.add(b.multiply(target, lanes), row)))
            place = b.add(b.multiply(b.add(first, row), op.targets), target)
            b.store(b.offset(self._scores, place), score)

    def _leaf(self, tree: Operand) -> Operand:
        b, size, (tests, _) = self._b, self._writer.size, self._small
        possible = b.variable(immediate(2**SMALL_LEAVES - 1, Type(tests.dtype, self.block_rows)))
        with b.loop(0, size(tests.shape[1])) as test:
            threshold, column, mask = (self._read(tests, tree, test, size(n)) for n in range(3))
            start = b.multiply(b.convert(column, DType.INT64), self.block_rows)
            keys, old = b.load(b.offset(self._columns, start), self.block_rows), b.get(possible)
            b.set(possible, b.select(b.less(threshold, keys), b.apply(Code.AND, old, mask), old))
        bits = b.convert(b.get(possible), DType.INT32)
        lowest = b.convert(b.apply(Code.AND, bits, b.subtract(0, bits)), DType.FLOAT32)
        exponent = b.apply(Code.SHIFT_RIGHT, b.bitcast(lowest, bits.type), 23)
        return b.apply(Code.AND, b.subtract(exponent, 127), SMALL_LEAVES - 1)

    def _vote(self, tree: Operand, leaf: Operand) -> Operand:
        b, (_, exits) = self._b, self._small
        if not (b.machine.has_lookup and exits.dtype is DType.FLOAT32):
            return self._read(exits, tree, b.convert(leaf, DType.INT64))
        row, column = map(new_index, ("tree", "leaf"), exits.shape)
        scope = (
            Scope(self._writer).at([(row, tree)]).within(column, self._writer.size(0), TABLE_LANES)
        )
        table = scope.value(self._lowering.term(exits, (of_atom(row), of_atom(column))))
        return b.look_up(b.splat(table, TABLE_LANES), leaf)


class _Descent(_TreeWriter):
    """Walks each tree from its root, with several paths in lockstep."""

    def __init__(
        self, writer: KernelWriter, lowering: Lowering, node: Node, op: DescendTrees
    ) -> None:
        super().__init__(writer, lowering, node, op)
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
        b, code = self._b, self._code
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
