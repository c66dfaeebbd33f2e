"""Closure conversion: turns an outlined module into closed functions of steps.

A branch is a switch between functions, and a call. A loop is a function that ends in one:

    loop(*carried, *invariant):   body; switch(go: done, loop); tail call
    done(*carried, *invariant):   return carried

A region sees the symbols around it. Its function gets those that no parameter carries as numbers.
"""

from collections.abc import Mapping, Sequence

from plait.ir.compound import (
    INTEGER,
    FunctionType,
    Type,
    carried_shape,
    carried_symbols,
    fresh_size,
    map_sizes,
)
from plait.ir.graph import Graph, Module, Node, Op, Origin, Value
from plait.ir.scopes import bound_by, mentioned_in, types_of
from plait.ir.sizes import Symbol, as_atom, substitute
from plait.ops import containers, control, effects, futures, sizing
from plait.ops.collectives import HalfCollective
from plait.ops.compute import Compute
from plait.ops.sources import Constant
from plait.ops.super_kernel import SuperKernel
from plait.partition import steps
from plait.partition.segment import Segment
from plait.runtime.flow import Operation
from plait.runtime.plan import Failure

_OPERATIONS: dict[type[Op], Operation] = {
    containers.MakeTuple: Operation.TUPLE,
    containers.Untuple: Operation.UNPACK,
    containers.MakeList: Operation.LIST,
    containers.ListLength: Operation.LENGTH,
    containers.ListItem: Operation.GET,
    containers.ListInsert: Operation.INSERT,
    containers.ListErase: Operation.ERASE,
    containers.IsPresent: Operation.IS_PRESENT,
    containers.Content: Operation.CONTENT,
    effects.NewToken: Operation.NONE,
    effects.NewRef: Operation.OWN,
    effects.FlatRef: Operation.FLATTEN,
}


def to_program(module: Module, segments: Mapping[Compute, Segment]) -> steps.StepProgram:
    """Converts the functions that main reaches, and drops the rest."""
    functions: dict[str, steps.StepFunction] = {}
    for name, graph in module.reachable().functions.items():
        writer = _Writer(name, graph, (), segments, functions)
        functions[name] = writer.function(graph.results, is_nested=True)
    return steps.StepProgram({"main": functions["main"], **functions}, module.guards)


class _Writer:
    """Writes the steps of one graph, and adds the functions of its regions to `functions`."""

    def __init__(
        self,
        name: str,
        graph: Graph,
        captured: Sequence[Symbol],
        segments: Mapping[Compute, Segment],
        functions: dict[str, steps.StepFunction],
    ) -> None:
        self._name, self._segments, self._functions = name, segments, functions
        self._numbers = {symbol: Value(INTEGER) for symbol in captured}
        self._parameters = (*graph.parameters, *self._numbers.values())
        self._steps: list[steps.Step] = [
            steps.BindSizeStep(*pair) for pair in self._numbers.items()
        ]
        self._regions = 0

        scope = {*captured, *carried_symbols(types_of(graph.parameters))}
        self._captures: dict[Node, list[Symbol]] = {}
        for node in graph.nodes:  # a spawn may bind for itself what a later node binds again
            if isinstance(node.op, control.If | control.While | futures.Spawn):
                self._captures[node] = _captures(node, scope)
            scope.update(bound_by(node))
        self._passed = {symbol for symbols in self._captures.values() for symbol in symbols}
        self._measure(graph.parameters)
        for node in graph.nodes:
            if not isinstance(node.op, Constant):
                self._steps.append(self._step(node))
                self._measure(node.outputs)

    def function(self, results: Sequence[Value], is_nested: bool = False) -> steps.StepFunction:
        return steps.StepFunction(self._parameters, tuple(self._steps), tuple(results), is_nested)

    def _measure(self, values: Sequence[Value]) -> None:
        """Reads the sizes that regions capture at once, so that no tensor stays alive for that."""
        for value in values:
            for axis, size in enumerate(carried_shape(value.any_type)):
                symbol = as_atom(size)
                if isinstance(symbol, Symbol) and symbol in self._passed - self._numbers.keys():
                    self._numbers[symbol] = number = Value(INTEGER)
                    step = steps.ValueStep(Operation.MEASURE, (value,), (number,), Origin(), axis)
                    self._steps.append(step)

    def _step(self, node: Node) -> steps.Step:
        inputs, outputs, origin = node.inputs, node.outputs, node.origin
        match op := node.op:
            case Compute():
                return steps.RunStep(
                    self._segments[op], inputs, outputs, op.overwrites, op.is_offloaded
                )
            case SuperKernel():
                traits = op.scalars, op.failures, op.is_recursive, op.parts, op.overwrites
                return steps.SuperKernelCall(op.name, inputs, outputs, origin, *traits, op.hosts)
            case control.If():
                return self._choose(node, [self._branch(node, branch) for branch in op.branches])
            case control.While():
                return self._choose(node, self._loop(node, op))
            case futures.Spawn(body):
                arguments = (*inputs, *(self._numbers[x] for x in self._captures[node]))
                return steps.SpawnStep(self._branch(node, body), arguments, node.output, origin)
            case futures.Await():
                return steps.AwaitStep(inputs[0], inputs[1:], outputs, origin)
            case control.Call(callee):
                return steps.CallStep(callee.name, inputs, outputs, origin)
            case control.Apply():
                return steps.CallStep(inputs[0], inputs[1:], outputs, origin)
            case control.Partial(callee):
                return steps.BindStep(callee.name, inputs, node.output, origin)
            case control.Bind():
                return steps.BindStep(inputs[0], inputs[1:], node.output, origin)
            case control.Switch():
                return steps.SwitchStep(inputs[0], inputs[1:], node.output, origin)
            case HalfCollective(name, waits=waits):
                return steps.CollectiveCall(name, inputs, outputs, origin, waits)
            case effects.HostCall(name):
                return steps.HostCallStep(name, inputs, outputs, origin)
            case effects.RaiseWith(_, template):
                return steps.HostCallStep(template, inputs, outputs, origin)
            case effects.Raise(kind, template):
                return steps.FailStep(Failure(kind, origin.text, template), inputs, outputs)
            case sizing.BindSize(symbol):
                self._numbers[symbol] = inputs[0]
                return steps.BindSizeStep(symbol, inputs[0])
            case sizing.RequireSize(size, template, numbers, kind):
                failure = Failure(kind, origin.text, template)
                return steps.CheckSize(size, failure, numbers, inputs, outputs)
            case containers.ListJoin(axis, stacks):
                operation = Operation.STACK if stacks else Operation.CONCATENATE
                return steps.ValueStep(operation, inputs, outputs, origin, axis)
            case containers.MakeOptional():
                operation = Operation.CONTENT if inputs else Operation.NONE
                return steps.ValueStep(operation, inputs, outputs, origin)
        return steps.ValueStep(_OPERATIONS[type(op)], inputs, outputs, origin)

    def _choose(self, node: Node, choices: Sequence[str]) -> steps.CallStep:
        numbers = (self._numbers[symbol] for symbol in self._captures[node])
        return self._call(choices, (*node.inputs, *numbers), node.outputs, node.origin)

    def _call(
        self, choices: Sequence[str], inputs: Sequence[Value], results: Sequence[Value], at: Origin
    ) -> steps.CallStep:
        selector, *arguments = inputs
        partial = Value(FunctionType(types_of(arguments), types_of(results)))
        self._steps.append(steps.SwitchStep(selector, tuple(choices), partial, at))
        return steps.CallStep(partial, tuple(arguments), tuple(results), at)

    def _branch(self, node: Node, graph: Graph) -> str:
        writer = self._region(node, graph, "branch")
        self._functions[writer._name] = writer.function(graph.results)
        return writer._name

    def _loop(self, node: Node, op: control.While) -> tuple[str, str]:
        writer = self._region(node, op.body, "loop")
        parameters = writer._parameters
        choices = f"{writer._name}/done", writer._name
        final = {symbol: fresh_size() for symbol in op.varying}
        types: list[Type] = [
            map_sizes(value.any_type, lambda size: substitute(size, final))
            for value in parameters[: op.carried]
        ]
        results = list(map(Value, types))
        inputs = (*op.body.results, *parameters[op.carried :])
        again = writer._call(choices, inputs, results, node.origin)
        writer._steps.append(again)
        self._functions[choices[0]] = steps.StepFunction(
            parameters, (), parameters[: op.carried], False
        )
        self._functions[choices[1]] = writer.function(results)
        return choices

    def _region(self, node: Node, graph: Graph, kind: str) -> "_Writer":
        self._regions += 1
        name = f"{self._name}/{kind}{self._regions}"
        return _Writer(name, graph, self._captures[node], self._segments, self._functions)


def _captures(node: Node, scope: set[Symbol]) -> list[Symbol]:
    needed = (
        mentioned_in(region).difference(carried_symbols(types_of(region.parameters)))
        for region in node.op.regions
    )
    return sorted(scope.intersection(set().union(*needed)), key=lambda symbol: symbol.key)
