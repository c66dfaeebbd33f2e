"""The methods of lists and dicts, and the functions of `bisect`, `copy` and `heapq`."""

import operator
from collections import deque
from typing import Any

import numpy as np

from plait.frontends.python.prelude.iterables import (
    NOTHING,
    in_order,
    matches,
    to_dict,
    to_list,
    total,
)


def drop_last(items: Any) -> None:
    """The interpreter does this itself."""
    del items[-1]


def push(items: Any, item: Any) -> None:
    """And this. Unlike `append`, it never asks for a loop to be unrolled."""
    items.append(item)


def extend(items: Any, more: Any) -> None:
    if isinstance(more, list):  # it may be the very list that grows
        for _, item in zip(range(len(more)), more):  # noqa: B905
            push(items, item)
    else:
        for item in more:
            push(items, item)


def differ(a: Any, b: Any) -> Any:
    """The `__ne__` of a class that defines only `__eq__`."""
    return not a == b  # noqa: SIM201


def equal_records(names: Any, a: Any, b: Any) -> Any:
    if type(a) is not type(b):
        return False if isinstance(b, (int, float, str, tuple, list, type(None))) else b.__eq__(a)
    return tuple(getattr(a, name) for name in names) == tuple(getattr(b, name) for name in names)


def concatenated(a: Any, b: Any) -> Any:
    return [*a, *b]


def repeated(items: Any, times: Any) -> Any:
    return [item for _ in range(times) for item in items]


def repeat_in_place(items: Any, times: Any) -> None:
    refill(items, items * times)


def span(count: Any, start: Any, stop: Any, step: Any) -> Any:
    """The positions that a slice picks."""
    step = 1 if step is None else int(step)
    if step == 0:
        raise ValueError("slice step cannot be zero")
    low, high = (0, count) if step > 0 else (-1, count - 1)

    def clamped(end: Any) -> Any:
        return max(end + count, low) if end < 0 else min(end, high)

    first = (low if step > 0 else high) if start is None else clamped(int(start))
    return range(first, (high if step > 0 else low) if stop is None else clamped(int(stop)), step)


def sliced(items: Any, start: Any, stop: Any, step: Any) -> Any:
    return [items[n] for n in span(len(items), start, stop, step)]


def set_slice(items: Any, start: Any, stop: Any, step: Any, source: Any) -> None:
    places, new = span(len(items), start, stop, step), to_list(source)
    if places.step == 1:
        refill(items, [*items[: places.start], *new, *items[max(places.start, places.stop) :]])
        return
    if len(places) != len(new):
        raise ValueError(
            f"attempt to assign sequence of size {len(new)} to extended slice of size {len(places)}"
        )
    for n, item in zip(places, new):  # noqa: B905
        items[n] = item


def refill(items: Any, source: Any) -> None:
    items.clear()
    extend(items, source)


def pop(items: Any, index: Any = -1) -> Any:
    if (count := len(items)) == 0:
        raise IndexError("pop from empty list")
    if not -count <= index < count:
        raise IndexError("pop index out of range")
    item = items[index]
    for n in range(index + count if index < 0 else index, count - 1):
        items[n] = items[n + 1]
    drop_last(items)
    return item


def insert(items: Any, index: Any, item: Any) -> None:
    count, place = len(items), operator.index(index)
    place = max(place + count, 0) if place < 0 else min(place, count)
    if isinstance(item, (int, float, np.number)):
        push(items, item)
        for n in range(count, place, -1):
            items[n] = items[n - 1]
        items[place] = item
    else:
        items[place:place] = (item,)


def remove(items: Any, value: Any) -> None:
    for n, item in enumerate(items):
        if matches(item, value):
            pop(items, n)
            return
    raise ValueError("list.remove(x): x not in list")


def index(items: Any, value: Any) -> Any:
    for n, item in enumerate(items):
        if matches(item, value):
            return n
    if isinstance(items, list):
        raise ValueError(f"{value!r} is not in list")
    raise ValueError("tuple.index(x): x not in tuple")


def count(items: Any, value: Any) -> Any:
    return total(1 for item in items if matches(item, value))


def reverse(items: Any) -> None:
    refill(items, items[::-1])


def sort(items: Any, *, key: Any = None, reverse: Any = False) -> None:
    refill(items, in_order(items, key=key, reverse=reverse))


def arrays(items: Any) -> Any:
    return [np.array(item) for item in items]


def count_misfits(items: Any, axes: Any) -> Any:
    """How often an array differs from the first in its size along one of these axes."""
    first, count = items[0].shape, 0
    for item in items:
        for axis in axes:
            count += item.shape[axis] != first[axis]
    return count


# Dicts


def get(entries: Any, key: Any, default: Any = None) -> Any:
    return entries[key] if key in entries else default  # noqa: SIM401


def set_default(entries: Any, key: Any, default: Any = None) -> Any:
    if key not in entries:
        entries[key] = default
    return entries[key]


def pop_entry(entries: Any, key: Any, default: Any = NOTHING) -> Any:
    if default is not NOTHING and key not in entries:
        return default
    value = entries[key]
    del entries[key]
    return value


def update(entries: Any, pairs: Any = (), /, **named: Any) -> None:
    for key, value in to_dict(pairs, **named).items():
        entries[key] = value


# Copies


def shallow_copy(x: Any) -> Any:
    return x.copy() if isinstance(x, (np.ndarray, list, dict, set, deque)) else unchanging(x)


def deep_copy(x: Any) -> Any:
    if isinstance(x, list):
        return [unchanging(item) for item in x]
    if type(x) is dict:
        return {key: unchanging(item) for key, item in x.items()}
    return x.copy() if isinstance(x, np.ndarray) else unchanging(x)


def unchanging(x: Any) -> Any:
    """The interpreter refuses a value with a mutable part."""
    return x


# Sorted sequences


def bisect_left(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> Any:
    return _first(lambda item: not (item if key is None else key(item)) < x, a, lo, hi)


def bisect_right(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> Any:
    return _first(lambda item: x < (item if key is None else key(item)), a, lo, hi)


def _first(is_past: Any, items: Any, low: Any, high: Any) -> Any:
    if low < 0:
        raise ValueError("lo must be non-negative")
    low, high = int(low), len(items) if high is None or high == -1 else int(high)
    while low < high:
        middle = (low + high) // 2
        if is_past(items[middle]):
            high = middle
        else:
            low = middle + 1
    return low


def insort_left(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> None:
    a.insert(bisect_left(a, x if key is None else key(x), lo, hi, key=key), x)


def insort_right(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> None:
    a.insert(bisect_right(a, x if key is None else key(x), lo, hi, key=key), x)


# Heaps


def heap_push(heap: Any, item: Any) -> None:
    push(heap, item)
    _rise(heap, len(heap) - 1, 0)


def heap_pop(heap: Any) -> Any:
    if not heap:
        raise IndexError("index out of range")
    least, last = heap[0], heap[-1]
    heap[0] = last
    drop_last(heap)
    if heap:
        _settle(heap, 0)
    return least


def heap_replace(heap: Any, item: Any) -> Any:
    if not heap:
        raise IndexError("index out of range")
    least, heap[0] = heap[0], item
    _settle(heap, 0)
    return least


def heap_push_pop(heap: Any, item: Any) -> Any:
    return heap_replace(heap, item) if heap and heap[0] < item else item


def smallest(n: Any, iterable: Any, key: Any = None) -> Any:
    return in_order(iterable, key=key)[:n] if n > 0 else []


def largest(n: Any, iterable: Any, key: Any = None) -> Any:
    return in_order(iterable, key=key, reverse=True)[:n] if n > 0 else []


def heapify(heap: Any) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        _settle(heap, top)


def _rise(heap: Any, place: Any, top: Any) -> None:
    item = heap[place]
    while place > top and item < heap[(place - 1) // 2]:
        heap[place], place = heap[(place - 1) // 2], (place - 1) // 2
    heap[place] = item


def _settle(heap: Any, top: Any) -> None:
    """Down to a leaf and up again, so that items end where `heapq` would leave them."""
    item, place = heap[top], top
    while (child := 2 * place + 1) < len(heap):
        if child + 1 < len(heap) and not heap[child] < heap[child + 1]:
            child += 1
        heap[place], place = heap[child], child
    heap[place] = item
    _rise(heap, place, top)
