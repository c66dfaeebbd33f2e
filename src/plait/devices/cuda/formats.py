"""Format selection for NVIDIA GPUs: matmuls become calls to cuBLAS, and convolutions to cuDNN.

Integers stay as they are, and get generated kernels. So do convolutions over more than three axes.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from plait.devices.cuda.products import use_cublas
from plait.fusion.areas import MAX_NODES
from plait.ir.builder import Builder
from plait.ir.graph import Graph, Node, Pattern, Value
from plait.ir.rewriting import GraphPass, rewrite
from plait.ir.sizes import Size
from plait.ir.types import DType
from plait.ops.assembling import Concat, Pad
from plait.ops.contractions import Conv
from plait.ops.elementwise import Cast
from plait.ops.libraries import LibraryConv, LibraryMatMul
from plait.ops.sources import Constant, constant_of
from plait.ops.views import Reshape, Transpose
from plait.ops.weights import NarrowWeight
from plait.records import dataclass
from plait.transforms.constants import weight_of
from plait.transforms.simplify import simplify
from plait.transforms.sink_transposes import sink_transposes

_FIRST_WITH_BFLOAT16 = 80


@dataclass(frozen=True)
class _Libraries:
    arch: int
    tf32: bool

    def take(self, node: Node) -> bool:
        dtype = node.output.dtype
        is_known = dtype is not DType.BFLOAT16 or self.arch >= _FIRST_WITH_BFLOAT16
        is_empty = any(value.type.elements == 0 for value in (*node.inputs, node.output))
        has_few_axes = not isinstance(node.op, Conv) or 1 <= len(node.op.strides) <= 3
        return dtype.is_float and is_known and has_few_axes and not is_empty

    def want_channels_last(self, node: Node) -> bool:
        """Whether to use NHWC, as tensor cores and generated kernels do. The rest take NCHW."""
        dtype = node.output.dtype
        return dtype.is_half or (dtype is DType.FLOAT32 and self.tf32) or not self.take(node)


def format_passes(arch: int, tf32: bool, exact: bool) -> list[GraphPass]:
    libraries = _Libraries(arch, tf32)
    return [
        ("place_channels", partial(_place_all_channels, libraries)),
        ("use_cudnn", partial(_use_cudnn_for_all, libraries)),
        ("use_cublas", lambda graph: use_cublas(graph, libraries.take, exact)),
        ("store_operands", partial(rewrite, rule=_store_operands)),
        ("concatenate_in_groups", partial(rewrite, rule=_concatenate_in_groups)),
    ]


def _place_all_channels(libraries: _Libraries, graph: Graph) -> Graph:
    if not _has_convolution(graph):
        return graph
    return sink_transposes(rewrite(graph, partial(_place_channels, libraries)))


def _use_cudnn_for_all(libraries: _Libraries, graph: Graph) -> Graph:
    if not _has_convolution(graph):
        return graph
    return simplify(rewrite(graph, partial(_use_cudnn, libraries)))  # which lays out weights


def _has_convolution(graph: Graph) -> bool:
    return any(isinstance(node.op, Conv) for node in graph.nodes)


def _concatenate_in_groups(b: Builder, node: Node, inputs: tuple[Value, ...]) -> Value | None:
    """Splits a concatenation of very many parts, since each takes a few kernel parameters.

    A group is too large to fuse with another.
    """
    if not isinstance(node.op, Concat) or len(inputs) <= 2 * MAX_NODES:
        return None
    parts = list(inputs)
    while len(parts) > 2 * MAX_NODES:
        starts = range(0, len(parts), MAX_NODES)
        parts = [b.emit(node.op, *parts[start : start + MAX_NODES]) for start in starts]
    return b.emit(node.op, *parts)


def expand_weights(graph: Graph) -> Graph:
    """Expands narrow weights to floats, since the libraries take plain arrays."""
    return rewrite(graph, _expand_weight)


def _expand_weight(b: Builder, node: Node, inputs: tuple[Value, ...]) -> Value | None:
    if not isinstance(node.op, NarrowWeight):
        return None
    return b.emit(Constant(weight_of(node.output)))


def _place_channels(
    libraries: _Libraries, b: Builder, node: Node, inputs: tuple[Value, ...]
) -> Value | None:
    if not isinstance(op := node.op, Conv) or op.channels_last == libraries.want_channels_last(
        node
    ):
        return None
    x, weight = inputs
    space = range(2, x.rank)
    of_data, of_weight = Transpose((0, *space, 1)), Transpose((*space, 1, 0))
    if op.channels_last:
        of_data, of_weight = of_data.inverse, of_weight.inverse
    moved = replace(op, channels_last=not op.channels_last)
    return b.emit(of_data.inverse, b.emit(moved, b.emit(of_data, x), b.emit(of_weight, weight)))


def _use_cudnn(
    libraries: _Libraries, b: Builder, node: Node, inputs: tuple[Value, ...]
) -> Value | None:
    if not (isinstance(op := node.op, Conv) and libraries.take(node)):
        return None
    x, weight = inputs
    if any(before != after for before, after in op.padding):
        uneven = [pair if pair[0] != pair[1] else (0, 0) for pair in op.padding]
        even = [pair if pair[0] == pair[1] else (0, 0) for pair in op.padding]
        amounts: list[tuple[Size, Size]] = [(0, 0), *uneven]
        amounts.insert(len(amounts) if op.channels_last else 1, (0, 0))
        x = b.emit(Pad(tuple(amounts)), x, b.emit(Constant(np.zeros((), x.dtype.numpy))))
        op = replace(op, padding=tuple(even))
    if op.channels_last:
        weight = b.emit(Transpose((weight.rank - 1, *range(weight.rank - 1))), weight)
    return b.emit(LibraryConv(op), x, weight)


def _store_operands(b: Builder, node: Node, inputs: tuple[Value, ...]) -> Value | None:
    """Fusion would make broadcasts and lone numbers part of the call. A cast gets them a kernel."""
    if not isinstance(node.op, LibraryMatMul | LibraryConv):
        return None
    stored = {x: x if _is_stored(x) else b.emit(Cast(x.dtype), x) for x in dict.fromkeys(inputs)}
    return b.emit(node.op, *(stored[x] for x in inputs))


def _is_stored(value: Value) -> bool:
    while value.node and isinstance(value.op, Reshape):
        (value,) = value.node.inputs
    if (array := constant_of(value)) is not None:
        return array.size != 1
    return value.op is None or value.op.pattern not in (Pattern.VIRTUAL, Pattern.BROADCAST)
