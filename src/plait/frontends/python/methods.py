"""The methods of lists, dicts, tuples, strings and numbers."""

from collections.abc import Callable

import numpy as np

from plait.errors import CompileError
from plait.frontends.numpy import dialect
from plait.frontends.python import sequences
from plait.frontends.python.branching import dispatch
from plait.frontends.python.bridge import imported, through
from plait.frontends.python.context import Arguments, Context, Keywords
from plait.frontends.python.formatting import as_now
from plait.frontends.python.objects import (
    BINARY,
    DictView,
    Fields,
    Row,
    TaggedUnion,
    Text,
    is_python_real,
    is_static,
    new_box,
    type_of,
    write,
)
from plait.frontends.python.prelude import containers, iterables, numbers
from plait.frontends.python.sharing import searching
from plait.frontends.traced.errors import evaluated
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, Dynamic, Method

_IN_PYTHON: dict[tuple[type, str], object] = {
    (list, "extend"): containers.extend,
    (list, "pop"): containers.pop,
    (list, "insert"): containers.insert,
    (list, "remove"): containers.remove,
    (list, "reverse"): containers.reverse,
    (list, "sort"): containers.sort,
    **{(kind, "index"): containers.index for kind in (list, tuple)},
    **{(kind, "count"): containers.count for kind in (list, tuple)},
    (dict, "get"): containers.get,
    (dict, "setdefault"): containers.set_default,
    (dict, "pop"): containers.pop_entry,
    (dict, "update"): containers.update,
    (int, "bit_length"): numbers.bit_length,
    (int, "bit_count"): numbers.bit_count,
    (float, "is_integer"): numbers.is_integer,
}

_DIRECT: dict[tuple[type, str], Callable[..., Abstract]] = {
    (list, "append"): sequences.append,
    (list, "clear"): sequences.clear,
    (dict, "clear"): lambda trace, box: write(trace, box, Fields((), ())),
    **{(k, "copy"): lambda trace, x: new_box(trace, x.type, trace.load(x)) for k in (list, dict)},
    (dict, "keys"): lambda trace, box: DictView("keys", (box,)),
    (dict, "values"): lambda trace, box: DictView("values", (box,)),
    (dict, "items"): lambda trace, box: DictView("items", (box,)),
    (tuple, "_replace"): lambda trace, x, /, **changes: x._replace(**changes),
    (tuple, "_asdict"): lambda trace, x: new_box(trace, dict, Fields.of(x._asdict())),
    **{(kind, "conjugate"): lambda trace, x: x for kind in (int, float)},
}


def call_method(context: Context, method: Method, args: Arguments, kwargs: Keywords) -> Abstract:
    trace, receiver, name = context.trace, method.receiver, method.name
    if isinstance(receiver, TaggedUnion):
        return dispatch(
            trace, receiver, lambda x: call_method(context, Method(x, name), args, kwargs)
        )
    if isinstance(receiver, Row) and name == "copy":
        return context.call(iterables.to_list, receiver)
    key = (tuple if isinstance(receiver, tuple) else type_of(receiver), name)
    if type_of(receiver) in (str, tuple, bool, int, float) and is_static(
        (receiver, *args, *kwargs.values())
    ):
        return imported(trace, evaluated(getattr(receiver, name), *args, **kwargs))
    if isinstance(receiver, Text) and (receiver.head, name, tuple(args)) == (
        BINARY,
        "count",
        ("1",),
    ):
        return context.call(numbers.bit_count, *receiver.items)
    if key in _IN_PYTHON and name in ("count", "index", "remove"):
        with searching(context, receiver, tuple(args)):
            return context.invoke(_IN_PYTHON[key], [receiver, *args], kwargs)
    if key in _IN_PYTHON:
        return context.invoke(_IN_PYTHON[key], [receiver, *args], kwargs)
    if key == (str, "format") and isinstance(receiver, str) and not kwargs:
        return Text((str.format, receiver), as_now(context, tuple(args)))
    if key in _DIRECT:
        return _DIRECT[key](trace, receiver, *args, **kwargs)
    if isinstance(receiver, Dynamic | np.ndarray | np.generic) and not is_python_real(receiver):
        return through(
            context, _of_array(trace, method, list(kwargs)), tuple(args), *kwargs.values()
        )
    raise CompileError(f"cannot compile `{key[0].__name__}.{name}`. Do that outside the function.")


def _of_array(trace: Trace, method: Method, names: list[str]) -> Callable[..., Abstract]:
    def work(args: Arguments, *values: Abstract) -> Abstract:
        kwargs = dict(zip(names, values, strict=True))
        return dialect.call_method(trace, method.receiver, method.name, args, kwargs)

    return work
