"""The derivatives of `np.linalg`, for stacks of real and complex matrices.

A forward rule multiplies by an explicit inverse where it could solve, because the columns of a
Jacobian then share one factorisation and one matmul. What a rule computes besides the result cannot
raise: where there is no derivative, it is NaN.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from plait.frontends.numpy.conversion import abstract, tensor
from plait.frontends.numpy.derivatives.linearising import Linearised, with_rule, without_rules
from plait.frontends.numpy.derivatives.matrices import Matrix
from plait.frontends.numpy.reals import anywhere
from plait.frontends.numpy.routines import linalg
from plait.frontends.numpy.routines.calling import Core, InnerLoop
from plait.frontends.numpy.tensors import TracedTensor, concatenate
from plait.frontends.numpy.ufuncs import apply
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract
from plait.ir.sizes import Size, ceil_divide, minimum, product
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.assembling import Pad
from plait.ops.composites.branches import branch
from plait.ops.composites.broadcasting import broadcast_shapes
from plait.ops.composites.reductions import reduce, scan
from plait.ops.composites.tracer import Tracer, where
from plait.ops.updates import DynamicSlice

_Compute: TypeAlias = Callable[..., list[Matrix]]

_MAX_BLOCK = 64
_MAX_CONDITION = 1e4
_NEGLIGIBLE = 1e-10  # a singular value that is mere rounding, as a share of the largest


def solved(
    run: Callable[..., list[TracedTensor]],
    loop: InnerLoop,
    operands: Sequence[TracedTensor],
    failure: str = "",
) -> list[TracedTensor]:
    """Any of NumPy's gufuncs. Results that its rule leaves out have no derivative."""
    trace, pairs = operands[0].trace, list(zip(operands, loop.inputs, strict=True))
    stacks = (x.shape[: x.ndim - len(core.shape)] for x, core in pairs)
    stack = broadcast_shapes(trace.assumptions, *stacks)
    given = [x.astype(core.dtype).broadcast((*stack, *core.shape)) for x, core in pairs]

    def compute(*matrices: Matrix) -> list[Matrix]:
        return list(map(Matrix, run(loop, [x.tensor for x in matrices], failure)))

    rule, places = _rule_for(loop, given[0])
    found = dict(zip(places, with_rule(partial(rule, compute), *given), strict=True))
    if loop.name.startswith("eigh_"):
        found[1] = _eigenvectors(found[0], found[1], is_lower=loop.name == "eigh_lo")
    elif rule is _svd:
        found[0], found[2] = _singular_vectors(list(found.values()), given[0])
    with without_rules(trace):
        others = run(loop, given, "") if len(found) < len(loop.outputs) else []
    return [found.get(n) or others[n] for n in range(len(loop.outputs))]


def _rule_for(loop: InnerLoop, a: TracedTensor) -> tuple[Callable[..., Linearised], Sequence[int]]:
    """The rule, and the positions of the results that it gives."""
    name, _, kind = loop.name.partition("_")
    places: Sequence[int] = range(len(loop.outputs))
    if name == "svd":
        is_reduced = kind.endswith("s") or a.trace.assumptions.are_equal(*a.shape[-2:])
        if len(places) == 3 and is_reduced and not a.imaginary:
            return _svd, places
        return _singular_values, [len(places) // 2]
    if name in ("eig", "eigvals"):
        return _eigenvalues, [0]
    if name == "lstsq":
        return _least_squares, [0, 1, 3]
    if name in ("cholesky", "eigh", "eigvalsh"):
        rules = {"cholesky": cholesky, "eigh": _eigh, "eigvalsh": _eigvalsh}
        return partial(rules[name], is_lower=kind == "lo"), places
    if name == "solve":
        return _solve, places
    return {"inv": _inv, "det": _det, "slogdet": _slogdet}[name], places


def _quietly(
    name: str, operands: Sequence[Matrix], *shapes: Any, sizes: Any = None
) -> list[Matrix]:
    """Calls a gufunc, which gives NaN where it fails. `shapes` are of results: dtype and shape."""
    inputs = [Core(_wide(operands[0]), x.shape[-2:]) for x in operands]
    loop = linalg._loop(name, inputs, [Core(*x) for x in shapes], *sizes or inputs[0].shape[:1])
    return list(map(Matrix, linalg._solved(loop, [x.tensor for x in operands])))


def _wide(a: Matrix) -> np.dtype[Any]:
    return np.dtype(complex if a.is_complex else float)


def inverse(a: Matrix) -> Matrix:
    return _quietly("inv", [a], (_wide(a), a.shape[-2:]))[0]


def _solution(a: Matrix, b: Matrix) -> Matrix:
    return _quietly("solve", [a, b], (_wide(a), b.shape[-2:]), sizes=b.shape[-2:])[0]


def _decomposition(a: Matrix) -> list[Matrix]:
    (m, n), wide = a.shape[-2:], _wide(a)
    shapes = (wide, (m, k := minimum(m, n))), (np.dtype(float), (k,)), (wide, (k, n))
    return _quietly("svd_s", [a], *shapes, sizes=(m, n, k))


def lower_inverse(a: Matrix) -> Matrix:
    """That of a lower triangle, mostly by matmuls: each round joins pairs of diagonal blocks.

    LAPACK's triangular solves are slower, and its threads would compete with Plait's.
    """
    *stack, n, _ = a.shape
    assumptions, count = a.tensor.trace.assumptions, 1
    while not assumptions.is_run_time(n) and assumptions.decide(n - count * _MAX_BLOCK - 1):
        count *= 2
    if count == 1:
        return inverse(a)
    size, outer = ceil_divide(n, count), product(stack)
    pad = Pad(((0, 0), *[(0, count * size - n)] * 2))
    padded = Matrix(a.tensor.reshape((outer, n, n)).map(lambda x: x.apply(pad, x.like(0))))
    padded += padded.identity.only(a.tensor.trace.iota(count * size) >= n)
    side = count * size

    def blocks(number: int, length: Size, below: Size) -> Matrix:
        """Square ones, evenly along the diagonal, and so many rows below it."""
        step = (length + below) * (side + 1)
        window = DynamicSlice((outer, number, length, length), (side * side, step, side, 1))
        offset = a.tensor.trace.integer(below * side)
        return Matrix(padded.tensor.map(lambda x: x.apply(window, offset)))

    found = inverse(blocks(count, size, 0))
    while (count := count // 2) > 0:
        pairs = found.tensor.reshape((outer, count, 2 * size, size))
        first, second = (Matrix(pairs.narrow(2, start, size)) for start in (0, size))
        corner = -(second @ blocks(count, size, size) @ first)
        rows = [first.tensor, first.zeros.tensor], [corner.tensor, second.tensor]
        found, size = Matrix(concatenate([concatenate(row, 3) for row in rows], 2)), 2 * size
    return Matrix(found.first(n, 2).first(n, 3).tensor.reshape(a.shape))


def _solve(compute: _Compute, a: Matrix, b: Matrix) -> Linearised:
    (x,) = compute(a, b)

    def backward(g: Matrix) -> list[Matrix]:
        of_b = _solution(a.H, g)
        return [-(of_b @ x.H), of_b]

    return Linearised([x], lambda da, db: [inverse(a) @ (db - da @ x)], backward)


def _inv(compute: _Compute, a: Matrix) -> Linearised:
    (y,) = compute(a)
    return Linearised([y], lambda da: [-(y @ da @ y)])


def _det(compute: _Compute, a: Matrix) -> Linearised:
    (y,), trace = compute(a), a.tensor.trace
    if not trace.open_gradients:
        adjugate = _adjugate(a, y)
    else:  # the slope of an inverse times a determinant is lost to rounding near a singular matrix
        with without_rules(trace):
            is_regular = _largest(a) * _largest(inverse(a)) < _MAX_CONDITION
        regular = a.only(is_regular) + a.identity.only(~is_regular)
        distinct = a.identity * Matrix(TracedTensor(trace.iota(a.shape[-1]) + 1))
        singular = a.only(~is_regular) + distinct.only(is_regular)
        by_svd = Matrix(with_rule(_adjugate_by_svd, singular.tensor)[0])
        adjugate = (inverse(regular) * _determinant(regular)).only(is_regular)
        adjugate += by_svd.only(~is_regular)
    return Linearised([y], lambda da: [(adjugate.T * da).sum(-2, -1)])


def _largest(a: Matrix) -> Tracer:
    sizes = apply(a.tensor.trace, np.absolute, a.tensor).real
    return reduce(ew.MAXIMUM, sizes, sizes.axes((-2, -1)))


def _determinant(a: Matrix) -> Matrix:
    """With two axes of length 1."""
    return Matrix(_quietly("det", [a], (_wide(a), ()))[0].tensor.reshape((*a.shape[:-2], 1, 1)))


def _adjugate(a: Matrix, determinant: Matrix) -> Matrix:
    """A singular matrix takes an SVD, which runs only if there is one."""
    is_regular = determinant.tensor.astype(bool).real.reshape((*a.shape[:-2], 1, 1))
    usual = (inverse(a) * _determinant(a)).tensor

    def mended() -> list[Tracer]:
        (by_svd,) = _adjugate_by_svd(a.only(~is_regular)).results
        found = Matrix(usual).only(is_regular) + by_svd.only(~is_regular)
        return list(found.tensor.astype(usual.dtype).reshape(usual.shape).planes)

    return Matrix(TracedTensor(*branch(anywhere(~is_regular), [lambda: usual.planes, mended])))


def _adjugate_by_svd(a: Matrix) -> Linearised:
    """That of a diagonal matrix, and its slopes, are products that divide by nothing."""
    u, s, vh = _decomposition(a)
    phase = _determinant(u) * _determinant(vh)
    rest = ((s.row + a.identity.zeros).off_diagonal + a.identity).tensor.real
    before, after = (
        scan(ew.MULTIPLY, rest, rest.rank - 1, exclusive=True, reverse=r) for r in (False, True)
    )
    products = Matrix(TracedTensor(before * after))  # at [i, j], of all but values i and j
    pairs = products.off_diagonal

    def forward(da: Matrix) -> list[Matrix]:
        e = u.H @ da @ vh.H
        return [
            phase * (vh.H @ (a.identity * (pairs * e.diagonal.sum(-2)).sum(-1) - pairs * e) @ u.H)
        ]

    return Linearised([phase * (vh.H @ products.diagonal @ u.H)], forward)


def _slogdet(compute: _Compute, a: Matrix) -> Linearised:
    (sign, logarithm), turned = compute(a), inverse(a).T

    def forward(da: Matrix) -> list[Matrix]:
        change = Matrix((turned * da).sum(-2, -1).tensor.reshape(sign.shape))
        return [(change - change.real) * sign if a.is_complex else sign.zeros, change.real]

    return Linearised([sign, logarithm], forward)


def _hermitian(da: Matrix, is_lower: bool) -> Matrix:
    """The matrix that one triangle stands for. The other is never read, and has no derivative."""
    part = da.lower(-1) if is_lower else da.upper(1)
    return part + part.H + da.diagonal.real


def _halved(x: Matrix) -> Matrix:
    """The lower triangle, with half of the diagonal."""
    return x.lower(-1) + x.diagonal * 0.5


def cholesky(compute: _Compute, a: Matrix, is_lower: bool) -> Linearised:
    (factor,) = compute(a)

    def turned(x: Matrix) -> Matrix:
        return x if is_lower else x.H

    low = turned(factor).lower()
    back = lower_inverse(low)

    def forward(da: Matrix) -> list[Matrix]:
        return [turned((low @ _halved(back @ _hermitian(da, is_lower) @ back.H)).lower())]

    return Linearised([factor], forward)


def _eigvalsh(compute: _Compute, a: Matrix, is_lower: bool) -> Linearised:
    n = a.shape[-1]
    shapes = (np.dtype(float), (n,)), (_wide(a), (n, n))
    _, v = _quietly("eigh_lo" if is_lower else "eigh_up", [a], *shapes)
    return Linearised(
        compute(a), lambda da: [(v.conjugate * (_hermitian(da, is_lower) @ v)).sum(-2)]
    )


def _is_nonzero(x: Matrix) -> Tracer:
    return x.tensor.astype(bool).real


def _over(x: Matrix) -> Matrix:
    """The reciprocal, or 0. A vector that needs that of 0 is marked by `_without_slope`."""
    is_nonzero = _is_nonzero(x)
    return (x + Matrix(TracedTensor(~is_nonzero))).reciprocal.only(is_nonzero)


def _is_repeated(row: Matrix) -> Tracer:
    gaps = row - row.T
    equal = ~_is_nonzero(gaps + gaps.identity)
    return reduce(ew.MAXIMUM, equal, equal.axes((-2,)))


def _without_slope(x: Matrix, mask: Tracer) -> TracedTensor:
    """The same values, whose derivative is NaN in the mask.

    It stands outside the rule, so that vectors which the program leaves out spoil nothing.
    """
    return x.tensor.map(lambda y: where(mask, y - where(mask, y - y, 1).apply(ew.SQRT), y))


def _real_row(v: Matrix, is_lower: bool) -> Matrix:
    """LAPACK chooses the phases of complex eigenvectors that make this row real."""
    return Matrix(v.tensor.narrow(v.tensor.ndim - 2, 0 if is_lower else v.shape[-1] - 1, 1))


def _eigenvectors(w: TracedTensor, vectors: TracedTensor, is_lower: bool) -> TracedTensor:
    v, is_free = Matrix(vectors), _is_repeated(Matrix(w).row)
    if v.is_complex:
        is_free |= ~_is_nonzero(_real_row(v, is_lower))
    return _without_slope(v, is_free)


def _singular_vectors(results: Sequence[TracedTensor], a: TracedTensor) -> list[TracedTensor]:
    (u, s, vt), (m, n) = _reduced(list(map(Matrix, results)), Matrix(a)), a.shape[-2:]
    is_repeated, is_zero = _is_repeated((s * s).row), ~_is_nonzero(s.row)
    left, right = (
        _without_slope(x, is_repeated | (is_zero & (a.trace.integer(excess) > 0)))
        for x, excess in ((u, m - n), (vt.T, n - m))
    )
    return [left.reshape(results[0].shape), Matrix(right).T.tensor.reshape(results[2].shape)]


def _eigh(compute: _Compute, a: Matrix, is_lower: bool) -> Linearised:
    w, v = compute(a)
    closeness = _over(w.row - w.row.T)

    def forward(da: Matrix) -> list[Matrix]:
        moved = _hermitian(da, is_lower) @ v
        dv = v @ (closeness * (v.H @ moved))
        if a.is_complex:
            turn = _real_row(dv, is_lower) * _over(_real_row(v, is_lower))
            dv = dv - v * (turn - turn.real)
        return [(v.conjugate * moved).sum(-2), dv]

    return Linearised([w, v], forward)


def _eigenvalues(compute: _Compute, a: Matrix) -> Linearised:
    n, whole = a.shape[-1], np.dtype(complex)
    _, v = _quietly("eig", [a], (whole, (n,)), (whole, (n, n)))
    turned = inverse(v).T
    return Linearised(compute(a)[:1], lambda da: [(turned * (da @ v)).sum(-2)])


def _singular_values(compute: _Compute, a: Matrix) -> Linearised:
    results, (u, _, vh) = compute(a), _decomposition(a)
    return Linearised([results[len(results) // 2]], lambda da: [_stretching(u, vh, da)])


def _stretching(u: Matrix, vh: Matrix, da: Matrix) -> Matrix:
    return (u.conjugate * (da @ vh.H)).sum(-2).real


def _svd(compute: _Compute, a: Matrix) -> Linearised:
    """Of a real matrix."""
    results, (m, n) = compute(a), a.shape[-2:]
    u, s, vt = _reduced(results, a)
    squares, over_s = (s * s).row, _over(s.row)
    closeness = _over(squares - squares.T)
    is_known = a.tensor.trace.assumptions.is_known

    def forward(da: Matrix) -> list[Matrix]:
        right = da @ vt.T
        p = u.T @ right
        left_turn, right_turn = p * s.row, p * s.row.T
        du = u @ (closeness * (left_turn + left_turn.T))
        dv = vt.T @ (closeness * (right_turn + right_turn.T))
        du = du if is_known(n - m) else du + (right - u @ p) * over_s
        dv = dv if is_known(m - n) else dv + (da.T @ u - vt.T @ p.T) * over_s
        return [du, _stretching(u, vt, da), dv.T]

    return Linearised(results, forward)


def _reduced(results: Sequence[Matrix], a: Matrix) -> list[Matrix]:
    """With the very sizes of a reduced SVD."""
    *stack, m, n = a.shape
    shapes = (m, k := minimum(m, n)), (k,), (k, n)
    return [Matrix(x.tensor.reshape((*stack, *s))) for x, s in zip(results, shapes, strict=True)]


def _of_pseudoinverse(a: Matrix, p: Matrix, da: Matrix, right: Matrix | None = None) -> Matrix:
    """The tangent of `p`, times `right`, for a change that keeps the rank."""
    x, b = (p @ right, right) if right else (p, (a @ p).identity)
    sideways = da.H @ (p.H @ x)
    return p @ (p.H @ (da.H @ (b - a @ x)) - da @ x) + sideways - p @ (a @ sideways)


def _least_squares(compute: _Compute, a: Matrix, b: Matrix, rcond: Matrix) -> Linearised:
    """If `rcond` drops more than rounding errors, the derivative is NaN."""
    (x, residuals, rank, s), (u, values, vh) = compute(a, b, rcond), _decomposition(a)
    sigma = values.tensor.real
    is_kept = sigma.composer.iota(sigma.shape[0]) < rank.tensor.real.cast(DType.INT64)
    is_noise = sigma <= reduce(ew.MAXIMUM, sigma, [0]) * _NEGLIGIBLE
    scales = where(is_kept, 1 / sigma, where(is_noise, sigma.like(0), np.nan))
    p = (vh.H * Matrix(TracedTensor(scales))) @ u.H

    def forward(da: Matrix, db: Matrix, _: Matrix) -> list[Matrix]:
        misfit = ((b - a @ x).conjugate * (db - da @ x)).sum(0).real * 2
        return [p @ db + _of_pseudoinverse(a, p, da, b), misfit, _stretching(u, vh, da)]

    return Linearised([x, residuals, s], forward)


def pinv(
    run: Callable[..., TracedTensor], trace: Trace, a: Abstract, rcond: Abstract = None
) -> TracedTensor:
    """Its own rule holds where singular values are equal too, which that of `svd` does not."""
    if rcond is not None or (x := tensor(trace, a)).dtype.kind not in "fc":
        return run.__wrapped__(trace, a, rcond)  # type: ignore[attr-defined,no-any-return]

    def rule(m: Matrix) -> Linearised:
        p = Matrix(run(trace, m.tensor))
        return Linearised([p], lambda da: [_of_pseudoinverse(m, p, da)])

    return with_rule(rule, x)[0]


def qr(run: Callable[..., Any], trace: Trace, a: Abstract, mode: Abstract = "reduced") -> Any:
    x = tensor(trace, a)
    is_complete = (
        mode == "complete" and x.ndim > 1 and trace.assumptions.is_known(x.shape[-1] - x.shape[-2])
    )
    if x.dtype.kind not in "fc" or not (mode in ("reduced", "r") or is_complete):
        with without_rules(trace):
            return run(trace, a, mode)

    def rule(m: Matrix) -> Linearised:
        q, r = (Matrix(tensor(trace, part)) for part in run(trace, m.tensor))
        k = q.shape[-1]
        back = inverse(r.first(k, -1))

        def forward(da: Matrix) -> list[Matrix]:
            moved = da.first(k, -1) @ back
            c = q.H @ moved
            turn = c.lower(-1) - c.lower(-1).H + (c - c.real).diagonal
            return [q @ (turn - c) + moved, (q.H @ da - turn @ r).upper()]

        return Linearised([q, r], forward)

    q, r = with_rule(rule, x)
    return r if mode == "r" else np.linalg._linalg.QRResult(abstract(q), abstract(r))
