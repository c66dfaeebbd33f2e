"""The memory order that NumPy gives to the new arrays of each function.

    x.T * 2     is stored as     (x.T * 2).T, and read through a transpose

So the transposes cancel, unless the array reaches memory, and there it lies as in NumPy. A rule
takes the number of the result's axes and the function's arguments. It gives the order, or None if
it cannot tell.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from plait.errors import CompileError
from plait.frontends.calls.memory_order import Order, Weights, common_order
from plait.frontends.numpy.arrays import Array, arrays_in
from plait.frontends.numpy.conversion import axes_of, axis_of, fixed
from plait.frontends.numpy.storages import alias_info
from plait.frontends.numpy.tensors import TracedTensor
from plait.frontends.traced.values import Abstract, DynamicList

Rule: TypeAlias = Callable[..., Order | None]


def laid_out(result: Abstract, rule: Callable[[int], Order | None], operands: Abstract) -> Abstract:
    """The result of one operation, with its new arrays in the order that the rule gives."""
    if type(result) in (tuple, list):
        return type(result)(laid_out(part, rule, operands) for part in result)
    if isinstance(result, tuple) and hasattr(result, "_fields"):
        return type(result)(*(laid_out(part, rule, operands) for part in result))
    if not isinstance(result, Array) or result.ndim < 2:
        return result
    storage, sources = result.planes[0].storage, arrays_in(operands)
    is_old = any(plane.storage is storage for x in sources for plane in x.planes)
    if is_old or storage.given or storage.merge:
        return result
    orders, order = alias_info(result.trace).orders, rule(result.ndim)
    if order is None:
        orders.note_results([result], sources)
    elif not result.trace.budget:  # eager ops and gradients keep to C order
        orders.note_results([result], sources if list(order) == sorted(order) else None)
    else:
        if not result.transposed(order).is_in_c_order:
            result = Array.holding(result.read(), order)
        orders.note_ruled(result, sources)
    return result


def named_order(name: Abstract, like: Abstract, ndim: int) -> Order:
    """What the `order` of a copy of `like` means."""
    letter = order_letter(name, "K")
    if letter in "AK" and not (isinstance(like, Array) and like.ndim == ndim):
        letter = "C"
    if letter == "A":
        letter = "F" if is_fortran(like) else "C"
    if letter != "K":
        return tuple(range(ndim))[:: -1 if letter == "F" else 1]
    weights = like.planes[0].layout.long_weights
    if all(x or size == 1 for x, size in zip(weights, like.shape, strict=True)):
        return tuple(like.order)
    return tuple(sorted(range(ndim), key=lambda axis: -weights[axis]))


def order_letter(name: Abstract, default: str) -> str:
    if name is None:
        return default
    if not isinstance(name, str):
        raise CompileError("`order` must be a string that is known at compile time")
    if name.upper() not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {name!r})")
    return name.upper()


def is_fortran(array: Abstract) -> bool:
    """NumPy's `flags.fnc`."""
    if not isinstance(array, Array) or array.is_in_c_order:
        return False
    alias_info(array.trace).orders.note_contiguity(array)
    return array.is_fortran


def _weights(value: Abstract) -> Weights:
    """A nested list becomes an array in C order."""
    if isinstance(value, Array):
        return value.planes[0].layout.long_weights
    if isinstance(value, DynamicList):
        inner = _weights(value.item)
        return tuple(range(len(inner) + 1, 0, -1))
    if isinstance(value, tuple | list) and value:
        is_long = (len(value) > 1, *map(bool, _weights(value[0])))
        return tuple((len(is_long) - axis) * x for axis, x in enumerate(is_long))
    return ()


def of_map(ndim: int, *args: Abstract, order: Abstract = "K", **named: Abstract) -> Order:
    """Of a ufunc."""
    letter = order_letter(order, "K")
    if letter == "A":
        arrays = [x for x in args if isinstance(x, Array) and x.ndim > 1]
        letter = "F" if arrays and all(map(is_fortran, arrays)) else "C"
    if letter != "K":
        return named_order(letter, None, ndim)
    weights = (_weights(x) for x in (*args, *named.values()))
    return common_order([x for x in weights if len(x) <= ndim], ndim)


def of_matmul(ndim: int, a: Abstract, b: Abstract, *rest: Abstract, **named: Abstract) -> Order:
    """Its stack of matrices is ordered as a ufunc's result is."""
    stacks = [_weights(x)[:-2] for x in (a, b)]
    count = max(map(len, stacks))
    return (*common_order(stacks, count), *range(count, ndim))


def of_gather(view: Array, indices: Sequence[Array], others: Sequence[int], place: int) -> Rule:
    """The picked axes come at `place` among the view's `others`, but lie outermost in memory."""

    def rule(ndim: int) -> Order:
        count, weights = ndim - len(others), _weights(view)
        picked = of_map(count, *indices) if not others else range(count)
        kept = common_order([tuple(weights[axis] for axis in others)], len(others))
        return (*(place + n for n in picked), *(n + count * (n >= place) for n in kept))

    return rule


def of_einsum(
    operands: Sequence[Abstract], inputs: Sequence[Sequence[Any]], output: Sequence[Any]
) -> Order:
    """It walks the axes of the result and those that it sums as one ufunc would."""
    labels = [*output, *sorted({x for each in inputs for x in each} - {*output}, key=str)]
    pairs = [list(zip(*x, strict=False)) for x in zip(inputs, map(_weights, operands), strict=True)]
    weights = [tuple(sum(w for x, w in each if x == label) for label in labels) for each in pairs]
    return tuple(axis for axis in common_order(weights, len(labels)) if axis < len(output))


def _in_c_order(ndim: int, *args: Abstract, **named: Abstract) -> Order:
    return tuple(range(ndim))


def _of_copy(ndim: int, *args: Abstract, **named: Abstract) -> Order | None:
    return named_order("K", args[0], ndim) if args else None


def _of_first(ndim: int, *args: Abstract, **named: Abstract) -> Order | None:
    return of_map(ndim, args[0]) if args else None


def _of_either(ndim: int, *args: Abstract, **named: Abstract) -> Order | None:
    return named_order("A", args[0], ndim) if args else None


def _of_round(ndim: int, a: Abstract = None, decimals: Abstract = 0, **named: Abstract) -> Any:
    is_whole = isinstance(a, Array) and a.dtype.kind in "iu"
    if is_whole and fixed(a.trace, decimals) >= 0:
        return named_order("K", a, ndim)
    return of_map(ndim, a) if decimals == 0 else named_order("A", a, ndim)


def _of_roll(ndim: int, *args: Abstract, axis: Abstract = None, **named: Abstract) -> Order | None:
    is_flat = (args[2] if len(args) > 2 else axis) is None
    return _in_c_order(ndim) if is_flat else _of_copy(ndim, *args)


def _of_reduction(default: Abstract, ndim: int, *args: Abstract, **named: Abstract) -> Order | None:
    if not (args and isinstance(x := args[0], Array)):
        return None
    if ndim == x.ndim:
        return x.order
    reduced = axes_of(x.trace, args[1] if len(args) > 1 else named.get("axis", default), x.ndim)
    kept = [axis for axis in range(x.ndim) if axis not in reduced]
    return tuple(kept.index(axis) for axis in x.order if axis in kept)


def _of_norm(ndim: int, *args: Abstract, **named: Abstract) -> Order | None:
    return _of_reduction(None, ndim, *args[:1], *args[2:], **named)


def _of_outer(ndim: int, ufunc: np.ufunc, a: Abstract, b: Abstract, **named: Abstract) -> Order:
    second = _weights(b)
    return common_order([_weights(a) + (0,) * len(second), second], ndim)


def _of_dot(ndim: int, *args: Abstract, **named: Abstract) -> Order:
    """A product with a number is a ufunc's, unless BLAS takes it."""
    is_blas = ndim == 2 and all(x.dtype.char in "fdFD" for x in arrays_in(args))
    return _in_c_order(ndim) if is_blas or all(map(_weights, args)) else of_map(ndim, *args)


def _of_triangle(ndim: int, *args: Abstract, **named: Abstract) -> Order | None:
    return common_order([(2, 1), _weights(args[0])], ndim) if args else None


def _of_tile(ndim: int, *args: Abstract, **named: Abstract) -> Order | None:
    counts = args[1] if args[1:] and isinstance(args[1], tuple | list) else args[1:]
    return _of_copy(ndim, *args) if all(n == 1 for n in counts) else _in_c_order(ndim)


def _of_trace(ndim: int, *args: Abstract, **named: Abstract) -> Order | None:
    return common_order([_weights(args[0])[2:]], ndim) if len(args) == 1 and not named else None


def _of_trapezoid(ndim: int, *args: Abstract, **named: Abstract) -> Order | None:
    return _of_reduction(-1, ndim, *args[:1], *args[3:], **named)


def _joined(items: Iterable[Weights], ndim: int) -> Order:
    """Concatenation sorts from the outermost axis, where a ufunc starts at the innermost."""
    flipped = [tuple(1 / x if x else 0 for x in reversed(weights)) for weights in items]
    return tuple(ndim - 1 - axis for axis in reversed(common_order(flipped, ndim)))


def _parts(arrays: Abstract) -> list[Weights]:
    """The weights of each. Here the stride of a broadcast counts, as the least."""
    if isinstance(arrays, Array):
        return [x[1:] for x in _parts([arrays])]
    return [
        tuple(w or 0.5 * (n != 1) for w, n in zip(_weights(x), x.shape, strict=True))
        if isinstance(x, Array)
        else _weights(x)
        for x in ([arrays.item] if isinstance(arrays, DynamicList) else arrays)
    ]


def _of_concatenation(ndim: int, *args: Abstract, **named: Abstract) -> Order | None:
    parts = _parts(args[0]) if args else []
    return _joined((x for x in parts if len(x) == ndim), ndim) if parts else None


def _of_dstack(ndim: int, tup: Abstract) -> Order:
    return _joined(((*x, 0)[:ndim] for x in _parts(tup) if len(x) > 1), ndim)


def _of_stack(ndim: int, arrays: Abstract, axis: Abstract = 0, **named: Abstract) -> Order:
    sample = arrays_in([arrays.item if isinstance(arrays, DynamicList) else arrays])
    place = axis_of(sample[0].trace, axis, ndim) if sample else 0
    return _joined(((*x[:place], 0, *x[place:]) for x in _parts(arrays)), ndim)


def _for(names: str, rule: Rule) -> dict[str, Rule]:
    """A name with a leading dot is a method of arrays."""
    return {f"ndarray{x}" if x.startswith(".") else x: rule for x in names.split()}


_REDUCTIONS = """
    sum prod max amax min amin any all mean var std ptp count_nonzero average median
    .sum .prod .max .min .any .all .mean .var .std nansum nanprod nanmax nanmin nanmean
"""
_RULES: dict[str, Rule] = {
    **_for("where clip .clip isclose isposinf isneginf angle sinc fix", of_map),
    **_for(".conj .conjugate", of_map),
    **_for("polyval", lambda ndim, *args, **named: of_map(ndim, *args[1:], **named)),
    **_for("linspace logspace", lambda ndim, *args, **named: of_map(ndim, *args[:2])),
    **_for("cumsum cumprod .cumsum .cumprod diff unravel_index", _of_first),
    **_for("sort nan_to_num", _of_copy),
    **_for("pad", _of_either),
    **_for("round around .round", _of_round),
    **_for("roll", _of_roll),
    **_for(_REDUCTIONS, partial(_of_reduction, None)),
    **_for("linalg.norm", _of_norm),
    **_for("matmul", of_matmul),
    **_for("concatenate hstack vstack column_stack c_ r_", _of_concatenation),
    **_for("append", lambda ndim, *args, **named: _of_concatenation(ndim, args[:2])),
    **_for("dstack", _of_dstack),
    **_for("stack", _of_stack),
    **_for("dot .dot", _of_dot),
    **_for("triu tril", _of_triangle),
    **_for("tile", _of_tile),
    **_for("trace .trace", _of_trace),
    **_for("trapezoid", _of_trapezoid),
    **_for("inner outer tensordot take .take repeat .repeat select", _in_c_order),
    **_for("argmax argmin .argmax .argmin argsort .argsort searchsorted digitize", _in_c_order),
    **_for("isin interp meshgrid cross", _in_c_order),
    **_for("argwhere", lambda ndim, *args, **named: (1, 0)),
    "ufunc.outer": _of_outer,
    "ufunc.reduce": lambda ndim, ufunc, *args, **named: _of_reduction(0, ndim, *args, **named),
    "ufunc.accumulate": lambda ndim, ufunc, *args, **named: _of_first(ndim, *args),
}


def rule_for(name: str, function: Any) -> Rule:
    """For the entry of the table with this name. Those that take an `order` obey it themselves."""
    return _RULES.get(name) or (of_map if isinstance(function, np.ufunc) else _unknown)


def _unknown(ndim: int, *args: Abstract, **named: Abstract) -> None:
    return None


def new_array(elements: TracedTensor, order: Order, like: Abstract = None) -> Array:
    """Of a tensor, in an order that `like` may have decided."""
    result: Array = laid_out(Array.holding(elements), lambda ndim: order, like)
    return result
