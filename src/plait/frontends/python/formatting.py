"""A string is formatted only when it is shown or returned, so it keeps copies of its values."""

from collections.abc import Iterable

from plait.errors import CompileError
from plait.frontends.python.columns import StructOfArrays
from plait.frontends.python.context import Context
from plait.frontends.python.objects import (
    Box,
    Fields,
    Items,
    Row,
    is_array,
    is_collection,
    is_static,
    new_box,
    new_list,
    walk,
)
from plait.frontends.python.prelude import collections, iterables
from plait.frontends.traced.values import Abstract, Method


def as_now(context: Context, value: Abstract, within: tuple[Box, ...] = ()) -> Abstract:
    """A value that later changes leave as it is. `within` are the containers around it."""
    trace = context.trace

    def copies(items: Iterable[Abstract], *outer: Box) -> tuple[Abstract, ...]:
        return tuple(as_now(context, x, (*within, *outer)) for x in items)

    if is_static(value) or any(value is x for x in within):
        return value
    if isinstance(value, tuple):
        return tuple.__new__(type(value), copies(value))
    if is_array(value):
        return context.call(Method(value, "copy"))
    if isinstance(value, Row):
        return context.call(iterables.to_list, value)
    if not isinstance(value, Box) or value.type is frozenset:
        return value
    content = trace.load(value)
    lists = content if is_collection(value) else (content,)
    samples = (x for y in lists if isinstance(y, StructOfArrays) for x, _ in y.layout.samples)
    if any(isinstance(x, Row) for x in walk(tuple(samples))):
        raise CompileError("cannot format these nested lists. Format the inner ones one by one.")
    if is_collection(value):
        return context.call(collections.copy, value)
    match content:
        case Items(items=items):
            return new_list(trace, copies(items, value))
        case Fields(keys, items):
            return new_box(trace, value.type, Fields(keys, copies(items, value)))
        case StructOfArrays():
            return new_box(trace, list, content)
    return value
