"""Objects that `np.asarray` takes without running the user's code: buffers, tensors and Series.

Such an object is opaque, since its own operators and methods are unlike an array's. But where the
program hands it to NumPy for a plain array, that array is an argument like any other.
"""

import array
import ctypes
import mmap
import sys
from dataclasses import replace
from typing import Any

import numpy as np

from plait.errors import CompileError
from plait.frontends.numpy.arrays import Array
from plait.frontends.numpy.lookup import entry_of
from plait.frontends.python.context import Arguments, Context
from plait.frontends.python.objects import Box, GuardedObject, Items, is_list
from plait.frontends.traced.values import Abstract

_BUFFERS = (array.array, bytearray, memoryview, mmap.mmap)
_CLASSES = {"pandas": ("Series", "DataFrame"), "torch": ("Tensor",)}
_TAKEN = """
    array:1 asanyarray:1 asarray:1 ascontiguousarray:1 asfortranarray:1 atleast_1d:1 atleast_2d:1
    bincount:2 column_stack:1 concatenate:1 convolve:2 copy:1 correlate:2 diff:1 digitize:2 dot:2
    empty_like:1 full_like:1 histogram:1 hstack:1 inner:2 interp:3 isin:2 linalg.norm:1 median:1
    ones_like:1 outer:2 ravel:1 sort:1 stack:1 vdot:2 vstack:1 where:3 zeros_like:1
"""
_OF_ANY = {name: int(count) for name, count in (x.split(":") for x in _TAKEN.split())}
"""These make plain arrays of so many leading arguments."""
_OF_BUFFERS = (
    "all",
    "any",
    "argmax",
    "argmin",
    "cumsum",
    "max",
    "mean",
    "min",
    "prod",
    "std",
    "sum",
    "var",
)
"""These, like ufuncs, would defer to a tensor or a Series."""


def is_array_like(value: Abstract) -> bool:
    return isinstance(value, GuardedObject) and (
        _is_buffer(value.type) or bool(_name_of(value.type))
    )


def converted(context: Context, function: Abstract, args: Arguments) -> Arguments:
    """The arguments, with an array for each array-like of which the function would make one."""
    if not (entry := entry_of(function)):
        return args
    count, takes_any = _OF_ANY.get(entry.name, 0), entry.name in _OF_ANY
    if isinstance(function, np.ufunc) or entry.name in _OF_BUFFERS:
        count = getattr(function, "nin", 1)

    def taken(value: Abstract) -> Abstract:
        if is_array_like(value) and (takes_any or _is_buffer(value.type)):
            return as_array(context, value)
        content = context.trace.load(value) if is_list(value) and isinstance(value, Box) else None
        items = content.items if isinstance(content, Items) else value
        is_sequence = type(items) is tuple and any(map(is_array_like, items))
        return tuple(map(taken, items)) if is_sequence else value

    return [*map(taken, args[:count]), *args[count:]]


def as_array(context: Context, value: GuardedObject) -> Array:
    captures = context.captures
    if not (given := captures.boundary.converted(value.given, _elements)):
        raise CompileError(f"`{value.given.place.name}` does not lie in memory as an array does")
    is_writeable = _name_of(value.type) != "DataFrame"  # each conversion of one may be a copy
    found: Array = captures.value(given)
    return replace(found, is_writeable=is_writeable, leaves_writeable=not is_writeable)


def gives_array(value: Abstract, name: str) -> bool:
    """Whether the attribute is the array, or the method that gives it."""
    kind = _name_of(value.type) if isinstance(value, GuardedObject) else ""
    return name in (("numpy",) if kind == "Tensor" else ("values", "to_numpy") if kind else ())


def to_numpy(context: Context, value: GuardedObject, *args: Abstract, **kwargs: Abstract) -> Array:
    if args or kwargs:
        raise CompileError("this method compiles only with no arguments. Use `np.asarray`.")
    return as_array(context, value)


def _is_buffer(kind: type) -> bool:
    is_of_c = kind.__bases__ == (ctypes.Array,) and not hasattr(kind, "__array__")
    return kind in _BUFFERS or is_of_c


def _name_of(kind: type) -> str:
    """If it is one of the libraries' classes, and no subclass."""
    package = str(kind.__module__).partition(".")[0]
    names = _CLASSES.get(package, ())
    return next((x for x in names if getattr(sys.modules.get(package), x, None) is kind), "")


def _elements(value: Any) -> Any:
    """The conversion that a guard runs in each call. None leaves the call to Python."""
    if _name_of(type(value)) == "Series" and not isinstance(value.dtype, np.dtype):
        return None
    try:
        return np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError):
        return None
