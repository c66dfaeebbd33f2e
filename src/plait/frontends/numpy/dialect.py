"""What the Python front end asks of NumPy: operators, attributes, calls, and arrays at joins."""

import inspect
import operator
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, cast

import numpy as np

from plait.errors import CompileError
from plait.frontends.calls.guards import GuardBuilder
from plait.frontends.calls.results import Output, Result
from plait.frontends.numpy import boundary, collectives, conversion, indexing, ufuncs
from plait.frontends.numpy.arrays import Array
from plait.frontends.numpy.boundary import AddOutput, as_result, from_given, given_as
from plait.frontends.numpy.bounds import without_repeated_checks
from plait.frontends.numpy.conversion import abstract, is_static, tensor
from plait.frontends.numpy.encoded.values import Encoded, EncodedMerge, encoded_in, refusal
from plait.frontends.numpy.functionalise import functionalise
from plait.frontends.numpy.functions import elementwise, inspecting, products, reducing, viewing
from plait.frontends.numpy.host_runs import Runner
from plait.frontends.numpy.hosts import call_host
from plait.frontends.numpy.libraries import package_of
from plait.frontends.numpy.locations import locate_results
from plait.frontends.numpy.lookup import IN_PLACE, OPERATORS, entry_of, translated
from plait.frontends.numpy.merging import Hints, Kind, Merge, Retrace, argument_tag, settle
from plait.frontends.numpy.outcomes import Outcomes
from plait.frontends.numpy.result_orders import laid_out, of_map, of_matmul
from plait.frontends.numpy.storages import AliasInfo, alias_info
from plait.frontends.numpy.swaps import with_swaps_by_value
from plait.frontends.numpy.table import ENTRIES, NumpyFunction, entry_for, written
from plait.frontends.numpy.tensors import NumpyType, TracedTensor, UnsupportedDtype, Untranslated
from plait.frontends.traced.errors import evaluated
from plait.frontends.traced.faults import TOO_LARGE
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, Method, python_type
from plait.ir.graph import Module
from plait.ir.sizes import Size
from plait.ops.composites.tracer import Tracer
from plait.ops.effects import PythonCall
from plait.runtime.plan import FailureKind

__all__ = ["Hints", "Merge", "Retrace", "as_result", "from_given", "given_as"]

_POWERS: dict[Any, np.ufunc] = {
    (int, 2): np.square,
    (int, -1): np.reciprocal,
    (float, 0.5): np.sqrt,
}
"""What `**` calls in place of `np.power`."""
_PYTHON_NUMBERS = {"b": bool, "f": float, "c": complex}


def begin(trace: Trace, hints: Hints) -> None:
    trace.dialect = AliasInfo(hints)


def finish(trace: Trace, module: Module) -> Module:
    """Raises `Retrace` if the program must be traced again."""
    settle(alias_info(trace), module)
    alias_info(trace).check_stand_ins(module)
    if alias_info(trace).has_checkpoints:
        module = with_swaps_by_value(module)
    module = functionalise(module)
    leaner = without_repeated_checks(alias_info(trace), module)
    return functionalise(leaner) if leaner else module  # again, for the tokens that are now idle


def checks_late(trace: Trace) -> bool:
    """Whether a later `raise` may overtake the error of a bad index, in the finished module."""
    return alias_info(trace).checks_late


def guard_memory(trace: Trace, boundary: GuardBuilder, keeps_orders: bool) -> None:
    """Adds guards for what the program assumes about its arguments' layout in memory."""
    ledger = alias_info(trace)
    returned = ledger.returned if trace.budget else []
    arrays = (x for each in returned for x in ([each] if isinstance(each, Array) else each.sources))
    mixes = any(isinstance(each, Merge) and each.mixes_orders() for each in returned)
    if (
        not all([not mixes, *(ledger.orders.is_sure(x.planes[0].storage) for x in arrays)])
        and keeps_orders
    ):
        raise CompileError("it may leave an array in another memory order than NumPy's")
    if trace.budget:
        for result in (x for x in returned if isinstance(x, Array)):
            argument_tag(result)  # again, since a loop or a call may have added paths to it
        locate_results(ledger)
    boundary.ordered = ledger.orders.settle()
    for condition, problem in ledger.conditions.items():
        boundary.require(condition, problem)
    for place in ledger.reinterpreted | ledger.orders.outputs:
        boundary.require_native_byte_order(place)


def merge(trace: Trace, like: Array | Encoded, kind: Kind) -> Merge | EncodedMerge:
    return Merge(trace, like, kind) if isinstance(like, Array) else EncodedMerge(trace, like, kind)


def as_items(
    trace: Trace, merge: Merge | EncodedMerge, columns: Sequence[Output], output: AddOutput
) -> Result:
    if isinstance(merge, EncodedMerge):
        return merge.as_items(trace, columns, output)
    return boundary.as_items(trace, merge, columns, output)


def _encoded() -> ModuleType:
    """The operations on times and records, which few programs need."""
    from plait.frontends.numpy.encoded import operations

    return operations


def operate(trace: Trace, op: Any, *operands: Abstract) -> Abstract:
    if any(encoded_in(operands)):
        return _encoded().operate(trace, op, *operands)
    first = operands[0]
    if op is operator.getitem:
        return _get_item(trace, *operands)
    if op is operator.setitem:
        if isinstance(first, np.ndarray):
            raise CompileError("this array is a constant of the program. Write to a `.copy()`.")
        if python_type(first) is not np.ndarray:
            raise TypeError(
                f"'{python_type(first).__name__}' object does not support item assignment"
            )
        return indexing.set_item(trace, first, *operands[1:])
    if op is operator.contains:
        found = reducing.reduce(
            trace, np.logical_or, ufuncs.apply(trace, np.equal, *operands), None
        )
        return conversion.scalar(found, bool)
    if op is round:
        return _round(trace, *operands)
    if op in (operator.eq, operator.ne) and any(x is None or isinstance(x, str) for x in operands):
        like = next(x for x in operands if not (x is None or isinstance(x, str)))
        flags = tensor(trace, op is operator.ne).broadcast(tensor(trace, like).shape)
        return laid_out(abstract(flags), lambda ndim: of_map(ndim, like), like)
    if is_static(operands) and not any(isinstance(x, np.ndarray) for x in operands):
        with np.errstate(all="ignore"):
            return evaluated(op, *operands)
    if all(python_type(x) in (bool, int, float, complex) for x in operands):
        return _on_python_numbers(trace, OPERATORS[op], operands)
    ufunc = OPERATORS[op]
    if ufunc is np.power and isinstance(first, Array):
        shortcut = _POWERS.get((kind := type(operands[1]), kind in (int, float) and operands[1]))
        if shortcut is np.square or (shortcut and first.dtype.kind == "c"):
            ufunc, operands = shortcut, operands[:1]
    if ufunc is np.matmul:
        results = [products.matmul(trace, *operands)]
    else:
        results = ufuncs.apply_all(trace, ufunc, operands)
    if op in IN_PLACE and isinstance(first, Array):
        return written(first, results[0])
    result = abstract(tuple(results) if ufunc.nout > 1 else results[0])
    rule = of_matmul if ufunc is np.matmul else of_map
    return laid_out(result, lambda ndim: rule(ndim, *operands), operands)


def _get_item(trace: Trace, value: Abstract, key: Abstract) -> Abstract:
    if value is np.s_:
        return key
    if entry := entry_for(value):  # such as np.mgrid
        return _call(trace, entry, value.__getitem__, [key], {})
    return indexing.get_item(trace, conversion.array(trace, value), key)


def _round(trace: Trace, value: Abstract, digits: Abstract = None) -> Abstract:
    if isinstance(value, Array) or python_type(value) is complex:
        raise TypeError(f"type {python_type(value).__name__} doesn't define __round__ method")
    rounded = elementwise.round_(trace, value, 0 if digits is None else digits)
    if digits is not None:
        return abstract(rounded)
    if rounded.dtype.kind == "f":
        fits = abs(rounded.real.widened()) < 2.0**63
        trace.require(fits, FailureKind.OVERFLOW, TOO_LARGE)
    return conversion.scalar(rounded.astype(int), int)


def _on_python_numbers(trace: Trace, ufunc: np.ufunc, operands: Sequence[Abstract]) -> Abstract:
    """One of them is complex."""
    if ufunc in (np.less, np.less_equal, np.greater, np.greater_equal):
        raise TypeError("complex numbers have no order")
    if ufunc is np.divide:
        is_valid = tensor(trace, operands[1], bool).real
        trace.require(is_valid, FailureKind.ZERO_DIVISION, "complex division by zero")
    result = ufuncs.apply(trace, ufunc, *operands)
    return conversion.scalar(result, _PYTHON_NUMBERS[result.dtype.kind])


def attribute(trace: Trace, value: Abstract, name: str) -> Abstract:
    if isinstance(value, Encoded):
        return _encoded().attribute(trace, value, name)
    kind = python_type(value)
    if not hasattr(kind, name):
        raise AttributeError(
            f"'{kind.__module__}.{kind.__name__}' object has no attribute {name!r}"
        )
    if name in inspecting.ATTRIBUTES:
        return inspecting.ATTRIBUTES[name](trace, value)
    if not callable(getattr(kind, name)):
        raise CompileError(f"`.{name}` cannot be compiled: compiled code chooses its own layouts")
    return Method(value, name)


def set_attribute(trace: Trace, array: Array, name: str, value: Abstract) -> Array:
    """Gives the array that now stands wherever `array` did."""
    if any(encoded_in((array, value))):
        _encoded().set_attribute(trace, array, name, value)
        return array
    if name == "shape":
        reshaped = viewing.reshape(trace, array, value)
        if reshaped.planes[0].storage is not array.planes[0].storage:
            raise AttributeError("Incompatible shape for in-place modification. Use `.reshape()`.")
        return reshaped
    if name not in ("real", "imag"):
        raise CompileError(f"assigning to `.{name}` of an array cannot be compiled")
    attribute(trace, array, name).write(tensor(trace, value))
    return array


def call_method(
    trace: Trace,
    receiver: Abstract,
    name: str,
    args: Sequence[Abstract],
    kwargs: Mapping[str, Abstract],
) -> Abstract:
    if any(encoded_in((receiver, args, kwargs))):
        return _encoded().call(trace, f"ndarray.{name}", [receiver, *args], kwargs)
    if python_type(receiver) is complex and name == "conjugate":
        return conversion.scalar(ufuncs.apply(trace, np.conjugate, receiver), complex)
    method = getattr(python_type(receiver), name)
    return _call(trace, ENTRIES.get(f"ndarray.{name}"), method, [receiver, *args], kwargs)


def is_library(function: object) -> bool:
    """Whether a function that is written in Python is to be called, and not compiled."""
    if (package := package_of(function)) == collectives.MODULE:
        return True
    return package.split(".")[0] in ("numpy", "scipy", "random", "logging", "warnings")


def call(
    trace: Trace, function: Any, args: Sequence[Abstract], kwargs: Mapping[str, Abstract]
) -> Abstract:
    if function is np.datetime64 or function is np.timedelta64 or any(encoded_in((args, kwargs))):
        return _encoded().call(trace, function, args, kwargs)
    if package_of(function) == collectives.MODULE:
        inspect.signature(function).bind(*args, **kwargs)
        return collectives.TRANSLATIONS[function.__name__](trace, *args, **kwargs)
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ndarray | np.generic):
        return call_method(trace, owner, function.__name__, args, kwargs)
    if isinstance(owner, np.ufunc) and owner in ufuncs.UFUNCS:
        method = getattr(np.ufunc, function.__name__)
        return _call(trace, entry_of(function), method, [owner, *args], kwargs)
    return _call(trace, entry_for(function), function, args, kwargs)


def _call(
    trace: Trace,
    entry: NumpyFunction | None,
    function: Any,
    args: Sequence[Abstract],
    kwargs: Mapping[str, Abstract],
) -> Abstract:
    if not entry:
        return call_host(trace, function, args, kwargs)
    try:
        return translated(trace, entry, function, args, kwargs)
    except Untranslated as error:
        return call_host(trace, function, args, kwargs, str(error))
    except UnsupportedDtype as error:
        if error.dtype.kind not in "mM" and not error.dtype.names:
            raise
        return _encoded().call(trace, entry.name, args, kwargs, error.dtype)


def fallbacks(trace: Trace) -> list[str]:
    """A line for each call that runs on the host."""
    return list(dict.fromkeys(alias_info(trace).fallbacks))


def use_outcomes(trace: Trace, outcomes: Outcomes) -> None:
    alias_info(trace).outcomes = outcomes


def runners(trace: Trace, module: Module) -> list[Runner]:
    """Of the module's calls into Python."""
    known, ops = alias_info(trace).runners, (node.op for node in module.walk())
    return [known[op.name] for op in ops if isinstance(op, PythonCall) and op.name in known]


def has_effects(trace: Trace) -> bool:
    """Whether one of those calls changes something outside the program."""
    return alias_info(trace).has_effects


def length(trace: Trace, value: Abstract) -> Size:
    if isinstance(value, Encoded):
        return cast(Size, _encoded().length(value))
    if not (shape := conversion.array(trace, value).shape):
        raise TypeError("len() of unsized object")
    return shape[0]


def truth(trace: Trace, value: Abstract) -> Tracer:
    if isinstance(value, Encoded):
        if value.dtype.kind != "m":
            raise refusal("a truth value")
        value = value.plain
    x = tensor(trace, value, bool)
    if not trace.assumptions.assume_equal(x.size, 1):
        raise ValueError("The truth value of an array is ambiguous unless it has one element.")
    return x.real.reshape(())


def item(trace: Trace, value: Abstract) -> Abstract:
    """The one element of an array, as a NumPy scalar."""
    x = tensor(trace, value)
    if not trace.assumptions.assume_equal(x.size, 1):
        raise TypeError("only length-1 arrays can be converted to Python scalars")
    return abstract(x.reshape(()))


def contents(trace: Trace, value: Abstract) -> Tracer:
    """The parts of complex numbers lie along a last axis."""
    return tensor(trace, value).interleaved()


def from_tensor(trace: Trace, term: Tracer, dtype: NumpyType) -> Array:
    return Array.holding(TracedTensor.from_interleaved(term, dtype))
