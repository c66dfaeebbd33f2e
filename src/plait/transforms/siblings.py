"""Runs sibling calls in parallel, where only a token orders them and none has a side effect.

    t1, a = f(t0, left[i])              u = spawn { check(i); f(right[i]) }
    check(i)                 becomes    t1, a = f(t0, left[i])
    t2, b = f(t1, right[i])             check(i)
                                        t2, b = await(u, t1)

The call moves into a `Spawn`, with the work that gives its arguments. Its `Await` keeps its place
in the order of effects, and the runtime holds back a failure until then. The checks that it relies
on are copied, not moved, so they too fail in program order. The module must be outlined.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from plait.ir.builder import Builder
from plait.ir.compound import TOKEN, Type
from plait.ir.graph import Graph, Module, Node, Value
from plait.ir.rewriting import draft, replay, rewrite
from plait.ir.scopes import bound_by, has_effect, mentioned_by, types_of
from plait.ops.control import Apply, Call, If, While
from plait.ops.effects import NewToken
from plait.ops.futures import FUTURE, Await, Spawn
from plait.ops.sizing import RequireSize
from plait.ops.sources import Constant
from plait.transforms.footprints import Footprints, holds_ref

IsTask: TypeAlias = Callable[[Node], bool]
"""Whether a branch, loop or call is worth a thread of its own."""

_MAX_OVERTAKEN = 15
"""A call starts ahead of at most so many. That bounds the memory held, and this pass's time."""


def spawn_siblings(module: Module, is_task: IsTask) -> Module:
    if not any(map(_is_call, module.walk())):
        return module
    footprints = Footprints(module)

    def transform(graph: Graph) -> Graph:
        nodes = list(graph.nodes)
        # `is_task` knows only the nodes as they were.
        tasks, barriers = list(map(is_task, nodes)), [bool(footprints.of(x)) for x in nodes]
        for position, node in enumerate(nodes):
            if isinstance(node.op, If | While) and _holds_call(node):
                op = node.op.with_regions(list(map(transform, node.op.regions)))
                nodes[position] = draft(op, node.inputs, node.outputs, node.origin)
        return _Spawner(replace(graph, nodes=tuple(nodes)), tasks, barriers).finish()

    return module.map(transform)


class _Spawner:
    """Goes from the last call to the first. A position keeps its meaning throughout."""

    def __init__(self, graph: Graph, tasks: Sequence[bool], barriers: Sequence[bool]) -> None:
        self._graph, self._tasks, self._barriers = graph, tasks, barriers
        self._nodes = list(graph.nodes)
        self._spawns: dict[int, list[Node]] = {}  # by the position that they go before
        self._last_use = {x: n for n, node in enumerate(graph.nodes) for x in node.inputs}
        self._last_use |= dict.fromkeys(graph.results, len(graph.nodes))

    def finish(self) -> Graph:
        for position in reversed(range(len(self._nodes))):
            if self._is_sibling(position) and (found := self._find_start(position)):
                self._spawn(*found, position)
        nodes = (x for n, node in enumerate(self._nodes) for x in (*self._spawns.get(n, ()), node))
        return rewrite(replace(self._graph, nodes=tuple(nodes)))

    def _is_sibling(self, position: int) -> bool:
        node = self._nodes[position]
        return (
            self._tasks[position]
            and not self._barriers[position]
            and has_effect(node)
            and bool(_tokens(node.inputs))
            and _holds_call(node)
        )

    def _find_start(self, end: int) -> tuple[int, set[int]] | None:
        """The first sibling that a call can overtake, and the later nodes that the call needs."""
        values, symbols = _data(self._nodes[end].inputs), mentioned_by(self._nodes[end])
        needed: set[int] = set()
        start, overtaken = None, 0
        for position in reversed(range(end)):
            node = self._nodes[position]
            if self._barriers[position] or overtaken == _MAX_OVERTAKEN:
                break
            about = mentioned_by(node) if isinstance(node.op, RequireSize) else bound_by(node)
            if not (values.isdisjoint(node.outputs) and symbols.isdisjoint(about)):
                if self._tasks[position]:
                    break
                needed.add(position)
                values |= _data(node.inputs)
                symbols |= mentioned_by(node)
            elif self._is_sibling(position):
                start, overtaken = position, overtaken + 1
        return None if start is None else (start, {n for n in needed if n > start})

    def _spawn(self, start: int, needed: set[int], end: int) -> None:
        call, moved = self._nodes[end], self._movable(start, needed, end)
        copied = (self._nodes[n] for n in needed - moved)
        if any(holds_ref(x.any_type) for node in copied for x in node.outputs):
            return  # one storage would become two
        given_up = (x for n in sorted(moved) for x in self._nodes[n].outputs)
        exports = [x for x in given_up if x.any_type != TOKEN and self._last_use.get(x, 0) > end]
        nodes = [*(self._nodes[n] for n in sorted(needed)), call]
        body, arguments = _closed(nodes, [*call.outputs, *exports])
        stretch = self._nodes[start : end + 1]
        made = {x for node in stretch for x in node.outputs}
        tokens = dict.fromkeys(x for node in stretch for x in _tokens(node.inputs) if x not in made)
        turn = Node(NewToken(), tuple(tokens), TOKEN, call.origin)
        spawn = Node(Spawn(body), (*arguments, turn.output), FUTURE, call.origin)
        self._spawns.setdefault(start, []).extend((turn, spawn))

        types: tuple[Type, ...] = (*call.op.infer_all(types_of(call.inputs)), *types_of(exports))
        inputs, outputs = (spawn.output, *_tokens(call.inputs)), (*call.outputs, *exports)
        self._nodes[end] = draft(Await(types), inputs, outputs, call.origin)
        for position in moved:  # it only hands its token on now
            node = self._nodes[position]
            inputs, outputs = _tokens(node.inputs), _tokens(node.outputs) or (Value(TOKEN),)
            self._nodes[position] = draft(NewToken(), inputs, outputs, node.origin)

    def _movable(self, start: int, needed: set[int], end: int) -> set[int]:
        """Those of `needed` that nothing else relies on before the call's own position."""
        moved, read = set(), set[Value]()
        for position in reversed(range(start, end)):
            read.update(*(_data(spawn.inputs) for spawn in self._spawns.get(position + 1, ())))
            node = self._nodes[position]
            decides = isinstance(node.op, RequireSize | If | While | Call | Apply) or bound_by(node)
            if position in needed and not decides and read.isdisjoint(node.outputs):
                moved.add(position)
            else:
                read |= _data(node.inputs)
        return moved


def _closed(nodes: Sequence[Node], results: Sequence[Value]) -> tuple[Graph, list[Value]]:
    """A graph, and the values that it takes. Last, it takes one token for all that it lacks."""
    made = {x for node in nodes for x in node.outputs}
    outer = list(dict.fromkeys(x for node in nodes for x in node.inputs if x not in made))
    arguments = [x for x in outer if x.any_type != TOKEN and not _is_constant(x)]
    builder = Builder(parameters := [*(Value(x.any_type) for x in arguments), Value(TOKEN)])
    names = dict(zip(arguments, parameters, strict=False))
    names |= {x: builder.keep(x.node) for x in outer if x.node and _is_constant(x)}
    graph = Graph(tuple(outer), tuple(nodes), tuple(results))
    inputs = [names.get(x, parameters[-1]) for x in outer]
    return builder.finish(replay(graph, inputs, builder)), arguments


def _is_call(node: Node) -> bool:
    return isinstance(node.op, Call | Apply)


def _is_constant(value: Value) -> bool:
    return isinstance(value.op, Constant)


def _holds_call(node: Node) -> bool:
    return any(map(_is_call, Graph((), (node,), ()).walk()))


def _data(values: Sequence[Value]) -> set[Value]:
    """Constants are left out, as any graph can have its own."""
    return {x for x in values if x.any_type != TOKEN and not _is_constant(x)}


def _tokens(values: Sequence[Value]) -> tuple[Value, ...]:
    return tuple(x for x in values if x.any_type == TOKEN)
