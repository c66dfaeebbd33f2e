"""Flattens pytrees: numbers and arrays in tuples, named tuples, lists, dicts and dataclasses."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from plait.errors import CompileError, InputError
from plait.frontends.numpy import conversion
from plait.frontends.numpy.arrays import Array
from plait.frontends.numpy.tensors import TracedTensor
from plait.frontends.python.attributes import get_attribute
from plait.frontends.python.branching import dispatch
from plait.frontends.python.bridge import entries
from plait.frontends.python.context import Context
from plait.frontends.python.objects import (
    Box,
    Fields,
    GuardedObject,
    Items,
    TaggedUnion,
    is_array,
    is_list,
    is_number,
    new_box,
    new_list,
    type_of,
)
from plait.frontends.python.promotion import blended
from plait.frontends.traced.values import Abstract
from plait.records import dataclass


@dataclass(frozen=True)
class TreeLeaf:
    """A number or an array in a pytree."""

    name: str  # as the user would write it
    type: type
    tensor: TracedTensor
    value: Abstract = None  # what it was read from

    @property
    def is_inexact(self) -> bool:
        return self.tensor.dtype.kind in "fc"

    def like(self, tensor: TracedTensor) -> Abstract:
        """A new value. It is a scalar if this is one, and the tensor has no axes."""
        if self.type is np.ndarray or tensor.ndim:
            return Array.holding(tensor)
        is_same = tensor.dtype == self.tensor.dtype
        return conversion.scalar(tensor, self.type if is_same else tensor.dtype.type)


@dataclass(frozen=True)
class Tree:
    """A pytree: a container, None, or a leaf with the elements that it had when flattened."""

    type: type
    children: dict[Any, Tree]
    leaf: TreeLeaf | None = None

    @staticmethod
    def slot() -> Tree:
        """A place for any value."""
        return Tree(object, {})

    @property
    def leaves(self) -> list[TreeLeaf]:
        return [self.leaf] if self.leaf else [x for c in self.children.values() for x in c.leaves]

    def build(self, context: Context, leaves: Iterable[Abstract]) -> Abstract:
        """New containers of this structure, with the next values as their leaves."""
        trace, remaining = context.trace, iter(leaves)
        if self.leaf or self.type is object:
            return next(remaining)
        if self.type is type(None):
            return None
        parts = {key: child.build(context, remaining) for key, child in self.children.items()}
        if issubclass(self.type, tuple):
            return tuple.__new__(self.type, parts.values())
        if self.type is list:
            return new_list(trace, list(parts.values()))
        return new_box(trace, self.type, Fields.of(parts))

    def holding(self, context: Context, tensors: Iterable[TracedTensor]) -> Abstract:
        return self.build(context, map(TreeLeaf.like, self.leaves, tensors))

    def matching(self, context: Context, value: Abstract, name: str) -> Iterator[TracedTensor]:
        """The leaves of a tangent or a cotangent of this tree. None stands for zeros."""
        if value is None:
            yield from (zeros_like(x.tensor) for x in self.leaves)
        elif self.leaf:
            yield _conformed(flatten(context, value, name), self.leaf, name)
        else:
            children = children_of(context, value, name)
            if children is None or children.keys() != self.children.keys():
                raise InputError(f"{name} does not have the structure of the value that it is for")
            for key, child in self.children.items():
                yield from child.matching(context, children[key], _path(name, self.type, key))


def zeros_like(x: TracedTensor) -> TracedTensor:
    return x.map(lambda plane: plane.like(0).broadcast(plane.shape))


def _conformed(given: Tree, like: TreeLeaf, name: str) -> TracedTensor:
    if not given.leaf:
        raise InputError(f"{name} is a {given.type.__name__}, but it is for a number or an array")
    x, model = given.leaf.tensor, like.tensor
    equal = map(x.trace.assumptions.assume_equal, x.shape, model.shape)
    if x.ndim != model.ndim or not all(equal):
        shapes = map(x.trace.assumptions.show, (x.shape, model.shape))
        raise InputError("{} has the shape {}, but is for a value of {}".format(name, *shapes))
    if x.dtype.kind == "c" and model.dtype.kind != "c":
        raise InputError(f"{name} is complex, but is for a real value")
    return x.reshape(model.shape).astype(model.dtype)


def flatten(context: Context, value: Abstract, name: str) -> Tree:
    trace = context.trace
    if isinstance(value, TaggedUnion):
        value = settled(context, value)
        value = blended(trace, value) if isinstance(value, TaggedUnion) and value.blend else value
    if isinstance(value, TaggedUnion):
        raise CompileError(f"the type of {name} depends on the data")
    kind = type_of(value)
    if is_number(value) or (is_array(value) and kind is np.ndarray):
        return Tree(kind, {}, TreeLeaf(name, kind, conversion.tensor(trace, value), value))
    if value is None:
        return Tree(kind, {})
    if (children := children_of(context, value, name)) is None:
        raise InputError(
            f"this takes numbers and arrays, in tuples, lists, dicts or dataclasses, but {name} "
            f"is a {kind.__name__}. Pass it as an argument that is left as it is, or close over it."
        )
    return Tree(kind, {k: flatten(context, x, _path(name, kind, k)) for k, x in children.items()})


def settled(context: Context, value: Abstract) -> Abstract:
    """A result without its None, which a function gives if it runs off its end. That raises."""

    def present(option: Abstract) -> Abstract:
        if option is None:
            raise TypeError("a number or an array is needed, but the function returned None")
        return option

    may_be_none = isinstance(value, TaggedUnion) and any(x is None for x in value.options)
    return dispatch(context.trace, value, present) if may_be_none else value


def items_of(context: Context, value: Abstract, name: str) -> Sequence[Abstract] | None:
    """The items of a tuple or a list, or None for anything else."""
    if not is_list(value):
        return value if isinstance(value, tuple) else None
    if not isinstance(content := context.trace.load(value), Items):
        raise CompileError(f"the length of {name} depends on the data. Use an array.")
    return content.items


def children_of(context: Context, value: Abstract, name: str) -> dict[Any, Abstract] | None:
    if isinstance(value, TaggedUnion):
        return None
    if (items := items_of(context, value, name)) is not None:
        return dict(enumerate(items))
    kind = type_of(value)
    if isinstance(value, Box) and (kind is dict or dataclasses.is_dataclass(kind)):
        return entries(context.trace, value)
    if isinstance(value, GuardedObject) and dataclasses.is_dataclass(kind):
        return {f.name: get_attribute(context, value, f.name) for f in dataclasses.fields(kind)}
    return None


def _path(name: str, kind: type, key: object) -> str:
    return f"{name}.{key}" if dataclasses.is_dataclass(kind) else f"{name}[{key!r}]"
