"""Tuples, lists and optionals. All are immutable, and hold references to their items.

A position is a rank-0 int64 tensor. A negative one counts from the end, and one that is out of
range raises IndexError.
"""

from collections.abc import Sequence

from plait.ir.compound import ANY, FLAG, INTEGER, ListType, OptionalType, TupleType, Type
from plait.ir.fitting import common, fits
from plait.ir.graph import Control, IllTyped, require
from plait.ir.types import TensorType
from plait.records import dataclass

NO_SUCH_POSITION = "position {} is out of range for a list of length {}"


@dataclass(frozen=True)
class MakeTuple(Control):
    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        return (TupleType(tuple(inputs)),)


@dataclass(frozen=True)
class Untuple(Control):
    """Gives all the items of a tuple."""

    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        if len(inputs) != 1 or not isinstance(inputs[0], TupleType):
            raise IllTyped(f"{list(inputs)} is not one tuple")
        return inputs[0].items


@dataclass(frozen=True)
class MakeList(Control):
    """The list of its inputs."""

    item: Type

    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        for type in inputs:
            require(fits(type, self.item), f"{ListType(self.item)} cannot hold {type}")
        return (ListType(self.item),)


@dataclass(frozen=True)
class ListInsert(Control):
    """`(list, item, position)` puts the item before that position, which may be the length.

    `(list, item)` appends it, in constant time if nothing else holds the list. The new list's type
    claims only what is true of the item too.
    """

    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        type = _list((inputs[0], *inputs[2:]), positions=int(len(inputs) > 2))
        if (item := common(type.item, inputs[1])) is None:
            raise IllTyped(f"{type} cannot hold {inputs[1]}")
        return (ListType(item),)


@dataclass(frozen=True)
class ListErase(Control):
    """`(list, position)` gives the list without that item."""

    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        return (_list(inputs, positions=1),)


@dataclass(frozen=True)
class ListItem(Control):
    """`(list, position)` gives that item."""

    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        return (_list(inputs, positions=1).item,)


@dataclass(frozen=True)
class ListLength(Control):
    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        _list(inputs, positions=0)
        return (INTEGER,)


@dataclass(frozen=True)
class ListJoin(Control):
    """Concatenates a list of tensors along `axis`, or `stacks` them along a new one.

    Items that do not fit together raise ValueError. So does an empty list, unless there is a second
    input, which is then the result.
    """

    axis: int
    stacks: bool

    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        item = _list(inputs[:1], positions=0).item
        if not isinstance(item, TensorType) or not 0 <= self.axis < item.rank + self.stacks:
            raise IllTyped(f"cannot join {inputs[0]} along axis {self.axis}")
        after = item.shape[self.axis + (not self.stacks) :]
        joined = item.with_shape((*item.shape[: self.axis], ANY, *after))
        require(all(fits(type, joined) for type in inputs[1:]), "the default does not fit")
        return (joined,)


@dataclass(frozen=True)
class MakeOptional(Control):
    """An optional that holds the one input, or nothing if there is none."""

    content: Type

    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        is_valid = len(inputs) <= 1 and all(fits(type, self.content) for type in inputs)
        require(is_valid, f"{OptionalType(self.content)} cannot hold {list(inputs)}")
        return (OptionalType(self.content),)


@dataclass(frozen=True)
class IsPresent(Control):
    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        _optional(inputs)
        return (FLAG,)


@dataclass(frozen=True)
class Content(Control):
    """Unwraps an optional. An empty one raises ValueError."""

    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        return (_optional(inputs).content,)


def _optional(inputs: Sequence[Type]) -> OptionalType:
    if len(inputs) != 1 or not isinstance(inputs[0], OptionalType):
        raise IllTyped(f"it takes one optional, not {list(inputs)}")
    return inputs[0]


def _list(inputs: Sequence[Type], positions: int) -> ListType:
    if not isinstance(inputs[0], ListType) or list(inputs[1:]) != [INTEGER] * positions:
        raise IllTyped(f"it takes a list and {positions} position(s), not {list(inputs)}")
    return inputs[0]
