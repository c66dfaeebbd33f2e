"""One Fourier transform along the last axis, through the inner loops of NumPy's pocketfft."""

import numpy as np

from plait.frontends.numpy.routines.calling import Core, InnerLoop
from plait.frontends.numpy.tensors import Tensor
from plait.ir.sizes import Size, ceil_divide, maximum, product
from plait.ops.composites.terms import Term

_MIN_RUN, _MAX_RUNS = 8, 16
"""Each call makes a plan, and takes several rows along its lanes."""


def transform(kind: str, x: Tensor, n: Size, scale: Term) -> Tensor:
    """`kind` is fft, ifft, rfft or irfft. Rows are cut or padded to the length that `n` needs."""
    assumptions, real = x.trace.assumptions, x.real.dtype.numpy
    whole = np.result_type(real, np.complex64)
    given, made = Core(whole, x.shape[-1:]), Core(whole, (n,))
    if kind == "rfft":
        if assumptions.is_run_time(n):  # its parity picks the loop
            return transform("fft", x, n, scale).narrow(x.ndim - 1, 0, n // 2 + 1)
        kind = "rfft_n_even" if assumptions.decide_equal(n % 2, 0) else "rfft_n_odd"
        given, made = Core(real, given.shape), Core(whole, (n // 2 + 1,))
    elif kind == "irfft":
        made = Core(real, (n,))
    sizes, stack = (*given.shape, *made.shape), x.shape[:-1]
    loop = InnerLoop("numpy.fft._pocketfft_umath", kind, [given, Core(real)], [made], sizes)
    run = _MIN_RUN * maximum(ceil_divide(product(stack), _MIN_RUN * _MAX_RUNS), 1)
    return loop.over([x, Tensor(scale)], stack, 20 * n + 500, run)[0]
