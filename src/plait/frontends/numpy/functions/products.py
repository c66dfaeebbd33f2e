"""Matmul, `dot`, `einsum` and the other contractions."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from plait.frontends.numpy import complexes, tensors
from plait.frontends.numpy.arrays import Array
from plait.frontends.numpy.conversion import abstract, axes_of, fixed, promoted, tensor
from plait.frontends.numpy.functions.reducing import total
from plait.frontends.numpy.functions.viewing import diagonal, diagonal_view, transpose
from plait.frontends.numpy.result_orders import laid_out, of_einsum
from plait.frontends.numpy.storages import alias_info
from plait.frontends.numpy.table import Family, written
from plait.frontends.numpy.tensors import TracedTensor, Untranslated
from plait.frontends.numpy.ufuncs import apply
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract
from plait.ir.assumptions import ShapeError
from plait.ir.types import DType
from plait.ops.composites import products, shaping
from plait.ops.composites.reductions import reduce_sum
from plait.ops.composites.tracer import Tracer

family = Family("Products")


def bilinear(
    product: Callable[[Tracer, Tracer], Tracer], x: TracedTensor, y: TracedTensor
) -> TracedTensor:
    """Extends a contraction of real tensors to NumPy's dtypes."""
    dtype = np.result_type(x.dtype, y.dtype)
    plane = DType.INT64 if dtype.kind == "b" else tensors.plane_type(dtype)
    (a, *b), (c, *d) = ([part.cast(plane) for part in z.planes] for z in (x, y))
    if b and d:
        return TracedTensor(
            product(a, c) - product(b[0], d[0]), product(a, d[0]) + product(b[0], c)
        )
    imaginary = product(b[0], c) if b else product(a, d[0]) if d else None
    return TracedTensor(product(a, c), imaginary).astype(dtype)


def _matmul(a: Tracer, b: Tracer) -> Tracer:
    """With a vector it is a reduction, which fuses with what makes its operands."""
    if min(a.rank, b.rank) != 1:
        return products.matmul(a, b)
    axis = a.rank - 1 if b.rank == 1 else b.rank - 2
    if not a.assumptions.assume_equal(a.shape[-1], b.shape[max(b.rank - 2, 0)]):
        raise ShapeError(f"cannot multiply the matrices {a} and {b}")
    matrix, vector = (a, b) if b.rank == 1 else (b, a)
    vector = vector.reshape([matrix.shape[axis]]).along(axis, matrix.rank)
    sums = reduce_sum(matrix.widened() * vector.widened(), [axis])
    return sums.reshape(shaping.replaced(matrix.shape, axis)).cast(a.dtype)


@family("matmul")
def matmul(trace: Trace, x1: Abstract, x2: Abstract, out: Abstract = None) -> Any:
    result = bilinear(_matmul, tensor(trace, x1), tensor(trace, x2))
    return result if out is None else written(out, result)


@family("dot .dot")
def dot(trace: Trace, a: Abstract, b: Abstract, out: Abstract = None) -> Any:
    x, y = tensor(trace, a), tensor(trace, b)
    if x.ndim == 0 or y.ndim == 0:
        result = apply(trace, np.multiply, x, y)
    else:
        result = matmul(trace, x, y) if y.ndim <= 2 else tensordot(trace, x, y, (-1, -2)).read()
        if isinstance(out, Array):
            alias_info(trace).orders.require_contiguous(out)
    return result if out is None else written(out, result, "no")


@family("vdot")
def vdot(trace: Trace, a: Abstract, b: Abstract) -> Any:
    return matmul(trace, complexes.conjugate(tensor(trace, a)).ravel(), tensor(trace, b).ravel())


@family("inner")
def inner(trace: Trace, a: Abstract, b: Abstract) -> Any:
    x, y = tensor(trace, a), tensor(trace, b)
    return tensordot(trace, x, y, (-1, -1)).read() if x.ndim and y.ndim else dot(trace, x, y)


@family("outer")
def outer(trace: Trace, a: Abstract, b: Abstract) -> TracedTensor:
    x = tensor(trace, a)
    return apply(trace, np.multiply, x.reshape((x.size, 1)), tensor(trace, b).ravel())


@family("tensordot")
def tensordot(trace: Trace, a: Abstract, b: Abstract, axes: Abstract = 2) -> Array:
    x, y, axes = tensor(trace, a), tensor(trace, b), fixed(trace, axes)
    axes = axes if isinstance(axes, tuple) else (tuple(range(-axes, 0)), tuple(range(axes)))
    left, right = axes_of(trace, axes[0], x.ndim), axes_of(trace, axes[1], y.ndim)
    pairs = dict(zip(right, left, strict=True))
    if not all(trace.assumptions.assume_equal(y.shape[j], x.shape[i]) for j, i in pairs.items()):
        raise ValueError("shape-mismatch for sum")
    labels = range(x.ndim), [pairs.get(n, x.ndim + n) for n in range(y.ndim)]
    output = [label for label in (*labels[0], *labels[1]) if label not in left]
    return Array.holding(_contract(x, labels[0], y, labels[1], output))


def _contract(
    x: TracedTensor, left: Any, y: TracedTensor, right: Any, output: Sequence[Hashable]
) -> TracedTensor:
    return bilinear(lambda a, b: products.einsum([(a, left), (b, right)], output), x, y)


@family("einsum", "The subscripts must be a string.")
def einsum(
    trace: Trace, subscripts: Abstract, *operands: Abstract, optimize: Abstract = False
) -> Abstract:
    if not isinstance(subscripts, str):
        raise Untranslated("lists of subscripts")
    values = promoted(trace, [tensor(trace, x) for x in operands])
    inputs, output = _subscripts(subscripts, [x.ndim for x in values])
    (x, labels), *rest = zip(values, inputs, strict=True)
    if not rest and output and isinstance(operands[0], Array) and {*labels} == {*output}:
        return _relabelled(trace, operands[0], labels, output)
    if not rest:
        wide = x.astype(np.int64) if x.dtype == bool else x
        x = wide.map(lambda part: products.einsum([(part, labels)], output)).astype(x.dtype)
    while rest:
        # The next operand shares as many labels as any, so that no outer product is made early.
        y, others = rest.pop(max(range(len(rest)), key=lambda n: len({*rest[n][1]} & {*labels})))
        later = {*output, *(label for _, more in rest for label in more)}
        kept = [label for label in dict.fromkeys((*labels, *others)) if label in later]
        x, labels = _contract(x, labels, y, others, kept if rest else output), kept
    order = None if optimize else of_einsum(operands, inputs, output)
    return laid_out(abstract(x), lambda ndim: order, operands)


def _relabelled(trace: Trace, x: Array, labels: list[Any], output: Sequence[Any]) -> Array:
    """Where nothing is summed, the result is a view: diagonals, with the axes in a new order."""
    for second, label in enumerate(labels):
        if (first := labels.index(label)) < second:
            if not trace.assumptions.assume_equal(x.shape[first], x.shape[second]):
                raise ValueError(f"the axes that are labelled {label!r} differ in length")
            others = [other for n, other in enumerate(labels) if n not in (first, second)]
            x = diagonal_view(trace, x, 0, first, second)
            return _relabelled(trace, x, [*others, label], output)
    return transpose(trace, x, [labels.index(label) for label in output])


def _subscripts(text: str, ranks: Sequence[int]) -> tuple[list[list[Any]], list[Any]]:
    """Labels for each operand and for the result. An ellipsis becomes negative numbers."""
    given, arrow, wanted = text.replace(" ", "").partition("->")
    terms = given.split(",")
    spans = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=False)]

    def labels(term: str, span: int) -> list[Any]:
        before, dots, after = term.partition("...")
        if span < 0 or (span and not dots) or not (before + after + "a").isalpha():
            raise ValueError(f"the subscripts {text!r} do not fit operands with {list(ranks)} axes")
        return [*before, *range(-span, 0), *after]

    if len(terms) != len(ranks):
        raise ValueError(f"the subscripts {text!r} do not fit {len(ranks)} operand(s)")
    counts = Counter(given.replace("...", "").replace(",", ""))
    wanted = wanted if arrow else "..." + "".join(sorted(x for x in counts if counts[x] == 1))
    output = labels(wanted, max(spans))
    if len(set(output)) < len(output) or not set(wanted.replace("...", "")) <= set(counts):
        raise ValueError(f"the result of {text!r} has a label twice, or one that no operand has")
    return list(map(labels, terms, spans)), output


@family("trace .trace")
def trace_(
    trace: Trace, a: Abstract, offset: Abstract = 0, axis1: Abstract = 0, axis2: Abstract = 1
) -> Any:
    return total(trace, diagonal(trace, a, offset, axis1, axis2), -1)


@family("kron")
def kron(trace: Trace, a: Abstract, b: Abstract) -> TracedTensor:
    x, y = tensor(trace, a), tensor(trace, b)
    ndim = max(x.ndim, y.ndim)
    left, right = ((1,) * (ndim - z.ndim) + z.shape for z in (x, y))
    x = x.reshape(size for n in left for size in (n, 1))
    y = y.reshape(size for n in right for size in (1, n))
    return apply(trace, np.multiply, x, y).reshape(m * n for m, n in zip(left, right, strict=True))


@family("cross", "Compiled for vectors of three elements along the last axis.")
def cross(trace: Trace, a: Abstract, b: Abstract) -> TracedTensor:
    x, y = promoted(trace, [tensor(trace, a), tensor(trace, b)])
    if not all(z.ndim and trace.assumptions.decide_equal(z.shape[-1], 3) for z in (x, y)):
        raise Untranslated("vectors that do not have three elements")
    f = partial(apply, trace)

    def term(i: int, j: int) -> TracedTensor:
        return f(np.multiply, x.narrow(x.ndim - 1, i, 1), y.narrow(y.ndim - 1, j, 1))

    parts = [f(np.subtract, term(i, j), term(j, i)) for i, j in ((1, 2), (2, 0), (0, 1))]
    return tensors.concatenate(parts, parts[0].ndim - 1)
