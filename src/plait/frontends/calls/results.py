"""The `Result` tree, which says how to build a function's return value from main's outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from plait.frontends.calls.guarded import Guarded, GuardedArray
from plait.records import dataclass


@dataclass(frozen=True)
class Output:
    """One of main's results. If it is complex, that has a last axis of 2.

    `type` is `np.ndarray`, or that of a Python or NumPy scalar. A run-time list gives a list of
    these. Equal outputs give the very same object.
    """

    position: int
    type: type = np.ndarray
    is_complex: bool = False


@dataclass(frozen=True, eq=False)
class PassedObject:
    """An argument or a captured object, returned as it is."""

    given: Guarded


@dataclass(frozen=True, eq=False)
class FixedObject:
    """The same object in every call."""

    value: Any


@dataclass(frozen=True, eq=False)
class OutputView:
    """A strided view of an output or of an input array's ref, in elements of that array's dtype."""

    base: Output | GuardedArray
    offset: int | Output
    shape: tuple[int | Output, ...]
    strides: tuple[int | Output, ...]


@dataclass(frozen=True, eq=False)
class Packed:
    """A tuple."""

    parts: tuple[Result, ...]


@dataclass(frozen=True, eq=False)
class Built:
    """`function(*parts)`, called once for each call, after the module has run."""

    function: Callable[..., Any]
    parts: Sequence[Result]


class BuiltContainer(Built):
    """A tuple, a list or a dict of its parts."""


class Selected(Built):
    """One of its parts, or a view of one."""


class WriteBack(Built):
    """A deferred mutation: applies its second part, a change, to its first, a caller's object."""


class Changing(Built):
    """A result whose parts also write back to the caller's objects."""


Result: TypeAlias = Output | PassedObject | FixedObject | OutputView | Packed | Built


def walk(result: Result) -> Iterator[Result]:
    yield result
    if isinstance(result, Packed | Built):
        for part in result.parts:
            yield from walk(part)
