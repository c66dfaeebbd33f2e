"""Block arguments: the IR values that carry Python's state into and out of regions and functions.

Values are first flattened to parts (`abstract_types.py`). A part that is the same on all paths
needs no argument. Each other part gets one, whose type covers every path.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import TypeAlias

from plait.frontends.traced.trace import SMALLEST, Trace
from plait.frontends.traced.values import Part
from plait.ir.compound import ANY, INTEGER, ListType, RefType, Type, carried_shape, fresh_size
from plait.ir.compound import map_sizes as with_sizes
from plait.ir.graph import Value
from plait.ir.nesting import Region
from plait.ir.sizes import LARGEST, Bound, Size, Symbol, bounds, symbols_of
from plait.ir.types import Shape, TensorType
from plait.ops.composites.compound_values import common_type
from plait.ops.composites.tracer import Tracer
from plait.ops.containers import MakeList
from plait.ops.effects import NewRef
from plait.records import dataclass

Path: TypeAlias = tuple[Hashable, ...]
Parts: TypeAlias = dict[Path, Part]
"""A part that a path does not have is left out."""

PYTHON_INT = "int"
"""Ends the path of a part that is a whole Python int."""


class Visibility:
    """Tells which parts are local to a region. With no region, all but constant ints are."""

    def __init__(self, region: Region | None = None, parameters: Sequence[Tracer] = ()) -> None:
        self._region, self._parameters = region, parameters

    def hides(self, part: Part) -> bool:
        if self._region is None or isinstance(part, int):
            return not isinstance(part, int)
        if isinstance(part, Tracer):
            return part.value in self._values
        return part == ANY or not part.symbols.isdisjoint(self._symbols)

    def outer(self, type: Type) -> Type:
        return with_sizes(type, lambda size: ANY if self.hides(size) else size)

    @cached_property
    def _values(self) -> set[Value]:
        assert self._region
        made = (value for node in self._region.nodes for value in node.outputs)
        return {*made, *(x.value for x in self._parameters)}

    @cached_property
    def _symbols(self) -> set[Symbol]:
        assert self._region
        return self._region.bound() | {*self.varying}

    varying: tuple[Symbol, ...] = ()


@dataclass(frozen=True)
class _Kept:
    part: Value | Size


@dataclass(frozen=True)
class _Sized:
    low: Bound
    high: Bound


_Spec: TypeAlias = _Kept | _Sized | Type


class BlockArguments:
    """The signature of a join: how each part is passed. It widens as it admits more paths.

    If it `repeats`, as in a loop or a recursion, it widens far enough to reach a fixed point.
    """

    def __init__(self, trace: Trace, repeats: bool, keeps: bool = True) -> None:
        self._trace, self._repeats, self._keeps = trace, repeats, keeps
        self._specs: dict[Path, _Spec] = {}

    def admit(self, parts: Parts, scope: Visibility) -> bool:
        """Widens to cover one path's parts. Returns whether anything changed."""
        before = dict(self._specs)
        for path, part in parts.items():
            spec = self._specs.get(path)
            if self._may_keep(path, part, scope):
                kept = _Kept(part.value if isinstance(part, Tracer) else part)
                if spec is None or spec == kept:
                    self._specs[path] = kept
                    continue
            new = scope.outer(part.type) if isinstance(part, Tracer) else self._sized(path, part)
            self._specs[path] = new if spec is None else self._hull(path, spec, new)
        return self._specs != before

    def holds(self, parts: Parts, scope: Visibility) -> bool:
        """Whether `admit` would change nothing."""
        before = dict(self._specs)
        has_widened, self._specs = self.admit(parts, scope), before
        return not has_widened

    @property
    def types(self) -> dict[Path, Type]:
        """The types of the parts that are passed. A size that differs between paths is `ANY`."""
        return {
            path: INTEGER if isinstance(spec, _Sized) else spec
            for path, spec in self._specs.items()
            if not isinstance(spec, _Kept)
        }

    def parameters(self) -> tuple[list[Tracer], tuple[Symbol, ...]]:
        """New values that can stand for those of any path, and the symbols that they bind."""
        symbols: list[Symbol] = []

        def named(size: Size) -> Size:
            if size == ANY:
                symbols.extend(symbols_of(size := fresh_size()))
            return size

        types = (with_sizes(t, named) if carried_shape(t) else t for t in self.types.values())
        return [Tracer(self._trace, Value(type)) for type in types], tuple(symbols)

    def terms(self, parts: Parts) -> list[Tracer]:
        """The arguments that a path passes, with a dummy for each part that it lacks."""
        terms = []
        for path, type in self.types.items():
            part, spec = parts.get(path), self._specs[path]
            if part is None and isinstance(spec, _Sized):
                part = int(min(max(0, spec.low), spec.high))
            if part is None:
                part = self._made_up(type)
            terms.append(part if isinstance(part, Tracer) else self._trace.integer(part))
        return terms

    def parts(self, terms: Iterable[Tracer]) -> Parts:
        """The inverse of `terms`, on the receiving side."""
        trace, remaining = self._trace, iter(terms)
        parts: Parts = {}
        for path, spec in self._specs.items():
            match spec:
                case _Kept(part):
                    parts[path] = Tracer(trace, part) if isinstance(part, Value) else part
                case _Sized(low, high):
                    parts[path] = trace.bounded(next(remaining), low, high)
                case _:
                    parts[path] = next(remaining)
        return parts

    def conformed(self, parts: Parts) -> Parts:
        """Reshapes tensors to the signature's sizes, where those are provably equal to theirs."""
        are_equal = self._trace.assumptions.are_equal

        def conform(part: Part, like: _Spec | None) -> Part:
            if isinstance(like, TensorType) and isinstance(part, Tracer) and part.type != like:
                pairs = zip(part.shape, like.shape, strict=True)
                return part.reshape(b if b != ANY and are_equal(a, b) else a for a, b in pairs)
            return part

        return {path: conform(part, self._specs.get(path)) for path, part in parts.items()}

    def _may_keep(self, path: Path, part: Part, scope: Visibility) -> bool:
        is_storage = not isinstance(part, Tracer) or isinstance(part.type, RefType)
        is_likely = not self._repeats or (is_storage and path[-1] != PYTHON_INT)
        return self._keeps and is_likely and not scope.hides(part)

    def _sized(self, path: Path, size: Size) -> _Sized:
        low, high = bounds(size)
        if self._repeats:
            is_length = low >= 0 and path[-1] != PYTHON_INT
            return _Sized(0 if is_length else SMALLEST, LARGEST)
        return _Sized(max(low, SMALLEST), min(high, LARGEST))

    def _hull(self, path: Path, old: _Spec, new: _Spec) -> _Spec:
        if isinstance(old, _Kept):
            old = old.part.any_type if isinstance(old.part, Value) else self._sized(path, old.part)
        if isinstance(old, _Sized) and isinstance(new, _Sized):
            return _Sized(min(old.low, new.low), max(old.high, new.high))
        assert not isinstance(old, _Sized) and not isinstance(new, _Kept | _Sized)
        return old if old == new else common_type(old, new)

    def _made_up(self, type: Type) -> Tracer:
        trace = self._trace
        if isinstance(type, ListType):
            return trace.hold(MakeList(type.item))
        if isinstance(type, RefType):
            return trace.effect(NewRef(), self._made_up(type.contents))[0]
        assert isinstance(type, TensorType)
        return trace.constant(0, type.dtype).broadcast([0 if n == ANY else n for n in type.shape])


class LoopArguments(BlockArguments):
    """The loop-carried signature.

    Lengths that change in step share a symbol, so the body knows that they are equal.
    """

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace, repeats=True)
        self._shapes: list[dict[Path, Shape]] = []  # of all the parts that it has been shown

    def admit(self, parts: Parts, scope: Visibility) -> bool:
        before = len(set(self._lengths().values()))
        terms = {path: part for path, part in parts.items() if isinstance(part, Tracer)}
        self._shapes.append({path: carried_shape(term.type) for path, term in terms.items()})
        return super().admit(parts, scope) or len(set(self._lengths().values())) != before

    def parameters(self) -> tuple[list[Tracer], tuple[Symbol, ...]]:
        lengths = self._lengths()
        sizes = {history: fresh_size() for history in dict.fromkeys(lengths.values())}
        terms = []
        for path, type in self.types.items():
            if shape := carried_shape(type):
                named = (sizes[lengths[path, n]] if x == ANY else x for n, x in enumerate(shape))
                type = with_sizes(type, partial(_next_of, named))
            terms.append(Tracer(self._trace, Value(type)))
        return terms, tuple(symbol for size in sizes.values() for symbol in size.symbols)

    def _lengths(self) -> dict[tuple[Path, int], Hashable]:
        """For each axis whose length varies, what that has been."""
        return {
            (path, axis): tuple(shapes.get(path, ())[axis : axis + 1] for shapes in self._shapes)
            for path, type in self.types.items()
            for axis, size in enumerate(carried_shape(type))
            if size == ANY
        }


def _next_of(sizes: Iterator[Size], _: Size) -> Size:
    return next(sizes)


def under(path: Path, parts: Mapping[Path, Part]) -> Parts:
    """The parts whose paths start with `path`, by the rest of their paths."""
    return {key[len(path) :]: part for key, part in parts.items() if key[: len(path)] == path}
