"""`grad` and `jvp`, and the part of tracing that all derivatives share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from plait.errors import CompileError, InputError
from plait.frontends.numpy import dialect
from plait.frontends.numpy.derivatives.linearising import deeper
from plait.frontends.numpy.tensors import TracedTensor
from plait.frontends.python.branching import dispatch
from plait.frontends.python.context import Arguments, Context, Keywords
from plait.frontends.python.objects import TaggedUnion, is_array, is_number, type_of
from plait.frontends.python.promotion import blended, converted
from plait.frontends.python.transformations.pytrees import (
    Tree,
    TreeLeaf,
    flatten,
    items_of,
    settled,
    zeros_like,
)
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, Scalar
from plait.ir.assumptions import Undecidable
from plait.ops.composites.tracer import Tracer
from plait.ops.gradients import Gradient, Tangent, Watch
from plait.records import dataclass


class Invocation(NamedTuple):
    """A call of the function that is being transformed."""

    function: Abstract
    args: Arguments
    kwargs: Keywords


def position_of(trace: Trace, opened: Tracer) -> int:
    """The position in the current region of the opening marker that produced `opened`."""
    if opened.value.node not in trace.region.nodes:
        raise CompileError(
            "a compiled `try` or `with` cannot take an error from within a derivative or a `vmap`. "
            "Put it inside the function that is transformed."
        )
    return trace.region.nodes.index(opened.value.node)


@dataclass(frozen=True)
class Watched:
    """A call to differentiate, traced after a `Watch` marker on copies of the arguments."""

    context: Context
    arguments: Tree  # a tuple of those
    terms: Sequence[Tracer]  # the outputs of the `Watch`
    value: Abstract
    aux: Abstract

    @staticmethod
    def call(
        context: Context, call: Invocation, places: Sequence[int], has_aux: Abstract
    ) -> Watched:
        if not isinstance(has_aux, int | str):
            raise Undecidable("`has_aux` must be True or False, whatever the data")
        trace, args = context.trace, list(call.args)
        arguments = Tree(tuple, {n: flatten(context, args[n], f"argument {n}") for n in places})
        for leaf in arguments.leaves:
            if leaf.tensor.dtype.kind != "f":
                raise InputError(
                    f"a derivative is taken by real floats, but {leaf.name} is "
                    f"{leaf.tensor.dtype}. Convert it, or pass it as an argument that is not "
                    "differentiated."
                )
        if not arguments.leaves:
            raise InputError("a derivative is taken by real floats, but its arguments hold none")
        terms = trace.control(Watch(), *(x.tensor.real for x in arguments.leaves))
        for n, copy in zip(
            places, arguments.holding(context, map(TracedTensor, terms)), strict=True
        ):
            args[n] = copy
        with deeper(trace):
            value, aux = settled(context, context.invoke(call.function, args, call.kwargs)), None
        if has_aux:
            if len(pair := items_of(context, value, "the result") or ()) != 2:
                raise CompileError("with `has_aux`, the function must return a pair: (value, aux)")
            value, aux = settled(context, pair[0]), pair[1]
        return Watched(context, arguments, terms, value, aux)

    def pull_back(self, results: Sequence[Tracer], cotangents: Sequence[Tracer]) -> list[Tracer]:
        """Closes the marker with a VJP, and returns the arguments' cotangents."""
        trace = self.context.trace
        position_of(trace, self.terms[0])
        op = Gradient(len(results), is_nested=trace.open_gradients > 0)
        return trace.control(op, *results, *cotangents, *self.terms)

    def push_forward(self, results: Sequence[Tracer], tangents: Sequence[Tracer]) -> list[Tracer]:
        """Closes the marker with a JVP, and returns the results' tangents."""
        trace = self.context.trace
        position_of(trace, self.terms[0])
        op = Tangent(len(results), is_nested=trace.open_gradients > 0)
        return trace.control(op, *results, *tangents, *self.terms)


def planes_of(leaves: Iterable[TreeLeaf]) -> list[Tracer]:
    """The real tensors that have derivatives. A complex leaf has two, and an integer none."""
    return [plane for x in leaves if x.is_inexact for plane in x.tensor.planes]


def from_planes(leaves: Iterable[TreeLeaf], planes: Iterable[Tracer]) -> Iterator[TracedTensor]:
    """The inverse of `planes_of`. A leaf that has no derivative gets zeros."""
    remaining = iter(planes)
    for x in leaves:
        yield x.tensor.map(lambda _: next(remaining)) if x.is_inexact else zeros_like(x.tensor)


def positions(context: Context, argnums: Abstract, count: int) -> tuple[list[int], bool]:
    """The positions that `argnums` names, and whether it is a sequence."""
    given = items_of(context, argnums, "`argnums`")
    numbers = (argnums,) if given is None else given
    if any(type_of(n) is not int for n in numbers):
        raise CompileError("`argnums` must be an int or a sequence of ints")
    places = list(map(context.trace.fixed, numbers))
    if beyond := [n for n in places if not -count <= n < count]:
        raise InputError(
            f"`argnums` has {beyond[0]}, but the call has {count} positional argument(s)"
        )
    if len({n % count for n in places}) < len(places):
        raise InputError(f"`argnums` has an argument twice: {places}")
    return [n % count for n in places], given is not None


def grad(
    context: Context, call: Invocation, argnums: Abstract, has_aux: Abstract, *, with_value: bool
) -> Abstract:
    places, is_many = positions(context, argnums, len(call.args))
    watched = Watched.call(context, call, places, has_aux)
    loss = _loss(context, watched.value)
    terms = watched.pull_back([loss], [loss.like(1)])
    gradients = watched.arguments.holding(context, map(TracedTensor, terms))
    gradient = gradients if is_many else gradients[0]
    if with_value:
        return ((watched.value, watched.aux) if has_aux else watched.value), gradient
    return (gradient, watched.aux) if has_aux else gradient


def jvp(
    context: Context, function: Abstract, primals: Abstract, tangents: Abstract, has_aux: Abstract
) -> Abstract:
    args, given = (items_of(context, x, "`primals`") for x in (primals, tangents))
    if args is None or given is None:
        raise InputError("`primals` and `tangents` must be tuples or lists, with an item for each")
    model = Tree(tuple, {n: flatten(context, x, f"argument {n}") for n, x in enumerate(args)})
    directions = [x.real for x in model.matching(context, tangents, "tangents")]
    watched = Watched.call(context, Invocation(function, args, {}), range(len(args)), has_aux)
    results = flatten(context, watched.value, "the result")
    planes = watched.push_forward(planes_of(results.leaves), directions)
    tangent = results.holding(context, from_planes(results.leaves, planes))
    return (watched.value, tangent, watched.aux)[: 2 + bool(has_aux)]


def _loss(context: Context, value: Abstract) -> Tracer:
    trace = context.trace

    def as_number(option: Abstract) -> Abstract:
        if not is_array(option):
            return option
        term = _loss(context, option)
        return Scalar(term.dtype.numpy.type, term)

    if isinstance(value, TaggedUnion) and any(map(is_array, value.options)):
        value = dispatch(trace, value, as_number)
    value = blended(trace, value) if isinstance(value, TaggedUnion) and value.blend else value
    if is_number(value) or is_array(value):
        kind = type_of(value)
        term = (
            converted(trace, value, float).term if kind is int else dialect.contents(trace, value)
        )
        if term.dtype.is_float and not term.rank:
            return term
        is_complex = np.dtype(value.dtype if is_array(value) else kind).kind == "c"
        found = "a complex value" if is_complex else str(term)
    elif isinstance(value, TaggedUnion):
        found = "values of different types"
    else:
        found = f"a {type_of(value).__name__}"
    raise CompileError(
        f"a gradient is taken of a real scalar, but the function returns {found}. "
        "Reduce an array with `np.sum`, and pass `has_aux=True` to return more beside the scalar."
    )
