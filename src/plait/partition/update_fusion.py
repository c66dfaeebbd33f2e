"""Update fusion: an in-place update computes its own right-hand side, which is never stored.

    b[1:-1] = a[2:] - a[:-2]        y += 2 * x

That kernel reads while it writes. So it may read its own target only at the element that it is
about to replace, and other refs only if they are known to be other storages.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from plait.fusion.legality import MAX_READS
from plait.ir.compound import RefType
from plait.ir.graph import Graph, Module, Node, Pattern, Value
from plait.ir.indexing import Index, flatten
from plait.ir.sizes import Size, index_symbol, total
from plait.ops.control import If, While
from plait.ops.effects import NewRef
from plait.ops.sources import SizeValues, constant_of
from plait.ops.views import View
from plait.records import dataclass

_MAX_NODES = 150


@dataclass(frozen=True)
class Patch:
    """The right-hand side that an update computes as it writes.

    The nodes are in order. `reads` has the indices at which they read each other value.
    """

    nodes: Sequence[Node]
    reads: dict[Value, set[Index]]
    index: Index

    def reads_in_step(self, target: Value, offset: Value, strides: Sequence[Size]) -> bool:
        """Whether each element of the patch reads only the element of `target` that it replaces."""
        known = constant_of(offset)
        start = offset.op.values[0] if isinstance(offset.op, SizeValues) else None
        if (start := start if known is None else int(known)) is None:
            return False
        place = start + total(i * stride for i, stride in zip(self.index, strides, strict=True))
        return all(flatten(index, target.shape) == place for index in self.reads[target])


def find_patch(
    value: Value, latest_first: Iterable[Node], is_private: Callable[[Node, set[Node]], bool]
) -> Patch:
    """Collects the producers of `value` that compute each element once, and have no other user."""
    index = tuple(
        index_symbol(f"p{axis}", n) if n != 1 else 0 for axis, n in enumerate(value.shape)
    )
    reads: dict[Value, set[Index]] = defaultdict(set, {value: {index}})
    repeated: set[Value] = set()
    taken: dict[Node, None] = {}
    for node in latest_first:
        op, indices = node.op, reads.get(node.output, ())
        is_free = op.pattern.is_free
        most = MAX_READS if isinstance(op, View) else int(op.pattern is Pattern.ELEMENTWISE)
        is_once = node.output not in repeated and len(indices) <= most and len(taken) < _MAX_NODES
        if not (indices and (is_free or is_once) and is_private(node, set(taken))):
            continue
        taken[node] = None
        del reads[node.output]
        for x in node.inputs:
            reads[x].update(
                op.source_index(i, x.shape) if isinstance(op, View) else i for i in indices
            )
            if node.output in repeated or (isinstance(op, View) and op.repeats_input(0, [x.type])):
                repeated.add(x)
    return Patch(list(taken)[::-1], reads, index)


def separate_parameters(module: Module) -> set[Value]:
    """Alias analysis: ref parameters that alias no other such in their graph, and no new ref."""
    found = {value for value in module.main.parameters if isinstance(value.any_type, RefType)}
    pending: list[Graph] = list(module.functions.values())
    while pending:
        for node in pending.pop().nodes:
            if isinstance(node.op, If | While):
                pending += node.op.regions
                given = node.inputs[1:]
                for n in range(node.op.carried if isinstance(node.op, While) else 0, len(given)):
                    if is_separate(given[n], found) and given.count(given[n]) == 1:
                        found.update(region.parameters[n] for region in node.op.regions)
    return found


def is_separate(ref: Value, parameters: set[Value]) -> bool:
    return ref in parameters or isinstance(ref.op, NewRef)
