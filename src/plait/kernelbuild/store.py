"""The disk cache: keyed entries that any number of processes share without locks.

An entry appears by one rename, so a reader sees all of it or none. Its checksum covers its key as
well as its content. Whatever goes wrong, whether damage, a full disk or a read-only folder, is a
miss or a skipped write. Entries hold machine code, so only those that nobody else could have
written are read.
"""

import logging
import os
import re
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeAlias

import numpy as np
import xxhash
from numpy.typing import NDArray

from plait.files import ABANDONED_SECONDS
from plait.kernelbuild.settings import DEFAULT_CACHE_BYTES, cache_limit
from plait.records import dataclass
from plait.runtime import aligned_empty

Part: TypeAlias = bytes | bytearray | memoryview | NDArray[Any]

MAX_ENTRIES = 20_000  # keeps a scan of the folder short

_CHECKSUM_BYTES = 16
_CHUNK_BYTES = 256 << 10  # hashed while it is still in the processor's cache
_OWN_NAME = re.compile(r"[0-9a-f]{32}\.(entry|[0-9a-f]{16}\.draft)")

_log = logging.getLogger("plait")


class EntryKind(Enum):
    KERNELS = "kernels"
    PLANS = "plans"
    TUNING = "tuning"


@dataclass(frozen=True)
class Usage:
    entries: int
    bytes: int


@dataclass(frozen=True)
class Info:
    folder: Path
    limit: int  # in bytes
    usage: dict[EntryKind, Usage]
    problem: str | None  # why the folder is not used


class _File(NamedTuple):
    used: float
    bytes: int
    path: str

    @property
    def is_draft(self) -> bool:
        return self.path.endswith(".draft")


class Store:
    """An LRU cache on disk, of about `limit` bytes at most."""

    def __init__(self, folder: Path, limit: int = DEFAULT_CACHE_BYTES) -> None:
        self.folder = folder
        self.limit = limit
        self._bytes_until_trim = 0
        self._entries_until_trim = 0
        self._has_warned = False

    def read(self, kind: EntryKind, key: str) -> NDArray[np.uint8] | None:
        """The parts that were written, end to end in one aligned block, or None."""
        path = self._path(kind, key)
        try:
            with open(path, "rb", buffering=0) as file:
                status = os.fstat(file.fileno())
                if not self._is_trusted(kind) or _objection(status):
                    return None
                content = _read_checked(file, status.st_size, _checksum_for(kind, key))
        except OSError:
            return None
        if content is None:
            _log.info("ignoring the damaged cache entry %r", str(path))
            return None
        with suppress(OSError):  # a read-only cache still serves
            os.utime(path)
        return content

    def write(self, kind: EntryKind, key: str, parts: Sequence[Part]) -> None:
        """Arrays must be C-ordered. No part is copied."""
        buffers = (p.data if isinstance(p, np.ndarray) else memoryview(p) for p in parts)
        views = [buffer.cast("B") for buffer in buffers if buffer.nbytes]
        size = sum(map(len, views)) + _CHECKSUM_BYTES
        if size > self.limit:
            _log.info("not caching %d bytes: the cache holds %d", size, self.limit)
            return
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            if self._is_trusted(kind):
                (self.folder / kind.value).mkdir(0o700, exist_ok=True)
                _write_atomically(self._path(kind, key), views, _checksum_for(kind, key))
                self._count(size)
        except OSError as error:
            self._warn_once(f"cannot write to the cache {str(self.folder)!r}: {error.strerror}")

    def info(self) -> Info:
        usage = {}
        for kind in EntryKind:
            sizes = [file.bytes for file in self._files(kind) if not file.is_draft]
            usage[kind] = Usage(len(sizes), sum(sizes))
        return Info(self.folder, self.limit, usage, self._problem(*EntryKind))

    def clear(self) -> Usage:
        """Remove Plait's entries and nothing else. Returns what was removed. Raises OSError."""
        files = [file for kind in EntryKind for file in self._files(kind)]
        for file in files:
            Path(file.path).unlink(missing_ok=True)
        return Usage(len(files), sum(file.bytes for file in files))

    def _path(self, kind: EntryKind, key: str) -> Path:
        return self.folder / kind.value / f"{_checksum_for(kind, key).hexdigest()}.entry"

    def _problem(self, *kinds: EntryKind) -> str | None:
        for folder in (self.folder, *(self.folder / kind.value for kind in kinds)):
            with suppress(OSError):  # what cannot be reached holds nothing to distrust
                if objection := _objection(folder.stat()):
                    return f"{str(folder)!r} {objection}"
        return None

    def _is_trusted(self, kind: EntryKind) -> bool:
        if problem := self._problem(kind):
            self._warn_once(f"not using the cache: {problem}")
        return problem is None

    def _warn_once(self, message: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            _log.warning("%s. Set PLAIT_CACHE_DIR to a private folder for faster starts.", message)

    def _files(self, kind: EntryKind) -> Iterator[_File]:
        with suppress(OSError), os.scandir(self.folder / kind.value) as entries:
            for entry in entries:
                if _OWN_NAME.fullmatch(entry.name):
                    with suppress(FileNotFoundError):  # another process has removed it
                        status = entry.stat(follow_symlinks=False)
                        yield _File(status.st_mtime, status.st_size, entry.path)

    def _count(self, size: int) -> None:
        """Trim at the first write, and then only after a sixteenth of a limit has been added."""
        self._bytes_until_trim -= size
        self._entries_until_trim -= 1
        if min(self._bytes_until_trim, self._entries_until_trim) < 0:
            self._bytes_until_trim = self.limit // 16
            self._entries_until_trim = MAX_ENTRIES // 16
            self._trim()

    def _trim(self) -> None:
        total = 0
        newest_first = sorted(
            (file for kind in EntryKind for file in self._files(kind)), reverse=True
        )
        for rank, file in enumerate(newest_first):
            if file.is_draft:
                must_go = time.time() - file.used > ABANDONED_SECONDS
            else:
                total += file.bytes
                must_go = total > self.limit or rank >= MAX_ENTRIES
            if must_go:
                Path(file.path).unlink(missing_ok=True)


def default_store() -> Store:
    """The store in `PLAIT_CACHE_DIR`, or else in the user's cache folder."""
    if not (folder := os.environ.get("PLAIT_CACHE_DIR")):
        folder = _usual_folder()
    return _store_in(os.path.abspath(os.path.expanduser(folder)), cache_limit())


def _usual_folder() -> str:
    import platformdirs

    with suppress(RuntimeError):  # older releases of platformdirs leave a ~ in the path instead
        if os.path.isabs(folder := platformdirs.user_cache_dir("plait")):
            return folder
    # A service's account may have no home. A folder that another user made here is not trusted.
    return os.path.join(os.environ.get("TMPDIR") or "/tmp", f"plait-{os.geteuid()}")


@cache
def _store_in(folder: str, limit: int) -> Store:
    return Store(Path(folder), limit)


def _objection(status: os.stat_result) -> str | None:
    if status.st_uid != os.geteuid():
        return "belongs to another user"
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return "can be written by other users"
    return None


def _checksum_for(kind: EntryKind, key: str) -> xxhash.xxh3_128:
    return xxhash.xxh3_128(f"{kind.value} {key!a}".encode())


def _read_checked(file: BinaryIO, size: int, checksum: xxhash.xxh3_128) -> NDArray[np.uint8] | None:
    if size < _CHECKSUM_BYTES:
        return None
    content = aligned_empty(size - _CHECKSUM_BYTES, np.uint8)
    rest = content.data
    while rest and (count := os.readv(file.fileno(), [rest[:_CHUNK_BYTES]])):
        checksum.update(rest[:count])
        rest = rest[count:]
    return content if not rest and file.read(_CHECKSUM_BYTES) == checksum.digest() else None


def _write_atomically(path: Path, views: Sequence[memoryview], checksum: xxhash.xxh3_128) -> None:
    # No fsync: an entry that a power cut leaves torn fails its checksum.
    draft = path.with_suffix(f".{os.urandom(8).hex()}.draft")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            for view in views:
                checksum.update(view)
                file.write(view)
            file.write(checksum.digest())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
