"""The vectoriser's cost model: chooses the vectorisation factor, and prices a vectorised trip."""

from typing import cast

from plait.ir.compound import INTEGER
from plait.ir.graph import Node
from plait.ir.sizes import (
    Size,
)
from plait.ops import elementwise as ops
from plait.ops import special
from plait.ops.control import If, While
from plait.ops.reductions import Reduce
from plait.ops.sizing import RequireSize
from plait.transforms.loops.costs import INSTRUCTION, Cost, Costs, flat, summed
from plait.transforms.loops.forms import raises
from plait.transforms.loops.lanes import Element, LanePlan, live_in

_MAX_LANES = 64
_LIGHT_INNER_LOOP, _LIGHT_BODY = 12, 24
"""In vector instructions."""
_GATHER, _SCATTER = 40, 56
_DIVERGENCE = 1.5
_ONE_LANE_AT_A_TIME = (
    *(ops.FLOOR_DIVIDE, ops.REMAINDER, ops.MODULO, ops.MULTIPLY_OVERFLOWS),
    *(special.GAMMA, special.LOG_GAMMA),
)


class LaneCosts:
    """The number of lanes for one `LanePlan`, and its costs with that many."""

    def __init__(self, plan: LanePlan, vector_bytes: int, most: int) -> None:
        """Several registers at a time hide latency, as far as there are registers to spare."""
        self._plan = plan
        data = [
            x
            for node in self._plan.nodes
            for x in node.outputs
            if x in self._plan.varying and (x.type != INTEGER or x in self._plan.forms.names)
            if self._plan.forms.names.get(x) not in self._plan.forms.wraps
        ]
        self._vector_bytes = vector_bytes
        lanes = vector_bytes // max((x.dtype.bytes for x in data), default=8)
        loops = [node for node in self._plan.nodes if isinstance(node.op, While)]
        innermost = [
            x for x in loops if not any(isinstance(y.op, While) for y in x.op.regions[0].walk())
        ]
        work = max(map(self._weight, innermost or [self._plan.loop]))
        is_light = work <= _LIGHT_INNER_LOOP and not any(map(self._plan.is_divergent, loops))
        registers = (4 if is_light else 2) if loops else (2 if work <= _LIGHT_BODY else 1)
        self.lanes = min(lanes * registers, _MAX_LANES)
        while self.lanes > most:
            self.lanes //= 2

    def _weight(self, loop: Node) -> int:
        nodes = (
            x
            for x in live_in(loop.op.regions[0].nodes)
            if x.outputs and x.outputs[0] in self._plan.varying
        )
        costly = (x for x in nodes if x.outputs[0].type != INTEGER and not x.op.regions)
        return sum(getattr(x.op, "cost", 1) * cast(int, x.outputs[0].type.elements) for x in costly)

    def trip(self, costs: Costs) -> Cost:
        def price(node: Node) -> Cost | None:
            if isinstance(node.op, While):
                trip = summed((costs.trip(node, price), flat(2 * INSTRUCTION / self.lanes)))
                return costs.whole(node, trip).times(
                    1, _DIVERGENCE if self._plan.is_divergent(node) else 1
                )
            if isinstance(node.op, If) and (ways := [x for x in node.op.branches if not raises(x)]):
                inner = (price(x) or flat(0) for way in ways for x in way.nodes)
                return summed((flat(self._in_vectors(8) * (1 + len(node.outputs))), *inner))
            return flat(self._price(node))

        moves = (
            self._move(cell.offset, any(x.is_write for x in uses))
            for cell, uses in self._plan.cells.items()
        )
        packing = (flat(_GATHER).times(counter.trips) for counter in self._plan.panels.values())
        own = flat(sum(moves) + 4 * INSTRUCTION / self.lanes)
        return summed((costs.trip(self._plan.loop, price), own, *packing))

    def _price(self, node: Node) -> float:
        op = node.op
        if access := self._plan.accesses.get(node):
            cells = [Element(access.storage, offset) for offset in self._plan.offsets(access)]
            rest = [
                x.offset for x in cells if x not in self._plan.cells and x not in self._plan.panels
            ]
            is_masked = access.place.is_conditional or any(
                map(self._plan.is_divergent, access.place.loops)
            )
            from_panels = sum(cell in self._plan.panels for cell in cells) * 2 * self._in_vectors(8)
            return from_panels + sum(self._move(x, access.is_write, is_masked) for x in rest)
        if isinstance(op, RequireSize):
            is_linear = all(map(self._plan.lines.line, self._plan.forms.margins(op)))
            return (node in self._plan.checks) * (
                4 * INSTRUCTION / self.lanes if is_linear else 2 * self._in_vectors(8)
            )
        if not isinstance(op, ops.Elementwise | ops.Select | ops.Cast | Reduce):
            return 0
        x = node.inputs[-1]
        work = getattr(op, "cost", 1) * cast(int, x.type.elements)
        name = self._plan.forms.names.get(node.output)
        is_address = node.output.type == INTEGER and self._plan.lines.line(
            self._plan.forms.of(node.output)
        )
        if node.output not in self._plan.varying or is_address or name in self._plan.forms.wraps:
            return work * INSTRUCTION / self.lanes
        is_integer = not x.dtype.is_float
        if op in _ONE_LANE_AT_A_TIME or (is_integer and op in (ops.DIVIDE, ops.POWER)):
            return (work + 4) * INSTRUCTION
        return work * self._in_vectors(max(x.dtype.bytes, node.output.dtype.bytes))

    def _move(self, offset: Size, is_write: bool, is_masked: bool = False) -> float:
        line = self._plan.lines.line(offset)
        if line and line.slope == 0:
            return INSTRUCTION / self.lanes
        if line and line.slope in (1, -1):
            return 2 * self._in_vectors(8) + len(line.margins) * 2 * INSTRUCTION / self.lanes
        if line and line.is_near and not (is_write or is_masked):
            return 3 * cast(int, line.slope) * self._in_vectors(8)
        return _SCATTER if is_write else _GATHER

    def _in_vectors(self, bytes: int) -> float:
        return INSTRUCTION * max(bytes / self._vector_bytes, 1 / self.lanes)
