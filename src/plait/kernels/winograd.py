"""Lowers Winograd's transforms to expressions over tiles and channels, with each tile unrolled.

A transform is applied one axis at a time. Its points come in pairs of opposite sign, which share
their even and their odd part.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from plait.fusion.space import extent, new_index
from plait.ir.graph import Node, Value
from plait.ir.indexing import Index, flatten
from plait.ir.sizes import Size, Symbol, is_nonnegative, of_atom, product, substitute, symbols_of
from plait.ir.types import Shape
from plait.kernels.loops.code import Operand
from plait.kernels.lowering import Lowering, literal, where_inside
from plait.kernels.scope import Scope
from plait.kernels.terms import Combination, IndexedExpr, Nest, WriteExpr
from plait.ops.winograd import Tiling, WinogradInput, WinogradOutput
from plait.records import dataclass

Tile = dict[tuple[int, ...], IndexedExpr]


@dataclass(frozen=True)
class TileLoops:
    """The loops of a Winograd transform: the batch, the tiles along each axis, and channels."""

    symbols: tuple[Symbol, ...]

    @staticmethod
    def over(shape: Shape, counts: Shape) -> "TileLoops":
        extents = (shape[0], *counts, shape[-1])
        return TileLoops(tuple(new_index(f"tile{n}", size) for n, size in enumerate(extents)))

    @property
    def channel(self) -> Size:
        return of_atom(self.symbols[-1])

    @property
    def number(self) -> Size:
        outer = self.symbols[:-1]
        return flatten([*map(of_atom, outer)], tuple(map(extent, outer)))

    @property
    def count(self) -> Size:
        return product(map(extent, self.symbols[:-1]))

    def enter(self, scope: Scope, number: Operand) -> Scope:
        """The scope of one tile."""
        outer = self.symbols[:-1]
        index = scope.writer.unflatten(number, [extent(loop) for loop in outer])
        return scope.at(zip(outer, index, strict=True))

    def index(self, tilings: Sequence[Tiling], element: Sequence[Size], before: Shape) -> Index:
        batch, *tiles, channel = map(of_atom, self.symbols)
        axes = zip(tilings, tiles, element, before, strict=True)
        return (batch, *(tiling.position(t, n) - pad for tiling, t, n, pad in axes), channel)


def to_tiles(lowering: Lowering, node: Node, op: WinogradInput) -> Nest:
    """The nest of the input transform."""
    loops, output = TileLoops.over(node.inputs[0].shape, op.counts), node.output
    writes = []
    for n, point in enumerate(input_points(lowering, node.inputs[0], op, loops)):
        offset = flatten((n, loops.number, loops.channel), output.shape)
        writes.append(WriteExpr(output.dtype, (point,), (offset,), lowering.places[output]))
    return Nest(loops.symbols, (), tuple(writes))


def padded_pixel(lowering: Lowering, x: Value, index: Index) -> IndexedExpr:
    return where_inside(index, x.shape, lowering.term(x, index), literal(0, x.dtype))


def input_points(
    lowering: Lowering, x: Value, op: WinogradInput, loops: TileLoops
) -> list[IndexedExpr]:
    places = np.ndindex(*(tiling.points for tiling in op.tilings))
    tile = {at: padded_pixel(lowering, x, loops.index(op.tilings, at, op.before)) for at in places}
    tile = _separably(tile, op.tilings, _evaluate)
    return [tile[point] for point in sorted(tile)]


def _as_tile(tilings: Sequence[Tiling], points: Sequence[IndexedExpr]) -> Tile:
    return dict(zip(np.ndindex(*(tiling.points for tiling in tilings)), points, strict=True))


def interpolated(tilings: Sequence[Tiling], points: Sequence[IndexedExpr]) -> Tile:
    """The output transform: a tile's outputs, in order."""
    return dict(sorted(_separably(_as_tile(tilings, points), tilings, _interpolate).items()))


def witnesses(tilings: Sequence[Tiling], points: Sequence[IndexedExpr]) -> list[IndexedExpr]:
    """A few points that show an outlier even where weights of zero keep it from all outputs.

    Along an axis, each inner pixel reaches the second point, and an outer one only its own. A
    corner of the tile reaches only the output whose window holds it.
    """
    return [
        point
        for at, point in _as_tile(tilings, points).items()
        if 1 in at and all(n in (0, 1, t.points - 1) for n, t in zip(at, tilings, strict=True))
    ]


class TileEpilogue:
    """The ops fused after a Winograd convolution, which are repeated for each output of a tile."""

    def __init__(
        self, lowering: Lowering, output: Value, op: WinogradOutput, loops: TileLoops
    ) -> None:
        self._op, self._loops, self._index = op, loops, lowering.space.indices[output]
        self._hole, self._nest = lowering.leave_open(output), lowering.nest()

    def margins(self, element: Sequence[Size]) -> list[Size]:
        """The output lies in the image unless one of these is negative."""
        axes = zip(self._op.shape[1:-1], self._place(element)[1:-1], strict=True)
        return [size - 1 - i for size, i in axes if not is_nonnegative(size - 1 - i)]

    def writes(self, element: Sequence[Size], value: IndexedExpr) -> list[IndexedExpr]:
        pairs = zip(self._index, self._place(element), strict=True)
        values = {symbol: new for old, new in pairs for symbol in symbols_of(old)}
        placed = self._nest.mapped(partial(substitute, values=values), (), (), {self._hole: value})
        inside = self.margins(element)
        return [
            replace(write, operands=(*write.operands, value), sizes=(*write.sizes, *inside))
            for write in placed.writes
        ]

    def _place(self, element: Sequence[Size]) -> Index:
        return self._loops.index(self._op.tilings, element, (0,) * len(element))


def _separably(
    tile: Tile,
    tilings: Sequence[Tiling],
    transform: Callable[[Tiling, list[IndexedExpr]], list[IndexedExpr]],
) -> Tile:
    for axis, tiling in enumerate(tilings):
        result: Tile = {}
        for start in (point for point in tile if point[axis] == 0):
            points = ((*start[:axis], n, *start[axis + 1 :]) for n in itertools.count())
            line = list(itertools.islice(points, tiling.points))
            result.update(zip(line, transform(tiling, [tile[p] for p in line]), strict=False))
        tile = result
    return tile


def _evaluate(tiling: Tiling, line: list[IndexedExpr]) -> list[IndexedExpr]:
    matrix = tiling.input_matrix
    results = [_combine(row, line) for row in matrix]
    for n in range(1, tiling.points - 1, 2):
        even = _combine(matrix[n, 0::2], line[0::2])
        scale = matrix[n, -3]
        odd = _combine(matrix[n, 1::2] / scale, line[1::2])
        results[n : n + 2] = (_combine((1, sign * scale), (even, odd)) for sign in (1, -1))
    return results


def _interpolate(tiling: Tiling, line: list[IndexedExpr]) -> list[IndexedExpr]:
    pairs = range(1, tiling.points - 1, 2)
    if not pairs:
        return line
    parts = [[_combine((1, sign), line[n : n + 2]) for n in pairs] for sign in (1, -1)]
    return [
        _combine(row[[0, *pairs, -1]], [line[0], *parts[power % 2], line[-1]])
        for power, row in enumerate(tiling.output_matrix)
    ]


def _combine(
    coefficients: Sequence[float] | np.ndarray, terms: Sequence[IndexedExpr]
) -> IndexedExpr:
    used = [(float(c), term) for c, term in zip(coefficients, terms, strict=True) if c]
    used.sort(key=lambda pair: pair[0] != 1)
    factors, operands = zip(*used, strict=True)
    return operands[0] if factors == (1,) else Combination(terms[0].dtype, operands, (), factors)
