"""A functional ATen graph as plain data. Tensors have no strides here, and nothing is mutated."""

from __future__ import annotations

from typing import Any

from plait.ir.types import DType
from plait.records import dataclass

DTYPES = {f"torch.{dtype}": dtype for dtype in DType if dtype.kind in "bif" or dtype is DType.UINT8}
"""The dtypes that are translated, by PyTorch's name."""


@dataclass(frozen=True)
class AtenType:
    """What PyTorch inferred for a tensor. A symbolic size is the text of its formula."""

    dtype: DType
    shape: tuple[int | str, ...]


@dataclass(frozen=True)
class Use:
    """An argument that is a value of the graph. The inputs are numbered first, then the nodes."""

    number: int


@dataclass(frozen=True)
class AtenNode:
    """A call of an operator, such as "add.Tensor", with every argument of its schema in order.

    An argument is a `Use`, a number, a string, None, an array, an `AtenGraph` or a tuple of those.
    `types` has an entry for each result, which is None unless that is a tensor.
    """

    target: str
    arguments: tuple[Any, ...]
    types: tuple[AtenType | None, ...]
    origin: str


@dataclass(frozen=True)
class AtenGraph:
    """An input's type is None only in the body of a branch or a loop, where it may be a size."""

    inputs: tuple[tuple[str, AtenType | None], ...]
    nodes: tuple[AtenNode, ...]
    results: tuple[Any, ...]
