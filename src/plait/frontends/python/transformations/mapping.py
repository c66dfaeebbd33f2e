"""`vmap`: traces the function once, on one item of the batch, between `Unstack` and `Stack`."""

from collections.abc import Iterator

from plait.errors import CompileError, InputError
from plait.frontends.numpy.conversion import abstract
from plait.frontends.numpy.tensors import TracedTensor
from plait.frontends.python.context import Context
from plait.frontends.python.objects import type_of
from plait.frontends.python.transformations.changes import Changes
from plait.frontends.python.transformations.derivatives import Invocation, position_of
from plait.frontends.python.transformations.pytrees import Tree, TreeLeaf, children_of, flatten
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract
from plait.ir.compound import ANY
from plait.ir.scopes import bound_by
from plait.ir.sizes import Size, symbols_of
from plait.ops.composites.shaping import move_axis
from plait.ops.effects import FlatRef
from plait.ops.gradients import Stack, Unstack


def vmap(context: Context, call: Invocation, in_axes: Abstract, out_axes: Abstract) -> Abstract:
    trace = context.trace
    positional = _Mapped(context, tuple(call.args), in_axes, "argument", "`in_axes`")
    named = {key: _Mapped(context, x, 0, key, "`in_axes`") for key, x in call.kwargs.items()}
    mapped = [*positional.leaves, *(pair for x in named.values() for pair in x.leaves)]
    size = _common_size(trace, mapped)
    batches = [_moved(x.tensor, axis, 0) for x, axis in mapped]
    planes = (plane.reshape((size, *x.shape[1:])) for x in batches for plane in x.planes)
    items = trace.control(Unstack(), *planes)
    remaining = iter(items)
    values = (abstract(x.map(lambda _: next(remaining))) for x in batches)
    args, kwargs = positional.build(values), {key: x.build(values) for key, x in named.items()}

    known = dict(trace.region.memo), list(trace.region.facts)
    with Changes(context) as changes:
        value = context.invoke(call.function, args, kwargs)
    if changes.objects:
        raise CompileError(
            f"a function under `vmap` cannot change `{changes.objects[0]}`, which is from outside "
            "it. Return the new values instead."
        )
    for storage in changes.storages:  # which must stay a ref, so that the items write in turn
        trace.effect(FlatRef(), storage.ref)
    results = _Mapped(context, value, out_axes, "the result", "`out_axes`", added=1)
    terms = [plane for x, _ in results.leaves for plane in x.tensor.planes]
    start = position_of(trace, items[0])
    own = {symbol for node in trace.region.nodes[start:] for symbol in bound_by(node)}
    shapes = ([n if own.isdisjoint(symbols_of(n)) else ANY for n in x.shape] for x in terms)
    types = (x.value.type.with_shape((size, *s)) for x, s in zip(terms, shapes, strict=True))
    remaining = iter(trace.effect(Stack(tuple(types)), *terms, *items))
    # What was found out about one item does not hold outside.
    trace.region.memo.clear()
    trace.region.memo.update(known[0])
    trace.region.facts[:] = known[1]
    stacks = (_moved(x.tensor.map(lambda _: next(remaining)), 0, n) for x, n in results.leaves)
    return results.build(map(abstract, stacks))


class _Mapped:
    """A pytree, and a prefix of it that gives each part an axis. A part with None stays whole."""

    def __init__(
        self,
        context: Context,
        value: Abstract,
        axes: Abstract,
        name: str,
        option: str,
        added: int = 0,  # the axes that a leaf is about to gain
    ) -> None:
        self._context, self._option, self._added = context, option, added
        self.leaves: list[tuple[TreeLeaf, int]] = []
        self._parts: list[Tree | tuple[Abstract]] = []
        self._outline = self._split(value, axes, name)

    def build(self, values: Iterator[Abstract]) -> Abstract:
        """With the next values in place of the leaves that have an axis."""
        context = self._context
        parts = (x[0] if isinstance(x, tuple) else x.build(context, values) for x in self._parts)
        return self._outline.build(context, parts)

    def _split(self, value: Abstract, axes: Abstract, name: str) -> Tree:
        context = self._context
        if axes is None:
            self._parts.append((value,))
        elif type_of(axes) is int:
            self._parts.append(tree := flatten(context, value, name))
            self.leaves += ((x, self._axis(x, context.trace.fixed(axes))) for x in tree.leaves)
        else:
            parts, given = children_of(context, value, name), children_of(context, axes, name)
            if parts is None or given is None or parts.keys() != given.keys():
                raise InputError(
                    f"{self._option} must be an int, None, or containers of those that have the "
                    f"structure of {'the positional arguments' if name == 'argument' else name}"
                )
            children = {k: self._split(x, given[k], f"{name}[{k!r}]") for k, x in parts.items()}
            return Tree(type_of(value), children)
        return Tree.slot()

    def _axis(self, leaf: TreeLeaf, axis: int) -> int:
        if not -(rank := leaf.tensor.ndim + self._added) <= axis < rank:
            raise InputError(f"{self._option} has {axis} for {leaf.name}, which has {rank} axes")
        return axis % rank


def _common_size(trace: Trace, mapped: list[tuple[TreeLeaf, int]]) -> Size:
    if not mapped:
        raise InputError("`vmap` needs at least one array to which `in_axes` gives an axis")
    sizes = [x.tensor.shape[axis] for x, axis in mapped]
    for (leaf, _), size in zip(mapped, sizes, strict=True):
        if not trace.assumptions.assume_equal(size, sizes[0]):
            first, other = (trace.assumptions.show([n])[1:-1] for n in (sizes[0], size))
            raise InputError(
                f"`vmap` needs axes of one length, but {mapped[0][0].name} has {first} items and "
                f"{leaf.name} has {other}"
            )
    return sizes[0]


def _moved(x: TracedTensor, source: int, target: int) -> TracedTensor:
    return x if source == target else x.map(lambda plane: move_axis(plane, source, target))
