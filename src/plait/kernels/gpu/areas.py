"""Compiles a fused area for a GPU, and says which ops have no GPU kernel."""

from plait.fusion.fused import FusedArea
from plait.ir.graph import Node, Pattern
from plait.kernels.gpu.maps import write_map
from plait.kernels.gpu.rows import write_rows
from plait.kernels.gpu.scatter import write_scatter
from plait.kernels.gpu.tiles import tiling, write_tiles
from plait.kernels.gpu.writer import GridWriter
from plait.kernels.kernel import Kernel
from plait.kernels.lowering import Lowering
from plait.kernels.refinement import refine
from plait.kernels.terms import Nest
from plait.kernels.windows import window_nest
from plait.ops import special
from plait.ops.updates import DynamicSlice, DynamicUpdateSlice, Scatter

_ONLY_IN_LIBM = (special.GAMMA, special.LOG_GAMMA)


def has_kernel(node: Node) -> bool:
    if node.op.pattern is Pattern.OPAQUE:
        return isinstance(node.op, DynamicSlice | DynamicUpdateSlice | Scatter)
    return node.op not in _ONLY_IN_LIBM


def lower_area(area: FusedArea) -> Kernel:
    writer, node = GridWriter(area), area.dominant
    nest: Nest | None = None
    if isinstance(node.op, Scatter):
        if node.inputs[1].type.elements != 0:
            return write_scatter(writer, Lowering(area), node, node.op)
    elif isinstance(node.op, DynamicSlice | DynamicUpdateSlice):
        nest = window_nest(writer, Lowering(area), node, node.op)
    elif any(value.type.elements != 0 for value in area.outputs):
        nest = refine(Lowering(area).nest())

    if nest is None:
        return writer.finish("nothing", 0, 0)
    if nest.columns:
        return write_rows(writer, nest)
    if plan := tiling(nest):
        return write_tiles(writer, nest, plan)
    return write_map(writer, nest)
