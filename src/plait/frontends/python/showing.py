"""Lists of run-time length in output. A call in Python would get `tolist` of their array.

That loses tuples and the types of numbers, so `print` is given the columns, and builds the list.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from plait.errors import CompileError
from plait.frontends.numpy import dialect
from plait.frontends.numpy.host_runs import rebuilt
from plait.frontends.python.abstract_types import AbstractType, Composed, NumberType
from plait.frontends.python.block_arguments import PYTHON_INT, Path
from plait.frontends.python.columns import StructOfArrays
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract

_Form: TypeAlias = tuple[type, tuple["_Form", ...]]  # a number's type, or a tuple's and its parts
_GAP = object()
_SAVERS = (np.save, np.savetxt, np.savez, np.savez_compressed)


def output(
    trace: Trace, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Abstract:
    """Calls a function that only has output, on plain values."""
    forms: list[_Form] = []
    columns: list[Abstract] = []

    def taken(x: Abstract) -> Abstract:
        if not isinstance(x, StructOfArrays):
            return x
        if function in _SAVERS:
            return x.as_array(0, True)
        if isinstance(item := x.layout.item, NumberType) and not issubclass(item.type, np.generic):
            return x
        if getattr(function, "__wrapped__", function) is not print:
            raise CompileError("only `print` can show this list. Make an array of it.")
        forms.append(_form(x, item, (), columns))
        return _GAP

    @functools.wraps(print)
    def show(arrays: Sequence[Any], /, *values: object, **options: object) -> None:
        remaining = iter(arrays)
        lists = (list(_items(form, remaining)) for form in forms)
        function(*rebuilt(values, lambda x: next(lists) if x is _GAP else x), **options)

    args, kwargs = rebuilt((tuple(args), dict(kwargs)), taken)
    if forms:
        return dialect.call(trace, show, (tuple(columns), *args), kwargs)
    return dialect.call(trace, function, args, kwargs)


def _form(
    items: StructOfArrays, layout: AbstractType, path: Path, columns: list[Abstract]
) -> _Form:
    """Adds the columns of the part at `path`."""
    match layout:
        case NumberType(kind) if np.dtype(kind).kind != "c":
            column = items.filled((*path, PYTHON_INT if kind is int else 0))
            columns.append(dialect.from_tensor(items.trace, column, np.dtype(kind)))
            return kind, ()
        case Composed(key, parts) if issubclass(key[0], tuple) and parts:
            return key[0], tuple(_form(items, x, (*path, n), columns) for n, x in enumerate(parts))
    raise CompileError(
        "a list of run-time length can be printed if it holds alike numbers, or tuples of those. "
        "Print its items one by one."
    )


def _items(form: _Form, columns: Iterator[Any]) -> Iterable[object]:
    kind, parts = form
    if parts:
        rows = zip(*[_items(part, columns) for part in parts], strict=True)
        return map(tuple.__new__, itertools.repeat(kind), rows)
    column = next(columns)
    return list(column if issubclass(kind, np.generic) else column.tolist())
