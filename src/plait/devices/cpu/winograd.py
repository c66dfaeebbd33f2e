"""Chooses, layer by layer, between direct convolution and Winograd's.

    conv(x, w)    becomes    output_transform(matmul(input_transform(x), transformed w))

Larger tiles save more multiplications, but enlarge the weights and round more. A layer with few
tiles cannot hide the time that its weights take to arrive from memory. One with many tiles and
small weights runs a strip at a time, in one kernel. Any other is three, and reads its weights once.
"""

import itertools
from collections.abc import Sequence
from math import ceil, prod

from plait.ir.builder import Builder
from plait.ir.graph import Node, Value
from plait.ir.sizes import at_most, nominal, product
from plait.ir.types import Array, DType
from plait.kernels.machine import Machine
from plait.kernels.schedules.microkernel import choose_tile
from plait.ops.contractions import Conv, MatMul
from plait.ops.sources import Constant, constant_of
from plait.ops.views import Unpack
from plait.ops.winograd import (
    Tiling,
    WinogradConv,
    WinogradInput,
    WinogradOutput,
    WinogradWeight,
    tile_counts,
)
from plait.runtime import aligned_empty

_MAX_POINTS = 36
_MAX_POINTS_OF_A_VOLUME = 64  # the fewest that tile three axes. More gain little, and build slowly
# Eight points along one axis magnify a sum's rounding most. On 192 channels they made a speech
# model's error four times that of direct convolution.
_SHORT_SUM, _MAX_POINTS_OF_A_LONG_SUM = 128, 6
_MIN_CHANNELS = 16
_UNKNOWN_PIXELS = 48 * 48
_MIN_TILES_FOR_STRIPS = 96
_WORTHWHILE = 0.8

# In the time of one multiply-add of a whole register.
_TRANSFORM_COST = 9  # for one register of one point of one tile
_WEIGHT_COST = 0.19  # for one byte, from memory
_TILE_OVERHEAD = 8  # in steps of the sum


def use_winograd(
    machine: Machine, b: Builder, node: Node, inputs: tuple[Value, ...]
) -> Value | None:
    op = node.op
    if not (isinstance(op, Conv) and op.channels_last and node.output.dtype is DType.FLOAT32):
        return None
    weight = constant_of(inputs[1])
    is_dense = op.groups == 1 and set(op.strides) == {1}
    if weight is None or not is_dense or min(weight.shape[-2:]) < _MIN_CHANNELS:
        return None
    shape = node.output.shape
    batch = shape[0] if isinstance(shape[0], int) else 1
    unknown = round(_UNKNOWN_PIXELS ** (1 / len(op.strides)))
    space = [size if isinstance(size, int) else unknown for size in shape[1:-1]]
    tilings = _choose(machine.lanes(DType.FLOAT32), batch, space, weight.shape, op.dilations)
    if tilings is None:
        return None
    last = WinogradOutput(tilings, shape, op)
    first = WinogradInput(tilings, last.before, last.counts)
    x, plain = inputs[0], _packed(machine, b, weight)
    weights = b.emit(WinogradWeight(tilings), inputs[1])
    has_many_tiles = _tiles(tilings, batch, space) >= _MIN_TILES_FOR_STRIPS
    if has_many_tiles and at_most(weights.type.bytes, 2 * machine.level2_bytes):
        return b.emit(WinogradConv(first, last), x, weights, plain)
    return b.emit(last, b.emit(MatMul(), b.emit(first, x), weights), x, plain)


def _packed(machine: Machine, b: Builder, weight: Array) -> Value:
    """The plain weight, for tiles with an outlier. It lies apart from those every call reads."""
    tile = choose_tile(machine, DType.FLOAT32, weight.shape[-1], widens=False)
    assert tile
    packing = Unpack(weight.shape, 1, tile.width)
    packing.pack(weight, panels := aligned_empty(packing.packed_shape, weight.dtype))
    return b.emit(packing, b.emit(Constant(panels)))


def _tiles(tilings: Sequence[Tiling], batch: int, space: Sequence[int]) -> int:
    return batch * nominal(product(tile_counts(tilings, tuple(space))))


def _choose(
    lanes: int, batch: int, space: Sequence[int], weight: Sequence[int], dilations: Sequence[int]
) -> tuple[Tiling, ...] | None:
    *window, inputs, outputs = weight
    in_registers, out_registers = ceil(inputs / lanes), ceil(outputs / lanes)

    def product_cost(rows: int, matrices: int) -> float:
        arithmetic = rows * out_registers * (inputs + _TILE_OVERHEAD)
        hidden, exposed = sorted((arithmetic, inputs * outputs * 4 * _WEIGHT_COST))
        return matrices * (exposed + hidden / 4)  # the two overlap, but not perfectly

    def cost(tilings: Sequence[Tiling]) -> float:
        tiles = _tiles(tilings, batch, space)
        points = prod(tiling.points for tiling in tilings)
        transforms = tiles * points * (in_registers + out_registers) * _TRANSFORM_COST
        return product_cost(tiles, points) + transforms

    most = _MAX_POINTS_OF_A_VOLUME if sum(size > 1 for size in window) > 2 else _MAX_POINTS
    options = [
        tilings
        for tilings in itertools.product(*map(Tiling.options, window, dilations))
        if 1 < prod(tiling.points for tiling in tilings) <= most
        if inputs <= _SHORT_SUM or all(t.points <= _MAX_POINTS_OF_A_LONG_SUM for t in tilings)
    ]
    best = min(options, key=cost, default=None)
    direct = product_cost(batch * prod(space), prod(window))
    return best if best and cost(best) < _WORTHWHILE * direct else None
