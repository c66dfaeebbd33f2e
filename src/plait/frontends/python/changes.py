"""Write-back: applies a finished call's changes to the caller's containers.

Only the difference between the content before and after is applied, so what another thread has
changed meanwhile stays.
"""

from itertools import islice
from typing import Any, TypeAlias

from plait.runtime._core import differences, is_same, store_differences

_Entries: TypeAlias = tuple[list[Any], list[Any]]  # keys and values
_Pool: TypeAlias = tuple[list[int], list[int], list[Any]]  # starts, lengths and items


def change_list(target: list[Any], contents: tuple[list[Any], list[Any]]) -> None:
    before, after = contents
    store_differences(target, before, after)
    del target[len(after) : len(before)]
    target.extend(after[len(before) :])


def change_rows(targets: list[list[Any]], contents: tuple[_Pool, _Pool]) -> None:
    (starts, lengths, before), (new_starts, new_lengths, after) = contents
    for target, *spans in zip(targets, starts, lengths, new_starts, new_lengths, strict=True):
        start, length, new_start, new_length = spans
        old, new = before[start : start + length], after[new_start : new_start + new_length]
        if length == new_length:
            store_differences(target, old, new)
        else:
            change_list(target, (old, new))


def change_dict(target: dict[Any, Any], contents: tuple[dict[Any, Any], dict[Any, Any]]) -> None:
    before, after = ((list(x), list(x.values())) for x in contents)
    change_table(target, (before, after))


def change_table(target: dict[Any, Any] | set[Any], contents: tuple[_Entries, _Entries]) -> None:
    """A set only ever gains keys."""
    (old_keys, old_values), (keys, values) = contents
    if isinstance(target, set):
        target.update(keys[len(old_keys) :])
        return
    if len(keys) < len(old_keys) or differences(old_keys, keys):
        # A key that was deleted and set again has moved to the end, and 2 may have become 2.0.
        kept: list[Any] = []
        for key, value in zip(old_keys, old_values, strict=True):
            if len(kept) < len(keys) and is_same(key, keys[len(kept)]):
                kept.append(value)
            else:
                target.pop(key, None)
        old_values = kept
    changed = differences(old_values, values)
    dict.update(
        target, zip(map(keys.__getitem__, changed), map(values.__getitem__, changed), strict=True)
    )
    dict.update(target, islice(zip(keys, values, strict=True), len(old_values), None))
