"""Makes the plan of a segment: buffers, launches, and the actors and arrows that run them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from enum import Enum, auto

from plait.fusion.fused import FusedArea
from plait.fusion.work import work_of
from plait.ir.graph import Value
from plait.ir.sizes import Size
from plait.ir.types import DType
from plait.kernels.kernel import Kernel
from plait.ops.sources import Constant
from plait.partition.segment import Segment
from plait.partition.steps import CheckSize
from plait.runtime.plan import (
    Buffer,
    Check,
    ControlArrow,
    Copy,
    DataArrow,
    DataSourceActor,
    Formula,
    Home,
    KernelActor,
    Launch,
    OutputActor,
    Plan,
    Port,
    SegmentPlan,
    Work,
)
from plait.scheduling.formulas import Formulas
from plait.scheduling.memory import Lifetime, assign_slots
from plait.scheduling.order import Reachability
from plait.scheduling.tables import Tables

_CALLER = -1
"""Stands for the launch that writes a parameter."""


class OverwriteTarget(Enum):
    """What the first parameter is, if the segment's one launch writes into it."""

    NOTHING = auto()
    TENSOR = auto()
    REF = auto()


def schedule(
    segment: Segment, kernels: Sequence[Kernel], objects: Sequence[bytes], guards: Iterable[Size]
) -> Plan:
    """Plans a straight-line program. `kernels[i]` computes `segment.areas[i]`.

    `objects` hold the kernels' code.
    """
    tables = Tables(areas=segment.areas)
    formulas = Formulas([parameter.shape for parameter in segment.parameters])
    plan = plan_segment(segment, kernels, formulas, tables, formulas.guards(guards))
    return Plan(
        **vars(plan),
        weights=tables.weights(),
        kernels=tuple(tables.kernels),
        objects=tuple(objects),
    )


def plan_checks(checks: Iterable[CheckSize], formulas: Formulas) -> SegmentPlan:
    """A segment that only checks sizes."""
    exact = formulas.exact
    planned = (
        Check(exact(c.size), c.failure, (exact(c.numbers[0]), exact(c.numbers[1]))) for c in checks
    )
    source = DataSourceActor(tuple(planned))
    plan = plan_segment(Segment((), (), (), {}), (), formulas, Tables())
    return replace(plan, actors=(source, *plan.actors[1:]))


def plan_segment(
    segment: Segment,
    kernels: Sequence[Kernel],
    formulas: Formulas,
    tables: Tables,
    guards: tuple[Formula, ...] = (),
    overwrite: OverwriteTarget = OverwriteTarget.NOTHING,
) -> SegmentPlan:
    """Plans a segment, whose inputs are its parameters and then the `formulas.passed` numbers."""
    flow = _Flow(segment)
    order = Reachability([[n for n, _ in needs if n != _CALLER] for needs in flow.needs[:-1]])
    buffers, slots = _house(flow, order, formulas, tables)
    launches = [
        _launch(area, kernel, tables, (*reads, *writes), formulas)
        for area, kernel, reads, writes in zip(
            segment.areas, kernels, flow.reads, flow.writes, strict=True
        )
    ]
    inputs = _ports(segment.parameters, flow.parameters, formulas)
    outputs = _ports(segment.results, flow.results, formulas)
    if overwrite is not OverwriteTarget.NOTHING:
        (launch,), (target,) = launches, flow.results
        launches = [replace(launch, copies=(Copy(flow.parameters[0], target),))]
        home = Home.INPUT if overwrite is OverwriteTarget.REF else Home.REUSED
        buffers[target] = replace(buffers[target], home=home, index=0)
        outputs = () if overwrite is OverwriteTarget.REF else outputs
    slot_bytes = tuple(formulas.largest(sizes) for sizes in slots)
    for _ in formulas.passed:  # now that nothing more can join it
        buffers.append(Buffer(Home.INPUT, len(inputs), formulas.exact(DType.INT64.bytes)))
        inputs += (Port(len(buffers) - 1, DType.INT64.value, ()),)
    chains = order.chains()
    actors = [KernelActor(tuple(launches[launch] for launch in chain)) for chain in chains]
    data_arrows = _data_arrows(flow, chains)
    return SegmentPlan(
        sizes=formulas.steps,
        guards=guards,
        inputs=inputs,
        outputs=outputs,
        buffers=tuple(buffers),
        slots=slot_bytes,
        actors=(DataSourceActor(), *actors, OutputActor()),
        data_arrows=data_arrows,
        control_arrows=_control_arrows(data_arrows, output=len(actors) + 1),
    )


class _Flow:
    """Numbers the buffers of a segment, and says which launches write and read each."""

    def __init__(self, segment: Segment) -> None:
        self._segment = segment
        self._buffers: dict[Value, int] = {}
        self.bytes: list[Size] = []
        self.weights: dict[Constant, int] = {}
        self.parameters = [self._define(value) for value in segment.parameters]
        areas = segment.areas
        self.writes = [[self._define(area.holder(x)) for x in area.outputs] for area in areas]
        self.reads = [[self._find(area.holder(x)) for x in area.inputs] for area in areas]
        self.results = [self._find(value) for value in segment.results]
        self.writers, self.readers = _launches_of(self.writes), _launches_of(self.reads)
        makers = dict.fromkeys(segment.parameters, _CALLER)
        makers |= {value: launch for launch, area in enumerate(areas) for value in area.outputs}
        wanted = (*(area.inputs for area in areas), segment.results)
        self.needs = [
            [
                (makers[source], buffer)
                for value, buffer in zip(values, buffers, strict=True)
                for source in segment.sources(value)
                if source in makers
            ]
            for values, buffers in zip(wanted, (*self.reads, self.results), strict=True)
        ]
        """For each launch and then for the results: the launches to wait for, and their buffers."""

    def _define(self, value: Value) -> int:
        if value not in self._buffers:
            self._buffers[value] = len(self.bytes)
            self.bytes.append(value.type.bytes)
        return self._buffers[value]

    def _find(self, value: Value) -> int:
        storage = self._segment.storage(value)
        if storage in self._buffers:
            return self._buffers[storage]
        assert isinstance(storage.op, Constant), f"nothing computes {storage}"
        if storage.op not in self.weights:
            self.weights[storage.op] = self._define(storage)
        return self.weights[storage.op]


def _launches_of(uses: Sequence[Sequence[int]]) -> defaultdict[int, list[int]]:
    launches: defaultdict[int, list[int]] = defaultdict(list)
    for launch, buffers in enumerate(uses):
        for buffer in dict.fromkeys(buffers):
            launches[buffer].append(launch)
    return launches


def _house(
    flow: _Flow, order: Reachability, formulas: Formulas, tables: Tables
) -> tuple[list[Buffer], list[list[Size]]]:
    """Assigns each buffer its memory. Also returns the sizes that each slot must hold."""
    homes = dict.fromkeys(flow.results, (Home.OWNED, 0))
    homes |= {buffer: (Home.INPUT, i) for i, buffer in enumerate(flow.parameters)}
    homes |= {buffer: (Home.WEIGHT, tables.weight(op)) for op, buffer in flow.weights.items()}
    temporaries = [buffer for buffer in flow.writers if buffer not in homes]
    lifetimes = [Lifetime(flow.bytes[b], flow.writers[b], flow.readers[b]) for b in temporaries]
    slots: defaultdict[int, list[Size]] = defaultdict(list)
    for buffer, slot in zip(temporaries, assign_slots(lifetimes, order), strict=True):
        homes[buffer] = (Home.SLOT, slot)
        slots[slot].append(flow.bytes[buffer])
    buffers = (Buffer(*homes[b], formulas.exact(size)) for b, size in enumerate(flow.bytes))
    return list(buffers), [slots[slot] for slot in range(len(slots))]


def _launch(
    area: FusedArea, kernel: Kernel, tables: Tables, buffers: tuple[int, ...], formulas: Formulas
) -> Launch:
    flops, bytes, element_bytes = work_of(area)
    return Launch(
        kernel=tables.kernel(kernel.routine.name),
        buffers=buffers,
        scalars=tuple(map(formulas.exact, kernel.scalars)),
        tasks=formulas.exact(kernel.tasks),
        cost=formulas.estimate(kernel.cost),
        scratch=formulas.exact(kernel.scratch),
        failures=kernel.failures,
        pattern=area.pattern.name.lower(),
        origins=area.origins,
        work=Work(formulas.estimate(flops), formulas.estimate(bytes), element_bytes),
        area=tables.areas[area],
    )


def _ports(values: Sequence[Value], buffers: Sequence[int], formulas: Formulas) -> tuple[Port, ...]:
    return tuple(
        Port(buffer, value.dtype.value, tuple(map(formulas.exact, value.shape)))
        for value, buffer in zip(values, buffers, strict=True)
    )


def _data_arrows(flow: _Flow, chains: Sequence[Sequence[int]]) -> tuple[DataArrow, ...]:
    """Actor 0 is the data source, the chains follow, and the output actor is last."""
    members = ([_CALLER], *chains, [len(flow.reads)])
    actors = {launch: actor for actor, chain in enumerate(members) for launch in chain}
    arrows = (
        DataArrow(actors[sender], actor, buffer)
        for actor, chain in enumerate(members[1:], 1)
        for launch in chain
        for sender, buffer in flow.needs[launch]
        if actors[sender] != actor
    )
    return tuple(dict.fromkeys(arrows))


def _control_arrows(data_arrows: Sequence[DataArrow], output: int) -> tuple[ControlArrow, ...]:
    """Start the actors that receive nothing, and await those that send nothing."""
    targets = {arrow.target for arrow in data_arrows}
    starts = [ControlArrow(0, actor) for actor in range(1, output) if actor not in targets]
    sources = {arrow.source for arrow in data_arrows} | {arrow.source for arrow in starts}
    return (*starts, *(ControlArrow(a, output) for a in range(output) if a not in sources))
