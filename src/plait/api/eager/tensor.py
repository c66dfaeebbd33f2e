"""`tensor`, and the `Tensor` that it returns, on the host or on an accelerator."""

import operator
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache, partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from plait.api.eager import mirrors, operands, sharing, stream
from plait.api.eager.ops import OPERATORS, CompiledOp, NumpyOp, OperatorOp, op_for
from plait.devices.registry import HOST, Backend, backend_at, backend_for
from plait.errors import InputError
from plait.runtime import Eager, EagerOp
from plait.runtime.memory import has_mirror

if TYPE_CHECKING:
    from plait.api.eager.remote import Remote

_LEGACY_STREAM, _NO_STREAM = 1, -1  # in DLPack


class Tensor(Eager):
    """An array on a device, made by `plait.tensor`. NumPy's operators, functions and methods work.

    Each op is compiled when it is first used. A large one returns before it has run, and whatever
    needs its result waits.
    """

    __slots__ = ("__weakref__",)
    __hash__ = None  # type: ignore[assignment]

    def __init__(self) -> None:
        raise TypeError("make a tensor with `plait.tensor(array)`")

    @classmethod
    def _holding(cls, data: Any) -> Self:
        self = cls.__new__(cls)
        self._data = data
        return self

    @classmethod
    def _awaiting(cls, event: Callable[[], Any]) -> Self:
        self = cls.__new__(cls)
        self._event = event
        return self

    @classmethod
    def _around(cls, result: Any, *given: Any) -> Any:
        """Whoever gave the call mirrors makes the tensors, since the result may hold some too."""
        return result if has_mirror(given) else cls._wrapped(result, given)

    @classmethod
    def _wrapped(cls, result: Any, given: tuple[Any, ...]) -> Any:
        return operands.wrapped(result, given, cls._holding)

    @classmethod
    def _around_shared(cls, result: Any, *given: Any) -> Any:
        for each in given:
            sharing.share(operands.contents(each))
        return cls._around(result, *given)

    @property
    def _settled(self) -> Any:
        contents = operands.contents(self)
        stream.drain()
        return contents

    @property
    def device(self) -> str:
        return "cpu"

    def to(self, device: str) -> "Tensor":
        """This tensor on `device`: itself, if it is there already."""
        return self if backend_for(device).name == self.device else tensor(self, device)

    def wait(self) -> Self:
        """Wait until the tensor is computed. Raises the error of any op that has failed."""
        operands.contents(self)
        stream.report()
        return self

    def numpy(self) -> NDArray[Any]:
        """The tensor's own memory, as an array."""
        sharing.share(data := self._settled)
        return np.asarray(data)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.wait()._data if copy else self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def __array_function__(
        self, function: Any, types: Collection[type], args: Any, kwargs: Mapping[str, Any]
    ) -> Any:
        if not all(issubclass(kind, Tensor | np.ndarray) for kind in types):
            return NotImplemented
        return _OPS[function](*args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        key = operands.mapped(key, as_integer)  # the result of a queued op must be no view
        return self._holding(operands.contents(self)[key]) if is_basic(key) else _GATHER(self, key)

    def __setitem__(self, key: Any, value: ArrayLike) -> None:
        if isinstance(operands.contents(self), np.generic):
            raise TypeError("this tensor is a scalar, which does not support item assignment")
        if is_basic(key):  # as a view, its bounds compile nothing
            parts = key if isinstance(key, tuple) else (key,)
            self, key = self[parts if any(x is ... for x in parts) else (*parts, ...)], ...
        _STORE(self, key, value)

    def __pow__(self, exponent: Any) -> Any:
        is_square = type(exponent) is int and exponent == 2 and self.ndim > 0
        return _OPS[np.square](self) if is_square else _POWER(self, exponent)

    def __iter__(self) -> Iterator["Tensor"]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool(np.any(self == item))

    def __repr__(self) -> str:
        array = np.asarray(operands.contents(self))
        text = np.array2string(array, separator=", ", prefix="plait.tensor(")
        return f"plait.tensor({text}, dtype={array.dtype})"

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Any:
        if isinstance(contents := operands.contents(self), np.generic):
            return self._holding(contents)
        return tensor(self)

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(contents := operands.contents(self), np.generic):
            return self._holding, (contents,)
        return tensor, (np.array(self), self.device)

    def __getattr__(self, name: str) -> Any:
        """Methods are made when they are first used, since that imports the compiler."""
        if name.startswith("_") or name in _REFUSED or not callable(getattr(np.ndarray, name, 0)):
            raise AttributeError(f"'plait.Tensor' object has no attribute {name!r}")
        setattr(Tensor, name, _OPS[getattr(np.ndarray, name)])
        return getattr(self, name)

    if TYPE_CHECKING:

        def __len__(self) -> int: ...


class DeviceTensor(Tensor):
    """A tensor in device memory. `_mirror` is its mirror, or a NumPy scalar on the host.

    The native dispatch of ops finds no data in one, and so leaves it to Python.
    """

    __slots__ = ("_mirror",)
    _mirror: Any
    _remote: ClassVar["Remote"]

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
def remote_of(backend: Backend) -> "Remote":
    """Each accelerator has a subclass of its own."""
    from plait.api.eager.remote import Remote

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


def tensor(array: ArrayLike, device: str = "cpu") -> Tensor:
    """A copy of `array` on `device`, on which NumPy's API runs compiled, one op at a time."""
    backend = backend_for(device)
    is_abroad = hasattr(array, "__dlpack_device__") and not isinstance(array, np.ndarray)
    source = backend_at(array.__dlpack_device__()) if is_abroad else HOST  # type: ignore[union-attr]
    if source is HOST and backend is HOST:
        return Tensor._holding(np.array(data := _checked(array), _native(data), order="C"))

    if source is backend:
        return copy_on(backend, array)  # type: ignore[no-any-return]
    if source is not HOST:
        there = array if isinstance(array, Tensor) else copy_on(source, array)
        return tensor(there.numpy(), device)
    data = _checked(array)
    return remote_of(backend).tensor(np.asarray(data, _native(data)))  # type: ignore[return-value]


def _native(array: NDArray[Any]) -> np.dtype[Any]:
    return array.dtype.newbyteorder("=")


def _checked(array: Any) -> NDArray[Any]:
    only_exports = hasattr(array, "__dlpack__") and not hasattr(array, "__array__")
    array = operands.contents(array)  # to copy a tensor does not hand out its memory
    data = np.from_dlpack(array) if only_exports else np.asanyarray(array)
    # Importing `numpy.ma` fails if another thread imports `ml_dtypes` meanwhile.
    if isinstance(data, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
        raise InputError("a tensor has no mask. Pass `.filled(value)` of the masked array.")
    if not operands.is_numeric(data.dtype):
        raise InputError(
            f"a tensor holds bools, integers, floats or complex numbers, and not {data.dtype}"
        )
    return data


class _Ops(dict[Any, NumpyOp]):
    def __missing__(self, function: Any) -> NumpyOp:
        return self.setdefault(function, op_for(function, Tensor))


class _Ufuncs(EagerOp):
    def __init__(self) -> None:
        self._by_ufunc = _OPS

    def _issue(self, args: tuple[Any, ...], kwargs: Mapping[str, Any] | None) -> Any:
        (_, ufunc, method, *inputs), options = args, dict(kwargs or {})
        if options.get("out") and ufunc.nout == 1:
            (options["out"],) = options["out"]
        return _OPS[ufunc if method == "__call__" else getattr(ufunc, method)](*inputs, **options)


class _Flat:
    def __init__(self, whole: Tensor) -> None:
        self._whole = whole

    def __getitem__(self, key: Any) -> Any:
        return self._whole.flatten()[key]

    def __setitem__(self, key: Any, value: ArrayLike) -> None:
        key, value = operands.mapped((key, value), operands.contents)
        if remote := operands.remote_among(self._whole):
            remote.on_host(lambda whole: whole.flat.__setitem__(key, value), (self._whole,), {})
        else:
            self._whole._settled.flat[key] = value


def as_integer(index: Any) -> Any:
    is_scalar = isinstance(index, Tensor) and index.ndim == 0
    contents = operands.contents(index) if is_scalar else index
    return contents if isinstance(contents, np.integer) else index


def is_basic(key: Any) -> bool:
    parts = key if isinstance(key, tuple) else (key,)
    return all(type(x) in _BASIC or isinstance(x, np.integer) for x in parts)


def _forwarded(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: function(operands.contents(self), *args, **kwargs)


def _method(name: str, data: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(data, name)(*args, **kwargs)


def _part(name: str) -> property:
    def read(x: Any) -> Any:
        return getattr(x, name)

    def write(self: Tensor, value: ArrayLike) -> None:
        getattr(self, name)[...] = value

    return property(NumpyOp(read, Tensor), write if name in ("real", "imag") else None)


def _add_protocols() -> None:
    define = partial(setattr, Tensor)
    for name in OPERATORS:
        function = getattr(operator, f"__{name}__")
        if name != "pow":
            define(f"__{name}__", OperatorOp(function, Tensor, reads=2))
        define(f"__r{name}__", OperatorOp(function, Tensor, reads=2, swaps=True))
        define(f"__i{name}__", OperatorOp(getattr(operator, f"i{name}"), Tensor))
    for name in ["eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert"]:
        define(f"__{name}__", OperatorOp(getattr(operator, name), Tensor, reads=2))
    define("__array_ufunc__", _Ufuncs())
    define("flat", property(_Flat))
    define("__divmod__", OperatorOp(divmod, Tensor))
    define("__rdivmod__", OperatorOp(divmod, Tensor, swaps=True))
    define("__round__", CompiledOp(round, Tensor))
    for function in (len, bool, int, float, complex, str, format, operator.index):
        define(f"__{function.__name__}__", _forwarded(function))
    for name in ("item", "tolist", "tobytes"):
        define(name, _forwarded(partial(_method, name)))
    for name in ("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides"):
        define(name, property(_forwarded(operator.attrgetter(name))))
    for name in ("T", "mT", "real", "imag"):
        define(name, _part(name))


_BASIC = (int, slice, type(None), type(...))
_REFUSED = ("resize", "setflags", "to_device")
_OPS = _Ops()
_GATHER = CompiledOp(operator.getitem, Tensor, reads=2)
_STORE, _POWER = CompiledOp(operator.setitem, Tensor), OperatorOp(operator.pow, Tensor, reads=2)
_add_protocols()
