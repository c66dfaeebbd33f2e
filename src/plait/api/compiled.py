"""A compiled model as plain data: its signature and its variants."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple, Self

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

    def extended(self, variants: Iterable[Variant]) -> Self:
        """Add those that are new. A weight that several variants have is held once."""
        known = {variant.identity for variant in self.variants}
        new = [variant for variant in variants if variant.identity not in known]
        if new and self.variants:
            held = {id(w): w for variant in self.variants for w in variant.plan.weights}
            by_content = {content_of(weight): weight for weight in held.values()}
            new = [_sharing(variant, by_content) for variant in new]
        return replace(self, variants=(*self.variants, *new))

    def trimmed(self, most: int) -> Self:
        """Keep the first variant, which is the most general one, and the newest."""
        return replace(self, variants=self.variants[:1] + self.variants[1:][1 - most :])


def aligned_copy(weight: NDArray[Any]) -> NDArray[Any]:
    copy = aligned_empty(weight.shape, weight.dtype)
    np.copyto(copy, weight)
    return copy


def content_of(weight: NDArray[Any]) -> str:
    """A key made of a weight's dtype, shape and hash."""
    digest = xxhash.xxh3_128_hexdigest(weight.reshape(-1).view(np.uint8).data)
    return f"{weight.dtype.name}{list(weight.shape)} {digest}"


def _sharing(variant: Variant, by_content: dict[str, NDArray[Any]]) -> Variant:
    weights = []
    for weight in variant.plan.weights:
        if (content := content_of(weight)) not in by_content:
            # A view would keep alive the whole block that a stored variant was read into.
            by_content[content] = aligned_copy(weight)
        weights.append(by_content[content])
    return replace(variant, plan=replace(variant.plan, weights=tuple(weights)))
