"""A `Tensor` on an accelerator. Each accelerator has a subclass of its own."""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from plait.api.eager import mirrors, operands
from plait.api.eager.remote import Remote
from plait.api.eager.tensor import Tensor, as_integer, is_basic, tensor
from plait.devices.registry import Backend

_LEGACY_STREAM, _NO_STREAM = 1, -1  # in DLPack


class DeviceTensor(Tensor):
    """A tensor in device memory. `_mirror` is its mirror, or a NumPy scalar on the host.

    The native dispatch of ops finds no data in one, and so leaves it to Python.
    """

    __slots__ = ("_mirror",)
    _mirror: Any
    _remote: ClassVar[Remote]

    @classmethod
    def _holding(cls, data: Any) -> Self:
        self = cls.__new__(cls)
        self._mirror = data
        return self

    @classmethod
    def _awaiting(cls, event: Callable[[], Any]) -> Any:
        return cls._remote.tensor(event())

    @classmethod
    def _wrapped(cls, result: Any, given: tuple[Any, ...]) -> Any:
        return cls._remote.wrapped(result)

    @property
    def _data(self) -> Any:
        """A copy, which refuses writes since they would be lost."""
        if isinstance(self._mirror, np.generic):
            return self._mirror
        copy = self.numpy()
        copy.flags.writeable = False
        return copy

    @property
    def device(self) -> str:
        return self._remote.backend.name

    def wait(self) -> Self:
        self._remote.device.synchronize()
        return self

    def numpy(self) -> NDArray[Any]:
        """A copy on the host."""
        if isinstance(self._mirror, np.generic):
            return np.array(self._mirror)
        return mirrors.downloaded(self._remote.device, self._mirror)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError(f"a tensor on {self.device!r} becomes an array only by a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        stream, place = options.get("stream"), options.get("dl_device") or self.__dlpack_device__()
        if tuple(place) != self.__dlpack_device__():
            if options.get("copy") is False:
                raise BufferError(f"a tensor leaves {self.device!r} only by a copy")
            return self.numpy().__dlpack__(**options)
        mirror = self._mirror
        if isinstance(mirror, np.generic):
            mirror = mirrors.uploaded(self._remote.device, np.asarray(mirror))
        elif options.get("copy"):
            mirror = self.copy()._mirror
        elif not mirror.flags.writeable:
            raise BufferError("a read-only view cannot be exported. Export its `.copy()`.")
        waiter = None if stream == _NO_STREAM else stream or _LEGACY_STREAM
        return self._remote.device.export_mirror(mirror, self.__dlpack_device__(), waiter)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._remote.backend.dlpack_device

    def __getitem__(self, key: Any) -> Any:
        if not is_basic(key := operands.mapped(key, as_integer)):
            return self._remote.op(operator.getitem, (self, key), {})
        if not isinstance(view := self._mirror[key], np.generic) or view is self._mirror:
            return self._remote.tensor(view)
        parts = key if isinstance(key, tuple) else (key,)
        return self._holding(self[(*parts, ...)].numpy()[()])

    def __setitem__(self, key: Any, value: ArrayLike) -> None:
        if isinstance(self._mirror, np.generic):
            raise TypeError("this tensor is a scalar, which does not support item assignment")
        key = operands.mapped(key, as_integer)
        parts = key if isinstance(key, tuple) else (key,)
        bounds = (n for x in parts if isinstance(x, slice) for n in (x.start, x.stop, x.step))
        if is_basic(key) and any(bound is not None for bound in bounds):
            self, key = self[key], ...  # as a view, its bounds compile nothing
        self._remote.op(operator.setitem, (self, key, value), {}, self)

    def __len__(self) -> int:
        return len(self._mirror)

    def __repr__(self) -> str:
        return f"{super().__repr__().removesuffix(')')}, device={self.device!r})"

    def __deepcopy__(self, memo: object) -> Any:
        """Within the device, where `__reduce__` would go through host memory."""
        if isinstance(self._mirror, np.generic):
            return self._holding(self._mirror)
        return tensor(self, self.device)

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self._mirror, np.generic):
            return operator.getitem, (tensor(self._mirror, self.device), ())
        return tensor, (self.numpy(), self.device)


for _name in ("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides"):
    setattr(DeviceTensor, _name, property(operator.attrgetter(f"_mirror.{_name}")))


@cache
def remote_of(backend: Backend) -> Remote:
    kind: type[DeviceTensor] = type("Tensor", (DeviceTensor,), {"__slots__": ()})
    kind._remote = Remote(backend, kind._holding)
    return kind._remote


def copy_on(backend: Backend, array: Any) -> Any:
    """A tensor of a copy of `array`, which is in that device's memory."""
    remote = remote_of(backend)
    if isinstance(array, DeviceTensor):
        is_scalar = isinstance(array._mirror, np.generic)
        return remote.tensor(array.numpy()) if is_scalar else array.copy()
    return remote.tensor(remote.compact(mirrors.imported(remote.device, array)))
