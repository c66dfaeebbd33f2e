"""Lowers areas to kernels, while the kernels lowered so far are being built."""

import logging
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from plait.devices.protocol import Device
from plait.fusion.fused import FusedArea, Mode
from plait.ir.graph import Value
from plait.ir.types import DType
from plait.kernelbuild.jobs import JobKind, JobTable
from plait.kernelbuild.objects import ObjectMaker
from plait.kernelbuild.worker import summarise
from plait.kernels.kernel import Kernel
from plait.ops.sources import Constant

_log = logging.getLogger("plait")


class KernelRequest(NamedTuple):
    area: FusedArea
    schedule: Hashable | None = None  # None for the device's default


class KernelMaker:
    """Lowers areas and requests their objects. Structurally equal areas share a kernel."""

    def __init__(self, device: Device, jobs: JobTable, objects: ObjectMaker) -> None:
        self._device = device
        self._jobs = jobs
        self._objects = objects
        self._lowered: dict[Hashable, Kernel | str] = {}

    def make(self, orders: Sequence[KernelRequest]) -> list[Kernel | str]:
        """For each request, a kernel whose code has been built, or why there is none."""
        keys = [key_of(order) for order in orders]
        new = {k: order for k, order in zip(keys, orders, strict=True) if k not in self._lowered}
        jobs = [self._jobs.add(JobKind.PREBUILD, _subject(order)) for order in new.values()]
        for job, (key, (area, schedule)) in zip(jobs, new.items(), strict=True):
            try:
                with self._jobs.running(job):
                    kernel = self._lowered[key] = self._device.lower(area, schedule)
            except Exception as error:
                _log.info("lowering failed in job %d", job.id, exc_info=True)
                self._lowered[key] = summarise(error)
            else:
                kind = JobKind.COMPILE_OP if area.mode is Mode.BASIC else JobKind.COMPILE_AREA
                self._objects.request(kernel.routine, kind)
        self._objects.finish()
        return [self._result(key) for key in keys]

    def objects(self, kernels: Iterable[Kernel]) -> tuple[bytes, ...]:
        return self._objects.objects(kernel.routine for kernel in kernels)

    def _result(self, key: Hashable) -> Kernel | str:
        kernel = self._lowered[key]
        return (
            kernel if isinstance(kernel, str) else self._objects.failure(kernel.routine) or kernel
        )


def key_of(order: KernelRequest) -> Hashable:
    # A kernel's failures name the origins of the ops that can fail.
    origins = tuple(node.origin for node in order.area.nodes if node.op.can_fail)
    return structure_of(order.area), origins, order.schedule


def _subject(order: KernelRequest) -> str:
    return f"{order.area.pattern.name.lower()} area of {len(order.area.nodes)} nodes"


def structure_of(area: FusedArea) -> Hashable:
    """A structural key: equal for areas that differ only in origins and in weights' values.

    A constant among the nodes is compared as an op is: by its bits.
    """
    numbers = {value: i for i, value in enumerate((*area.inputs, *(n.output for n in area.nodes)))}
    return (
        tuple((value.type, _known_about(value)) for value in area.inputs),
        tuple((node.op, *(numbers[value] for value in node.inputs)) for node in area.nodes),
        tuple(numbers[value] for value in area.outputs),
        tuple((numbers[value], at.start, at.strides) for value, at in area.placements.items()),
        numbers[area.dominant.output],
        area.pattern,
        area.mode,
    )


def _known_about(value: Value) -> Hashable:
    if not isinstance(value.op, Constant):
        return None
    # These may be indices, whose values can spare a kernel its bounds check.
    return value.op if value.dtype in (DType.INT32, DType.INT64) else "weight"
