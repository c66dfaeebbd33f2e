"""After a call, makes its results views of one memory wherever the program says that they are.

A result comes as its elements and its location: the number of a storage, an offset and strides.
The number -1 stands for the first of the arguments' storages, and 0 for one that nothing shares.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from plait.ir.types import Array


class _Member(NamedTuple):
    results: list[Array]  # the list that holds it, and its position there
    position: int
    is_item: bool  # of a list of run-time length. Other results know if they are an argument
    offset: int
    strides: tuple[int, ...]

    @property
    def extent(self) -> tuple[int, int]:
        """From its first element in memory to past its last."""
        shape = self.results[self.position].shape
        reaches = [(n - 1) * step for n, step in zip(shape, self.strides, strict=True)]
        low, high = (sum(pick(x, 0) for x in reaches) for pick in (min, max))
        return self.offset + low, self.offset + high + 1


def shared(arguments: dict[int, tuple[Array, Array]], *results: Any) -> list[list[Array]]:
    """Each result is a list of arrays, or a tuple of one, and then the parts of their locations.

    `arguments` has, by number, an argument and the flat memory that its storage is. It lacks those
    that a result can be only as a whole, which the result knows by itself.
    """
    lists = [list(result[0]) for result in results]
    numbers = [number for result in results for number in result[1]]
    if not numbers or (min(numbers) >= 0 and len(set(numbers)) == len(numbers)):
        return lists
    groups: dict[int, list[_Member]] = {}
    for arrays, (elements, *location) in zip(lists, results, strict=True):
        for position, (number, offset, *strides) in enumerate(zip(*location, strict=True)):
            if number and arrays[position].size:
                member = _Member(arrays, position, type(elements) is list, offset, (*strides,))
                groups.setdefault(number, []).append(member)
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
        array = member.results[member.position]
        is_alike = all(
            n == 1 or 0 < step == stride // array.itemsize
            for n, step, stride in zip(array.shape, member.strides, array.strides, strict=True)
        )
        if is_alike and member.extent == (low, high) and array.size == high - low:
            return array.ravel("K"), low, array
    memory = np.zeros(high - low, array.dtype)
    for member in members:
        _view(member, memory, low)[...] = member.results[member.position]
    return memory, low, None


def _rebuild(members: Sequence[_Member], memory: Array, start: int, known: Array | None) -> None:
    """Views that are alike in every way become one object, which is `known` if that is one."""
    views = {} if known is None else {_identity(known): known}
    for member in members:
        view = _view(member, memory, start)
        member.results[member.position] = views.setdefault(_identity(view), view)


def _view(member: _Member, memory: Array, start: int) -> Array:
    size, shape = memory.itemsize, member.results[member.position].shape
    strides = [step * size for step in member.strides]
    return np.ndarray(shape, memory.dtype, memory, (member.offset - start) * size, strides)


def _identity(array: Array) -> object:
    return array.ctypes.data, array.shape, array.strides
