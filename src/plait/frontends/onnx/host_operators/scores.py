"""The `post_transform` that a classifier or a regressor applies to its matrix of scores."""

from collections.abc import Callable

import numpy as np

from plait.errors import CompileError
from plait.frontends.onnx.registry import choose
from plait.ir.types import Array

_ZERO = 1e-7  # SOFTMAX_ZERO leaves out a score of at most this magnitude
_WINITZKI = 0.147  # the constant in his approximation of the inverse error function


def logistic(scores: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-scores)))


def _softmax(scores: Array, is_kept: Array | bool = True) -> Array:
    powers = np.where(is_kept, np.exp(scores - scores.max(1, keepdims=True)), 0)
    return np.asarray(powers / powers.sum(1, keepdims=True))


def _probit(scores: Array) -> Array:
    """By the approximation that ONNX Runtime and ONNX's reference share."""
    centred = 2 * scores - 1
    log = np.log1p(-centred * centred)
    middle = 2 / (np.pi * _WINITZKI) + log / 2
    root = np.sqrt(middle * middle - log / _WINITZKI)
    return np.asarray(np.copysign(np.sqrt(2 * (root - middle)), centred))


TRANSFORMS: dict[str, Callable[[Array], Array]] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": _softmax,
    "LOGISTIC": logistic,
    "SOFTMAX_ZERO": lambda scores: _softmax(scores, ~(abs(scores) <= _ZERO)),
    "PROBIT": _probit,
}
"""In the order of the numbers that TreeEnsemble gives them."""


def transformed(scores: Array, transform: str) -> Array:
    """A single column takes no transform but PROBIT."""
    function = choose("post_transform", transform, TRANSFORMS)
    return function(scores) if scores.shape[1] > 1 or transform == "PROBIT" else scores


def check_transform(transform: str, *, has_one_score_for_two: bool = False) -> None:
    choose("post_transform", transform, TRANSFORMS)
    if has_one_score_for_two and transform == "PROBIT":
        raise CompileError("PROBIT is not defined where two classes share one score")


def both_classes(score: Array, transform: str, *, is_probability: bool) -> Array:
    """The two columns of a binary classifier, from the probability or the margin of the second."""
    if transform == "LOGISTIC":
        return logistic(np.hstack([-score, score]))
    return np.hstack([is_probability - score, score])
