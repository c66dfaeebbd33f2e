"""The environment variables that steer building. Each is read when it is needed."""

import os
import re
from pathlib import Path

MAX_WORKERS = 64
DEFAULT_CACHE_BYTES = 4 << 30

_BYTE_SIZE = re.compile(r"([0-9]{1,20}(?:\.[0-9]+)?) *(?:([KMGT])I?)?B?")


def debug_folder() -> Path | None:
    """Where every stage is to be kept. While there is one, no cached plan or kernel may be used."""
    text = os.environ.get("PLAIT_DEBUG_DIR")
    return Path(text).expanduser() if text else None


def chosen_workers() -> int | None:
    """The most worker processes, if the user has chosen. With 0, everything builds in process."""
    if not (text := os.environ.get("PLAIT_BUILD_WORKERS", "").strip()):
        return None
    if not (text.isdecimal() and int(text) <= MAX_WORKERS):
        raise ValueError(
            f"PLAIT_BUILD_WORKERS must be a whole number from 0 to {MAX_WORKERS}, not {text!r}"
        )
    return int(text)


def cache_limit() -> int:
    """The most bytes that the disk cache holds."""
    if not (text := os.environ.get("PLAIT_CACHE_LIMIT", "").strip()):
        return DEFAULT_CACHE_BYTES
    if not (found := _BYTE_SIZE.fullmatch(text.upper())):
        raise ValueError(f"PLAIT_CACHE_LIMIT must be a size such as 500M or 20G, not {text!r}")
    return int(float(found[1]) * 1024 ** " KMGT".index(found[2] or " "))


def verifies_passes() -> bool:
    """Whether to check the graph's invariants after each pass."""
    return debug_folder() is not None or os.environ.get("PLAIT_VERIFY", "0") not in ("", "0")
