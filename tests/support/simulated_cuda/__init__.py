"""The test device: a simulated libcuda, on which Plait's own CUDA code runs unchanged.

It has two GPUs, and is stricter than a real one:

- The host faults if it touches a device address. Memory starts as NaN, and lies between guards.
- Queued work runs only when something waits for it, so a missing wait gives a wrong answer. Each
  poll that comes too early runs one piece. Freeing and unloading do not wait.
- A call that breaks the driver's rules is refused, and logged as a misuse, which fails the test.

Tests get it from the fixture `simulated_gpu`. A script calls `install()`. It can run only the
kernels that its own process has lowered, so it needs an empty cache.
"""

import ctypes
import functools
import json
import re
import sys
import traceback
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path

import numpy as np
import pytest

from plait.devices.cuda import gpu
from support import gpu_runner
from support.shared_objects import shared_object
from support.simulated_cuda.bindings import CUresult, Driver, Pathfinder

_HERE = Path(__file__).parent
_RUN = ctypes.CFUNCTYPE(None, POINTER(POINTER(c_int64)), c_uint32, c_uint32)
_COMPILER = ctypes.CFUNCTYPE(c_void_p, c_char_p, c_char_p, POINTER(c_int))
_SETTINGS = {"capacity": 1 << 32, "pinned_capacity": 1 << 32, "driver_version": 13000, "arch": 80}


def library_path():
    sources, headers = (sorted(_HERE.glob(pattern)) for pattern in ("*.cpp", "*.h"))
    # Bound to its own symbols, in case the real libraries are in the process too.
    flags = ("-O1", "-Wl,-Bsymbolic", "-ldl")
    return shared_object("libcuda.so.1", sources, headers, flags)


class _Number:
    """A counter or a setting. Either can be read and assigned."""

    def __set_name__(self, owner, name):
        self._name = name.encode()

    def __get__(self, simulator, owner=None):
        return simulator.library.simulated_get(self._name)

    def __set__(self, simulator, value):
        simulator.library.simulated_set(self._name, c_int64(value))


class Simulator:
    """Counters cover both GPUs, and count what is queued, from the start of the test."""

    capacity = _Number()  # of each GPU, in bytes. What earlier tests left alive counts against it
    pinned_capacity = _Number()
    driver_version = _Number()
    arch = _Number()

    uploads = _Number()
    downloads = _Number()
    device_copies = _Number()
    bytes_to_device = _Number()
    bytes_to_host = _Number()
    bytes_within_device = _Number()
    launches = _Number()  # of generated kernels, also into a capture
    kernels_run = _Number()  # the same as they run, also in a replay
    products = _Number()  # calls of cuBLAS
    convolutions = _Number()  # calls of cuDNN
    tensor_core_convolutions = _Number()
    witnessed_calls = _Number()  # see witness.h
    captures = _Number()
    graph_launches = _Number()
    synchronisations = _Number()  # times that the host has waited
    allocations = _Number()
    pinned_allocations = _Number()
    peak_bytes = _Number()
    pushed_contexts = _Number()

    live_bytes = _Number()
    pinned_bytes = _Number()
    live_modules = _Number()
    live_graphs = _Number()
    live_descriptors = _Number()

    def __init__(self):
        self.path = library_path()
        self.library = ctypes.CDLL(str(self.path))
        self.library.simulated_get.restype = c_int64
        self.library.simulated_memory.restype = c_void_p
        self._kernels = {}  # by PTX text
        self._compiler = _COMPILER(self._compile)
        self.library.simulated_set_compiler(self._compiler)
        self._opened = gpu._Opened()
        self.reset()

    def install(self, patch):
        self.pathfinder = Pathfinder(self.path)
        patch.setitem(sys.modules, "cuda.bindings.driver", Driver(self.library))
        patch.setitem(sys.modules, "cuda.pathfinder", self.pathfinder)
        patch.setattr(gpu, "_opened", self._opened)
        gpu_runner.record_routines(patch)

    def reset(self):
        """Zero the counters, restore the settings, and forget faults."""
        self.library.simulated_reset()
        for name, value in _SETTINGS.items():
            setattr(self, name, value)

    def calls(self, symbol):
        """How often an entry point, such as "cuEventCreate", has been called."""
        return self.library.simulated_get(symbol.encode())

    def fail(self, symbol, status=CUresult.CUDA_ERROR_ILLEGAL_ADDRESS, after=0):
        """The entry point succeeds `after` more times, and then fails once."""
        self.library.simulated_fail(symbol.encode(), int(status), c_int64(after))

    def take_misuses(self):
        text = ctypes.create_string_buffer(1 << 14)
        self.library.simulated_take_misuses(text, c_size_t(len(text)))
        return text.value.decode().splitlines() + gpu_runner.take_faults()

    def run(self, stream=None):
        """Run what is queued on one stream, or on all. Stream 1 is the default stream."""
        if stream is None:
            self.library.simulated_run_all()
        else:
            self.library.simulated_run_stream(c_void_p(stream))

    def memory(self, address, shape, dtype):
        """A view of device memory as it is now, without waiting."""
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        host = self.library.simulated_memory(c_uint64(address), c_size_t(size))
        assert host, "that is not device memory"
        return host_array(host, shape, dtype)

    def python_kernel(self, name, parameters, function, threads=32, most_blocks=4):
        """An object whose kernel is `function(words, blocks, threads)`, for use on one thread.

        Buffers among the words have become host addresses.
        """

        def run(words, blocks, threads):
            function([words[n][0] for n in range(parameters)], blocks, threads)

        declared = ", ".join(f".param .u64 p{n}" for n in range(parameters))
        ptx = f".visible .entry {name}({declared}) {{}} // {len(self._kernels)}"
        self._kernels[ptx] = _RUN(run)
        header = {"kind": "ptx", "name": name, "threads": threads, "most_blocks": most_blocks}
        return f"{json.dumps(header)}\n{ptx}".encode()

    def _compile(self, text, symbol, parameters):
        ptx, name = text.decode(), symbol.decode()
        entry = re.search(rf"\.entry\s+{re.escape(name)}\s*\(([^)]*)\)", ptx)
        if entry is None:
            return None
        parameters[0] = entry[1].count(".param")
        if not _fits_the_hardware(ptx, parameters[0]):
            return None
        try:
            if ptx not in self._kernels:
                self._kernels[ptx] = gpu_runner.host_function(ptx, name)
            return ctypes.cast(self._kernels[ptx], c_void_p).value
        except Exception:  # ctypes would return an arbitrary address
            traceback.print_exc()
            return None


def _fits_the_hardware(ptx, parameters):
    """By the limits that ptxas has for parameters and for static shared memory."""
    version = re.search(r"\.version (\d+)\.(\d+)", ptx)
    is_roomy = version and tuple(map(int, version.groups())) >= (8, 1)
    shared = sum(map(int, re.findall(r"\.shared .*\[(\d+)\]", ptx)))
    return 8 * parameters <= (32764 if is_roomy else 4352) and shared <= 48 << 10


def host_array(address, shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype).reshape(shape)


@functools.cache
def simulator():
    return Simulator()


def install():
    """For a script: the test device stays until the process ends."""
    simulator().install(pytest.MonkeyPatch())
    return simulator()
