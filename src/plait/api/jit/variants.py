"""Makes the variant for a call: translates, finds or compiles the plan, and links it.

The passes are imported only if a plan has to be compiled.
"""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from plait.api.jit.digest import digest_of
from plait.api.jit.errors import Errors
from plait.api.jit.fallback import callers_level
from plait.api.jit.reasons import Summary, reason_for, summarise
from plait.api.jit.tracing import Attempt, Traced, trace
from plait.api.plan_cache import read_plan, write_plan
from plait.api.request import Request
from plait.devices.registry import backend_for
from plait.errors import FallbackWarning
from plait.frontends.numpy.host_runs import Rehearsal
from plait.kernelbuild.tally import Count, total
from plait.ops.hosts import host_functions
from plait.runtime import Entry, Executable
from plait.runtime.calls import Convention
from plait.runtime.flow import AnyPlan

_log = logging.getLogger("plait.jit")


class JitVariant(NamedTuple):
    entry: Entry  # first, as `Dispatch` needs; it borrows the next two
    convention: Convention
    executable: Executable
    digest: str
    summary: Summary
    fallbacks: Sequence[str]
    errors: Errors
    rehearsal: Rehearsal | None  # of the call that it was made for


def make_variant(
    jitted: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    attempt: Attempt,
    earlier: Sequence[JitVariant],
) -> JitVariant:
    function: Callable[..., Any] = jitted.__wrapped__
    name, request = jitted.__qualname__, jitted._request
    options = request.options
    traced = trace(function, args, kwargs, jitted._history, options.strict, attempt)
    rehearsal = None
    if traced.runners:
        from plait.api.jit import rehearsing

        retrace = partial(trace, function, args, kwargs, jitted._history, options.strict, attempt)
        traced, rehearsal = rehearsing.traced_for_real(
            retrace, traced, attempt, request, args, kwargs
        )
        rehearsing.retire_if_dominated(jitted, traced)
    attempt.is_translated = True
    if _log.isEnabledFor(logging.DEBUG):
        reason = reason_for(traced.boundary, [variant.summary for variant in earlier])
        _log.debug("compiling %s: %s", name, reason)
    if traced.fallbacks and all(traced.fallbacks != other.fallbacks for other in earlier):
        calls = "".join(f"\n  {line}" for line in traced.fallbacks)
        message = f"{name} makes calls that run in Python. With strict=True they are errors.{calls}"
        warnings.warn(message, FallbackWarning, stacklevel=callers_level())
    digest = digest_of(traced.module)
    plans = {variant.digest: variant.executable.plan for variant in earlier}
    plan = plans.get(digest) or plan_for(traced, digest, request)
    executable = backend_for(options.device).load(plan, options, host_functions(traced.module))
    entry, summary = executable.entry(traced.convention), summarise(traced.boundary)
    notes = traced.fallbacks, traced.errors, rehearsal
    return JitVariant(entry, traced.convention, executable, digest, summary, *notes)


def plan_for(traced: Traced, digest: str, request: Request) -> AnyPlan:
    return read_plan(digest, request) or _compile(traced, digest, request)


def _compile(traced: Traced, digest: str, request: Request) -> AnyPlan:
    from plait.compiler import compile_module

    degraded = total(Count.DEGRADED_BUILDS)
    device = backend_for(request.options.device).device(request.options)
    plan = compile_module(traced.module, device, request.options, traced.example_sizes)
    if total(Count.DEGRADED_BUILDS) == degraded:  # or compiling it again might give faster code
        write_plan(digest, request, plan)
    return plan
