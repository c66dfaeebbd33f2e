"""JVP rules for tensor ops. Most ops are linear, and so are their own derivatives."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from typing import TypeVar

from plait.ir.graph import Node, Op
from plait.ops import elementwise as ew
from plait.ops.assembling import Concat, Gather, GatherElements, Pad
from plait.ops.collectives import Collective
from plait.ops.composites.reductions import reduce_sum
from plait.ops.composites.tracer import Tracer, where
from plait.ops.contractions import Conv, MatMul
from plait.ops.reductions import Reduce, Scan
from plait.ops.updates import DynamicSlice, DynamicUpdateSlice, Scatter
from plait.ops.views import View
from plait.transforms.autodiff.activity import no_gradient
from plait.transforms.autodiff.elementwise import gate, partials_of, saturated
from plait.transforms.autodiff.forward import Pusher, push_forward
from plait.transforms.autodiff.indexing import rows_at
from plait.transforms.autodiff.sums import (
    discounted_sums,
    extremes,
    products_of_others,
    scan_slopes,
)

_Rule = TypeVar("_Rule", bound=Callable[..., Tracer])


def _rule(*types: type) -> Callable[[_Rule], _Rule]:
    """Registers a function from `(op, pusher, node, output, *inputs)` to the output's tangent."""

    def register(rule: _Rule) -> _Rule:
        def push(op: Op, pusher: Pusher, node: Node) -> None:
            pusher.composer.keep_all(node)
            terms = map(pusher.term, (node.output, *node.inputs))
            pusher.define(node.output, rule(op, pusher, node, *terms))

        for each in types:
            push_forward.register(each, push)
        return rule

    return register


@_rule(
    View, Pad, Concat, Gather, GatherElements, DynamicSlice, DynamicUpdateSlice, ew.Select, ew.Cast
)
def _linear(op: Op, pusher: Pusher, node: Node, y: Tracer, *inputs: Tracer) -> Tracer:
    first, *rest = (pusher.tangent(x.value) if x.dtype.is_float else x for x in inputs)
    return first.apply(op, *rest)


@_rule(MatMul, Conv)
def _bilinear(op: Op, pusher: Pusher, node: Node, y: Tracer, a: Tracer, b: Tracer) -> Tracer:
    parts = [pusher.tangent(a.value).apply(op, b)] if pusher.has(a.value) else []
    parts += [a.apply(op, pusher.tangent(b.value))] if pusher.has(b.value) else []
    return _total(parts)


@_rule(ew.Elementwise)
def _elementwise(
    op: ew.Elementwise, pusher: Pusher, node: Node, y: Tracer, *inputs: Tracer
) -> Tracer:
    parts = []
    for place, partial in enumerate(partials_of(op, node)):
        if pusher.has(value := inputs[place].value):
            part = partial(pusher.tangent(value), y, *inputs)
            if passes := gate(op, place, y, *inputs):
                part = where(passes, part, 0)
            if flat := saturated(op, place, y, *inputs):
                part = where(flat, 0, part)
            parts.append(part)
    return _total(parts)


@_rule(Reduce)
def _reduce(op: Reduce, pusher: Pusher, node: Node, y: Tracer, x: Tracer) -> Tracer:
    tangent = pusher.tangent(x.value)
    if op.combiner == ew.ADD:
        return tangent.apply(op)
    if op.combiner == ew.MULTIPLY:
        return reduce_sum(tangent * products_of_others(x, op.axes), op.axes)
    is_extreme, count = extremes(x, y, op.axes)
    return (reduce_sum(where(is_extreme, tangent, 0), op.axes).widened() / count).cast(y.dtype)


@_rule(Scan)
def _scan(op: Scan, pusher: Pusher, node: Node, y: Tracer, x: Tracer) -> Tracer:
    tangent = pusher.tangent(x.value)
    if op.combiner == ew.ADD:
        return tangent.apply(op)
    by_earlier, by_own = scan_slopes(op, node, x, y)
    return discounted_sums(tangent * by_own, by_earlier)


@_rule(Scatter)
def _scatter(
    op: Scatter, pusher: Pusher, node: Node, y: Tracer, x: Tracer, patch: Tracer, offsets: Tracer
) -> Tracer:
    if op.combiner in (None, ew.ADD, ew.SUBTRACT):
        return _linear(op, pusher, node, y, x, patch, offsets)
    if op.combiner not in (ew.MAXIMUM, ew.MINIMUM):
        raise no_gradient(node, f"scattering with {op.combiner} has none", "Write it as a loop")
    adding = replace(op, combiner=ew.ADD)  # equal extremes share it
    stayed, won = x.equals(y), patch.equals(rows_at(y, offsets, patch))
    old, new = (where(m, pusher.tangent(z.value), 0) for m, z in ((stayed, x), (won, patch)))
    count = stayed.cast(y.dtype).apply(adding, won.cast(y.dtype), offsets)
    return old.apply(adding, new, offsets) / count


@push_forward.register
def _collective(op: Collective, pusher: Pusher, node: Node) -> None:
    reason = "forward mode does not go through a collective"
    raise no_gradient(node, reason, "Use `plait.grad` or `plait.vjp`")


def _total(parts: Sequence[Tracer]) -> Tracer:
    return reduce(add, parts)
