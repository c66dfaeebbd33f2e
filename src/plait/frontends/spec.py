"""How a program declares its inputs and outputs. This module imports nothing heavy."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from plait.frontends.strings import STRING

if TYPE_CHECKING:
    from plait.ops.composites.tracer import Tracer, TracingBuilder


@dataclass(frozen=True)
class TensorSpec:
    """A size is a number, a name, or None if unknown. The shape is None if the rank is unknown.

    `containers` says what holds the tensors, outermost first: "optional" or "sequence". An output
    with `keys` is given as a list that has a dict for each row.
    """

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str | None, ...] | None
    containers: tuple[str, ...] = ()
    keys: tuple[int | str, ...] = ()

    @property
    def is_encoded(self) -> bool:
        """Whether a plan holds it in another form than the caller does."""
        return self.dtype == STRING or bool(self.keys)


class Embeddable(ABC):
    """A compiled program that can also become part of another."""

    @abstractmethod
    def _embed(
        self, composer: "TracingBuilder", inputs: "Mapping[str, Tracer]", strict: bool
    ) -> "dict[str, Tracer]":
        """Emit the program's nodes, and return its outputs by name."""
