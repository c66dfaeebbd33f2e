"""The backward sweep over one graph, and `pull_back`, the table of VJP rules that it applies.

A rule takes the cotangents of a node's outputs, and adds to those of its inputs. What it emits
reads the forward graph's values freely: `residuals.py` afterwards sees to it that they are there. A
rule that needs more of the forward pass than its values replaces its node there.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import field
from functools import singledispatch
from typing import TYPE_CHECKING

from plait.ir.compound import TOKEN
from plait.ir.graph import Graph, Node, Op, Value
from plait.ir.nesting import Region
from plait.ir.rewriting import draft
from plait.ops.composites.tracer import Tracer, TracingBuilder
from plait.ops.gradients import Watch
from plait.ops.updates import Overwrite
from plait.records import dataclass
from plait.transforms.autodiff.activity import no_rule
from plait.transforms.autodiff.cotangents import conformed, cotangent_type, total, zero
from plait.transforms.autodiff.forks import Counted, SiblingCalls
from plait.transforms.autodiff.masks import Cotangent

if TYPE_CHECKING:
    from plait.transforms.autodiff.calls import Derived


@dataclass(frozen=True)
class GradientTask:
    """What the sweeps of one gradient share."""

    composer: TracingBuilder
    functions: dict[str, Graph]  # the module's, to which the derived ones are added
    active: Collection[Value]  # the values that get a cotangent
    shadows: Mapping[Value, Value]  # of the active refs
    is_nested: bool
    collectives: Mapping[Node, int]  # numbered from 1, in the same way on every rank
    counted: Mapping[str, Counted]  # the functions whose backward passes may fork
    fleeting: Collection[Value]  # those that a loop or a call may make anew, or update
    derived: dict[str, Derived] = field(default_factory=dict)


class Sweep:
    """Visits a graph's nodes in reverse, and accumulates a cotangent for each active value."""

    def __init__(
        self, task: GradientTask, nodes: Sequence[Node], stable: Collection[Value] | None
    ) -> None:
        """`stable` has the parameters that no loop around them changes. None stands for all."""
        self.task, self.composer = task, task.composer
        self._nodes, self._stable = nodes, stable
        self._cotangents: dict[Value, Cotangent] = {}
        self._replacements: dict[Node, Region] = {}
        self.siblings = SiblingCalls()
        self.increments: dict[Value, list[tuple[Overwrite, Tracer, Tracer]]] = {}
        """For what was loaded from a ref: the patches to add to its shadow, and where."""

    def run(self) -> None:
        origin = self.composer.origin
        for node in reversed(self._nodes):
            self.composer.origin = node.origin
            has_shadow = any(x in self.task.shadows for x in (*node.inputs, *node.outputs))
            if has_shadow or self.has_data_for(node):
                pull_back(node.op, self, node)
            else:
                hand_token_back(self, node)
        self.composer.origin = origin

    @property
    def forward(self) -> list[Node]:
        """The nodes of the forward pass, as the rules have left it."""
        changed = self._replacements
        return [n for old in self._nodes for n in (changed[old].nodes if old in changed else [old])]

    @contextmanager
    def replacing(self, node: Node) -> Iterator[None]:
        """What is emitted meanwhile takes the node's place, and must define its outputs."""
        with self.composer.inside(self._replacements.setdefault(node, Region())):
            yield

    def redefine(self, node: Node, op: Op, inputs: Sequence[Value], more: Sequence[Value]) -> None:
        """Emits a node that gives the outputs of `node`, and then `more`."""
        self.composer.keep_all(draft(op, inputs, (*node.outputs, *more), node.origin))

    def is_stable(self, value: Value) -> bool:
        return self._stable is None or value in self._stable

    def term(self, value: Value) -> Tracer:
        return Tracer(self.composer, value)

    def operands(self, node: Node) -> list[Tracer]:
        return list(map(self.term, node.inputs))

    def wants(self, value: Value) -> bool:
        return value in self.task.active

    def has(self, value: Value) -> bool:
        return value in self._cotangents

    def has_data_for(self, node: Node) -> bool:
        return any(self.has(x) and x.any_type != TOKEN for x in node.outputs)

    def pop(self, value: Value) -> Cotangent:
        """Removes what has been added for a value, so that it can be updated in place."""
        if self.has(value):
            return self._cotangents.pop(value)
        return Cotangent(zero(self.composer, cotangent_type(value.any_type)), is_stored=True)

    def push(self, value: Value, cotangent: Cotangent) -> None:
        if self.wants(value):
            self._add(value, cotangent)

    def take(self, value: Value) -> Tracer:
        """As `pop`, for a rule that does not care which elements are unused."""
        return self.pop(value).plain()

    def add(self, value: Value, cotangent: Tracer) -> None:
        """As `push`, for a rule that uses every element."""
        self.push(value, Cotangent(cotangent, is_stored=not cotangent.value.is_tensor))

    def take_stored(self, value: Value) -> Tracer:
        """As `pop`, in the stored form of `masks.py`: for a rule that only moves and adds."""
        return self.pop(value).stored()

    def add_stored(self, value: Value, cotangent: Tracer) -> None:
        self.push(value, Cotangent(cotangent, is_stored=True))

    def seed(self, value: Value, cotangent: Cotangent) -> None:
        """A parameter keeps what it is given, even if this graph adds nothing to that."""
        if self.wants(value) or value.node is None:
            self._add(value, cotangent)

    def _add(self, value: Value, new: Cotangent) -> None:
        new = new.moved(lambda x: conformed(x, value.any_type))
        if (old := self._cotangents.get(value)) and value.is_tensor:
            new = old + new
        elif old:
            new = Cotangent(total(old.term, new.term), is_stored=True)
        self._cotangents[value] = new


def hand_token_back(sweep: Sweep, node: Node) -> None:
    for output in node.outputs:
        if sweep.has(output) and output.any_type == TOKEN:
            token = sweep.take(output)
            for value in node.inputs:
                if value.any_type == TOKEN:
                    sweep.add(value, token)


@singledispatch
def pull_back(op: Op, sweep: Sweep, node: Node) -> None:
    """The VJP rules, by the op's class. The default raises if a cotangent reaches the node."""
    if sweep.has_data_for(node):
        raise no_rule(node)
    hand_token_back(sweep, node)


@pull_back.register
def _watch(op: Watch, sweep: Sweep, node: Node) -> None:
    for value, output in zip(node.inputs, node.outputs, strict=True):
        if sweep.has(output):
            sweep.push(value, sweep.pop(output))
