"""The runtime: plans as plain data, and the native core that runs them."""

from plait.runtime._core import (
    LARGE_BYTES,
    Accelerator,
    Dispatch,
    Eager,
    EagerOp,
    Entry,
    Program,
    Relay,
    Repetition,
    StopToken,
    prefer_openmp,
)
from plait.runtime.activity import Counters, counters
from plait.runtime.executable import Executable
from plait.runtime.memory import aligned_empty, release_memory
from plait.runtime.threads import set_threads, thread_count

__all__ = [
    "LARGE_BYTES",
    "Accelerator",
    "Counters",
    "Dispatch",
    "Eager",
    "EagerOp",
    "Entry",
    "Executable",
    "Program",
    "Relay",
    "Repetition",
    "StopToken",
    "aligned_empty",
    "counters",
    "prefer_openmp",
    "release_memory",
    "set_threads",
    "thread_count",
]
