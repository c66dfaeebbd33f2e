"""Constant folding, and the canonical form of constants.

A tensor whose elements are all the same is `Broadcast(Reshape(Constant))` of a rank-0 constant,
so that a kernel keeps it in a register. Any other known tensor is a `Constant`, or a `Broadcast`
of one: a broadcast is never stored.
"""

from collections.abc import Sequence

import numpy as np

from plait.ir.graph import Op, Value
from plait.ir.sizes import LARGEST, Size, at_most, bounds, is_nonnegative
from plait.ir.types import Array, DType, TensorType
from plait.ops.assembling import Pad
from plait.ops.interpreter import apply, apply_with
from plait.ops.size_arithmetic import evaluate_on_sizes
from plait.ops.sources import SizeValues, constant_of
from plait.ops.views import Broadcast, Reshape
from plait.ops.weights import NarrowWeight

MAX_ELEMENTS = 1 << 16
"""A fold may make a constant this large, or as large as the constants that it reads."""

_MAX_PADDED = 4
"""Padding may enlarge a constant so many times, as for a transposed convolution's weight."""

MAX_SIZES = 64
"""The most elements in a folded tensor of symbolic sizes."""


def stored(value: Value) -> Array | None:
    """The constant that `value` is, or is a broadcast of. It has the rank of `value`."""
    if value.node and isinstance(value.op, Broadcast):
        (value,) = value.node.inputs
    if value.node and isinstance(value.op, Reshape):
        scalar = constant_of(value.node.inputs[0])
        return None if scalar is None or scalar.ndim else scalar.reshape((1,) * value.rank)
    return constant_of(value)


def uniform(value: Value) -> Array | None:
    """The element of a splat constant, as an array of rank 0. None for any other value."""
    array = stored(value)
    return array.reshape(()) if array is not None and array.size == 1 else None


def weight_of(value: Value) -> Array:
    """Evaluates a constant, or a few ops on constants. The result is not cached."""
    assert value.node
    return apply(value.node.op, [weight_of(source) for source in value.node.inputs], {})


def is_uniform(array: Array) -> bool:
    """Whether all elements have the same bits. Most arrays are told apart by their first few."""
    if array.size == 1:
        return True
    bits = array.view(f"u{array.itemsize}").squeeze()  # `flat` takes only 32 axes
    first = bits.flat[0]
    return bool((bits.flat[:16] == first).all() and (bits == first).all())


def fold(op: Op, inputs: Sequence[Value], type: TensorType) -> Array | None:
    """The op's output, unless it is unknown, too large, or an error for run time to raise.

    An output that holds symbolic sizes is an array of objects.
    """
    sources = [source for source in map(_source, inputs) if source is not None]
    if len(sources) < len(inputs) or not op.is_repeatable:
        return None
    read = 0 if isinstance(op, NarrowWeight) else sum(source.size for source in sources)
    limit = max(read * (_MAX_PADDED if isinstance(op, Pad) else 1), MAX_ELEMENTS)
    counts = [type.elements, *(value.type.elements for value in inputs)]
    if not all(isinstance(count, int) and count <= limit for count in counts):
        return None
    proofs = _Proofs()
    try:
        shapes = ([proofs.fix(size) for size in value.shape] for value in inputs)
        arrays = list(map(np.broadcast_to, sources, shapes))
        if all(array.dtype != object for array in arrays):
            return apply_with(op, arrays, proofs.fix)
        if at_most(type.elements, MAX_SIZES) and type.dtype in (DType.INT64, DType.BOOL):
            result = evaluate_on_sizes(op, arrays, type.dtype, proofs)
            return None if result is None or _may_wrap(result, arrays) else result
    except (IndexError, _Unknown):
        pass
    return None


def _may_wrap(result: Array, inputs: Sequence[Array]) -> bool:
    """Whether a new size may pass 64 bits. That would fail the call, where an int64 wraps."""
    given = {x for array in inputs if array.dtype == object for x in array.ravel()}
    ranges = (bounds(x) for x in result.ravel().tolist() if x not in given)
    return any(low < -LARGEST - 1 or high > LARGEST for low, high in ranges)


def _source(value: Value) -> Array | None:
    if isinstance(value.op, SizeValues):
        return np.array(value.op.values, object).reshape(value.op.shape)
    return stored(value)


class _Unknown(Exception):
    pass


class _Proofs:
    """An oracle that assumes nothing."""

    def decide(self, size: Size) -> bool:
        if is_nonnegative(size) or is_nonnegative(-size - 1):
            return is_nonnegative(size)
        raise _Unknown

    def decide_equal(self, a: Size, b: Size) -> bool:
        if a == b or is_nonnegative(a - b - 1) or is_nonnegative(b - a - 1):
            return a == b
        raise _Unknown

    def fix(self, size: Size) -> int:
        if isinstance(size, int):
            return size
        raise _Unknown
