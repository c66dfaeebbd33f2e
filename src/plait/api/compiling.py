"""Compiles a source. Importing this loads onnx and the passes, which a warm start must not.

The parsed model lives only as long as one compilation.
"""

import gc
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from plait.api.compiled import Compiled, Pin, Variant, aligned_copy
from plait.api.program import compile_plan
from plait.api.request import Request
from plait.api.source import Source
from plait.errors import CompileError, ModelError
from plait.frontends.onnx.model import OnnxModel
from plait.frontends.onnx.reader import read_model
from plait.frontends.onnx.translate import Translation, translate
from plait.frontends.spec import TensorSpec
from plait.ir.assumptions import NeedsExample
from plait.ir.compound import ListType, OptionalType, Unranked, carried_shape, carried_symbols
from plait.ir.graph import Module, Value
from plait.ir.scopes import types_of
from plait.ir.sizes import Symbol, as_atom
from plait.ir.types import Array, TensorType

if TYPE_CHECKING:
    from plait.frontends.torch.model import AtenModel

_Place: TypeAlias = tuple[int, np.dtype[Any], tuple[int, ...]]

_WORTH_COLLECTING_BYTES = 16 << 20


def compile_at_load(source: Source, request: Request) -> Compiled:
    """The signature, and the most general variant if that can be compiled without a call."""
    compiled = _general(read_program(source), request)
    free_graphs(source)
    return compiled


def compile_for_call(source: Source, request: Request, arrays: Sequence[Array]) -> Variant:
    """The most general variant that accepts `arrays`. Raises InputError if none can."""
    variant = _specialised(read_program(source), request, arrays)
    free_graphs(source)
    return variant


def free_graphs(source: Source) -> None:
    """Graphs hold the source in cycles, and calls make too little garbage to have them freed."""
    blobs = (source.model, *source.external.values())
    if sum(blob.span.size for blob in blobs) > _WORTH_COLLECTING_BYTES:
        gc.collect()


def read_program(source: Source) -> "OnnxModel | AtenModel":
    if not source.is_from_torch:
        return parse(source)
    from plait.frontends.torch.model import decode

    span = source.model.span
    try:
        return decode(lambda offset, length: span.part(offset, length).load())
    except ModelError as error:
        raise ModelError(f"cannot load {span.label}: {error}") from None
    finally:
        source.model.verify()


def translate_program(
    model: "OnnxModel | AtenModel", request: Request, arrays: Sequence[Array] | None
) -> Translation:
    if isinstance(model, OnnxModel):
        return translate(model, request.dims, request.outputs, arrays, request.options.strict)
    return Translation(model.translate(request.dims, request.outputs, arrays), {})


def parse(source: Source) -> OnnxModel:
    """Each weight is read by itself, so that a plan can use a large one without a copy."""
    span = source.model.span
    if source.is_from_torch:
        raise CompileError(f"only an ONNX model can do this, and {span.label} is from PyTorch")
    try:
        model, places = _outline(source)
        weights = dict(model.graph.weights)
        for name, (offset, dtype, shape) in places.items():
            part = span.part(offset, math.prod(shape) * dtype.itemsize)
            weights[name] = np.frombuffer(part.load(), dtype).reshape(shape)
        return replace(model, graph=replace(model.graph, weights=weights))
    except ModelError as error:
        raise ModelError(f"cannot load {span.label}: {error}") from None
    finally:  # a file that was overwritten is also the cause of any error above
        for blob in (source.model, *source.external.values()):
            blob.verify()


def _outline(source: Source) -> tuple[OnnxModel, dict[str, _Place]]:
    """The model less the weights that are views of its file, and where in the file those lie."""

    def read_external(location: str, offset: int, length: int) -> memoryview:
        return source.external_file(location).span.part(offset, length).load()

    whole = source.model.span.load()
    model = read_model(whole, read_external)
    start = np.frombuffer(whole, np.uint8).ctypes.data
    places = {
        name: (offset, weight.dtype, weight.shape)
        for name, weight in model.graph.weights.items()
        if weight.size and 0 <= (offset := weight.ctypes.data - start) < len(whole)
    }
    others = {name: weight for name, weight in model.graph.weights.items() if name not in places}
    return replace(model, graph=replace(model.graph, weights=others)), places


def _general(model: "OnnxModel | AtenModel", request: Request) -> Compiled:
    inputs = tuple(_with_dims(spec, request.dims) for spec in model.inputs)
    try:
        module = translate_program(model, request, None).module
    except NeedsExample:
        return Compiled(inputs, _declared_outputs(model, request), ())
    outputs = tuple(map(_completed, _declared_outputs(model, request), module.main.results))
    is_static = not carried_symbols(types_of(module.main.parameters))
    if request.options.tune and not is_static:  # the tuner needs real sizes
        return Compiled(inputs, outputs, ())
    return Compiled(inputs, outputs, (_compile(module, request, {}),))


def _specialised(
    model: "OnnxModel | AtenModel", request: Request, arrays: Sequence[Array]
) -> Variant:
    translation = translate_program(model, request, arrays)
    pins = tuple(
        Pin(position, array.shape, array.tobytes())
        for position, array in enumerate(arrays)
        if position in translation.pinned
    )
    sizes = sizes_of_call(translation.module, arrays)
    shapes = tuple(map(_form, arrays))
    return replace(_compile(translation.module, request, sizes), example=shapes, pins=pins)


def sizes_of_call(module: Module, arrays: Sequence[Array]) -> dict[str, int]:
    """The value of each symbol that the parameters bind."""
    return {
        atom.name: array.shape[axis]
        for parameter, array in zip(module.main.parameters, arrays, strict=True)
        for axis, size in enumerate(carried_shape(parameter.any_type))
        if isinstance(atom := as_atom(size), Symbol)
    }


def _form(given: Any) -> tuple[int, ...]:
    """Tells calls apart: the shape of an array, or the ranks in a sequence."""
    return given.shape if isinstance(given, np.ndarray) else tuple({x.ndim for x in given or ()})


def _compile(module: Module, request: Request, sizes: Mapping[str, int]) -> Variant:
    plan, is_provisional = compile_plan(module, request, sizes)
    plan = replace(plan, weights=tuple(map(_detached, plan.weights)))
    return Variant(None, (), plan, is_provisional)


def _detached(weight: Array) -> Array:
    """A slice of one of the source's weights would keep all of that in memory."""
    owner: object = weight
    while isinstance(owner, np.ndarray):
        owner = owner.base
    is_slice = isinstance(owner, bytes | memoryview) and weight.nbytes < len(owner)
    return aligned_copy(weight) if is_slice else weight


def _declared_outputs(model: "OnnxModel | AtenModel", request: Request) -> tuple[TensorSpec, ...]:
    by_name = {spec.name: spec for spec in model.outputs}
    chosen = model.outputs if request.outputs is None else map(by_name.__getitem__, request.outputs)
    return tuple(_with_dims(spec, request.dims) for spec in chosen)


def _with_dims(spec: TensorSpec, dims: Mapping[str, int]) -> TensorSpec:
    if spec.shape is None:
        return spec
    shape = tuple(dims.get(size, size) if isinstance(size, str) else size for size in spec.shape)
    return replace(spec, shape=shape)


def _completed(declared: TensorSpec, result: Value) -> TensorSpec:
    """What translation has found overrides the declaration, which is only a hint."""
    if declared.is_encoded:
        return declared
    type, containers = result.any_type, []
    while isinstance(type, ListType | OptionalType):
        containers.append("sequence" if isinstance(type, ListType) else "optional")
        type = type.item if isinstance(type, ListType) else type.content
    assert isinstance(type, TensorType | Unranked)
    if isinstance(type, Unranked):
        return TensorSpec(declared.name, type.dtype.numpy, None, tuple(containers))
    hints = declared.shape
    if hints is None or len(hints) != type.rank:
        hints = (None,) * type.rank
    shape = tuple(
        size if isinstance(size, int) else hint if isinstance(hint, str) else None
        for size, hint in zip(type.shape, hints, strict=True)
    )
    return TensorSpec(declared.name, type.dtype.numpy, shape, tuple(containers))
