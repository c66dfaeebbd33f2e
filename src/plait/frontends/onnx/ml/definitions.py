"""What the operators of ai.onnx.ml share: their samples, and their tables of attributes."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from plait.frontends.onnx.registry import Ints, Strings
from plait.frontends.strings import encode_strings
from plait.ir.assumptions import ShapeError
from plait.ir.graph import require
from plait.ir.types import Array
from plait.ops.composites.indexing import take
from plait.ops.composites.tracer import Tracer

ML = "ai.onnx.ml"

Floats: TypeAlias = Sequence[float]


def samples(x: Tracer) -> Tracer:
    """A matrix with a row of features for each sample. A vector is one sample."""
    if x.rank not in (1, 2):
        raise ShapeError(f"it takes a vector or a matrix, not {x}")
    return x.along(2 - x.rank, 2)


def constant_like(x: Tracer, values: ArrayLike) -> Tracer:
    return x.composer.constant(values, x.dtype)


def matrix(name: str, values: Floats, rows: int) -> Array:
    is_valid = rows > 0 and len(values) > 0 and len(values) % rows == 0
    require(is_valid, f"its {len(values)} {name} do not make {rows} rows")
    return np.reshape(values, (rows, -1))


def column(strings: Sequence[str] = (), ints: Ints = (), floats: Floats = ()) -> Array:
    """The one list that is given, of the attributes that hold the same thing in different types."""
    kinds: list[tuple[Sequence[Any], DTypeLike]] = [(strings, object), (ints, "i8"), (floats, "f4")]
    given = [np.array(items, dtype) for items, dtype in kinds if items]
    require(len(given) == 1, "it needs its labels or values in exactly one type")
    return given[0]


def entries(table: Array, positions: Tracer) -> Tracer:
    """`table[positions]`, for a table of numbers or of strings."""
    constant = positions.composer.constant
    if table.dtype.hasobject:
        return Strings.of(take(constant(encode_strings(table)), positions, 0))
    return take(constant(table), positions, 0)
