"""Which operators, attributes and dtypes can be translated."""

from collections.abc import Iterator, Sequence

import numpy as np

from plait.errors import CompileError
from plait.frontends.onnx import microsoft, ml
from plait.frontends.onnx.hosts import can_run_on_host, makes_strings
from plait.frontends.onnx.model import OnnxGraph, OnnxModel, OnnxNode
from plait.frontends.onnx.operators import (
    activations,
    attention,
    control,
    elementwise,
    indexing,
    norms,
    ordering,
    products,
    quantisation,
    random,
    recurrent,
    reductions,
    resize,
    sampling,
    scattering,
    sequences,
    shaping,
    signals,
    sources,
    windows,
)
from plait.frontends.onnx.reader import find_schema
from plait.frontends.onnx.registry import DTYPES
from plait.frontends.onnx.tensors import numpy_dtype, type_name
from plait.frontends.strings import STRING

NEWEST_OPSET = 29
"""The translations were written against the specification up to this opset."""

FAMILIES = {
    "Elementwise": elementwise.operators,
    "Activations": activations.operators,
    "Reductions": reductions.operators,
    "Normalisations": norms.operators,
    "Matrix products": products.operators,
    "Attention": attention.operators,
    "Convolution and pooling": windows.operators,
    "Resizing": resize.operators,
    "Shapes and layout": shaping.operators,
    "Indexing": indexing.operators,
    "Scattering": scattering.operators,
    "Ranking": ordering.operators,
    "Sampling": sampling.operators,
    "Signals": signals.operators,
    "Constants and sizes": sources.operators,
    "Quantisation": quantisation.operators,
    "Random numbers": random.operators,
    "Recurrent layers": recurrent.operators,
    "Control flow": control.operators,
    "Sequences and optionals": sequences.operators,
    "Classical machine learning": ml.operators,
    "ONNX Runtime's own": microsoft.operators,
}
OPERATORS = {name: operator for family in FAMILIES.values() for name, operator in family.items()}

EXPANDED = {
    "BlackmanWindow": 17,
    "CausalConvWithState": 27,
    "CenterCropPad": 18,
    "DynamicQuantizeLinear": 11,
    "GeGLU": 29,
    "GroupedMatMul": 29,
    "HammingWindow": 17,
    "HannWindow": 17,
    "LinearAttention": 27,
    "LogCumSumExp": 29,
    "NegativeLogLikelihoodLoss": 12,
    "Pack": 29,
    "RotaryEmbedding": 23,
    "SoftmaxCrossEntropyLoss": 12,
    "SwiGLU": 28,
    "Unpack": 29,
}
"""Operators that are translated through the body that ONNX gives them, and their first opsets."""

_STRINGS = "strings, which only Python handles (strict=False allows that)"
_DTYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")


def require_supported(model: OnnxModel, outputs: Sequence[str], strict: bool = False) -> None:
    """Raises one CompileError for all that computing `outputs` needs and that is unsupported.

    If `strict`, so is an operator that would run on the host.
    """
    places: dict[str, list[str]] = {}
    for spec in model.inputs:
        if spec.dtype not in DTYPES and (spec.dtype != STRING or spec.containers):
            places.setdefault(_describe_dtype(spec.dtype), []).append(f"the input {spec.name!r}")
    for what, where in _unsupported(model, model.graph, outputs, strict, set()):
        places.setdefault(what, []).append(where)
    if places:
        lines = [
            f"  {what}: {len(where)} uses, such as {where[0]}"
            if len(where) > 1
            else f"  {what}: 1 use, {where[0]}"
            for what, where in sorted(places.items())
        ]
        raise CompileError("\n".join(["the model needs what Plait does not support:", *lines]))


def _unsupported(
    model: OnnxModel, graph: OnnxGraph, outputs: Sequence[str], strict: bool, seen: set[OnnxGraph]
) -> Iterator[tuple[str, str]]:
    """What is unsupported, and where."""
    seen.add(graph)
    nodes = graph.nodes_for(outputs)
    read = {*outputs, *(name for node in nodes for name in node.reads())}
    for name, weight in graph.weights.items():
        if name in read and weight.dtype not in DTYPES and not weight.dtype.hasobject:
            yield _describe_dtype(weight.dtype), f"the weight {name!r}"
    for node in nodes:
        inner = node.subgraphs
        if function := model.functions.get(node.function_name):
            inner.append(function.body)
        else:
            yield from ((what, str(node)) for what in obstacles(node, strict))
        for body in inner:
            if body not in seen:
                yield from _unsupported(model, body, body.outputs, strict, seen)


def obstacles(node: OnnxNode, strict: bool) -> list[str]:
    """What stands in the way of translating a node that does not call a function of the model."""
    name = repr(node.qualified_name)[1:-1]
    operator = OPERATORS.get(node.qualified_name)
    since = operator.since if operator else EXPANDED.get(node.qualified_name)
    if since is None and can_run_on_host(node):
        if strict:
            return [f"the operator {name}, which runs only in Python (strict=False allows that)"]
        since = node.opset
    if since is None:
        return [f"the operator {name}"]
    if not node.opset:
        return [f"{name}, whose domain is missing from the model's opset imports"]
    if node.opset < since:
        return [f"{name} at opset {node.opset} (it is supported from opset {since})"]
    schema = find_schema(node.qualified_name, node.opset)
    if (schema.since_version if schema else node.opset) > NEWEST_OPSET:
        return [f"{name} at opset {node.opset} (it is supported up to opset {NEWEST_OPSET})"]
    if node.qualified_name in EXPANDED and schema is None:
        return [f"{name} at opset {node.opset} (it needs a newer onnx package)"]
    if operator and operator.strings:
        return []
    if makes_strings(node):
        return [_STRINGS] * strict
    found = []
    for attribute, value in node.attributes.items():
        if operator and not operator.takes(attribute):
            found.append(f"the attribute {attribute!r} of {name}")
        elif isinstance(value, np.ndarray) and value.dtype not in DTYPES:
            found.append(_describe_dtype(value.dtype))
        elif _names_unsupported_dtype(attribute, value):
            found.append(f"the dtype {type_name(value)}")
    return found


def _names_unsupported_dtype(attribute: str, value: object) -> bool:
    if attribute not in _DTYPE_ATTRIBUTES or not isinstance(value, int):
        return False
    return value != 0 and numpy_dtype(value) not in DTYPES  # 0 leaves the choice to the operator


def _describe_dtype(dtype: np.dtype[np.generic]) -> str:
    return "maps, or sequences of strings" if dtype.kind in "OU" else f"the dtype {dtype}"
