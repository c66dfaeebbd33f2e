"""Simplification rules for views: drop or merge them, and sink broadcasts toward their users.

A rule gets an op whose inputs are already simplified. It emits a replacement, or declines.
"""

from collections.abc import Sequence

from plait.ir.builder import Builder
from plait.ir.graph import Op, Pattern, Value
from plait.ir.indexing import reshape_groups
from plait.ir.sizes import Size, at_most
from plait.ir.types import Shape
from plait.ops.assembling import Concat, Gather, Pad
from plait.ops.elementwise import ADD, LESS, LESS_EQUAL
from plait.ops.reductions import Reduce
from plait.ops.views import Broadcast, Reshape, Slice, Transpose
from plait.transforms.constants import uniform


def source_of(value: Value, kind: type[Op]) -> Value | None:
    """The first input of the op that makes `value`, if that op is a `kind`."""
    return value.node.inputs[0] if value.node and isinstance(value.op, kind) else None


def drop_identity(builder: Builder, op: Op, inputs: Sequence[Value]) -> Value | None:
    x = inputs[0]
    match op:
        case Reshape() | Broadcast():
            is_identity = op.shape == x.shape
        case Pad():
            is_identity = all(pair == (0, 0) for pair in op.amounts)
        case Concat():
            is_identity = len(inputs) == 1
        case Reduce():
            # A sum starts from 0.0, which loses the sign of a lone -0.0.
            is_lone = all(x.shape[axis] == 1 for axis in op.axes)
            is_identity = is_lone and not (op.combiner == ADD and x.dtype.is_float)
        case Slice():
            axes = zip(op.starts, op.steps, op.shape, strict=True)
            is_whole = all(start == 0 and (step == 1 or n == 1) for start, step, n in axes)
            is_identity = is_whole and op.shape == x.shape
        case _:
            is_identity = False
    return x if is_identity else None


def merge_views(builder: Builder, op: Op, inputs: Sequence[Value]) -> Value | None:
    """Two views of one kind are one view."""
    source = source_of(inputs[0], type(op))
    if source is None:
        return None
    match op, inputs[0].op:
        case ((Reshape() | Broadcast()), _):
            return builder.emit(op, source)
        case Transpose(outer), Transpose(inner):
            return builder.emit(Transpose(tuple(inner[axis] for axis in outer)), source)
        case Slice() as second, Slice() as first:
            steps = tuple(a * b for a, b in zip(first.steps, second.steps, strict=True))
            starts = first.source_index(second.starts, source.shape)
            if all(abs(step) < 2**62 for step in steps):
                return builder.emit(Slice(starts, second.shape, steps), source)
    return None


def transpose_as_reshape(builder: Builder, op: Op, inputs: Sequence[Value]) -> Value | None:
    """Moving only axes of length 1 moves no element."""
    if not isinstance(op, Transpose):
        return None
    (x,) = inputs
    order = [axis for axis in op.permutation if x.shape[axis] != 1]
    return builder.emit(Reshape(op.infer([x.type]).shape), x) if order == sorted(order) else None


def gather_as_slice(builder: Builder, op: Op, inputs: Sequence[Value]) -> Value | None:
    """One index that is known to be in range needs no check."""
    if not isinstance(op, Gather) or inputs[1].type.elements != 1:
        return None
    x, index = inputs[0], uniform(inputs[1])
    if index is None or not at_most(max(int(index) + 1, -int(index)), x.shape[op.axis]):
        return None
    start = int(index) + (x.shape[op.axis] if index < 0 else 0)
    starts = tuple(start if axis == op.axis else 0 for axis in range(x.rank))
    shape = tuple(1 if axis == op.axis else size for axis, size in enumerate(x.shape))
    element = builder.emit(Slice(starts, shape, (1,) * x.rank), x)
    return builder.emit(Reshape(op.infer([value.type for value in inputs]).shape), element)


def drop_empty_parts(builder: Builder, op: Op, inputs: Sequence[Value]) -> Value | None:
    if not isinstance(op, Concat):
        return None
    parts = [part for part in inputs if part.shape[op.axis] != 0]
    return builder.emit(op, *parts) if 0 < len(parts) < len(inputs) else None


def view_before_broadcast(builder: Builder, op: Op, inputs: Sequence[Value]) -> Value | None:
    """Take a view of the small tensor, and broadcast that."""
    x, small = inputs[0], source_of(inputs[0], Broadcast)
    if small is None:
        return None
    view: Op
    match op:
        case Transpose():
            view = op
        case Slice():
            axes = list(zip(small.shape, op.starts, op.shape, strict=True))
            starts = tuple(0 if size == 1 else start for size, start, _ in axes)
            view = Slice(starts, tuple(1 if size == 1 else n for size, _, n in axes), op.steps)
        case Reshape() if (shape := _small_reshape(small.shape, x.shape, op.shape)) is not None:
            view = Reshape(shape)
        case _:
            return None
    return builder.emit(Broadcast(op.infer([x.type]).shape), builder.emit(view, small))


def _small_reshape(small: Shape, large: Shape, target: Shape) -> Shape | None:
    """What `small` becomes, unless the reshape mixes repeated axes with others."""
    result: list[Size] = []
    for old, new in reshape_groups(large, target):
        if all(size == 1 for size in small[old]):
            result += [1] * len(target[new])
        elif small[old] == large[old]:
            result += target[new]
        else:
            return None
    return tuple(result)


def compute_before_broadcast(builder: Builder, op: Op, inputs: Sequence[Value]) -> Value | None:
    """An elementwise op whose inputs all repeat along some axis is done once along it.

    Not so a comparison of rows with columns, such as a causal mask: its result would be stored,
    and is far larger than its inputs.
    """
    if op.pattern is not Pattern.ELEMENTWISE:
        return None
    sources = [source for x in inputs if (source := source_of(x, Broadcast))]
    if len(sources) < len(inputs):
        return None
    shape = inputs[0].shape
    small = tuple(
        1 if all(s.shape[n] == 1 for s in sources) else size for n, size in enumerate(shape)
    )
    is_outer = all(source.shape != small for source in sources)
    if small == shape or (is_outer and op in (LESS, LESS_EQUAL)):
        return None
    result = builder.emit(op, *(builder.emit(Broadcast(small), source) for source in sources))
    return builder.emit(Broadcast(shape), result)


VIEW_RULES = (
    drop_identity,
    merge_views,
    transpose_as_reshape,
    gather_as_slice,
    drop_empty_parts,
    view_before_broadcast,
    compute_before_broadcast,
)
