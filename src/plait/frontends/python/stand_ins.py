"""Finds the exception of an operation that fails for the types or the sizes of its operands.

The compiler's own message for `x[1:] = y` is not NumPy's, and no table of messages would fit every
version. So once the call has failed, Python does the operation again on **stand-ins**: zeros with
the operands' types and sizes. What that raises is what the plain program raises.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from plait.frontends.calls.results import Built, FixedObject, Packed, PassedObject, Result
from plait.frontends.numpy.arrays import Array
from plait.frontends.numpy.encoded.values import Encoded
from plait.frontends.numpy.indexing import PICKED
from plait.frontends.python.columns import StructOfArrays
from plait.frontends.python.context import Context
from plait.frontends.python.objects import (
    Box,
    Fields,
    GuardedObject,
    Items,
    Range,
    TaggedUnion,
    Text,
    is_number,
    is_static,
    type_of,
)
from plait.frontends.quiet import no_warnings
from plait.frontends.traced.faults import Fault, PendingOperation
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, Method, Scalar
from plait.ir.sizes import Expr, Size

_P = ParamSpec("_P")
_R = TypeVar("_R")

_DEEPEST = 8
_TOLD_BY_VALUES = (np.bincount, np.histogram, np.unravel_index)


class NoStandIn(Exception):
    """An operand has no stand-in, or repeating the operation could have an effect on it."""


def performs(
    function: Callable[..., Any] | None = None,
) -> Callable[[Callable[Concatenate[Context, _P], _R]], Callable[Concatenate[Context, _P], _R]]:
    """Marks a rule as the model of `function`. With none, that is the rule's first argument."""

    def marked(rule: Any) -> Any:
        def run(context: Context, *args: Abstract) -> Abstract:
            called, *operands = (function, *args) if function else args
            return during(
                context.trace, PendingOperation(called, operands, {}), rule, context, *args
            )

        return run

    return marked


def during(
    trace: Trace, operation: PendingOperation | None, work: Callable[..., _R], *args: Any
) -> _R:
    """If the work raises, the operation stays in place for whoever compiles the error in."""
    outer, trace.operation = trace.operation, operation
    result = work(*args)
    trace.operation = outer
    return result


def is_told_by_values(operation: PendingOperation) -> bool:
    """Whether NumPy's messages tell of the operands' elements, so that nothing can stand in."""
    return any(operation.function is function for function in _TOLD_BY_VALUES)


def done_again(
    operation: PendingOperation, operand: Callable[[Abstract], Result], otherwise: Result
) -> Result:
    """The exception from repeating the operation, if of `otherwise`'s class, or else that one."""
    function, args, kwargs = operation
    parts = map(operand, (function, tuple(args), tuple(kwargs.values())))
    return Built(partial(_raised, tuple(kwargs)), (otherwise, *parts))


class StandIns:
    """Builds operands' stand-ins. `size` says where Python finds a size after the failure."""

    def __init__(self, trace: Trace, size: Callable[[Size], Result], fault: Fault) -> None:
        self._trace, self._size = trace, size
        # These fail for an object only if it has no hook that could run.
        module = getattr(trace.operation and trace.operation.function, "__module__", None)
        is_of_types = issubclass(fault.type, TypeError | AttributeError)
        self._takes_objects = is_of_types and module in ("_operator", "builtins")

    def of(self, value: Abstract, depth: int = 0) -> Result:
        def built(function: Callable[..., Any], *parts: Abstract) -> Result:
            return Built(function, tuple(self.of(x, depth + 1) for x in parts))

        if depth > _DEEPEST:
            raise NoStandIn
        if is_static(value):
            return FixedObject(value)
        match value:
            case Expr():
                return self._size(value)
            case Scalar(kind, term):
                size: Any = self._trace.region.memo.get(("size", term.value))
                return FixedObject(kind(1)) if size is None else built(kind, size)
            case Array() if (count := self._trace.region.memo.get((PICKED, value))) is not None:
                return built(_mask, count, *value.shape)
            case Array(kind=np.ndarray):
                return built(partial(_zeros, value.dtype, value.is_writeable), *value.shape)
            case Encoded(dtype) if not value.is_scalar:
                return built(partial(_zeros, dtype, value.plain.is_writeable), *value.shape)
            case TaggedUnion(options=options) if all(map(is_number, options)):
                return self.of(value.blend, depth)
            case tuple():
                return built(partial(_packed, type(value)), *value)
            case slice():
                return built(slice, value.start, value.stop, value.step)
            case Range(items=items):
                return built(range, *items)
            case Text():
                return FixedObject("")
            case Method(receiver, name):
                return built(getattr, receiver, name)
            case GuardedObject(given) if self._takes_objects:
                return PassedObject(given)
            case Box():
                return self._content(value, depth + 1)
        raise NoStandIn

    def _content(self, box: Box, depth: int) -> Result:
        content = self._trace.state.get(box, self._trace.initial.get(box))
        if isinstance(content, Items):
            return Built(list, (self.of(content.items, depth),))
        if isinstance(content, StructOfArrays) and is_number(content.item):
            one = FixedObject([type_of(content.item)(0)])
            return Built(operator.mul, (one, self._size(content.length)))
        if isinstance(content, Fields) and box.type is dict:
            pairs = Packed(tuple(self.of(pair, depth) for pair in content.entries.items()))
            return Built(dict, (pairs,))
        if isinstance(content, Fields) and self._takes_objects:
            return Built(object.__new__, (FixedObject(box.type),))
        raise NoStandIn


# What follows runs after a call has failed.


def _zeros(dtype: Any, is_writeable: bool, *shape: int) -> object:
    array = np.zeros(shape, dtype)
    array.flags.writeable = is_writeable
    return array


def _mask(count: int, *shape: int) -> object:
    return np.arange(math.prod(shape)).reshape(shape) < count


def _packed(kind: type[tuple[object, ...]], *items: object) -> object:
    return tuple.__new__(kind, items)


def _raised(
    names: Sequence[str], otherwise: Exception, function: Any, args: Any, values: Any
) -> Exception:
    try:
        with no_warnings(), np.errstate(all="ignore"):
            function(*args, **dict(zip(names, values, strict=True)))
    except Exception as error:
        if isinstance(error, type(otherwise)):
            return error.with_traceback(None)
    return otherwise
