"""This process's place in its job, and the functions that collective actors call."""

import atexit
import fcntl
import os
import stat
import sys
import termios
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import count
from types import TracebackType
from typing import Any

import numpy as np

from plait.errors import DeviceError, RunValueError
from plait.records import dataclass
from plait.runtime.ranks.channel import Channel
from plait.runtime.ranks.exchange import Array, CollectiveKind, Exchange

_MAX_SECONDS_TO_READ = 2
_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
_LAUNCHED = (*_SIZES, "PMI_RANK", "PMI_ID", "PMIX_RANK")
"""The variables that launchers set."""

_joining = threading.Lock()


@dataclass(frozen=True)
class World:
    """This process's rank in its MPI job. A process that runs alone has no channel."""

    rank: int = 0
    size: int = 1
    channel: Channel | None = None

    def begin(self, kind: CollectiveKind, data: Array, root: int = 0) -> Exchange:
        """Takes over `data`, which is C-ordered."""
        if kind is CollectiveKind.BROADCAST and not 0 <= root < self.size:
            raise RunValueError(f"`root` is {root}, but the ranks are 0 to {self.size - 1}")
        exchange = Exchange(kind, data, root)
        if self.channel:
            self.channel.begin(exchange)
        return exchange

    def finish(self, exchange: Exchange) -> Array:
        if self.channel:
            return self.channel.finish(exchange)
        return exchange.data[None] if exchange.kind is CollectiveKind.GATHER else exchange.data


def world() -> World:
    """This process's `World`. The first call joins the job, if a launcher started the process."""
    with _joining:
        return _join()


@cache
def _join() -> World:
    if not any(name in os.environ for name in _LAUNCHED) and _slurm_tasks() == 1:
        return World()
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise DeviceError(
            "a launcher started this process, so `plait.distributed` needs mpi4py and an MPI "
            f"library. Install them with `pip install 'plait[mpi]' mpich`. The cause: {error}"
        ) from None
    size = MPI.COMM_WORLD.size
    if launched := [n for name in _SIZES if (n := int(os.environ.get(name, size))) != size]:
        raise DeviceError(
            f"the launcher started {launched[0]} ranks, but MPI sees {size}. Use the `mpiexec` of "
            f"the library that mpi4py has loaded, which is {MPI.get_vendor()[0]}."
        )
    if size == 1:
        # An `mpiexec` may start its own daemons as a step, so its word counts for more.
        if _slurm_tasks() > 1 and not any(name in os.environ for name in _SIZES):
            raise DeviceError(
                f"srun started {_slurm_tasks()} tasks, but MPI sees only this one. Give srun the "
                f"plugin for {MPI.get_vendor()[0]}, such as --mpi=pmix or --mpi=pmi2, or launch "
                "with `mpiexec`."
            )
        return World()
    if MPI.Query_thread() < MPI.THREAD_MULTIPLE:
        raise DeviceError("`plait.distributed` needs MPI to be initialised with THREAD_MULTIPLE")
    channel = Channel(MPI.COMM_WORLD.Dup())
    _end_together(MPI, channel)
    return World(MPI.COMM_WORLD.rank, size, channel)


def _slurm_tasks() -> int:
    """How many tasks `srun` started. A batch script is one process, whatever its job reserves."""
    has_peers = os.environ.get("SLURM_PROCID", "0") != "0"
    reserved = os.environ.get("SLURM_NTASKS", "1") if has_peers else "1"
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", reserved))


def _end_together(mpi: Any, channel: Channel) -> None:
    """Left to itself, a rank that fails waits in MPI_Finalize for those that wait for it."""
    report, process = sys.excepthook, os.getpid()

    def is_member() -> bool:
        return os.getpid() == process and not mpi.Is_finalized()

    def abort(kind: type[BaseException], error: BaseException, at: TracebackType | None) -> None:
        report(kind, error, at)
        if is_member():
            sys.stdout.flush()
            rank = mpi.COMM_WORLD.rank
            print(f"plait: rank {rank} failed, so the job ends", file=sys.stderr, flush=True)
            _wait_until_output_is_read()
            mpi.COMM_WORLD.Abort(1)

    sys.excepthook = abort
    atexit.register(lambda: channel.leave() if is_member() else None)


def _wait_until_output_is_read() -> None:
    """On an abort, the launcher drops what is still in a rank's pipes."""
    deadline = time.monotonic() + _MAX_SECONDS_TO_READ
    for descriptor in (1, 2):
        with suppress(OSError):  # it is closed
            while stat.S_ISFIFO(os.fstat(descriptor).st_mode) and time.monotonic() < deadline:
                if not any(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4))):
                    break
                time.sleep(0.001)


_tickets = count()
_begun: dict[int, Exchange] = {}


def _begin(kind: CollectiveKind, data: Array, root: Array) -> Sequence[Array]:
    exchange = world().begin(kind, data, int(root))
    _begun[ticket := next(_tickets)] = exchange
    return [np.array(ticket, np.int64)]


def _finish(ticket: Array) -> Sequence[Array]:
    return [world().finish(_begun.pop(int(ticket)))]


FINISH = "finish a collective"
BEGIN = {kind: f"begin a collective: {kind.name.lower()}" for kind in CollectiveKind}
ACTOR_FUNCTIONS: dict[str, Callable[..., Sequence[Array]]] = {
    FINISH: _finish,
    **{name: partial(_begin, kind) for kind, name in BEGIN.items()},
}
"""One that begins takes the data and the root, and gives a ticket for the one that finishes."""
