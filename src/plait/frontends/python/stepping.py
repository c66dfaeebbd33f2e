"""External iteration, an item at a time: for `next`, and for iterators that are interleaved.

A loop normally drives its iterator, which then keeps no state. One that is stepped keeps its
position in its box. A generator function's body is the loop, unless `resuming.py` rewrites it.
"""

import operator
from collections.abc import Sequence
from typing import cast

from plait.errors import CompileError
from plait.frontends.python import arithmetic, operators
from plait.frontends.python.attributes import collection_method
from plait.frontends.python.branching import choose, dispatch
from plait.frontends.python.context import Context
from plait.frontends.python.iteration import POSITIONAL, dict_iterator, lazy
from plait.frontends.python.objects import (
    Box,
    Closure,
    Generating,
    GuardedObject,
    Lazy,
    Range,
    TaggedUnion,
    has_known_keys,
    is_array,
    is_collection,
    is_list,
    is_static,
    new_box,
    type_name,
)
from plait.frontends.python.prelude import iterables
from plait.frontends.python.promotion import blended
from plait.frontends.traced.faults import Fault
from plait.frontends.traced.values import Abstract
from plait.ir.sizes import LARGEST, Expr, Size
from plait.runtime.failures import raising

_USED = "this iterator may have been used before. Make it again, or make a list."


def iterator_of(context: Context, x: Abstract) -> Abstract:
    """`iter(x)`."""
    if isinstance(x, TaggedUnion):
        return dispatch(context.trace, x, lambda option: iterator_of(context, option))
    if isinstance(x, Lazy):
        return started(context, x) if can_step(x) and x.head is not iter else x
    if is_collection(x):
        return context.call(collection_method(x, "__iter__"))
    if has_known_keys(x):
        return dict_iterator(context.trace, x)
    if is_static(x) and not is_array(x) and type(x) is not range:
        x = context.call(tuple, x)
    if not _is_sequence(x):
        raise CompileError(f"cannot compile `iter` of a {type_name(x)}. Pass a list or an array.")
    operators.length(context, x)  # an array with no axes has no iterator
    return started(context, x)


def started(context: Context, source: Abstract) -> Lazy:
    return Lazy(iter, (new_box(context.trace, Lazy, 0), source))


def following(context: Context, iterator: Abstract, *default: Abstract) -> Abstract:
    """`next`."""
    if isinstance(iterator, TaggedUnion):
        return dispatch(context.trace, iterator, lambda x: following(context, x, *default))
    if isinstance(iterator, Box | GuardedObject) and hasattr(iterator.type, "__next__"):
        raise CompileError(f"cannot compile `next` of a {type_name(iterator)}")
    if not isinstance(iterator, Lazy):
        raise TypeError(f"'{type_name(iterator)}' object is not an iterator")

    def item(row: tuple[Abstract] | None) -> Abstract:
        if not (row or default):
            context.trace.fail(Fault(*raising(StopIteration, ""), (), exception=StopIteration()))
        return (row or default)[0]

    return operators.for_each_type(context, item, step(context, iterator))


def can_step(x: Abstract) -> bool:
    if not isinstance(x, Lazy):
        return _is_sequence(x)
    if _is_resumed(x):
        return True
    sources = _sources(x)
    if x.head is reversed:
        return _is_sequence(sources[0]) and not is_list(sources[0])  # a list may shrink meanwhile
    is_simple = isinstance(x.head, Generating) and x.head.has_one_loop
    return (is_simple or x.head in (iter, *POSITIONAL)) and all(map(can_step, sources))


def step(context: Context, iterator: Lazy) -> Abstract:
    """The next item in a tuple of its own, or None."""
    trace, (box, *_) = context.trace, iterator.items
    if _is_resumed(iterator):
        return context.call(iterator.items[1])
    if not can_step(iterator):  # it is then left to a loop, which can have it only once
        return context.call(iterables.first_row, iterator)
    sources = _sources(iterator)
    if isinstance(iterator.head, Generating):
        return context.call(
            iterables.first_row, lazy(trace, iterator.head, Lazy(iter, (box, *sources)))
        )
    position = _position(context, box)

    def taken(items: tuple[Abstract, ...]) -> Abstract:
        if len(items) == len(sources):
            if iterator.head is enumerate or not all(isinstance(x, Lazy) for x in sources):
                trace.store(
                    box,
                    trace.size(trace.integer(position) + 1, 1)
                    if isinstance(position, Expr)
                    else position + 1,
                )
            return (_item(context, iterator, position, items),)
        if isinstance(source := sources[len(items)], Lazy):
            row = step(context, source)
            return operators.for_each_type(context, lambda x: x and taken((*items, *x)), row)
        length = operators.length(context, source)

        def present() -> Abstract:
            place = length - 1 - position if iterator.head is reversed else position
            return taken((*items, operators.get_item(context, source, place)))

        def ended() -> None:
            if is_list(source):  # it stays so even if the list grows
                trace.store(box, LARGEST)

        has_more = arithmetic.compare(trace, operator.lt, position, length)
        return choose(trace, has_more, present, ended)

    return taken(()) if sources else None


def _item(
    context: Context, iterator: Lazy, position: Size, items: tuple[Abstract, ...]
) -> Abstract:
    if iterator.head is map:
        return context.call(iterator.items[1], *items)
    if iterator.head is enumerate:
        start = arithmetic.as_size(context.trace, iterator.items[2])
        return arithmetic.binary(context.trace, operator.add, start, position), items[0]
    return items if iterator.head is zip else items[0]


def _position(context: Context, box: Box) -> Size:
    """The box holds False at first, and True once a loop has had the iterator."""
    content = context.trace.load(box)
    options = content.options if isinstance(content, TaggedUnion) else (content,)
    if not all(x is False or type(x) in (int, Expr) for x in options):
        raise CompileError(_USED)
    if isinstance(content, TaggedUnion):
        content = blended(context.trace, content)
    return 0 if content is False else cast(Size, content)


def _sources(iterator: Lazy) -> Sequence[Abstract]:
    _, *arguments = iterator.items
    return (
        arguments[1:]
        if iterator.head is map
        else arguments[:1]
        if iterator.head is enumerate
        else arguments
    )


def _is_resumed(iterator: Lazy) -> bool:
    return iterator.head is iter and isinstance(iterator.items[1], Closure)


def _is_sequence(x: Abstract) -> bool:
    return is_array(x) or is_list(x) or isinstance(x, tuple | Range | range)
