"""Traced times and records, at joins and at the boundary of a call."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from plait.errors import CompileError
from plait.frontends.calls.encodings import decoded
from plait.frontends.calls.guarded import GuardedEncoded
from plait.frontends.calls.results import Built, Output, Packed, PassedObject, Result
from plait.frontends.numpy import boundary, conversion
from plait.frontends.numpy.arrays import Array
from plait.frontends.numpy.merging import Kind, Merge
from plait.frontends.numpy.storages import alias_info
from plait.frontends.numpy.tensors import NumpyType, TracedTensor
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, Dynamic, DynamicList, Part, Scalar
from plait.ir.types import Shape
from plait.ops.composites.tracer import Tracer
from plait.records import dataclass


@dataclass(frozen=True, eq=False)
class Encoded(Dynamic):
    """An array or a scalar of times or of records. `plain` has its ticks or its words.

    A record scalar is a view, so its words are an array too.
    """

    dtype: NumpyType
    kind: type
    plain: Any  # an `Array`, or a `Scalar` for a time scalar

    @property
    def python_type(self) -> type:
        return self.kind

    @property
    def form(self) -> Hashable:
        return self.dtype, self.dtype.str, self.dtype.type, self.kind, self.plain.form

    @property
    def is_time(self) -> bool:
        return self.dtype.kind in "mM"

    @property
    def is_scalar(self) -> bool:
        return issubclass(self.kind, np.generic)

    @property
    def shape(self) -> Shape:
        if self.is_scalar:
            return ()
        return cast(Shape, self.plain.shape if self.is_time else self.plain.shape[:-1])

    @property
    def ndim(self) -> int:
        return len(self.shape)


def encoded_in(value: Abstract) -> Iterator[Encoded]:
    """Also those in containers."""
    if isinstance(value, Encoded):
        yield value
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from encoded_in(item)
    elif isinstance(value, slice):
        yield from encoded_in((value.start, value.stop, value.step))
    elif isinstance(value, DynamicList):
        yield from encoded_in(value.item)


def refusal(what: str) -> CompileError:
    return CompileError(
        f"cannot compile {what} for times or records. Use a field, or `.view(np.int64)` of times."
    )


def from_given(trace: Trace, given: GuardedEncoded, plain: Abstract) -> Encoded:
    if not isinstance(plain, Array):
        plain = conversion.abstract(conversion.tensor(trace, plain))
    else:
        alias_info(trace).encoded.append(given)
        if given.dtype.names:
            trace.fixed(plain.shape[-1])
    return Encoded(given.dtype, given.type, plain)


def as_result(trace: Trace, value: Encoded, output: boundary.AddOutput) -> Result:
    """An array that turns out to be the plain view of an argument is that very argument."""
    dtype, kind, plain = value.dtype, value.kind, value.plain
    if isinstance(plain, Scalar):
        return Built(partial(decoded, dtype=dtype, kind=kind), (output(plain.term, np.int64),))
    if (key := ("encoded", plain, value.form, output)) not in trace.region.memo:
        alike = (x for x in alias_info(trace).encoded if (x.dtype, x.type) == (dtype, kind))
        pairs = (Packed((PassedObject(x.plain), PassedObject(x))) for x in alike)
        parts = (boundary.as_result(trace, plain, output), *pairs)
        trace.region.memo[key] = Built(partial(_restored, dtype, kind), parts)
    return cast(Result, trace.region.memo[key])


def _restored(dtype: NumpyType, kind: type, plain: Any, *arguments: tuple[Any, Any]) -> Any:
    for view, argument in arguments:
        if view is plain:
            return argument
    return decoded(plain, dtype, kind)


class EncodedMerge:
    """A `Merge` of the plain values."""

    def __init__(self, trace: Trace, like: Encoded, kind: Kind) -> None:
        self._like = like
        self._merge = Merge(trace, like.plain, kind) if isinstance(like.plain, Array) else None

    def parts(self, value: Encoded) -> tuple[Part, ...]:
        return self._merge.parts(value.plain) if self._merge else (value.plain.term,)

    def with_parts(self, parts: Sequence[Part]) -> Encoded:
        return replace(self._like, plain=(self._merge or self._like.plain).with_parts(parts))

    def joined(self, lists: Sequence[Tracer], axis: int, stacks: bool) -> Encoded:
        if not (self._like.is_time and (self._merge or stacks)):
            raise refusal("joining this list")
        merge = self._merge
        plain = merge.joined(lists, axis, stacks) if merge else Array.holding(TracedTensor(*lists))
        return Encoded(self._like.dtype, np.ndarray, plain)

    def as_items(
        self, trace: Trace, columns: Sequence[Output], output: boundary.AddOutput
    ) -> Result:
        decode = partial(decoded, dtype=self._like.dtype, kind=self._like.kind)
        if not self._merge:
            return Built(decode, columns)
        items = boundary.as_items(trace, self._merge, columns, output)
        return Built(partial(map, decode), (items,))
