"""Decodes ONNX tensors, whether they are stored in the model or in files beside it."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from plait.errors import ModelError
from plait.ir.limits import MAX_SPARSE_BYTES
from plait.ir.types import Array, describe_excess

ReadExternal: TypeAlias = Callable[[str, int, int], memoryview]
"""Given a file's location, an offset and a length: those bytes, or fewer if the file ends first.

The location is the model's text. Whoever opens the file checks that it is in the model's folder.
"""


def numpy_dtype(code: int) -> np.dtype[Any]:
    """The dtype for one of ONNX's element types; `object` for strings and unknown types."""
    known = code in helper.get_all_tensor_dtypes()
    return np.dtype(helper.tensor_dtype_to_np_dtype(code) if known else object)


def type_name(code: int) -> str:
    known = code in TensorProto.DataType.values()
    return TensorProto.DataType.Name(code).lower() if known else f"number {code}"


class TensorReader:
    def __init__(self, read_external: ReadExternal | None) -> None:
        self._read_external = read_external
        self._sparse_bytes = 0

    def dense(self, tensor: TensorProto, raw: memoryview | None = None) -> Array:
        """`raw` is the tensor's raw data, where that was detached. The result is a view of it."""
        try:
            _check_shape(tensor.name, tensor.dims)
            if tensor.data_type not in helper.get_all_tensor_dtypes():
                raise ValueError(f"its type is {type_name(tensor.data_type)}")
            if tensor.data_location == TensorProto.EXTERNAL:
                raw = self._external(tensor)
            if raw is None:
                return numpy_helper.to_array(tensor)
            dtype = numpy_dtype(tensor.data_type)
            if dtype.isbuiltin == 1 and dtype.kind in "iuf":
                return np.frombuffer(raw, dtype).reshape(tensor.dims)
            whole = TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=bytes(raw))
            return numpy_helper.to_array(whole)
        except (KeyError, TypeError, ValueError) as error:
            raise ModelError(f"the tensor {tensor.name!r} is malformed: {error}") from None

    def sparse(self, tensor: SparseTensorProto) -> Array:
        values, indices = self.dense(tensor.values), self.dense(tensor.indices)
        try:
            _check_shape(tensor.values.name, tensor.dims)
            self._sparse_bytes += math.prod(tensor.dims) * values.itemsize
            if self._sparse_bytes > MAX_SPARSE_BYTES:
                raise ModelError(
                    f"with {tensor.values.name!r}, the sparse weights take over "
                    f"{MAX_SPARSE_BYTES >> 30} GiB when made dense, which is the limit"
                )
            array = np.zeros(tensor.dims, values.dtype)
            if indices.ndim == 1:
                array.reshape(-1)[indices] = values
            else:
                array[tuple(indices.T)] = values
        except (IndexError, ValueError) as error:
            raise ModelError(f"the tensor {tensor.values.name!r} is malformed: {error}") from None
        return array

    def _external(self, tensor: TensorProto) -> memoryview:
        fields = {entry.key: entry.value for entry in tensor.external_data}
        if not fields.get("location"):
            raise ValueError("it is stored in another file, but does not say which")
        where = f"the tensor {tensor.name!r} is stored in the file {fields['location']!r}"
        if self._read_external is None:
            raise ModelError(f"{where}; load the model from its path, so that the file is found")
        whole = -(-math.prod(tensor.dims) * _stored_bits(tensor.data_type) // 8)
        offset, length = int(fields.get("offset", 0)), int(fields.get("length", whole))
        if min(offset, length) < 0 or not isinstance(fields["location"], str):
            raise ValueError("its place in an external file is not valid")
        raw = self._read_external(fields["location"], offset, length)
        if len(raw) < length:
            raise ModelError(f"{where}, which is too short to hold it")
        return raw


def _stored_bits(code: int) -> int:
    """Of an element in a file, where those that are narrower than a byte are packed."""
    narrow = re.match(r"(?:u?int|float)([246])(?!\d)", type_name(code))
    return int(narrow[1]) if narrow else 8 * numpy_dtype(code).itemsize


def _check_shape(name: str, shape: Sequence[int]) -> None:
    if excess := describe_excess(shape):
        raise ModelError(f"the tensor {name!r} has {excess}")
