"""Compiles a fused area for a CPU: lowers it to a loop nest, and writes that under a schedule."""

from collections.abc import Hashable, Sequence
from typing import TypeAlias

from plait.fusion.fused import FusedArea
from plait.kernels.kernel import Kernel
from plait.kernels.lowering import Lowering
from plait.kernels.machine import Machine
from plait.kernels.opaque import OPAQUE_OPS, write_opaque
from plait.kernels.refinement import refine
from plait.kernels.schedules.attention import (
    ATTENTION_SCHEDULES,
    AttentionSchedule,
    write_attention,
)
from plait.kernels.schedules.columns import ColumnSchedule, ColumnWriter, column_schedule
from plait.kernels.schedules.interleaving import (
    InterleavedSchedule,
    interleaved_schedule,
    write_interleaved,
)
from plait.kernels.schedules.matmul import MatmulWriter, ProductSchedule, product_schedules
from plait.kernels.schedules.matmul_form import MatmulForm, as_matmul
from plait.kernels.schedules.row_costs import RowSchedule, row_schedules
from plait.kernels.schedules.rows import RowWriter
from plait.kernels.schedules.siblings import write_side_by_side
from plait.kernels.schedules.sliding import (
    SLIDING_SCHEDULES,
    SlidingNest,
    SlidingSchedule,
    SlidingWriter,
    as_sliding,
    as_sliding_groups,
)
from plait.kernels.schedules.tile_outputs import write_from_tiles
from plait.kernels.schedules.transposing import (
    BlockSchedule,
    block_schedule,
    for_blocks,
    write_blocks,
)
from plait.kernels.schedules.winograd import STRIP_SCHEDULES, StripSchedule, StripWriter
from plait.kernels.terms import Nest
from plait.kernels.winograd import to_tiles
from plait.kernels.writer import KernelWriter
from plait.ops.winograd import WinogradConv, WinogradInput, WinogradOutput

_Form: TypeAlias = MatmulForm | SlidingNest | Nest | Lowering | FusedArea | None
"""A schedule's input. One with several nests does its own lowering. An empty area has None."""


def schedules(area: FusedArea, machine: Machine) -> Sequence[Hashable]:
    """The candidate schedules for an area, the default first."""
    if isinstance(area.dominant.op, OPAQUE_OPS):
        return [None]
    return _schedules(_form(area.parts[0] if area.parts else area, machine), machine)


def lower_area(area: FusedArea, machine: Machine, schedule: Hashable | None = None) -> Kernel:
    if isinstance(area.dominant.op, OPAQUE_OPS):
        return write_opaque(KernelWriter(area, machine), area)
    if area.parts:
        suited = [part for part in area.parts if schedule and schedule in schedules(part, machine)]
        kernels = [lower_area(x, machine, schedule if x in suited else None) for x in area.parts]
        return write_side_by_side(KernelWriter(area, machine), area, kernels)
    writer, form = KernelWriter(area, machine), _form(area, machine)
    match form, schedule or _schedules(form, machine)[0]:
        case MatmulForm() as product, ProductSchedule() as tiled:
            return MatmulWriter(writer, product, tiled).write()
        case SlidingNest() as windows, SlidingSchedule() as by_pixels:
            return SlidingWriter(writer, windows, by_pixels).write()
        case Nest() as nest, RowSchedule() as by_rows:
            return RowWriter(writer, nest, by_rows).write()
        case Nest() as nest, ColumnSchedule() as by_columns:
            return ColumnWriter(writer, nest, by_columns).write()
        case Nest() as nest, BlockSchedule() as by_blocks:
            return write_blocks(writer, nest, by_blocks)
        case Nest() as nest, InterleavedSchedule() as by_streams:
            return write_interleaved(writer, nest, by_streams)
        case Lowering() as lowering, StripSchedule() as by_tiles:
            return StripWriter(writer, lowering, by_tiles).write()
        case Lowering() as lowering, None:
            return write_from_tiles(writer, lowering)
        case FusedArea(), AttentionSchedule() as by_strips:
            return write_attention(writer, area, by_strips)
    assert form is None, f"{schedule} does not suit this area"
    return writer.finish("nothing", 0, 0)


def _form(area: FusedArea, machine: Machine) -> _Form:
    if all(value.type.elements == 0 for value in area.outputs):
        return None
    if area.stages:
        return area
    lowering, node = Lowering(area), area.dominant
    if isinstance(node.op, WinogradConv | WinogradOutput):
        return lowering
    if isinstance(node.op, WinogradInput):
        return to_tiles(lowering, node, node.op)
    nest = lowering.nest()
    return (
        as_sliding_groups(nest, node, machine)
        or as_matmul(lowering, nest, machine)
        or as_sliding(nest, machine)
        or for_blocks(refine(nest), machine)
    )


def _schedules(form: _Form, machine: Machine) -> Sequence[Hashable]:
    match form:
        case Nest():
            by_rows = row_schedules(form, machine)
            special = (
                block_schedule(form, machine)
                or interleaved_schedule(form, machine)
                or column_schedule(form, by_rows[0])
            )
            return [special, *by_rows] if special else by_rows
        case MatmulForm():
            return product_schedules(machine)
        case SlidingNest():
            return SLIDING_SCHEDULES
        case Lowering() if isinstance(form.area.dominant.op, WinogradConv):
            return STRIP_SCHEDULES
        case FusedArea():
            return ATTENTION_SCHEDULES
    return [None]
