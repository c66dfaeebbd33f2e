"""Seeded random programs with control flow, written in the IR.

Every statement folds what it makes into a running number and vector, so none is dead code. All
arithmetic is on integers that wrap around, so every way of running a program gives the same bits.
A program takes `(vector, number, trap)`, and fails if it reaches the site whose number is `trap`.
"""

import random
from dataclasses import dataclass, replace

import numpy as np

from plait.ir.builder import Builder
from plait.ir.compound import INTEGER, TOKEN, FunctionType, RefType, fresh_size, fresh_symbol
from plait.ir.graph import Module, Origin, Value
from plait.ir.sizes import as_atom, of_atom, symbol
from plait.ir.types import DType, TensorType
from plait.ops import containers, effects
from plait.ops import elementwise as ew
from plait.ops.assembling import Concat, Gather
from plait.ops.control import Apply, Bind, Call, Callee, If, Partial, Switch, While
from plait.ops.reductions import Reduce
from plait.ops.sizing import BindSize, RequireSize
from plait.ops.sources import Constant, Iota, SizeValues
from plait.ops.updates import DynamicSlice, DynamicUpdateSlice, TrueIndices
from plait.ops.views import Broadcast, Reshape
from plait.runtime.plan import FailureKind

NO_TRAP = -1
_FUEL = 2  # how deep calls may nest


@dataclass(frozen=True)
class Program:
    module: Module
    sites: int

    def inputs(self, seed, trap=NO_TRAP):
        rng = np.random.default_rng(seed)
        vector = rng.integers(-50, 50, rng.choice([2, 3, 9, 70]))
        return [vector, np.array(rng.integers(100)), np.array(trap)]


def random_program(seed, hosts=False):
    """Half of the programs have effects. With `hosts`, they also call Python."""
    maker = _Maker(random.Random(seed), has_effects=hosts or seed % 2 == 1, hosts=hosts)
    functions = {callee.name: maker.function(callee) for callee in maker.callees}
    functions |= {"main": maker.main(), "factory": maker.factory()}
    return Program(Module(functions), maker.sites)


def _vector(length):
    return TensorType(DType.INT64, (length,))


@dataclass(frozen=True)
class _State:
    vector: Value
    number: Value
    fuel: Value
    trap: Value
    ref: Value | None = None
    token: Value | None = None

    def values(self):
        return [value for value in vars(self).values() if value]

    def results(self):
        return [self.vector, self.number, *([self.token] if self.token else [])]

    def after(self, results):
        return replace(self, **dict(zip(("vector", "number", "token"), results, strict=False)))


class _Maker:
    def __init__(self, rng, has_effects, hosts):
        self.rng, self.has_effects, self.hosts, self.sites = rng, has_effects, hosts, 0
        self.callees = [Callee(f"f{n}", self.signature()) for n in range(rng.randint(1, 2))]
        self._closure = self.callees[0].after(self.callees[0].signature.parameters[:1])
        parameters = self.callees[0].signature.parameters[:2]
        self.factory_callee = Callee("factory", FunctionType(parameters, (self._closure,)))

    def signature(self):
        vector = _vector(symbol("m", low=2))
        ref, token = ((RefType(vector),), (TOKEN,)) if self.has_effects else ((), ())
        return FunctionType((vector, *[INTEGER] * 3, *ref, *token), (vector, INTEGER, *token))

    def main(self):
        block = _Block(self, [_vector(symbol("n", low=2)), INTEGER, INTEGER])
        vector, number, trap = block.parameters
        block.state = _State(vector, number, block.number(_FUEL), trap)
        if self.has_effects:
            token, ref = block.control(effects.NewRef(), *block.control(effects.NewToken()), vector)
            block.state = replace(block.state, ref=ref, token=token)
        block.statements(4, depth=2)
        results = block.state.results()[:2]
        if self.has_effects:
            read = effects.Read(vector.shape, (1,))
            results += block.control(read, block.state.token, ref, block.number(0))[1:]
        return block.finish(results)

    def function(self, callee):
        block = _Block(self, callee.signature.parameters)
        block.state = _State(*block.parameters)
        block.statements(1, depth=1)
        block.call(0)
        return block.finish(block.state.results())

    def factory(self):
        """Returns a function, which it chooses in a branch."""
        block = _Block(self, self.factory_callee.signature.parameters)
        vector, number = block.parameters
        branches = []
        for callee in (self.callees[0], self.callees[-1]):
            inner = _Block(self, [vector.type])
            bound = inner.apply(ew.ADD, inner.parameters[0], len(branches))
            branches.append(inner.finish(inner.control(Partial(callee), bound)))
        return block.finish(block.control(If(tuple(branches)), block.is_odd(number), vector))


class _Block(Builder):
    def __init__(self, maker, types):
        self.parameters = [Value(type) for type in types]
        super().__init__(self.parameters)
        self.maker, self.rng, self.state = maker, maker.rng, None
        self.control = self.emit_control

    def number(self, number):
        return self.emit(Constant(np.array(number, np.int64)))

    def apply(self, op, first, other):
        other = other if isinstance(other, Value) else self.number(other)
        if other.rank < first.rank:
            other = self.emit(Broadcast(first.shape), self.emit(Reshape((1,)), other))
        return self.emit(op, first, other)

    def below(self, limit):
        """A number from 0 to `limit - 1`, which depends on the data."""
        shifted = self.apply(ew.SHIFT_RIGHT, self.state.number, self.rng.randrange(4))
        return self.apply(ew.MODULO, shifted, self.emit(SizeValues((limit,), ())))

    def is_odd(self, number):
        return self.apply(ew.EQUAL, self.apply(ew.AND, number, 1), 1)

    def flag(self):
        return self.is_odd(self.below(2) if self.rng.random() < 0.85 else self.number(1))

    def mix(self, value):
        if value.rank:
            weights = self.apply(ew.ADD, self.emit(Iota(value.shape[0])), 1)
            total = self.emit(Reduce(ew.ADD, (0,)), self.apply(ew.MULTIPLY, value, weights))
            value = self.emit(Reshape(()), total)
        mixed = self.apply(ew.ADD, self.apply(ew.MULTIPLY, self.state.number, 31), value)
        self.state = replace(self.state, number=mixed)

    def region(self, *extra):
        """A block whose parameters are `extra`, and then the whole state."""
        inner = _Block(self.maker, [*extra, *(value.any_type for value in self.state.values())])
        inner.state = _State(*inner.parameters[len(extra) :])
        return inner

    def statements(self, most, depth):
        kinds = [self.arithmetic, self.update, self.trap, self.containers, self.nonzero]
        kinds += [self.write, self.alias] * self.maker.has_effects + [self.host] * self.maker.hosts
        kinds += [self.branch, self.loop, self.loop, self.call] * (2 if depth else 0)
        for _ in range(self.rng.randint((most + 1) // 2, most)):
            earlier = self.state.vector
            self.rng.choice(kinds)(depth - 1)
            if self.rng.random() < 0.3:  # so the statement was not the vector's sole owner
                self.mix(earlier)

    def arithmetic(self, _):
        op = self.rng.choice([ew.ADD, ew.XOR, ew.SUBTRACT])
        invariant = self.apply(ew.MULTIPLY, self.state.trap, 0)
        vector = self.apply(ew.ADD, self.apply(op, self.state.vector, self.state.number), invariant)
        self.state = replace(self.state, vector=vector)
        self.mix(vector)

    def update(self, _):
        vector = self.state.vector
        (length,) = vector.shape
        patch = self.emit(
            DynamicSlice((2,), (-1,)), vector, self.apply(ew.ADD, self.below(length - 1), 1)
        )
        patch = self.apply(ew.ADD, patch, self.state.number)
        vector = self.emit(DynamicUpdateSlice((1,)), vector, patch, self.below(length - 1))
        self.state = replace(self.state, vector=vector)

    def write(self, _, ref=None):
        state, (length,) = self.state, self.state.vector.shape
        write = effects.Write(())
        (token,) = self.control(
            write, state.token, ref or state.ref, state.number, self.below(length)
        )
        token, seen = self.control(effects.Read((length,), (1,)), token, state.ref, self.number(0))
        self.state = replace(state, token=token)
        self.mix(seen)

    def alias(self, _):
        """Writes to a ref that is chosen as the program runs."""
        token, other = self.control(effects.NewRef(), self.state.token, self.state.vector)
        blocks = [_Block(self.maker, [other.any_type] * 2) for _ in range(2)]
        branches = tuple(block.finish([block.parameters[n]]) for n, block in enumerate(blocks))
        self.state = replace(self.state, token=token)
        self.write(0, *self.control(If(branches), self.flag(), self.state.ref, other))

    def host(self, _):
        site = self._site()

        def reverse(vector, trap):
            if trap == site:
                raise KeyError(site)
            return (vector[::-1],)

        call = effects.HostCall(f"reverse{site}", reverse, (self.state.vector.type,))
        token, vector = self.control(call, self.state.token, self.state.vector, self.state.trap)
        self.state = replace(self.state, vector=vector, token=token)

    def _site(self):
        self.origin = Origin(f"site {self.maker.sites}")
        self.maker.sites += 1
        return self.maker.sites - 1

    def far_if_trapped(self):
        is_here = self.apply(ew.EQUAL, self.state.trap, self._site())
        return self.apply(ew.MULTIPLY, self.emit(ew.Cast(DType.INT64), is_here), 1000)

    def trap(self, _):
        state, far = self.state, self.far_if_trapped()
        kind = self.rng.randrange(3 if state.token else 2)
        if kind == 0:
            self.mix(self.emit(Gather(0), state.vector, far))
        elif kind == 1:
            self.control(BindSize(size := fresh_symbol()), far)
            self.control(RequireSize(-of_atom(size), "{} is not {}", (of_atom(size), 0)))
            self.mix(self.emit(SizeValues((of_atom(size),), ())))
        else:
            calm, raising = self.region(), self.region()
            types = (state.vector.type, INTEGER)
            op = effects.Raise(FailureKind.VALUE, "got {}", types)
            token, *rest = raising.control(op, raising.state.token, raising.state.number)
            op = If((calm.finish(calm.state.results()), raising.finish([*rest, token])))
            is_far = self.apply(ew.NOT_EQUAL, far, 0)
            self.state = state.after(self.control(op, is_far, *state.values()))

    def containers(self, _):
        vector = self.state.vector
        doubled = self.apply(ew.ADD, vector, vector)
        (items,) = self.control(containers.MakeList(vector.type), vector)
        (items,) = self.control(containers.ListInsert(), items, doubled, self.below(2))
        (fewer,) = self.control(containers.ListErase(), items, self.far_if_trapped())
        (item,) = self.control(containers.ListItem(), items, self.below(2))
        (optional,) = self.control(containers.MakeOptional(vector.type), item)
        (pair,) = self.control(containers.MakeTuple(), fewer, optional)
        inner = _Block(self.maker, [pair.any_type])
        same = inner.finish(inner.parameters)
        (pair,) = self.control(If((same, same)), self.flag(), pair)
        fewer, optional = self.control(containers.Untuple(), pair)
        self.mix(*self.control(containers.ListJoin(0, stacks=False), fewer))
        self.mix(*self.control(containers.ListLength(), items))
        self.state = self.state.after(self.control(containers.Content(), optional))

    def nonzero(self, _):
        mask = self.is_odd(self.state.vector)
        count = self.emit(Reduce(ew.ADD, (0,)), self.emit(ew.Cast(DType.INT64), mask))
        self.control(BindSize(size := fresh_symbol()), self.emit(Reshape(()), count))
        picked = self.emit(
            Gather(0), self.state.vector, self.emit(TrueIndices(of_atom(size)), mask)
        )
        # A branch that knows the size without a tensor to carry it.
        inner, other = self.region(), self.region()
        inner.mix(inner.emit(Iota(of_atom(size))))
        op = If(tuple(block.finish(block.state.results()) for block in (inner, other)))
        self.state = self.state.after(self.control(op, self.flag(), *self.state.values()))
        self.mix(picked)

    def branch(self, depth):
        """The branches also give a vector, whose length may differ between them."""
        count = self.rng.choice([2, 2, 3])
        branches = []
        for _ in range(count):
            inner = self.region()
            inner.statements(2, depth)
            extra = inner.emit(Concat(0), *[inner.state.vector] * self.rng.randint(1, 2))
            branches.append(inner.finish([extra, *inner.state.results()]))
        selector = self.flag()
        if count > 2:
            selector = self.apply(ew.ADD, self.below(count), self.far_if_trapped())
        extra, *results = self.control(If(tuple(branches)), selector, *self.state.values())
        self.state = self.state.after(results)
        self.mix(extra)

    def loop(self, depth):
        """It may also carry a vector that grows, and a list."""
        state, length = self.state, fresh_size()
        (empty,) = self.control(containers.MakeList(INTEGER))
        inner = self.region(INTEGER, _vector(length), empty.any_type)
        left, grown, items = inner.parameters[:3]
        inner.statements(2, depth)
        left = inner.apply(ew.SUBTRACT, left, 1)
        grows = self.rng.random() < 0.4
        if grows:
            grown = inner.emit(Concat(0), grown, inner.emit(Reshape((1,)), inner.state.number))
        (items,) = inner.control(containers.ListInsert(), items, inner.state.number)
        go = inner.apply(ew.LESS, inner.number(0), left)
        body = inner.finish([go, left, grown, items, *inner.state.values()])
        trips = self.below(4)
        go = self.apply(ew.LESS, self.number(0), trips)
        op = While(body, (as_atom(length),))
        _, grown, items, *rest = self.control(op, go, trips, state.vector, empty, *state.values())
        self.state = _State(*rest)
        if grows:
            self.mix(grown)
        if self.rng.random() < 0.4:
            nothing = self.emit(Iota(0))
            self.mix(*self.control(containers.ListJoin(0, stacks=True), items, nothing))

    def call(self, _):
        """While there is fuel, calls a function or two: by name, or as values."""
        inner, spent = self.region(), self.region()
        start = replace(inner.state, fuel=inner.apply(ew.SUBTRACT, inner.state.fuel, 1))
        results = inner.invoke(start)
        if self.rng.random() < 0.5:  # a sibling, which waits only for the token
            number = inner.apply(ew.ADD, start.number, 1)
            more = inner.invoke(replace(start.after(results), vector=start.vector, number=number))
            results = [*map(inner.apply, [ew.XOR] * 2, results, more), *more[2:]]
        op = If((spent.finish(spent.state.results()), inner.finish(results)))
        has_fuel = self.apply(ew.LESS, self.number(0), self.state.fuel)
        self.state = self.state.after(self.control(op, has_fuel, *self.state.values()))

    def invoke(self, state):
        vector, number, *rest = state.values()
        callees = self.rng.choices(self.maker.callees, k=2)
        partials = [self.control(Partial(callee), vector)[0] for callee in callees]
        match self.rng.randrange(6):
            case 0:
                (function,) = self.control(Switch(), self.flag(), *partials)
            case 1:
                (table,) = self.control(containers.MakeList(partials[0].any_type), *partials)
                (function,) = self.control(containers.ListItem(), table, self.below(2))
            case 2:
                (function,) = self.control(Call(self.maker.factory_callee), vector, number)
            case 3:
                function = partials[0]
            case _:
                return self.control(Call(callees[0]), vector, number, *rest)
        return self.control(Apply(), *self.control(Bind(), function, number), *rest)
