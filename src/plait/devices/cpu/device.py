"""The CPU as a `Device`."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

from plait.devices.cpu.emitter import emit
from plait.devices.cpu.formats import format_passes
from plait.devices.cpu.host import Host, detect_host
from plait.devices.cpu.toolchain import LlvmToolchain
from plait.fusion import patterns
from plait.fusion.engine import FusePattern
from plait.fusion.fused import FusedArea
from plait.ir.graph import Node, Op, Pattern
from plait.ir.rewriting import GraphPass
from plait.kernels import areas
from plait.kernels.kernel import Kernel
from plait.kernels.loops.code import Routine
from plait.kernels.opaque import OPAQUE_OPS
from plait.ops.winograd import WinogradInput

if TYPE_CHECKING:
    from plait.kernels.regions.entry import RegionKernel
    from plait.kernels.regions.unit import Compilers
    from plait.partition.super_kernels import NativeRegion

_OPAQUE_OPS: tuple[type[Op], ...] = (WinogradInput, *OPAQUE_OPS)


class CpuDevice:
    is_accelerator = False
    fuse_patterns: Sequence[FusePattern] = (
        patterns.Depth(),
        patterns.Width(),
        patterns.IntoReduce(),
        patterns.Stitch(),
        patterns.Prologue(converts=True),  # before the epilogue: a transpose is cheaper in loads
        patterns.Epilogue(),  # before the rest, which would hand its work to slower kernels
        patterns.Reindex(masks_lanes=False),
        patterns.Recompute(),  # before the next, which would store the producer
        patterns.Backward(),
        patterns.Stitch(),  # again, now that reductions have absorbed their windows and gathers
        patterns.IntoBinCount(),
        patterns.Attention(),
        patterns.Horizontal(),  # last, since nothing else can join kernels that are side by side
        patterns.JoinInPlace(),
    )

    def __init__(self, host: Host | None = None, precision: str | None = None) -> None:
        self._host = host or detect_host()
        self._uses_bfloat16 = precision == "bfloat16" and self._host.has_bfloat16_dot
        self._machine = self._host.machine
        self.cpu = self
        self.vector_bytes = self._machine.vector_bytes
        self.toolchain = LlvmToolchain(self._host)

    def unsupported_reason(self, node: Node) -> str | None:
        has_kernel = node.op.pattern is not Pattern.OPAQUE or isinstance(node.op, _OPAQUE_OPS)
        return None if has_kernel else "it has no kernel for the CPU"

    def format_passes(self, exact: bool) -> Sequence[GraphPass]:
        return format_passes(self._machine, exact, self._uses_bfloat16)

    def schedules(self, area: FusedArea) -> Sequence[Hashable]:
        return areas.schedules(area, self._machine)

    def lower(self, area: FusedArea, schedule: Hashable | None = None) -> Kernel:
        return areas.lower_area(area, self._machine, schedule)

    def lower_region(self, region: NativeRegion, compilers: Compilers) -> RegionKernel:
        from plait.kernels.regions.entry import lower_region

        return lower_region(region, self._machine, compilers)

    def emit(self, routine: Routine) -> str:
        return emit(routine, self._host)
