"""All that is known of one call: what the compiler decided, and what a trial run measured."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from plait.diagnostics.borders import FusionBoundary, borders_of
from plait.diagnostics.subject import Subject
from plait.diagnostics.timings import FlowTime, KernelTime, flow_times, kernel_times
from plait.errors import RunError
from plait.kernelbuild.transcript import Transcript
from plait.ops.hosts import host_functions
from plait.runtime.flow import FlowPlan
from plait.runtime.plan import SegmentPlan, launches_of
from plait.runtime.recording import PlanRecord, Recording

_TRIAL_SECONDS = 0.3
_MAX_TRIALS = 8


@dataclass(frozen=True)
class Facts:
    subject: Subject
    transcript: Transcript
    record: PlanRecord  # of one call
    failure: str  # the error with which that call ended, if it did

    @property
    def seconds(self) -> float:
        return self.record.totals[0].time / 1e9

    @property
    def segments(self) -> Sequence[SegmentPlan]:
        plan = self.record.plan
        return plan.segments if isinstance(plan, FlowPlan) else (plan,)

    @cached_property
    def times(self) -> Mapping[int, KernelTime]:
        return kernel_times(self.record)

    @cached_property
    def flow(self) -> Sequence[FlowTime]:
        return sorted(flow_times(self.record), key=lambda each: -each.seconds)

    def site_of(self, part: object) -> int:
        return self._sites[id(part)]

    def sizes_of(self, segment: SegmentPlan) -> Sequence[int]:
        """The value of each formula in its largest run. Empty if it launched nothing."""
        launches = launches_of(segment)
        return self.record.sizes.get(self.site_of(launches[0]), ()) if launches else ()

    @cached_property
    def _sites(self) -> Mapping[int, int]:
        return {id(site): number for number, site in enumerate(self.record.sites)}

    @cached_property
    def borders(self) -> Sequence[FusionBoundary]:
        return list(borders_of(self.transcript, self.subject.options.fuse))


def gather(subject: Subject) -> Facts:
    """The fastest of a few runs counts. A program that calls Python, which may act, runs once."""
    executable, transcript = subject.compile()
    deadline, records, failure = time.monotonic() + _TRIAL_SECONDS, [], None
    for trial in range(1 if host_functions(subject.module) else _MAX_TRIALS):
        recording = Recording()
        try:
            subject.call(executable)
        except Exception as error:  # a host call may raise anything
            failure = error
        finally:
            records += [each for each in recording.finish() if each.plan is executable.plan]
        if failure or time.monotonic() > deadline + (0 if trial else _TRIAL_SECONDS):
            break
    if failure and not records:  # the call did not start
        raise failure
    fastest = min(records, key=lambda each: each.totals[0].time)
    return Facts(subject, transcript, fastest, _described(failure) if failure else "")


def _described(error: Exception) -> str:
    return str(error) if isinstance(error, RunError) else f"{type(error).__name__}: {error}"
