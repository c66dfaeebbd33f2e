"""Encoded dtypes: times and records, which a plan sees as plain numbers in the same memory.

A time is an int64 count of **ticks**. A record is a row of **words** along one more axis.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

_KINDS = (np.ndarray, np.memmap, np.recarray, np.datetime64, np.timedelta64, np.void, np.record)


class Encoding(NamedTuple):
    """How the elements of a dtype are stored. Calling it gives the plain view of a value."""

    word: np.dtype[Any]
    words: int  # in a record, and 0 for a time

    def __call__(self, value: Any) -> Any:
        if self.words:
            return np.asarray(value)[..., None].view(self.word)
        return value.view(self.word)


def encoding_of(dtype: np.dtype[Any]) -> Encoding | None:
    """A word is as wide as it can be, so long as every field is a whole number of them."""
    if dtype.kind in "mM":
        return Encoding(np.dtype(np.int64), 0) if dtype.isnative else None
    if not (dtype.names and dtype.itemsize) or dtype.hasobject:
        return None
    fields = list(leaves(dtype))
    sizes = (x.itemsize // (1 + (x.kind == "c")) for x, _, _ in fields)
    size = math.gcd(8, dtype.itemsize, *sizes, *(start for _, start, _ in fields), *_inner(dtype))
    first = fields[0][0]
    is_uniform = first.kind in "iuf" and first.isnative and all(x == first for x, _, _ in fields)
    word = first if is_uniform and first.itemsize == size else np.dtype(f"u{size}")
    return Encoding(word, dtype.itemsize // size)


def is_encoded(value: object) -> bool:
    return type(value) in _KINDS and encoding_of(value.dtype) is not None  # type: ignore[attr-defined]


def decoded(plain: Any, dtype: np.dtype[Any], kind: type) -> Any:
    """The array or the scalar of type `kind` whose memory the plain value is."""
    if not dtype.names:
        return plain.view(dtype)
    records = plain.view(dtype)
    if issubclass(kind, np.void):
        return records[0]
    return records[..., 0] if kind is np.ndarray else records[..., 0].view(kind)


def field_of(dtype: np.dtype[Any], name: str) -> tuple[np.dtype[Any], int]:
    """A field's dtype and offset."""
    assert dtype.fields
    return dtype.fields[name][:2]


def leaves(dtype: np.dtype[Any], start: int = 0) -> Iterator[tuple[np.dtype[Any], int, int]]:
    """The dtype of each innermost field, with the byte where it starts and the one past its end."""
    base = dtype.base
    if not base.names:
        yield base, start, start + dtype.itemsize
        return
    for n in range(max(math.prod(dtype.shape), 1)):
        for name in base.names:
            field, offset = field_of(base, name)
            yield from leaves(field, start + n * base.itemsize + offset)


def _inner(dtype: np.dtype[Any]) -> Iterator[int]:
    """The offsets and the sizes of nested records, which may have padding at either end."""
    for field, offset, *_ in (dtype.fields or {}).values():
        if field.base.names:
            yield from (offset, field.base.itemsize, *_inner(field.base))
