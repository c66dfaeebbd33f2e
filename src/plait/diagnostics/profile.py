"""`profile`: where the time of calls goes."""

import json
import os
import threading
from collections.abc import Iterator, Sequence
from typing import Self

from plait.diagnostics.text import counted, duration, first_of, table
from plait.diagnostics.timings import HOST, FlowTime, KernelTime, flow_times, kernel_times
from plait.diagnostics.trace import trace_of
from plait.files import replace_with
from plait.runtime.recording import PlanRecord, Recording

_MAX_ROWS = 20


class Profile:
    """The calls that the process made within a `with` block. Each list has the slowest first."""

    def __init__(self) -> None:
        self._recording: Recording | None = None
        self._records: list[PlanRecord] = []
        self._thread_names: dict[int, str] = {}

    def __enter__(self) -> Self:
        if self._recording:
            raise RuntimeError("this profile is open already; call plait.profile() for another")
        self._recording = Recording()
        return self

    def __exit__(self, *exception: object) -> None:
        assert self._recording
        self._records += self._recording.finish()
        self._recording = None
        self._thread_names |= {t.native_id: t.name for t in threading.enumerate() if t.native_id}

    @property
    def calls(self) -> int:
        return sum(record.totals[0].runs for record in self._finished())

    @property
    def seconds(self) -> float:
        """Of the calls, from start to end."""
        return sum(record.totals[0].time for record in self._finished()) / 1e9

    @property
    def kernels(self) -> list[KernelTime]:
        return [time for time in self._times() if time.pattern != HOST]

    @property
    def host_calls(self) -> list[KernelTime]:
        return [time for time in self._times() if time.pattern == HOST]

    @property
    def flow(self) -> list[FlowTime]:
        """Loops and functions."""
        times = (time for record in self._finished() for time in flow_times(record))
        return sorted((time for time in times if time.seconds), key=lambda time: -time.seconds)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a trace for Perfetto, with a track for each thread."""
        replace_with(path, json.dumps(trace_of(self._finished(), self._thread_names)).encode())

    def __str__(self) -> str:
        return "\n\n".join(self._paragraphs()) if self.calls else "No compiled code was called."

    def _paragraphs(self) -> Iterator[str]:
        whole, kernels = self.seconds, self.kernels
        share = sum(time.seconds for time in kernels) / whole
        launches = sum(time.launches for time in kernels)
        yield (
            f"{counted(self.calls, 'call')} took {duration(whole)}, {share:.0%} of it in "
            f"{counted(len(kernels), 'kernel')} with {counted(launches, 'run')}."
        )
        if times := self._times():
            yield kernel_table(times, whole)
        if flow := self.flow:
            yield flow_table(flow, whole)
        if dropped := sum(record.dropped for record in self._records):
            yield f"The trace had no room for {counted(dropped, 'event')}. The times include them."

    def _times(self) -> list[KernelTime]:
        times = (time for record in self._finished() for time in kernel_times(record).values())
        return sorted((time for time in times if time.launches), key=lambda time: -time.seconds)

    def _finished(self) -> list[PlanRecord]:
        if self._recording:
            raise RuntimeError("a profile can be read only after its `with` block")
        return self._records


def profile() -> Profile:
    """`with plait.profile() as p:` records every call in the block, on any thread."""
    return Profile()


def kernel_table(times: Sequence[KernelTime], whole: float, most: int = _MAX_ROWS) -> str:
    rows = [("Share", "Time", "Runs", "GFLOP/s", "GB/s", "Of the limit", "Pattern", "Origin")]
    for time in times[:most]:
        flops, bytes = (_rate(amount, time.seconds) for amount in (time.flops, time.bytes))
        limit = f"{limit.share:.0%} {limit.name:7}" if (limit := time.limit) else ""
        figures = *_spent(time.seconds, whole), f"{time.launches:,}", flops, bytes, limit
        rows.append((*figures, time.pattern, first_of(time.origins)))
    if rest := times[most:]:
        spent = _spent(sum(time.seconds for time in rest), whole)
        rows.append((*spent, "", "", "", "", "", f"{len(rest):,} others"))
    return table(rows, words=(6, 7))


def flow_table(times: Sequence[FlowTime], whole: float) -> str:
    rows = [("Share", "Time", "Runs", "Loop or function", "Origin")]
    for time in times[:_MAX_ROWS]:
        count = "sampled" if time.count is None else f"{time.count:,}"
        rows.append((*_spent(time.seconds, whole), count, time.name or time.kind, time.origin))
    return table(rows, words=(3, 4))


def _spent(seconds: float, whole: float) -> tuple[str, str]:
    return f"{seconds / whole:.1%}", duration(seconds)


def _rate(amount: float, seconds: float) -> str:
    return f"{amount / seconds / 1e9:.1f}" if amount and seconds else ""
