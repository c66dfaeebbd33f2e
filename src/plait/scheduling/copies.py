"""Puts copy actors on the edges between the host and an accelerator.

    host -> device    becomes    host -> copy -> device

Where a value is can depend on the path that a run takes. So an actor gets a copy actor for each
input that is not known to be on its side, and that one moves only what is not there already.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from plait.runtime import flow
from plait.runtime.flow import Operation, Slot
from plait.runtime.plan import ControlArrow, Home, Plan, SegmentPlan, SizeCode, launches_of

_POSITIONS = {Operation.GET: 1, Operation.ERASE: 1, Operation.INSERT: 2}
_GIVE_NUMBERS = (Operation.LENGTH, Operation.IS_PRESENT, Operation.MEASURE)


def with_copies(plan: flow.FlowPlan) -> flow.FlowPlan:
    return replace(plan, functions=tuple(_with_copies(f, plan.segments) for f in plan.functions))


def offloaded(plan: Plan) -> flow.FlowPlan:
    """The program that runs `plan`, whose code is an accelerator's."""
    whole = flow.as_flow(plan, flow.DeviceSegmentActor)
    return with_copies(replace(whole, objects=(), device_objects=plan.objects))


def _with_copies(function: flow.Function, segments: Sequence[SegmentPlan]) -> flow.Function:
    # By side. No ref is ever among them, since a write moves it.
    known = {side: {fetch.slot for fetch in function.weights} for side in (False, True)}
    actors: list[flow.FlowActor] = []
    places: defaultdict[int, list[int]] = defaultdict(list)  # an actor's copies, and then itself
    slots = function.slots
    for position, actor in enumerate(function.actors):
        inputs = list(actor.inputs)
        for to_device in (False, True):
            read = _read_on(to_device, actor, segments)
            moved = tuple(
                dict.fromkeys(inputs[n] for n in read if inputs[n] not in known[to_device])
            )
            if not moved:
                continue
            copies = {slot: slots + n for n, slot in enumerate(moved)}
            slots += len(moved)
            writes = not to_device and _writes_ref_on_host(actor, segments)
            places[position].append(len(actors))
            actors.append(
                flow.CopyActor(moved, tuple(copies.values()), actor.origin, to_device, writes)
            )
            inputs = [copies.get(slot, slot) for slot in inputs]
        known[isinstance(actor, flow.DeviceSegmentActor)].update(_made(actor, segments))
        places[position].append(len(actors))
        actors.append(replace(actor, inputs=tuple(inputs)))
    arrows = tuple(
        ControlArrow(places[source][-1], place)
        for source, target in function.control_arrows
        for place in places[target]
    )
    return replace(function, slots=slots, actors=tuple(actors), control_arrows=arrows)


def _read_on(device: bool, actor: flow.FlowActor, segments: Sequence[SegmentPlan]) -> Sequence[int]:
    """The positions, in order, of the inputs whose elements the actor needs on that side."""
    if isinstance(actor, flow.SegmentActor):
        plan = segments[actor.segment]
        needed = set() if device else {a for code, a, _ in plan.sizes if code is SizeCode.VALUE}
        if device == isinstance(actor, flow.DeviceSegmentActor):
            for launch in launches_of(plan):
                touched = (*launch.buffers, *(source for source, _ in launch.copies))
                buffers = map(plan.buffers.__getitem__, touched)
                needed |= {buffer.index for buffer in buffers if buffer.home is Home.INPUT}
        return sorted(needed)
    every = () if device else range(len(actor.inputs))
    match actor:
        case flow.HostActor() | flow.RaiseActor():
            return every
        case flow.SwitchActor():
            return every[:1]
        case flow.ValueActor(operation=operation) if operation in _POSITIONS:
            return every[_POSITIONS[operation] :]
    return ()


def _writes_ref_on_host(actor: flow.FlowActor, segments: Sequence[SegmentPlan]) -> bool:
    if type(actor) is not flow.SegmentActor:
        return False
    plan = segments[actor.segment]
    targets = (target for launch in launches_of(plan) for _, target in launch.copies)
    return any(plan.buffers[target].home is Home.INPUT for target in targets)


def _made(actor: flow.FlowActor, segments: Sequence[SegmentPlan]) -> Sequence[Slot]:
    """The outputs whose elements the actor itself makes, on its own side."""
    match actor:
        case flow.SegmentActor():
            plan = segments[actor.segment]
            pairs = zip(actor.outputs, plan.outputs, strict=True)
            return [slot for slot, port in pairs if plan.buffers[port.buffer].home >= Home.OWNED]
        case flow.HostActor():
            return actor.outputs
        case flow.ValueActor(operation=operation) if operation in _GIVE_NUMBERS:
            return actor.outputs
    return ()
