"""Makes a QDQ model's matmuls, convolutions and max pools integer ops, by sinking dequantisation.

    dequantise(q, z, s) @ dequantise(w, t)    becomes    float32((int32(q) - z) @ w) * (s * t)
    max_pool(dequantise(q, z, s))             becomes    dequantise(max_pool(q), z, s)

So tensors stay in 8 bits between layers, and a device can sum integers. The sums are exact, where
float32 would have rounded them. It must run before constants are folded.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from math import prod

import numpy as np

from plait.ir.builder import Builder
from plait.ir.graph import Graph, Node, Value
from plait.ir.rewriting import map_regions, rewrite
from plait.ir.sizes import at_most
from plait.ir.types import Array, DType
from plait.ops import elementwise as ew
from plait.ops.assembling import Pad
from plait.ops.contractions import Conv, MatMul
from plait.ops.reductions import Reduce
from plait.ops.sources import Constant
from plait.ops.views import Broadcast, Reshape, Window
from plait.records import dataclass
from plait.transforms.constants import weight_of
from plait.transforms.narrow_weights import as_affine, derived_weights, under_views

_BYTES = (DType.INT8, DType.UINT8)
_LARGEST = 255
"""The largest magnitude of an 8-bit code minus its zero point."""


@dataclass(frozen=True)
class _Activation:
    """`float32(int32(codes) - zero) * scale`, for one zero point and one positive scale."""

    codes: Value
    zero: Value | None
    scale: np.float32

    def centred(self, b: Builder) -> Value:
        wide = b.emit(ew.Cast(DType.INT32), self.codes)
        return b.emit(ew.SUBTRACT, wide, spread(b, self.zero, wide)) if self.zero else wide


def use_integer_products(graph: Graph) -> Graph:
    graph = map_regions(graph, use_integer_products)
    casts = (node.inputs[0] for node in graph.nodes if node.op == ew.Cast(DType.INT32))
    if not any(x.dtype in _BYTES for x in casts):
        return graph
    derived = derived_weights(graph)

    def move(b: Builder, node: Node, inputs: tuple[Value, ...]) -> Value | None:
        op = node.op
        if isinstance(op, MatMul | Conv) and node.output.dtype is DType.FLOAT32:
            is_weight = inputs[1] in derived and inputs[0] not in derived
            return _product(b, op, inputs, derived) if is_weight else None
        if isinstance(op, Reduce) and op.combiner == ew.MAXIMUM:
            return _pool(b, op, inputs[0], derived)
        return None

    return rewrite(graph, move)


def spread(b: Builder, scalar: Value, like: Value) -> Value:
    return b.emit(Broadcast(like.shape), b.emit(Reshape((1,) * like.rank), scalar))


def _scalar(value: Value) -> Value | None:
    while value.node and isinstance(value.op, Broadcast | Reshape):
        (value,) = value.node.inputs
    return value if value.type.elements == 1 else None


def _widened(value: Value) -> Value | None:
    """The bytes that `value` is a cast of."""
    is_cast = value.node and value.op == ew.Cast(DType.INT32)
    return x if is_cast and value.node and (x := value.node.inputs[0]).dtype in _BYTES else None


def _activation(b: Builder, value: Value, derived: set[Value]) -> _Activation | None:
    source, views = under_views(value)
    if not (source.node and source.op == ew.MULTIPLY and source.dtype is DType.FLOAT32):
        return None
    floats, scale = source.node.inputs[0], _known(_scalar(source.node.inputs[1]), derived)
    if not (_is_positive(scale) and floats.node and isinstance(floats.op, ew.Cast)):
        return None
    (wide,), zero = floats.node.inputs, None
    if wide.node and wide.op == ew.SUBTRACT:
        wide, subtracted = wide.node.inputs
        zero = _scalar(subtracted)
        if zero is None or _widened(zero) is None:
            return None
    if (codes := _widened(wide)) is None:
        return None
    return _Activation(reduce(lambda x, view: b.emit(view, x), views, codes), zero, scale)


def _product(
    b: Builder, op: MatMul | Conv, inputs: Sequence[Value], derived: set[Value]
) -> Value | None:
    left, right = inputs
    is_plain = right.rank == 2 if isinstance(op, MatMul) else not op.channels_last
    if not is_plain or 0 in right.shape or (x := _activation(b, left, derived)) is None:
        return None
    if (weight := as_affine(right)) is None:
        return None
    axis = 0 if isinstance(op, Conv) else 1
    scales = np.moveaxis(weight.scale, axis, 0).reshape(weight.scale.shape[axis], -1)
    centred = weight.integers.astype(np.float32) - weight.zero
    largest = float(abs(centred).max())
    is_whole = largest <= _LARGEST and (centred == np.rint(centred)).all()
    may_overflow = largest * _LARGEST * scales.shape[1] >= 2**31
    with np.errstate(all="ignore"):
        factors = scales[:, 0] * x.scale
    if may_overflow or not (is_whole and (scales == scales[:, :1]).all() and _is_positive(factors)):
        return None
    integers = b.emit(Constant(centred.astype(np.int32)))
    sums = b.emit(replace(op, half=None), x.centred(b), integers)
    shape = [1] * sums.rank
    shape[1 if isinstance(op, Conv) else -1] = len(scales)
    factor = b.emit(Broadcast(sums.shape), b.emit(Constant(factors.reshape(shape))))
    return b.emit(ew.MULTIPLY, b.emit(ew.Cast(DType.FLOAT32), sums), factor)


def _pool(b: Builder, op: Reduce, windows: Value, derived: set[Value]) -> Value | None:
    if not (windows.node and isinstance(window := windows.op, Window)):
        return None
    (source,), padding = windows.node.inputs, None
    if source.node and isinstance(padding := source.op, Pad):
        source, fill = source.node.inputs
        whole = op.axes == tuple(range(source.rank, windows.rank))
        if not (whole and _known(fill, derived) == -np.inf and _reaches(window, padding, source)):
            return None
    if (x := _activation(b, source, derived)) is None:
        return None
    codes = x.codes
    if isinstance(padding, Pad):
        least = np.array(np.iinfo(codes.dtype.numpy).min, codes.dtype.numpy)
        codes = b.emit(padding, codes, b.emit(Constant(least)))
    centred = replace(x, codes=b.emit(op, b.emit(window, codes))).centred(b)
    floats = b.emit(ew.Cast(DType.FLOAT32), centred)
    return b.emit(ew.MULTIPLY, floats, spread(b, b.emit(Constant(np.array(x.scale))), floats))


def _known(scalar: Value | None, derived: set[Value]) -> np.float32:
    """NaN, unless it is a constant."""
    return np.float32(weight_of(scalar).item() if scalar and scalar in derived else np.nan)


def _is_positive(scales: "Array | np.float32") -> bool:
    """Whether all are positive and normal. To move another scale would change a NaN or a zero."""
    return bool(((scales >= np.finfo(np.float32).tiny) & (scales < np.inf)).all())


def _reaches(window: Window, padding: Pad, x: Value) -> bool:
    """Whether every window holds an element that is no padding, or there is no element at all."""
    sizes = dict(zip(window.axes, window.sizes, strict=True))
    return prod(window.dilations) == 1 and all(
        at_most(amount, sizes.get(axis, 1) - 1) and (amount == 0 or x.shape[axis] != 0)
        for axis, pair in enumerate(padding.amounts)
        for amount in pair
    )
