"""Converts values to and from NumPy's front end, which knows only plain containers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from plait.errors import CompileError
from plait.frontends.numpy.generators import GENERATORS
from plait.frontends.numpy.libraries import INDEX_TRICKS
from plait.frontends.python.branching import dispatch
from plait.frontends.python.context import Context
from plait.frontends.python.objects import (
    Box,
    Compound,
    DictView,
    Fields,
    GuardedObject,
    Items,
    Range,
    Row,
    TaggedUnion,
    Text,
    VaryingKeys,
    is_dict,
    is_list,
    new_box,
    new_list,
    put_together,
    taken_apart,
    type_of,
)
from plait.frontends.python.prelude import iterables
from plait.frontends.python.promotion import blended, has_one_dtype, is_lossless
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract


class _Undecided(Exception):
    def __init__(self, either: TaggedUnion) -> None:
        self.either = either


class Callback:
    """A function of the program's, as NumPy's front end may pass it to `Trace.call`."""

    def __init__(self, function: Abstract) -> None:
        self.function = function

    def __call__(self, *args: object, **kwargs: object) -> None:
        raise CompileError("a compiled function cannot be called by a library that is not compiled")


def through(
    context: Context,
    work: Callable[..., Abstract],
    *values: Abstract,
    chosen: Mapping[TaggedUnion, Abstract] | None = None,
) -> Abstract:
    """Calls `work` on the plain forms of values, once for each type that they may have."""
    chosen = chosen or {}
    try:
        plain = [_exported(context, value, chosen, False) for value in values]
    except _Undecided as undecided:
        either = undecided.either
        return dispatch(
            context.trace,
            either,
            lambda option: through(context, work, *values, chosen={**chosen, either: option}),
        )
    return imported(context.trace, work(*plain))


def imported(trace: Trace, value: Any) -> Abstract:
    """A plain value as the interpreter's: lists and dicts become boxes."""
    if type(value) is list:
        return new_list(trace, [imported(trace, item) for item in value])
    if type(value) is dict:
        return new_box(trace, dict, Fields.of({k: imported(trace, x) for k, x in value.items()}))
    if type(value) is range:
        return Range(None, (value.start, value.stop, value.step))
    if isinstance(value, tuple):
        return tuple.__new__(type(value), (imported(trace, item) for item in value))
    return value.function if isinstance(value, Callback) else value


def entries(trace: Trace, box: Box) -> dict[Any, Abstract]:
    """What a dict or an instance holds."""
    content = trace.load(box)
    if not isinstance(content, Fields):
        what = "keys of this dict" if box.type is dict else "attributes of this object"
        message = f"the {what} depend on the data. Give it all of them from the start."
        raise VaryingKeys(message, box.sites)
    return content.entries


def viewed(trace: Trace, x: Box | DictView) -> tuple[Abstract, ...]:
    """What a loop would now find in a dict with known keys, or in a view of one."""
    if isinstance(x, DictView):
        return tuple(getattr(entries(trace, x.items[0]), x.head)())
    return tuple(entries(trace, x))


def _exported(
    context: Context, value: Abstract, chosen: Mapping[TaggedUnion, Abstract], is_item: bool
) -> Abstract:
    trace = context.trace
    if isinstance(value, TaggedUnion):
        if has_one_dtype(value) or (is_item and is_lossless(value)):
            return blended(trace, value)
        if value not in chosen:
            raise _Undecided(value)
        value = chosen[value]
    if isinstance(value, Range):
        if all(isinstance(end, int) for end in value.items):
            return range(*value.items)
        value = context.call(iterables.to_list, value)
    if isinstance(value, Row):
        value = context.call(iterables.to_list, value)
    if is_list(value):
        content = trace.load(value)
        if not isinstance(content, Items):
            return content
        return [_exported(context, item, chosen, True) for item in content.items]
    if is_dict(value):
        return {k: _exported(context, x, chosen, False) for k, x in entries(trace, value).items()}
    if isinstance(value, GuardedObject):
        plain = context.captures.object(value.given)
        if any(plain is known for known in INDEX_TRICKS) or type(plain) in GENERATORS:
            return context.captures.boundary.fix(value.given)
        if callable(plain):
            return Callback(value)
        raise CompileError(
            f"`{value.given.place.name}` is a {value.type.__name__}, which compiled code cannot "
            "pass to a library. Pass an array, such as `np.asarray` of it."
        )
    if isinstance(value, DictView):
        raise CompileError("the view of a dict cannot be passed to a library. Make a list of it.")
    if isinstance(value, Text | Box) or (isinstance(value, Compound) and not _is_function(value)):
        raise CompileError(
            f"a {type_of(value).__name__} that is made in compiled code cannot be passed to a "
            "library. Pass arrays, numbers, tuples or lists."
        )
    if isinstance(value, Compound):
        return Callback(value)
    if pieces := taken_apart(value):
        items: Sequence[Abstract] = [_exported(context, x, chosen, is_item) for x in pieces[1]]
        return put_together(pieces[0], items)
    return value


def _is_function(value: Compound) -> bool:
    return type_of(value).__name__ == "function"
