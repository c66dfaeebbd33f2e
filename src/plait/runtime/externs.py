"""Finds the native routines that generated code calls. Code names them, and holds no address.

A symbol is a library and a name:

    c:memcpy                                the C library's
    plait:open_pcg                          the native core's, from `native/routines/`
    random:random_normal                    one of NumPy's distributions
    loop:numpy.linalg._umath_linalg:inv:d->d      a ufunc's inner loop for these dtypes
    data:numpy.linalg._umath_linalg:inv:d->d      and its last argument
    lapack:dtrtrs                           SciPy's LAPACK
"""

import ctypes
import functools
import importlib
import re
from collections.abc import Iterable

from plait.errors import CompileError

PREFIX = "plait.extern:"
"""Of the name by which an object refers to the cell that holds a symbol's address."""

_REFERENCE = re.compile(re.escape(PREFIX.encode()) + rb"([\w.:>?-]+)\0")
_SHARED = {"plait": ("plait.runtime._core", "plait_"), "random": ("numpy.random._generator", "")}
_UFUNC_PACKAGES = ("numpy", "scipy")
_CELLS: dict[str, ctypes.c_void_p] = {}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _UfuncHead(ctypes.Structure):
    """The start of `PyUFuncObject`, which is part of NumPy's ABI."""

    _fields_ = (
        ("object", ctypes.c_char * object.__basicsize__),
        ("counts", ctypes.c_int * 4),
        ("loop", ctypes.POINTER(ctypes.c_void_p)),
        ("data", ctypes.POINTER(ctypes.c_void_p)),
    )


@functools.cache
def find(symbol: str) -> int | None:
    """None if the installed libraries have no such routine."""
    library, _, name = symbol.partition(":")
    try:
        if library in ("loop", "data"):
            return _of_ufunc(library, *name.split(":"))
        if library == "lapack":
            return _pointer_in(
                importlib.import_module("scipy.linalg.cython_lapack").__pyx_capi__[name]
            )
        module, prefix = _SHARED[library] if library != "c" else ("", "")
        path = importlib.import_module(module).__file__ if module else None
        return ctypes.cast(ctypes.CDLL(path)[prefix + name], ctypes.c_void_p).value
    except (AttributeError, ImportError, KeyError, OSError, ValueError):
        return None


def address_of(symbol: str) -> int:
    if (address := find(symbol)) is None:
        raise CompileError(f"the code calls `{symbol}`, which the installed libraries lack")
    return address


def cells_for(objects: Iterable[bytes]) -> dict[str, int]:
    """For the linker: the address of each cell that these objects refer to, by its name."""
    symbols = {found.decode() for code in objects for found in _REFERENCE.findall(code)}
    cells = {x: _CELLS.setdefault(x, ctypes.c_void_p(address_of(x))) for x in symbols}
    return {PREFIX + symbol: ctypes.addressof(cell) for symbol, cell in cells.items()}


def _pointer_in(capsule: object) -> int:
    return int(_capsule_pointer(capsule, _capsule_name(capsule)))


def _of_ufunc(field: str, module: str, name: str, types: str) -> int | None:
    import numpy as np

    if module.partition(".")[0] not in _UFUNC_PACKAGES:
        return None
    ufunc = getattr(importlib.import_module(module), name)
    if not isinstance(ufunc, np.ufunc):
        return None
    head, number = _UfuncHead.from_address(id(ufunc)), ufunc.types.index(types)
    if not (head.loop and head.loop[number]):
        return None
    table = getattr(head, field)
    return (table[number] or 0) if table else 0
