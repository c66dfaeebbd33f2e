"""Run-time branches: traces each arm, joins their states, and emits an `If`.

A branch with scalar results and only a few cheap ops is if-converted to selects.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import NoReturn, TypeAlias, cast

from plait.errors import CompileError
from plait.frontends.python.abstract_types import PathState
from plait.frontends.python.block_arguments import BlockArguments, Parts, Visibility
from plait.frontends.python.joins import JoinKind, PathJoin, StateLayout, flattened, restore
from plait.frontends.python.objects import Box, Caught, Sentinel, TaggedUnion, walk
from plait.frontends.traced.errors import BUILT_IN, is_program_error
from plait.frontends.traced.faults import LIMITS, Cause, Fault
from plait.frontends.traced.trace import Slot, Trace, Unreachable
from plait.frontends.traced.values import Abstract, Part
from plait.ir.assumptions import ShapeError
from plait.ir.compound import ANY, FLAG, TOKEN, Type, map_sizes
from plait.ir.graph import Node, Value
from plait.ir.nesting import Region, close
from plait.ir.scopes import live_nodes
from plait.ir.sizes import LARGEST, bounds
from plait.ir.types import DType
from plait.ops.composites.tracer import Tracer, where
from plait.ops.control import If
from plait.ops.elementwise import Cast, Elementwise, Select
from plait.ops.sources import Constant, SizeValues, constant_of
from plait.records import dataclass

Truth: TypeAlias = bool | Tracer
Arm: TypeAlias = Callable[[], Abstract]

DISPATCHES = "dispatches"
"""In a loop's memo, the values whose type the body had to ask for."""

_MAX_SPECULATED_NODES = 14
_RAISES = object()


class Thrown(Unreachable):
    """Ends a path that skips to a handler. Unlike a path that fails, its state is joined."""


def attempt(trace: Trace, work: Arm) -> Abstract:
    """Traces `work` as the body of a region, and compiles in any error that the program raises.

    Afterwards `Trace.thrown` may hold an error, and the result is `ABSENT` if it always does.
    """
    own, operation, handled = trace.own_region, trace.operation, trace.handled
    regions, depth = trace.regions, len(trace.guards)
    trace.own_region = trace.region
    try:
        result = _outcome(trace, work)
        while len(trace.guards) > depth:
            result = trace.guards.pop()(result)
    finally:
        trace.own_region, trace.operation, trace.handled = own, operation, handled
        trace.reopen(regions)
        del trace.guards[depth:]
    if result is _RAISES:
        raise Unreachable
    return result


def _outcome(trace: Trace, work: Arm) -> Abstract:
    try:
        try:
            return work()
        except (*BUILT_IN, ShapeError) as error:
            if not is_program_error(error):
                raise
            plain = ValueError(str(error)) if isinstance(error, ShapeError) else error
            is_certain = trace.budget and len(trace.regions) == 1
            if is_certain and isinstance(error, TypeError | AttributeError) and not trace.strict:
                # More often than the program's mistake, it is a use that no rule has foreseen.
                raise CompileError(f"every such call would raise {error!r}") from error
            trace.fail(Fault.of(plain, Cause.WORDED if str(error) in LIMITS else Cause.SIZES))
    except Thrown:
        _drop_frames(trace)
        return Sentinel.ABSENT
    except Unreachable:
        return _RAISES


def _drop_frames(trace: Trace) -> None:
    """Forgets the calls and the loops that an error leaves, so that no join carries them."""
    errors = (x for x in walk(trace.state[trace.thrown]) if isinstance(x, Caught))
    kept = set(trace.initial).union(*(error.head[0].kept for error in errors))
    trace.state = {k: x for k, x in trace.state.items() if isinstance(k, Box) or k in kept}


def guard(trace: Trace, holds: Tracer, fail: Callable[[], NoReturn]) -> None:
    """Branches to `fail` unless a flag is true. The rest of the `attempt` is the other arm."""
    if trace.region is not trace.own_region:
        raise CompileError("cannot compile the handling of an error that arises here")
    before, token, origin, regions = trace.state, trace.token, trace.origin, trace.regions
    result = Slot()
    failing = _follow(trace, fail, result)
    trace.state, trace.token, trace.origin = before, token, origin
    if failing.side is None:  # it is only a check
        _emit(trace, holds, [failing, _Way(trace.new_region(), token, None)], [[], []])
        return
    trace.reopen([*regions, region := trace.new_region()])
    trace.state, trace.own_region = dict(before), region

    def close_arm(value: Abstract) -> Abstract:
        side = None if value is _RAISES else PathState(trace, {**trace.state, result: value})
        ways = [failing, _Way(region, trace.token, side)]
        trace.reopen(regions)
        trace.origin, trace.own_region = origin, trace.region
        return _join(trace, holds, ways, before, token, result)

    trace.guards.append(close_arm)


def resume(trace: Trace) -> None:
    """After a join, continues on only the paths that have no exception in flight."""
    if (thrown := trace.state.get(trace.thrown)) is None:
        return
    if not isinstance(thrown, TaggedUnion) or None not in thrown.options:
        raise Thrown

    def skip() -> NoReturn:
        trace.store(trace.thrown, narrowed(trace, thrown, lambda x: x or Sentinel.ABSENT))
        raise Thrown

    guard(trace, cast(Tracer, thrown.is_among(lambda option: option is None)), skip)
    trace.store(trace.thrown, None)


def choose(trace: Trace, truth: Truth, then: Arm, otherwise: Arm) -> Abstract:
    """A two-way branch, folded if the condition is known."""
    if isinstance(truth, Tracer) and (known := constant_of(truth.value)) is not None:
        truth = bool(known)
    if isinstance(truth, bool):
        return then() if truth else otherwise()
    return branch(trace, truth, [otherwise, then])


def dispatch(trace: Trace, either: TaggedUnion, work: Callable[[Abstract], Abstract]) -> Abstract:
    """Branches on a union's tag, and traces `work` for each option."""
    cast(list[TaggedUnion], trace.region.memo.get(DISPATCHES, [])).append(either)
    return branch(trace, either.tag, [partial(work, option) for option in either.options])


def narrowed(trace: Trace, value: Abstract, change: Callable[[Abstract], Abstract]) -> Abstract:
    """Maps a sentinel, or each in a union. An option that maps to `ABSENT` is ruled out."""
    if not isinstance(value, TaggedUnion):
        return change(value)
    changed = list(map(change, value.options))
    kept = list(dict.fromkeys(x for x in changed if x is not Sentinel.ABSENT))
    if len(kept) < 2:
        return kept[0]
    if len(kept) == len(changed):
        return TaggedUnion(value.tag, tuple(kept))
    tests = [cast(Tracer, value.is_among(lambda x: change(x) is k)) for k in kept[1:]]  # noqa: B023
    tag = tests[0] if len(kept) == 2 else trace.constant(0, DType.INT64)
    for n, test in enumerate(tests if len(kept) > 2 else (), 1):
        tag = where(test, n, tag)
    return TaggedUnion(tag, tuple(kept))


def goes_on(trace: Trace, status: Slot) -> Truth:
    """Whether no `break`, `continue` or `return` is under way."""
    value = trace.load(status)
    if isinstance(value, TaggedUnion):
        return value.is_among(lambda option: option is Sentinel.NEXT)
    return value is Sentinel.NEXT


def proceed(trace: Trace, status: Slot, work: Arm, otherwise: Arm = lambda: None) -> Abstract:
    """Traces `work` where no jump is under way, and `otherwise` where one is."""
    value = trace.load(status)

    def going() -> Abstract:
        trace.store(status, Sentinel.NEXT)
        return work()

    def leaving() -> Abstract:
        trace.store(status, narrowed(trace, value, without(Sentinel.NEXT)))
        return otherwise()

    return choose(trace, goes_on(trace, status), going, leaving)


def without(marker: Sentinel) -> Callable[[Abstract], Abstract]:
    return lambda option: Sentinel.ABSENT if option is marker else option


@dataclass
class _Way:
    """One traced arm of a branch."""

    region: Region
    token: Tracer
    side: PathState | None  # None if it raises

    @cached_property
    def scope(self) -> Visibility:
        return Visibility(self.region)


class _Partial(Visibility):
    """Visibility for a part that other arms lack: a length that only this one checked is `ANY`."""

    def __init__(self, trace: Trace, scope: Visibility) -> None:
        super().__init__()
        self._is_known, self._scope = trace.assumptions.is_known, scope

    def hides(self, part: Part) -> bool:
        return self._scope.hides(part)

    def outer(self, type: Type) -> Type:
        outer = self._scope.outer(type)
        return map_sizes(outer, lambda size: size if self._is_known(size) else ANY)


def branch(trace: Trace, selector: Tracer, arms: Sequence[Arm]) -> Abstract:
    """Traces all arms, and returns the join of their values. `selector` must be in range."""
    before, token, origin, result = trace.state, trace.token, trace.origin, Slot()
    ways = []
    for arm in arms:
        ways.append(_follow(trace, arm, result))
        trace.state, trace.token, trace.origin = before, token, origin
    value = _join(trace, selector, ways, before, token, result)
    resume(trace)
    return value


def _follow(trace: Trace, arm: Arm, result: Slot) -> _Way:
    trace.state = dict(trace.state)
    with trace.inside(region := trace.new_region()):
        try:
            value = attempt(trace, arm)
        except Unreachable:
            return _Way(region, trace.token, None)
        trace.store(result, value)
        return _Way(region, trace.token, PathState(trace, trace.state))


def _join(
    trace: Trace,
    selector: Tracer,
    ways: Sequence[_Way],
    before: Mapping[Slot, Abstract],
    token: Tracer,
    result: Slot,
) -> Abstract:
    sides = [way.side for way in ways if way.side]
    meeting = PathJoin(trace, JoinKind.BRANCH, before)
    layouts = meeting.state(sides, meeting.changed(sides))
    carriage = BlockArguments(trace, repeats=False)
    try:
        results = _results(trace, ways, layouts, carriage)
    finally:  # an int may be too large to carry, and that is raised outside the arms
        trace.token = token
    outputs = _emit(trace, selector, ways, results)
    if not sides:
        raise Unreachable
    trace.state = {
        slot: value
        for slot, value in before.items()
        if isinstance(slot, Box) or any(slot in side.state for side in sides)
    }
    restore(trace, layouts, carriage.parts(outputs))
    return trace.state.pop(result, Sentinel.ABSENT)


def _results(
    trace: Trace, ways: Sequence[_Way], layouts: StateLayout, carriage: BlockArguments
) -> list[list[Value]]:
    """The values that each arm passes to the join."""
    given: list[Parts] = [{} for _ in ways]
    for way, parts in zip(ways, given, strict=True):
        if way.side:
            trace.state, trace.token = dict(way.side.state), way.token
            with trace.inside(way.region):
                parts.update(carriage.conformed(flattened(layouts, way.side)))
            way.token = trace.token
    for way, parts in zip(ways, given, strict=True):
        common = {path: x for path, x in parts.items() if all(path in other for other in given)}
        carriage.admit(common, way.scope)
        rest = {path: x for path, x in parts.items() if path not in common}
        carriage.admit(rest, _Partial(trace, way.scope))
    results = []
    for way, parts in zip(ways, given, strict=True):
        trace.token = way.token
        with trace.inside(way.region):
            results.append([x.value for x in carriage.terms(parts)])
        way.token = trace.token
    return results


def _emit(
    trace: Trace, selector: Tracer, ways: Sequence[_Way], results: list[list[Value]]
) -> list[Tracer]:
    if selector.type == FLAG and all(x.is_tensor and not x.rank for x in results[0]):
        nodes = [live_nodes(w.region.nodes, r) for w, r in zip(ways, results, strict=True)]
        work = [node for node in (*nodes[0], *nodes[1]) if not isinstance(node.op, Constant)]
        if len(work) <= _MAX_SPECULATED_NODES and all(
            _is_slight(node) or node in trace.requirements for node in work
        ):
            _speculate(trace, nodes[0], selector)
            _speculate(trace, nodes[1], ~selector)
            pairs = zip(*results, strict=True)
            return [where(selector, Tracer(trace, b), Tracer(trace, a)) for a, b in pairs]
    has_effects = any(way.token is not trace.token for way in ways)
    for way, values in zip(ways if has_effects else (), results, strict=False):
        values.append(way.token.value)
    graphs, captured = close((), zip((way.region for way in ways), results, strict=True))
    outputs = trace.control(If(tuple(graphs)), selector, *(Tracer(trace, x) for x in captured))
    if outputs and outputs[-1].type == TOKEN:
        trace.token = outputs.pop()
    return outputs


def _speculate(trace: Trace, nodes: Sequence[Node], is_untaken: Tracer) -> None:
    """Emits an arm's nodes unconditionally. Its checks are predicated on its being taken."""
    origin = trace.origin
    for node in nodes:
        if node in trace.requirements:
            trace.origin = node.origin
            trace.emit_check(Tracer(trace, node.inputs[0]) | is_untaken, trace.requirements[node])
        else:
            trace.keep(node)
    trace.origin = origin


def _is_slight(node: Node) -> bool:
    """Whether a node is cheap and safe enough to speculate."""
    match node.op:
        case SizeValues(values=(size,)):
            return all(abs(end) <= LARGEST for end in bounds(size))
        case Elementwise(cost=cost):
            return cost <= 2 and not node.output.rank
    return isinstance(node.op, Constant | Select | Cast) and not node.output.rank
