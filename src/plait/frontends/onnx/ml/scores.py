"""From a matrix of scores to labels, and the `post_transform` that is applied to it."""

import math
from collections.abc import Callable

from plait.errors import CompileError
from plait.frontends.onnx.ml.definitions import constant_like, entries
from plait.frontends.onnx.registry import choose
from plait.ir.types import Array, DType
from plait.ops import elementwise as ew
from plait.ops.composites.activations import softmax
from plait.ops.composites.reductions import arg_reduce, reduce, reduce_sum
from plait.ops.composites.tracer import Tracer, elementwise, where

_ZERO = 1e-7  # SOFTMAX_ZERO leaves out a score of at most this magnitude
_WINITZKI = 0.147  # the constant in his approximation of the inverse error function


def _softmax_zero(scores: Tracer) -> Tracer:
    powers = (scores - reduce(ew.MAXIMUM, scores, [1])).apply(ew.EXP)
    powers = where(abs(scores) <= _ZERO, 0, powers)
    return powers / reduce_sum(powers, [1])


def _probit(scores: Tracer) -> Tracer:
    """By the approximation that ONNX Runtime and ONNX's reference share."""
    centred = 2 * scores.cast(DType.FLOAT64) - 1
    log = (-centred * centred).apply(ew.LOG1P)
    middle = 2 / (math.pi * _WINITZKI) + log / 2
    root = (middle * middle - log / _WINITZKI).apply(ew.SQRT)
    magnitude = (2 * (root - middle)).apply(ew.SQRT)
    return elementwise(ew.COPYSIGN, magnitude, centred).cast(scores.dtype)


TRANSFORMS: dict[str, Callable[[Tracer], Tracer]] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": lambda scores: softmax(scores, [1]),
    "LOGISTIC": lambda scores: scores.apply(ew.LOGISTIC),
    "SOFTMAX_ZERO": _softmax_zero,
    "PROBIT": _probit,
}
"""In the order of the numbers that TreeEnsemble gives them."""


def transformed(scores: Tracer, transform: str) -> Tracer:
    """A single column takes no transform but PROBIT."""
    function = choose("post_transform", transform, TRANSFORMS)
    return function(scores) if scores.shape[1] != 1 or transform == "PROBIT" else scores


def both_classes(score: Tracer, transform: str, *, is_probability: bool) -> Tracer:
    """The two columns of a binary classifier, from the probability or the margin of the second."""
    choose("post_transform", transform, TRANSFORMS)
    if transform == "PROBIT":
        raise CompileError("PROBIT is not defined where two classes share one score")
    margins = score * constant_like(score, [-1, 1])
    if transform == "LOGISTIC":
        return margins.apply(ew.LOGISTIC)
    return margins + constant_like(score, [1, 0]) if is_probability else margins


def best_label(labels: Array, scores: Tracer) -> Tracer:
    """For each row, the label of its highest score. Of equal ones, the first wins."""
    return label_at(labels, arg_reduce(ew.MAXIMUM, scores, 1))


def label_at(labels: Array, positions: Tracer) -> Tracer:
    """`positions` is a column of integers, or of booleans for two labels."""
    return entries(labels, positions.cast(DType.INT64).reshape(positions.shape[:1]))
