"""The gradients of reductions, scans and products."""

from collections.abc import Sequence

from plait.ir.graph import Node
from plait.ir.sizes import product
from plait.ops import elementwise as ew
from plait.ops.assembling import Pad
from plait.ops.composites.loops import Iteration, Outcome, loop
from plait.ops.composites.reductions import add_up, scan
from plait.ops.composites.shaping import flip, move_axis, narrow, pick
from plait.ops.composites.terms import Term, where
from plait.ops.composites.windows import Sliding, convolve_transposed
from plait.ops.contractions import Conv, MatMul
from plait.ops.reductions import Reduce, Scan
from plait.ops.views import Transpose, Window
from plait.transforms.autodiff.elementwise import partials_of, times
from plait.transforms.autodiff.sweep import Sweep, pull_back


@pull_back.register
def _reduce(op: Reduce, sweep: Sweep, node: Node) -> None:
    g, (x,) = sweep.take(node.output), sweep.operands(node)
    if op.combiner == ew.MULTIPLY:
        g = times(g, _products_of_others(x, op.axes))
    elif op.combiner != ew.ADD:  # equal extremes share it
        is_extreme = x.equals(sweep.term(node.output))
        count = add_up(is_extreme.cast(g.widened().dtype), op.axes)
        g = where(is_extreme, (g.widened() / count).cast(g.dtype), 0)
    sweep.add(x.value, g.broadcast(x.shape))


def _products_of_others(x: Term, axes: Sequence[int]) -> Term:
    """It divides by nothing, so it holds where an element is zero."""
    kept = [axis for axis in range(x.rank) if axis not in axes]
    moved = x.apply(order := Transpose((*kept, *axes)))
    rows = moved.reshape((product(moved.shape[: len(kept)]), product(moved.shape[len(kept) :])))
    before, after = (scan(ew.MULTIPLY, rows, 1, exclusive=True, reverse=r) for r in (False, True))
    return (before * after).reshape(moved.shape).apply(order.inverse)


@pull_back.register
def _scan(op: Scan, sweep: Sweep, node: Node) -> None:
    g, (x,) = sweep.take(node.output), sweep.operands(node)
    if op.combiner == ew.ADD:
        g = scan(ew.ADD, g, 1, reverse=True)
    else:
        y, one = sweep.term(node.output), g.like(1)
        earlier = narrow(y.apply(Pad(((0, 0), (1, 0), (0, 0))), one), 1, 0, x.shape[1])
        is_first = sweep.composer.iota(x.shape[1]).along(1, 3).equals(0)
        by_earlier, by_own = (
            where(is_first, 1, partial(one.broadcast(x.shape), y, earlier, x))
            for partial in partials_of(op.combiner, node)
        )
        g = times(_discounted_sums(g, by_earlier), by_own)
    sweep.add(x.value, g)


def _discounted_sums(g: Term, x: Term) -> Term:
    """`s[i] = g[i] + x[i + 1] * s[i + 1]`, along the middle axis."""
    outer, count, inner = x.shape

    def step(done: Iteration) -> Outcome:
        position = count - 1 - done.position
        latest = pick(g, 1, position) + done.carried[0]
        return Outcome([times(latest, pick(x, 1, position))], [latest])

    _, (sums,) = loop(x.composer, count, [g.like(0).broadcast((outer, inner))], step)
    return move_axis(flip(sums.reshape((count, outer, inner)), 0), 0, 1)


def _swapped(x: Term) -> Term:
    return move_axis(x, x.rank - 1, x.rank - 2)


def _as_matrix(x: Term) -> Term:
    return x.reshape((product(x.shape[:-1]), x.shape[-1]))


def _product(a: Term, b: Term) -> Term:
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
