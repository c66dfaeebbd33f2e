"""A `dataclass` decorator that generates each method when it is first used.

The standard one compiles up to six functions for a class as its module is imported. Plait has
hundreds of such classes, and one compilation uses few of those functions. Classes with as many
fields share one compiled template of a method, in which only the names differ. Here `frozen` makes
a class hashable, and it is mypy that refuses assignments, so public classes use the standard one.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import MISSING, Field, field
from functools import cache
from types import CodeType, FunctionType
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
    """Stands for a method, and replaces itself with the real one."""

    def __init__(self, cls: type, name: str) -> None:
        self._cls, self._name = cls, name

    def __get__(self, instance: object, owner: type | None = None) -> object:
        cls, name = self._cls, self._name
        method = _from_template(cls, name) or _from_dataclasses(cls, name)
        setattr(cls, name, method)
        return method.__get__(instance, owner)


def _from_dataclasses(cls: type, name: str) -> Any:
    base = type("Fields", (), {x: getattr(cls, x) for x in _DESCRIPTION if hasattr(cls, x)})
    twin = type(cls.__name__, (base,), {"__doc__": cls.__doc__})
    return vars(dataclasses.dataclass(twin, **_NO_METHODS | {_KEYWORDS[name]: True}))[name]


def _from_template(cls: type, name: str) -> FunctionType | None:
    """None unless the method and the fields are of the common kinds."""
    fields = dataclasses.fields(cls)
    if name == "__repr__" or not all(map(_is_plain, fields)):
        return None
    defaults: tuple[object, ...] = ()
    if name == "__init__":
        defaults = tuple(x.default for x in fields if x.default is not MISSING)
        code = _template(name, len(fields), hasattr(cls, "__post_init__"))
    else:
        fields = tuple(x for x in fields if x.compare)
        code = _template(name, len(fields), False)
    names = {f"_{n}": x.name for n, x in enumerate(fields)}
    code = code.replace(
        co_names=tuple(names.get(x, x) for x in code.co_names),
        co_varnames=tuple(names.get(x, x) for x in code.co_varnames),
        co_qualname=f"{cls.__name__}.{name}",
    )
    return FunctionType(code, globals(), name, defaults or None)


def _is_plain(field: Field[object]) -> bool:
    is_positional = field.init and field.kw_only is not True and field.name != "self"
    return is_positional and field.hash is None and field.default_factory is MISSING


@cache
def _template(name: str, count: int, has_post_init: bool) -> CodeType:
    """A method for the fields `_0`, `_1` and so on."""

    def each(text: str) -> str:
        return "".join(text.replace("#", f"_{n}") for n in range(count))

    own, others = f"({each('self.#,')})", f"({each('other.#,')})"
    source = {
        "__init__": f"def f(self, {each('#,')}): {each('self.# = #;')}"
        + ("self.__post_init__()" if has_post_init else "pass"),
        "__eq__": f"def f(self, other): return self is other or ({own} == {others} "
        "if other.__class__ is self.__class__ else NotImplemented)",
        "__hash__": f"def f(self): return hash({own})",
    }[name]
    return next(x for x in compile(source, "<record>", "exec").co_consts if isinstance(x, CodeType))
