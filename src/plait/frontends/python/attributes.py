"""Attribute access, method binding and instantiation, for builtins and the user's classes."""

import dataclasses
import inspect
import operator
from collections import deque
from functools import cached_property, partial
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from plait.errors import CompileError
from plait.frontends.numpy import dialect
from plait.frontends.python import arithmetic, array_likes, protocols, sparse
from plait.frontends.python.branching import dispatch
from plait.frontends.python.bridge import entries, imported, through
from plait.frontends.python.context import Arguments, Context, Keywords
from plait.frontends.python.libraries import is_library
from plait.frontends.python.messages import arguments_of
from plait.frontends.python.objects import (
    Box,
    Compound,
    DictView,
    Fields,
    GuardedObject,
    Members,
    NeedsGeneralForm,
    Raised,
    Range,
    Row,
    Sentinel,
    TaggedUnion,
    Text,
    bound,
    is_array,
    is_collection,
    is_python_real,
    is_static,
    new_box,
    type_of,
    walk,
    write,
)
from plait.frontends.python.prelude import collections
from plait.frontends.python.promotion import blended, has_one_dtype
from plait.frontends.python.stand_ins import performs
from plait.frontends.traced.errors import evaluated
from plait.frontends.traced.trace import Slot
from plait.frontends.traced.values import Abstract, Dynamic, Method
from plait.ir.assumptions import Undecidable
from plait.runtime import Dispatch


@performs(getattr)
def get_attribute(context: Context, x: Abstract, name: str) -> Abstract:
    trace = context.trace
    if name.startswith("__") and not name.endswith("__"):
        raise CompileError(f"cannot compile the private name `{name}`. Use one underscore.")
    if isinstance(x, TaggedUnion):
        if has_one_dtype(x):
            return get_attribute(context, blended(trace, x), name)
        return dispatch(trace, x, lambda option: get_attribute(context, option, name))
    kind = type_of(x)
    if name == "__class__":
        return kind
    if isinstance(x, ModuleType | type):
        return _read(context, context.captures.holder(x), name, x)
    if isinstance(x, Members):
        raise NeedsGeneralForm(f"cannot compile `.{name}` of this set", x.sites)
    if is_collection(x) and name == "maxlen" and kind is deque:
        return trace.load(x).maxlen
    if is_collection(x):
        evaluated(getattr, kind, name)
        return collection_method(x, name)
    if is_python_real(x) and not callable(evaluated(getattr, kind, name)):
        if name in ("real", "numerator"):
            return arithmetic.unary(trace, operator.pos, x) if kind is bool else x
        return getattr(kind(), name)
    if isinstance(x, Dynamic | np.ndarray | np.generic) and not is_python_real(x):
        return imported(trace, dialect.attribute(trace, x, name))
    if isinstance(x, tuple) and name in getattr(kind, "_fields", ()):
        return x[kind._fields.index(name)]  # type: ignore[attr-defined]
    if isinstance(x, Range | slice) and name in (ends := ("start", "stop", "step")):
        return x.items[ends.index(name)] if isinstance(x, Range) else getattr(x, name)
    if isinstance(x, Raised) and name == "args" and x.head.__module__ == "builtins":
        return arguments_of(x)
    if isinstance(x, GuardedObject):
        return _of_outside(context, x, name)
    if isinstance(x, Box) and kind not in (list, dict):
        fields = entries(trace, x)
        is_own = name in fields and not isinstance(protocols.on_class(kind, name), property)
        return fields[name] if is_own else class_attribute(context, x, name)
    if isinstance(x, tuple) and kind is not tuple and not hasattr(tuple, name):
        return (
            Method(x, name)
            if name in ("_replace", "_asdict")
            else class_attribute(context, x, name)
        )
    if is_static(x) and not isinstance(x, str | tuple) and not is_python_real(x):
        return imported(trace, evaluated(getattr, x, name))
    if isinstance(x, Compound) and not isinstance(x, Range | Row | Text):
        raise CompileError(f"cannot compile `.{name}` of this {kind.__name__}")
    evaluated(getattr, kind, name)
    return Method(x, name)


def collection_method(x: Abstract, name: str, other: type | None = None) -> Abstract:
    """`other` is the type of an operator's right operand."""
    kind = type({}.keys()) if isinstance(x, DictView) else type_of(x)
    if function := collections.method_of(kind, name, other):
        return bound(function, x)
    raise CompileError(f"cannot compile `{type_of(x).__name__}.{name}` here")


def _of_outside(context: Context, x: GuardedObject, name: str) -> Abstract:
    kind, captures = x.type, context.captures
    if sparse.is_sparse(x) and name in ("dot", *sparse.PURE_PROPERTIES):
        return bound(operator.matmul, x) if name == "dot" else _read(context, x.given, name, kind)
    if array_likes.gives_array(x, name):
        is_method = name != "values"
        return bound(array_likes.to_numpy, x) if is_method else array_likes.as_array(context, x)
    protocols.require_plain_reads(kind)
    raw = protocols.on_class(kind, name)
    if not is_library(kind):
        is_hooked = raw is protocols.MISSING and hasattr(kind, "__getattr__")
        is_computed = is_hooked or isinstance(raw, FunctionType | cached_property)
        if isinstance(raw, property) or (is_computed and not captures.has_own(x.given, name)):
            return class_attribute(context, x, name)
        if is_computed:
            return _read(context, x.given, name, kind, is_own=True)
    elif raw is protocols.MISSING and hasattr(kind, "__getattr__"):
        raise CompileError(f"cannot compile `{kind.__name__}.__getattr__`")
    protocols.require_plain_descriptor(kind, name)
    return _read(context, x.given, name, kind)


def class_attribute(
    context: Context, x: Abstract, name: str, owner: type | None = None
) -> Abstract:
    kind = owner or type_of(x)
    raw = protocols.on_class(kind, name)
    if raw is protocols.MISSING:
        if not owner and hasattr(kind, "__getattr__"):
            return context.call(class_attribute(context, x, "__getattr__"), name)
        raise AttributeError(f"'{kind.__name__}' object has no attribute '{name}'")
    found = get_attribute(context, kind, name)
    if isinstance(raw, property):
        return context.call(get_attribute(context, found, "fget"), x)
    if isinstance(raw, FunctionType):
        return bound(found, x)
    if hasattr(raw, "__get__") and not isinstance(raw, staticmethod | classmethod):
        if isinstance(raw, Dispatch):  # a jitted method
            return bound(context.captures.held(raw), x)
        raise CompileError(f"cannot compile the {type(raw).__name__} `{kind.__name__}.{name}`")
    return found


def inherited(context: Context, x: Abstract, kind: type, name: str) -> Abstract:
    """`super(kind, x).name`."""
    classes = type_of(x).__mro__
    owner = next((c for c in classes[classes.index(kind) + 1 :] if name in vars(c)), object)
    if (owner, name) == (object, "__init__"):
        return bound(bool)  # it does nothing
    return class_attribute(context, x, name, owner)


def set_attribute(context: Context, x: Abstract, name: str, value: Abstract) -> None:
    trace = context.trace
    if isinstance(x, TaggedUnion):
        dispatch(trace, x, lambda option: set_attribute(context, option, name, value))
        return
    kind = type_of(x)
    is_hooked = isinstance(protocols.on_class(kind, "__setattr__"), FunctionType)
    if isinstance(raw := protocols.on_class(kind, name), property) and not is_hooked:
        if raw.fset is None:
            raise AttributeError(f"property '{name}' of '{kind.__name__}' object has no setter")
        setter = get_attribute(context, get_attribute(context, kind, name), "fset")
        context.call(setter, x, value)
    elif is_array(x):
        changed = through(context, partial(dialect.set_attribute, trace), x, name, value)
        for slot, held in {**trace.initial, **trace.state}.items() if changed is not x else ():
            if any(part is x for part in walk(held)):
                _replace_array(context, slot, x, changed)
    elif getattr(getattr(kind, "__dataclass_params__", None), "frozen", False):
        raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")
    elif isinstance(x, ModuleType) or (
        isinstance(x, GuardedObject) and not dialect.is_library(kind)
    ):
        protocols.require_plain_write(kind, name)
        given = x.given if isinstance(x, GuardedObject) else context.captures.holder(x)
        write(trace, context.captures.attribute(given, name), value)
    elif isinstance(x, Box) and kind not in (list, dict) and not is_collection(x):
        protocols.require_plain_write(kind, name)
        write(trace, x, Fields.of({**entries(trace, x), name: value}))
    else:
        raise CompileError(f"cannot compile setting `{name}` of a {kind.__name__}. Make a new one.")


def _replace_array(context: Context, slot: Slot, old: Abstract, new: Abstract) -> None:
    """Setting its shape changes an array under all of its names."""
    is_given = any(old is value for value in context.captures.values.values())
    if is_given or context.trace.load(slot) is not old:
        raise CompileError(
            "cannot compile setting the shape of an array that the caller or a container holds. "
            "Use `reshape`."
        )
    context.trace.store(slot, new)


def instantiate(context: Context, kind: Any, args: Arguments, kwargs: Keywords) -> Abstract:
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        protocols.require_plain_named_tuple(kind)
        given = evaluated(inspect.signature(kind).bind, *args, **kwargs).arguments
        default = partial(_default, context, kind._field_defaults)
        return tuple.__new__(kind, (given[n] if n in given else default(n) for n in kind._fields))
    protocols.require_plain_instances(kind)
    code = getattr(kind.__init__, "__code__", None)
    if dataclasses.is_dataclass(kind) and code and code.co_filename.startswith("<string"):
        return _new_dataclass(context, kind, args, kwargs)
    instance = new_box(context.trace, kind, Fields((), ()))
    if code:
        context.invoke(class_attribute(context, instance, "__init__"), args, kwargs)
    elif args or kwargs:
        raise TypeError(f"{kind.__name__}() takes no arguments")
    return instance


def _new_dataclass(context: Context, kind: Any, args: Arguments, kwargs: Keywords) -> Box:
    """Models a dataclass's generated `__init__`, which has no source."""
    given = evaluated(inspect.signature(kind).bind, *args, **kwargs).arguments
    fields = {}
    for field in dataclasses.fields(kind):
        if not kind.__dataclass_params__.frozen:
            protocols.require_plain_write(kind, field.name)
        if field.name in given:
            fields[field.name] = given.pop(field.name)
        elif field.default_factory is not dataclasses.MISSING:
            fields[field.name] = context.call(context.captures.held(field.default_factory))
        elif field.default is not dataclasses.MISSING:
            fields[field.name] = context.captures.held(field.default)
    instance = new_box(context.trace, kind, Fields.of(fields))
    if hasattr(kind, "__post_init__"):
        context.call(class_attribute(context, instance, "__post_init__"), *given.values())
    return instance


def _default(context: Context, defaults: dict[str, object], name: str) -> Abstract:
    return context.captures.held(defaults[name])


def _read(context: Context, owner: Any, name: str, shown: Any, is_own: bool = False) -> Abstract:
    value = context.trace.load(context.captures.attribute(owner, name, is_own))
    if value is Sentinel.UNBOUND:
        raise AttributeError(f"'{shown.__name__}' has no attribute '{name}'")
    if isinstance(value, TaggedUnion) and Sentinel.UNBOUND in value.options:
        raise Undecidable(f"whether `{name}` exists depends on the data. Set it beforehand.")
    return value
