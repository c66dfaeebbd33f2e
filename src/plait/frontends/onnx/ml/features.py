"""The operators of ai.onnx.ml that prepare features."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from plait.frontends.onnx.ml.definitions import ML, Floats, column, constant_like, entries, samples
from plait.frontends.onnx.registry import Ints, Operators, Strings, choose
from plait.frontends.onnx.strings import find_strings
from plait.ir.assumptions import ShapeError
from plait.ir.graph import require
from plait.ir.sizes import minimum, product
from plait.ir.types import Array, DType
from plait.ops import elementwise as ew
from plait.ops.composites.indexing import take
from plait.ops.composites.ordering import search_sorted
from plait.ops.composites.reductions import reduce, reduce_sum
from plait.ops.composites.shaping import concatenate, narrow, pad
from plait.ops.composites.tracer import Tracer, where

operators = Operators()


def _per_feature(values: Floats | Array, x: Tracer) -> Tracer:
    """One value for all features, or one for each. Those lie along axis 1, or along a vector."""
    if len(values) == 1:
        return constant_like(x, values[0])
    if not (x.rank and x.assumptions.assume_equal(x.shape[min(x.rank, 2) - 1], len(values))):
        raise ShapeError(f"it has {len(values)} values, and not one for each feature of {x}")
    table = constant_like(x, values)
    if x.rank <= 2:
        return table
    return take(table, x.composer.iota(product(x.shape)) % len(values), 0).reshape(x.shape)


def _as_floats(x: Tracer) -> Tracer:
    return x if x.dtype is DType.FLOAT64 else x.cast(DType.FLOAT32)


@operators.add(f"{ML}.Scaler", 1)
def _scaler(x: Tracer, *, offset: Floats, scale: Floats) -> Tracer:
    x = _as_floats(x)
    return ((x - _per_feature(offset, x)) * _per_feature(scale, x)).cast(DType.FLOAT32)


@operators.add(f"{ML}.Normalizer", 1)
def _normalizer(x: Tracer, *, norm: str = "MAX") -> Tracer:
    rows = _as_floats(samples(x))
    norms = {
        "MAX": lambda: reduce(ew.MAXIMUM, rows, [1]),
        "L1": lambda: reduce_sum(abs(rows), [1]),
        "L2": lambda: reduce_sum(rows * rows, [1]).apply(ew.SQRT),
    }
    divisor = choose("norm", norm, norms)()
    return (rows / where(divisor.equals(0), 1, divisor)).cast(DType.FLOAT32).reshape(x.shape)


@operators.add(f"{ML}.Binarizer", 1)
def _binarizer(x: Tracer, *, threshold: float = 0.0) -> Tracer:
    return ((x if x.dtype.is_float else x.cast(DType.FLOAT64)) > threshold).cast(x.dtype)


@operators.add(f"{ML}.Imputer", 1)
def _imputer(
    x: Tracer,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Ints = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tracer:
    new = column(ints=imputed_value_int64s, floats=imputed_value_floats)
    old = replaced_value_float if imputed_value_floats else replaced_value_int64
    require(x.dtype.is_float or not imputed_value_floats, f"it cannot put floats into {x}")
    return where(x.is_nan() if math.isnan(old) else x.equals(old), _per_feature(new, x), x)


@operators.add(f"{ML}.FeatureVectorizer", 1)
def _feature_vectorizer(*inputs: Tracer, inputdimensions: Ints) -> Tracer:
    def fitted(x: Tracer, width: int) -> Tracer:
        x = x.along(max(2 - x.rank, 0), max(x.rank, 2)).cast(DType.FLOAT32)
        rows = x.reshape((x.shape[0], product(x.shape[1:])))
        kept = minimum(rows.shape[1], width)
        padded = pad(narrow(rows, 1, 0, kept), [(0, 0), (0, width - kept)], 0)
        return padded.reshape((x.shape[0], width))

    is_valid = len(inputs) == len(inputdimensions) and min(inputdimensions) >= 0
    require(is_valid, f"its inputdimensions are not the widths of {len(inputs)} input(s)")
    return concatenate(list(map(fitted, inputs, inputdimensions)), 1)


@operators.add(f"{ML}.ArrayFeatureExtractor", 1)
def _array_feature_extractor(x: Tracer, indices: Tracer) -> Tracer:
    x = x.along(1, 2) if x.rank == 1 else x
    return take(x, indices.reshape((product(indices.shape),)), x.axis(-1))


def _find(keys: Array, x: Tracer) -> Tracer:
    """Where each element of `x` last is among `keys`, or else their count. NaN matches NaN."""
    require(keys.size > 0, "it has no keys")
    is_text = keys.dtype.hasobject
    require(is_text == isinstance(x, Strings), "its keys and its input are not both strings")
    distinct, from_end = np.unique(keys[::-1], return_index=True)
    if is_text:
        nearest, is_found = find_strings(distinct, x)
    else:
        x = x.cast(DType.of(np.result_type(keys.dtype, x.dtype.numpy)))
        nearest = search_sorted(constant_like(x, distinct[:-1]), x)
        key = take(constant_like(x, distinct), nearest, 0)
        is_found = key.equals(x) | (key.is_nan() & x.is_nan())
    return where(is_found, entries(len(keys) - 1 - from_end, nearest), len(keys))


@operators.add(f"{ML}.OneHotEncoder", 1, strings=True)
def _one_hot_encoder(
    x: Tracer, *, cats_int64s: Ints = (), cats_strings: Sequence[str] = (), zeros: int = 1
) -> Tracer:
    categories, composer = column(cats_strings, cats_int64s), x.composer
    places = _find(categories, x if isinstance(x, Strings) else x.cast(DType.INT64))
    if not zeros:
        is_unknown = places.equals(len(categories)).cast(DType.INT64)
        count = composer.size_of(reduce_sum(is_unknown, range(places.rank)).reshape(()), 0)
        message = "{} of the {} inputs of a OneHotEncoder are not among its categories"
        composer.check(-count, message, (count, product(places.shape)))
    is_hot = places.along(0, places.rank + 1).equals(composer.iota(len(categories)))
    return is_hot.cast(DType.FLOAT32)


def _look_up(x: Tracer, keys: Array, values: Array, default: Any) -> Tracer:
    require(keys.size == values.size, f"it has {keys.size} keys for {values.size} values")
    return entries(np.append(values, np.array(default, values.dtype)), _find(keys.ravel(), x))


@operators.add(f"{ML}.CategoryMapper", 1, strings=True)
def _category_mapper(
    x: Tracer,
    *,
    cats_int64s: Ints,
    cats_strings: Sequence[str],
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Tracer:
    """The dtype of the input decides the direction."""
    strings, ints = column(cats_strings), column(ints=cats_int64s)
    if isinstance(x, Strings):
        return _look_up(x, strings, ints, default_int64)
    return _look_up(x, ints, strings, default_string)


@operators.add(f"{ML}.LabelEncoder", 1, strings=True)
def _label_encoder(
    x: Tracer,
    *,
    classes_strings: Sequence[str] = (),
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: Array | None = None,
    **attributes: Any,
) -> Tracer:
    if classes_strings:  # the form of opset 1
        return _category_mapper(
            x,
            cats_int64s=range(len(classes_strings)),
            cats_strings=classes_strings,
            default_int64=default_int64,
            default_string=default_string,
        )
    kinds = "strings", "int64s", "floats"
    keys, values = (
        attributes[f"{side}_tensor"]
        if f"{side}_tensor" in attributes
        else column(*(attributes.get(f"{side}_{kind}", ()) for kind in kinds))
        for side in ("keys", "values")
    )
    if default_tensor is None:
        defaults = {"O": default_string, "f": default_float}
        return _look_up(x, keys, values, defaults.get(values.dtype.kind, default_int64))
    is_valid = default_tensor.size == 1 and default_tensor.dtype == values.dtype
    require(is_valid, "its default_tensor must be one element, of the type of its values")
    return _look_up(x, keys, values, default_tensor.item())
