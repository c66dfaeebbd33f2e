"""The linear models of ai.onnx.ml, and its support vector machines, which are linear in kernels."""

from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np

from plait.frontends.onnx.ml.definitions import (
    ML,
    Floats,
    column,
    constant_like,
    matrix,
    samples,
)
from plait.frontends.onnx.ml.scores import best_label, both_classes, label_at, transformed
from plait.frontends.onnx.registry import Ints, Operators, choose
from plait.ir.graph import require
from plait.ir.types import Array, DType
from plait.ops import elementwise as ew
from plait.ops.composites.indexing import take
from plait.ops.composites.loops import Iteration, LoopOutputs, loop
from plait.ops.composites.products import matmul
from plait.ops.composites.reductions import arg_reduce, reduce, reduce_sum
from plait.ops.composites.shaping import concatenate, narrow, pick
from plait.ops.composites.tracer import Tracer, clip, where

operators = Operators()

# libsvm's limits for coupling, which decide its results.
_MIN_PROBABILITY = 1e-7
_TOLERANCE = 0.005
_MAX_SWEEPS = 100


def _features(x: Tracer) -> Tracer:
    return samples(x).cast(DType.FLOAT32)


def _affine(x: Tracer, coefficients: Floats, intercepts: Floats, count: int) -> Tracer:
    require(len(intercepts) in (0, 1, count), f"it needs {count} intercept(s)")
    scores = matmul(x, constant_like(x, matrix("coefficients", coefficients, count).T))
    return scores + constant_like(x, intercepts) if intercepts else scores


@operators.add(f"{ML}.LinearRegressor", 1)
def _linear_regressor(
    x: Tracer,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Tracer:
    return transformed(_affine(_features(x), coefficients, intercepts, targets), post_transform)


@operators.add(f"{ML}.LinearClassifier", 1)
def _linear_classifier(
    x: Tracer,
    *,
    coefficients: Floats,
    classlabels_ints: Ints = (),
    classlabels_strings: Sequence[str] = (),
    intercepts: Floats = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> list[Tracer]:
    labels = column(classlabels_strings, classlabels_ints)
    count = len(intercepts or labels)
    require(len(labels) == max(count, 2), f"it has {len(labels)} label(s) for {count} score(s)")
    scores = _affine(_features(x), coefficients, intercepts, count)
    if count > 1:
        return [best_label(labels, scores), transformed(scores, post_transform)]
    return [label_at(labels, scores > 0), both_classes(scores, post_transform, is_probability=True)]


def _similarities(x: Tracer, kind: str, parameters: Floats, vectors: Floats, count: int) -> Tracer:
    """The kernel function, of each sample and each of `count` support vectors."""
    require(len(parameters) in (0, 3), "it needs three kernel_params")
    gamma, shift, degree = parameters or (0, 0, 0)
    support = matrix("numbers of support_vectors", vectors, count).T

    def products() -> Tracer:
        return matmul(x, constant_like(x, support))

    kernels: dict[str, Callable[[], Tracer]] = {
        "LINEAR": products,
        "POLY": lambda: (gamma * products() + shift) ** degree,
        "RBF": lambda: (-gamma * _squared_distances(x, support)).apply(ew.EXP),
        "SIGMOID": lambda: (gamma * products() + shift).apply(ew.TANH),
    }
    return choose("kernel_type", kind, kernels)()


def _squared_distances(x: Tracer, points: Array) -> Tracer:
    """To each column of `points`, by a matmul. Its terms cancel, so they are centred float64."""
    centre = points.mean(1)
    wide, points = (
        x.conform((x.shape[0], len(centre))).cast(DType.FLOAT64),
        points - centre[:, None],
    )
    wide -= constant_like(wide, centre)
    crossed = matmul(wide, constant_like(wide, -2 * points))
    lengths = constant_like(wide, (points * points).sum(0))
    return (crossed + lengths + reduce_sum(wide * wide, [1])).cast(x.dtype)


@operators.add(f"{ML}.SVMRegressor", 1)
def _svm_regressor(
    x: Tracer,
    *,
    coefficients: Floats,
    rho: Floats,
    kernel_params: Floats = (),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",  # has no effect in ONNX Runtime
    support_vectors: Floats = (),
) -> Tracer:
    x = _features(x)
    if n_supports:
        x = _similarities(x, kernel_type, kernel_params, support_vectors, n_supports)
    scores = _affine(x, coefficients, rho[:1], 1)
    return where(scores > 0, scores.like(1), -1) if one_class else scores


@operators.add(f"{ML}.SVMClassifier", 1)
def _svm_classifier(
    x: Tracer,
    *,
    coefficients: Floats,
    rho: Floats,
    classlabels_ints: Ints = (),
    classlabels_strings: Sequence[str] = (),
    kernel_params: Floats = (),
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Floats = (),
    prob_b: Floats = (),
    support_vectors: Floats = (),
    vectors_per_class: Ints = (),
) -> list[Tracer]:
    """With support vectors, each pair of classes has a machine, which votes for one of the two."""
    x, labels = _features(x), column(classlabels_strings, classlabels_ints)
    count, total = len(labels), sum(vectors_per_class)
    if not total:
        return _linear_svm(x, labels, coefficients, rho[:1], post_transform)
    pairs = count * (count - 1) // 2
    is_valid = len(vectors_per_class) == count > 1 and min(vectors_per_class) >= 0
    require(is_valid, f"its vectors_per_class are not counts for {count} classes")
    require(
        len(coefficients) == (count - 1) * total, f"it needs {(count - 1) * total} coefficients"
    )
    is_valid = len(rho) == pairs and len(prob_a) == len(prob_b) and len(prob_a) in (0, pairs)
    require(is_valid, f"rho, and any prob_a and prob_b, need {pairs} number(s) each")

    kernels = _similarities(x, kernel_type, kernel_params, support_vectors, total)
    duals = matrix("coefficients", coefficients, count - 1).T
    scores = _pair_scores(kernels, duals, vectors_per_class) + constant_like(x, rho)
    votes = reduce_sum(_by_classes(scores > 0, ~(scores > 0), count).cast(DType.INT32), [2])
    label = best_label(labels, votes.reshape((x.shape[0], count)))
    if prob_a:
        logits = scores * constant_like(x, prob_a) + constant_like(x, prob_b)
        scores = _coupled((-logits).cast(DType.FLOAT64).apply(ew.LOGISTIC), count).cast(x.dtype)
    elif count == 2:
        is_probability = post_transform != "NONE"
        return [label, both_classes(scores, post_transform, is_probability=is_probability)]
    return [label, transformed(scores, post_transform)]


def _pair_scores(kernels: Tracer, duals: Array, lengths: Ints) -> Tracer:
    """For each pair of classes: the weighted sum over the support vectors of both."""
    count = len(lengths)
    if count == 2:
        return matmul(kernels, constant_like(kernels, duals))
    parts = [
        matmul(narrow(kernels, 1, start, n), constant_like(kernels, duals[start : start + n]))
        for start, n in zip(accumulate(lengths, initial=0), lengths, strict=False)
    ]
    sums, (first, second) = concatenate(parts, 1), np.triu_indices(count, 1)
    places = first * (count - 1) + second - 1, second * (count - 1) + first
    left, right = (take(sums, kernels.composer.constant(at), 1) for at in places)
    return left + right


def _by_classes(firsts: Tracer, seconds: Tracer, count: int) -> Tracer:
    """[sample, class, other class], from a column for each pair's first class and its second.

    The diagonal is zero.
    """
    first, second = np.triu_indices(count, 1)
    pair = np.zeros((count, count), np.int64)
    pair[first, second] = pair[second, first] = range(len(first))
    constant = firsts.composer.constant
    above, below = (take(x, constant(pair), 1) for x in (firsts, seconds))
    is_below = np.tri(count, k=-1, dtype=bool)
    return where(constant(is_below.T), above, where(constant(is_below), below, 0))


def _linear_svm(
    x: Tracer, labels: Array, coefficients: Floats, rho: Floats, transform: str
) -> list[Tracer]:
    scores = _affine(x, coefficients, rho, len(labels))
    best = arg_reduce(ew.MAXIMUM, scores, 1)
    if len(labels) == 2:  # the larger score speaks for the second class, whatever its column
        larger = reduce(ew.MAXIMUM, scores, [1])
        best = where(larger >= 0.5 if min(coefficients) >= 0 else larger > 0, 1, best)
    return [label_at(labels, best), transformed(scores, transform)]


def _coupled(chances: Tracer, count: int) -> Tracer:
    """The probability of each class, from the chance that the first class of each pair wins.

    This is the second method of Wu, Lin and Weng: it minimises p Q p by coordinate descent.
    """
    composer, shape = chances.composer, (chances.shape[0], count)
    chances = clip(chances, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    wins, classes = _by_classes(chances, 1 - chances, count), composer.iota(count)
    diagonal = reduce_sum(wins * wins, [1])
    q = where(classes.equals(classes.along(0, 2)), diagonal, -wins * wins.transpose([0, 2, 1]))

    def sweep(outer: Iteration) -> LoopOutputs:
        (start,) = outer.carried
        slopes = reduce_sum(q * start.reshape((shape[0], 1, count)), [2]).reshape(shape)
        error = reduce(ew.MAXIMUM, abs(reduce_sum(start * slopes, [1]) - slopes), [1])
        is_open = ~(error < _TOLERANCE / count)

        def descend(now: Iteration) -> LoopOutputs:
            p, slopes = now.carried
            row = pick(q, 1, now.position)
            residual = reduce_sum(p * slopes, [1]) - narrow(slopes, 1, now.position, 1)
            step = where(is_open, residual / narrow(row, 1, now.position, 1), 0)
            p = where(classes.equals(now.counter), p + step, p)
            return LoopOutputs([p / (1 + step), (slopes + step * row) / (1 + step)])

        go = reduce_sum(is_open.cast(DType.INT64), [0, 1]).reshape(()) > 0
        (end, _), _ = loop(composer, count, [start, slopes], descend, go)
        return LoopOutputs([end], go=go)

    uniform = chances.like(1 / count).broadcast(shape)
    return loop(composer, max(_MAX_SWEEPS, count), [uniform], sweep)[0][0]
