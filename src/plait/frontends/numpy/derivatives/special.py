"""The derivatives of those ufuncs of `scipy.special` that run their inner loops."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from plait.frontends.numpy.derivatives.linearising import Linearised, with_rule
from plait.frontends.numpy.derivatives.matrices import Matrix
from plait.frontends.numpy.tensors import NumpyType, TracedTensor
from plait.ops import elementwise as ew
from plait.ops.composites.gamma import digamma, trigamma
from plait.ops.composites.tracer import Tracer, where

_ROOT_PI, _ROOT_TAU = math.sqrt(math.pi), math.sqrt(math.tau)
_TERMS = 10


def _exp(x: Tracer) -> Tracer:
    return x.apply(ew.EXP)


def _of_beta(a: Tracer, b: Tracer) -> list[Tracer]:
    return [digamma(x) - digamma(a + b) for x in (a, b)]


def _over(y: Tracer, x: Tracer, sign: int) -> Tracer:
    """`y / x` for `i1`, or for `j1` if `sign` is -1. Near 0, a series keeps its derivatives."""
    is_small = abs(x) < 1
    near = where(is_small, x, 0)
    square, series = near * near * sign, x.like(1)
    for k in range(_TERMS, 0, -1):
        series = 1 + series * square * (1 / (4 * k * (k + 1)))
    return where(is_small, series * 0.5, y / where(is_small, 1, x))


def _of_log_ndtr(f: Callable[..., Tracer], y: Tracer, x: Tracer) -> list[Tracer]:
    """Each side has a formula that does not overflow there, nor do its derivatives."""
    below = (2 / _ROOT_TAU) / f("erfcx", where(x < 0, x, 0) * -math.sqrt(0.5))
    return [where(x < 0, below, _exp(where(x < 0, 0, x * x * -0.5 - y)) / _ROOT_TAU)]


_SLOPES: dict[str, Callable[..., Sequence[Tracer]]] = {
    "beta": lambda f, y, a, b: [y * slope for slope in _of_beta(a, b)],
    "betaln": lambda f, y, a, b: _of_beta(a, b),
    "dawsn": lambda f, y, x: [1 - 2 * x * y],
    "entr": lambda f, y, x: [-1 - x.apply(ew.LOG)],
    "erfcinv": lambda f, y, x: [_exp(y * y) * (-_ROOT_PI / 2)],
    "erfcx": lambda f, y, x: [2 * x * y - 2 / _ROOT_PI],
    "erfinv": lambda f, y, x: [_exp(y * y) * (_ROOT_PI / 2)],
    "exp1": lambda f, y, x: [-_exp(-x) / x],
    "expi": lambda f, y, x: [_exp(x) / x],
    "expm1": lambda f, y, x: [_exp(x)],
    "gamma": lambda f, y, x: [y * digamma(x)],
    "i0": lambda f, y, x: [f("i1", x)],
    "i1": lambda f, y, x: [f("i0", x) - _over(y, x, 1)],
    "j0": lambda f, y, x: [-f("j1", x)],
    "j1": lambda f, y, x: [f("j0", x) - _over(y, x, -1)],
    "log1p": lambda f, y, x: [1 / (1 + x)],
    "log_ndtr": _of_log_ndtr,
    "loggamma": lambda f, y, x: [digamma(x)],
    "ndtri": lambda f, y, x: [_exp(y * y * 0.5) * _ROOT_TAU],
    "psi": lambda f, y, x: [trigamma(x)],
    "y0": lambda f, y, x: [-f("y1", x)],
    "y1": lambda f, y, x: [f("y0", x) - y / x],
}
"""`(another function, the result, *inputs)` gives the slope by each real input."""
_SLOPES["digamma"] = _SLOPES["psi"]


def compute(
    run: Callable[..., Any], name: str, inputs: Sequence[TracedTensor], dtypes: Sequence[NumpyType]
) -> tuple[Any, ...]:
    if name not in _SLOPES or any(dtype.kind != "f" for dtype in dtypes):
        return run.__wrapped__(name, inputs, dtypes)  # type: ignore[attr-defined,no-any-return]

    def call(function: str, *terms: Tracer) -> Tracer:
        (y,) = run(function, list(map(TracedTensor, terms)), dtypes[-len(terms) - 1 :])
        found: Tracer = y if isinstance(y, Tracer) else y.real
        return found

    def rule(*operands: Matrix) -> Linearised:
        terms = [x.tensor.real for x in operands]
        slopes = _SLOPES[name](call, y := call(name, *terms), *terms)

        def forward(*tangents: Matrix) -> list[Matrix]:
            first, *rest = (t.tensor.real * s for t, s in zip(tangents, slopes, strict=True))
            return [Matrix(TracedTensor(sum(rest, first)))]

        return Linearised([Matrix(TracedTensor(y))], forward)

    return tuple(with_rule(rule, *(x.astype(t) for x, t in zip(inputs, dtypes, strict=False))))
