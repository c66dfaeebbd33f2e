"""Turns the values of a traced program into tensors, dtypes, sizes and axes, and back."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from plait.errors import CompileError
from plait.frontends.numpy import tensors
from plait.frontends.numpy.arrays import Array
from plait.frontends.numpy.tensors import NumpyType, TracedTensor, plane_type
from plait.frontends.traced.errors import evaluated
from plait.frontends.traced.faults import Cause, Fault
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, Dynamic, DynamicList, Scalar, python_type
from plait.ir.assumptions import Undecidable
from plait.ir.sizes import Expr, Size, minimum
from plait.ir.types import DType, Shape
from plait.ops.composites import shaping
from plait.ops.composites.indexing import take, true_positions
from plait.ops.composites.tracer import Tracer
from plait.ops.sources import constant_of
from plait.runtime.plan import FailureKind

Promotable: TypeAlias = NumpyType | type
"""A dtype, or one of Python's int, float and complex, which are weak."""


def is_static(value: Abstract) -> bool:
    """Whether all of a value is known at compile time."""
    if isinstance(value, slice):
        value = (value.start, value.stop, value.step)
    if isinstance(value, tuple | list | dict):
        return all(map(is_static, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, Dynamic | Expr | DynamicList | TracedTensor)


def promotable(value: Abstract) -> Promotable:
    """Takes a number or a tensor. `operand` makes one of any value."""
    if isinstance(value, TracedTensor | Array | np.ndarray):
        return value.dtype
    kind = python_type(value)
    return kind if kind in (int, float, complex) else np.dtype(kind)


def operand(trace: Trace, value: Abstract) -> Abstract:
    """A Python number as it is, so that it stays weak. Anything else as a tensor."""
    return value if python_type(value) in (int, float, complex) else tensor(trace, value)


def result_type(operands: Sequence[Abstract]) -> NumpyType:
    kinds = map(promotable, operands)
    return np.result_type(*(kind() if isinstance(kind, type) else kind for kind in kinds))


def promoted(trace: Trace, values: Sequence[Abstract]) -> list[TracedTensor]:
    """In the one dtype that NumPy's rules give."""
    operands = [operand(trace, value) for value in values]
    return [tensor(trace, x, result_type(operands)) for x in operands]


def tensor(trace: Trace, value: Abstract, dtype: Any = None) -> TracedTensor:
    """The elements of `np.asarray(value, dtype)`."""
    dtype = None if dtype is None else np.dtype(dtype)
    if is_static(value):
        return tensors.constant(trace, value, dtype)
    match value:
        case TracedTensor():
            found = value
        case Array(kind=np.ndarray):
            found = value.read()
        case Scalar():
            if value.type is complex and dtype is not None and dtype.kind in "iuf":
                raise TypeError(f"a complex number cannot be converted to {dtype}")
            found = TracedTensor(value.term, value.imaginary)
        case Expr():
            if dtype is not None and dtype.kind in "iu":
                _require_fit(trace, value, dtype)
            found = TracedTensor(trace.integer(value))
        case DynamicList():
            found = joined(value, 0, stacks=True)
            if dtype is not None and found.ndim == 1 and not isinstance(value.item, Array):
                _require_all_storable(trace, found, python_type(value.item), dtype)
        case tuple() | list():
            for item in value if dtype is not None else ():
                require_storable(trace, item, cast(NumpyType, dtype))
            items = [tensor(trace, item, dtype) for item in value]
            common = np.result_type(*(item.dtype for item in items))
            found = tensors.stack([item.astype(common) for item in items], 0)
        case _:
            raise CompileError(f"cannot make an array of a {python_type(value).__name__}")
    return found if dtype is None else found.astype(dtype)


def joined(items: DynamicList, axis: int, *, stacks: bool) -> TracedTensor:
    return cast(Array, items.as_array(axis, stacks)).read()


def array(trace: Trace, value: Abstract) -> Array:
    """As `np.asarray`."""
    return (
        value
        if python_type(value) is np.ndarray and isinstance(value, Array)
        else Array.holding(tensor(trace, value))
    )


def abstract(value: Any) -> Abstract:
    """What a NumPy function returns for a tensor: a scalar if it has no axes, or a new array."""
    if isinstance(value, Tracer):
        value = TracedTensor(value)
    if isinstance(value, TracedTensor):
        return Array.holding(value) if value.ndim else scalar(value, value.dtype.type)
    return type(value)(map(abstract, value)) if type(value) in (tuple, list) else value


def scalar(x: TracedTensor, kind: type) -> Abstract:
    return x.trace.size(x.real) if kind is int else Scalar(kind, x.real, x.imaginary)


def index(trace: Trace, value: Abstract) -> Size:
    """As `operator.index`."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, int | np.integer):
        return int(value)
    if isinstance(value, Scalar | Array | np.ndarray):
        x = tensor(trace, value)
        if x.ndim == 0 and (x.dtype.kind in "iu" or python_type(value) is bool):
            return trace.size(x.real)
    raise TypeError(f"'{python_type(value).__name__}' object cannot be interpreted as an integer")


def indices(trace: Trace, value: Abstract) -> Shape:
    """One integer, or a sequence of them."""
    if isinstance(value, Array) and value.ndim == 1:
        x = value.read()
        count = range(trace.fixed(x.size))
        value = [abstract(x.narrow(0, n, 1).reshape(())) for n in count]
    is_sequence = isinstance(value, tuple | list | range) or getattr(value, "ndim", 0) == 1
    return tuple(index(trace, item) for item in (value if is_sequence else [value]))


def lengths(trace: Trace, value: Abstract) -> Shape:
    """The shape of a new array."""
    return tuple(length(trace, size) for size in indices(trace, value))


def length(trace: Trace, size: Size) -> Size:
    assumptions = trace.assumptions
    if not assumptions.is_run_time(size):
        if not assumptions.decide(size):
            raise ValueError("negative dimensions are not allowed")
        return size
    assumptions.check(size, "negative dimensions are not allowed: {}", (size, 0))
    return size


class UnknownFlag(Undecidable):
    """A bool must be known at compile time. It has two values, so specialising on it is cheap."""


def fixed(trace: Trace, value: Abstract) -> Any:
    """A value that decides which ops there are, such as an axis or a flag."""
    if isinstance(value, Scalar) and (known := constant_of(value.term.value)) is not None:
        return value.type(known)
    if isinstance(value, Expr):
        return trace.fixed(value)
    if isinstance(value, tuple | list):
        return tuple(fixed(trace, item) for item in value)
    if not is_static(value):
        kind = UnknownFlag if python_type(value) is bool else Undecidable
        raise kind("an argument such as `axis` or `keepdims` must not depend on the data")
    return value


def axis_of(trace: Trace, axis: Abstract, ndim: int) -> int:
    return int(normalize_axis_index(fixed(trace, axis), ndim))


def axes_of(trace: Trace, axes: Abstract, ndim: int) -> tuple[int, ...]:
    """None stands for all of them."""
    return normalize_axis_tuple(range(ndim) if axes is None else fixed(trace, axes), ndim)


def dtype_of(dtype: Any, default: Any = float) -> NumpyType:
    found: NumpyType = np.dtype(default if dtype is None else dtype)
    plane_type(found)
    return found.newbyteorder("=")


def check(trace: Trace, margin: Size, kind: FailureKind, text: str, a: Size, b: Size = 0) -> None:
    """Makes the program raise here if `margin` is negative. `text` is formatted with a and b."""
    is_worded = kind is FailureKind.OVERFLOW or text.startswith("index {}")
    fault = Fault(kind, text, (a, b), Cause.WORDED if is_worded else Cause.SIZES)
    if isinstance(margin, int) and margin < 0:
        trace.fail(fault)
    if not trace.assumptions.is_known(margin):
        trace.fail_if_negative(margin, fault)
        trace.region.facts.append(margin)


def require_storable(trace: Trace, number: Abstract, dtype: NumpyType) -> None:
    """For a number that NumPy stores in an array of integers by way of a Python int."""
    if isinstance(number, np.number) and _is_checked(type(number), dtype):
        evaluated(np.array, [number], dtype)
    elif isinstance(number, Scalar) and _is_checked(number.type, dtype):
        _require_in_range(trace, number.term, dtype)


def _is_checked(kind: type, dtype: NumpyType) -> bool:
    """NumPy casts its own numbers to an unsigned dtype, and so they wrap."""
    is_converted = dtype.kind == "i" or (dtype.kind == "u" and kind in (int, float))
    return is_converted and np.dtype(kind).kind in "iuf" and not np.can_cast(kind, dtype)


def _require_all_storable(trace: Trace, x: TracedTensor, kind: type, dtype: NumpyType) -> None:
    if _is_checked(kind, dtype):
        misfits = true_positions(~_is_in_range(x.real, dtype))
        suspects = shaping.concatenate([take(x.real, misfits, 0), x.real.like(0).reshape([1])], 0)
        _require_in_range(trace, shaping.pick(suspects, 0, 0), dtype)


def _is_in_range(x: Tracer, dtype: NumpyType) -> Tracer:
    limits = np.iinfo(dtype)
    if x.dtype.is_float:
        x = x.cast(DType.FLOAT64)
        above = x >= float(limits.min) if dtype == np.int64 else x > float(limits.min - 1)
        return above & (x < float(limits.max + 1))
    own = np.iinfo(x.dtype.numpy)
    return (x >= max(limits.min, own.min)) & (x <= min(limits.max, own.max))


def _require_in_range(trace: Trace, x: Tracer, dtype: NumpyType) -> None:
    if x.dtype.is_float:
        trace.require(x.equals(x), FailureKind.VALUE, "cannot convert float NaN to integer")
    elif x.dtype is not DType.UINT64 and isinstance(size := trace.size(x), Expr):
        return _require_fit(trace, size, dtype)  # its bounds may spare the check
    wide = x.cast(
        DType.FLOAT64 if x.dtype.is_float else x.dtype if x.dtype.bytes == 8 else DType.INT64
    )
    template, bits = f"the number is out of bounds for {dtype}", wide.bitcast(DType.INT64)
    make = partial(_overflow, wide.dtype.numpy, dtype)
    fault = Fault(FailureKind.OVERFLOW, template, (bits,), exception=make)
    trace.fail_unless(_is_in_range(x, dtype), fault)
    return None


def _overflow(source: NumpyType, dtype: NumpyType, bits: int, *_: int) -> Exception:
    try:
        np.empty(1, dtype)[0] = np.int64(bits).view(source).item()
    except OverflowError as error:
        return error.with_traceback(None)
    return OverflowError(f"the number is out of bounds for {dtype}")


def _require_fit(trace: Trace, number: Expr, dtype: NumpyType) -> None:
    limits, is_known = np.iinfo(dtype), trace.assumptions.is_known
    margins = [number - limits.min] if dtype != np.int64 else []
    margins += [limits.max - number] if dtype.itemsize < 8 else []
    if margins := [margin for margin in margins if not is_known(margin)]:
        text = f"Python integer {{}} out of bounds for {dtype}"
        check(trace, minimum(margins[0], margins[-1]), FailureKind.OVERFLOW, text, number)
