"""Memory over time: the bytes in use during the trial run, and where each segment keeps them."""

from itertools import accumulate
from typing import Any

from plait.diagnostics.facts import Facts
from plait.diagnostics.page.lifetimes import Lifetimes
from plait.diagnostics.page.units import Units
from plait.runtime.plan import Home, SegmentPlan, launches_of

_MAX_POINTS = 3000
_MAX_MAPS = 12


def memory_of(facts: Facts, units: Units) -> dict[str, Any]:
    idle: dict[int, int] = {}
    maps = [found for plan in facts.segments if (found := _map(plan, facts, units, idle))]
    maps.sort(key=lambda each: -each["bytes"])
    start = min((each.begin for each in facts.record.slices), default=0)
    slices = [each for each in facts.record.slices if each.site and not each.is_help]
    slices.sort(key=lambda each: each.end)
    step = len(slices) // _MAX_POINTS + 1
    batches = (slices[n : n + step] for n in range(0, len(slices), step))
    peaks = (max(batch, key=lambda each: each.held) for batch in batches)
    timeline = [
        ((end - start) / 1e9, held, max(held - idle.get(site, 0), 0), units.numbers.get(site))
        for site, _, _, _, end, held in peaks
    ]
    lifetimes = Lifetimes(facts, units)
    if facts.transcript.super_kernels and lifetimes.arrays:
        maps.insert(0, _heap_map(lifetimes))
    peak = [(x.unit, x.type, x.bytes, x.is_earlier) for x in lifetimes.at_peak()]
    return {"timeline": timeline, "maps": maps[:_MAX_MAPS], "peak": peak}


def _heap_map(lifetimes: Lifetimes) -> dict[str, Any]:
    """A heap has no slots, so each array is drawn in the lowest gap that holds it."""
    blocks: list[tuple[int, int, int, int, int, bool]] = []
    live: list[tuple[int, int, int]] = []
    for array in sorted(lifetimes.arrays, key=lambda array: array.first):
        live, offset = sorted(each for each in live if each[2] >= array.first), 0
        for start, end, _ in live:
            offset = offset if offset + array.bytes <= start else end
        live.append((offset, offset + array.bytes, array.last))
        blocks.append((offset, array.bytes, array.first, array.last, array.unit, False))
    end = max(block[0] + block[1] for block in blocks)
    return {"bytes": end, "slots": None, "units": lifetimes.steps, "blocks": blocks}


def _map(
    plan: SegmentPlan, facts: Facts, units: Units, idle: dict[int, int]
) -> dict[str, Any] | None:
    """Adds to `idle`, for each launch, the bytes of the slots that hold nothing of use then."""
    if not (sizes := facts.sizes_of(plan)):
        return None
    launches = sorted(launches_of(plan), key=lambda launch: launch.area)
    uses: dict[int, list[int]] = {}
    for step, launch in enumerate(launches):
        for number in launch.buffers:
            uses.setdefault(number, []).append(step)
    *offsets, end = accumulate((sizes[formula] for formula in plan.slots), initial=0)
    members = [units.numbers[facts.site_of(launch)] for launch in launches]
    blocks, changes = [], [0] * (len(launches) + 1)
    for number, steps in uses.items():
        buffer, first, last = plan.buffers[number], steps[0], steps[-1]
        bytes = sizes[buffer.bytes]
        if buffer.home is Home.SLOT:
            blocks.append((offsets[buffer.index], bytes, first, last, members[first], False))
        elif buffer.home is Home.OWNED:
            last = len(launches) - 1
            blocks.append((end, bytes, first, last, members[first], True))
            end += bytes
        else:
            continue
        changes[first] += bytes
        changes[last + 1] -= bytes
    for launch, live in zip(launches, accumulate(changes), strict=False):
        idle[facts.site_of(launch)] = end - live
    return (
        {"bytes": end, "slots": len(plan.slots), "units": members, "blocks": blocks}
        if end
        else None
    )
