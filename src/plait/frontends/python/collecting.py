"""The intrinsics that `prelude/collections.py` calls, and the constructors of its containers."""

import collections
from collections.abc import Callable
from functools import partial

from plait.errors import CompileError
from plait.frontends.python import making, rings, tables
from plait.frontends.python.arithmetic import as_size
from plait.frontends.python.branching import dispatch
from plait.frontends.python.context import Context
from plait.frontends.python.maths import Rule
from plait.frontends.python.objects import Box, DictView, TaggedUnion, new_box, type_of, write
from plait.frontends.python.prelude import collections as prelude
from plait.frontends.python.prelude import iterables
from plait.frontends.traced.faults import CHANGED_KEYS
from plait.frontends.traced.values import Abstract
from plait.runtime.plan import FailureKind


def _on_trace(function: Callable[..., Abstract]) -> Rule:
    return lambda context, *args: function(context.trace, *args)


def _on_chosen(rule: Rule, context: Context, first: Abstract, *rest: Abstract) -> Abstract:
    """The container may be one of several, as the program runs."""
    if isinstance(first, TaggedUnion):
        return dispatch(context.trace, first, lambda box: rule(context, box, *rest))
    return rule(context, first, *rest)


def _field(name: str) -> Rule:
    return lambda context, box: getattr(context.trace.load(box), name)


def _entry(name: str, context: Context, box: Box, position: Abstract) -> Abstract:
    items = getattr(context.trace.load(box), name)
    return True if items is None else tables.item_of(context.trace, items, position)


def _remove(context: Context, box: Box, key: Abstract) -> None:
    making.allow_removals(context)
    context.reorders_sets |= box.type is set
    tables.remove(context.trace, box, key)


def _clear(context: Context, box: Box) -> None:
    trace, old = context.trace, context.trace.load(box)
    version = tables.stepped(trace, old.version, 1)
    context.reorders_sets |= box.type is set and box.given is not None
    if isinstance(old, rings.Ring):
        write(trace, box, rings.empty(old.maxlen, version))
    else:
        write(trace, box, tables.empty(trace, context.forms.removes, old.factory, version))


def _copy(context: Context, box: Box) -> Box:
    if isinstance(ring := context.trace.load(box), rings.Ring):  # the caller's has no spare room
        return _deque(context, box, ring.maxlen)
    context.reorders_sets |= box.type is set
    return new_box(context.trace, box.type, context.trace.load(box))


def _default(context: Context, box: Box) -> Abstract:
    made = context.call(context.trace.load(box).factory)
    return making.settled(context, made, (collections.defaultdict, context.trace.origin))


def _unordered(context: Context, items: Abstract, makes_set: bool = False) -> Abstract:
    """For a use that cannot tell the order of a set, unless by the set that it makes."""
    context.reorders_sets |= makes_set and issubclass(type_of(items), set | frozenset | dict)
    is_set = isinstance(items, Box) and items.type in (set, frozenset)
    return context.call(prelude.keys, items) if is_set else items


def _members(context: Context, box: Box) -> Abstract:
    """A set of the caller's was packed in its own order."""
    if not box.given:
        raise CompileError("a loop over a set could tell its order. Loop over `sorted` of it.")
    context.iterated_sets.add(box)
    return context.call(prelude.keys, box)


def _require_same_keys(context: Context, box: Box, version: Abstract) -> None:
    trace = context.trace
    if (now := trace.load(box).version) != version:
        is_same = trace.integer(now).equals(trace.integer(version))
        trace.require(is_same, FailureKind.VALUE, CHANGED_KEYS)


def _filled(kind: type, context: Context, /, *args: Abstract, **named: Abstract) -> Box:
    factory = None
    if kind is collections.defaultdict and args:
        factory, args = args[0], args[1:]
        if factory is not None and not context.call(callable, factory):
            raise TypeError("first argument must be callable or None")
    if len(args) > 1 or (named and kind is set):
        raise CompileError(f"cannot compile this call of `{kind.__name__}`")
    box = making.new_table(context, kind, factory)
    if args or named:
        context.call(prelude.method_of(kind, "update"), box, *args, **named)
    return box


def _deque(context: Context, iterable: Abstract = (), maxlen: Abstract = None) -> Box:
    if maxlen is not None:
        if type_of(maxlen) is not int:
            raise CompileError("the `maxlen` of a compiled deque must be an int")
        context.call(prelude.check_maxlen, maxlen := as_size(context.trace, maxlen))
    box = new_box(context.trace, collections.deque, rings.empty(maxlen))
    context.call(prelude.extend, box, iterable)
    return box


MAKERS: dict[object, Rule] = {
    **{x: partial(_filled, x) for x in (set, collections.defaultdict, collections.Counter)},
    collections.deque: _deque,
}

_ON_BOXES: dict[object, Rule] = {
    prelude.find: _on_trace(tables.find),
    prelude.insert: _on_trace(tables.insert),
    prelude.replace_value: _on_trace(tables.replace_value),
    prelude.remove_entry: _remove,
    prelude.used: lambda context, box: tables.used(context.trace.load(box)),
    prelude.key_at: partial(_entry, "keys"),
    prelude.value_at: partial(_entry, "values"),
    prelude.is_alive: partial(_entry, "alive"),
    prelude.size: _field("size"),
    prelude.version: _field("version"),
    prelude.factory: _field("factory"),
    prelude.maxlen: _field("maxlen"),
    prelude.default_of: _default,
    prelude.require_same_keys: _require_same_keys,
    prelude.view: lambda context, name, box: DictView(name, (box,)),
    prelude.viewed: lambda context, view: (view.head, *view.items),
    prelude.through_set: _members,
    prelude.clear: _clear,
    prelude.copy: _copy,
    prelude.item_at: _on_trace(rings.item_at),
    prelude.put: _on_trace(rings.put),
    prelude.push: _on_trace(rings.push),
    prelude.drop: _on_trace(rings.drop),
}

RULES: dict[object, Rule] = {
    **MAKERS,
    **{function: partial(_on_chosen, rule) for function, rule in _ON_BOXES.items()},
    iterables.unordered: _unordered,
}
