"""Functions that go through items: the builtins, and those of `itertools`."""

import operator
from typing import Any

import numpy as np

NOTHING: Any = object()


def to_list(items: Any = ()) -> Any:
    return [item for item in items]  # noqa: C416


def to_dict(pairs: Any = (), /, **named: Any) -> Any:
    result = {key: value for key, value in (pairs.items() if isinstance(pairs, dict) else pairs)}  # noqa: C416
    for key, value in named.items():
        result[key] = value
    return result


def unordered(items: Any, makes_set: Any = False) -> Any:
    """The interpreter gives the keys of a set, and anything else as it is."""
    return items


def total(items: Any, /, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


def product(items: Any, /, *, start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


def any_true(items: Any, /) -> Any:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def all_true(items: Any, /) -> Any:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def extreme(beats: Any, items: Any, key: Any = None, default: Any = NOTHING) -> Any:
    best = rank = None
    for item in unordered(items) if key is None else items:
        score = item if key is None else key(item)
        if rank is None or beats(score, rank):
            best, rank = item, score
    if rank is not None:
        if best is None:  # only so that the result's type leaves that out
            raise TypeError("min() or max() of None")
        return best
    if default is NOTHING:
        return min(()) if beats is operator.lt else max(())  # it raises, in Python's words
    return default


def filtered(function: Any, items: Any) -> Any:
    return (item for item in items if (item if function is None else function(item)))


def numbered(items: Any, start: Any) -> Any:
    """`enumerate`, for items that have no positions."""
    number = start - 1
    return (((number := number + 1), item) for item in items)


def step(iterator: Any) -> Any:
    """The interpreter does this itself."""
    return first_row(iterator)


def stepping_iterator(items: Any) -> Any:
    """And this (`resuming.py`)."""
    return iter(items)


def first_row(items: Any) -> Any:
    for item in items:
        return (item,)
    return None


def stepped(iterator: Any) -> Any:
    while True:
        row = step(iterator)
        if row is None:
            return
        yield row[0]


def rows_of(iterators: Any) -> Any:
    """An item of each, or None."""
    if not iterators:
        return ()
    row = step(iterators[0])
    if row is None:
        return None
    rest = rows_of(iterators[1:])
    if rest is None:
        return None
    return (*row, *rest)


def zipped(before: Any, items: Any, after: Any) -> Any:
    """`zip`, for items that cannot be stepped, between iterators that can."""
    first = rows_of(before)
    if first is None:
        return
    for item in items:
        last = rows_of(after)
        if last is None:
            return
        yield (*first, item, *last)
        following = rows_of(before)
        if following is None:
            return
        first = following


def stepped_strictly(iterators: Any) -> Any:
    while True:
        row = step(iterators[0])
        if row is None:
            break
        yield _completed(row, iterators[1:])
    for n, iterator in enumerate(iterators[1:], 1):
        if step(iterator) is not None:
            raise ValueError(_unequal(n, "longer"))


def _completed(row: Any, rest: Any) -> Any:
    if not rest:
        return row
    more = step(rest[0])
    if more is None:
        raise ValueError(_unequal(len(row), "shorter"))
    return _completed((*row, *more), rest[1:])


def _unequal(n: Any, how: Any) -> Any:
    return f"zip() argument {n + 1} is {how} than argument" + (" 1" if n == 1 else f"s 1-{n}")


def zipped_strictly(sources: Any) -> Any:
    yield from zip(*sources)  # noqa: B905
    for n, source in enumerate(sources):
        if len(source) != len(sources[0]):
            if len(source) < len(sources[0]):
                raise ValueError(_unequal(n, "shorter"))
            if all_true(len(other) >= len(sources[0]) for other in sources):
                raise ValueError(_unequal(n, "longer"))


def applied_to_rows(function: Any, rows: Any) -> Any:
    return (function(*row) for row in rows)


def applied(function: Any, items: Any) -> Any:
    return (function(item) for item in items)


def reduced(function: Any, items: Any, start: Any = NOTHING) -> Any:
    for item in items:
        start = item if start is NOTHING else function(start, item)
    if start is NOTHING:
        raise TypeError("reduce() of empty iterable with no initial value")
    return start


def in_order(items: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    """A merge sort, which is stable."""
    values = to_list(unordered(items) if key is None else items)
    keys = values if key is None else [key(value) for value in values]
    count = len(values)
    order, spare, width = np.arange(count), np.arange(count), 1
    while width < count:
        for start in range(0, count, 2 * width):
            middle, end = min(start + width, count), min(start + 2 * width, count)
            left, right = start, middle
            for n in range(start, end):
                takes_right = left == middle
                if left < middle and right < end:
                    a, b = keys[order[left]], keys[order[right]]
                    takes_right = sorts_before(a, b) if reverse else sorts_before(b, a)
                spare[n] = order[right if takes_right else left]
                left, right = left + (not takes_right), right + takes_right
        order[:] = spare
        width *= 2
    return [values[order[n]] for n in range(count)]


def sorts_before(a: Any, b: Any) -> Any:
    """The interpreter does this itself (`equality.py`)."""
    return bool(a < b)


def matches(a: Any, b: Any) -> Any:
    """The interpreter does this itself (`equality.py`)."""
    return a is b or a == b


def contains(items: Any, value: Any) -> Any:
    return any_true(matches(item, value) for item in items)


def compared(op: Any, a: Any, b: Any) -> Any:
    if isinstance(a, list) and op in (operator.eq, operator.ne) and len(a) != len(b):
        return op is operator.ne
    for x, y in zip(a, b):  # noqa: B905
        if not matches(x, y):
            return op is operator.ne if op in (operator.eq, operator.ne) else op(x, y)
    return op(len(a), len(b))


def look_up(pairs: Any, wanted: Any) -> Any:
    for key, value in pairs:
        if key == wanted:
            return value
    raise KeyError(wanted)


# Generators


def combined(*pools: Any, repeat: Any = 1) -> Any:
    """`itertools.product`."""
    kept = tuple(pool if isinstance(pool, (range, tuple)) else to_list(pool) for pool in pools)
    return _nested(kept * repeat, ())


def _nested(pools: Any, chosen: Any) -> Any:
    if not pools:
        yield chosen
        return
    for item in pools[0]:
        yield from _nested(pools[1:], (*chosen, item))


def combinations(items: Any, r: Any) -> Any:
    return _subsets(_pool(items), (None,) * r, 0, 1, ())


def multisets(items: Any, r: Any) -> Any:
    """`itertools.combinations_with_replacement`."""
    return _subsets(_pool(items), (None,) * r, 0, 0, ())


def permutations(iterable: Any, r: Any = None) -> Any:
    pool = _pool(iterable)
    places = (None,) * (len(pool) if r is None else r)
    return (tuple(pool[n] for n in chosen) for chosen in _orders(len(pool), places, ()))


def _pool(items: Any) -> Any:
    return items if isinstance(items, range) else to_list(items)


def _orders(count: Any, places: Any, chosen: Any) -> Any:
    if not places:
        yield chosen
        return
    for n in range(count):
        if n not in chosen:
            yield from _orders(count, places[1:], (*chosen, n))


def _subsets(pool: Any, places: Any, start: Any, gap: Any, chosen: Any) -> Any:
    if not places:
        yield chosen
        return
    for n in range(start, len(pool)):
        yield from _subsets(pool, places[1:], n + gap, gap, (*chosen, pool[n]))


def chained(*iterables: Any) -> Any:
    for items in iterables:
        yield from items


def counted(start: Any = 0, step: Any = 1) -> Any:
    while True:
        yield start
        start = start + step


def accumulated(items: Any, func: Any = operator.add, *, initial: Any = None) -> Any:
    if initial is not None:
        yield initial
    for item in items:
        initial = item if initial is None else func(initial, item)
        yield initial


def pairwise(items: Any) -> Any:
    last = None
    for item in items:
        if last is not None:
            yield last[0], item
        last = (item,)


def indices(*shape: Any) -> Any:
    """`np.ndindex`."""
    lengths = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return _nested(tuple(range(length) for length in lengths), ())


def elements(arr: Any) -> Any:
    """`np.ndenumerate`."""
    array = np.asarray(arr)
    return ((index, array[index]) for index in indices(array.shape))
