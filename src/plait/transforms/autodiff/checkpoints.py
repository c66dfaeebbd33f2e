"""Gradient checkpointing: the backward pass recomputes a marked call from its saved arguments.

That alone would still save a state for each trip of a time loop. So the outermost loop that holds a
checkpoint, or that a checkpoint holds, is cut into chunks, and each chunk is checkpointed too:

    while go: step()    becomes    while go: checkpoint { for at most k trips, while go: step() }

The loop over chunks is cut in the same way. With k near the cube root of the trip count, about 3k
states are alive at once, and each step runs three times.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

from plait.ir.assumptions import Assumptions
from plait.ir.builder import Builder
from plait.ir.compound import FLAG, INTEGER, Type
from plait.ir.graph import Graph, Module, Node, Value
from plait.ir.nesting import Region, close
from plait.ir.rewriting import replay, rewrite
from plait.ir.scopes import attribute_symbols, bound_in
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.collectives import Collective
from plait.ops.composites.branches import branch
from plait.ops.composites.tracer import Tracer, TracingBuilder, maximum
from plait.ops.control import If, While
from plait.ops.effects import Draw, HostCall
from plait.ops.externs import StatefulCall
from plait.ops.gradients import Checkpoint, Gradient
from plait.ops.sources import Constant, SizeValues
from plait.transforms.autodiff.activity import holds_refs
from plait.transforms.autodiff.frozen import freeze
from plait.transforms.autodiff.side_effects import with_side_effects
from plait.transforms.autodiff.spans import MarkedSpan

_LEVELS = 2
"""One level would save a forward pass, but what a chunk keeps would not fit in the cache."""
_MAX_OWN_CHUNKS = 256  # more of them are taken for steps, and chunked in turn
_FIRST_CHUNK = 8  # trips, where their number is not known. Each later chunk has one more


def is_checkpoint(node: Node, functions: Mapping[str, Graph]) -> bool:
    """Whether it is a checkpointed call that can be repeated."""
    is_marked = isinstance(node.op, If) and isinstance(node.inputs[0].op, Checkpoint)
    return is_marked and not _obstacle(node, functions)


def _obstacle(node: Node, functions: Mapping[str, Graph]) -> str | None:
    """Why a call or a loop cannot be repeated."""
    cause = with_side_effects([node], functions).get(node)
    if cause and isinstance(cause.op, HostCall | StatefulCall | Collective | Draw):
        return f"it draws, calls Python or has another side effect, at {cause.origin}"
    if cause or any(holds_refs(x.any_type) for x in (*node.inputs, *node.outputs)):
        return "it uses an argument that the function writes, or an array with several names"
    if isinstance(node.op, While) and node.op.varying:
        return "its arrays change their shapes"
    return None


def unrepeatable(module: Module) -> list[str]:
    """A line for each place where a backward pass saves what a checkpoint should spare it."""
    module = freeze(module)
    graphs = [*module.functions.values(), *(x for node in module.walk() for x in node.op.regions)]
    spans = (MarkedSpan(g, x) for g in graphs for x in g.nodes if isinstance(x.op, Gradient))
    lines = (x for span in spans for x in _unrepeatable(span.nodes, module.functions, False))
    return list(dict.fromkeys(lines))


def _unrepeatable(
    nodes: Sequence[Node], functions: Mapping[str, Graph], is_held: bool
) -> Iterator[str]:
    """It looks where `_chunked` does."""
    for node in nodes:
        inner = [x.op for x in Graph((), (node,), ()).walk()]
        if isinstance(node.op, While):
            is_wanted = is_held or any(isinstance(x, Checkpoint) for x in inner)
            if is_wanted and (reason := _obstacle(node, functions)):
                yield f"{node.origin}: the loop saves each trip, since {reason}"
        elif isinstance(node.op, If):
            is_marked = isinstance(node.inputs[0].op, Checkpoint)
            is_straight = not any(isinstance(x, While) for x in inner)
            if is_marked and is_straight and (reason := _obstacle(node, functions)):
                yield f"a call saves its values, since {reason}"
            for arm in node.op.branches:
                yield from _unrepeatable(arm.nodes, functions, is_held or is_marked)


def chunk_loops(span: MarkedSpan, functions: Mapping[str, Graph]) -> MarkedSpan:
    if not any(isinstance(x.op, Checkpoint) for x in Graph((), tuple(span.nodes), ()).walk()):
        return span
    return span.within(_chunked(span.graph, span.nodes, functions, is_held=False))


def _chunked(
    graph: Graph, nodes: Sequence[Node], functions: Mapping[str, Graph], is_held: bool
) -> Graph:
    """Changes only `nodes`. They are `is_held` if a checkpoint is around them."""
    chosen = set(nodes)
    last = next((x for x in reversed(nodes) if is_checkpoint(x, functions)), None)

    def change(builder: Builder, node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
        if node not in chosen or not isinstance(op := node.op, If | While):
            return None
        inner = list(Graph((), (node,), ()).walk())
        if isinstance(op, While):
            is_wanted = is_held or any(isinstance(x.op, Checkpoint) for x in inner)
            if is_wanted and not _obstacle(node, functions):
                return _in_chunks(builder, op, inputs)
            return None
        is_marked = isinstance(inputs[0].op, Checkpoint)
        branches = [_chunked(x, x.nodes, functions, is_held or is_marked) for x in op.branches]
        if node is last and any(isinstance(x.op, While) for x in inner):
            # Its chunks are the first that the backward pass needs, so they are better kept.
            inputs = (builder.emit(SizeValues((0,), ())), *inputs[1:])
        return builder.emit_like(node.outputs, op.with_regions(branches), inputs)

    return rewrite(graph, control=change)


def _in_chunks(builder: Builder, op: While, inputs: Sequence[Value]) -> Sequence[Value]:
    composer = TracingBuilder(Assumptions())
    composer.origin = builder.origin
    terms = _terms(composer, inputs)
    if (trips := _estimated_trips(op, terms[1:])) is None:
        length, growth = composer.constant(_FIRST_CHUNK, DType.INT64), 1
    else:
        root = maximum(trips.cast(DType.FLOAT64), 1) ** (1 / (_LEVELS + 1))
        length, growth = root.cast(DType.INT64) + 1, 0

    def chunked() -> list[Tracer]:
        loop, given = op, terms
        for _ in range(_LEVELS):
            loop, given = _over_chunks(loop, given, length, growth)
        return composer.control(loop, *given)[_LEVELS:]

    if trips is not None and _has_chunks(op.body):
        outputs = branch(trips > _MAX_OWN_CHUNKS, [lambda: composer.control(op, *terms), chunked])
    else:
        outputs = chunked()
    for node in composer.region.nodes:
        builder.keep_all(node)
    return [x.value for x in outputs]


def _has_chunks(body: Graph) -> bool:
    """Whether a checkpoint in it holds a loop, as where the user has cut a time loop by hand."""
    held = (
        x for x in body.walk() if isinstance(x.op, If) and isinstance(x.inputs[0].op, Checkpoint)
    )
    return any(isinstance(y.op, While) for x in held for y in x.op.regions[0].walk())


def _over_chunks(
    op: While, inputs: Sequence[Tracer], length: Tracer, growth: int
) -> tuple[While, list[Tracer]]:
    """A loop over checkpointed chunks, with its inputs. It first carries a chunk's length."""
    composer, (go, *arguments) = length.composer, inputs
    invariant = [x.value for x in arguments[op.carried :]]
    types = [x.any_type for x in op.body.parameters[: op.carried]]

    def trip(left: Tracer, _: Tracer, *carried: Tracer) -> list[Tracer]:
        values = replay(op.body, [*(x.value for x in carried), *invariant], composer)
        onward, *results = _terms(composer, values)
        return [onward & (left > 1), left - 1, onward, *results]

    def chunk(most: Tracer, *carried: Tracer) -> list[Tracer]:
        with composer.inside(region := Region()):
            true = composer.constant(True)
            inner, given = _loop(trip, [INTEGER, FLAG, *types], true, most, true, *carried)
            results = composer.control(inner, *given)[1:]
        (graph,), captured = close((), [(region, [x.value for x in results])])
        selector = composer.hold(Checkpoint())
        onward, *results = composer.control(If((graph,)), selector, *_terms(composer, captured))
        return [onward, most + growth, *results]

    return _loop(chunk, [INTEGER, *types], go, length, *arguments[: op.carried])


def _loop(
    body: Callable[..., list[Tracer]], types: Sequence[Type], *inputs: Tracer
) -> tuple[While, list[Tracer]]:
    composer, parameters = inputs[0].composer, list(map(Value, types))
    with composer.inside(region := Region()):
        results = body(*_terms(composer, parameters))
    (graph,), captured = close(parameters, [(region, [x.value for x in results])])
    return While(graph), [*inputs, *_terms(composer, captured)]


def _terms(composer: TracingBuilder, values: Sequence[Value]) -> list[Tracer]:
    return [Tracer(composer, x) for x in values]


def _estimated_trips(op: While, arguments: Sequence[Tracer]) -> Tracer | None:
    """For a loop that ends with `counter + 1 < stop`. Any number would be safe."""
    test, parameters = op.body.results[0].node, op.body.parameters
    if not (test and test.op == ew.LESS and test.inputs[0] in op.body.results):
        return None
    counter, stop = test.inputs
    if counter.any_type != INTEGER or not (counter.node and counter.op == ew.ADD):
        return None
    start = arguments[op.body.results.index(counter) - 1]
    if stop in parameters[op.carried :]:
        return arguments[parameters.index(stop)] - start
    is_outer = isinstance(stop.op, SizeValues) and bound_in(op.body).isdisjoint(
        attribute_symbols(stop.op)
    )
    if stop.op and (is_outer or isinstance(stop.op, Constant)):
        return Tracer(start.composer, start.composer.emit(stop.op)) - start
    return None
