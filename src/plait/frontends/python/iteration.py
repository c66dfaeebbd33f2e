"""Lowers iteration over any iterable to a counted loop."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import cast

from plait.errors import CompileError
from plait.frontends.numpy import dialect
from plait.frontends.python import sequences
from plait.frontends.python.arithmetic import as_size, binary, compare, require
from plait.frontends.python.branching import Truth, dispatch, goes_on, proceed
from plait.frontends.python.bridge import imported, viewed
from plait.frontends.python.columns import StructOfArrays
from plait.frontends.python.context import Consumer, Context
from plait.frontends.python.looping import FEW, MAX_UNROLLED, Loop, run_loop
from plait.frontends.python.objects import (
    Box,
    DictView,
    Lazy,
    Range,
    Sentinel,
    TaggedUnion,
    VaryingKeys,
    has_known_keys,
    is_array,
    is_collection,
    is_list,
    is_static,
    new_box,
    type_name,
    type_of,
    walk,
)
from plait.frontends.python.parallel import prange
from plait.frontends.python.prelude import iterables
from plait.frontends.traced.errors import evaluated
from plait.frontends.traced.faults import SHRUNK_LIST
from plait.frontends.traced.trace import Slot, Trace
from plait.frontends.traced.values import Abstract, Scalar
from plait.ir.assumptions import Undecidable
from plait.ir.sizes import Expr, Size, bounds, minimum
from plait.ops.control import For
from plait.records import dataclass
from plait.runtime.plan import FailureKind

POSITIONAL = (zip, enumerate, reversed, map)
"""The iterators whose items can be asked for by position."""


@dataclass(frozen=True)
class _Source:
    """The items at the positions from `start` up to `stop()`, which may grow on the way."""

    stop: Callable[[], Size]
    item: Callable[[Size], Abstract]
    is_unrolled: bool = False
    start: Size = 0


def lazy(trace: Trace, maker: object, *sources: Abstract) -> Lazy:
    """An iterator. If `maker` is not one of the builtins, it feeds a `Consumer`."""
    return Lazy(maker, (new_box(trace, Lazy, False), *sources))


def for_each(context: Context, iterable: Abstract, consumer: Consumer) -> None:
    trace = context.trace
    if is_collection(iterable):
        iterable = context.call(iter, iterable)
    if is_stepped(trace, iterable):
        iterable = context.call(iterables.stepped, iterable)
    if isinstance(iterable, TaggedUnion):
        dispatch(trace, iterable, partial(for_each, context, consumer=consumer))
    elif isinstance(iterable, Lazy) and iterable.head not in POSITIONAL:
        if isinstance(trace.load(iterable.items[0]), bool | Scalar):
            iterable.head(consumer, *spent(trace, iterable))
        else:  # `next` has had its first items
            iterable.head(consumer, Lazy(iter, iterable.items))
    elif isinstance(iterable, Range):
        start, stop, step = iterable.items
        source = _Source(lambda: stop, lambda k: k, start=start)
        source = source if step == 1 else _source(context, iterable)
        _Counting(trace, source, consumer, iterable.head is prange).run()
    else:
        _Counting(trace, _source(context, iterable), consumer).run()


def known_items(context: Context, iterable: Abstract) -> list[Abstract]:
    """The items of an iterable. Raises `Undecidable` if their number depends on the data."""
    source = _source(context, iterable)
    if context.trace.assumptions.is_run_time(count := source.stop()):
        raise Undecidable(
            "the number of these items is known only as the program runs, but a tuple or a "
            "call needs it now. Keep them in a list or an array."
        )
    return [source.item(n) for n in range(context.trace.fixed(count))]


def is_stepped(trace: Trace, x: Abstract) -> bool:
    """Whether an iterator keeps a position, or has sources that do. See `stepping.py`."""
    if not isinstance(x, Lazy) or x.head not in (iter, *POSITIONAL):
        return False
    has_position = x.head is iter or not isinstance(trace.load(x.items[0]), bool | Scalar)
    return has_position or any(is_stepped(trace, source) for source in x.items[1:])


def spent(trace: Trace, iterator: Lazy) -> Sequence[Abstract]:
    box, *sources = iterator.items
    if trace.load(box) is not False:
        raise CompileError(
            "this iterator may have been used before. Make it again, or make a list."
        )
    trace.store(box, True)
    return sources


def _source(context: Context, iterable: Abstract) -> _Source:
    trace = context.trace
    if (
        isinstance(iterable, Lazy)
        and iterable.head in POSITIONAL
        and not is_stepped(trace, iterable)
    ):
        return _combined(context, iterable.head, spent(trace, iterable))
    if isinstance(iterable, Lazy | TaggedUnion) or is_collection(iterable):
        iterable = context.call(iterables.to_list, iterable)
    elif has_known_keys(iterable):
        return _of_dict(trace, iterable)
    elif is_array(iterable):
        length = dialect.length(trace, iterable)
        return _Source(lambda: length, partial(dialect.operate, trace, operator.getitem, iterable))
    elif is_static(iterable) and not isinstance(iterable, tuple):
        is_range = isinstance(iterable, range)
        iterable = imported(trace, iterable if is_range else evaluated(tuple, iterable))
    item = partial(sequences.item_at, trace, iterable)
    if isinstance(iterable, Range):
        count = sequences.count_of(trace, iterable)
        return _Source(lambda: count, item)
    if not (is_list(iterable) or isinstance(iterable, tuple)):
        raise _not_iterable(iterable)
    is_unrolled = _is_unrolled(sequences.content_of(trace, iterable))
    return _Source(partial(sequences.length_of, trace, iterable), item, is_unrolled)


def _is_unrolled(content: Sequence[Abstract] | StructOfArrays) -> bool:
    if isinstance(content, StructOfArrays):
        return False
    return len(content) <= FEW or not sequences.are_plain(content)


def dict_iterator(trace: Trace, x: Box | DictView) -> Lazy:
    """`iter` of a dict with known keys, or of its view. It notes those keys at once."""
    source = _of_dict(trace, x)
    return lazy(trace, lambda consumer, _: _Counting(trace, source, consumer).run(), x)


def _of_dict(trace: Trace, x: Box | DictView) -> _Source:
    """The loop sees values as they change. Only a hash table can tell that its keys have."""
    box = x.items[0] if isinstance(x, DictView) else x
    keys = viewed(trace, box)

    def stop() -> int:
        if viewed(trace, box) != keys:
            raise VaryingKeys("this loop changes the keys of its dict", box.sites)
        return len(keys)

    def item(position: Size) -> Abstract:
        return sequences.item_at(trace, viewed(trace, x), position)

    return _Source(stop, item, _is_unrolled(viewed(trace, x)))


def _not_iterable(value: Abstract) -> Exception:
    kind = type_of(value)
    if hasattr(kind, "__iter__") or hasattr(kind, "__getitem__"):
        return CompileError(
            f"cannot compile a loop over a {kind.__name__}. Pass a list or an array."
        )
    return TypeError(f"'{type_name(value)}' object is not iterable")


def _combined(context: Context, maker: object, arguments: Sequence[Abstract]) -> _Source:
    trace = context.trace
    if maker is zip:
        sources = [_source(context, iterable) for iterable in arguments]
        return _Source(
            lambda: reduce(minimum, (source.stop() for source in sources)) if sources else 0,
            lambda k: tuple(source.item(k) for source in sources),
            any(source.is_unrolled for source in sources),
        )
    if maker is map:
        rows = _combined(context, zip, arguments[1:])
        return replace(rows, item=lambda k: context.call(arguments[0], *rows.item(k)))
    source = _source(context, arguments[0])
    if maker is enumerate:
        first = as_size(trace, arguments[1])
        return replace(
            source, item=lambda k: (binary(trace, operator.add, first, k), source.item(k))
        )
    count = source.stop()
    backward = Range(None, (count - 1, -1, -1))

    def item(k: Size) -> Abstract:
        position = sequences.range_item(trace, backward, k)
        if (length := source.stop()) != count:  # CPython's loop ends where its list has shrunk
            is_there = compare(trace, operator.lt, position, length)
            require(trace, is_there, FailureKind.VALUE, SHRUNK_LIST)
        return source.item(position)

    def stop() -> Size:
        source.stop()  # that of a dict checks its keys
        return count

    return _Source(stop, item, source.is_unrolled)


class _Counting:
    def __init__(
        self, trace: Trace, source: _Source, consumer: Consumer, is_prange: bool = False
    ) -> None:
        self._trace, self._source, self._consumer = trace, source, consumer
        self._counter = Slot()
        count = source.stop() - source.start
        self._loop = Loop(
            self._step,
            consumer.status,
            [self._counter, *consumer.assigned],
            count if isinstance(count, int) else None,
            op=partial(For, is_prange=is_prange),
        )

    def run(self) -> None:
        trace, source, count = self._trace, self._source, self._loop.count
        trace.store(self._counter, source.start)
        go = compare(trace, operator.lt, source.start, source.stop())
        if source.is_unrolled or (count is not None and count <= self._consumer.most_unrolled):
            for _ in range(max(count or 0, 0) + MAX_UNROLLED):
                if go is not True or goes_on(trace, self._loop.status) is False:
                    break
                go = self._step()
        run_loop(trace, self._loop, go)
        trace.state.pop(self._counter, None)

    def _step(self) -> Truth:
        trace, source = self._trace, self._source
        position, stop = trace.load(self._counter), source.stop()
        if isinstance(position, Expr):
            term = trace.integer(position)
            position = trace.bounded(term, bounds(source.start)[0], bounds(stop)[1] - 1)
            trace.region.facts += (stop - position - 1, position - source.start)
            trace.equate(cast(Expr, position + 1), term + 1)
        proceed(trace, self._loop.status, partial(self._iterate, position))
        trace.store(self._counter, position + 1)
        return compare(trace, operator.lt, position + 1, source.stop())

    def _iterate(self, position: Size) -> None:
        trace, count = self._trace, self._loop.count
        is_short = count is not None and count <= MAX_UNROLLED and isinstance(position, Expr)

        def note(value: Abstract) -> None:
            for size in walk(value) if is_short else ():
                for symbol in size.symbols if isinstance(size, Expr) else ():
                    trace.region.memo.setdefault((sequences.COUNTER, symbol), self._loop)

        note(position)
        item = self._source.item(position)
        note(item)
        self._consumer.body(item)


def endless(trace: Trace) -> Slot:
    """A jump status for a consumer that never stops early."""
    trace.store(status := Box(Sentinel), Sentinel.NEXT)
    return status
