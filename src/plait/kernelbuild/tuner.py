"""The autotuner: times schedules, and keeps the default unless one is right and clearly faster.

Areas are taken from the costliest down until the time budget is spent. For each, all candidates are
timed (the race). The fastest is then timed afresh against the default (the duel), because the best
of many noisy samples flatters itself.
"""

import logging
import math
import statistics
import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import TypeAlias

from plait.devices.registry import backend_for
from plait.errors import RunError
from plait.fusion.fused import FusedArea
from plait.ir.compound import carried_shape, carried_symbols
from plait.ir.graph import Module
from plait.ir.scopes import mentioned_in, types_of
from plait.ir.sizes import Symbol, as_atom, evaluate, symbols_of
from plait.kernelbuild.fingerprint import compiler_fingerprint
from plait.kernelbuild.jobs import JobKind, JobState
from plait.kernelbuild.manager import BuildManager
from plait.kernelbuild.prebuild import KernelRequest, structure_of
from plait.kernelbuild.store import EntryKind
from plait.kernelbuild.tally import Count, record
from plait.kernelbuild.trials import Loader, Trial, agree
from plait.kernels.kernel import Kernel
from plait.ops.sizing import RequireSize
from plait.ops.sources import constant_of
from plait.options import Options
from plait.partition.segment import Segment
from plait.records import dataclass
from plait.runtime import Executable, thread_count

Sizes: TypeAlias = Mapping[str, int]

BUDGET_SECONDS = 120.0

_GUESSES = ((1, 32), (2, 256))  # for the first axis of an input, and for its other axes
_STAGE_SECONDS = 0.5
_MIN_RACE_ROUNDS, _MIN_DUEL_ROUNDS, _MAX_ROUNDS = 3, 11, 101
_CLEAR_GAIN = 0.97
_CLEAR_MAJORITY = 0.75

_log = logging.getLogger("plait")


def tune(
    manager: BuildManager,
    module: Module,
    segments: Sequence[Segment],
    options: Options,
    example: Sizes | None,
) -> dict[FusedArea, Hashable]:
    threads = min(thread_count(), options.threads or thread_count())
    backend = backend_for(options.device)
    load, machine = (
        partial(backend.load, options=Options(threads=threads)),
        f"{threads} of {backend.key()}",
    )
    # No trial could know a size that arises as the program runs.
    given = set(carried_symbols(types_of(module.main.parameters)))
    areas = [a for part in segments for a in part.areas if mentioned_in(a.as_graph()) <= given]
    return Tuner(manager, load, machine, trial_sizes(module, example)).choose(areas)


def trial_sizes(module: Module, example: Sizes | None) -> list[Sizes]:
    """The sizes at which a schedule must win: those of `example`, or a small and a large guess.

    Kernels trust their sizes, so those that the module is not valid for are left out.
    """
    axes = {
        atom: axis
        for parameter in module.main.parameters
        for axis, size in enumerate(carried_shape(parameter.any_type))
        if isinstance(atom := as_atom(size), Symbol)
    }
    checks = (node.op.size for node in module.walk() if isinstance(node.op, RequireSize))
    guards = [*module.guards, *(size for size in checks if symbols_of(size) <= axes.keys())]
    found: list[Sizes] = []
    for guess in _GUESSES:
        sizes = {s.name: int(max(s.low, min(guess[axis > 0], s.high))) for s, axis in axes.items()}
        sizes.update(example or {})
        is_valid = all(s.low <= sizes[s.name] <= s.high for s in axes)
        if is_valid and sizes not in found and all(evaluate(g, sizes) >= 0 for g in guards):
            found.append(sizes)
    return found


@dataclass(frozen=True, eq=False)
class _Entrant:
    schedule: Hashable
    runs: Sequence[tuple[Trial, Executable]]

    def seconds(self) -> list[float]:
        return [max(trial.seconds(executable), 1e-9) for trial, executable in self.runs]


@dataclass(frozen=True)
class Tuner:
    """Tunes areas within a time budget, and keeps each winner in the disk cache."""

    manager: BuildManager
    load: Loader
    machine: str  # the processor and the threads that `load` gives a call
    sizes: Sequence[Sizes]
    budget_seconds: float = BUDGET_SECONDS

    def choose(self, candidates: Sequence[FusedArea]) -> dict[FusedArea, Hashable]:
        """The areas for which a schedule beats the default, with that schedule."""
        if not self.sizes:
            _log.warning("not tuning: no guessed size suits the model; give it example inputs")
            return {}
        deadline = time.monotonic() + self.budget_seconds
        weights = {v.op: constant_of(v) for area in candidates for v in area.inputs}
        weight_bytes = sum(array.nbytes for array in weights.values() if array is not None)
        groups = self._groups(candidates)
        jobs = self.manager.jobs
        contests = [jobs.add(JobKind.TUNE, default.routine.name) for _, default in groups]
        chosen: dict[FusedArea, Hashable] = {}
        for job, (areas, default) in zip(contests, groups, strict=True):
            schedules = self.manager.device.schedules(areas[0])
            key = self._key(areas[0], default, schedules)
            if (winner := self._recall(key, schedules)) is not None:
                jobs.move(job, JobState.DONE)
            elif time.monotonic() >= deadline:
                jobs.move(job, JobState.CANCELLED)
                continue
            else:
                with jobs.running(job):
                    winner = self._contest(areas[0], schedules, weight_bytes)
                if self.manager.store:
                    self.manager.store.write(EntryKind.TUNING, key, [ascii(winner).encode()])
            if winner != schedules[0]:
                chosen.update(dict.fromkeys(areas, winner))
        if skipped := jobs.count(JobKind.TUNE, JobState.CANCELLED):
            record(Count.DEGRADED_BUILDS)
            _log.warning("tuning ran out of time; %d cheaper kernels keep their defaults", skipped)
        return chosen

    def _groups(self, areas: Sequence[FusedArea]) -> list[tuple[list[FusedArea], Kernel]]:
        """Equal areas that have a choice, with their default kernel, from the costliest down."""
        equal: dict[Hashable, list[FusedArea]] = {}
        for area in areas:
            equal.setdefault(structure_of(area), []).append(area)
        defaults = self.manager.kernels.make([KernelRequest(group[0]) for group in equal.values()])
        groups = [
            (group, default)
            for group, default in zip(equal.values(), defaults, strict=True)
            if isinstance(default, Kernel) and len(self.manager.device.schedules(group[0])) > 1
        ]
        return sorted(groups, key=lambda g: -len(g[0]) * evaluate(g[1].cost, self.sizes[-1]))

    def _key(self, area: FusedArea, default: Kernel, schedules: Sequence[Hashable]) -> str:
        shapes = [
            [evaluate(size, sizes) for size in value.shape]
            for value in (*area.inputs, *area.outputs)
            for sizes in self.sizes
        ]
        return repr((compiler_fingerprint(), self.machine, default.routine.name, shapes, schedules))

    def _recall(self, key: str, schedules: Sequence[Hashable]) -> Hashable | None:
        store = self.manager.store
        if store is None or (name := store.read(EntryKind.TUNING, key)) is None:
            return None
        return {ascii(schedule).encode(): schedule for schedule in schedules}.get(name.tobytes())

    def _contest(
        self, area: FusedArea, schedules: Sequence[Hashable], weight_bytes: int
    ) -> Hashable:
        trials = [Trial(area, sizes, weight_bytes) for sizes in self.sizes]
        try:
            default, *rivals = self._entrants(area, schedules, trials)
        except RunError as error:
            _log.info("not tuning a kernel that fails on made-up inputs: %s", error)
            return schedules[0]
        if rivals and _beats(fastest := _race(rivals), default):
            return fastest.schedule
        return schedules[0]

    def _entrants(
        self, area: FusedArea, schedules: Sequence[Hashable], trials: Sequence[Trial]
    ) -> Iterator[_Entrant]:
        """The default, and then each other schedule that builds and gives the same results."""
        maker = self.manager.kernels
        kernels = maker.make(
            [KernelRequest(area), *(KernelRequest(area, other) for other in schedules[1:])]
        )
        # All are held, or a kernel that skips an element might find it right in reused memory.
        results = []
        for schedule, kernel in zip(schedules, kernels, strict=True):
            if isinstance(kernel, str):
                _log.warning("the schedule %r failed to compile: %s", schedule, kernel)
                continue
            runs = [(t, self.load(t.plan(kernel, maker.objects([kernel])))) for t in trials]
            results.append([array for t, executable in runs for array in t.results(executable)])
            if agree(results[-1], results[0]):
                yield _Entrant(schedule, runs)
            else:
                _log.warning("the schedule %r gives other results than the default", schedule)


def _rounds(entrants: Sequence[_Entrant], fewest: int) -> dict[_Entrant, list[list[float]]]:
    """Interleaved timings, so that a drift in the machine's speed affects all alike."""
    deadline = time.monotonic() + _STAGE_SECONDS
    timings: dict[_Entrant, list[list[float]]] = {entrant: [] for entrant in entrants}
    for number in range(_MAX_ROUNDS):
        if number >= fewest and time.monotonic() > deadline:
            break
        for entrant in reversed(entrants) if number % 2 else entrants:
            timings[entrant].append(entrant.seconds())
    return timings


def _race(entrants: Sequence[_Entrant]) -> _Entrant:
    if len(entrants) == 1:
        return entrants[0]
    timings = _rounds(entrants, _MIN_RACE_ROUNDS)
    return min(entrants, key=lambda entrant: statistics.median(map(math.prod, timings[entrant])))


def _beats(rival: _Entrant, default: _Entrant) -> bool:
    """At every trial size, by a clear margin and in most rounds."""
    timings = _rounds([rival, default], _MIN_DUEL_ROUNDS)
    for trial in range(len(default.runs)):
        ratios = [
            a[trial] / b[trial] for a, b in zip(timings[rival], timings[default], strict=True)
        ]
        ratio, majority = statistics.median(ratios), statistics.mean(r < 1 for r in ratios)
        _log.info("%r takes %.2f of the time of %r", rival.schedule, ratio, default.schedule)
        if ratio > _CLEAR_GAIN or majority < _CLEAR_MAJORITY:
            return False
    return True
