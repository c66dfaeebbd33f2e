"""Ops with side effects: host calls, errors, and the reads and writes of refs. Tokens order them.

Each takes a token as its first input and gives one as its first output. A node that gives a token
is never dropped, so a region or a function that has an effect must give a token too.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import field
from typing import Any

from plait.ir.compound import INTEGER, TOKEN, RefType, Type
from plait.ir.graph import Control, IllTyped, require
from plait.ir.sizes import Size
from plait.ir.types import Shape, TensorType
from plait.ops.elementwise import Elementwise
from plait.ops.sources import Entropy
from plait.ops.updates import DynamicSlice, DynamicUpdateSlice, Scatter
from plait.records import dataclass
from plait.runtime.plan import FailureKind


@dataclass(frozen=True)
class NewToken(Control):
    """Joins any number of tokens. With none, it starts a chain."""

    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        require(all(type == TOKEN for type in inputs), "it takes only tokens")
        return (TOKEN,)


class Effect(Control):
    """An op with a side effect. Its first input and its first output are tokens."""

    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        require(bool(inputs) and inputs[0] == TOKEN, "its first input must be a token")
        return (TOKEN, *self.infer_rest(inputs[1:]))

    @abstractmethod
    def infer_rest(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        """The type rule, without the tokens."""


@dataclass(frozen=True, eq=False)
class HostCall(Effect):
    """Calls Python with arrays, and gets a sequence of arrays, which are checked against `results`.

    A size in `results` may be `ANY`. An exception reaches the caller of the program as it is.
    """

    name: str  # distinct for each function of a module
    function: Callable[..., Sequence[Any]] = field(repr=False)
    results: tuple[TensorType, ...]

    def infer_rest(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        require(all(isinstance(type, TensorType) for type in inputs), "it takes only tensors")
        return self.results


@dataclass(frozen=True, eq=False)
class PythonCall(HostCall):
    """A jitted function's host call, which a super-kernel may make. Its dtypes are NumPy's own."""


@dataclass(frozen=True)
class Raise(Effect):
    """Fails the call. `template` is formatted with the inputs: at most two rank-0 int64 tensors.

    `results` are never made. They let a branch that raises have the types of its siblings.
    """

    kind: FailureKind
    template: str
    results: tuple[Type, ...] = field(default=(), repr=False)

    def infer_rest(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        require(list(inputs) in ([], [INTEGER], [INTEGER] * 2), "it takes at most two integers")
        return self.results


@dataclass(frozen=True)
class RaiseWith(Raise):
    """Fails the call with an error that carries the inputs: tensors, and lists of them.

    No other op of the module has its template, which takes no numbers.
    """

    def infer_rest(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        return ()


@dataclass(frozen=True)
class NewRef(Effect):
    """Allocates a ref, and initialises it from a tensor."""

    def infer_rest(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        if len(inputs) != 1 or not isinstance(inputs[0], TensorType):
            raise IllTyped(f"it takes one tensor, not {list(inputs)}")
        return (RefType(inputs[0]),)


@dataclass(frozen=True)
class FlatRef(Effect):
    """`(token, ref)` gives the same storage, with one axis."""

    def infer_rest(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        contents = _contents(inputs[0])
        return (RefType(contents.with_shape((contents.elements,))),)


@dataclass(frozen=True)
class Load(Effect):
    """`(token, ref)` gives the contents. Kernels read them in place, until something may write."""

    def infer_rest(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        return (_contents(inputs[0]),)


@dataclass(frozen=True)
class Read(Effect):
    """`(token, ref, offset)` gives a copy of a window of the storage, as `DynamicSlice` does."""

    shape: Shape
    strides: tuple[Size, ...]

    def infer_rest(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        return DynamicSlice(self.shape, self.strides).infer_all([_contents(inputs[0]), *inputs[1:]])


@dataclass(frozen=True)
class Write(Effect):
    """`(token, ref, patch, offset)` writes a window, as `DynamicUpdateSlice` does."""

    strides: tuple[Size, ...]

    def infer_rest(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        DynamicUpdateSlice(self.strides).infer_all([_contents(inputs[0]), *inputs[1:]])
        return ()


@dataclass(frozen=True)
class ScatterInto(Effect):
    """`(token, ref, patch, offsets)` writes rows into the storage, as `Scatter` does."""

    combiner: Elementwise | None = None

    def infer_rest(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        Scatter(self.combiner).infer_all([_contents(inputs[0]), *inputs[1:]])
        return ()


@dataclass(frozen=True)
class Draw(Effect):
    """Gives a fresh, unpredictable uint64 each time, as a random seed."""

    def infer_rest(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        return Entropy().infer_all(inputs)


def _contents(type: Type) -> TensorType:
    if not isinstance(type, RefType):
        raise IllTyped(f"{type} is not a ref")
    return type.contents
