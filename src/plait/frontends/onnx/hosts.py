"""Runs an operator that has no translation in Python, and most of those on strings.

Those that `host_operators` lacks run on ONNX's reference evaluator. A host call's name holds all
that it takes to run it, so a plan from the cache needs nothing else.
"""

import base64
import json
import warnings
from collections.abc import Callable, Collection, Sequence
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper, shape_inference

from plait.errors import CompileError, FallbackWarning, RunError
from plait.frontends.onnx.bodies import type_of
from plait.frontends.onnx.host_operators import HOST_OPERATORS
from plait.frontends.onnx.host_operators.definitions import HostKernel, HostType
from plait.frontends.onnx.model import OnnxNode
from plait.frontends.onnx.reader import find_schema
from plait.frontends.onnx.registry import OnnxCall, Strings, dtype_of, require_tensors
from plait.frontends.strings import decode_strings, encode_strings
from plait.ir.assumptions import ShapeError
from plait.ir.compound import ANY
from plait.ir.graph import IllTyped, require
from plait.ir.sizes import Size
from plait.ir.types import Array, DType, TensorType
from plait.ops.composites.tracer import Tracer
from plait.ops.effects import HostCall, NewToken
from plait.ops.sources import constant_of

_REFERENCES = {
    "": "onnx.reference.ops",
    "ai.onnx.preview.training": "onnx.reference.ops.aionnx_preview_training",
}


def can_run_on_host(node: OnnxNode) -> bool:
    return not node.subgraphs and has_host_kernel(node.domain, node.op_type, node.opset)


@cache
def has_host_kernel(domain: str, op_type: str, opset: int) -> bool:
    name = f"{domain}.{op_type}".lstrip(".")
    if domain not in _REFERENCES:  # then onnx has no schema to ask
        return name in HOST_OPERATORS
    if not find_schema(name, opset):
        return False
    if name in HOST_OPERATORS:
        return True
    try:
        import_module(_REFERENCES[domain]).load_op(domain, op_type, opset)
    except (NotImplementedError, RuntimeError, ValueError):
        return False
    return True


def makes_strings(node: OnnxNode) -> bool:
    """Whether its attributes alone say so."""
    return any(
        name.startswith("value_string")
        or (isinstance(value, np.ndarray) and value.dtype.hasobject)
        or (name == "to" and value == TensorProto.STRING)
        for name, value in node.attributes.items()
    )


def call_host(call: OnnxCall, inputs: Sequence[Tracer | None]) -> list[Tracer]:
    require_tensors(inputs)
    node, given = call.node, list(filter(None, inputs))
    schema = find_schema(node.qualified_name, node.opset)
    proto = _as_proto(node, schema, inputs)
    if kernel := _own_kernel(proto):
        results = _declared(kernel, given)
    else:
        results = _inferred(proto, schema, inputs) or _probed(proto, node.opset, given)
    takes = [isinstance(x, Strings) for x in given]
    gives = [None if is_text else type.dtype.value for type, is_text in results]
    code = base64.b64encode(proto.SerializeToString()).decode()
    name = json.dumps([call.composer.origin.text, node.opset, takes, gives, code])
    op = HostCall(name, _bind(name), tuple(type for type, _ in results))
    _, *outputs = call.composer.control(op, call.composer.hold(NewToken()), *given)
    return [x if dtype else Strings.of(x) for x, dtype in zip(outputs, gives, strict=True)]


def bind_hosts(names: Collection[str]) -> dict[str, Callable[..., Sequence[Array]]]:
    """The callables for a plan that is being loaded. One warning names them all."""
    origins = (json.loads(name)[0] for name in names)
    message = f"these have no native kernel, so they run slowly in Python: {', '.join(origins)}"
    warnings.warn(f"{message}. With strict=True this is an error.", FallbackWarning, stacklevel=2)
    return {name: _bind(name) for name in names}


def _bind(name: str) -> Callable[..., Sequence[Array]]:
    origin, opset, takes, gives, code = json.loads(name)
    node = NodeProto.FromString(base64.b64decode(code))
    kernel = _own_kernel(node)
    evaluate = kernel.run if kernel else _reference(node, opset)

    def run(*arrays: Array) -> list[Array]:
        decoded = [decode_strings(x) if text else x for x, text in zip(arrays, takes, strict=True)]
        try:
            with np.errstate(all="ignore"):
                return [
                    np.asarray(x, dtype, order="C") if dtype else encode_strings(np.asarray(x, "O"))
                    for x, dtype in zip(evaluate(*decoded), gives, strict=True)
                ]
        except Exception as error:
            raise RunError(f"{origin} failed: {error}") from error

    return run


def _own_kernel(node: NodeProto) -> HostKernel | None:
    if factory := HOST_OPERATORS.get(f"{node.domain}.{node.op_type}".lstrip(".")):
        try:
            return factory(
                **{a.name: _plain(helper.get_attribute_value(a)) for a in node.attribute}
            )
        except (LookupError, MemoryError, OverflowError, TypeError, ValueError) as error:
            raise IllTyped(f"its attributes are not valid: {error}") from None
    return None


def _plain(value: Any) -> Any:
    """An attribute's value, as an `OnnxNode` holds it."""
    match value:
        case list():
            return tuple(map(_plain, value))
        case bytes():
            return value.decode()
        case TensorProto():
            return numpy_helper.to_array(value)
    return value


def _declared(kernel: HostKernel, inputs: Sequence[Tracer]) -> list[tuple[TensorType, bool]]:
    """The types of the results of one of Plait's own kernels."""

    def host_type(x: Tracer) -> HostType:
        shape = tuple(size if isinstance(size, int) else None for size in x.shape)
        is_text = isinstance(x, Strings)
        return HostType(np.dtype(object), shape[:-1]) if is_text else HostType(x.dtype.numpy, shape)

    try:
        results = kernel.infer(*map(host_type, inputs))
    except TypeError:
        raise IllTyped(f"it cannot have {len(inputs)} input(s)") from None
    sizes = [size for _, shape in results for size in shape if size is not None]
    require(min(sizes, default=0) >= 0, "its attributes give a negative size")
    return [
        _held_as(
            helper.np_dtype_to_tensor_dtype(np.dtype(dtype)),
            [ANY if size is None else size for size in shape],
        )
        for dtype, shape in results
    ]


def _reference(node: NodeProto, opset: int) -> Callable[..., Any]:
    from onnx.reference import ReferenceEvaluator

    inputs = list(filter(None, node.input))
    taken, given = ([ValueInfoProto(name=n) for n in names] for names in (inputs, node.output))
    graph = helper.make_graph([node], "host", taken, given)
    try:
        evaluator = ReferenceEvaluator(graph, {node.domain: opset})
    except Exception as error:
        raise CompileError(f"ONNX's reference evaluator refuses it: {error}") from error

    def evaluate(*arrays: Array) -> Any:
        with np.errstate(all="ignore"):
            return evaluator.run(None, dict(zip(inputs, arrays, strict=True)))

    return evaluate


def _as_proto(node: OnnxNode, schema: Any, inputs: Sequence[Tracer | None]) -> NodeProto:
    names = [f"x{n}" if x else "" for n, x in enumerate(inputs)]
    outputs = [f"y{n}" for n in range(len(node.outputs))]
    proto = helper.make_node(node.op_type, names, outputs, domain=node.domain)
    for name, value in node.attributes.items():
        value = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        kind: Any = int(schema.attributes[name].type) if schema else None
        if schema or value != ():  # the type of an empty list is known only from a schema
            proto.attribute.append(helper.make_attribute(name, value, attr_type=kind))
    return proto


def _inferred(
    proto: NodeProto, schema: Any, inputs: Sequence[Tracer | None]
) -> list[tuple[TensorType, bool]]:
    """The types of the results, if ONNX's shape inference finds their ranks."""
    given = {name: x for name, x in zip(proto.input, inputs, strict=True) if x}
    constants: dict[str, TensorProto] = {
        name: numpy_helper.from_array(array)
        for name, x in given.items()
        if (array := constant_of(x.value)) is not None
        and array.size <= 64
        and not isinstance(x, Strings)
    }
    types = {name: type_of(x) for name, x in given.items()}
    try:
        found = shape_inference.infer_node_outputs(schema, proto, types, constants)
    except Exception as error:  # ONNX has two classes of its own, and raises built-in ones too
        raise ShapeError(str(error)) from None
    tensors = [found[name].tensor_type for name in proto.output if name in found]
    if len(tensors) < len(proto.output) or not all(x.HasField("shape") for x in tensors):
        return []
    return [
        _held_as(
            x.elem_type, [d.dim_value if d.HasField("dim_value") else ANY for d in x.shape.dim]
        )
        for x in tensors
    ]


def _probed(
    proto: NodeProto, opset: int, inputs: Sequence[Tracer]
) -> list[tuple[TensorType, bool]]:
    """The types of the results, from one run on made-up inputs. Every call checks them."""

    def made_up(x: Tracer) -> Array:
        shape = [size if isinstance(size, int) else 2 for size in x.shape]
        if (array := constant_of(x.value)) is not None:
            return decode_strings(array) if isinstance(x, Strings) else array
        if isinstance(x, Strings):
            return np.full(shape[:-1], "0", object)
        return np.zeros(shape, x.dtype.numpy)

    try:
        results = _reference(proto, opset)(*map(made_up, inputs))
        return [_held_as(helper.np_dtype_to_tensor_dtype(x.dtype), [ANY] * x.ndim) for x in results]
    except Exception as error:
        message = "it has no native kernel, and the rank of its output cannot be found"
        raise CompileError(f"{message}: {error}") from None


def _held_as(code: int, shape: Sequence[Size]) -> tuple[TensorType, bool]:
    """A result's type in the program, and whether it holds strings."""
    if code == TensorProto.STRING:
        return TensorType(DType.UINT8, (*shape, ANY)), True
    return TensorType(dtype_of(code), tuple(shape)), False
