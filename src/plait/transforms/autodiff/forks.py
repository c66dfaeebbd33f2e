"""Gives large sibling calls private accumulators, so their backward passes run in parallel.

Siblings add in place to the cotangents of the arrays that they share, so the second waits for the
first. It need not, if it sums into zeros of its own, which are added afterwards. That costs a pass
over those arrays, however little of them the call reads. So the forward pass counts its calls, and
siblings fork only if each has many times that much work. The choice depends on the data alone, so
the number of threads changes no bit.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from math import ceil

import numpy as np

from plait.ir.builder import Builder
from plait.ir.compound import INTEGER, FunctionType, OptionalType, TupleType, Type
from plait.ir.graph import Graph, Module, Node, Value
from plait.ir.rewriting import replay
from plait.ops.composites.branches import branch
from plait.ops.composites.tracer import Tracer
from plait.ops.containers import Content, MakeTuple, Untuple
from plait.ops.control import Call, Callee, If, Partial, While
from plait.ops.elementwise import ADD
from plait.ops.sources import Constant
from plait.records import dataclass
from plait.transforms.autodiff.cotangents import conformed, present, zero
from plait.transforms.work import Estimator

_CYCLES_PER_ELEMENT = 8
"""The forward work that a call must have for each element of the sums that it gets to itself."""


@dataclass(frozen=True)
class Counted:
    """A function with an extra result, at `position`: the calls that it made, itself included."""

    position: int
    cycles: int  # of one such call


def count_calls(module: Module, lengths: Mapping[str, int]) -> tuple[Module, dict[str, Counted]]:
    """Adds a call count to the results of each coarse function that has siblings."""
    estimator, counted = Estimator(module, lengths, records=True), {}
    values = {node.op.callee.name for node in module.walk() if isinstance(node.op, Partial)}
    regions = (region for node in module.walk() for region in node.op.regions)
    for graph in (*module.functions.values(), *regions):
        calls = [(node, node.op.callee.name) for node in graph.nodes if isinstance(node.op, Call)]
        coarse = [pair for pair in calls if estimator.pays_for_actors(pair[0])]
        for node, name in coarse if len(coarse) > 1 else ():
            if name not in values:
                cycles = min(ceil(estimator.work(node).cycles), 2**31)
                counted[name] = Counted(len(node.outputs), cycles)
    if not counted:
        return module, counted
    functions = {}
    for name, graph in module.functions.items():
        counting = _counting(graph, counted, 1)
        results = counting.results if name in counted else counting.results[:-1]
        functions[name] = replace(counting, results=results)
    return replace(module, functions=functions), counted


def _counting(graph: Graph, counted: Mapping[str, Counted], start: int | Value) -> Graph:
    """Gives one more result: `start`, plus the calls that were made."""
    builder = Builder(graph.parameters)
    counts = [start if isinstance(start, Value) else _number(builder, start)]

    def control(_: Builder, node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
        nodes = Graph((), (node,), ()).walk()
        if not any(isinstance(x.op, Call) and x.op.callee.name in counted for x in nodes):
            return None
        op = node.op
        if isinstance(op, Call):
            old = op.callee.signature
            op = Call(Callee(op.callee.name, FunctionType(old.parameters, (*old.results, INTEGER))))
        elif isinstance(op, If):
            op = If(tuple(_counting(region, counted, 0) for region in op.branches))
        elif isinstance(op, While):
            at, so_far, taken = op.carried, Value(INTEGER), op.body.parameters
            body = replace(op.body, parameters=(*taken[:at], so_far, *taken[at:]))
            op = op.with_regions([_counting(body, counted, so_far)])
            inputs = (*inputs[: at + 1], _number(builder, 0), *inputs[at + 1 :])
        *outputs, count = builder.emit_like([*node.outputs, Value(INTEGER)], op, inputs)
        counts.append(count)
        return outputs

    results = replay(graph, graph.parameters, builder, control=control)
    return builder.finish([*results, reduce(lambda a, b: builder.emit(ADD, a, b), counts)])


def _number(builder: Builder, number: int) -> Value:
    return builder.emit(Constant(np.array(number, np.int64)))


class SiblingCalls:
    """The calls that one sweep has met so far. It emits the run-time choice of whether to fork."""

    def __init__(self) -> None:
        self._cycles: Tracer | None = None  # their forward work
        self._latest = 0  # where in the region the backward pass of the last one stands

    def pull_back(
        self,
        cycles: Tracer,
        call: Callable[[Sequence[Tracer]], list[Tracer]],
        given: Sequence[Tracer],
        sums: Mapping[int, Tracer],
        gives: Sequence[Type],
    ) -> list[Tracer]:
        """`call(sums)` reads `given` too. `sums` are by the positions of their outputs."""
        nodes, others = cycles.composer.region.nodes, self._cycles
        later = _following(nodes[self._latest :]) if others else set()
        self._cycles = others + cycles if others else cycles
        waits_for_sums_alone = later.isdisjoint(x.value for x in given) and any(
            x.value in later for x in sums.values()
        )
        if others and waits_for_sums_alone and all(x.value.is_tensor for x in sums.values()):
            elements = sum(x.value.type.elements for x in sums.values())
            least = cycles.composer.sizes([elements * _CYCLES_PER_ELEMENT], ())
            outputs = _forked((cycles >= least) & (others >= least), call, sums, gives)
        else:
            outputs = call(list(sums.values()))
        self._latest = len(nodes) - 1
        return outputs


def _following(nodes: Sequence[Node]) -> set[Value]:
    """The outputs of the first node, and the values that follow from them."""
    found = set(nodes[0].outputs)
    for node in nodes:
        if not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


def _forked(
    forks: Tracer,
    call: Callable[[Sequence[Tracer]], list[Tracer]],
    sums: Mapping[int, Tracer],
    gives: Sequence[Type],
) -> list[Tracer]:
    """The first branch waits for no sum. The second adds what it gave, or makes the call now."""
    composer, type = forks.composer, OptionalType(TupleType(tuple(gives)))

    def apart() -> list[Tracer]:
        parts = call([zero(composer, x.type) for x in sums.values()])
        return [present(composer.hold(MakeTuple(), *parts), type)]

    (early,) = branch(forks, (lambda: [zero(composer, type)], apart))

    def in_turn() -> list[Tracer]:
        outputs = call(list(sums.values()))
        return [conformed(x, sums[n].type) if n in sums else x for n, x in enumerate(outputs)]

    def added() -> list[Tracer]:
        parts = enumerate(composer.control(Untuple(), composer.hold(Content(), early)))
        return [sums[n] + conformed(x, sums[n].type) if n in sums else x for n, x in parts]

    return branch(forks, (in_turn, added))
