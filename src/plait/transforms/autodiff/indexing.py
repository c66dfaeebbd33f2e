"""VJP rules for ops that move elements: views, gathers, scatters and dynamic slices.

Reading a part of a tensor adds to that part of its cotangent, in place. Writing a part takes it out
of the cotangent. Neither needs the tensor itself, so a loop over elements stays linear.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import accumulate
from math import prod

from plait.frontends.numpy.layouts import Layout
from plait.ir.graph import Node, Value
from plait.ir.sizes import Size, at_most, product
from plait.ir.types import IN_REGISTERS, DType, Shape
from plait.ops import elementwise as ew
from plait.ops.assembling import Concat, Gather, GatherElements, Pad
from plait.ops.composites.reductions import reduce as reduce_axes
from plait.ops.composites.reductions import reduce_sum
from plait.ops.composites.shaping import narrow, replaced
from plait.ops.composites.tracer import Tracer, where
from plait.ops.effects import Load
from plait.ops.updates import DynamicSlice, DynamicUpdateSlice, Overwrite, Scatter
from plait.ops.views import Broadcast, Reshape, Slice, Transpose, View
from plait.transforms.autodiff.activity import no_gradient
from plait.transforms.autodiff.masks import UNUSED, Cotangent, is_used, unused
from plait.transforms.autodiff.sweep import Sweep, pull_back

_MAX_PADDING = 4
"""A slice's cotangent is padded, which fuses, if that makes it at most so many times as large."""


@pull_back.register
def _reshape(op: Reshape, sweep: Sweep, node: Node) -> None:
    sweep.push(node.inputs[0], sweep.pop(node.output))


@pull_back.register
def _transpose(op: Transpose, sweep: Sweep, node: Node) -> None:
    sweep.push(node.inputs[0], sweep.pop(node.output).moved(lambda g: g.apply(op.inverse)))


@pull_back.register
def _broadcast(op: Broadcast, sweep: Sweep, node: Node) -> None:
    (x,) = node.inputs
    axes = [axis for axis, size in enumerate(x.shape) if size != op.shape[axis]]
    g = sweep.pop(node.output)
    used = (mask := g.used()) and reduce_axes(ew.MAXIMUM, mask, axes)
    sweep.push(x, Cotangent(reduce_sum(g.plain(), axes), used, is_clean=True))


@pull_back.register
def _view(op: View, sweep: Sweep, node: Node) -> None:
    (x,) = node.inputs
    offsets = sweep.composer.iota(x.type.elements).reshape(x.shape).apply(op)
    _add_rows(sweep, x, sweep.take_stored(node.output), offsets, 1)


@pull_back.register
def _slice(op: Slice, sweep: Sweep, node: Node) -> None:
    g, (x,) = sweep.take_stored(node.output), node.inputs
    root, layout = _placed(node.output)
    if set(op.steps) <= {1} and _is_most_of(op.shape, x.shape) and _is_dense(node.output, root):
        axes = zip(op.starts, op.shape, x.shape, strict=True)
        sweep.add_stored(
            x, g.apply(Pad(tuple((at, n - at - kept) for at, kept, n in axes)), g.like(UNUSED))
        )
        return
    path = None if at_most(g.value.type.elements, IN_REGISTERS) else layout.path
    _increase(
        sweep,
        root,
        DynamicUpdateSlice(layout.strides),
        g,
        g.composer.sizes([layout.offset], ()),
        path,
    )


def _increase(
    sweep: Sweep,
    x: Value,
    op: Overwrite,
    g: Tracer,
    place: Tracer,
    path: Sequence[View] | None = None,
) -> None:
    """Adds to the part of a cotangent that `op` writes. Reading that by a `path` of views fuses."""
    if isinstance(x.op, Load):
        sweep.increments.setdefault(x, []).append((op, g, place))
        return
    before = sweep.take_stored(x)
    if isinstance(op, DynamicUpdateSlice):
        window = DynamicSlice(g.shape, op.strides)
        g = g + (
            before.apply(window, place) if path is None else reduce(Tracer.apply, path, before)
        )
    sweep.add_stored(x, before.apply(op, g, place))


def _is_most_of(part: Shape, whole: Shape) -> bool:
    return all(isinstance(n - m, int) for m, n in zip(part, whole, strict=True))


def _is_dense(part: Value, root: Value) -> bool:
    count, whole = (prod(n for n in x.shape if isinstance(n, int)) for x in (part, root))
    open_axes = [sum(not isinstance(n, int) for n in x.shape) for x in (part, root)]
    return open_axes[0] == open_axes[1] and whole <= max(count * _MAX_PADDING, IN_REGISTERS)


def _placed(value: Value) -> tuple[Value, Layout]:
    """The tensor that a chain of views starts from, and where the view's elements lie in it."""
    chain = []
    while value.node and isinstance(value.op, Slice | Transpose | Reshape):
        chain.append(value.node)
        (value,) = value.node.inputs
    layout = Layout.whole(value.shape)
    for node in reversed(chain):
        if isinstance(node.op, Slice):
            layout = layout.sliced(node.op.starts, node.op.shape, node.op.steps)
        elif isinstance(node.op, Transpose):
            layout = layout.transposed(node.op.permutation)
        elif reshaped := layout.reshaped(node.output.shape):
            layout = reshaped
        else:
            value, layout = node.output, Layout.whole(node.output.shape)
    return value, layout


def _unshaped(value: Value) -> Value:
    """The tensor that has the same elements, in the same order, and was there first."""
    while value.node and isinstance(value.op, Reshape):
        (value,) = value.node.inputs
    return value


@pull_back.register
def _pad(op: Pad, sweep: Sweep, node: Node) -> None:
    g, (x, fill) = sweep.take_stored(node.output), node.inputs
    starts = tuple(before for before, _ in op.amounts)
    sweep.add_stored(x, g.apply(Slice(starts, x.shape, (1,) * x.rank)))
    if sweep.wants(fill):
        flag = sweep.composer.constant
        is_border = flag(False).broadcast(x.shape).apply(op, flag(True))
        sweep.add(fill, reduce_sum(where(is_border, g, 0), range(g.rank)))


@pull_back.register
def _concat(op: Concat, sweep: Sweep, node: Node) -> None:
    g, lengths = sweep.pop(node.output), [x.shape[op.axis] for x in node.inputs]
    if rolled := _rolled(op, node):
        sweep.push(rolled, g.moved(partial(_roll, axis=op.axis, first=lengths[0])))
        return
    for x, start, count in zip(node.inputs, accumulate(lengths, initial=0), lengths, strict=False):
        sweep.push(x, g.moved(partial(narrow, axis=op.axis, start=start, length=count)))


def _rolled(op: Concat, node: Node) -> Value | None:
    """The tensor whose two parts it joins the other way round. To roll back is one pass."""
    parts = [x.node for x in node.inputs if x.node and isinstance(x.op, Slice)]
    if not (len(parts) == len(node.inputs) == 2 and parts[0].inputs == parts[1].inputs):
        return None
    (x,), (tail, head) = parts[0].inputs, (part.output.shape for part in parts)
    zeros, ones = (0,) * x.rank, (1,) * x.rank
    slices = Slice(replaced(zeros, op.axis, head[op.axis]), tail, ones), Slice(zeros, head, ones)
    return x if (parts[0].op, parts[1].op) == slices and x.shape == node.output.shape else None


def _roll(x: Tracer, axis: int, first: Size) -> Tracer:
    rest = narrow(x, axis, first, x.shape[axis] - first)
    return rest.apply(Concat(axis), narrow(x, axis, 0, first))


def _from_start(indices: Tracer, size: Size) -> Tracer:
    """The forward pass has checked them, unless nothing needed its result."""
    return indices.composer.iota(size).apply(Gather(0), indices)


@pull_back.register
def _gather(op: Gather, sweep: Sweep, node: Node) -> None:
    x, indices = sweep.operands(node)
    size, width = x.shape[op.axis], product(x.shape[op.axis + 1 :])
    rows = _from_start(indices, size).reshape((1, product(indices.shape)))
    outer = sweep.composer.iota(product(x.shape[: op.axis])).along(0, 2)
    _add_rows(sweep, x.value, sweep.take_stored(node.output), (outer * size + rows) * width, width)


@pull_back.register
def _gather_elements(op: GatherElements, sweep: Sweep, node: Node) -> None:
    x, indices = sweep.operands(node)
    size, iota = x.shape[op.axis], sweep.composer.iota
    outer, inner = product(x.shape[: op.axis]), product(x.shape[op.axis + 1 :])
    rows = _from_start(indices, size).reshape((outer, indices.shape[op.axis], inner))
    offsets = (iota(outer).along(0, 3) * size + rows) * inner + iota(inner).along(2, 3)
    _add_rows(sweep, x.value, sweep.take_stored(node.output), offsets, 1)


def _add_rows(sweep: Sweep, x: Value, g: Tracer, offsets: Tracer, width: Size) -> None:
    root, count = _unshaped(x), product(offsets.shape)
    patch, offsets = g.reshape((count, width)), offsets.reshape((count,))
    _increase(sweep, root, Scatter(ew.ADD), patch, offsets)


@pull_back.register
def _take(op: DynamicSlice, sweep: Sweep, node: Node) -> None:
    root = _unshaped(node.inputs[0])
    g, offset = sweep.take_stored(node.output), sweep.term(node.inputs[1])
    if _are_distinct(op):
        _increase(sweep, root, DynamicUpdateSlice(op.strides), g, offset)
    else:
        _add_rows(sweep, root, g, _offsets_in(op, offset), 1)


def _are_distinct(window: DynamicSlice) -> bool:
    """Whether it is known that no element is in the window twice."""
    axes = [(n, step) for n, step in zip(window.shape, window.strides, strict=True) if n != 1]
    axes = [(n, -step if at_most(step, -1) else step) for n, step in axes]
    reach: Size = 1
    while axes:
        fitting = (axis for axis in axes if at_most(reach, axis[1]))
        if not (inner := next((a for a in fitting if _is_innermost(a, axes)), None)):
            return False
        axes.remove(inner)
        reach = inner[0] * inner[1]
    return True


def _is_innermost(axis: tuple[Size, Size], axes: list[tuple[Size, Size]]) -> bool:
    return all(other is axis or at_most(axis[0] * axis[1], other[1]) for other in axes)


def _offsets_in(window: DynamicSlice, offset: Tracer) -> Tracer:
    for axis, (size, stride) in enumerate(zip(window.shape, window.strides, strict=True)):
        offset = offset + offset.composer.iota(size).along(axis, len(window.shape)) * stride
    return offset


@pull_back.register
def _update(op: DynamicUpdateSlice, sweep: Sweep, node: Node) -> None:
    g, (x, patch, offset) = sweep.take_stored(node.output), sweep.operands(node)
    sweep.add_stored(patch.value, g.apply(DynamicSlice(patch.shape, op.strides), offset))
    if sweep.wants(x.value):
        sweep.add_stored(x.value, g.apply(op, unused(patch), offset))


@pull_back.register
def _scatter(op: Scatter, sweep: Sweep, node: Node) -> None:
    g, (x, patch, offsets) = sweep.take_stored(node.output), sweep.operands(node)
    if op.combiner in (ew.MAXIMUM, ew.MINIMUM):  # equal extremes share it
        y = sweep.term(node.output)
        stayed, won = x.equals(y), patch.equals(rows_at(y, offsets, patch))
        g = g / stayed.cast(g.dtype).apply(replace(op, combiner=ew.ADD), won.cast(g.dtype), offsets)
        of_x, of_patch = where(stayed, g, UNUSED), where(won, rows_at(g, offsets, patch), UNUSED)
    else:
        of_patch = scattered_rows(node, op.combiner, g, patch, offsets)
        of_x = g if op.combiner else g.apply(op, unused(patch), offsets)
    sweep.add_stored(patch.value, of_patch)
    sweep.add_stored(x.value, of_x)


def scattered_rows(
    node: Node, combiner: ew.Elementwise | None, g: Tracer, patch: Tracer, offsets: Tracer
) -> Tracer:
    """The cotangent of the patch, for a scatter that is linear."""
    rows, count = rows_at(g, offsets, patch), patch.shape[0]
    if combiner in (ew.ADD, ew.SUBTRACT):
        return rows if combiner == ew.ADD else Cotangent(-rows, is_used(rows)).stored()
    if combiner:
        raise no_gradient(node, f"scattering with {combiner} has none", "Write it as a loop")
    if count != 1:  # of the rows that coincide, only the last was kept
        numbers = g.composer.iota(count).along(0, 2)
        nobody = g.composer.constant(0, DType.INT64).broadcast((product(g.shape) + 1,))
        writers = nobody.apply(Scatter(), numbers, offsets).apply(Gather(0), offsets)
        rows = where(writers.along(0, 2).equals(numbers), rows, UNUSED)
    return rows


def rows_at(x: Tracer, offsets: Tracer, like: Tracer) -> Tracer:
    places = offsets.along(0, 2) + x.composer.iota(like.shape[1]).along(1, 2)
    return x.reshape((product(x.shape),)).apply(Gather(0), places)
