"""Structured control flow: branches, loops, calls and function values.

A selector is a rank-0 tensor: a bool, where False picks choice 0, or an int64 index, which counts
from the end if it is negative and raises IndexError if it is out of range.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field, replace
from functools import cached_property

from plait.ir.compound import (
    ANY,
    FLAG,
    INTEGER,
    FunctionType,
    Type,
    as_claim,
    carried_shape,
    carried_symbols,
    is_unknown,
    map_sizes,
    sizes_in,
    unknown,
)
from plait.ir.fitting import all_fit, bind, common, leaving
from plait.ir.graph import Control, Graph, IllTyped, Signature, require
from plait.ir.scopes import bound_in, types_of
from plait.ir.sizes import LARGEST, Size, Symbol, as_atom, symbols_of
from plait.records import dataclass


@dataclass(frozen=True, eq=False)
class If(Control):
    """A conditional. `(selector, *arguments)` gives the results of the branch that is picked.

    Every branch takes all the arguments. A size on which the branches differ is fresh.
    """

    branches: tuple[Graph, ...] = field(repr=False)

    @property
    def regions(self) -> tuple[Graph, ...]:
        return self.branches

    def with_regions(self, regions: Sequence[Graph]) -> If:
        return If(tuple(regions))

    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        _require_selector(inputs[0], len(self.branches))
        for branch in self.branches:
            _require_arguments(inputs[1:], types_of(branch.parameters))
        return self._results

    @cached_property
    def _results(self) -> tuple[Type, ...]:
        return join([leaving(types_of(b.results), {}, bound_in(b)) for b in self.branches])


@dataclass(frozen=True, eq=False)
class While(Control):
    """A while loop. `(go, *carried, *invariant)` gives the carried values, once `go` is False.

    The body maps `(*carried, *invariant)` to the next `(go, *carried)`. Its carried parameters
    bind the symbols in `varying` anew in each iteration; after the loop those sizes are fresh.
    """

    body: Graph = field(repr=False)
    varying: tuple[Symbol, ...] = ()

    @property
    def carried(self) -> int:
        return len(self.body.results) - 1

    @property
    def regions(self) -> tuple[Graph, ...]:
        return (self.body,)

    def with_regions(self, regions: Sequence[Graph]) -> While:
        return replace(self, body=regions[0])

    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        parameters = (FLAG, *types_of(self.body.parameters))
        state = parameters[: self.carried + 1]
        for declared, given in ((parameters, inputs), (state, types_of(self.body.results))):
            if bind(declared, given, self.varying) is None:
                raise IllTyped(f"the loop takes {list(declared)}, but gets {list(given)}")
        return leaving(state[1:], {}, self.varying)


@dataclass(frozen=True, eq=False)
class For(While):
    """A counted loop. Its induction variable is one carried int64, which each trip raises by 1.

    The first `go` says whether the counter starts below its stop. Unless a trip can break out, each
    later one says the same. Only `transforms/loops/` treats it as more than a `While`.
    """

    is_prange: bool = False  # the user says that no trip depends on another


@dataclass(frozen=True)
class Callee(Signature):
    """The target of a `Call` or a `Partial`."""

    def after(self, arguments: Sequence[Type]) -> FunctionType:
        """The type of the function once it has its first arguments."""
        parameters, count = self.signature.parameters, len(arguments)
        own = carried_symbols(parameters)
        values = bind(parameters[:count], arguments, own)
        if values is None:
            raise IllTyped(f"{self.name!r} takes {list(parameters)}, not {list(arguments)}")
        hidden = {s for size in sizes_in(self.signature) for s in symbols_of(size)} - values.keys()
        # A size that is still open can be ANY only if nothing constrains it.
        open_sizes = [
            size
            for type in parameters[count:]
            for size in sizes_in(type)
            if size != ANY and not symbols_of(size).isdisjoint(hidden)
        ]
        atoms = {atom for size in open_sizes if isinstance(atom := as_atom(size), Symbol)}
        if len(atoms) < len(open_sizes) or any((a.low, a.high) != (0, LARGEST) for a in atoms):
            raise IllTyped(f"the arguments that {self.name!r} has must fix the sizes {open_sizes}")
        results = leaving(self.signature.results, values, hidden)
        if count == len(parameters):
            return FunctionType((), results)
        return as_claim(FunctionType(leaving(parameters[count:], values, hidden), results))


@dataclass(frozen=True)
class _Named(Control):
    callee: Callee

    @property
    def calls(self) -> Callee:
        return self.callee


@dataclass(frozen=True)
class Call(_Named):
    """Calls a function by name. Every call counts toward `max_depth`."""

    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        rest = self.callee.after(inputs)
        require(not rest.parameters, f"{self.callee.name!r} takes more arguments")
        return rest.results


@dataclass(frozen=True)
class Partial(_Named):
    """Makes a closure: a function value, with the inputs as its first arguments."""

    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        return (as_claim(self.callee.after(inputs)),)


@dataclass(frozen=True)
class Bind(Control):
    """Partial application. `(function, *arguments)` binds a function value's next arguments."""

    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        function, count = _function(inputs[0]), len(inputs) - 1
        _require_arguments(inputs[1:], function.parameters[:count])
        return (replace(function, parameters=function.parameters[count:]),)


@dataclass(frozen=True)
class Switch(Control):
    """`(selector, *functions)` gives the function that the selector picks."""

    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        _require_selector(inputs[0], len(inputs) - 1)
        functions = [_function(type) for type in inputs[1:]]
        for function in functions:
            _require_arguments(functions[0].parameters, function.parameters)
        results = join([function.results for function in functions])
        return (as_claim(FunctionType(functions[0].parameters, results)),)


@dataclass(frozen=True)
class Apply(Control):
    """An indirect call, `(function, *arguments)`. It counts toward `max_depth`."""

    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        function = _function(inputs[0])
        _require_arguments(inputs[1:], function.parameters)
        return function.results


def join(choices: Sequence[Sequence[Type]]) -> tuple[Type, ...]:
    """The types that fit each of `choices`. Sizes that are equal in every choice stay equal."""
    misfit = IllTyped(f"the branches give different types: {' and '.join(map(str, choices))}")
    unknowns: dict[tuple[Size, ...], Size] = {}

    def merged(*sizes: Size) -> Size:
        if len(set(sizes)) == 1 and not is_unknown(sizes[0]):
            return sizes[0]
        return ANY if ANY in sizes else unknowns.setdefault(sizes, unknown(len(unknowns)))

    def join_one(types: Sequence[Type]) -> Type:
        joined: Type | None = types[0]
        for type in types:
            joined = joined and common(joined, type)
        if joined is None or len({len(carried_shape(type)) for type in types}) > 1:
            raise misfit
        sizes = map(merged, *map(carried_shape, types))
        return map_sizes(joined, lambda _: next(sizes)) if carried_shape(joined) else joined

    if len(set(map(len, choices))) > 1:
        raise misfit
    return tuple(map(join_one, zip(*choices, strict=True)))


def _function(type: Type) -> FunctionType:
    if not isinstance(type, FunctionType):
        raise IllTyped(f"{type} is not a function")
    return type


def _require_selector(type: Type, choices: int) -> None:
    is_valid = choices == 2 if type == FLAG else type == INTEGER and choices > 0
    require(is_valid, f"{type} cannot pick one of {choices}")


def _require_arguments(actual: Sequence[Type], declared: Sequence[Type]) -> None:
    if not all_fit(actual, declared):
        raise IllTyped(f"it takes {list(declared)}, not {list(actual)}")
