"""The iteration space of an area, and the index at which each of its values is computed.

Every output is computed once for each point of `rows`, or of `rows` and `columns`. All reductions
of an area run over the same `columns`. The rest is found by following indices backward, from an
op's output to its inputs. Fusion does that to judge a merge, and lowering to write the kernel.
"""

from collections.abc import Sequence

from plait.ir.graph import Node, Pattern, Value
from plait.ir.indexing import Index, flatten
from plait.ir.sizes import Size, Symbol, as_atom, index_symbol, of_atom, product
from plait.ir.types import Shape
from plait.ops.assembling import Concat, Gather, GatherElements, Pad
from plait.ops.contractions import Conv, MatMul
from plait.ops.reductions import Reduce
from plait.ops.views import Reshape, Transpose, View
from plait.ops.weights import QuantizedMatMul
from plait.ops.winograd import WinogradConv, WinogradOutput


class Unfusable(Exception):
    """These nodes cannot share a kernel. The message says why."""


def extent(symbol: Symbol) -> Size:
    assert symbol.limit is not None
    return symbol.limit


def new_index(name: str, limit: Size) -> Symbol:
    symbol = as_atom(index_symbol(name, limit))
    assert isinstance(symbol, Symbol)
    return symbol


def reshaped(index: Index, shape: Shape, target: Shape) -> Index:
    """The index in `target` of the same position in C order."""
    return index if shape == target else Reshape(shape).source_index(index, target)


class Space:
    """The iteration space of an area: an index symbol for each axis longer than 1."""

    def __init__(self, nodes: Sequence[Node], outputs: Sequence[Value]) -> None:
        self.rows: list[Symbol] = []
        self.columns: list[Symbol] = []
        self.contraction: Node | None = None
        self.width: Symbol | None = None  # the row that runs along a contraction's second input
        self.indices: dict[Value, Index] = {}  # of the outputs, and of a contraction's epilogue
        self._contracted: list[Index] = []
        self._positions: dict[tuple[Node, Index], Symbol] = {}

        anchor = max(nodes, key=lambda node: node.op.pattern)
        if anchor.op.pattern is Pattern.CONTRACTION:
            self._span_contraction(anchor)
            self._follow_epilogue(nodes, outputs)
        elif isinstance(anchor.op, Reduce):
            self._span(anchor.inputs[0].shape, anchor.op.axes, outputs)
        else:
            self._span(outputs[-1].shape, (), outputs)

    def input_indices(self, node: Node, index: Index) -> list[Index]:
        """Where the element of `node` at `index` reads each input.

        For a pad, a concatenation or a convolution, an index may be out of range.
        """
        op, inputs = node.op, node.inputs
        if op.pattern is Pattern.ELEMENTWISE or not inputs:
            return [index] * len(inputs)
        match op:
            case View():
                return [op.source_index(index, inputs[0].shape)]
            case Pad(amounts):
                return [tuple(i - pad[0] for i, pad in zip(index, amounts, strict=True)), ()]
            case Concat(axis):
                indices, position = [], index[axis]
                for value in inputs:
                    indices.append((*index[:axis], position, *index[axis + 1 :]))
                    position -= value.shape[axis]
                return indices
            case Gather(axis) | GatherElements(axis):
                end = axis + (inputs[1].rank if isinstance(op, Gather) else 1)
                data = (*index[:axis], of_atom(self.position(node, index)), *index[end:])
                return [data, index[axis:end] if isinstance(op, Gather) else index]
            case Reduce(_, axes):
                shape = tuple(inputs[0].shape[axis] for axis in axes)
                along = dict(zip(axes, self._spread(self.columns, shape), strict=True))
                return [tuple(along.get(axis, i) for axis, i in enumerate(index))]
        assert node is self.contraction
        return self._contracted

    def position(self, node: Node, index: Index) -> Symbol:
        """The symbol that stands for the index that a gather reads from its second input."""
        assert isinstance(node.op, Gather | GatherElements)
        fresh = new_index(f"position{len(self._positions)}", node.inputs[0].shape[node.op.axis])
        return self._positions.setdefault((node, index), fresh)

    def _axis(self, group: list[Symbol], length: Size) -> Size:
        if length == 1:
            return 0
        group.append(new_index(f"i{len(self.rows) + len(self.columns)}", length))
        return of_atom(group[-1])

    @staticmethod
    def _spread(symbols: Sequence[Symbol], shape: Shape) -> Index:
        extents = tuple(map(extent, symbols))
        if product(extents) != product(shape):
            raise Unfusable("their sizes differ")
        return reshaped(tuple(map(of_atom, symbols)), extents, shape)

    def _span(self, shape: Shape, reduced: Sequence[int], outputs: Sequence[Value]) -> None:
        groups = (self.columns if axis in reduced else self.rows for axis in range(len(shape)))
        index = tuple(map(self._axis, groups, shape))
        rows = product(map(extent, self.rows))
        for value in outputs:
            if value.type.elements == product(shape) and value.type.elements != rows:
                self.indices[value] = reshaped(index, shape, value.shape)
            else:
                self.indices[value] = self._spread(self.rows, value.shape)

    def _span_contraction(self, node: Node) -> None:
        self.contraction = node
        op, right = node.op, node.inputs[-1]
        *outer, last = node.output.shape
        index = [self._axis(self.rows, size) for size in outer]
        groups = op.groups if isinstance(op, Conv) else 1
        group = self._axis(self.rows, groups)
        column = self._axis(self.rows, last // groups)
        self.width = None if column == 0 else self.rows[-1]
        index.append(flatten((group, column), (groups, last // groups)))
        self.indices[node.output] = tuple(index)

        if isinstance(op, MatMul):
            depth = self._axis(self.columns, right.shape[-2])
            self._contracted = [(*index[:-1], depth), (*index[: right.rank - 2], depth, column)]
            return
        if isinstance(op, QuantizedMatMul):  # its schedule reads whole blocks
            depth = self._axis(self.columns, node.inputs[0].shape[-1])
            self._contracted = [(*index[:-1], depth), (0,) * right.rank]
            return
        if isinstance(op, WinogradConv):  # its schedule reads whole tiles
            depth = self._axis(self.columns, right.shape[-2])
            plain = (0,) * right.rank
            self._contracted = [(*(0 for _ in outer), depth), (0, depth, column), plain]
            return
        if isinstance(op, WinogradOutput):  # its schedule reads whole tiles
            self._contracted = [(0, 0, column), (0,) * right.rank, (0,) * right.rank]
            return
        assert isinstance(op, Conv) and op.channels_last
        *taps, channel = (self._axis(self.columns, size) for size in right.shape[:-1])
        axes = zip(index[1:-1], op.strides, taps, op.dilations, op.padding, strict=True)
        place = [i * stride + tap * dilation - pad[0] for i, stride, tap, dilation, pad in axes]
        left = (index[0], *place, group * right.shape[-2] + channel)
        self._contracted = [left, (*taps, channel, index[-1])]

    def _follow_epilogue(self, nodes: Sequence[Node], outputs: Sequence[Value]) -> None:
        """A contraction decides the order of the work, so here indices travel forward."""
        for node in nodes:
            known = {self.indices[value] for value in node.inputs if value in self.indices}
            if not known:
                continue
            if len(known) > 1:
                raise Unfusable("the product would be needed in two layouts at once")
            (index,) = known
            if isinstance(node.op, Reshape):
                index = reshaped(index, node.inputs[0].shape, node.output.shape)
            elif isinstance(node.op, Transpose):
                index = tuple(index[axis] for axis in node.op.permutation)
            elif node.op.pattern is not Pattern.ELEMENTWISE:
                raise Unfusable("an epilogue must use each element of the product once")
            self.indices[node.output] = index
        if not all(value in self.indices for value in outputs):
            raise Unfusable("an output does not follow from the product")
