"""The CPU as a `Backend`. A warm start imports this, so the compiler is imported only on demand."""

from typing import TYPE_CHECKING

from plait.options import Options
from plait.runtime import Accelerator, Executable
from plait.runtime.executable import Hosts
from plait.runtime.flow import AnyPlan

if TYPE_CHECKING:
    from plait.devices.peaks import Peaks
    from plait.devices.protocol import Device


class CpuBackend:
    name = "cpu"
    dlpack_device = 1, 0
    accelerator: Accelerator | None = None

    def key(self) -> str:
        from plait.devices.cpu.host import detect_host

        return detect_host().key

    def device(self, options: Options | None = None) -> "Device":
        from plait.devices.cpu.device import CpuDevice

        return CpuDevice(precision=options.precision if options else None)

    def load(self, plan: AnyPlan, options: Options, hosts: Hosts | None = None) -> Executable:
        from plait.devices.cpu.loader import load

        return load(plan, options, hosts)

    def peaks(self) -> "Peaks":
        """Measured once in a process."""
        from plait.devices.cpu.host import detect_host
        from plait.devices.cpu.peaks import measure_peaks

        return measure_peaks(detect_host())
