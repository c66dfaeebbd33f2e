"""The dialect's operations, where an operand is a time or a record. All others are refused."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from plait.frontends.numpy import lookup
from plait.frontends.numpy.arrays import Array
from plait.frontends.numpy.encoded import records, times
from plait.frontends.numpy.encoded.rules import on_plain
from plait.frontends.numpy.encoded.values import Encoded, encoded_in, refusal
from plait.frontends.numpy.tensors import NumpyType
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, Method, Scalar
from plait.ir.sizes import Size, product

_METADATA: dict[str, Callable[[Encoded], Abstract]] = {
    "shape": lambda x: x.shape,
    "ndim": lambda x: x.ndim,
    "size": lambda x: product(x.shape),
    "dtype": lambda x: x.dtype,
    "itemsize": lambda x: x.dtype.itemsize,
    "nbytes": lambda x: product(x.shape) * x.dtype.itemsize,
}


def operate(trace: Trace, op: Any, *operands: Abstract) -> Abstract:
    first = operands[0]
    if op in (operator.getitem, operator.setitem):
        if not isinstance(first, Encoded) or any(encoded_in(operands[1])):
            raise refusal("this indexing")
        family = times if first.is_time else records
        return (family.get_item if op is operator.getitem else family.set_item)(trace, *operands)
    if op is operator.contains and isinstance(first, Encoded) and not first.is_scalar:
        found = on_plain(trace, "any", times.apply(trace, np.equal, operands, None))
        return Scalar(bool, found.term)
    if op not in lookup.OPERATORS:
        raise refusal(f"`{op.__name__}`")
    is_mutable = isinstance(first, Array) or (isinstance(first, Encoded) and not first.is_scalar)
    out = first if op in lookup.IN_PLACE and is_mutable else None
    return times.apply(trace, lookup.OPERATORS[op], operands, out)


def attribute(trace: Trace, x: Encoded, name: str) -> Abstract:
    if records.has_attribute(x, name):
        return records.attribute(trace, x, name)
    if not hasattr(x.kind, name):
        if x.kind in (np.recarray, np.record):
            raise refusal(f"the missing field {name!r}")
        raise AttributeError(f"'numpy.{x.kind.__name__}' object has no attribute {name!r}")
    if name in _METADATA:
        return _METADATA[name](x)
    if name == "T" and x.is_time:
        return times.RULES.apply(trace, "transpose", [x], {})
    if not callable(getattr(x.kind, name)):
        raise refusal(f"`.{name}`")
    return Method(x, name)


def set_attribute(trace: Trace, x: Abstract, name: str, value: Abstract) -> None:
    if not (isinstance(x, Encoded) and records.has_attribute(x, name)):
        raise refusal(f"assigning to `.{name}`")
    records.set_item(trace, x, name, value)


def call(
    trace: Trace,
    function: Any,
    args: Sequence[Abstract],
    kwargs: Mapping[str, Abstract],
    dtype: NumpyType | None = None,
) -> Abstract:
    """`function` may be a name in the table. `dtype` is one that its entry has refused."""
    if not trace.budget:
        raise refusal("a gradient or an eager operation")
    if isinstance(function, np.ufunc):
        if kwargs.keys() - {"out"}:
            raise refusal(f"these arguments of `{function.__name__}`")
        return times.apply(trace, function, args, kwargs.get("out"))
    name = function if isinstance(function, str) else _name_of(function)
    if (
        name in ("shape", "ndim", "size")
        and len(args) == 1
        and type(args[0]) is Encoded
        and not kwargs
    ):
        return _METADATA[name](args[0])
    dtypes = [dtype, *(x.dtype for x in encoded_in((args, kwargs)))]
    has_records = any(x is not None and x.kind == "V" for x in dtypes)
    is_named = name in ("array", "zeros_like", "empty_like") and _names_records(args, kwargs)
    return (records if has_records or is_named else times).RULES.apply(trace, name, args, kwargs)


def _name_of(function: Any) -> str:
    if function is np.datetime64 or function is np.timedelta64:
        return str(function.__name__)
    if not (entry := lookup.entry_of(function)):
        raise refusal(f"`{getattr(function, '__name__', 'this call')}`")
    return entry.name


def _names_records(args: Sequence[Abstract], kwargs: Mapping[str, Abstract]) -> bool:
    dtype = kwargs.get("dtype", args[1] if args[1:] else None)
    return isinstance(dtype, list | dict) or (isinstance(dtype, np.dtype) and dtype.kind == "V")


def length(x: Encoded) -> Size:
    if x.is_scalar and x.dtype.names:
        return len(x.dtype.names)
    if not x.ndim:
        raise refusal("the length of a scalar")
    return x.shape[0]
