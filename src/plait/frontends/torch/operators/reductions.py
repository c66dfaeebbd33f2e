"""Reductions, scans and sorts."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

from plait.frontends.torch.registry import (
    AtenCall,
    AtenOperators,
    Scalar,
    at_least_1d,
    axis_of,
    computed_in,
)
from plait.ir.sizes import Size, product
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites import ordering
from plait.ops.composites.norms import lp_norm
from plait.ops.composites.reductions import arg_reduce, log_sum_exp, mean, reduce, reduce_sum, scan
from plait.ops.composites.tracer import Tracer, maximum, where

operators = AtenOperators()

Dims: TypeAlias = int | Sequence[int] | None


def _axes(x: Tracer, dims: Dims) -> Sequence[int]:
    """No dims mean all."""
    dims = [dims] if isinstance(dims, int) else dims
    return x.axes(dims) if dims and x.rank else range(x.rank)


def _dropping(x: Tracer, axes: Sequence[int], keepdim: bool) -> Tracer:
    return x if keepdim else x.reshape(n for axis, n in enumerate(x.shape) if axis not in axes)


def _reduce(
    combiner: ew.Elementwise,
    call: AtenCall,
    x: Tracer,
    dims: Dims = None,
    keepdim: bool = False,
    *_: Any,
) -> Tracer:
    if call.dtype is DType.BOOL:
        combiner = {ew.ADD: ew.MAXIMUM, ew.MULTIPLY: ew.MINIMUM}.get(combiner, combiner)
    axes = _axes(x, dims)
    return _dropping(reduce(combiner, x.cast(call.dtype), axes), axes, keepdim)


def _test(
    combiner: ew.Elementwise, call: AtenCall, x: Tracer, dims: Dims = None, keepdim: bool = False
) -> Tracer:
    axes = () if dims == () else _axes(x, dims)
    return _dropping(reduce(combiner, x.cast(DType.BOOL), axes), axes, keepdim)


def _position(
    combiner: ew.Elementwise, call: AtenCall, x: Tracer, dim: int | None, keepdim: bool
) -> Tracer:
    if dim is None or not x.rank:
        flat = x.reshape([product(x.shape)])
        return arg_reduce(combiner, flat, 0).reshape([1] * x.rank * keepdim)
    return _dropping(arg_reduce(combiner, x, x.axis(dim)), [x.axis(dim)], keepdim)


def _extreme(
    combiner: ew.Elementwise, call: AtenCall, x: Tracer, dim: int, keepdim: bool
) -> list[Tracer]:
    return [f(combiner, call, x, dim, keepdim) for f in (_reduce, _position)]


def _running_extreme(combiner: ew.Elementwise, call: AtenCall, x: Tracer, dim: int) -> list[Tracer]:
    x, axis = at_least_1d(x), axis_of(x, dim)
    values = scan(combiner, x, axis)
    places = where(
        x.equals(values) | x.is_nan(), x.composer.iota(x.shape[axis]).along(axis, x.rank), 0
    )
    return [values, scan(ew.MAXIMUM, places, axis)]


def _scan(
    combiner: ew.Elementwise, call: AtenCall, x: Tracer, dim: int, dtype: str | None
) -> Tracer:
    """As on PyTorch's CPU, float32 accumulates in float64."""
    wide = {DType.FLOAT32: DType.FLOAT64, DType.BOOL: DType.INT64}.get(call.dtype)
    x = x.cast(call.dtype).cast(wide or computed_in(call.dtype))
    return scan(combiner, at_least_1d(x), axis_of(x, dim))


for _name, _op in {"max": ew.MAXIMUM, "min": ew.MINIMUM}.items():
    operators.add(f"{_name} a{_name}")(partial(_reduce, _op))
    operators[f"arg{_name}"] = partial(_position, _op)
    operators[f"{_name}.dim"] = partial(_extreme, _op)
    operators[f"cum{_name}"] = partial(_running_extreme, _op)
operators.add("any any.dim any.dims")(partial(_test, ew.MAXIMUM))
operators.add("all all.dim all.dims")(partial(_test, ew.MINIMUM))
operators["sum.dim_IntList"] = partial(_reduce, ew.ADD)
operators["prod.dim_int"] = partial(_reduce, ew.MULTIPLY)
operators["prod"] = lambda call, x, dtype: _reduce(ew.MULTIPLY, call, x)
operators["cumsum"] = partial(_scan, ew.ADD)
operators["cumprod"] = partial(_scan, ew.MULTIPLY)


@operators.add("mean.dim")
def _mean(call: AtenCall, x: Tracer, dims: Dims, keepdim: bool, *_: Any) -> Tracer:
    axes = _axes(x, dims)
    return _dropping(mean(x.cast(call.dtype), axes), axes, keepdim)


@operators.add("mean")
def _mean_of_all(call: AtenCall, x: Tracer, dtype: str | None) -> Tracer:
    return _mean(call, x, None, False)


@operators.add("logsumexp")
def _log_sum_exp(call: AtenCall, x: Tracer, dims: Dims, keepdim: bool) -> Tracer:
    axes = _axes(x, dims)
    return _dropping(log_sum_exp(x.cast(call.dtype), axes), axes, keepdim)


@operators.add("var_mean.correction")
def _variance_and_mean(
    call: AtenCall, x: Tracer, dims: Dims, correction: Scalar | None, keepdim: bool
) -> list[Tracer]:
    x, axes = x.widened(), _axes(x, dims)
    centre = mean(x, axes)
    count = x.like(product(x.shape[axis] for axis in axes))
    freedom = maximum(count - call.term(1 if correction is None else correction, x.dtype), 0)
    variance = reduce_sum((x - centre) * (x - centre), axes) / freedom
    return [_dropping(y, axes, keepdim) for y in (variance, centre)]


@operators.add("var.correction")
def _variance(call: AtenCall, *arguments: Any) -> Tracer:
    return _variance_and_mean(call, *arguments)[0]


@operators.add("var.dim")
def _unbiased_variance(
    call: AtenCall, x: Tracer, dims: Dims, unbiased: bool, keepdim: bool
) -> Tracer:
    return _variance(call, x, dims, int(unbiased), keepdim)


def norm(x: Tracer, axes: Sequence[int], p: float) -> Tracer:
    if math.isinf(p):
        return reduce(ew.MAXIMUM if p > 0 else ew.MINIMUM, abs(x), axes)
    return lp_norm(x, axes, p) if p else reduce_sum((~x.equals(0)).cast(x.widened().dtype), axes)


@operators.add("linalg_vector_norm")
def _vector_norm(call: AtenCall, x: Tracer, p: float, dims: Dims, keepdim: bool, *_: Any) -> Tracer:
    x, axes = x.cast(call.dtype), _axes(x, dims)
    if all(x.shape[axis] == 1 for axis in axes) and p:  # where a power could overflow
        return _dropping(abs(x), axes, keepdim)
    return _dropping(norm(x, axes, p), axes, keepdim)


@operators.add("topk")
def _top(
    call: AtenCall, x: Tracer, count: Size, dim: int, largest: bool, *_: Any
) -> Sequence[Tracer]:
    return ordering.top_k(at_least_1d(x), axis_of(x, dim), count if x.rank else 1, largest)


@operators.add("sort")
def _sort(call: AtenCall, x: Tracer, dim: int, descending: bool) -> Sequence[Tracer]:
    return _top(call, x, at_least_1d(x).shape[dim], dim, descending)


@operators.add("sort.stable")
def _stable_sort(
    call: AtenCall, x: Tracer, stable: bool, dim: int, descending: bool
) -> Sequence[Tracer]:
    return _sort(call, x, dim, descending)
