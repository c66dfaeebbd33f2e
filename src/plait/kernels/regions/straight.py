"""Lowers straight lines of tensor ops within a super-kernel.

Each fused area is written directly, or its kernel is inlined, or the runtime launches it, as its
size suggests. A temporary lies on the stack if it is small, and else comes from the run's heap.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from plait.fusion.fused import FusedArea
from plait.fusion.work import work_of
from plait.ir.compound import RefType
from plait.ir.graph import Graph, Node, Value
from plait.kernels.kernel import Kernel
from plait.kernels.loops.code import Operand, count_statements
from plait.kernels.loops.flow import TRUE
from plait.kernels.regions import lanes
from plait.kernels.regions.frame import ServiceField
from plait.kernels.regions.ownership import Ownership, PassedValue
from plait.kernels.regions.values import (
    Held,
    Stored,
    Tensor,
    copy_of,
    drop,
    in_memory,
    is_small,
    lanes_of,
    new_tensor,
    small,
    typed,
)
from plait.ops.compute import Compute
from plait.ops.sources import Constant
from plait.ops.updates import Overwrite
from plait.runtime.flow import Part, PartKind

_MAX_INLINED_CYCLES = 300
"""A launch takes about a tenth of this."""
_MAX_INLINED_STATEMENTS = 300
_INLINED_STATEMENTS_PER_FUNCTION = 4000
_LARGEST_ON_STACK = 4096
_STACK_BYTES_PER_FUNCTION = 8192


def write_compute(h: Ownership, node: Node, op: Compute) -> list[Held]:
    body, inputs = op.body, node.inputs[: len(op.body.parameters)]
    refs = [cast(Stored, h.borrow(x)) for x in inputs if isinstance(x.any_type, RefType)]
    arguments = [
        PassedValue(h.borrow(x), False) if isinstance(x.any_type, RefType) else h.hand_on(x)
        for x in inputs
    ]
    writes_ref = op.overwrites and isinstance(inputs[0].any_type, RefType)
    if writes_ref:
        arguments[0] = PassedValue(replace(refs[0], object=h.frame.outsider, is_sole=TRUE))
    is_direct = all(map(lanes.needs_no_kernel, body.nodes))
    results = (_write_nodes if is_direct else _write_segment)(h, body, arguments)
    if writes_ref:
        return [()]
    for n, result in enumerate(results):
        if isinstance(result, Stored) and any(result.data is ref.data for ref in refs):
            results[n] = copy_of(h.frame, result, body.results[n].dtype)
            drop(h.frame, result)
    return [*results, *[()] * (len(node.outputs) - len(results))]


def _write_nodes(outer: Ownership, graph: Graph, arguments: Sequence[PassedValue]) -> list[Held]:
    h = outer.inner([*(x for node in graph.nodes for x in node.inputs), *graph.results])
    h.define(graph.parameters, arguments)
    for node in graph.nodes:
        h.define(node.outputs, [PassedValue(lanes.write_directly(h, node))])
        h.end_use(node.inputs)
    return h.take_all(graph.results)


def _write_segment(outer: Ownership, graph: Graph, arguments: Sequence[PassedValue]) -> list[Held]:
    segment = outer.frame.unit.compilers.fuse(graph)
    storages = [segment.storage(value) for value in segment.results]
    uses = [*(segment.storage(x) for area in segment.areas for x in area.inputs), *storages]
    h = outer.inner(uses)
    h.define(segment.parameters, arguments)
    for value in dict.fromkeys(uses):
        if isinstance(value.op, Constant) and value not in segment.parameters:
            h.define([value], [PassedValue(lanes.constant(h, value, value.op))])
    for area in segment.areas:
        inputs = [segment.storage(value) for value in area.inputs]
        if all(map(lanes.needs_no_kernel, area.nodes)):
            outputs = _write_nodes(h, area.as_graph(), list(map(h.hand_on, inputs)))
        else:
            outputs = _write_kernel(h, area, inputs, storages)
        h.define(area.outputs, map(PassedValue, outputs))
        h.end_use(inputs)
    results = zip(h.take_all(storages), segment.results, strict=True)
    return [lanes.reshaped(h, cast(Tensor, held), value) for held, value in results]


def _write_kernel(
    h: Ownership, area: FusedArea, inputs: Sequence[Value], escaping: Sequence[Value]
) -> list[Held]:
    kernel = h.frame.unit.compilers.lower(area)
    sources = [in_memory(h.frame, h.borrow(value)) for value in inputs]
    if isinstance(area.dominant.op, Overwrite):
        x = area.dominant.inputs[0]
        memory = lanes.to_overwrite(h, x)
        _run(h, area, kernel, [*sources, memory])
        return [lanes.overwritten(h, x, memory)]
    targets = [_room_for(h, value, value in escaping) for value in area.outputs]
    _run(h, area, kernel, [*sources, *targets])
    return [
        small(lanes_of(h.frame, target, value.type), value.type) if is_small(value.type) else target
        for value, target in zip(area.outputs, targets, strict=True)
    ]


def _room_for(h: Ownership, value: Value, escapes: bool) -> Stored:
    frame, bytes = h.frame, value.type.bytes
    room = min(_LARGEST_ON_STACK, _STACK_BYTES_PER_FUNCTION - frame.local_bytes)
    if isinstance(bytes, int) and (is_small(value.type) or (0 < bytes <= room and not escapes)):
        shape = tuple(map(h.sizes.exact, value.shape))
        return Stored(frame.outsider, frame.local(bytes), TRUE, shape)
    return new_tensor(frame, *h.sizes.of_new(value.type))


def _run(h: Ownership, area: FusedArea, kernel: Kernel, buffers: Sequence[Stored]) -> None:
    frame, b, routine = h.frame, h.builder, kernel.routine
    if kernel.tasks == 0:
        return
    types = (parameter.type for parameter in routine.parameters)
    pointers = [typed(frame, x.data, type.dtype) for x, type in zip(buffers, types, strict=False)]
    scalars = list(map(h.sizes.exact, kernel.scalars))
    earlier = frame.unit.add_failures(*kernel.failures)

    def fail(status: int, first: Operand, second: Operand) -> None:
        frame.stop(ServiceField.FAIL, earlier + status, first, second)

    statements = count_statements(routine.body)
    room = _INLINED_STATEMENTS_PER_FUNCTION - frame.inlined_statements
    match kernel:
        case Kernel(tasks=int(tasks), cost=int(cost), scratch=int(scratch)) if (
            cost <= _MAX_INLINED_CYCLES
            and statements <= min(_MAX_INLINED_STATEMENTS, room)
            and scratch <= max(_STACK_BYTES_PER_FUNCTION - frame.local_bytes, 0)
        ):
            frame.inlined_statements += statements
            b.inline(routine, [*pointers, *scalars, 0, tasks, frame.local(scratch)], fail)
        case _:
            amounts = h.sizes.exact(kernel.tasks), h.sizes.wrapped(kernel.cost)
            scratch_bytes, table = h.sizes.exact(kernel.scratch), frame.table([*pointers, *scalars])
            tables = table, b.offset(table, len(pointers))
            launch = b.address(routine), *tables, *amounts, scratch_bytes, earlier
            frame.serve(ServiceField.LAUNCH, *launch, *_for_profile(h, area, routine.name))


def _for_profile(h: Ownership, area: FusedArea, name: str) -> tuple[int, Operand, Operand]:
    """The launch's number as a part, its flops and its bytes."""
    flops, bytes, element_bytes = work_of(area)
    pattern = area.pattern.name.lower()
    part = Part(PartKind.LAUNCH, h.frame.part, area.origins, name, pattern, element_bytes)
    return h.frame.unit.add_part(part), h.sizes.wrapped(flops), h.sizes.wrapped(bytes)
