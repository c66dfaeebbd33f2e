"""Norms, whose square root has an infinite slope at 0 that the function as a whole has not."""

from plait.ir.builder import Builder
from plait.ir.graph import Node, Value
from plait.ir.rewriting import rewrite
from plait.ops import elementwise as ew
from plait.ops.contractions import MatMul
from plait.ops.reductions import Reduce
from plait.ops.views import Broadcast, Reshape, Transpose
from plait.transforms.autodiff.spans import Span
from plait.transforms.constants import uniform


def is_sum_of_squares(value: Value) -> bool:
    """Or a mean of them. Its square root is a norm."""
    pending, seen = [value], set()
    while pending:
        if (value := pending.pop()) in seen:
            continue
        seen.add(value)
        op, inputs = value.op, value.node.inputs if value.node else ()
        if op == ew.MULTIPLY and inputs[0] is inputs[1]:
            continue
        if isinstance(op, MatMul) and value.shape == (1, 1) and len({*map(_unshaped, inputs)}) == 1:
            continue
        is_sum = op == ew.ADD or (isinstance(op, Reduce) and op.combiner == ew.ADD)
        if is_sum or isinstance(op, Reshape | Transpose | Broadcast | ew.Cast):
            pending += inputs
        elif op in (ew.MULTIPLY, ew.DIVIDE) and _is_positive(inputs[1]):
            pending.append(inputs[0])
        else:
            return False
    return True


def _is_positive(value: Value) -> bool:
    return (number := uniform(value)) is not None and bool(number > 0)


def _unshaped(value: Value) -> Value:
    while value.node and isinstance(value.op, Reshape):
        (value,) = value.node.inputs
    return value


def cancel_roots(span: Span) -> Span:
    """`norm(w) ** 2` becomes `sum(w * w)`, which has all its derivatives at 0."""
    squares = {node for node in span.nodes if _is_squared_norm(node)}
    if not squares:
        return span

    def cancel(builder: Builder, node: Node, inputs: tuple[Value, ...]) -> Value | None:
        if node not in squares or not (root := _unshaped(inputs[0]).node):
            return None
        return builder.emit(Reshape(node.output.shape), root.inputs[0])

    return span.within(rewrite(span.graph, cancel))


def _is_squared_norm(node: Node) -> bool:
    if node.op != ew.MULTIPLY or node.inputs[0] is not node.inputs[1]:
        return False
    root = _unshaped(node.inputs[0]).node
    return bool(root and root.op == ew.SQRT and is_sum_of_squares(root.inputs[0]))
