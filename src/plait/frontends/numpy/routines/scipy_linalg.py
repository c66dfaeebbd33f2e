"""`scipy.linalg`, through the LAPACK that SciPy exports.

LAPACK reads by columns, so an operand is passed as its transpose, and results are in Fortran order.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from plait.frontends.numpy import complexes
from plait.frontends.numpy.arrays import Array
from plait.frontends.numpy.conversion import fixed, tensor
from plait.frontends.numpy.derivatives import differentiable
from plait.frontends.numpy.positions import holds
from plait.frontends.numpy.routines.calling import (
    Core,
    columns_of,
    extern,
    from_rows,
    require_all,
    require_bound,
    written_in_python,
)
from plait.frontends.numpy.table import Family
from plait.frontends.numpy.tensors import NumpyType, TracedTensor, Untranslated, plane_type
from plait.frontends.numpy.ufuncs import apply
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract
from plait.ir.sizes import Size, maximum, minimum
from plait.ops.composites import shaping, tracer
from plait.ops.composites.indexing import triangle
from plait.ops.composites.tracer import Tracer
from plait.ops.externs import CArgument, CCall, CellTable, ExternCall, InputRows, OutputRows
from plait.runtime.failures import raising


def _by_columns(ndim: int, *args: Abstract, **named: Abstract) -> tuple[int, ...]:
    return tuple(reversed(range(ndim)))


family = Family("`scipy.linalg`", is_routine=True, order=_by_columns)


class _CholeskyStyle(NamedTuple):
    """What differs between releases of SciPy."""

    is_by_columns: bool
    is_cleared: bool  # whether `cho_factor` zeroes the other triangle
    has_array_flag: bool
    template: str

    @staticmethod
    @functools.cache
    def installed() -> _CholeskyStyle:
        linalg, template = sys.modules["scipy.linalg"], ""
        factor, flag = linalg.cho_factor(np.eye(2) + 1)
        try:
            linalg.cholesky(np.diag([1.0, 1.0, -1.0]))
        except LinAlgError as error:
            template = str(error).replace("3", "{}")
        is_cleared = factor[1, 0] == 0
        return _CholeskyStyle(factor.flags.fnc, is_cleared, isinstance(flag, np.ndarray), template)


def _of_cholesky(ndim: int, *args: Abstract, **named: Abstract) -> tuple[int, ...]:
    return _by_columns(ndim) if _CholeskyStyle.installed().is_by_columns else tuple(range(ndim))


factors = replace(family, order=_of_cholesky)

_PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}
_INT = np.dtype(np.int32)


class _Lapack:
    """One call of a routine. Each operand that it overwrites is first copied into the results."""

    def __init__(
        self, trace: Trace, name: str, check_finite: Abstract, *operands: TracedTensor
    ) -> None:
        kinds = (
            x.dtype if x.dtype.itemsize < 4 else np.result_type(x.dtype, "f") for x in operands
        )
        if any(x.dtype.itemsize < 4 for x in operands):
            raise Untranslated("narrow dtypes")
        self.dtype: NumpyType = np.result_type(*kinds)
        self._trace, self._symbol = trace, f"lapack:{_PREFIXES[self.dtype.char]}{name}"
        require_bound(self._symbol)
        self._inputs: list[Tracer] = []
        self._copies: list[CCall] = []
        self._results: list[Core] = []
        for x in operands if fixed(trace, check_finite) else ():
            message = "array must not contain infs or NaNs"
            require_all(trace, apply(trace, np.isfinite, x).real, ValueError, message)

    def read(self, x: TracedTensor) -> InputRows:
        term = (x if x.dtype == _INT else x.astype(self.dtype)).interleaved()
        self._inputs.append(term.reshape([term.value.type.elements]))
        return InputRows(len(self._inputs) - 1)

    def overwritten(self, x: TracedTensor) -> OutputRows:
        source = self.read(x.astype(self.dtype).transpose(reversed(range(x.ndim))))
        target = self.result(Core(self.dtype, x.shape[::-1]))
        self._copies.append(CCall("c:memcpy", (target, source, x.size * self.dtype.itemsize)))
        return target

    def result(self, core: Core) -> OutputRows:
        self._results.append(core)
        return OutputRows(columns_of(self._results, plane_type(self.dtype))[-2])

    def run(self, cycles: Size, *arguments: CArgument | str) -> tuple[list[TracedTensor], Tracer]:
        """The results, and `info`. Numbers and letters are passed by reference."""
        passed = [
            x
            if isinstance(x, InputRows | OutputRows)
            else CellTable((ord(x) if isinstance(x, str) else x,))
            for x in (*arguments, self.result(Core(_INT)))
        ]
        calls, plane = (*self._copies, CCall(self._symbol, tuple(passed))), plane_type(self.dtype)
        op = ExternCall(calls, plane, 1, columns_of(self._results, plane)[-1], cycles + 200)
        *results, info = from_rows(extern(self._trace, op, *self._inputs), (), self._results)
        return [x.transpose(reversed(range(x.ndim))) for x in results], info.real


def _square(trace: Trace, a: Abstract) -> tuple[TracedTensor, Size]:
    x = tensor(trace, a)
    if x.ndim != 2 or not trace.assumptions.assume_equal(*x.shape) or x.size == 0:
        raise Untranslated("anything but one square matrix")
    return x.reshape((x.shape[0],) * 2), x.shape[0]


def _sides(trace: Trace, b: Abstract, n: Size) -> tuple[TracedTensor, Size]:
    """The right-hand sides, and how many there are."""
    y = tensor(trace, b)
    if y.ndim not in (1, 2) or not trace.assumptions.assume_equal(y.shape[0], n) or y.size == 0:
        raise Untranslated("shapes that do not fit")
    return y.reshape((n, *y.shape[1:])), y.shape[1] if y.ndim == 2 else 1


def _pair(value: Abstract) -> Sequence[Abstract]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise Untranslated("anything but a pair")
    return value


def _keeps(*overwrites: Abstract) -> None:
    if any(flag is not False for flag in overwrites):
        raise Untranslated("`overwrite_`")


def _letter(trace: Trace, trans: Abstract) -> str:
    if (given := fixed(trace, trans)) not in (0, 1, 2, "N", "T", "C"):
        raise Untranslated("this `trans`")
    return given if isinstance(given, str) else "NTC"[given]


@family("scipy.linalg.solve_triangular")
@differentiable
def solve_triangular(
    trace: Trace,
    a: Abstract,
    b: Abstract,
    trans: Abstract = 0,
    lower: Abstract = False,
    unit_diagonal: Abstract = False,
    overwrite_b: Abstract = False,
    check_finite: Abstract = True,
) -> TracedTensor:
    _keeps(overwrite_b)
    (x, n), letter = _square(trace, a), _letter(trace, trans)
    (y, count), step = _sides(trace, b, n), maximum(n, 1)
    side, diagonal = "LU"[bool(fixed(trace, lower))], "NU"[bool(fixed(trace, unit_diagonal))]
    call = _Lapack(trace, "trtrs", check_finite, x, y)
    matrix = call.read(
        complexes.conjugate(x) if letter == "C" and x.imaginary else x.astype(call.dtype)
    )
    arguments = (
        side,
        "NT"[letter == "N"],
        diagonal,
        n,
        count,
        matrix,
        step,
        call.overwritten(y),
        step,
    )
    (found,), info = call.run(n * n * count, *arguments)
    message = raising(LinAlgError, "singular matrix: resolution failed at diagonal {}")
    trace.require(info.equals(0), *message, info - 1)
    return found


@differentiable
def _factor(trace: Trace, a: Abstract, is_lower: bool, check_finite: Abstract) -> TracedTensor:
    x, n = _square(trace, a)
    call = _Lapack(trace, "potrf", check_finite, x)
    (found,), info = call.run(n * n * n // 8, "UL"[is_lower], n, call.overwritten(x), maximum(n, 1))
    message = raising(LinAlgError, _CholeskyStyle.installed().template)
    trace.require(info.equals(0), *message, info)
    return found


@factors("scipy.linalg.cholesky")
def cholesky(
    trace: Trace,
    a: Abstract,
    lower: Abstract = False,
    overwrite_a: Abstract = False,
    check_finite: Abstract = True,
) -> TracedTensor:
    _keeps(overwrite_a)
    found = _factor(trace, a, is_lower := bool(fixed(trace, lower)), check_finite)
    return found.map(lambda part: triangle(part, 0, upper=not is_lower))


@factors("scipy.linalg.cho_factor")
def cho_factor(
    trace: Trace,
    a: Abstract,
    lower: Abstract = False,
    overwrite_a: Abstract = False,
    check_finite: Abstract = True,
) -> Any:
    _keeps(overwrite_a)
    lower, style = fixed(trace, lower), _CholeskyStyle.installed()
    found = _factor(trace, a, bool(lower), check_finite)
    if style.is_cleared:
        found = found.map(lambda part: triangle(part, 0, upper=not lower))
    return found, np.array(lower) if style.has_array_flag else lower


@family("scipy.linalg.cho_solve")
@differentiable
def cho_solve(
    trace: Trace,
    c_and_lower: Abstract,
    b: Abstract,
    overwrite_b: Abstract = False,
    check_finite: Abstract = True,
) -> TracedTensor:
    _keeps(overwrite_b)
    factor, lower = _pair(c_and_lower)
    (x, n), side = _square(trace, factor), "UL"[bool(fixed(trace, lower))]
    (y, count), step = _sides(trace, b, n), maximum(n, 1)
    call = _Lapack(trace, "potrs", check_finite, y, x)
    matrix = call.read(x.astype(call.dtype).transpose([1, 0]))
    (found,), _ = call.run(n * n * count, side, n, count, matrix, step, call.overwritten(y), step)
    return found


@family("scipy.linalg.lu_factor", "A singular matrix gives no `RuntimeWarning`.")
@differentiable
def lu_factor(
    trace: Trace, a: Abstract, overwrite_a: Abstract = False, check_finite: Abstract = True
) -> Any:
    _keeps(overwrite_a)
    if (x := tensor(trace, a)).ndim != 2 or x.size == 0:
        raise Untranslated("anything but one matrix")
    (m, n), call = x.shape, _Lapack(trace, "getrf", check_finite, x)
    arguments = m, n, call.overwritten(x), maximum(m, 1), call.result(Core(_INT, (minimum(m, n),)))
    (found, pivots), _ = call.run(m * n * minimum(m, n) // 4, *arguments)
    return found, pivots.real - 1


@family("scipy.linalg.lu_solve")
@differentiable
def lu_solve(
    trace: Trace,
    lu_and_piv: Abstract,
    b: Abstract,
    trans: Abstract = 0,
    overwrite_b: Abstract = False,
    check_finite: Abstract = True,
) -> TracedTensor:
    _keeps(overwrite_b)
    both, given = _pair(lu_and_piv)
    (x, n), pivots, letter = _square(trace, both), tensor(trace, given), _letter(trace, trans)
    (y, count), step = _sides(trace, b, n), maximum(n, 1)
    if pivots.dtype.kind != "i" or pivots.ndim != 1 or isinstance(trans, str):
        raise Untranslated("these arguments")
    wide = np.result_type(x.dtype, "f") if x.dtype.itemsize >= 4 else x.dtype
    call = _Lapack(trace, "getrs", check_finite, y, TracedTensor(trace.integer(0)).astype(wide))
    rows = tracer.clip(pivots.astype(_INT).real.conform([n]) + 1, 1, n)  # LAPACK trusts them
    matrix = call.read(x.astype(call.dtype).transpose([1, 0]))
    arguments = (
        letter,
        n,
        count,
        matrix,
        step,
        call.read(TracedTensor(rows)),
        call.overwritten(y),
        step,
    )
    return call.run(n * n * count, *arguments)[0][0]


@family("scipy.linalg.solve_banded")
@differentiable
def solve_banded(
    trace: Trace,
    l_and_u: Abstract,
    ab: Abstract,
    b: Abstract,
    overwrite_ab: Abstract = False,
    overwrite_b: Abstract = False,
    check_finite: Abstract = True,
) -> TracedTensor:
    _keeps(overwrite_ab, overwrite_b)
    (below, above), bands = fixed(trace, _pair(l_and_u)), tensor(trace, ab)
    is_usual = bands.ndim == 2 and all(type(x) is int and x >= 0 for x in (below, above))
    if not (is_usual and trace.assumptions.assume_equal(bands.shape[0], below + above + 1)):
        raise Untranslated("these bands")
    if not holds(trace, (n := bands.shape[1]) - 2):
        raise Untranslated("fewer than two unknowns")
    (y, count), is_tridiagonal = _sides(trace, b, n), below == above == 1
    call = _Lapack(trace, "gtsv" if is_tridiagonal else "gbsv", check_finite, bands, y)
    sides, arguments = call.overwritten(y), list[CArgument]()
    if is_tridiagonal:
        places = ((2, 0, n - 1), (1, 0, n), (0, 1, n - 1))
        parts = (bands.narrow(0, row, 1).narrow(1, at, size).ravel() for row, at, size in places)
        arguments += n, count, *map(call.overwritten, parts)
    else:
        padded = bands.map(lambda part: shaping.pad(part, [(below, 0), (0, 0)], 0))
        arguments += n, below, above, count, call.overwritten(padded), 2 * below + above + 1
        arguments.append(call.result(Core(_INT, (n,))))
    (found, *_), info = call.run(8 * bands.size * (below + count), *arguments, sides, n)
    require_all(trace, info.equals(0), LinAlgError, "singular matrix")
    return found


@replace(family, order=None)("scipy.linalg.expm", "For float64 and complex128.")
def expm(trace: Trace, A: Abstract) -> Abstract:
    x, n = _square(trace, A)
    if x.dtype not in (np.int64, np.float64, np.complex128) or not holds(trace, n - 1):
        raise Untranslated("this dtype, or a matrix that may be empty")
    matrix = Array.holding(x.astype(np.result_type(x.dtype, float)))
    return written_in_python(trace, "exponential", matrix, not trace.open_gradients)
