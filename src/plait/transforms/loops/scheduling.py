"""The loop scheduling pass: chooses the counted loops to parallelise, and those to vectorise.

    for i in range(n):              shared: the outermost loop whose trips are independent
        for j in range(m):          in vectors: of those, the one for which that costs least
            for k in range(p):
                c[i, j] += a[i, k] * b[k, j]

The loops stay as they are, and only gain a `Schedule`. So actors and the interpreter run them as
before, and a super-kernel can always fall back on the plain loop.
"""

from collections.abc import Iterator, Mapping, Sequence

from plait.errors import CompileError
from plait.ir.builder import Builder
from plait.ir.compound import TOKEN
from plait.ir.graph import Control, Graph, Module, Node, Value
from plait.ir.sizes import Symbol, nominal, of_atom, symbols_of
from plait.ops.control import For, If, While
from plait.ops.effects import Load
from plait.ops.sizing import BindSize
from plait.ops.updates import DynamicUpdateSlice
from plait.transforms.loops.accesses import Accesses, Obstacle
from plait.transforms.loops.costs import TICKS_PER_CYCLE, Costs, flat, summed
from plait.transforms.loops.dependence import Dependences, may_overlap
from plait.transforms.loops.forms import Forms
from plait.transforms.loops.histograms import is_histogram
from plait.transforms.loops.inequalities import all_of, margins_in
from plait.transforms.loops.lane_costs import LaneCosts
from plait.transforms.loops.lanes import LanePlan
from plait.transforms.loops.overflows import is_needless
from plait.transforms.loops.reductions import CarriedRole, find_reductions
from plait.transforms.loops.schedule import Schedule, ScheduledFor, Sharing

SHARED_CYCLES = 32_000
"""The runtime keeps less work than this on one thread."""
_FEW_TRIPS, _MANY_TRIPS = 8, 32
_MANY_NODES = 300
_MAX_UNROLLED_TRIPS, _MAX_UNROLLED_NODES = 4, 120
_MIN_LANES = 4
_USUAL_LANES = 16
_GAIN = 0.75
"""Vectors are used if they are estimated to take at most this much of the time."""
_ORDERED_TERM = 40
"""The ticks for adding a term to a sum that keeps its order."""
_TERMS_PER_TRIP = 2
"""One thread adds the terms, so the others help only if a trip takes this many times as long."""


def schedule_loops(module: Module, vector_bytes: int, lengths: Mapping[str, int]) -> Module:
    """`lengths` has typical values of some symbols."""
    if any(isinstance(node.op, For) and node.op.is_prange for node in module.walk()):
        lengths = {}  # the order of a sum must not depend on an earlier call

    def scheduled(graph: Graph) -> Graph:
        if not any(isinstance(node.op, For) for node in graph.walk()):
            return graph
        try:
            forms = Forms(graph)
            is_valid = forms.is_valid
            return (
                _Scheduler(module, forms, vector_bytes, lengths).run(graph) if is_valid else graph
            )
        except CompileError:  # a formula has grown too long
            return graph

    return module.map(scheduled)


class _Independent:
    """A loop whose trips are independent, if `condition` holds. Raises `Obstacle` for any other."""

    def __init__(self, forms: Forms, node: Node, functions: Mapping[str, Graph]) -> None:
        counter = forms.counters.get(node)
        if not (counter and counter.runs_to_stop):
            raise Obstacle("may end early, or has no fixed end")
        self.counter, self.body = counter, node.op.regions[0]
        self.accesses = Accesses(forms, node, functions)
        self.reductions, are_reductions = find_reductions(forms, node, self.accesses)
        self.dependences = Dependences(forms, node, self.accesses)
        self.histograms: list[Value] = []
        conditions, written = [are_reductions], self.accesses.written
        self.is_restored = not (all(x.is_tensor for x in written) or _op_of(node).is_prange)
        for storage in written:
            try:
                conditions.append(self.dependences.independence(storage))
            except Obstacle:
                if not is_histogram(_op_of(node), self.accesses, storage):
                    raise
                self.histograms.append(storage)
        self.condition = all_of(conditions)
        self.ordered = sum(x.role is CarriedRole.ORDERED for x in self.reductions)
        self.lanes: LanePlan | None = None
        self.sharing: Sharing | None = None

    def position(self, storage: Value) -> int:
        return self.body.parameters.index(storage)


class _Scheduler:
    def __init__(
        self, module: Module, forms: Forms, vector_bytes: int, lengths: Mapping[str, int]
    ) -> None:
        self._functions, self._forms, self._vector_bytes = module.functions, forms, vector_bytes
        self._costs = Costs(forms, lengths)
        self._loops: dict[Node, _Independent] = {}
        self._threads: dict[Node, str] = {}
        self._vectors: dict[Node, str] = {}
        self._needed: set[Symbol] = set()

    def run(self, graph: Graph) -> Graph:
        self._analyse(graph, is_outermost=True)
        self._assign(graph, is_shared=False, is_in_lanes=False)
        ops = {node: self._op(node) for node in self._threads}
        return self._rebuilt(graph, ops)

    # What each loop could do

    def _analyse(self, graph: Graph, is_outermost: bool) -> None:
        """`is_outermost`: no loop around the graph is independent."""
        for node in _loops_in(graph):
            try:
                if isinstance(node.op, For):
                    self._loops[node] = _Independent(self._forms, node, self._functions)
            except Obstacle as obstacle:
                self._threads[node] = self._vectors[node] = f"no, it {obstacle}"
            self._analyse(node.op.regions[0], is_outermost and node not in self._loops)
            self._costs.trips[node] = self._costs.scalar_trip(node)
            try:
                if loop := self._loops.get(node):
                    self._plan_lanes(node, loop, is_outermost)
            except Obstacle as obstacle:
                self._vectors[node] = f"no, it {obstacle}"

    def _plan_lanes(self, node: Node, loop: _Independent, is_outermost: bool) -> None:
        costs, counter = self._costs, loop.counter
        trips = costs.typical_size(counter.trips)
        if trips < _MIN_LANES:
            raise Obstacle("has few trips")
        if loop.histograms:
            raise Obstacle("may add to one element in two lanes")
        positions = (counter.position, *(x.position for x in loop.reductions))
        seeds = [loop.body.parameters[n] for n in positions]
        plan = LanePlan(self._forms, node, loop.accesses, loop.dependences, seeds)
        # Each thread needs several groups, and a last group that is mostly empty wastes little.
        is_heavy = trips * costs.typical(costs.trips[node]) >= 8 * SHARED_CYCLES * TICKS_PER_CYCLE
        groups = _FEW_TRIPS if is_outermost and is_heavy else 2
        narrowest = min(trips, self._vector_bytes // 8)
        most = max(trips // groups, narrowest) if costs.is_known(counter.trips) else _USUAL_LANES
        in_lanes = LaneCosts(plan, self._vector_bytes, most)
        plan.lanes = in_lanes.lanes
        # An extreme goes through the lanes one by one in the first few groups, and then seldom.
        extremes = sum(x.role is CarriedRole.EXTREME for x in loop.reductions)
        one_by_one = loop.ordered + 2 * extremes * min(3 * plan.lanes / trips, 1)
        cost = summed((in_lanes.trip(costs), flat(_ORDERED_TERM * one_by_one)))
        idle = max(_MIN_LANES * plan.lanes / trips, 1) if groups == _FEW_TRIPS else 1  # threads
        if plan.lanes < 2 or idle * costs.typical(cost) > _GAIN * costs.typical(costs.trips[node]):
            is_nest = any(True for _ in _loops_in(loop.body))
            raise Obstacle("would gain little" + " beside the loops within" * is_nest)
        loop.lanes, costs.trips[node] = plan, cost
        is_tested = loop.condition is not True
        self._vectors[node] = (
            f"yes, {plan.lanes} trips at a time" + ", unless its accesses overlap" * is_tested
        )

    # From the outside in: what each does

    def _assign(self, graph: Graph, is_shared: bool, is_in_lanes: bool) -> None:
        for node in _loops_in(graph):
            loop = self._loops.get(node)
            if loop and is_in_lanes:
                loop.lanes = None
            if loop and not is_shared:
                self._threads[node] = self._share(node, loop)
            if isinstance(node.op, For) and is_shared:
                self._threads[node] = "as part of an outer loop"
            if isinstance(node.op, For) and is_in_lanes:
                self._vectors[node] = "as part of an outer loop"
            inner = (
                is_shared or bool(loop and loop.sharing),
                is_in_lanes or bool(loop and loop.lanes),
            )
            self._assign(node.op.regions[0], *inner)

    def _share(self, node: Node, loop: _Independent) -> str:
        costs, trips = self._costs, loop.counter.trips
        cost, inner = costs.trips[node], list(_loops_in(loop.body))
        ticks = cost.ticks * trips
        is_slight = isinstance(ticks, int) and ticks < SHARED_CYCLES * TICKS_PER_CYCLE
        is_ragged = not inner and any(map(self._forms.is_loaded, symbols_of(trips)))
        if (is_slight and not cost.is_open) or is_ragged or trips == 1:
            return "no, it has little work"
        if (
            loop.ordered
            and not cost.is_open
            and costs.typical(cost) < _TERMS_PER_TRIP * _ORDERED_TERM * loop.ordered
        ):
            return "no, most of its work is a float sum, which keeps its order"
        is_few = isinstance(trips, int) and trips < _FEW_TRIPS and not loop.lanes
        if is_few and any(
            self._has_more(x, nominal(trips)) for x in loop.body.nodes if x in self._loops
        ):
            return "no, a loop within has more trips"
        accesses, written = loop.accesses, loop.accesses.written
        # To find what to undo, trips are replayed. They must read what they read the first time.
        read = {x.storage for x in accesses.all if not x.is_write}.difference(loop.histograms)
        saved = [x for x in written if loop.is_restored and (not x.is_tensor or x in read)]
        cannot_fail = not saved or all_of(map(loop.dependences.never_fails, accesses.failures))
        saved = [] if cannot_fail is True else saved
        loop.sharing = Sharing(
            cost.ticks,
            cost.is_open,
            cost.is_uneven,
            cannot_fail,
            saved=tuple((loop.position(x), loop.dependences.footprint(x)) for x in saved),
            histograms=tuple(map(loop.position, loop.histograms)),
            is_long=costs.typical_size(trips) >= _MANY_TRIPS
            and len(loop.body.nodes) <= _MANY_NODES,
        )
        return "yes"

    def _has_more(self, inner: Node, trips: int) -> bool:
        count = self._costs.typical_size(self._loops[inner].counter.trips)
        work = count * self._costs.typical(self._costs.trips[inner])
        return count > trips and work >= SHARED_CYCLES * TICKS_PER_CYCLE

    # Rewriting

    def _op(self, node: Node) -> ScheduledFor:
        op, loop = _op_of(node), self._loops.get(node)
        schedule, symbols = None, set[Symbol]()
        if loop and (loop.sharing or loop.lanes):
            pairs = tuple(
                (loop.position(a), loop.position(b)) for a, b in may_overlap(loop.accesses)
            )
            is_nest, pivot = any(True for _ in _loops_in(op.body)), loop.dependences.pivot
            schedule = Schedule(
                loop.counter,
                loop.condition,
                pivot,
                pairs,
                loop.reductions,
                loop.sharing,
                loop.lanes,
                is_nest,
                self._is_seldom_plain(loop, is_nest),
            )
            sizes = [loop.counter.stop, 0 if pivot is None else pivot, *margins_in(loop.condition)]
            if loop.sharing:
                sizes += (loop.sharing.ticks, *margins_in(loop.sharing.cannot_fail))
                for _, (low, high, condition) in loop.sharing.saved:
                    sizes += (low, high, *margins_in(condition))
            if loop.lanes:
                sizes += margins_in(loop.lanes.condition)
                symbols = loop.lanes.outer_symbols()
            symbols.update(*map(symbols_of, sizes))
        self._needed |= symbols
        needed = tuple(map(of_atom, sorted(symbols, key=lambda symbol: symbol.key)))
        notes = self._threads[node], self._vectors[node]
        unrolled = 0 if schedule else self._unrolled(node)
        return ScheduledFor(op.body, op.varying, op.is_prange, schedule, needed, unrolled, *notes)

    def _unrolled(self, node: Node) -> int:
        """A few trips of scalar work, such as those over x, y and z, cost less than a loop."""
        counter, nodes = self._forms.counters.get(node), list(node.op.regions[0].walk())
        if not (counter and counter.runs_to_stop and isinstance(trips := counter.trips, int)):
            return 0
        is_short = 0 < trips <= _MAX_UNROLLED_TRIPS and trips * len(nodes) <= _MAX_UNROLLED_NODES
        work = (x for x in nodes if not isinstance(x.op, If | DynamicUpdateSlice | Load))
        is_scalar = all(
            x.any_type == TOKEN or (x.is_tensor and not x.rank) for y in work for x in y.outputs
        )
        return (
            trips
            if is_short and is_scalar and not any(isinstance(x.op, While) for x in nodes)
            else 0
        )

    def _is_seldom_plain(self, loop: _Independent, is_nest: bool) -> bool:
        trips = loop.counter.trips
        if not loop.lanes or loop.condition is not True or isinstance(trips, int):
            return loop.condition is True
        return not is_nest and self._costs.typical_size(trips) >= 2 * loop.lanes.lanes

    def _rebuilt(self, graph: Graph, ops: Mapping[Node, ScheduledFor]) -> Graph:
        builder, renamed = Builder(graph.parameters), {x: x for x in graph.parameters}
        unbound = self._needed & self._forms.unbound

        def bind(values: Sequence[Value]) -> None:
            for value in values:
                if (name := self._forms.names.get(value)) and name in unbound:
                    builder.emit_control(BindSize(name), renamed[value])

        bind(graph.parameters)
        for node in graph.nodes:
            op, inputs = ops.get(node, node.op), [renamed[x] for x in node.inputs]
            if is_needless(self._forms, node):
                renamed[node.output] = next(x for x in inputs if x.any_type == TOKEN)
                continue
            if isinstance(op, Control) and op.regions:
                op = op.with_regions([self._rebuilt(region, ops) for region in op.regions])
            builder.origin = node.origin
            is_same = op is node.op and tuple(inputs) == node.inputs
            outputs = (
                builder.keep_all(node) if is_same else builder.emit_like(node.outputs, op, inputs)
            )
            renamed.update(zip(node.outputs, outputs, strict=True))
            bind(node.outputs)
        return builder.finish([renamed[x] for x in graph.results])


def _op_of(node: Node) -> For:
    assert isinstance(node.op, For)
    return node.op


def _loops_in(graph: Graph) -> Iterator[Node]:
    """Those that no other loop of the graph holds."""
    for node in graph.nodes:
        if isinstance(node.op, While):
            yield node
        else:
            for region in node.op.regions:
                yield from _loops_in(region)
