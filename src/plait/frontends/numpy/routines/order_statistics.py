"""Quantiles and partitions."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from plait.frontends.numpy.conversion import axes_of, axis_of, index, tensor
from plait.frontends.numpy.derivatives import differentiable
from plait.frontends.numpy.functions.reducing import as_last_axis, reduced_shape
from plait.frontends.numpy.positions import holds
from plait.frontends.numpy.result_orders import rule_for
from plait.frontends.numpy.routines.calling import extern, require_all
from plait.frontends.numpy.table import Family
from plait.frontends.numpy.tensors import TracedTensor, Untranslated
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, python_type
from plait.ir.sizes import at_most, product
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites import ordering, shaping
from plait.ops.composites.indexing import take_along
from plait.ops.composites.reductions import reduce, reduce_sum
from plait.ops.composites.tracer import Tracer, clip, elementwise, maximum, where
from plait.ops.externs import CCall, ExternCall, InputRows, OutputRows, Workspace
from plait.runtime.failures import raising

family = Family("Statistics", is_routine=True)
like_operand = Family("Sorting and sets", is_routine=True, order=rule_for("sort", np.sort))
in_c_order = Family("Sorting and sets", is_routine=True, order=rule_for("argsort", np.argsort))

_ROUNDINGS = {"lower": ew.FLOOR, "higher": ew.CEIL, "nearest": ew.ROUND}
_LONGEST_SORTED = 2048  # of the rows from which one quantile is taken
_METHODS = "With no `weights`, and the methods linear, lower, higher, midpoint and nearest."


def _rows(
    trace: Trace, a: Abstract, axis: Abstract, skips_nan: bool
) -> tuple[TracedTensor, tuple[int, ...], Tracer, Tracer]:
    """The array, its axes, the rows as a matrix, and the place of each row's last number."""
    x = tensor(trace, a)
    axes = axes_of(trace, axis, x.ndim)
    rows = as_last_axis(x, axes)
    length = rows.shape[-1]
    may_be_empty = not holds(trace, length - 1) and not trace.assumptions.is_run_time(length)
    if x.dtype.kind not in "iuf" or x.dtype == np.float16 or not x.ndim or may_be_empty:
        raise Untranslated("this dtype, or an empty array")
    matrix = rows.real.reshape((product(rows.shape[:-1]), length))
    if not holds(trace, length - 1):
        if skips_nan:
            raise Untranslated("rows that may be empty")
        message = "index -1 is out of bounds for axis 0 with size 0"
        require_all(trace, trace.integer(length) > 0, IndexError, message)
    last = trace.integer(length - 1).broadcast((matrix.shape[0], 1))
    if skips_nan:
        last = maximum(reduce_sum((~matrix.is_nan()).cast(DType.INT64), [1]) - 1, 0)
    return x, axes, matrix, last


def quantile(
    name: str,
    trace: Trace,
    a: Abstract,
    q: Abstract,
    axis: Abstract = None,
    *,
    method: Abstract = "linear",
    keepdims: Abstract = False,
) -> TracedTensor:
    given, top = tensor(trace, q), 100 if "percentile" in name else 1
    is_known = isinstance(method, str) and method in (*_ROUNDINGS, "linear", "midpoint")
    if not is_known or given.ndim > 1 or given.dtype not in (np.int64, np.float64):
        raise Untranslated("this method, or this `q`")
    shares = given.real.cast(DType.FLOAT64).reshape((1, given.size)) / top
    message = f"{'Percentiles' if top == 100 else 'Quantiles'} must be in the range [0, {top}]"
    require_all(trace, (shares >= 0) & (shares <= 1), ValueError, message)
    x, axes, rows, last = _rows(trace, a, axis, skips_nan := name.startswith("nan"))

    # The releases of NumPy promote differently, so the one that is installed is asked.
    sample = python_type(q)(0) if python_type(q) in (int, float) else np.zeros(1, given.dtype)
    dtype = DType.of(getattr(np, name)(np.zeros(1, x.dtype), sample, method=method).dtype)
    place = shares * last.cast(DType.FLOAT64)

    statistic: Callable[[Tracer], Tracer]
    is_long = not at_most(rows.shape[1], _LONGEST_SORTED) and x.dtype != np.uint64
    if is_long and given.size == 1 and not (skips_nan or trace.open_gradients):
        rank = shares.reshape(()) * trace.integer(rows.shape[1] - 1).cast(DType.FLOAT64)
        statistic = partial(_least_from, _selected(False, trace, rows, rank.cast(DType.INT64)))
    else:
        statistic = partial(take_along, ordering.sort(rows, 1), axis=1)

    def at(whole: Tracer) -> Tracer:
        return statistic(clip(whole.cast(DType.INT64), 0, last))

    if method in _ROUNDINGS or (method == "linear" and top == 1 and given.dtype == np.int64):
        found = at(place.apply(_ROUNDINGS.get(method, ew.FLOOR))).cast(dtype)
    else:
        below = place.apply(ew.FLOOR)
        weight = place - below if method == "linear" else where(place > below, place.like(0.5), 0)
        low, high = at(below), at(below + 1)
        rise = (high - low).cast(dtype)
        upward = low.cast(dtype) + rise * weight.cast(dtype)
        found = where(weight < 0.5, upward, high.cast(dtype) - rise * (1 - weight).cast(dtype))
    end = at(last).cast(dtype)
    shape = (*given.shape, *reduced_shape(trace, x.shape, axes, keepdims))
    return TracedTensor(where(end.is_nan(), end, found).transpose([1, 0]).reshape(shape))


def _least_from(rows: Tracer, start: Tracer) -> Tracer:
    """For rows that are partitioned at `start` or just before, what a sort would put there."""
    most = math.inf if rows.dtype.is_float else np.iinfo(rows.dtype.numpy).max
    places = rows.composer.iota(rows.shape[1]).reshape((1, rows.shape[1]))
    return reduce(ew.MINIMUM, where(places >= start, rows, most), [1])


def _by_rows(ndim: int, a: Abstract, q: Abstract, *rest: Abstract, **named: Abstract) -> Any:
    """NumPy takes one row at a time, so the quantiles of each lie together."""
    is_vector = isinstance(q, tuple | list | range) or getattr(q, "ndim", 0) == 1
    return (*range(1, ndim), 0) if is_vector else tuple(range(ndim))


for _name in ("percentile", "quantile"):
    family(_name, _METHODS)(partial(quantile, _name))
    replace(family, order=_by_rows)(f"nan{_name}", _METHODS)(partial(quantile, f"nan{_name}"))


@family("nanmedian")
def nanmedian(
    trace: Trace, a: Abstract, axis: Abstract = None, *, keepdims: Abstract = False
) -> Tracer:
    x, axes, rows, last = _rows(trace, a, axis, True)
    ordered = ordering.sort(rows, 1)
    ordered = ordered if ordered.dtype.is_float else ordered.cast(DType.FLOAT64)
    places = (elementwise(ew.SHIFT_RIGHT, last + n, 1) for n in range(2))
    low, high = (take_along(ordered, place, 1) for place in places)
    middle = where((last % 2).equals(0), low, (low + high) / 2)
    return middle.reshape(reduced_shape(trace, x.shape, axes, keepdims))


def _mirrored(bits: Tracer) -> Tracer:
    """Between the bits of a float64 and an integer that is in the same order, either way."""
    return where(bits < 0, elementwise(ew.XOR, bits, 2**63 - 1), bits)


@differentiable
def _partitioned(
    gives_places: bool, trace: Trace, a: Abstract, kth: Abstract, axis: Abstract = -1
) -> Tracer:
    x = tensor(trace, a)
    x, along = (x.ravel(), 0) if axis is None else (x, axis_of(trace, axis, x.ndim))
    length, is_one = x.shape[along], issubclass(python_type(kth), int | np.integer)
    is_sure = holds(trace, x.size - 1)
    is_plain = x.dtype.kind != "c" and x.dtype != np.uint64 and python_type(kth) is not bool
    if not (is_one and is_plain and (is_sure or trace.assumptions.is_run_time(x.size))):
        raise Untranslated("several positions, this dtype, or an empty array")
    given = trace.integer(index(trace, kth))
    rank = where(given < 0, given + length, given)
    is_inside = ((rank >= 0) & (rank < length)) | trace.integer(x.size).equals(0)
    trace.require(is_inside, *raising(ValueError, "kth(={}) out of bounds ({})"), rank, length)
    rows = shaping.move_axis(x.real, along, x.ndim - 1)
    return shaping.move_axis(_selected(gives_places, trace, rows, rank), x.ndim - 1, along)


def _selected(gives_places: bool, trace: Trace, rows: Tracer, rank: Tracer) -> Tracer:
    """Each row, partitioned at `rank`."""
    length = rows.shape[-1]
    if rows.dtype.is_float:
        keys = _mirrored(
            where(rows.is_nan(), math.nan, rows).cast(DType.FLOAT64).bitcast(DType.INT64)
        )
    else:
        keys = rows.cast(DType.INT64)
    arguments = InputRows(0), length, trace.size(rank), OutputRows(), *[Workspace()] * gives_places
    call, count = (
        CCall(f"plait:{'arg' * gives_places}partition", arguments),
        product(rows.shape[:-1]),
    )
    op = ExternCall((call,), DType.INT64, count, length, 8 * length, 1, 8 * length * gives_places)
    found = extern(trace, op, keys.reshape((count, length))).reshape(rows.shape)
    if not gives_places:
        found = _mirrored(found).bitcast(DType.FLOAT64) if rows.dtype.is_float else found
        found = found.cast(rows.dtype)
    return found


_UNSPECIFIED = "For one `kth`. The order on each side of it may differ, as NumPy allows."
like_operand("partition", _UNSPECIFIED)(partial(_partitioned, False))
in_c_order("argpartition", _UNSPECIFIED)(partial(_partitioned, True))
