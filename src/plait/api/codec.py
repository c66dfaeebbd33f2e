"""Serialises a compiled model, for the disk cache and for .plait files.

    8 bytes   the length of the header, little-endian
    header    JSON: a tuple is a list, and any other object is {"its type": [its fields]}
    blobs     weights and machine code, each at a multiple of the alignment

Decoding builds only the types listed here, and copies no weight. The form may change with any
release: only the compiler that wrote it reads it, and whoever stores it keeps a checksum.
"""

import dataclasses
import json
from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.api.compiled import Compiled, Pin, Variant
from plait.frontends.spec import TensorSpec
from plait.runtime import flow, plan
from plait.runtime.plan import ALIGNMENT

_LENGTH_BYTES = 8
_PLAN_TYPES = [
    kind
    for module in (plan, flow)
    for kind in vars(module).values()
    if getattr(kind, "__module__", "") == module.__name__
]
_TYPES = {kind.__name__: kind for kind in (Compiled, Pin, TensorSpec, Variant, *_PLAN_TYPES)}


def encode(compiled: Compiled) -> list[memoryview]:
    """The parts to write end to end. They are views of the weights."""
    encoder = _Encoder()
    header = json.dumps(encoder.encode(compiled), separators=(",", ":")).encode()
    header += b" " * (-(_LENGTH_BYTES + len(header)) % ALIGNMENT)
    return [memoryview(len(header).to_bytes(_LENGTH_BYTES, "little") + header), *encoder.parts]


def decode(block: NDArray[np.uint8]) -> Compiled:
    """`block` must be aligned. The weights are views of it."""
    end = _LENGTH_BYTES + int.from_bytes(block[:_LENGTH_BYTES].data, "little")
    blobs = block[end:]
    arrays: dict[int, NDArray[Any]] = {}  # variants that shared a weight share it again

    def array(number: int, start: int, dtype: str, shape: tuple[int, ...]) -> NDArray[Any]:
        return arrays.setdefault(number, np.ndarray(shape, _dtype(dtype), blobs, start))

    makers: dict[str, Callable[..., object]] = {
        **_TYPES,
        "array": array,
        "bytes": lambda start, size: blobs[start : start + size].tobytes(),
        "dtype": _dtype,
    }

    def make(tagged: dict[str, list[Any]]) -> object:
        ((tag, fields),) = tagged.items()
        return makers[tag](*_as_tuple(fields))

    compiled: Compiled = json.loads(block[_LENGTH_BYTES:end].tobytes(), object_hook=make)
    return compiled


def _dtype(name: str) -> np.dtype[Any]:
    if name not in np.sctypeDict:
        import ml_dtypes  # noqa: F401 (it teaches NumPy the names of its types)
    return np.dtype(name)


def _as_tuple(items: list[Any]) -> tuple[Any, ...]:
    return tuple([_as_tuple(item) if type(item) is list else item for item in items])


class _Encoder:
    def __init__(self) -> None:
        self.parts: list[memoryview] = []
        self._size = 0
        self._arrays: dict[int, object] = {}

    def encode(self, value: Any) -> object:
        kind = type(value)
        if value is None or kind in (int, str, bool):
            return value
        if kind is tuple:
            return [self.encode(item) for item in value]
        if kind is bytes:
            return {"bytes": [self._append(memoryview(value)), len(value)]}
        if isinstance(value, np.dtype):
            return {"dtype": [value.name]}
        if isinstance(value, np.ndarray):
            return self._array(value)
        if _TYPES.get(kind.__name__) is not kind:
            raise TypeError(f"a compiled model cannot hold a {kind.__name__}")
        if isinstance(value, Enum):
            value = (value.value,)
        elif dataclasses.is_dataclass(value):
            value = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return {kind.__name__: [self.encode(field) for field in value]}

    def _array(self, array: NDArray[Any]) -> object:
        if id(array) not in self._arrays:
            start = self._append(array.reshape(-1).view(np.uint8).data)
            fields = [len(self._arrays), start, array.dtype.name, array.shape]
            self._arrays[id(array)] = {"array": fields}
        return self._arrays[id(array)]

    def _append(self, data: memoryview) -> int:
        start = self._size
        padding = memoryview(bytes(-len(data) % ALIGNMENT))
        self.parts += [data, padding]
        self._size += len(data) + len(padding)
        return start
