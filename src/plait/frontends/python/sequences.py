"""Reads and writes the items of tuples, lists, ranges and dicts."""

import operator
from collections.abc import Hashable, Sequence
from functools import partial
from typing import cast

from plait.frontends.python import arithmetic, rows
from plait.frontends.python.arithmetic import as_size, compare, require
from plait.frontends.python.branching import branch
from plait.frontends.python.columns import StructOfArrays
from plait.frontends.python.joins import as_columns
from plait.frontends.python.looping import FEW, Loop, NeedsCounter
from plait.frontends.python.objects import (
    INNERMOST,
    Box,
    Items,
    Range,
    Row,
    TaggedUnion,
    VaryingKeys,
    is_list,
    is_number,
    is_static,
    new_box,
    new_list,
    put_together,
    taken_apart,
    type_of,
    walk,
    write,
)
from plait.frontends.python.prelude import containers
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract
from plait.ir.sizes import Expr, Size, bounds, maximum, symbols_of
from plait.ops.composites.tracer import Tracer, where
from plait.runtime.plan import FailureKind

COUNTER = "counter"
"""With a symbol, a key of a region's memo: the short loop that must be unrolled to know it."""

NOT_ASSIGNABLE = "list assignment index out of range"

_LONGEST_REPEATED = 16
_NAMES: dict[type, str] = {range: "range object", str: "string", list: "list"}


def content_of(trace: Trace, sequence: Abstract) -> Sequence[Abstract] | StructOfArrays:
    """The items of a list, a tuple or a string."""
    if isinstance(sequence, Row):
        return rows.content_of(trace, sequence)
    content = trace.load(sequence) if isinstance(sequence, Box) else sequence
    return content.items if isinstance(content, Items) else cast(StructOfArrays, content)


def length_of(trace: Trace, sequence: Abstract) -> Size:
    if isinstance(sequence, Range):
        return maximum(count_of(trace, sequence), 0)
    content = content_of(trace, sequence)
    return content.length if isinstance(content, StructOfArrays) else len(content)


def count_of(trace: Trace, numbers: Range) -> Size:
    """The length of a range, or some negative number if it is empty."""
    start, stop, step = numbers.items
    if step in (1, -1):
        return _calculated(trace, operator.sub, *((stop, start) if step == 1 else (start, stop)))
    excess = _calculated(trace, operator.sub, start, stop)
    return _calculated(trace, operator.sub, 0, _calculated(trace, operator.floordiv, excess, step))


def range_item(trace: Trace, numbers: Range, position: Size) -> Size:
    """An item of a range. The position must be in bounds."""
    start, stop, step = numbers.items
    size: Size = start + step * position
    if isinstance(position, int) or size == position:
        return size
    term = trace.integer(start) + trace.integer(position) * trace.integer(step)
    rises, falls = (trace.assumptions.is_known(x) for x in (step, -step))
    low, high = (start, stop - 1) if rises else (stop + 1, start)
    if not (rises or falls):
        return trace.size(term)
    size = trace.bounded(term, bounds(low)[0], bounds(high)[1])
    trace.region.facts += (size - low, high - size)
    return size


def checked(trace: Trace, index: Abstract, length: Size, message: str) -> Size:
    """Bounds-checks an index, and wraps a negative one around."""
    index = position = as_size(trace, index)
    is_negative = compare(trace, operator.lt, index, 0)
    if isinstance(is_negative, Tracer):
        term = trace.integer(index)
        position = trace.size(where(is_negative, term + trace.integer(length), term))
    elif is_negative:
        position = index + length
    tests = [
        compare(trace, operator.ge, position, 0),
        compare(trace, operator.lt, position, length),
    ]
    for test in tests if not all(isinstance(x, Tracer) for x in tests) else [operator.and_(*tests)]:
        require(trace, test, FailureKind.INDEX, message)
    return position


def item_at(trace: Trace, sequence: Abstract, position: Size) -> Abstract:
    if isinstance(sequence, Range):
        return range_item(trace, sequence, position)
    content = content_of(trace, sequence)
    if isinstance(content, StructOfArrays):
        return content.get(trace.integer(position))
    if isinstance(position, int):
        return content[position]
    if not are_plain(content):
        _ask_for(trace, position)
    elif len(content) > 2:
        return as_columns(trace, Items(None, tuple(content))).get(trace.integer(position))
    return branch(trace, trace.integer(position), [partial(lambda x: x, item) for item in content])


def get_item(trace: Trace, sequence: Abstract, index: Abstract) -> Abstract:
    if not isinstance(index, slice):
        message = f"{_NAMES.get(type_of(sequence), 'tuple')} index out of range"
        return item_at(trace, sequence, checked(trace, index, length_of(trace, sequence), message))
    if isinstance(sequence, Range):
        numbers = range(*map(trace.fixed, sequence.items))[fixed_slice(trace, index)]
        return Range(None, (numbers.start, numbers.stop, numbers.step))
    content = content_of(trace, sequence)
    if not is_list(sequence):
        return cast(Sequence[Abstract], content)[fixed_slice(trace, index)]
    if isinstance(content, StructOfArrays) or not is_static(index):
        return trace.call(containers.sliced, [sequence, index.start, index.stop, index.step])
    return new_list(trace, content[index])


def set_item(trace: Trace, box: Box | Row, index: Abstract, item: Abstract) -> None:
    content = content_of(trace, box)
    if isinstance(index, slice):
        trace.call(containers.set_slice, [box, index.start, index.stop, index.step, item])
        return
    position = checked(trace, index, length_of(trace, box), NOT_ASSIGNABLE)
    if isinstance(box, Row):
        rows.put(trace, box, position, item)
        return
    if isinstance(position, int) and not isinstance(content, StructOfArrays):
        write(trace, box, Items(None, (*content[:position], item, *content[position + 1 :])))
        return
    if not isinstance(content, StructOfArrays) and not are_plain([item, *content]):
        _ask_for(trace, position)
    write(trace, box, as_columns(trace, trace.load(box), item).put(trace.integer(position), item))


def append(trace: Trace, box: Box | Row, item: Abstract) -> None:
    # A few arrays or objects are better kept apart, each with its own shape and identity.
    loop = cast(Loop | None, trace.region.memo.get(INNERMOST))
    is_short = loop and loop.count is not None and 0 < loop.count <= FEW
    if (
        is_short
        and isinstance(box, Box)
        and isinstance(trace.load(box), Items)
        and not are_plain([item])
    ):
        raise NeedsCounter([loop])
    push(trace, box, item)


def push(trace: Trace, box: Box | Row, item: Abstract) -> None:
    if isinstance(box, Row):
        rows.append(trace, box, item)
    elif isinstance(content := content_of(trace, box), StructOfArrays):
        write(trace, box, as_columns(trace, content, item).appended(item), appends=True)
    else:
        write(trace, box, Items(None, (*content, item)), appends=True)


def drop_last(trace: Trace, box: Box | Row) -> None:
    """Removes the last item. The list must not be empty."""
    content = content_of(trace, box)
    if isinstance(box, Row):
        rows.set_length(trace, box, trace.integer(length_of(trace, box)) - 1)
    elif isinstance(content, StructOfArrays):
        write(trace, box, content.shortened())
    else:
        write(trace, box, Items(None, tuple(content[:-1])))


def clear(trace: Trace, box: Box | Row) -> None:
    if isinstance(box, Row):
        rows.set_length(trace, box, trace.integer(0))
    else:
        write(trace, box, Items(None, ()))


def repeated(trace: Trace, sequence: Abstract, times: Abstract) -> Abstract:
    content, times = content_of(trace, sequence), as_size(trace, times)
    if not is_list(sequence):
        return cast(tuple[Abstract, ...], content) * trace.fixed(times)
    if not isinstance(content, StructOfArrays):
        is_number_list = len(content) == 1 and are_plain(content)
        if isinstance(times, int) and (times <= _LONGEST_REPEATED or not is_number_list):
            return new_list(trace, tuple(content) * times)
        if is_number_list:
            return new_box(trace, list, as_columns(trace, trace.load(sequence)).repeated(times))
    return trace.call(containers.repeated, [sequence, times])


def unpacked(trace: Trace, sequence: Abstract, count: int) -> list[Abstract]:
    require_count(trace, length_of(trace, sequence), count)
    return [item_at(trace, sequence, position) for position in range(count)]


def require_count(trace: Trace, length: Size, count: int) -> None:
    """Raises Python's unpacking errors unless `length` is `count`."""
    few = f"not enough values to unpack (expected {count}, got {{}})"
    require(trace, compare(trace, operator.ge, length, count), FailureKind.VALUE, few, length)
    many = f"too many values to unpack (expected {count})"
    require(trace, compare(trace, operator.le, length, count), FailureKind.VALUE, many)


def are_plain(items: Sequence[Abstract]) -> bool:
    """Whether they are numbers, rows, or tuples of those. Those have no identity to lose."""
    parts = (part for item in items for part in walk(item))
    return all(is_number(x) or x is None or isinstance(x, tuple | TaggedUnion | Row) for x in parts)


def fixed_slice(trace: Trace, index: slice) -> slice:
    ends = (index.start, index.stop, index.step)
    return slice(*(None if x is None else trace.fixed(as_size(trace, x)) for x in ends))


def fixed_key(trace: Trace, key: Abstract, sites: frozenset[Hashable] = frozenset()) -> Hashable:
    """A key as a compile-time constant. `sites` are the container's allocation sites."""
    if isinstance(key, Expr):
        _ask_for(trace, key)
        if not trace.assumptions.is_run_time(key):
            return trace.fixed(key)
    elif isinstance(key, tuple) and (pieces := taken_apart(key)):
        return cast(Hashable, put_together(pieces[0], [fixed_key(trace, x, sites) for x in key]))
    if not is_static(key):
        raise VaryingKeys(
            "a dict or a set of the caller's takes keys from the data only if its keys are alike "
            "numbers or tuples, and so are its values. Make a new one, or index an array.",
            sites,
        )
    return cast(Hashable, key)


def _ask_for(trace: Trace, size: Size) -> None:
    """Has short loops unrolled, if that would make a size known."""
    loops = [trace.region.memo.get((COUNTER, symbol)) for symbol in symbols_of(size)]
    if loops and all(loops):
        raise NeedsCounter(loops)


def _calculated(trace: Trace, op: arithmetic.Operator, a: Size, b: Size) -> Size:
    return cast(Size, arithmetic.binary(trace, op, a, b))
