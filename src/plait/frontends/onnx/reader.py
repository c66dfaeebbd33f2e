"""Reads and checks an ONNX model. Whatever is wrong with it raises a ModelError that says so."""

import heapq
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto
from onnx.defs import OpSchema

from plait.errors import ModelError
from plait.frontends import signatures
from plait.frontends.onnx.extent import TOO_DEEP, require_within_limits
from plait.frontends.onnx.model import (
    AttributeReference,
    OnnxFunction,
    OnnxGraph,
    OnnxModel,
    OnnxNode,
    describe_node,
    domain_of,
    function_name,
)
from plait.frontends.onnx.tensors import ReadExternal, TensorReader, numpy_dtype
from plait.frontends.onnx.wire import detach_weights, nests_deeper_than
from plait.frontends.spec import TensorSpec
from plait.frontends.strings import STRING
from plait.ir.limits import MAX_NESTING
from plait.ir.types import Array

_TRAINING = "ai.onnx.preview.training"
_IR_VERSION_TAG = b"\x08"  # how a serialised model begins


def read_model(
    source: bytes | memoryview | ModelProto, read_external: ReadExternal | None
) -> OnnxModel:
    """Weights are views of serialised `source`, or of what `read_external` gives."""
    proto, detached = (source, []) if isinstance(source, ModelProto) else _parse(memoryview(source))
    if not proto.HasField("graph"):
        raise ModelError("it holds no graph: it is truncated, or is not an ONNX model")
    if not proto.opset_import:
        raise ModelError("the model names no operator set; the file may be truncated")
    require_within_limits(proto)
    tensors = TensorReader(read_external)
    graph = _GraphReader(tensors, proto.opset_import).graph(proto.graph, detached)
    _require_closed(graph)
    _require_consistent_inputs(proto.graph, graph)
    functions = {
        function_name(f.domain, f.name, f.overload): read_function(f, tensors)
        for f in proto.functions
    }
    model = OnnxModel(
        tuple(_spec(info) for info in proto.graph.input if info.name not in graph.weights),
        graph.declared,
        graph,
        functions,
    )
    return _with_keyed_outputs(model)


def _with_keyed_outputs(model: OnnxModel) -> OnnxModel:
    """A ZipMap that makes an output only gives that output its keys."""
    nodes, specs = list(model.graph.nodes), {spec.name: spec for spec in model.outputs}
    for n, node in enumerate(nodes):
        if node.qualified_name == "ai.onnx.ml.ZipMap" and node.outputs[0] in specs:
            (name,), keys = node.outputs, tuple(chain(*node.attributes.values()))
            specs[name] = TensorSpec(name, numpy_dtype(onnx.TensorProto.FLOAT), None, keys=keys)
            nodes[n] = replace(node, domain="", op_type="Identity", opset=1, attributes={})
    outputs = tuple(specs[spec.name] for spec in model.outputs)
    return replace(model, outputs=outputs, graph=replace(model.graph, nodes=tuple(nodes)))


def read_function(proto: FunctionProto, tensors: TensorReader) -> OnnxFunction:
    reader = _GraphReader(tensors, proto.opset_import)
    nodes = _sorted([reader.node(node) for node in proto.node], proto.input)
    body = OnnxGraph(tuple(proto.input), {}, nodes, tuple(proto.output))
    _require_closed(body)
    return OnnxFunction(body, {a.name: reader.attribute(a) for a in proto.attribute_proto})


@cache
def find_schema(qualified_name: str, opset: int) -> OpSchema | None:
    """The definition of an operator, if the onnx package has it."""
    domain, _, op_type = qualified_name.rpartition(".")
    _, newest = onnx.defs.C.schema_version_map().get(domain, (0, 0))
    if 0 < opset <= newest and onnx.defs.has(op_type, opset, domain):
        return onnx.defs.get_schema(op_type, opset, domain)
    return None


def _parse(source: memoryview) -> tuple[ModelProto, list[memoryview | None]]:
    if source:
        try:
            structure, weights = detach_weights(source)
            return ModelProto.FromString(structure), weights
        except (DecodeError, EOFError) as error:
            start = bytes(source[: signatures.LENGTH])
            if start[:1] == _IR_VERSION_TAG and not signatures.recognise(start):
                raise ModelError(_damage(source, error)) from None
    cause = signatures.describe(bytes(source[: signatures.LENGTH]))
    raise ModelError(f"this is not an ONNX model: {cause}")


def _damage(source: memoryview, error: Exception) -> str:
    if isinstance(error, EOFError):
        return f"the model is truncated: it ends after {len(source)} bytes"
    with suppress(DecodeError, EOFError):
        if nests_deeper_than(source, MAX_NESTING):
            return TOO_DEEP
    return "the model is damaged: it starts as ONNX does, but cannot be parsed. Copy it again"


class _GraphReader:
    def __init__(self, tensors: TensorReader, opsets: Iterable[onnx.OperatorSetIdProto]) -> None:
        self._tensors = tensors
        self._opsets = {domain_of(opset.domain): opset.version for opset in opsets}
        self._trains = _TRAINING in self._opsets

    def graph(self, proto: GraphProto, detached: Sequence[memoryview | None] = ()) -> OnnxGraph:
        raws = detached or [None] * len(proto.initializer)
        dense = zip(proto.initializer, raws, strict=True)
        weights = _by_name(
            *((t.name, self._tensors.dense(t, raw)) for t, raw in dense),
            *((t.values.name, self._tensors.sparse(t)) for t in proto.sparse_initializer),
        )
        inputs = tuple(info.name for info in proto.input if info.name not in weights)
        nodes = _sorted([self.node(node) for node in proto.node], [*inputs, *weights])
        nodes = (
            _sorted(_with_gradient_bodies(nodes), [*inputs, *weights]) if self._trains else nodes
        )
        declared = tuple(map(_spec, proto.output))
        return OnnxGraph(inputs, weights, nodes, tuple(spec.name for spec in declared), declared)

    def node(self, proto: NodeProto) -> OnnxNode:
        domain = domain_of(proto.domain)
        opset = self._opsets.get(domain, 0)
        names = [attribute.name for attribute in proto.attribute]
        _require_text(domain, proto.op_type, *names)
        if len(set(names)) < len(names):
            node = describe_node(proto.name, proto.op_type, proto.output)
            raise ModelError(f"{node} has an attribute twice, among {names}")
        schema = find_schema(f"{domain}.{proto.op_type}", opset)
        if schema and (fault := _fault(proto, schema)):
            node = describe_node(proto.name, proto.op_type, proto.output)
            raise ModelError(f"{node} is not valid at opset {opset}: {fault}")
        return OnnxNode(
            proto.name,
            domain,
            proto.op_type,
            proto.overload,
            opset,
            tuple(proto.input),
            tuple(proto.output),
            {attribute.name: self.attribute(attribute) for attribute in proto.attribute},
        )

    def attribute(self, proto: AttributeProto) -> Any:
        if proto.ref_attr_name:
            return AttributeReference(proto.ref_attr_name)
        if proto.type == AttributeProto.UNDEFINED:
            raise ModelError(f"the attribute {proto.name!r} has no type")
        if proto.type in (AttributeProto.INTS, AttributeProto.FLOATS):  # a forest has millions
            return tuple(onnx.helper.get_attribute_value(proto))
        if proto.type == AttributeProto.STRINGS:
            texts = {code: self._decode(code) for code in set(proto.strings)}
            return tuple(map(texts.__getitem__, proto.strings))
        return self._decode(onnx.helper.get_attribute_value(proto))

    def _decode(self, value: object) -> Any:
        match value:
            case list():
                return tuple(map(self._decode, value))
            case bytes():
                return value.decode(errors="backslashreplace")
            case onnx.TensorProto():
                return self._tensors.dense(value)
            case onnx.SparseTensorProto():
                return self._tensors.sparse(value)
            case GraphProto():
                return self.graph(value)
        return value


def _by_name(*weights: tuple[str, Array]) -> dict[str, Array]:
    """Some exporters write a shared weight once for each use, which is harmless."""
    found: dict[str, Array] = {}
    for name, weight in weights:
        first = found.setdefault(name, weight)
        if first is not weight and _content(first) != _content(weight):
            raise ModelError(f"the weight {name!r} is defined twice, with different values")
    return found


def _content(array: Array) -> object:
    return array.dtype, array.shape, array.tolist() if array.dtype.hasobject else array.tobytes()


def _with_gradient_bodies(nodes: Sequence[OnnxNode]) -> list[OnnxNode]:
    """A Gradient only names the ends of its function. The nodes between become a subgraph."""
    result = list(nodes)
    for n, node in enumerate(nodes):
        if node.qualified_name == f"{_TRAINING}.Gradient" and {"xs", "y"} <= {*node.attributes}:
            starts, end = (
                (*node.attributes["xs"], *node.attributes.get("zs", ())),
                node.attributes["y"],
            )
            others = tuple(x for x in result if x is not node and set(x.outputs).isdisjoint(starts))
            between = OnnxGraph(starts, {}, others, (end,)).nodes_for([end])
            body = OnnxGraph(starts, {}, tuple(between), (end,))
            result[n] = replace(node, attributes={**node.attributes, "body": body})
    return result


def _fault(node: NodeProto, schema: OpSchema) -> str | None:
    """How a node departs from its operator's definition."""
    if not schema.min_input <= len(node.input) <= schema.max_input:
        return f"it cannot have {len(node.input)} input(s)"
    if not schema.min_output <= len(node.output) <= schema.max_output:
        return f"it cannot have {len(node.output)} output(s)"
    if "" in node.input:
        formals = schema.inputs
        for position, name in enumerate(node.input):
            formal = formals[min(position, len(formals) - 1)]
            if not name and formal.option != OpSchema.FormalParameterOption.Optional:
                return f"it lacks the input {formal.name!r}"
    given = {attribute.name: attribute.type for attribute in node.attribute}
    for name, expected in schema.attributes.items():
        if name not in given and expected.required:
            return f"it lacks the attribute {name!r}"
        kind: Any = expected.type
        if given.pop(name, int(kind)) != int(kind):
            return f"its attribute {name!r} must be of type {kind.name}"
    return f"it cannot have the attribute {next(iter(given))!r}" if given else None


def _sorted(nodes: Sequence[OnnxNode], given: Iterable[str]) -> tuple[OnnxNode, ...]:
    """Producers before their users, and otherwise in the order of the file."""
    producers: dict[str, int | None] = {}
    produced = [(name, n) for n, node in enumerate(nodes) for name in node.outputs if name]
    for name, producer in [*((name, None) for name in given), *produced]:
        if name in producers:
            raise ModelError(f"the value {name!r} is defined twice")
        producers[name] = producer
    sorter: TopologicalSorter[int] = TopologicalSorter()
    for n, node in enumerate(nodes):
        sorter.add(n, *(p for p in map(producers.get, node.reads()) if p is not None))
    try:
        sorter.prepare()
    except CycleError as error:
        raise ModelError(f"the graph has a cycle through {nodes[error.args[1][0]]}") from None
    order: list[OnnxNode] = []
    ready: list[int] = []
    while sorter.is_active():
        for n in sorter.get_ready():
            heapq.heappush(ready, n)
        order.append(nodes[ready[0]])
        sorter.done(heapq.heappop(ready))
    return tuple(order)


def _require_closed(graph: OnnxGraph) -> None:
    if graph.captures:
        name = graph.captures[0]
        reader = next((node for node in graph.nodes if name in node.reads()), "an output")
        raise ModelError(f"{reader} needs the value {name!r}, which is not defined")


def _require_consistent_inputs(proto: GraphProto, graph: OnnxGraph) -> None:
    for info in proto.input:
        code, weight = info.type.tensor_type.elem_type, graph.weights.get(info.name)
        if weight is None:
            if not code and info.type.WhichOneof("value") in (None, "tensor_type"):
                raise ModelError(f"the input {info.name!r} has no type")
        elif code and numpy_dtype(code) != weight.dtype:
            raise ModelError(
                f"the input {info.name!r} is declared as {numpy_dtype(code)}, "
                f"but its initializer is {weight.dtype}"
            )


def _spec(info: ValueInfoProto) -> TensorSpec:
    def size(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
        # Exporters write an unknown size as -1, or as the name "?".
        if dim.HasField("dim_value"):
            return dim.dim_value if dim.dim_value >= 0 else None
        return None if dim.dim_param in ("", "?") else dim.dim_param

    type, containers = info.type, []
    while (kind := type.WhichOneof("value")) in ("sequence_type", "optional_type"):
        containers.append(kind.removesuffix("_type"))
        type = getattr(type, kind).elem_type
    tensor = type.tensor_type
    shape = tuple(map(size, tensor.shape.dim)) if tensor.HasField("shape") else None
    _require_text(info.name, *(dim.dim_param for dim in tensor.shape.dim))
    dtype = STRING if tensor.elem_type == onnx.TensorProto.STRING else numpy_dtype(tensor.elem_type)
    return TensorSpec(info.name, dtype, shape, tuple(containers))


def _require_text(*names: object) -> None:
    """Protobuf gives bytes for a string that it cannot decode."""
    for name in names:
        if not isinstance(name, str):
            raise ModelError(f"the name {name!r} is not UTF-8")
