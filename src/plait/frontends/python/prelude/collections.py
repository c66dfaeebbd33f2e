"""The methods of sets, deques, and dicts whose keys depend on the data."""

import operator
from collections import Counter, defaultdict, deque
from typing import Any

from plait.frontends.python.prelude.iterables import (
    NOTHING,
    all_true,
    in_order,
    to_list,
    total,
    unordered,
)

# The interpreter does these itself (`collecting.py`).


def find(table: Any, key: Any) -> Any: ...
def insert(table: Any, key: Any, value: Any) -> Any: ...
def replace_value(table: Any, position: Any, value: Any) -> Any: ...
def remove_entry(table: Any, key: Any) -> Any: ...
def used(table: Any) -> Any: ...
def key_at(table: Any, position: Any) -> Any: ...
def value_at(table: Any, position: Any) -> Any: ...
def is_alive(table: Any, position: Any) -> Any: ...
def factory(table: Any) -> Any: ...
def default_of(table: Any) -> Any: ...
def require_same_keys(table: Any, version: Any) -> Any: ...
def view(name: Any, table: Any) -> Any: ...
def viewed(view: Any) -> Any: ...
def through_set(of: Any) -> Any: ...
def size(container: Any) -> Any: ...
def version(container: Any) -> Any: ...
def clear(container: Any) -> Any: ...
def copy(container: Any) -> Any: ...
def maxlen(queue: Any) -> Any: ...
def item_at(queue: Any, position: Any) -> Any: ...
def put(queue: Any, position: Any, item: Any) -> Any: ...
def push(queue: Any, item: Any, at_start: Any) -> Any: ...
def drop(queue: Any, at_start: Any) -> Any: ...


# Dicts


def contains(table: Any, key: Any) -> Any:
    return find(table, key) >= 0


def get_item(table: Any, key: Any) -> Any:
    if (position := find(table, key)) >= 0:
        return value_at(table, position)
    if isinstance(table, Counter):
        return 0
    if factory(table) is None:
        raise KeyError(key)
    set_item(table, key, value := default_of(table))
    return value


def set_item(table: Any, key: Any, value: Any) -> None:
    if (position := find(table, key)) >= 0:
        replace_value(table, position, value)
    else:
        insert(table, key, value)


def delete_item(table: Any, key: Any) -> None:
    if find(table, key) >= 0:
        remove_entry(table, key)
    elif not isinstance(table, Counter):
        raise KeyError(key)


def get(table: Any, key: Any, default: Any = None, /) -> Any:
    position = find(table, key)
    return value_at(table, position) if position >= 0 else default


def set_default(table: Any, key: Any, default: Any = None, /) -> Any:
    if (position := find(table, key)) >= 0:
        return value_at(table, position)
    insert(table, key, default)
    return default


def pop_entry(table: Any, key: Any, default: Any = NOTHING, /) -> Any:
    if (position := find(table, key)) >= 0:
        value = value_at(table, position)
        remove_entry(table, key)
        return value
    if default is NOTHING:
        raise KeyError(key)
    return default


def update(table: Any, pairs: Any = (), /, **named: Any) -> None:
    for key, value in pairs.items() if isinstance(pairs, dict) else pairs:
        set_item(table, key, value)
    for key, value in named.items():
        set_item(table, key, value)


def _entries(table: Any, part: Any, count: Any, start: Any, is_reversed: Any = False) -> Any:
    """An iterator notes the size and the version as it is made, and a generator would not."""
    for position in range(used(table) - 1, -1, -1) if is_reversed else range(used(table)):
        if is_alive(table, position):
            _require_unchanged(table, count, start)
            if part == "keys":
                yield key_at(table, position)
            elif part == "values":
                yield value_at(table, position)
            else:
                yield key_at(table, position), value_at(table, position)
            _require_unchanged(table, count, start)
    _require_unchanged(table, count, start)


def _require_unchanged(table: Any, count: Any, start: Any) -> None:
    if size(table) != count:
        raise RuntimeError("dictionary changed size during iteration")
    require_same_keys(table, start)


def keys(table: Any) -> Any:
    return _entries(table, "keys", size(table), version(table))


def reversed_keys(table: Any) -> Any:
    return _entries(table, "keys", size(table), version(table), True)


def keys_view(table: Any) -> Any:
    return view("keys", table)


def values_view(table: Any) -> Any:
    return view("values", table)


def items_view(table: Any) -> Any:
    return view("items", table)


def through_view(of: Any) -> Any:
    part, table = viewed(of)
    return _entries(table, part, size(table), version(table))


def reversed_view(of: Any) -> Any:
    part, table = viewed(of)
    return _entries(table, part, size(table), version(table), True)


def view_size(of: Any) -> Any:
    return size(viewed(of)[1])


def view_contains(of: Any, item: Any) -> Any:
    part, table = viewed(of)
    return item in table if part == "keys" else item in through_view(of)


# Counters


def count_in(counter: Any, items: Any = None, /) -> None:
    if isinstance(items, dict) and size(counter) == 0:
        update(counter, items)
    elif isinstance(items, dict):
        for key, count in items.items():
            set_item(counter, key, count + get(counter, key, 0))
    elif items is not None:
        for key in items:
            set_item(counter, key, get(counter, key, 0) + 1)


def count_out(counter: Any, items: Any, /) -> None:
    if isinstance(items, dict):
        for key, count in items.items():
            set_item(counter, key, get(counter, key, 0) - count)
    else:
        for key in items:
            set_item(counter, key, get(counter, key, 0) - 1)


def most_common(counter: Any, n: Any = None) -> Any:
    ranked = in_order(counter.items(), key=lambda pair: pair[1], reverse=True)
    return ranked if n is None else ranked[: max(n, 0)]


def counted(counter: Any) -> Any:
    return total(counter.values())


# Sets


def add(members: Any, key: Any) -> None:
    if find(members, key) < 0:
        insert(members, key, None)


def discard(members: Any, key: Any) -> None:
    if find(members, key) >= 0:
        remove_entry(members, key)


def add_all(members: Any, *others: Any) -> None:
    for other in others:
        for key in unordered(other, True):
            add(members, key)


def remove_all(members: Any, other: Any) -> None:
    for key in to_list(unordered(other)):  # it may be the very set that shrinks
        discard(members, key)


def union(members: Any, *others: Any) -> Any:
    add_all(result := copy(members), *others)
    return result


def intersection(members: Any, other: Any) -> Any:
    """Of two keys that are equal, it has the one that CPython's would."""
    if isinstance(other, set) and len(other) > len(members):
        return {key for key in unordered(members, True) if key in other}
    return {key for key in unordered(other, True) if key in members}


def difference(members: Any, other: Any) -> Any:
    lacking = other if isinstance(other, set) else set(other)
    return {key for key in unordered(members, True) if key not in lacking}


def is_subset(members: Any, other: Any) -> Any:
    whole = other if isinstance(other, set) else set(other)
    return all_true(key in whole for key in unordered(members))


def is_superset(members: Any, other: Any) -> Any:
    return all_true(key in members for key in unordered(other))


def is_disjoint(members: Any, other: Any) -> Any:
    return all_true(key not in members for key in unordered(other))


def is_same_set(members: Any, other: Any) -> Any:
    return len(members) == len(other) and is_subset(members, other)


def add_in_place(members: Any, other: Any) -> Any:
    add_all(members, other)
    return members


def subtract_in_place(members: Any, other: Any) -> Any:
    remove_all(members, other)
    return members


def intersect_in_place(members: Any, other: Any) -> Any:
    common = intersection(members, other)
    clear(members)
    return add_in_place(members, common)


def symmetric_difference(members: Any, other: Any) -> Any:
    others = other if isinstance(other, set) else set(other)
    return add_in_place(difference(members, others), difference(others, members))


# Deques


def check_maxlen(length: Any) -> None:
    if length < 0:
        raise ValueError("maxlen must be non-negative")


def _append(queue: Any, item: Any, at_start: Any) -> None:
    push(queue, item, at_start)
    if maxlen(queue) is not None and size(queue) > maxlen(queue):
        drop(queue, not at_start)


def append(queue: Any, item: Any, /) -> None:
    _append(queue, item, False)


def append_left(queue: Any, item: Any, /) -> None:
    _append(queue, item, True)


def _pop(queue: Any, at_start: Any) -> Any:
    if size(queue) > 0:
        item = item_at(queue, 0 if at_start else size(queue) - 1)
        drop(queue, at_start)
        return item
    raise IndexError("pop from an empty deque")


def pop(queue: Any) -> Any:
    return _pop(queue, False)


def pop_left(queue: Any) -> Any:
    return _pop(queue, True)


def extend(queue: Any, items: Any, /) -> None:
    for item in to_list(items) if items is queue else items:
        _append(queue, item, False)


def extend_left(queue: Any, items: Any, /) -> None:
    for item in to_list(items) if items is queue else items:
        _append(queue, item, True)


def rotate(queue: Any, n: Any = 1, /) -> None:
    if size(queue) > 1:
        steps = operator.index(n) % size(queue)
        if steps <= size(queue) // 2:
            for _ in range(steps):
                push(queue, _pop(queue, False), True)
        else:
            for _ in range(size(queue) - steps):
                push(queue, _pop(queue, True), False)


def get_at(queue: Any, index: Any) -> Any:
    position = operator.index(index)
    if size(queue) > 0 and -size(queue) <= position < size(queue):
        return item_at(queue, position + size(queue) if position < 0 else position)
    raise IndexError("deque index out of range")


def set_at(queue: Any, index: Any, item: Any) -> None:
    position = operator.index(index)
    if not (size(queue) > 0 and -size(queue) <= position < size(queue)):
        raise IndexError("deque index out of range")
    put(queue, position + size(queue) if position < 0 else position, item)


def _queued(queue: Any, count: Any, start: Any) -> Any:
    for position in range(count):
        if version(queue) != start:
            break
        yield item_at(queue, position)
    if version(queue) != start:
        raise RuntimeError("deque mutated during iteration")


def queued(queue: Any) -> Any:
    return _queued(queue, size(queue), version(queue))


def _queued_backward(queue: Any, count: Any, start: Any) -> Any:
    """Unlike the forward iterator, CPython's does not check after the last item."""
    for position in range(count - 1, -1, -1):
        if version(queue) != start:
            raise RuntimeError("deque mutated during iteration")
        yield item_at(queue, position)


def reversed_queue(queue: Any) -> Any:
    return _queued_backward(queue, size(queue), version(queue))


_OF_DICTS = {
    "__len__": size,
    "__contains__": contains,
    "__getitem__": get_item,
    "__setitem__": set_item,
    "__delitem__": delete_item,
    "__iter__": keys,
    "__reversed__": reversed_keys,
    "get": get,
    "setdefault": set_default,
    "pop": pop_entry,
    "update": update,
    "keys": keys_view,
    "values": values_view,
    "items": items_view,
    "clear": clear,
    "copy": copy,
}
_OF_PAIRS_OF_SETS = {
    "__or__": union,
    "__and__": intersection,
    "__sub__": difference,
    "__le__": is_subset,
    "__ge__": is_superset,
    "__eq__": is_same_set,
    "__xor__": symmetric_difference,
    "__ior__": add_in_place,
    "__iand__": intersect_in_place,
    "__isub__": subtract_in_place,
}
_METHODS: dict[type, dict[str, Any]] = {
    dict: _OF_DICTS,
    defaultdict: _OF_DICTS,
    Counter: _OF_DICTS
    | {"update": count_in, "subtract": count_out, "most_common": most_common, "total": counted},
    set: {
        "__len__": size,
        "__contains__": contains,
        "__iter__": through_set,
        "add": add,
        "discard": discard,
        "remove": delete_item,
        "update": add_all,
        "union": union,
        "intersection": intersection,
        "difference": difference,
        "difference_update": remove_all,
        "symmetric_difference": symmetric_difference,
        "issubset": is_subset,
        "issuperset": is_superset,
        "isdisjoint": is_disjoint,
        "clear": clear,
        "copy": copy,
    },
    frozenset: {"__len__": size, "__contains__": contains, "__iter__": through_set},
    deque: {
        "__len__": size,
        "__getitem__": get_at,
        "__setitem__": set_at,
        "__iter__": queued,
        "__reversed__": reversed_queue,
        "append": append,
        "appendleft": append_left,
        "pop": pop,
        "popleft": pop_left,
        "extend": extend,
        "extendleft": extend_left,
        "rotate": rotate,
        "clear": clear,
        "copy": copy,
    },
    type({}.keys()): {
        "__len__": view_size,
        "__contains__": view_contains,
        "__iter__": through_view,
        "__reversed__": reversed_view,
    },
}


def method_of(kind: type, name: str, other: type | None = None) -> Any:
    """The compiler calls this one. `other` is the type of an operator's right operand."""
    if kind is other is set:
        return _OF_PAIRS_OF_SETS.get(name)
    return _METHODS[kind].get(name)
