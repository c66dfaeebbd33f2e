"""An NVIDIA GPU as a `Device`."""

from collections.abc import Hashable, Iterator, Sequence

from plait.devices.cpu.device import CpuDevice
from plait.devices.cuda.emitter import emit
from plait.devices.cuda.formats import expand_weights, format_passes
from plait.devices.cuda.libraries import LibraryCall, lower_call
from plait.devices.cuda.target import Target
from plait.devices.cuda.toolchain import PtxToolchain
from plait.fusion import patterns
from plait.fusion.areas import Area, AreaGraph
from plait.fusion.engine import FusePattern
from plait.fusion.fused import FusedArea
from plait.ir.graph import Node, Pattern
from plait.ir.rewriting import GraphPass
from plait.kernels.gpu.areas import has_kernel, lower_area
from plait.kernels.gpu.splitting import split_long_reductions
from plait.kernels.kernel import Kernel
from plait.kernels.loops.code import Routine
from plait.kernels.regions.entry import RegionKernel
from plait.kernels.regions.unit import Compilers
from plait.partition.super_kernels import NativeRegion
from plait.transforms.half_products import half_products


class Siblings(patterns.Horizontal):
    """Horizontal fusion of maps and reductions only. Contractions keep their own launches."""

    def candidates(self, areas: AreaGraph, area: Area) -> Iterator[Area]:
        if area.pattern <= Pattern.REDUCE:
            yield from super().candidates(areas, area)


class CudaDevice:
    is_accelerator = True
    vector_bytes = 16
    fuse_patterns: Sequence[FusePattern] = (
        patterns.Depth(),
        patterns.Width(),
        patterns.IntoReduce(),
        patterns.Stitch(),
        patterns.Prologue(),
        patterns.Epilogue(),
        patterns.Reindex(),
        patterns.Recompute(),  # before the next, which would store the producer
        patterns.Backward(),
        patterns.Stitch(),  # again, now that reductions have absorbed their windows and gathers
        Siblings(),
    )

    def __init__(self, arch: int, tf32: bool = False) -> None:
        self._target = Target(arch)
        self._tf32 = tf32
        self.cpu = CpuDevice()
        self.toolchain = PtxToolchain(self._target)

    def unsupported_reason(self, node: Node) -> str | None:
        return None if has_kernel(node) else "it has no kernel for CUDA"

    def format_passes(self, exact: bool) -> Sequence[GraphPass]:
        return [
            ("expand_weights", expand_weights),  # first, so that 16-bit floats are folded again
            *([] if exact else [("half_products", half_products)]),
            *format_passes(self._target.arch, self._tf32, exact),
            ("split_long_reductions", split_long_reductions),
        ]

    def schedules(self, area: FusedArea) -> Sequence[Hashable]:
        return [None]

    def lower(self, area: FusedArea, schedule: Hashable | None = None) -> Kernel:
        return lower_call(area, self._tf32) or lower_area(area)

    def lower_region(self, region: NativeRegion, compilers: Compilers) -> RegionKernel:
        raise AssertionError("on a GPU, control flow runs on actors")

    def emit(self, routine: Routine) -> str:
        return routine.source if isinstance(routine, LibraryCall) else emit(routine)
