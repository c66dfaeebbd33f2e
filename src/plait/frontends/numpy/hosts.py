"""Calls that have no translation. They run in Python as the program runs, in its order."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from plait.errors import CompileError, RunError
from plait.frontends.numpy import conversion, generators, libraries, probing
from plait.frontends.numpy.arrays import Array, arrays_in
from plait.frontends.numpy.libraries import Behaviour
from plait.frontends.numpy.merging import snapshot
from plait.frontends.numpy.probing import Argument, Finding, leaves
from plait.frontends.numpy.storages import ledger_of
from plait.frontends.numpy.tensors import NumpyType, Tensor, plane_type
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, Dynamic, Rolled, python_type
from plait.ir.graph import Origin
from plait.ir.sizes import Expr
from plait.ir.types import Shape, TensorType
from plait.ops.effects import HostCall

_CONSTANTS = (type(None), type(...), bool, int, float, complex, str, bytes, range)


class Mismatch(RunError):
    """A call in Python did not do what the code around it was compiled for."""


@dataclass(frozen=True)
class _Hole:
    """Stands, in the arguments, for a value that comes at run time."""

    number: int


def name_of(function: Any) -> str:
    if isinstance(function, np.ufunc):  # it does not know its package
        return function.__name__
    parts = [part for part in libraries.package_of(function).split(".") if not part.startswith("_")]
    name = getattr(function, "__qualname__", None) or getattr(
        function, "__name__", type(function).__name__
    )
    return name if parts == ["builtins"] else ".".join([*parts, name])


def call_host(
    trace: Trace,
    function: Any,
    args: Sequence[Abstract],
    kwargs: Mapping[str, Abstract],
    reason: str = "",
) -> Abstract:
    name = name_of(function)
    if any(function is refused for refused in libraries.ABOUT_MEMORY):
        raise CompileError(
            f"`{name}` cannot be compiled: compiled code chooses its own layouts. Use slices, "
            "`reshape` or `sliding_window_view`, or make the call outside the compiled function."
        )
    behaviour = libraries.behaviour_of(function)
    overwrites = any(key.startswith("overwrite") and x is not False for key, x in kwargs.items())
    if not behaviour or overwrites or (trace.budget and libraries.has_varying_dtype(function)):
        raise CompileError(
            f"compiled code does not know what this call of `{name}` returns or changes. "
            "Make the call outside the compiled function."
        )
    if trace.strict:
        raise CompileError(
            f"`{name}` has no native translation{reason and ' for ' + reason}, and strict=True "
            "refuses to call it in Python. Make the call outside the compiled function."
        )
    values: list[Abstract] = []
    hole = partial(_hole, values, behaviour is Behaviour.OUTPUT)
    template = _rebuilt((tuple(args), dict(kwargs)), hole)
    if libraries.makes_generator(function) and any(
        python_type(x) in generators.GENERATORS for x in values
    ):
        raise CompileError(f"`{name}` would share a generator's state. Use that generator itself.")
    ledger_of(trace).has_effects |= behaviour is not Behaviour.PURE
    inputs = [x.read() if isinstance(x, Array) else conversion.tensor(trace, x) for x in values]
    arguments = [
        Argument(python_type(value), x.dtype, x.shape, value if isinstance(value, Expr) else None)
        for value, x in zip(values, inputs, strict=True)
    ]
    trial = partial(_invoke, name, *_rebuilt((function, template), generators.stand_in))
    finding = Finding(None, [])
    if behaviour is not Behaviour.OUTPUT:
        finding = probing.probe(function, trial, arguments, [*args, *kwargs.values()])
    changed = list(compress(values, finding.changes(arguments)))
    samples = [*leaves(finding.result), *(np.empty(0, x.dtype) for x in changed)]
    dtypes = [np.asarray(sample).dtype for sample in samples]
    types = tuple(map(_stored, dtypes, [*finding.shapes, *(x.shape for x in changed)]))

    origin, fallbacks = trace.origin, ledger_of(trace).fallbacks
    trace.origin = Origin(f"{origin}: {name}")
    fallbacks.append(trace.origin.text)
    run = _Runner(trace.origin.text, partial(_invoke, name, function, template), arguments, finding)
    op = HostCall(f"{len(fallbacks)} {trace.origin}", run.__call__, types)
    outputs = trace.effect(op, *(x.interleaved() for x in inputs))
    trace.origin = origin

    results = list(map(Tensor.from_interleaved, outputs, dtypes))
    for array, contents in zip(changed[::-1], results[::-1], strict=False):
        array.write(contents)
    sources = [x for x in values if isinstance(x, Array) and finding.gives_views]
    result = _typed(finding.result, iter(results), sources, name)
    is_random = behaviour is Behaviour.DRAW or "random" in libraries.package_of(function)
    ledger_of(trace).orders.note_results(
        arrays_in(result), arrays_in(values) if is_random else None
    )
    return result


def _invoke(name: str, function: Any, template: Any, given: Sequence[Any]) -> Any:
    positional, named = _rebuilt(template, lambda x: given[x.number] if isinstance(x, _Hole) else x)
    lists = [(x, list(map(id, x))) for x in (*positional, *named.values()) if type(x) is list]
    result = function(*positional, **named)
    if any(list(map(id, x)) != before for x, before in lists):
        raise Mismatch(f"`{name}` changed a list, of which it has only a copy. Use an array.")
    return result


def _hole(values: list[Abstract], takes_objects: bool, value: Abstract) -> Any:
    if isinstance(value, Dynamic | Expr | Rolled):
        values.append(value)
        return _Hole(len(values) - 1)
    is_numpys = isinstance(value, np.generic | np.ndarray | np.dtype)
    is_type = isinstance(value, type) and (value in _CONSTANTS or issubclass(value, np.generic))
    is_ufunc = isinstance(value, np.ufunc) and libraries.behaviour_of(value)
    if type(value) in _CONSTANTS or is_numpys or is_type or is_ufunc:
        return value
    if takes_objects and not type(value).__module__.startswith("plait.frontends"):
        return value
    raise CompileError(
        "a call that runs in Python can take arrays, numbers and constants, but no function or "
        "other object. Make the call outside the compiled function."
    )


def _rebuilt(value: Any, change: Callable[[Any], Any]) -> Any:
    """The same containers, with each other thing in them changed."""
    if isinstance(value, dict):
        return {key: _rebuilt(item, change) for key, item in value.items()}
    if isinstance(value, slice):
        return slice(*_rebuilt((value.start, value.stop, value.step), change))
    if isinstance(value, tuple | list):
        items = [_rebuilt(item, change) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return change(value)


def _stored(dtype: NumpyType, shape: Shape) -> TensorType:
    return TensorType(plane_type(dtype), (*shape, 2) if dtype.kind == "c" else shape)


def _typed(result: Any, tensors: Iterator[Tensor], sources: Sequence[Array], name: str) -> Abstract:
    def typed(leaf: Any) -> Abstract:
        if leaf is None:
            return None
        if isinstance(leaf, generators.GENERATORS):
            return replace(Array.holding(next(tensors)), kind=type(leaf))
        is_subclass = isinstance(leaf, np.ndarray) and type(leaf) is not np.ndarray
        if is_subclass or isinstance(leaf, dict) or not leaves(leaf):
            raise CompileError(
                f"`{name}` returns a {type(leaf).__name__}, which compiled code cannot hold. "
                "Make the call outside the compiled function."
            )
        if not isinstance(leaf, np.ndarray):
            return conversion.scalar(next(tensors), type(leaf))
        return snapshot(sources, next(tensors)) if sources else Array.holding(next(tensors))

    return typed(result) if isinstance(result, dict) else _rebuilt(result, typed)


@dataclass(frozen=True, eq=False)
class _Runner:
    """What the host actor calls. Its arrays are valid only during the call."""

    origin: str
    invoke: probing.Invoke
    arguments: Sequence[Argument]
    finding: Finding

    def __call__(self, *tensors: Any) -> list[Any]:
        changes = self.finding.changes(self.arguments)
        given = list(map(self._argument, self.arguments, tensors, changes))
        result, expected = self.invoke(given), self.finding.result
        if _outline(result) != _outline(expected):
            raise Mismatch(
                f"{self.origin}: it returned {_outline(result)}, but the code was compiled for "
                f"{_outline(expected)}. Make the call outside the compiled function."
            )
        changed = list(compress(given, changes))
        arrays = (np.asarray(x, order="C") for x in leaves([result, changed]))
        return [x[..., None].view(x.real.dtype) if x.dtype.kind == "c" else x for x in arrays]

    def _argument(self, argument: Argument, tensor: Any, is_changed: bool) -> Any:
        if argument.type in generators.GENERATORS:
            return generators.unpacked(tensor)
        array = np.array(tensor, order="C")
        array = array.view(argument.dtype)[..., 0] if argument.dtype.kind == "c" else array
        if argument.type is not np.ndarray:
            return array[()] if issubclass(argument.type, np.generic) else array.tolist()
        array.flags.writeable = is_changed  # so that no change is lost
        return array


def _outline(result: Any) -> Any:
    def described(leaf: Any) -> str:
        is_array = type(leaf) is np.ndarray
        return f"{leaf.dtype} with {leaf.ndim} axes" if is_array else type(leaf).__name__

    return _rebuilt(result, described)
