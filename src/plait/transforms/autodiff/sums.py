"""VJP rules for reductions, scans, matmuls and convolutions."""

from collections.abc import Sequence

from plait.ir.graph import Node
from plait.ir.sizes import product
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.assembling import Pad
from plait.ops.composites.loops import Iteration, LoopOutputs, loop
from plait.ops.composites.reductions import reduce_sum, scan
from plait.ops.composites.shaping import flip, move_axis, narrow, pick
from plait.ops.composites.tracer import Tracer, where
from plait.ops.composites.windows import Sliding, convolve_transposed
from plait.ops.contractions import Conv, MatMul
from plait.ops.reductions import Reduce, Scan
from plait.ops.views import Transpose, Window
from plait.transforms.autodiff.elementwise import gate, partials_of
from plait.transforms.autodiff.masks import Cotangent, both, is_used
from plait.transforms.autodiff.sweep import Sweep, pull_back

_BEFORE, _AFTER = (Pad(((0, 0), amounts, (0, 0))) for amounts in ((1, 0), (0, 1)))


@pull_back.register
def _reduce(op: Reduce, sweep: Sweep, node: Node) -> None:
    g, (x,) = sweep.pop(node.output), sweep.operands(node)
    spread = g.moved(lambda part: part.broadcast(x.shape))
    if op.combiner == ew.MULTIPLY:
        spread = Cotangent(g.term * products_of_others(x, op.axes), spread.used())
    elif op.combiner != ew.ADD:
        is_extreme, count = extremes(x, sweep.term(node.output), op.axes)
        share = (g.term.widened() / count).cast(x.dtype).broadcast(x.shape)
        spread = Cotangent(share, both(spread.used(), is_extreme))
    sweep.push(x.value, spread)


def extremes(x: Tracer, y: Tracer, axes: Sequence[int]) -> tuple[Tracer, Tracer]:
    """The elements that equal their maximum or minimum, and so share it, and how many they are."""
    is_extreme = x.equals(y)
    return is_extreme, reduce_sum(is_extreme.cast(y.widened().dtype), axes)


def products_of_others(x: Tracer, axes: Sequence[int]) -> Tracer:
    """For each element, the product of the others. It never divides, so zeros are safe."""
    kept = [axis for axis in range(x.rank) if axis not in axes]
    moved = x.apply(order := Transpose((*kept, *axes)))
    rows = moved.reshape((product(moved.shape[: len(kept)]), product(moved.shape[len(kept) :])))
    before, after = (scan(ew.MULTIPLY, rows, 1, exclusive=True, reverse=r) for r in (False, True))
    return (before * after).reshape(moved.shape).apply(order.inverse)


@pull_back.register
def _scan(op: Scan, sweep: Sweep, node: Node) -> None:
    g, (x,) = sweep.take_stored(node.output), sweep.operands(node)
    used = scan(ew.MAXIMUM, is_used(g).cast(DType.UINT8), 1, reverse=True).cast(DType.BOOL)
    if op.combiner == ew.ADD:
        sweep.push(x.value, Cotangent(scan(ew.ADD, g, 1, reverse=True), used, is_clean=True))
        return
    by_earlier, by_own = scan_slopes(op, node, x, sweep.term(node.output))
    by_later = narrow(where(used, by_earlier, 0).apply(_AFTER, x.like(0)), 1, 1, x.shape[1])
    sums = flip(discounted_sums(flip(g, 1), flip(by_later, 1)), 1)
    sweep.push(x.value, Cotangent(sums * by_own, used))


def scan_slopes(op: Scan, node: Node, x: Tracer, y: Tracer) -> list[Tracer]:
    """The derivatives of each element of a scan by the one before it, and by its own input."""
    one, slopes = x.like(1), []
    earlier = narrow(y.apply(_BEFORE, one), 1, 0, x.shape[1])
    is_first = x.composer.iota(x.shape[1]).along(1, 3).equals(0)
    for place, partial in enumerate(partials_of(op.combiner, node)):
        slope = partial(one.broadcast(x.shape), y, earlier, x)
        passes = gate(op.combiner, place, y, earlier, x)
        slopes.append(where(is_first, place, where(passes, slope, 0) if passes else slope))
    return slopes


def discounted_sums(x: Tracer, factors: Tracer) -> Tracer:
    """`s[i] = x[i] + factors[i] * s[i - 1]`, along the middle axis."""
    outer, count, inner = x.shape

    def step(done: Iteration) -> LoopOutputs:
        latest = pick(x, 1, done.position) + pick(factors, 1, done.position) * done.carried[0]
        return LoopOutputs([latest], [latest])

    _, (sums,) = loop(x.composer, count, [x.like(0).broadcast((outer, inner))], step)
    return move_axis(sums.reshape((count, outer, inner)), 0, 1)


def _swapped(x: Tracer) -> Tracer:
    return move_axis(x, x.rank - 1, x.rank - 2)


def _as_matrix(x: Tracer) -> Tracer:
    return x.reshape((product(x.shape[:-1]), x.shape[-1]))


def _product(a: Tracer, b: Tracer) -> Tracer:
    """An outer product is elementwise, and so fuses with the sum that it goes into."""
    return a * b if a.shape[-1] == 1 else a.apply(MatMul(), b)


@pull_back.register
def _matmul(op: MatMul, sweep: Sweep, node: Node) -> None:
    g, (a, b) = sweep.take(node.output), sweep.operands(node)
    if sweep.wants(a.value):
        sweep.add(a.value, _product(g, _swapped(b)))
    if sweep.wants(b.value):
        a, g = (_as_matrix(a), _as_matrix(g)) if b.rank == 2 else (a, g)
        sweep.add(b.value, _product(_swapped(a), g))


@pull_back.register
def _convolve(op: Conv, sweep: Sweep, node: Node) -> None:
    g, (x, weight) = sweep.take(node.output), sweep.operands(node)
    window = tuple(map(x.assumptions.fix, weight.shape[2:]))
    if sweep.wants(x.value):
        axes = []
        for n, (before, _) in enumerate(op.padding):
            size, stride, dilation = window[n], op.strides[n], op.dilations[n]
            reach = (g.shape[n + 2] - 1) * stride + (size - 1) * dilation + 1
            axes.append(Sliding(size, stride, dilation, before, reach - before - x.shape[n + 2]))
        sweep.add(x.value, convolve_transposed(g, weight, axes, op.groups))
    if sweep.wants(weight.value):
        padded = x.apply(Pad(((0, 0), (0, 0), *op.padding)), x.like(0))
        patches = padded.apply(Window(tuple(range(2, x.rank)), window, op.strides, op.dilations))
        batch, places, groups = x.shape[0], product(g.shape[2:]), op.groups
        patches = patches.reshape((batch, groups, weight.shape[1], places, product(window)))
        patches = patches.transpose([1, 0, 3, 2, 4])
        patches = patches.reshape((groups, batch * places, product(weight.shape[1:])))
        g = move_axis(g, 0, 1).reshape((groups, g.shape[1] // groups, batch * places))
        sweep.add(weight.value, g.apply(MatMul(), patches))
