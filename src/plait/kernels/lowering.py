"""Lowers the nodes of an area to tensor expressions, each a function from an index to a value."""

from collections.abc import Mapping, Sequence

from plait.fusion.fused import FusedArea
from plait.fusion.space import Space, extent
from plait.ir.graph import Node, Pattern, Value
from plait.ir.indexing import Index, flatten
from plait.ir.sizes import Size, is_nonnegative
from plait.ir.types import DType, Shape
from plait.kernels.terms import (
    ApplyExpr,
    Checked,
    ChoiceExpr,
    IndexedExpr,
    Literal,
    Lookup,
    Nest,
    ReadExpr,
    ReduceExpr,
    SizeValue,
    WriteExpr,
)
from plait.ops.assembling import Concat, Gather, GatherElements, Pad
from plait.ops.elementwise import ADD, MULTIPLY, Cast, Elementwise
from plait.ops.reductions import Reduce, identity
from plait.ops.sources import Constant, Iota, SizeValues
from plait.ops.views import View


class Lowering:
    """The lowering of one area. It builds expressions on demand, once for each value and index."""

    def __init__(self, area: FusedArea, places: Mapping[Value, int] | None = None) -> None:
        """`places` numbers the buffers, where the area is only a stage of its kernel."""
        self.area = area
        self.space = Space(area.nodes, area.outputs)
        self.places = places or {x: n for n, x in enumerate((*area.inputs, *area.outputs))}
        self.buffers = {value: self.places[value] for value in area.inputs}
        self._terms: dict[tuple[Value, Index], IndexedExpr] = {}

    def nest(self) -> Nest:
        writes = []
        for value in self.area.outputs:
            if value.type.elements != 0:
                index, place = self.space.indices[value], self.places[value]
                offset = self._offset(value, index)
                writes.append(WriteExpr(value.dtype, (self.term(value, index),), (offset,), place))
        return Nest(tuple(self.space.rows), tuple(self.space.columns), tuple(writes))

    def leave_open(self, product: Value) -> IndexedExpr:
        """A placeholder for a contraction's output, which the schedule computes by itself."""
        hole = self._terms[product, self.space.indices[product]] = IndexedExpr(
            product.dtype, (), ()
        )
        return hole

    def term(self, value: Value, index: Index) -> IndexedExpr:
        """The expression for `value[index]`."""
        if self.space.contraction:
            index = self.space.indices.get(value, index)
        if (value, index) not in self._terms:
            if value.type.elements == 0:
                term: IndexedExpr = literal(0, value.dtype)  # never evaluated
            elif value in self.buffers:
                term = ReadExpr(value.dtype, (), (self._offset(value, index),), self.buffers[value])
            else:
                assert value.node
                indices = self.space.input_indices(value.node, index)
                operands = tuple(map(self.term, value.node.inputs, indices))
                term = self._combine(value.node, index, operands, indices)
            self._terms[value, index] = term
        return self._terms[value, index]

    def _offset(self, value: Value, index: Index) -> Size:
        placement = self.area.placements.get(value)
        return placement.offset(index) if placement else flatten(index, value.shape)

    def _combine(
        self, node: Node, index: Index, operands: tuple[IndexedExpr, ...], indices: Sequence[Index]
    ) -> IndexedExpr:
        op, dtype = node.op, node.output.dtype
        match op:
            case View():
                return _cast(operands[0], dtype)  # an `Unpack` may widen
            case Constant(array):
                return literal(array.item(), dtype)
            case Iota():
                return SizeValue(dtype, (), index)
            case SizeValues(values, shape):
                offset = flatten(index, shape)
                pieces = [(offset - n, SizeValue(dtype, (), (v,))) for n, v in enumerate(values)]
                return _piecewise(pieces)
            case Pad():
                return where_inside(indices[0], node.inputs[0].shape, *operands)
            case Concat(axis):
                return _piecewise([(i[axis], x) for i, x in zip(indices, operands, strict=True)])
            case Gather() | GatherElements():
                position = self.space.position(node, index)
                checked = Checked(DType.INT64, operands[1:], (extent(position),), node.origin)
                return Lookup(dtype, (checked, operands[0]), (), position)
            case Reduce(combiner):
                return self._reduction(combiner, operands)
        if op.pattern is Pattern.CONTRACTION:
            left, right = operands
            left = where_inside(indices[0], node.inputs[0].shape, left, literal(0, left.dtype))
            return self._reduction(ADD, (_cast(left, dtype), _cast(right, dtype)))
        return ApplyExpr(dtype, operands, (), op)

    def _reduction(self, combiner: Elementwise, operands: tuple[IndexedExpr, ...]) -> IndexedExpr:
        dtype = operands[0].dtype
        columns = tuple(self.space.columns)
        if any(extent(column) == 0 for column in columns):
            return literal(identity(combiner, dtype), dtype)
        if not columns:  # as in any sum, the start from 0.0 loses the sign of -0.0
            lone = ApplyExpr(dtype, operands, (), MULTIPLY) if operands[1:] else operands[0]
            return ApplyExpr(dtype, (lone, literal(identity(combiner, dtype), dtype)), (), combiner)
        wide = DType.FLOAT32 if dtype.is_half else dtype
        widened = tuple(_cast(operand, wide) for operand in operands)
        return _cast(ReduceExpr(wide, widened, (), combiner, columns), dtype)


def literal(value: float, dtype: DType) -> IndexedExpr:
    return Literal(dtype, (), (), value)


def _cast(term: IndexedExpr, dtype: DType) -> IndexedExpr:
    return term if term.dtype is dtype else ApplyExpr(dtype, (term,), (), Cast(dtype))


def _choose(conditions: Sequence[Size], then: IndexedExpr, otherwise: IndexedExpr) -> IndexedExpr:
    undecided = tuple(condition for condition in conditions if not is_nonnegative(condition))
    if any(is_nonnegative(-condition - 1) for condition in undecided):
        return otherwise
    return ChoiceExpr(then.dtype, (then, otherwise), undecided) if undecided else then


def where_inside(
    index: Index, shape: Shape, inside: IndexedExpr, outside: IndexedExpr
) -> IndexedExpr:
    edges = [margin for i, n in zip(index, shape, strict=True) for margin in (i, n - 1 - i)]
    return _choose(edges, inside, outside)


def _piecewise(pieces: Sequence[tuple[Size, IndexedExpr]]) -> IndexedExpr:
    """The last piece whose position is not negative, found by bisection."""
    if len(pieces) == 1:
        return pieces[0][1]
    middle = len(pieces) // 2
    return _choose([pieces[middle][0]], _piecewise(pieces[middle:]), _piecewise(pieces[:middle]))
