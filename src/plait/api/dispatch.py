"""Dispatch of a model's calls to its variants. A call that none accepts compiles another."""

import itertools
import logging
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from plait.api.compiled import Compiled, Pin, Variant
from plait.api.plan_cache import read_cached, write_cached
from plait.api.request import Request
from plait.api.source import Source
from plait.devices.registry import backend_for
from plait.errors import CompileError
from plait.options import Options
from plait.runtime import Executable, Program
from plait.runtime.flow import AnyPlan, FlowPlan

Arrays: TypeAlias = Sequence[Any]
"""Each is an array, or a list or None where the model has a sequence or an optional."""
Runner: TypeAlias = Callable[[Arrays], Arrays | None]
"""Returns None for inputs that its variant does not accept, whatever their types."""
_Linked: TypeAlias = tuple[Executable, tuple[Pin, ...]]

MAX_LIVE_VARIANTS = 64  # each holds linked code, and a call may have to try them all

_log = logging.getLogger("plait")


class Dispatcher:
    """A model's linked variants.

    `runners` is replaced whole, so calls read it without a lock. They try the oldest first, so a
    given call gets the same bits while its variant is kept.
    """

    def __init__(self, source: Source, request: Request, compiled: Compiled) -> None:
        self.source = source
        self.request = request
        self.runners: tuple[Runner, ...] = ()
        # One for each process: a child of fork must not wait for a thread that it does not have.
        self._locks: dict[int, threading.Lock] = {}
        self._linked: dict[object, _Linked] = {}
        self._has_dropped = False
        self._adopt(compiled)

    def run(self, arrays: Arrays) -> Arrays:
        """`arrays` come from `prepare_inputs`."""
        while True:
            for runner in (tried := self.runners):
                if (results := runner(arrays)) is not None:
                    return results
            self.extend(arrays, tried)

    def extend(self, arrays: Arrays, tried: tuple[Runner, ...]) -> None:
        """Add a variant for `arrays`, which the runners `tried` have refused."""
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if self.runners is tried:  # or another thread has added one meanwhile
                self._extend(arrays)

    def programs(self) -> list[tuple[Program, tuple[Pin, ...]]]:
        """The variants in the form that a `Repetition` runs. No older than `runners`."""
        return [(executable.program, pins) for executable, pins in self._linked.values()]

    def _extend(self, arrays: Arrays) -> None:
        # Another process may have met this call already.
        if (cached := read_cached(self.source, self.request)) and self._add(cached.variants):
            return
        del cached  # it holds a second copy of the weights

        from plait.api.compiling import compile_for_call

        if not self._add([compile_for_call(self.source, self.request, arrays)]):
            shapes = ", ".join(str(list(getattr(array, "shape", ()))) for array in arrays)
            raise CompileError(f"the code compiled for inputs of shapes {shapes} refuses them")
        write_cached(self.source, self.request, self.compiled)

    def _add(self, variants: Sequence[Variant]) -> bool:
        extended = self.compiled.extended(variants)
        if len(extended.variants) == len(self.runners):
            return False
        if len(extended.variants) > MAX_LIVE_VARIANTS and not self._has_dropped:
            self._has_dropped = True
            _log.warning(
                "%s has needed over %d variants, so the oldest are dropped. Calls keep bringing "
                "new values for an input that decides a shape or an axis, and each one compiles.",
                self.source.model.span.label,
                MAX_LIVE_VARIANTS,
            )
        self._adopt(extended.trimmed(MAX_LIVE_VARIANTS))
        return True

    def _adopt(self, compiled: Compiled) -> None:
        """A call in flight holds its runner, and so the code of a variant that is dropped."""
        known = self._linked
        linked = {v.identity: known.get(v.identity) or self._link(v) for v in compiled.variants}
        runners = tuple(itertools.starmap(_runner, linked.values()))
        self.compiled, self._linked, self.runners = compiled, linked, runners

    def _link(self, variant: Variant) -> _Linked:
        return link(variant.plan, self.request.options), variant.pins


def link(plan: AnyPlan, options: Options) -> Executable:
    hosts = None
    if isinstance(plan, FlowPlan) and plan.hosts:
        from plait.frontends.onnx.hosts import bind_hosts

        hosts = bind_hosts(plan.hosts)
    return backend_for(options.device).load(plan, options, hosts)


def _runner(executable: Executable, pins: Sequence[Pin]) -> Runner:
    run = executable.run
    return (lambda arrays: run(arrays) if _match(pins, arrays) else None) if pins else run


def _match(pins: Sequence[Pin], arrays: Arrays) -> bool:
    for position, shape, data in pins:
        array = arrays[position]
        if not isinstance(array, np.ndarray) or array.shape != shape or array.tobytes() != data:
            return False
    return True
