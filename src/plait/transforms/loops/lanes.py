"""Plans how neighbouring trips of an independent loop run side by side, in the lanes of vectors.

The loop may be an outer one. Each lane does the arithmetic of its own trip in the program's order,
so the sums of an inner loop keep their bits. What does not depend on the counter stays scalar.

A group of trips in which a check fails is given up, and runs again as scalar code, which raises the
error. So no store may come before a check. To see to that, an element whose place the counter alone
decides is a *cell*: it stays in a register, and is stored when the group ends.

Elements that are far apart, and that an inner loop reads over and over, are first gathered into a
*panel*, as a matmul packs its operand. In `x[i, k] - y[j, k]`, that is `x` for all `k`.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple, cast

import numpy as np

from plait.ir.compound import INTEGER, TOKEN
from plait.ir.graph import Node, Value
from plait.ir.scopes import mentioned_by
from plait.ir.sizes import (
    Opaque,
    Operator,
    Size,
    Symbol,
    opaque_atoms,
    split_by,
    substitute,
    symbols_of,
)
from plait.ir.types import IN_REGISTERS
from plait.ops import effects, special
from plait.ops import elementwise as ops
from plait.ops.assembling import Concat, Pad
from plait.ops.control import For, If, While
from plait.ops.reductions import Reduce
from plait.ops.sizing import BindSize, Check
from plait.ops.sources import Constant, Iota, SizeValues
from plait.ops.updates import Take, Update
from plait.ops.views import Slice, View
from plait.transforms.loops.accesses import Access, Accesses, Obstacle, Place
from plait.transforms.loops.costs import INSTRUCTION, Cost, Costs, flat, summed
from plait.transforms.loops.dependence import Dependences
from plait.transforms.loops.forms import Counter, Forms, raises
from plait.transforms.loops.inequalities import Condition, Prover, all_of, bare_symbol
from plait.transforms.loops.influence import Influence
from plait.transforms.loops.overflows import overflow_test

_MAX_NODES = 600
_MAX_LANES = 64
_MAX_CELLS = 16
_MAX_TERMS_IN_ORDER = 7
"""NumPy adds up to so many elements one after the other."""
_LONG_PERIOD = 32
_GATHER, _SCATTER = 40, 56
_MAX_PANEL_ROWS = 2048
MAX_SHUFFLED_STRIDE = 4
"""Elements that lie so near are loaded with those between them, and picked out in registers."""
_DIVERGENCE = 1.5
_ONE_LANE_AT_A_TIME = (
    *(ops.FLOOR_DIVIDE, ops.REMAINDER, ops.MODULO, ops.MULTIPLY_OVERFLOWS),
    *(special.GAMMA, special.LOG_GAMMA),
)
_WINDOWS = (Take, Slice, Update, effects.Read, effects.Write)
_WITHOUT_WORK = (BindSize, effects.NewToken, effects.Load, effects.FlatRef, Constant)


class Line(NamedTuple):
    """An integer that grows by `slope` from lane to lane, if no margin is negative in any lane.

    The margins are linear too. They say that no index wraps around, and that none is clamped.
    """

    size: Size
    slope: Size
    margins: tuple[Size, ...] = ()

    @property
    def is_near(self) -> bool:
        return self.slope in range(2, MAX_SHUFFLED_STRIDE + 1) and not self.margins


class Cell(NamedTuple):
    storage: Value
    offset: Size


class LanePlan:
    """Raises `Obstacle` if the loop cannot run in vectors."""

    def __init__(
        self,
        forms: Forms,
        loop: Node,
        accesses: Accesses,
        dependences: Dependences,
        seeds: Sequence[Value],
    ) -> None:
        """`seeds` are the parameters that differ between lanes."""
        assert isinstance(loop.op, For)
        self.forms, self.loop, self.body = forms, loop, loop.op.body
        self.counter, self.memories = forms.counters[loop], accesses.memories
        self.accesses = {x.place.node: x for x in accesses.all if self._is_window(x.place.node, x)}
        self._nodes = list(self._live(self.body.nodes))
        if len(self._nodes) > _MAX_NODES:
            raise Obstacle("has too long a body")
        for node in self._nodes:
            if not self._is_supported(node):
                raise Obstacle("has array operations, calls or lists", node.origin)
        self.varying = Influence(self.body, seeds, self.memories.keys())
        self._moving = {name for value, name in forms.names.items() if value in self.varying}
        self.slopes: dict[Symbol, Size] = {self.counter.symbol: 1}
        for node in self._nodes:
            counter = forms.counters.get(node)
            if counter and (line := self.line(counter.start)) and not line.margins:
                self.slopes[counter.symbol] = line.slope

        self.cells: dict[Cell, list[Access]] = {}
        self._conditions: list[Condition] = []
        checks = [place for place in accesses.failures if not self._hoist(place, dependences)]
        self.checks = {place.node for place in checks}
        """The checks that the vector code must make."""
        for storage in dict.fromkeys(x.storage for x in self.accesses.values()):
            self._find_cells(storage, checks, dependences)
        self.panels: dict[Cell, Counter] = {}
        """Each has a row for each trip of an inner loop."""
        for access in self.accesses.values():
            if access.storage not in accesses.written and not access.place.is_conditional:
                self._find_panels(access)
        self.condition = all_of(self._conditions)
        self.lanes = 0

    # What the writer asks

    def varies(self, size: Size) -> bool:
        return any(s in self._moving or s in self.varying for s in symbols_of(size))

    def offsets(self, access: Access) -> list[Size]:
        """Of each element, in C order."""
        assert access.offset is not None
        symbols = [bare_symbol(position) for position in access.window]
        return [
            substitute(access.offset, {s: i for s, i in zip(symbols, index, strict=True) if s})
            for index in np.ndindex(cast(tuple[int, ...], access.shape))
        ]

    def line(self, size: Size) -> Line | None:
        margins: list[Size] = []
        while self.varies(size) and (step := self._straightened(size)):
            size = step[0]
            margins += step[1]
        inner = [self.line(margin) for margin in margins]
        if (slope := self._slope(size)) is None or not all(inner):
            return None
        parts = (part for line in filter(None, inner) for part in (line.size, *line.margins))
        return Line(size, slope, tuple(dict.fromkeys(parts)))

    def is_divergent(self, node: Node) -> bool:
        """Whether lanes may part at a branch or a loop."""
        is_loop = isinstance(node.op, While)
        return node.inputs[0] in self.varying or (
            is_loop and node.op.regions[0].results[0] in self.varying
        )

    def outer_symbols(self) -> set[Symbol]:
        """Those that the vector code needs from outside the loop."""
        sizes = [offset for access in self.accesses.values() for offset in self.offsets(access)]
        for node in self._nodes:
            sizes += self.forms.margins(node.op) if isinstance(node.op, Check) else ()
            counter = self.forms.counters.get(node)
            sizes += (counter.start, counter.stop) if counter else ()
        sizes += (x for s, wrap in self.forms.wraps.items() if s in self._moving for x in wrap)
        found = {symbol for size in sizes for symbol in symbols_of(size)}
        return {symbol for symbol in found if not self.forms.is_local(symbol, self.loop)}

    # What can be written

    def _live(self, nodes: Sequence[Node]) -> Iterator[Node]:
        """Without the branches that raise."""
        for node in nodes:
            yield node
            for region in node.op.regions:
                if not (isinstance(node.op, If) and raises(region)):
                    yield from self._live(region.nodes)

    def _is_window(self, node: Node, access: Access) -> bool:
        if not isinstance(node.op, _WINDOWS):
            return False
        target = node.inputs[isinstance(node.op, effects.Effect)]
        if target.is_tensor and target not in self.memories:
            return False
        return access.is_write == isinstance(node.op, Update | effects.Write) and (
            not target.is_tensor or self.memories[target].storage is access.storage
        )

    def _is_supported(self, node: Node) -> bool:
        op = node.op
        if isinstance(op, _WITHOUT_WORK) or (
            node.outputs and node.outputs[0] in self.memories and isinstance(op, View)
        ):
            return True
        target = node.inputs[isinstance(op, effects.Effect)] if node in self.accesses else None
        values = (
            x for x in (*node.inputs, *node.outputs) if x.any_type != TOKEN and x is not target
        )
        if isinstance(op, If | While):
            kept = node.inputs[1 : 1 + op.carried] if isinstance(op, While) else ()
            values = (x for x in (*kept, *node.outputs) if x.any_type != TOKEN)
        if not all(self._is_small(x) or self._is_written(x) for x in values):
            return False
        match op:
            case If(branches):
                return node.inputs[0].type != INTEGER and not all(map(raises, branches))
            case While() | Check() | SizeValues() | Iota():
                return True
            case ops.Elementwise() | ops.Select() | ops.Cast() | ops.Bitcast():
                return True
            case Reduce():
                terms = cast(int, node.inputs[0].type.elements // node.output.type.elements)
                return terms <= _MAX_TERMS_IN_ORDER and not node.output.dtype.is_half
            case Take() | Update() if node not in self.accesses:
                return isinstance(self.forms.of(node.inputs[-1]), int) and not mentioned_by(node)
            case View() | Concat() | Pad() if node not in self.accesses:
                return not mentioned_by(node)
        return node in self.accesses

    def _is_small(self, value: Value) -> bool:
        if not value.is_tensor or value.dtype.is_narrow:
            return False
        is_fixed = all(isinstance(size, int) for size in value.shape)
        return is_fixed and 0 < cast(int, value.type.elements) <= IN_REGISTERS

    def _is_written(self, value: Value) -> bool:
        return value in self.memories and self.memories[value].version is value

    # Lines

    def _slope(self, size: Size) -> Size | None:
        slope: Size = 0
        if any(self.varies(atom.left) or self.varies(atom.right) for atom in opaque_atoms(size)):
            return None
        for symbol in symbols_of(size):
            if symbol in self._moving or symbol in self.varying:
                parts = split_by(size, symbol)
                if symbol not in self.slopes or parts is None or self.varies(parts[0]):
                    return None
                slope += parts[0] * self.slopes[symbol]
        return slope

    def _straightened(self, size: Size) -> tuple[Size, list[Size]] | None:
        """With one wrap, clamp or remainder taken to do nothing, and when that is so."""
        for symbol in self.forms.locals_of(size, self.loop):
            wrap = self.forms.wraps.get(symbol)
            if wrap and symbol in self._moving and not self.varies(wrap.wrapped - wrap.plain):
                return substitute(size, {symbol: wrap.plain}), [wrap.plain]
        for atom in reversed(list(opaque_atoms(size))):
            if (parts := split_by(size, atom)) and parts[0] != 0 and (plain := self._plain(atom)):
                return parts[0] * plain[0] + parts[1], plain[1]
        return None

    def _plain(self, atom: Opaque) -> tuple[Size, list[Size]] | None:
        moving, fixed = atom.left, atom.right
        if atom.operator in (Operator.MINIMUM, Operator.MAXIMUM) and self.varies(fixed):
            moving, fixed = fixed, moving
        if self.varies(fixed) or not self.varies(moving) or atom.operator is Operator.QUOTIENT:
            return None
        if atom.operator is Operator.REMAINDER:
            is_long = not isinstance(fixed, int) or fixed >= _LONG_PERIOD
            return (moving, [moving, fixed - 1 - moving]) if is_long else None
        return moving, [fixed - moving if atom.operator is Operator.MINIMUM else moving - fixed]

    # Checks and cells

    def _hoist(self, place: Place, dependences: Dependences) -> bool:
        """Whether a test before the loop stands for a check. It must all but never fail."""
        node, proof = place.node, dependences.never_fails(place)
        is_certain = overflow_test(self.forms, node) is not None
        if isinstance(node.op, Check) and not place.is_conditional:
            symbols = (s for margin in self.forms.margins(node.op) for s in symbols_of(margin))
            is_certain = self.forms.wraps.keys().isdisjoint(symbols)
        if proof is False or not (proof is True or is_certain):
            return False
        self._conditions.append(proof)
        return True

    def _find_cells(self, storage: Value, checks: list[Place], dependences: Dependences) -> None:
        elements = [
            access._replace(offset=offset, window=(), shape=())
            for access in self.accesses.values()
            if access.storage is storage
            for offset in self.offsets(access)
        ]
        stores = [x for x in elements if x.is_write]
        early = [x for x in stores if any(check.may_follow(x.place) for check in checks)]
        repeated = [x for x in elements if x.place.loops and self._is_fixed(x)]
        kept = {x.offset: x for x in stores or repeated}
        if not (early or repeated):
            return
        conditions = self._apart(kept, stores, elements, dependences)
        condition = len(kept) + len(self.cells) <= _MAX_CELLS and all_of(conditions)
        if condition is not False:
            self._conditions.append(condition)
            for x in (x for x in elements if x.offset in kept):
                self.cells.setdefault(Cell(storage, cast(Size, x.offset)), []).append(x)
        elif early:
            raise Obstacle("has a check that may fail after the store", early[0].place.node.origin)

    def _find_panels(self, access: Access) -> None:
        counters = [self.forms.counters[loop] for loop in access.place.loops]
        for offset in self.offsets(access):
            variables = set(self.forms.locals_of(offset, self.loop)) - {self.counter.symbol}
            used = [counter for counter in counters if counter.symbol in variables]
            if len(counters) < 2 or len(used) != 1 or len(variables) != 1:
                continue
            (counter,) = used
            is_fixed = not any(
                self.forms.locals_of(x, self.loop) for x in (counter.start, counter.stop)
            )
            has_room = Prover({}).nonnegative(_MAX_PANEL_ROWS - counter.trips)
            if is_fixed and has_room is not False and self._slope(offset) not in (None, -1, 0, 1):
                self.panels[Cell(access.storage, offset)] = counter
                self._conditions.append(has_room)

    def _apart(
        self,
        kept: Mapping[Size | None, Access],
        stores: list[Access],
        elements: list[Access],
        dependences: Dependences,
    ) -> Iterator[Condition]:
        """That no other access of the same trip meets a cell whose store has been put off."""
        yield all(map(self._is_fixed, stores))
        for pair in combinations(kept.values() if stores else (), 2):
            yield dependences.differ_within_trip(*pair)
        for load in (x for x in elements if x.offset not in kept):
            earlier = {x.offset: x for x in stores if load.place.may_follow(x.place)}
            yield from (dependences.differ_within_trip(x, load) for x in earlier.values())

    def _is_fixed(self, element: Access) -> bool:
        offset = cast(Size, element.offset)
        is_by_counter = self.forms.locals_of(offset, self.loop) == [self.counter.symbol]
        return is_by_counter and self._slope(offset) is not None

    # Costs

    def choose_lanes(self, vector_bytes: int, most: int) -> None:
        """Several registers at a time hide latency, as far as there are registers to spare."""
        data = [
            x
            for node in self._nodes
            for x in node.outputs
            if x in self.varying and (x.type != INTEGER or x in self.forms.names)
            if self.forms.names.get(x) not in self.forms.wraps
        ]
        self._vector_bytes = vector_bytes
        lanes = vector_bytes // max((x.dtype.bytes for x in data), default=8)
        loops = [node for node in self._nodes if isinstance(node.op, While)]
        innermost = [
            x for x in loops if not any(isinstance(y.op, While) for y in x.op.regions[0].walk())
        ]
        work = max(map(self._weight, innermost or [self.loop]))
        is_light = work <= 12 and not any(map(self.is_divergent, loops))
        registers = (4 if is_light else 2) if loops else (2 if work <= 24 else 1)
        self.lanes = min(lanes * registers, _MAX_LANES)
        while self.lanes > most:
            self.lanes //= 2

    def _weight(self, loop: Node) -> int:
        nodes = (
            x
            for x in self._live(loop.op.regions[0].nodes)
            if x.outputs and x.outputs[0] in self.varying
        )
        costly = (x for x in nodes if x.outputs[0].type != INTEGER and not x.op.regions)
        return sum(getattr(x.op, "cost", 1) * cast(int, x.outputs[0].type.elements) for x in costly)

    def trip_cost(self, costs: Costs) -> Cost:
        def price(node: Node) -> Cost | None:
            if isinstance(node.op, While):
                trip = summed((costs.trip(node, price), flat(2 * INSTRUCTION / self.lanes)))
                return costs.whole(node, trip).times(
                    1, _DIVERGENCE if self.is_divergent(node) else 1
                )
            if isinstance(node.op, If) and (ways := [x for x in node.op.branches if not raises(x)]):
                inner = (price(x) or flat(0) for way in ways for x in way.nodes)
                return summed((flat(self._in_vectors(8) * (1 + len(node.outputs))), *inner))
            return flat(self._price(node))

        moves = (
            self._move(cell.offset, any(x.is_write for x in uses))
            for cell, uses in self.cells.items()
        )
        packing = (flat(_GATHER).times(counter.trips) for counter in self.panels.values())
        own = flat(sum(moves) + 4 * INSTRUCTION / self.lanes)
        return summed((costs.trip(self.loop, price), own, *packing))

    def _price(self, node: Node) -> float:
        op = node.op
        if access := self.accesses.get(node):
            cells = [Cell(access.storage, offset) for offset in self.offsets(access)]
            rest = [x.offset for x in cells if x not in self.cells and x not in self.panels]
            is_masked = access.place.is_conditional or any(
                map(self.is_divergent, access.place.loops)
            )
            from_panels = sum(cell in self.panels for cell in cells) * 2 * self._in_vectors(8)
            return from_panels + sum(self._move(x, access.is_write, is_masked) for x in rest)
        if isinstance(op, Check):
            is_linear = all(map(self.line, self.forms.margins(op)))
            return (node in self.checks) * (
                4 * INSTRUCTION / self.lanes if is_linear else 2 * self._in_vectors(8)
            )
        if not isinstance(op, ops.Elementwise | ops.Select | ops.Cast | Reduce):
            return 0
        x = node.inputs[-1]
        work = getattr(op, "cost", 1) * cast(int, x.type.elements)
        name = self.forms.names.get(node.output)
        is_address = node.output.type == INTEGER and self.line(self.forms.of(node.output))
        if node.output not in self.varying or is_address or name in self.forms.wraps:
            return work * INSTRUCTION / self.lanes
        is_integer = not x.dtype.is_float
        if op in _ONE_LANE_AT_A_TIME or (is_integer and op in (ops.DIVIDE, ops.POWER)):
            return (work + 4) * INSTRUCTION
        return work * self._in_vectors(max(x.dtype.bytes, node.output.dtype.bytes))

    def _move(self, offset: Size, is_write: bool, is_masked: bool = False) -> float:
        line = self.line(offset)
        if line and line.slope == 0:
            return INSTRUCTION / self.lanes
        if line and line.slope in (1, -1):
            return 2 * self._in_vectors(8) + len(line.margins) * 2 * INSTRUCTION / self.lanes
        if line and line.is_near and not (is_write or is_masked):
            return 3 * cast(int, line.slope) * self._in_vectors(8)
        return _SCATTER if is_write else _GATHER

    def _in_vectors(self, bytes: int) -> float:
        return INSTRUCTION * max(bytes / self._vector_bytes, 1 / self.lanes)
