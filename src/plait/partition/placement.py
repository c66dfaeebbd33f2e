"""Device placement: divides the work of an outlined module between an accelerator and the host.

    Compute[exp(gamma(x))]    becomes    t = gamma(x) on the host; exp(t) on the accelerator

The host gets what the accelerator has no kernel for. It also keeps the arithmetic on numbers that
never were on the accelerator, such as a loop's counter, so that no predicate of those is read back.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace

from plait.ir.builder import Builder
from plait.ir.compound import RefType
from plait.ir.graph import Control, Graph, Module, Node, Pattern, Value
from plait.ir.rewriting import map_regions, replay, rewrite
from plait.ir.sizes import at_most
from plait.ops import containers, control, effects
from plait.ops.compute import Compute
from plait.ops.sources import Constant
from plait.partition.outline import ancestors, computes, is_shared

_GIVE_HOST_VALUES = (containers.ListLength, containers.IsPresent, effects.HostCall)


def place(module: Module, refused: Container[Node]) -> Module:
    """Splits each `Compute` so that it runs wholly on one side, and sets its `is_offloaded`."""
    there = _values_on_device(module, refused)

    def is_offloaded(node: Node) -> bool:
        return node.output in there and node not in refused

    def cut(builder: Builder, node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
        if not isinstance(op := node.op, Compute):
            return None
        stages = _stages(op.body, is_offloaded, refused)
        sides = {stage % 2 == 1 for stage in stages.values()}
        if len(sides) == 2 and not op.overwrites:
            return _emit_stages(builder, op.body, inputs, stages)
        # An update is one launch, so the accelerator takes all of its body or none.
        is_barred = op.overwrites and any(node in refused for node in op.body.nodes)
        whole = replace(op, is_offloaded=True in sides and not is_barred)
        return builder.emit_like(node.outputs, whole, inputs)

    def placed(graph: Graph) -> Graph:
        if graph in bodies:
            return graph
        return rewrite(map_regions(graph, placed), control=cut)

    bodies = {op.body for op in computes(module)}
    return module.map(placed)


def _is_number(value: Value) -> bool:
    return at_most(value.type.elements, 1)


def _values_on_device(module: Module, refused: Container[Node]) -> set[Value]:
    """What the accelerator may compute. A wrong guess costs a copy, and changes no result."""
    readers: defaultdict[Value, list[Value]] = defaultdict(list)
    pending: list[Value] = []
    for node in module.walk():
        if node in refused:
            continue
        if not isinstance(node.op, Control) and not all(
            map(_is_number, node.inputs + node.outputs)
        ):
            pending.append(node.output)
        for source, target in _flows(node, module):
            # An array says nothing of a number that is passed beside it.
            if not source.is_tensor or _is_number(source):
                readers[source].append(target)
    found: set[Value] = set()
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += readers[value]
    return found


def _flows(node: Node, module: Module) -> Iterator[tuple[Value, Value]]:
    inputs, outputs = node.inputs, node.outputs
    match op := node.op:
        case Compute(body):
            yield from zip(inputs, body.parameters, strict=False)
            yield from zip(body.results, outputs, strict=False)
        case control.If():
            for branch in op.branches:
                yield from zip(inputs[1:], branch.parameters, strict=True)
                yield from zip(branch.results, outputs, strict=True)
        case control.While():
            yield from zip(inputs[1:], op.body.parameters, strict=True)
            yield from zip(op.body.results[1:], op.body.parameters, strict=False)
            yield from zip(op.body.parameters, outputs, strict=False)
        case control.Call(callee):
            yield from zip(inputs, module.functions[callee.name].parameters, strict=True)
            yield from zip(module.functions[callee.name].results, outputs, strict=True)
        case _ if not isinstance(op, _GIVE_HOST_VALUES):
            yield from ((source, target) for source in inputs for target in outputs)


def _stages(
    body: Graph, is_offloaded: Callable[[Node], bool], refused: Container[Node]
) -> dict[Node, int]:
    """The earliest stage of each node that is stored. Odd ones run on the accelerator."""
    stages: dict[Node, int] = {}
    ready, results = dict.fromkeys(body.parameters, 0), set(body.results)
    barred: set[Value] = set()  # seen through a shared node that the accelerator refuses
    aliases = set(body.parameters)  # in memory with no kernel of their own
    for node in body.nodes:
        stage = max((ready[value] for value in node.inputs), default=0)
        is_barred = node in refused or not barred.isdisjoint(node.inputs)
        is_reshape = node.op.pattern is Pattern.RESHAPE and node.inputs[0] in aliases
        if is_reshape or isinstance(node.op, Constant):
            aliases.add(node.output)
        elif not is_shared(node) or node.output in results:
            stages[node] = stage = stage + (stage % 2 != (is_offloaded(node) and not is_barred))
            aliases.add(node.output)
        if is_barred and node not in stages:
            barred.add(node.output)
        ready[node.output] = stage
    return stages


def _emit_stages(
    builder: Builder, body: Graph, inputs: Sequence[Value], stages: dict[Node, int]
) -> list[Value]:
    stored = dict(zip(body.parameters, inputs, strict=False))
    tokens = inputs[len(body.parameters) :]
    done: list[Value] = []
    positions = {node: position for position, node in enumerate(body.nodes)}

    def is_open(node: Node) -> bool:
        return node.output not in stored

    for stage, results in sorted(_results_by_stage(body, stages).items()):
        nodes = sorted(ancestors(results, is_open), key=positions.__getitem__)
        reads = (*(value for node in nodes for value in node.inputs), *results)
        given = tuple(dict.fromkeys(value for value in reads if value in stored))
        inner = Builder(parameters := [Value(value.type) for value in given])
        graph = Graph(given, tuple(nodes), tuple(results))
        op = Compute(inner.finish(replay(graph, parameters, inner)), is_offloaded=stage % 2 == 1)
        builder.origin = nodes[-1].origin if nodes else builder.origin
        outputs = builder.emit_control(op, *(stored[value] for value in given), *tokens)
        stored.update(zip(results, outputs, strict=False))
        done += outputs[len(results) :]
    final = [stored[value] for value in body.results]
    if any(isinstance(value.any_type, RefType) for value in inputs):
        final += builder.emit_control(effects.NewToken(), *tokens, *done)
    return final


def _results_by_stage(body: Graph, stages: dict[Node, int]) -> dict[int, dict[Value, None]]:
    """What each stage must store, for a later one or as a result of the body."""
    wanted: defaultdict[int, dict[Value, None]] = defaultdict(dict)
    sources: defaultdict[Value, dict[Node, None]] = defaultdict(dict)  # the nearest with a stage
    for node in body.nodes:
        read = {source: None for value in node.inputs for source in sources[value]}
        sources[node.output] = {node: None} if node in stages else read
        for source in read if node in stages else ():
            if stages[source] < stages[node]:
                wanted[stages[source]][source.output] = None
    for value in body.results:
        wanted[max(map(stages.__getitem__, sources[value]), default=0)][value] = None
    return wanted
