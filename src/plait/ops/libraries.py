"""Matmul and convolution as cuBLAS and cuDNN take them. Only a device's format passes emit these.

They fuse with nothing, and each input must lie in memory.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plait.ir.graph import Op, Pattern, Resolve, require
from plait.ir.sizes import Size
from plait.ir.types import Array, Shape, TensorType
from plait.ops.contractions import Conv, MatMul
from plait.records import dataclass


class Matrices(NamedTuple):
    """The layout of a strided batch of matrices within a tensor, as BLAS describes one.

    A line is a row, or a column if `is_transposed`. Its elements are adjacent, and the lines of
    one matrix do not overlap.
    """

    offset: Size
    stride: Size  # from one matrix to the next, which may be 0
    line_stride: Size  # the leading dimension
    is_transposed: bool

    def read(self, tensor: Array, shape: Shape, resolve: Resolve) -> Array:
        matrix, row, column = np.indices([resolve(size) for size in shape], sparse=True)
        line, place = (column, row) if self.is_transposed else (row, column)
        start = resolve(self.offset) + matrix * resolve(self.stride)
        return np.take(tensor, start + line * resolve(self.line_stride) + place)


@dataclass(frozen=True)
class LibraryMatMul(Op):
    """A batched GEMM. `(left, right)` gives `[batch, rows, columns]`. A third input is a bias."""

    pattern = Pattern.OPAQUE
    batch: Size
    rows: Size
    columns: Size
    depth: Size
    left: Matrices
    right: Matrices

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        left, _, *bias = inputs
        is_valid = all(x.dtype is left.dtype for x in inputs) and left.dtype.is_float
        require(is_valid, f"cannot multiply {list(inputs)}")
        require(all(x.elements == self.columns for x in bias), "the bias must be as long as a row")
        return left.with_shape((self.batch, self.rows, self.columns))

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        left = self.left.read(inputs[0], (self.batch, self.rows, self.depth), resolve)
        right = self.right.read(inputs[1], (self.batch, self.depth, self.columns), resolve)
        result = MatMul().evaluate([left, right], resolve)
        return result + inputs[2].reshape(-1) if len(inputs) == 3 else result


@dataclass(frozen=True)
class LibraryConv(Op):
    """A library's convolution: `conv`, with symmetric padding.

    With channels last, the weight is `[out, *window, in / groups]`.
    """

    pattern = Pattern.OPAQUE
    conv: Conv

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        x, weight = inputs
        require(all(a == b for a, b in self.conv.padding), "its padding must be symmetric")
        if self.conv.channels_last:
            weight = weight.with_shape((*weight.shape[1:], weight.shape[0]))
        return self.conv.infer([x, weight])

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        x, weight = inputs
        if self.conv.channels_last:
            weight = np.moveaxis(weight, 0, -1)
        return self.conv.evaluate([x, weight], resolve)
