"""The types of cotangents, their zeros and their sums.

| Primal | Cotangent |
|---|---|
| Tensor | A tensor of the same type |
| List | A list of optionals. An item that is absent, or beyond its end, is zero |
| Optional, tuple | An optional, which is zero if absent. A tuple keeps only items with floats |

So a zero is made from a type alone, and no container has to be saved for the backward pass.
The tensors here are in the stored form of `masks.py`.
"""

from collections.abc import Sequence

from plait.ir.compound import ANY, TOKEN, ListType, OptionalType, TupleType, Type, map_sizes
from plait.ir.graph import IllTyped
from plait.ir.types import TensorType
from plait.ops import containers
from plait.ops.composites.branches import branch
from plait.ops.composites.loops import Iteration, LoopOutputs, loop
from plait.ops.composites.tracer import Tracer, TracingBuilder
from plait.ops.effects import NewToken
from plait.transforms.autodiff.activity import holds_floats
from plait.transforms.autodiff.masks import UNUSED


def cotangent_type(type: Type) -> Type:
    match type:
        case ListType(item):
            return ListType(OptionalType(_held_type(item)))
        case OptionalType(content):
            return OptionalType(_held_type(content))
        case TupleType(items):
            return OptionalType(TupleType(tuple(map(_held_type, filter(holds_floats, items)))))
    return type


def _held_type(type: Type) -> Type:
    return map_sizes(cotangent_type(type), lambda _: ANY)


def zero(composer: TracingBuilder, type: Type) -> Tracer:
    """`type` is that of a cotangent."""
    match type:
        case TensorType(dtype, shape):
            return composer.constant(UNUSED, dtype).broadcast(shape)
        case ListType(item):
            return composer.hold(containers.MakeList(item))
        case OptionalType(content):
            return composer.hold(containers.MakeOptional(content))
    if type != TOKEN:
        raise IllTyped(f"{type} has no zero")
    return composer.hold(NewToken())


def conformed(x: Tracer, type: Type) -> Tracer:
    """A tensor gets the very sizes of `type`, which are known to be equal to its own."""
    return x.reshape(type.shape) if isinstance(type, TensorType) else x


def present(x: Tracer, type: Type) -> Tracer:
    """`x` in an optional of this type."""
    assert isinstance(type, OptionalType)
    return x.composer.hold(containers.MakeOptional(type.content), x)


def content(optional: Tracer, type: Type) -> Tracer:
    """The cotangent, of this type, that an optional stands for."""
    composer = optional.composer
    arms = (
        lambda: [zero(composer, type)],
        lambda: [conformed(composer.hold(containers.Content(), optional), type)],
    )
    return branch(composer.hold(containers.IsPresent(), optional), arms)[0]


def total(a: Tracer, b: Tracer) -> Tracer:
    composer = a.composer
    match a.type:
        case TensorType():
            return a + conformed(b, a.type)
        case TupleType():
            pairs = zip(*(composer.control(containers.Untuple(), x) for x in (a, b)), strict=True)
            return composer.hold(containers.MakeTuple(), *(total(x, y) for x, y in pairs))
        case OptionalType():
            return _total_of_optionals(a, b)
        case ListType():

            def add_item(step: Iteration) -> LoopOutputs:
                item = composer.hold(containers.ListItem(), b, step.counter)
                return LoopOutputs([added_at(step.carried[0], step.counter, item)])

            return loop(composer, composer.size_of(length(b), 0), [a], add_item)[0][0]
    return composer.hold(NewToken(), a, b)


def _total_of_optionals(a: Tracer, b: Tracer) -> Tracer:
    composer = a.composer

    def both() -> Sequence[Tracer]:
        return [present(total(*(composer.hold(containers.Content(), x) for x in (a, b))), a.type)]

    def first_and_maybe_second() -> Sequence[Tracer]:
        return branch(composer.hold(containers.IsPresent(), b), (lambda: [a], both))

    return branch(composer.hold(containers.IsPresent(), a), (lambda: [b], first_and_maybe_second))[
        0
    ]


def length(items: Tracer) -> Tracer:
    return items.composer.hold(containers.ListLength(), items)


def absent_item(items: Tracer) -> Tracer:
    assert isinstance(items.type, ListType)
    return zero(items.composer, items.type.item)


def extended(items: Tracer, count: Tracer) -> Tracer:
    """The same cotangent of a list, with at least `count` items."""

    def append(step: Iteration) -> LoopOutputs:
        longer = items.composer.hold(containers.ListInsert(), *step.carried, absent_item(items))
        return LoopOutputs([longer], go=length(longer) < count)

    return loop(items.composer, None, [items], append, length(items) < count)[0][0]


def removed_at(items: Tracer, position: Tracer) -> tuple[Tracer, Tracer]:
    """The cotangent of a list without one item, and the optional that stood there."""
    items, hold = extended(items, position + 1), items.composer.hold
    item = hold(containers.ListItem(), items, position)
    return hold(containers.ListErase(), items, position), item


def added_at(items: Tracer, position: Tracer, optional: Tracer) -> Tracer:
    rest, old = removed_at(items, position)
    return items.composer.hold(containers.ListInsert(), rest, total(old, optional), position)
