"""Reads and changes a session's model as a ModelProto. Importing this loads onnx."""

import io
import mmap
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from google.protobuf.message import DecodeError, Message
from numpy.typing import NDArray
from onnx import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
    helper,
    inliner,
    numpy_helper,
)

from plait.api.blobs import Blob, Span
from plait.api.source import Source
from plait.compat.onnxruntime.description import Description, ModelMetadata, NodeArg
from plait.compat.onnxruntime.errors import InvalidArgument, InvalidProtobuf
from plait.compat.onnxruntime.seeding import KEY
from plait.compat.onnxruntime.settings import ModelEdits
from plait.files import replace_with, replacing
from plait.frontends.onnx.tensors import type_name
from plait.frontends.onnx.wire import detach_weights
from plait.frontends.spec import TensorSpec

_Part = TypeVar("_Part")

_RANDOM = {
    *("Bernoulli", "Dropout", "Multinomial"),
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
}
_NO_VERSION = 2**63 - 1
_OVERRIDES_SINCE = 4  # in older IR versions, every initializer had to be listed as an input


def describe_model(source: Source, outputs: Sequence[TensorSpec]) -> Description:
    """`outputs` are what compiling has found."""
    source.model.verify()
    model = _structure(source.model.span)
    graph = model.graph
    weights = {t.name for t in graph.initializer} | {
        t.values.name for t in graph.sparse_initializer
    }
    inputs = list(map(_argument, graph.input))
    return Description(
        [x for x in inputs if x.name not in weights],
        [x for x in inputs if x.name in weights and model.ir_version >= _OVERRIDES_SINCE],
        list(map(_completed, map(_argument, graph.output), outputs)),
        ModelMetadata(
            model.producer_name,
            graph.name,
            graph.doc_string,
            model.domain,
            model.doc_string,
            model.model_version if model.HasField("model_version") else _NO_VERSION,
            {entry.key: entry.value for entry in model.metadata_props},
        ),
    )


def is_protobuf(span: Span) -> bool:
    try:
        _structure(span)
    except (DecodeError, EOFError):
        return False
    return True


def _structure(span: Span) -> ModelProto:
    """The model less the data of its weights, which a mapping of the file leaves unread."""
    with span.open_whole() as file:
        is_held = isinstance(file, io.BytesIO)
        data = span.read() if is_held else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    model: ModelProto = ModelProto.FromString(detach_weights(memoryview(data))[0])
    return model


def changed(
    source: Source, changes: ModelEdits, fed: Collection[str] = (), unranked: Collection[str] = ()
) -> Source:
    """The model with `changes`.

    The initializers `fed` are made into inputs, and the inputs `unranked` take any shape.
    """
    model = _whole(source)
    _fix_sizes(model.graph, changes)
    _replace_weights(model.graph, changes.weights)
    for tensor in [tensor for tensor in model.graph.initializer if tensor.name in fed]:
        model.graph.initializer.remove(tensor)
    for info in model.graph.input:
        if info.name in unranked:
            info.type.tensor_type.ClearField("shape")
    return _holding(source, model)


def keyed(source: Source) -> Source | None:
    """The model, drawing its random numbers from the input `KEY`. None if it draws none."""
    model = _whole(source)
    if not any(map(_draws, _parts(model, NodeProto))):
        return None
    if model.functions:  # whose bodies could not see the key
        model = inliner.inline_local_functions(model)
    for seed, node in enumerate(list(filter(_draws, _parts(model, NodeProto)))):
        value = seed if node.op_type == "Dropout" else float(seed)
        node.attribute.append(helper.make_attribute("seed", value))
        outputs = list(filter(None, node.output))
        body = helper.make_graph([node], "draw", [], [ValueInfoProto(name=n) for n in outputs])
        node.CopyFrom(helper.make_node("Keyed", [KEY], outputs, domain="ai.plait", body=body))
    model.graph.input.append(helper.make_tensor_value_info(KEY, TensorProto.UINT64, []))
    model.opset_import.append(helper.make_opsetid("ai.plait", 1))
    return _holding(source, model)


def _draws(node: NodeProto) -> bool:
    """Whether it draws numbers that no seed of its own decides."""
    is_random = node.op_type in _RANDOM and node.domain in ("", "ai.onnx")
    is_inactive = node.op_type == "Dropout" and len(node.input) < 3
    return is_random and not is_inactive and all(a.name != "seed" for a in node.attribute)


def save_copy(source: Source, path: Path, data_name: str | None) -> None:
    """Writes the model to `path`, and all its external data to one file beside that."""
    model, name = _whole(source), data_name or f"{path.name}.data"
    tensors = [t for t in _parts(model, TensorProto) if t.data_location == TensorProto.EXTERNAL]
    if tensors:
        starts: dict[str, int] = {}
        with replacing(path.parent / name) as file:
            for tensor in tensors:
                fields = {entry.key: entry.value for entry in tensor.external_data}
                if (location := fields["location"]) not in starts:
                    file.write(bytes(-file.tell() % mmap.PAGESIZE))  # keeps each tensor's alignment
                    starts[location] = file.tell()
                    file.writelines(source.external_file(location).chunks())
                offset = starts[location] + int(fields.get("offset", 0))
                fields.pop("checksum", None)
                del tensor.external_data[:]
                for key, value in (fields | {"location": name, "offset": str(offset)}).items():
                    tensor.external_data.add(key=key, value=value)
    replace_with(path, model.SerializeToString())


def _parts(model: ModelProto, kind: type[_Part]) -> Iterator[_Part]:
    """The messages of one kind, at any depth."""
    pending: list[Any] = [model]
    while pending:
        message = pending.pop()
        if isinstance(message, kind):
            yield message
        if not isinstance(message, TensorProto):  # listing its fields would copy its data
            for field, value in message.ListFields():
                if field.message_type:
                    pending += [value] if isinstance(value, Message) else value


def _whole(source: Source) -> ModelProto:
    try:
        model: ModelProto = ModelProto.FromString(b"".join(source.model.chunks()))
    except DecodeError:
        label = source.model.span.label
        raise InvalidProtobuf(f"cannot load {label}: it is not an ONNX model") from None
    return model


def _holding(source: Source, model: ModelProto) -> Source:
    blob = Blob.of(Span.of_bytes(model.SerializeToString(), source.model.span.label))
    return replace(source, model=blob, external=dict(source.external))


def _fix_sizes(graph: GraphProto, changes: ModelEdits) -> None:
    for info in graph.input:
        for dim in info.type.tensor_type.shape.dim:
            denoted = changes.sizes_by_denotation.get(dim.denotation.lower())
            if (size := changes.sizes_by_name.get(dim.dim_param, denoted)) is not None:
                if dim.dim_value not in (0, -1, size):
                    raise InvalidArgument(
                        f"input {info.name!r} has the fixed size {dim.dim_value}, not {size}"
                    )
                dim.dim_value = size


def _replace_weights(graph: GraphProto, weights: Mapping[str, NDArray[Any]]) -> None:
    for old in graph.initializer:
        if old.name in weights:
            new = numpy_helper.from_array(weights[old.name], old.name)
            if (new.data_type, new.dims) != (old.data_type, old.dims):
                was, now = (f"{type_name(t.data_type)}{list(t.dims)}" for t in (old, new))
                raise InvalidArgument(f"the initializer {old.name!r} is {was}, not {now}")
            old.CopyFrom(new)


def _argument(info: ValueInfoProto) -> NodeArg:
    held = info.type.optional_type.elem_type if info.type.HasField("optional_type") else info.type
    shape: list[int | str | None] = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in held.tensor_type.shape.dim
    ]
    return NodeArg(info.name, _type_text(info.type), tuple(shape))


def _type_text(type: TypeProto) -> str:
    """Empty if the type is not declared."""
    match type.WhichOneof("value"):
        case "tensor_type" if type.tensor_type.elem_type:
            return f"tensor({type_name(type.tensor_type.elem_type)})"
        case "sequence_type":
            return f"seq({_type_text(type.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_type_text(type.optional_type.elem_type)})"
        case "map_type":
            key, value = type.map_type.key_type, type.map_type.value_type
            return f"map({type_name(key)},{_type_text(value)})"
    return ""


def _completed(declared: NodeArg, found: TensorSpec) -> NodeArg:
    """An output, with the type and the sizes that compiling has found."""
    if not declared.type and not found.dtype.hasobject:
        text = f"tensor({type_name(helper.np_dtype_to_tensor_dtype(found.dtype))})"
        for container in reversed(found.containers):
            text = f"{'seq' if container == 'sequence' else container}({text})"
        declared = replace(declared, type=text)
    if found.shape is None or "sequence" in found.containers:
        return declared
    hints = declared.shape if len(declared.shape) == len(found.shape) else found.shape
    shape = [
        hint if size is None and isinstance(hint, str) else size
        for size, hint in zip(found.shape, hints, strict=True)
    ]
    return replace(declared, _shape=tuple(shape))
