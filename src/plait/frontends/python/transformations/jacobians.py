"""Jacobians and Hessians: a `vmap` of a JVP or a VJP over the rows of an identity matrix.

So all tangents go through the program together, and the function's own values are computed once.
"""

from collections.abc import Sequence
from enum import Enum, auto
from itertools import accumulate

from plait.frontends.calls.gradients import transformed
from plait.frontends.numpy.conversion import abstract
from plait.frontends.numpy.tensors import TracedTensor
from plait.frontends.python.context import Context
from plait.frontends.python.objects import bound
from plait.frontends.python.transformations.derivatives import (
    Invocation,
    Watched,
    planes_of,
    position_of,
    positions,
)
from plait.frontends.python.transformations.pytrees import TreeLeaf, flatten
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract
from plait.ir.graph import Graph, Node
from plait.ir.nesting import Region
from plait.ir.scopes import bound_by
from plait.ir.sizes import Size, product, symbols_of, total
from plait.ops.composites.shaping import narrow
from plait.ops.composites.tracer import Tracer
from plait.ops.gradients import RuleEnd, Stack, Unstack
from plait.ops.views import Broadcast


class JacobianMode(Enum):
    """Forward mode, reverse mode, or whichever needs fewer tangents."""

    FORWARD = auto()
    REVERSE = auto()
    CHEAPER = auto()


def hessian(context: Context, call: Invocation, argnums: Abstract, has_aux: Abstract) -> Abstract:
    inner = bound(transformed, "jacrev", call.function, (argnums, has_aux))
    return jacobian(
        context, call._replace(function=inner), argnums, has_aux, mode=JacobianMode.FORWARD
    )


def jacobian(
    context: Context, call: Invocation, argnums: Abstract, has_aux: Abstract, *, mode: JacobianMode
) -> Abstract:
    trace = context.trace
    places, is_many = positions(context, argnums, len(call.args))
    watched = Watched.call(context, call, places, has_aux)
    results = flatten(context, watched.value, "the result")
    outputs, inputs = planes_of(results.leaves), watched.terms
    start = position_of(trace, inputs[0])
    if mode is JacobianMode.CHEAPER:
        is_forward = _is_forward_cheaper(trace, inputs, outputs, trace.region.nodes[start:])
    else:
        is_forward = mode is JacobianMode.FORWARD
    blocks = iter((_columns if is_forward else _rows)(watched, outputs, start) if outputs else ())

    def row(result: TreeLeaf) -> Abstract:
        planes = [next(blocks) for _ in planes_of([result])]
        values = []
        for n, argument in enumerate(watched.arguments.leaves):
            like = (result if mode is JacobianMode.FORWARD and planes else argument).tensor.real
            shape = (*result.tensor.shape, *argument.tensor.shape)
            parts = [x[n].cast(like.dtype) for x in planes] or [like.like(0).broadcast(shape)]
            values.append(abstract(TracedTensor(*parts)))
        by_argument = watched.arguments.build(context, values)
        return by_argument if is_many else by_argument[0]

    matrix = results.build(context, map(row, results.leaves))
    return (matrix, watched.aux) if has_aux else matrix


def _is_forward_cheaper(
    trace: Trace, inputs: Sequence[Tracer], outputs: Sequence[Tracer], nodes: Sequence[Node]
) -> bool:
    """A rule that is written for reverse mode may run in Python, and then has no transpose."""
    rules = (node.op for node in Graph((), tuple(nodes), ()).walk() if isinstance(node.op, RuleEnd))
    if not all(rule.has_forward for rule in rules):
        return False
    excess = _count(outputs) - _count(inputs)
    if trace.assumptions.is_run_time(excess):
        return not trace.assumptions.is_known(-excess - 1)
    return trace.assumptions.decide(excess)


def _columns(watched: Watched, outputs: Sequence[Tracer], start: int) -> list[list[Tracer]]:
    """The block for each output and each input, in forward mode."""
    trace, inputs = watched.context.trace, watched.terms
    items = _inserted(trace, start, inputs)
    if _is_one_scalar(inputs):
        return [[x] for x in watched.push_forward(outputs, items)]
    stacks = _stacked(trace, watched.push_forward(outputs, items), items, _count(inputs))
    return [
        [
            part.transpose((1, 0)).reshape((*y.shape, *x.shape))
            for x, part in zip(inputs, _split(stack, inputs), strict=True)
        ]
        for y, stack in zip(outputs, stacks, strict=True)
    ]


def _rows(watched: Watched, outputs: Sequence[Tracer], start: int) -> list[list[Tracer]]:
    """The same in reverse mode."""
    trace, inputs = watched.context.trace, watched.terms
    if _is_one_scalar(outputs):
        return [watched.pull_back(outputs, [outputs[0].like(1)])]
    # The batch starts before the forward pass if it can, since that makes the shadows.
    nodes, sizes = trace.region.nodes, {s for y in outputs for n in y.shape for s in symbols_of(n)}
    is_late = any(sizes.intersection(bound_by(node)) for node in nodes[start:])
    items = _inserted(trace, len(nodes) if is_late else start, outputs)
    stacks = _stacked(trace, watched.pull_back(outputs, items), items, _count(outputs))
    parts = [_split(stack, outputs) for stack in stacks]
    return [
        [part[n].reshape((*y.shape, *x.shape)) for x, part in zip(inputs, parts, strict=True)]
        for n, y in enumerate(outputs)
    ]


def _inserted(trace: Trace, position: int, terms: Sequence[Tracer]) -> list[Tracer]:
    """Unit vectors for these tensors, which are made at an earlier position in the region."""
    with trace.inside(region := Region()):
        if _is_one_scalar(terms):
            items = [terms[0].like(1)]
        else:
            count = _count(terms)
            numbers, units = trace.iota(count).along(0, 2), []
            for x, offset in zip(terms, _offsets(terms), strict=False):
                own = trace.iota(product(x.shape)).along(1, 2) + offset
                spread = Broadcast((count, product(x.shape)))
                is_own = numbers.apply(spread).equals(own.apply(spread))
                units.append(is_own.cast(x.dtype).reshape((count, *x.shape)))
            items = trace.control(Unstack(), *units)
    trace.region.nodes[position:position] = region.nodes
    return items


def _stacked(
    trace: Trace, results: Sequence[Tracer], items: Sequence[Tracer], count: Size
) -> list[Tracer]:
    types = tuple(x.value.type.with_shape((count, *x.shape)) for x in results)
    return trace.effect(Stack(types, shares_effects=True), *results, *items)


def _split(stack: Tracer, terms: Sequence[Tracer]) -> list[Tracer]:
    """A matrix for each of `terms`, with a row for each of its elements."""
    rows = stack.reshape((stack.shape[0], product(stack.shape[1:])))
    pairs = zip(terms, _offsets(terms), strict=False)
    return [narrow(rows, 0, offset, product(x.shape)) for x, offset in pairs]


def _offsets(terms: Sequence[Tracer]) -> list[Size]:
    return list(accumulate((product(x.shape) for x in terms), initial=0))


def _count(terms: Sequence[Tracer]) -> Size:
    return total(product(x.shape) for x in terms)


def _is_one_scalar(terms: Sequence[Tracer]) -> bool:
    return len(terms) == 1 and not terms[0].rank
