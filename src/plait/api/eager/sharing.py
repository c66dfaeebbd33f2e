"""Escape tracking: the memory that the user can reach directly, and change under a queued op."""

from typing import Any
from weakref import WeakValueDictionary

import numpy as np

_shared: WeakValueDictionary[int, Any] = WeakValueDictionary()


def share(data: object) -> None:
    if isinstance(data, np.ndarray):
        owner = owner_of(data)
        _shared[id(owner)] = owner


def is_shared(data: object) -> bool:
    return isinstance(data, np.ndarray) and id(owner_of(data)) in _shared


def owner_of(array: Any) -> Any:
    """The array of which this is a view. Some views have another kind of object in between."""
    owner = array
    while (array := getattr(array, "base", None)) is not None:
        owner = array if isinstance(array, np.ndarray) else owner
    return owner
