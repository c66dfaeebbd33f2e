"""Calls of functions that have a derivative rule of their own, or that are checkpointed.

Where no derivative is being taken, each is a plain call.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from inspect import Signature
from types import FunctionType

from plait.errors import CompileError, InputError
from plait.frontends.numpy.arrays import Array
from plait.frontends.numpy.libraries import Vouched
from plait.frontends.numpy.storages import StandIn, Storage, alias_info
from plait.frontends.numpy.tensors import TracedTensor
from plait.frontends.python.attributes import get_attribute
from plait.frontends.python.branching import branch
from plait.frontends.python.bridge import entries
from plait.frontends.python.builtin import call_library
from plait.frontends.python.context import Arguments, Context, Keywords
from plait.frontends.python.looping import undone_on_error
from plait.frontends.python.objects import Closure, GuardedObject, identity
from plait.frontends.python.source import definition_of
from plait.frontends.python.transformations.changes import Changes
from plait.frontends.python.transformations.derivatives import from_planes, planes_of, position_of
from plait.frontends.python.transformations.pytrees import Tree, TreeLeaf, flatten, items_of
from plait.frontends.traced.values import Abstract
from plait.ir.assumptions import Undecidable
from plait.ops.composites.tracer import Tracer
from plait.ops.gradients import Checkpoint, Placeholder, RuleEnd, Watch
from plait.records import dataclass

_SHARED = (
    "a function with a derivative rule returns its argument, and the array is then written under "
    "one name and used under the other. Return a `.copy()`."
)


def call_checkpointed(
    context: Context, function: Abstract, args: Abstract, kwargs: Abstract
) -> Abstract:
    trace = context.trace

    def call() -> Abstract:
        return context.invoke(function, args, entries(trace, kwargs))

    if not trace.open_gradients:
        return call()
    alias_info(trace).has_checkpoints = True
    return branch(trace, trace.hold(Checkpoint()), [call])


def call_with_rule(
    context: Context, wrapper: Abstract, args: Arguments, kwargs: Keywords, *, is_forward: bool
) -> Abstract:
    trace, attribute = context.trace, partial(get_attribute, context, wrapper)
    if trace.open_gradients <= trace.open_rules:  # so a rule that calls its own function ends
        return _invoked(context, attribute("fn"), *args, **kwargs)
    if (rule := attribute("rule")) is None:
        method = "defjvp" if is_forward else "defvjp"
        raise CompileError(
            f"this function has no derivative rule yet. Give it one with `{method}`."
        )
    args = _positional(context, attribute("fn"), args, kwargs)
    places = sorted(map(trace.fixed, attribute("nondiff_argnums")))
    if any(not 0 <= n < len(args) for n in places):
        raise InputError(f"`nondiff_argnums` is {places}, but there are {len(args)} arguments")
    varying = {n: x for n, x in enumerate(args) if n not in places}
    tree = Tree(tuple, {n: flatten(context, x, f"argument {n}") for n, x in varying.items()})
    if not planes_of(tree.leaves):
        return _invoked(context, attribute("fn"), *args)
    watched = trace.control(Watch(), *planes_of(tree.leaves))
    leaves = list(map(TreeLeaf.like, tree.leaves, _replaced(tree, watched)))
    copies = tree.build(context, leaves)
    call = _RuleCall(context, rule, tree, watched, copies, leaves, {n: args[n] for n in places})
    trace.open_rules += 1
    try:
        results, terms = call.forward() if is_forward else call.backward()
    finally:
        trace.open_rules -= 1
    if not (planes := planes_of(results.leaves)):
        raise CompileError("a function with a derivative rule must return at least one float")
    position_of(trace, watched[0])
    op = RuleEnd(len(watched), len(planes), is_forward, not is_forward)
    tensors = _replaced(results, trace.effect(op, *watched, *planes, *terms))
    outputs: list[Abstract] = list(map(TreeLeaf.like, results.leaves, tensors))
    originals = {_storage(x): _storage(y.value) for x, y in zip(leaves, tree.leaves, strict=True)}
    for leaf, output in zip(results.leaves, outputs, strict=True):
        if (inner := _storage(leaf.value)) and (original := originals.get(inner)):
            StandIn.note(original, output.planes[0].storage, _SHARED)
    return results.build(context, outputs)


def _storage(value: Abstract) -> Storage | None:
    return value.planes[0].storage if isinstance(value, Array) else None


@dataclass(frozen=True)
class _RuleCall:
    """Each method gives the function's result, and the placeholders with what the rule gave."""

    context: Context
    rule: Abstract
    arguments: Tree  # those that are differentiated, by their positions
    watched: Sequence[Tracer]
    copies: Sequence[Abstract]
    leaves: Sequence[Abstract]  # of the copies
    fixed: Mapping[int, Abstract]  # the others

    def forward(self) -> tuple[Tree, list[Tracer]]:
        context, tree = self.context, self.arguments
        blanks = context.trace.control(Placeholder(), *self.watched)
        tangents = tree.holding(context, from_planes(tree.leaves, blanks))
        pair = self._read_only(self.rule, *self.fixed.values(), self.copies, tangents)
        value, tangent = _pair(context, pair, "a JVP rule must return (result, its tangent)")
        results = flatten(context, value, "the result")
        found = _planes(results, results.matching(context, tangent, "the rule's tangent"))
        return results, [*blanks, *found]

    def backward(self) -> tuple[Tree, list[Tracer]]:
        context, (fwd, bwd) = self.context, self.rule
        args = dict(zip(self.arguments.children, self.copies, strict=True)) | dict(self.fixed)
        pair = self._read_only(fwd, *(args[n] for n in sorted(args)))
        value, residuals = _pair(context, pair, "`fwd` must return (result, residuals)")
        results = flatten(context, value, "the result")
        blanks = context.trace.control(Placeholder(), *planes_of(results.leaves))
        cotangent = results.holding(context, map(_conjugate, from_planes(results.leaves, blanks)))
        answer, name = (
            _invoked(context, bwd, *self.fixed.values(), residuals, cotangent),
            "`bwd(...)`",
        )
        if len(items_of(context, answer, name) or ()) != len(self.copies):
            raise InputError(f"`bwd` must return a tuple of {len(self.copies)} cotangent(s)")
        tree = Tree(tuple, dict(enumerate(self.arguments.children.values())))
        found = _planes(tree, map(_conjugate, tree.matching(context, answer, name)))
        return results, [*blanks, *found]

    def _read_only(self, function: Abstract, *args: Abstract) -> Abstract:
        """A change to a copy would not reach the caller, and a rule gives it no derivative."""
        with Changes(self.context) as changes:
            value = _invoked(self.context, function, *args)
        own = {p.storage for x in self.leaves if isinstance(x, Array) for p in x.planes}
        if not own.isdisjoint(changes.storages) or (changes.objects and self._has_other_leaves()):
            raise CompileError(
                "a function with a derivative rule cannot write to its argument. Write to a "
                "`.copy()`, and return that."
            )
        return value

    def _has_other_leaves(self) -> bool:
        now = flatten(self.context, self.copies, "the arguments").leaves
        return [identity(x.value) for x in now] != list(map(identity, self.leaves))


def _invoked(
    context: Context, function: Abstract, /, *args: Abstract, **named: Abstract
) -> Abstract:
    """What cannot be compiled runs in Python, unless Python can stand in for the whole call."""
    trace = context.trace
    if trace.budget or trace.strict or not isinstance(function, GuardedObject):
        return context.invoke(function, args, named)
    try:
        with undone_on_error(trace, CompileError):
            return context.invoke(function, args, named)
    except Undecidable:
        raise
    except CompileError:
        vouched = Vouched(context.captures.boundary.fix(function.given))
        return call_library(context, vouched, args, named)


def _positional(
    context: Context, function: Abstract, args: Arguments, kwargs: Keywords
) -> Arguments:
    """All the arguments by position, with their defaults, as a rule takes them."""
    is_outside = isinstance(function, GuardedObject)
    if is_outside and isinstance(plain := context.captures.object(function.given), FunctionType):
        signature = definition_of(plain).signature
    elif isinstance(function, Closure):
        signature = function.head.definition.signature
    else:
        signature = Signature()
    result, named = list(args), dict(kwargs)
    parameters = [x for x in signature.parameters.values() if x.kind <= x.POSITIONAL_OR_KEYWORD]
    optional = [x.name for x in parameters if x.default is not x.empty]
    for name in (x.name for x in parameters[len(args) :]):
        if name in named:
            result.append(named.pop(name))
        elif name not in optional:
            raise TypeError(f"missing a required argument: {name!r}")
        elif is_outside:
            result.append(get_attribute(context, function, "__defaults__")[optional.index(name)])
        else:
            result.append(function.items[1].entries[name])
    if named:
        raise InputError(f"a derivative rule takes positions, and `{next(iter(named))}` has none")
    return tuple(result)


def _replaced(tree: Tree, planes: Sequence[Tracer]) -> list[TracedTensor]:
    """The tree's tensors, with other planes for those that have derivatives."""
    pairs = zip(tree.leaves, from_planes(tree.leaves, planes), strict=True)
    return [new if leaf.is_inexact else leaf.tensor for leaf, new in pairs]


def _planes(tree: Tree, tensors: Iterable[TracedTensor]) -> list[Tracer]:
    pairs = zip(tree.leaves, tensors, strict=True)
    return [plane for leaf, x in pairs if leaf.is_inexact for plane in x.planes]


def _conjugate(x: TracedTensor) -> TracedTensor:
    """JAX's cotangent of a complex number is the conjugate of that of its two parts."""
    return TracedTensor(x.real, x.imaginary and -x.imaginary)


def _pair(context: Context, value: Abstract, problem: str) -> Sequence[Abstract]:
    if len(pair := items_of(context, value, "the result") or ()) != 2:
        raise InputError(problem)
    return pair
