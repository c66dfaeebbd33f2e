"""The one table from NumPy's API to ops. The files in `functions/` fill it.

An entry takes the trace, and then what NumPy's function takes. It may return tensors, which become
new arrays or, with no axes, scalars. A call that does not fit its signature goes to the host.
"""

import importlib
import inspect
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from plait.frontends.numpy.arrays import Array
from plait.frontends.numpy.conversion import UnknownFlag, abstract, is_static, tensor
from plait.frontends.numpy.tensors import TracedTensor, Untranslated
from plait.frontends.traced.errors import evaluated
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract
from plait.ir.assumptions import Undecidable
from plait.records import dataclass

_F = TypeVar("_F", bound=Callable[..., Any])


@dataclass(frozen=True)
class NumpyFunction:
    """An entry of the table: the translation of one NumPy or SciPy function."""

    name: str  # as in `np.linalg.norm` or `ndarray.sum`, without the `np.`
    translate: Callable[..., Any]
    family: str
    difference: str = ""  # from NumPy, for the manual
    folds: bool = False  # whether NumPy itself can be asked, where all arguments are known

    order: Callable[..., Any] | None = None  # a rule as in `result_orders.py`, which has most

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.translate)

    def __call__(
        self, trace: Trace, args: Sequence[Abstract], kwargs: Mapping[str, Abstract]
    ) -> Abstract:
        if self.folds and is_static((*args, *kwargs.values())):
            with np.errstate(all="ignore"):
                known = evaluated(resolve(self.name), *args, **kwargs)
            parts = known if isinstance(known, tuple) else (known,)
            if not any(isinstance(part, np.ndarray) for part in parts):
                return known
        kwargs = dict(kwargs)
        out = None if "out" in self.signature.parameters else kwargs.pop("out", None)
        try:
            self.signature.bind(trace, *args, **kwargs)
        except TypeError as error:
            raise Untranslated(str(error)) from None
        try:
            result = abstract(self.translate(trace, *args, **kwargs))
        except Undecidable as error:
            if self.name not in ROUTINES or trace.strict or isinstance(error, UnknownFlag):
                raise
            raise Untranslated(str(error)) from None  # Python takes any argument at run time
        return result if out is None else written(out, tensor(trace, result))


ENTRIES: dict[str, NumpyFunction] = {}
ROUTINES: dict[str, NumpyFunction] = {}
"""Those of `routines/`, as far as they have been imported."""
_BY_FUNCTION: dict[Hashable, NumpyFunction] = {}
ROUTINE_FILES = {
    "numpy": ("editing", "moments", "order_statistics", "sequences", "sets"),
    "numpy.fft": ("fourier",),
    "numpy.linalg": ("linalg",),
    "scipy.fft": ("scipy_fourier",),
    "scipy.linalg": ("scipy_linalg",),
    "scipy.special": ("special",),
}
"""By the package that a function is from."""


def resolve(name: str) -> Any:
    """None if this release of NumPy has no such thing."""
    found: Any = sys.modules.get("scipy") if name.startswith("scipy.") else np
    for part in name.removeprefix("scipy.").split("."):
        found = getattr(found, part, None)
    return found


def entry_for(function: object) -> NumpyFunction | None:
    if not isinstance(function, Hashable):
        return None
    if function not in _BY_FUNCTION and callable(function):
        home = (
            "scipy.special"
            if isinstance(function, np.ufunc)
            else getattr(function, "__module__", "")
        )
        if isinstance(home, str) and (package := ".".join(home.split(".")[:2])) in sys.modules:
            import_routines(package)
    return _BY_FUNCTION.get(function)


def import_routines(package: str) -> None:
    for name in ROUTINE_FILES.get(package, ()):
        importlib.import_module(f"plait.frontends.numpy.routines.{name}")


@dataclass(frozen=True)
class Family:
    """A decorator that adds entries, under a heading of the manual."""

    title: str
    folds: bool = False
    is_routine: bool = False
    order: Callable[..., Any] | None = None

    def __call__(self, names: str, difference: str = "") -> Callable[[_F], _F]:
        """`names` are set apart by spaces. One with a leading dot is a method of arrays."""

        def register(translate: _F) -> _F:
            for name in names.split():
                name = f"ndarray{name}" if name.startswith(".") else name
                if (function := resolve(name)) is not None:
                    folds = self.folds and not name.startswith("ndarray.")
                    entry = NumpyFunction(
                        name, translate, self.title, difference, folds, self.order
                    )
                    (ROUTINES if self.is_routine else ENTRIES)[name] = entry
                    _BY_FUNCTION[function] = entry
            return translate

        return register


def written(out: Abstract, result: TracedTensor, casting: Any = "same_kind") -> Array:
    """Puts a result in the array that `out=` names."""
    if not isinstance(out, Array) or out.kind is not np.ndarray:
        raise TypeError("`out` must be an array")
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise TypeError(f"cannot cast the result from {result.dtype} to {out.dtype} ({casting!r})")
    out.write(result.broadcast(out.shape))
    return out
