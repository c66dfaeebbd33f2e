"""Compiles the loops of a function that Python runs. A loop that does not compile is declined."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from plait.api.jit.dispatch import CompiledFunction
from plait.api.jit.fallback import Fallback
from plait.api.jit.variants import JitVariant
from plait.api.request import Request
from plait.frontends.calls.packing import CONTAINERS, packer_for
from plait.frontends.python.outlining import Unbound, outlined
from plait.records import dataclass
from plait.runtime.calls import Role, Step
from plait.runtime.failures import is_from_the_program

_LONGEST_BY_ITEM = 32
_MAX_SAVED = 64 << 20  # bytes
_MAX_SAVED_IF_NESTED = 64 << 10  # which are copied at each entry

_log = logging.getLogger("plait.jit")


def with_compiled_loops(function: Callable[..., Any], request: Request) -> Callable[..., Any]:
    # A loop that calls into Python is left to Python, which makes those calls faster.
    strict = replace(request, options=replace(request.options, strict=True))
    rewritten: Callable[..., Any] = outlined(function, partial(_Offer, strict))
    return rewritten


def _decline(*args: object) -> None:
    return None


class _Declining(Fallback):
    """An outlined loop's fallback: it declines, so the enclosing function runs the loop itself."""

    def __init__(self, name: str, request: Request) -> None:
        super().__init__(_decline, name, request, _decline)
        self.is_strict = False

    def _stand_in(self) -> Callable[..., Any]:
        return _decline

    def _warn(self, reason: str) -> None:
        _log.debug("Python runs a loop of %s: %s", self._name, reason)


@dataclass(frozen=True)
class _Failure:
    """A failed run of a loop. None of its changes to objects has been applied yet."""

    finish: Callable[[], Any]
    can_replay: bool


class _Loop(CompiledFunction):
    _max_variants = 8
    _is_outlined = True

    def __init__(self, function: FunctionType, request: Request) -> None:
        super().__init__(function, request)
        self._fallback = _Declining(self.__qualname__, request)
        self.written: set[int | None] = set()  # positions of arguments; None for any other effect

    def _failed(self, variant: JitVariant, error: BaseException, *call: Any) -> Any:
        return _Failure(partial(super()._failed, variant, error, *call), is_from_the_program(error))

    def _keep(self, variant: JitVariant) -> None:
        convention = variant.convention
        feeds = (feed for feed in convention.feeds if feed.role is Role.WRITTEN)
        guards = (convention.guards[n] for feed in feeds for n in feed.guards)
        written = {guard.key if guard.step is Step.POSITIONAL else None for guard in guards}
        self.written = self.written | (written if variant.errors.only_writes else {None})
        super()._keep(variant)


class _Offer:
    def __init__(
        self,
        request: Request,
        function: FunctionType,
        needed: Sequence[str],
        optional: Sequence[str],
        own: set[str],
        is_nested: bool,
    ) -> None:
        self._loop = _Loop(function, request)
        self._needed, self._optional, self._is_nested = needed, optional, is_nested
        self._own = [n for n, name in enumerate([*needed, *optional]) if name in own]

    def __call__(self, variables: dict[str, Any]) -> Any:
        try:
            args = [variables[name] for name in self._needed]
            args += [variables.get(name, Unbound.VALUE) for name in self._optional]
        except KeyError:
            return None
        finally:
            variables.clear()  # before Python 3.13 the frame keeps it, and so all that it holds
        for value in filter(_is_long, args):
            # An inner loop would read it all at each entry, and only columns compile quickly.
            if self._is_nested or not _can_be_packed(value):
                return None
        saved = self._saved(args) if self._own else {}
        if type(outcome := self._loop(*args)) is not _Failure:
            return outcome
        if not (saved and outcome.can_replay and self._loop.written <= saved.keys()):
            return outcome.finish()
        for position, contents in saved.items():
            args[position][...] = contents
        return None

    def _saved(self, args: Sequence[Any]) -> dict[int, Any]:
        """Copies of the function's own arrays, so that Python can replay a loop that fails.

        No other array is put back, since that could erase what another thread has written.
        """
        loop = self._loop
        arrays = {
            n: args[n]
            for n in self._own
            if type(args[n]) is np.ndarray
            and args[n].flags.writeable
            and (n in loop.written or not loop._variants)
        }
        limit = _MAX_SAVED_IF_NESTED if self._is_nested else _MAX_SAVED
        is_cheap = sum(array.nbytes for array in arrays.values()) <= limit
        return {n: array.copy() for n, array in arrays.items()} if is_cheap else {}


def _is_long(value: Any) -> bool:
    return type(value) in (tuple, *CONTAINERS) and len(value) > _LONGEST_BY_ITEM


def _can_be_packed(value: Any) -> bool:
    return type(value) is not tuple and bool((packer := packer_for(value)) and packer(value))
