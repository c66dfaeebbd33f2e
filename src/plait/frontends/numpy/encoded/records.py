"""What is compiled for structured arrays, record arrays and their scalars.

Words lie along a last axis, so an index of records is that index with one more `:`.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from plait.frontends.calls.encodings import encoding_of, field_of, leaves
from plait.frontends.numpy import conversion, indexing
from plait.frontends.numpy.arrays import Array
from plait.frontends.numpy.conversion import abstract
from plait.frontends.numpy.encoded import fields, times
from plait.frontends.numpy.encoded.rules import Rules, ask, on_plain
from plait.frontends.numpy.encoded.values import Encoded, encoded_in, refusal
from plait.frontends.numpy.table import resolve
from plait.frontends.numpy.tensors import NumpyType
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, Scalar, python_type
from plait.ir.sizes import Expr
from plait.ir.types import Shape

RULES = Rules()

_ALL = slice(None)


def _records(value: Abstract) -> Encoded:
    if not isinstance(value, Encoded) or value.is_time:
        raise refusal("this mixture of dtypes")
    return value


def _is_number(value: Abstract) -> bool:
    return isinstance(value, Scalar | Expr | int | float | complex | np.number | np.bool_)


def _columns(words: Array, start: int, stop: int) -> Array:
    """Of each record, these bytes."""
    size, ones = words.dtype.itemsize, (1,) * words.ndim
    starts = (*[0] * (words.ndim - 1), start // size)
    shape = (*words.shape[:-1], (stop - start) // size)
    return words.view(lambda layout: layout.sliced(starts, shape, ones))


def _field(x: Encoded, name: str) -> Abstract:
    """Always an array, even of a scalar."""
    dtype, offset = field_of(x.dtype, name)
    words, base = _columns(x.plain, offset, offset + dtype.itemsize), dtype.base
    shape = (*x.plain.shape[:-1], *dtype.shape, base.itemsize // words.dtype.itemsize)
    if not dtype.itemsize or not (rows := words.reshaped_view(shape)):
        raise refusal(f"the field {name!r}")
    if base.names:
        return Encoded(base, np.ndarray, rows)
    if base.kind in "mM":
        return times.times(base, fields.of_words(rows, np.dtype(np.int64)))
    return fields.of_words(rows, base)


def _named(trace: Trace, x: Encoded, name: str) -> Abstract:
    if name not in (x.dtype.fields or {}):
        raise refusal(f"the missing field {name!r}")
    found = _field(x, name)
    if isinstance(found, Encoded) and not found.is_time:
        sample = ask(lambda value: value[name], x)
        return replace(found, dtype=sample.dtype, kind=type(sample))
    if not x.is_scalar or found.ndim:
        return found
    return (
        times.get_item(trace, found, ()) if isinstance(found, Encoded) else abstract(found.read())
    )


def _name_at(trace: Trace, x: Encoded, key: Abstract) -> Abstract:
    """A scalar's fields also go by their positions."""
    if not x.is_scalar or isinstance(key, str):
        return key
    if python_type(key) is not int:
        raise refusal(f"indexing a record by a {python_type(key).__name__}")
    return ask((x.dtype.names or ()).__getitem__, conversion.fixed(trace, key))


def _are_names(key: Abstract) -> bool:
    return type(key) is list and bool(key) and all(isinstance(x, str) for x in key)


def _of_words(x: Encoded, key: Abstract) -> tuple[Abstract, ...]:
    entries = key if isinstance(key, tuple) else (key,)
    if any(isinstance(entry, Array) and not entry.ndim for entry in entries):
        raise refusal("an index that is an array with no axes")
    return (*entries, _ALL)


def _is_element(x: Encoded, key: Abstract) -> bool:
    kinds = [python_type(entry) for entry in (key if isinstance(key, tuple) else (key,))]
    return len(kinds) == x.ndim and all(x is int or issubclass(x, np.integer) for x in kinds)


def get_item(trace: Trace, x: Encoded, key: Abstract) -> Abstract:
    if isinstance(key := _name_at(trace, x, key), str):
        return _named(trace, x, key)
    if _are_names(key):
        return replace(x, dtype=ask(lambda value: value[key], x).dtype, plain=replace(x.plain))
    words = indexing.get_item(trace, x.plain, _of_words(x, key))
    return replace(x, kind=x.dtype.type if _is_element(x, key) else x.kind, plain=words)


def set_item(trace: Trace, x: Encoded, key: Abstract, value: Abstract) -> None:
    if isinstance(key := _name_at(trace, x, key), str):
        _set_field(trace, x, key, value)
    elif _are_names(key):
        set_item(trace, get_item(trace, x, key), ..., value)
    elif _is_element(x, key) and (type(value) is tuple or _is_number(value)):
        _set_fields(trace, get_item(trace, x, key), value)
    else:
        _copy(trace, x, _of_words(x, key), _converted(trace, value, x))


def _set_field(trace: Trace, x: Encoded, name: str, value: Abstract) -> None:
    if name not in (x.dtype.fields or {}):
        raise refusal(f"the missing field {name!r}")
    field = _field(x, name)
    key = () if x.is_scalar and not field.ndim else ...
    if isinstance(field, Encoded):
        (times.set_item if field.is_time else set_item)(trace, field, key, value)
    elif any(encoded_in(value)):
        raise refusal(f"storing this in the field {name!r}")
    else:
        indexing.set_item(trace, field, key, value)


def _set_fields(trace: Trace, x: Encoded, value: Abstract) -> None:
    """One after the other, from a tuple or from one number for all."""
    names = x.dtype.names or ()
    if type(value) is tuple and len(value) != len(names):
        raise refusal(f"storing {len(value)} values in {len(names)} fields")
    for n, name in enumerate(names):
        _set_field(trace, x, name, value[n] if type(value) is tuple else value)


def _converted(trace: Trace, value: Abstract, like: Encoded) -> Array:
    """The words of `np.asarray(value, like.dtype)`, which are as wide as those of `like`."""
    word = like.plain.dtype
    if isinstance(value, Encoded) and (value.dtype, value.plain.dtype) == (like.dtype, word):
        return conversion.array(trace, value.plain)
    if type(value) is list and value:
        return conversion.array(trace, [_converted(trace, item, like) for item in value])
    if not (type(value) is tuple or _is_number(value) or isinstance(value, Encoded)):
        raise refusal(f"making records of a {python_type(value).__name__}")
    shape = value.shape if isinstance(value, Encoded) else ()
    words: Array = on_plain(trace, "zeros", (*shape, like.dtype.itemsize // word.itemsize), word)
    if isinstance(value, Encoded):
        names = _records(value).dtype.names or ()
        shapes = (
            [dtype[n].shape for n in dtype.names or ()] for dtype in (value.dtype, like.dtype)
        )
        if next(shapes) != next(shapes):
            raise refusal(f"a cast from {value.dtype} to {like.dtype}")
        parts = tuple(_field(value, name) for name in names)
        _set_fields(trace, Encoded(like.dtype, np.ndarray, words), parts)
    else:
        _set_fields(trace, Encoded(like.dtype, np.void, words), value)
    return words


def _copy(trace: Trace, x: Encoded, key: tuple[Abstract, ...], words: Array) -> None:
    """Padding is not written, since it may be the other fields of a wider record."""
    runs = list(_runs(x.dtype))
    if len(runs) > 1:  # the first write may change these
        key = tuple(Array.holding(y.read()) if isinstance(y, Array) else y for y in key)
        words = Array.holding(words.read())
    for run in runs:
        indexing.set_item(trace, _columns(x.plain, *run), key, _columns(words, *run))


def _runs(dtype: NumpyType) -> Iterator[tuple[int, int]]:
    """The ranges of bytes that fields cover."""
    (low, high), *others = sorted((start, stop) for _, start, stop in leaves(dtype))
    for start, stop in others:
        if start > high:
            yield low, high
            low = start
        high = max(high, stop)
    yield low, high


def has_attribute(x: Encoded, name: str) -> bool:
    """Whether a field goes by this attribute. Those of the class come first."""
    is_field = name in (x.dtype.fields or {}) and not hasattr(x.kind, name)
    return is_field and x.kind in (np.recarray, np.record)


def attribute(trace: Trace, x: Encoded, name: str) -> Abstract:
    found = _named(trace, x, name)
    if not isinstance(found, Encoded) or found.is_time:
        return found
    sample = ask(getattr, x, name)
    return replace(found, dtype=sample.dtype, kind=type(sample))


def _zeros(trace: Trace, shape: Shape, dtype: NumpyType, kind: type = np.ndarray) -> Encoded:
    if not (dtype.names and (encoding := encoding_of(dtype))):
        raise refusal(f"the dtype {dtype}")
    return Encoded(dtype, kind, on_plain(trace, "zeros", (*shape, encoding.words), encoding.word))


@RULES("zeros empty ones")
def _new(trace: Trace, name: str, /, shape: Abstract, dtype: Any) -> Abstract:
    found = _zeros(trace, conversion.lengths(trace, shape), ask(np.dtype, dtype))
    if name == "ones":
        set_item(trace, found, ..., 1)
    return found


@RULES("zeros_like empty_like")
def _new_like(trace: Trace, name: str, a: Abstract, /, dtype: Any = None) -> Abstract:
    sample = ask(np.empty_like, a, dtype)
    if dtype is None:
        return Encoded(sample.dtype, type(sample), on_plain(trace, name, _records(a).plain))
    if not isinstance(a, Array | Encoded) or a.ndim > 1:
        raise refusal(f"`{name}` with a dtype")
    if sample.dtype.names:
        return _zeros(trace, a.shape, sample.dtype, type(sample))
    if type(sample) is not np.ndarray:
        raise refusal("a record array with no fields")
    if sample.dtype.kind in "mM":
        return times.RULES.apply(trace, "zeros", (a.shape, dtype), {})
    return on_plain(trace, "zeros", a.shape, dtype)


@RULES("array asarray asanyarray ascontiguousarray copy")
def _array(trace: Trace, name: str, a: Abstract, /, dtype: Any = None) -> Abstract:
    if isinstance(a, Encoded) and (dtype is None or ask(np.dtype, dtype) == a.dtype):
        if a.is_scalar or not a.ndim or (name == "copy" and dtype is not None):
            raise refusal(f"`{name}` of one record")
        sample = ask(resolve(name), a, *[dtype] * (dtype is not None))
        words = on_plain(trace, name, _records(a).plain)
        is_same = words is a.plain and type(sample) is a.kind
        return a if is_same else Encoded(sample.dtype, type(sample), words)
    if dtype is None or name != "array" or type(a) not in (list, tuple):
        raise refusal(f"these arguments of `{name}`")
    like = _zeros(trace, (), ask(np.dtype, dtype))
    return replace(like, plain=on_plain(trace, name, _converted(trace, a, like)))


@RULES(".copy .__copy__")
def _copied(trace: Trace, name: str, a: Abstract, /) -> Abstract:
    return replace(_records(a), plain=on_plain(trace, name, a.plain))


@RULES(".view")
def _view(trace: Trace, name: str, a: Abstract, kind: Any, /) -> Abstract:
    if _records(a).is_scalar or not any(kind is x for x in (np.ndarray, np.recarray)):
        raise refusal("a view of records with another dtype")
    return Encoded(ask(lambda x: x.view(kind), a).dtype, kind, replace(a.plain))


@RULES("reshape .reshape")
def _reshape(trace: Trace, name: str, a: Abstract, /, *shape: Abstract) -> Abstract:
    if _records(a).is_scalar or not shape or (name == "reshape" and shape[1:]):
        raise refusal(f"these arguments of `{name}`")
    sizes = conversion.indices(trace, shape[0] if len(shape) == 1 else shape)
    return replace(a, plain=on_plain(trace, "reshape", a.plain, (*sizes, a.plain.shape[-1])))


@RULES("concatenate")
def _joined(trace: Trace, name: str, arrays: Abstract, /) -> Abstract:
    if type(arrays) not in (tuple, list) or not all(_records(x).ndim == 1 for x in arrays):
        raise refusal(f"these arguments of `{name}`")
    sample = ask(np.concatenate, arrays)
    like = _zeros(trace, (), sample.dtype, type(sample))
    return replace(like, plain=on_plain(trace, name, [_converted(trace, x, like) for x in arrays]))
