"""Abstract values: what stands for each Python value during tracing.

What is known at compile time is the plain Python object. A Python int that is known only at run
time is an `Expr`, so that it can be a length or an index as it is. Anything else is a `Dynamic`.
"""

from __future__ import annotations

import builtins
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias, cast

from plait.ir.sizes import Expr, Size
from plait.ops.composites.tracer import Tracer
from plait.records import dataclass

Abstract: TypeAlias = Any
Part: TypeAlias = Tracer | Size


class Dynamic(ABC):
    """A scalar or an array that is known only at run time."""

    @property
    @abstractmethod
    def python_type(self) -> type:
        """The type that it has in plain Python."""

    @property
    @abstractmethod
    def form(self) -> Hashable:
        """The static part of the value. A join can merge values of one form into one value."""


@dataclass(frozen=True, eq=False)
class Scalar(Dynamic):
    """A Python bool, float or complex, or a NumPy scalar. Its tracers have rank 0."""

    type: type
    term: Tracer
    imaginary: Tracer | None = None

    @property
    def python_type(self) -> builtins.type:
        return self.type

    @property
    def form(self) -> Hashable:
        return self.type

    @property
    def parts(self) -> tuple[Tracer, ...]:
        return (self.term,) if self.imaginary is None else (self.term, self.imaginary)

    def with_parts(self, parts: Sequence[Part]) -> Scalar:
        return Scalar(self.type, *cast(Sequence[Tracer], parts))


class DynamicList(ABC):
    """The items of a list whose length is known only at run time."""

    @property
    @abstractmethod
    def length(self) -> Size: ...

    @property
    @abstractmethod
    def item(self) -> Abstract:
        """A sample item, which has the type of every item and none of their values."""

    @abstractmethod
    def as_array(self, axis: int, stacks: bool) -> Abstract:
        """The items as one array, along `axis`, which is a new one if it `stacks`."""


@dataclass(frozen=True, eq=False)
class Method:
    """A method of a value whose type is built in, or NumPy's."""

    receiver: Abstract
    name: str


def python_type(value: Abstract) -> type:
    if isinstance(value, Dynamic):
        return value.python_type
    return (
        int if isinstance(value, Expr) else list if isinstance(value, DynamicList) else type(value)
    )
