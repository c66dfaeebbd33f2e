"""The schedule of a counted loop. A super-kernel follows it, and actors run the plain loop."""

from __future__ import annotations

from dataclasses import field
from typing import TYPE_CHECKING, NamedTuple

from plait.ir.sizes import Size
from plait.ops.control import For
from plait.records import dataclass

if TYPE_CHECKING:
    from plait.transforms.loops.dependence import WrittenRange
    from plait.transforms.loops.forms import Counter
    from plait.transforms.loops.inequalities import Condition
    from plait.transforms.loops.lanes import LanePlan
    from plait.transforms.loops.reductions import Reduction


class Sharing(NamedTuple):
    """How threads share a loop: its cost, and what must be saved or privatised first."""

    ticks: Size  # of a trip
    is_open: bool
    is_uneven: bool
    cannot_fail: Condition
    saved: tuple[tuple[int, WrittenRange], ...]  # the storages to restore if it does fail
    histograms: tuple[int, ...]  # those of which each block adds to a copy
    is_long: bool  # whether many trips of a short body make it worth leaving the actors


@dataclass(frozen=True, eq=False)
class Schedule:
    """The plan for a parallel or vectorised loop. Storages are positions among its parameters."""

    counter: Counter
    independence: Condition
    pivot: Size | None  # a trip that runs alone, after all earlier ones and before later ones
    may_overlap: tuple[tuple[int, int], ...]
    reductions: tuple[Reduction, ...]
    sharing: Sharing | None
    lanes: LanePlan | None
    has_inner_loops: bool
    is_seldom_plain: bool  # whether vectors make all but a few of its trips

    @property
    def is_tested(self) -> bool:
        """Whether only the running program knows if the trips are independent."""
        return self.independence is not True or bool(self.may_overlap)


@dataclass(frozen=True, eq=False)
class ScheduledFor(For):
    """A `For` with what `schedule_loops` has decided about it."""

    schedule: Schedule | None = field(default=None, repr=False)
    symbols: tuple[Size, ...] = field(default=(), repr=False)  # all that the schedule needs
    unrolled: int = 0  # all its trips, if they are to be written one after the other
    threads: str = ""  # for people: whether threads share it, or why not
    vectors: str = ""
