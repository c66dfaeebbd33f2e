"""Array metadata, such as the shape and the dtype, and conversions to Python numbers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from plait.frontends.numpy.arrays import Array
from plait.frontends.numpy.conversion import array, axis_of, is_static, scalar, tensor
from plait.frontends.numpy.functions.viewing import imag, matrix_transpose, ravel, real, transpose
from plait.frontends.numpy.indexing import get_item
from plait.frontends.numpy.merging import snapshot
from plait.frontends.numpy.table import Family, resolve
from plait.frontends.traced.faults import TOO_LARGE
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, Scalar, python_type
from plait.ir.sizes import Expr
from plait.runtime.plan import FailureKind

family = Family("Types and shapes")

_PYTHON_TYPES = {"b": bool, "i": int, "u": int, "f": float, "c": complex}
_OF_TYPES = (
    "dtype finfo iinfo result_type promote_types can_cast issubdtype isdtype "
    "isscalar iscomplexobj isrealobj common_type"
)

ATTRIBUTES: dict[str, Callable[[Trace, Any], Abstract]] = {
    "shape": lambda trace, x: array(trace, x).shape,
    "ndim": lambda trace, x: array(trace, x).ndim,
    "size": lambda trace, x: array(trace, x).size,
    "dtype": lambda trace, x: array(trace, x).dtype,
    "itemsize": lambda trace, x: array(trace, x).dtype.itemsize,
    "nbytes": lambda trace, x: array(trace, x).size * array(trace, x).dtype.itemsize,
    "T": lambda trace, x: transpose(trace, x) if isinstance(x, Array) else x,
    "mT": matrix_transpose,
    "real": real,
    "imag": imag,
    "flat": lambda trace, x: _flat(array(trace, x)),
}


def _flat(x: Array) -> Array:
    return x.reshaped_view((x.size,)) or snapshot([x], x.read().ravel())


def _of_types(
    function: Callable[..., Any], trace: Trace, *args: Abstract, **kwargs: Abstract
) -> Any:
    """NumPy answers, given a sample of each value's type."""

    def sample(value: Abstract) -> Any:
        if isinstance(value, Scalar | Expr):
            return python_type(value)()
        return value if is_static(value) else np.zeros(1, array(trace, value).dtype)

    return function(*map(sample, args), **kwargs)


for _name in _OF_TYPES.split():
    family(_name)(partial(_of_types, resolve(_name)))
family("shape")(ATTRIBUTES["shape"])
family("ndim")(ATTRIBUTES["ndim"])


@family("size")
def size(trace: Trace, a: Abstract, axis: Abstract = None) -> Abstract:
    x = array(trace, a)
    return x.size if axis is None else x.shape[axis_of(trace, axis, x.ndim)]


@family(".item")
def item(trace: Trace, a: Abstract, *args: Abstract) -> Abstract:
    if args:
        key = args[0] if len(args) == 1 else args
        a = get_item(trace, array(trace, a) if isinstance(key, tuple) else ravel(trace, a), key)
    x = tensor(trace, a)
    if not trace.assumptions.assume_equal(x.size, 1):
        raise ValueError("can only convert an array of size 1 to a Python scalar")
    kind = _PYTHON_TYPES[x.dtype.kind]
    if x.dtype == np.uint64:
        fits = x.real.reshape(()) < 2**63
        trace.require(fits, FailureKind.OVERFLOW, TOO_LARGE)
    return scalar(x.reshape(()).astype(kind), kind)


@family(".tolist", "The lengths must be known at compile time.")
def tolist(trace: Trace, a: Abstract) -> Abstract:
    if not (isinstance(a, Array) and a.ndim):
        return item(trace, a)
    return [tolist(trace, get_item(trace, a, n)) for n in range(trace.fixed(a.shape[0]))]
