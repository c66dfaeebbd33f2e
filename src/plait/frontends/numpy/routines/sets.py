"""Distinct elements, the routines on sets, and sorting by several keys."""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from plait.frontends.numpy import tensors
from plait.frontends.numpy.arrays import Array
from plait.frontends.numpy.conversion import axis_of, fixed, promoted, tensor
from plait.frontends.numpy.functions.searching import isin
from plait.frontends.numpy.table import Family
from plait.frontends.numpy.tensors import TracedTensor, Untranslated
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites import ordering, reductions, shaping
from plait.ops.composites.indexing import take, take_along, true_positions
from plait.ops.composites.scattering import scatter_rows
from plait.ops.composites.tracer import Tracer, maximum

family = Family("Sorting and sets", is_routine=True)

_MAX_KEYS = 16


def _keys(trace: Trace, x: TracedTensor) -> list[Tracer]:
    """Along the first axis."""
    if trace.assumptions.is_run_time(x.shape[0]) or not 0 < trace.fixed(x.shape[0]) <= _MAX_KEYS:
        raise Untranslated("so many keys")
    return [shaping.pick(x.term, 0, n) for n in range(trace.fixed(x.shape[0]))]


def _order(keys: Sequence[Tracer], axis: int) -> Tracer:
    """A stable sort by each key in turn, so that the last decides."""
    order = ordering.argsort(keys[0], axis)
    for key in keys[1:]:
        order = take_along(order, ordering.argsort(take_along(key, order, axis), axis), axis)
    return order


@family("lexsort", "For up to 16 keys.")
def lexsort(trace: Trace, keys: Abstract, axis: Abstract = -1) -> Tracer:
    is_listed = isinstance(keys, tuple | list)
    each = [tensor(trace, x).term for x in keys] if is_listed else _keys(trace, tensor(trace, keys))
    if not (each and each[0].rank):
        raise Untranslated("these keys")
    return _order([x.conform(each[0].shape) for x in each], axis_of(trace, axis, each[0].rank))


def _firsts(keys: Sequence[Tracer], equal_nan: bool) -> Tracer:
    """Whether each of the sorted items differs from the one before."""
    places = keys[0].composer.iota(keys[0].shape[0])
    pairs = ((x, take(x, maximum(places - 1, 0), 0)) for x in keys)
    differ = (~(x.equals(y) | y.is_nan()) if equal_nan else ~x.equals(y) for x, y in pairs)
    return reduce(or_, differ, places.equals(0))


def _distinct(x: Tracer) -> Tracer:
    ordered = ordering.sort(x, 0)
    return take(ordered, true_positions(_firsts([ordered], True)), 0)


@family("unique", "With `axis`, for the rows of a matrix of up to 16 columns.")
def unique(
    trace: Trace,
    ar: Abstract,
    return_index: Abstract = False,
    return_inverse: Abstract = False,
    return_counts: Abstract = False,
    axis: Abstract = None,
    *,
    equal_nan: Abstract = True,
) -> Any:
    x, wanted = tensor(trace, ar), fixed(trace, (return_index, return_inverse, return_counts))
    if axis is not None and (x.ndim != 2 or axis_of(trace, axis, 2) != 0):
        raise Untranslated("this axis")
    items = x.ravel().term if axis is None else x.term
    keys = [items] if axis is None else _keys(trace, x.transpose([1, 0]))
    length, order = items.shape[0], _order(keys[::-1], 0)
    needs_order = axis is not None or wanted[0] or (wanted[1] and not fixed(trace, equal_nan))
    ordered = take(items, order, 0) if needs_order else ordering.sort(items, 0)
    columns = [ordered] if axis is None else [take(key, order, 0) for key in keys]
    is_first = _firsts(columns, axis is None and fixed(trace, equal_nan))
    starts = true_positions(is_first)
    found = [take(ordered, starts, 0)]
    if wanted[0]:
        found.append(take(order, starts, 0))
    if wanted[1] and not needs_order:  # keys sort several times faster without their positions
        found.append(ordering.search_sorted(found[0], x.real))
    elif wanted[1]:
        groups = reductions.scan(ew.ADD, is_first.cast(DType.INT64), 0) - 1
        inverse = scatter_rows(groups.like(0).broadcast([length]), order, groups, None)
        is_column = axis is not None and np.__version__ == "2.0.0"
        found.append(inverse.reshape(x.shape if axis is None else (length, *[1] * is_column)))
    if wanted[2]:
        ends = shaping.narrow(shaping.pad(starts, [(0, 1)], length), 0, 1, starts.shape[0])
        found.append(ends - starts)
    arrays = [Array.holding(TracedTensor(part)) for part in found]
    return tuple(arrays) if arrays[1:] else arrays[0]


def _vectors(
    trace: Trace, values: Sequence[Abstract], are_distinct: Abstract
) -> list[TracedTensor]:
    flat = (tensor(trace, x).ravel().term for x in values)
    return [TracedTensor(x if fixed(trace, are_distinct) else _distinct(x)) for x in flat]


def _joined(trace: Trace, parts: Sequence[TracedTensor]) -> Tracer:
    return tensors.concatenate(promoted(trace, parts), 0).real


def _repeats(ordered: Tracer, step: int) -> Tracer:
    """Whether each element equals the one so many places on."""
    (length,) = ordered.shape
    others = ordered.composer.iota(length) + step
    return (others >= 0) & (others < length) & ordered.equals(take(ordered, others % length, 0))


@family("union1d")
def union1d(trace: Trace, ar1: Abstract, ar2: Abstract) -> Tracer:
    return _distinct(_joined(trace, _vectors(trace, (ar1, ar2), True)))


@family("intersect1d", "With no `return_indices`.")
def intersect1d(
    trace: Trace, ar1: Abstract, ar2: Abstract, assume_unique: Abstract = False
) -> Tracer:
    both = ordering.sort(_joined(trace, _vectors(trace, (ar1, ar2), assume_unique)), 0)
    return take(both, true_positions(_repeats(both, 1)), 0)


@family("setxor1d")
def setxor1d(trace: Trace, ar1: Abstract, ar2: Abstract, assume_unique: Abstract = False) -> Tracer:
    both = ordering.sort(_joined(trace, _vectors(trace, (ar1, ar2), assume_unique)), 0)
    return take(both, true_positions(~(_repeats(both, 1) | _repeats(both, -1))), 0)


@family("setdiff1d")
def setdiff1d(
    trace: Trace, ar1: Abstract, ar2: Abstract, assume_unique: Abstract = False
) -> Tracer:
    (first,) = _vectors(trace, [ar1], assume_unique)
    return take(first.real, true_positions(isin(trace, first, ar2, invert=True).read().real), 0)
