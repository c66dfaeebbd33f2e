"""Operators that make a tensor from no other's elements. What PyTorch leaves undefined is 0."""

import math
from collections.abc import Sequence
from typing import Any

from plait.frontends.torch.registry import Call, Operators, Scalar, refuse_unless
from plait.ir.sizes import Expr, Size, ceil_divide
from plait.ir.types import DType
from plait.ops.composites.terms import Term

operators = Operators()


@operators.add("full")
def _full(call: Call, shape: Sequence[Size], value: Scalar, *_: Any) -> Term:
    return call.filled(shape, value)


@operators.add("zeros empty.memory_format empty_strided empty_permuted")
def _zeros(call: Call, shape: Sequence[Size], *_: Any) -> Term:
    return call.filled(shape, 0)


@operators.add("ones")
def _ones(call: Call, shape: Sequence[Size], *_: Any) -> Term:
    return call.filled(shape, 1)


@operators.add("full_like fill.Scalar fill.Tensor")
def _full_like(call: Call, x: Term, value: Scalar, *_: Any) -> Term:
    return call.filled(x.shape, value)


@operators.add("scalar_tensor")
def _scalar(call: Call, value: Scalar, *_: Any) -> Term:
    return call.filled((), value)


@operators.add("arange.start_step")
def _range(call: Call, start: Any, end: Any, step: Any, *_: Any) -> Term:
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
        refuse_unless(not isinstance(start, Term) and not isinstance(end, Term), "a symbolic float")
        refuse_unless(isinstance(step, int | float), "a symbolic step")
        fix = call.composer.assumptions.fix
        start, end = (fix(x) if isinstance(x, Expr) else x for x in (start, end))
        length = math.ceil((end - start) / step)
    counts = call.composer.iota(length).cast(DType.FLOAT64)
    return counts * counts.like(step) + counts.like(start)
