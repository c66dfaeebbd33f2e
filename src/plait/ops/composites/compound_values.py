"""Composites for the containers of tensors: lists and optionals."""

from collections.abc import Sequence
from functools import reduce

from plait.errors import CompileError
from plait.ir.assumptions import ShapeError
from plait.ir.compound import ListType, OptionalType, Type, Unranked, as_claim
from plait.ir.fitting import common
from plait.ir.graph import IllTyped
from plait.ir.types import DType, TensorType
from plait.ops import containers
from plait.ops.composites.tracer import Tracer, TracingBuilder


def is_vacant(x: Tracer) -> bool:
    """Whether `x` is known to hold nothing, so that it can have whatever type is wanted."""
    node = x.value.node
    return bool(node and not node.inputs and not x.value.is_tensor)


def common_type(a: Type, b: Type) -> Type:
    """The type that values of both can be given by `coerce`."""
    if (found := common(optional_if(a, [b]), optional_if(b, [a]))) is None:
        raise IllTyped(f"a value cannot be both {a} and {b}")
    return found


def optional_if(type: Type, others: Sequence[Type]) -> Type:
    """`type`, as an optional if any of `others` is one."""
    if isinstance(type, OptionalType) or not any(isinstance(x, OptionalType) for x in others):
        return type
    return OptionalType(as_claim(type))


def coerce(x: Tracer, type: Type) -> Tracer:
    """`x` in an optional, if `type` is one. A vacant `x` gets just that type."""
    if isinstance(type, OptionalType) and not isinstance(x.type, OptionalType):
        content = coerce(x, type.content)
        return x.composer.hold(containers.MakeOptional(content.type), content)
    if is_vacant(x) and isinstance(type, OptionalType):
        return x.composer.hold(containers.MakeOptional(type.content))
    if is_vacant(x) and isinstance(type, ListType):
        return x.composer.hold(containers.MakeList(type.item))
    return x


def content(x: Tracer) -> Tracer:
    """What an optional holds. Anything else is its own content."""
    if not isinstance(x.type, OptionalType):
        return x
    if is_vacant(x):
        raise ShapeError("the optional holds nothing")
    return x.composer.hold(containers.Content(), x)


def empty_list(composer: TracingBuilder, dtype: DType) -> Tracer:
    return composer.hold(containers.MakeList(Unranked(dtype)))


def make_list(items: Sequence[Tracer]) -> Tracer:
    type = reduce(common_type, (item.type for item in items))
    return items[0].composer.hold(containers.MakeList(type), *items)


def insert(items: Tracer, item: Tracer, position: Tracer | None = None) -> Tracer:
    items = coerce(items, ListType(item.type))
    return items.composer.hold(containers.ListInsert(), items, item, *filter(None, [position]))


def item_at(items: Tracer, position: Tracer) -> Tracer:
    return items.composer.hold(containers.ListItem(), _occupied(items), position)


def join(items: Tracer, axis: int, *, stacks: bool) -> Tracer:
    type = _occupied(items).type
    if not (isinstance(type, ListType) and isinstance(type.item, TensorType)):
        raise CompileError(f"cannot join the items of {type}: their rank is not known")
    rank = type.item.rank + stacks
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} is out of range for the items of {type}")
    return items.composer.hold(containers.ListJoin(axis % rank, stacks), items)


def _occupied(items: Tracer) -> Tracer:
    if is_vacant(items):
        raise ShapeError("the sequence is empty")
    return items
