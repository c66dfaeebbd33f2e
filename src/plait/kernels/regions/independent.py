"""The entry and exit of a parallel or vectorised loop. What it updates is pinned meanwhile."""

from collections.abc import Sequence
from typing import cast

from plait.ir.graph import Node
from plait.kernels.loops.code import Code, Operand
from plait.kernels.loops.flow import TRUE
from plait.kernels.regions.counted import PlainLoop, Trips
from plait.kernels.regions.groups import write_trips
from plait.kernels.regions.ownership import Ownership
from plait.kernels.regions.reducing import Scalars
from plait.kernels.regions.sharing import write_shared
from plait.kernels.regions.values import (
    Held,
    Pinned,
    Small,
    Stored,
    copy_on_write,
    in_memory,
    lanes_of,
    small,
)
from plait.transforms.loops.schedule import Schedule, ScheduledFor


def write_independent(
    h: Ownership, node: Node, plain: PlainLoop, carried: Sequence[Held], invariant: Sequence[Held]
) -> list[Held]:
    """Makes at least one trip. Consumes the carried values, and gives them as they end."""
    frame, op = h.frame, cast(ScheduledFor, node.op)
    schedule, parameters = cast(Schedule, op.schedule), op.body.parameters
    memories = {
        n: copy_on_write(frame, in_memory(frame, held), value.dtype)
        for n, (value, held) in enumerate(zip(parameters, carried, strict=False))
        if value.is_tensor and value.rank
    }
    pinned = {n: Pinned(frame.outsider, x.data, TRUE, x.shape) for n, x in memories.items()}
    arguments = [*(pinned.get(n, held) for n, held in enumerate(carried)), *invariant]
    trips = Trips(frame, node, plain, dict(h.sizes.symbols), h.depth, arguments, TRUE, {})

    counter, stop = schedule.counter.position, h.sizes.wrapped(schedule.counter.stop)
    start = cast(Small, carried[counter]).lanes
    scalars = {x.position: cast(Small, carried[x.position]).lanes for x in schedule.reductions}
    if schedule.pivot is None:
        ends = _write_span(trips, start, stop, scalars)
    else:
        ends = _write_around(trips, h.sizes.wrapped(schedule.pivot), start, stop, scalars)

    results = list(carried)
    for n, value in {**ends, counter: stop}.items():
        results[n] = Small(value, ())
    for n, memory in memories.items():
        type = parameters[n].type
        is_stored = isinstance(carried[n], Stored)
        results[n] = memory if is_stored else small(lanes_of(frame, memory, type), type)
    return results


def _write_span(trips: Trips, start: Operand, stop: Operand, scalars: Scalars) -> Scalars:
    if trips.schedule.sharing:
        return write_shared(trips, start, stop, scalars)
    return write_trips(trips.tested(), start, stop, scalars)


def _write_around(
    trips: Trips, pivot: Operand, start: Operand, stop: Operand, scalars: Scalars
) -> Scalars:
    """Index-set splitting: the trips before the pivot, then that one, and then the rest."""
    b = trips.frame.builder
    position, variables = b.variable(start), {n: b.variable(x) for n, x in scalars.items()}
    with b.repeat():
        begin = b.get(position)
        later = b.select(b.apply(Code.EQUAL, begin, pivot), b.add(begin, 1), stop)
        end = b.select(b.less(begin, pivot), b.apply(Code.MINIMUM, pivot, stop), later)
        before = {n: b.get(variable) for n, variable in variables.items()}
        for n, value in _write_span(trips, begin, end, before).items():
            b.set(variables[n], value)
        b.set(position, end)
        with b.when(b.apply(Code.LESS_EQUAL, stop, end)):
            b.leave_repeat()
    return {n: b.get(variable) for n, variable in variables.items()}
