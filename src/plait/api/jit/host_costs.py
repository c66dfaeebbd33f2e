"""A cost model: whether a program's host calls cost more than compiling the rest of it saves.

Times are rough, and in nanoseconds. The library's own time is the same either way, and is left out.
"""

from math import inf

from plait.ir.graph import Control, Graph, Module, Node
from plait.ir.sizes import product, symbols_of
from plait.ir.types import TensorType
from plait.ops.control import Call, If
from plait.ops.effects import HostCall, Write
from plait.ops.sources import Constant, SizeValues
from plait.ops.updates import DynamicSlice, Overwrite
from plait.ops.views import View

_PER_CALL, _PER_OPERAND, _PER_COPIED_ELEMENT = 2000, 700, 0.7
_PER_SCALAR_OP, _PER_ARRAY_OP, _PER_ELEMENT = 25, 400, 0.4  # that Python takes, and we save
_UNKNOWN_LENGTH = 100


def is_dominated(module: Module, inputs: set[str]) -> bool:
    """Whether each loop loses, or the whole if it has none. `inputs` are the free sizes' names."""
    nodes = list(module.walk())
    if any(isinstance(node.op, Call) for node in nodes):
        return False
    bodies = [
        node.op.regions[-1] for node in nodes if node.op.regions and not isinstance(node.op, If)
    ]
    innermost = [
        body for body in bodies if not any(x in bodies for n in body.walk() for x in n.op.regions)
    ]
    is_slight = all(_saving(node, inputs) < 50 * _PER_CALL for node in nodes)
    return is_slight and all(_gain(graph, inputs) < 0 for graph in innermost or [module.main])


def _gain(graph: Graph, inputs: set[str]) -> float:
    """A branch is taken to go the way that gains most."""
    total = 0.0
    for node in graph.nodes:
        if isinstance(node.op, If):
            total += max(_gain(branch, inputs) for branch in node.op.branches)
        elif isinstance(node.op, HostCall):
            types = [x.type for x in (*node.inputs, *node.outputs) if x.is_tensor]
            copied = sum(_elements(type, set()) for type in types)
            total -= _PER_CALL + _PER_OPERAND * len(types) + _PER_COPIED_ELEMENT * copied
        else:
            total += _saving(node, inputs)
    return total


def _saving(node: Node, inputs: set[str]) -> float:
    if isinstance(node.op, Constant | SizeValues | View | DynamicSlice):
        return 0
    if isinstance(node.op, Control):
        return _PER_SCALAR_OP * isinstance(node.op, Write)
    values = node.inputs[1:] if isinstance(node.op, Overwrite) else (*node.inputs, *node.outputs)
    types = [x.type for x in values if x.is_tensor]
    if not any(type.rank for type in types):
        return _PER_SCALAR_OP
    return _PER_ARRAY_OP + _PER_ELEMENT * max(_elements(type, inputs) for type in types)


def _elements(type: TensorType, inputs: set[str]) -> float:
    """Infinite if a later call may bring any number of them."""
    if any(symbol.name in inputs for size in type.shape for symbol in symbols_of(size)):
        return inf
    count = product(size if isinstance(size, int) else _UNKNOWN_LENGTH for size in type.shape)
    return count if isinstance(count, int) else inf
