"""Splits an FX graph into the segments that Plait compiles, and the rest, which PyTorch runs.

Views and arithmetic on sizes cost nothing to repeat, so each side makes those that it needs. Only
the tensors that own their memory cross a border. So a result that is a view has the strides, and
the aliases, that it has in eager mode.

    y = relu(x)                     (y,) = segment_0(x)
    z = custom(t(y))     becomes    z = custom(t(y))
    return z + y                    return segment_1(z, y)
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from enum import Enum, auto
from operator import getitem
from typing import Any

import torch
from torch import fx

from plait.frontends.torch.capture import (
    base_of,
    fills_its_storage,
    is_plain,
    is_traced_check,
    is_view,
    name_of,
    operator_of,
    reads_known_storage,
    value_of,
)
from plait.frontends.torch.operators import OPERATORS
from plait.records import dataclass

_FREE = ("python.", "sym_", "empty", "_local_scalar_dense")
_CHECKS = ("_assert", "sym_constrain", "_functional_assert", "_linalg_check")
_CHECKPOINTED_DRAWS = ("higher_order.run_and_save_rng_state", "higher_order.run_with_rng_state")


class Executor(Enum):
    EITHER = auto()
    PLAIT = auto()
    TORCH = auto()


@dataclass(frozen=True)
class Subgraph:
    """The nodes of one segment in order, with the values that it takes and gives."""

    inputs: Sequence[fx.Node]
    nodes: Sequence[fx.Node]
    outputs: Sequence[fx.Node]


class Split:
    """`refused` are nodes whose translation has failed."""

    def __init__(self, module: fx.GraphModule, refused: Collection[fx.Node]) -> None:
        self._module = module
        self._places = {node: place for place, node in enumerate(module.graph.nodes)}
        self._sides = _choose_sides(module.graph, refused)
        self._stages = _choose_stages(self._sides)
        in_torch = [node for node, side in self._sides.items() if side is Executor.TORCH]
        self._in_torch = [node for node in in_torch if not is_traced_check(node)]
        self.fallbacks = [node for node in self._in_torch if _is_fallback(node)]
        self.parts: dict[int, Subgraph] = {}
        needed = {*self._reach([*self._in_torch, module.graph.output_node()], None)[1]}
        stages = {
            self._stages[node] for node, side in self._sides.items() if side is Executor.PLAIT
        }
        for stage in sorted(stages, reverse=True):
            if outputs := self._ordered(node for node in needed if self._is_in(node, stage)):
                nodes, inputs = self._reach(outputs, stage)
                self.parts[stage] = Subgraph(inputs, nodes, outputs)
                needed.update(inputs)

    def assemble(
        self, runners: Mapping[int, Callable[..., Any]], stand_ins: Mapping[Any, Callable[..., Any]]
    ) -> fx.GraphModule:
        """The graph in which a call of its runner stands for each part. `stand_ins` replace ops."""
        graph = fx.Graph()
        copies: dict[fx.Node, fx.Node] = {}

        def copy(node: fx.Node) -> fx.Node:
            if node not in copies:
                for missing in self._reach([node], None, copies)[0]:
                    new = copies[missing] = graph.node_copy(missing, copies.__getitem__)
                    new.target = stand_ins.get(new.target, new.target)
            return copies[node]

        for stage in range(max(self._stages.values(), default=0) + 1):
            for node in self._in_torch:
                if self._stages[node] == stage:
                    copy(node)
            if part := self.parts.get(stage):
                results = graph.call_function(runners[stage], tuple(map(copy, part.inputs)))
                for position, node in enumerate(part.outputs):
                    copies[node] = graph.call_function(getitem, (results, position))
        graph.output(fx.map_arg(self._module.graph.output_node().args[0], copy))
        return fx.GraphModule(self._module, graph)

    def _is_in(self, node: fx.Node, stage: int | None) -> bool:
        return self._sides[node] is Executor.PLAIT and self._stages[node] == stage

    def _reach(
        self, roots: Iterable[fx.Node], stage: int | None, known: Collection[fx.Node] = ()
    ) -> tuple[list[fx.Node], list[fx.Node]]:
        """The nodes that `roots` need within a stage, or in PyTorch, and those at its border."""
        inside, border = set(roots), set()
        pending = list(inside)
        while pending:
            for node in pending.pop().all_input_nodes:
                if node in inside or node in known:
                    continue
                if self._is_in(node, stage) or self._sides[node] is Executor.EITHER:
                    inside.add(node)
                    pending.append(node)
                else:
                    border.add(node)
        return self._ordered(inside), self._ordered(border)

    def _ordered(self, nodes: Iterable[fx.Node]) -> list[fx.Node]:
        return sorted(nodes, key=self._places.__getitem__)


def as_module(module: fx.GraphModule, part: Subgraph) -> fx.GraphModule:
    """The part by itself, for PyTorch to run."""
    graph = fx.Graph()
    copies = {node: graph.placeholder(node.name) for node in part.inputs}
    for node in part.nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output([copies[node] for node in part.outputs])
    return fx.GraphModule(module, graph)


def _choose_sides(graph: fx.Graph, refused: Collection[fx.Node]) -> dict[fx.Node, Executor]:
    sides: dict[fx.Node, Executor] = {}
    for node in graph.nodes:
        if node.op != "output":
            sides[node] = Executor.TORCH if node in refused else _side_of(node, sides)
    for node, side in list(sides.items()):
        # PyTorch is about to read a storage, which must then be just as it would have made it.
        if side is Executor.TORCH and name_of(node.target).startswith("as_strided"):
            base = base_of(node.args[0])
            if sides[base] is Executor.PLAIT and not fills_its_storage(value_of(base)):
                return _choose_sides(graph, {*refused, base.args[0] if _is_item(base) else base})
    return sides


def _side_of(node: fx.Node, sides: dict[fx.Node, Executor]) -> Executor:
    if node.op == "get_attr":
        return Executor.EITHER
    if node.op != "call_function":
        return Executor.TORCH
    if _is_item(node):
        return sides[node.args[0]]
    name = name_of(node.target)
    is_known = reads_known_storage(node) if name == "as_strided" else name in OPERATORS
    values = map(value_of, (node, *node.all_input_nodes))
    if not is_known or name.startswith(_CHECKS) or not all(map(is_plain, values)):
        return Executor.TORCH
    return Executor.EITHER if is_view(node) or name.startswith(_FREE) else Executor.PLAIT


def _choose_stages(sides: dict[fx.Node, Executor]) -> dict[fx.Node, int]:
    """Each node runs as early as it can. In a stage, PyTorch's nodes come before the segment."""
    for_plait: dict[fx.Node, int] = {}  # the first stage in which that side can read it
    for_torch: dict[fx.Node, int] = {}
    last_effect = 0
    for node, side in sides.items():
        in_plait = max((for_plait[x] for x in node.all_input_nodes), default=0)
        in_torch = max((for_torch[x] for x in node.all_input_nodes), default=0)
        if side is Executor.PLAIT:
            in_torch = in_plait + 1
        elif side is Executor.TORCH:
            if _keeps_its_turn(node):
                in_torch = last_effect = max(in_torch, last_effect)
            in_plait = in_torch
        for_plait[node], for_torch[node] = in_plait, in_torch
    return for_plait


def _is_item(node: fx.Node) -> bool:
    return node.target is getitem


def _draws(node: fx.Node) -> bool:
    is_seeded = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return is_seeded or name_of(node.target) in _CHECKPOINTED_DRAWS


def _keeps_its_turn(node: fx.Node) -> bool:
    """Random numbers are drawn in the program's order, and another library's op may draw too."""
    if node.op != "call_function" or name_of(node.target).startswith("python."):
        return False
    return _draws(node) or getattr(node.target, "namespace", None) != "aten"


def _is_fallback(node: fx.Node) -> bool:
    """Views, checks and scalar arithmetic lose nothing in PyTorch. It draws random numbers itself,
    so that they are those of eager mode.
    """
    if node.op != "call_function" or is_view(node) or _draws(node):
        return False
    return not operator_of(node).startswith(("python.", "sym_", "empty", *_CHECKS))
