"""Non-tensor types (tokens, refs, containers, functions), and helpers for the sizes in any type.

A tensor or a ref carries its sizes at run time, as the lengths of its axes, so it can bind symbols.
Inside any other type a size is only a claim, and binds nothing: it is in scope already, or `ANY`.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias, TypeVar, cast

from plait.ir.sizes import (
    LARGEST,
    Bound,
    Expr,
    Size,
    Symbol,
    as_atom,
    of_atom,
    symbol,
)
from plait.ir.types import DType, Shape, TensorType
from plait.records import dataclass

ANY = symbol("?", low=-1)
"""Stands for a size that is known only at run time. No two uses need be equal."""

_fresh_numbers = itertools.count()


@dataclass(frozen=True, slots=True)
class TokenType:
    """An effect token. It holds no data: a node that takes it runs after the one that gave it."""

    def __repr__(self) -> str:
        return "token"


@dataclass(frozen=True, slots=True)
class Unranked:
    """A tensor whose rank is known only at run time. It can be held and returned, but not read."""

    dtype: DType

    def __repr__(self) -> str:
        return f"{self.dtype}[...]"


@dataclass(frozen=True, slots=True)
class RefType:
    """A mutable tensor. It is read and written in place, in the order that tokens give."""

    contents: TensorType

    def __repr__(self) -> str:
        return f"ref<{self.contents}>"


@dataclass(frozen=True, slots=True)
class ListType:
    """A list whose length is known at run time."""

    item: Type

    def __repr__(self) -> str:
        return f"list<{self.item}>"


@dataclass(frozen=True, slots=True)
class OptionalType:
    content: Type

    def __repr__(self) -> str:
        return f"optional<{self.content}>"


@dataclass(frozen=True, slots=True)
class TupleType:
    items: tuple[Type, ...]

    def __repr__(self) -> str:
        return f"tuple<{', '.join(map(repr, self.items))}>"


@dataclass(frozen=True, slots=True)
class FunctionType:
    parameters: tuple[Type, ...]
    results: tuple[Type, ...]

    def __repr__(self) -> str:
        return f"function<{list(self.parameters)} -> {list(self.results)}>"


Type: TypeAlias = (
    TensorType | Unranked | TokenType | RefType | ListType | OptionalType | TupleType | FunctionType
)

_T = TypeVar("_T", bound=Type)

TOKEN = TokenType()
FLAG = TensorType(DType.BOOL, ())
INTEGER = TensorType(DType.INT64, ())


def fresh_symbol(low: Bound = 0, high: Bound = LARGEST) -> Symbol:
    """A symbol that no graph has yet. Its name sorts after those of the earlier ones."""
    return Symbol(f"#{next(_fresh_numbers):09}", low, high)


def fresh_size() -> Expr:
    return of_atom(fresh_symbol())


def unknown(number: int) -> Expr:
    """A placeholder, in a type rule's result, for a size that the node binds.

    Equal numbers stand for equal sizes.
    """
    return symbol(f"?{number}", low=-1)


def is_unknown(size: Size) -> bool:
    """No length is negative, so the bound tells these symbols from any that a user names."""
    return isinstance(atom := as_atom(size), Symbol) and atom.low < 0 and atom.name[0] == "?"


def carried_shape(type: Type) -> Shape:
    """The shape of a tensor or of a ref's contents. Any other type gives `()`."""
    if isinstance(type, TensorType):
        return type.shape
    return type.contents.shape if isinstance(type, RefType) else ()


def carried_symbols(types: Iterable[Type]) -> list[Symbol]:
    """The symbols that are, by themselves, the length of some axis: those that `types` can bind."""
    atoms = [as_atom(size) for type in types for size in carried_shape(type)]
    return list({atom: None for atom in atoms if isinstance(atom, Symbol)}) if atoms else []


def sizes_in(type: Type) -> Iterator[Size]:
    yield from carried_shape(type)
    for part in parts_of(type):
        yield from sizes_in(part)


def has_unranked(type: Type) -> bool:
    return isinstance(type, Unranked) or any(map(has_unranked, parts_of(type)))


def symbols_in(types: Iterable[Type]) -> set[Symbol]:
    found: set[Symbol] = set()
    for type in types:
        if isinstance(type, TokenType):
            continue
        for size in type.shape if isinstance(type, TensorType) else sizes_in(type):
            if isinstance(size, Expr) and size.key != ANY.key:
                found |= size.symbols
    return found


def map_sizes(type: Type, change: Callable[[Size], Size]) -> Type:
    match type:
        case TensorType():
            return type.with_shape(tuple(map(change, type.shape))) if type.shape else type
        case TokenType():
            return type
        case RefType(contents):
            return RefType(contents.with_shape(tuple(map(change, contents.shape))))
    return with_parts(type, [map_sizes(part, change) for part in parts_of(type)])


def as_claim(type: _T) -> _T:
    """`type` with `ANY` for each `unknown`, for use inside a type that can bind no size."""
    return cast(_T, map_sizes(type, lambda size: ANY if is_unknown(size) else size))


def with_parts(type: Type, parts: Sequence[Type]) -> Type:
    match type:
        case ListType():
            return ListType(*parts)
        case OptionalType():
            return OptionalType(*parts)
        case TupleType():
            return TupleType(tuple(parts))
        case FunctionType(parameters):
            return FunctionType(tuple(parts[: len(parameters)]), tuple(parts[len(parameters) :]))
    return type


def parts_of(type: Type) -> Sequence[Type]:
    match type:
        case ListType(item) | OptionalType(item):
            return (item,)
        case TupleType(items):
            return items
        case FunctionType(parameters, results):
            return (*parameters, *results)
    return ()
