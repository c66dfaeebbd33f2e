"""Tells the user's code, which is compiled in, from that of libraries, which is called."""

import sys
import sysconfig
from functools import cache
from pathlib import Path

from plait.frontends.numpy import dialect

_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}
_QUIET_MODULES = {"bisect", "cmath", "heapq", "itertools", "math", "numpy", "random", "scipy"}


def is_library(thing: object) -> bool:
    """Whether a function or a class is NumPy's, SciPy's or Python's own."""
    name = getattr(thing, "__module__", None)
    if dialect.is_library(thing) or name == "builtins":
        return True
    path = getattr(sys.modules.get(name or ""), "__file__", None)
    is_standard = str(name).partition(".")[0] in sys.stdlib_module_names
    return is_standard and (path is None or _is_in_python(path))


def is_library_module(name: str) -> bool:
    """Whether it is one whose functions may compile, and whose import has no effect."""
    return name.partition(".")[0] in _QUIET_MODULES


def is_installed(path: str) -> bool:
    return not _PACKAGE_FOLDERS.isdisjoint(Path(path).parts)


@cache
def _is_in_python(path: str) -> bool:
    return Path(path).is_relative_to(sysconfig.get_path("stdlib")) and not is_installed(path)
