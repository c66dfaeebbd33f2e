"""Induction variable analysis: writes a function's integers as polynomials, and finds loop bounds.

    for i in range(n):                  i is a counter, in [0, n)
        for j in range(i + 1, n, 2):    j is i + 1 + 2*k, where k is a counter
            x[i, j - 3]                 the offset is m*i + w, where w is j - 3 unless that wraps

An integer that is no polynomial of others, such as one that is loaded, is a symbol of its own.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from plait.ir.compound import INTEGER, fresh_symbol
from plait.ir.graph import Control, Graph, Node, Value
from plait.ir.scopes import bound_by
from plait.ir.sizes import (
    LARGEST,
    Size,
    Symbol,
    as_atom,
    is_nonnegative,
    of_atom,
    opaque_atoms,
    substitute,
    symbols_of,
    terms_of,
)
from plait.ops import elementwise as ops
from plait.ops.control import For, If, While
from plait.ops.effects import Raise
from plait.ops.sizing import BindSize, RequireSize
from plait.ops.sources import Constant, SizeValues
from plait.transforms.loops.inequalities import conjuncts

MAX_COEFFICIENT = 2**31
_MAX_TERMS = 12
_MAX_DEGREE = 4


class Counter(NamedTuple):
    """The induction variable of a counted loop, which runs over `range(start, stop)`."""

    symbol: Symbol
    position: int  # among the carried values
    start: Size
    stop: Size
    runs_to_stop: bool  # no trip can break out

    @property
    def trips(self) -> Size:
        return self.stop - self.start


class Wrap(NamedTuple):
    """An index with Python's wrap-around: `plain`, or `wrapped` if that is negative."""

    plain: Size
    wrapped: Size


class Join(NamedTuple):
    """A phi or a select: a value that is one of `choices`. Those with equal keys choose alike."""

    key: Hashable
    selector: Value | None  # a loop has none
    choices: tuple[Value, ...]


class Forms:
    """Scalar evolution for one function. The form of an integer is its polynomial."""

    def __init__(self, graph: Graph) -> None:
        self.counters: dict[Node, Counter] = {}
        self.joins: dict[Value, Join] = {}
        self.wraps: dict[Symbol, Wrap] = {}
        self.names: dict[Value, Symbol] = {}
        """The integers that are no polynomial of others."""
        self.unbound: set[Symbol] = set()
        """The names that no node binds yet."""
        self.order: dict[Symbol, int] = {}
        """Of their definitions. Those of the function's parameters are left out."""
        self.is_valid = True
        """False if a region or a symbol has two places, as where a gradient computes one again."""
        self._homes: dict[Symbol, tuple[Node, ...]] = {}
        self._sources: dict[Value, Value] = {}
        self._forms: dict[Value, Size] = {}
        self._aliases: dict[Symbol, Size] = {}
        self._regions: set[Graph] = set()
        self._walk(graph, (), graph.parameters)

    def source(self, value: Value) -> Value:
        """The outer value for which a region's parameter stands, or else the value itself."""
        return self._sources.get(value, value)

    def of(self, value: Value) -> Size:
        """For an int64 scalar."""
        return self._forms[self.source(value)]

    def resolved(self, size: Size) -> Size:
        """The same size, with each symbol that has a form replaced by it."""
        aliases = {s: self._aliases[s] for s in symbols_of(size) if s in self._aliases}
        # A product may have wrapped around, and then only sums and products of it stay true.
        for atom in opaque_atoms(size) if aliases else ():
            aliases = {s: x for s, x in aliases.items() if s not in atom.symbols or _is_linear(x)}
        return substitute(size, aliases)

    def margins(self, check: RequireSize) -> list[Size]:
        """Plain sizes, of which one is negative exactly if the check fails."""
        margins = list(conjuncts(self.resolved(check.size)))
        for symbol in symbols_of(self.resolved(check.size)) & self.wraps.keys():
            (plain, wrapped), index = self.wraps[symbol], of_atom(symbol)
            last = wrapped - plain - 1
            if {index, last - index} <= set(margins) and is_nonnegative(last + 1):
                exact: dict[Size, Size] = {index: wrapped, last - index: last - plain}
                margins = [exact.get(margin, margin) for margin in margins]
        return margins

    def is_local(self, symbol: Symbol, loop: Node) -> bool:
        return loop in self._homes.get(symbol, ())

    def is_loaded(self, symbol: Symbol) -> bool:
        """Whether data decides it, anew in each trip of some loop."""
        is_in_loop = any(isinstance(node.op, While) for node in self._homes.get(symbol, ()))
        return is_in_loop and all(symbol != x.symbol for x in self.counters.values())

    def locals_of(self, size: Size, loop: Node) -> list[Symbol]:
        """From the earliest to the latest."""
        found = (symbol for symbol in symbols_of(size) if self.is_local(symbol, loop))
        return sorted(found, key=self.order.__getitem__)

    def _walk(self, graph: Graph, around: tuple[Node, ...], own: Sequence[Value]) -> None:
        """`own` has the parameters that stand for no outer value."""
        self.is_valid &= graph not in self._regions
        self._regions.add(graph)
        given = _given_names(graph)
        for value in own:
            self._name(value, given, around)
        for node in graph.nodes:
            op = node.op
            if isinstance(op, BindSize):
                self._bind(op.symbol, node.inputs[0], around)
                continue
            self._enter(node, around)
            self._note_joins(node)
            if isinstance(op, Control):
                self._define(bound_by(node), around)
            for value in node.outputs:
                if value.any_type != INTEGER:
                    continue
                if (form := self._form(node)) is not None and _is_modest(form):
                    self._forms[value] = form
                else:
                    self._name(value, given, around)
                    self._note_wrap(node, value)

    def _enter(self, node: Node, around: tuple[Node, ...]) -> None:
        op, inside = node.op, (*around, node)
        for region in op.regions:
            own = len(region.parameters)
            if isinstance(op, If | While):
                own = op.carried if isinstance(op, While) else 0
                pairs = zip(region.parameters[own:], node.inputs[1 + own :], strict=True)
                self._sources.update((inner, self.source(outer)) for inner, outer in pairs)
            self._define(op.varying if isinstance(op, While) else (), inside)
            self._walk(region, inside, region.parameters[:own])
        if isinstance(op, For) and (counter := self._counter(node, op)):
            self.counters[node] = counter

    def _note_joins(self, node: Node) -> None:
        op, source = node.op, self.source
        if isinstance(op, ops.Select):
            selector, yes, no = map(source, node.inputs)
            self.joins[node.output] = Join(selector, selector, (no, yes))
        elif isinstance(op, If):
            ways, selector = [x for x in op.branches if not raises(x)], source(node.inputs[0])
            for n, value in enumerate(node.outputs):
                choices = tuple(source(way.results[n]) for way in ways)
                self.joins[value] = Join(selector, selector, choices)
        elif isinstance(op, While):
            for n, value in enumerate(node.outputs):
                choices = source(node.inputs[1 + n]), source(op.body.results[1 + n])
                self.joins[value] = Join((node, "after"), None, choices)
                self.joins[op.body.parameters[n]] = Join((node, "within"), None, choices)

    def _define(self, symbols: Iterable[Symbol], around: tuple[Node, ...]) -> None:
        for symbol in symbols:
            self.is_valid &= symbol not in self.order
            self.order[symbol], self._homes[symbol] = len(self.order), around

    def _name(self, value: Value, given: dict[Value, Symbol], around: tuple[Node, ...]) -> None:
        if value.any_type == INTEGER:
            if (symbol := given.get(value)) is None:
                self.unbound.add(symbol := fresh_symbol(-LARGEST - 1, LARGEST))
            self._define([symbol], around)
            self.names[value], self._forms[value] = symbol, of_atom(symbol)

    def _bind(self, symbol: Symbol, value: Value, around: tuple[Node, ...]) -> None:
        if self.names.get(value) != symbol:
            self._define([symbol], around)
            self._aliases[symbol] = self.of(value)

    def _form(self, node: Node) -> Size | None:
        match node.op:
            case Constant(array):
                return int(array)
            case SizeValues(values):
                return self.resolved(values[0])
            case ops.Elementwise() as op if all(x.any_type == INTEGER for x in node.inputs):
                return _combined(op, *map(self.of, node.inputs))
        return None

    def _note_wrap(self, node: Node, value: Value) -> None:
        test = self.source(node.inputs[0]).node if isinstance(node.op, ops.Select) else None
        if test and test.op == ops.LESS and test.inputs[0].any_type == INTEGER:
            wrapped, plain = map(self.of, node.inputs[1:])
            if tuple(map(self.of, test.inputs)) == (plain, 0):
                self.wraps[self.names[value]] = Wrap(plain, wrapped)

    def _counter(self, node: Node, op: For) -> Counter | None:
        body, pending = op.body, [op.body.results[0]]
        nexts = {value: n for n, value in enumerate(body.results[1:]) if value.any_type == INTEGER}
        while pending:
            if (test := pending.pop().node) and test.op == ops.AND:
                pending += test.inputs
            elif test and test.op == ops.LESS and test.inputs[0] in nexts:
                position = nexts[test.inputs[0]]
                symbol = self.names[body.parameters[position]]
                following, stop = map(self.of, test.inputs)
                if following == of_atom(symbol) + 1 and not self.locals_of(stop, node):
                    start, is_whole = (
                        self.of(node.inputs[1 + position]),
                        body.results[0].node is test,
                    )
                    return Counter(symbol, position, start, stop, is_whole)
        return None


def raises(branch: Graph) -> bool:
    return any(isinstance(node.op, Raise) for node in branch.nodes)


def _given_names(graph: Graph) -> dict[Value, Symbol]:
    """The symbols that are bound to a value before anything could need it, or vouch for it."""
    names: dict[Value, Symbol] = {}
    recent = set(graph.parameters)
    for node in graph.nodes:
        if isinstance(node.op, BindSize):
            if node.inputs[0] in recent:
                names.setdefault(node.inputs[0], node.op.symbol)
            continue
        if isinstance(node.op, Control):
            recent.clear()
        recent.update(node.outputs)
    return names


def _combined(op: ops.Elementwise, a: Size, b: Size = 0) -> Size | None:
    if op == ops.ADD:
        return a + b
    if op == ops.SUBTRACT:
        return a - b
    if op == ops.NEGATIVE:
        return -a
    if op == ops.MULTIPLY:
        return a * b
    if not _is_linear(a):
        return None
    if op == ops.SHIFT_RIGHT and isinstance(b, int) and 0 <= b < 31:
        return a // (1 << b)
    if op == ops.FLOOR_DIVIDE and isinstance(b, int) and b > 0:
        return a // b
    is_divisor = b > 0 if isinstance(b, int) else as_atom(b) is not None and is_nonnegative(b)
    return a % b if op == ops.MODULO and is_divisor else None


def _is_linear(size: Size) -> bool:
    return all((len(atoms) <= 1 and abs(c) <= 2**16) or not atoms for atoms, c in terms_of(size))


def _is_modest(size: Size) -> bool:
    terms = terms_of(size)
    is_short = len(terms) <= _MAX_TERMS and sum(1 for _ in opaque_atoms(size)) <= _MAX_TERMS
    return is_short and all(len(m) <= _MAX_DEGREE and abs(c) <= MAX_COEFFICIENT for m, c in terms)
