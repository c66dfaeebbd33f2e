"""VJP rules for branches and loops.

The backward pass of a branch is a branch, and that of a loop is a loop over a list of records. Both
take the cotangents that their inputs already have, and add to them in place.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from plait.ir.compound import (
    INTEGER,
    TOKEN,
    ListType,
    OptionalType,
    Type,
    carried_shape,
    fresh_symbol,
    map_sizes,
)
from plait.ir.graph import Graph, Node, Value
from plait.ir.nesting import Region, close
from plait.ir.sizes import Size, Symbol, of_atom, symbols_of
from plait.ir.types import DType
from plait.ops.composites.tracer import Tracer
from plait.ops.containers import Content, ListInsert, ListItem, MakeList, MakeOptional
from plait.ops.control import If, While
from plait.ops.effects import NewToken
from plait.ops.gradients import Checkpoint
from plait.ops.sizing import RequireSize
from plait.transforms.autodiff.checkpoints import is_checkpoint
from plait.transforms.autodiff.cotangents import cotangent_type
from plait.transforms.autodiff.density import dense_in_every_trip
from plait.transforms.autodiff.masks import Cotangent
from plait.transforms.autodiff.residuals import Residuals, closed
from plait.transforms.autodiff.sweep import Sweep, pull_back


def swept(
    sweep: Sweep,
    seeds: Sequence[tuple[Value, Tracer]],
    wanted: Sequence[Value],
    dense: Collection[Value] = (),
) -> tuple[Region, list[Tracer]]:
    """The backward pass of a graph, as a region, and the cotangents of `wanted` in it.

    All are in stored form. Every element is used of the seeds whose values are `dense`.
    """
    with sweep.composer.inside(region := Region()):
        for value, cotangent in seeds:
            is_dense = cotangent.value in dense
            sweep.seed(value, Cotangent(cotangent, is_stored=True, is_dense=is_dense))
        sweep.run()
        return region, list(map(sweep.take_stored, wanted))


def _inner(outer: Sweep, graph: Graph, passed: dict[Value, Value]) -> Sweep:
    return Sweep(outer.task, graph.nodes, [x for x in passed if outer.is_stable(passed[x])])


@pull_back.register
def _branch(op: If, sweep: Sweep, node: Node) -> None:
    composer, (selector, *arguments) = sweep.composer, node.inputs
    places = [n for n, x in enumerate(arguments) if sweep.wants(x)]
    arriving = {n: sweep.pop(x) for n, x in enumerate(node.outputs) if sweep.has(x)}
    given = {n: g.stored() for n, g in arriving.items()}
    dense = [given[n].value for n, g in arriving.items() if g.is_whole]
    so_far = {n: sweep.take_stored(arguments[n]) for n in places if sweep.has(arguments[n])}
    is_repeated, parts = is_checkpoint(node, sweep.task.functions), []
    for branch in op.branches:
        passed = dict(zip(branch.parameters, arguments, strict=True))
        seeds = [(branch.results[n], g) for n, g in given.items()]
        seeds += [(branch.parameters[n], g) for n, g in so_far.items()]
        inner = _inner(sweep, branch, passed)
        backward = swept(inner, seeds, [branch.parameters[n] for n in places], dense)
        if is_repeated:
            for n, g in zip(places, _repeated(inner, branch, arguments, backward), strict=True):
                sweep.add_stored(arguments[n], g)
            return
        parts.append(Residuals(inner, branch, backward, passed))

    records = {part: Value(OptionalType(part.type)) for part in parts if part}
    # What relies on a check must wait for it. The number of the branch comes after all its checks.
    has_checks = any(isinstance(n.op, RequireSize) for branch in op.branches for n in branch.walk())
    taken = [Value(selector.any_type)] if has_checks else []
    forward, backwards = [], []
    for number, (branch, part) in enumerate(zip(op.branches, parts, strict=True)):
        with composer.inside(region := part.forward_region()):
            kept = [
                composer.hold(MakeOptional(other.type), *([part.record()] if other is part else []))
                for other in records
            ]
            kept += [composer.constant(number, selector.dtype) for _ in taken]
        forward.append(closed(branch.parameters, region, [*branch.results, *_values(kept)]))
        with composer.inside(region := Region()):
            record = composer.hold(Content(), sweep.term(records[part])) if part else None
            backwards.append((region, part.emit_backward(record, renames=True)))
    with sweep.replacing(node):
        sweep.redefine(node, If(tuple(forward)), node.inputs, [*records.values(), *taken])
    graphs, captured = close((), backwards)
    outputs = composer.emit_control(If(tuple(graphs)), *(taken or [selector]), *captured)
    for n, output in zip(places, outputs, strict=True):
        sweep.add_stored(arguments[n], sweep.term(output))


def _repeated(
    sweep: Sweep,
    graph: Graph,
    arguments: Sequence[Value],
    backward: tuple[Region, Sequence[Tracer]],
) -> list[Tracer]:
    """Runs both passes of a checkpointed call, on those of its arguments that they need."""
    composer, whole = sweep.composer, Region([*sweep.forward, *backward[0].nodes])
    (both,), captured = close(graph.parameters, [(whole, _values(backward[1]))])
    given = (composer.hold(NewToken()).value if x.any_type == TOKEN else x for x in arguments)
    inputs, selector = [*given, *captured], composer.hold(Checkpoint()).value
    used = {*both.results, *(x for node in both.nodes for x in node.inputs)}
    kept = {x: y for x, y in zip(both.parameters, inputs, strict=True) if x in used}
    op = If((replace(both, parameters=tuple(kept)),))
    return list(map(sweep.term, composer.emit_control(op, selector, *kept.values())))


@pull_back.register
def _loop(op: While, sweep: Sweep, node: Node) -> None:
    composer, body, arguments = sweep.composer, op.body, node.inputs[1:]
    places = [n for n, x in enumerate(body.parameters) if sweep.wants(x)]
    arriving = {n: sweep.pop((node.outputs if n < op.carried else arguments)[n]) for n in places}
    initial = [g.stored() for g in arriving.values()]
    whole = dense_in_every_trip(op, {n for n, g in arriving.items() if g.is_whole})
    varying: list[Symbol] = []
    wanted = [body.parameters[n] for n in places]
    state = [Value(_carried_type(x.any_type, op.varying, varying)) for x in wanted]
    ends = (*body.results[1:], *body.parameters[op.carried :])
    seeds = [(ends[n], sweep.term(g)) for n, g in zip(places, state, strict=True)]
    passed = dict(zip(body.parameters[op.carried :], arguments[op.carried :], strict=True))
    inner = _inner(sweep, body, passed)
    dense = [g for n, g in zip(places, state, strict=True) if n in whole]
    part = Residuals(inner, body, swept(inner, seeds, wanted, dense), passed, op.varying)
    trips, *records = _record_trips(op, sweep, node, part)

    left = Value(INTEGER)
    with composer.inside(region := Region()):
        trip = sweep.term(left) - 1
        record = composer.hold(ListItem(), *records, trip) if part else None
        results = [(trip > 0).value, trip.value, *part.emit_backward(record)]
    (graph,), captured = close([left, *state], [(region, results)])
    inputs = _values([trips > 0, trips, *initial])
    _, *outputs = composer.emit_control(While(graph, tuple(varying)), *inputs, *captured)
    for n, output in zip(places, outputs, strict=True):
        sweep.push(arguments[n], Cotangent(sweep.term(output), None, True, is_dense=n in whole))


def _record_trips(op: While, sweep: Sweep, node: Node, part: Residuals) -> list[Tracer]:
    """Makes the forward loop give its number of trips, and then its list of records, if any."""
    composer, body = sweep.composer, op.body
    types: list[Type] = [INTEGER, ListType(part.type)] if part else [INTEGER]
    count, *records = state = [sweep.term(Value(type)) for type in types]
    with composer.inside(region := part.forward_region()):
        results = [count + 1, *(composer.hold(ListInsert(), x, part.record()) for x in records)]
    parameters = [*body.parameters[: op.carried], *_values(state), *body.parameters[op.carried :]]
    graph = closed(parameters, region, [*body.results, *_values(results)])
    outputs = [Value(type) for type in types]
    with sweep.replacing(node):
        initial = [composer.constant(0, DType.INT64)]
        initial += [composer.hold(MakeList(part.type)) for _ in records]
        inputs = [*node.inputs[: op.carried + 1], *_values(initial), *node.inputs[op.carried + 1 :]]
        sweep.redefine(node, op.with_regions([graph]), inputs, outputs)
    return list(map(sweep.term, outputs))


def _carried_type(type: Type, old: Sequence[Symbol], new: list[Symbol]) -> Type:
    """That of a cotangent. A size that depends on `old` gets a symbol, which is added to `new`."""

    def named(size: Size) -> Size:
        if symbols_of(size).isdisjoint(old):
            return size
        new.append(fresh_symbol())
        return of_atom(new[-1])

    return map_sizes(type, named) if carried_shape(type) else cotangent_type(type)


def _values(terms: Sequence[Tracer]) -> list[Value]:
    return [term.value for term in terms]
