"""Rehearsal: infers the result types of a function's host calls by making them for real.

Tracing stops at a call whose type is not known. That much of the program is compiled and rehearsed
on the call's own arguments (`frontends/numpy/host_runs.py`), and then it is traced again.
"""

import logging
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from plait.api.jit.digest import digest_of
from plait.api.jit.host_costs import is_dominated
from plait.api.jit.tracing import Attempt, Traced
from plait.api.jit.variants import Sole, report_change
from plait.api.program import CompiledProgram
from plait.api.request import Request
from plait.devices.registry import HOST
from plait.errors import CompileError, RunMemoryError, RunTimeoutError
from plait.frontends.numpy.host_runs import Rehearsal
from plait.ops.collectives import Collective
from plait.ops.hosts import host_functions
from plait.runtime.calls import Convention, InputBinding, OutputSource, OutputSpec, Role
from plait.runtime.recording import leave_out

_MAX_REHEARSALS = 24

_log = logging.getLogger("plait.jit")


def traced_for_real(
    trace: Callable[[], Traced],
    traced: Traced,
    attempt: Attempt,
    request: Request,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> tuple[Traced, Rehearsal]:
    """A trace in which only the calls that these arguments do not reach are still unknown."""
    rehearsal = Rehearsal()
    request = replace(request, options=replace(request.options, device=HOST.name))
    for _ in range(_MAX_REHEARSALS):
        rehearsal.runners = traced.runners
        is_known = all(runner.forms for runner in traced.runners)
        if is_known or not _rehearse(traced, request, rehearsal, args, kwargs):
            _require_way_back(traced, attempt.is_exact)
            return traced, rehearsal
        attempt.budget.spent = 0
        traced = trace()
    raise CompileError(f"it makes over {_MAX_REHEARSALS} different calls into Python")


def _require_way_back(traced: Traced, is_exact: bool) -> None:
    """Refuses a host call of unsure type after an effect: a surprise would restart the call."""
    has_collectives = _has_collectives(traced)
    for runner in traced.runners:
        runner.follows_effects |= has_collectives
        is_unsure = not runner.forms or (runner.is_guess and is_exact)
        if is_unsure and runner.follows_effects and not traced.errors.can_replay:
            why = "depends on the data" if runner.forms else "is not known until it is made"
            raise CompileError(
                f"{runner.origin}: the type of this call's result {why}, and an effect may come "
                "before it. Make the call outside the compiled function."
            )


def _has_collectives(traced: Traced) -> bool:
    return any(type(node.op) is Collective for node in traced.module.walk())


def retire_if_dominated(jitted: Any, traced: Traced) -> None:
    """Once they prove frequent, calls into Python that outweigh the rest leave all to Python."""
    if jitted._may_prefer_python() and is_dominated(traced.module, set(traced.example_sizes)):
        for runner in traced.runners:
            runner.on_busy = partial(_retire, weakref.ref(jitted), traced.convention)


def _retire(owner: Callable[[], Any], convention: Convention) -> None:
    jitted = owner()
    is_kept = jitted and any(x.convention is convention for x in jitted._variants)
    if is_kept and jitted._fallback.prefer(convention):
        _log.debug("Python runs %s, which mostly calls into Python", jitted.__qualname__)
        jitted._drop(convention)


def _rehearse(
    traced: Traced, request: Request, rehearsal: Rehearsal, args: Any, kwargs: Mapping[str, Any]
) -> bool:
    """Whether it has come to a call that was not known."""
    module = traced.module
    if _has_collectives(traced):  # the other processes would take it for the real call
        return False
    program = CompiledProgram[None](request)
    plan = program.plan_for(module, traced.example_sizes, digest_of(module))
    leave_out(plan)  # a profile counts only the user's calls
    executable = program.link(plan, host_functions(module))
    feeds = tuple(on_copies(feed, rehearsal.stand_in) for feed in traced.convention.feeds)
    convention = traced.convention._replace(
        feeds=feeds, pieces=(OutputSpec(OutputSource.CONSTANT),)
    )
    try:
        with rehearsal.running(is_real=False):
            missed = partial(report_change, "the function")
            Sole((executable.entry(convention),), missed)(*args, **kwargs)
    except (RunTimeoutError, RunMemoryError):
        raise
    except Exception:  # the real call will fail in the same way, unless it is this
        return rehearsal.learner() is not None
    return False


def on_copies(feed: InputBinding, stand_in: Callable[[Any], Any]) -> InputBinding:
    """An input binding that gives the plan copies of all that it could change."""
    if not (feed.arrange or feed.role is Role.WRITTEN):
        return feed
    return feed._replace(arrange=partial(_copied, feed, stand_in))


def _copied(
    feed: InputBinding, stand_in: Callable[[Any], Any], *objects: Any
) -> tuple[Any, ...] | None:
    if not feed.arrange:
        return (objects[0].transpose(feed.order).copy(),)
    inputs = feed.arrange(*map(stand_in, objects))
    is_array = isinstance(objects[0], np.ndarray)
    return inputs and ((inputs[0].copy(), *inputs[1:]) if is_array else inputs)
