"""How many threads the process's pool has, and where they run."""

import math
import operator
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from plait.runtime import _core
from plait.runtime.affinity import openmp_may_bind, usable_cores


def set_threads(n: int) -> None:
    """Let a call use `n` threads, its caller included. Calls in flight are not affected."""
    if isinstance(n, bool) or not hasattr(n, "__index__"):
        raise TypeError(f"the thread count must be an int, not {n!r}")
    if not 1 <= n <= _core.MAX_THREADS:
        raise ValueError(f"the thread count must be from 1 to {_core.MAX_THREADS}, not {n}")
    _core.set_threads(operator.index(n))


def thread_count() -> int:
    """The count that `set_threads` set, or else the default, which the first use settles."""
    if _core.thread_count() == 0:
        _core.set_default_threads(_default_count())
    return _core.thread_count()


def settle_pool() -> None:
    """Tells the core what it cannot work out when it starts the pool in mid-call."""
    thread_count()
    if openmp_may_bind():
        _core.set_worker_cores(sorted(usable_cores()))


def _default_count() -> int:
    if text := os.environ.get("PLAIT_THREADS", "").strip():
        if not (text.isdecimal() and 1 <= int(text) <= _core.MAX_THREADS):
            raise ValueError(
                f"PLAIT_THREADS must be a whole number from 1 to {_core.MAX_THREADS}, not {text!r}"
            )
        return int(text)
    # This one lists a count for each level of nesting. It is meant for other libraries too, so a
    # value that makes no sense here is no error.
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if outermost.isdecimal() and int(outermost) > 0:
        return min(int(outermost), _core.MAX_THREADS)
    return min(len(usable_cores()), _core.MAX_THREADS, *cgroup_quotas(Path("/")))


def cgroup_quotas(root: Path) -> Iterator[int]:
    """The CPU quotas, in cores rounded up, of this process's cgroups and their ancestors."""
    mount = root / "sys/fs/cgroup"
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        group = PurePosixPath(name.lstrip("/"))
        for level in (group, *group.parents):
            if not controllers:
                files = [mount / level / "cpu.max"]
            elif "cpu" in controllers.split(","):
                files = [mount / "cpu" / level / f"cpu.cfs_{x}_us" for x in ("quota", "period")]
            else:
                break
            match " ".join(map(_read, files)).split():
                case [quota, period] if quota.isdecimal():  # no limit is "max" or -1
                    yield math.ceil(int(quota) / int(period))


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:  # the level is outside this container, or has no CPU controller
        return ""
