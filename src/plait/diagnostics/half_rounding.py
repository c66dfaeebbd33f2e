"""What float16 and bfloat16 cost a model: a reference that keeps float32 where the model rounds."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from plait.diagnostics.difference import difference
from plait.diagnostics.reference import Reference, tolerance
from plait.ir.graph import Module, Node, Value
from plait.ir.types import Array, DType
from plait.ops.contractions import Conv, MatMul
from plait.ops.elementwise import ADD, Bitcast, Cast
from plait.ops.interpreter import Step, apply, apply_node
from plait.ops.views import Reshape

_MAX_SUSPECTS = 8  # each takes a run of the reference


def coarsest_half(module: Module) -> DType | None:
    """The least precise of the half-precision dtypes that the module computes, if it has any."""
    dtypes = {x.dtype for node in module.walk() for x in node.outputs if x.is_tensor}
    return max((dtype for dtype in dtypes if dtype.is_half), key=tolerance, default=None)


class _Rounded(np.ndarray):
    """Half-precision elements, with the float32 ones that they stand for."""

    unrounded: Array | None = None


class WithoutRounding:
    """A step at which no value is rounded to half precision, but that of the node `rounding`.

    `suspects` collects the nodes whose values are out of their dtype's range.
    """

    def __init__(self, rounding: Node | None = None) -> None:
        self._rounding = rounding
        self.suspects: dict[Node, None] = {}

    def __call__(self, node: Node, inputs: Sequence[Array], sizes: Mapping[str, int]) -> Array:
        op, dtype = node.op, node.output.dtype
        if isinstance(op, Bitcast) or not inputs:
            return apply_node(node, inputs, sizes)
        op = Cast(DType.FLOAT32) if isinstance(op, Cast) and dtype.is_half else op
        wide = apply(op, [_unrounded(x) for x in inputs], sizes)
        if not dtype.is_half:
            return wide
        rounded = apply(Cast(dtype), [wide], sizes)
        if difference(rounded, wide) > tolerance(dtype):
            self.suspects[node] = None
        result = rounded.view(_Rounded)
        result.unrounded = None if node is self._rounding else wide
        return result


def _unrounded(x: Array) -> Array:
    if isinstance(x, _Rounded) and x.unrounded is not None:
        return x.unrounded
    return np.asarray(x, np.float32) if DType.of(x.dtype).is_half else x


def find_culprit(
    suspects: Sequence[Node], wide: Sequence[Any], reference: Reference, dtype: DType
) -> Node | None:
    """The first suspect whose rounding alone spoils the outputs. A mask may overflow harmlessly."""
    for node in suspects[:_MAX_SUSPECTS]:
        if difference(reference(WithoutRounding(node)), wide) > tolerance(dtype):
            return node
    return suspects[_MAX_SUSPECTS] if len(suspects) > _MAX_SUSPECTS else None


def offers_half_products(module: Module) -> bool:
    return any(isinstance(node.op, MatMul | Conv) and node.op.half for node in module.walk())


def find_product_out_of_range(reference: Reference, dtype: DType) -> Node | None:
    """The first product that may run in half precision, though that cannot hold its values."""
    found: list[Node] = []

    def step(node: Node, inputs: Sequence[Array], sizes: Mapping[str, int]) -> Array:
        result = apply_node(node, inputs, sizes)
        if not found and isinstance(node.op, MatMul | Conv) and (half := node.op.half):
            losses = (difference(apply(Cast(half), [x], sizes), x) for x in (*inputs, result))
            if max(losses) > tolerance(dtype):
                found.append(node)
        return result

    reference(step)
    return found[0] if found else None


def with_half_products(
    step: Step, node: Node, inputs: Sequence[Array], sizes: Mapping[str, int]
) -> Array:
    """A step that rounds the operands and the result of each product that allows it.

    A device may also add a bias in that dtype, so a sum with such a product is rounded too.
    """
    values = node.inputs if node.op == ADD else node.outputs
    if not (half := next(filter(None, map(_half_of_product, values)), None)):
        return step(node, inputs, sizes)

    def rounded(x: Array) -> Array:
        return apply(Cast(half), [x], sizes).astype(np.float32)

    return rounded(step(node, [rounded(x) for x in inputs], sizes))


def _half_of_product(value: Value) -> DType | None:
    while value.node and isinstance(value.op, Reshape):
        (value,) = value.node.inputs
    return value.op.half if isinstance(value.op, MatMul | Conv) else None
