"""`explain`, and the report that it returns."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from plait.api.jit.function import Jitted
from plait.api.model import Model
from plait.api.names import plain
from plait.diagnostics.facts import Facts, gather
from plait.diagnostics.loops import loop_lines, loop_reports
from plait.diagnostics.profile import flow_table, kernel_table
from plait.diagnostics.sources import op_of
from plait.diagnostics.subject import arrays_for, of_function, of_model
from plait.diagnostics.text import byte_size, counted, duration, table
from plait.diagnostics.timings import HOST, KernelTime
from plait.files import replace_with

_MAX_KERNELS = 12
_MAX_REASONS = 6


@dataclass(frozen=True)
class FallbackRow:
    op: str
    origin: str
    reason: str


class Report:
    """What the compiler made of a program for one call, with the times of a trial run."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        times = facts.times.values()
        self.kernels: list[KernelTime] = [time for time in times if time.pattern != HOST]
        origins = dict.fromkeys(time.origins[0] for time in times if time.pattern == HOST)
        reason = facts.subject.fallback_reason
        self.fallbacks = [
            FallbackRow(op_of(origin), origin, reason)
            for origin in (*origins, *facts.subject.outside)
        ]
        self.loops = loop_reports(facts)
        self.peak_bytes = facts.record.most_held

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML page, which needs no network."""
        from plait.diagnostics.page.assembly import page_of

        replace_with(path, page_of(self._facts).encode())

    def __str__(self) -> str:
        return "\n\n".join(self._paragraphs())

    def __repr__(self) -> str:
        counts = counted(len(self.kernels), "kernel"), counted(len(self.fallbacks), "fallback")
        return f"<report on {self._facts.subject.name!r}: {', '.join(counts)}>"

    def _paragraphs(self) -> Iterator[str]:
        facts = self._facts
        patterns = Counter(kernel.pattern for kernel in self.kernels)
        kinds = ", ".join(f"{count} {pattern}" for pattern, count in patterns.most_common())
        weights = sum(weight.nbytes for weight in facts.record.plan.weights)
        rows = [
            ("Program", facts.subject.name),
            ("Kernels", f"{len(self.kernels)} ({kinds})" if kinds else "none"),
            ("Host fallbacks", str(len(self.fallbacks) or "none")),
            (
                "Memory",
                f"{byte_size(self.peak_bytes)} at most, and {byte_size(weights)} of weights",
            ),
            ("Trial run", f"failed: {facts.failure}" if facts.failure else duration(facts.seconds)),
        ]
        yield table(rows, words=(0, 1))
        if self.fallbacks:
            lines = (plain(f"  {each.origin}: {each.reason}") for each in self.fallbacks)
            yield "\n".join(["These leave native code:", *lines])
        if times := sorted(facts.times.values(), key=lambda time: -time.seconds):
            yield kernel_table(times, facts.seconds, _MAX_KERNELS)
        if facts.flow:
            yield flow_table(facts.flow, facts.seconds)
        if self.loops:
            yield loop_lines(self.loops)
        if reasons := Counter(border.reason for border in facts.borders).most_common(_MAX_REASONS):
            counts = ((str(count), reason) for reason, count in reasons)
            yield table([("Pairs", "Why neighbours were not fused"), *counts], words=(1,))


def explain(program: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Report on the call `program(*args, **kwargs)`, of a model or of a compiled function.

    This compiles the program again, and runs it. No array that it writes to is changed, but calls
    that fall back to Python are made. What `torch.compile` gave is called once, with its effects.
    """
    if isinstance(program, Model):
        return Report(gather(of_model(program, arrays_for(program, *args, **kwargs))))
    if isinstance(jitted := getattr(program, "__func__", None), Jitted):  # a bound method
        program, args = jitted, (getattr(program, "__self__"), *args)  # noqa: B009
    if isinstance(program, Jitted):
        return Report(gather(of_function(program, args, kwargs)))
    if "torch._dynamo" in sys.modules and _is_for_torch(program):
        from plait.diagnostics.torch_subject import of_torch

        return Report(gather(of_torch(program, args, kwargs)))
    raise TypeError(f"`explain` takes what `plait.load` or `plait.jit` returns; got {program!r}")


def _is_for_torch(program: object) -> bool:
    is_module = isinstance(program, sys.modules["torch"].nn.Module)
    return is_module or hasattr(program, "_torchdynamo_orig_callable")
