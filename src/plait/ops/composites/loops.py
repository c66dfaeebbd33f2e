"""Builds a loop by tracing a Python function for its body.

The types of the loop-carried values are a fixed point: the body is traced again, with wider types,
until its results fit its parameters. A size that changes between iterations becomes a symbol of the
loop.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from plait.errors import CompileError
from plait.ir.compound import ANY, INTEGER, ListType, Type, fresh_symbol, map_sizes
from plait.ir.fitting import leaving
from plait.ir.graph import Value, require
from plait.ir.nesting import Region, close
from plait.ir.sizes import LARGEST, Size, Symbol, bounds, of_atom, product, substitute, symbols_of
from plait.ir.types import DType, TensorType
from plait.ops.composites.compound_values import coerce, common_type, is_vacant, optional_if
from plait.ops.composites.tracer import Tracer, TracingBuilder
from plait.ops.containers import ListInsert, ListJoin, MakeList
from plait.ops.control import While
from plait.ops.sizing import BindSize
from plait.ops.updates import DynamicUpdateSlice
from plait.records import dataclass


class Iteration(NamedTuple):
    """The body's arguments: the iteration's number, as a scalar and as a size, and the state."""

    counter: Tracer
    position: Size
    carried: Sequence[Tracer]


class LoopOutputs(NamedTuple):
    """What the body returns for one iteration."""

    carried: Sequence[Tracer]
    collected: Sequence[Tracer] = ()  # each is stacked over all iterations
    go: Tracer | None = None  # whether to go on, if the count allows


Body = Callable[[Iteration], LoopOutputs]


def loop(
    composer: TracingBuilder,
    count: Size | None,
    initial: Sequence[Tracer],
    body: Body,
    go: Tracer | None = None,
    kind: type[While] = While,
) -> tuple[list[Tracer], list[Tracer]]:
    """At most `count` iterations, and none unless `go`. Gives carried and stacked values.

    Threads may share the iterations of a `For`.
    """
    if count == 1 and go is None:
        outcome = body(Iteration(composer.constant(0, DType.INT64), 0, initial))
        return list(outcome.carried), [x.reshape((1, *x.shape)) for x in outcome.collected]
    origin = composer.origin
    state = _State([x.type for x in initial], [is_vacant(x) for x in initial], ())
    while True:
        attempt = _Attempt(composer, count, state, initial, body)
        composer.origin = origin
        if (wider := attempt.widened()) is None:
            return attempt.emit(go, kind)
        state = wider


@dataclass(frozen=True)
class _State:
    types: Sequence[Type]
    is_vacant: Sequence[bool]  # so far, and then its type is only a placeholder
    varying: tuple[Symbol, ...]


class _Attempt:
    """One trace of the body, for carried values of certain types."""

    def __init__(
        self,
        composer: TracingBuilder,
        count: Size | None,
        state: _State,
        initial: Sequence[Tracer],
        body: Body,
    ) -> None:
        self._composer, self._count, self._state, self._initial = composer, count, state, initial
        self._counter = Tracer(composer, Value(INTEGER))
        self._parameters = [Tracer(composer, Value(type)) for type in state.types]
        self._region: Region = composer.new_region()
        most = LARGEST if count is None else min(max(bounds(count)[1], 2), LARGEST)
        self._index = of_atom(symbol := fresh_symbol(0, most - 1))
        with composer.inside(self._region):
            composer.control(BindSize(symbol), self._counter)
            self._region.facts += [] if count is None else [count - self._index - 1]
            given = zip(initial, self._parameters, state.is_vacant, strict=True)
            carried = [first if vacant else parameter for first, parameter, vacant in given]
            self._outcome = body(Iteration(self._counter, self._index, carried))
            require(len(self._outcome.carried) == len(initial), "it hands on too few values")
            self._next = list(map(_with_known_sizes, self._outcome.carried, state.types))
        self._local = {*self._region.bound(), *state.varying}

    def widened(self) -> _State | None:
        """The types to try next, unless these will do."""
        state = self._state
        types: list[Type] = []
        vacancies = []
        # Axes share a symbol for as long as they have been equal on both sides.
        symbols: dict[tuple[Size, Size], Symbol] = {}
        for old, vacant, x in zip(state.types, state.is_vacant, self._next, strict=True):
            vacancies.append(vacant and is_vacant(x))
            (new,) = leaving([x.type], {}, self._local)
            if isinstance(old, TensorType) and x.value.is_tensor:
                types.append(_widened_tensor(old, x, state.varying, symbols))
            elif vacant or is_vacant(x):
                types.append(optional_if(old if is_vacant(x) else new, [old, new]))
            else:
                types.append(common_type(leaving([old], {}, self._local)[0], new))
        formers = {symbol: before for (before, _), symbol in symbols.items()}
        unwidened = [map_sizes(type, lambda size: substitute(size, formers)) for type in types]
        is_same = (unwidened, vacancies) == (state.types, state.is_vacant)
        is_stable = is_same and len(formers) == len(state.varying)
        return None if is_stable else _State(types, vacancies, tuple(formers))

    def emit(self, go: Tracer | None, kind: type[While]) -> tuple[list[Tracer], list[Tracer]]:
        composer, count, outcome = self._composer, self._count, self._outcome
        types = self._state.types
        exact = count if go is None and outcome.go is None else None
        stacks = [_Stack(x, exact, self._local) for x in outcome.collected]
        with composer.inside(self._region):
            counter = self._counter + 1
            results = [self._go(counter, outcome.go), counter, *map(coerce, self._next, types)]
            results += (stack.pushed(self._counter) for stack in stacks)
        parameters = [self._counter, *self._parameters, *(stack.parameter for stack in stacks)]
        (graph,), captured = close(_values(parameters), [(self._region, _values(results))])
        zero = composer.constant(0, DType.INT64)
        inputs = [self._go(zero, go), zero, *map(coerce, self._initial, types)]
        inputs += (stack.initial for stack in stacks)
        op = kind(graph, self._state.varying)
        _, *outputs = composer.control(op, *inputs, *(Tracer(composer, x) for x in captured))
        given = zip(self._initial, outputs, self._state.is_vacant, strict=False)
        finals = [first if vacant else last for first, last, vacant in given]
        return finals, list(map(_Stack.finished, stacks, outputs[len(types) :]))

    def _go(self, counter: Tracer, wish: Tracer | None) -> Tracer:
        wish = wish or self._composer.constant(True)
        return wish if self._count is None else (counter < self._count) & wish


class _Stack:
    """Collects one value of each iteration: in place if its size is known, or else in a list."""

    def __init__(self, item: Tracer, count: Size | None, local: Collection[Symbol]) -> None:
        require(item.value.is_tensor, f"it cannot stack a {item.type}")
        composer = item.composer
        shape = tuple(n if symbols_of(n).isdisjoint(local) else ANY for n in item.shape)
        zero = composer.constant(0, item.dtype)
        self._item = item
        self._empty = zero.broadcast((0, *(0 if n == ANY else n for n in shape)))
        if count is not None and ANY not in shape:
            self.initial = zero.broadcast((composer.assumptions.at_least_zero(count), *shape))
        else:
            self.initial = composer.hold(MakeList(TensorType(item.dtype, shape)))
        self.parameter = Tracer(composer, Value(self.initial.type))

    def pushed(self, counter: Tracer) -> Tracer:
        item = self._item
        if isinstance(self.initial.type, ListType):
            return item.composer.hold(ListInsert(), self.parameter, item)
        length = product(item.shape)
        return self.parameter.apply(
            DynamicUpdateSlice((1,)), item.reshape((length,)), counter * length
        )

    def finished(self, final: Tracer) -> Tracer:
        if isinstance(self.initial.type, ListType):
            return final.composer.hold(ListJoin(0, stacks=True), final, self._empty)
        return final


def _with_known_sizes(x: Tracer, like: Type) -> Tracer:
    """`x` with the very sizes of `like`, where they are known to be equal."""
    if not (x.value.is_tensor and isinstance(like, TensorType) and like.rank == x.rank):
        return x
    pairs = zip(x.shape, like.shape, strict=True)
    return x.reshape(b if x.assumptions.are_equal(a, b) else a for a, b in pairs)


def _widened_tensor(
    old: TensorType,
    x: Tracer,
    varying: Collection[Symbol],
    symbols: dict[tuple[Size, Size], Symbol],
) -> TensorType:
    require(old.dtype is x.dtype, f"it carries {old.dtype}, but hands on {x.dtype}")
    if old.rank != x.rank:
        raise CompileError(f"it carries {old}, but hands on {x}: a rank cannot change in a loop")

    def widened(before: Size, after: Size) -> Size:
        if before == after and symbols_of(before).isdisjoint(varying):
            return before
        return of_atom(symbols.setdefault((before, after), fresh_symbol()))

    return old.with_shape(tuple(map(widened, old.shape, x.shape)))


def _values(terms: Sequence[Tracer]) -> list[Value]:
    return [term.value for term in terms]
