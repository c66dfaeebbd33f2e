"""Applies a user's `custom_jvp` or `custom_vjp` rule, in either mode.

A rule serves the innermost derivative that needs it. Outer ones differentiate the rule's code.
"""

from collections.abc import Collection, Sequence

from plait.ir.assumptions import Assumptions
from plait.ir.graph import Graph, Node, Value
from plait.ir.nesting import Region
from plait.ir.rewriting import draft, replay
from plait.ops.composites.tracer import Tracer, TracingBuilder
from plait.ops.gradients import Watch
from plait.transforms.autodiff.activity import no_gradient
from plait.transforms.autodiff.forward import Pusher, push_forward
from plait.transforms.autodiff.linearity import require_linear
from plait.transforms.autodiff.residuals import closed
from plait.transforms.autodiff.reverse import Reverser
from plait.transforms.autodiff.rules import CustomRule
from plait.transforms.autodiff.sweep import Sweep, pull_back


@push_forward.register
def _forward(op: CustomRule, pusher: Pusher, node: Node) -> None:
    inputs, composer = op.split(node.inputs), pusher.composer
    _require_open(node, inputs.closed_over, pusher.active)
    composer.keep_all(draft(Watch(), inputs.results, node.outputs, node.origin))
    reverser = Reverser(pusher.functions, pusher.is_nested, node.origin)
    rule = op.forward or _transposed(op, reverser, range(len(inputs.arguments)))
    tangents = [pusher.tangent(x).value for x in inputs.arguments]
    results = replay(rule, [*tangents, *inputs.residuals], composer)
    for output, result in zip(node.outputs, results, strict=True):
        pusher.define(output, Tracer(composer, result))


@pull_back.register
def _backward(op: CustomRule, sweep: Sweep, node: Node) -> None:
    inputs, task = op.split(node.inputs), sweep.task
    _require_open(node, inputs.closed_over, task.active)
    with sweep.replacing(node):
        sweep.redefine(node, Watch(), inputs.results, [])
    reached = [n for n, x in enumerate(node.outputs) if op.backward or sweep.has(x)]
    reverser = Reverser(task.functions, task.is_nested, node.origin)
    rule = op.backward or _transposed(op, reverser, reached)
    cotangents = [sweep.take(node.outputs[n]).value for n in reached]
    results = replay(rule, [*cotangents, *inputs.residuals], sweep.composer)
    for argument, result in zip(inputs.arguments, results, strict=True):
        sweep.add(argument, sweep.term(result))


def _require_open(node: Node, closed_over: Sequence[Value], active: Collection[Value]) -> None:
    if any(x in active for x in closed_over):
        reason = "the function has a rule of its own, and reads a value that the rule leaves out"
        raise no_gradient(node, reason, "Pass that value as an argument that is differentiated")


def _transposed(op: CustomRule, reverser: Reverser, reached: Sequence[int]) -> Graph:
    """The region that is missing. The transpose of a linear map is its VJP, at any point.

    It takes only the results at the positions `reached`, so a NaN in the others does no harm.
    """
    (linear,) = op.regions
    count = op.counts[0] if op.forward else op.counts[1]
    point, residuals = linear.parameters[:count], linear.parameters[count:]
    ends = [linear.results[n] for n in reached]
    seeds = [Value(x.any_type) for x in ends]
    require_linear(linear.nodes, point, ends, reverser.functions)
    composer = TracingBuilder(Assumptions())
    zeros = [composer.constant(0, x.dtype).broadcast(x.shape).value for x in point]
    composer.keep_all(draft(Watch(), zeros, point, reverser.origin))
    nodes, results = reverser.pull_back(linear.nodes, ends, seeds, point)
    return closed([*seeds, *residuals], Region([*composer.region.nodes, *nodes]), results)
