"""Weight compression, for the option `weights`: rounds large float weights to a narrower format.

    x @ w    becomes    x @ dequantise(codes, zeros, scales)

It applies to matmul weights and embedding tables, and for a 16-bit format to convolutions too. A
weight stays as it is if it is quantised already, or holds a number that the format cannot.
"""

import numpy as np

from plait.ir.builder import Builder
from plait.ir.graph import Graph, Node, Value
from plait.ir.rewriting import rewrite
from plait.ir.types import Array, DType
from plait.ops.assembling import Gather
from plait.ops.contractions import Conv, MatMul
from plait.ops.elementwise import Cast
from plait.ops.sources import Constant, constant_of
from plait.ops.weights import Dequantise, Widen
from plait.transforms.constants import MAX_ELEMENTS
from plait.transforms.narrow_weights import QuantisedRows, emit_matrix, emit_rows

_BLOCKS = (32, 16)
_CHUNK_ELEMENTS = 1 << 17
_LARGEST = 2.0**120
_LEAST_SCALE = 2.0**-120


def compress_weights(graph: Graph, format: str) -> Graph:
    """The graph must be simplified."""
    matrices: dict[Value, Value | None] = {}
    tables: dict[Value, Array | QuantisedRows | None] = {}

    def compress(b: Builder, node: Node, inputs: tuple[Value, ...]) -> Value | None:
        op = node.op
        if isinstance(op, MatMul | Conv) and (array := _floats(weight := inputs[1])) is not None:
            if weight not in matrices and isinstance(op, Conv):
                halves = _as_halves(array, format)  # a device stores them so
                matrices[weight] = None if halves is None else b.emit(Constant(halves.astype("f")))
            elif weight not in matrices and array.ndim == 2:
                matrices[weight] = emit_matrix(b, _compressed(array.T, format))
            return (narrow := matrices.get(weight)) and b.emit(op, inputs[0], narrow)
        if op == Gather(0) and (array := _floats(table := inputs[0])) is not None:
            if table not in tables:
                tables[table] = _compressed(array, format) if array.ndim == 2 else None
            rows = emit_rows(b, tables[table], inputs[1])
            return rows and (b.emit(Cast(table.dtype), rows) if table.dtype.is_half else rows)
        return None

    return rewrite(graph, compress)


def _floats(weight: Value) -> Array | None:
    source = weight.node.inputs[0] if weight.node and isinstance(weight.op, Widen) else weight
    array = constant_of(source)
    is_float = source.dtype is DType.FLOAT32 or source.dtype.is_half
    return array if array is not None and is_float and array.size > MAX_ELEMENTS else None


def _compressed(rows: Array, format: str) -> Array | QuantisedRows | None:
    if format in ("int8", "int4"):
        return _quantised(rows, 8 if format == "int8" else 4)
    return _as_halves(rows, format)


def _as_halves(array: Array, format: str) -> Array | None:
    if array.itemsize == 2 or format not in ("float16", "bfloat16"):
        return None
    with np.errstate(over="ignore"):
        halves = array.astype(DType(format).numpy)
    return halves if np.isinf(halves).sum() == np.isinf(array).sum() else None


def _quantised(rows: Array, bits: int) -> QuantisedRows | None:
    count, length = rows.shape
    if (block := next((n for n in _BLOCKS if length % n == 0), None)) is None:
        return None
    codes = np.empty((count, length // block, block), np.uint8)
    zeros, scales = np.empty((2, *codes.shape[:2]), np.float32)
    step = max(_CHUNK_ELEMENTS // length, 1)
    for part in (slice(n, n + step) for n in range(0, count, step)):
        # With a block's elements along the first axis, its reductions are whole-array operations.
        x = rows[part].reshape(-1, block).T.astype(np.float32, order="C")
        if not abs(x).max() < _LARGEST:
            return None
        found, zero, scale = (_symmetric if bits == 8 else _asymmetric)(x)
        for target, source in ((codes, found.T), (zeros, zero), (scales, scale)):
            target[part] = source.reshape(target[part].shape)
    return QuantisedRows.of(Dequantise(block, allows_bytes=True, bits=bits), codes, zeros, scales)


def _short(x: Array) -> Array:
    """Rounded to bfloat16, so that a block's header takes half the bytes."""
    return x.astype(DType.BFLOAT16.numpy).astype(np.float32)


def _symmetric(x: Array) -> tuple[Array, Array, Array]:
    scale = _short(np.maximum(abs(x).max(0) / 127, _LEAST_SCALE))
    return np.clip(np.rint(x / scale) + 128, 0, 255), np.full_like(scale, 128), scale


def _asymmetric(x: Array) -> tuple[Array, Array, Array]:
    """Spreads the codes over the block's range, and then fits a line through them."""
    low, high = np.minimum(x.min(0), 0), np.maximum(x.max(0), 0)
    scale = np.maximum((high - low) / 15, _LEAST_SCALE)
    steps = x / scale
    codes = np.rint(steps - low / scale)
    centred = codes - (mean := codes.mean(0))
    spread = (centred * centred).sum(0)
    slope = np.where(spread > 0, (centred * steps).sum(0) / np.maximum(spread, 0.5), 1)
    zero, scale = _short(mean - steps.mean(0) / slope), _short(scale * slope)
    return np.clip(np.rint(x / scale + zero), 0, 15), zero, scale
