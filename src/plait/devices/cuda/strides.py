"""Folds a chain of views into an offset and strides, where it can, so that no copy is needed.

transpose(x[m, k])    is    x in column-major order, with a leading dimension of k
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from plait.ir.graph import Value
from plait.ir.indexing import flatten
from plait.ir.sizes import (
    Size,
    as_atom,
    at_most,
    index_symbol,
    is_nonnegative,
    product,
    split_by,
    symbols_of,
)
from plait.ir.types import Shape
from plait.ops.libraries import Matrices
from plait.ops.views import Broadcast, Reshape, Slice, Transpose


class Strided(NamedTuple):
    """A value as a strided view of `source`. An axis of length 1 has the stride 0."""

    source: Value
    offset: Size
    strides: tuple[Size, ...]


def ways_to_read(value: Value) -> Iterator[Strided]:
    """Through fewer and fewer of the views that make `value`. The last way reads it as it is."""
    positions = tuple(
        0 if size == 1 else index_symbol(f"strided {axis}", size)
        for axis, size in enumerate(value.shape)
    )
    chain = [(value, positions)]
    while value.node and isinstance(op := value.op, Reshape | Broadcast | Transpose | Slice):
        (value,) = value.node.inputs
        chain.append((value, op.source_index(chain[-1][1], value.shape)))
    for source, index in reversed(chain):
        if (linear := _as_linear(flatten(index, source.shape), positions)) is not None:
            yield Strided(source, *linear)


def as_matrices(strided: Strided, shape: Shape, batch_axes: int) -> Matrices | None:
    """The last axis has the columns, and all between it and the first `batch_axes` the rows."""
    strides, rows, columns = strided.strides, product(shape[batch_axes:-1]), shape[-1]
    stride = _merged(strides[:batch_axes], shape[:batch_axes])
    down, across = _merged(strides[batch_axes:-1], shape[batch_axes:-1]), strides[-1]
    if stride is None or down is None:
        return None
    # A tensor's sizes are never negative, though the range of one that data gives may not say so.
    if stride != rows * columns and not is_nonnegative(stride):
        return None
    for is_transposed, (lines, length, apart, step) in enumerate(
        [(rows, columns, down, across), (columns, rows, across, down)]
    ):
        line_stride = length if lines == 1 else apart
        if (step == 1 or length == 1) and at_most(length, line_stride):
            return Matrices(strided.offset, stride, line_stride, bool(is_transposed))
    return None


def _as_linear(offset: Size, positions: Sequence[Size]) -> tuple[Size, tuple[Size, ...]] | None:
    strides: list[Size] = []
    for position in positions:
        atom = as_atom(position)
        if (parts := split_by(offset, atom) if atom else (0, offset)) is None:
            return None
        stride, offset = parts
        strides.append(stride)
    varying = {symbol for position in positions for symbol in symbols_of(position)}
    is_linear = all(varying.isdisjoint(symbols_of(size)) for size in (offset, *strides))
    return (offset, tuple(strides)) if is_linear else None


def _merged(strides: Sequence[Size], shape: Shape) -> Size | None:
    """The stride of the one axis that these axes make together, if they do."""
    axes = [(stride, size) for stride, size in zip(strides, shape, strict=True) if size != 1]
    if any(outer != inner * size for (outer, _), (inner, size) in pairwise(axes)):
        return None
    return axes[-1][0] if axes else 0
