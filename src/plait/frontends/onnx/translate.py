"""Translates an ONNX model to a module that serves as many calls as it can.

The sizes of inputs are symbols. `plait.ir.assumptions` says what may be assumed about them.
float16 and bfloat16 stay in float32 from node to node, and are rounded by the model's own casts.
"""

from collections import ChainMap, Counter
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from plait.errors import CompileError, InputError, ModelError, PlaitError
from plait.frontends.onnx.bodies import body_of
from plait.frontends.onnx.hosts import call_host, can_run_on_host, makes_strings
from plait.frontends.onnx.input_types import input_types
from plait.frontends.onnx.known import KnownValues
from plait.frontends.onnx.model import (
    AttributeReference,
    OnnxFunction,
    OnnxGraph,
    OnnxModel,
    OnnxNode,
)
from plait.frontends.onnx.registry import DTYPES, OnnxCall, Strings, require_tensors
from plait.frontends.onnx.strings import MOVERS, move_strings
from plait.frontends.onnx.support import EXPANDED, OPERATORS, obstacles, require_supported
from plait.frontends.spec import TensorSpec
from plait.frontends.strings import STRING, encode_strings
from plait.ir.assumptions import Assumptions, NeedsExample, ShapeError
from plait.ir.compound import Type, map_sizes
from plait.ir.graph import IllTyped, Module, Origin, require
from plait.ir.limits import MAX_TRANSLATIONS
from plait.ir.types import Array
from plait.ops.composites.halves import Halves
from plait.ops.composites.tracer import Tracer, TracingBuilder
from plait.records import dataclass

_CASTS = ("Cast", "CastLike")


@dataclass(frozen=True)
class Translation:
    module: Module
    pinned: Mapping[int, Array]  # by position: the inputs that must have just these values


def translate(
    model: OnnxModel,
    dims: Mapping[str, int],
    outputs: Sequence[str] | None,
    example: Sequence[Any] | None,
    strict: bool = False,
) -> Translation:
    """The module's parameters are all the model's inputs, and its results are `outputs`.

    `dims` fixes named sizes. With an `example` call, the module accepts that call, or InputError
    says why none can. Without one, this raises `NeedsExample` if it cannot do without.
    """
    outputs = model.graph.outputs if outputs is None else outputs
    _require_known_names(model, dims, outputs)
    require_supported(model, outputs, strict)
    try:
        return _translate(model, dims, outputs, example, strict, pins_sizes=False)
    except CompileError:  # as when a size that an input gives goes on to decide a rank
        return _translate(model, dims, outputs, example, strict, pins_sizes=True)


def _translate(
    model: OnnxModel,
    dims: Mapping[str, int],
    outputs: Sequence[str],
    example: Sequence[Any] | None,
    strict: bool,
    pins_sizes: bool,
) -> Translation:
    assumptions = Assumptions()
    types = input_types(model.inputs, dims, example, assumptions)
    assumptions.restart()
    while True:
        translator = _Translator(model, assumptions, types, example, strict, pins_sizes)
        try:
            translation = translator.translate(outputs)
        except (IllTyped, CompileError) as error:
            # A pass that went on with stale sizes may fail where the next one does not.
            if not assumptions.restart():
                raise translator.explain(error) from None
        else:
            if not assumptions.restart():
                return translation


def _require_known_names(model: OnnxModel, dims: Mapping[str, int], outputs: Sequence[str]) -> None:
    sizes = {size for spec in model.inputs for size in spec.shape or () if isinstance(size, str)}
    for name, value in dims.items():
        if name not in sizes:
            raise InputError(f"no input has a size named {name!r}; the names are {sorted(sizes)}")
        if not isinstance(value, int | np.integer) or value < 0:
            raise InputError(f"the size {name!r} must be an integer of at least 0, not {value!r}")
    for name in outputs:
        if name not in model.graph.outputs:
            raise InputError(
                f"the model has no output {name!r}; it has {list(model.graph.outputs)}"
            )


@dataclass(frozen=True)
class _Scope:
    values: MutableMapping[str, Tracer | Array]  # a weight is an array until it is first used
    attributes: Mapping[str, Any]  # of the node that called the enclosing function
    halves: Halves | None  # which its casts round. None in a body that ONNX gives an operator
    suffix: str = ""  # ends the origin of each node
    calls: tuple[tuple[str, ...], ...] = ()  # the outputs of each enclosing call of a function


class _Translator:
    """One pass over the model."""

    def __init__(
        self,
        model: OnnxModel,
        assumptions: Assumptions,
        types: Sequence[Type],
        example: Sequence[Any] | None,
        strict: bool,
        pins_sizes: bool,
    ) -> None:
        self._model = model
        self._assumptions = assumptions
        self._strict = strict
        self._has_example = example is not None
        self._composer = TracingBuilder(assumptions)
        self._parameters = [
            self._composer.parameter(spec.name, map_sizes(type, assumptions.current))
            for spec, type in zip(model.inputs, types, strict=True)
        ]
        arrays = [None] * len(types) if example is None else example
        inputs = dict(zip(self._parameters, arrays, strict=True))
        self._known = KnownValues(self._composer, inputs, pins_sizes)

    def translate(self, outputs: Sequence[str]) -> Translation:
        inputs = {p.name: Tracer(self._composer, p) for p in self._parameters}
        inputs |= {
            s.name: Strings.of(inputs[s.name]) for s in self._model.inputs if s.dtype == STRING
        }
        results = Expander(self._model, self._composer, self._known, self._strict)(inputs, outputs)
        graph = self._composer.finish([term.value for term in results])
        pinned = self._known.pinned
        return Translation(
            Module({"main": graph}, self._assumptions.guards),
            {n: pinned[value] for n, value in enumerate(self._parameters) if value in pinned},
        )

    def explain(self, error: IllTyped | CompileError) -> PlaitError | NeedsExample:
        """Whose fault it is that the last node failed."""
        message = f"{self._composer.origin}: {error}"
        if isinstance(error, CompileError):
            return CompileError(message)
        if self._has_example:
            return InputError(message) if isinstance(error, ShapeError) else ModelError(message)
        is_doubtful = isinstance(error, ShapeError) and self._assumptions.any_made
        return NeedsExample(message) if is_doubtful else ModelError(message)


class Expander:
    """Emits a model's nodes into a program that is being built."""

    def __init__(
        self,
        model: OnnxModel,
        composer: TracingBuilder,
        known: KnownValues,
        strict: bool,
        suffix: str = "",
    ) -> None:
        self._model, self._composer, self._known = model, composer, known
        self._assumptions = composer.assumptions
        self._strict, self._suffix = strict, suffix
        self._counters: list[Tracer] = []
        self._translations: Counter[object] = Counter()

    def __call__(self, inputs: Mapping[str, Tracer], outputs: Sequence[str]) -> list[Tracer]:
        with self._composer.keeping_float32() as halves:
            scope = _Scope(dict(inputs), {}, halves, self._suffix)
            results = self._graph(self._model.graph, outputs, scope)
        declared = {spec.name: spec for spec in self._model.outputs}
        for name, x in zip(outputs, results, strict=True):
            self._composer.origin = x.value.node.origin if x.value.node else Origin("the graph")
            _require_as_declared(x, declared[name])
        return results

    def _graph(self, graph: OnnxGraph, outputs: Sequence[str], scope: _Scope) -> list[Tracer]:
        scope.values.update(graph.weights)
        for node in graph.nodes_for(outputs):
            self._composer.origin = Origin(f"{node}{scope.suffix}")
            results = self._node(_with_references_resolved(node, scope.attributes), scope)
            require(not any(node.outputs[len(results) :]), f"it has only {len(results)} output(s)")
            scope.values.update(
                pair for pair in zip(node.outputs, results, strict=False) if pair[0]
            )
        terms = [term for name in outputs if (term := self._read(name, scope))]
        require(len(terms) == len(outputs), "it returns an input that is left out")
        return terms

    def _node(self, node: OnnxNode, scope: _Scope) -> Sequence[Tracer]:
        inputs = [self._read(name, scope) for name in node.inputs]
        if function := self._model.functions.get(node.function_name):
            return self._call(function, node, inputs, scope)
        if found := obstacles(
            node, self._strict
        ):  # in a body that ONNX gave, or through a reference
            raise CompileError(f"{found[0]} is not supported")
        call = OnnxCall(
            node, self._composer, self._known, partial(self._expand, scope), self._counters
        )
        if makes_strings(node) or any(isinstance(x, Strings) for x in inputs):
            return self._on_strings(call, inputs)
        if node.qualified_name in EXPANDED:
            require_tensors(inputs)
            return self._call(body_of(node, inputs), node, inputs, replace(scope, halves=None))
        results = OPERATORS.get(node.qualified_name, call_host)(call, inputs)
        # A cast to the dtype that a value has already gives that very value, and does nothing.
        if node.qualified_name in _CASTS and scope.halves and results[0] is not inputs[0]:
            scope.halves.round(results[0].value)
        return results

    def _on_strings(self, call: OnnxCall, inputs: Sequence[Tracer | None]) -> Sequence[Tracer]:
        name = call.node.qualified_name
        if name in MOVERS:
            return [move_strings(partial(OPERATORS[name], call), inputs, int(name == "Where"))]
        if name in OPERATORS and OPERATORS[name].strings:
            return OPERATORS[name](call, inputs)
        if not can_run_on_host(call.node):
            raise CompileError("it cannot take or make strings")
        if self._strict:
            raise CompileError("it handles strings only in Python (strict=False allows that)")
        return call_host(call, inputs)

    def _expand(self, scope: _Scope, graph: OnnxGraph, inputs: Sequence[Tracer]) -> list[Tracer]:
        """A subgraph sees the values around it."""
        origin = self._composer.origin
        self._translations[graph, scope.calls] += 1
        require(
            self._translations[graph, scope.calls] <= MAX_TRANSLATIONS,
            "it lies within so many loops whose sizes change, or branches that decide a rank, "
            f"that its body needs over {MAX_TRANSLATIONS} translations, which is the limit",
        )
        require(len(inputs) == len(graph.inputs), f"its body must have {len(inputs)} input(s)")
        values = ChainMap(
            dict[str, Tracer | Array](zip(graph.inputs, inputs, strict=True)), scope.values
        )
        results = self._graph(graph, graph.outputs, replace(scope, values=values))
        self._composer.origin = origin
        if any(isinstance(x, Strings) for x in results):
            raise CompileError("strings cannot leave a branch or a loop")
        return results

    def _call(
        self,
        function: OnnxFunction,
        node: OnnxNode,
        inputs: Sequence[Tracer | None],
        caller: _Scope,
    ) -> list[Tracer]:
        body, origin = function.body, self._composer.origin
        require(len(inputs) <= len(body.inputs), f"it takes at most {len(body.inputs)} input(s)")
        given = zip(body.inputs, inputs, strict=False)
        values: dict[str, Tracer | Array] = {name: term for name, term in given if term}
        attributes = {**function.defaults, **node.attributes}
        calls = (*caller.calls, node.outputs)
        scope = _Scope(values, attributes, caller.halves, f" in {origin}", calls)
        wanted = [name for name, output in zip(body.outputs, node.outputs, strict=False) if output]
        results = dict(zip(wanted, self._graph(body, wanted, scope), strict=True))
        self._composer.origin = origin
        # An output that is left out is never read, so any term holds its place.
        return [results.get(name, results[wanted[0]]) for name in body.outputs[: len(node.outputs)]]

    def _read(self, name: str, scope: _Scope) -> Tracer | None:
        term = scope.values.get(name)
        if isinstance(term, np.ndarray) and term.dtype.hasobject:
            term = scope.values[name] = Strings.of(self._composer.constant(encode_strings(term)))
        elif isinstance(term, np.ndarray):
            term = scope.values[name] = self._composer.constant(term)
        if term and self._assumptions.is_stale and term.value.is_tensor:
            term = replace(
                term, value=term.reshape(map(self._assumptions.current, term.shape)).value
            )
        return term


def _require_as_declared(x: Tracer, spec: TensorSpec) -> None:
    """A declared shape is only a hint, but a dtype is not."""
    subject = f"the output {spec.name!r}"
    is_text = isinstance(x, Strings)
    require(
        is_text == (spec.dtype == STRING),
        f"{subject} must be declared as strings just if it has them",
    )
    if x.value.is_tensor and not spec.keys and spec.dtype in DTYPES:
        require(x.dtype.numpy == spec.dtype, f"{subject} is declared as {spec.dtype}, but is {x}")


def _with_references_resolved(node: OnnxNode, caller: Mapping[str, Any]) -> OnnxNode:
    attributes = {
        name: caller.get(value.name) if isinstance(value, AttributeReference) else value
        for name, value in node.attributes.items()
    }
    return replace(node, attributes={name: v for name, v in attributes.items() if v is not None})
