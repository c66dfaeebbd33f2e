"""Asks Linux whether pages of this process have been written to, without reading them.

The pages are write-protected through a userfaultfd in its asynchronous mode, which came with Linux
6.7 and needs no privilege. The kernel lifts a page's protection at the first write, by whichever
pointer or system call, and the writer notices nothing. `PAGEMAP_SCAN` then finds such pages.

Only this process's page tables are watched. So shared mappings are refused, and so is a process
with pinned pages, which a device may write. A private mapping of a file shows later writes to that
file, so its pages are first made private copies.
"""

import ctypes
import mmap
import os
import platform
import re
import threading
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

PAGE = mmap.PAGESIZE

_MAX_RANGES = 8192  # each may add two mappings, of the 65,530 that a process gets

# From <linux/userfaultfd.h>, <linux/fs.h> and <linux/mman.h>.
_SYS_USERFAULTFD = {"x86_64": 323, "aarch64": 282}
_USER_MODE_ONLY, _UFFD_API, _WP_UNPOPULATED, _WP_ASYNC = 1, 0xAA, 1 << 13, 1 << 15
_API, _REGISTER, _UNREGISTER, _WRITEPROTECT = 0xC018AA3F, 0xC020AA00, 0x8010AA01, 0xC018AA06
_REGISTER_MODE_WP, _WRITEPROTECT_MODE_WP = 2, 1
_PAGEMAP_SCAN, _CHECK_WPASYNC = 0xC0606610, 2
_WRITTEN, _FILE, _PRESENT = 2, 4, 8
_MADV_POPULATE_WRITE = 23

_MAPPING = re.compile(rb"^(\w+)-(\w+) ...(.) \w+ \S+ (\d+)", re.MULTILINE)
_PINNED = re.compile(rb"^VmPin:\s*[1-9]", re.MULTILINE)

_libc = ctypes.PyDLL(None)  # keeps the GIL, which may take longer to get back than a scan takes
_ioctl = _libc.ioctl
_ioctl.argtypes = ctypes.c_int, ctypes.c_ulong, ctypes.c_void_p
_Words = ctypes.Array[ctypes.c_uint64]


def _words(*values: int) -> _Words:
    return (ctypes.c_uint64 * len(values))(*values)


_found = _words(0, 0, 0)  # where the kernel describes a page that a scan finds


def _scan_for(start: int, end: int, *, having: int = 0, lacking: int = 0) -> _Words:
    """A `pm_scan_arg` for the first page with all categories of `having` and none of
    `lacking`. The scan fails where the memory is no longer registered.
    """
    mask, place = having | lacking, ctypes.addressof(_found)
    return _words(96, _CHECK_WPASYNC, start, end, 0, place, 1, 1, lacking, mask, 0, mask)


class _Tracker:
    """One process's files for this, and its protected ranges, of which no two overlap."""

    def __init__(self, faults: int, pagemap: int) -> None:
        self.faults, self.pagemap, self.process = faults, pagemap, os.getpid()
        self.ranges: set[ProtectedPages] = set()
        self.lock = threading.Lock()


@cache
def _tracker(process: int) -> _Tracker | None:
    """By process, since the files that a child inherits still stand for its parent's memory."""
    if (number := _SYS_USERFAULTFD.get(platform.machine())) is None:
        return None
    if (faults := _libc.syscall(number, os.O_CLOEXEC | _USER_MODE_ONLY)) < 0:
        return None
    if _ioctl(faults, _API, _words(_UFFD_API, _WP_ASYNC | _WP_UNPOPULATED, 0)) == 0:
        with suppress(OSError):
            return _Tracker(faults, os.open("/proc/self/pagemap", os.O_RDONLY))
    os.close(faults)
    return None


def is_available() -> bool:
    """False on an older kernel, and under a seccomp filter such as Docker's default one."""
    return _tracker(os.getpid()) is not None


class ProtectedPages:
    """A range of whole pages. Once it is not clean, it never is again."""

    def __init__(self, tracker: _Tracker, start: int, end: int, is_of_file: bool) -> None:
        self._tracker, self.start, self.end = tracker, start, end
        self._written = _scan_for(start, end, having=_WRITTEN)
        # Truncating a file drops even private copies of its pages, from the last one backward.
        self._copied = is_of_file and _scan_for(end - PAGE, end, having=_PRESENT, lacking=_FILE)

    def is_clean(self) -> bool:
        """Whether it holds what it did when it was protected. It may err toward False."""
        tracker = self._tracker
        return (
            tracker.process == os.getpid()
            and _ioctl(tracker.pagemap, _PAGEMAP_SCAN, self._written) == 0
            and (not self._copied or _ioctl(tracker.pagemap, _PAGEMAP_SCAN, self._copied) == 1)
            and self in tracker.ranges  # last, as it is released before it is protected anew
        )

    def release(self) -> None:
        """It takes no lock, so that a finaliser can call it."""
        tracker = self._tracker
        if tracker.process == os.getpid() and self in tracker.ranges:
            tracker.ranges.discard(self)
            _ioctl(tracker.faults, _UNREGISTER, _words(self.start, self.end - self.start))


class Protector:
    """Protects ranges of memory that exists already. It reads the process's mappings only once."""

    def protect(self, start: int, end: int) -> ProtectedPages | None:
        """Both are multiples of `PAGE`. None if a write there could go unseen."""
        if not (tracker := _tracker(os.getpid())) or self._has_pinned_pages:
            return None
        met = [kind for low, high, kind in self._special_mappings if low < end and start < high]
        if b"s" in met or (met and not _make_private(start, end)):
            return None
        with tracker.lock:
            for other in tuple(tracker.ranges):
                if other.start < end and start < other.end:
                    if other.is_clean():  # protecting its pages again could hide a write from it
                        return None
                    other.release()
            if len(tracker.ranges) >= _MAX_RANGES:
                return None
            tracker.ranges.add(pages := ProtectedPages(tracker, start, end, bool(met)))
            span = start, end - start
            if (
                _ioctl(tracker.faults, _REGISTER, _words(*span, _REGISTER_MODE_WP, 0)) == 0
                and _ioctl(tracker.faults, _WRITEPROTECT, _words(*span, _WRITEPROTECT_MODE_WP)) == 0
                and pages.is_clean()
            ):
                return pages
            pages.release()
            return None

    @cached_property
    def _special_mappings(self) -> list[tuple[int, int, bytes]]:
        """Those that are shared, "s", and the private ones of files, "p"."""
        lines = _MAPPING.findall(Path("/proc/self/maps").read_bytes())
        return [
            (int(low, 16), int(high, 16), kind)
            for low, high, kind, inode in lines
            if kind == b"s" or inode != b"0"
        ]

    @cached_property
    def _has_pinned_pages(self) -> bool:
        return bool(_PINNED.search(Path("/proc/self/status").read_bytes()))


def _make_private(start: int, end: int) -> bool:
    """As if each page had been written with what it holds."""
    span = ctypes.c_void_p(start), ctypes.c_size_t(end - start)
    return bool(_libc.madvise(*span, _MADV_POPULATE_WRITE) == 0)
