"""The profiler's raw records of calls. Times are in nanoseconds."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple
from weakref import WeakValueDictionary

from plait.records import dataclass
from plait.runtime import _core
from plait.runtime.flow import AnyPlan


class Total(NamedTuple):
    """The sums over all runs of one site."""

    runs: int = 0  # not counted for a loop or a function within a super-kernel
    time: int = 0
    thread_time: int = 0  # each launch's time, by the threads that it was divided between
    flops: float = 0
    bytes: float = 0


class TimeSlice(NamedTuple):
    """An interval that a thread spent in a launch, a super-kernel, a host actor or a whole call."""

    site: int
    is_help: bool  # a share of a launch that another thread made
    thread: int
    begin: int
    end: int
    held: int  # the bytes in use at its end, beyond those before the call


@dataclass(frozen=True)
class PlanRecord:
    """The profile of one plan's calls.

    Its sites are the plan itself, and then its launches, checks and actors. The parts of a
    super-kernel follow its actor.
    """

    plan: AnyPlan
    sites: Sequence[object]
    totals: Sequence[Total]  # by site
    slices: Sequence[TimeSlice]
    sizes: Mapping[int, Sequence[int]]  # by a segment's first launch: those of its largest run
    dropped: int  # slices for which there was no room; the totals still have their time
    most_held: int


class Recording:
    """Records every call in the process, from now until `finish`."""

    def __init__(self) -> None:
        self._native = _core.Recording()
        self._left_out: list[AnyPlan] = []
        _open[id(self)] = self

    def finish(self) -> list[PlanRecord]:
        self._native.close()
        _open.pop(id(self), None)
        return [
            PlanRecord(
                sites[0],
                sites,
                [Total(*x) for x in totals],
                [TimeSlice(*x) for x in slices],
                *others,
            )
            for sites, totals, slices, *others in self._native.plans()
            if not any(sites[0] is plan for plan in self._left_out)
        ]


_open: WeakValueDictionary[int, Recording] = WeakValueDictionary()


def leave_out(plan: AnyPlan) -> None:
    """Keeps a plan that only the compiler runs out of the recordings that are open."""
    for reference in _open.valuerefs():
        if recording := reference():
            recording._left_out.append(plan)
