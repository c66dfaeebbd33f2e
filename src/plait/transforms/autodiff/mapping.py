"""Expands a `vmap`: batches the nodes that it can, and puts the others in a loop over the items.

Items diverge at a branch, a trip count or a size that depends on them, and at a side effect. The
loop takes the shortest run of nodes around such a place that only tensors enter and leave. So in

    logits = w @ x; loss = -logits[label]

`w @ x` is one matmul for the whole batch, and only the indexing goes item by item.
"""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from plait.errors import CompileError
from plait.ir.assumptions import Assumptions
from plait.ir.builder import Builder
from plait.ir.compound import TOKEN
from plait.ir.graph import Graph, Node, Value
from plait.ir.rewriting import draft, replay
from plait.ir.scopes import bound_by, mentioned_by
from plait.ir.sizes import Symbol
from plait.ops.assembling import Pad
from plait.ops.composites.loops import Iteration, LoopOutputs, loop
from plait.ops.composites.shaping import pick
from plait.ops.composites.tracer import Tracer, TracingBuilder
from plait.ops.control import For
from plait.ops.effects import NewToken
from plait.ops.gradients import Stack, Watch
from plait.ops.sources import Constant
from plait.ops.views import Reshape, Slice
from plait.transforms.autodiff.activity import within
from plait.transforms.autodiff.batched import Leaf, batched_leaves, diverges, leaves
from plait.transforms.autodiff.batching import Batcher
from plait.transforms.autodiff.side_effects import with_side_effects
from plait.transforms.autodiff.spans import MarkedSpan


def expand_stack(op: Stack, span: MarkedSpan, functions: dict[str, Graph]) -> Graph:
    return _Mapper(op, span, functions).finish()


def first_item(builder: Builder, batch: Value) -> Value:
    """Or zeros, if there is none."""
    zero, shape = builder.emit(Constant(np.zeros((), batch.dtype.numpy))), batch.shape[1:]
    padded = builder.emit(Pad(((0, 1), *[(0, 0)] * len(shape))), batch, zero)
    first = builder.emit(Slice((0,) * batch.rank, (1, *shape), (1,) * batch.rank), padded)
    return builder.emit(Reshape(shape), first)


class _Mapper:
    def __init__(self, op: Stack, span: MarkedSpan, functions: dict[str, Graph]) -> None:
        self._op, self._span, self._functions = op, span, functions
        self._composer, opening, rest = TracingBuilder(Assumptions()), span.opening, span.rest
        batches = dict(zip(opening.outputs, opening.inputs, strict=True))
        self._batcher = Batcher(self._composer, functions, opening.inputs[0].shape[0], batches)
        self._token, *self._results = span.closing.inputs[: len(op.types) + 1]
        self._later = dict.fromkeys((*(x for n in rest.nodes for x in n.inputs), *rest.results))

    def finish(self) -> Graph:
        nodes, batcher = self._span.nodes, self._batcher
        while nodes:
            batcher.batched = batched_leaves(nodes, self._seeds(nodes), self._functions)
            batcher.callees = {}
            start, end, looped = self._run_to_loop_over(nodes, batcher.batched)
            batcher.run(nodes[:start])
            for node in nodes[start:end]:
                if node not in looped:
                    self._composer.keep_all(node)
            if looped:
                self._loop(looped, nodes[end:])
            nodes = nodes[end:]
        self._composer.origin = self._span.closing.origin
        outputs = [self._token, *map(batcher.stacked, self._results)]
        for value in self._later:
            if value in batcher.batches:
                self._hand_out(value)
        return self._span.replaced(self._composer.region.nodes, outputs)

    def _seeds(self, nodes: Sequence[Node]) -> list[Value]:
        return [x for node in nodes for x in node.inputs if x in self._batcher.batches]

    def _run_to_loop_over(
        self, nodes: Sequence[Node], batched: Collection[Leaf]
    ) -> tuple[int, int, list[Node]]:
        """Where the first such run starts and ends, and those of its nodes that must repeat."""
        places = {x: n for n, node in enumerate(nodes) for x in node.outputs}
        effects = with_side_effects(nodes, self._functions)
        each_time = {} if self._op.shares_effects else effects

        def needs_loop(node: Node) -> bool:
            older = (x for x in node.inputs if x not in places and not x.is_tensor)
            return (
                node in each_time
                or any(leaf in batched for leaf in leaves(*older))
                or any(diverges(x, batched) for x in within([node], self._functions))
            )

        start = next((n for n, node in enumerate(nodes) if needs_loop(node)), len(nodes))
        end = max([start + 1, *(n + 1 for n, node in enumerate(nodes) if node in each_time)])
        while (earlier := min(_held(nodes[start:], places), default=start)) < start:
            start = earlier
        while True:
            looped = _repeating(nodes[start:end], batched)
            if (later := self._last_user(looped, nodes, end)) == end:
                break
            end = later
        for node in filter(effects.__contains__, looped) if self._op.shares_effects else ():
            if not any(leaf in batched for leaf in leaves(*effects[node].inputs)):
                raise CompileError(
                    f"{effects[node].origin}: this Jacobian repeats the function for each row or "
                    "column, and so would repeat this side effect. Move it out of the function."
                )
        return start, end, looped

    def _last_user(self, looped: Sequence[Node], nodes: Sequence[Node], end: int) -> int:
        """The end of the nodes that need something of a loop's body that cannot be stacked."""
        values = {x for node in looped for x in node.outputs if not _can_cross(x)}
        symbols = {symbol for node in looped for symbol in bound_by(node)}

        def needs(node: Node) -> bool:
            return not (values.isdisjoint(node.inputs) and symbols.isdisjoint(mentioned_by(node)))

        if not values.isdisjoint(self._later) or (
            symbols and any(map(needs, self._span.rest.nodes))
        ):
            raise self._leak()
        return max((n + 1 for n in range(end, len(nodes)) if needs(nodes[n])), default=end)

    def _loop(self, nodes: Sequence[Node], after: Sequence[Node]) -> None:
        composer, batches = self._composer, self._batcher.batches
        made = dict.fromkeys(x for node in nodes for x in node.outputs)
        free = tuple(dict.fromkeys(x for node in nodes for x in node.inputs if x not in made))
        read = {
            *self._later,
            *self._span.closing.inputs,
            *(x for node in after for x in node.inputs),
        }
        tensors = [x for x in made if x in read and x.is_tensor]
        tokens = [x for x in made if x.any_type == TOKEN]
        body = Graph(free, tuple(nodes), (*tensors, *tokens))

        def argument(value: Value, done: Iteration) -> Value:
            if value in batches:
                return pick(Tracer(composer, batches[value]), 0, done.position).value
            return done.carried[0].value if value.any_type == TOKEN else value

        def step(done: Iteration) -> LoopOutputs:
            values = replay(body, [argument(x, done) for x in free], composer)
            results = [Tracer(composer, x) for x in values]
            ends = [*done.carried, *results[len(tensors) :]]
            return LoopOutputs(
                [composer.hold(NewToken(), *ends)] if ends else [], results[: len(tensors)]
            )

        composer.origin = self._span.closing.origin
        entering = [Tracer(composer, x) for x in free if x.any_type == TOKEN]
        if tokens:  # one with no inputs would count as vacant
            entering = [composer.hold(NewToken(), composer.hold(NewToken()), *entering)]
        last, stacks = loop(composer, self._batcher.size, entering, step, kind=For)
        batches.update(zip(tensors, (x.value for x in stacks), strict=True))
        leaving = [x for x in tokens if x in read]
        composer.keep_all(
            draft(Watch(), [last[0].value for _ in leaving], leaving, composer.origin)
        )

    def _hand_out(self, value: Value) -> None:
        """Defines a value that is read after the span. In a Jacobian, all items agree on it."""
        if not (self._op.shares_effects and value.is_tensor):
            raise self._leak()
        first = first_item(self._composer, self._batcher.batches[value])
        self._composer.keep_all(draft(Watch(), [first], [value], self._composer.origin))

    def _leak(self) -> CompileError:
        return CompileError(
            f"{self._span.closing.origin}: something that differs between the items of this `vmap` "
            "is used outside it. Return that, and give it an axis in `out_axes`."
        )


def _repeating(nodes: Sequence[Node], batched: Collection[Leaf]) -> list[Node]:
    """Those that depend on the item, or that take their place in the order of effects."""
    values, symbols, found = {value for value, _ in batched}, set[Symbol](), []
    for node in nodes:
        is_own = any(x in values or x.any_type == TOKEN for x in (*node.inputs, *node.outputs))
        if is_own or (symbols and symbols & mentioned_by(node)):
            values.update(node.outputs)
            symbols.update(bound_by(node))
            found.append(node)
    return found


def _can_cross(value: Value) -> bool:
    return value.is_tensor or value.any_type == TOKEN


def _held(nodes: Sequence[Node], places: dict[Value, int]) -> Iterator[int]:
    """Where the containers and refs are made that these nodes read."""
    return (places[x] for node in nodes for x in node.inputs if x in places and not _can_cross(x))
