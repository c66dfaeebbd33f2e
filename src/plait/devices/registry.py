"""Devices by name. A warm start imports this, so a device is imported only on demand."""

import re
from collections.abc import Hashable
from typing import TYPE_CHECKING, Protocol

from plait.devices.cpu.backend import CpuBackend
from plait.errors import DeviceError
from plait.options import Options
from plait.runtime import Accelerator, Executable
from plait.runtime.executable import Hosts
from plait.runtime.flow import AnyPlan

if TYPE_CHECKING:
    from plait.devices.protocol import Device


class Backend(Hashable, Protocol):
    """The run-time side of a device: it loads plans, and makes the `Device` on demand."""

    name: str  # one spelling for each device
    dlpack_device: tuple[int, int]
    accelerator: Accelerator | None  # if it has memory of its own

    def key(self) -> str:
        """Equal on machines that can share compiled code and tuning results."""

    def device(self, options: Options | None = None) -> "Device": ...

    def load(self, plan: AnyPlan, options: Options, hosts: Hosts | None = None) -> Executable: ...


HOST = CpuBackend()


def backend_for(name: str) -> Backend:
    """Raises DeviceError if there is no such device, or it cannot be used."""
    if name == HOST.name:
        return HOST
    if found := isinstance(name, str) and re.fullmatch(r"cuda(?::([0-9]{1,9}))?", name):
        from plait.devices.cuda.backend import cuda_backend

        return cuda_backend(int(found[1] or 0))
    raise DeviceError(
        f"there is no device {name!r}; the devices are 'cpu', 'cuda', and 'cuda:N' for GPU number N"
    )


def backend_at(dlpack_device: tuple[int, int]) -> Backend:
    """The device whose memory holds an array of another library's."""
    kind, ordinal = dlpack_device
    return backend_for(f"cuda:{ordinal}") if kind == 2 else HOST  # DLPack's code for CUDA
