"""Narrow weights: float32 tensors that are stored as 16-bit floats, or as int8 or int4 blocks."""

from collections.abc import Sequence
from enum import Enum
from math import ceil
from typing import Self

import numpy as np

from plait.ir.graph import Op, Pattern, Resolve, require
from plait.ir.types import Array, DType, TensorType
from plait.records import dataclass

BYTES_HEADER = 3
"""The int32 words of header in a block of `QuantiseRows`."""
LEAST_PEAK = 2.0**-120
"""A block with no larger magnitude rounds to zeros, since the reciprocal of its step overflows."""
SHORTEST_BLOCK = 16
"""Of `QuantiseRows`."""

_SAMPLE_ROWS = 2
_CHUNK = 1 << 18


class Left(Enum):
    """The format of the left operand of a `QuantizedMatMul`."""

    FLOATS = "floats"
    BYTES = "bytes"  # from `QuantiseRows`, with zero points of 0
    SHIFTED_BYTES = "shifted bytes"  # with one zero point for all blocks


class NarrowWeight(Op):
    """A float32 matrix that is made from narrower constants.

    It is not folded, and stays beside its users. Format selection must replace it.
    """

    pattern = Pattern.VIRTUAL


@dataclass(frozen=True)
class Widen(NarrowWeight):
    """A float16 or bfloat16 weight, as float32."""

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        require(inputs[0].dtype.is_half, f"cannot widen {inputs[0]}")
        return TensorType(DType.FLOAT32, inputs[0].shape)

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        return inputs[0].astype(np.float32)


@dataclass(frozen=True)
class Dequantise(NarrowWeight):
    """Blockwise dequantisation. `(codes, zeros, scales)` gives `(code - zero) * scale`, `[k, n]`.

    The codes are unsigned, in uint8 `[n, k * bits / 8]`, and int4 has the low half of a byte first.
    The others are float32 `[n, k / block]`.
    """

    block: int
    allows_bytes: bool = False  # a device may quantise the matmul's left operand to int8
    bits: int = 4

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        codes, zeros, scales = inputs
        require(self.bits in (4, 8), f"codes cannot have {self.bits} bits")
        require(self.block % 8 == 0 and scales.rank == 2, "it needs blocks of whole words")
        columns, depth = scales.shape[0], scales.shape[1] * self.block
        is_valid = codes == TensorType(DType.UINT8, (columns, depth * self.bits // 8))
        is_valid &= zeros == scales and scales.dtype is DType.FLOAT32
        require(is_valid, f"cannot dequantise {list(inputs)}")
        return scales.with_shape((depth, columns))

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        codes, zeros, scales = inputs
        codes = np.stack([codes & 15, codes >> 4], -1) if self.bits == 4 else codes
        weight = (codes.reshape(*scales.shape, self.block) - zeros[..., None]) * scales[..., None]
        return np.asarray(weight.reshape(len(scales), scales.shape[1] * self.block).T)


def narrowest_float(*arrays: Array) -> DType:
    """bfloat16 or float16, if it holds every bit of these float32 matrices, and else float32."""
    for dtype in (DType.BFLOAT16, DType.FLOAT16):
        if all(_survives(array, dtype) for array in arrays):
            return dtype
    return DType.FLOAT32


def _survives(array: Array, dtype: DType) -> bool:
    """Most arrays fail in their first rows. The others go in parts, which stay in the cache."""
    rows = array.T if abs(array.strides[0]) < abs(array.strides[-1]) else array
    step = max(_CHUNK * len(rows) // max(rows.size, 1), 1)
    for part in (rows[:_SAMPLE_ROWS], *(rows[n : n + step] for n in range(0, len(rows), step))):
        with np.errstate(all="ignore"):
            again = part.astype(dtype.numpy).astype(np.float32)
        if not np.array_equal(again.view(np.uint32), part.view(np.uint32)):
            return False
    return True


@dataclass(frozen=True)
class QuantiseRows(Op):
    """Dynamic int8 quantisation: lays out rows in blocks, as a `QuantizedMatMul`'s left operand.

    `(x)` rounds float32, in steps of 1/127 of each block's largest magnitude. `(x, zero, scale)`
    takes int8 that stand for `(x - zero) * scale`; the last two are int8 and float32 of rank 0.

    A block is int32 words: its scale and the sum of its `x - zero` as float32, its zero point four
    times, and then its bytes. For weights of 4 `bits`, each eight bytes go even places first, as
    the codes in a word come apart. A scale that is not finite becomes NaN.
    """

    pattern = Pattern.OPAQUE
    block: int
    bits: int = 4

    @property
    def words(self) -> int:
        return BYTES_HEADER + self.block // 4

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        x, *others = inputs
        scalars = [TensorType(dtype, ()) for dtype in (DType.INT8, DType.FLOAT32)]
        is_valid = (x.dtype, others) in ((DType.FLOAT32, []), (DType.INT8, scalars))
        require(is_valid and x.shape[-1] % self.block == 0, f"cannot make blocks of {list(inputs)}")
        return TensorType(DType.INT32, (*x.shape[:-1], x.shape[-1] // self.block * self.words))

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        (*outer, depth), x = inputs[0].shape, inputs[0].reshape(-1, self.block)
        if inputs[1:]:
            zero, scale = (np.full((len(x), 1), given) for given in inputs[1:])
        else:
            peak = abs(x).max(1, keepdims=True)
            is_usable = (peak > LEAST_PEAK) & (peak < np.inf)
            x = np.where(is_usable, np.rint(x * (127 / peak)), 0).astype(np.int8)
            zero, scale = np.zeros(peak.shape, np.int8), peak / 127
        sums = (x.astype(np.float32) - zero).sum(1, keepdims=True)
        scale = np.where(np.isfinite(scale), scale, np.float32(np.nan))
        parts = scale, sums, zero.repeat(4, 1), x.reshape(-1, 4, 8 // self.bits).mT.reshape(x.shape)
        words = np.hstack([np.ascontiguousarray(part).view(np.int32) for part in parts])
        return words.reshape(*outer, depth // self.block * self.words)

    def as_floats(self, words: Array) -> Array:
        """Dequantises the op's output."""
        blocks = np.ascontiguousarray(words).reshape(-1, self.words)
        scale, zero = blocks.view(np.float32)[:, :1], blocks.view(np.int8)[:, 8:9]
        parts = blocks[:, BYTES_HEADER:].view(np.int8).reshape(-1, 8 // self.bits, 4)
        x = parts.mT.reshape(-1, self.block)
        depth = words.shape[-1] // self.words * self.block
        return np.asarray((x.astype(np.float32) - zero) * scale).reshape(*words.shape[:-1], depth)


@dataclass(frozen=True)
class QuantizedMatMul(Op):
    """A matmul of `[..., k]` by a `Dequantise`: int4 or int8 weights, laid out by `pack`.

    The panels have `width` columns, and are uint32 `[panels, k / block, block_words]`. A block
    starts with a row of scales and, unless one `zero` serves the whole weight, a row of zero
    points, both in the dtype `header`. Rows of words follow, and each word holds successive codes
    of one column.
    """

    pattern = Pattern.CONTRACTION
    columns: int
    width: int
    block: int
    left: Left = Left.FLOATS
    bits: int = 4
    header: DType = DType.FLOAT32
    zero: float | None = None

    @classmethod
    def smallest(cls, weight: Dequantise, zeros: Array, scales: Array, width: int) -> Self:
        """The op whose panels take the fewest bytes, and lose nothing."""
        first = float(zeros.flat[0])
        zero = first if (zeros == first).all() else None
        header = narrowest_float(scales, *([zeros] if zero is None else []))
        return cls(len(scales), width, weight.block, Left.FLOATS, weight.bits, header, zero)

    @property
    def to_bytes(self) -> QuantiseRows:
        return QuantiseRows(self.block, self.bits)

    @property
    def block_steps(self) -> int:
        """The elements of the left operand that meet one block."""
        return self.block if self.left is Left.FLOATS else self.to_bytes.words

    @property
    def header_words(self) -> int:
        return (1 + (self.zero is None)) * self.width * self.header.bytes // 4

    @property
    def code_rows(self) -> int:
        return self.block * self.bits // 32

    @property
    def block_words(self) -> int:
        return self.header_words + self.code_rows * self.width

    def packed_shape(self, depth: int) -> tuple[int, ...]:
        return ceil(self.columns / self.width), depth // self.block, self.block_words

    def pack(self, codes: Array, zeros: Array, scales: Array, packed: Array) -> None:
        def in_panels(rows: Array) -> Array:
            """From `[columns, blocks, rows]`."""
            padded = np.pad(rows, [(0, -self.columns % self.width), (0, 0), (0, 0)])
            moved = np.moveaxis(padded.reshape(-1, self.width, *rows.shape[1:]), 1, -1)
            return np.ascontiguousarray(moved).reshape(*packed.shape[:2], -1).view(np.uint32)

        header = np.dstack([scales, zeros] if self.zero is None else [scales])
        words = np.ascontiguousarray(codes).view("<u4").reshape(*scales.shape, -1)
        packed[..., : self.header_words] = in_panels(header.astype(self.header.numpy))
        packed[..., self.header_words :] = in_panels(words)

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        x, packed = inputs
        dtype = DType.FLOAT32 if self.left is Left.FLOATS else DType.INT32
        is_valid = x.dtype is dtype and x.shape[-1] == packed.shape[1] * self.block_steps
        require(is_valid, f"cannot multiply {x} by the panels {packed}")
        return TensorType(DType.FLOAT32, (*x.shape[:-1], self.columns))

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        x, packed = inputs

        def by_column(words: Array, dtype: DType) -> Array:
            rows = np.ascontiguousarray(words).view(dtype.numpy)
            moved = np.moveaxis(rows.reshape(*packed.shape[:2], -1, self.width), -1, 1)
            return moved.reshape(-1, *moved.shape[2:])[: self.columns]

        header = by_column(packed[..., : self.header_words], self.header).astype(np.float32)
        words = by_column(packed[..., self.header_words :], DType.UINT32)
        codes = words.astype("<u4", order="C").view(np.uint8).reshape(self.columns, -1)
        scales = header[..., 0]
        zeros = header[..., 1] if self.zero is None else np.full_like(scales, self.zero)
        weight = Dequantise(self.block, bits=self.bits).evaluate([codes, zeros, scales], resolve)
        return np.asarray((x if self.left is Left.FLOATS else self.to_bytes.as_floats(x)) @ weight)
