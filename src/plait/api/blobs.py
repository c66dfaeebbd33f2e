"""File-backed byte ranges: what a model may need again, kept out of memory.

A large file is held open, so its content survives being renamed, replaced or deleted. Only a write
in place can change it, and the digest shows that. Reads name their offset, so threads and forked
children share a blob freely.
"""

import io
import os
import stat
import weakref
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np
import xxhash

from plait.errors import ModelError
from plait.records import dataclass
from plait.runtime import aligned_empty

_SMALL_BYTES = 1 << 20  # cheaper to keep than a descriptor, of which a process has few
_CHUNK_BYTES = 256 << 10  # hashed while it is still in the processor's cache
_ZIP_MAGIC = b"PK\x03\x04"


class MissingFileError(ModelError, FileNotFoundError):
    """A model's file does not exist."""


class _Descriptor:
    """Owns a copy of `file`'s descriptor."""

    def __init__(self, file: BinaryIO) -> None:
        self.number = os.dup(file.fileno())
        weakref.finalize(self, os.close, self.number).atexit = False


@dataclass(frozen=True)
class Span:
    """A range of bytes in memory or in an open file. `label` names it in messages."""

    label: str
    home: bytes | _Descriptor
    start: int
    size: int

    @classmethod
    def of_file(cls, path: Path) -> "Span":
        label = repr(str(path))
        try:
            with open(path, "rb") as file:
                status = os.fstat(file.fileno())
                if stat.S_ISCHR(status.st_mode):
                    raise ModelError(f"cannot read {label}: it is a device, not a file")
                if status.st_size > _SMALL_BYTES:
                    return cls(label, _Descriptor(file), 0, status.st_size)
                return cls.of_bytes(file.read(), label)  # a pipe, too, reports no size
        except FileNotFoundError:
            raise MissingFileError(f"cannot read {label}: there is no such file") from None
        except OSError as error:
            raise ModelError(f"cannot read {label}: {error.strerror}") from None

    @classmethod
    def of_bytes(cls, data: bytes, label: str) -> "Span":
        """Large data moves to a temporary file that has no name, if one can be written."""
        if len(data) > _SMALL_BYTES:
            import tempfile

            try:
                with tempfile.TemporaryFile() as file:
                    file.write(data)
                    file.flush()
                    return cls(label, _Descriptor(file), 0, len(data))
            except OSError:
                pass  # a full or read-only disk costs only memory
        return cls(label, data, 0, len(data))

    def part(self, offset: int, size: int) -> Self:
        """Stops at the end of this span, as a slice does."""
        offset = min(offset, self.size)
        return replace(self, start=self.start + offset, size=min(size, self.size - offset))

    def read(self) -> bytes:
        """The bytes, which are fewer than `size` if the file has shrunk."""
        return b"".join(self.chunks(1 << 30))  # Linux reads less than 2 GiB at a time

    def load(self) -> memoryview:
        """Like `read`, but a large span gets a block that can be a weight."""
        if self.size <= _SMALL_BYTES:
            return memoryview(self.read())
        block, filled = aligned_empty(self.size, np.uint8).data, 0
        for chunk in self.chunks():
            block[filled : filled + len(chunk)] = chunk
            filled += len(chunk)
        return block[:filled].toreadonly()

    def chunks(self, most: int = _CHUNK_BYTES) -> Iterator[bytes]:
        position, end = self.start, self.start + self.size
        while position < end and (chunk := self._read_at(position, min(most, end - position))):
            position += len(chunk)
            yield chunk

    def digest(self) -> str:
        digest = xxhash.xxh3_128()
        for chunk in self.chunks():
            digest.update(chunk)
        return digest.hexdigest()

    def is_zip(self) -> bool:
        return self.part(0, len(_ZIP_MAGIC)).read() == _ZIP_MAGIC

    def open_whole(self) -> BinaryIO:
        """All of the file that this span lies in, for one reader at a time."""
        if isinstance(self.home, bytes):
            return io.BytesIO(self.home)
        return open(self.home.number, "rb", closefd=False)

    def _read_at(self, position: int, count: int) -> bytes:
        if isinstance(self.home, bytes):
            return self.home[position : position + count]
        try:
            return os.pread(self.home.number, count, position)
        except OSError as error:
            raise ModelError(f"cannot read {self.label}: {error.strerror}") from None


@dataclass(frozen=True)
class Blob:
    """A span, with the digest that it had when the model was loaded."""

    span: Span
    digest: str

    @classmethod
    def of(cls, span: Span) -> Self:
        return cls(span, span.digest())

    def verify(self) -> None:
        """Raises if the content has changed. Call it after reading from the span."""
        self._expect(self.span.digest())

    def chunks(self) -> Iterator[bytes]:
        """Raises after the last chunk if the content has changed."""
        digest = xxhash.xxh3_128()
        for chunk in self.span.chunks():
            digest.update(chunk)
            yield chunk
        self._expect(digest.hexdigest())

    def _expect(self, digest: str) -> None:
        if digest != self.digest:
            raise ModelError(
                f"{self.span.label} has been overwritten since the model was loaded, and the "
                "model needs its earlier content to compile or save. Load the model again."
            )
