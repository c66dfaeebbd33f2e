"""Finds the fields of tuples in which each float is an object of its own.

The distances in a heap of `(distance + weight, node)` are, so ordering them needs no check for NaN.
Every tuple is seen here before it is compared, or loses its identity at a join or in a column.
"""

from collections.abc import Iterator
from numbers import Number

from plait.frontends.python.objects import TaggedUnion, scope_of
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, Scalar
from plait.ir.graph import Value


def note_tuple(trace: Trace, items: tuple[Abstract, ...]) -> None:
    known = trace.identities
    if id(items) in known.tuples:
        return
    known.tuples[id(items)] = items
    for position, item in enumerate(items):
        field = len(items), position
        for number in possible_nans(item) if field not in known.shared else ():
            value = number.term.value if isinstance(number, Scalar) else None
            if value is not None and (field, value) not in known.held and is_new(trace, value):
                known.held.add((field, value))
            else:
                known.shared.add(field)


def possible_nans(item: Abstract) -> Iterator[Abstract]:
    for x in item.options if isinstance(item, TaggedUnion) else (item,):
        if x.term.dtype.is_float if isinstance(x, Scalar) else isinstance(x, Number) and x != x:
            yield x


def is_new(trace: Trace, value: Value) -> bool:
    """Whether a float is made in this iteration, as by arithmetic or by reading an array."""
    regions = (x for x in reversed(trace.regions) if scope_of(trace, x) is scope_of(trace))
    nodes = (node for region in regions for node in reversed(region.nodes))
    return value not in trace.identities.loaded and any(value in x.outputs for x in nodes)
