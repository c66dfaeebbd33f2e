"""An ONNX model as plain data. Every name in it is the user's text: show it with `repr`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, TypeAlias

from plait.frontends.spec import TensorSpec
from plait.ir.types import Array
from plait.records import dataclass

FunctionName: TypeAlias = tuple[str, str, str]  # domain, operator type, overload


@dataclass(frozen=True)
class AttributeReference:
    """Stands, in a function's body, for an attribute of the node that calls the function."""

    name: str


@dataclass(frozen=True, eq=False)
class OnnxNode:
    """An empty name in `inputs` or `outputs` is an optional one that is left out."""

    name: str
    domain: str  # empty for the default domain
    op_type: str
    overload: str
    opset: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]  # numbers, strings, arrays, graphs, and tuples of them

    @property
    def function_name(self) -> FunctionName:
        return self.domain, self.op_type, self.overload

    @property
    def qualified_name(self) -> str:
        """The operator's key in the table of translations."""
        return f"{self.domain}.{self.op_type}" if self.domain else self.op_type

    @property
    def subgraphs(self) -> list[OnnxGraph]:
        return [value for value in self.attributes.values() if isinstance(value, OnnxGraph)]

    def reads(self) -> Iterator[str]:
        """The values that the node needs, with those that its subgraphs capture."""
        yield from filter(None, self.inputs)
        for graph in self.subgraphs:
            yield from graph.captures

    def __str__(self) -> str:
        return describe_node(self.name, self.op_type, self.outputs)


@dataclass(frozen=True, eq=False)
class OnnxGraph:
    """Nodes are in an order that defines each value before its uses."""

    inputs: tuple[str, ...]
    weights: Mapping[str, Array]
    nodes: tuple[OnnxNode, ...]
    outputs: tuple[str, ...]
    declared: tuple[TensorSpec, ...] = ()  # for each output, except in a function's body

    @cached_property
    def defined(self) -> frozenset[str]:
        produced = (name for node in self.nodes for name in node.outputs if name)
        return frozenset([*self.inputs, *self.weights, *produced])

    @cached_property
    def captures(self) -> tuple[str, ...]:
        """The values that come from enclosing graphs."""
        read = dict.fromkeys([*(n for node in self.nodes for n in node.reads()), *self.outputs])
        return tuple(name for name in read if name not in self.defined)

    def nodes_for(self, outputs: Iterable[str]) -> list[OnnxNode]:
        """The nodes that computing `outputs` takes, in order."""
        live = set(outputs)
        needed = []
        for node in reversed(self.nodes):
            if not live.isdisjoint(node.outputs):
                live.update(node.reads())
                needed.append(node)
        return needed[::-1]


@dataclass(frozen=True, eq=False)
class OnnxFunction:
    body: OnnxGraph
    defaults: Mapping[str, Any]  # for attributes


@dataclass(frozen=True, eq=False)
class OnnxModel:
    """An input or output that holds no tensors, or whose type is not stated, has dtype `object`."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    graph: OnnxGraph
    functions: Mapping[FunctionName, OnnxFunction]


def domain_of(written: str) -> str:
    """The default domain has two spellings."""
    return "" if written == "ai.onnx" else written


def function_name(domain: str, op_type: str, overload: str) -> FunctionName:
    return domain_of(domain), op_type, overload


def describe_node(name: str, op_type: str, outputs: Iterable[str]) -> str:
    """A node with no name is known by its first output."""
    return f"node {name or next(iter(outputs), '')!r} ({repr(op_type)[1:-1]})"
