"""Reads a record of calls as times for each kernel, host call, loop and function."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from plait.devices.cpu.backend import CpuBackend
from plait.devices.peaks import Limit
from plait.runtime import flow
from plait.runtime.flow import Part, PartKind
from plait.runtime.plan import Launch, launches_of
from plait.runtime.recording import PlanRecord, Total

SUPER, HOST, COLLECTIVE = "super", "host", "collective"


@dataclass(frozen=True)
class KernelTime:
    """All the launches at one site. A super-kernel's time is without the launches that it makes."""

    name: str
    pattern: str
    origins: tuple[str, ...]
    launches: int
    seconds: float
    flops: float = 0
    bytes: float = 0
    thread_seconds: float = field(default=0, repr=False)
    element_bytes: int = field(default=4, repr=False)

    @property
    def limit(self) -> Limit | None:
        """The first use in a process measures the machine, which takes a moment."""
        if not (self.bytes and self.thread_seconds):
            return None
        flops, bytes, seconds = (
            amount / self.launches for amount in (self.flops, self.bytes, self.thread_seconds)
        )
        return CpuBackend().peaks().limit(flops, bytes, self.element_bytes, seconds)


@dataclass(frozen=True)
class FlowTime:
    """A loop or a function, with all that it holds but the functions that it calls."""

    kind: str  # "loop" or "function"
    name: str  # of a function
    origin: str
    count: int | None  # of trips or calls; None within a super-kernel, where time is sampled
    seconds: float


def kernel_times(record: PlanRecord) -> dict[int, KernelTime]:
    """By site, for every launch, super-kernel and host actor, whether it ran or not."""
    times, kernels, offloaded = {}, record.plan.kernels, _offloaded(record.plan)
    for number, (site, total) in enumerate(zip(record.sites, record.totals, strict=True)):
        match site:
            case Launch(kernel, pattern=pattern, origins=origins, work=work):
                width = work.element_bytes if work else 4
                if id(site) in offloaded:  # only the CPU's limits are measured
                    total = total._replace(thread_time=0)
                times[number] = _time(kernels[kernel], pattern, origins, total, width)
            case Part(PartKind.LAUNCH, _, origins, name, pattern, width):
                times[number] = _time(name, pattern, origins, total, width)
            case flow.SuperKernelActor(origin=origin, kernel=kernel, parts=parts):
                inner = zip(parts, record.totals[number + 1 :], strict=False)
                launched = sum(each.time for part, each in inner if part.kind is PartKind.LAUNCH)
                own = Total(total.runs, max(total.time - launched, 0))
                times[number] = _time(kernels[kernel], SUPER, (origin,), own)
            case flow.CollectiveActor(origin=origin, waits=waits):
                times[number] = _time(collective_name(waits), COLLECTIVE, (origin,), total)
            case flow.HostActor(origin=origin):
                times[number] = _time("host call", HOST, (origin,), total)
    return times


def _offloaded(plan: flow.AnyPlan) -> set[int]:
    """The ids of the launches on an accelerator."""
    if not isinstance(plan, flow.FlowPlan):
        return set()
    actors = (actor for function in plan.functions for actor in function.actors)
    segments = (plan.segments[x.segment] for x in actors if isinstance(x, flow.DeviceSegmentActor))
    return {id(launch) for segment in segments for launch in launches_of(segment)}


def collective_name(waits: bool) -> str:
    return "wait for a collective" if waits else "begin a collective"


def _time(
    name: str, pattern: str, origins: tuple[str, ...], total: Total, element_bytes: int = 4
) -> KernelTime:
    runs, time, thread_time, flops, bytes = total
    amounts = time / 1e9, flops, bytes, thread_time / 1e9
    return KernelTime(name, pattern, origins, runs, *amounts, element_bytes)


def flow_times(record: PlanRecord) -> Iterator[FlowTime]:
    if isinstance(plan := record.plan, flow.FlowPlan):
        yield from _on_actors(
            plan, {id(s): t for s, t in zip(record.sites, record.totals, strict=True)}
        )
    for number, site in enumerate(record.sites):
        if isinstance(site, flow.SuperKernelActor):
            yield from _within(site.parts, record.totals[number : number + 1 + len(site.parts)])


def _within(parts: Sequence[Part], totals: Sequence[Total]) -> Iterator[FlowTime]:
    times = [total.time for total in totals]
    for number in range(len(parts), 0, -1):  # a part comes after its parent
        times[parts[number - 1].parent] += times[number]
    for part, time in zip(parts, times[1:], strict=True):
        if part.kind is not PartKind.LAUNCH:
            yield FlowTime(part.kind.name.lower(), part.name, part.origins[0], None, time / 1e9)


def _on_actors(plan: flow.FlowPlan, totals: dict[int, Total]) -> Iterator[FlowTime]:
    def time_of(actor: flow.FlowActor) -> int:
        """A segment's launches may go on after its own actor has moved on."""
        launches = (
            launches_of(plan.segments[actor.segment])
            if isinstance(actor, flow.SegmentActor)
            else ()
        )
        return max(totals[id(actor)].time, sum(totals[id(launch)].time for launch in launches))

    origins: dict[int, str] = {}
    for function in reversed(plan.functions):
        readers = {slot: actor for actor in reversed(function.actors) for slot in actor.inputs}
        origins |= {n: readers[slot].origin for slot, n in function.functions if slot in readers}
    times = {function.name: sum(map(time_of, function.actors)) for function in plan.functions}
    for function in sorted(plan.functions, key=lambda function: -len(function.name)):
        if not function.is_nested:  # a region, which is named after the function that holds it
            times[function.name.rpartition("/")[0]] += times[function.name]
    for number, function in enumerate(plan.functions[1:], 1):
        is_loop = any(fetch.position == number for fetch in function.functions)
        if function.is_nested or is_loop:
            kind, name = ("function", function.name) if function.is_nested else ("loop", "")
            count = totals[id(function.actors[-1])].runs
            yield FlowTime(kind, name, origins.get(number, ""), count, times[function.name] / 1e9)
