"""Rewrites boolean-mask indexing as selects, so that nothing is compacted and everything fuses.

    x[mask] = f(y[mask])    becomes    x = where(mask, f(y), x)
    sum(f(y[mask]))         becomes    sum(where(mask, f(y), 0))

`f` is then also applied to the elements that the mask leaves out. No elementwise op can fail.
"""

import numpy as np

from plait.ir.builder import Builder
from plait.ir.graph import Op, Pattern, Value
from plait.ir.sizes import Size, symbols_of
from plait.ops.assembling import Gather
from plait.ops.elementwise import Select
from plait.ops.reductions import Reduce, identity
from plait.ops.sources import Constant
from plait.ops.updates import Scatter, TrueIndices
from plait.ops.views import Broadcast, Reshape

_MAX_OPS = 200


def _scatter_as_select(builder: Builder, op: Op, inputs: tuple[Value, ...]) -> Value | None:
    if op != Scatter() or not isinstance(inputs[2].op, TrueIndices):
        return None
    x, patch, positions = inputs
    if patch.shape[1] != 1 or x.type.elements != _mask_of(positions).shape[0]:
        return None
    if (found := _uncompacted(builder, patch)) is None or found[1] is not positions:
        return None
    mask, new = (builder.emit(Reshape(x.shape), y) for y in (_mask_of(positions), found[0]))
    return builder.emit(Select(), mask, new, x)


def _reduce_under_mask(builder: Builder, op: Op, inputs: tuple[Value, ...]) -> Value | None:
    """Only for vectors: few long rows are summed faster than all of them are tested."""
    if not isinstance(op, Reduce) or inputs[0].rank != 1:
        return None
    if (found := _uncompacted(builder, inputs[0])) is None:
        return None
    x, positions = found
    nothing = builder.emit(Constant(np.array(identity(op.combiner, x.dtype), x.dtype.numpy)))
    others = builder.emit(Broadcast(x.shape), builder.emit(Reshape((1,)), nothing))
    return builder.emit(op, builder.emit(Select(), _mask_of(positions), x, others))


def _mask_of(positions: Value) -> Value:
    assert positions.node
    return positions.node.inputs[0]


def _uncompacted(builder: Builder, root: Value) -> tuple[Value, Value] | None:
    """A value with a row for each element of a mask, and the positions at which it has `root`."""
    order = [] if isinstance(root.shape[0], int) else _compact_values(root)
    gathers = [value.node for value in order if value.node and isinstance(value.op, Gather)]
    if len({node.inputs[1] for node in gathers}) != 1:
        return None
    positions = gathers[0].inputs[1]
    if not isinstance(positions.op, TrueIndices):
        return None
    (length,) = _mask_of(positions).shape
    if any(node.inputs[0].shape[0] != length for node in gathers):
        return None
    whole: dict[Value, Value] = {}
    for value in order:
        assert value.node
        op, inputs = value.node.op, [whole.get(x, x) for x in value.node.inputs]
        if isinstance(op, Reshape | Broadcast):
            op = type(op)((length, *op.shape[1:]))
        whole[value] = inputs[0] if isinstance(op, Gather) else builder.emit(op, *inputs)
    return whole[root], positions


def _compact_values(root: Value) -> list[Value]:
    """What `root` is computed from row by row, inputs first. Empty if rows depend on each other."""
    done: dict[Value, None] = {}
    pending = [root]
    while pending:
        sources = _row_sources(pending[-1], root.shape[0])
        if sources is None or len(done) > _MAX_OPS:
            return []
        if missing := [value for value in sources if value not in done]:
            pending += missing
        else:
            done[pending.pop()] = None
    return list(done)


def _row_sources(value: Value, count: Size) -> tuple[Value, ...] | None:
    if not value.node or value.shape[:1] != (count,):
        return None
    if any(not symbols_of(size).isdisjoint(symbols_of(count)) for size in value.shape[1:]):
        return None
    op, inputs = value.node.op, value.node.inputs
    if op == Gather(0) or (isinstance(op, Broadcast) and inputs[0].shape[0] == 1):
        return ()
    is_by_row = op.pattern is Pattern.ELEMENTWISE or isinstance(op, Reshape | Broadcast)
    return inputs if is_by_row and not op.can_fail else None


MASK_RULES = (_scatter_as_select, _reduce_under_mask)
