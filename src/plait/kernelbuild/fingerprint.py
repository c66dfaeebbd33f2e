"""The compiler's fingerprint, which keeps caches from serving what another version built."""

import os
from functools import cache

import llvmlite
import numpy as np
import xxhash

from plait.runtime import _core


@cache
def compiler_fingerprint() -> str:
    """A hash of Plait's own code and of the versions of the libraries that shape its output."""
    root = os.path.dirname(os.path.dirname(__file__))
    files = {"native core": _core.__file__}
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        paths = (os.path.join(folder, name) for name in names if name.endswith((".py", ".pyc")))
        files.update((path.removeprefix(root), path) for path in paths)
    digest = xxhash.xxh3_128(f"{llvmlite.__version__} {np.__version__}".encode())
    for name, path in sorted(files.items()):
        with open(path, "rb", buffering=0) as file:
            digest.update(os.fsencode(name) + xxhash.xxh3_128_digest(file.read()))
    return digest.hexdigest()
