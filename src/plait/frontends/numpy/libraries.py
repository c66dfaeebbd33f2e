"""The allow-list of library calls that compiled code may make in Python, and what each does.

A function that is not listed is opaque, and compiled code never calls it.
"""

import inspect
import logging
import sys
import time
import warnings
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from plait.frontends.calls.snapshots import witnessed
from plait.frontends.numpy import generators
from plait.frontends.numpy.table import entry_for
from plait.ir.types import Shape
from plait.records import dataclass


class Behaviour(Enum):
    """The effects of an allowed library call."""

    PURE = auto()  # it reads and writes only its arguments
    DRAW = auto()  # it also advances a random generator, for which a copy can stand in
    OUTPUT = auto()  # it has effects that the program cannot see, and returns None


_LEVELS = ("debug", "info", "warning", "error", "critical", "log")
_OUTPUT = (
    *(print, time.sleep, warnings.warn),
    *(np.save, np.savetxt, np.savez, np.savez_compressed, np.ndarray.tofile),
    *(getattr(logging, level) for level in _LEVELS),
)
_CLOCKS = (time.time, time.monotonic, time.perf_counter, time.process_time)
_PURE = (
    *_CLOCKS,
    *(np.bartlett, np.blackman, np.hamming, np.hanning, np.kaiser),
    *(np.fft.fftfreq, np.fft.rfftfreq, np.r_.__getitem__, np.c_.__getitem__),
    *(np.mgrid.__getitem__, np.ogrid.__getitem__),
)
_MAKERS = (np.random.default_rng, *generators.GENERATORS[1:])
_OF_STEADY_TYPES = (
    "numpy.polynomial",
    "scipy.fft",
    "scipy.integrate",
    "scipy.linalg",
    "scipy.ndimage",
    "scipy.signal",
    "scipy.spatial.distance",
    "scipy.special",
)
_OF_ANY_TYPES = (
    "scipy.cluster",
    "scipy.constants",
    "scipy.interpolate",
    "scipy.optimize",
    "scipy.spatial",
    "scipy.stats",
)
"""Their functions are pure too, but the data may decide what kind of thing one returns."""
_OF_RANDOMNESS = {"rng", "seed", "random_state", "rvs"}
_OF_STEADY_LENGTHS = ("numpy.linalg", "numpy.fft", "scipy.linalg", "scipy.fft", "scipy.ndimage")
_WITH_STEADY_LENGTHS = """
    bartlett blackman block corrcoef cov gradient hamming hanning kaiser nanmedian nanpercentile
    nanquantile nanstd nanvar percentile polyfit quantile partition argpartition sort argsort
    lexsort unwrap vander geomspace
""".split()  # noqa: SIM905
_WITH_VARYING_LENGTHS = ("lstsq", "orth", "null_space", "find_objects", "subspace_angles")
_WRITERS = """
    at copyto fill fill_diagonal place put put_along_axis putmask shuffle
""".split()  # noqa: SIM905
"""They change their first array."""
_FILLERS = {"dot": 2, "multi_dot": 1, "random": 2, "standard_normal": 2}
_FILLERS |= {"standard_exponential": 3, "standard_gamma": 3}
"""The position of each one's `out`."""
ABOUT_MEMORY = (np.lib.stride_tricks.as_strided, np.may_share_memory, np.shares_memory)
"""The host gets copies, for which these would give other answers."""
_IMPURE_METHODS = ("dump", "resize", "setfield", "setflags", "getfield", "byteswap")
_OF_DISTRIBUTIONS = ("pdf", "logpdf", "pmf", "logpmf", "cdf", "logcdf", "sf", "logsf", "ppf", "isf")
_OF_VARYING_DTYPE = """
    eig eigvals fractional_matrix_power funm logm poly real_if_close residue sqrtm tf2zpk zpk2tf
""".split()  # noqa: SIM905

INDEX_TRICKS = (np.mgrid, np.ogrid, np.r_, np.c_, np.s_)


@dataclass(frozen=True)
class Vouched:
    """A function of the user's that is taken to be pure, because it has a derivative rule."""

    function: Any

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return witnessed(self.function, args, kwargs)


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
    if generators.draws(function) or is_sampler(function):
        return Behaviour.DRAW
    return Behaviour.PURE if type(function) is Vouched or _is_pure(function, owner, name) else None


def makes_generator(function: Any) -> bool:
    return _is_among(function, _MAKERS)


def is_clock(function: Any) -> bool:
    return _is_among(function, _CLOCKS)


def is_sampler(function: Any) -> bool:
    return getattr(function, "__name__", "") == "rvs" and _is_of_distribution(function)


def has_steady_type(function: Any, shapes: Sequence[Shape]) -> bool:
    """Whether the types and ranks of its arguments, which have `shapes`, decide its result's."""
    package, name = package_of(function), getattr(function, "__name__", "")
    if name in ("cov", "corrcoef", "squeeze"):  # they drop the axes of length 1
        return all(isinstance(n, int) for shape in shapes if shape[1:] for n in shape)
    if package.startswith(_OF_ANY_TYPES) and not package.startswith(_OF_STEADY_TYPES):
        return _is_of_distribution(function)
    is_emath = package.endswith(("scimath", "scimath_impl"))
    return not (is_emath or name in _OF_VARYING_DTYPE or name.endswith("roots"))


def has_steady_lengths(function: Any, options: Mapping[str, object]) -> bool:
    """Whether the lengths of its results follow from those of its arguments, and its integers."""
    package, name = package_of(function), getattr(function, "__name__", "")
    if name in _WITH_VARYING_LENGTHS or any("select" in x or "subset" in x for x in options):
        return False
    is_listed = package == "numpy" and name in _WITH_STEADY_LENGTHS
    is_random = generators.draws(function) or _class_of_method(function) is not None
    return is_listed or is_random or package.startswith(_OF_STEADY_LENGTHS)


def written_by(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """The arguments that it is known to write to."""
    name, written = getattr(function, "__name__", ""), [kwargs.get("out"), kwargs.get("output")]
    is_method = getattr(function, "__objclass__", None) is np.ndarray
    if name in _WRITERS or (is_method and name in ("sort", "partition")):
        is_unbound = (
            _class_of_method(function) or getattr(function, "__objclass__", None) is np.ufunc
        )
        written += [*args[bool(is_unbound) :], *kwargs.values()][:1]
    return [*written, *(args[function.nin :] if isinstance(function, np.ufunc) else ())]


def filled_by(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The `out` of a call that refuses one with gaps, which a copy would hide from it."""
    if (place := _FILLERS.get(getattr(function, "__name__", ""))) is None:
        return None
    place += _class_of_method(function) is not None
    return args[place] if place < len(args) else kwargs.get("out")


def _is_of_distribution(function: Any) -> bool:
    owner, stats = getattr(function, "__self__", None), sys.modules.get("scipy.stats")
    is_of_stats = owner is not None and package_of(function).startswith("scipy.stats")
    return is_of_stats and owner is getattr(stats, getattr(owner, "name", ""), None)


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
    if owner is not None and not isinstance(owner, ModuleType):
        return name in _OF_DISTRIBUTIONS and _is_of_distribution(function)
    if not (package := package_of(function)).startswith((*_OF_STEADY_TYPES, *_OF_ANY_TYPES)):
        return False
    if "lapack" in name or name.startswith(("set_", "register_", "seterr", "show_")):
        return False
    if not isinstance(function, FunctionType):  # `scipy.fft` has callable objects that dispatch
        return package.startswith("scipy.fft.") and hasattr(function, "__wrapped__")
    return _OF_RANDOMNESS.isdisjoint(inspect.signature(function).parameters)


def _class_of_method(function: Any) -> type | None:
    """Of a method of a random generator, which does not say so itself."""
    name = getattr(function, "__name__", "")
    return next((x for x in generators.WITH_METHODS if getattr(x, name, None) is function), None)


def _is_among(function: object, known: tuple[Any, ...]) -> bool:
    """Each look-up of a method makes a new one. No `__eq__` of the user's may run."""
    is_method = isinstance(function, BuiltinFunctionType | type(np.r_.__getitem__))
    return any(function is other or (is_method and function == other) for other in known)
