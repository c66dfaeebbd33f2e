"""The record of one compilation's decisions, for reports and checks."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import field
from typing import TYPE_CHECKING

from plait.devices.protocol import Device
from plait.fusion.fused import FusedArea, Refusal
from plait.ir.graph import Graph, Module
from plait.kernels.kernel import Kernel
from plait.kernels.loops.code import Routine
from plait.partition.segment import Segment
from plait.records import dataclass

if TYPE_CHECKING:
    from plait.partition.super_kernels import NativeRegion


@dataclass
class Transcript:
    stages: list[tuple[str, Module]] = field(default_factory=list)  # after the pass that made each
    final: Module = field(init=False, repr=False)  # whose lines were fused; it shows control flow
    segments: dict[Graph, Segment] = field(default_factory=dict)  # of the lines that were fused
    refusals: list[Refusal] = field(default_factory=list)
    launched: list[FusedArea] = field(default_factory=list)  # by `Launch.area`
    kernels: dict[FusedArea, Kernel] = field(default_factory=dict)
    devices: dict[FusedArea, Device] = field(default_factory=dict)  # of those launched
    tuned: dict[FusedArea, Hashable] = field(default_factory=dict)
    super_kernels: list[tuple[Routine, NativeRegion]] = field(default_factory=list)
