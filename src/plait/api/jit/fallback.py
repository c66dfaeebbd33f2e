"""Runs in CPython the calls of a jitted function that compiled code cannot serve exactly.

There are two kinds. A call that the compiler refuses is remembered by its guards, so the refusal
costs once. A call that fails before it has changed anything is replayed, so that its exception,
its changes to objects and its ints beyond 64 bits are Python's own.
"""

import sys
import warnings
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

from plait.api.request import Request
from plait.errors import FallbackWarning, PlaitError
from plait.runtime import Entry
from plait.runtime.calls import Convention

if TYPE_CHECKING:
    from plait.api.jit.tracing import Attempt

_MAX_REFUSALS = 8
_NOT_THE_USERS = ("plait.", "contextlib")


class _Refusal(NamedTuple):
    entry: Entry  # it borrows the convention
    convention: Convention
    offers_loops: bool


class Fallback:
    """One function's cache of refusals, and the Python code that runs those calls."""

    def __init__(
        self, function: Callable[..., Any], name: str, request: Request, outline: Callable[..., Any]
    ) -> None:
        """`outline(function, request)` gives a function whose loops are offered to the compiler."""
        self._outline = outline
        self.is_strict = request.options.strict
        self._function, self._name, self._request = function, name, request
        self._refusals: tuple[_Refusal, ...] = ()
        self._has_given_up = False  # on compiling anything more
        self._outlined: tuple[object, Callable[..., Any]] | None = None  # by the code it is of
        self._has_warned = False

    def find(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[..., Any] | None:
        """What runs the call, if one like it has been refused."""
        for entry, _, offers_loops in self._refusals:
            if entry.matches(args, kwargs):
                return self._stand_in() if offers_loops else self._function
        return self._stand_in() if self._has_given_up else None

    def refuse(self, error: PlaitError, attempt: "Attempt") -> Callable[..., Any]:
        """Caches a refusal, and returns what runs such calls in Python.

        If the attempt recorded no guards, or the cache is full, nothing more is compiled.
        """
        from plait.frontends.calls.convention import convention_of_refusal

        if self.is_strict:
            raise error
        self._warn(str(error))
        boundary = attempt.boundary
        # The loops alone would most likely exhaust the budget again.
        offers_loops = not attempt.budget.is_exhausted
        if boundary is None or len(self._refusals) == _MAX_REFUSALS:
            self._has_given_up = True
        else:
            convention = convention_of_refusal(boundary)
            self._refusals += (_Refusal(Entry(convention, None), convention, offers_loops),)
        return self._stand_in() if offers_loops else self._function

    def prefer(self, convention: Convention) -> bool:
        """Has Python run the calls that a variant serves, unless too many kinds are refused."""
        if has_room := len(self._refusals) < _MAX_REFUSALS - 1:
            guards = convention._replace(feeds=(), pieces=())
            self._refusals += (_Refusal(Entry(guards, None), guards, False),)
        return has_room

    def replay(self, error: BaseException, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The outcome in CPython of a call whose compiled form has raised `error`."""
        try:
            result = self._function(*args, **kwargs)
        except RecursionError:  # compiled code may go deeper, so it knows better
            raise error from None
        self._warn(f"for some values, compiled code cannot go on: {error}")
        return result

    def plain(self) -> Callable[..., Any]:
        return self._function

    def _stand_in(self) -> Callable[..., Any]:
        function = self._function
        if not isinstance(function, FunctionType):
            return function
        if self._outlined is None or self._outlined[0] is not function.__code__:
            self._outlined = function.__code__, self._outline(function, self._request)
        stand_in = self._outlined[1]
        if stand_in.__defaults__ is not function.__defaults__:
            stand_in.__defaults__ = function.__defaults__
        if stand_in.__kwdefaults__ is not function.__kwdefaults__:
            stand_in.__kwdefaults__ = function.__kwdefaults__
        return stand_in

    def _warn(self, reason: str) -> None:
        if not self._has_warned:
            warn(self._name, reason)
            self._has_warned = True


def warn(name: str, reason: str) -> None:
    message = f"{name} is not compiled, so Python runs it. {reason}"
    warnings.warn(message, FallbackWarning, stacklevel=callers_level())


def callers_level() -> int:
    """The `stacklevel` with which a warning names the user's call."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_NOT_THE_USERS):
        frame, level = frame.f_back, level + 1
    return level
