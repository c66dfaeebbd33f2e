"""Marshals one call: device tensors in its arguments become arrays, and its results tensors."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from plait.api.eager import operands, stream
from plait.runtime import Eager


class Passing:
    """The mapping between the caller's tensors and the callee's arrays, for one call.

    `see` gives the array for a tensor on an accelerator. `new` makes a tensor of a result.
    """

    def __init__(self, see: Callable[[Any], Any], new: Callable[[Any], Eager]) -> None:
        self._see, self._new = see, new
        self._known: dict[int, tuple[Any, Any]] = {}  # by id: what the callee has, and the caller
        self._copies: dict[int, Any] = {}  # of the caller's lists and dicts, by id

    def call(self, function: Callable[..., Any], args: Any, kwargs: Mapping[str, Any]) -> Any:
        """The function gets copies of lists and dicts, and the caller's get its changes."""
        stream.report()
        positional = list(map(self._argument, args))
        named = {name: self._argument(value) for name, value in kwargs.items()}
        earlier = [(copy, _parts(copy)) for copy in self._copies.values()]
        try:
            return function(*positional, **named)
        finally:
            for copy, before in earlier:
                now = _parts(copy)
                if len(now) != len(before) or any(map(operator.is_not, now, before)):
                    self._store(copy, self._known[id(copy)][1])

    def results(self, value: Any) -> Any:
        """What the function was given comes back as the caller passed it."""
        if id(value) in self._known:
            return self._known[id(value)][1]
        if isinstance(value, operands.CONTAINERS):
            return operands.with_items(value, self.results)
        if not operands.fits_tensor(value):
            return value
        self._known[id(value)] = value, self._new(value)
        return self._known[id(value)][1]

    def _argument(self, value: Any) -> Any:
        if isinstance(value, Eager) and hasattr(value, "_remote"):
            given = self._see(value)
            self._known[id(given)] = given, value
            return given
        if isinstance(value, tuple):
            return operands.with_items(value, self._argument)
        if isinstance(value, list | dict):
            if id(value) not in self._copies:
                self._copies[id(value)] = operands.with_items(value, self._argument).copy()
            given = self._copies[id(value)]
        else:
            given = value._settled if isinstance(value, Eager) else value
        if isinstance(given, list | dict | np.ndarray) or given is not value:
            self._known[id(given)] = given, value
        return given

    def _store(self, copy: Any, original: Any) -> None:
        if isinstance(original, list):
            original[:] = map(self.results, copy)
        else:
            original.clear()
            original.update({key: self.results(item) for key, item in copy.items()})


def _parts(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)
