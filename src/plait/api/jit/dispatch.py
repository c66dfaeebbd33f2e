"""Dispatch of a jitted function's calls. The native core runs those that a variant serves."""

import functools
import logging
import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from plait.api.eager import mirrors, operands
from plait.api.jit.fallback import Fallback
from plait.api.jit.variants import JitVariant, Sole, report_change
from plait.api.program import MAX_LIVE_VARIANTS, CompiledProgram
from plait.api.request import Request
from plait.collector import fewer_collections
from plait.devices.registry import HOST, backend_for
from plait.errors import CompileError, InputError, RunValueError
from plait.frontends.calls.history import History
from plait.runtime import Dispatch, Relay
from plait.runtime.calls import Convention
from plait.runtime.failures import is_from_the_program

if TYPE_CHECKING:
    from plait.api.jit.trials import Trial

_ADVICE = 'To see why each was made, set the logger "plait.jit" to DEBUG.'

_log = logging.getLogger("plait.jit")


class CompiledFunction(Dispatch):
    """A function as a program. It handles the calls that miss every variant, and those that fail.

    A subclass gives it the `Fallback` that runs in Python what cannot be compiled.
    """

    __wrapped__: Callable[..., Any]
    __qualname__: str
    _variants: tuple[JitVariant, ...]  # the program's, where the native core reads them
    _fallback: Fallback | None = None
    _trials: tuple["Trial", ...] = ()  # of the variants that are set aside
    _max_variants = MAX_LIVE_VARIANTS
    _is_outlined = False

    def __init__(
        self, function: Callable[..., Any], request: Request, history: History | None = None
    ) -> None:
        self.__qualname__ = self.__name__ = type(function).__name__
        functools.update_wrapper(self, function, updated=())
        self._program = CompiledProgram[JitVariant](request, self.__qualname__, _ADVICE)
        self._variants = ()
        self._request = request
        self._history = history or History()
        self._is_exact = history is None  # as an eager op need not be

    def _miss(
        self, tried: tuple[JitVariant, ...], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Any] | Callable[..., Any] | None:
        fallback = self._fallback
        for trial in self._trials:
            if trial.variant.entry.matches(args, kwargs):
                return trial.run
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
            with self._program.lock():
                if self._variants is not tried or (fallback and fallback.find(args, kwargs)):
                    return None  # another thread has dealt with such a call meanwhile
                made = self._compile(args, kwargs)
        finally:
            Relay.excuse(time.monotonic() - began)  # `timeout` is for running, in a `repeat` too
        if lent and (callable(made) or made.convention.needs_elements):
            raise mirrors.ElementsNeeded
        if callable(made):
            return made
        sole = Sole(made, self._changed_meanwhile, self._failed)
        return functools.partial(made.rehearsal.really, sole) if made.rehearsal else sole

    def _changed_meanwhile(self, *call: Any) -> Callable[..., Any]:
        """What runs a call that the variant just compiled for it refuses."""
        if not self._fallback or self._fallback.is_strict:
            report_change(self.__qualname__)
        if self._mirrors_among(*call):
            raise mirrors.ElementsNeeded
        return self._fallback.plain()

    def _mirrors_among(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        device = backend_for(self._request.options.device).accelerator
        return list(filter(device.holds, operands.leaves((args, kwargs)))) if device else []

    @fewer_collections()
    def _compile(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> JitVariant | Callable[..., Any]:
        """A new variant for the call, or else the function that runs it in Python."""
        from plait.api.jit.compiling import make_variant
        from plait.api.jit.tracing import Attempt

        attempt, earlier = Attempt(self._is_exact, self._is_outlined), self._variants
        try:
            if self._is_exact and len(earlier) == self._max_variants:
                raise CompileError(
                    f"it keeps compiling, and has {len(earlier)} variants. {_ADVICE}"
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
        self, variant: JitVariant, error: BaseException, args: Any, kwargs: dict[str, Any]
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

    def _drop(self, convention: Convention) -> None:
        with self._program.lock():
            kept = tuple(x for x in self._variants if x.convention is not convention)
            self._variants = self._program.variants = kept

    def _set_aside(self, trial: "Trial") -> None:
        with self._program.lock():
            if any(x is trial.variant for x in self._variants):
                self._trials += (trial,)
                self._drop(trial.variant.convention)

    def _end_trial(self, trial: "Trial", keeps: bool) -> None:
        with self._program.lock():
            if trial in self._trials:
                self._trials = tuple(x for x in self._trials if x is not trial)
                if keeps:
                    self._keep(trial.variant)

    def _may_prefer_python(self) -> bool:
        """Whether Python may run a call just because it is faster."""
        options = self._request.options
        is_free = options.timeout is None and options.memory_limit is None
        has_fallback = self._fallback is not None and not self._fallback.is_strict
        return self._is_exact and has_fallback and is_free and options.device == HOST.name

    def _keep(self, variant: JitVariant) -> None:
        self._program.keep(variant)
        self._variants = self._program.variants


def is_disabled() -> bool:
    return os.environ.get("PLAIT_DISABLE_JIT", "") not in ("", "0")
