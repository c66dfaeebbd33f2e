"""Operators that make a tensor from no other's elements. What PyTorch leaves undefined is 0."""

import math
from collections.abc import Sequence
from typing import Any

from plait.frontends.torch.registry import AtenCall, AtenOperators, Scalar, refuse_unless
from plait.ir.sizes import Expr, Size, ceil_divide
from plait.ir.types import DType
from plait.ops.composites.tracer import Tracer

operators = AtenOperators()


@operators.add("full")
def _full(call: AtenCall, shape: Sequence[Size], value: Scalar, *_: Any) -> Tracer:
    return call.filled(shape, value)


@operators.add("zeros empty.memory_format empty_strided empty_permuted")
def _zeros(call: AtenCall, shape: Sequence[Size], *_: Any) -> Tracer:
    return call.filled(shape, 0)


@operators.add("ones")
def _ones(call: AtenCall, shape: Sequence[Size], *_: Any) -> Tracer:
    return call.filled(shape, 1)


@operators.add("full_like fill.Scalar fill.Tensor")
def _full_like(call: AtenCall, x: Tracer, value: Scalar, *_: Any) -> Tracer:
    return call.filled(x.shape, value)


@operators.add("scalar_tensor")
def _scalar(call: AtenCall, value: Scalar, *_: Any) -> Tracer:
    return call.filled((), value)


@operators.add("arange.start_step")
def _range(call: AtenCall, start: Any, end: Any, step: Any, *_: Any) -> Tracer:
    bounds = start, end, step
    if all(isinstance(x, int | Expr) for x in bounds):
        step = call.composer.assumptions.fix(step)
        span = end - start if step > 0 else start - end
        counts = call.composer.iota(
            call.composer.assumptions.at_least_zero(ceil_divide(span, abs(step)))
        )
        return counts if (start, step) == (0, 1) else counts * step + start
    refuse_unless(call.dtype.is_float, "a range of integers with float bounds")
    if all(isinstance(x, int | float) for x in bounds):
        length: Size = math.ceil((end - start) / step)
    else:
        refuse_unless(
            not isinstance(start, Tracer) and not isinstance(end, Tracer), "a symbolic float"
        )
        refuse_unless(isinstance(step, int | float), "a symbolic step")
        fix = call.composer.assumptions.fix
        start, end = (fix(x) if isinstance(x, Expr) else x for x in (start, end))
        length = math.ceil((end - start) / step)
    counts = call.composer.iota(length).cast(DType.FLOAT64)
    return counts * counts.like(step) + counts.like(start)
