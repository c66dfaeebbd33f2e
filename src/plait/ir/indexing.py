"""Index arithmetic: converts between multi-dimensional indices and C-order offsets."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TypeAlias

from plait.ir.sizes import (
    Opaque,
    Operator,
    Size,
    opaque_atoms,
    product,
    split_by,
    terms_of,
    total,
)
from plait.ir.types import Shape

Index: TypeAlias = tuple[Size, ...]


def flatten(index: Sequence[Size], shape: Shape) -> Size:
    terms = []
    stride: Size = 1
    for position, size in zip(reversed(index), reversed(shape), strict=True):
        terms.append(position * stride)
        stride = stride * size
    return recombine(total(terms))


def unflatten(offset: Size, shape: Shape) -> Index:
    """The index of `offset`, which must be in range."""
    index: list[Size] = []
    for axis in reversed(range(len(shape))):
        if shape[axis] == 1:
            index.append(0)
        elif product(shape[:axis]) == 1:
            index.append(offset)
        else:
            index.append(offset % shape[axis])
            offset = offset // shape[axis]
    return tuple(reversed(index))


def recombine(size: Size) -> Size:
    """Undo divisions whose parts are all present: `n * (x // n) + x % n` is `x`."""
    for atom in [a for monomial, _ in terms_of(size) for a in monomial if isinstance(a, Opaque)]:
        if atom.operator is Operator.REMAINDER and (parts := split_by(size, atom)):
            expanded = parts[0] * (atom.left - atom.right * (atom.left // atom.right)) + parts[1]
            if len(set(opaque_atoms(expanded))) < len(set(opaque_atoms(size))):
                return recombine(expanded)
    return size


@lru_cache(maxsize=1 << 12)
def reshape_groups(old: Shape, new: Shape) -> tuple[tuple[slice, slice], ...]:
    """Cut both shapes into as many runs of axes as possible, with equal products in each pair."""
    groups = []
    i = j = 0
    while i < len(old) or j < len(new):
        ends = (
            (a, b)
            for a in range(i, len(old) + 1)
            for b in range(j, len(new) + 1)
            if (a, b) != (i, j) and product(old[i:a]) == product(new[j:b]) != 0
        )
        a, b = next(ends, (len(old), len(new)))
        groups.append((slice(i, a), slice(j, b)))
        i, j = a, b
    return tuple(groups)
