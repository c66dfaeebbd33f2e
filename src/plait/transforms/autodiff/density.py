"""Finds the values of a loop whose cotangents are dense in every trip, and so need no mask.

The answer only saves work, or turns the 0 of an unused element into a NaN. It never hides one.
"""

from collections.abc import Collection

from plait.ir.graph import Graph, Value
from plait.ops import elementwise as ew
from plait.ops.assembling import Concat
from plait.ops.contractions import MatMul
from plait.ops.control import If, While
from plait.ops.reductions import Reduce
from plait.ops.views import Broadcast, Reshape, Transpose


def dense_in_every_trip(loop: While, dense_after: Collection[int]) -> set[int]:
    """Of the parameters at the positions `dense_after`, those whose cotangents stay dense."""
    body, places = loop.body, set(dense_after)
    ends = (*body.results[1:], *body.parameters[loop.carried :])
    while (kept := places & _dense_parameters(body, {ends[n] for n in places})) != places:
        places = kept
    return places


def _dense_parameters(graph: Graph, dense: set[Value]) -> set[int]:
    for node in reversed(graph.nodes):
        given = [n for n, x in enumerate(node.outputs) if x in dense]
        if given and isinstance(node.op, While):
            dense.update(node.inputs[n + 1] for n in dense_in_every_trip(node.op, given))
        elif given and isinstance(node.op, If):
            each = (_dense_parameters(x, {x.results[n] for n in given}) for x in node.op.branches)
            dense.update(node.inputs[n + 1] for n in set.intersection(*each))
        elif given and _uses_all(node.op):
            dense.update(node.inputs)
    return {n for n, x in enumerate(graph.parameters) if x in dense}


def _uses_all(op: object) -> bool:
    if isinstance(op, Reduce):
        op = op.combiner
    if isinstance(op, ew.Elementwise):
        return op not in (ew.MAXIMUM, ew.MINIMUM)
    return isinstance(op, ew.Cast | Reshape | Transpose | Broadcast | Concat | MatMul)
