"""Normalisations. The variance is taken in a second pass, so that a large mean does not cancel."""

from collections.abc import Iterable
from typing import NamedTuple

from plait.ir.graph import require
from plait.ops import elementwise as ew
from plait.ops.composites.activations import widening
from plait.ops.composites.reductions import mean, reduce_sum
from plait.ops.composites.shaping import pad
from plait.ops.composites.tracer import Tracer, where
from plait.ops.views import Window


class Standardised(NamedTuple):
    """`(x - mean) / deviation` and its statistics. All are float32 where the input is float16."""

    values: Tracer
    mean: Tracer
    variance: Tracer
    inverse_deviation: Tracer


def inverse_deviation(variance: Tracer, epsilon: float) -> Tracer:
    return 1 / (variance + epsilon).apply(ew.SQRT)


def standardise(x: Tracer, axes: Iterable[int], epsilon: float) -> Standardised:
    axes, x = tuple(axes), x.widened()
    centre = mean(x, axes)
    centred = x - centre
    variance = mean(centred * centred, axes)
    inverse = inverse_deviation(variance, epsilon)
    return Standardised(centred * inverse, centre, variance, inverse)


def rms_normalise(x: Tracer, axes: Iterable[int], epsilon: float) -> Tracer:
    """The result is float32 where `x` is float16."""
    x = x.widened()
    return x * inverse_deviation(mean(x * x, axes), epsilon)


@widening
def lp_norm(x: Tracer, axes: Iterable[int], p: float) -> Tracer:
    require(p != 0, "p cannot be 0")
    if p == 1:
        return reduce_sum(abs(x), axes)
    return (
        reduce_sum(x * x, axes).apply(ew.SQRT)
        if p == 2
        else reduce_sum(abs(x) ** p, axes) ** (1 / p)
    )


@widening
def lp_normalise(x: Tracer, axis: int, p: float) -> Tracer:
    """A vector of zeros stays as it is."""
    norm = lp_norm(x, [axis], p)
    return x / where(norm.equals(0), 1, norm)


@widening
def local_response_normalise(
    x: Tracer, size: int, alpha: float, beta: float, bias: float
) -> Tracer:
    """Divides by a power of the mean square of `size` neighbours along axis 1."""
    amounts = [((size - 1) // 2, size // 2) if axis == 1 else (0, 0) for axis in range(x.rank)]
    squares = pad(x * x, amounts, 0).apply(Window((1,), (size,), (1,), (1,)))
    return x / (bias + alpha / size * reduce_sum(squares, [x.rank]).reshape(x.shape)) ** beta
