"""Type promotion of scalars, and of unions of them.

A union's **blend** is its active option, converted to the type that all its options promote to.
"""

import operator
from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np

from plait.frontends.python.objects import PYTHON_NUMBERS, TaggedUnion, is_number
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, Scalar, python_type
from plait.ir.sizes import Expr
from plait.ir.types import DType
from plait.ops.composites.tracer import Tracer


def promoted(types: Iterable[type]) -> type:
    """The type of a sum of numbers of these types."""
    types = list(types)
    if all(type in PYTHON_NUMBERS for type in types):
        return max(types, key=PYTHON_NUMBERS.index)
    return np.result_type(*(type(0) if type in PYTHON_NUMBERS else type for type in types)).type


def term_of(trace: Trace, number: Abstract, dtype: DType) -> Tracer:
    """A number's real part, as a tracer of `dtype`."""
    if isinstance(number, Scalar):
        return number.term.cast(dtype)
    if isinstance(number, Expr) or (type(number) is int and not dtype.is_float):
        return trace.integer(number).cast(dtype)
    return trace.constant(float(number) if type(number) is int else number.real, dtype)


def converted(trace: Trace, number: Abstract, type: type) -> Scalar:
    dtype: np.dtype[Any] = np.dtype(type)
    if dtype.kind != "c":
        return Scalar(type, term_of(trace, number, DType.of(dtype)))
    real = DType.of(np.finfo(dtype).dtype)
    if isinstance(number, Scalar) and number.imaginary:
        imaginary = number.imaginary.cast(real)
    else:
        imaginary = trace.constant(getattr(number, "imag", 0), real)
    return Scalar(type, term_of(trace, number, real), imaginary)


def blended(trace: Trace, either: TaggedUnion) -> Abstract:
    assert either.blend
    return trace.size(either.blend.term) if either.blend.type is int else either.blend


def has_one_dtype(either: TaggedUnion) -> bool:
    """Whether the options differ only as a Python float does from NumPy's, or an int."""
    if either.blend is None or either.blend.term.dtype is DType.BOOL:
        return False
    types = [python_type(option) for option in either.options]
    return len(set(map(np.dtype, types))) == 1 and any(type in PYTHON_NUMBERS for type in types)


def may_be_python_int(value: Abstract) -> bool:
    options = value.options if isinstance(value, TaggedUnion) else (value,)
    return any(is_number(x) and python_type(x) in (int, bool) for x in options)


def blends_with(either: TaggedUnion, other: type) -> bool:
    """Whether every option would be converted just as the blend is, when combined with `other`."""
    if either.blend is None:
        return False
    target: np.dtype[Any] = np.dtype(promoted([either.blend.type, other]))
    if any(np.dtype(promoted([python_type(x), other])) != target for x in either.options):
        return False
    return target.kind != "b" and (target == np.dtype(either.blend.type) or has_one_dtype(either))


def is_lossless(either: TaggedUnion) -> bool:
    """Whether the blend has the very value of the option."""
    if either.blend is None:
        return False
    target = either.blend.type
    kinds = {np.dtype(python_type(option)).kind for option in either.options}
    if "c" in kinds and len(kinds) > 1:  # much takes a real number that refuses a complex one
        return False

    def survives(option: Abstract) -> bool:
        if isinstance(option, Scalar | Expr):
            return bool(np.can_cast(python_type(option), target))
        with np.errstate(all="ignore"):
            return bool(np.asarray(option).astype(target).item() == option)

    return all(map(survives, either.options))


def has_numpy_type(*operands: Abstract) -> Tracer:
    """Whether any of the unions among them holds a NumPy scalar. The others are Python's."""
    unions = (x for x in operands if isinstance(x, TaggedUnion))
    flags = [x.is_among(lambda option: python_type(option) not in PYTHON_NUMBERS) for x in unions]
    is_numpy = reduce(operator.or_, flags)
    assert isinstance(is_numpy, Tracer)
    return is_numpy


def like_operands(trace: Trace, result: Abstract, *operands: Abstract) -> Abstract:
    """A result that was computed from blends is a Python number where all operands were."""
    if isinstance(result, tuple):
        return tuple(like_operands(trace, item, *operands) for item in result)
    twin = {"b": bool, "f": float, "c": complex}.get(np.dtype(result.type).kind)
    plain = Scalar(twin, *result.parts) if twin else trace.size(result.term)
    return TaggedUnion(has_numpy_type(*operands), (plain, result), result)
