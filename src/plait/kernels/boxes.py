"""The kernel of non-maximum suppression. A task is one class of one image.

Each candidate is compared only with the boxes that were kept, a vector of them at a time, until one
suppresses it. So the work does not grow with the candidates that follow the last box that is kept.
"""

from collections.abc import Sequence

from plait.ir.graph import Node, Value
from plait.kernels.elements import read_element
from plait.kernels.kernel import Kernel
from plait.kernels.loops.code import Code, Operand
from plait.kernels.loops.flow import FALSE, TRUE
from plait.kernels.lowering import Lowering
from plait.kernels.maths.vec import Vec
from plait.kernels.scope import lanes_below
from plait.kernels.writer import KernelWriter
from plait.ops.boxes import SuppressBoxes

_CYCLES_PER_CANDIDATE = 20


def write_suppression(
    writer: KernelWriter, lowering: Lowering, node: Node, op: SuppressBoxes
) -> Kernel:
    b, size, (edges, order, is_candidate, threshold, most) = (
        writer.builder,
        writer.size,
        node.inputs,
    )
    (images, classes, width), lanes = order.shape, writer.builder.machine.lanes(edges.dtype)
    kept = [writer.allocate(edges.dtype, width) for _ in range(5)]  # their edges, and areas
    output = writer.buffers[lowering.places[node.output]]

    def read(x: Value, *index: Operand) -> Operand:
        return read_element(writer, lowering, x, *index)

    def is_suppressed(box: Sequence[Vec], count: Operand) -> Operand:
        is_hit, limit = b.variable(FALSE), Vec(b, read(threshold))
        with b.loop(0, count, lanes) as first, b.when(b.apply(Code.XOR, b.get(is_hit), True)):
            mask = lanes_below(b, b.subtract(count, first), lanes)
            others = [Vec(b, b.load(b.offset(column, first), lanes, mask)) for column in kept]
            lows = (others[n].at_least(box[n]) for n in (0, 1))
            highs = (others[n].at_most(box[n]) for n in (2, 3))
            shared = _area([*lows, *highs])
            is_over = shared / (others[4] + box[4] - shared) > limit
            b.set(is_hit, b.any(b.apply(Code.AND, is_over.operand, mask)))
        b.spend(count)
        return b.get(is_hit)

    with writer.runs([images, classes]) as ((image,), start, stop), b.loop(start, stop) as kind:
        row = b.offset(output, b.multiply(b.multiply_add(image, size(classes), kind), size(width)))
        count, room = b.variable(size(0)), read(most)
        with b.loop(0, size(width)) as rank:
            b.store(b.offset(row, rank), FALSE)
            taken = b.get(count)
            with b.when(b.less(taken, room)), b.when(read(is_candidate, image, kind, rank)):
                number = read(order, image, kind, rank)
                box = [Vec(b, read(edges, image, number, size(n))) for n in range(4)]
                box.append(_area(box))
                with b.when(b.apply(Code.XOR, is_suppressed(box, taken), True)):
                    for column, part in zip(kept, box, strict=True):
                        b.store(b.offset(column, taken), part.operand)
                    b.store(b.offset(row, rank), TRUE)
                    b.set(count, b.add(taken, 1))
    return writer.finish("suppress", images * classes, order.type.elements * _CYCLES_PER_CANDIDATE)


def _area(edges: Sequence[Vec]) -> Vec:
    return (edges[2] - edges[0]).at_least(0) * (edges[3] - edges[1]).at_least(0)
