"""Splits a long reduction with few results in two, so that a GPU's blocks share the first step.

    sum(x[n])    becomes    sum(sum(pad(x)[ceil(n / 8192), 8192], axis=1))

Blocks cannot wait for each other, and atomic sums would round differently on each run. The pad is
only a mask on the first step's loads.
"""

from itertools import groupby

import numpy as np

from plait.ir.builder import Builder
from plait.ir.graph import Graph, Node, Value
from plait.ir.rewriting import rewrite
from plait.ir.sizes import Size, at_most, bounds, ceil_divide, nominal, product
from plait.ir.types import DType
from plait.kernels.gpu.teams import bits_for
from plait.ops.assembling import Pad
from plait.ops.elementwise import Cast
from plait.ops.reductions import Reduce, identity
from plait.ops.sources import Constant
from plait.ops.views import Reshape

_FEW_BLOCKS = 64
_FEW_BLOCKS_OF_ANY_LENGTH = 8
"""A length that is unknown may well be short, and then the second launch is a loss."""
_ENOUGH_BLOCKS = 2048
_ADJACENT_IN_A_BLOCK = 128
_BLOCK_ELEMENTS = 8192
_SHORTEST_PART = 256
_MIN_PARTS = 4


def split_long_reductions(graph: Graph) -> Graph:
    return rewrite(graph, _split)


def _split(b: Builder, node: Node, inputs: tuple[Value, ...]) -> Value | None:
    if not isinstance(op := node.op, Reduce):
        return None
    (x,) = inputs
    long = [axis for axis in range(x.rank) if x.shape[axis] != 1]
    runs = [
        (is_reduced, product(x.shape[axis] for axis in axes))
        for is_reduced, axes in groupby(long, op.axes.__contains__)
    ]
    shape = [length for _, length in runs]
    axes = [axis for axis, (is_reduced, _) in enumerate(runs) if is_reduced]
    if not axes or x.type.elements == 0:
        return None
    axis = max(axes, key=lambda axis: bounds(shape[axis])[1])
    if (part := _part_length(shape, axes, axis)) is None:
        return None

    dtype = DType.FLOAT32 if x.dtype.is_half else x.dtype
    x = b.emit(Reshape(tuple(shape)), x if x.dtype is dtype else b.emit(Cast(dtype), x))
    parts = ceil_divide(shape[axis], part)
    if (excess := parts * part - shape[axis]) != 0:
        nothing = b.emit(Constant(np.array(identity(op.combiner, dtype), dtype.numpy)))
        x = b.emit(Pad(tuple((0, excess * (n == axis)) for n in range(x.rank))), x, nothing)
    x = b.emit(Reshape((*shape[:axis], parts, part, *shape[axis + 1 :])), x)
    x = b.emit(Reduce(op.combiner, tuple(n + (n >= axis) for n in axes)), x)
    x = b.emit(Reshape(node.output.shape), b.emit(Reduce(op.combiner, (axis,)), x))
    return x if dtype is node.output.dtype else b.emit(Cast(node.output.dtype), x)


def _part_length(shape: list[Size], axes: list[int], axis: int) -> int | None:
    """The length of the parts to cut `axis` into, or None if that does not pay."""
    results = product(length for n, length in enumerate(shape) if n not in axes)
    if not isinstance(results, int):
        return None
    abreast = 1 if axes[-1] == len(shape) - 1 else min(nominal(shape[-1]), _ADJACENT_IN_A_BLOCK)
    blocks, length = results // abreast, shape[axis]
    others = nominal(product(shape[n] for n in axes if n != axis))
    wanted = max(_BLOCK_ELEMENTS // abreast, _SHORTEST_PART) // others
    if isinstance(length, int):
        wanted = max(wanted, length * blocks // _ENOUGH_BLOCKS)
    part = 1 << bits_for(wanted)
    few = _FEW_BLOCKS if isinstance(length, int) else _FEW_BLOCKS_OF_ANY_LENGTH
    return None if blocks > few or at_most(length, _MIN_PARTS * part - 1) else part
