"""The page's entry for each thing that takes time: a kernel, a super-kernel or a host call."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle
from math import prod
from typing import Any

from plait.devices.registry import backend_for
from plait.diagnostics.facts import Facts
from plait.diagnostics.page.diagram import DiagramNode
from plait.diagnostics.sources import is_node, name_of, op_of
from plait.diagnostics.timings import HOST, SUPER, KernelTime, collective_name
from plait.fusion.fused import FusedArea, own_nodes
from plait.ir.compound import RefType
from plait.ir.graph import Control, Graph, Node, Pattern, Value
from plait.ir.printer import format_graph
from plait.ir.sizes import Size, evaluate, symbols_of
from plait.ir.types import TensorType
from plait.kernels.loops.code import Routine
from plait.kernels.loops.printer import format_routine
from plait.ops.collectives import HalfCollective
from plait.ops.contractions import Conv
from plait.ops.elementwise import Elementwise
from plait.ops.views import Unpack, View
from plait.ops.winograd import WinogradConv, WinogradInput, WinogradOutput
from plait.partition.super_kernels import NativeRegion
from plait.runtime.plan import Launch, launches_of

_MAX_LINES = 3000
_MAX_SOURCE_LINES = 4  # on a card
_DIRECTIVE = re.compile(r"\s+\.(?!long|quad|short|byte|zero|word|xword)")


class Units:
    """Numbers them as they are drawn. A routine that several share is listed once."""

    def __init__(self, facts: Facts) -> None:
        self.entries: list[dict[str, Any]] = []
        self.numbers: dict[Hashable, int] = {}  # by area, and by the record's site
        self.routines: dict[str, Routine] = {}
        self._facts, self._transcript = facts, facts.transcript
        self._host = backend_for("cpu").device()
        launched = self._transcript.devices.items()
        self._devices = {self._transcript.kernels[a].routine.name: x for a, x in launched}
        self._lengths = _measured_lengths(facts)
        self._schedules: dict[str, str] = {}
        self._sites: dict[Hashable, list[int]] = {}  # those that no unit has claimed yet
        self._claimants: dict[Hashable, list[int]] = {}
        self._times: dict[int, KernelTime] = {}  # by unit
        for number, time in facts.times.items():
            site = facts.record.sites[number]
            area = self._transcript.launched[site.area] if isinstance(site, Launch) else None
            key = area or (time.name, time.origins)
            self._sites.setdefault(key, []).append(number)

    def type_of(self, value: Value) -> str:
        """With the sizes that it had in the trial run."""
        held = value.any_type.contents if isinstance(value.any_type, RefType) else value.any_type
        if not isinstance(held, TensorType):
            return type(held).__name__.removesuffix("Type").lower()
        return f"{held.dtype}[{', '.join(map(self._length, held.shape))}]"

    def bytes_of(self, value: Value) -> int:
        """In the trial run. It is 0 if the data decided a length, and no buffer showed it."""
        lengths = list(map(self._length, value.shape))
        return 0 if "?" in lengths else prod(map(int, lengths)) * value.dtype.bytes

    def may_have_run(self, number: int) -> bool:
        return number not in self._times or self._times[number].launches > 0

    def kernel(self, area: FusedArea) -> DiagramNode:
        kernel = self._transcript.kernels.get(area)
        routine, origin = kernel.routine if kernel else None, area.dominant.origin.text
        time = self._claim(area, (routine and routine.name, area.origins))
        title = op_of(origin) if is_node(origin) else _op_name(_headline(area))
        title = "Attention" if area.stages else title + f" \xd7{len(area.parts)}" * bool(area.parts)
        mode = area.mode.value if time else f"{area.mode.value}, inlined in a super-kernel"
        rows = [
            ("Pattern", f"{area.pattern.name.lower()}, {mode}"),
            ("Dominant op", str(area.dominant.op)),
            ("Format", "; ".join(dict.fromkeys(_formats(area))) or "plain, in C order"),
            ("Schedule", self._schedule(area, routine) if routine else "scalar code"),
            *(("Reads", self.type_of(x) + _weight_mark(x)) for x in area.inputs),
            *(("Writes", self.type_of(x)) for x in area.outputs),
        ]
        if (device := self._facts.subject.options.device) != "cpu":
            rows.insert(
                0, ("Device", device if self._transcript.devices[area].is_accelerator else "cpu")
            )
        if isinstance(area.dominant.op, WinogradInput | WinogradOutput):
            title += " to tiles" if isinstance(area.dominant.op, WinogradInput) else " from tiles"
        self.numbers[area] = len(self.entries)
        kind = area.pattern.name.lower()
        return self._add(kind, title, origin, area.as_graph(), rows, routine, time)

    def scalar_code(self, graph: Graph) -> DiagramNode:
        """Steps that a super-kernel has as they are, with no fusion and no kernel."""
        rows = [("Pattern", "scalar code, inlined in a super-kernel")]
        origins = (node.origin.text for node in own_nodes(graph.walk()))
        origin = next(filter(None, origins), "")
        return self._add("scalar", "Scalar code", origin, graph, rows, None, None)

    def super_kernel(self, routine: Routine, region: NativeRegion) -> DiagramNode:
        origin = region.origin.text
        rows = [("Pattern", "a region and its control flow, as one native function")]
        time = self._claim((routine.name, (origin,)))
        box = self._add(SUPER, "Super-kernel", origin, region.graph, rows, routine, time)
        box.chips = ()
        return box

    def host_call(self, node: Node) -> DiagramNode:
        origin, graph = node.origin.text, Graph(node.inputs, (), node.outputs[1:])
        if isinstance(node.op, HalfCollective):
            time = self._claim((name := collective_name(node.op.waits), (origin,)))
            return self._add(HOST, name, origin, graph, [], None, time)
        rows = [("Why", self._facts.subject.fallback_reason)]
        time = self._claim(("host call", (origin,)))
        return self._add(HOST, op_of(origin), origin, graph, rows, None, time)

    def add_copies(self) -> None:
        """A function that is inlined or unrolled has several sites for each of its units."""
        for key, sites in self._sites.items():
            for site, number in zip(sites, cycle(self._claimants.get(key, ()))):
                time = _sum(self._facts.times[site], self._times.get(number))
                self.numbers[site], self._times[number] = number, time
                self.entries[number]["time"] = _figures(time)

    def add_neighbours(self) -> None:
        for border in self._facts.borders:
            if border.producer in self.numbers and border.consumer in self.numbers:
                producer, consumer = self.numbers[border.producer], self.numbers[border.consumer]
                self.entries[consumer]["neighbours"].append(("from", producer, border.reason))
                self.entries[producer]["neighbours"].append(("to", consumer, border.reason))

    def listings(self) -> dict[str, dict[str, list[str]]]:
        def listing(routine: Routine) -> dict[str, list[str]]:
            device = self._devices.get(routine.name, self._host)
            assembly = device.toolchain.assembly(device.emit(routine)).splitlines()
            return {
                "loops": _shortened(format_routine(routine).splitlines()),
                "assembly": _shortened([_aligned(x) for x in assembly if _is_code(x)]),
            }

        return {name: listing(routine) for name, routine in self.routines.items()}

    def _add(
        self,
        kind: str,
        title: str,
        origin: str,
        graph: Graph,
        rows: Sequence[tuple[str, str]],
        routine: Routine | None,
        time: KernelTime | None,
    ) -> DiagramNode:
        nodes = list(own_nodes(graph.walk()))
        origins = list(filter(None, dict.fromkeys([*(n.origin.text for n in nodes), origin])))
        routines = {each.name: each for each in _with_callees([routine] if routine else [])}
        self.routines |= routines
        texts = [self._line(x) for x in (origins if kind != SUPER else [origin])]
        lines = _few_lines(list(dict.fromkeys(filter(None, texts))))
        self.entries.append(
            {
                "kind": kind,
                "title": title,
                "note": name_of(origin),
                "lines": lines,
                "sources": list(map(self._source, origins)),
                "rows": [row for row in rows if row[1]],
                "ops": _shortened(format_graph(graph, "area").splitlines()) if graph.nodes else [],
                "routines": list(routines),
                "neighbours": [],
                "time": time and _figures(time),
            }
        )
        working = (x for x in nodes if x.op.pattern > Pattern.RESHAPE)
        computing = (_op_name(node) for node in working if not isinstance(node.op, Control))
        chips = list(map(op_of, origins) if is_node(origin) else computing)
        types = Counter(self.type_of(value) for value in graph.results if value.is_tensor)
        foot = ", ".join(type + f" \xd7{count}" * (count > 1) for type, count in types.items())
        return DiagramNode(kind, title, name_of(origin), len(self.entries) - 1, chips, foot, lines)

    def _line(self, origin: str) -> str:
        """That of a host call ends in the callee's name."""
        lines = self._facts.subject.lines
        return lines.get(origin) or lines.get(origin.rpartition(": ")[0], "")

    def _source(self, origin: str) -> tuple[str, str]:
        if is_node(origin):
            return op_of(origin), name_of(origin)
        return origin.partition(": ")[0], self._line(origin)

    def _claim(self, *keys: Hashable) -> KernelTime | None:
        """The time at the next site with one of these keys, for the unit about to be added."""
        for key in keys:
            self._claimants.setdefault(key, []).append(len(self.entries))
        if not (sites := next(filter(None, map(self._sites.get, keys)), None)):
            return None
        site = sites.pop(0)
        self.numbers[site] = len(self.entries)
        self._times[len(self.entries)] = self._facts.times[site]
        return self._facts.times[site]

    def _schedule(self, area: FusedArea, routine: Routine) -> str:
        if tuned := self._transcript.tuned.get(area):
            return f"{tuned!r}, tuned"
        if routine.name not in self._schedules:
            default = self._devices.get(routine.name, self._host).schedules(area)[0]
            self._schedules[routine.name] = repr(default) if default else "the op's own"
        return self._schedules[routine.name]

    def _length(self, size: Size) -> str:
        if all(symbol.name in self._facts.subject.sizes for symbol in symbols_of(size)):
            return str(evaluate(size, self._facts.subject.sizes))
        return str(self._lengths.get(size, "?"))


def _measured_lengths(facts: Facts) -> dict[Size, int]:
    """The lengths of axes in the trial run. One that data decides follows from a buffer's bytes."""
    lengths: dict[Size, int] = {}

    def length_of(size: Size) -> int | None:
        if all(symbol.name in facts.subject.sizes for symbol in symbols_of(size)):
            lengths[size] = evaluate(size, facts.subject.sizes)
        return lengths.get(size)

    for plan in facts.segments:
        for launch in launches_of(plan) if (sizes := facts.sizes_of(plan)) else ():
            area = facts.transcript.launched[launch.area]
            holders = map(area.holder, (*area.inputs, *area.outputs))
            for value, buffer in zip(holders, launch.buffers, strict=True):
                unknown = [size for size in value.shape if length_of(size) is None]
                stride = prod(lengths.get(size, 1) for size in value.shape) * value.dtype.bytes
                if len(unknown) == 1 and stride:
                    lengths[unknown[0]] = sizes[plan.buffers[buffer].bytes] // stride
    return lengths


def _sum(time: KernelTime, other: KernelTime | None) -> KernelTime:
    names = ("launches", "seconds", "flops", "bytes", "thread_seconds") if other else ()
    return replace(time, **{name: getattr(time, name) + getattr(other, name) for name in names})


def _figures(time: KernelTime) -> dict[str, Any]:
    amounts = {name: getattr(time, name) for name in ("seconds", "launches", "flops", "bytes")}
    return {**amounts, "limit": time.limit}


def _formats(area: FusedArea) -> Iterator[str]:
    for node in area.nodes:
        match node.op:
            case Conv(channels_last=True):
                yield "channels last"
            case Unpack(width=width):
                yield f"weights packed in panels of {width} columns"
            case WinogradInput() | WinogradOutput() | WinogradConv():
                yield "Winograd tiles"


def _headline(area: FusedArea) -> Node:
    """The dominant op, unless that only picks the elements that others compute with."""
    computing = [node for node in area.nodes if isinstance(node.op, Elementwise)]
    return computing[-1] if computing and isinstance(area.dominant.op, View) else area.dominant


def _few_lines(lines: list[str]) -> list[str]:
    if len(lines) <= _MAX_SOURCE_LINES:
        return lines
    return [*lines[: _MAX_SOURCE_LINES - 1], f"and {len(lines) - _MAX_SOURCE_LINES + 1} more lines"]


def _op_name(node: Node) -> str:
    return node.op.name if isinstance(node.op, Elementwise) else type(node.op).__name__


def _weight_mark(value: Value) -> str:
    return "  (weight)" if value.op and value.op.pattern is Pattern.VIRTUAL else ""


def _with_callees(routines: Iterable[Routine]) -> Iterator[Routine]:
    for routine in routines:
        yield routine
        yield from _with_callees(routine.callees)


def _is_code(line: str) -> bool:
    return bool(line.strip()) and not _DIRECTIVE.match(line)


def _aligned(line: str) -> str:
    return "  " * line.startswith("\t") + line.lstrip("\t").expandtabs(15)


def _shortened(lines: list[str]) -> list[str]:
    if len(lines) <= _MAX_LINES:
        return lines
    return [*lines[:_MAX_LINES], f"# {len(lines) - _MAX_LINES} more lines: see PLAIT_DEBUG_DIR"]
