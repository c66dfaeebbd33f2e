"""Restores aliasing after a call: results that share a storage become views of one buffer.

A result comes as its elements and its location: the number of a storage, an offset and strides.
The number -1 stands for the first of the arguments' storages, and 0 for one that nothing shares.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.ir.types import Array


class _Member(NamedTuple):
    array: Array
    offset: int  # in bytes, as are the strides
    strides: tuple[int, ...]
    results: list[Array]  # the list that holds it, and its position there
    position: int
    is_item: bool  # of a list of run-time length. Other results know if they are an argument

    @property
    def extent(self) -> tuple[int, int]:
        """From its first byte to past its last."""
        reaches = [(n - 1) * step for n, step in zip(self.array.shape, self.strides, strict=True)]
        low, high = (sum(pick(x, 0) for x in reaches) for pick in (min, max))
        return self.offset + low, self.offset + high + self.array.itemsize


def shared(arguments: dict[int, tuple[Array, Array]], *results: Any) -> list[list[Array]]:
    """Returns the arrays of each result, with those that alias rebuilt as views.

    Each result is a list of arrays, or a tuple of one, and then the parts of their locations.

    `arguments` has, by number, an argument and the flat memory that its storage is. It lacks those
    that a result can be only as a whole, which the result knows by itself.
    """
    lists = [list(result[0]) for result in results]
    numbers = [number for result in results for number in result[1]]
    if not numbers or (min(numbers) >= 0 and len(set(numbers)) == len(numbers)):
        return lists
    groups: dict[int, list[_Member]] = {}
    for arrays, (elements, *location) in zip(lists, results, strict=True):
        for position, (number, *steps) in enumerate(zip(*location, strict=True)):
            if number and (array := arrays[position]).size:
                offset, *strides = (n * array.itemsize for n in steps)
                place = arrays, position, type(elements) is list
                groups.setdefault(number, []).append(_Member(array, offset, (*strides,), *place))
    for number, members in groups.items():
        if number in arguments:
            argument, memory = arguments[number]
            _rebuild([x for x in members if x.is_item], memory, 0, argument)
            _rebuild([x for x in members if not x.is_item], memory, 0, None)
        elif number > 0 and len(members) > 1:
            _rebuild(members, *_memory(members))
    return lists


def _memory(members: Sequence[_Member]) -> tuple[Array, int, Array | None]:
    """Flat memory that holds them all, the offset of its start, and a member that lies in it."""
    lows, highs = zip(*(member.extent for member in members), strict=True)
    low, high = min(lows), max(highs)
    for member in members:
        axes = zip(member.array.shape, member.strides, member.array.strides, strict=True)
        is_alike = all(n == 1 or 0 < wanted == stride for n, wanted, stride in axes)
        if is_alike and member.extent == (low, high) and member.array.nbytes == high - low:
            return member.array.ravel("K"), low, member.array
    memory = np.zeros(high - low, np.uint8)
    for member in members:
        _view(member, memory, low)[...] = member.array
    return memory, low, None


def _rebuild(members: Sequence[_Member], memory: Array, start: int, known: Array | None) -> None:
    """Views that are alike in every way become one object, which is `known` if that is one."""
    views = {} if known is None else {_identity(known): known}
    for member in members:
        view = _view(member, memory, start)
        member.results[member.position] = views.setdefault(_identity(view), view)


def _view(member: _Member, memory: Array, start: int) -> Array:
    shape, dtype = member.array.shape, member.array.dtype
    if not memory.dtype.isnative:  # an argument's, whose copy the plan has read
        dtype = dtype.newbyteorder()
    return np.ndarray(shape, dtype, memory, member.offset - start, member.strides)


def _identity(array: Array) -> object:
    return array.ctypes.data, array.shape, array.strides, array.dtype
