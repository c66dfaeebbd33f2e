"""Bounds checks for index arrays, which raise in program order.

A gather checks its own indices, but takes no token: it runs when its result is needed, or never.
So each gets a check that does take one. That is dropped again where the gather is as good.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import cast

from plait.frontends.numpy.reals import anywhere
from plait.frontends.numpy.storages import AliasInfo, alias_info
from plait.frontends.traced.faults import Fault
from plait.frontends.traced.trace import Trace
from plait.ir.builder import Builder
from plait.ir.compound import TOKEN
from plait.ir.graph import Control, Graph, Module, Node, Value
from plait.ir.rewriting import map_regions, rewrite
from plait.ir.scopes import has_effect
from plait.ir.sizes import Size, product
from plait.ops.composites.indexing import take
from plait.ops.composites.reductions import locate
from plait.ops.composites.tracer import Tracer, where
from plait.ops.control import Call, If, While
from plait.ops.effects import HostCall, Raise, ScatterInto, Write
from plait.ops.elementwise import Select
from plait.ops.externs import StatefulCall
from plait.ops.sizing import RequireSize
from plait.ops.sources import constant_of
from plait.runtime.plan import FailureKind


def out_of_bounds(axis: int) -> str:
    """NumPy's message, as a template of the index and the size."""
    return f"index {{}} is out of bounds for axis {axis} with size {{}}"


def take_in_order(
    trace: Trace, x: Tracer, indices: Tracer, axis: int, shown_axis: int | None = None
) -> Tracer:
    """As `take`, for int64 indices of the user's. A bad one raises here, whatever is done next."""
    size, known = x.shape[axis], constant_of(indices.value)
    if known is not None and isinstance(size, int) and ((known >= -size) & (known < size)).all():
        return take(x, indices, axis)
    length, template = (
        trace.integer(size),
        out_of_bounds(axis if shown_axis is None else shown_axis),
    )
    is_bad = (indices < 0 - length) | (indices >= length)
    shown = _first(indices, is_bad)
    if not trace.fail_unless(~anywhere(is_bad), Fault(FailureKind.INDEX, template, (shown, size))):
        return take(x, where(is_bad, 0, indices), axis)  # the gather must not fail ahead of it
    result, ledger = take(x, indices, axis), alias_info(trace)
    raising = cast(If, trace.token.value.op).branches[0].nodes[0].op
    if ledger.gather_templates.setdefault(trace.origin.text, template) == template:
        ledger.gathers[id(raising)] = raising, result.value.op
    return result


def _first(indices: Tracer, is_bad: Tracer) -> Tracer:
    """NumPy names the first bad index. Any number will do if there is none."""
    trace, axes, yes = indices.composer, range(indices.rank), indices.composer.constant(True)
    places = trace.iota(product(indices.shape)).reshape(indices.shape)
    return locate(places.equals(locate(is_bad, yes, places, axes)), yes, indices, axes).reshape(())


def checked_in_order(trace: Trace, indices: Tracer, size: Size, shown_axis: int) -> Tracer:
    """Indices into an axis, counted from its start."""
    return take_in_order(trace, trace.iota(size), indices, 0, shown_axis)


def without_repeated_checks(ledger: AliasInfo, module: Module) -> Module | None:
    """Drops each check that its gather repeats in good time. None if the module has no such check.

    The module is functionalised. With no effects, any time is good, since Python replays a call
    that fails. Otherwise the gather must be done before anything else can be seen to happen.
    """
    if not ledger.gathers:
        return None
    needed: set[int] = set()
    if _has_effects(ledger, module):
        nodes = module.main.nodes
        first = next((n for n, node in enumerate(nodes) if _can_be_seen(ledger, node)), len(nodes))
        if first < len(nodes):
            roots = () if nodes[first].op.regions else nodes[first].inputs
            _note_needed(ledger, nodes[:first], roots, needed)
    else:
        for graph in module.functions.values():
            _note_needed(ledger, graph.nodes, graph.results, needed)
    dropped = {key for key, (_, gather) in ledger.gathers.items() if id(gather) in needed}
    ledger.checks_late = bool(dropped)
    return module.map(lambda graph: _without(graph, dropped)) if dropped else None


def _has_effects(ledger: AliasInfo, module: Module) -> bool:
    return ledger.has_effects or not all(x.is_tensor for x in module.main.parameters)


def _key(node: Node) -> int | None:
    """For a check, the identity of its `Raise`, which stays the same when nodes are copied."""
    nodes = node.op.branches[0].nodes if isinstance(node.op, If) else ()
    return id(nodes[0].op) if len(nodes) == 1 and isinstance(nodes[0].op, Raise) else None


def _can_be_seen(ledger: AliasInfo, node: Node) -> bool:
    kinds = (Write, ScatterInto, HostCall, StatefulCall, Raise, RequireSize, Call, While)
    inner = Graph((), (node,), ()).walk()
    return _key(node) not in ledger.gathers and any(isinstance(x.op, kinds) for x in inner)


def _note_needed(
    ledger: AliasInfo, nodes: Sequence[Node], roots: Iterable[Value], needed: set[int]
) -> None:
    """Adds the identities of the ops that must run to give `roots`, even after simplifying."""
    varying: set[Value] = set()  # what cannot be folded into a constant
    for node in nodes:
        if isinstance(node.op, Control) or any(x in varying or not x.node for x in node.inputs):
            varying.update(node.outputs)
    live = set(roots)
    for node in reversed(nodes):
        op, inputs = node.op, node.inputs
        wanted = [n for n, x in enumerate(node.outputs) if x in live and x.any_type != TOKEN]
        if isinstance(op, If | While):
            for region in op.regions:
                places = [0, *(n + 1 for n in wanted)] if isinstance(op, While) else wanted
                _note_needed(ledger, region.nodes, (region.results[n] for n in places), needed)
            if _key(node) not in ledger.gathers and (wanted or has_effect(node)):
                live.add(inputs[0])  # the other inputs may go unused
        elif isinstance(op, Control):
            live.update(inputs if wanted or has_effect(node) else ())
        elif wanted and 0 not in node.output.shape:
            needed.add(id(op))
            may_fold = isinstance(op, Select) and inputs[0].node and inputs[0] not in varying
            live.update(() if may_fold else inputs)


def _without(graph: Graph, dropped: Collection[int]) -> Graph:
    def skip(builder: Builder, node: Node, inputs: tuple[Value, ...]) -> list[Value] | None:
        return [inputs[1]] if _key(node) in dropped else None

    return rewrite(map_regions(graph, lambda region: _without(region, dropped)), control=skip)
