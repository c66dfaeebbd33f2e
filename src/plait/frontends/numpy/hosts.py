"""Traces host calls: library calls that have no translation, and run in Python in program order.

A result's type comes from a rule, or from what such a call has really returned. Until one has, the
path ends at the call, which then learns the type for the next trace (`api/jit/rehearsing.py`).
"""

import operator
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from plait.errors import CompileError
from plait.frontends.calls.memory_order import Order, inverse
from plait.frontends.numpy import conversion, generators, libraries
from plait.frontends.numpy.arrays import Array, arrays_in
from plait.frontends.numpy.host_runs import Form, Hole, Runner, rebuilt
from plait.frontends.numpy.libraries import Behaviour
from plait.frontends.numpy.merging import snapshot
from plait.frontends.numpy.outcomes import ARGUMENT, ObservedResult, Outline, described, leaves_of
from plait.frontends.numpy.result_orders import of_map
from plait.frontends.numpy.storages import AccessKind, alias_info
from plait.frontends.numpy.tensors import NumpyType, TracedTensor, plane_type
from plait.frontends.traced.trace import RUNS_ONCE, Trace
from plait.frontends.traced.values import Abstract, Dynamic, DynamicList, Scalar, python_type
from plait.ir.compound import ANY, INTEGER
from plait.ir.graph import Origin
from plait.ir.sizes import Expr
from plait.ir.types import Shape, TensorType
from plait.ops.composites.broadcasting import broadcast_shapes
from plait.ops.composites.tracer import Tracer
from plait.ops.effects import PythonCall
from plait.runtime.plan import FailureKind

_CONSTANTS = (type(None), type(...), bool, int, float, complex, str, bytes, range)
_MAX_FORMS = 3
_OUTSIDE = "Make the call outside the compiled function."


def name_of(function: Any) -> str:
    if type(function) is libraries.Vouched:
        return name_of(function.function)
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
    name, ledger = name_of(function), alias_info(trace)
    behaviour = _behaviour(trace, function, args, kwargs, reason)
    if isinstance(out := libraries.filled_by(function, args, kwargs), Array):
        ledger.orders.require_contiguous(out, may_be_fortran=True)
    values: list[Abstract] = []
    hole = partial(_hole, trace, values, behaviour is Behaviour.OUTPUT)
    template = rebuilt((tuple(args), dict(kwargs)), hole)
    if libraries.makes_generator(function) and any(
        python_type(x) in generators.GENERATORS for x in values
    ):
        raise CompileError(f"`{name}` would share a generator's state. Use that generator itself.")
    holes = [x for x in _flat(template) if type(x) is Hole]
    inputs = [_tensor(trace, x).transpose(at.order) for x, at in zip(values, holes, strict=True)]
    owner = getattr(function, "__self__", None)
    callee: Any = (type(owner), name) if generators.has_state(owner) else function
    is_output = behaviour is Behaviour.OUTPUT  # whose arguments' reprs may run the user's code
    signature: Hashable = None if is_output else (callee, repr(rebuilt(template, _type_of)))
    runner = Runner(
        f"{trace.origin}: {name}",
        function,
        behaviour,
        template,
        holes,
        signature,
        repr(template) if signature else "",
        ledger.outcomes.setdefault(signature, []),
        follows_effects=behaviour is not Behaviour.PURE or _may_follow_effects(trace),
    )
    ledger.fallbacks.append(runner.origin)
    ledger.has_effects |= behaviour is not Behaviour.PURE
    known = _by_rule(trace, runner, args, kwargs) or _by_outcomes(runner, values)
    if not known:
        _learn(trace, runner, inputs)
    forms, written = [form for form, _ in known], _written(runner)
    runner = replace(
        runner, forms=forms, written=written, is_guess=runner.is_guess or bool(forms[1:])
    )
    return _call(trace, runner, [shapes for _, shapes in known], values, inputs)


def _behaviour(
    trace: Trace, function: Any, args: Sequence[Abstract], kwargs: Mapping[str, Abstract], why: str
) -> Behaviour:
    name, behaviour = name_of(function), libraries.behaviour_of(function)
    if any(function is refused for refused in libraries.ABOUT_MEMORY):
        raise CompileError(
            f"`{name}` cannot be compiled: compiled code chooses its own layouts. Use slices, "
            "`reshape` or `sliding_window_view`, or make the call outside the compiled function."
        )
    overwrites = any(key.startswith("overwrite") and x is not False for key, x in kwargs.items())
    speaks = behaviour is Behaviour.PURE and not {"disp", "verbose"}.isdisjoint(kwargs)
    if not behaviour or overwrites or speaks:
        raise CompileError(
            f"compiled code does not know what this call of `{name}` returns or changes. {_OUTSIDE}"
        )
    if name.endswith("shuffle") and list in map(python_type, (*args, *kwargs.values())):
        raise CompileError(f"`{name}` would change only a copy of the list. Use an array.")
    if trace.strict:
        raise CompileError(
            f"`{name}` has no native translation{why and ' for ' + why}, and strict=True "
            f"refuses to call it in Python. {_OUTSIDE}"
        )
    return behaviour


def _hole(trace: Trace, values: list[Abstract], takes_objects: bool, value: Abstract) -> Any:
    if isinstance(value, Dynamic | Expr | DynamicList):
        if isinstance(value, DynamicList) and isinstance(value.item, Array):
            raise CompileError(f"a list of arrays of run-time length cannot be passed. {_OUTSIDE}")
        values.append(value)
        like = value if isinstance(value, Array) else conversion.tensor(trace, value)
        order = like.order if isinstance(like, Array) else tuple(range(like.ndim))
        return Hole(len(values) - 1, python_type(value), like.dtype, order)
    is_numpys = isinstance(value, np.generic | np.ndarray | np.dtype)
    is_type = isinstance(value, type) and (value in _CONSTANTS or issubclass(value, np.generic))
    is_ufunc = isinstance(value, np.ufunc) and libraries.behaviour_of(value)
    if type(value) in _CONSTANTS or is_numpys or is_type or is_ufunc:
        return value
    if takes_objects and not type(value).__module__.startswith("plait.frontends"):
        return value
    raise CompileError(
        "a call that runs in Python can take arrays, numbers and constants, but no function or "
        f"other object. {_OUTSIDE}"
    )


def _flat(template: Any) -> list[Any]:
    found: list[Any] = []
    rebuilt(template, found.append)
    return found


def _tensor(trace: Trace, value: Abstract) -> TracedTensor:
    return value.read() if isinstance(value, Array) else conversion.tensor(trace, value)


def _type_of(part: Any) -> Any:
    """All of an argument that may decide the type of a result."""
    return type(part) if isinstance(part, float | complex | np.inexact) else part


def _may_follow_effects(trace: Trace) -> bool:
    ledger = alias_info(trace)
    written = (x for _, x, access in ledger.accesses.values() if access is AccessKind.WRITE)
    may_repeat = RUNS_ONCE not in trace.region.memo  # so a later effect may come first
    return may_repeat or ledger.has_effects or any(x.given or x.is_shared for x in written)


def _written(runner: Runner) -> frozenset[int]:
    """The run-time arguments that the call may change."""
    if runner.behaviour is Behaviour.OUTPUT:
        return frozenset()
    targets = _flat(libraries.written_by(runner.function, *runner.template))
    return frozenset(
        {x.number for x in targets if type(x) is Hole and x.type is np.ndarray}
        | {x.number for x in runner.holes if x.type in generators.GENERATORS}
        | {n for outcome in runner.outcomes for n in outcome.written}
    )


def _by_rule(
    trace: Trace, runner: Runner, args: Sequence[Abstract], kwargs: Mapping[str, Abstract]
) -> list[tuple[Form, list[Shape]]]:
    """The form of the result, and its leaves' shapes."""
    function = runner.function
    if runner.behaviour is Behaviour.OUTPUT:
        return [(Form((type(None),), (), (), ()), [])]
    if libraries.is_clock(function):
        return [(Form((float, np.dtype(float), 0), [()], [()], ()), [()])]
    if not isinstance(function, np.ufunc) or function.signature or kwargs or runner.outcomes:
        return []
    operands = [conversion.operand(trace, x) for x in args]
    try:
        kinds = (*map(conversion.promotable, operands), *[None] * function.nout)
        dtypes = function.resolve_dtypes(kinds)[function.nin :]
    except (TypeError, ValueError):
        return []
    shape = broadcast_shapes(trace.assumptions, *(getattr(x, "shape", ()) for x in operands))
    leaves = tuple((np.ndarray if shape else x.type, x, len(shape)) for x in dtypes)
    outline = leaves[0] if len(leaves) == 1 else (tuple, leaves)
    orders = [of_map(len(shape), *args)] * len(leaves)
    return [(Form(outline, [(-1,) * len(shape)] * len(leaves), orders, ()), [shape] * len(leaves))]


def _by_outcomes(runner: Runner, values: Sequence[Abstract]) -> list[tuple[Form, list[Shape]]]:
    """Lengths are taken as fixed only if the arguments' are, and no number could decide them."""
    function, named = runner.function, runner.template[1]
    shapes = tuple(x.shape for x in values if isinstance(x, Array) and x.kind is np.ndarray)
    has_counts = any(
        x.type is not np.ndarray or not x.order or (x.dtype.kind in "iu" and not x.order[1:])
        for x in runner.holes
        if x.type not in generators.GENERATORS
    )
    is_steady = libraries.has_steady_lengths(function, named) and not has_counts
    detail: Hashable = (shapes, runner.constants) if is_steady else None
    groups: dict[Outline, list[ObservedResult]] = {}
    for outcome in runner.outcomes:
        groups.setdefault(outcome.outline, []).append(outcome)
    if len(groups) > _MAX_FORMS:
        raise CompileError(f"what `{name_of(function)}` returns keeps changing. {_OUTSIDE}")
    runner.is_guess = (
        not libraries.has_steady_type(function, shapes)
        or any(x.dtype.kind == "b" and x.type is not np.ndarray for x in runner.holes)
        or any(outline[0] is list for outline in groups)
    )
    return [_form(outcomes, detail) for outcomes in groups.values()]


def _form(outcomes: Sequence[ObservedResult], detail: Hashable) -> tuple[Form, list[Shape]]:
    last, leaves = outcomes[-1], leaves_of(outcomes[-1].outline)
    seen = {outcome.shapes for outcome in outcomes if outcome.detail == detail}
    fixed = seen.pop() if len(seen) == 1 else None
    shapes = [
        shape if kind in generators.GENERATORS else fixed[n] if fixed else (-1,) * ndim
        for n, ((kind, _, ndim), shape) in enumerate(zip(leaves, last.shapes, strict=True))
    ]
    sizes: list[Shape] = [tuple(ANY if n < 0 else n for n in shape) for shape in shapes]
    return Form(last.outline, shapes, last.orders, ()), sizes


def _learn(trace: Trace, runner: Runner, inputs: Sequence[TracedTensor]) -> NoReturn:
    runner.is_guess = True
    _emit(trace, runner, inputs, ())
    trace.refuse(FailureKind.VALUE, "the type of this call's result is not known")


def _emit(
    trace: Trace, runner: Runner, inputs: Sequence[TracedTensor], types: Sequence[TensorType]
) -> list[Tracer]:
    ledger, origin = alias_info(trace), trace.origin
    trace.origin = Origin(runner.origin)
    op = PythonCall(f"{len(ledger.fallbacks)} {trace.origin}", runner.__call__, tuple(types))
    ledger.runners[op.name] = runner
    try:
        return trace.effect(op, *(x.interleaved() for x in inputs))
    finally:
        trace.origin = origin


def _call(
    trace: Trace,
    runner: Runner,
    shapes: Sequence[Sequence[Shape]],
    values: Sequence[Abstract],
    inputs: Sequence[TracedTensor],
) -> Abstract:
    name, forms, changed = name_of(runner.function), list(runner.forms), sorted(runner.written)
    parts: list[tuple[NumpyType, Shape, Order]] = []
    for n, (form, its_shapes) in enumerate(zip(forms, shapes, strict=True)):
        dtypes = (dtype for _, dtype, _ in leaves_of(form.outline))
        leaves = list(zip(dtypes, its_shapes, form.orders, strict=True))
        parts += leaves
        if len(forms) > 1:
            forms[n] = form._replace(blanks=[_blank(_stored(*leaf)) for leaf in leaves])
    runner.forms = forms
    parts += ((values[n].dtype, values[n].shape, values[n].order) for n in changed)
    types = [*(_stored(*part) for part in parts), *[INTEGER] * (len(forms) > 1)]
    outputs = _emit(trace, runner, inputs, types)
    tensors = (
        (TracedTensor.from_interleaved(x, dtype).transpose(inverse(order)), order)
        for x, (dtype, _, order) in zip(outputs, parts, strict=False)
    )
    gives_views = any(outcome.gives_views for outcome in runner.outcomes)
    sources = [x for x in values if isinstance(x, Array) and gives_views]
    results = [_typed(form.outline, tensors, values, sources, name) for form in forms]
    for number, (contents, _) in zip(changed, tensors, strict=True):
        values[number].write(contents)
    is_random = runner.behaviour is Behaviour.DRAW or "random" in name
    new = [x for x in arrays_in(results) if not any(x is value for value in values)]
    alias_info(trace).orders.note_results(new, arrays_in(values) if is_random else None)
    if len(results) == 1:
        return results[0]
    return trace.call(operator.getitem, [tuple(results), Scalar(np.int64, outputs[-1])])


def _stored(dtype: NumpyType, shape: Shape, order: Order) -> TensorType:
    if not dtype.isnative:
        raise CompileError(f"a call in Python returns the dtype {dtype}. {_OUTSIDE}")
    stored = tuple(shape[axis] for axis in order)
    return TensorType(plane_type(dtype), (*stored, 2) if dtype.kind == "c" else stored)


def _blank(type: TensorType) -> Any:
    return np.zeros([n if isinstance(n, int) else 0 for n in type.shape], type.dtype.numpy)


def _typed(
    outline: Outline,
    tensors: Iterator[tuple[TracedTensor, Order]],
    values: Sequence[Abstract],
    sources: Sequence[Array],
    name: str,
) -> Abstract:
    kind, *rest = outline
    if kind is ARGUMENT:
        return values[rest[0]]
    if len(rest) == 1:
        items = [_typed(item, tensors, values, sources, name) for item in rest[0]]
        return items if kind is list else tuple.__new__(kind, items)
    if not rest:
        if kind is type(None):
            return None
        what = "an int beyond 64 bits" if kind is int else f"a {described(outline)}"
        raise CompileError(f"`{name}` returns {what}, which compiled code cannot hold. {_OUTSIDE}")
    tensor, order = next(tensors)
    if kind in generators.GENERATORS:
        return replace(Array.holding(tensor), kind=kind)
    if kind is not np.ndarray:
        return conversion.scalar(tensor, kind)
    order = order if tensor.trace.budget else ()
    return snapshot(sources, tensor, order) if sources else Array.holding(tensor, order)
