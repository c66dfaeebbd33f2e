"""Enters and leaves a loop that has a `Schedule`. What it updates is pinned meanwhile."""

from collections.abc import Sequence
from typing import cast

from plait.ir.graph import Node
from plait.kernels.loops.flow import TRUE
from plait.kernels.regions.counted import PlainLoop, Trips
from plait.kernels.regions.holdings import Holdings
from plait.kernels.regions.sharing import write_shared
from plait.kernels.regions.values import (
    Held,
    Pinned,
    Small,
    Stored,
    in_memory,
    lanes_of,
    made_sole,
    small,
)
from plait.transforms.loops.schedule import Schedule, ScheduledFor


def write_independent(
    h: Holdings, node: Node, plain: PlainLoop, carried: Sequence[Held], invariant: Sequence[Held]
) -> list[Held]:
    """Makes at least one trip. Consumes the carried values, and gives them as they end."""
    frame, op = h.frame, cast(ScheduledFor, node.op)
    schedule, parameters = cast(Schedule, op.schedule), op.body.parameters
    memories = {
        n: made_sole(frame, in_memory(frame, held), value.dtype)
        for n, (value, held) in enumerate(zip(parameters, carried, strict=False))
        if value.is_tensor and value.rank
    }
    pinned = {n: Pinned(frame.outsider, x.data, TRUE, x.shape) for n, x in memories.items()}
    arguments = [*(pinned.get(n, held) for n, held in enumerate(carried)), *invariant]
    trips = Trips(frame, node, plain, dict(h.sizes.symbols), h.depth, arguments, TRUE, {})

    counter, stop = schedule.counter.position, h.sizes.wrapped(schedule.counter.stop)
    start = cast(Small, carried[counter]).lanes
    scalars = {x.position: cast(Small, carried[x.position]).lanes for x in schedule.reductions}
    if schedule.sharing:
        ends = write_shared(trips, start, stop, scalars)
    else:
        ends = trips.tested().write(start, stop, scalars)

    results = list(carried)
    for n, value in {**ends, counter: stop}.items():
        results[n] = Small(value, ())
    for n, memory in memories.items():
        type = parameters[n].type
        is_stored = isinstance(carried[n], Stored)
        results[n] = memory if is_stored else small(lanes_of(frame, memory, type), type)
    return results
