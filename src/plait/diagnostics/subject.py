"""One call of a model or of a jitted function, in the form that can be compiled and run apart."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from plait.api.compiling import read_program, sizes_of_call, translate_program
from plait.api.eager.operands import remote_among
from plait.api.inputs import merge_inputs, prepare_inputs
from plait.api.jit.function import Jitted
from plait.api.jit.variants import Sole, report_change
from plait.api.model import Model
from plait.compiler import compile_module
from plait.devices.registry import backend_for
from plait.frontends.calls.history import History
from plait.ir.graph import Module
from plait.kernelbuild.transcript import Transcript
from plait.ops.hosts import host_functions
from plait.options import Options
from plait.runtime import Executable
from plait.runtime.calls import OutputSource, OutputSpec


@dataclass(frozen=True)
class Subject:
    name: str
    module: Module
    options: Options
    sizes: Mapping[str, int]  # of the symbols in this call
    outputs: Sequence[str]  # their names, if they have any
    fallback_reason: str
    call: Callable[[Executable], Any]  # which leaves the user's arrays as they are
    lines: Mapping[str, str] = field(default_factory=dict)  # of Python source, by origin
    outside: Sequence[str] = ()  # the origins of fallbacks that run around the plan, not within it

    def compile(self) -> tuple[Executable, Transcript]:
        backend, transcript = backend_for(self.options.device), Transcript()
        plan = compile_module(
            self.module, backend.device(self.options), self.options, self.sizes, transcript
        )
        return backend.load(plan, self.options, host_functions(self.module)), transcript


def arrays_for(model: Model, *args: Any, **kwargs: Any) -> list[Any]:
    """The inputs of the call `model(*args, **kwargs)`, in order."""
    if len(args) > 1:
        raise TypeError("a model takes one dict of inputs, or its inputs by name")
    names = [spec.name for spec in model.inputs]
    return prepare_inputs(merge_inputs(args[0] if args else None, kwargs, names), model.inputs)


def of_model(model: Model, arrays: Sequence[Any]) -> Subject:
    source, request = model._dispatcher.source, model._dispatcher.request
    options = request.options
    module = translate_program(read_program(source), request, arrays).module
    name = Path(source.path or "model").name
    reason = "the operator has no native kernel, so it runs in Python"
    sizes = sizes_of_call(module, arrays)
    outputs = [spec.name for spec in model.outputs]
    return Subject(name, module, options, sizes, outputs, reason, lambda code: code.run(arrays))


def of_function(
    jitted: Jitted[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Subject:
    """As at its first call. The call writes to copies, and assigns to no variable or attribute."""
    from plait.api.jit.rehearsing import on_copies, traced_for_real
    from plait.api.jit.tracing import Attempt, trace

    if remote := remote_among((args, kwargs)):
        subject: Subject = remote.on_host(lambda *a, **k: of_function(jitted, a, k), args, kwargs)
        return subject
    name, options = jitted.__qualname__, jitted._request.options
    attempt = Attempt(jitted._is_exact)  # or it could be traced as another program
    retrace = partial(trace, jitted.__wrapped__, args, kwargs, History(), options.strict, attempt)
    traced, rehearsal = traced_for_real(retrace, retrace(), attempt, jitted._request, args, kwargs)
    feeds = tuple(on_copies(feed, rehearsal.stand_in) for feed in traced.convention.feeds)
    convention = traced.convention._replace(
        feeds=feeds, pieces=(OutputSpec(OutputSource.CONSTANT),)
    )

    def call(executable: Executable) -> None:
        Sole((executable.entry(convention),), partial(report_change, name))(*args, **kwargs)

    reason = "the function is not one that Plait compiles, so Python runs it"
    return Subject(
        name, traced.module, options, traced.example_sizes, (), reason, call, traced.lines
    )
