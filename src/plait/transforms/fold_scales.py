"""Batch-norm folding: moves a per-channel scale and shift into the convolution before them.

    (conv(x, w) + b - mean) * scale + shift    becomes    conv(x, w * scale) + bias

This is what batch normalisation comes to at inference. The result rounds differently.
Matmuls are left alone: a scaled weight can make a sum overflow, or stop it from overflowing, which
only a convolution is allowed. The graph must be simplified.
"""

from collections.abc import Mapping

import numpy as np

from plait.ir.builder import Builder
from plait.ir.graph import Graph, Node, Value
from plait.ir.rewriting import rewrite
from plait.ir.types import Array, DType
from plait.ops.contractions import Conv
from plait.ops.elementwise import ADD, DIVIDE, MULTIPLY, SUBTRACT
from plait.ops.sources import Constant, constant_of
from plait.ops.views import Broadcast
from plait.records import dataclass
from plait.transforms.constants import stored
from plait.transforms.simplify import simplify


@dataclass(frozen=True)
class _Fold:
    contraction: Node
    last: Node  # of the chain that is folded
    weight: Array
    bias: Array | None  # of the output's rank


def fold_scales(graph: Graph) -> Graph:
    users = graph.users()
    sole_users = {v: nodes[0] for v, nodes in users.items() if len(nodes) == 1}
    for result in graph.results:
        sole_users.pop(result, None)
    with np.errstate(all="ignore"):
        folds = {f.last: f for node in graph.nodes if (f := _find_fold(node, sole_users))}
    operands: dict[Node, Value] = {}

    def replace(builder: Builder, node: Node, inputs: tuple[Value, ...]) -> Value | None:
        if isinstance(node.op, Conv):
            operands[node] = inputs[0]
        if (fold := folds.get(node)) is None:
            return None
        builder.origin = fold.contraction.origin
        weight = builder.emit(Constant(fold.weight))
        result = builder.emit(fold.contraction.op, operands[fold.contraction], weight)
        if fold.bias is None:
            return result
        builder.origin = node.origin
        bias = builder.emit(Broadcast(result.shape), builder.emit(Constant(fold.bias)))
        return builder.emit(ADD, result, bias)

    return simplify(rewrite(graph, replace)) if folds else graph


def _find_fold(node: Node, sole_users: Mapping[Value, Node]) -> _Fold | None:
    if not isinstance(node.op, Conv) or (weight := constant_of(node.inputs[1])) is None:
        return None
    if node.output.dtype not in (DType.FLOAT32, DType.FLOAT64):
        return None
    is_first = not node.op.channels_last
    channel_axis = 1 if is_first else node.output.rank - 1
    scale = np.ones((1,) * node.output.rank)
    shift = np.zeros_like(scale)
    last, steps = node, 0
    while (user := sole_users.get(last.output)) and user.op in (ADD, SUBTRACT, MULTIPLY, DIVIDE):
        is_left = user.inputs[0] is last.output
        operand = stored(user.inputs[1 if is_left else 0])
        if operand is None or operand.size != operand.shape[channel_axis]:
            break
        if user.op in (ADD, SUBTRACT) and (is_left or user.op == ADD):
            shift = shift + operand if user.op == ADD else shift - operand
        elif user.op == MULTIPLY or (user.op == DIVIDE and is_left):
            factor = operand if user.op == MULTIPLY else 1 / operand.astype(np.float64)
            scale, shift = scale * factor, shift * factor
        else:
            break
        last, steps = user, steps + 1
    if steps < 2 and (scale == 1).all():
        return None
    if last.op in (MULTIPLY, DIVIDE) and ((scale <= 0) & (shift == 0)).any():
        return None  # the chain may give -0.0, which a sum never does
    spread = scale.reshape((-1,) + (1,) * (weight.ndim - 1) if is_first else -1)
    scaled, bias = (weight * spread).astype(weight.dtype), shift.astype(weight.dtype)
    if not (np.isfinite(scaled).all() and np.isfinite(bias).all()):
        return None
    return _Fold(node, last, scaled, bias if bias.any() else None)
