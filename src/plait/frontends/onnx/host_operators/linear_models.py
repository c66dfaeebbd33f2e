"""The linear models of ai.onnx.ml, and its support vector machines, which are linear in kernels."""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import TypeAlias

import numpy as np

from plait.frontends.onnx.host_operators.definitions import (
    ML,
    HostKernel,
    HostOperators,
    HostType,
    column,
    samples,
)
from plait.frontends.onnx.host_operators.scores import (
    both_classes,
    check_transform,
    logistic,
    transformed,
)
from plait.frontends.onnx.registry import Ints, choose
from plait.ir.types import Array

operators = HostOperators()

Floats: TypeAlias = Sequence[float]

# libsvm's limits for coupling, which decide its results.
_LEAST_PROBABILITY = 1e-7
_TOLERANCE = 0.005
_MOST_SWEEPS = 100


def _affine(coefficients: Floats, intercepts: Floats, count: int) -> Callable[[Array], Array]:
    weights = np.reshape(coefficients, (count, -1)).T
    shift = np.broadcast_to(intercepts or 0.0, count)
    return lambda x: samples(x) @ weights + shift


@operators.add(f"{ML}.LinearRegressor")
def _linear_regressor(
    *, coefficients: Floats, intercepts: Floats = (), post_transform: str = "NONE", targets: int = 1
) -> HostKernel:
    check_transform(post_transform)
    score = _affine(coefficients, intercepts, targets)
    return HostKernel(
        lambda x: [transformed(score(x), post_transform)],
        lambda x: [HostType(np.float32, (x.rows, targets))],
    )


@operators.add(f"{ML}.LinearClassifier")
def _linear_classifier(
    *,
    coefficients: Floats,
    classlabels_ints: Ints = (),
    classlabels_strings: Sequence[str] = (),
    intercepts: Floats = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> HostKernel:
    labels = column(classlabels_strings, classlabels_ints)
    count = len(intercepts or labels)
    if len(labels) != max(count, 2):
        raise ValueError(f"it has {len(labels)} label(s) for {count} score(s)")
    check_transform(post_transform, has_one_score_for_two=count == 1)
    score = _affine(coefficients, intercepts, count)

    def run(x: Array) -> list[Array]:
        scores = score(x)
        if count > 1:
            return [labels[scores.argmax(1)], transformed(scores, post_transform)]
        best = (scores[:, 0] > 0).astype(int)
        return [labels[best], both_classes(scores, post_transform, is_probability=True)]

    return HostKernel(run, classifier_types(labels, len(labels)))


def classifier_types(labels: Array, width: int) -> Callable[[HostType], list[HostType]]:
    return lambda x: [HostType(labels.dtype, (x.rows,)), HostType(np.float32, (x.rows, width))]


def _similarity(
    kind: str, parameters: Floats, vectors: Floats, count: int
) -> Callable[[Array], Array]:
    """The kernel function, of each sample and each of `count` support vectors."""
    gamma, shift, degree = parameters or (0, 0, 0)
    support = np.reshape(vectors, (count, -1)).T

    def radial(x: Array) -> Array:
        x, centred = x - support.mean(1), support - support.mean(1, keepdims=True)
        squares = (x * x).sum(1, keepdims=True) - 2 * x @ centred + (centred * centred).sum(0)
        return np.asarray(np.exp(-gamma * squares))

    kernels: dict[str, Callable[[Array], Array]] = {
        "LINEAR": lambda x: x @ support,
        "POLY": lambda x: (gamma * (x @ support) + shift) ** degree,
        "RBF": radial,
        "SIGMOID": lambda x: np.tanh(gamma * (x @ support) + shift),
    }
    kernel = choose("kernel_type", kind, kernels)
    return lambda x: kernel(samples(x))


@operators.add(f"{ML}.SVMRegressor")
def _svm_regressor(
    *,
    coefficients: Floats,
    rho: Floats,
    kernel_params: Floats = (),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",  # has no effect in ONNX Runtime
    support_vectors: Floats = (),
) -> HostKernel:
    score = _affine(coefficients, rho[:1], 1)
    features: Callable[[Array], Array] = samples
    if n_supports:
        features = _similarity(kernel_type, kernel_params, support_vectors, n_supports)

    def run(x: Array) -> list[Array]:
        scores = score(features(x))
        return [np.where(scores > 0, 1, -1) if one_class else scores]

    return HostKernel(run, lambda x: [HostType(np.float32, (x.rows, 1))])


@operators.add(f"{ML}.SVMClassifier")
def _svm_classifier(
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
) -> HostKernel:
    """With support vectors, each pair of classes has a machine, which votes for one of the two."""
    labels = column(classlabels_strings, classlabels_ints)
    count, total = len(labels), sum(vectors_per_class)
    if not total:
        return _linear_svm(labels, coefficients, rho[0], post_transform)
    has_one_score = count == 2 and not prob_a
    check_transform(post_transform, has_one_score_for_two=has_one_score)
    similarity = _similarity(kernel_type, kernel_params, support_vectors, total)
    duals, owners = np.reshape(coefficients, (count - 1, total)), np.arange(count)
    owners = owners.repeat(vectors_per_class)
    pairs = np.array(list(combinations(range(count), 2)))

    def run(x: Array) -> list[Array]:
        kernels = similarity(x)
        # For each class and each other class: the sum over the former's support vectors.
        sums = np.stack([kernels[:, owners == n] @ duals[:, owners == n].T for n in range(count)])
        first, second = pairs[:, 0], pairs[:, 1]
        scores = (sums[first, :, second - 1] + sums[second, :, first]).T + rho
        winners: Array = np.where(scores > 0, first, second)
        votes = np.stack([(winners == n).sum(1) for n in range(count)], 1)
        if has_one_score:
            scores = both_classes(scores, post_transform, is_probability=post_transform != "NONE")
        else:
            if prob_a:
                scores = _coupled(logistic(-(scores * prob_a + prob_b)), pairs, count)
            scores = transformed(scores, post_transform)
        return [labels[votes.argmax(1)], scores]

    return HostKernel(run, classifier_types(labels, count if prob_a else max(len(pairs), 2)))


def _linear_svm(labels: Array, coefficients: Floats, rho: float, transform: str) -> HostKernel:
    check_transform(transform)
    score = _affine(coefficients, [rho], len(labels))

    def run(x: Array) -> list[Array]:
        scores = score(x)
        best = scores.argmax(1)
        if len(labels) == 2:  # the larger score speaks for the second class, whatever its column
            best[scores.max(1) >= 0.5 if min(coefficients) >= 0 else scores.max(1) > 0] = 1
        return [labels[best], transformed(scores, transform)]

    return HostKernel(run, classifier_types(labels, len(labels)))


def _coupled(chances: Array, pairs: Array, count: int) -> Array:
    """The probability of each class, from the chance that the first class of each pair wins.

    This is the second method of Wu, Lin and Weng: it minimises p Q p by coordinate descent.
    """
    chances = chances.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    wins, (first, second) = np.zeros((len(chances), count, count)), pairs.T
    wins[:, first, second], wins[:, second, first] = chances, 1 - chances
    q = np.eye(count) * (wins * wins).sum(1, keepdims=True) - wins * wins.transpose(0, 2, 1)
    p = np.full((len(chances), count), 1 / count)

    def residuals() -> Array:
        slopes = np.einsum("nij,nj->ni", q, p)
        return np.asarray((p * slopes).sum(1, keepdims=True) - slopes)

    for _ in range(max(_MOST_SWEEPS, count)):
        is_open = ~(abs(residuals()).max(1) < _TOLERANCE / count)
        if not is_open.any():
            break
        for n in range(count):
            step = np.where(is_open, residuals()[:, n] / q[:, n, n], 0)
            p[:, n] += step
            p /= 1 + step[:, None]
    return p
