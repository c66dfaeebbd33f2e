"""What is compiled for `datetime64` and `timedelta64`. NumPy itself is asked for the units.

NaT is the least int64. It sorts last, as it does among the ticks once each is lowered by 1.
"""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from plait.frontends.numpy import conversion, indexing, tensors
from plait.frontends.numpy.arrays import Array
from plait.frontends.numpy.conversion import abstract, is_static, tensor
from plait.frontends.numpy.encoded import units
from plait.frontends.numpy.encoded.rules import Rules, ask, on_plain
from plait.frontends.numpy.encoded.time_ufuncs import LOOPS, from_float
from plait.frontends.numpy.encoded.values import Encoded, refusal
from plait.frontends.numpy.result_orders import laid_out, of_map
from plait.frontends.numpy.table import resolve, written
from plait.frontends.numpy.tensors import NumpyType, TracedTensor
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, DynamicList, Scalar, python_type
from plait.ir.sizes import Expr, product
from plait.runtime.plan import FailureKind

RULES = Rules()


def times(dtype: NumpyType, ticks: Abstract) -> Abstract:
    """A tuple or a list of ticks gives one of times."""
    if type(ticks) in (tuple, list):
        return type(ticks)(times(dtype, x) for x in ticks)
    if not dtype.isnative:
        raise refusal("another byte order")
    return Encoded(dtype, np.ndarray if isinstance(ticks, Array) else dtype.type, ticks)


def _time(value: Abstract) -> Encoded:
    if not (isinstance(value, Encoded) and value.is_time):
        raise refusal("this operation")
    return value


def _plain(value: Abstract) -> Abstract:
    return value.plain if isinstance(value, Encoded) else value


def _elements(trace: Trace, value: Abstract, dtype: NumpyType) -> TracedTensor:
    """The ticks of `np.asarray(value, dtype)`."""
    if is_static(value):
        return tensor(trace, ask(np.array, value, dtype).view(np.int64))
    if isinstance(value, DynamicList) and isinstance(value.item, Encoded):
        value = value.as_array(0, True)
    if isinstance(value, Encoded):
        ask(np.asarray, _time(value), dtype)
        return tensor(trace, value.plain).map(lambda x: units.converted(x, value.dtype, dtype))
    ask(np.array, value, dtype)
    if isinstance(value, tuple | list):
        return tensors.stack([_elements(trace, item, dtype) for item in value], 0)
    x = tensor(trace, value)
    if x.dtype.kind == "f" and isinstance(value, Array):
        return x.map(from_float)
    if x.dtype.kind not in "biu" or (x.dtype == np.uint64 and not isinstance(value, Array)):
        raise refusal(f"a cast from {x.dtype}")
    return x.astype(np.int64)


def _ticks(trace: Trace, value: Abstract, dtype: NumpyType) -> Abstract:
    """As `_elements`, but an array keeps its memory order, and is itself if it has this dtype."""
    if isinstance(value, Encoded) and value.dtype.str == dtype.str:
        return value.plain
    elements, like = _elements(trace, value, dtype), _plain(value)
    if not isinstance(like, Array):
        return abstract(elements)
    return laid_out(Array.holding(elements), lambda ndim: of_map(ndim, like), like)


def _in_one_unit(trace: Trace, values: Sequence[Abstract]) -> tuple[NumpyType, list[Abstract]]:
    if not all(isinstance(x, Encoded) or python_type(x) is int for x in values):
        raise refusal("a mixture with other dtypes")
    if (dtype := ask(np.result_type, *values)).kind not in "mM":
        raise refusal("a mixture with other dtypes")
    return dtype, [_ticks(trace, x, dtype) for x in values]


def get_item(trace: Trace, x: Encoded, key: Abstract) -> Abstract:
    if x.is_scalar:
        raise refusal("indexing a scalar")
    return times(x.dtype, indexing.get_item(trace, x.plain, key))


def set_item(trace: Trace, x: Encoded, key: Abstract, value: Abstract) -> None:
    if x.is_scalar:
        raise refusal("indexing a scalar")
    if not isinstance(_plain(value), Array | list | tuple | DynamicList):
        ask(operator.setitem, np.zeros(1, x.dtype), 0, value)
    elif isinstance(value, Array) and not value.ndim:
        raise refusal("storing an array with no axes")
    indexing.set_item(trace, x.plain, key, _ticks(trace, value, x.dtype))


def apply(trace: Trace, ufunc: np.ufunc, values: Sequence[Abstract], out: Abstract) -> Abstract:
    if len(values) != ufunc.nin or (out is not None and ufunc.nout > 1):
        raise refusal(f"these arguments of `{ufunc.__name__}`")
    dtypes = ask(ufunc.resolve_dtypes, (*map(_operand_type, values), *[None] * ufunc.nout))
    loop = "".join("t" if x.kind in "mM" else "n" for x in dtypes[: ufunc.nin])
    if (ufunc, loop) not in LOOPS:
        raise refusal(f"`{ufunc.__name__}`")
    ask(ufunc, *values)
    inputs = [
        _elements(trace, x, dtype)
        if isinstance(x, Encoded)
        else tensor(trace, x, np.int64 if dtype.kind in "mM" else dtype)
        for x, dtype in zip(values, dtypes, strict=False)
    ]
    found = LOOPS[ufunc, loop](*(x.real for x in tensors.broadcast_together(inputs)))
    like = list(map(_plain, values))
    plain = laid_out(abstract(found if ufunc.nout > 1 else (found,)), partial(_order, like), like)
    results = [
        times(dtype, x) if dtype.kind in "mM" else x
        for x, dtype in zip(plain, dtypes[ufunc.nin :], strict=True)
    ]
    if out is None:
        return results[0] if ufunc.nout == 1 else tuple(results)
    if not (isinstance(_plain(out), Array) and np.can_cast(dtypes[-1], out.dtype, "same_kind")):
        raise refusal(f"a cast from {dtypes[-1]} to this output")
    is_time = isinstance(out, Encoded)
    elements = _elements(trace, results[0], out.dtype) if is_time else tensor(trace, results[0])
    written(_plain(out), elements)
    return out


def _order(operands: Sequence[Abstract], ndim: int) -> Any:
    return of_map(ndim, *operands)


def _operand_type(value: Abstract) -> NumpyType:
    if isinstance(value, Encoded):
        return _time(value).dtype
    is_number = isinstance(value, Array | Scalar | Expr | int | float | np.number | np.bool_)
    if not is_number or (type(value) is int and abs(value) >= 2**63):
        raise refusal(f"an operation with this {python_type(value).__name__}")
    return np.dtype(conversion.promotable(value))


@RULES("datetime64 timedelta64")
def _scalar(trace: Trace, name: str, /, *args: Abstract) -> Abstract:
    if not is_static(args[1:]) or (args and isinstance(_plain(args[0]), Array | list | tuple)):
        raise refusal(f"these arguments of `{name}`")
    known = ask(resolve(name), *args)
    if is_static(args):
        return times(known.dtype, abstract(tensor(trace, known.view(np.int64))))
    return times(known.dtype, _ticks(trace, args[0], known.dtype))


@RULES(
    "copy .copy .__copy__ reshape .reshape ravel .ravel .flatten transpose .transpose swapaxes "
    ".swapaxes moveaxis squeeze .squeeze expand_dims flip roll repeat .repeat tile take .take "
    "take_along_axis broadcast_to split array_split"
)
def _moved(trace: Trace, name: str, a: Abstract, /, *args: Abstract, **named: Abstract) -> Abstract:
    if _time(a).is_scalar and name not in ("ndarray.copy", "repeat"):
        raise refusal(f"`{name}` of a scalar")
    return times(a.dtype, on_plain(trace, name, a.plain, *args, **named))


@RULES("array asarray asanyarray ascontiguousarray")
def _array(trace: Trace, name: str, a: Abstract, /, dtype: Any = None) -> Abstract:
    target = ask(resolve(name), a, dtype).dtype
    if target.kind not in "mM":
        if not isinstance(a, Encoded) or a.is_scalar:
            raise refusal(f"a cast to {target}")
        a = _as_type(trace, "ndarray.astype", a, target)
        return on_plain(trace, name.replace("asanyarray", "asarray"), a)
    ticks = on_plain(trace, name, _ticks(trace, a, target))
    return a if ticks is _plain(a) else times(target, ticks)


@RULES("astype .astype")
def _as_type(trace: Trace, name: str, a: Abstract, /, dtype: Any) -> Abstract:
    target = ask(lambda x, to: x.astype(to), a, dtype).dtype
    if target.kind in "mM":
        ticks = _ticks(trace, a, target)
        return times(
            target, on_plain(trace, name, ticks, np.int64) if ticks is _plain(a) else ticks
        )
    if target.kind not in "iu" and target not in (np.float32, np.float64, bool):
        raise refusal(f"a cast to {target}")
    return on_plain(trace, name, _time(a).plain, target)


@RULES(".view")
def _view(trace: Trace, name: str, a: Abstract, /, dtype: Any = None) -> Abstract:
    target = a.dtype if dtype is None else ask(lambda x, to: x.view(to), a, dtype).dtype
    if isinstance(dtype, type) and issubclass(dtype, np.ndarray):
        raise refusal("a view of another class")
    if target.kind in "mM":
        return times(target, on_plain(trace, name, _plain(a), np.int64))
    return on_plain(trace, name, _time(a).plain, target)


def _filled(trace: Trace, name: str, like: Abstract, value: Abstract, dtype: Any) -> Abstract:
    """`like` is a shape, unless the function's name says otherwise."""
    is_like = name.endswith("_like")
    target = ask(np.full_like if is_like else np.full, like if is_like else 1, value, dtype).dtype
    function = "full_like" if is_like else "full"
    if target.kind not in "mM":
        return on_plain(trace, function, _plain(like), value, target)
    if isinstance(value, str | float) or (not is_static(value) and python_type(value) is float):
        if target.name in ("datetime64", "timedelta64") or not is_static(value):
            raise refusal(f"filling with this {python_type(value).__name__}")
        ticks = ask(np.full, (), value, target).view(np.int64)[()]
    else:
        ticks = value if type(value) is int else _ticks(trace, value, target)
    return times(target, on_plain(trace, function, _plain(like), ticks, np.int64))


@RULES("full full_like")
def _full(
    trace: Trace, name: str, like: Abstract, /, fill_value: Abstract, dtype: Any = None
) -> Abstract:
    return _filled(trace, name, like, fill_value, dtype)


@RULES("zeros empty ones zeros_like empty_like ones_like")
def _constant(trace: Trace, name: str, like: Abstract, /, dtype: Any = None) -> Abstract:
    if not name.endswith("_like") and dtype is None:
        raise refusal(f"these arguments of `{name}`")
    return _filled(trace, name, like, int(name.startswith("ones")), dtype)


@RULES(".fill")
def _fill(trace: Trace, name: str, a: Abstract, value: Abstract, /) -> None:
    if isinstance(_plain(value), Array | list | tuple | DynamicList):
        raise refusal("filling with an array")
    set_item(trace, _time(a), ..., value)


@RULES("arange")
def _range(trace: Trace, name: str, /, *ends: Abstract, dtype: Any = None) -> Abstract:
    """Of a start and a stop that are of one kind."""
    ends = tuple(_scalar(trace, "datetime64", x) if isinstance(x, str) else x for x in ends)
    if len(ends) not in (2, 3) or any(isinstance(_plain(x), Array) for x in ends):
        raise refusal("these arguments of `arange`")
    start, stop, step = _time(ends[0]), _time(ends[1]), (*ends, 1)[2]
    pace = np.ones((), step.dtype)[()] if isinstance(step, Encoded) else python_type(step)(1)
    target = ask(np.arange, start, stop, pace, dtype=dtype).dtype
    if start.dtype.kind != stop.dtype.kind or target.kind != start.dtype.kind:
        raise refusal("these arguments of `arange`")
    span = np.dtype(target.str.replace("M8", "m8"))
    bounds = [_ticks(trace, *pair) for pair in ((start, target), (stop, target), (step, span))]
    has_nat = units.is_nat(bounds[0].term) | units.is_nat(bounds[1].term)
    has_nat |= units.is_nat(bounds[2].term)
    trace.require(
        ~has_nat, FailureKind.VALUE, "arange: cannot use NaT (not-a-time) datetime values"
    )
    trace.require(~bounds[2].term.equals(0), FailureKind.VALUE, "arange: step cannot be zero")
    return times(target, on_plain(trace, name, *bounds))


@RULES("concatenate stack hstack vstack")
def _joined(trace: Trace, name: str, arrays: Abstract, /, axis: Abstract = 0) -> Abstract:
    if isinstance(arrays, DynamicList) and name in ("concatenate", "stack") and axis == 0:
        ask(resolve(name), arrays)
        return arrays.as_array(0, name == "stack")
    if not isinstance(arrays, tuple | list):
        raise refusal(f"`{name}` of this {python_type(arrays).__name__}")
    dtype, parts = _in_one_unit(trace, [_array(trace, "asarray", x) for x in arrays])
    return times(dtype, on_plain(trace, name, parts, *[axis] * (axis != 0)))


@RULES("append")
def _append(
    trace: Trace, name: str, a: Abstract, b: Abstract, /, axis: Abstract = None
) -> Abstract:
    dtype, parts = _in_one_unit(trace, [_array(trace, "asarray", x) for x in (a, b)])
    return times(dtype, on_plain(trace, name, *parts, axis))


@RULES("where")
def _where(trace: Trace, name: str, mask: Abstract, a: Abstract, b: Abstract, /) -> Abstract:
    dtype, choices = _in_one_unit(trace, (a, b))
    return times(dtype, on_plain(trace, name, mask, *choices))


@RULES("clip .clip")
def _clip(trace: Trace, name: str, a: Abstract, low: Abstract, high: Abstract, /) -> Abstract:
    dtype, operands = _in_one_unit(trace, [_time(x) for x in (a, low, high)])
    a, low, high = times(dtype, operands)
    return apply(trace, np.minimum, (apply(trace, np.maximum, (a, low), None), high), None)


def _keys(trace: Trace, ticks: Abstract) -> Abstract:
    return on_plain(trace, "subtract", ticks, 1)


def _of_keys(trace: Trace, dtype: NumpyType, keys: Abstract) -> Abstract:
    return times(dtype, on_plain(trace, "add", keys, 1))


@RULES("min amin .min argmin .argmin max amax .max argmax .argmax")
def _extreme(
    trace: Trace, name: str, a: Abstract, /, axis: Abstract = None, *, keepdims: Abstract = False
) -> Abstract:
    is_max = name.endswith("max")
    ticks = _keys(trace, _time(a).plain) if is_max else _time(a).plain
    found = on_plain(trace, name, ticks, axis, keepdims=keepdims)
    if "arg" in name:
        return found
    return _of_keys(trace, a.dtype, found) if is_max else times(a.dtype, found)


@RULES("ptp")
def _span(trace: Trace, name: str, a: Abstract, /, axis: Abstract = None) -> Abstract:
    return apply(trace, np.subtract, [_extreme(trace, x, a, axis) for x in ("max", "min")], None)


@RULES("sum .sum cumsum .cumsum mean .mean")
def _total(trace: Trace, name: str, a: Abstract, /, axis: Abstract = None) -> Abstract:
    if _time(a).dtype.kind != "m" or not a.ndim:
        raise refusal(f"`{name}` of {a.dtype}")
    add = "cumsum" if name.endswith("cumsum") else "sum"
    nats = on_plain(trace, add, apply(trace, np.isnat, [a], None), axis)
    total = on_plain(trace, add, a.plain, axis)
    ticks = on_plain(trace, "where", nats, np.int64(units.NAT), total)
    found = times(a.dtype, ticks if ticks.ndim else abstract(ticks.read()))
    if not name.endswith("mean"):
        return found
    count = product(a.shape[n] for n in conversion.axes_of(trace, axis, a.ndim))
    return apply(trace, np.divide, (found, count), None)


@RULES("diff")
def _diff(
    trace: Trace, name: str, a: Abstract, /, n: Abstract = 1, axis: Abstract = -1
) -> Abstract:
    if not _time(a).ndim or (count := conversion.fixed(trace, n)) < 0:
        raise refusal("these arguments of `diff`")
    before = (slice(None),) * conversion.axis_of(trace, axis, a.ndim)
    for _ in range(count):
        ends = [get_item(trace, a, (*before, cut)) for cut in (slice(1, None), slice(-1))]
        a = apply(trace, np.subtract, ends, None)
    return a


@RULES("sort .sort argsort .argsort")
def _sort(
    trace: Trace, name: str, a: Abstract, /, axis: Abstract = -1, kind: Abstract = None
) -> Abstract:
    if not _time(a).ndim or (axis is None and name == "ndarray.sort"):
        raise refusal(f"these arguments of `{name}`")
    found = on_plain(trace, name.removeprefix("ndarray."), _keys(trace, a.plain), axis, kind)
    if name.endswith("argsort"):
        return found
    found = _of_keys(trace, a.dtype, found)
    return found if name == "sort" else set_item(trace, a, ..., found)


@RULES("unique")
def _unique(
    trace: Trace, name: str, a: Abstract, /, *, return_counts: Abstract = False
) -> Abstract:
    found = on_plain(trace, name, _keys(trace, _time(a).plain), return_counts=return_counts)
    if isinstance(found, tuple):
        return _of_keys(trace, a.dtype, found[0]), *found[1:]
    return _of_keys(trace, a.dtype, found)


@RULES("searchsorted .searchsorted")
def _search(trace: Trace, name: str, a: Abstract, v: Abstract, /, side: str = "left") -> Abstract:
    _, pair = _in_one_unit(trace, (_time(a), _time(v)))
    return on_plain(trace, name, *(_keys(trace, x) for x in pair), side)
