"""The derivatives of a sparse matmul, by the dense operand and by the stored values."""

from collections.abc import Callable

from plait.frontends.numpy.derivatives.linearising import Linearised, with_rule
from plait.frontends.numpy.derivatives.matrices import Matrix
from plait.frontends.numpy.routines.sparse import Compressed
from plait.frontends.numpy.tensors import TracedTensor
from plait.ir.sizes import product
from plait.ir.types import DType
from plait.ops.composites.indexing import take
from plait.ops.composites.ordering import search_sorted
from plait.ops.composites.reductions import reduce_sum
from plait.ops.composites.tracer import Tracer, minimum, where


def times(run: Callable[..., Tracer], matrix: Compressed, values: Tracer, x: Tracer) -> Tracer:
    (rows, columns), width = matrix.shape, product(x.shape[1:])

    def multiplied(of: Compressed, stored: Matrix, dense: Matrix) -> Matrix:
        operand = dense.tensor.real.reshape((of.shape[1], width))
        return Matrix(
            TracedTensor(run(of, stored.tensor.real, operand).reshape((of.shape[0], width)))
        )

    def rule(a: Matrix, b: Matrix) -> Linearised:
        def forward(da: Matrix, db: Matrix) -> list[Matrix]:
            return [multiplied(matrix, da, b) + multiplied(matrix, a, db)]

        def backward(g: Matrix) -> list[Matrix]:
            sampled = _sampled(matrix, g.tensor.real, b.tensor.real.reshape((columns, width)))
            return [Matrix(TracedTensor(sampled)), multiplied(matrix.transposed(), a, g)]

        return Linearised([multiplied(matrix, a, b)], forward, backward)

    return with_rule(rule, TracedTensor(values), TracedTensor(x))[0].real.reshape((rows, width))


def _sampled(matrix: Compressed, left: Tracer, right: Tracer) -> Tracer:
    """`left @ right.T`, at the places of the stored values."""
    starts, places = (x.real.cast(DType.INT64) for x in (matrix.starts, matrix.places))
    count = starts.shape[0] - 1
    lines = search_sorted(starts, left.composer.iota(places.shape[0]), right=True) - 1
    is_stored, lines = lines < count, minimum(lines, count - 1)
    rows, columns = (lines, places) if matrix.is_by_rows else (places, lines)
    sums = reduce_sum(take(left, rows, 0) * take(right, columns, 0), [1])
    return where(is_stored, sums.reshape(places.shape), 0)
