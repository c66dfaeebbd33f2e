"""The loop vectoriser's legality analysis and plan: neighbouring trips run in SIMD lanes.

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
    Size,
    Symbol,
    substitute,
    symbols_of,
)
from plait.ir.types import IN_REGISTERS
from plait.ops import effects
from plait.ops import elementwise as ops
from plait.ops.assembling import Concat, Pad
from plait.ops.control import For, If, While
from plait.ops.reductions import Reduce
from plait.ops.sizing import BindSize, RequireSize
from plait.ops.sources import Constant, Iota, SizeValues
from plait.ops.updates import DynamicSlice, DynamicUpdateSlice
from plait.ops.views import View
from plait.transforms.loops.accesses import Accesses, AccessSite, MemoryAccess, Obstacle
from plait.transforms.loops.dependence import Dependences
from plait.transforms.loops.forms import Counter, Forms, raises
from plait.transforms.loops.inequalities import Condition, Prover, all_of, bare_symbol
from plait.transforms.loops.influence import Influence
from plait.transforms.loops.lines import Lines
from plait.transforms.loops.overflows import overflow_test

_MAX_NODES = 600
_MAX_CELLS = 16
_MAX_TERMS_IN_ORDER = 7
"""NumPy adds up to so many elements one after the other."""
_MAX_PANEL_ROWS = 2048
_WITHOUT_WORK = (BindSize, effects.NewToken, effects.Load, effects.FlatRef, Constant)


class Element(NamedTuple):
    """One element of a storage, at a symbolic offset."""

    storage: Value
    offset: Size


class LanePlan:
    """How one loop is vectorised. Raises `Obstacle` if it cannot be."""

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
        self.nodes = list(live_in(self.body.nodes))
        live = set(self.nodes)  # an arm that raises may read whole lists, and is never in vectors
        self.accesses = {
            x.place.node: x for x in accesses.all if x.is_window and x.place.node in live
        }
        if len(self.nodes) > _MAX_NODES:
            raise Obstacle("has too long a body")
        for node in self.nodes:
            if not self._is_supported(node):
                raise Obstacle("has array operations, calls or lists", node.origin)
        self.varying = Influence(self.body, seeds, self.memories.keys())
        self.lines = Lines(forms, loop, self.varying, self.nodes)

        self.cells: dict[Element, list[MemoryAccess]] = {}
        self._conditions: list[Condition] = []
        checks = [place for place in accesses.failures if not self._hoist(place, dependences)]
        self.checks = {place.node for place in checks}
        """The checks that the vector code must make."""
        for storage in dict.fromkeys(x.storage for x in self.accesses.values()):
            self._find_cells(storage, checks, dependences)
        self.panels: dict[Element, Counter] = {}
        """Each has a row for each trip of an inner loop."""
        for access in self.accesses.values():
            if access.storage not in accesses.written and not access.place.is_conditional:
                self._find_panels(access)
        self.condition = all_of(self._conditions)
        self.lanes = 0
        """How many trips are made at once. `lane_costs.py` chooses that."""

    # What the writer asks

    def offsets(self, access: MemoryAccess) -> list[Size]:
        """Of each element, in C order."""
        assert access.offset is not None
        symbols = [bare_symbol(position) for position in access.window]
        return [
            substitute(access.offset, {s: i for s, i in zip(symbols, index, strict=True) if s})
            for index in np.ndindex(cast(tuple[int, ...], access.shape))
        ]

    def is_divergent(self, node: Node) -> bool:
        """Whether lanes may part at a branch or a loop."""
        is_loop = isinstance(node.op, While)
        return node.inputs[0] in self.varying or (
            is_loop and node.op.regions[0].results[0] in self.varying
        )

    def precedes_check(self, node: Node) -> bool:
        """If so, no store has been made when the node runs."""
        return not self.checks.isdisjoint(self.nodes[self.nodes.index(node) :])

    def outer_symbols(self) -> set[Symbol]:
        """Those that the vector code needs from outside the loop."""
        sizes = [offset for access in self.accesses.values() for offset in self.offsets(access)]
        for node in self.nodes:
            sizes += self.forms.margins(node.op) if isinstance(node.op, RequireSize) else ()
            counter = self.forms.counters.get(node)
            sizes += (counter.start, counter.stop) if counter else ()
        sizes += (x for s, wrap in self.forms.wraps.items() if s in self.lines.moving for x in wrap)
        found = {symbol for size in sizes for symbol in symbols_of(size)}
        return {symbol for symbol in found if not self.forms.is_local(symbol, self.loop)}

    # What can be written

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
            case While() | RequireSize() | SizeValues() | Iota():
                return True
            case ops.Elementwise() | ops.Select() | ops.Cast() | ops.Bitcast():
                return True
            case Reduce():
                terms = cast(int, node.inputs[0].type.elements // node.output.type.elements)
                return terms <= _MAX_TERMS_IN_ORDER and not node.output.dtype.is_half
            case DynamicSlice() | DynamicUpdateSlice() if node not in self.accesses:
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

    # Checks and cells

    def _hoist(self, place: AccessSite, dependences: Dependences) -> bool:
        """Whether a test before the loop stands for a check. It must all but never fail."""
        node, proof = place.node, dependences.never_fails(place)
        is_certain = overflow_test(self.forms, node) is not None
        if isinstance(node.op, RequireSize) and not place.is_conditional:
            symbols = (s for margin in self.forms.margins(node.op) for s in symbols_of(margin))
            is_certain = self.forms.wraps.keys().isdisjoint(symbols)
        if proof is False or not (proof is True or is_certain):
            return False
        self._conditions.append(proof)
        return True

    def _find_cells(
        self, storage: Value, checks: list[AccessSite], dependences: Dependences
    ) -> None:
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
                self.cells.setdefault(Element(storage, cast(Size, x.offset)), []).append(x)
        elif early:
            raise Obstacle("has a check that may fail after the store", early[0].place.node.origin)

    def _find_panels(self, access: MemoryAccess) -> None:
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
            if (
                is_fixed
                and has_room is not False
                and self.lines.slope(offset) not in (None, -1, 0, 1)
            ):
                self.panels[Element(access.storage, offset)] = counter
                self._conditions.append(has_room)

    def _apart(
        self,
        kept: Mapping[Size | None, MemoryAccess],
        stores: list[MemoryAccess],
        elements: list[MemoryAccess],
        dependences: Dependences,
    ) -> Iterator[Condition]:
        """That no other access of the same trip meets a cell whose store has been put off."""
        yield all(map(self._is_fixed, stores))
        for pair in combinations(kept.values() if stores else (), 2):
            yield dependences.differ_within_trip(*pair)
        for load in (x for x in elements if x.offset not in kept):
            earlier = {x.offset: x for x in stores if load.place.may_follow(x.place)}
            yield from (dependences.differ_within_trip(x, load) for x in earlier.values())

    def _is_fixed(self, element: MemoryAccess) -> bool:
        offset = cast(Size, element.offset)
        is_by_counter = self.forms.locals_of(offset, self.loop) == [self.counter.symbol]
        return is_by_counter and self.lines.slope(offset) is not None


def live_in(nodes: Sequence[Node]) -> Iterator[Node]:
    """Without the branches that raise."""
    for node in nodes:
        yield node
        for region in node.op.regions:
            if not (isinstance(node.op, If) and raises(region)):
                yield from live_in(region.nodes)
