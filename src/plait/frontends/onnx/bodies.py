"""Fetches the body that ONNX gives an operator: its definition in terms of other operators."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from onnx import FunctionProto, TensorProto, TypeProto, helper

from plait.frontends.onnx.model import OnnxFunction, OnnxNode
from plait.frontends.onnx.reader import find_schema, read_function
from plait.frontends.onnx.registry import Strings
from plait.frontends.onnx.tensors import TensorReader
from plait.ir.graph import IllTyped, require
from plait.ops.composites.tracer import Tracer


def body_of(node: OnnxNode, inputs: Sequence[Tracer | None]) -> OnnxFunction:
    """A body may depend on the node's attributes, and on the types of its inputs."""
    schema: Any = find_schema(node.op_type, node.opset)
    if schema.has_function:
        version = max(v for v in schema.function_opset_versions if v <= node.opset)
        serialised = schema.get_function_with_opset_version(version)
    else:
        version = max(
            v for v in schema.context_dependent_function_opset_versions if v <= node.opset
        )
        names = [name if term else "" for name, term in zip(node.inputs, inputs, strict=True)]
        try:
            proto = helper.make_node(node.op_type, names, node.outputs, **node.attributes)
            types = [type_of(x).SerializeToString() for x in inputs]
            serialised = schema.get_context_dependent_function_with_opset_version(
                version, proto.SerializeToString(), types
            )
        except Exception as error:  # ONNX has classes of its own, and raises built-in ones too
            raise IllTyped(f"ONNX does not define it for these inputs: {error}") from None
    require(bool(serialised), "ONNX does not define it for these inputs and attributes")
    body = FunctionProto.FromString(serialised)
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    body.attribute_proto.extend(default for default in defaults if default.name)
    # It lists every output of the operator, but computes only those that the node has.
    computed = {name for step in body.node for name in step.output}
    outputs = tuple(body.output)
    body.output[:] = [name for name in outputs if name in computed]
    function = read_function(body, TensorReader(None))
    return replace(function, body=replace(function.body, outputs=outputs))


def type_of(term: Tracer | None) -> TypeProto:
    if term is None:
        return TypeProto()
    shape = [size if isinstance(size, int) else None for size in term.shape]
    if isinstance(term, Strings):
        return helper.make_tensor_type_proto(TensorProto.STRING, shape[:-1])
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(term.dtype.numpy), shape)
