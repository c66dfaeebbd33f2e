"""Opens a GPU, and loads objects onto it. A warm start imports this, so it stays light."""

import os
import threading
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from plait.devices.cuda.nvidia import bindings, checked, describe, library_path
from plait.devices.cuda.objects import CONVOLUTION, PRODUCT, unframe
from plait.errors import DeviceError
from plait.runtime._core import CudaBlas, CudaCode, CudaDnn, CudaDriver

_OLDEST_DRIVER = 13000  # as cuDriverGetVersion counts: CUDA 13.0
_LOG_BYTES = 4096


class Gpu:
    """An opened GPU. `arch` is the compute capability, such as 80 for 8.0."""

    def __init__(self, ordinal: int, name: str, arch: int, driver: CudaDriver) -> None:
        self.ordinal = ordinal
        self.name = name
        self.arch = arch
        self.driver = driver

    def link(self, objects: Iterable[bytes], names: Iterable[str]) -> tuple[list[int], object]:
        """The entry of each name, and an owner. Dropping that unloads the code."""
        by_name = {header["name"]: (header, payload) for header, payload in map(unframe, objects)}
        code, wanted = CudaCode(self.driver), list(names)
        with self.driver:
            entries = {name: self._load(code, *by_name[name]) for name in dict.fromkeys(wanted)}
        return [entries[name] for name in wanted], code

    @cached_property
    def _cublas(self) -> CudaBlas:
        return CudaBlas(library_path("cublasLt"), self.driver)

    @cached_property
    def _cudnn(self) -> CudaDnn:
        return CudaDnn(library_path("cudnn"), self.driver)

    def _load(self, code: CudaCode, header: dict[str, Any], payload: str) -> int:
        if header["kind"] == PRODUCT:
            return code.add_product(self._cublas, **header["form"])
        if header["kind"] == CONVOLUTION:
            return code.add_convolution(self._cudnn, **header["form"])
        return self._load_kernel(code, header, payload)

    def _load_kernel(self, code: CudaCode, header: dict[str, Any], payload: str) -> int:
        cuda, log, name = bindings(), bytearray(_LOG_BYTES), header["name"]
        options = [
            cuda.CUjit_option.CU_JIT_ERROR_LOG_BUFFER,
            cuda.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ]
        image = payload.encode() + b"\0"
        status, module = cuda.cuModuleLoadDataEx(image, 2, options, [log, len(log)])
        if status != cuda.CUresult.CUDA_SUCCESS:
            details = log.partition(b"\0")[0].decode(errors="replace")
            message = f"cannot load the kernel {name} on {self.name}: {describe(status)}\n{details}"
            raise DeviceError(message.rstrip())
        code.adopt(int(module))
        found = cuda.cuModuleGetFunction(module, name.encode())
        function = checked(f"find the kernel {name}", found)
        return code.add_kernel(int(function), header["threads"], header["most_blocks"])


class _Opened:
    """The GPUs of one process. CUDA's state does not survive a fork."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.gpus: dict[int, Gpu] = {}
        self.process: int | None = None  # the one that started the driver


_opened = _Opened()


def open_gpu(ordinal: int) -> Gpu:
    """The same `Gpu` each time. Raises DeviceError, which says what is missing."""
    if _opened.process not in (None, os.getpid()):
        raise DeviceError(
            "CUDA cannot be used in a process that was forked after its parent used it; "
            "start workers with the 'spawn' method"
        )
    with _opened.lock:
        if ordinal not in _opened.gpus:
            library = _start_driver()
            _opened.process = os.getpid()
            _opened.gpus[ordinal] = _open(ordinal, library)
        return _opened.gpus[ordinal]


def _start_driver() -> str:
    """Gives the path of the driver's library."""
    cuda, library = bindings(), library_path("cuda")
    version = checked("read the version of NVIDIA's driver", cuda.cuDriverGetVersion())
    if version < _OLDEST_DRIVER:
        raise DeviceError(
            f"NVIDIA's driver is too old: it supports CUDA {version // 1000}.{version % 1000 // 10}"
            ", and Plait needs CUDA 13.0, which came with driver 580"
        )
    (status,) = cuda.cuInit(0)
    if status == cuda.CUresult.CUDA_ERROR_NO_DEVICE:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        hint = "" if visible is None else f"; CUDA_VISIBLE_DEVICES is {visible!r}"
        raise DeviceError(f"NVIDIA's driver finds no GPU{hint}")
    if status == cuda.CUresult.CUDA_ERROR_NOT_INITIALIZED:
        raise DeviceError(
            f"cannot start NVIDIA's driver: {describe(status)}. If this process was forked after "
            "its parent used CUDA, start it with the 'spawn' method"
        )
    checked("start NVIDIA's driver", (status,))
    return library


def _open(ordinal: int, library: str) -> Gpu:
    cuda = bindings()
    count = checked("count the GPUs", cuda.cuDeviceGetCount())
    if not 0 <= ordinal < count:
        known = ", ".join(f"'cuda:{n}'" for n in range(count)) or "none"
        raise DeviceError(f"there is no GPU 'cuda:{ordinal}'; this process sees {known}")
    request = f"open GPU {ordinal}"
    device = checked(request, cuda.cuDeviceGet(ordinal))
    name = checked(request, cuda.cuDeviceGetName(256, device)).partition(b"\0")[0].decode()
    major, minor = (
        checked(request, cuda.cuDeviceGetAttribute(attribute, device))
        for attribute in (
            cuda.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            cuda.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        )
    )
    # Never released: other libraries may hold memory of ours until the process ends.
    context = checked(request, cuda.cuDevicePrimaryCtxRetain(device))
    return Gpu(ordinal, name, 10 * major + minor, CudaDriver(library, int(context)))
