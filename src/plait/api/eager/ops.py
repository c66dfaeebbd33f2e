"""Eager ops: NumPy's functions on tensors. Each translated one is a jitted one-op program."""

import operator
import os
import sys
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from types import FrameType
from typing import Any

import numpy as np

from plait.api.eager import operands, sharing, stream
from plait.api.jit.function import Jitted
from plait.api.request import Request
from plait.errors import FallbackWarning
from plait.frontends.calls.history import AnyLengths
from plait.frontends.numpy.lookup import entry_of
from plait.runtime import LARGE_BYTES, Eager, EagerOp

OPERATORS = (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"),
    *("lshift", "rshift", "and", "or", "xor"),
)
"""Those with a reflected and an in-place form."""

_NEVER_WRITING = {
    **dict.fromkeys(
        [
            "sum",
            "prod",
            "max",
            "min",
            "amax",
            "amin",
            "any",
            "all",
            "mean",
            "var",
            "std",
            "cumsum",
            "cumprod",
        ],
        1,
    ),
    **dict.fromkeys(
        ["argmax", "argmin", "argsort", "copy", "reduce", "accumulate", "concatenate", "stack"], 1
    ),
    **dict.fromkeys(["dot", "inner", "outer", "tensordot", "take"], 2),
    "clip": 1,
}
"""These give one new array, unless an array comes by keyword or after so many arguments."""

_IN_PLACE = [getattr(operator, f"i{name}") for name in OPERATORS]
_CAN_BE_KEPT = (Eager, np.ndarray, range, slice, type(...), *operands.HOLD_NO_ARRAY)
_UNCOMPILED = ("Views", "Types and shapes")
_PACKAGES = tuple(
    path + os.sep for name in ("plait", "numpy") for path in sys.modules[name].__path__
)


class NumpyOp(EagerOp):
    """An op that NumPy itself runs on the tensors' memory, with no warning, such as a view."""

    def __init__(self, function: Callable[..., Any], tensor: type[Eager]) -> None:
        self._function, self._tensor = function, tensor
        self.__name__, self.__doc__ = function.__name__, function.__doc__

    def _issue(self, args: tuple[Any, ...], kwargs: Mapping[str, Any] | None) -> Any:
        if remote := operands.remote_among((args, kwargs)):
            return remote.view(self._function, args, kwargs or {})
        return self._now(self._function, args, kwargs or {})

    def _now(self, function: Callable[..., Any], args: Any, kwargs: Mapping[str, Any]) -> Any:
        positional, named = operands.mapped((args, kwargs), operands.contents)
        return self._wrap(function(*positional, **named), (args, kwargs))

    def _wrap(self, result: Any, given: Any) -> Any:
        leaves, tensor = list(operands.leaves(given)), self._tensor
        calls_back = any(callable(x) and not isinstance(x, type) for x in leaves)
        return (tensor._around_shared if calls_back else tensor._around)(result, *leaves)


class FallbackOp(NumpyOp):
    """An op with no translation, which NumPy runs after a `FallbackWarning`."""

    def _issue(self, args: tuple[Any, ...], kwargs: Mapping[str, Any] | None) -> Any:
        message = f"`{self.__name__}` has no native translation, so NumPy runs it"
        warnings.warn(message, FallbackWarning, stacklevel=_issuer()[1])
        stream.drain()
        if remote := operands.remote_among((args, kwargs)):
            return remote.on_host(self._function, args, kwargs or {})
        return super()._issue(args, kwargs)


class CompiledOp(NumpyOp):
    """An op that is a jitted function.

    If its only arrays are among its first `reads` arguments, it just returns one new array, and so
    may be queued.
    """

    def __init__(
        self, function: Callable[..., Any], tensor: type[Eager], reads: int = 0, swaps: bool = False
    ) -> None:
        super().__init__(function, tensor)
        self._compiled = Jitted(function, Request(), AnyLengths())
        self._queued, self._swaps, self._reads = stream.queued, swaps, reads

    def _issue(self, args: tuple[Any, ...], kwargs: Mapping[str, Any] | None) -> Any:
        args, kwargs = args[::-1] if self._swaps else args, kwargs or {}
        if remote := operands.remote_among((args, kwargs)):
            target = args[0] if self._function in _IN_PLACE else kwargs.get("out")
            return remote.op(self._function, args, kwargs, target)
        rest = operands.leaves((args[self._reads :], kwargs))
        if not self._reads or any(isinstance(x, Eager | np.ndarray) for x in rest):
            stream.drain()
        elif _can_queue(list(operands.leaves(args))):
            return self._queue(args, kwargs)
        return self._now(self._compiled, args, kwargs)

    def _queue(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Eager:
        frame, _ = _issuer()
        contents = partial(operands.contents, wait=operator.call)
        inputs = partial(operands.mapped, _snapshot((args, kwargs)), contents)
        line = f"{frame.f_code.co_filename}:{frame.f_lineno}"
        event = stream.submit(inputs, lambda given: self._compiled(*given[0], **given[1]), line)
        return self._tensor._awaiting(event)


class OperatorOp(CompiledOp):
    """A Python operator, which returns `NotImplemented` for an operand of an unknown type."""

    def _issue(self, args: tuple[Any, ...], kwargs: Mapping[str, Any] | None) -> Any:
        known = (Eager, np.ndarray, np.generic, int, float, complex, list, tuple, range)
        if not all(x is None or isinstance(x, known) for x in args):
            return NotImplemented
        return super()._issue(args, kwargs)


def _can_queue(given: list[Any]) -> bool:
    """Large memory that the user can reach is read at once, which is quicker than to copy it."""
    if not all(isinstance(x, _CAN_BE_KEPT) for x in given):
        return False  # such as an `array.array`, which could change under the op
    large = list(filter(_is_large, given))
    is_waiting = any(isinstance(x, Eager) and x._event is not None for x in given)
    return (is_waiting or bool(large)) and not any(map(_is_reachable, large))


def _is_large(x: object) -> bool:
    data = x._data if isinstance(x, Eager) else x
    return isinstance(data, np.ndarray) and data.nbytes >= LARGE_BYTES


def _is_reachable(x: object) -> bool:
    return sharing.is_shared(x._data) if isinstance(x, Eager) else isinstance(x, np.ndarray)


def _snapshot(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _snapshot(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = list(map(_snapshot, value))
        return items if isinstance(value, list) else tuple(items)
    return operands.contents(value).copy() if _is_reachable(value) else value


def _issuer() -> tuple[FrameType, int]:
    """The user's frame, and its level as the caller would give that to `warnings.warn`."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGES):
        frame, level = frame.f_back, level + 1
    return frame, level


def op_for(function: Any, tensor: type[Eager]) -> NumpyOp:
    """For a function of NumPy's, or a method of a ufunc or of `np.ndarray`."""

    entry = entry_of(function)
    if entry is None:
        return FallbackOp(function, tensor)
    if entry.family in _UNCOMPILED:
        return NumpyOp(function, tensor)
    if isinstance(function, np.ufunc):
        return CompiledOp(function, tensor, function.nin if function.nout == 1 else 0)
    return CompiledOp(function, tensor, _NEVER_WRITING.get(function.__name__, 0))
