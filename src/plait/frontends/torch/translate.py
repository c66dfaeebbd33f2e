"""Translates an ATen graph to a module that serves as many calls as it can.

Dtypes are those that PyTorch inferred. Sizes are worked out again, in Plait's own algebra, and are
checked against PyTorch's wherever it knows a number. Each op rounds to its dtype, as in eager mode.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from plait.errors import CompileError
from plait.frontends.torch.operators import OPERATORS
from plait.frontends.torch.program import AtenGraph, AtenNode, AtenType, Use
from plait.frontends.torch.registry import AtenCall
from plait.ir.assumptions import Assumptions, ShapeError
from plait.ir.graph import IllTyped, Module, Origin
from plait.ir.sizes import Size
from plait.ir.types import TensorType
from plait.ops.composites.tracer import Tracer, TracingBuilder


class UntranslatableNode(CompileError):
    """A node has no translation. `position` is its place in the graph, or that of its holder."""

    def __init__(self, position: int, node: AtenNode, cause: Exception) -> None:
        super().__init__(f"{node.origin}: {cause}")
        self.position = position
        self.is_misfit = isinstance(cause, ShapeError) or getattr(cause, "is_misfit", False)


def translate(
    graph: AtenGraph,
    shapes: Sequence[Sequence[int]] | None,
    dims: Mapping[str, int] | None = None,
) -> Module:
    """The module accepts inputs of these `shapes`. `dims` fixes named sizes.

    With no shapes, this raises `NeedsExample` if it cannot do without.
    """
    assumptions = Assumptions()
    types = _input_types(graph, shapes, dims or {}, assumptions)
    assumptions.restart()
    while True:
        composer = TracingBuilder(assumptions)
        inputs = [
            Tracer(composer, composer.parameter(name, _current(type, assumptions)))
            for (name, _), type in zip(graph.inputs, types, strict=True)
        ]
        try:
            results = [as_tensor(composer, x).value for x in expand(composer, graph, inputs)]
        except UntranslatableNode:
            # A pass that went on with stale sizes may fail where the next one does not.
            if not assumptions.restart():
                raise
        else:
            if not assumptions.restart():
                return Module({"main": composer.finish(results)}, assumptions.guards)


def expand(
    composer: TracingBuilder, graph: AtenGraph, inputs: Sequence[Any], where: str = ""
) -> list[Any]:
    """Emits the graph's nodes, and gives its results. `where` ends the origin of each."""
    values, assumptions, outer = list(inputs), composer.assumptions, composer.origin

    def read(argument: Any) -> Any:
        if isinstance(argument, Use):
            x = values[argument.number]
            is_stale = assumptions.is_stale and isinstance(x, Tracer)
            return x.reshape(map(assumptions.current, x.shape)) if is_stale else x
        if isinstance(argument, tuple):
            return tuple(map(read, argument))
        return composer.constant(argument) if isinstance(argument, np.ndarray) else argument

    for position, node in enumerate(graph.nodes):
        composer.origin = Origin(node.origin + where)
        call = AtenCall(
            composer, node.types, lambda body, given: expand(composer, body, given, where)
        )
        try:
            values.append(_node(call, node.target, read(node.arguments)))
        except (IllTyped, CompileError, TypeError) as error:  # the last, for a symbolic attribute
            raise UntranslatableNode(position, node, error) from None
    results = list(read(graph.results))
    composer.origin = outer
    return results


def as_tensor(composer: TracingBuilder, x: Any) -> Tracer:
    if isinstance(x, Tracer):
        return x
    return composer.constant(x) if isinstance(x, bool | float) else composer.sizes([x], ())


def _node(call: AtenCall, target: str, arguments: Sequence[Any]) -> Any:
    if target not in OPERATORS:
        raise CompileError("the operator has no native kernel")
    gives_one = len(call.types) == 1 and not target.startswith(("split", "higher_order"))
    if gives_one and (type := call.types[0]) and _is_empty(type):
        return call.filled([int(n) for n in type.shape], 0)
    result = OPERATORS[target](call, *arguments)
    if isinstance(result, list | tuple):
        return tuple(map(_conformed, result, call.types))
    return _conformed(result, call.types[0]) if call.types else result


def _is_empty(type: AtenType) -> bool:
    return 0 in type.shape and all(isinstance(size, int) for size in type.shape)


def _conformed(x: Any, type: AtenType | None) -> Any:
    if type is None or x is None:
        return x
    x = x.cast(type.dtype)
    if not type.shape and x.shape == (1,):  # it was computed as a vector
        return x.reshape(())
    if x.rank != len(type.shape):
        raise CompileError(f"it would give {x}, where PyTorch gives {list(type.shape)}")
    pairs = zip(type.shape, x.shape, strict=True)
    return x.conform([known if isinstance(known, int) else size for known, size in pairs])


def _input_types(
    graph: AtenGraph,
    shapes: Sequence[Sequence[int]] | None,
    dims: Mapping[str, int],
    assumptions: Assumptions,
) -> list[TensorType]:
    namesakes: dict[tuple[str, int | None], Size] = {}

    def size(declared: int | str, example: int | None) -> Size:
        if isinstance(declared, int):
            return declared
        if declared in dims:
            return dims[declared]
        if (declared, example) not in namesakes:
            new = namesakes[declared, example] = assumptions.new_size(declared, example)
            if example:  # or the first op to need it would cost another pass
                assumptions.assume(new - 1)
        return namesakes[declared, example]

    types = []
    for position, (_, type) in enumerate(graph.inputs):
        assert type
        examples = [None] * len(type.shape) if shapes is None else shapes[position]
        types.append(TensorType(type.dtype, tuple(map(size, type.shape, examples))))
    return types


def _current(type: TensorType, assumptions: Assumptions) -> TensorType:
    return type.with_shape(tuple(map(assumptions.current, type.shape)))
