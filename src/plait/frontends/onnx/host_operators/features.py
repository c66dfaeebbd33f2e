"""The operators of ai.onnx.ml that prepare features."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from plait.frontends.onnx.host_operators.definitions import (
    ML,
    HostKernel,
    HostOperators,
    HostType,
    column,
    samples,
    shape_preserving,
)
from plait.frontends.onnx.registry import Ints, choose
from plait.ir.types import Array

operators = HostOperators()


def _per_feature(values: Sequence[float] | Array, x: Array) -> Array:
    """One value for all features, or one for each. Those lie along axis 1, or along a vector."""
    if len(values) == 1:
        return np.asarray(values[0])
    count = x.shape[min(x.ndim, 2) - 1]
    if len(values) != count:
        raise ValueError(f"it has {len(values)} values for {count} features")
    return np.resize(values, x.shape)


@operators.add(f"{ML}.Scaler")
def _scaler(*, offset: Sequence[float], scale: Sequence[float]) -> HostKernel:
    def scaled(x: Array) -> Array:
        wide = x if x.dtype == np.float64 else x.astype(np.float32)
        shift, factor = (_per_feature(v, x).astype(wide.dtype) for v in (offset, scale))
        return np.asarray((wide - shift) * factor)

    return shape_preserving(scaled, np.float32)


@operators.add(f"{ML}.Normalizer")
def _normalizer(*, norm: str = "MAX") -> HostKernel:
    norms: dict[str, Callable[[Array], Array]] = {
        "MAX": lambda x: x.max(-1, keepdims=True, initial=-np.inf),
        "L1": lambda x: abs(x).sum(-1, keepdims=True),
        "L2": lambda x: np.sqrt((x * x).sum(-1, keepdims=True)),
    }
    measure = choose("norm", norm, norms)

    def normalised(x: Array) -> Array:
        rows = samples(x).astype(np.float64)
        divisor = measure(rows)
        return np.reshape(rows / np.where(divisor == 0, 1, divisor), x.shape)

    return shape_preserving(normalised, np.float32)


@operators.add(f"{ML}.Imputer")
def _imputer(
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Ints = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> HostKernel:
    new = column(ints=imputed_value_int64s, floats=imputed_value_floats)
    old = replaced_value_float if imputed_value_floats else replaced_value_int64

    def imputed(x: Array) -> Array:
        is_missing = np.isnan(x) if math.isnan(old) else x == old
        return np.where(is_missing, _per_feature(new, x).astype(x.dtype), x)

    return shape_preserving(imputed, None)


@operators.add(f"{ML}.FeatureVectorizer")
def _feature_vectorizer(*, inputdimensions: Ints) -> HostKernel:
    def fitted(x: Array, width: int) -> Array:
        rows = np.atleast_2d(x)
        rows = rows.reshape(len(rows), math.prod(rows.shape[1:]))[:, :width]
        return np.pad(rows.astype(np.float32), [(0, 0), (0, width - rows.shape[1])])

    def run(*inputs: Array) -> list[Array]:
        return [np.hstack([fitted(*pair) for pair in zip(inputs, inputdimensions, strict=True)])]

    return HostKernel(run, lambda x, *_: [HostType(np.float32, (x.rows, sum(inputdimensions)))])


@operators.add(f"{ML}.OneHotEncoder")
def _one_hot_encoder(
    *, cats_int64s: Ints = (), cats_strings: Sequence[str] = (), zeros: int = 1
) -> HostKernel:
    categories = column(cats_strings, cats_int64s)

    def run(x: Array) -> list[Array]:
        is_hot = x.astype(categories.dtype)[..., None] == categories
        if not zeros and not (is_known := is_hot.any(-1)).all():
            raise ValueError(f"{x[~is_known].tolist()[0]!r} is not one of its categories")
        return [is_hot]

    return HostKernel(run, lambda x: [HostType(np.float32, (*x.shape, len(categories)))])


def _key(item: Hashable) -> Hashable:
    return None if item != item else item  # every NaN is the same key


def _lookup(keys: Array, values: Array, default: Any) -> HostKernel:
    table = dict(zip(map(_key, keys.ravel().tolist()), values.ravel().tolist(), strict=True))

    def found(x: Array) -> Array:
        items = [table.get(_key(item), default) for item in x.ravel().tolist()]
        return np.array(items, values.dtype).reshape(x.shape)

    return shape_preserving(found, values.dtype)


@operators.add(f"{ML}.CategoryMapper")
def _category_mapper(
    *,
    cats_int64s: Ints,
    cats_strings: Sequence[str],
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> HostKernel:
    """The dtype of the input decides the direction."""
    strings, ints = column(cats_strings), column(ints=cats_int64s)
    to_ints, back = _lookup(strings, ints, default_int64), _lookup(ints, strings, default_string)
    return HostKernel(
        lambda x: (to_ints if x.dtype == object else back).run(x),
        lambda x: (to_ints if x.dtype == object else back).infer(x),
    )


@operators.add(f"{ML}.LabelEncoder")
def _label_encoder(
    *,
    classes_strings: Sequence[str] = (),
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: Array | None = None,
    **table: Any,
) -> HostKernel:
    if classes_strings:  # the form of opset 1
        return _category_mapper(
            cats_int64s=range(len(classes_strings)),
            cats_strings=classes_strings,
            default_int64=default_int64,
            default_string=default_string,
        )
    keys, values = (
        table[f"{side}_tensor"]
        if f"{side}_tensor" in table
        else column(*(table.get(f"{side}_{kind}", ()) for kind in ("strings", "int64s", "floats")))
        for side in ("keys", "values")
    )
    default = {"O": default_string, "f": default_float}.get(values.dtype.kind, default_int64)
    return _lookup(keys, values, default if default_tensor is None else default_tensor.item())
