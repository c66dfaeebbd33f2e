"""Markers that ask for a derivative or a batch. `transforms/autodiff` replaces them first of all.

They come in pairs within one graph, and the nodes between a pair are the transformed function.

| Opens | Closes | For |
|---|---|---|
| `Watch` | `Gradient` | Reverse mode: a vector-Jacobian product (VJP) |
| `Watch` | `Tangent` | Forward mode: a Jacobian-vector product (JVP) |
| `Watch` | `RuleEnd` | A function with a derivative rule of its own |
| `Unstack` | `Stack` | `vmap` |
"""

from collections.abc import Sequence
from dataclasses import field
from typing import TypeVar

from plait.ir.compound import INTEGER, Type
from plait.ir.graph import Control, require
from plait.ir.types import TensorType
from plait.records import dataclass

_T = TypeVar("_T")


class Marker(Control):
    """An op that only brackets code for a transformation. None survives `differentiate`."""


@dataclass(frozen=True)
class Watch(Marker):
    """Opens a differentiated span. It is the identity, and gives the variables to differentiate by.

    They are new values, so the closing marker can tell them from every other use of the inputs.
    """

    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        return tuple(inputs)


@dataclass(frozen=True)
class Gradient(Marker):
    """Closes a VJP. `(*results, *their cotangents, *watched)` gives the cotangents of `watched`."""

    count: int  # of results
    is_nested: bool  # whether it will be differentiated again

    def split(self, inputs: Sequence[_T]) -> tuple[Sequence[_T], Sequence[_T], Sequence[_T]]:
        return inputs[: self.count], inputs[self.count : 2 * self.count], inputs[2 * self.count :]

    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        results, cotangents, watched = self.split(inputs)
        require(all(map(_is_real, inputs)), "it takes only tensors of floats")
        require(results == cotangents, "a cotangent has the type of its result")
        return tuple(watched)


@dataclass(frozen=True)
class Tangent(Marker):
    """Closes a JVP. `(*results, *tangents, *watched)` gives the tangents of the results.

    The tangents are those of the watched values, and are defined before the `Watch`.
    """

    count: int  # of results
    is_nested: bool

    def split(self, inputs: Sequence[_T]) -> tuple[Sequence[_T], Sequence[_T], Sequence[_T]]:
        middle = (len(inputs) + self.count) // 2
        return inputs[: self.count], inputs[self.count : middle], inputs[middle:]

    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        results, tangents, watched = self.split(inputs)
        require(all(map(_is_real, inputs)), "it takes only tensors of floats")
        require(tangents == watched, "a tangent has the type of its argument")
        return tuple(results)


@dataclass(frozen=True)
class Unstack(Marker):
    """Opens a `vmap`. Gives one representative item of tensors whose first axes have one length."""

    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        tensors = [type for type in inputs if isinstance(type, TensorType) and type.rank]
        is_valid = len(tensors) == len(inputs) and len({x.shape[0] for x in tensors}) == 1
        require(is_valid, f"{list(inputs)} is not a batch")
        return tuple(x.with_shape(x.shape[1:]) for x in tensors)


@dataclass(frozen=True)
class Stack(Marker):
    """Closes a `vmap`. `(token, *results, *items)` gives a token and the batched results."""

    types: tuple[TensorType, ...] = field(repr=False)  # with ANY where items may differ
    shares_effects: bool = False
    """Whether side effects happen once, as for the columns of a Jacobian, or once for each item."""

    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        return (inputs[0], *self.types)


@dataclass(frozen=True)
class Placeholder(Marker):
    """Stands for the tangents or the cotangents of its inputs, while a rule is traced."""

    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        return tuple(inputs)


@dataclass(frozen=True)
class RuleEnd(Marker):
    """Closes a function that has a custom JVP or VJP.

    `(token, *watched, *results, *forward, *backward)` gives `(token, *results)`. `forward` is
    placeholders for the tangents of the watched values, and then the tangents of the results.
    `backward` is the same for cotangents, the other way round. One of the two may be missing.
    """

    arguments: int
    results: int
    has_forward: bool
    has_backward: bool

    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        return (inputs[0], *inputs[1 + self.arguments :][: self.results])


@dataclass(frozen=True)
class Checkpoint(Marker):
    """Marks gradient checkpointing: the backward pass recomputes the code, and saves nothing in it.

    It is the selector of an `If` whose only branch is that code.
    """

    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        return (INTEGER,)


def _is_real(type: Type) -> bool:
    return isinstance(type, TensorType) and type.dtype.is_float
