"""Operators that read or write elements by their positions. An index out of range is an error."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from plait.frontends.torch.promotion import result_type
from plait.frontends.torch.registry import (
    AtenCall,
    AtenOperators,
    Scalar,
    at_least_1d,
    axis_of,
    refuse_unless,
)
from plait.ir.assumptions import ShapeError
from plait.ir.sizes import Size, product
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites import indexing, ordering
from plait.ops.composites.broadcasting import broadcast_shapes
from plait.ops.composites.indexing import checked, take, take_along
from plait.ops.composites.reductions import scan
from plait.ops.composites.scattering import scatter_along, scatter_rows
from plait.ops.composites.shaping import narrow, pad, pick, unsqueeze
from plait.ops.composites.tracer import Tracer, elementwise, maximum, where
from plait.ops.reductions import identity

operators = AtenOperators()

Indices = Sequence[Tracer | None]

_COMBINERS = {
    "add": ew.ADD,
    "sum": ew.ADD,
    "mean": ew.ADD,
    "multiply": ew.MULTIPLY,
    "prod": ew.MULTIPLY,
    "amax": ew.MAXIMUM,
    "amin": ew.MINIMUM,
}
_ON_BOOLS = {ew.ADD: ew.MAXIMUM, ew.MULTIPLY: ew.MINIMUM}


def _combiner(name: str, dtype: DType) -> ew.Elementwise:
    op = _COMBINERS[name]
    return _ON_BOOLS.get(op, op) if dtype is DType.BOOL else op


def _unwrapped(indices: Tracer, size: Size) -> Tracer:
    """For an operator to which a negative index is out of range, and not counted from the end."""
    indices = indices.cast(DType.INT64)
    return where(indices < 0, -size - 1, indices)


@operators.add("embedding")
def _embedding(call: AtenCall, table: Tracer, indices: Tracer, *_: Any) -> Tracer:
    return take(table, _unwrapped(indices, table.shape[0]), 0)


@operators.add("index_select")
def _index_select(call: AtenCall, x: Tracer, dim: int, indices: Tracer) -> Tracer:
    x, axis = at_least_1d(x), axis_of(x, dim)
    return take(x, _unwrapped(at_least_1d(indices), x.shape[axis]), axis)


@operators.add("gather")
def _gather(call: AtenCall, x: Tracer, dim: int, indices: Tracer, sparse_grad: bool) -> Tracer:
    x, axis = at_least_1d(x), axis_of(x, dim)
    return take_along(x, _unwrapped(at_least_1d(indices), x.shape[axis]), axis)


def _by_axis(x: Tracer, indices: Indices) -> dict[int, Tracer]:
    """The integer indices of each indexed axis. A mask gives those of its true elements."""
    found: dict[int, Tracer] = {}
    axis = 0
    for index in indices:
        if index is None:
            axis += 1
        elif index.dtype in (DType.BOOL, DType.UINT8):
            refuse_unless(index.rank > 0, "a mask of rank 0")
            points = indexing.nonzero(index.conform(x.shape[axis : axis + index.rank]))
            found |= {axis + n: pick(points, 0, n) for n in range(index.rank)}
            axis += index.rank
        else:
            found[axis] = index
            axis += 1
    refuse_unless(bool(found), "indexing with no index")
    return found


class _Rows:
    """Advanced indexing, as a choice of rows once the indexed axes have been merged in front."""

    def __init__(self, x: Tracer, indices: dict[int, Tracer]) -> None:
        axes = list(indices)
        self.order = [*axes, *(axis for axis in range(x.rank) if axis not in indices)]
        self.moved = x.transpose(self.order)
        rest = self.moved.shape[len(axes) :]
        self.table = self.moved.reshape((product(self.moved.shape[: len(axes)]), *rest))
        self.rows = checked(indices[axes[0]], x.shape[axes[0]])
        for axis in axes[1:]:
            self.rows = self.rows * x.shape[axis] + checked(indices[axis], x.shape[axis])
        # Neighbouring indices leave their axes in place, and others put them first.
        before, depth = axes[0] * (axes[-1] - axes[0] < len(axes)), self.rows.rank
        places = list(range(depth + len(rest)))
        self.shown = [*places[depth : depth + before], *places[:depth], *places[depth + before :]]
        self.shape = [(*self.rows.shape, *rest)[axis] for axis in self.shown]

    def read(self) -> Tracer:
        return take(self.table, self.rows, 0).transpose(self.shown)

    def written(self, values: Tracer, combiner: ew.Elementwise | None) -> Tracer:
        values = _fitted(values, self.shape).transpose(_inverse(self.shown))
        table = scatter_rows(self.table, self.rows, values, combiner)
        return table.reshape(self.moved.shape).transpose(_inverse(self.order))


def _inverse(permutation: Sequence[int]) -> list[int]:
    return sorted(range(len(permutation)), key=permutation.__getitem__)


def _fitted(values: Tracer, shape: Sequence[Size]) -> Tracer:
    """Leading axes of length 1 may go."""
    return values.reshape(values.shape[max(values.rank - len(shape), 0) :]).broadcast(shape)


@operators.add("index.Tensor _unsafe_index.Tensor")
def _index(call: AtenCall, x: Tracer, indices: Indices) -> Tracer:
    by_axis = _by_axis(x, indices)
    if len(by_axis) == 1:
        ((axis, index),) = by_axis.items()
        return take(x, index, axis)
    if vectors := _as_grid(by_axis):  # as when an image is resized
        for axis, vector in vectors.items():
            x = take(x, vector, axis)
        return x
    return _Rows(x, by_axis).read()


def _as_grid(indices: dict[int, Tracer]) -> dict[int, Tracer] | None:
    """A vector for each axis, if the axes are neighbours and the indices are as `np.ix_` makes."""
    first, rank = min(indices), len(indices)
    if max(indices) - first >= rank or max(index.rank for index in indices.values()) != rank:
        return None
    vectors = {}
    for axis, index in indices.items():
        shape = (1,) * (rank - index.rank) + index.shape
        if any(size != 1 for n, size in enumerate(shape) if n != axis - first):
            return None
        vectors[axis] = index.reshape([shape[axis - first]])
    return vectors


@operators.add("index_put _unsafe_index_put")
def _index_put(
    call: AtenCall, x: Tracer, indices: Indices, values: Tracer, accumulate: bool
) -> Tracer:
    values, combiner = values.cast(x.dtype), _combiner("add", x.dtype) if accumulate else None
    given = [(axis, index) for axis, index in enumerate(indices) if index]
    if len(given) == 1 and given[0][1].dtype is DType.BOOL and product(values.shape) == 1:
        (axis, mask), value = given[0], values.reshape(())
        mask = mask.conform(x.shape[axis : axis + mask.rank]).along(axis, x.rank)
        return where(mask, elementwise(combiner, x, value) if combiner else value, x)
    return _Rows(x, _by_axis(x, indices)).written(values, combiner)


@operators.add("index_add index_copy")
def _index_add(
    call: AtenCall,
    x: Tracer,
    dim: int,
    indices: Tracer,
    source: Tracer,
    alpha: Scalar | None = None,
) -> Tracer:
    x, axis, source = at_least_1d(x), axis_of(x, dim), at_least_1d(source)
    if alpha not in (None, 1):
        source = elementwise(_combiner("prod", x.dtype), source, call.term(alpha, x.dtype))
    rows = _Rows(x, {axis: _unwrapped(at_least_1d(indices), x.shape[axis])})
    return rows.written(source, None if alpha is None else _combiner("add", x.dtype))


def _scattered(
    x: Tracer, dim: int, indices: Tracer, source: Tracer, combiner: ew.Elementwise | None
) -> Tracer:
    x, axis, indices = at_least_1d(x), axis_of(x, dim), at_least_1d(indices)
    if product(indices.shape) == 0:
        return x
    for n in range(source.rank):
        if not x.assumptions.assume(source.shape[n] - indices.shape[n]):
            raise ShapeError(f"{source} is too small for the indices {indices}")
        source = narrow(source, n, 0, indices.shape[n])
    return scatter_along(x, _unwrapped(indices, x.shape[axis]), source, axis, combiner)


@operators.add("scatter.src scatter.value scatter.reduce scatter.value_reduce")
def _scatter(
    call: AtenCall, x: Tracer, dim: int, indices: Tracer, source: Scalar, reduce: str | None = None
) -> Tracer:
    combiner = _combiner(reduce, x.dtype) if reduce else None
    return _scattered(x, dim, indices, call.term(source, x.dtype), combiner)


operators["scatter_add"] = partial(_scatter, reduce="add")


@operators.add("scatter_reduce.two")
def _scatter_reduce(
    call: AtenCall,
    x: Tracer,
    dim: int,
    indices: Tracer,
    source: Tracer,
    reduce: str,
    include_self: bool,
) -> Tracer:
    combiner = _combiner(reduce, x.dtype)
    if not include_self:
        x = _scattered(x, dim, indices, x.like(identity(combiner, x.dtype)), None)
    result = _scattered(x, dim, indices, source, combiner)
    if reduce != "mean":
        return result
    refuse_unless(x.dtype is not DType.BOOL, "a mean of bools")
    counts = _scattered(x.like(include_self).broadcast(x.shape), dim, indices, x.like(1), ew.ADD)
    return elementwise(
        ew.DIVIDE if x.dtype.is_float else ew.FLOOR_DIVIDE, result, maximum(counts, 1)
    )


@operators.add("nonzero")
def _nonzero(call: AtenCall, x: Tracer) -> Tracer:
    return indexing.nonzero(x).transpose([1, 0])


@operators.add("masked_select")
def _masked_select(call: AtenCall, x: Tracer, mask: Tracer) -> Tracer:
    shape = broadcast_shapes(x.assumptions, x.shape, mask.shape)
    x, mask = (y.broadcast(shape).reshape([product(shape)]) for y in (x, mask))
    return take(x, indexing.true_positions(mask), 0)


@operators.add("masked_scatter")
def _masked_scatter(call: AtenCall, x: Tracer, mask: Tracer, source: Tracer) -> Tracer:
    shape = broadcast_shapes(x.assumptions, x.shape, mask.shape)
    flat = mask.broadcast(shape).reshape([product(shape)])
    places = where(flat, scan(ew.ADD, flat.cast(DType.INT64), 0), 0)  # 0 is the added element
    table = pad(source.reshape([product(source.shape)]), [(1, 0)], 0)
    return where(mask, take(table, places, 0).reshape(shape), x)


@operators.add("searchsorted.Tensor searchsorted.Scalar")
def _search_sorted(
    call: AtenCall,
    ordered: Tracer,
    x: Scalar,
    _: bool,
    right: bool,
    side: str | None,
    sorter: Tracer | None,
) -> Tracer:
    dtype, right = result_type(ordered, x), right or side == "right"
    if sorter:
        ordered = take_along(ordered, sorter, ordered.rank - 1)
    ordered, x = ordered.cast(dtype), call.term(x, dtype)
    refuse_unless(ordered.rank == 1 and dtype is not DType.BOOL, "a search in several rows")
    return ordering.search_sorted(ordered, x, right)


@operators.add("bucketize.Tensor bucketize.Scalar")
def _bucketize(
    call: AtenCall, x: Scalar, boundaries: Tracer, out_int32: bool, right: bool
) -> Tracer:
    return _search_sorted(call, boundaries, x, out_int32, right, None, None)


@operators.add("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    call: AtenCall,
    table: Tracer,
    indices: Tracer,
    offsets: Tracer,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    weights: Tracer | None,
    include_last_offset: bool,
    padding: int,
) -> list[Tracer]:
    """Only the first result. The others serve the backward pass, which PyTorch then runs."""
    indices, offsets = indices.cast(DType.INT64), offsets.cast(DType.INT64)
    count = offsets.shape[0] - include_last_offset
    if include_last_offset:  # PyTorch's kernels disagree on what lies beyond it
        last = narrow(offsets, 0, count, 1).reshape(())
        call.fail_if(last < indices.shape[0], "the last offset must be the number of indices")
    bags = ordering.search_sorted(offsets, table.composer.iota(indices.shape[0]), True) - 1
    bags = where(indices.equals(padding) | (bags < 0), count, bags)  # a bag that is dropped
    rows = take(table, _unwrapped(indices, table.shape[0]), 0).widened()
    rows = rows * unsqueeze(weights.widened(), [1]) if weights else rows
    start = rows.like(-float("inf") if mode == 2 else 0).broadcast((count + 1, table.shape[1]))
    totals = scatter_rows(start, bags, rows, ew.MAXIMUM if mode == 2 else ew.ADD)
    if mode:
        zeros = rows.like(0).broadcast((count + 1, 1))
        sizes = scatter_rows(zeros, bags, rows.like(1), ew.ADD)
        totals = where(sizes > 0, totals if mode == 2 else totals / sizes, 0)
    return [narrow(totals, 0, 0, count)]
