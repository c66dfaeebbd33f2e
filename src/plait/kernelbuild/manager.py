"""The build manager: builds one device's kernels in a compilation, and cleans up afterwards."""

import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Self

from plait.devices.protocol import Device
from plait.errors import CompileError
from plait.fusion.engine import split
from plait.fusion.fused import FusedArea, FusedGraph, Mode
from plait.ir.graph import Control, Graph, Module, Node, Pattern
from plait.kernelbuild.debugging import DebugFolder
from plait.kernelbuild.jobs import JobTable, ProgressBar
from plait.kernelbuild.objects import ObjectMaker
from plait.kernelbuild.pool import Policy, Pool
from plait.kernelbuild.prebuild import KernelMaker, KernelRequest
from plait.kernelbuild.settings import debug_folder
from plait.kernelbuild.store import default_store
from plait.kernelbuild.super_kernels import SuperKernelMaker
from plait.kernelbuild.support import list_by_reason
from plait.kernelbuild.tally import Count, record
from plait.kernelbuild.transcript import Transcript
from plait.kernels.kernel import Kernel
from plait.partition.segment import Segment
from plait.records import dataclass

_SECONDS_PER_HEAVY_OP = 0.08
_SECONDS_PER_LIGHT_OP = 0.005


class UnfusedWarning(RuntimeWarning):
    """A fused area failed to build, so its ops run one by one: slower, with the same results."""


@dataclass(frozen=True)
class BuiltSegment:
    """A segment with its kernels and their object code."""

    segment: Segment  # with each area that failed to build replaced by its parts
    kernels: tuple[Kernel, ...]  # one for each area
    objects: tuple[bytes, ...]


class BuildManager:
    """Builds segments into kernels and objects, and splits a fused area that fails to build.

    It is a context manager. Leaving it cancels the open jobs and stops the workers.
    """

    def __init__(
        self,
        device: Device,
        cache: bool,
        policy: Policy | None = None,
        transcript: Transcript | None = None,
        debug: DebugFolder | None = None,
    ) -> None:
        policy = policy or Policy.default()
        self.device = device
        self._transcript = transcript or Transcript()
        self._debug = debug
        self.store = default_store() if cache and not debug_folder() else None
        bar = ProgressBar()
        self.jobs = JobTable(bar.update)
        self._pool = Pool(device.toolchain, self.jobs, policy)
        objects = ObjectMaker(device, self.jobs, self._pool, self.store, self._debug)
        self.kernels = KernelMaker(device, self.jobs, objects)
        self.super_kernels = SuperKernelMaker(device, self.jobs, objects, self._transcript)
        self._cleanup = ExitStack()  # runs from the last to the first
        if self._debug:
            self._cleanup.callback(self._debug.keep_jobs, self.jobs)
        for step in (bar.close, self.jobs.cancel_open_jobs, objects.close, self._pool.close):
            self._cleanup.callback(step)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def expect(self, module: Module) -> None:
        """Guess the work to come, so that workers start up while the passes run."""
        distinct = {
            (type(node.op), node.op.pattern, node.output.type)
            for node in module.walk()
            if not isinstance(node.op, Control)
            and (node.op.pattern is Pattern.ELEMENTWISE or node.op.pattern >= Pattern.REDUCE)
        }
        heavy = sum(pattern >= Pattern.REDUCE for _, pattern, _ in distinct)
        light = len(distinct) - heavy
        self._pool.expect(heavy * _SECONDS_PER_HEAVY_OP + light * _SECONDS_PER_LIGHT_OP)

    def keep_fusion(self, graph: Graph, fused: FusedGraph, segment: Segment) -> None:
        self._transcript.segments[graph] = segment
        self._transcript.refusals += fused.refusals
        if self._debug:
            self._debug.keep_fusion(fused)

    def build_all(
        self, segments: Sequence[Segment], schedules: Mapping[FusedArea, Hashable]
    ) -> list[BuiltSegment]:
        # All at once, so that no worker idles between segments.
        self.kernels.make(
            [KernelRequest(a, schedules.get(a)) for part in segments for a in part.areas]
        )
        parts = [self.build(segment, schedules) for segment in segments]
        transcript, final = (
            self._transcript,
            {s: x.segment for s, x in zip(segments, parts, strict=True)},
        )
        transcript.segments = {g: final.get(s, s) for g, s in transcript.segments.items()}
        transcript.tuned |= schedules
        for part in parts:
            transcript.launched += part.segment.areas
            transcript.devices |= dict.fromkeys(part.segment.areas, self.device)
            transcript.kernels.update(zip(part.segment.areas, part.kernels, strict=True))
        return parts

    def build(self, segment: Segment, schedules: Mapping[FusedArea, Hashable]) -> BuiltSegment:
        """An area that is not in `schedules` gets its default."""
        areas = segment.areas
        results = self.kernels.make([KernelRequest(area, schedules.get(area)) for area in areas])
        fused = [(a, r) for a, r in zip(areas, results, strict=True) if a.mode is Mode.COMPOSITE]
        if unfused := _failures(fused):
            failed = {area for area, result in fused if isinstance(result, str)}
            areas = tuple(part for a in areas for part in (split(a) if a in failed else (a,)))
            results = self.kernels.make(
                [KernelRequest(area, schedules.get(area)) for area in areas]
            )
        if failures := _failures(zip(areas, results, strict=True)):
            raise CompileError(list_by_reason("these operations failed to compile", failures))
        if unfused:
            record(Count.DEGRADED_BUILDS)
            message = list_by_reason(
                "these fused operations failed to compile, and run unfused", unfused
            )
            warnings.warn(message, UnfusedWarning, stacklevel=2)
        kernels = tuple(result for result in results if isinstance(result, Kernel))
        if self._debug:
            self._debug.keep_launches(areas, kernels)
        return BuiltSegment(replace(segment, areas=areas), kernels, self.kernels.objects(kernels))


def _failures(results: Iterable[tuple[FusedArea, Kernel | str]]) -> dict[Node, str]:
    return {area.dominant: result for area, result in results if isinstance(result, str)}
