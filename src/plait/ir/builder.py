"""Builds a graph node by node, inferring types."""

from collections.abc import Sequence

from plait.ir.compound import ANY, Type, carried_shape, fresh_size, is_unknown, map_sizes
from plait.ir.graph import Control, Graph, Node, Op, Origin, Value
from plait.ir.scopes import live_nodes, types_of
from plait.ir.sizes import Size


class Builder:
    """Appends nodes to a new graph. Each gets the current `origin`."""

    def __init__(self, parameters: Sequence[Value] = ()) -> None:
        self.origin = Origin()
        self._parameters = list(parameters)
        self._nodes: list[Node] = []

    def parameter(self, name: str, type: Type) -> Value:
        self._parameters.append(Value(type, name=name))
        return self._parameters[-1]

    def emit(self, op: Op, *inputs: Value) -> Value:
        """Raises `IllTyped` if the op's type rule refuses the inputs."""
        node = Node(op, inputs, op.infer([value.type for value in inputs]), self.origin)
        return self.keep(node)

    def emit_control(self, op: Control, *inputs: Value) -> tuple[Value, ...]:
        """Each size in the outputs that the type rule leaves unknown gets a fresh symbol."""
        fresh: dict[Size, Size] = {}

        def named(size: Size) -> Size:
            if size == ANY:
                return fresh_size()
            return fresh.setdefault(size, fresh_size()) if is_unknown(size) else size

        types = op.infer_all([value.any_type for value in inputs])
        types = tuple(map_sizes(type, named) if carried_shape(type) else type for type in types)
        return self.keep_all(Node(op, inputs, types, self.origin))

    def emit_like(
        self, outputs: Sequence[Value], op: Op, inputs: Sequence[Value]
    ) -> tuple[Value, ...]:
        """A node whose outputs have the types of `outputs`, so that it binds the same symbols."""
        return self.keep_all(Node(op, tuple(inputs), types_of(outputs), self.origin))

    def keep_all(self, node: Node) -> tuple[Value, ...]:
        """As `keep`, for a node with any number of outputs."""
        self._nodes.append(node)
        return node.outputs

    def keep(self, node: Node) -> Value:
        """Add a node of another graph, whose inputs are values of this one too."""
        self._nodes.append(node)
        return node.output

    def finish(self, results: Sequence[Value]) -> Graph:
        """The graph that computes `results`. Dead code is left out."""
        return Graph(tuple(self._parameters), live_nodes(self._nodes, results), tuple(results))
