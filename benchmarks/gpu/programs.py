"""The GPU benchmark's programs. Each is made for a namespace: `numpy`, `jax.numpy` or `torch`."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

Program = Callable[[ModuleType], Callable[..., Any]]

# The sizes of all-MiniLM-L6-v2.
LAYERS, WIDTH, HEADS, INNER = 6, 384, 12, 1536
_ARRAYS_IN_A_LAYER = 16


def _gelu(xp: ModuleType, x: Any) -> Any:
    return 0.5 * x * (1 + xp.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))


def _softmax(xp: ModuleType, x: Any) -> Any:
    e = xp.exp(x - xp.amax(x, axis=-1, keepdims=True))
    return e / xp.sum(e, axis=-1, keepdims=True)


def _norm(xp: ModuleType, x: Any, scale: Any, shift: Any) -> Any:
    centred = x - xp.mean(x, axis=-1, keepdims=True)
    variance = xp.mean(centred * centred, axis=-1, keepdims=True)
    return centred / xp.sqrt(variance + 1e-5) * scale + shift


def _parts(xp: ModuleType) -> tuple[Callable[..., Any], ...]:
    """GELU, softmax, the norm, a dense layer and attention. PyTorch gets its own functions."""
    if xp.__name__ == "torch":
        f = xp.nn.functional
        return (
            lambda x: f.gelu(x, approximate="tanh"),
            lambda x: f.softmax(x, -1),
            lambda x, scale, shift: f.layer_norm(x, x.shape[-1:], scale, shift),
            f.linear,
            f.scaled_dot_product_attention,
        )
    return (
        lambda x: _gelu(xp, x),
        lambda x: _softmax(xp, x),
        lambda x, scale, shift: _norm(xp, x, scale, shift),
        lambda x, weight, bias: x @ weight.T + bias,
        lambda q, k, v: _softmax(xp, q @ k.mT * (WIDTH // HEADS) ** -0.5) @ v,
    )


def elementwise(xp: ModuleType) -> Callable[..., Any]:
    gelu = _parts(xp)[0]
    return lambda x, scale, shift: gelu(x * scale + shift)


def softmax(xp: ModuleType) -> Callable[..., Any]:
    along_rows = _parts(xp)[1]
    return lambda x, scale, shift: along_rows(x * scale + shift)


def layer_norm(xp: ModuleType) -> Callable[..., Any]:
    return _parts(xp)[2]


def standardise(xp: ModuleType) -> Callable[..., Any]:
    def by_column(x: Any) -> Any:
        centred = x - xp.mean(x, axis=0)
        return centred / xp.sqrt(xp.mean(centred * centred, axis=0))

    return by_column


def symmetrise(xp: ModuleType) -> Callable[..., Any]:
    return lambda x: (x + x.T) * 0.5


def laplacian(xp: ModuleType) -> Callable[..., Any]:
    return lambda x: x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:] - 4 * x[1:-1, 1:-1]


def log_sum_exp(xp: ModuleType) -> Callable[..., Any]:
    def of_columns(x: Any) -> Any:
        top = xp.amax(x, axis=0)
        return top + xp.log(xp.sum(xp.exp(x - top), axis=0))

    return of_columns


def gravity(xp: ModuleType) -> Callable[..., Any]:
    def accelerations(positions: Any) -> Any:
        gaps = positions[None] - positions[:, None]
        squares = xp.sum(gaps * gaps, axis=-1, keepdims=True) + 0.1
        return xp.sum(gaps / (squares * xp.sqrt(squares)), axis=1)

    return accelerations


def normal(*shapes: tuple[int, ...]) -> list[np.ndarray]:
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, np.float32) for shape in shapes]


def encoder(xp: ModuleType) -> Callable[..., Any]:
    """The layers of a transformer, from embeddings on."""
    gelu, _, norm, dense, attend = _parts(xp)

    def heads(x: Any) -> Any:
        return x.reshape(x.shape[0], x.shape[1], HEADS, WIDTH // HEADS).swapaxes(1, 2)

    def encode(x: Any, *weights: Any) -> Any:
        for start in range(0, len(weights), _ARRAYS_IN_A_LAYER):
            w = weights[start : start + _ARRAYS_IN_A_LAYER]
            q, k, v = [heads(dense(x, w[n], w[n + 1])) for n in (0, 2, 4)]
            mixed = attend(q, k, v).swapaxes(1, 2).reshape(x.shape)
            x = norm(x + dense(mixed, w[6], w[7]), w[12], w[13])
            x = norm(x + dense(gelu(dense(x, w[8], w[9])), w[10], w[11]), w[14], w[15])
        return x

    return encode


def encoder_arrays(batch: int, length: int) -> list[np.ndarray]:
    """The input. Then for each layer, six weights with their biases, and two norms' vectors."""
    random = np.random.default_rng(0)
    arrays = [random.normal(size=(batch, length, WIDTH))]
    for _ in range(LAYERS):
        for after, before in [(WIDTH, WIDTH)] * 4 + [(INNER, WIDTH), (WIDTH, INNER)]:
            arrays += random.normal(0, before**-0.5, (after, before)), random.normal(0, 0.1, after)
        arrays += (random.normal(mean, 0.1, WIDTH) for mean in (1, 0, 1, 0))
    return [array.astype(np.float32) for array in arrays]
