"""Fourier transforms, computed in float64, and the mel scale. A complex number is a last axis."""

import numpy as np

from plait.frontends.onnx.registry import OnnxCall, Operators, dtype_of, scalar
from plait.ir.assumptions import ShapeError
from plait.ir.sizes import product
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites.fourier import fourier
from plait.ops.composites.shaping import move_axis, narrow, pad
from plait.ops.composites.tracer import Tracer, maximum, where
from plait.ops.views import Window

operators = Operators()


@operators.add("DFT", 17)
def _dft(
    call: OnnxCall,
    x: Tracer,
    dft_length: Tracer | None = None,
    axis: Tracer | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Tracer:
    if isinstance(axis, Tracer):
        axis = call.integer(axis)
    along = x.axis((-2 if call.opset >= 20 else 1) if axis is None else axis)
    if along == x.rank - 1:
        raise ShapeError(f"the last axis of {x} holds the parts of complex numbers")
    if dft_length:
        length = call.integer(dft_length)
    else:
        length = call.assumptions.fix(x.shape[along])
        length = 2 * (length - 1) if inverse and onesided else length
    y = _transform(move_axis(x, along, x.rank - 2), length, bool(inverse), bool(onesided))
    return move_axis(y, x.rank - 2, along).cast(x.dtype)


@operators.add("STFT", 17)
def _stft(
    call: OnnxCall,
    x: Tracer,
    frame_step: Tracer,
    window: Tracer | None = None,
    frame_length: Tracer | None = None,
    *,
    onesided: int = 1,
) -> Tracer:
    x = x.reshape((*x.shape, 1)) if x.rank == 2 else x  # as PyTorch exports a real signal
    if x.rank != 3:
        raise ShapeError(f"{x} is not a batch of signals")
    size = (
        call.integer(frame_length) if frame_length else window.shape[-1] if window else x.shape[1]
    )
    length, step = call.assumptions.fix(size), call.integer(frame_step)
    if min(length, step) < 1 or not call.assumptions.assume(x.shape[1] - length):
        raise ShapeError(f"cannot cut {x} into frames of {length} that are {step} apart")
    frames = x.cast(DType.FLOAT64).apply(Window((1,), (length,), (step,), (1,)))
    if window:
        frames = frames * window.conform([length]).cast(DType.FLOAT64)
    return _transform(frames.transpose([0, 1, 3, 2]), length, False, bool(onesided)).cast(x.dtype)


def _transform(x: Tracer, length: int, inverse: bool, onesided: bool) -> Tracer:
    """Along the last axis but one, which is first cut or padded to `length`."""
    *outer, given, parts = *x.shape[:-1], x.assumptions.fix(x.shape[-1])
    if parts not in (1, 2) or length < 1:
        raise ShapeError(f"cannot take a Fourier transform of length {length} of {x}")
    rows, unique = product(outer), length // 2 + 1
    x = x.cast(DType.FLOAT64).reshape((rows, given, parts))
    kept = unique if inverse and onesided else length
    x = pad(x, [(0, 0), (0, kept - given), (0, 0)], 0)
    if inverse and onesided:
        # A bin and its mirror image add up to twice its real part.
        counts = np.where(2 * np.arange(unique) % length == 0, 1.0, 2.0)[:, None]
        x = pad(x * x.composer.constant(counts), [(0, 0), (0, length - unique), (0, 0)], 0)
    y = fourier(x, unique if onesided and not inverse else length, 1 if inverse else -1)
    if inverse:
        y = (narrow(y, 2, 0, 1) if onesided else y) / length
    return y.reshape((*outer, *y.shape[1:]))


@operators.add("MelWeightMatrix", 17)
def _mel_weight_matrix(
    call: OnnxCall,
    num_mel_bins: Tracer,
    dft_length: Tracer,
    sample_rate: Tracer,
    lower_edge_hertz: Tracer,
    upper_edge_hertz: Tracer,
    *,
    output_datatype: int = 1,
) -> Tracer:
    bands, length = call.size(num_mel_bins), call.size(dft_length)
    if not (call.assumptions.assume(bands) and call.assumptions.assume(length)):
        raise ShapeError("its number of bands and its length cannot be negative")
    low, high = (
        (scalar(edge).cast(DType.FLOAT64) / 700).apply(ew.LOG1P)
        for edge in (lower_edge_hertz, upper_edge_hertz)
    )
    mels = call.composer.iota(bands + 2).cast(DType.FLOAT64) * ((high - low) / (bands + 2)) + low
    hertz = mels.apply(ew.EXPM1) * 700
    edges = (hertz * (length + 1) / scalar(sample_rate).cast(DType.FLOAT64)).apply(ew.FLOOR)
    left, centre, right = (narrow(edges, 0, n, bands) for n in range(3))
    bins = call.composer.iota(length // 2 + 1).cast(DType.FLOAT64).along(0, 2)
    rising, falling = (bins - left) / (centre - left), (right - bins) / (right - centre)
    weights = where(bins.equals(centre), 1, maximum(where(bins < centre, rising, falling), 0))
    return weights.cast(dtype_of(output_datatype))
