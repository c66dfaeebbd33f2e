"""Kernels for dynamic slices, dynamic update slices, and the indices of a mask's true elements.

Every task checks the whole window before it moves anything, so a failed update writes nothing.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce

from plait.fusion.space import new_index
from plait.ir.graph import Node, Value
from plait.ir.indexing import Index, flatten, unflatten
from plait.ir.sizes import Size, Symbol, maximum, minimum, of_atom, product, total
from plait.ir.types import DType, Shape
from plait.kernels.kernel import Kernel
from plait.kernels.loops.builder import RoutineBuilder
from plait.kernels.loops.code import Code, Operand
from plait.kernels.lowering import Lowering
from plait.kernels.refinement import refine
from plait.kernels.schedules.row_costs import row_schedules
from plait.kernels.schedules.rows import RowWriter
from plait.kernels.scope import Scope
from plait.kernels.terms import IndexedExpr, Lookup, Nest, ReadExpr, WriteExpr
from plait.kernels.writer import KernelWriter
from plait.ops.updates import OUTSIDE, DynamicSlice, DynamicUpdateSlice, TrueIndices
from plait.ops.views import Reshape


def write_window(
    writer: KernelWriter, lowering: Lowering, node: Node, op: DynamicSlice | DynamicUpdateSlice
) -> Kernel:
    if (nest := window_nest(writer, lowering, node, op)) is None:
        return writer.finish("nothing", 0, 0)
    return RowWriter(writer, nest, row_schedules(nest, writer.builder.machine)[0]).write()


def window_nest(
    writer: KernelWriter, lowering: Lowering, node: Node, op: DynamicSlice | DynamicUpdateSlice
) -> Nest | None:
    """Writes the check, and gives the map that is to follow it, if there is anything to move.

    A `DynamicUpdateSlice` writes only its window: the output must already hold the rest.
    """
    place = lowering.places[node.output]
    x, *patch, offset = node.inputs
    shape = (patch[0] if patch else node.output).shape
    if product(shape) == 0:
        return None

    start = lowering.term(offset, ())
    first, b = Scope(writer).value(start), writer.builder
    below, above, length = map(writer.size, (*reach(shape, op.strides), x.type.elements))
    fail = partial(writer.fail_out_of_range, node.origin, length=length, template=OUTSIDE)
    check_window(b, first, below, above, length, fail)

    loops, index = _loops(shape)
    distance = total(i * stride for i, stride in zip(index, op.strides, strict=True))
    if patch:
        writer.buffers[place] = b.offset(writer.buffers[place], first)
        value, target = lowering.term(patch[0], index), distance
    else:
        position = new_index("start", x.type.elements)
        element = _element(lowering, x, of_atom(position) + distance)
        value, target = Lookup(x.dtype, (start, element), (), position), flatten(index, shape)
    return refine(Nest(loops, (), (WriteExpr(x.dtype, (value,), (target,), place),)))


def reach(shape: Shape, strides: Sequence[Size]) -> tuple[Size, Size]:
    """How far below and above its offset a window that has elements extends."""
    axes = list(zip(shape, strides, strict=True))
    return (
        total((size - 1) * minimum(stride, 0) for size, stride in axes),
        total((size - 1) * maximum(stride, 0) for size, stride in axes),
    )


def check_window(
    b: RoutineBuilder,
    offset: Operand,
    below: Operand,
    above: Operand,
    length: Operand,
    fail: Callable[[Operand], None],
) -> None:
    """Bounds-checks a window, and its offset, as sums may wrap. `fail` gets a bad position."""
    ends = [b.add(offset, below), b.add(offset, above), offset] if below != above else [offset]
    limit = b.convert(length, DType.UINT64)
    outside = [b.apply(Code.LESS_EQUAL, limit, b.convert(end, DType.UINT64)) for end in ends]
    with b.when(reduce(lambda x, y: b.apply(Code.OR, x, y), outside), rarely=True):
        culprit = offset
        for end, is_outside in zip(ends[-2::-1], outside[-2::-1], strict=True):
            culprit = b.select(is_outside, end, culprit)
        fail(culprit)


def _loops(shape: Shape) -> tuple[tuple[Symbol, ...], Index]:
    loops = {axis: new_index(f"w{axis}", size) for axis, size in enumerate(shape) if size != 1}
    index = tuple(of_atom(loops[axis]) if axis in loops else 0 for axis in range(len(shape)))
    return tuple(loops.values()), index


def _element(lowering: Lowering, x: Value, position: Size) -> IndexedExpr:
    """The element of `x` at a position in C order."""
    while x not in lowering.buffers and x.node and isinstance(x.op, Reshape):
        x = x.node.inputs[0]
    if x in lowering.buffers:
        return ReadExpr(x.dtype, (), (position,), lowering.buffers[x])
    return lowering.term(x, unflatten(position, x.shape))


def write_true_indices(
    writer: KernelWriter, lowering: Lowering, node: Node, op: TrueIndices
) -> Kernel:
    """Branch-free compaction: stores every index, but advances only after a true one."""
    (mask,), count, place = node.inputs, op.count, lowering.places[node.output]
    b, (length,) = writer.builder, mask.shape
    symbol, spare = new_index("w", length), writer.allocate(DType.INT64, 1)
    found = b.variable(writer.size(0))
    with writer.long_loop(0, writer.size(length), length=length, cycles=2) as i:
        is_true = Scope(writer).at([(symbol, i)]).value(lowering.term(mask, (of_atom(symbol),)))
        done = b.get(found)
        has_room = b.less(done, writer.size(count))
        b.store(b.select(has_room, b.offset(writer.buffers[place], done), spare), i)
        b.set(found, b.add(done, b.convert(is_true, DType.INT64)))
    return writer.finish("true_indices", minimum(count, 1), 2 * length)
