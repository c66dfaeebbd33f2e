"""A compiled model as plain data: its signature and its variants. Also the pool of weights."""

from dataclasses import replace
from typing import Any, NamedTuple, Self
from weakref import WeakValueDictionary

import numpy as np
import xxhash
from numpy.typing import NDArray

from plait.frontends.spec import TensorSpec
from plait.records import dataclass
from plait.runtime import aligned_empty
from plait.runtime.flow import AnyPlan


class Pin(NamedTuple):
    """A value guard on an input whose contents decided a rank or an axis."""

    position: int
    shape: tuple[int, ...]
    data: bytes


@dataclass(frozen=True)
class Variant:
    """One plan of a model. It serves the calls that match its pins and pass the plan's guards.

    `example` has the input shapes of the call that it was compiled for, if there was one.
    It is provisional if compiling it again might give faster code.
    """

    example: tuple[tuple[int, ...], ...] | None
    pins: tuple[Pin, ...]
    plan: AnyPlan
    is_provisional: bool = False

    @property
    def identity(self) -> object:
        return self.example, self.pins


@dataclass(frozen=True)
class Compiled:
    """A model's signature, and its variants from the oldest to the newest."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    variants: tuple[Variant, ...]

    def trimmed(self, most: int) -> Self:
        """Keep the first variant, which is the most general one, and the newest."""
        return replace(self, variants=self.variants[:1] + self.variants[1:][1 - most :])


class WeightPool:
    """The packed weights of a program's plans, each held once, for as long as a plan has it.

    A weight is hashed at most once, and not until there is a second plan that could share it.
    """

    def __init__(self) -> None:
        self._unhashed: WeakValueDictionary[int, NDArray[Any]] = WeakValueDictionary()
        self._by_content: WeakValueDictionary[str, NDArray[Any]] = WeakValueDictionary()

    def hold(self, plan: AnyPlan) -> None:
        """Takes a plan's weights as they are."""
        self._unhashed.update((id(weight), weight) for weight in plan.weights)

    def by_content(self) -> dict[str, NDArray[Any]]:
        """Each key is made of a weight's dtype, shape and hash."""
        for weight in self._unhashed.values():
            self._by_content.setdefault(_content_of(weight), weight)
        self._unhashed.clear()
        return dict(self._by_content)

    def shared(self, plan: AnyPlan) -> AnyPlan:
        """The plan, with the pool's weights in place of those that are equal to them."""
        if not (plan.weights and (held := self.by_content())):
            self.hold(plan)
            return plan
        contents = list(map(_content_of, plan.weights))
        # A view would keep alive the whole block that it was packed or read into.
        is_copied = not held.keys().isdisjoint(contents)
        for content, weight in zip(contents, plan.weights, strict=True):
            if content not in held:
                held[content] = aligned_copy(weight) if is_copied else weight
        self._by_content.update(held)
        return replace(plan, weights=tuple(held[content] for content in contents))


def aligned_copy(weight: NDArray[Any]) -> NDArray[Any]:
    copy = aligned_empty(weight.shape, weight.dtype)
    np.copyto(copy, weight)
    return copy


def _content_of(weight: NDArray[Any]) -> str:
    digest = xxhash.xxh3_128_hexdigest(weight.reshape(-1).view(np.uint8).data)
    return f"{weight.dtype.name}{list(weight.shape)} {digest}"
