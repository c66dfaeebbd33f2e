"""Escape analysis for floats: finds those that no container can hold, as objects of CPython's."""

import operator
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from plait.frontends.python.abstract_types import PathState
from plait.frontends.python.context import Context
from plait.frontends.python.objects import walk
from plait.frontends.python.unique_fields import is_new, note_tuple, possible_nans
from plait.frontends.traced.values import Abstract, Scalar


@contextmanager
def searching(context: Context, items: Abstract, wanted: Abstract) -> Iterator[None]:
    """Within it, `Context.unshared` has the parts of `wanted` that cannot be among the items."""
    trace, unshared = context.trace, set()
    parts = (x for x in walk(wanted) if isinstance(x, Scalar) and x.term.dtype.is_float)
    if found := [x for x in parts if x.term.value not in trace.identities.stored]:
        side = PathState(trace, trace.state)
        contents = (items, *(side[box] for box in side.boxes_in(items)))
        held = {x.term.value for x in walk(contents) if isinstance(x, Scalar)}
        unshared = {x for x in found if x.term.value not in held and is_new(trace, x.term.value)}
    with _with_unshared(context, unshared):
        yield


@contextmanager
def ordering(context: Context, op: object, a: Abstract, b: Abstract) -> Iterator[None]:
    """Within it, `Context.unshared` has the floats in the unique fields of two tuples.

    They can be one object only if the tuples are, and then `<` and `>` are false either way. If a
    field turns out not to be unique, the function is traced again.
    """
    known, unshared = context.trace.identities, set()
    are_tuples = isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b)
    if are_tuples and op in (operator.lt, operator.gt):
        note_tuple(context.trace, a)
        note_tuple(context.trace, b)
        uses = Counter(x for x in walk((a, b)) if isinstance(x, Scalar))
        for position, item in enumerate(a):
            found = {x for x in possible_nans(item) if isinstance(x, Scalar) and uses[x] == 1}
            if found and (field := (len(a), position)) not in known.shared:
                known.assumed.add(field)
                unshared |= found
    outer = context.is_ordering
    context.is_ordering |= op not in (operator.eq, operator.ne)
    try:
        with _with_unshared(context, unshared):
            yield
    finally:
        context.is_ordering = outer


@contextmanager
def _with_unshared(context: Context, floats: set[Scalar]) -> Iterator[None]:
    outer = context.unshared
    context.unshared |= floats
    try:
        yield
    finally:
        context.unshared = outer
