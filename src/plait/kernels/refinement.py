"""Loop splitting and coalescing, which make a nest's offsets linear and its inner loops long.

    for i < 64: x[i // 32, i % 32]    becomes    for a < 2: for b < 32: x[a, b]

A loop whose index is divided (`i // 32`, after a reshape) is split in two, and the division goes.
Then neighbours that every access treats as one are merged.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache, partial
from itertools import pairwise

from plait.fusion.space import extent, new_index
from plait.ir.indexing import recombine, unflatten
from plait.ir.sizes import (
    Operator,
    Size,
    Symbol,
    as_atom,
    of_atom,
    opaque_atoms,
    split_by,
    substitute,
    symbols_of,
)
from plait.kernels.terms import Nest


def refine(nest: Nest) -> Nest:
    while (better := _split_one(nest) or _merge_one(nest)) is not None:
        nest = better
    return nest


@lru_cache(maxsize=1 << 12)
def stride(size: Size, symbol: Symbol) -> Size | None:
    """How much `size` grows with `symbol`, or None if it is not linear in it."""
    if symbol not in symbols_of(size):
        return 0
    parts = split_by(size, symbol)
    return None if parts is None or any(symbol in symbols_of(p) for p in parts) else parts[0]


def act_as_one(symbols: Sequence[Symbol], sizes: Iterable[Size]) -> bool:
    """Whether each of `sizes` is linear in the C-order offset of `symbols`."""
    for size in sizes:
        for outer, inner in pairwise(symbols):
            step = stride(size, inner)
            if step is None or stride(size, outer) != step * extent(inner):
                return False
    return True


def collapse(size: Size, symbols: Sequence[Symbol], offset: Size) -> Size:
    """Write `size` in terms of the C-order `offset` of `symbols`."""
    if not symbols:
        return size
    if act_as_one(symbols, [size]):
        index: Sequence[Size] = [*[0] * (len(symbols) - 1), offset]
    else:
        index = unflatten(offset, tuple(map(extent, symbols)))
    return recombine(substitute(size, dict(zip(symbols, index, strict=True))))


def joined(nest: Nest, outer: Symbol, inner: Symbol) -> Nest:
    """Coalesces two loops by force. An offset that is not linear in the new index divides it."""
    merged = new_index(outer.name + inner.name, extent(outer) * extent(inner))
    rows = tuple(merged if loop == inner else loop for loop in nest.rows if loop != outer)
    return nest.mapped(lambda x: collapse(x, (outer, inner), of_atom(merged)), rows, nest.columns)


def _sizes(nest: Nest) -> list[Size]:
    return list(dict.fromkeys(size for term in nest.terms for size in term.sizes))


def _split_one(nest: Nest) -> Nest | None:
    for atom in (atom for size in _sizes(nest) for atom in opaque_atoms(size)):
        symbol, divisor = as_atom(atom.left), atom.right
        if (
            atom.operator in (Operator.QUOTIENT, Operator.REMAINDER)
            and isinstance(symbol, Symbol)
            and symbol in (*nest.rows, *nest.columns)
            and extent(symbol) % divisor == 0
        ):
            outer = new_index(symbol.name + "a", extent(symbol) // divisor)
            inner = new_index(symbol.name + "b", divisor)
            values = {symbol: of_atom(outer) * divisor + of_atom(inner)}
            return _replaced(nest, {symbol: (outer, inner)}, values)
    return None


def _merge_one(nest: Nest) -> Nest | None:
    sizes = _sizes(nest)
    for outer, inner in (*pairwise(nest.rows), *pairwise(nest.columns)):
        if act_as_one((outer, inner), sizes):
            merged = new_index(outer.name + inner.name, extent(outer) * extent(inner))
            values: dict[Symbol, Size] = {outer: 0, inner: of_atom(merged)}
            return _replaced(nest, {outer: (), inner: (merged,)}, values)
    return None


def _replaced(
    nest: Nest, loops: Mapping[Symbol, tuple[Symbol, ...]], values: Mapping[Symbol, Size]
) -> Nest:
    rows, columns = (
        tuple(new for old in group for new in loops.get(old, (old,)))
        for group in (nest.rows, nest.columns)
    )
    return nest.mapped(partial(substitute, values=values), rows, columns)
