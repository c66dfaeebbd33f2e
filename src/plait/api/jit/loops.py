"""Compiles the loops of a function that Python runs. A loop that does not compile is declined."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import Any

from plait.api.jit.fallback import Fallback
from plait.api.jit.function import Jitted
from plait.api.request import Request
from plait.frontends.calls.boundary import as_vector
from plait.frontends.python.outlining import Unbound, outlined

_LONGEST_BY_ITEM = 32

_log = logging.getLogger("plait.jit")


def with_compiled_loops(function: Callable[..., Any], request: Request) -> Callable[..., Any]:
    # A loop that calls into Python is left to Python, which makes those calls faster.
    strict = replace(request, options=replace(request.options, strict=True))
    rewritten: Callable[..., Any] = outlined(function, partial(_Offer, strict))
    return rewritten


def _decline(*args: object) -> None:
    return None


class _Declining(Fallback):
    """The function that holds the loop runs it, in place of a refusal or a replay."""

    def __init__(self, name: str, request: Request) -> None:
        super().__init__(_decline, name, request)
        self.is_strict = False

    def _stand_in(self) -> Callable[..., Any]:
        return _decline

    def _warn(self, reason: str) -> None:
        _log.debug("Python runs a loop of %s: %s", self._name, reason)


class _Loop(Jitted[..., Any]):
    _max_variants = 8
    _is_outlined = True

    def __init__(self, function: FunctionType, request: Request) -> None:
        super().__init__(function, request)
        self._fallback = _Declining(self.__qualname__, request)


class _Offer:
    def __init__(
        self,
        request: Request,
        function: FunctionType,
        needed: Sequence[str],
        optional: Sequence[str],
        is_nested: bool,
    ) -> None:
        self._loop = _Loop(function, request)
        self._needed, self._optional, self._is_nested = needed, optional, is_nested

    def __call__(self, variables: dict[str, Any]) -> Any:
        try:
            args = [variables[name] for name in self._needed]
            args += [variables.get(name, Unbound.VALUE) for name in self._optional]
        except KeyError:
            return None
        finally:
            variables.clear()  # before Python 3.13 the frame keeps it, and so all that it holds
        for value in filter(_is_long, args):
            # An inner loop would read it all at each entry, and only a vector compiles quickly.
            if self._is_nested or type(value) is not list or not as_vector(type(value[0]), value):
                return None
        return self._loop(*args)


def _is_long(value: Any) -> bool:
    return type(value) in (list, dict, tuple, set) and len(value) > _LONGEST_BY_ITEM
