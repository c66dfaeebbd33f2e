"""Write-back: applies a finished call's changes to the caller's lists and dicts.

Only the difference between the content before and after is applied, so what another thread has
changed meanwhile stays.
"""

from typing import Any

import numpy as np


def change_list(target: list[Any], contents: tuple[list[Any], list[Any]]) -> None:
    before, after = contents
    for position, (old, new) in enumerate(zip(before, after, strict=False)):
        if not _is_same(old, new) and position < len(target):
            target[position] = new
    del target[len(after) : len(before)]
    target.extend(after[len(before) :])


def change_dict(target: dict[Any, Any], contents: tuple[dict[Any, Any], dict[Any, Any]]) -> None:
    before, after = contents
    # A key that was deleted and set again has moved to the end, and 2 may have become 2.0.
    kept, remaining = set(), iter(before)
    for key in after:
        if not any(_is_same(old, key) for old in remaining):
            break
        kept.add(key)
    for key in before.keys() - kept:
        target.pop(key, None)
    target.update({k: x for k, x in after.items() if k not in kept or not _is_same(before[k], x)})


def _is_same(old: Any, new: Any) -> bool:
    """Numbers come back from compiled code as new objects."""
    if old is new or type(old) is not type(new):
        return old is new
    if isinstance(old, int | float | np.integer | np.floating | np.bool_):
        return bool(old == new and (old or str(old) == str(new)))  # 0.0 is not -0.0
    return type(old) is tuple and len(old) == len(new) and all(map(_is_same, old, new))
