"""Atomic replacement of the files that users ask Plait to write.

Readers see the old file or the new one, and a failure leaves the old one. The new content goes to a
draft beside the target. Where the file system allows, the draft has no name until it is complete,
so a writer that is killed leaves nothing. Otherwise a later write to that folder removes it.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

ABANDONED_SECONDS = 3600  # a draft that has not changed for so long has lost its writer

_DRAFTS = f".plait-{'[0-9a-f]' * 16}.draft"
_DESCRIPTORS = "/proc/self/fd"


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file that takes the place and the permissions of `path` if the block succeeds."""
    try:
        # A pipe or a device has no content to lose, and must stay what it is.
        is_stream = os.path.exists(path) and not os.path.isfile(path)
        with open(path, "wb") if is_stream else _draft_for(Path(os.path.realpath(path))) as file:
            yield file
    except OSError as error:  # it would name the draft, or nothing
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None


def replace_with(path: str | os.PathLike[str], content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


@contextmanager
def _draft_for(target: Path) -> Iterator[BinaryIO]:
    _remove_abandoned(target.parent)
    draft = target.with_name(f".plait-{os.urandom(8).hex()}.draft")
    try:
        nameless = _open_nameless(target.parent)
        with open(draft, "xb") if nameless is None else open(nameless, "wb") as file:
            with suppress(OSError):  # there may be no old file, or no modes
                os.fchmod(file.fileno(), target.stat().st_mode & 0o777)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if nameless is not None:
                # Python follows the link only if it is given a folder, which this path ignores.
                os.link(f"{_DESCRIPTORS}/{nameless}", draft, src_dir_fd=nameless)
        draft.replace(target)
    finally:
        if os.path.lexists(draft):
            draft.unlink()


def _open_nameless(folder: Path) -> int | None:
    if os.path.isdir(_DESCRIPTORS):
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None


def _remove_abandoned(folder: Path) -> None:
    for draft in folder.glob(_DRAFTS):
        with suppress(OSError):  # it is gone, or is another user's
            if time.time() - draft.lstat().st_mtime > ABANDONED_SECONDS:
                draft.unlink()
