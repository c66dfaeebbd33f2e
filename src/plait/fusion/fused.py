"""The result of fusion: an immutable graph of areas."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import field, replace
from enum import Enum

from plait.ir.graph import Graph, Node, Pattern, Value
from plait.ir.indexing import Index, recombine
from plait.ir.sizes import Size, product, total
from plait.ir.types import Shape
from plait.records import dataclass


class Mode(Enum):
    """Whether an area has one computing op or several."""

    BASIC = "basic"  # one computing op, with the views that it reads through
    COMPOSITE = "composite"


@dataclass(frozen=True)
class Placement:
    """A value's offset and strides within the buffer of a larger one, in elements."""

    whole: Value
    start: Size
    strides: tuple[Size, ...]

    @staticmethod
    def of(value: Value) -> "Placement":
        """The placement of a C-contiguous value in a buffer of its own."""
        strides = tuple(product(value.shape[axis + 1 :]) for axis in range(value.rank))
        return Placement(value, 0, strides)

    def offset(self, index: Index) -> Size:
        steps = (i * stride for i, stride in zip(index, self.strides, strict=True))
        return recombine(self.start + total(steps))

    def run(self, shape: Shape) -> Size:
        """The length of the innermost contiguous run of a value of this shape."""
        length: Size = 1
        for size, stride in zip(shape[::-1], self.strides[::-1], strict=True):
            if size != 1 and stride != length:
                break
            length *= size
        return length


@dataclass(frozen=True, eq=False)
class FusedArea:
    """A finished area: the nodes of one kernel, in topological order.

    An input is a parameter, an output of another area, or a weight: a value made by a `Constant`.
    For an input or an output in `placements`, the kernel gets the buffer of the whole.
    """

    nodes: tuple[Node, ...]
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    pattern: Pattern
    dominant: Node
    mode: Mode
    stages: tuple["FusedArea", ...] = ()  # of attention: the areas that run in turn on a few rows
    parts: tuple["FusedArea", ...] = ()  # independent areas that only share a launch
    placements: Mapping[Value, Placement] = field(default_factory=dict)

    @property
    def origins(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(x.origin.text for x in (self.dominant, *own_nodes(self.nodes))))

    def as_graph(self) -> Graph:
        return Graph(self.inputs, self.nodes, self.outputs)

    def holder(self, value: Value) -> Value:
        """The value whose buffer the kernel gets for one of its inputs or outputs."""
        return self.placements[value].whole if value in self.placements else value

    def placed(self, placements: Mapping[Value, Placement]) -> "FusedArea":
        own = {x: placements[x] for x in (*self.inputs, *self.outputs) if x in placements}
        if own == self.placements:
            return self
        return replace(self, parts=tuple(part.placed(own) for part in self.parts), placements=own)


def own_nodes(nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes apart from constants and broadcasts, which are shared, so their origins mislead."""
    for node in nodes:
        source: Node | None = node
        while source and source.op.pattern is Pattern.RESHAPE:
            source = source.inputs[0].node
        if not source or source.op.pattern not in (Pattern.VIRTUAL, Pattern.BROADCAST):
            yield node


@dataclass(frozen=True)
class Refusal:
    """Why a pattern did not merge the areas of two dominant ops."""

    pattern: str
    producer: Node
    consumer: Node
    reason: str


@dataclass(frozen=True, eq=False)
class FusedGraph:
    """A graph after fusion, with its areas in topological order.

    `joins` maps each elided concatenation to its parts. No area makes it: it is complete once its
    parts are.
    """

    parameters: tuple[Value, ...]
    areas: tuple[FusedArea, ...]
    results: tuple[Value, ...]
    refusals: tuple[Refusal, ...]
    joins: Mapping[Value, tuple[Value, ...]] = field(default_factory=dict)
