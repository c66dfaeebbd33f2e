"""The discrete Fourier transform, of a static length, as matmuls with constant matrices.

A signal has the shape `[rows, length, parts]`: one part if it is real, and else two. A long
transform is split into short ones, by the four steps of Cooley and Tukey, or by Bluestein's
convolution where its length is prime. So the time is `length * log(length)`.
"""

import math
from typing import cast

import numpy as np

from plait.ir.types import Array
from plait.ops.composites.products import matmul
from plait.ops.composites.shaping import flip, narrow, pad
from plait.ops.composites.tracer import Tracer

_LONGEST_DIRECT = 64
_LONGEST_DIRECT_PRIME = 400


def fourier(x: Tracer, count: int, sign: int = -1) -> Tracer:
    """The first `count` sums of `x[n] * exp(sign * 2j * pi * n * k / length)`, in two parts."""
    rows, length, parts = x.shape[0], *cast(tuple[int, int], x.shape[1:])
    if length > _LONGEST_DIRECT:
        first = max(n for n in range(1, math.isqrt(length) + 1) if length % n == 0)
        if first > 1:
            return narrow(_in_four_steps(x, first, length // first, sign), 1, 0, count)
        if length > _LONGEST_DIRECT_PRIME:
            return narrow(_by_convolution(x, length, sign), 1, 0, count)
    roots = _roots(sign * np.outer(np.arange(length), np.arange(count)), length)
    matrix = _parts(np.stack([roots, 1j * roots][:parts], 1)).reshape(length * parts, count * 2)
    y = matmul(x.reshape((rows, length * parts)), x.composer.constant(matrix, x.dtype))
    return y.reshape((rows, count, 2))


def _in_four_steps(x: Tracer, first: int, second: int, sign: int) -> Tracer:
    rows, _, parts = x.shape
    x = x.reshape((rows, first, second, parts)).transpose([0, 2, 1, 3])
    x = fourier(x.reshape((rows * second, first, parts)), first, sign)
    twiddles = _roots(sign * np.outer(np.arange(second), np.arange(first)), first * second)
    x = _times(x.reshape((rows, second, first, 2)), twiddles).transpose([0, 2, 1, 3])
    x = fourier(x.reshape((rows * first, second, 2)), second, sign)
    x = x.reshape((rows, first, second, 2)).transpose([0, 2, 1, 3])
    return x.reshape((rows, first * second, 2))


def _by_convolution(x: Tracer, length: int, sign: int) -> Tracer:
    size = 1 << (2 * length - 2).bit_length()
    chirp = _roots(sign * np.arange(length) ** 2, 2 * length)
    window = np.concatenate([chirp, np.zeros(size - 2 * length + 1), chirp[:0:-1]]).conj()
    x = _times(pad(x, [(0, 0), (0, 0), (0, 2 - x.shape[2])], 0), chirp)
    spectrum = fourier(pad(x, [(0, 0), (0, size - length), (0, 0)], 0), size)
    convolved = fourier(_times(spectrum, np.fft.fft(window) / size), size, 1)
    return _times(narrow(convolved, 1, 0, length), chirp)


def _times(x: Tracer, factors: Array) -> Tracer:
    real = x.composer.constant(factors.real[..., None], x.dtype)
    imaginary = x.composer.constant(factors.imag[..., None] * [-1, 1], x.dtype)
    return x * real + flip(x, x.rank - 1) * imaginary


def _roots(powers: Array, order: int) -> Array:
    """Roots of unity. Those on an axis are exact."""
    quarters, rest = np.divmod(4 * (powers % order), order)
    return np.asarray(np.array([1, 1j, -1, -1j])[quarters] * np.exp(0.5j * np.pi * rest / order))


def _parts(x: Array) -> Array:
    return np.stack([x.real, x.imag], -1)
