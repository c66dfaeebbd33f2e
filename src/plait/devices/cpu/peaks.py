"""Measures one core's peak FLOPs and bandwidth, with two microbenchmarks."""

import ctypes
import time
from functools import cache

import numpy as np

from plait.devices.cpu.emitter import emit
from plait.devices.cpu.host import Host
from plait.devices.cpu.loader import link
from plait.devices.cpu.toolchain import LlvmToolchain
from plait.devices.peaks import Peaks
from plait.ir.types import Array, DType
from plait.kernels.loops.builder import RoutineBuilder
from plait.kernels.loops.code import INDEX, Code, Entry, Routine, Type
from plait.kernels.machine import Machine
from plait.runtime import aligned_empty

_CHAINS = 12  # enough independent sums to fill two pipes of five stages, within 16 registers
_TRIPS = 500_000
_SCANNED_BYTES = 128 << 20
_ATTEMPTS = 4

_Kernel = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 3, *[ctypes.c_int64] * 2)


@cache
def measure_peaks(host: Host) -> Peaks:
    machine = host.machine
    routines = _routine(machine, reads=False), _routine(machine, reads=True)
    objects = [LlvmToolchain(host).build(emit(routine, host)) for routine in routines]
    library = link(objects, [routine.name for routine in routines])
    multiply, read = (library[routine.name] for routine in routines)
    memory = aligned_empty((_SCANNED_BYTES // 4,), np.dtype(np.float32))
    memory.fill(0.5)
    cached = memory[: machine.level2_bytes // 8]

    flops = 2 * _CHAINS * machine.lanes(DType.FLOAT32) * _TRIPS / _seconds(multiply, cached, _TRIPS)
    return Peaks(
        flops={8: flops / 2, 4: flops, 2: flops, 1: flops * (4 if machine.has_dot else 2)},
        cache_bytes=machine.level2_bytes,
        cache_rate=cached.nbytes * 200 / _seconds(read, cached, 200),
        memory_rate=memory.nbytes / _seconds(read, memory, 1),
    )


def _routine(machine: Machine, reads: bool) -> Routine:
    """Each task reads the whole buffer, or else advances each chain by one multiply-add."""
    b, lanes = RoutineBuilder(machine), machine.lanes(DType.FLOAT32)
    data = b.parameter(Type(DType.FLOAT32, pointer=True))
    length, begin, end = (b.parameter(INDEX) for _ in range(3))
    scratch = b.parameter(Type(DType.UINT8, pointer=True))
    places = [b.offset(data, n * lanes) for n in range(_CHAINS)]
    chains, factor = [b.variable(b.load(place, lanes)) for place in places], b.load(data, lanes)
    with b.loop(begin, end):
        if reads:
            with b.loop(0, b.subtract(length, _CHAINS * lanes), _CHAINS * lanes) as start:
                for chain, place in zip(chains, places, strict=True):
                    loaded = b.load(b.offset(place, start), lanes)
                    b.set(chain, b.apply(Code.MAXIMUM, b.get(chain), loaded))
        else:
            for chain in chains:
                b.set(chain, b.multiply_add(b.get(chain), factor, factor))
    for chain, place in zip(chains, places, strict=True):
        b.store(place, b.apply(Code.MINIMUM, b.get(chain), factor))
    return b.finish("peak", [data, length, begin, end, scratch], Entry(1, 1))


def _seconds(address: int, data: Array, tasks: int) -> float:
    context, buffers, scalars = (
        np.zeros(4, np.int64),
        np.array([data.ctypes.data]),
        np.array([data.size]),
    )
    times = []
    for _ in range(_ATTEMPTS):
        start = time.thread_time()  # so that other processes do not count
        _Kernel(address)(context.ctypes.data, buffers.ctypes.data, scalars.ctypes.data, 0, tasks)
        times.append(time.thread_time() - start)
    return min(times)
