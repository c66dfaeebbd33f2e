"""The table of operators, and what the translation of one can ask for.

A translation is a function. It takes the node's inputs by position, with None for one that is left
out, and its attributes by name, so a parameter such as `axes` serves both the opsets in which that
is an attribute and those in which it is an input. It gets an `OnnxCall` first, if it asks for
`call`.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

from plait.errors import CompileError
from plait.frontends.onnx.known import KnownValues
from plait.frontends.onnx.model import OnnxGraph, OnnxNode
from plait.frontends.onnx.tensors import numpy_dtype, type_name
from plait.ir.assumptions import Assumptions, ShapeError
from plait.ir.compound import Unranked
from plait.ir.graph import require
from plait.ir.sizes import Size, at_most
from plait.ir.types import Array, DType
from plait.ops.composites.tracer import Tracer, TracingBuilder
from plait.ops.size_arithmetic import fixed
from plait.records import dataclass

Ints: TypeAlias = Sequence[int]
Translate: TypeAlias = Callable[..., Tracer | Sequence[Tracer]]
_Function = TypeVar("_Function", bound=Translate)
_Choice = TypeVar("_Choice")

_MAX_SIZES = 1 << 16  # in one input, such as the lengths of a Split

DTYPES = {dtype.numpy: dtype for dtype in DType}


class Strings(Tracer):
    """A tensor of strings, as `plait.frontends.strings` encodes it."""

    @staticmethod
    def of(codes: Tracer) -> "Strings":
        return Strings(codes.composer, codes.value)


@dataclass(frozen=True)
class OnnxCall:
    """The node that is being translated."""

    node: OnnxNode
    composer: TracingBuilder
    known: KnownValues
    expand: Callable[[OnnxGraph, Sequence[Tracer]], list[Tracer]]  # a subgraph, on these inputs
    counters: list[Tracer]  # of the loops around the node

    def expand_pass(
        self, body: OnnxGraph, inputs: Sequence[Tracer], counter: Tracer
    ) -> list[Tracer]:
        """As `expand`, for the body of a loop."""
        self.counters.append(counter)
        try:
            return self.expand(body, inputs)
        finally:
            self.counters.pop()

    @property
    def opset(self) -> int:
        return self.node.opset

    @property
    def assumptions(self) -> Assumptions:
        return self.composer.assumptions

    def sizes(self, source: Tracer | Ints, *, pins: bool = False) -> list[Size]:
        """The elements of an integer input or attribute."""
        if not isinstance(source, Tracer):
            return list(source)
        require(source.dtype.is_integer, f"{source} should hold integers")
        count = source.value.type.elements
        require(not at_most(_MAX_SIZES + 1, count), f"{source} is too long to hold sizes or axes")
        elements = self.known.evaluate(source.value, pins=pins or self.known.pins_sizes)
        return [self.assumptions.current(size) for size in elements.ravel().tolist()]

    def size(self, source: Tracer) -> Size:
        return self.sizes(scalar(source))[0]

    def integers(self, source: Tracer | Ints) -> list[int]:
        return [self.assumptions.fix(size) for size in self.sizes(source, pins=True)]

    def integer(self, source: Tracer) -> int:
        return self.integers(scalar(source))[0]

    def array(self, source: Tracer) -> Array:
        return fixed(self.known.evaluate(source.value), source.dtype, self.assumptions)

    def number(self, source: Tracer) -> Any:
        return self.array(scalar(source))[()]


@dataclass(frozen=True)
class OnnxOperator:
    translate: Translate
    since: int  # the oldest opset that `translate` is right for
    holders: bool = False  # whether an input may be a sequence or an optional
    strings: bool = False  # whether it takes and makes `Strings` without a host call

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.translate)

    def takes(self, attribute: str) -> bool:
        """One that gathers `**attributes` passes them on, and takes all that ONNX allows."""
        return not {attribute, "attributes"}.isdisjoint(self.signature.parameters)

    def __call__(self, call: OnnxCall, inputs: Sequence[Tracer | None]) -> Sequence[Tracer]:
        if not self.holders:
            require_tensors(inputs)
        arguments = [call, *inputs] if "call" in self.signature.parameters else inputs
        try:
            self.signature.bind(*arguments, **call.node.attributes)
        except TypeError as error:
            require(False, f"its inputs and attributes are not those of the operator: {error}")
        results = self.translate(*arguments, **call.node.attributes)
        return [results] if isinstance(results, Tracer) else results


class Operators(dict[str, OnnxOperator]):
    """A family of operators, by name."""

    def add(
        self, name: str, since: int, holders: bool = False, strings: bool = False
    ) -> Callable[[_Function], _Function]:
        def register(translate: _Function) -> _Function:
            self[name] = OnnxOperator(translate, since, holders, strings)
            return translate

        return register


def require_tensors(inputs: Sequence[Tracer | None]) -> None:
    for x in filter(None, inputs):
        if isinstance(x.type, Unranked):
            raise CompileError("it reads an item of a sequence whose items differ in rank")
        require(x.value.is_tensor, f"it takes a tensor, not {x}")


def scalar(x: Tracer) -> Tracer:
    """Exporters also write a scalar as a vector of one element."""
    require_tensors([x])
    if not all(x.assumptions.assume_equal(size, 1) for size in x.shape):
        raise ShapeError(f"{x} should have one element")
    return x.reshape(())


def dtype_of(code: int) -> DType:
    if numpy_dtype(code) not in DTYPES:
        raise CompileError(f"the dtype {type_name(code)} is not supported")
    return DTYPES[numpy_dtype(code)]


def choose(attribute: str, value: str, choices: Mapping[str, _Choice]) -> _Choice:
    require(value in choices, f"{attribute} is {value!r}, which is not one of {list(choices)}")
    return choices[value]
