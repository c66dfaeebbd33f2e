"""Emits the vector loop of an independent loop: each pass runs a group of trips, one in a lane.

The last group is moved back so that it is full. Its lanes that repeat a trip store nothing. A group
that gives up has changed nothing, and the loop then ends with `position` at its first trip. The
plain loop takes over from there.
"""

from collections.abc import Mapping

from plait.kernels.loops.builder import immediate
from plait.kernels.loops.code import INDEX, Code, Operand, Variable
from plait.kernels.regions.addressing import Group
from plait.kernels.regions.counted import Trips
from plait.kernels.regions.lockstep import Lockstep
from plait.kernels.regions.reducing import Scalars, combined, improves, merged, neutral
from plait.transforms.loops.lanes import LanePlan
from plait.transforms.loops.reductions import CarriedRole, Reduction

_SELECTING = (CarriedRole.EXTREME, CarriedRole.FOLLOWER, CarriedRole.FLAG)


def write_trips(trips: Trips, begin: Operand, end: Operand, scalars: Scalars) -> Scalars:
    """Makes at least one trip, in groups where it can. Gives the scalars after the last."""
    frame, b, plan = trips.frame, trips.frame.builder, trips.schedule.lanes
    if plan is None:
        return trips.write_plainly(begin, end, scalars)

    is_enough = b.apply(Code.LESS_EQUAL, plan.lanes, b.subtract(end, begin))
    uses_lanes = b.all_of([trips.is_independent, trips.holds(plan.condition), is_enough])
    position, pause = b.variable(begin), b.variable(immediate(plan.lanes, INDEX))
    variables = {n: b.variable(value) for n, value in scalars.items()}
    with b.repeat():
        with b.when(uses_lanes):
            _write_groups(trips, plan, position, end, variables)
        with b.when(b.apply(Code.LESS_EQUAL, end, first := b.get(position))):
            b.leave_repeat()
        # Where groups give up often, the plain loop takes over for longer each time.
        count = b.apply(Code.MINIMUM, b.get(pause), b.subtract(end, first))
        b.set(position, last := b.select(uses_lanes, b.add(first, count), end))
        b.set(pause, b.add(count, b.apply(Code.SHIFT_RIGHT, count, 2)))
        before = {n: b.get(variable) for n, variable in variables.items()}
        with frame.seldom(trips.schedule.is_seldom_plain):
            for n, value in trips.write_plainly(first, last, before).items():
                b.set(variables[n], value)
    return {n: b.get(variable) for n, variable in variables.items()}


def _write_groups(
    trips: Trips, plan: LanePlan, position: Variable, end: Operand, scalars: Mapping[int, Variable]
) -> None:
    frame, b, lanes = trips.frame, trips.frame.builder, plan.lanes
    reductions = trips.schedule.reductions

    def start_of(reduction: Reduction) -> Operand:
        return b.splat(neutral(reduction, b.get(scalars[reduction.position])), lanes)

    sums = {
        x.position: b.variable(start_of(x)) for x in reductions if x.role is CarriedRole.COMBINED
    }
    writer = Lockstep(trips, plan)
    with b.repeat():
        with b.when(b.apply(Code.LESS_EQUAL, end, next_trip := b.get(position))):
            b.leave_repeat()
        first = b.apply(Code.MINIMUM, next_trip, b.subtract(end, lanes))
        before = {
            x.position: b.get(sums[x.position]) if x.position in sums else start_of(x)
            for x in reductions
        }
        group = Group(trips, plan, first, b.subtract(next_trip, first))
        after = writer.write(group, before)
        for n, total in sums.items():
            b.set(total, b.select(group.is_fresh, after[n], before[n]))
        _keep(trips, group, scalars, before, after)
        b.set(position, b.add(first, lanes))
    writer.finish()
    for reduction in (x for x in reductions if x.position in sums):
        total, part = scalars[reduction.position], b.get(sums[reduction.position])
        while half := part.type.lanes // 2:
            halves = (b.shuffle(part, part, range(n, n + half)) for n in (0, half))
            part = combined(frame, reduction, *halves)
        b.set(total, combined(frame, reduction, b.get(total), part))


def _keep(
    trips: Trips, group: Group, scalars: Mapping[int, Variable], before: Scalars, after: Scalars
) -> None:
    """Merges the reductions whose parts must come in the order of the trips."""
    frame, b, lanes = trips.frame, trips.frame.builder, group.lanes
    changes = []
    for reduction in trips.schedule.reductions:
        n = reduction.position
        if n in trips.logs:
            group.store_adjacent(b.offset(trips.logs[n], group.first), after[n], None)
        elif reduction.role is CarriedRole.ORDERED:
            terms, total = b.select(group.is_fresh, after[n], before[n]), b.get(scalars[n])
            for lane in range(lanes):
                total = combined(frame, reduction, total, b.extract(terms, lane))
            b.set(scalars[n], total)
        elif reduction.role is CarriedRole.LAST:
            b.set(scalars[n], b.extract(after[n], lanes - 1))
        elif reduction.role is CarriedRole.EXTREME:
            changes.append(improves(frame, reduction, before[n], after[n]))
        elif reduction.role is CarriedRole.FLAG:
            changes.append(b.apply(Code.NOT_EQUAL, before[n], after[n]))
    if not changes:
        return
    selecting = [x for x in trips.schedule.reductions if x.role in _SELECTING]
    with b.when(b.any(b.any_of(changes)), rarely=True):
        spilled = {x.position: group.spill(after[x.position]) for x in selecting}
        starts = {n: b.get(scalars[n]) for n in spilled}
        with b.loop(group.repeated, lanes) as each:
            parts = {n: b.load(b.offset(memory, each)) for n, memory in spilled.items()}
            totals = {n: b.get(scalars[n]) for n in spilled}
            for n, value in merged(frame, selecting, starts, totals, parts).items():
                b.set(scalars[n], value)
