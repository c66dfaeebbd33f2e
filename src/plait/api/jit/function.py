"""`jit`, and the function that it returns. The native core runs the calls that a variant serves."""

import functools
import logging
import os
import sys
import threading
import time
import types
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypeVar, overload

from plait.api.dispatch import MAX_LIVE_VARIANTS
from plait.api.eager import mirrors, operands
from plait.api.jit.fallback import Fallback
from plait.api.request import Request
from plait.collector import fewer_collections
from plait.devices.registry import HOST, backend_for
from plait.errors import CompileError, InputError, RunValueError
from plait.frontends.calls.gradients import transformed
from plait.frontends.calls.history import History
from plait.frontends.python import texts
from plait.runtime import Dispatch, Relay
from plait.runtime.failures import is_from_the_program

if TYPE_CHECKING:
    from plait.api.jit.variants import JitVariant
    from plait.runtime.calls import Convention

_P = ParamSpec("_P")
_R = TypeVar("_R")

_PICKLED = "._pickled"

_log = logging.getLogger("plait.jit")


class Jitted(Dispatch, Generic[_P, _R]):
    """A function that is compiled when it is called. Any number of threads may call it at once.

    Calls try the oldest variant first, so a given call gets the same bits while that is kept.
    """

    __wrapped__: Callable[_P, _R]
    __qualname__: str
    _variants: "tuple[JitVariant, ...]"
    _max_variants = MAX_LIVE_VARIANTS
    _is_outlined = False

    def __init__(
        self, function: Callable[_P, _R], request: Request, history: History | None = None
    ) -> None:
        self.__qualname__ = self.__name__ = type(function).__name__
        functools.update_wrapper(self, function, updated=())
        self._variants = ()
        self._request = request
        self._history = history or History()
        self._has_dropped = False
        is_gradient = getattr(function, "func", None) is transformed  # it has no plain form
        self._fallback = None if is_gradient else Fallback(function, self.__qualname__, request)
        self._is_exact = not is_gradient and history is None  # as an eager op need not be
        # One for each process: a child of fork must not wait for a thread that it does not have.
        self._locks: dict[int, threading.RLock] = {}
        self._loops: dict[bool, Callable[..., Any]] = {}

    if TYPE_CHECKING:

        def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _R: ...

    def repeat(
        self,
        count: int,
        state: Any,
        feed: Iterable[tuple[Any, ...]] | None = None,
        has_aux: bool = False,
    ) -> Any:
        """Run `state = step(state, *item)` `count` times, with an item of `feed` each time.

        With `has_aux`, a step returns `(state, aux)`, and the result is the last such pair.
        """
        from plait.api.feeding import checked_count
        from plait.api.jit import repeating

        count = checked_count(count)
        if feed is not None:
            timeout = self._request.options.timeout
            return repeating.run_fed(self, count, state, feed, has_aux, timeout)
        if has_aux not in self._loops:
            loop = repeating.loop_over(self.__wrapped__, has_aux)
            self._loops[has_aux] = Jitted(loop, self._request)
        return self._loops[has_aux](count, state)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name, as a function is, if the name leads to it. The code comes from the cache."""
        options = self._request.arguments()["options"]
        if _named(self.__module__, self.__qualname__) is not self:
            return functools.partial(jit, **options), (self.__wrapped__,)
        if self.__module__ == "__main__" and isinstance(self.__wrapped__, types.FunctionType):
            lines = next(filter(None, texts.texts_of(self.__wrapped__)), ())
            return _unpickled, (self._pickled, options, lines)
        return self.__qualname__

    @functools.cached_property
    def _pickled(self) -> Callable[..., Any]:
        """A copy of the plain function. pickle finds it by name, and cloudpickle sends its code."""
        plain: Any = self.__wrapped__
        copy = types.FunctionType(
            plain.__code__, plain.__globals__, plain.__name__, plain.__defaults__, plain.__closure__
        )
        copy.__kwdefaults__ = plain.__kwdefaults__
        copy.__qualname__ = self.__qualname__ + _PICKLED
        return copy

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<plait.jit of {self.__wrapped__!r}>"

    def _miss(
        self, tried: "tuple[JitVariant, ...]", args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Any] | Callable[..., Any] | None:
        fallback = self._fallback
        stand_in = fallback and fallback.find(args, kwargs)
        if stand_in and self._request.options.device == HOST.name:
            return stand_in
        if fallback and is_disabled():
            return fallback.plain()
        if remote := operands.remote_among((args, kwargs)):
            return (remote.jitted(self, args, kwargs),)
        device = backend_for(self._request.options.device).accelerator
        lent = self._mirrors_among(args, kwargs)
        if device and lent:
            if stand_in or any(variant.convention.needs_elements for variant in tried):
                raise mirrors.ElementsNeeded
            mirrors.fill(device, lent)  # a trace may read them
        if stand_in:
            return stand_in
        began = time.monotonic()
        try:
            with self._locks.setdefault(os.getpid(), threading.RLock()):
                if self._variants is not tried or (fallback and fallback.find(args, kwargs)):
                    return None  # another thread has dealt with such a call meanwhile
                made = self._compile(args, kwargs)
        finally:
            Relay.excuse(time.monotonic() - began)  # `timeout` is for running, in a `repeat` too
        if lent and (callable(made) or made.convention.needs_elements):
            raise mirrors.ElementsNeeded
        if callable(made):
            return made
        sole = Sole(made, self.__qualname__, self)
        return functools.partial(made.rehearsal.really, sole) if made.rehearsal else sole

    def _mirrors_among(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        device = backend_for(self._request.options.device).accelerator
        return list(filter(device.holds, operands.leaves((args, kwargs)))) if device else []

    @fewer_collections()
    def _compile(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> "JitVariant | Callable[..., Any]":
        """A new variant for the call, or else the function that runs it in Python."""
        from plait.api.jit.tracing import Attempt
        from plait.api.jit.variants import make_variant

        attempt, earlier = Attempt(self._is_exact, self._is_outlined), self._variants
        try:
            if self._is_exact and len(earlier) == self._max_variants:
                raise CompileError(
                    f"it keeps compiling, and has {len(earlier)} variants. To see why each was "
                    'made, set the logger "plait.jit" to DEBUG.'
                )
            variant = make_variant(self, args, kwargs, attempt, earlier)
        except (CompileError, InputError, RunValueError) as error:
            is_wrong_call = not self._is_exact and not isinstance(error, CompileError)
            # What an accelerator says of its options or its state is not hidden.
            is_of_device = attempt.is_translated and self._request.options.device != HOST.name
            if self._fallback is None or is_wrong_call or is_of_device:
                raise
            return self._fallback.refuse(error, attempt)
        self._keep(variant)
        return variant

    def _failed(
        self, variant: "JitVariant", error: BaseException, args: Any, kwargs: dict[str, Any]
    ) -> Any:
        """The outcome of a call whose plan has raised."""
        if variant.rehearsal and (runner := variant.rehearsal.learner()):
            self._drop(variant.convention)  # the next one is ready for this result too
            if variant.errors.can_replay or not runner.follows_effects:
                return self(*args, **kwargs)
        if not (self._fallback and self._is_exact and is_from_the_program(error)):
            raise error
        if not variant.errors.wants_replay(error):
            _log.debug("%s raises at %s", self.__qualname__, error)
            exception = variant.errors.exception_for(error, variant.convention, args, kwargs)
            context = exception.__context__
            try:
                raise exception
            finally:  # within a handler of the caller's, `raise` has replaced it
                exception.__context__ = context or exception.__context__
                del exception
        if self._mirrors_among(args, kwargs):
            raise mirrors.ReplayNeeded from None
        return self._fallback.replay(error, args, kwargs)

    def _drop(self, convention: "Convention") -> None:
        with self._locks.setdefault(os.getpid(), threading.RLock()):
            self._variants = tuple(x for x in self._variants if x.convention is not convention)

    def _keep(self, variant: "JitVariant") -> None:
        if len(self._variants) == MAX_LIVE_VARIANTS and not self._has_dropped:
            self._has_dropped = True
            _log.warning(
                "%s has needed over %d variants, so the oldest are dropped. To see why each was "
                'made, set the logger "plait.jit" to DEBUG.',
                self.__qualname__,
                MAX_LIVE_VARIANTS,
            )
        self._variants = (*self._variants[1 - MAX_LIVE_VARIANTS :], variant)


def is_disabled() -> bool:
    return os.environ.get("PLAIT_DISABLE_JIT", "") not in ("", "0")


def _named(module: str, qualified_name: str) -> object:
    found: object = sys.modules.get(module)
    for name in qualified_name.split("."):
        found = getattr(found, name, None)
    return found


def _unpickled(function: Any, options: dict[str, Any], lines: Sequence[str]) -> Any:
    name = function.__qualname__.removesuffix(_PICKLED)
    found = _named(function.__module__, name)
    if isinstance(found, Jitted) and found._pickled is function:
        return found
    function.__qualname__ = name
    texts.remember(function, lines)  # another machine does not have the script
    return jit(function, **options)


class Sole(Dispatch):
    """Runs the call that a variant was made for. Its `owner` takes over if it cannot."""

    def __init__(
        self, variant: tuple[Any, ...], name: str, owner: Jitted[..., Any] | None = None
    ) -> None:
        self._variants, self._name, self._owner = (variant,), name, owner

    def _miss(self, tried: object, *call: Any) -> Callable[..., Any]:
        if (owner := self._owner) and owner._fallback and not owner._fallback.is_strict:
            if owner._mirrors_among(*call):
                raise mirrors.ElementsNeeded
            return owner._fallback.plain()
        raise CompileError(
            f"something that {self._name} reads changed while it was being compiled. If that is "
            "a property with a new value each time, read it outside, and pass the value."
        )

    def _failed(self, variant: "JitVariant", error: BaseException, *call: Any) -> Any:
        if self._owner is None:
            raise error
        return self._owner._failed(variant, error, *call)


@overload
def jit(function: Callable[_P, _R], /, **options: Any) -> Jitted[_P, _R]: ...
@overload
def jit(**options: Any) -> Callable[[Callable[_P, _R]], Jitted[_P, _R]]: ...
def jit(function: Any = ..., /, **options: Any) -> Any:
    """Compile a function that is written for NumPy, when it is first called.

    Use it as `@jit`, `@jit(strict=True)` or `jit(function)`. The options are those of `load`.
    """
    request = Request().updated(None, None, options)
    backend_for(request.options.device)  # an unknown device fails here
    if function is ...:
        return functools.partial(jit, **options)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(jit(function.__func__, **options))
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"`jit` takes a function, and options by name; got {function!r}")
    if isinstance(function, types.FunctionType):
        texts.remember(function)
    return Jitted(function.__wrapped__ if isinstance(function, Jitted) else function, request)
