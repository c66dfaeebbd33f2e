"""The diagram of a program as it was fused: a card for each area, within its branches and loops."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import TypeAlias

from plait.diagnostics.facts import Facts
from plait.diagnostics.page.diagram import Diagram, DiagramNode
from plait.diagnostics.page.units import Units
from plait.diagnostics.sources import name_of
from plait.diagnostics.text import duration
from plait.ir.compound import TOKEN, RefType
from plait.ir.graph import Graph, Node, Op, Value
from plait.ops import control
from plait.ops.compute import Compute
from plait.ops.effects import HostCall, NewToken, Raise
from plait.ops.sizing import BindSize, RequireSize
from plait.ops.sources import Constant

_Source: TypeAlias = frozenset[int]
"""The boxes that a value comes from. A constant has none, and a token may have several."""
_Sources: TypeAlias = dict[Value, _Source]

_NOWHERE: _Source = frozenset()
_UNSEEN = (NewToken, BindSize, RequireSize)


def draw_program(facts: Facts, units: Units) -> Diagram:
    return _Drawer(facts, units).draw()


class _Drawer:
    def __init__(self, facts: Facts, units: Units) -> None:
        self._facts, self._units, self._diagram = facts, units, Diagram()
        self._segments = facts.transcript.segments
        self._super_kernels = {
            node: kernel
            for kernel in facts.transcript.super_kernels
            for node in kernel[1].graph.nodes
        }
        self._calls: list[tuple[int, str]] = []

    def draw(self) -> Diagram:
        diagram, entrances, type_of = self._diagram, {}, self._units.type_of
        module = self._facts.transcript.final
        main, names = module.main, self._facts.subject.outputs
        inputs = [DiagramNode("terminal", x.name or "input", type_of(x)) for x in main.parameters]
        results = self._graph(main, [frozenset([diagram.add(box)]) for box in inputs])
        for number, (value, source) in enumerate(zip(main.results, results, strict=True)):
            name = names[number] if names else f"result {number}"
            self._add(DiagramNode("terminal", name, type_of(value)), [value], {value: source})
        for name, graph in module.functions.items():
            if name != "main":
                with diagram.group("function", f"function {name}"):
                    entrances[name] = diagram.add(self._timed("entrance", "", "function", name))
                    given = [frozenset([entrances[name]])] * len(graph.parameters)
                    sources = dict(zip(graph.results, self._graph(graph, given), strict=True))
                    self._add(DiagramNode("control", "return"), graph.results, sources)
        for box, name in self._calls:
            diagram.link(box, entrances.get(name, box), "call")
        return diagram

    def _graph(self, graph: Graph, arguments: Sequence[_Source]) -> list[_Source]:
        sources = dict(zip(graph.parameters, arguments, strict=True))
        if graph in self._segments:
            return self._segment(graph, sources)
        nodes = (node for node in graph.nodes if not isinstance(node.op, Constant))
        for super_kernel, run in groupby(nodes, self._super_kernels.get):
            if super_kernel is None:
                self._nodes(run, sources)
                continue
            with self._diagram.group("super", ""):
                self._diagram.add(self._units.super_kernel(*super_kernel))
                self._nodes(run, sources)
        return [sources.get(value, _NOWHERE) for value in graph.results]

    def _segment(self, graph: Graph, sources: _Sources) -> list[_Source]:
        segment = self._segments[graph]
        for area in segment.areas:
            inputs = (source for x in area.inputs for source in segment.sources(x))
            box = self._add(self._units.kernel(area), inputs, sources)
            sources |= dict.fromkeys(area.outputs, box)
        found = ((sources.get(x, _NOWHERE) for x in segment.sources(y)) for y in graph.results)
        return [_NOWHERE.union(*boxes) for boxes in found]

    def _nodes(self, nodes: Iterable[Node], sources: _Sources) -> None:
        for is_scalar, steps in groupby(nodes, self._is_scalar):
            run = tuple(steps)
            if is_scalar and any(isinstance(node.op, Compute) for node in run):
                self._scalar_code(run, sources)
            else:
                self._each(run, sources)

    def _is_scalar(self, node: Node) -> bool:
        if isinstance(node.op, Compute):
            return node.op.body not in self._segments
        return _is_check(node.op) or isinstance(node.op, _UNSEEN)

    def _scalar_code(self, nodes: tuple[Node, ...], sources: _Sources) -> None:
        made = dict.fromkeys(value for node in nodes for value in node.outputs)
        read = dict.fromkeys(value for node in nodes for value in node.inputs)
        inputs = tuple(value for value in read if value not in made)
        graph = Graph(inputs, nodes, tuple(value for value in made if value not in read))
        sources |= dict.fromkeys(made, self._add(self._units.scalar_code(graph), inputs, sources))

    def _each(self, nodes: Iterable[Node], sources: _Sources) -> None:
        for node in nodes:
            given = [sources.get(value, _NOWHERE) for value in node.inputs]
            results = self._node(node, given, sources)
            rest = _NOWHERE.union(*results) or _NOWHERE.union(*given)  # for tokens
            sources |= dict.fromkeys(node.outputs, rest) | dict(
                zip(node.outputs, results, strict=False)
            )
            if writer := _NOWHERE.union(*results):  # whoever reads such an array now reads this
                sources |= dict.fromkeys(_written_refs(node), writer)

    def _node(self, node: Node, given: Sequence[_Source], sources: _Sources) -> list[_Source]:
        op, note = node.op, name_of(node.origin.text)
        match op:
            case Compute(body):
                return self._graph(body, given[: len(body.parameters)])
            case HostCall():
                box = self._units.host_call(node)
            case control.If(branches) if not _is_check(op):
                return self._branches(node, branches, sources)
            case control.While(body):
                return self._loop(node, body, sources)
            case _ if isinstance(op, _UNSEEN):
                return []
            case control.If():
                box = DiagramNode("check", "check", note)
            case _:
                name = f"{type(op).__name__.lower()} {op.calls.name if op.calls else ''}".strip()
                box = DiagramNode("control", name, "" if op.calls else note, facts=_origin(node))
        source = self._add(box, node.inputs, sources)
        if op.calls:
            self._calls.append((min(source), op.calls.name))
        return [source] * len(node.outputs)

    def _branches(self, node: Node, branches: Sequence[Graph], sources: _Sources) -> list[_Source]:
        box = DiagramNode("control", "if", name_of(node.origin.text), facts=_origin(node))
        (fork,) = self._add(box, node.inputs, sources)
        ends: list[int] = []
        for number, branch in enumerate(branches):
            title = ("else", "then")[number] if len(branches) == 2 else f"case {number}"
            with self._diagram.group("branch", ""):
                start = self._diagram.add(DiagramNode("port", title))
                self._diagram.link(fork, start, "control")
                results = self._graph(branch, [frozenset([start])] * len(branch.parameters))
                ends += _NOWHERE.union(*results) or [start]
        join = self._diagram.add(DiagramNode("port", "end if"))
        for end in ends:
            self._diagram.link(end, join)
        return [frozenset([join])] * len(node.outputs)

    def _loop(self, node: Node, body: Graph, sources: _Sources) -> list[_Source]:
        origin = node.origin.text
        with self._diagram.group("loop", ""):
            head = self._add(self._timed("while", origin, "loop", ""), node.inputs, sources)
            results = self._graph(body, [head] * len(body.parameters))
            ends = dict(zip(body.results, results, strict=True))
            tail = self._add(DiagramNode("port", "next trip"), body.results, ends)
        self._diagram.link(min(tail), min(head), "call")
        return [tail] * len(node.outputs)

    def _timed(self, title: str, origin: str, kind: str, name: str) -> DiagramNode:
        times = [
            time
            for time in self._facts.flow
            if (time.kind, time.name) == (kind, name) and origin in ("", time.origin)
        ]
        rows = [("Origin", origin), ("Time", duration(sum(time.seconds for time in times)))]
        rows += [("Runs", f"{time.count:,}") for time in times[:1] if time.count is not None]
        return DiagramNode("control", title, name_of(origin), facts=[row for row in rows if row[1]])

    def _add(
        self, box: DiagramNode, inputs: Iterable[Value], sources: Mapping[Value, _Source]
    ) -> _Source:
        number = self._diagram.add(box)
        for value in inputs:
            for source in sources.get(value, ()):
                self._diagram.link(source, number, "control" if value.any_type == TOKEN else "data")
        return frozenset([number])


def _written_refs(node: Node) -> list[Value]:
    """The refs among its inputs that it may write."""
    op, refs = node.op, {x for x in node.inputs if isinstance(x.any_type, RefType)}
    if isinstance(op, Compute):
        return [x for x in node.inputs[: op.overwrites] if x in refs]
    if refs and isinstance(op, control.If | control.While):
        written = {x for body in op.regions for inner in body.nodes for x in _written_refs(inner)}
        pairs = (
            pair for x in op.regions for pair in zip(x.parameters, node.inputs[1:], strict=True)
        )
        return [outer for inner, outer in pairs if inner in written]
    return list(refs) if op.calls or isinstance(op, control.Apply) else []


def _is_check(op: Op) -> bool:
    """Whether all that it does is to raise or not."""
    if not isinstance(op, control.If):
        return False
    raises = [any(isinstance(node.op, Raise) for node in branch.nodes) for branch in op.branches]
    return any(raises) and all(x or not b.nodes for x, b in zip(raises, op.branches, strict=True))


def _origin(node: Node) -> list[tuple[str, str]]:
    return [("Origin", node.origin.text)] if node.origin.text else []
