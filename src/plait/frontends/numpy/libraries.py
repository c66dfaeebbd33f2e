"""The allow-list of library calls that compiled code may make in Python, and what each does.

A function that is not listed is opaque, and compiling never calls it.
"""

import logging
import sys
import time
import warnings
from enum import Enum, auto
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from plait.frontends.numpy import generators
from plait.frontends.numpy.table import entry_for


class Behaviour(Enum):
    PURE = auto()  # it reads and writes only its arguments
    DRAW = auto()  # it also advances a random generator, for which a copy can stand in
    OUTPUT = auto()  # it has effects that the program cannot see, and returns None


_LEVELS = ("debug", "info", "warning", "error", "critical", "log")
_OUTPUT = (
    *(print, time.sleep, warnings.warn),
    *(np.save, np.savetxt, np.savez, np.savez_compressed, np.ndarray.tofile),
    *(getattr(logging, level) for level in _LEVELS),
)
_PURE = (
    *(time.time, time.monotonic, time.perf_counter, time.process_time),
    *(np.bartlett, np.blackman, np.hamming, np.hanning, np.kaiser),
    *(np.fft.fftfreq, np.fft.rfftfreq, np.r_.__getitem__, np.c_.__getitem__),
    *(np.mgrid.__getitem__, np.ogrid.__getitem__),
)
_MAKERS = (np.random.default_rng, *generators.GENERATORS[1:])
_PURE_PACKAGES = (
    "numpy.polynomial",
    "scipy.linalg",
    "scipy.ndimage",
    "scipy.signal",
    "scipy.spatial.distance",
    "scipy.special",
)
ABOUT_MEMORY = (np.lib.stride_tricks.as_strided, np.may_share_memory, np.shares_memory)
"""The host gets copies, for which these would give other answers."""
_IMPURE_METHODS = ("dump", "resize", "setfield", "setflags", "getfield", "byteswap")
_OF_DISTRIBUTIONS = ("pdf", "logpdf", "pmf", "logpmf", "cdf", "logcdf", "sf", "logsf", "ppf", "isf")
_OF_VARYING_DTYPE = ("eig", "eigvals", "roots", "poly", "real_if_close", "sqrtm", "logm")

INDEX_TRICKS = (np.mgrid, np.ogrid, np.r_, np.c_, np.s_)


def package_of(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    is_method = owner is not None and not isinstance(owner, ModuleType)
    home = type(owner) if is_method else getattr(function, "__objclass__", function)
    module = getattr(home, "__module__", None)
    return module or type(function).__module__


def behaviour_of(function: Any) -> Behaviour | None:
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if _is_among(function, _OUTPUT) or (type(owner) is logging.Logger and name in _LEVELS):
        return Behaviour.OUTPUT
    if _is_among(getattr(function, "__wrapped__", None), (print,)):  # with formatted arguments
        return Behaviour.OUTPUT if function.__globals__["__name__"].startswith("plait.") else None
    if generators.draws(function):
        return Behaviour.DRAW
    return Behaviour.PURE if _is_pure(function, owner, name) else None


def makes_generator(function: Any) -> bool:
    return _is_among(function, _MAKERS)


def has_varying_dtype(function: Any) -> bool:
    """Whether the values of its arguments decide if its result is real or complex."""
    is_emath = package_of(function).endswith(("scimath", "scimath_impl"))
    return is_emath or getattr(function, "__name__", "") in _OF_VARYING_DTYPE


def _is_pure(function: Any, owner: object, name: str) -> bool:
    if isinstance(ufunc := owner if isinstance(owner, np.ufunc) else function, np.ufunc):
        homes = (np, sys.modules.get("scipy.special"))
        return any(getattr(home, ufunc.__name__, None) is ufunc for home in homes)
    if _is_among(function, (*_PURE, *_MAKERS)) or entry_for(function):
        return True
    if type(function) is type(np.sum):  # it takes part in `__array_function__`
        return package_of(function).startswith("numpy") and not _is_among(function, ABOUT_MEMORY)
    kind = getattr(function, "__objclass__", None) or _class_of_method(function)
    if kind and owner is None:
        is_numpys = issubclass(kind, np.ndarray | np.generic | np.ufunc)
        return (is_numpys and name not in _IMPURE_METHODS) or kind in generators.WITH_METHODS
    if name in _OF_DISTRIBUTIONS and package_of(function).startswith("scipy.stats"):
        return owner is getattr(sys.modules["scipy.stats"], getattr(owner, "name", ""), None)
    is_function = isinstance(function, FunctionType)
    return is_function and package_of(function).startswith(_PURE_PACKAGES) and "lapack" not in name


def _class_of_method(function: Any) -> type | None:
    """Of a method of a random generator, which does not say so itself."""
    name = getattr(function, "__name__", "")
    return next((x for x in generators.WITH_METHODS if getattr(x, name, None) is function), None)


def _is_among(function: object, known: tuple[Any, ...]) -> bool:
    """Each look-up of a method makes a new one. No `__eq__` of the user's may run."""
    is_method = isinstance(function, BuiltinFunctionType | type(np.r_.__getitem__))
    return any(function is other or (is_method and function == other) for other in known)
