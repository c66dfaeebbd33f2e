"""The derivative of a Fourier transform. It is linear, and its adjoint is the inverse, unscaled."""

from collections.abc import Callable

from plait.frontends.numpy.derivatives.linearising import Linearised, with_rule
from plait.frontends.numpy.derivatives.matrices import Matrix
from plait.frontends.numpy.tensors import TracedTensor
from plait.ir.sizes import Size, maximum
from plait.ops.assembling import Pad
from plait.ops.composites.tracer import Tracer, where

_ADJOINTS = {"fft": "ifft", "ifft": "fft", "rfft": "irfft", "irfft": "rfft"}


def transform(
    run: Callable[..., TracedTensor], kind: str, x: TracedTensor, n: Size, scale: Tracer | None
) -> TracedTensor:
    def forward(dx: Matrix) -> list[Matrix]:
        return [Matrix(run(kind, dx.tensor, n, scale))]

    def backward(g: Matrix) -> list[Matrix]:
        given = _weighed(g.tensor, n, 0.5) if kind == "rfft" else g.tensor
        found = run(_ADJOINTS[kind], given, n, scale)
        return [Matrix(_resized(_weighed(found, n, 2) if kind == "irfft" else found, x.shape[-1]))]

    return with_rule(lambda y: Linearised(forward(y), forward, backward), x)[0]


def _weighed(x: TracedTensor, n: Size, weight: float) -> TracedTensor:
    """In half a spectrum, all but the first and the middle term stand for two."""
    places = x.trace.iota(x.shape[-1])
    is_single = places.equals(0) | (places * 2).equals(n)
    return x.map(lambda part: where(is_single, part, part * weight))


def _resized(x: TracedTensor, length: Size) -> TracedTensor:
    """The adjoint of cutting is padding, and that of padding is cutting."""
    pad = Pad((*[(0, 0)] * (x.ndim - 1), (0, maximum(length - x.shape[-1], 0))))
    return x.map(lambda part: part.apply(pad, part.like(0))).narrow(x.ndim - 1, 0, length)
