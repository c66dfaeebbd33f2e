"""The rounding to bytes that a model may allow before a product with a quantised weight."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from plait.ir.builder import Builder
from plait.ir.graph import Graph, Module, Node, Value
from plait.ir.rewriting import map_regions, rewrite
from plait.ir.types import Array
from plait.ops.contractions import MatMul
from plait.ops.interpreter import Step, apply
from plait.ops.weights import Dequantise, QuantiseRows


def rounds_to_bytes(module: Module) -> bool:
    """Whether a device has taken up the offer."""
    return any(
        isinstance(node.op, QuantiseRows) and len(node.inputs) == 1 for node in module.walk()
    )


def without_bytes(graph: Graph) -> Graph:
    """Withdraws the offer."""

    def withdraw(builder: Builder, node: Node, inputs: tuple[Value, ...]) -> Value | None:
        if not isinstance(node.op, Dequantise):
            return None
        return builder.emit(replace(node.op, allows_bytes=False), *inputs)

    return rewrite(map_regions(graph, without_bytes), withdraw)


def with_bytes(step: Step, node: Node, inputs: Sequence[Array], sizes: Mapping[str, int]) -> Array:
    """A step that rounds wherever that is allowed."""
    weight = node.inputs[1].op if isinstance(node.op, MatMul) else None
    if isinstance(weight, Dequantise) and weight.allows_bytes:
        op = QuantiseRows(weight.block)
        inputs = op.as_floats(apply(op, inputs[:1], sizes)), inputs[1]
    return step(node, inputs, sizes)
