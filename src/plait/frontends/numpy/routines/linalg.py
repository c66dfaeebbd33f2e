"""`np.linalg`, through the inner loops of its gufuncs. Small real matrices stay in registers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError, _linalg, _umath_linalg

from plait.frontends.numpy import complexes
from plait.frontends.numpy.arrays import arrays_in
from plait.frontends.numpy.conversion import abstract, fixed, index, tensor
from plait.frontends.numpy.derivatives import differentiable
from plait.frontends.numpy.functions.creating import eye
from plait.frontends.numpy.functions.products import matmul
from plait.frontends.numpy.functions.reducing import largest, smallest, total
from plait.frontends.numpy.positions import holds
from plait.frontends.numpy.routines.calling import (
    Core,
    InnerLoop,
    as_rows,
    columns_of,
    extern,
    from_rows,
    require_all,
    require_bound,
    written_in_python,
)
from plait.frontends.numpy.table import Family
from plait.frontends.numpy.tensors import NumpyType, TracedTensor, Untranslated
from plait.frontends.numpy.ufuncs import apply
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, python_type
from plait.ir.sizes import Size, ceil_divide, maximum, minimum, product
from plait.ir.types import DType
from plait.ops.composites import shaping, tracer
from plait.ops.composites.broadcasting import broadcast_shapes
from plait.ops.composites.indexing import triangle
from plait.ops.externs import CCall, ExternCall, InputRows, OutputRows
from plait.runtime.externs import find


def _order(ndim: int, *args: Abstract, **named: Abstract) -> tuple[int, ...] | None:
    """Each matrix is in C order, and so is a stack with one axis, or one that was given so."""
    is_plain = all(x.ndim <= 3 or x.is_in_c_order for x in arrays_in((*args, *named.values())))
    return tuple(range(ndim)) if is_plain else None


family = Family("Linear algebra", is_routine=True, order=_order)

MAX_UNROLLED = 6
_MAX_SHARED = 96
"""A stack of matrices of up to this order is shared among Plait's threads. The BLAS shares the work
on each larger one among its own."""
_MAX_BATCHED, _BATCH = 16, 32
"""Matrices of up to this order go to NumPy so many at a time, since each call allocates."""
_ALL = 1 << 40
_REAL, _COMPLEX = np.dtype(np.float64), np.dtype(np.complex128)
_SINGULAR = "Singular matrix"
_NO_EIGENVALUES = "Eigenvalues did not converge"


def _types(*operands: TracedTensor) -> tuple[NumpyType, NumpyType]:
    """The dtype that NumPy computes in, and that of its result."""
    if any(x.dtype == np.float16 for x in operands):
        raise TypeError("array type float16 is unsupported in linalg")
    result = np.result_type(*(x.dtype if x.dtype.kind in "fc" else _REAL for x in operands))
    return (_COMPLEX if result.kind == "c" else _REAL), result


def _real(dtype: NumpyType) -> NumpyType:
    return np.finfo(dtype).dtype


def _matrices(trace: Trace, a: Abstract) -> TracedTensor:
    if (x := tensor(trace, a)).ndim < 2:
        rest = "array given. Array must be at least two-dimensional"
        raise LinAlgError(f"{x.ndim}-dimensional {rest}")
    return x


def _square(trace: Trace, a: Abstract) -> tuple[TracedTensor, Size]:
    x, message = _matrices(trace, a), "Last 2 dimensions of the array must be square"
    *stack, m, n = x.shape
    if m != n and trace.assumptions.is_run_time(m, n):
        require_all(trace, trace.integer(m).equals(trace.integer(n)), LinAlgError, message)
    if not trace.assumptions.assume_equal(m, n):
        raise LinAlgError(message)
    return x.reshape((*stack, n, n)), n


def _loop(name: str, inputs: Sequence[Core], outputs: Sequence[Core], *sizes: Size) -> InnerLoop:
    if not hasattr(_umath_linalg, name):  # NumPy 2.0 has one for wide matrices and one for tall
        name = name.replace("svd", "svd_m") if "svd" in name else f"{name}_m"
    return InnerLoop(_umath_linalg.__name__, name, inputs, outputs, sizes)


def is_bound() -> bool:
    """Whether the inner loops of this NumPy can be found."""
    return find(f"loop:{_umath_linalg.__name__}:inv:d->d") is not None


@differentiable
def _solved(
    loop: InnerLoop, operands: Sequence[TracedTensor], failure: str = ""
) -> list[TracedTensor]:
    trace, cores = operands[0].trace, loop.inputs
    stacks = (x.shape[: x.ndim - len(core.shape)] for x, core in zip(operands, cores, strict=True))
    stack, (m, n) = broadcast_shapes(trace.assumptions, *stacks), cores[0].shape
    is_small = all(isinstance(x, int) and 0 < x <= MAX_UNROLLED for x in loop.sizes)
    has_routine = loop.name in ("cholesky_lo", "det", "inv", "solve") and cores[0].dtype == _REAL
    elements = cores[0].width + loop.outputs[0].width
    run, unrolled, cycles = 1, "", elements * (minimum(m, n) + 8) + 500
    if has_routine and not is_small and loop.name != "det":
        loop = loop._replace(shortcut=loop.name)
    if is_small and has_routine:
        unrolled, cycles = loop.name, elements * n // 2 + 10
    elif product(stack) != 1 and not trace.assumptions.is_run_time(m, n):
        if not trace.assumptions.decide(_MAX_SHARED - maximum(m, n)):
            run = _ALL
        elif trace.assumptions.decide(_MAX_BATCHED - maximum(m, n)):
            run = _BATCH
    *results, status = loop.over(operands, stack, cycles, run, True, unrolled)
    if failure:  # the first row of each run says whether any of it failed
        firsts = ceil_divide(status.size, run)
        flags = status.ravel().narrow(0, 0, firsts, 1 if run == _ALL else run) if stack else status
        require_all(trace, flags.real.equals(0), LinAlgError, failure)
    return results


def _named(kind: Any, *results: TracedTensor) -> Any:
    return kind(*map(abstract, results))


def _adjoint(x: TracedTensor, conjugates: bool = True) -> TracedTensor:
    x = x.transpose([*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])
    return complexes.conjugate(x) if conjugates and x.imaginary else x


@family("linalg.solve")
def solve(trace: Trace, a: Abstract, b: Abstract) -> TracedTensor:
    (x, n), y = _square(trace, a), tensor(trace, b)
    wide, result = _types(x, y)
    right = y.reshape((*y.shape, 1)) if y.ndim == 1 else y
    if y.ndim == 0 or not trace.assumptions.assume_equal(right.shape[-2], n):
        raise Untranslated("shapes that do not fit")
    *stack, _, count = right.shape
    core = Core(wide, (n, count))
    loop = _loop("solve", [Core(wide, (n, n)), core], [core], n, count)
    (found,) = _solved(loop, [x, right.reshape((*stack, n, count))], _SINGULAR)
    return found.reshape(found.shape[: -1 if y.ndim == 1 else None]).astype(result)


def _of_square(trace: Trace, name: str, a: Abstract, failure: str) -> TracedTensor:
    x, n = _square(trace, a)
    wide, result = _types(x)
    cores = [Core(wide, (n, n))]
    return _solved(_loop(name, cores, cores, n), [x], failure)[0].astype(result)


@family("linalg.inv")
def inv(trace: Trace, a: Abstract) -> TracedTensor:
    return _of_square(trace, "inv", a, _SINGULAR)


@family("linalg.cholesky")
def cholesky(trace: Trace, a: Abstract, /, *, upper: Abstract = False) -> TracedTensor:
    name = "cholesky_up" if fixed(trace, upper) else "cholesky_lo"
    return _of_square(trace, name, a, "Matrix is not positive definite")


@family("linalg.det")
def det(trace: Trace, a: Abstract) -> TracedTensor:
    x, n = _square(trace, a)
    wide, result = _types(x)
    return _solved(_loop("det", [Core(wide, (n, n))], [Core(wide)], n), [x])[0].astype(result)


@family("linalg.slogdet")
def slogdet(trace: Trace, a: Abstract) -> Any:
    x, n = _square(trace, a)
    wide, result = _types(x)
    loop = _loop("slogdet", [Core(wide, (n, n))], [Core(wide), Core(_REAL)], n)
    sign, logarithm = _solved(loop, [x])
    return _named(_linalg.SlogdetResult, sign.astype(result), logarithm.astype(_real(result)))


def _hermitian(trace: Trace, name: str, a: Abstract, side: Abstract) -> list[TracedTensor]:
    if not isinstance(side, str):
        raise Untranslated("this `UPLO`")
    if side.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    x, n = _square(trace, a)
    wide, result = _types(x)
    matrix, name = Core(wide, (n, n)), f"{name}_{'lo' if side.upper() == 'L' else 'up'}"
    outputs = [Core(_REAL, (n,)), *[matrix] * name.startswith("eigh")]
    values, *vectors = _solved(_loop(name, [matrix], outputs, n), [x], _NO_EIGENVALUES)
    return [values.astype(_real(result)), *(v.astype(result) for v in vectors)]


@family("linalg.eigh")
def eigh(trace: Trace, a: Abstract, UPLO: Abstract = "L") -> Any:
    return _named(_linalg.EighResult, *_hermitian(trace, "eigh", a, UPLO))


@family("linalg.eigvalsh")
def eigvalsh(trace: Trace, a: Abstract, UPLO: Abstract = "L") -> TracedTensor:
    return _hermitian(trace, "eigvalsh", a, UPLO)[0]


def _general(trace: Trace, name: str, a: Abstract) -> list[Abstract]:
    x, n = _square(trace, a)
    is_finite = apply(trace, np.isfinite, x).real
    require_all(trace, is_finite, LinAlgError, "Array must not contain infs or NaNs")
    wide, result = _types(x)
    outputs = [Core(_COMPLEX, (n,)), *[Core(_COMPLEX, (n, n))] * (name == "eig")]
    found = _solved(_loop(name, [Core(wide, (n, n))], outputs, n), [x], _NO_EIGENVALUES)
    arrays = [abstract(z.astype(np.result_type(result, np.complex64))) for z in found]
    if wide is _COMPLEX or np.linalg.eigvals(np.eye(1)).dtype.kind == "c":
        return arrays
    return list(written_in_python(trace, "real_if_possible", *arrays))


@family("linalg.eig")
def eig(trace: Trace, a: Abstract) -> Any:
    return _linalg.EigResult(*_general(trace, "eig", a))


@family("linalg.eigvals")
def eigvals(trace: Trace, a: Abstract) -> Abstract:
    return _general(trace, "eigvals", a)[0]


def decomposed(x: TracedTensor, name: str) -> list[TracedTensor]:
    (m, n), (wide, result) = x.shape[-2:], _types(x)
    k = minimum(m, n)
    outputs = [Core(_REAL, (k,))]
    if name != "svd":
        left, right = (m, n) if name == "svd_f" else (k, k)
        outputs = [Core(wide, (m, left)), *outputs, Core(wide, (right, n))]
    found = _solved(
        _loop(name, [Core(wide, (m, n))], outputs, m, n, k), [x], "SVD did not converge"
    )
    return [z.astype(result if z.ndim == x.ndim else _real(result)) for z in found]


@family("linalg.svd", "Not with `hermitian`.")
def svd(
    trace: Trace, a: Abstract, full_matrices: Abstract = True, compute_uv: Abstract = True
) -> Any:
    if not fixed(trace, compute_uv):
        return svdvals(trace, a)
    name = "svd_f" if fixed(trace, full_matrices) else "svd_s"
    return _named(_linalg.SVDResult, *decomposed(_matrices(trace, a), name))


@family("linalg.svdvals")
def svdvals(trace: Trace, x: Abstract, /) -> TracedTensor:
    return decomposed(_matrices(trace, x), "svd")[0]


def _filled_matrices(trace: Trace, a: Abstract) -> TracedTensor:
    x = tensor(trace, a)
    if x.ndim < 2 or not all(holds(trace, n - 1) for n in x.shape[-2:]):
        raise Untranslated("a vector, or a matrix that may be empty")
    return x


@family("linalg.pinv", "Not with `hermitian` or `rtol`.")
@differentiable
def pinv(trace: Trace, a: Abstract, rcond: Abstract = None) -> TracedTensor:
    u, s, vh = decomposed(_filled_matrices(trace, a), "svd_s")
    share = tensor(trace, 1e-15 if rcond is None else rcond)
    cutoff = apply(trace, np.multiply, share.reshape((*share.shape, 1)), s.narrow(s.ndim - 1, 0, 1))
    inverse = tracer.where(apply(trace, np.greater, s, cutoff).real, 1 / s.real, 0)
    scaled = _adjoint(u).map(lambda part: part * inverse.reshape((*inverse.shape, 1)))
    found: TracedTensor = matmul(trace, _adjoint(vh), scaled)
    return found


@family("linalg.matrix_rank", "Not with `hermitian` or `rtol`.")
def matrix_rank(trace: Trace, A: Abstract, tol: Abstract = None) -> Any:
    x = _filled_matrices(trace, A)
    s = svdvals(trace, x)
    if tol is None:
        share = s.real.like(maximum(*x.shape[-2:])) * float(np.finfo(s.dtype).eps)
        limit = TracedTensor(largest(trace, s, -1, keepdims=True).real * share)
    else:
        limit = (given := tensor(trace, tol)).reshape((*given.shape, 1))
    return total(trace, apply(trace, np.greater, s, limit), -1)


@family("linalg.qr", "Not in the mode 'raw'.")
@differentiable
def qr(trace: Trace, a: Abstract, mode: Abstract = "reduced") -> Any:
    if not isinstance(mode, str) or mode not in ("reduced", "complete", "r"):
        raise Untranslated("this mode")
    if not all(x.ndim == 2 or x.is_in_c_order for x in arrays_in(a)):
        raise Untranslated("a stack in another order than C's")
    x = _filled_matrices(trace, a)
    (*outer, m, n), (wide, result) = x.shape, _types(x)
    if mode == "complete" and trace.assumptions.is_run_time(m, n):
        raise Untranslated("lengths that depend on the data")
    is_complete = mode == "complete" and trace.assumptions.decide(m - n - 1)
    stack, k = tuple(outer), minimum(m, n)
    cores = [Core(wide, (m, n)), Core(wide, (k,)), Core(wide, (m, m if is_complete else k))]
    cores = cores[: 2 if mode == "r" else 3]
    *columns, end = columns_of(cores)
    pointers, steps = list(map(OutputRows, columns)), (0,) * len(cores)
    loops = [_loop("qr_r_raw", cores[:1], cores[1:2], m, n, k)]
    if mode != "r":
        loops.append(
            _loop("qr_complete" if is_complete else "qr_reduced", cores[:2], cores[2:], m, n, k)
        )
    require_bound(*(f"loop:{loop.symbol}" for loop in loops))
    calls = [
        CCall("c:memcpy", (OutputRows(), InputRows(0), 8 * cores[0].width))
    ]  # it is overwritten
    calls += (loop.call(pointers[:count], steps[:count]) for count, loop in enumerate(loops, 2))
    op = ExternCall(tuple(calls), DType.FLOAT64, product(stack), end, end * (k + 8) + 1000)
    packed, _, *q = from_rows(extern(trace, op, as_rows(x.astype(wide), stack, 2)), stack, cores)
    rows = packed.narrow(x.ndim - 2, 0, m if is_complete else k)
    r = rows.map(lambda part: triangle(part, 0, upper=True)).astype(result)
    return _named(_linalg.QRResult, q[0].astype(result), r) if q else r


def least_squares(
    x: TracedTensor, y: TracedTensor, rcond: TracedTensor
) -> tuple[TracedTensor, TracedTensor, TracedTensor, TracedTensor]:
    """The solution, each column's residual if the system is tall and regular, the rank, and `s`."""
    (m, n), count, (wide, result) = x.shape, y.shape[1], _types(x, y)
    inputs = [Core(wide, (m, n)), Core(wide, (m, count)), Core(_REAL)]
    reals = [Core(_REAL, (count,)), Core(np.dtype(np.intc)), Core(_REAL, (minimum(m, n),))]
    loop = _loop("lstsq", inputs, [Core(wide, (n, count)), *reals], m, n, count, minimum(m, n))
    failure = "SVD did not converge in Linear Least Squares"
    found, residuals, rank, s = _solved(loop, [x, y, rcond], failure)
    return found.astype(result), residuals.astype(_real(result)), rank, s.astype(_real(result))


@family("linalg.lstsq")
def lstsq(trace: Trace, a: Abstract, b: Abstract, rcond: Abstract = None) -> Any:
    x, given = _filled_matrices(trace, a), tensor(trace, b)
    y = _filled_matrices(trace, given.reshape((given.size, 1)) if given.ndim == 1 else given)
    if (x.ndim, y.ndim) != (2, 2) or not trace.assumptions.assume_equal(x.shape[0], y.shape[0]):
        raise Untranslated("shapes that do not fit")
    (m, n), count = x.shape, y.shape[1]
    if rcond is None:
        rcond = TracedTensor(trace.integer(maximum(m, n)).cast(DType.FLOAT64) * np.finfo(float).eps)
    if (share := tensor(trace, rcond)).ndim or share.imaginary:
        raise Untranslated("this `rcond`")
    found, residuals, rank, s = least_squares(x, y.reshape((m, count)), share)
    is_kept = rank.real.equals(n) & (trace.integer(m) > n)
    kept = trace.size(is_kept.cast(DType.INT64), 0, 1) * count
    return found.reshape((n,)) if given.ndim == 1 else found, residuals.narrow(0, 0, kept), rank, s


@family("linalg.matrix_power")
def matrix_power(trace: Trace, a: Abstract, n: Abstract) -> Abstract:
    x, size = _square(trace, a)
    if not issubclass(python_type(n), int | np.integer):
        raise TypeError("exponent must be an integer")
    power = index(trace, n)
    if not isinstance(power, int):
        if x.dtype.kind not in "fc" and not holds(trace, power):
            raise Untranslated("integers to a power that may be negative")
        return written_in_python(trace, "matrix_power", a, power)
    if power == 0 and not all(x.is_in_c_order for x in arrays_in(a)):
        raise Untranslated("an identity in another order than C's")
    if power == 1:
        return a if python_type(a) is np.ndarray else x
    square, found, left = inv(trace, x) if power < 0 else x, None, abs(power)
    while left:
        if left % 2:
            found = square if found is None else matmul(trace, found, square)
        square, left = matmul(trace, square, square), left // 2
    return found or tensor(trace, eye(trace, size, dtype=x.dtype)).broadcast(x.shape)


@family("linalg.cond", "For the default norm.")
def cond(trace: Trace, x: Abstract) -> TracedTensor:
    s = svdvals(trace, _filled_matrices(trace, x)).real
    ratio = shaping.pick(s, s.rank - 1, 0) / shaping.pick(s, s.rank - 1, s.shape[-1] - 1)
    return TracedTensor(tracer.where(ratio.is_nan(), np.inf, ratio))


def spectral_norm(x: TracedTensor, order: Any, axes: tuple[int, ...]) -> TracedTensor:
    """The matrix norm 2, -2 or "nuc" over two axes, which it drops."""
    trace, others = x.trace, [axis for axis in range(x.ndim) if axis not in axes]
    s = svdvals(trace, _filled_matrices(trace, x.transpose([*others, *axes])))
    found: TracedTensor = {2: largest, -2: smallest, "nuc": total}[order](trace, s, -1)
    return found
