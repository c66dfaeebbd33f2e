"""Weight packing: lays out each weight for the microkernels, in the narrowest lossless format.

    matmul(x, widen(w))         becomes    matmul(x, unpack(16-bit panels))
    matmul(x, dequantise(...))  becomes    quantized_matmul(x, panels of blocks)

A large float32 weight whose numbers all fit in 16 bits, as those of most exported language models
do, is stored that way too. An embedding table that is a weight's transpose is read from its panels.
"""

from collections.abc import Callable
from functools import cache
from math import prod
from typing import cast

import numpy as np

from plait.devices.cpu.quantised import LeftOperands
from plait.ir.builder import Builder
from plait.ir.graph import Graph, Node, Op, Value
from plait.ir.rewriting import rewrite
from plait.ir.types import Array, DType
from plait.kernels.machine import Machine
from plait.kernels.schedules.microkernel import choose_tile
from plait.kernels.schedules.sliding import has_narrow_groups
from plait.ops.assembling import Gather
from plait.ops.contractions import Conv, MatMul
from plait.ops.elementwise import Cast
from plait.ops.sources import Constant, constant_of
from plait.ops.views import Broadcast, Reshape, Transpose, Unpack
from plait.ops.weights import Dequantise, NarrowWeight, QuantizedMatMul, Widen, narrowest_float
from plait.ops.winograd import WinogradConv, WinogradWeight
from plait.records import dataclass
from plait.runtime import aligned_empty
from plait.runtime.plan import ALIGNMENT
from plait.transforms.constants import MAX_ELEMENTS, weight_of

_SHORTEST_ROW = 16
"""The shortest row of a table that is narrowed. No processor gathers single 16-bit floats."""


def expand_weights(graph: Graph, machine: Machine) -> Graph:
    """A narrow weight becomes floats where no microkernel can read it, as in a gradient."""
    floats: dict[Value, Value] = {}

    def expanded(b: Builder, x: Value) -> Value:
        if isinstance(x.op, NarrowWeight) and x not in floats:
            floats[x] = b.emit(Constant(weight_of(x)))
        return floats.get(x, x)

    def expand(b: Builder, node: Node, inputs: tuple[Value, ...]) -> Value | None:
        if not any(isinstance(x.op, NarrowWeight) for x in inputs) or _suits_tiles(machine, node):
            return None
        return b.emit(node.op, *(expanded(b, x) for x in inputs))

    return rewrite(graph, expand)


def _suits_tiles(machine: Machine, node: Node) -> bool:
    """Whether the microkernel, the only reader of narrow panels, can run this node.

    It needs the rows of its left operand in memory.
    """
    if not isinstance(node.op, MatMul):
        return False
    left, right = node.inputs
    while left.node and isinstance(left.op, Reshape):
        (left,) = left.node.inputs
    tile = choose_tile(machine, DType.FLOAT32, right.shape[-1], widens=False)
    return tile is not None and not isinstance(left.op, Broadcast | NarrowWeight)


def narrow_tables(graph: Graph) -> Graph:
    """Stores an embedding table as 16-bit floats, if that loses nothing."""
    tables: dict[Value, Value | None] = {}

    def narrow(b: Builder, node: Node, inputs: tuple[Value, ...]) -> Value | None:
        if node.op != Gather(0) or (array := constant_of(table := inputs[0])) is None:
            return None
        if table not in tables:
            half = _half_for(table) if array.size >= _SHORTEST_ROW * len(array) else None
            tables[table] = b.emit(Constant(array.astype(half.numpy))) if half else None
        halves = tables[table]
        return halves and b.emit(Cast(table.dtype), b.emit(node.op, halves, inputs[1]))

    return rewrite(graph, narrow)


def _half_for(weight: Value) -> DType | None:
    if weight.node and isinstance(weight.op, Widen):
        return weight.node.inputs[0].dtype
    array = constant_of(weight)
    if array is None or weight.dtype is not DType.FLOAT32 or array.size <= MAX_ELEMENTS:
        return None
    return dtype if (dtype := narrowest_float(array)).is_half else None


@dataclass(frozen=True)
class _Packing:
    """Equal packings of one weight share their panels."""

    weight: Value
    op: Unpack | QuantizedMatMul
    dtype: DType
    shape: tuple[int, ...]

    @property
    def array(self) -> Array | None:
        """The weight as the model has it, if that is one constant."""
        weight = self.weight
        is_widened = weight.node and isinstance(weight.op, Widen)
        return constant_of(weight.node.inputs[0] if weight.node and is_widened else weight)

    def write(self, panels: Array) -> None:
        weight = self.weight
        assert weight.node
        if isinstance(self.op, QuantizedMatMul):
            codes, zeros, scales = map(weight_of, weight.node.inputs)
            self.op.pack(codes, zeros, scales, panels)
        else:
            self.op.pack(weight_of(weight) if self.array is None else self.array, panels)


def pack_weights(graph: Graph, machine: Machine, exact: bool) -> Graph:
    """Packs all weights into one block, in order of use, for huge pages and sequential reads."""
    half_for = cache(_half_for)
    packings = {node: found for node in graph.nodes if (found := _packing(node, machine, half_for))}
    places: dict[_Packing, slice] = {}
    end = 0
    for packing in dict.fromkeys(packings.values()):
        length = prod(packing.shape) * packing.dtype.bytes
        places[packing] = slice(end, end + length)
        end += -(-length // ALIGNMENT) * ALIGNMENT
    block = aligned_empty((end,), np.dtype(np.uint8))
    packed: dict[_Packing, Value] = {}
    lefts = LeftOperands(machine, exact)

    tied: dict[Op | None, _Packing] = {
        Constant(array.T): packing
        for packing in places
        if (array := packing.array) is not None and array.ndim == 2 and array.size > MAX_ELEMENTS
    }

    def emitted(b: Builder, packing: _Packing) -> Value:
        if packing not in packed:
            panels = block[places[packing]].view(packing.dtype.numpy).reshape(packing.shape)
            packing.write(panels)
            op, stored = packing.op, b.emit(Constant(panels))
            packed[packing] = b.emit(op, stored) if isinstance(op, Unpack) else stored
        return packed[packing]

    def pack(b: Builder, node: Node, inputs: tuple[Value, ...]) -> Value | None:
        if node.op == Gather(0) and (packing := tied.get(inputs[0].op)):
            columns = b.emit(Gather(1), emitted(b, packing), inputs[1])
            rows = b.emit(Transpose((*range(1, columns.rank), 0)), columns)
            return (
                rows if rows.dtype is node.output.dtype else b.emit(Cast(node.output.dtype), rows)
            )
        if (packing := packings.get(node)) is None:
            return None
        if isinstance(op := packing.op, QuantizedMatMul):
            weight = cast(Dequantise, packing.weight.op)
            return lefts.multiply(b, op, inputs[0], weight, emitted(b, packing))
        return b.emit(node.op, inputs[0], emitted(b, packing), *inputs[2:])

    return rewrite(graph, pack)


def _packing(
    node: Node, machine: Machine, half_for: Callable[[Value], DType | None]
) -> _Packing | None:
    op = node.op
    if not isinstance(op, Conv | MatMul | WinogradConv):
        return None
    if has_narrow_groups(node, machine) and isinstance(node.inputs[1].op, Constant):
        return None
    left, weight, *_ = node.inputs
    if not (weight.node and isinstance(weight.op, Constant | NarrowWeight | WinogradWeight)):
        return None
    shape = cast(tuple[int, ...], weight.shape)
    groups, leading = (op.groups, 0) if isinstance(op, Conv) else (1, weight.rank - 2)
    widens = left.dtype is not node.output.dtype
    tile = choose_tile(machine, left.dtype, shape[-1] // groups, widens)
    if not (tile and all(shape)):
        return None
    if isinstance(weight.op, Dequantise):
        zeros, scales = map(weight_of, weight.node.inputs[1:])
        product = QuantizedMatMul.smallest(weight.op, zeros, scales, tile.width)
        return _Packing(weight, product, DType.UINT32, product.packed_shape(shape[0]))
    half = half_for(weight)
    unpack = Unpack(shape, groups, tile.width, leading, tile.parts, widens=half is not None)
    return _Packing(weight, unpack, half or weight.dtype, unpack.packed_shape)
