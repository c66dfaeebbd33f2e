"""Passes tensors to a plan and back, with no copies."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch._prims_common import make_contiguous_strides_for

from plait.frontends.torch.capture import example_of, memory_order
from plait.frontends.torch.program import DTYPES
from plait.ir.sizes import LARGEST
from plait.ir.types import Array

_NUMPY = {getattr(torch, name.removeprefix("torch.")): d.numpy for name, d in DTYPES.items()}

# All of memory from address 1. `Tensor.numpy` would mark the user's storage as written to, and as
# never again resizable.
_MEMORY = memoryview((ctypes.c_char * (sys.maxsize - 1)).from_address(1)).toreadonly()


def borrow(tensor: torch.Tensor) -> Array:
    """A read-only view of a contiguous tensor. It is valid only while that keeps its memory."""
    if address := tensor.const_data_ptr():
        return np.ndarray(tensor.shape, _NUMPY[tensor.dtype], _MEMORY, address - 1)
    if tensor.numel() and not tensor._is_zerotensor():
        raise RuntimeError("a tensor that has elements has no memory")
    return np.zeros(tensor.shape, _NUMPY[tensor.dtype])


def borrow_bytes(address: int, count: int) -> memoryview:
    return _MEMORY[address - 1 : address - 1 + count]


def reader(value: Any) -> Callable[[Any], Array]:
    """Makes a plan's input from an argument that is like the traced `value`."""
    if not isinstance(value, torch.Tensor):
        is_int = not isinstance(example_of(value), bool | float)
        return _carry_int if is_int else np.asarray
    order = memory_order(value)
    if list(order) == sorted(order):
        return _read
    return lambda tensor: _read(tensor.permute(order))


def _read(tensor: torch.Tensor) -> Array:
    if tensor.is_contiguous() and not tensor.is_neg():
        return borrow(tensor)
    copy = tensor.detach().resolve_neg().contiguous()
    return np.asarray(_bits(copy).numpy().view(_NUMPY[tensor.dtype]))


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(torch.int16) if tensor.dtype is torch.bfloat16 else tensor


def _carry_int(number: int) -> Array:
    if abs(number) > LARGEST:
        raise OverflowError(f"{number} is too large for a size")
    return np.empty((0, max(number, 0), max(-number, 0)), np.uint8)


def writer(value: torch.Tensor) -> Callable[[Array], torch.Tensor]:
    """Makes, from a plan's output, a tensor that has the strides of the traced `value`."""
    wrap = _from_bfloat16 if value.dtype is torch.bfloat16 else torch.from_numpy
    shape, strides, order = tuple(value.shape), value.stride(), memory_order(value)
    if all(isinstance(n, int) for n in (*shape, *strides)) and _is_dense(shape, strides, order):
        if strides == make_contiguous_strides_for(shape) and 0 not in shape:
            return wrap
        return lambda array: _restrided(wrap(array), shape, strides)
    if list(order) == sorted(order):
        return wrap
    inverse = sorted(range(len(order)), key=order.__getitem__)
    return lambda array: wrap(array.transpose(inverse))


def _restrided(tensor: torch.Tensor, shape: Sequence[int], strides: Sequence[int]) -> torch.Tensor:
    """In place, so that autograd does not take the result for a view."""
    return tensor.as_strided_(shape, strides)


def _is_dense(shape: Sequence[int], strides: Sequence[int], order: Sequence[int]) -> bool:
    dense = make_contiguous_strides_for([shape[axis] for axis in order])
    pairs = zip(order, dense, strict=True)
    return 0 in shape or all(shape[axis] == 1 or strides[axis] == n for axis, n in pairs)


def _from_bfloat16(array: Array) -> torch.Tensor:
    return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
