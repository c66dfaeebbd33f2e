"""An exported PyTorch program as a model: a graph that holds its weights, and names its outputs.

This is also its stored form, which needs no PyTorch: `signatures.ATEN`, the length of a JSON
description as 8 bytes, that description, and then the weights.
"""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from plait.errors import CompileError, InputError, ModelError
from plait.frontends.signatures import ATEN
from plait.frontends.spec import TensorSpec
from plait.frontends.torch.program import AtenGraph, AtenNode, AtenType, Use
from plait.frontends.torch.translate import UntranslatableNode, as_tensor, expand, translate
from plait.ir.assumptions import NeedsExample
from plait.ir.graph import Module
from plait.ir.types import Array, DType
from plait.ops.composites.tracer import Tracer, TracingBuilder
from plait.records import dataclass

_LENGTH_BYTES = 8
_DAMAGE = (ArithmeticError, AssertionError, AttributeError, LookupError, RecursionError, TypeError)


@dataclass(frozen=True)
class AtenModel:
    graph: AtenGraph
    outputs: tuple[TensorSpec, ...]

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        return tuple(spec_of(name, type) for name, type in self.graph.inputs)

    def selecting(self, outputs: Sequence[str]) -> AtenGraph:
        by_name = {s.name: x for s, x in zip(self.outputs, self.graph.results, strict=True)}
        if unknown := [name for name in outputs if name not in by_name]:
            raise InputError(f"the model has no output {unknown[0]!r}; it has {list(by_name)}")
        return replace(self.graph, results=tuple(by_name[name] for name in outputs))

    def translate(
        self, dims: Mapping[str, int], outputs: Sequence[str] | None, example: Sequence[Any] | None
    ) -> Module:
        """With no `example` call, this raises `NeedsExample` if it cannot do without."""
        names = {n for spec in self.inputs for n in spec.shape or () if isinstance(n, str)}
        if unknown := sorted(dims.keys() - names):
            raise InputError(
                f"no input has a size named {unknown[0]!r}; the names are {sorted(names)}"
            )
        graph = self.graph if outputs is None else self.selecting(outputs)
        shapes = None if example is None else [array.shape for array in example]
        try:
            with _refusing_damage():
                return translate(graph, shapes, dims)
        except UntranslatableNode as error:
            if not error.is_misfit:
                raise CompileError(str(error)) from None
            raise (NeedsExample if example is None else InputError)(str(error)) from None

    def embed(
        self, composer: TracingBuilder, inputs: Sequence[Tracer], outputs: Sequence[str]
    ) -> list[Tracer]:
        """Emits the model into a program that is being built."""
        caller = composer.origin
        try:
            with _refusing_damage():
                results = expand(composer, self.selecting(outputs), inputs, f" in {caller}")
        except UntranslatableNode as error:
            raise (InputError if error.is_misfit else CompileError)(str(error)) from None
        finally:
            composer.origin = caller
        return [as_tensor(composer, x) for x in results]


def spec_of(name: str, type: AtenType | None) -> TensorSpec:
    assert type
    return TensorSpec(name, type.dtype.numpy, type.shape)


@contextmanager
def _refusing_damage() -> Iterator[None]:
    """PyTorch has checked every graph that Plait writes, so these mean the file has changed."""
    try:
        yield
    except (*_DAMAGE, ValueError) as error:
        raise ModelError(f"its graph is malformed ({error!r})") from error


def encode(model: AtenModel) -> bytes:
    weights: dict[int, tuple[int, Array]] = {}
    end = 0

    def encoded(part: Any) -> Any:
        nonlocal end
        match part:
            case tuple():
                return list(map(encoded, part))
            case Use(number):
                return {"use": number}
            case AtenType(dtype, shape):
                return {"type": [dtype.value, shape]}
            case AtenNode(target, arguments, types, origin):
                return {"node": encoded((target, arguments, types, origin))}
            case AtenGraph(inputs, nodes, results):
                return {"graph": encoded((inputs, nodes, results))}
            case np.ndarray():
                if id(part) not in weights:
                    weights[id(part)], end = (end, part), end + part.nbytes
                return {"array": [part.dtype.name, part.shape, weights[id(part)][0]]}
        return part

    outputs = [[spec.name, spec.dtype.name, spec.shape] for spec in model.outputs]
    text = json.dumps([encoded(model.graph), outputs]).encode()
    contents = (array.reshape(-1).view(np.uint8).data for _, array in weights.values())
    return b"".join([ATEN, len(text).to_bytes(_LENGTH_BYTES, "little"), text, *contents])


def decode(read: Callable[[int, int], memoryview]) -> AtenModel:
    """`read` takes an offset and a length."""
    start = len(ATEN) + _LENGTH_BYTES
    length = int.from_bytes(read(len(ATEN), _LENGTH_BYTES), "little")
    weights: dict[tuple[Any, ...], Array] = {}

    def decoded(part: Any) -> Any:
        if not isinstance(part, dict):
            return tuple(map(decoded, part)) if isinstance(part, list) else part
        ((kind, content),) = part.items()
        content = decoded(content)
        if kind == "array":
            if content not in weights:
                name, shape, offset = content
                dtype = DType(name).numpy
                if min(offset, *shape, 0) < 0:
                    raise ValueError("a weight has a negative size or offset")
                data = read(start + length + offset, math.prod(shape) * dtype.itemsize)
                weights[content] = np.frombuffer(data, dtype).reshape(shape)
            return weights[content]
        if kind == "type":
            return AtenType(DType(content[0]), content[1])
        return (
            Use(content)
            if kind == "use"
            else {"node": AtenNode, "graph": AtenGraph}[kind](*content)
        )

    with _refusing_damage():
        graph, outputs = decoded(json.loads(bytes(read(start, length))))
        specs = tuple(TensorSpec(name, DType(dtype).numpy, shape) for name, dtype, shape in outputs)
        if len(specs) != len(graph.results) or not all(type for _, type in graph.inputs):
            raise ValueError("its signature does not fit it")
        return AtenModel(graph, specs)
