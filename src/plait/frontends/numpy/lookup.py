"""Finds what translates an operator or a callable: its ufunc, or its entry in the table."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from plait.frontends.numpy import ufuncs
from plait.frontends.numpy.result_orders import laid_out, rule_for
from plait.frontends.numpy.table import ENTRIES, NumpyFunction, entry_for
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract

_BINARY: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "matmul": np.matmul,
}
IN_PLACE = {getattr(operator, f"i{name}"): ufunc for name, ufunc in _BINARY.items()}
OPERATORS: dict[Any, np.ufunc] = {
    **{getattr(operator, f"__{name}__"): ufunc for name, ufunc in _BINARY.items()},
    **IN_PLACE,
    operator.neg: np.negative,
    operator.pos: np.positive,
    operator.invert: np.invert,
    operator.abs: np.absolute,
    operator.eq: np.equal,
    operator.ne: np.not_equal,
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
    abs: np.absolute,
    pow: np.power,
    divmod: np.divmod,
}


def entry_of(function: Any) -> NumpyFunction | None:
    """For a function, a method of `np.ndarray`, or a bound method of a ufunc."""
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        return ENTRIES.get(f"ufunc.{function.__name__}") if owner in ufuncs.UFUNCS else None
    return entry_for(function)


def translated(
    trace: Trace,
    entry: NumpyFunction,
    function: Any,
    args: Sequence[Abstract],
    kwargs: Mapping[str, Abstract],
) -> Abstract:
    """What an entry gives, in the memory order that NumPy gives it."""
    result, rule = entry(trace, args, kwargs), entry.order or rule_for(entry.name, function)
    return laid_out(result, lambda ndim: rule(ndim, *args, **kwargs), (*args, *kwargs.values()))
