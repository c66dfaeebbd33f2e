"""Cuts the regions that become super-kernels out of an outlined module.

    while x > 1: x = x // 2    becomes    x = SuperKernel(x)

A region is a run of neighbouring nodes: a branch, loop or call that the cost rule favours, with the
slight work around it. Tensors and tokens may cross its edge, and refs may enter it. It grows until
every list, function and other value that it touches lives wholly inside. If that cannot be, the
node is left to the actors, and the regions within it are considered in turn.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from typing import TypeAlias

from plait.ir.builder import Builder
from plait.ir.compound import TOKEN, RefType, carried_symbols, map_sizes, symbols_in, unknown
from plait.ir.graph import Control, Graph, Module, Node, Origin, Value
from plait.ir.scopes import bound_by, bound_in, mentioned_by, mentioned_in, types_of
from plait.ir.sizes import Symbol, of_atom, symbols_of
from plait.ir.types import TensorType
from plait.ops.compute import Compute
from plait.ops.control import If, While
from plait.ops.sizing import RequireSize
from plait.ops.sources import Constant
from plait.ops.super_kernel import SuperKernel
from plait.partition.cost_model import CostRule, steers
from plait.records import dataclass
from plait.runtime.plan import Failure


@dataclass(frozen=True)
class NativeRegion:
    """The subgraph of one super-kernel. Tokens come last among its parameters and results."""

    graph: Graph
    symbols: tuple[Symbol, ...]  # those that it needs of the function around it
    functions: Mapping[str, Graph]
    origin: Origin

    def op(self, name: str, failures: tuple[Failure, ...], is_recursive: bool) -> SuperKernel:
        own = sorted(bound_in(self.graph), key=lambda symbol: symbol.key)
        fresh = {of_atom(symbol): unknown(number) for number, symbol in enumerate(own)}
        results = (map_sizes(x.any_type, lambda n: fresh.get(n, n)) for x in self.graph.results)  # type: ignore[arg-type]
        scalars = tuple(map(of_atom, self.symbols))
        written = overwritten_in(self.graph)
        places = tuple(n for n, value in enumerate(self.graph.parameters) if value in written)
        return SuperKernel(name, scalars, failures, is_recursive, tuple(results), overwrites=places)


def overwritten_in(graph: Graph) -> set[Value]:
    """The tensors that a graph may update, in itself or in a region."""
    found: set[Value] = set()
    for node in graph.nodes:
        if isinstance(node.op, Compute):
            found.update(node.inputs[: node.op.overwrites])
        elif isinstance(node.op, If | While):
            for region in node.op.regions:
                inner, pairs = (
                    overwritten_in(region),
                    zip(node.inputs[1:], region.parameters, strict=True),
                )
                found.update(value for value, parameter in pairs if parameter in inner)
    return {value for value in found if isinstance(value.any_type, TensorType)}


Compile: TypeAlias = Callable[[NativeRegion], tuple[SuperKernel, Sequence[Constant]]]
"""Gives the op that stands for a region, and the weights that it takes after the tensors."""


def cut_out_regions(module: Module, rule: CostRule, compile: Compile) -> Module:
    """Functions that only super-kernels call are left out of the result."""
    functions: dict[str, Graph] = {}
    pending = ["main"]
    while pending:
        if (name := pending.pop()) not in functions:
            cutter = _Cutter(module.functions[name], set(), module, rule, compile)
            functions[name] = graph = cutter.finish()
            pending += (callee.name for node in graph.walk() if (callee := node.op.calls))
    return replace(module, functions=functions)


class _Cutter:
    def __init__(
        self, graph: Graph, around: Set[Symbol], module: Module, rule: CostRule, compile: Compile
    ) -> None:
        self._graph, self._module, self._rule, self._compile = graph, module, rule, compile
        self._nodes = nodes = [node for node in graph.nodes if not isinstance(node.op, Constant)]
        self._scope = {*around, *carried_symbols(types_of(graph.parameters))}
        self._is_allowed = list(map(rule.allows, nodes))
        self._made_at = {value: n for n, node in enumerate(nodes) for value in node.outputs}
        self._last_use: dict[object, int] = {}  # of each value and symbol
        for n, node in enumerate(nodes):
            self._last_use.update(dict.fromkeys((*node.inputs, *mentioned_by(node)), n))
        needed = (*graph.results, *symbols_in(types_of(graph.results)))
        self._last_use.update(dict.fromkeys(needed, len(nodes)))

        self._builder = Builder(graph.parameters)
        self._renamed = {value: value for value in graph.parameters}
        for node in graph.nodes:
            if isinstance(node.op, Constant):
                self._renamed[node.output] = self._builder.keep(node)

    def finish(self) -> Graph:
        done = 0
        for span in self._spans():
            for node in self._nodes[done : span.start]:
                self._keep(node)
            self._replace(span)
            done = span.stop
        for node in self._nodes[done:]:
            self._keep(node)
        return self._builder.finish([self._renamed[value] for value in self._graph.results])

    # Choosing

    def _spans(self) -> Iterator[range]:
        free = 0
        for run in self._runs():
            rest = range(max(run.start, free), run.stop)
            seeds = [range(n, n + 1) for n in rest if steers(self._nodes[n])]
            for wish in (rest, *seeds) if seeds else ():
                if wish.start >= free and (span := self._closed(wish)) and span.start >= free:
                    yield span
                    free = span.stop

    def _runs(self) -> Iterator[range]:
        """Neighbours that gain from being in a super-kernel, and lose nothing by sharing one."""
        start = 0
        waiting: set[Value] | None = None  # the values that follow from the run's latest task
        for n, node in enumerate(self._nodes):
            waits = waiting is None or not waiting.isdisjoint(node.inputs)
            if not (self._is_allowed[n] and self._rule.favours(node)):
                yield range(start, n)
                start, waiting = n + 1, None
            elif self._rule.is_task(node):
                if not waits:
                    yield range(start, n)
                    start = n
                waiting = set(node.outputs)
            elif waits and waiting is not None:
                waiting.update(node.outputs)
        yield range(start, len(self._nodes))

    def _closed(self, span: range) -> range | None:
        """The smallest span around `span` whose edges are crossed only by values that may."""
        while span.start >= 0 and span.stop <= len(self._nodes):
            if not all(self._is_allowed[n] for n in span):
                break
            nodes = [self._nodes[n] for n in span]
            entering = (x for node in nodes for x in node.inputs if not _may_enter(x))
            leaving = [x for x in self._outputs(span) if not _may_leave(x)]
            carried = carried_symbols(types_of(self._outputs(span)))
            symbols = [s for node in nodes for s in bound_by(node) if s not in carried]
            # What relies on a check must be ordered after it, which actors know only of their own.
            symbols += (
                s for x in nodes if isinstance(x.op, RequireSize) for s in symbols_of(x.op.size)
            )
            first = min((span.start, *(self._made_at.get(x, -1) for x in entering)))
            last = max((span.stop - 1, *(self._last_use.get(x, 0) for x in (*leaving, *symbols))))
            if range(first, last + 1) == span:
                return span
            span = range(first, last + 1)
        return None

    def _outputs(self, span: range) -> list[Value]:
        """A token that nothing reads keeps the region's effects from being dropped."""
        made = (value for n in span for value in self._nodes[n].outputs)
        outputs = [
            value
            for value in made
            if self._last_use.get(value, span.stop if value.any_type == TOKEN else 0) >= span.stop
        ]
        return _tokens_last(outputs)

    # Rewriting

    def _keep(self, node: Node) -> None:
        op = node.op
        assert isinstance(op, Control)
        if steers(node) and op.regions:
            others = (self._module, self._rule, self._compile)
            op = op.with_regions([_Cutter(x, self._scope, *others).finish() for x in op.regions])
        self._emit(op, [self._renamed[value] for value in node.inputs], node.outputs, node.origin)
        self._scope.update(bound_by(node))

    def _replace(self, span: range) -> None:
        nodes = [self._nodes[n] for n in span]
        read = dict.fromkeys(value for node in nodes for value in node.inputs)
        constants = {x: x.node for x in read if x.node and isinstance(x.op, Constant)}
        given = (x for x in read if self._made_at.get(x, -1) not in span and x not in constants)
        inputs, outputs = _tokens_last(list(given)), self._outputs(span)
        graph = Graph(tuple(inputs), (*constants.values(), *nodes), tuple(outputs))
        symbols = sorted(mentioned_in(graph) & self._scope, key=lambda symbol: symbol.key)
        origin = next(filter(steers, nodes)).origin
        op, weights = self._compile(
            NativeRegion(graph, tuple(symbols), self._module.functions, origin)
        )
        arguments = [*map(self._renamed.__getitem__, inputs), *map(self._builder.emit, weights)]
        self._emit(op, _tokens_last(arguments), outputs, origin)
        self._scope.update(symbol for node in nodes for symbol in bound_by(node))

    def _emit(
        self, op: Control, inputs: Sequence[Value], outputs: Sequence[Value], origin: Origin
    ) -> None:
        self._builder.origin = origin
        self._renamed.update(
            zip(outputs, self._builder.emit_like(outputs, op, inputs), strict=True)
        )


def _may_leave(value: Value) -> bool:
    return value.is_tensor or value.any_type == TOKEN


def _may_enter(value: Value) -> bool:
    return _may_leave(value) or isinstance(value.any_type, RefType)


def _tokens_last(values: Sequence[Value]) -> list[Value]:
    return sorted(values, key=lambda value: value.any_type == TOKEN)
