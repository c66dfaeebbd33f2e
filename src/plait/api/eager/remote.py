"""Runs ops, jitted functions and models on tensors that are on an accelerator.

Compiled code takes a C-ordered mirror as it is. Whatever else needs elements gets copies.
"""

import contextlib
import warnings
from collections.abc import Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from plait.api.eager import mirrors, operands
from plait.api.eager.mirrors import Array, Copies
from plait.api.eager.passing import Passing
from plait.api.eager.sharing import owner_of
from plait.api.inputs import prepare_inputs
from plait.api.jit.dispatch import CompiledFunction, is_disabled
from plait.api.jit.function import Jitted
from plait.api.request import Request
from plait.devices.registry import Backend, backend_for
from plait.errors import FallbackWarning, InputError
from plait.frontends.calls.history import AnyLengths
from plait.options import Options
from plait.runtime import Eager

if TYPE_CHECKING:
    from plait.api.model import Model

Named = Mapping[str, Any]


def _itself(value: Any) -> Any:
    return value


class Remote:
    """The eager executor of one accelerator. `holding` wraps a mirror or a scalar as a tensor."""

    def __init__(self, backend: Backend, holding: Callable[[Any], Eager]) -> None:
        assert backend.accelerator is not None
        self.backend, self.device, self._holding = backend, backend.accelerator, holding
        self.compiled = cache(self._compiled)

    def _compiled(self, function: Callable[..., Any]) -> Jitted[..., Any]:
        return Jitted(function, Request(options=Options(self.backend.name)), AnyLengths())

    def tensor(self, data: Any) -> Eager:
        """A tensor of a mirror or a NumPy scalar as it is, or of an upload of any other array."""
        is_here = isinstance(data, np.generic) or self.device.holds(data)
        return self._holding(data if is_here else mirrors.uploaded(self.device, data))

    def wrapped(self, result: Any) -> Any:
        return Passing(_itself, self.tensor).results(result)

    def view(self, function: Callable[..., Any], args: Any, kwargs: Named) -> Any:
        """For a function that mostly gives views of its first argument, or facts about it."""
        if operands.remote_among((args[1:], kwargs)) or not operands.remote_among(args[:1]):
            return self.on_host(function, args, kwargs)
        for see in (_itself, self.compact):  # where NumPy would copy, a copy may have the view
            passing = self._passing(see)
            with np.errstate(all="ignore"):
                result = passing.call(function, args, kwargs)
            arrays = [x for x in operands.leaves(result) if isinstance(x, np.ndarray | np.generic)]
            if not all(map(operands.fits_tensor, arrays)):
                return self.on_host(function, args, kwargs)
            if all(map(self.device.holds, arrays)):
                return passing.results(result)
            if any(isinstance(x, str) and x.upper() != "C" for x in (*args, *kwargs.values())):
                return self.on_host(function, args, kwargs)  # the order may depend on the strides
        return self.op(function, args, kwargs)

    def op(self, function: Callable[..., Any], args: Any, kwargs: Named, target: Any = None) -> Any:
        """One compiled op, which reads its operands before it writes any to `target`."""
        strided = [x for x in self._mirrors((args, kwargs)) if not _is_plain(x)]
        written = getattr(target, "_mirror", None)
        if is_disabled() or not all(x.flags.aligned for x in strided):
            return self.on_host(function, args, kwargs)
        copies = {id(x): self.compact(x) for x in strided}
        for x in strided:
            copies[id(x)].flags.writeable = x is written and x.flags.writeable
        passing = self._passing(lambda x: copies.get(id(x), x))
        # A write to a copy that was not foreseen is refused before anything runs.
        with contextlib.suppress(mirrors.ElementsNeeded, *[ValueError] * bool(strided)):
            result = passing.call(self.compiled(function), args, kwargs)
            if written is not None and id(written) in copies:
                self.compiled(_scatter)(*_places(written), copies[id(written)])
                return passing.results(result)
            owners = {id(owner_of(copy)) for copy in copies.values()}
            arrays = (x for x in operands.leaves(result) if isinstance(x, np.ndarray))
            if not any(id(owner_of(array)) in owners for array in arrays):
                return passing.results(result)
        return self.on_host(self.compiled(function), args, kwargs)

    def jitted(self, function: CompiledFunction, args: Any, kwargs: Named) -> Any:
        if backend_for(function._request.options.device) is not self.backend:
            return self.on_host(function, args, kwargs)
        passing = Passing(self._plain_mirror, self.tensor)
        try:
            return passing.results(passing.call(function, args, kwargs))
        except mirrors.ReplayNeeded:
            pass  # the replay warns if it does not fail too
        except _Strided:
            _warn(
                f"an argument of {function.__qualname__} is a view that is not C-ordered, so the "
                "arguments go through host memory. Pass its `.copy()`."
            )
        except mirrors.ElementsNeeded:
            _warn(
                f"{function.__qualname__} puts values in objects or runs in Python, so its tensors "
                "go through host memory. Return values, or store them in its arguments, in tuples, "
                "lists and dicts."
            )
        return self.on_host(function, args, kwargs)

    def model(self, model: "Model", inputs: Named) -> Any:
        dispatcher = model._dispatcher
        is_here = backend_for(dispatcher.request.options.device) is self.backend
        if not is_here or model._encoded or any(spec.containers for spec in model.inputs):
            return self.wrapped(model(operands.mapped(dict(inputs), operands.contents)))
        has_pins = any(variant.pins for variant in dispatcher.compiled.variants)
        # NumPy is to read a list's items, which it must never do with mirrors.
        values = (
            operands.mapped(x, operands.contents) if isinstance(x, operands.CONTAINERS) else x
            for x in inputs.values()
        )
        arguments = self._passing(self.compact).call(lambda *arrays: arrays, values, {})
        given = dict(zip(inputs, arguments, strict=True))
        results = None
        if len(given) == len(model._input_names) and not has_pins:  # the plans check all the rest
            results = dispatcher.try_variants([given.get(name, ...) for name in model._input_names])
        if results is None:
            arrays = prepare_inputs(given, model.inputs)
            if has_pins or (results := dispatcher.try_variants(arrays)) is None:
                mirrors.fill(self.device, arrays)  # their values may choose or shape a variant
                results = dispatcher.run(arrays)
        return dict(zip(model._output_names, self.wrapped(results), strict=True))

    def on_host(self, function: Callable[..., Any], args: Any, kwargs: Named) -> Any:
        """What the function writes is written back, and its views are views on the device."""
        copies = Copies(self.device, self._mirrors((args, kwargs)))
        passing = self._passing(copies.of, copies.original)
        with copies.written_back():
            return passing.results(passing.call(function, args, kwargs))

    def compact(self, mirror: Array) -> Array:
        """The mirror if it is C-ordered, or else a copy on the device that is."""
        if _is_plain(mirror):
            return mirror
        if is_disabled() or not mirror.flags.aligned:
            return mirrors.uploaded(self.device, mirrors.downloaded(self.device, mirror))
        copy: Array = self.compiled(_gather)(*_places(mirror))
        return copy if self.device.holds(copy) else mirrors.uploaded(self.device, copy)

    def _mirror(self, tensor: Any) -> Any:
        if (remote := tensor._remote) is not self:
            raise InputError(
                f"the tensors are on both {self.backend.name!r} and {remote.backend.name!r}. "
                "Move them to one device with `.to`."
            )
        return tensor._mirror

    def _plain_mirror(self, tensor: Any) -> Any:
        if _is_plain(mirror := self._mirror(tensor)):
            return mirror
        raise _Strided

    def _mirrors(self, values: Any) -> list[Array]:
        tensors = (x for x in operands.leaves(values) if isinstance(x, Eager))
        found = (self._mirror(x) for x in tensors if hasattr(x, "_remote"))
        return [mirror for mirror in found if isinstance(mirror, np.ndarray)]

    def _passing(
        self, see: Callable[[Array], Array], restore: Callable[[Any], Any] = _itself
    ) -> Passing:
        """`see` is asked once for each mirror."""
        seen: dict[int, Any] = {}

        def array_of(tensor: Any) -> Any:
            if id(mirror := self._mirror(tensor)) not in seen:
                seen[id(mirror)] = see(mirror) if isinstance(mirror, np.ndarray) else mirror
            return seen[id(mirror)]

        return Passing(array_of, lambda data: self.tensor(restore(data)))


class _Strided(Exception):
    """Compiled code cannot take this mirror as it is."""


def _warn(message: str) -> None:
    warnings.warn(message, FallbackWarning, stacklevel=4)


def _is_plain(mirror: Array) -> bool:
    flags = mirror.flags
    return flags.c_contiguous and flags.aligned


def _places(mirror: Array) -> tuple[Any, ...]:
    return *mirrors.flattened(mirror), mirror.shape


def _positions(offset: int, strides: tuple[int, ...], shape: tuple[int, ...]) -> Any:
    positions = np.full((), offset)
    for stride, length in zip(strides, shape):  # noqa: B905 (this is compiled)
        positions = positions[..., None] + np.arange(length) * stride
    return positions


def _gather(flat: Array, offset: int, strides: tuple[int, ...], shape: tuple[int, ...]) -> Any:
    return flat[_positions(offset, strides, shape)]


def _scatter(
    flat: Array, offset: int, strides: tuple[int, ...], shape: tuple[int, ...], values: Array
) -> None:
    flat[_positions(offset, strides, shape)] = values
