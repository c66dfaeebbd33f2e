"""The diagram of a plan: its actors, and the arrows between them."""

from collections.abc import Sequence

from plait.diagnostics.facts import Facts
from plait.diagnostics.page.diagram import Diagram, DiagramNode
from plait.diagnostics.page.units import Units
from plait.diagnostics.sources import name_of
from plait.diagnostics.text import counted, duration
from plait.runtime import flow
from plait.runtime.flow import FlowPlan, Gathering
from plait.runtime.plan import DataSourceActor, KernelActor, Launch, SegmentPlan, launches_of

_GATHERINGS = {
    Gathering.PARTIAL: "partial",
    Gathering.CALL: "call",
    Gathering.TAIL_CALL: "tail call",
    Gathering.SPAWN: "spawn",
    Gathering.AWAIT: "await",
}
_BINDING = (Gathering.PARTIAL, Gathering.SPAWN)


def draw_actors(facts: Facts, units: Units) -> Diagram:
    drawer = _Drawer(facts, units)
    if isinstance(plan := facts.record.plan, FlowPlan):
        drawer.program(plan)
    else:
        drawer.segment(plan)
    return drawer.diagram


class _Drawer:
    def __init__(self, facts: Facts, units: Units) -> None:
        self._facts, self._units, self.diagram = facts, units, Diagram()

    def segment(self, plan: SegmentPlan) -> tuple[int, int]:
        """Gives its first box and its last."""
        boxes = []
        for actor in plan.actors:
            if isinstance(actor, KernelActor):
                box = self._chain("Kernel actor", actor.launches)
            else:
                box = DiagramNode(
                    "terminal", "data source" if isinstance(actor, DataSourceActor) else "output"
                )
            boxes.append(self.diagram.add(box))
        for source, target, _ in plan.data_arrows:
            kind = "result" if target == len(boxes) - 1 else "data"
            self.diagram.link(boxes[source], boxes[target], kind)
        for source, target in plan.control_arrows:
            self.diagram.link(boxes[source], boxes[target], "control")
        return boxes[0], boxes[-1]

    def program(self, plan: FlowPlan) -> None:
        ends: dict[int, list[tuple[int, int]]] = {}
        pending = [0]
        while pending:  # callers first, so that calls point down
            if (number := pending.pop(0)) not in ends:
                function = plan.functions[number]
                with self.diagram.group("function", function.name):
                    ends[number] = [self._actor(plan, actor) for actor in function.actors]
                self._arrows(function, ends[number])
                pending += (fetch.position for fetch in function.functions)
        for number, boxes in ends.items():
            self._calls(plan, plan.functions[number], boxes, ends)

    def _arrows(self, function: flow.Function, boxes: Sequence[tuple[int, int]]) -> None:
        writers = {slot: n for n, actor in enumerate(function.actors) for slot in actor.outputs}
        for actor, (first, _) in zip(function.actors, boxes, strict=True):
            for writer in (writers[slot] for slot in actor.inputs if slot in writers):
                kind = "partial" if _gives_partial(function.actors[writer]) else "data"
                self.diagram.link(boxes[writer][1], first, kind)
        for source, target in function.control_arrows:
            self.diagram.link(boxes[source][1], boxes[target][0], "control")
        # The first starts each actor that has no sender, and the last awaits each with no receiver.
        pairs = [(writers.get(x), n) for n, each in enumerate(function.actors) for x in each.inputs]
        pairs = [pair for pair in (*pairs, *function.control_arrows) if pair[0] is not None]
        for number in set(range(1, len(boxes))).difference(target for _, target in pairs):
            self.diagram.link(boxes[0][1], boxes[number][0], "control")
        for number in set(range(len(boxes) - 1)).difference(source for source, _ in pairs):
            self.diagram.link(boxes[number][1], boxes[-1][0], "control")

    def _calls(
        self,
        plan: FlowPlan,
        function: flow.Function,
        boxes: Sequence[tuple[int, int]],
        ends: dict[int, list[tuple[int, int]]],
    ) -> None:
        """Follows partials from where they are fetched. One that is a parameter leads nowhere."""
        callees = {slot: [position] for slot, position in function.functions}
        for actor, (box, _) in zip(function.actors, boxes, strict=True):
            if isinstance(actor, flow.SwitchActor):
                callees[actor.outputs[0]] = [n for x in actor.inputs for n in callees.get(x, ())]
            elif _gives_partial(actor):
                callees[actor.outputs[0]] = callees.get(actor.inputs[0], [])
            elif isinstance(actor, flow.GatherActor):
                for callee in callees.get(actor.inputs[0], ()):
                    self.diagram.link(box, ends[callee][0][0], "call")
                    returns = isinstance(plan.functions[callee].actors[-1], flow.ExitActor)
                    if returns and actor.mode is not Gathering.TAIL_CALL:
                        self.diagram.link(ends[callee][-1][1], box, "return")

    def _actor(self, plan: FlowPlan, actor: flow.FlowActor) -> tuple[int, int]:
        site = self._facts.site_of(actor)
        rows = [("Origin", actor.origin)] if actor.origin else []
        if runs := self._facts.record.totals[site].runs:
            rows.append(("Runs", f"{runs:,}"))
        title = type(actor).__name__.removesuffix("Actor").lower()
        box = DiagramNode("control", title, facts=rows)
        match actor:
            case flow.SegmentActor(segment=number) if len(plan.segments[number].actors) > 3:
                with self.diagram.group("branch", "segment"):
                    return self.segment(plan.segments[number])
            case flow.SegmentActor(segment=number) if launches_of(plan.segments[number]):
                box = self._chain("Segment actor", launches_of(plan.segments[number]))
            case flow.SegmentActor():
                box.note = "with no kernel"
            case flow.SuperKernelActor() | flow.HostActor():
                kind = "host" if isinstance(actor, flow.HostActor) else "super"
                title = "Host actor" if kind == "host" else "Super-kernel actor"
                title = "Collective actor" if isinstance(actor, flow.CollectiveActor) else title
                box = DiagramNode(
                    kind, title, name_of(actor.origin), self._units.numbers.get(site), foot=""
                )
            case flow.CopyActor(to_device=to_device):
                box.note = "to the device" if to_device else "to the host"
            case flow.GatherActor(mode=mode):
                box.note = _GATHERINGS[mode]
            case flow.ValueActor(operation=operation):
                box.note = operation.name.lower()
            case flow.EntranceActor() | flow.ExitActor():
                box.kind = "terminal"
        number = self.diagram.add(box)
        return number, number

    def _chain(self, title: str, launches: Sequence[Launch]) -> DiagramNode:
        sites = list(map(self._facts.site_of, launches))
        members = [self._units.numbers[site] for site in sites]
        chips = [self._units.entries[member]["title"] for member in members]
        seconds = sum(self._facts.times[site].seconds for site in sites)
        foot = f"{counted(len(members), 'kernel')}, {duration(seconds)}"
        note = self._units.entries[members[0]]["note"]
        return DiagramNode("actor", title, note, None, chips, foot, members=members)


def _gives_partial(actor: flow.FlowActor) -> bool:
    is_binding = isinstance(actor, flow.GatherActor) and actor.mode in _BINDING
    return is_binding or isinstance(actor, flow.SwitchActor)
