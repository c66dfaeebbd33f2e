"""Contractions: matmul and convolution. They may use FMA, and float16 accumulates in float32.

If the op `widens`, it takes integers of 8 or 16 bits, which may differ in sign, and gives int32. Or
it takes bfloat16, and gives float32.

If it has a `half`, it is in float32 but comes from a model in that 16-bit dtype, so a device may
run it in that dtype.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from plait.ir.graph import Op, Pattern, Resolve, require
from plait.ir.sizes import Size
from plait.ir.types import Array, DType, TensorType
from plait.ops.views import Window, window_count
from plait.records import dataclass


@dataclass(frozen=True)
class MatMul(Op):
    """Batched matmul, `[..., m, k]` by `[..., k, n]`. The second has the same batch, or none."""

    pattern = Pattern.CONTRACTION
    widens: bool = False
    half: DType | None = None

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        a, b = (_as_summed(type, self.widens) for type in inputs)
        if not (
            a.dtype is b.dtype
            and a.dtype.kind in "iuf"
            and min(a.rank, b.rank) >= 2
            and b.shape[:-2] in ((), a.shape[:-2])
            and a.shape[-1] == b.shape[-2]
        ):
            require(False, f"cannot multiply the matrices {a} and {b}")
        return a.with_shape((*a.shape[:-1], b.shape[-1]))

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        dtype = _as_summed(TensorType.of(inputs[0]), self.widens).dtype.numpy
        return np.asarray(np.matmul(*(_widened(array, dtype) for array in inputs)), dtype)


@dataclass(frozen=True)
class Conv(Op):
    """Cross-correlation over any number of spatial axes, with zeros for padding.

    | Format | Input and output | Weight |
    |---|---|---|
    | plain | `[batch, channels, *space]` | `[out, in / groups, *window]` |
    | `channels_last` | `[batch, *space, channels]` | `[*window, in / groups, out]` |

    The weight's shape is static, and no padding is negative.
    """

    pattern = Pattern.CONTRACTION
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: tuple[tuple[Size, Size], ...]
    groups: int = 1
    channels_last: bool = False
    widens: bool = False
    half: DType | None = None

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        x, w = (_as_summed(type, self.widens) for type in inputs)
        problem = f"cannot convolve {x} with {w} in {self.groups} group(s)"
        ranks = {x.rank - 2, w.rank - 2, len(self.strides), len(self.dilations), len(self.padding)}
        require(x.dtype is w.dtype and x.dtype.kind in "iuf" and len(ranks) == 1, problem)
        require(all(isinstance(size, int) for size in w.shape), problem)
        if self.channels_last:
            (batch, *space, channels), (*window, each, out) = x.shape, w.shape
        else:
            (batch, channels, *space), (out, each, *window) = x.shape, w.shape
        require(channels == each * self.groups and out % self.groups == 0, problem)
        axes = zip(space, self.padding, window, self.strides, self.dilations, strict=True)
        space = [window_count(n + pad[0] + pad[1], k, s, d) for n, pad, k, s, d in axes]
        return x.with_shape((batch, *space, out) if self.channels_last else (batch, out, *space))

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        dtype = _as_summed(TensorType.of(inputs[0]), self.widens).dtype.numpy
        x, w = (_widened(array, dtype) for array in inputs)
        if not self.channels_last:
            x, w = np.moveaxis(x, 1, -1), np.moveaxis(w, (1, 0), (-2, -1))
        x = np.pad(x, [(0, 0), *((resolve(a), resolve(b)) for a, b in self.padding), (0, 0)])
        space = range(1, x.ndim - 1)
        windows = Window(tuple(space), w.shape[:-2], self.strides, self.dilations)
        patches = np.moveaxis(windows.evaluate([x], resolve), x.ndim - 1, -1)
        groups = zip(np.split(patches, self.groups, -1), np.split(w, self.groups, -1), strict=True)
        y = np.concatenate([np.tensordot(p, v, w.ndim - 1) for p, v in groups], -1)
        return np.asarray(y if self.channels_last else np.moveaxis(y, -1, 1), dtype)


def _as_summed(type: TensorType, widens: bool) -> TensorType:
    if widens and type.dtype is DType.BFLOAT16:
        return TensorType(DType.FLOAT32, type.shape)
    require(not widens or (type.dtype.is_integer and type.dtype.bytes < 4), "it widens no more")
    return TensorType(DType.INT32, type.shape) if widens else type


def _widened(array: Array, result: DTypeLike) -> Array:
    return array.astype(np.float32 if DType.of(result).is_half else result, copy=False)
