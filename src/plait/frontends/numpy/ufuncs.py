"""Applies a ufunc. NumPy itself is asked for the dtypes, so promotion is exactly its own."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.frontends.numpy import complexes, reals
from plait.frontends.numpy.conversion import (
    Promotable,
    check,
    is_static,
    operand,
    promotable,
    tensor,
)
from plait.frontends.numpy.tensors import NumpyType, TracedTensor, broadcast_together
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, python_type
from plait.ir.sizes import Expr
from plait.ops.composites.tracer import Tracer
from plait.runtime.plan import FailureKind

UFUNCS: tuple[np.ufunc, ...] = (*reals.PRIMITIVES, *reals.COMPOSITES)
EXTENSIONS: dict[
    np.ufunc, Callable[[Sequence[TracedTensor], Sequence[NumpyType]], tuple[Any, ...]]
] = {}
"""The rules of other ufuncs, which also take the dtypes of their loop."""
LOGICAL = (np.logical_and, np.logical_or, np.logical_xor, np.logical_not)
_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_NEGATIVE_POWER = "Integers to negative integer powers are not allowed."


def apply(trace: Trace, ufunc: np.ufunc, *values: Abstract) -> TracedTensor:
    return apply_all(trace, ufunc, values)[0]


def apply_all(
    trace: Trace,
    ufunc: np.ufunc,
    values: Sequence[Abstract],
    dtype: Any = None,
    casting: Any = "same_kind",
) -> list[TracedTensor]:
    """A tensor for each of the ufunc's outputs."""
    operands = [operand(trace, value) for value in values]
    if ufunc in LOGICAL:
        operands = [tensor(trace, x, bool) for x in operands]
    elif ufunc in _COMPARISONS:
        operands = _comparable(trace, operands)
    wanted = None if dtype is None else np.dtype(dtype)
    dtypes = _loop(ufunc, tuple(map(promotable, operands)), wanted, casting)
    inputs = broadcast_together(
        [tensor(trace, *pair) for pair in zip(operands, dtypes, strict=False)]
    )
    if ufunc is np.power:
        _require_natural(trace, values[1], inputs[1])
    extension = EXTENSIONS.get(ufunc)
    results = extension(inputs, dtypes) if extension else _compute(ufunc, inputs, values[-1])
    each = results if isinstance(results, tuple) else (results,)
    outputs = (TracedTensor(x) if isinstance(x, Tracer) else x for x in each)
    return [x.astype(out) for x, out in zip(outputs, dtypes[ufunc.nin :], strict=True)]


def _loop(
    ufunc: np.ufunc, kinds: tuple[Promotable, ...], dtype: NumpyType | None, casting: Any
) -> tuple[NumpyType, ...]:
    signature = (None,) * ufunc.nin + (dtype,) * ufunc.nout
    try:
        return ufunc.resolve_dtypes(
            (*kinds, *[None] * ufunc.nout), signature=signature, casting=casting
        )
    except TypeError as error:
        raise TypeError(str(error)) from None  # NumPy's own classes are private


def _compute(ufunc: np.ufunc, inputs: Sequence[TracedTensor], last: Abstract) -> Any:
    first = inputs[0]
    if first.imaginary is not None:
        is_known_power = ufunc is np.power and isinstance(last, int | float | np.number)
        power = complexes.whole_power(first, last) if is_known_power else None
        return power or complexes.RULES[ufunc](*inputs)
    terms = [x.real for x in inputs]
    if ufunc is np.power and is_static(last) and np.ndim(last) == 0 and last == 0.5:
        ufunc, terms = np.sqrt, terms[:1]  # as NumPy does, although they differ for -inf and -0.0
    if op := reals.primitive(ufunc, terms[0].dtype):
        return terms[0].apply(op, *terms[1:])
    return reals.COMPOSITES[ufunc](*terms)


def _comparable(trace: Trace, operands: Sequence[Abstract]) -> list[Abstract]:
    """A Python int is compared by its value, even if the other's dtype cannot hold it."""
    others = [x for x in operands if python_type(x) is not int]
    if (
        len(others) != 1
        or not isinstance(others[0], TracedTensor)
        or others[0].dtype.kind not in "iu"
    ):
        return list(operands)
    limits = np.iinfo(others[0].dtype)

    def widened(x: Abstract) -> Abstract:
        if isinstance(x, int) and not -(2**63) <= x < 2**64:
            return tensor(trace, np.inf if x > 0 else -np.inf)
        is_wide = isinstance(x, Expr) or (isinstance(x, int) and not limits.min <= x <= limits.max)
        return tensor(trace, x) if is_wide else x

    return list(map(widened, operands))


def _require_natural(trace: Trace, given: Abstract, exponent: TracedTensor) -> None:
    if exponent.dtype.kind != "i":
        return
    if isinstance(given, Expr):
        check(trace, given, FailureKind.VALUE, _NEGATIVE_POWER, 0)
    elif not is_static(given) or np.any(np.less(given, 0)):
        trace.require(~reals.anywhere(exponent.real < 0), FailureKind.VALUE, _NEGATIVE_POWER)
