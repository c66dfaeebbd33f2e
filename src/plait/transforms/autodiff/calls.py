"""The VJP rule for calls, and so for recursion.

The forward function gives one more result: its backward function, closed over its record. A record
holds the closures of the calls that were made, so records nest as the calls did, and there is no
tape for calls to share.

A closure has no cotangent. So if the gradient is itself to be differentiated, the backward function
takes the arguments instead, and repeats the forward pass. That multiplies the work by the depth.
"""

from collections.abc import Sequence

from plait.ir.compound import (
    ANY,
    TOKEN,
    FunctionType,
    Type,
    carried_shape,
    carried_symbols,
    fresh_size,
    map_sizes,
)
from plait.ir.graph import Graph, Node, Value
from plait.ir.nesting import Region
from plait.ir.scopes import types_of
from plait.ops.collectives import Collective
from plait.ops.composites.tracer import Tracer
from plait.ops.control import Apply, Call, Callee, Partial
from plait.ops.effects import Draw, HostCall, ScatterInto, Write
from plait.ops.externs import StatefulCall
from plait.records import dataclass
from plait.transforms.autodiff.activity import no_gradient, within
from plait.transforms.autodiff.cotangents import cotangent_type
from plait.transforms.autodiff.regions import swept
from plait.transforms.autodiff.residuals import Residuals, closed, erased
from plait.transforms.autodiff.sweep import GradientTask, Sweep, pull_back


@dataclass(frozen=True)
class Derived:
    """The VJP of a function of the module.

    The backward function takes cotangents of `results`, then of `threaded` parameters. It gives
    those of `parameters`. All three are positions.
    """

    callee: Callee  # the forward function, or the backward one if that repeats the forward pass
    parameters: Sequence[int]
    threaded: Sequence[int]
    results: Sequence[int]


@pull_back.register
def _call(op: Call, sweep: Sweep, node: Node) -> None:
    composer, task = sweep.composer, sweep.task
    derived = task.derived.get(op.callee.name) or _derive(task, op.callee)
    composer.origin = node.origin
    given = [sweep.take_stored(node.outputs[n]) for n in derived.results]
    sums = {
        derived.parameters.index(n): sweep.take_stored(node.inputs[n]) for n in derived.threaded
    }
    if task.is_nested:
        arguments = *sweep.operands(node), *given, *sums.values()
        outputs = composer.control(Call(derived.callee), *arguments)
    else:
        closure = Value(type := derived.callee.signature.results[-1])
        with sweep.replacing(node):
            sweep.redefine(node, Call(derived.callee), node.inputs, [closure])

        def call(so_far: Sequence[Tracer]) -> list[Tracer]:
            return composer.control(Apply(), sweep.term(closure), *given, *so_far)

        if counted := task.counted.get(op.callee.name):
            assert isinstance(type, FunctionType)
            cycles = sweep.term(node.outputs[counted.position]) * counted.cycles
            outputs = sweep.siblings.pull_back(cycles, call, given, sums, type.results)
        else:
            outputs = call(list(sums.values()))
    for n, output in zip(derived.parameters, outputs, strict=False):
        sweep.add_stored(node.inputs[n], output)


def _derive(task: GradientTask, callee: Callee) -> Derived:
    composer, graph = task.composer, task.functions[callee.name]
    parameters = [n for n, x in enumerate(graph.parameters) if x in task.active]
    # A sum into an array stays in place. Scalars are summed by the caller, which orders no calls.
    # Coarse siblings may each get a sum of their own: see forks.py.
    threaded = [n for n in parameters if _is_large(graph.parameters[n])]
    results = [n for n, x in enumerate(graph.results) if x in task.active]
    declared = [callee.signature.results[n] for n in results]
    declared += [graph.parameters[n].any_type for n in threaded]
    takes = tuple(erased(cotangent_type(type)) for type in declared)
    wanted = [graph.parameters[n] for n in parameters]
    gives = tuple(erased(cotangent_type(x.any_type)) for x in wanted)
    given = [Value(_binding(type)) for type in takes]
    forward, backward = (_reserve(task, callee.name, role) for role in ("forward", "backward"))

    if task.is_nested:
        _require_repeatable(task, graph)
        tokens = [x for x in graph.results if x.any_type == TOKEN]
        signature = FunctionType(types_of((*graph.parameters, *given)), gives + types_of(tokens))
    else:
        closure = FunctionType(takes, gives)
        signature = FunctionType(callee.signature.parameters, (*callee.signature.results, closure))
    entry = Callee(backward if task.is_nested else forward, signature)
    task.derived[callee.name] = derived = Derived(entry, parameters, threaded, results)

    stable = [x for x in graph.parameters if x not in task.fleeting]
    sweep = Sweep(task, graph.nodes, None if task.is_nested else stable)
    ends = [*(graph.results[n] for n in results), *(graph.parameters[n] for n in threaded)]
    region, cotangents = swept(sweep, list(zip(ends, map(sweep.term, given), strict=True)), wanted)
    if task.is_nested:
        whole = Region([*sweep.forward, *region.nodes])
        outputs = [*(x.value for x in cotangents), *tokens]
        task.functions[backward] = closed([*graph.parameters, *given], whole, outputs)
        return derived

    own = carried_symbols(types_of(graph.parameters))
    part = Residuals(sweep, graph, (region, cotangents), {}, own)
    record = Value(part.type)
    with composer.inside(region := Region()):
        outputs = part.emit_backward(sweep.term(record))
    task.functions[backward] = closed([record, *given], region, outputs)
    with composer.inside(region := part.forward_region()):
        op = Partial(Callee(backward, FunctionType(types_of([record, *given]), gives)))
        rest = composer.hold(op, part.record())
    task.functions[forward] = closed(graph.parameters, region, [*graph.results, rest.value])
    return derived


def _is_large(value: Value) -> bool:
    return not value.is_tensor or value.rank > 0


def _binding(type: Type) -> Type:
    """The type of a parameter that binds the sizes which are open."""
    if not carried_shape(type):
        return type
    return map_sizes(type, lambda size: fresh_size() if size == ANY else size)


def _reserve(task: GradientTask, name: str, role: str) -> str:
    task.functions[name := f"{name}.{role}.{len(task.functions)}"] = Graph((), (), ())
    return name


def _require_repeatable(task: GradientTask, graph: Graph) -> None:
    for node in within(graph.nodes, task.functions):
        if isinstance(node.op, HostCall | Collective | Draw | StatefulCall | Write | ScatterInto):
            reason = "a higher derivative repeats recursive calls, and this has a side effect"
            raise no_gradient(node, reason, "Move it out of the recursion")
