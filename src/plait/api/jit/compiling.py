"""Makes the variant for a call: translates, finds or compiles the plan, and links it.

The passes are imported only if a plan has to be compiled.
"""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from plait.api.jit.digest import digest_of
from plait.api.jit.fallback import callers_level
from plait.api.jit.reasons import reason_for, summarise
from plait.api.jit.tracing import Attempt, trace
from plait.api.jit.trials import Trial
from plait.api.jit.variants import JitVariant
from plait.errors import FallbackWarning
from plait.frontends.calls.convention import convention_of_refusal
from plait.ir.graph import Module
from plait.ops.gradients import Checkpoint
from plait.ops.hosts import host_functions

_log = logging.getLogger("plait.jit")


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
    _warn_of_idle_checkpoints(name, traced.module)
    digest = digest_of(traced.module)
    plan = jitted._program.plan_for(traced.module, traced.example_sizes, digest)
    executable = jitted._program.link(plan, host_functions(traced.module))
    entry, summary = executable.entry(traced.convention), summarise(traced.boundary)
    notes = traced.fallbacks, traced.errors, rehearsal
    variant = JitVariant(entry, traced.convention, executable, digest, summary, *notes)
    if (packers := traced.boundary.packers) and jitted._may_prefer_python():
        Trial(jitted, variant, [*packers.values()], convention_of_refusal(traced.boundary))
    return variant


def _warn_of_idle_checkpoints(name: str, module: Module) -> None:
    if any(type(node.op) is Checkpoint for node in module.walk()):
        from plait.transforms.autodiff.checkpoints import unrepeatable

        if places := "".join(f"\n  {line}" for line in unrepeatable(module)):
            message = f"{name} has a checkpoint of code that cannot be repeated.{places}"
            warnings.warn(message, FallbackWarning, stacklevel=callers_level())
