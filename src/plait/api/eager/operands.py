"""Unwraps the tensors among an eager op's arguments, and wraps its results as tensors."""

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from plait.api.eager import sharing, stream
from plait.runtime import Eager

if TYPE_CHECKING:
    from plait.api.eager.remote import Remote

CONTAINERS = (tuple, list, dict)
HOLD_NO_ARRAY = (type(None), int, float, complex, str, bytes, np.dtype, np.generic, type)


def leaves(value: object) -> Iterator[Any]:
    """A pytree's leaves, in order. A container is opened once, since it may hold itself."""
    pending, opened = [value], set()
    while pending:
        if not isinstance(value := pending.pop(), CONTAINERS):
            yield value
        elif id(value) not in opened:
            opened.add(id(value))
            pending += reversed(value.values() if isinstance(value, dict) else value)


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if not isinstance(value, CONTAINERS):
        return change(value)
    return with_items(value, lambda item: mapped(item, change))


def with_items(value: Any, change: Callable[[Any], Any]) -> Any:
    """Maps a container's items. Returns the same container if none changes."""
    old = value.values() if isinstance(value, dict) else value
    new = list(map(change, old))
    if all(map(operator.is_, old, new)):
        return value
    if isinstance(value, dict):
        return dict(zip(value, new, strict=True))
    return new if isinstance(value, list) else tuple.__new__(type(value), new)


def contents(value: Any, wait: Callable[[Callable[[], Any]], Any] = stream.wait) -> Any:
    """A tensor's array or NumPy scalar, once that is there. Anything else as it is."""
    if not isinstance(value, Eager):
        return value
    if (event := value._event) is not None:
        value._data = wait(event)
        value._event = None
    return value._data


def remote_among(values: object) -> "Remote | None":
    """The accelerator of the first tensor that is on one."""
    for value in leaves(values):
        if isinstance(value, Eager) and (remote := getattr(type(value), "_remote", None)):
            return remote  # type: ignore[no-any-return]
    return None


def is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufc" and dtype.char not in "gG"


def fits_tensor(value: Any) -> bool:
    return (type(value) is np.ndarray or isinstance(value, np.generic)) and is_numeric(value.dtype)


def wrapped(result: Any, operands: Iterable[Any], new: Callable[[Any], Eager]) -> Any:
    """A result that is one of the operands is given back as it came."""
    arrays = [x for x in operands if isinstance(x, Eager | np.ndarray)]
    known = {id(contents(x)): x for x in arrays}

    def wrap(leaf: Any) -> Any:
        if id(leaf) in known:
            return known[id(leaf)]
        if fits_tensor(leaf):
            known[id(leaf)] = new(leaf)
            return known[id(leaf)]
        if not isinstance(leaf, (*HOLD_NO_ARRAY, Eager)):
            for x in arrays:
                sharing.share(contents(x))
        return leaf

    for x in arrays:
        sharing.share(x)  # a result may be a view of a plain array
    return mapped(result, wrap)
