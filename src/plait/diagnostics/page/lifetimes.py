"""The arrays of a whole program, each from the kernel that writes it to its last reader.

A super-kernel has no memory plan: it takes each array from a heap, and frees it after its last use.
So this follows the program's text, through every branch that ran and one trip of each loop.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from plait.diagnostics.facts import Facts
from plait.diagnostics.page.units import Units
from plait.ir.compound import TOKEN, RefType
from plait.ir.graph import Graph, Node, Value
from plait.ops.compute import Compute
from plait.ops.control import If, While
from plait.ops.updates import Overwrite
from plait.partition.segment import Segment

_MIN_BYTES = 65  # a smaller one may lie in registers


@dataclass(eq=False)
class LiveRange:
    """`first` and `last` count the kernels in the program's order."""

    type: str
    bytes: int
    unit: int  # that writes it
    first: int
    last: int
    is_earlier: bool = False  # whether the trip before this one wrote it


_Held: TypeAlias = frozenset[LiveRange]
_NOTHING: _Held = frozenset()


class Lifetimes:
    def __init__(self, facts: Facts, units: Units) -> None:
        self._segments, self._units = facts.transcript.segments, units
        self.steps: list[int] = []  # the unit of each kernel
        self.arrays: list[LiveRange] = []
        main = facts.transcript.final.main
        self._use(self._graph(main, [_NOTHING] * len(main.parameters)))

    def at_peak(self) -> list[LiveRange]:
        """Those that are in use when their sum is largest, the largest first."""
        changes = [(x.first, x.bytes) for x in self.arrays]
        changes += ((x.last + 1, -x.bytes) for x in self.arrays)
        held = most = peak = 0
        for step, change in sorted(changes):
            if (held := held + change) > most:
                most, peak = held, step
        return sorted((x for x in self.arrays if x.first <= peak <= x.last), key=lambda x: -x.bytes)

    def _graph(self, graph: Graph, arguments: Sequence[_Held]) -> list[_Held]:
        held = dict(zip(graph.parameters, arguments, strict=True))
        if graph in self._segments:
            return self._segment(self._segments[graph], held)
        for node in graph.nodes:
            if node.inputs or isinstance(node.op, Compute):
                results = self._node(node, [held.get(value, _NOTHING) for value in node.inputs])
                pairs = zip(node.outputs, results, strict=False)
                held |= {value: x for value, x in pairs if value.any_type != TOKEN}
        return [held.get(value, _NOTHING) for value in graph.results]

    def _node(self, node: Node, given: Sequence[_Held]) -> Sequence[_Held]:
        match node.op:
            case Compute(body, overwrites):
                arguments = list(given[: len(body.parameters)])
                if overwrites and isinstance(node.inputs[0].any_type, RefType) and not given[0]:
                    arguments[0] = frozenset([LiveRange("", 0, 0, 0, 0)])  # the caller's memory
                return self._graph(body, arguments) if body in self._segments else []
            case If(branches):
                ends = [self._graph(branch, given[1:]) for branch in branches]
                return [_NOTHING.union(*each) for each in zip(*ends, strict=True)]
            case While() as op:
                return self._loop(op, given[1:])
        self._use(given)
        return [_NOTHING.union(*given)] * len(node.outputs)

    def _loop(self, op: While, given: Sequence[_Held]) -> Sequence[_Held]:
        """A carried array that starts as an input is, from the second trip on, the last one's."""
        start = len(self.steps)
        stand_ins = {n: LiveRange("", 0, 0, start, -1) for n in range(op.carried) if not given[n]}
        arguments = [
            frozenset([stand_ins[n]]) if n in stand_ins else x for n, x in enumerate(given)
        ]
        _, *results = self._graph(op.body, arguments)
        self._use([*results, *given[op.carried :]])
        for n, earlier in stand_ins.items():
            for x in (x for x in results[n] if x.bytes and start <= x.first <= earlier.last):
                self.arrays.append(LiveRange(x.type, x.bytes, x.unit, start, earlier.last, True))
        return results

    def _segment(self, segment: Segment, held: dict[Value, _Held]) -> list[_Held]:
        for area in segment.areas:
            unit = self._units.numbers.get(area)
            if unit is None or not self._units.may_have_run(unit):
                continue
            self.steps.append(unit)
            step, inputs = len(self.steps) - 1, map(area.holder, area.inputs)
            self._use(held.get(segment.storage(value), _NOTHING) for value in inputs)
            if isinstance(area.dominant.op, Overwrite):
                target = held.get(segment.storage(area.dominant.inputs[0]))
                held |= {area.dominant.output: target} if target else {}
            for value in map(area.holder, area.outputs):
                if value not in held and (bytes := self._units.bytes_of(value)) >= _MIN_BYTES:
                    self.arrays.append(
                        LiveRange(self._units.type_of(value), bytes, unit, step, step)
                    )
                    held[value] = frozenset(self.arrays[-1:])
        return [held.get(segment.storage(value), _NOTHING) for value in segment.results]

    def _use(self, values: Iterable[_Held]) -> None:
        for array in _NOTHING.union(*values):
            array.last = max(array.last, len(self.steps) - 1)
