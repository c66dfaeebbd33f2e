"""The table of opaque ops, which fuse with nothing, and the writer of each one's kernel."""

from collections.abc import Callable
from typing import Any

from plait.fusion.fused import FusedArea
from plait.ir.graph import Node, Op
from plait.kernels.boxes import write_suppression
from plait.kernels.externs import write_extern
from plait.kernels.kernel import Kernel
from plait.kernels.lowering import Lowering
from plait.kernels.schedules.block_dots import write_to_bytes
from plait.kernels.sequential import write_bin_count, write_scan, write_scatter
from plait.kernels.sorting import write_search, write_sort
from plait.kernels.trees import write_descent
from plait.kernels.windows import write_true_indices, write_window
from plait.kernels.writer import KernelWriter
from plait.ops.boxes import SuppressBoxes
from plait.ops.externs import ExternCall, SerialExternCall
from plait.ops.ordering import BinCount, SearchSorted, Sort
from plait.ops.reductions import Scan
from plait.ops.sources import Entropy
from plait.ops.trees import DescendTrees
from plait.ops.updates import DynamicSlice, DynamicUpdateSlice, Scatter, TrueIndices
from plait.ops.weights import QuantiseRows


def _write_entropy(writer: KernelWriter, lowering: Lowering, node: Node, op: Entropy) -> Kernel:
    writer.builder.randomise(writer.buffers[lowering.places[node.output]])
    return writer.finish("entropy", 1, 1000)


_WRITERS: dict[type[Op], Callable[[KernelWriter, Lowering, Node, Any], Kernel]] = {
    BinCount: write_bin_count,
    DescendTrees: write_descent,
    Entropy: _write_entropy,
    ExternCall: write_extern,
    Scan: write_scan,
    Scatter: write_scatter,
    SearchSorted: write_search,
    SerialExternCall: write_extern,
    Sort: write_sort,
    SuppressBoxes: write_suppression,
    DynamicSlice: write_window,
    QuantiseRows: write_to_bytes,
    TrueIndices: write_true_indices,
    DynamicUpdateSlice: write_window,
}
OPAQUE_OPS = tuple(_WRITERS)


def write_opaque(writer: KernelWriter, area: FusedArea) -> Kernel:
    node = area.dominant
    if node.output.type.elements == 0 and not node.op.can_fail:
        return writer.finish("nothing", 0, 0)
    return _WRITERS[type(node.op)](writer, Lowering(area), node, node.op)
