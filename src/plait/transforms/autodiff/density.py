"""Finds the values of a loop of which every trip uses every element. They need no mask.

The answer only saves work, or turns the 0 of an unused element into a NaN. It never hides one.
"""

from collections.abc import Collection

from plait.ops import elementwise as ew
from plait.ops.assembling import Concat
from plait.ops.contractions import MatMul
from plait.ops.control import While
from plait.ops.reductions import Reduce
from plait.ops.views import Broadcast, Reshape, Transpose


def dense_in_every_trip(loop: While, dense_after: Collection[int]) -> set[int]:
    """Of the parameters at the positions `dense_after`, those whose cotangents stay dense."""
    body, places = loop.body, set(dense_after)
    ends = (*body.results[1:], *body.parameters[loop.carried :])
    while True:
        dense = {ends[n] for n in places}
        for node in reversed(body.nodes):
            if _uses_all(node.op) and node.output in dense:
                dense.update(node.inputs)
        if (kept := {n for n in places if body.parameters[n] in dense}) == places:
            return places
        places = kept


def _uses_all(op: object) -> bool:
    if isinstance(op, Reduce):
        op = op.combiner
    if isinstance(op, ew.Elementwise):
        return op not in (ew.MAXIMUM, ew.MINIMUM)
    return isinstance(op, ew.Cast | Reshape | Transpose | Broadcast | Concat | MatMul)
