"""The CPU's format passes: NHWC convolutions, Winograd, and weights packed into panels.

conv(x, w)    becomes    to_nchw(conv_nhwc(to_nhwc(x), unpack(panels of w)))
"""

from collections.abc import Container
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from plait.devices.cpu.im2col import better_channels_first, im2col
from plait.ir.builder import Builder
from plait.ir.graph import Graph, Node, Pattern, Value
from plait.ir.rewriting import GraphPass, rewrite
from plait.ir.sizes import at_most
from plait.ir.types import DType
from plait.kernels.machine import Machine
from plait.kernels.schedules.microkernel import choose_tile
from plait.ops.assembling import Gather, Pad
from plait.ops.contractions import Conv, MatMul
from plait.ops.elementwise import Cast
from plait.ops.sources import Constant, constant_of
from plait.ops.views import Reshape, Transpose, Unpack
from plait.ops.weights import NarrowWeight
from plait.ops.winograd import WinogradConv, WinogradWeight
from plait.transforms.simplify import simplify
from plait.transforms.sink_transposes import sink_transposes
from plait.transforms.split_reductions import split_reductions

_FEW_CHANNELS = 8
"""Below this, a tap is too short a run for the microkernel, so a window's row becomes one tap."""

_MANY_ROWS = 256


def format_passes(machine: Machine, exact: bool, bfloat16: bool = False) -> list[GraphPass]:
    """Each is imported only if a graph has the ops that it works on."""

    def narrow_contractions(graph: Graph) -> Graph:
        if not any(_is_contraction(x) and x.output.dtype is DType.INT32 for x in graph.nodes):
            return graph
        from plait.devices.cpu.integer_matmul import narrow_contraction

        return rewrite(graph, partial(narrow_contraction, machine))

    def expand_weights(graph: Graph) -> Graph:
        if not graph.has(NarrowWeight):
            return graph
        from plait.devices.cpu import panels

        return panels.expand_weights(graph, machine)

    def convert_contractions(graph: Graph) -> Graph:
        if not any(map(_is_contraction, graph.nodes)):
            return graph
        channels_first = () if bfloat16 else better_channels_first(graph)
        return rewrite(graph, partial(_convert_contraction, channels_first))

    def use_winograd(graph: Graph) -> Graph:
        if exact or not graph.has(Conv):
            return graph
        from plait.devices.cpu import winograd

        return rewrite(graph, partial(winograd.use_winograd, machine))

    def use_bfloat16(graph: Graph) -> Graph:
        if not bfloat16:
            return graph
        from plait.devices.cpu.bfloat16 import use_bfloat16

        return use_bfloat16(graph)

    def pack_while_running(graph: Graph) -> Graph:
        return rewrite(graph, partial(_pack_while_running, machine)) if graph.has(MatMul) else graph

    def pack_weights(graph: Graph) -> Graph:
        if not graph.has(Conv, MatMul, WinogradConv):
            return graph
        from plait.devices.cpu import panels

        return panels.pack_weights(graph, machine, exact)

    def narrow_tables(graph: Graph) -> Graph:
        if not graph.has(Gather):
            return graph
        from plait.devices.cpu import panels

        return panels.narrow_tables(graph)

    passes = (
        narrow_contractions,
        expand_weights,
        convert_contractions,
        sink_transposes,
        split_reductions,
        simplify,
        use_winograd,
        use_bfloat16,
        pack_while_running,
        pack_weights,
        narrow_tables,
    )
    return [(transform.__name__, transform) for transform in passes]


def _is_contraction(node: Node) -> bool:
    return node.op.pattern is Pattern.CONTRACTION


def _convert_contraction(
    channels_first: Container[Node], b: Builder, node: Node, inputs: tuple[Value, ...]
) -> Value | None:
    if not _is_contraction(node):
        return None
    if node.output.dtype.is_half:
        inputs = tuple(_widened(b, value) for value in inputs)
    op = replace(node.op, half=None) if isinstance(node.op, MatMul | Conv) else node.op
    if isinstance(op, Conv) and not op.channels_last:
        result = (im2col if node in channels_first else _channels_last)(b, op, *inputs)
    else:
        result = b.emit(op, *inputs)
    return result if result.dtype is node.output.dtype else b.emit(Cast(node.output.dtype), result)


def _widened(b: Builder, value: Value) -> Value:
    if (array := constant_of(value)) is not None:
        return b.emit(Constant(array.astype(np.float32)))
    return b.emit(Cast(DType.FLOAT32), value)


def _channels_last(b: Builder, op: Conv, x: Value, weight: Value) -> Value:
    space = range(2, x.rank)
    forward = Transpose((0, *space, 1))
    channels, padding = x.shape[1], op.padding
    x = b.emit(forward, x)
    is_shallow = isinstance(channels, int) and channels < _FEW_CHANNELS and op.groups == 1
    if is_shallow and any(amounts != (0, 0) for amounts in padding):
        zero = b.emit(Constant(np.zeros((), x.dtype.numpy)))
        x = b.emit(Pad(((0, 0), *padding, (0, 0))), x, zero)
        padding = ((0, 0),) * len(padding)
    conv = replace(op, padding=padding, channels_last=True)
    return b.emit(forward.inverse, b.emit(conv, x, b.emit(Transpose((*space, 1, 0)), weight)))


def _pack_while_running(
    machine: Machine, b: Builder, node: Node, inputs: tuple[Value, ...]
) -> Value | None:
    """Packs a large non-constant right operand once, and not again for each block of rows."""
    if node.op != MatMul() or isinstance(inputs[1].op, Constant | NarrowWeight | WinogradWeight):
        return None
    left, right = inputs
    if right.rank > 2 or not all(isinstance(size, int) for size in (*left.shape, *right.shape)):
        return None
    depth, columns = cast(tuple[int, int], right.shape)
    tile = choose_tile(machine, right.dtype, columns, widens=False)
    is_large = depth * columns * right.dtype.bytes > machine.level2_bytes // 2
    if not (tile and is_large and at_most(_MANY_ROWS * depth, left.type.elements)):
        return None
    packing, zero = Unpack((depth, columns), 1, tile.width), np.zeros((), right.dtype.numpy)
    if excess := -columns % tile.width:
        right = b.emit(Pad(((0, 0), (0, excess))), right, b.emit(Constant(zero)))
    right = b.emit(Reshape((1, 1, depth, right.shape[1] // tile.width, tile.width)), right)
    panels = b.emit(Transpose((0, 1, 3, 2, 4)), right)
    return b.emit(node.op, left, b.emit(packing, panels))
