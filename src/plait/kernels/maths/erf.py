"""The error function, and its complement."""

import functools
import math

import numpy as np

from plait.ir.types import DType
from plait.kernels.loops.code import TABLE_LANES
from plait.kernels.maths import polynomials
from plait.kernels.maths.exponentials import exp_of_sum, one_minus_exp
from plait.kernels.maths.floats import ROUNDER
from plait.kernels.maths.vec import Vec

_SATURATES = {DType.FLOAT32: 3.93, DType.FLOAT64: 6.0}  # from here on, erf(x) rounds to 1
_VANISHES = 27.3  # from here on, erfc(x) rounds to 0
_TAIL_BITS = 27
_PIECE = 1 / 8  # so that a table reaches that point
_PIECE_DEGREE = 4


def erf(x: Vec) -> Vec:
    has_tables = x.dtype is DType.FLOAT32 and x.builder.machine.has_lookup
    method = _by_pieces if has_tables else _by_two_ranges
    return method(abs(x).at_most(_SATURATES[x.dtype])).times_sign_of(x)


def erfc(x: Vec) -> Vec:
    """In float64, whatever the dtype."""
    wide = x.convert(DType.FLOAT64)
    z = abs(wide).at_most(_VANISHES)
    near = wide.multiply_add((wide * wide).polynomial(polynomials.ERF[DType.FLOAT64]), wide)
    head = (z.view("u") >> _TAIL_BITS << _TAIL_BITS).view("f")  # whose square is exact
    bell = exp_of_sum(-head * head, (head - z) * (head + z))
    excess = ((z - 3) / (z + 3)).polynomial(polynomials.SCALED_ERFC)
    far = bell.multiply_add(excess, bell) / z.multiply_add(2, 1)
    return (z > 0.5).select((wide < 0).select(2 - far, far), 1 - near).convert(x.dtype)


def _by_two_ranges(x: Vec) -> Vec:
    small = x.multiply_add((x * x).polynomial(polynomials.ERF[x.dtype]), x)
    large = one_minus_exp((x - 1).polynomial(polynomials.LOG_ERFC[x.dtype]))
    return (x > 1).select(large, small)


def _by_pieces(x: Vec) -> Vec:
    """A short polynomial around the nearest multiple of `_PIECE`, looked up in registers."""
    rounder = ROUNDER[x.dtype] * _PIECE
    rounded = x + rounder
    offset = x - (rounded - rounder)
    return offset.polynomial([rounded.view("i").look_up(table) for table in _piece_tables()])


@functools.cache
def _piece_tables() -> list[list[float]]:
    """For each power of the offset, its coefficient in each piece.

    A piece is exact at its centre, and interpolates the slope from there at Chebyshev points. The
    last is the constant 1, which a fitted piece would miss by a rounding.
    """
    nodes = np.polynomial.chebyshev.chebpts1(_PIECE_DEGREE) * _PIECE / 2
    pieces = []
    for centre in np.arange(TABLE_LANES - 1) * _PIECE:
        offsets = nodes if centre else nodes / 2 + _PIECE / 4  # the first piece has one side
        slopes = [(math.erf(centre + offset) - math.erf(centre)) / offset for offset in offsets]
        higher = np.linalg.solve(np.vander(offsets, increasing=True), slopes)
        pieces.append([math.erf(centre), *higher])
    pieces.append([1.0] + [0.0] * _PIECE_DEGREE)
    return [list(table) for table in zip(*pieces, strict=True)]
