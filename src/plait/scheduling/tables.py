"""Numbers what the segments and functions of one plan share, in order of first use."""

from collections.abc import Iterable

from plait.fusion.fused import FusedArea
from plait.ir.types import Array
from plait.ops.sources import Constant
from plait.runtime.plan import SegmentPlan
from plait.scheduling.weights import as_weights


class Tables:
    """A plan's tables of areas, functions, segments, kernels, host callables and weights."""

    def __init__(self, functions: Iterable[str] = (), areas: Iterable[FusedArea] = ()) -> None:
        self.areas = {area: position for position, area in enumerate(areas)}
        self.functions = {name: position for position, name in enumerate(functions)}
        self.segments: list[SegmentPlan] = []
        self.kernels: dict[str, int] = {}
        self.hosts: dict[str, int] = {}
        self._weights: dict[Constant, int] = {}

    def segment(self, plan: SegmentPlan) -> int:
        self.segments.append(plan)
        return len(self.segments) - 1

    def kernel(self, name: str) -> int:
        return self.kernels.setdefault(name, len(self.kernels))

    def host(self, name: str) -> int:
        return self.hosts.setdefault(name, len(self.hosts))

    def weight(self, constant: Constant) -> int:
        return self._weights.setdefault(constant, len(self._weights))

    def weights(self) -> tuple[Array, ...]:
        return as_weights([constant.array for constant in self._weights])
