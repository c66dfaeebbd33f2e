"""The cores that this process may use.

Asked to bind its threads, an OpenMP runtime confines the main thread to one place, and threads and
processes that start later inherit that. Its list of places still has the cores that the process was
given, so a `taskset` or a launcher's binding holds.
"""

import ctypes
import os
import re
from contextlib import suppress
from pathlib import Path

_BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
# Wheels rename the libraries that they bundle, as in libgomp-a34b3233.so.1.
_OPENMP_RUNTIME = re.compile(rb"/.*/lib(?:gomp|omp|iomp5)[-.][^/\n]*$", re.MULTILINE)


def openmp_may_bind() -> bool:
    return any(name in os.environ for name in _BINDING_VARIABLES)


def usable_cores() -> set[int]:
    """This thread's affinity, less any binding by OpenMP."""
    cores = os.sched_getaffinity(0)
    for path in _openmp_runtimes() if openmp_may_bind() else ():
        with suppress(OSError, AttributeError):  # it has been deleted, or predates OpenMP 4.5
            if cores in (places := _places(ctypes.CDLL(path, os.RTLD_NOLOAD))):
                return cores.union(*places)
    return cores


def _openmp_runtimes() -> list[str]:
    with suppress(OSError):
        mapped = _OPENMP_RUNTIME.findall(Path("/proc/self/maps").read_bytes())
        return sorted(set(map(os.fsdecode, mapped)))
    return []


def _places(runtime: ctypes.CDLL) -> list[set[int]]:
    places = []
    for place in range(runtime.omp_get_num_places()):
        cores = (ctypes.c_int * runtime.omp_get_place_num_procs(place))()
        runtime.omp_get_place_proc_ids(place, cores)
        places.append(set(cores))
    return places
