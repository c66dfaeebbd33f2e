"""Convolution with its channels first, for where changing the layout would cost more.

conv(x, w)    becomes    matmul(w as [out, taps], patches of x as [taps, pixels])
"""

from collections.abc import Iterator
from math import prod

import numpy as np

from plait.ir.builder import Builder
from plait.ir.graph import Graph, Node, Value
from plait.ir.sizes import nominal, product
from plait.ir.types import DType
from plait.ops.assembling import Pad
from plait.ops.contractions import Conv, MatMul
from plait.ops.sources import Constant
from plait.ops.views import Reshape, Transpose, Window
from plait.ops.weights import NarrowWeight

_MIN_PIXELS = 64


def better_channels_first(graph: Graph) -> set[Node]:
    """The convolutions whose patches are smaller than what would have to be transposed.

    That is a weight that is an input, or the result of a graph that prefers no layout.
    """
    dense = list(_dense_convolutions(graph))
    others = (x.op for x in graph.nodes if x not in dense[:1])
    is_alone = not any(isinstance(op, Transpose | Conv) for op in others)
    found = set()
    for node in dense:
        weight, (_, out, *space) = node.inputs[1], node.output.shape
        taps, pixels = nominal(product(weight.shape[1:])), nominal(product(space))
        is_given = weight.node is None and taps > nominal(weight.shape[1])
        moved = nominal(out) * (taps * is_given + pixels * is_alone)
        if pixels >= _MIN_PIXELS and taps * pixels <= moved:
            found.add(node)
    return found


def _dense_convolutions(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        op = node.op
        if isinstance(op, Conv) and not op.channels_last:
            is_plain = op.groups == 1 and not op.widens and node.output.dtype is DType.FLOAT32
            is_narrow = isinstance(node.inputs[1].op, NarrowWeight)
            if is_plain and not is_narrow and node.output.shape[0] == 1:
                yield node


def im2col(b: Builder, op: Conv, x: Value, weight: Value) -> Value:
    out, _, *window = map(nominal, weight.shape)
    space = range(2, x.rank)
    if any(amounts != (0, 0) for amounts in op.padding):
        zero = b.emit(Constant(np.zeros((), x.dtype.numpy)))
        x = b.emit(Pad(((0, 0), (0, 0), *op.padding)), x, zero)
    x = b.emit(Window(tuple(space), tuple(window), op.strides, op.dilations), x)
    pixels, taps = x.shape[2 : space.stop], x.shape[1] * prod(window)
    x = b.emit(Transpose((0, 1, *range(space.stop, x.rank), *space)), x)
    patches = b.emit(Reshape((taps, product(pixels))), x)
    sums = b.emit(MatMul(), b.emit(Reshape((out, taps)), weight), patches)
    return b.emit(Reshape((1, out, *pixels)), sums)
