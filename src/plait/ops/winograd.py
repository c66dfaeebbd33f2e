"""Winograd's convolution and its transforms, as primitives that a device may introduce.

Along each axis, a tile of `outputs` results of a `window`-tap filter takes `outputs + window - 1`
products, not `outputs * window`: both operands are evaluated as polynomials at that many points,
multiplied, and interpolated. Summed over channels, the products at one point are a matmul:

    conv(x, w) == WinogradOutput(MatMul(WinogradInput(x), WinogradWeight(w)), x, w)
               == WinogradConv(x, WinogradWeight(w), w)

`x` and `w` are also given as they are, since a tile that holds an outlier is convolved directly.
"""

from collections.abc import Sequence
from functools import cached_property, reduce
from math import prod

import numpy as np

from plait.ir.graph import Op, Pattern, Resolve, require
from plait.ir.sizes import Size, ceil_divide, product
from plait.ir.types import Array, Shape, TensorType
from plait.ops.contractions import Conv, MatMul
from plait.records import dataclass

_ROOTS = {4: (1.0,), 6: (0.625, 1.5), 8: (0.5, 1.0, 2.0)}
"""By the number of points: those that come in pairs of opposite sign, beside 0 and infinity.

Points whose magnitudes lie close around 1 round least.
"""


@dataclass(frozen=True)
class Tiling:
    """Winograd's F(outputs, window) along one axis. With a dilation, that many tiles interleave."""

    outputs: int
    window: int
    dilation: int = 1

    @staticmethod
    def options(window: int, dilation: int) -> list["Tiling"]:
        if window == 1:
            return [Tiling(1, 1)]
        return [Tiling(n - window + 1, window, dilation) for n in _ROOTS if n > window]

    def count(self, length: Size) -> Size:
        """The tiles that cover `length` outputs."""
        return ceil_divide(length, self.outputs * self.dilation) * self.dilation

    def position(self, tile: Size, element: Size) -> Size:
        """Of a tile's input or output, along the padded axis."""
        first = tile // self.dilation * self.outputs * self.dilation + tile % self.dilation
        return first + element * self.dilation

    def positions(self, tiles: int, elements: int) -> Array:
        table = [[self.position(tile, n) for n in range(elements)] for tile in range(tiles)]
        return np.array(table, np.intp).reshape(tiles, elements)

    @property
    def points(self) -> int:
        return self.outputs + self.window - 1

    @cached_property
    def _finite(self) -> Array:
        """0, then each root beside its negative. Infinity is the last point."""
        pairs = [sign * root for root in _ROOTS.get(self.points, ()) for sign in (1, -1)]
        return np.array([0.0, *pairs][: self.points - 1])

    def _powers(self, count: int) -> Array:
        return np.vstack([np.vander(self._finite, count, increasing=True), np.eye(count)[-1]])

    @cached_property
    def input_matrix(self) -> Array:
        """Row `j` is the polynomial that vanishes at every finite point but the `j`th."""
        rows = [np.delete(self._finite, j) for j in range(self.points - 1)] + [self._finite]
        polynomials = (np.polynomial.polynomial.polyfromroots(roots) for roots in rows)
        return np.array([np.pad(p, (0, self.points - len(p))) for p in polynomials])

    @cached_property
    def weight_matrix(self) -> Array:
        scales = (self.input_matrix * self._powers(self.points)).sum(axis=1, keepdims=True)
        return np.asarray(self._powers(self.window) / scales)

    @cached_property
    def output_matrix(self) -> Array:
        return self._powers(self.outputs).T


def tile_counts(tilings: Sequence[Tiling], space: Shape) -> Shape:
    return tuple(map(Tiling.count, tilings, space))


@dataclass(frozen=True)
class WinogradWeight(Op):
    """The weight transform, from `[*window, in, out]` to `[points, in, out]`.

    It is evaluated as the weight is packed.
    """

    pattern = Pattern.OPAQUE
    tilings: tuple[Tiling, ...]

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        points = prod(tiling.points for tiling in self.tilings)
        return inputs[0].with_shape((points, *inputs[0].shape[-2:]))

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        (weight,) = inputs
        matrix = reduce(np.kron, (tiling.weight_matrix for tiling in self.tilings))
        flat = matrix.astype(weight.dtype) @ weight.reshape(matrix.shape[1], -1)
        return np.asarray(flat).reshape(-1, *weight.shape[-2:])


@dataclass(frozen=True)
class WinogradInput(Op):
    """The input transform, from `[batch, *space, channels]` to `[points, batch * tiles, channels]`.

    The tiles start `before` elements ahead of the input, and what lies outside it is 0.
    """

    pattern = Pattern.OPAQUE
    tilings: tuple[Tiling, ...]
    before: tuple[Size, ...]
    counts: Shape

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        (x,) = inputs
        require(x.dtype.is_float and x.rank == len(self.tilings) + 2, f"cannot tile {x}")
        points = prod(tiling.points for tiling in self.tilings)
        return x.with_shape((points, x.shape[0] * product(self.counts), x.shape[-1]))

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        (x,) = inputs
        counts = [resolve(count) for count in self.counts]
        for axis, (tiling, count) in enumerate(zip(self.tilings, counts, strict=True)):
            # The points of each axis go after those of the earlier ones, before the batch.
            positions = tiling.positions(count, tiling.points)
            amounts = [(0, 0)] * x.ndim
            amounts[2 * axis + 1] = resolve(self.before[axis]), positions.max(initial=0) + 1
            tiles = np.pad(x.astype(np.float64), amounts).take(positions, 2 * axis + 1)
            x = np.moveaxis(np.tensordot(tiling.input_matrix, tiles, (1, 2 * axis + 2)), 0, axis)
        shape = [resolve(size) for size in self.infer([TensorType.of(inputs[0])]).shape]
        return np.asarray(x.reshape(shape), inputs[0].dtype)


@dataclass(frozen=True)
class WinogradOutput(Op):
    """The output transform. `(products, x, w)` gives `conv(x, w)`.

    `shape` is `[batch, *space, channels]`, and the products are `[points, batch * tiles,
    channels]`. They only save work, so the reference does without them.
    """

    pattern = Pattern.CONTRACTION
    tilings: tuple[Tiling, ...]
    shape: Shape
    conv: Conv

    @property
    def before(self) -> tuple[Size, ...]:
        return tuple(amounts[0] for amounts in self.conv.padding)

    @property
    def counts(self) -> Shape:
        return tile_counts(self.tilings, self.shape[1:-1])

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        points = prod(tiling.points for tiling in self.tilings)
        tiles = (points, self.shape[0] * product(self.counts), self.shape[-1])
        require(inputs[0].shape == tiles, f"{inputs[0]} is not the tiles of {list(self.shape)}")
        return self.conv.infer(inputs[1:])

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        return self.conv.evaluate(inputs[1:], resolve)


@dataclass(frozen=True)
class WinogradConv(Op):
    """Both transforms and the matmul as one op, whose kernel takes a few tiles at a time."""

    pattern = Pattern.CONTRACTION
    first: WinogradInput
    last: WinogradOutput

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        x, tiled, weight = inputs
        return self.last.infer([MatMul().infer([self.first.infer([x]), tiled]), x, weight])

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        x, _, weight = inputs
        return self.last.conv.evaluate([x, weight], resolve)
