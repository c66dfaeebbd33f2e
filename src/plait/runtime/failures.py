"""Turns the native core's failure records into Python exceptions."""

import io
import math
import struct
import types
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from plait import errors
from plait.runtime import flow
from plait.runtime._core import take_spilled
from plait.runtime.plan import Check, Failure, FailureKind, Formula, Launch, SizeCode

Site: TypeAlias = Launch | Check | flow.FlowActor | None
"""The part of a plan that a failure is reported against."""

NO_CONTENT = "the optional holds nothing"
NOTHING_TO_JOIN = "cannot join an empty list"
UNEQUAL_ITEMS = "cannot join the list: item {} differs from the first on axis {}"
NO_SUCH_CHOICE = "index {} is out of range for {} choices"

SITE = "\0site "
"""In a template, it starts a number that tells the failure from all others, and is not shown."""

_RECORD = "_record"
_CARRIED = "_carried"
_TYPES: dict[FailureKind, type[errors.RunError]] = {
    FailureKind.INDEX: errors.RunIndexError,
    FailureKind.VALUE: errors.RunValueError,
    FailureKind.OVERFLOW: errors.RunOverflowError,
    FailureKind.ZERO_DIVISION: errors.RunZeroDivisionError,
}
_RAISED: dict[str, type[errors.RunError]] = {}
"""The classes that traced programs raise, by the names that their plans use."""

# In the order of `Failure::Kind` in native/core/outcome.h, whose first kind a plan describes.
_MESSAGES: tuple[tuple[type[errors.RunError], str], ...] = (
    (errors.RunError, "a kernel returned the unknown status {status}"),
    (errors.RunOverflowError, "a size overflows 64 bits with these shapes"),
    (errors.RunValueError, "a size comes to {} with these shapes, and cannot be negative"),
    (errors.RunError, "invalid plan: it puts {} bytes where there is room for {}"),
    (errors.RunMemoryError, "could not allocate {:,} bytes"),
    (
        errors.RunMemoryError,
        "could not allocate {:,} bytes on the device. Under a `memory_limit`, tensors that do not "
        "fit wait on the host.",
    ),
    (
        errors.RunMemoryError,
        "the call needs at least {:,} bytes at once, and its `memory_limit` is {:,}",
    ),
    (errors.RunError, "the call was cancelled"),
    (errors.RunTimeoutError, "the call took longer than its `timeout` of {:g} s"),
    (
        errors.RunRecursionError,
        "calls are nested more than {:,} deep. If the recursion does end, raise `max_depth`.",
    ),
    (errors.RunIndexError, "position {} is out of range for a list of length {}"),
    (errors.RunValueError, NO_CONTENT),
    (errors.RunValueError, NOTHING_TO_JOIN),
    (errors.RunValueError, UNEQUAL_ITEMS),
    (errors.RunValueError, "cannot collect output {}: its shape differs from the first step's"),
    (errors.RunValueError, "the shapes of the inputs do not agree"),
    (errors.RunValueError, "the Python function must return a tuple or a list of results"),
    (errors.RunValueError, "the Python function gave {} result(s), but {} were expected"),
    (errors.RunValueError, "result {} of the Python function is not {expected}"),
    (errors.RunError, "invalid plan: an actor got a value that it cannot use"),
)


class _Word(int):
    """A number of an error record. A format that starts with "~" reads it as a float's bits."""

    def __format__(self, format: str) -> str:
        number = struct.unpack("d", struct.pack("q", self))[0] if format[:1] == "~" else int(self)
        return number.__format__(format.removeprefix("~"))


def raising(type: type[BaseException], template: str) -> tuple[FailureKind, str]:
    """The kind and the template of a failure whose error is a `type` as well as a `RunError`."""
    for kind, known in _TYPES.items():
        if type in known.__bases__:
            return kind, template
    name = f"{type.__module__}.{type.__qualname__}".replace(":", "")
    while name in _RAISED and type not in _RAISED[name].__bases__:
        name += "'"
    if name not in _RAISED:
        bases = (type,) if issubclass(type, errors.RunError) else (errors.RunError, type)
        # The program does not run the class's own constructor, so nothing may rely on that.
        members: dict[str, object] = {
            "__module__": type.__module__,
            "__str__": BaseException.__str__,
        }
        members["__reduce__"] = lambda error: (_raised_again, (type, *error.args))
        _RAISED[name] = types.new_class(type.__name__, bases, {}, lambda d: d.update(members))
    return FailureKind.RAISED, f"{name}:{template}"


def _raised_again(type: type[BaseException], *args: object) -> errors.RunError:
    """Unpickles an error, whose own class has no name in any module."""
    error = described(Failure(FailureKind.RAISED, "", raising(type, "")[1]))
    error.args = args
    return error


def described(failure: Failure, first: int = 0, second: int = 0) -> errors.RunError:
    """The `RunError` for a failure and its two numbers, with the origin in its message."""
    type, template = _parts(failure.kind, failure.template)
    error = type.__new__(type)
    error.args = (f"{failure.origin}: {template.format(_Word(first), _Word(second))}",)
    error.__dict__[_RECORD] = failure, first, second
    return error


def unlocated(failure: Failure, first: int = 0, second: int = 0) -> BaseException:
    """The error as Python would raise it: with no origin, and not as a `RunError`."""
    type, template = plain_parts(failure.kind, failure.template)
    return type(template.format(_Word(first), _Word(second)))


def plain_parts(kind: FailureKind, template: str) -> tuple[type[BaseException], str]:
    """The inverse of `raising`."""
    type, template = _parts(kind, template)
    return type.__bases__[-1], template


def _parts(kind: FailureKind, template: str) -> tuple[type[errors.RunError], str]:
    text, mark, number = template.rpartition(SITE)
    template = text if mark and number.isdigit() else template
    if kind is not FailureKind.RAISED:
        return _TYPES[kind], template
    name, template = template.split(":", 1)
    return _RAISED[name], template


class Carried(NamedTuple):
    """The type of a value that an error carries: an array, within `depth` levels of lists."""

    dtype: np.dtype[Any]
    rank: int
    depth: int


def raise_with(failure: Failure, *values: Any) -> NoReturn:
    """What the host actor of a `RaiseWith` calls."""
    error = described(failure)
    error.__dict__[_CARRIED] = values
    raise error


def carried_by(error: BaseException, types: Sequence[Carried]) -> Sequence[Any]:
    """The inputs of the `RaiseWith` that failed. They can be had only once."""
    if _CARRIED in vars(error):
        return list(vars(error).pop(_CARRIED))
    return _unspilled(io.BytesIO(take_spilled(vars(error)[_RECORD][1])), types)


def _unspilled(stream: io.BytesIO, types: Sequence[Carried]) -> list[Any]:
    """Decodes the values that a super-kernel spilled. See `kernels/regions/spilling.py`."""

    def content(type: Carried, header: bytes) -> Any:
        shape = np.frombuffer(header, np.int64).tolist()
        if type.depth:
            item = [type._replace(depth=type.depth - 1)]
            return [_unspilled(stream, item)[0] for _ in range(shape[0])]
        if not type.rank:
            return np.frombuffer(header, type.dtype, 1).reshape(())
        data = stream.read(math.prod(shape) * type.dtype.itemsize)
        return np.frombuffer(data, type.dtype).reshape(shape).copy()

    headers = [stream.read(8 * (1 if type.depth else max(type.rank, 1))) for type in types]
    return list(map(content, types, headers))


def record_of(error: BaseException) -> tuple[Failure, int, int] | None:
    """The failure that an error was made for, and its two numbers."""
    return vars(error).get(_RECORD)


def is_from_the_program(error: BaseException) -> bool:
    """As opposed to a limit that was reached, a cancellation, or an error of Python code."""
    limits = (errors.RunTimeoutError, errors.RunMemoryError, errors.RunRecursionError)
    return isinstance(error, errors.RunError) and type(error) not in (errors.RunError, *limits)


def error_for(kind: int, site: Site, status: int, first: float, second: int) -> errors.RunError:
    """The exception for a failure that the native core reports.

    An origin is the user's text, so it is never part of a format string.
    """
    if kind == 0 and 0 < status <= len(failures := _failures_of(site)):
        return described(failures[status - 1], int(first), second)
    error, template = _MESSAGES[kind]
    expected = ""
    if isinstance(site, flow.HostActor) and "{expected}" in template:
        expected = _describe(site.results[int(first)], site)
    if isinstance(site, flow.SwitchActor) and error is errors.RunIndexError:
        template = NO_SUCH_CHOICE
    detail = template.format(first, second, status=status, expected=expected)
    origin = getattr(site, "origin", "")
    return error(f"{origin}: {detail}" if origin else detail)


def _failures_of(site: Site) -> tuple[Failure, ...]:
    if isinstance(site, Check | flow.RaiseActor):
        return (site.failure,)
    return site.failures if isinstance(site, Launch | flow.SuperKernelActor) else ()


def _describe(form: flow.Form, actor: flow.HostActor) -> str:
    match form:
        case flow.TensorForm(dtype, shape):
            if shape is None:
                return f"an array of {dtype}"
            sizes = ("?" if size is None else _describe_size(size, actor) for size in shape)
            return f"an array of {dtype}[{', '.join(sizes)}]"
        case flow.ListForm(item):
            return f"a list, each item {_describe(item, actor)}"
        case flow.OptionalForm(content):
            return f"None or {_describe(content, actor)}"
    return f"a tuple of ({', '.join(_describe(item, actor) for item in form.items)})"


def _describe_size(size: Formula, actor: flow.HostActor) -> str:
    code, a, b = actor.sizes[size]
    if code is SizeCode.INPUT:
        return f"argument {a}'s axis {b}"
    return str(a) if code is SizeCode.CONSTANT else "a size that its arguments decide"
