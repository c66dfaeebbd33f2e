"""Lowers regions to super-kernels. Of their areas, only those that they launch are built apart."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from plait.devices.protocol import Device
from plait.errors import CompileError
from plait.fusion.fused import FusedArea
from plait.ir.graph import Graph
from plait.kernelbuild.jobs import JobKind, JobTable
from plait.kernelbuild.objects import ObjectMaker
from plait.kernelbuild.prebuild import KernelRequest, key_of
from plait.kernelbuild.transcript import Transcript
from plait.kernels.kernel import Kernel
from plait.kernels.loops.code import Routine
from plait.ops.sources import Constant
from plait.partition.segment import Segment

if TYPE_CHECKING:
    from plait.ops.super_kernel import SuperKernel
    from plait.partition.super_kernels import NativeRegion


class SuperKernelMaker:
    """Builds super-kernels: `compile` each region, and `finish` as late as possible."""

    def __init__(
        self, device: Device, jobs: JobTable, objects: ObjectMaker, transcript: Transcript
    ) -> None:
        self._transcript = transcript
        self._device = device
        self._jobs = jobs
        self._objects = objects
        self._lowered: dict[Hashable, Kernel] = {}
        self._regions: dict[Routine, NativeRegion] = {}

    def compile(
        self, fuse: Callable[[Graph], Segment], region: NativeRegion
    ) -> tuple[SuperKernel, Sequence[Constant]]:
        from plait.kernels.regions.unit import Compilers

        subject = f"region of {len(region.graph.nodes)} nodes"
        with self._jobs.running(self._jobs.add(JobKind.PREBUILD, subject)):
            kernel = self._device.lower_region(region, Compilers(fuse, self._lower))
        routine = kernel.routine
        self._regions[routine] = region
        self._transcript.super_kernels.append((routine, region))
        self._objects.request(routine, JobKind.COMPILE_AREA)
        op = region.op(routine.name, kernel.failures, kernel.is_recursive)
        return replace(op, parts=kernel.parts, hosts=kernel.hosts), kernel.weights

    def finish(self) -> tuple[bytes, ...]:
        self._objects.finish()
        for routine, region in self._regions.items():
            if (reason := self._objects.failure(routine)) is not None:
                raise CompileError(
                    f"the control flow at {region.origin.text!r} failed to compile: {reason}\n"
                    'Pass control="actors" to run it without a super-kernel.'
                )
        return self._objects.objects(self._regions)

    def _lower(self, area: FusedArea) -> Kernel:
        if (key := key_of(KernelRequest(area))) not in self._lowered:
            self._lowered[key] = self._device.lower(area)
        self._transcript.kernels[area] = self._lowered[key]
        return self._lowered[key]
