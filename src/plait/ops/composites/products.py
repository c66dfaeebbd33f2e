"""Matmul with broadcasting, and einsum."""

import math
from collections.abc import Hashable, Sequence
from itertools import combinations
from typing import TypeAlias

from plait.ir.assumptions import ShapeError
from plait.ir.sizes import nominal, product
from plait.ops.composites.broadcasting import broadcast_shapes, common_size
from plait.ops.composites.reductions import reduce_sum
from plait.ops.composites.shaping import narrow
from plait.ops.composites.tracer import Tracer
from plait.ops.contractions import MatMul

Labels: TypeAlias = Sequence[Hashable]


def matmul(a: Tracer, b: Tracer) -> Tracer:
    """NumPy's `matmul`."""
    depth = None
    if a.rank and b.rank:
        depth = common_size(a.assumptions, a.shape[-1], b.shape[max(b.rank - 2, 0)])
    if depth is None:
        raise ShapeError(f"cannot multiply the matrices {a} and {b}")
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.rank > 1 else ()
    batch = broadcast_shapes(a.assumptions, a.shape[:-2], b.shape[:-2])
    left, right = (product(rows), depth), (depth, product(columns))
    a = a.reshape(a.shape[:-2] + left).broadcast(batch + left)
    if all(size == 1 for size in b.shape[:-2]):
        b = b.reshape(right)
    else:
        b = b.reshape(b.shape[:-2] + right).broadcast(batch + right)
    return a.apply(MatMul(), b).reshape(batch + rows + columns)


def einsum(operands: Sequence[tuple[Tracer, Labels]], output: Labels) -> Tracer:
    """Einstein summation. Each operand comes with a label for each axis.

    The order is greedy: each step contracts the pair with the smallest result, the leftmost if
    tied.
    """
    pending = [_take_diagonals(*operand) for operand in operands]
    lengths = {
        label: max(
            nominal(x.shape[labels.index(label)]) for x, labels in pending if label in labels
        )
        for label in {label for _, labels in pending for label in labels}
    }

    def needed_after(pair: tuple[int, int]) -> set[Hashable]:
        others = (labels for n, (_, labels) in enumerate(pending) if n not in pair)
        return set(output).union(*others)

    def elements(pair: tuple[int, int]) -> int:
        kept = needed_after(pair) & {label for n in pair for label in pending[n][1]}
        return math.prod(lengths[label] for label in kept)

    while len(pending) > 1:
        first, second = pair = min(combinations(range(len(pending)), 2), key=elements)
        later, (a, left), (b, right) = needed_after(pair), pending[first], pending.pop(second)
        pending[first] = _multiply(
            *_sum_others(a, left, {*later, *right}), *_sum_others(b, right, {*later, *left}), later
        )
    ((x, labels),) = pending
    return _arrange(*_sum_others(x, labels, set(output)), output)


def _arrange(x: Tracer, labels: Labels, order: Labels) -> Tracer:
    return x.transpose(map(labels.index, order))


def _take_diagonals(x: Tracer, labels: Labels) -> tuple[Tracer, Labels]:
    while twice := [label for label in labels if labels.count(label) > 1]:
        pair = [axis for axis, label in enumerate(labels) if label == twice[0]][:2]
        others = [axis for axis in range(x.rank) if axis not in pair]
        x = x.transpose([*others, *pair])
        *outer, size, _ = x.shape
        flat = x.conform((*outer, size, size)).reshape((*outer, size * size))
        length = x.assumptions.fix(size)  # it is the step of the slice
        x = narrow(flat, len(outer), 0, length, length + 1)
        labels = [*(labels[axis] for axis in others), twice[0]]
    return x, labels


def _sum_others(x: Tracer, labels: Labels, kept: set[Hashable]) -> tuple[Tracer, Labels]:
    axes = [axis for axis, label in enumerate(labels) if label in kept]
    summed = reduce_sum(x, set(range(x.rank)).difference(axes))
    return summed.reshape(x.shape[axis] for axis in axes), [labels[axis] for axis in axes]


def _multiply(
    a: Tracer, left: Labels, b: Tracer, right: Labels, kept: set[Hashable]
) -> tuple[Tracer, Labels]:
    batch = [label for label in left if label in right and label in kept]
    summed = [label for label in left if label in right and label not in kept]
    rows = [label for label in left if label not in right]
    columns = [label for label in right if label not in left]
    a, b = _arrange(a, left, batch + rows + summed), _arrange(b, right, batch + summed + columns)
    start, middle, end = len(batch), len(batch + rows), len(batch + summed)
    row_shape, column_shape = a.shape[start:middle], b.shape[end:]
    depth = broadcast_shapes(a.assumptions, a.shape[middle:], b.shape[start:end])
    a = a.broadcast(a.shape[:middle] + depth)
    b = b.broadcast(b.shape[:start] + depth + column_shape)
    result = matmul(
        a.reshape((*a.shape[:start], product(row_shape), product(depth))),
        b.reshape((*b.shape[:start], product(depth), product(column_shape))),
    )
    return result.reshape(result.shape[:start] + row_shape + column_shape), batch + rows + columns
