"""Subtyping and unification, for values that enter or leave a region, a call or a container."""

from collections.abc import Collection, Mapping, Sequence

from plait.ir.compound import (
    ANY,
    FunctionType,
    ListType,
    OptionalType,
    RefType,
    TupleType,
    Type,
    Unranked,
    carried_shape,
    is_unknown,
    map_sizes,
    parts_of,
    unknown,
    with_parts,
)
from plait.ir.sizes import Size, Symbol, as_atom, substitute, symbols_of
from plait.ir.types import TensorType


def fits(actual: Type, declared: Type) -> bool:
    """Whether every value of type `actual` also has type `declared`."""
    if actual is declared or actual == declared:
        return True
    if isinstance(actual, FunctionType) and isinstance(declared, FunctionType):
        return all_fit(declared.parameters, actual.parameters) and all_fit(
            actual.results, declared.results
        )
    if isinstance(declared, Unranked):
        return isinstance(actual, TensorType | Unranked) and actual.dtype is declared.dtype
    if isinstance(declared, ListType | OptionalType | TupleType):
        return type(actual) is type(declared) and all_fit(parts_of(actual), parts_of(declared))
    if map_sizes(actual, lambda _: 0) != map_sizes(declared, lambda _: 0):
        return False
    sizes = zip(carried_shape(actual), carried_shape(declared), strict=True)
    return all(b in (a, ANY) for a, b in sizes)


def all_fit(actual: Sequence[Type], declared: Sequence[Type]) -> bool:
    return len(actual) == len(declared) and all(map(fits, actual, declared))


def common(a: Type, b: Type) -> Type | None:
    """The least common supertype, if there is one."""
    found: Type | None = None
    match a, b:
        case TensorType(), TensorType() if a.rank == b.rank:
            pairs = zip(a.shape, b.shape, strict=True)
            found = a.with_shape(
                tuple(m if m == n and not is_unknown(m) else ANY for m, n in pairs)
            )
        case ((TensorType() | Unranked()), _):
            found = Unranked(a.dtype)
        case RefType(), RefType() if isinstance(
            inner := common(a.contents, b.contents), TensorType
        ):
            found = RefType(inner)
        case _ if type(a) is type(b):
            parts = [part for part in map(common, parts_of(a), parts_of(b)) if part]
            found = with_parts(a, parts) if len(parts) == len(parts_of(a)) else None
    return found if found and fits(a, found) and fits(b, found) else None


def bind(
    declared: Sequence[Type], actual: Sequence[Type], own: Collection[Symbol]
) -> dict[Symbol, Size] | None:
    """Solves for the symbols `own`, so that `actual` fits `declared`. None if it cannot."""
    values: dict[Symbol, Size] = {}
    if not own:
        return values if all_fit(actual, declared) else None
    for formal, given in zip(declared, actual, strict=False):
        for size, value in zip(carried_shape(formal), carried_shape(given), strict=False):
            if isinstance(atom := as_atom(size), Symbol) and atom in own:
                values.setdefault(atom, value)
    expected = [map_sizes(type, lambda size: substitute(size, values)) for type in declared]
    return values if all_fit(actual, expected) else None


def leaving(
    types: Sequence[Type], values: Mapping[Symbol, Size], hidden: Collection[Symbol]
) -> tuple[Type, ...]:
    """`types` as seen from outside a scope that binds `hidden`, and gets `values` for the rest.

    A size that depends on a hidden symbol becomes unknown.
    """
    if not values and not hidden:
        return tuple(types)
    unknowns: dict[Size, Size] = {}

    def outside(size: Size) -> Size:
        is_hidden = size == ANY or not symbols_of(size).isdisjoint(hidden)
        return ANY if is_hidden else substitute(size, values)

    def numbered(size: Size) -> Size:
        if size == ANY or outside(size) != ANY:
            return outside(size)
        return unknowns.setdefault(size, unknown(len(unknowns)))

    return tuple(map_sizes(type, numbered if carried_shape(type) else outside) for type in types)
