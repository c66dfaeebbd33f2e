"""Writes records in Chrome's trace format, which Perfetto opens."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from plait.api.names import plain
from plait.diagnostics.timings import KernelTime, kernel_times
from plait.runtime.recording import PlanRecord


def trace_of(records: Sequence[PlanRecord], thread_names: Mapping[int, str]) -> dict[str, Any]:
    """A thread that has no name is one of the pool's."""
    slices = [each for record in records for each in record.slices]
    start = min((each.begin for each in slices), default=0)
    events: list[dict[str, Any]] = [{"ph": "M", "name": "process_name", "args": {"name": "Plait"}}]
    for thread in sorted({each.thread for each in slices}):
        name = {"name": plain(thread_names.get(thread, "Plait worker"))}
        events.append({"ph": "M", "name": "thread_name", "tid": thread, "args": name})
    timed = (event for record in records for event in _events(record, start))
    events += sorted(timed, key=lambda event: (event["ts"], -event["dur"]))
    process = os.getpid()
    return {
        "traceEvents": [{"pid": process, "tid": 0, "ts": 0, **event} for event in events],
        "displayTimeUnit": "ns",
        "otherData": {"dropped_events": sum(record.dropped for record in records)},
    }


def _events(record: PlanRecord, start: int) -> Iterator[dict[str, Any]]:
    labels = {site: _label(time) for site, time in kernel_times(record).items()}
    for site, is_help, thread, begin, end, _ in record.slices:
        label = labels.get(site, {"name": "loop" if is_help else "call", "cat": "call"})
        times = {"ts": (begin - start) / 1e3, "dur": (end - begin) / 1e3}
        yield {"ph": "X", "tid": thread, **times, **label, **({"cat": "share"} if is_help else {})}


def _label(time: KernelTime) -> dict[str, Any]:
    origins = list(map(plain, time.origins))
    name = origins[0] if origins and origins[0] else time.name
    return {"name": name, "cat": time.pattern, "args": {"kernel": time.name, "origins": origins}}
