"""A `dataclass` decorator that generates each method when it is first used.

The standard one compiles up to six functions for a class as its module is imported. Plait has
hundreds of such classes, and one compilation uses few of those functions. Here `frozen` makes a
class hashable, and it is mypy that refuses assignments, so public classes use the standard one.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import field
from typing import Any, TypeVar, dataclass_transform, overload

_Class = TypeVar("_Class", bound=type)

_KEYWORDS = {"__init__": "init", "__repr__": "repr", "__eq__": "eq", "__hash__": "unsafe_hash"}
_NO_METHODS: dict[str, Any] = dict.fromkeys(_KEYWORDS.values(), False)
_DESCRIPTION = ("__dataclass_fields__", "__dataclass_params__", "__post_init__")


@overload
def dataclass(cls: _Class, /) -> _Class: ...
@overload
def dataclass(
    *, frozen: bool = False, eq: bool = True, slots: bool = False
) -> Callable[[_Class], _Class]: ...
@dataclass_transform(field_specifiers=(field,))
def dataclass(
    cls: type | None = None, /, *, frozen: bool = False, eq: bool = True, slots: bool = False
) -> object:
    def decorate(cls: Any) -> Any:
        cls.__doc__ = cls.__doc__ or cls.__name__  # or one is made from the signature, slowly
        cls = dataclasses.dataclass(cls, slots=slots, **_NO_METHODS)
        for name in _KEYWORDS if eq else ("__init__", "__repr__"):
            if vars(cls).get(name) is None:
                is_unhashable = name == "__hash__" and not frozen
                setattr(cls, name, None if is_unhashable else _Deferred(cls, name))
        return cls

    return decorate if cls is None else decorate(cls)


class _Deferred:
    """Stands for a method, and replaces itself with the one that `dataclasses` generates."""

    def __init__(self, cls: type, name: str) -> None:
        self._cls, self._name = cls, name

    def __get__(self, instance: object, owner: type | None = None) -> object:
        cls, name = self._cls, self._name
        base = type("Fields", (), {x: getattr(cls, x) for x in _DESCRIPTION if hasattr(cls, x)})
        twin = type(cls.__name__, (base,), {"__doc__": cls.__doc__})
        method = vars(dataclasses.dataclass(twin, **_NO_METHODS | {_KEYWORDS[name]: True}))[name]
        setattr(cls, name, method)
        return method.__get__(instance, owner)
