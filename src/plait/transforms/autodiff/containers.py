"""VJP rules for lists, optionals and tuples: the user's, and an inner gradient's residuals."""

from plait.ir.compound import ListType, TupleType
from plait.ir.graph import Node
from plait.ir.sizes import Size
from plait.ir.types import DType
from plait.ops import containers as ops
from plait.ops.composites.branches import branch
from plait.ops.composites.loops import Iteration, LoopOutputs, loop
from plait.ops.composites.shaping import narrow, pick
from plait.ops.composites.tracer import Tracer, where
from plait.transforms.autodiff import cotangents as ct
from plait.transforms.autodiff.activity import holds_floats, no_gradient
from plait.transforms.autodiff.sweep import Sweep, pull_back


@pull_back.register
def _make_tuple(op: ops.MakeTuple, sweep: Sweep, node: Node) -> None:
    composer, g = sweep.composer, sweep.take_stored(node.output)
    items = [x for x in node.inputs if holds_floats(x.any_type)]
    wanted = [x for x in items if sweep.wants(x)]

    def unpacked() -> list[Tracer]:
        terms = composer.control(ops.Untuple(), composer.hold(ops.Content(), g))
        pairs = zip(items, terms, strict=True)
        return [ct.conformed(term, x.any_type) for x, term in pairs if sweep.wants(x)]

    def zeros() -> list[Tracer]:
        return [ct.zero(composer, ct.cotangent_type(x.any_type)) for x in wanted]

    terms = branch(composer.hold(ops.IsPresent(), g), (zeros, unpacked))
    for x, term in zip(wanted, terms, strict=True):
        sweep.add_stored(x, term)


@pull_back.register
def _untuple(op: ops.Untuple, sweep: Sweep, node: Node) -> None:
    (x,) = node.inputs
    assert isinstance(x.any_type, TupleType)
    items = [sweep.take_stored(item) for item in node.outputs if holds_floats(item.any_type)]
    packed = sweep.composer.hold(ops.MakeTuple(), *items)
    sweep.add_stored(x, ct.present(packed, ct.cotangent_type(x.any_type)))


@pull_back.register
def _make_optional(op: ops.MakeOptional, sweep: Sweep, node: Node) -> None:
    for x in node.inputs:
        sweep.add_stored(
            x, ct.content(sweep.take_stored(node.output), ct.cotangent_type(x.any_type))
        )


@pull_back.register
def _content(op: ops.Content, sweep: Sweep, node: Node) -> None:
    (x,) = node.inputs
    sweep.add_stored(x, ct.present(sweep.take_stored(node.output), ct.cotangent_type(x.any_type)))


@pull_back.register
def _make_list(op: ops.MakeList, sweep: Sweep, node: Node) -> None:
    g = sweep.take_stored(node.output)
    for position, x in reversed(list(enumerate(node.inputs))):
        g, item = ct.removed_at(g, sweep.composer.constant(position, DType.INT64))
        sweep.add_stored(x, ct.content(item, ct.cotangent_type(x.any_type)))


def _position(sweep: Sweep, node: Node, place: int) -> Tracer:
    """The input at `place`, counted from the start of the list, or else the list's end."""
    items, given = sweep.term(node.inputs[0]), sweep.operands(node)[place:]
    with sweep.replacing(node):
        end = ct.length(items)
        position = where(given[0] < 0, given[0] + end, given[0]) if given else end
        sweep.composer.keep_all(node)
    return position


@pull_back.register
def _insert(op: ops.ListInsert, sweep: Sweep, node: Node) -> None:
    items, x = node.inputs[:2]
    rest, item = ct.removed_at(sweep.take_stored(node.output), _position(sweep, node, 2))
    sweep.add_stored(x, ct.content(item, ct.cotangent_type(x.any_type)))
    sweep.add_stored(items, rest)


@pull_back.register
def _erase(op: ops.ListErase, sweep: Sweep, node: Node) -> None:
    position = _position(sweep, node, 1)
    g = ct.extended(sweep.take_stored(node.output), position)
    sweep.add_stored(
        node.inputs[0], sweep.composer.hold(ops.ListInsert(), g, ct.absent_item(g), position)
    )


@pull_back.register
def _item(op: ops.ListItem, sweep: Sweep, node: Node) -> None:
    before = sweep.take_stored(node.inputs[0])
    item = _as_item(sweep.take_stored(node.output), before)
    sweep.add_stored(node.inputs[0], ct.added_at(before, _position(sweep, node, 1), item))


def _as_item(g: Tracer, items: Tracer) -> Tracer:
    assert isinstance(items.type, ListType)
    return ct.present(g, items.type.item)


@pull_back.register
def _join(op: ops.ListJoin, sweep: Sweep, node: Node) -> None:
    composer, g, (items, *default) = (
        sweep.composer,
        sweep.take_stored(node.output),
        sweep.operands(node),
    )
    if any(sweep.wants(x.value) for x in default):
        raise no_gradient(node, "what stands in for an empty list has none")

    def measure(step: Iteration) -> LoopOutputs:
        item = composer.hold(ops.ListItem(), items, step.counter)
        return LoopOutputs([], [composer.sizes([item.shape[op.axis]], ())])

    count: Size = g.shape[op.axis]
    if not op.stacks:
        with sweep.replacing(node):
            _, (widths,) = loop(composer, composer.size_of(ct.length(items), 0), [], measure)
            composer.keep_all(node)
        (count,) = widths.shape

    def cut(step: Iteration) -> LoopOutputs:
        before, start = step.carried
        if op.stacks:
            part = pick(g, op.axis, step.position)
        else:
            width = pick(widths, 0, step.position)
            part = narrow(g, op.axis, composer.size_of(start, 0), composer.size_of(width, 0))
            start = start + width
        return LoopOutputs([ct.added_at(before, step.counter, _as_item(part, before)), start])

    initial = [sweep.take_stored(items.value), composer.constant(0, DType.INT64)]
    sweep.add_stored(items.value, loop(composer, count, initial, cut)[0][0])
