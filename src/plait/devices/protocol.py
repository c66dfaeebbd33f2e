"""The `Device` protocol: the interface between the compiler and a target."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Protocol

from plait.fusion.engine import FusePattern
from plait.fusion.fused import FusedArea
from plait.ir.graph import Node
from plait.ir.rewriting import GraphPass
from plait.kernels.kernel import Kernel
from plait.kernels.loops.code import Routine

if TYPE_CHECKING:
    from plait.kernels.regions.entry import RegionKernel
    from plait.kernels.regions.unit import Compilers
    from plait.partition.super_kernels import NativeRegion


class Toolchain(Protocol):
    """Turns source text into an object. It is small and pickles, so a worker process can run it."""

    @property
    def key(self) -> str:
        """Everything besides the source that decides the object."""

    def build(self, source: str) -> bytes: ...

    def assembly(self, source: str) -> str: ...


class Device(Protocol):
    """A compilation target: its format passes, fuse patterns, lowering and code emission."""

    @property
    def toolchain(self) -> Toolchain: ...

    @property
    def is_accelerator(self) -> bool:
        """Whether it has memory of its own, and needs a CPU to launch its kernels."""

    @property
    def cpu(self) -> Device:
        """The device that runs control flow, and the ops that this one lacks. A CPU is its own."""

    @property
    def vector_bytes(self) -> int:
        """How much one instruction of one thread moves."""

    @property
    def fuse_patterns(self) -> Sequence[FusePattern]:
        """In the order in which they are applied."""

    def unsupported_reason(self, node: Node) -> str | None:
        """Why the device cannot run `node`, if it cannot."""

    def format_passes(self, exact: bool) -> Sequence[GraphPass]:
        """The passes that choose layouts and algorithms, and pack weights, in order.

        Parameters and results keep their types. If `exact`, no pass rounds differently.
        """

    def schedules(self, area: FusedArea) -> Sequence[Hashable]:
        """The schedules worth timing, the default first. Each has a `repr` that names it."""

    def lower(self, area: FusedArea, schedule: Hashable | None = None) -> Kernel:
        """Lowers an area. Equal areas share a kernel, so a weight's values must not matter."""

    def lower_region(self, region: NativeRegion, compilers: Compilers) -> RegionKernel:
        """One routine for a region and its control flow."""

    def emit(self, routine: Routine) -> str:
        """The source of `routine` alone. Its callees are built apart, and linked when loaded."""
