"""The derivatives of `scipy.linalg`. A solve with given factors is two triangular ones."""

from collections.abc import Callable
from typing import Any

import numpy as np

from plait.frontends.numpy.conversion import fixed, tensor
from plait.frontends.numpy.derivatives import linalg
from plait.frontends.numpy.derivatives.linearising import Linearised, with_rule, without_rules
from plait.frontends.numpy.derivatives.matrices import Matrix
from plait.frontends.numpy.routines import scipy_linalg as routines
from plait.frontends.numpy.tensors import TracedTensor, concatenate
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract
from plait.ir.sizes import Size
from plait.ir.types import DType
from plait.ops.composites import shaping
from plait.ops.composites.indexing import take
from plait.ops.composites.loops import Iteration, LoopOutputs, loop
from plait.ops.composites.ordering import argsort
from plait.ops.composites.tracer import Tracer, clip, where


def _operands(trace: Trace, a: Abstract, b: Abstract) -> tuple[TracedTensor, TracedTensor]:
    """In one inexact dtype."""
    x, y = tensor(trace, a), tensor(trace, b)
    dtype = np.result_type(x.dtype, y.dtype, np.float32)
    return x.astype(dtype), y.astype(dtype)


def _columns(x: Matrix, rows: Size) -> Matrix:
    return Matrix(x.tensor.reshape((rows, *(x.shape[1:] or (1,)))))


def _transposed(x: Matrix, letter: str) -> Matrix:
    return x if letter == "N" else x.T if letter == "T" else x.H


def solve_triangular(
    run: Callable[..., TracedTensor],
    trace: Trace,
    a: Abstract,
    b: Abstract,
    trans: Abstract = 0,
    lower: Abstract = False,
    unit_diagonal: Abstract = False,
    overwrite_b: Abstract = False,
    check_finite: Abstract = True,
) -> TracedTensor:
    letter, is_lower = routines._letter(trace, trans), bool(fixed(trace, lower))
    is_unit = int(bool(fixed(trace, unit_diagonal)))

    def read(x: Matrix) -> Matrix:
        return x.lower(-is_unit) if is_lower else x.upper(is_unit)

    def rule(m: Matrix, right: Matrix) -> Linearised:
        given = m.tensor, right.tensor, letter, is_lower, bool(is_unit), overwrite_b, check_finite
        found, n = Matrix(run(trace, *given)), m.shape[0]
        m, x = Matrix(m.tensor.reshape((n, n))), _columns(found, n)

        def solve(y: Matrix, how: str) -> Matrix:
            return Matrix(
                run(trace, m.tensor, y.tensor, how, is_lower, bool(is_unit), False, False)
            )

        def forward(da: Matrix, db: Matrix) -> list[Matrix]:
            change = _transposed(read(Matrix(da.tensor.reshape((n, n)))), letter) @ x
            return [solve(_columns(db, n) - change, letter)]

        def backward(g: Matrix) -> list[Matrix]:
            g = _columns(g, n)
            if letter == "T":
                of_b = solve(g.conjugate, "N").conjugate
            else:
                of_b = solve(g, "C" if letter == "N" else "N")
            return [read(_transposed(-(of_b @ x.H), letter)), of_b]

        return Linearised([found], forward, backward)

    return with_rule(rule, *_operands(trace, a, b))[0]


def factor(
    run: Callable[..., TracedTensor],
    trace: Trace,
    a: Abstract,
    is_lower: bool,
    check_finite: Abstract,
) -> TracedTensor:
    """A Cholesky factor, whose other triangle is still that of `a`."""
    x = routines._square(trace, a)[0]
    x = x.astype(np.result_type(x.dtype, np.float32))

    def compute(m: Matrix) -> list[Matrix]:
        return [Matrix(run(trace, m.tensor, is_lower, check_finite))]

    found = Matrix(with_rule(lambda m: linalg.cholesky(compute, m, is_lower), x)[0])
    return (
        found.lower() + Matrix(x).upper(1) if is_lower else found.upper() + Matrix(x).lower(-1)
    ).tensor


def cho_solve(
    run: Callable[..., TracedTensor],
    trace: Trace,
    c_and_lower: Abstract,
    b: Abstract,
    overwrite_b: Abstract = False,
    check_finite: Abstract = True,
) -> TracedTensor:
    c, lower = routines._pair(c_and_lower)
    first, second = "NC" if fixed(trace, lower) else "CN"
    half = routines.solve_triangular(trace, c, b, first, lower, False, overwrite_b, check_finite)
    return routines.solve_triangular(trace, c, half, second, lower, check_finite=False)


def _permutation(pivots: Tracer, n: Size) -> Tracer:
    """The rows of a matrix in the order that LAPACK's exchanges leave them."""
    composer, places = pivots.composer, pivots.composer.iota(n)
    others = clip(pivots.cast(DType.INT64), 0, n - 1)

    def exchange(done: Iteration) -> LoopOutputs:
        (rows,), here = done.carried, done.counter
        there = shaping.pick(others, 0, done.position)
        moved = where(places.equals(there), take(rows, here, 0), rows)
        return LoopOutputs([where(places.equals(here), take(rows, there, 0), moved)])

    return loop(composer, pivots.shape[0], [places], exchange)[0][0]


def _rows(x: TracedTensor, order: Tracer) -> TracedTensor:
    return x.map(lambda part: take(part, order, 0))


def lu_factor(run: Callable[..., Any], trace: Trace, a: Abstract, *args: Any, **named: Any) -> Any:
    """Only a square matrix has a rule."""
    with without_rules(trace):
        found, pivots = run(trace, a, *args, **named)
    if not trace.assumptions.are_equal(*found.shape):
        return found, pivots
    n = found.shape[0]
    order = _permutation(pivots, n)

    def rule(m: Matrix) -> Linearised:
        both = Matrix(run(trace, m.tensor, check_finite=False)[0])
        low, high = both.lower(-1) + both.identity, both.upper()
        left, right = linalg.inverse(low), linalg.inverse(high)

        def forward(da: Matrix) -> list[Matrix]:
            inner = left @ Matrix(_rows(da.tensor, order)) @ right
            return [low @ inner.lower(-1) + inner.upper() @ high]

        return Linearised([both], forward)

    return with_rule(rule, tensor(trace, a).astype(found.dtype).reshape((n, n)))[0], pivots


def lu_solve(
    run: Callable[..., TracedTensor],
    trace: Trace,
    lu_and_piv: Abstract,
    b: Abstract,
    trans: Abstract = 0,
    overwrite_b: Abstract = False,
    check_finite: Abstract = True,
) -> TracedTensor:
    with without_rules(trace):  # for its checks
        like = run(trace, lu_and_piv, b, trans, overwrite_b, check_finite)
    (both, pivots), n = lu_and_piv, like.shape[0]
    order, letter = _permutation(tensor(trace, pivots).real, n), routines._letter(trace, trans)
    x = tensor(trace, b).reshape(like.shape)
    x = _rows(x, order) if letter == "N" else x
    for is_lower in (True, False) if letter == "N" else (False, True):
        x = routines.solve_triangular(trace, both, x, letter, is_lower, is_lower, False, False)
    return x if letter == "N" else _rows(x, argsort(order, 0))


def solve_banded(
    run: Callable[..., TracedTensor],
    trace: Trace,
    l_and_u: Abstract,
    ab: Abstract,
    b: Abstract,
    *args: Any,
    **named: Any,
) -> TracedTensor:
    """Row `k` of the bands has, in column `j`, the element that is `k - above` below (j, j)."""

    def rule(bands: Matrix, right: Matrix) -> Linearised:
        found = Matrix(run(trace, l_and_u, bands.tensor, right.tensor, *args, **named))
        (below, above), n = fixed(trace, routines._pair(l_and_u)), bands.shape[1]
        x, offsets = _columns(found, n), range(-above, below + 1)

        def band(of: Matrix, offset: int) -> Matrix:
            return Matrix(of.tensor.narrow(0, offset + above, 1).reshape((n, 1)))

        def forward(da: Matrix, db: Matrix) -> list[Matrix]:
            rest = _columns(db, n)
            for offset in offsets:
                rest = rest - _shifted(band(da, offset) * x, offset)
            return [Matrix(run(trace, l_and_u, bands.tensor, rest.tensor, check_finite=False))]

        def backward(g: Matrix) -> list[Matrix]:
            turned = [_shifted(band(bands, k), k).H.tensor for k in reversed(offsets)]
            given = concatenate(turned, 0), _columns(g, n).tensor
            of_b = Matrix(run(trace, (above, below), *given, check_finite=False))
            rows = [(_shifted(of_b, -k) * x.conjugate).sum(1).T.tensor for k in offsets]
            return [-Matrix(concatenate(rows, 0)), of_b]

        return Linearised([found], forward, backward)

    return with_rule(rule, *_operands(trace, ab, b))[0]


def _shifted(x: Matrix, by: int) -> Matrix:
    """Its rows moved down, with zeros for those that come in."""
    amounts = [(max(by, 0), max(-by, 0)), (0, 0)]
    padded = x.tensor.map(lambda part: shaping.pad(part, amounts, 0))
    return Matrix(padded.narrow(0, max(-by, 0), x.shape[0]))
