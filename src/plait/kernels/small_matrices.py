"""Factorises one small real matrix in registers, with every loop unrolled.

Each routine stores its row of results, with a last element of 0, and gives whether the matrix was
easy: finite, of moderate size, and far from singular. Any other goes to LAPACK afterwards, so
LAPACK decides every error and every NaN.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from math import isqrt
from typing import TypeAlias

from plait.kernels.loops.code import Code, Operand
from plait.kernels.loops.flow import FlowBuilder

_Matrix: TypeAlias = list[list[Operand]]
_Outcome: TypeAlias = tuple[list[Operand], list[Operand]]
"""The results, and the pivots."""

_MIN_PIVOT = 1e-11
"""As a share of the sum of the magnitudes."""
_MAX_MAGNITUDE = 1e30


def write(
    b: FlowBuilder, name: str, inputs: Sequence[Operand], widths: Sequence[int], output: Operand
) -> Operand:
    """The first input is square, and a second has as many rows."""
    n = isqrt(widths[0])
    matrices = [
        [[b.load(b.offset(x, i * (width // n) + j)) for j in range(width // n)] for i in range(n)]
        for x, width in zip(inputs, widths, strict=True)
    ]
    sums = [_sum(b, [b.apply(Code.ABS, x) for row in m for x in row]) for m in matrices]
    results, pivots = _ROUTINES[name](b, *matrices)
    for place, result in enumerate([*results, _like(b, results[0], 0)]):
        b.store(b.offset(output, place), result)
    least = b.multiply(b.apply(Code.MAXIMUM, sums[0], 1 / _MAX_MAGNITUDE), _MIN_PIVOT)
    tests = [*(b.less(least, x) for x in pivots), *(b.less(x, _MAX_MAGNITUDE) for x in sums)]
    return b.all_of(tests)


def _like(b: FlowBuilder, x: Operand, value: float) -> Operand:
    return b.unify(x, value)[1]


def _sum(b: FlowBuilder, terms: Sequence[Operand]) -> Operand:
    half = len(terms) // 2
    return b.add(_sum(b, terms[:half]), _sum(b, terms[half:])) if half else terms[0]


def _less_product(b: FlowBuilder, x: Operand, y: Operand, z: Operand) -> Operand:
    return b.multiply_add(b.apply(Code.NEGATE, y), z, x)


def _eliminate(b: FlowBuilder, rows: _Matrix) -> Operand:
    """Gaussian elimination in place, with partial pivoting. Gives the sign of the permutation."""
    sign = _like(b, rows[0][0], 1)
    for k, top in enumerate(rows):
        for row in rows[k + 1 :]:
            swaps = b.less(b.apply(Code.ABS, top[k]), b.apply(Code.ABS, row[k]))
            sign = b.select(swaps, b.apply(Code.NEGATE, sign), sign)
            for j in range(k, len(top)):
                top[j], row[j] = b.select(swaps, row[j], top[j]), b.select(swaps, top[j], row[j])
        for row in rows[k + 1 :]:
            factor = b.multiply(row[k], b.apply(Code.DIVIDE, 1, top[k]))
            for j in range(k + 1, len(top)):
                row[j] = _less_product(b, row[j], factor, top[j])
    return sign


def _solve(b: FlowBuilder, a: _Matrix, right: _Matrix) -> _Outcome:
    n, rows = len(a), [[*x, *y] for x, y in zip(a, right, strict=True)]
    _eliminate(b, rows)
    for k in reversed(range(n)):
        for j in range(n, len(rows[k])):
            rest = rows[k][j]
            for i in reversed(range(k + 1, n)):
                rest = _less_product(b, rest, rows[k][i], rows[i][j])
            if len(right[0]) == 1:  # exact where the solution is a whole number, as LAPACK's is
                rows[k][j] = b.apply(Code.DIVIDE, rest, rows[k][k])
            else:
                rows[k][j] = b.multiply(rest, b.apply(Code.DIVIDE, 1, rows[k][k]))
    return [x for row in rows for x in row[n:]], _diagonal_magnitudes(b, rows)


def _inverse(b: FlowBuilder, a: _Matrix) -> _Outcome:
    places = range(len(a))
    return _solve(b, a, [[_like(b, a[0][0], i == j) for j in places] for i in places])


def _determinant(b: FlowBuilder, a: _Matrix) -> _Outcome:
    sign = _eliminate(b, a)
    product = reduce(b.multiply, (row[k] for k, row in enumerate(a)), sign)
    return [product], _diagonal_magnitudes(b, a)


def _cholesky(b: FlowBuilder, a: _Matrix) -> _Outcome:
    lower, pivots = [[_like(b, x, 0) for x in row] for row in a], []
    for i, row in enumerate(lower):
        for j in range(i + 1):
            rest = a[i][j]
            for k in range(j):
                rest = _less_product(b, rest, row[k], lower[j][k])
            if i == j:
                pivots.append(rest)
                row[j] = b.apply(Code.SQRT, rest)
            else:
                row[j] = b.multiply(rest, b.apply(Code.DIVIDE, 1, lower[j][j]))
    return [x for row in lower for x in row], pivots


def _diagonal_magnitudes(b: FlowBuilder, rows: _Matrix) -> list[Operand]:
    return [b.apply(Code.ABS, row[k]) for k, row in enumerate(rows)]


_ROUTINES: dict[str, Callable[..., _Outcome]] = {
    "cholesky_lo": _cholesky,
    "det": _determinant,
    "inv": _inverse,
    "solve": _solve,
}
