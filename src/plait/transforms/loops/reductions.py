"""Reduction recognition: finds the loop-carried scalars that threads or lanes can compute in parts.

    count += 1                        a combination, by an associative op
    if d < best: best, at = d, i      an extreme, and a follower that is set along with it
    found = True                      a flag
    last = x[i]                       a value that every trip sets

They may be anywhere in branches and inner loops. Nothing else may read them.
"""

from collections.abc import Hashable, Iterator, Set
from enum import Enum, auto
from typing import NamedTuple

from plait.ir.compound import INTEGER
from plait.ir.graph import Control, Graph, Node, Value
from plait.ir.sizes import Opaque, Operator, Symbol, as_atom, symbols_of
from plait.ops import elementwise as ops
from plait.ops.control import For, If, While
from plait.ops.effects import Load, RaiseWith
from plait.ops.sizing import BindSize
from plait.ops.sources import Constant, SizeValues, constant_of
from plait.ops.updates import DynamicSlice, DynamicUpdateSlice
from plait.transforms.loops.accesses import Accesses, Obstacle
from plait.transforms.loops.forms import Forms, raises
from plait.transforms.loops.inequalities import Condition, Prover, all_of
from plait.transforms.loops.influence import Influence
from plait.transforms.loops.overflows import overflow_test

_ASSOCIATIVE = (ops.ADD, ops.MULTIPLY, ops.MINIMUM, ops.MAXIMUM, ops.AND, ops.OR, ops.XOR)
_OF_SIZES = {Operator.MINIMUM: ops.MINIMUM, Operator.MAXIMUM: ops.MAXIMUM}
_MAX_DEPTH = 200


class CarriedRole(Enum):
    """The kind of reduction that a carried scalar is. The module's docstring has examples."""

    COMBINED = auto()
    ORDERED = auto()  # a float sum or product that keeps its order, with a term at most in a trip
    EXTREME = auto()
    FOLLOWER = auto()
    FLAG = auto()  # it keeps its value, or is set to one constant
    LAST = auto()


class Reduction(NamedTuple):
    """A loop-carried scalar that has been recognised as a reduction."""

    position: int  # among the carried values
    role: CarriedRole
    op: ops.Elementwise | None = None  # MINIMUM or MAXIMUM, for an extreme
    leader: int | None = None  # the position of a follower's extreme
    overflow: Node | None = None  # the `Raise` of a sum of Python ints


def find_reductions(
    forms: Forms, loop: Node, accesses: Accesses
) -> tuple[tuple[Reduction, ...], Condition]:
    """One for each carried scalar but the counter, and when they hold. Or raises `Obstacle`."""
    op = loop.op
    assert isinstance(op, For)
    carried = enumerate(op.body.parameters[: op.carried])
    counter = forms.counters[loop].position
    scalars = [n for n, x in carried if x.is_tensor and not x.rank and n != counter]
    if not scalars:
        return (), True
    try:
        return _Recogniser(forms, op, accesses, scalars).finish(), True
    except Obstacle:
        counters = ((x, forms.counters[x]) for x in op.body.walk() if x in forms.counters)
        entered = {x: c.trips for x, c in counters if not forms.locals_of(c.trips, loop)}
        if not entered:
            raise
    # What an inner loop sets comes from the trip before only if that loop makes no trip. Then the
    # plain loop runs, and so the other reductions must not rely on it.
    found = _Recogniser(forms, op, accesses, scalars, entered.keys()).finish()
    lasts = [x for x in found if x.role is CarriedRole.LAST]
    others = _Recogniser(forms, op, accesses, [x.position for x in found if x not in lasts])
    for result in (op.body.results[1 + x.position] for x in lasts):
        if result in others.reached:
            raise _carried(result)
    condition = all_of(Prover({}).nonnegative(trips - 1) for trips in entered.values())
    return (*lasts, *others.finish()), condition


class _Web:
    """The def-use web of one carried scalar: how its next value comes about."""

    def __init__(self, position: int) -> None:
        self.position = position
        self.shapes: dict[Value, int] = {}  # of its versions; equal if they are chosen alike
        self.steps: dict[Node, ops.Elementwise] = {}
        self.assigned: list[Value] = []
        self.picks: list[tuple[Value, Value, Value]] = []  # a comparison, the old value, the new
        self.shape = 0


class _Recogniser:
    def __init__(
        self,
        forms: Forms,
        op: For,
        accesses: Accesses,
        scalars: list[int],
        entered: Set[Node] = frozenset(),
    ) -> None:
        self._forms, self._op, self._accesses, self._scalars = forms, op, accesses, scalars
        seeds = (op.body.parameters[n] for n in scalars)
        self.reached = Influence(op.body, seeds, accesses.memories.keys(), entered)
        nodes, own = list(op.body.walk()), set(op.body.parameters)
        self._joins = {value: join for value, join in forms.joins.items() if value not in own}
        self._bound = {x.op.symbol: x.inputs[0] for x in nodes if isinstance(x.op, BindSize)}
        self._repeated = {y for x in nodes if isinstance(x.op, While) for y in x.op.body.walk()}
        self._shapes: dict[Hashable, int] = {}

    def finish(self) -> tuple[Reduction, ...]:
        body, webs = self._op.body, [_Web(position) for position in self._scalars]
        for web in webs:
            web.shape = self._follow(web, body.results[1 + web.position], 0)
        extremes = {web.shape: web for web in reversed(webs) if self._direction(web)}
        reductions = [self._classify(web, extremes) for web in webs]
        checks = self._check_uses(webs)
        return tuple(x._replace(overflow=checks.get(x.position)) for x in reductions)

    def _follow(self, web: _Web, value: Value, depth: int) -> int:
        """Goes back from a version to the parameter. Gives the number of its shape."""
        value = self._forms.source(value)
        if value not in self.reached:
            web.assigned.append(value)
            return self._shape("assigned")
        if value in web.shapes:
            return web.shapes[value]
        if depth > _MAX_DEPTH:
            raise _carried(value)
        join = self._joins.get(value)
        web.shapes[value] = self._shape(join.key if join else "start")
        if join and join.selector and join.selector in self.reached:
            if len(join.choices) != 2 or join.choices[1] in self.reached:
                raise _carried(join.selector)
            web.picks.append((join.selector, *join.choices))
            web.shapes[value] = self._shape(
                (join.key, self._follow(web, join.choices[0], depth + 1))
            )
        elif join:
            shapes = [self._follow(web, choice, depth + 1) for choice in join.choices]
            web.shapes[value] = self._shape((join.key, *shapes))
        elif value is not self._op.body.parameters[web.position]:
            web.shapes[value] = self._follow(web, self._earlier(web, value), depth + 1)
        return web.shapes[value]

    def _shape(self, key: Hashable) -> int:
        return self._shapes.setdefault(key, len(self._shapes))

    def _earlier(self, web: _Web, value: Value) -> Value:
        """The version from which one step makes `value`."""
        if node := value.node:
            op, reached = node.op, [x for x in node.inputs if x in self.reached]
            if len(reached) == 1 and (op == ops.SUBTRACT and reached[0] is node.inputs[0]):
                web.steps[node] = ops.ADD
                return reached[0]
            if len(reached) == 1 and isinstance(op, ops.Elementwise) and op in _ASSOCIATIVE:
                web.steps[node] = op
                return reached[0]
            atom = as_atom(op.values[0]) if isinstance(op, SizeValues) and not value.rank else None
            if isinstance(atom, Opaque) and atom.operator in _OF_SIZES:
                web.steps[node] = _OF_SIZES[atom.operator]
                sides = (atom.left, atom.right)
                moving = [x for x in sides if any(s in self.reached for s in symbols_of(x))]
                atom = as_atom(moving[0]) if len(moving) == 1 else None
            if isinstance(atom, Symbol) and atom in self._bound:
                return self._bound[atom]
        raise _carried(value)

    def _classify(self, web: _Web, extremes: dict[int, _Web]) -> Reduction:
        position, kinds = web.position, set(web.steps.values())
        parameter, result = self._op.body.parameters[position], self._op.body.results[1 + position]
        if not web.shapes:
            return Reduction(position, CarriedRole.LAST)
        if web.picks and not (kinds or web.assigned) and (leader := extremes.get(web.shape)):
            if leader is web:
                return Reduction(position, CarriedRole.EXTREME, self._direction(web))
            return Reduction(position, CarriedRole.FOLLOWER, leader=leader.position)
        if len(kinds) == 1 and not (web.picks or web.assigned):
            (op,) = kinds
            if (
                not parameter.dtype.is_float
                or op not in (ops.ADD, ops.MULTIPLY)
                or self._op.is_prange
            ):
                return Reduction(position, CarriedRole.COMBINED, op)
            if self._most_steps(web, self._forms.source(result), {}) > 1:
                where = next(iter(web.steps)).origin
                raise Obstacle("must keep the order of several terms of a float sum", where)
            return Reduction(position, CarriedRole.ORDERED, op)
        arrays = list(map(constant_of, web.assigned))
        constants = {None if array is None else array.tobytes() for array in arrays}
        is_exact = not (constants and parameter.dtype.is_float)
        if not (kinds or web.picks) and None not in constants and len(constants) <= 1 and is_exact:
            return Reduction(position, CarriedRole.FLAG)
        raise _carried(web.picks[0][0] if web.picks else result)

    def _most_steps(self, web: _Web, value: Value, memo: dict[Value, int]) -> int:
        if not self._repeated.isdisjoint(web.steps):
            return 2
        if value not in memo:
            memo[value] = 0
            if join := self._joins.get(value):
                memo[value] = max(self._most_steps(web, x, memo) for x in join.choices)
            elif value.node in web.steps:
                earlier = self._forms.source(self._earlier(web, value))
                memo[value] = 1 + self._most_steps(web, earlier, memo)
        return memo[value]

    def _direction(self, web: _Web) -> ops.Elementwise | None:
        """Whether each pick takes a new value exactly if it is less, or greater, than the old."""
        found: set[ops.Elementwise | None] = set()
        for selector, old, new in web.picks:
            test = selector.node
            a, b = (
                map(self._forms.source, test.inputs) if test and test.op == ops.LESS else (new, new)
            )
            is_less, is_greater = b is old and self._same(a, new), a is old and self._same(b, new)
            found.add(ops.MINIMUM if is_less else ops.MAXIMUM if is_greater else None)
        return found.pop() if len(found) == 1 and not (web.steps or web.assigned) else None

    def _same(self, a: Value, b: Value, depth: int = 8) -> bool:
        """Whether a branch computes again what its condition has."""
        a, b = self._forms.source(a), self._forms.source(b)
        if a is b or (
            a.any_type == b.any_type == INTEGER and self._forms.of(a) == self._forms.of(b)
        ):
            return True
        x, y = self._accesses.memories.get(a), self._accesses.memories.get(b)
        if x and y and not (x.views or y.views):
            return x.storage is y.storage and x.version is y.version
        if not (depth and a.node and b.node and a.op == b.op) or isinstance(a.op, Control):
            return False
        pairs = zip(a.node.inputs, b.node.inputs, strict=True)
        return all(self._same(*pair, depth - 1) for pair in pairs)

    def _check_uses(self, webs: list[_Web]) -> dict[int, Node]:
        """Raises `Obstacle` at any other use of a version. Gives the raises of checked sums."""
        owners = {value: web for web in webs for value in web.shapes}
        tests = {selector for web in webs for selector, _, _ in web.picks}
        checks: dict[int, Node] = {}
        harmless: set[Value] = set()
        for node in self._op.body.walk():
            test, path = overflow_test(self._forms, node) or (None, ())
            if test and test.op == ops.ADD_OVERFLOWS:
                used = [owners.get(self._forms.source(x)) for x in test.inputs if x in self.reached]
                if any(isinstance(x.op, RaiseWith) for x in _raises_in(node)):
                    continue  # it could not be raised after the loop, without its values
                if len(used) == 1 and used[0] and set(used[0].steps.values()) == {ops.ADD}:
                    checks[used[0].position] = next(_raises_in(node))
                    harmless.update(path)
        for node in self._op.body.walk():
            op = node.op
            if (
                isinstance(op, If)
                and (selector := self._forms.source(node.inputs[0])) in self.reached
            ):
                is_check = selector in harmless and overflow_test(self._forms, node) is not None
                is_fine = is_check or (selector in tests and all(map(_is_slight, op.branches)))
                is_fine &= all(x in owners for x in node.outputs if x.is_tensor)
            elif isinstance(op, While):
                is_fine = (
                    node.inputs[0] not in self.reached and op.body.results[0] not in self.reached
                )
            elif isinstance(op, If | BindSize) or not self.reached.reaches(node):
                is_fine = True
            else:
                known = (x in owners or x in tests or x in harmless for x in node.outputs)
                is_fine = all(known) or self._renames(node)
            if not is_fine:
                raise Obstacle(_CARRIED, node.origin)
        return checks

    def _renames(self, node: Node) -> bool:
        """Whether a node only gives a version, which was a size, as a tensor again."""
        op = node.op
        return isinstance(op, SizeValues) and not op.shape and as_atom(op.values[0]) in self._bound


def _raises_in(node: Node) -> Iterator[Node]:
    return (x for x in node.op.regions[0].nodes if raises(Graph((), (x,), ())))


def _is_slight(branch: Graph) -> bool:
    """Whether it does no harm to take a branch more often than the plain program does."""
    return all(
        isinstance(op := node.op, Load | BindSize | DynamicSlice | Constant)
        or not (isinstance(op, Control | DynamicUpdateSlice) or op.can_fail)
        for node in branch.nodes
    )


_CARRIED = "uses a value from the trip before"


def _carried(value: Value) -> Obstacle:
    return Obstacle(_CARRIED, value.node.origin if value.node else None)
