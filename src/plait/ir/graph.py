"""Typed SSA graphs. Passes build new graphs, and never change one."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import field, replace
from enum import IntEnum
from functools import cached_property
from itertools import chain
from typing import ClassVar, TypeAlias

from plait.ir.compound import FunctionType, Type
from plait.ir.sizes import Size, Symbol
from plait.ir.types import Array, DType, Shape, TensorType
from plait.records import dataclass

Resolve: TypeAlias = Callable[[Size], int]
"""Gives the value that a size has in the call being interpreted."""


class Pattern(IntEnum):
    """An op's class for fusion, in order from the easiest to fuse to the hardest."""

    VIRTUAL = 0
    RESHAPE = 1
    ELEMENTWISE = 2
    BROADCAST = 3
    REINDEX = 4
    REDUCE = 5
    CONTRACTION = 6
    OPAQUE = 7

    @property
    def is_free(self) -> bool:
        """Whether such an op costs nothing, so that each of its readers may repeat it."""
        return self in (Pattern.VIRTUAL, Pattern.RESHAPE, Pattern.BROADCAST)


class IllTyped(Exception):
    """An op was given inputs that its type rule refuses."""


def require(condition: bool, message: str) -> None:
    if not condition:
        raise IllTyped(message)


@dataclass(frozen=True)
class Signature:
    """A reference to a function of the module: its name and its type.

    The type uses the function's own symbols, which its parameters bind.
    """

    name: str
    signature: FunctionType = field(repr=False)


class Op:  # not an ABC, whose `isinstance` is slow; mypy still finds what a subclass lacks
    """A primitive with its attributes. Equal ops compute the same function."""

    pattern: ClassVar[Pattern]
    can_fail: ClassVar[bool] = False  # whether some input values raise an error
    is_repeatable: ClassVar[bool] = True  # whether equal inputs give equal outputs

    @abstractmethod
    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        """The type rule. Raises `IllTyped`."""

    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        """The type rule, for values of any kind and any number of outputs."""
        tensors = [type for type in inputs if isinstance(type, TensorType)]
        require(len(tensors) == len(inputs), "it takes only tensors")
        return (self.infer(tensors),)

    @abstractmethod
    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        """The reference implementation, in NumPy. The result may be a view of an input."""

    def repeats_input(self, place: int, inputs: Sequence[TensorType]) -> bool:
        """Whether an element of input number `place` may be read more than once."""
        return self.pattern in (Pattern.BROADCAST, Pattern.CONTRACTION)

    @property
    def regions(self) -> tuple[Graph, ...]:
        """The nested graphs. One captures no outer value, but does see the outer symbols."""
        return ()

    @property
    def calls(self) -> Signature | None:
        """The function of the module that the op names."""
        return None


class Control(Op):
    """An op that the runtime performs, not a kernel. Fusion never sees one.

    A carried size in its outputs may be unknown. The node then binds a fresh symbol.
    """

    pattern = Pattern.OPAQUE

    @abstractmethod
    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]: ...

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        raise IllTyped(f"{self} is not a tensor op")

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        raise IllTyped(f"{self} is not a tensor op")

    @property
    def binds(self) -> tuple[Symbol, ...]:
        """The symbols that the node binds other than as the length of an output's axis."""
        return ()

    def with_regions(self, regions: Sequence[Graph]) -> Control:
        return self


@dataclass(frozen=True, slots=True)
class Origin:
    """A node's source location. The text comes from the user's program: never trust it."""

    text: str = ""

    def __str__(self) -> str:
        return self.text


class Value:
    """An SSA value: a parameter, or an output of a node.

    Every value has an `any_type`. Only a tensor has a `type`, which is the same.
    """

    __slots__ = ("any_type", "name", "node", "type")

    def __init__(self, type: Type, node: Node | None = None, name: str = "") -> None:
        self.any_type = type
        self.node = node  # None for a parameter
        self.name = name
        if isinstance(type, TensorType):
            self.type = type

    @property
    def is_tensor(self) -> bool:
        return isinstance(self.any_type, TensorType)

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return self.type.rank

    @property
    def op(self) -> Op | None:
        return self.node.op if self.node else None

    def __repr__(self) -> str:
        return f"<{self.name or self.op}: {self.any_type}>"


class Node:
    """An op applied to input values. If it has just one of `outputs`, that is also `output`.

    `scopes.py` memoises its analyses in `bound` and `mentioned`.
    """

    __slots__ = ("bound", "inputs", "mentioned", "op", "origin", "output", "outputs")

    def __init__(
        self, op: Op, inputs: tuple[Value, ...], types: Type | tuple[Type, ...], origin: Origin
    ) -> None:
        self.op = op
        self.inputs = inputs
        self.origin = origin
        self.bound: tuple[Symbol, ...] | None = None
        self.mentioned: frozenset[Symbol] | None = None
        if isinstance(types, tuple):
            self.outputs = tuple([Value(type, self) for type in types])
            if len(types) == 1:
                self.output = self.outputs[0]
        else:
            self.output = Value(types, self)
            self.outputs = (self.output,)

    def __repr__(self) -> str:
        return f"<{self.op} from {self.origin}>"


@dataclass(frozen=True, eq=False)
class Graph:
    """A function body or a region. Its nodes are in topological order."""

    parameters: tuple[Value, ...]
    nodes: tuple[Node, ...]
    results: tuple[Value, ...]

    def has_nodes_of(self, other: Graph) -> bool:
        """Whether the two are made of the very same nodes, as after a pass that found no work."""
        return self.nodes == other.nodes and self.results == other.results

    def users(self) -> dict[Value, list[Node]]:
        """The nodes that read each value, once each. Being a result is not a use."""
        users: dict[Value, list[Node]] = {value: [] for value in self.parameters}
        for node in self.nodes:
            for value in node.outputs:
                users[value] = []
            for value in dict.fromkeys(node.inputs):
                users[value].append(node)
        return users

    def walk(self) -> Iterator[Node]:
        """Every node, with those in regions."""
        return iter(self._nested_nodes)

    def has(self, *kinds: type) -> bool:
        """Whether some node, here or in a region, has an op of one of these classes."""
        return any(issubclass(kind, kinds) for kind in self._op_classes)

    @cached_property
    def _op_classes(self) -> set[type[Op]]:
        return {type(node.op) for node in self._nested_nodes}

    @cached_property
    def _nested_nodes(self) -> Sequence[Node]:
        nodes = []
        for node in self.nodes:
            nodes.append(node)
            if isinstance(node.op, Control):
                for region in node.op.regions:
                    nodes += region._nested_nodes
        return nodes


@dataclass(frozen=True, eq=False)
class Module:
    """A whole program: named functions, of which "main" is the entry, and guards on its sizes.

    A symbol is bound by the first parameter, or output of a `Control` node, that has it by itself
    as the length of an axis. Each function binds its own. The module is valid for the calls in
    which each symbol of main's parameters is within its bounds and no guard is negative.
    """

    functions: dict[str, Graph]
    guards: tuple[Size, ...] = field(default=())

    @property
    def main(self) -> Graph:
        return self.functions["main"]

    def walk(self) -> Iterator[Node]:
        return chain.from_iterable(graph.walk() for graph in self.functions.values())

    def has(self, *kinds: type) -> bool:
        return any(graph.has(*kinds) for graph in self.functions.values())

    def reachable(self) -> Module:
        """The module without the functions that cannot be reached from main."""
        if len(self.functions) == 1:
            return self
        functions, pending = {}, ["main"]
        while pending:
            if (name := pending.pop()) not in functions:
                functions[name] = graph = self.functions[name]
                pending += (callee.name for node in graph.walk() if (callee := node.op.calls))
        return replace(self, functions=functions)

    def map(self, transform: Callable[[Graph], Graph]) -> Module:
        functions = {name: transform(graph) for name, graph in self.functions.items()}
        return replace(self, functions=functions)
