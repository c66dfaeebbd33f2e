"""Python's arithmetic on symbolic numbers, and the operators that make and check them."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from plait.frontends.torch.registry import AtenCall, AtenOperators, Scalar, refuse_unless
from plait.ir import sizes
from plait.ir.assumptions import ShapeError, distance
from plait.ir.sizes import Expr, Size, product
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites.tracer import Tracer, elementwise, maximum, minimum

operators = AtenOperators()

_MAX_POWER = 8


def _are_sizes(*numbers: Scalar) -> bool:
    return all(isinstance(x, int | Expr) for x in numbers)


def _arithmetic(
    on_sizes: Callable[..., Size] | None,
    on_floats: Callable[..., Tracer] | None,
    call: AtenCall,
    *xs: Any,
) -> Scalar:
    if on_sizes and _are_sizes(*xs):
        return on_sizes(*xs)
    is_boolean = any(isinstance(x, Tracer) and not x.dtype.is_float for x in xs)
    refuse_unless(on_floats is not None and not is_boolean, "this arithmetic on symbolic numbers")
    assert on_floats
    return on_floats(*(call.term(x, DType.FLOAT64) for x in xs))


def _comparison(
    test: Callable[[Tracer, Tracer], Tracer], call: AtenCall, a: Scalar, b: Scalar
) -> Tracer:
    dtype = DType.INT64 if _are_sizes(a, b) else DType.FLOAT64
    return test(call.term(a, dtype), call.term(b, dtype))


def _logic(op: ew.Elementwise, call: AtenCall, *xs: Scalar) -> Tracer:
    refuse_unless(all(isinstance(x, bool | Tracer) for x in xs), "a bitwise op on symbolic ints")
    return elementwise(op, *(call.term(x, DType.BOOL) for x in xs))


def _to_integer(rounding: ew.Elementwise | None, call: AtenCall, x: Scalar) -> Scalar:
    if not isinstance(x, Tracer):
        refuse_unless(_are_sizes(x), "rounding a constant")
        return x
    return call.composer.size_of(x.apply(rounding) if rounding else x)


_ARITHMETIC: dict[str, tuple[Any, Any]] = {
    "add": (operator.add, operator.add),
    "sub": (operator.sub, operator.sub),
    "mul": (operator.mul, operator.mul),
    "neg": (operator.neg, operator.neg),
    "pos": (lambda x: x, lambda x: x),
    "abs": (lambda x: sizes.maximum(x, -x), abs),
    "floordiv": (operator.floordiv, None),
    "mod": (operator.mod, operator.mod),
    "truediv": (None, operator.truediv),
    "sym_max": (sizes.maximum, maximum),
    "sym_min": (sizes.minimum, minimum),
    "sym_float": (None, lambda x: x),
    "_sym_sqrt": (None, lambda x: x.apply(ew.SQRT)),
}
_TESTS: dict[str, Callable[[Tracer, Tracer], Tracer]] = {
    "eq": Tracer.equals,
    "ne": lambda a, b: ~a.equals(b),
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}
_LOGIC = {"and_": ew.AND, "or_": ew.OR, "sym_not": ew.NOT}
_ROUNDINGS = {"floor": ew.FLOOR, "ceil": ew.CEIL, "trunc": None, "sym_int": None}

operators.update({f"python.{n}": partial(_arithmetic, *f) for n, f in _ARITHMETIC.items()})
operators.update({f"python.{n}": partial(_comparison, f) for n, f in _TESTS.items()})
operators.update({f"python.{n}": partial(_logic, op) for n, op in _LOGIC.items()})
operators.update({f"python.{n}": partial(_to_integer, op) for n, op in _ROUNDINGS.items()})


@operators.add("python.pow")
def _power(call: AtenCall, base: Any, exponent: Any) -> Scalar:
    if not _are_sizes(base, exponent):
        return _arithmetic(None, operator.pow, call, base, exponent)
    refuse_unless(exponent in range(_MAX_POWER + 1), "this power of a symbolic int")
    return product([base] * exponent)


@operators.add("python.sym_sum")
def _sum(call: AtenCall, *parts: Any) -> Size:
    return sizes.total(parts[0] if isinstance(parts[0], tuple) else parts)


@operators.add("python.getitem")
def _item_of_list(call: AtenCall, results: Sequence[Any], position: int) -> Any:
    refuse_unless(position < len(results), "this result of the operator")
    return results[position]


@operators.add("plait.signed_length")
def _signed_length(call: AtenCall, carrier: Tracer) -> Size:
    """An int `n` comes as an empty array of shape `[0, max(n, 0), max(-n, 0)]`, so it is a size."""
    _, positive, negative = carrier.shape
    if carrier.assumptions.assume_equal(negative, 0):
        return positive
    return positive - negative


@operators.add("plait.require")
def _require(call: AtenCall, left: Size, relation: str, right: Size, reason: str) -> None:
    """A condition on the sizes of inputs, which becomes a guard."""
    assumptions, excess = call.composer.assumptions, left - right
    margins = {">=": excess, ">": excess - 1, "<=": -excess, "<": -excess - 1}
    margins["!="] = distance(left, right) - 1
    holds = (
        assumptions.assume_equal(left, right)
        if relation == "=="
        else assumptions.assume(margins[relation])
    )
    if not holds:
        raise ShapeError(reason)


@operators.add("sym_size.int")
def _size(call: AtenCall, x: Tracer, dim: int) -> Size:
    return x.shape[dim]


@operators.add("sym_numel")
def _count(call: AtenCall, x: Tracer) -> Size:
    return product(x.shape)


@operators.add("_local_scalar_dense")
def _item(call: AtenCall, x: Tracer) -> Scalar:
    x = x.reshape(())
    if x.dtype.is_integer:
        return call.composer.size_of(x)
    return x.cast(DType.FLOAT64) if x.dtype.is_float else x


@operators.add("_assert_scalar _assert_async.msg")
def _assert(call: AtenCall, condition: Scalar, message: str) -> None:
    call.fail_if(~call.term(condition, DType.BOOL), message)
