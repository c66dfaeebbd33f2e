"""Lists of run-time length in output. A call in Python would get `tolist` of their array.

That loses tuples and the types of numbers, so `print` is given the columns, and builds the list.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from plait.errors import CompileError
from plait.frontends.calls.packing import Schema
from plait.frontends.numpy import dialect
from plait.frontends.numpy.host_runs import rebuilt
from plait.frontends.python.abstract_types import NumberType
from plait.frontends.python.columns import StructOfArrays
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract
from plait.runtime._core import unpack

_GAP = object()
_SAVERS = (np.save, np.savetxt, np.savez, np.savez_compressed)


def output(
    trace: Trace, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Abstract:
    """Calls a function that only has output, on plain values."""
    schemas: list[Schema] = []
    columns: list[tuple[Abstract, ...]] = []

    def taken(x: Abstract) -> Abstract:
        if not isinstance(x, StructOfArrays):
            return x
        if function in _SAVERS:
            return x.as_array(0, True)
        if isinstance(item := x.layout.item, NumberType) and not issubclass(item.type, np.generic):
            return x
        if getattr(function, "__wrapped__", function) is not print:
            raise CompileError("only `print` can show this list. Make an array of it.")
        if x.schema is None:
            raise CompileError(
                "a list of run-time length can be printed if it holds alike numbers, or tuples of "
                "those. Print its items one by one."
            )
        schemas.append(x.schema)
        filled = map(x.filled, x.columns)
        columns.append(tuple(dialect.from_tensor(trace, y, y.dtype.numpy) for y in filled))
        return _GAP

    @functools.wraps(print)
    def show(arrays: Sequence[Any], /, *values: object, **options: object) -> None:
        pairs = zip(schemas, arrays, strict=True)
        lists = (unpack(schema, len(parts[0]), *parts) for schema, parts in pairs)
        function(*rebuilt(values, lambda x: next(lists) if x is _GAP else x), **options)

    args, kwargs = rebuilt((tuple(args), dict(kwargs)), taken)
    if schemas:
        return dialect.call(trace, show, (tuple(columns), *args), kwargs)
    return dialect.call(trace, function, args, kwargs)
