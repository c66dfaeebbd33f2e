"""Operators that make a tensor from attributes and sizes."""

import math
from collections.abc import Sequence

import numpy as np

from plait.frontends.onnx.registry import Ints, OnnxCall, Operators, dtype_of, scalar
from plait.ir.assumptions import ShapeError, Undecidable
from plait.ir.graph import require
from plait.ir.sizes import Expr, Size, ceil_divide, product
from plait.ir.types import Array, DType
from plait.ops.composites.indexing import diagonal_numbers
from plait.ops.composites.tracer import Tracer, elementwise
from plait.ops.elementwise import CEIL, FLOOR_DIVIDE
from plait.ops.size_fractions import SizeFraction

operators = Operators()


@operators.add("Constant", 1)
def _constant(
    call: OnnxCall,
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
) -> Tracer:
    require(len(call.node.attributes) == 1, "it must have exactly one value")
    ((name, given),) = call.node.attributes.items()
    dtype = DType.FLOAT32 if "float" in name else DType.INT64 if "int" in name else None
    return call.composer.constant(given, dtype)


@operators.add("ConstantOfShape", 9)
def _constant_of_shape(call: OnnxCall, shape: Tracer, *, value: Array | None = None) -> Tracer:
    sizes = call.sizes(shape)
    if not all(map(call.assumptions.assume, sizes)):
        raise ShapeError(f"the shape {call.assumptions.show(sizes)} has a negative size")
    element = np.zeros((), np.float32) if value is None else value
    require(element.size == 1, "its value must have one element")
    return call.composer.constant(element.reshape(())).broadcast(sizes)


@operators.add("Shape", 1)
def _shape(x: Tracer, *, start: int = 0, end: int | None = None) -> Tracer:
    return x.composer.sizes(x.shape[start:end], (len(x.shape[start:end]),))


@operators.add("Size", 1)
def _size(x: Tracer) -> Tracer:
    return x.composer.sizes([product(x.shape)], ())


@operators.add("EyeLike", 9)
def _eye_like(x: Tracer, *, dtype: int = 0, k: int = 0) -> Tracer:
    return diagonal_numbers(x).equals(k).cast(dtype_of(dtype) if dtype else x.dtype)


@operators.add("Range", 11)
def _range(
    call: OnnxCall, start: Tracer, limit: Tracer, delta: Tracer, *, stash_type: int = 1
) -> Tracer:
    require(start.dtype is limit.dtype is delta.dtype, "its inputs must have one dtype")
    origin = scalar(start).widened()
    try:
        length = _known_length(call, start, limit, delta)
    except Undecidable:
        length = _length_by_data(*(scalar(x).widened() for x in (start, limit, delta)))
    counts = call.composer.iota(call.assumptions.at_least_zero(length))
    return (origin + counts.cast(origin.dtype) * scalar(delta).widened()).cast(start.dtype)


def _length_by_data(start: Tracer, limit: Tracer, delta: Tracer) -> Size:
    """Floats are counted in float64, so 0 to 0.3 by 0.1 in float32 has 4 elements."""
    is_moving = start.composer.size_of(delta.cast(DType.BOOL), 0)
    start.assumptions.check(is_moving - 1, "it cannot count in steps of 0", (0, 0))
    if start.dtype.is_float:
        start, limit, delta = (x.cast(DType.FLOAT64) for x in (start, limit, delta))
        return start.composer.size_of(((limit - start) / delta).apply(CEIL))
    start, limit, delta = (x.cast(DType.INT64) for x in (start, limit, delta))
    return start.composer.size_of(-elementwise(FLOOR_DIVIDE, start - limit, delta))


def _known_length(call: OnnxCall, start: Tracer, limit: Tracer, delta: Tracer) -> Size:
    for x in (start, limit, delta):  # where one comes from the data, this or the next line raises
        call.known.evaluate(scalar(x).value, pins=call.known.pins_sizes)
    step: float = call.number(delta).item()
    if not step or not math.isfinite(step):
        raise ShapeError(f"it cannot count in steps of {step}")
    first, end = _exact(call, start), _exact(call, limit)
    if isinstance(first, float) or isinstance(end, float) or step != int(step):
        steps = (float(call.number(limit)) - float(call.number(start))) / step
        if not math.isfinite(steps):
            raise ShapeError("its start and limit must be finite")
        return math.ceil(steps)
    return ceil_divide(end - first if step > 0 else first - end, abs(int(step)))


def _exact(call: OnnxCall, x: Tracer) -> Expr | float:
    """A scalar as a size if it is whole, so that counting to a size in floats stays symbolic."""
    if not x.dtype.is_float:
        return call.size(x)
    element = call.known.evaluate(scalar(x).value)[()]
    if isinstance(element, SizeFraction) and element.denominator == 1:
        return call.assumptions.current(element.numerator)
    number = float(call.number(x))
    return int(number) if number.is_integer() else number
