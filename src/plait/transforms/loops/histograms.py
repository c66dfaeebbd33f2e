"""Recognises array reductions, which a loop only adds to. Each block of trips gets a private copy.

    for x in values: counts[int(x * 10)] += 1

That is exact for integers. Floats are added in another order, which only `prange` allows.
"""

from collections import Counter

from plait.ir.graph import Node, Value
from plait.ops.control import For
from plait.ops.elementwise import ADD
from plait.ops.updates import DynamicSlice, DynamicUpdateSlice
from plait.transforms.loops.accesses import Accesses


def is_histogram(loop: For, accesses: Accesses, storage: Value) -> bool:
    """Only an array of the program's own can be one, as a failure must not leave it half done."""
    if not storage.is_tensor or storage.dtype.kind not in ("iuf" if loop.is_prange else "iu"):
        return False
    if storage.dtype.is_half:
        return False
    own = [access for access in accesses.all if access.storage is storage]
    graphs = (loop.body, *(region for node in loop.body.walk() for region in node.op.regions))
    uses = Counter(x for graph in graphs for x in graph.results)
    uses.update(x for node in loop.body.walk() for x in node.inputs)
    reads = {access.place.node: access.offset for access in own if not access.is_write}

    def adds(update: Node, offset: object) -> bool:
        array, total, *_ = update.inputs
        if (
            not isinstance(update.op, DynamicUpdateSlice)
            or total.rank
            or total.op != ADD
            or uses[total] > 1
        ):
            return False
        assert total.node
        for old in total.node.inputs:
            if old.node and isinstance(old.op, DynamicSlice) and old.node.inputs[0] is array:
                return uses[old] == 1 and reads.pop(old.node, None) == offset
        return False

    return all(adds(x.place.node, x.offset) for x in own if x.is_write) and not reads
