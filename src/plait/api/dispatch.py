"""Dispatch of a model's calls to its variants. A call that none accepts compiles another."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from plait.api.compiled import Compiled, Pin, Variant
from plait.api.plan_cache import read_cached, write_cached
from plait.api.program import CompiledProgram
from plait.api.request import Request
from plait.api.source import Source
from plait.errors import CompileError
from plait.runtime import Executable, Program
from plait.runtime.executable import Hosts
from plait.runtime.flow import AnyPlan, FlowPlan

Arrays: TypeAlias = Sequence[Any]
"""Each is an array, or a list or None where the model has a sequence or an optional."""
Runner: TypeAlias = Callable[[Arrays], Arrays | None]
"""Returns None for inputs that its variant does not accept, whatever their types."""


class _Linked(NamedTuple):
    variant: Variant
    executable: Executable
    runner: Runner


class Dispatcher(CompiledProgram[_Linked]):
    """A model as a program. `runners` and `compiled` are views of its variants."""

    try_variants: Runner
    """Runs the first variant that accepts the inputs."""
    permanent = 1  # the first is the most general

    def __init__(self, source: Source, request: Request, compiled: Compiled) -> None:
        advice = (
            "Calls keep bringing new values for an input that decides a shape or an axis, and "
            "each one compiles."
        )
        super().__init__(request, source.model.span.label, advice)
        self.source, self.compiled = source, compiled
        for variant in compiled.variants:
            self.weights.hold(variant.plan)
        self._adopt(compiled.variants)

    def run(self, arrays: Arrays) -> Arrays:
        """`arrays` come from `prepare_inputs`."""
        while True:
            tried = self.runners
            if (results := self.try_variants(arrays)) is not None:
                return results
            self.extend(arrays, tried)

    def extend(self, arrays: Arrays, tried: tuple[Runner, ...]) -> None:
        """Add a variant for `arrays`, which the runners `tried` have refused."""
        with self.lock():
            if self.runners is tried:  # or another thread has added one meanwhile
                self._extend(arrays)

    def programs(self) -> list[tuple[Program, tuple[Pin, ...]]]:
        """The variants in the form that a `Repetition` runs. No older than `runners`."""
        return [(x.executable.program, x.variant.pins) for x in self.variants]

    def link(self, plan: AnyPlan, hosts: Hosts | None = None) -> Executable:
        """A model's plan names its host functions, so they need not be given."""
        if isinstance(plan, FlowPlan) and plan.hosts:
            from plait.frontends.onnx.hosts import bind_hosts

            hosts = bind_hosts(plan.hosts)
        return super().link(plan, hosts)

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
        """Whether any is new."""
        known = {variant.identity for variant in self.compiled.variants}
        if new := [variant for variant in variants if variant.identity not in known]:
            self._adopt([replace(x, plan=self.weights.shared(x.plan)) for x in new])
        return bool(new)

    def _adopt(self, variants: Sequence[Variant]) -> None:
        pairs = ((variant, self.link(variant.plan)) for variant in variants)
        self.keep(*(_Linked(x, code, _runner(code, x.pins)) for x, code in pairs))
        self.compiled = replace(self.compiled, variants=tuple(x.variant for x in self.variants))
        runners = tuple(x.runner for x in self.variants)
        self.try_variants = runners[0] if len(runners) == 1 else partial(_first_result, runners)
        self.runners: tuple[Runner, ...] = runners  # last, so that it is never the newer


def _first_result(runners: Sequence[Runner], arrays: Arrays) -> Arrays | None:
    for runner in runners:
        if (results := runner(arrays)) is not None:
            return results
    return None


def _runner(executable: Executable, pins: Sequence[Pin]) -> Runner:
    run = executable.run
    return (lambda arrays: run(arrays) if _match(pins, arrays) else None) if pins else run


def _match(pins: Sequence[Pin], arrays: Arrays) -> bool:
    for position, shape, data in pins:
        array = arrays[position]
        if not isinstance(array, np.ndarray) or array.shape != shape or array.tobytes() != data:
            return False
    return True
