"""Computes only the last row of a result, as a decoder needs of its logits.

(x @ w + bias)[:, -1:]    becomes    x[:, -1:] @ w + bias
"""

from dataclasses import replace

from plait.ir.builder import Builder
from plait.ir.graph import Module, Pattern, Value
from plait.ops.contractions import MatMul
from plait.ops.views import Reshape, Slice
from plait.transforms.stores import is_known_at_entry

_MAX_DEPTH = 8
"""How many ops back from the result the matmul is looked for."""


def keep_last_row(module: Module, result: int) -> Module:
    """The result at that position is `[..., rows, columns]`, and gets one row.

    It stays as it is if only the run tells how many rows it has, since no guard can ask for one.
    """
    graph = module.main
    rows = graph.results[result].shape[-2]
    if not is_known_at_entry(graph, (rows,)):
        return module
    b = Builder(graph.parameters)
    for node in graph.nodes:
        b.keep_all(node)
    results = list(graph.results)
    results[result] = _last_row(b, results[result], _MAX_DEPTH)
    main = b.finish(results)
    guards = module.guards if isinstance(rows, int) else (*module.guards, rows - 1)
    return replace(module, functions={**module.functions, "main": main}, guards=guards)


def _last_row(b: Builder, value: Value, depth: int) -> Value:
    node, (*outer, rows, columns) = value.node, value.shape
    shape = (*outer, 1, columns)
    if node and depth:
        op, origin = node.op, node.origin
        inputs: list[Value] = []
        if isinstance(op, MatMul):
            inputs = [_last_row(b, node.inputs[0], 0), node.inputs[1]]
        elif op.pattern is Pattern.ELEMENTWISE:
            inputs = [_last_row(b, x, depth - 1) for x in node.inputs]
        elif isinstance(op, Reshape) and node.inputs[0].shape[-2:] == (rows, columns):
            op, inputs = Reshape(shape), [_last_row(b, node.inputs[0], depth - 1)]
        b.origin = origin
        if inputs:
            return b.emit(op, *inputs)
    starts = (*(0 for _ in outer), rows - 1, 0)
    return b.emit(Slice(starts, shape, (1,) * value.rank), value)
