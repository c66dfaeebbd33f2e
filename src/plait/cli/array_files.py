"""Files of arrays: NumPy's .npy and .npz, and ONNX's .pb. None is ever unpickled."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.cli.terminal import UsageError
from plait.files import replacing
from plait.frontends import signatures

SUFFIXES = (".npy", ".npz", ".pb")

_NUMPY_MAGICS = (b"\x93NUMPY", b"PK")


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """An array that the file gives no name has the name ""."""
    try:
        return _read_tensor(path) if path.suffix.lower() == ".pb" else _read_numpy(path)
    except OSError as error:
        raise UsageError(f"cannot read {str(path)!r}: {error.strerror or error}") from None
    except Exception as error:  # each layer of each format has error types of its own
        raise UsageError(f"{str(path)!r} is not a valid {path.suffix} file: {error}") from None


def _read_numpy(path: Path) -> dict[str, NDArray[Any]]:
    with open(path, "rb") as file:
        if signatures.recognise(file.peek()[: signatures.LENGTH]) == signatures.LFS_POINTER:
            raise ValueError(f"it is {signatures.LFS_POINTER}")
        if not (start := file.peek()[:16]).startswith(_NUMPY_MAGICS):
            raise ValueError(f"it starts with {start!r}" if start else "it is empty")
        loaded = np.load(file, allow_pickle=False)
        return {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)


def _read_tensor(path: Path) -> dict[str, NDArray[Any]]:
    from onnx import TensorProto, numpy_helper

    tensor = TensorProto.FromString(path.read_bytes())
    if tensor.data_type == TensorProto.UNDEFINED or tensor.data_location == TensorProto.EXTERNAL:
        raise ValueError("it is not an ONNX tensor with its data inside")
    return {tensor.name: numpy_helper.to_array(tensor)}


def restored(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """NumPy's files keep only the width of a dtype that NumPy lacks, such as bfloat16."""
    is_raw = array.dtype == np.dtype(f"V{dtype.itemsize}") and dtype.isbuiltin != 1
    return array.view(dtype) if is_raw else array


def as_tables(outputs: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    """An output that has a dict for each row, as a classifier's may, becomes a matrix."""
    return {
        name: np.array([[*row.values()] for row in x], np.float32) if isinstance(x, list) else x
        for name, x in outputs.items()
    }


def _storable(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.hasobject:
        return array.astype(str)
    return array.view(f"V{array.itemsize}") if array.dtype.isbuiltin == 2 else array


def write_arrays(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Like `np.savez`, which cannot take the names "file" and "allow_pickle"."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as zipped:
        for name, array in arrays.items():
            with zipped.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, _storable(array), allow_pickle=False)
