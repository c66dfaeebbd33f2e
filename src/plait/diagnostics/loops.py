"""Says of each loop whether threads shared it, and whether it ran in vectors, or why not."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from plait.api.names import plain
from plait.diagnostics.facts import Facts
from plait.ir.graph import Graph, Node
from plait.ops.control import Call, For, While
from plait.runtime import thread_count
from plait.runtime.flow import Part, PartKind
from plait.transforms.loops.schedule import ScheduledFor


@dataclass(frozen=True)
class LoopReport:
    """`threads` and `vectors` say in words how the loop ran, or why it could not."""

    origin: str
    is_parallel: bool  # whether several threads made its trips in the trial run
    lanes: int  # how many of its trips are made at once
    threads: str
    vectors: str


def loop_reports(facts: Facts) -> list[LoopReport]:
    sites = zip(facts.record.sites, facts.record.totals, strict=True)
    loops = ((site, total) for site, total in sites if isinstance(site, Part))
    shared = {site.origins[0] for site, total in loops if site.kind is PartKind.LOOP and total.runs}
    native = {node.origin for graph in _native_graphs(facts) for node in graph.walk()}
    nodes = (node for node in facts.transcript.final.walk() if isinstance(node.op, While))
    reports = (_report(x, x.origin in native, x.origin.text in shared) for x in nodes)
    return list(dict.fromkeys(reports))


def loop_lines(reports: Sequence[LoopReport]) -> str:
    lines = ["Loops:"]
    for loop in reports:
        if loop.threads == loop.vectors:
            lines.append(f"  {loop.origin}: threads and vectors: {loop.threads}")
        else:
            lines.append(f"  {loop.origin}: threads: {loop.threads}. Vectors: {loop.vectors}")
    return "\n".join(map(plain, lines))


def _native_graphs(facts: Facts) -> Iterator[Graph]:
    for _, region in facts.transcript.super_kernels:
        pending, called = [region.graph], set[str]()
        while pending:
            yield (graph := pending.pop())
            names = {x.op.callee.name for x in graph.walk() if isinstance(x.op, Call)} - called
            called |= names
            pending += (region.functions[name] for name in names)


def _report(node: Node, is_native: bool, is_shared: bool) -> LoopReport:
    op, origin = node.op, node.origin.text
    if not (is_native and isinstance(op, ScheduledFor)):
        reason = "it was not analysed" if isinstance(op, For) else "it has no counter"
        reason = reason if is_native else "actors run it, and each kernel in it uses both by itself"
        return LoopReport(origin, False, 1, f"no, {reason}", f"no, {reason}")
    schedule, threads = op.schedule, op.threads
    if not (schedule and schedule.sharing):
        is_shared = False
    elif not is_shared:
        reason = "it had little work" + ", or its accesses overlapped" * schedule.is_tested
        threads = f"not in this call, as {reason if thread_count() > 1 else 'there is only one'}"
    lanes = schedule.lanes.lanes if schedule and schedule.lanes else 1
    return LoopReport(origin, is_shared, lanes, threads, op.vectors)
