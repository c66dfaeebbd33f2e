"""Attributes and matmuls of the `scipy.sparse` CSR and CSC matrices that a call brings."""

import operator
import sys
from functools import partial

from plait.errors import CompileError
from plait.frontends.numpy.arrays import Array
from plait.frontends.numpy.conversion import indices, tensor
from plait.frontends.numpy.tensors import Untranslated
from plait.frontends.python.context import Context
from plait.frontends.python.objects import GuardedObject, is_array
from plait.frontends.traced.values import Abstract

PURE_PROPERTIES = ("T", "dtype", "format", "ndim", "nnz", "shape", "size")
"""A guard may read these before each call."""

_CLASSES = ("csr_array", "csr_matrix", "csc_array", "csc_matrix")


def is_sparse(value: Abstract) -> bool:
    package = sys.modules.get("scipy.sparse") if isinstance(value, GuardedObject) else None
    return package is not None and any(value.type is getattr(package, x) for x in _CLASSES)


def is_product(op: object, a: Abstract, b: Abstract) -> bool:
    """Whether it multiplies a sparse matrix and an array, in either order."""
    matrix, other = (a, b) if isinstance(a, GuardedObject) else (b, a)
    if not (is_sparse(matrix) and is_array(other)):
        return False
    return op is operator.matmul or (op is operator.mul and "matrix" in matrix.type.__name__)


def product(context: Context, a: Abstract, b: Abstract) -> Array:
    from plait.frontends.numpy.routines.sparse import Compressed

    trace, is_first = context.trace, isinstance(a, GuardedObject)
    given, x = (a, tensor(trace, b)) if is_first else (b, tensor(trace, a))
    read = partial(context.call, getattr, given)
    if len(shape := indices(trace, read("shape"))) != 2:
        raise CompileError("cannot compile the product of a sparse vector")
    parts = [tensor(trace, read(name)) for name in ("data", "indices", "indptr")]
    matrix = Compressed(
        parts[0], parts[1], parts[2], (shape[0], shape[1]), "csr" in given.type.__name__
    )
    axes = list(reversed(range(x.ndim)))
    try:
        if is_first:
            return Array.holding(matrix.times(x))
        return Array.holding(matrix.transposed().times(x.transpose(axes))).transposed(axes)
    except Untranslated as error:
        raise CompileError(f"cannot compile a sparse product for {error}") from None
