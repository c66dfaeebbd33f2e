"""The calling convention of a jitted function's variant, as data that the native core reads.

Guards find objects and test them. Input bindings turn some of those objects into the plan's inputs.
Output specs build the result. Each refers to guards or earlier specs by position.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple


class Step(IntEnum):
    """How a guard finds its object, which may be absent."""

    POSITIONAL = 0  # the argument number `key`
    KEYWORD = 1  # the argument named `key`
    HOLDER = 2  # `key` itself
    ITEM = 3  # item `key` of the parent, a tuple or a list whose length has been tested
    ENTRY = 4  # the parent, a dict, at `key`
    ATTRIBUTE = 5  # the parent's attribute `key`
    CELL = 6  # what is in cell number `key` of the parent, a function
    CONTEXT = 7  # the value of the context variable `key`
    CONVERSION = 8  # `key(parent)`, unless that is None


class Test(IntEnum):
    """What a guard checks.

    From `TYPE` on, the object's type must be exactly the guard's `kind`.
    """

    ABSENT = 0
    SAME = 1  # it is `expected`
    TYPE = 2
    EQUAL = 3  # to `expected`
    BITS = 4  # a number with the bits of `expected`
    LENGTH = 5  # a tuple or a list of `expected` items
    KEYS = 6  # a dict with just the keys `expected`, in that order
    CODE = 7  # a function whose code and globals are the pair `expected`
    ARRAY = 8  # `expected` is a dtype, in either byte order, and a shape in which -1 is any length
    PREDICATE = 9  # `expected(object)` is True


class Guard(NamedTuple):
    """One check of a call: finds an object by a `step` from guard `parent`'s, and tests it."""

    parent: int  # 0 for the steps that need none
    step: Step
    key: Any
    test: Test
    kind: type | None = None
    expected: Any = None


class Pair(NamedTuple):
    """An identity guard: the objects of two guards must be the same object, or must not."""

    first: int
    second: int
    is_same: bool


class Role(IntEnum):
    """How an input is passed to the plan.

    A complex number or array reaches the plan as a real one, with a last axis of 2.
    """

    NUMBER = 0  # a Python or NumPy scalar
    SIZE = 1  # an int that is not negative, as the last length of an empty array bool[0, n]
    READ = 2  # an array with any strides
    VIEWED = 3  # a C-ordered array, since the result may be a view of it
    WRITTEN = 4  # a C-ordered, writable array that overlaps no other input


class InputBinding(NamedTuple):
    """Binds an input of the plan to the object of its single guard.

    Or `arrange(*objects)` gives a tuple of inputs, or None to refuse the call. The first has the
    role, and the others are read.

    With `weights`, the magnitudes of the array's strides must compare as those do, and be 0 where
    they are. The input is then the array transposed by `order`.
    """

    role: Role
    guards: tuple[int, ...]
    arrange: Callable[..., tuple[Any, ...] | None] | None = None
    weights: tuple[float, ...] = ()
    order: tuple[int, ...] = ()


class OutputSource(IntEnum):
    """Where an `OutputSpec` gets its object."""

    OUTPUT = 0  # the plan's output number `value`
    SCALAR = 1  # that output, which has rank 0, as a NumPy scalar
    NUMBER = 2  # or as a Python number
    PROBE = 3  # the object of guard number `value`
    CONSTANT = 4  # `value` itself
    TUPLE = 5  # of the parts
    CALL = 6  # `value(*parts)`


class OutputSpec(NamedTuple):
    """One node of the result's pytree. `parts` are the positions of earlier specs."""

    source: OutputSource
    value: Any = None
    parts: tuple[int, ...] = ()


class Convention(NamedTuple):
    """A variant's guards, input bindings (`feeds`) and output specs (`pieces`).

    The last spec is the result. Unless `needs_elements` is set, the specs only take views of
    arrays, and put them into tuples, lists and dicts that are results or arguments. So the arrays
    may stay on a device. Otherwise an entry refuses mirrors, the arrays that stand for device
    memory.
    """

    positional: int
    keywords: tuple[str, ...]  # in the order of the call, which `**kwargs` shows
    guards: tuple[Guard, ...]
    feeds: tuple[InputBinding, ...]
    pieces: tuple[OutputSpec, ...]
    pairs: tuple[Pair, ...]
    needs_elements: bool = True
