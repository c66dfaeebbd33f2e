"""The executable: a plan bound to its loaded code."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

from plait.options import Options
from plait.runtime import _core
from plait.runtime.calls import Convention
from plait.runtime.flow import AnyPlan, FlowPlan, as_flow
from plait.runtime.threads import settle_pool

Hosts: TypeAlias = Mapping[str, Callable[..., Sequence[Any]]]

_DEEPEST = 2**62
_MAX_BYTES = 2**63 - 1


class Executable:
    """Runs `plan`, from any number of threads at once, within the limits that `options` set.

    `entries[i]` is the address of `plan.kernels[i]`, and `owner` keeps that code loaded. `hosts`
    has the function for each of the plan's host actors. `deferred` chooses the test device, whose
    actors complete later by an event. With an `accelerator`, the memory limit is on its memory.
    A malformed plan raises ValueError.
    """

    def __init__(
        self,
        plan: AnyPlan,
        entries: Sequence[int],
        owner: object,
        options: Options | None = None,
        hosts: Hosts | None = None,
        deferred: bool = False,
        accelerator: _core.Accelerator | None = None,
    ) -> None:
        settle_pool()
        options = options or Options()
        threads = min(options.threads or _core.MAX_THREADS, _core.MAX_THREADS)
        depth = min(options.max_depth, _DEEPEST)
        memory = min(options.memory_limit or _MAX_BYTES, _MAX_BYTES)
        self.plan = plan
        self._setup = _core.Setup(
            entries, owner, threads, depth, options.timeout, memory, deferred, accelerator
        )
        self._native: _core.Segment | _core.Program
        if isinstance(plan, FlowPlan):
            functions = tuple((hosts or {})[name] for name in plan.hosts)
            self._native = _core.Program(plan, self._setup, functions)
        else:
            self._native = _core.Segment(plan, self._setup)
        self.run = self._native.run

    @cached_property
    def program(self) -> _core.Program:
        """The form that a `Repetition` runs."""
        if isinstance(self._native, _core.Program):
            return self._native
        assert not isinstance(self.plan, FlowPlan)
        return _core.Program(as_flow(self.plan), self._setup, ())

    def entry(self, convention: Convention) -> _core.Entry:
        """What a `Dispatch` calls. It is valid while this and `convention` are alive."""
        return _core.Entry(convention, self._native)

    def time_launches(self, inputs: Sequence[Any]) -> list[float]:
        """Runs the plan and times each launch. Only for a plan with no control flow."""
        assert isinstance(self._native, _core.Segment)
        return self._native.time_launches(inputs)
