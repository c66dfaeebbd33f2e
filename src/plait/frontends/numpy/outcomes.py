"""The observed result types of host calls, for which the code after them is compiled.

An **outline** is a result less its numbers: its containers, and the type, dtype and rank of each
leaf. Every call's result is checked against the outlines that its code was compiled for.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from plait.frontends.calls.memory_order import Order, common_order, weights_of
from plait.frontends.numpy import generators
from plait.ir.types import Array

Outline: TypeAlias = tuple[Any, ...]
"""One of `(type, dtype, ndim)`, `(type, outlines)` for a container, `(ARGUMENT, position)`, and
`(type,)` for None or for what compiled code cannot hold."""

ARGUMENT = "argument"
_NUMBERS = (bool, int, float, complex)


class ObservedResult(NamedTuple):
    """The types and shapes that one real host call returned, and what it wrote to."""

    outline: Outline
    detail: Hashable  # the lengths and the constants of the arguments
    shapes: tuple[tuple[int, ...], ...]  # of each leaf
    orders: tuple[Order, ...]
    written: frozenset[int]  # the positions of the arrays that it changed
    gives_views: bool


Outcomes: TypeAlias = dict[Hashable, list[ObservedResult]]
"""By a function and the types of its arguments."""


def outline_of(result: Any, given: Sequence[Any], leaves: list[Array]) -> Outline:
    """Adds the result's arrays and numbers to `leaves`. `given` are the call's run-time values."""
    kind = type(result)
    if kind is np.ndarray:
        for position, argument in enumerate(given):
            if argument is result:
                return ARGUMENT, position
        leaves.append(result)
        return kind, result.dtype, result.ndim
    if kind in _NUMBERS or isinstance(result, np.generic):
        leaves.append(leaf := np.asarray(result))
        return (kind,) if kind is int and leaf.dtype != np.int64 else (kind, leaf.dtype, 0)
    if kind in generators.GENERATORS:
        leaves.append(leaf := generators.packed(result))
        return kind, leaf.dtype, 1
    is_record = isinstance(result, tuple) and hasattr(kind, "_fields")
    if kind in (tuple, list) or (is_record and not getattr(result, "__dict__", None)):
        return kind, tuple(outline_of(item, given, leaves) for item in result)
    return (kind,)


def outcome_of(
    result: Any, given: Sequence[Any], detail: Hashable, written: frozenset[int]
) -> ObservedResult:
    leaves: list[Array] = []
    outline = outline_of(result, given, leaves)
    arrays = [x for x in given if type(x) is np.ndarray]
    return ObservedResult(
        outline,
        detail,
        tuple(leaf.shape for leaf in leaves),
        tuple(common_order([weights_of(leaf)], leaf.ndim) for leaf in leaves),
        written,
        any(np.may_share_memory(leaf, x) for leaf in leaves for x in arrays),
    )


def leaves_of(outline: Outline) -> list[Outline]:
    if len(outline) == 2 and outline[0] is not ARGUMENT:
        return [leaf for item in outline[1] for leaf in leaves_of(item)]
    return [outline] if len(outline) == 3 else []


def described(outline: Outline) -> str:
    kind, *rest = outline
    if kind is ARGUMENT:
        return "its argument"
    if len(rest) == 1:
        return f"({', '.join(map(described, rest[0]))})"
    return f"{rest[0]} with {rest[1]} axes" if kind is np.ndarray else str(kind.__name__)
