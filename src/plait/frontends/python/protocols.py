"""The allow-list of Python's object model: the classes and attributes that are modelled exactly.

A class with any other hook or descriptor is opaque, and what touches it is refused.
"""

import functools
import inspect
import types
from typing import Any

import numpy as np

from plait.errors import CompileError
from plait.runtime import Dispatch

MISSING = object()

_GENERIC = (
    object,
    types.SimpleNamespace,
    types.FunctionType,
    types.MethodType,
    types.BuiltinMethodType,
    types.ModuleType,
    functools.partial,
    property,
    tuple,
)
"""These look attributes up, and set them, as `object` does."""
_PLAIN_DESCRIPTORS = (
    types.FunctionType,
    types.MemberDescriptorType,
    types.MethodDescriptorType,
    types.ClassMethodDescriptorType,
    staticmethod,
    classmethod,
    Dispatch,
    type(np.random.Generator.normal),  # a method that Cython made
)
_WITH_PURE_PROPERTIES = (*_GENERIC[1:], np.finfo, np.iinfo)


def on_class(kind: type, name: str) -> Any:
    """What an instance finds on its class, or `MISSING`. It runs no descriptor."""
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), MISSING)


def require_plain_reads(kind: type) -> None:
    if not isinstance(on_class(kind, "__getattribute__"), types.WrapperDescriptorType):
        raise _refusal(kind, "__getattribute__")


def require_plain_descriptor(kind: type, name: str) -> None:
    """A guard reads the attribute before the call, so reading it must run no code."""
    raw = on_class(kind, name)
    is_plain = isinstance(raw, _PLAIN_DESCRIPTORS) or not hasattr(type(raw), "__get__")
    if not (is_plain or kind in _WITH_PURE_PROPERTIES):
        raise _refusal(kind, name)


def require_plain_write(kind: type, name: str) -> None:
    if not any(on_class(kind, "__setattr__") is base.__setattr__ for base in _GENERIC):
        raise _refusal(kind, "__setattr__")
    raw = on_class(kind, name)
    if isinstance(raw, types.MemberDescriptorType):
        is_possible = hasattr(raw.__objclass__, "__slots__")
    else:
        is_possible = bool(kind.__dictoffset__) and not hasattr(type(raw), "__set__")
    if not is_possible:
        raise _refusal(kind, name)


def require_plain_instances(kind: Any) -> None:
    """Whether making an instance runs only `__init__`, and dropping it runs nothing."""
    is_plain = kind.__new__ is object.__new__ and type(kind).__call__ is type.__call__
    if not is_plain or inspect.isabstract(kind) or hasattr(kind, "__del__"):
        raise CompileError(
            f"cannot compile making a {kind.__name__}. Make it outside, and pass it."
        )
    require_plain_reads(kind)


def require_plain_named_tuple(kind: type) -> None:
    owner = next(base for base in kind.__mro__ if "__new__" in vars(base))
    if "_fields" not in vars(owner) or on_class(kind, "__init__") is not object.__init__:
        raise _refusal(kind, "__new__")


def _refusal(kind: type, name: str) -> CompileError:
    return CompileError(f"cannot compile `{kind.__name__}.{name}`. Use a plain attribute.")
