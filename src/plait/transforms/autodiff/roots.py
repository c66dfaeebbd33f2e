"""Recognises norms, so that the infinite slope of `sqrt` at 0 does not spoil their derivatives."""

from collections.abc import Sequence

from plait.ir.builder import Builder
from plait.ir.graph import Graph, Node, Op, Value
from plait.ir.rewriting import map_regions, rewrite
from plait.ops import elementwise as ew
from plait.ops.contractions import MatMul
from plait.ops.reductions import Reduce
from plait.ops.views import Broadcast, Reshape, Transpose
from plait.transforms.autodiff.spans import MarkedSpan
from plait.transforms.constants import uniform


def is_sum_of_squares(value: Value) -> bool:
    """Whether it is a sum or a mean of squares, so that its square root is a norm."""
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


def cancel_roots(span: MarkedSpan) -> MarkedSpan:
    """`norm(w) ** 2` becomes `sum(w * w)`, which has all its derivatives at 0. So does `abs`."""
    inner = Graph((), tuple(span.nodes), ()).walk()
    squares = {node for node in inner if _squared_norm(node.op, node.inputs)}

    def cancel(builder: Builder, node: Node, inputs: tuple[Value, ...]) -> Value | None:
        if node not in squares or not (norm := _squared_norm(node.op, inputs)):
            return None
        parts = [x if norm.op == ew.SQRT else builder.emit(ew.MULTIPLY, x, x) for x in norm.inputs]
        total = builder.emit(ew.ADD, *parts) if parts[1:] else parts[0]
        return builder.emit(Reshape(node.output.shape), total)

    def rewritten(graph: Graph) -> Graph:
        return map_regions(rewrite(graph, cancel), rewritten)

    return span.within(rewritten(span.graph)) if squares else span


def _squared_norm(op: Op, inputs: Sequence[Value]) -> Node | None:
    if op != ew.MULTIPLY or inputs[0] is not inputs[1] or not (x := _unshaped(inputs[0]).node):
        return None
    is_norm = x.op in (ew.ABS, ew.HYPOT) or (x.op == ew.SQRT and is_sum_of_squares(x.inputs[0]))
    return x if is_norm else None
