"""`vjp`, whose backward function is called later, and perhaps many times or from Python.

Its first call uses what the forward pass saved, if it is in the same region. Any other call
repeats the forward pass on a copy of the arguments. What else the function reads is put back as it
was, or else checked to be unchanged. So are its result and those of its calls into Python.
"""

from collections.abc import Mapping
from functools import cache

from plait.errors import CompileError
from plait.frontends.calls.gradients import transformed
from plait.frontends.calls.snapshots import Reads, Snapshot
from plait.frontends.numpy.hosts import name_of
from plait.frontends.numpy.libraries import Vouched, is_clock
from plait.frontends.numpy.reals import anywhere
from plait.frontends.numpy.storages import Storage, alias_info
from plait.frontends.numpy.tensors import TracedTensor
from plait.frontends.python.context import Context
from plait.frontends.python.objects import bound
from plait.frontends.python.transformations.changes import Changes
from plait.frontends.python.transformations.derivatives import Invocation, Watched, planes_of
from plait.frontends.python.transformations.pytrees import Tree, flatten
from plait.frontends.traced.trace import Slot
from plait.frontends.traced.values import Abstract
from plait.ir.nesting import Region
from plait.ops.composites.reductions import reduce
from plait.ops.composites.tracer import Tracer, where
from plait.ops.elementwise import MAXIMUM
from plait.ops.gradients import Gradient, Stack, Unstack
from plait.records import dataclass
from plait.runtime.plan import FailureKind

_CHANGED = (
    "{} has changed since `vjp`, and `backward` would repeat the function with the new value. "
    "Call `backward` before the change, or pass the value as a primal."
)
_UNREPEATABLE = (
    "this call repeats the function of a `vjp`, which {}. Call what `vjp` returns once, in the "
    "same jitted function and outside any later loop or branch."
)
_OTHER_RESULT = "the function of this `vjp` no longer gives the result that it did"
_TOLERANCES = {2: 1e-1, 4: 1e-3, 8: 1e-7}  # by the size of a float; two compilations round apart


@dataclass(frozen=True, eq=False)
class _Forward:
    watched: Watched
    results: Tree
    region: Region
    state: Mapping[Slot, Abstract]  # as the function found it
    contents: Mapping[Storage, Tracer]  # of the older arrays that it read


def vjp(context: Context, function: Abstract, primals: Abstract, has_aux: Abstract) -> Abstract:
    state = dict(context.trace.state)
    with Changes(context) as changes:
        watched, results = _forward(context, function, primals, has_aux)
    contents = {storage: storage.load() for storage in changes.accessed}
    forward = _Forward(watched, results, context.trace.region, state, contents)
    context.trace.region.memo[forward] = None  # known wherever its tracers are in scope
    saved = (has_aux, *_copies(watched, results))
    backward = bound(transformed, "vjp_in_place", None, (), forward, function, saved)
    return (watched.value, backward, watched.aux)[: 2 + bool(has_aux)]


def vjp_forward(
    context: Context, function: Abstract, primals: Abstract, has_aux: Abstract
) -> Abstract:
    """For a call from Python: the value, the aux, and what `vjp_backward` needs."""
    watched, results = _forward(context, function, primals, has_aux)
    saved = (has_aux, *_copies(watched, results))
    return watched.value, watched.aux, saved, Reads.of(context.captures.boundary)


def vjp_backward(
    context: Context, function: Abstract, saved: Abstract, snapshot: Abstract, cotangent: Abstract
) -> Abstract:
    """For a `vjp` that Python called. A guard compares the snapshot at the start of each call."""
    if name := context.captures.boundary.converted(snapshot.given, Snapshot.changed):
        raise ValueError(_CHANGED.format(f"`{context.captures.object(name)}`"))
    trace, ledger = context.trace, alias_info(context.trace)
    earlier, trace.touched = trace.touched, {}
    try:
        watched, results, accessed = _repeated(context, function, saved, has_snapshot=True)
    finally:
        touched, trace.touched = trace.touched, earlier | trace.touched

    def is_left_alone() -> bool:
        merged = {storage for storage, _ in ledger.links} if ledger.epoch else set()
        is_written = any(x.writes or x in merged for x in accessed)
        return not is_written and trace.written.keys().isdisjoint(touched)

    # This is asked when all is traced, since a loop may write later. Calls reuse the answer.
    questions = [is_left_alone]
    problem = "this function changes something that the function of an earlier `vjp` reads"
    ledger.conditions[cache(lambda: questions.pop()())] = problem
    return _pulled_back(watched, results, cotangent)


def vjp_in_place(
    context: Context, forward: _Forward, function: Abstract, saved: Abstract, cotangent: Abstract
) -> Abstract:
    if _is_open(context, forward):
        return _pulled_back(forward.watched, forward.results, cotangent)
    trace, ledger = context.trace, alias_info(context.trace)
    if forward not in trace.region.memo:
        raise CompileError("a recursive function cannot call the `backward` of a `vjp` outside it")
    then = {slot: trace.initial[slot] for slot in context.captures.homes} | dict(forward.state)
    now = {x: trace.state[x] for x in then if x in trace.state and x is not ledger.count}
    trace.state |= {slot: then[slot] for slot in now}
    watched, results, accessed = _repeated(context, function, saved, has_snapshot=False)
    trace.state |= now
    for storage in filter(forward.contents.__contains__, accessed):
        old, new = forward.contents[storage], storage.load()
        if ledger.formula(old.value) != ledger.formula(new.value):
            old = old.conform(new.shape)
            differs = ~old.equals(new) & (old.equals(old) | new.equals(new))
            trace.require(~anywhere(differs), FailureKind.VALUE, _CHANGED.format("an array"))
    return _pulled_back(watched, results, cotangent)


def _repeated(
    context: Context, function: Abstract, saved: Abstract, has_snapshot: bool
) -> tuple[Watched, Tree, list[Storage]]:
    """The forward pass again, and the older arrays that it read."""
    has_aux, primals, earlier = saved
    trace, ledger = context.trace, alias_info(context.trace)
    had_effects, ledger.has_effects, draws = ledger.has_effects, False, ledger.draws
    older = set(ledger.runners.values())
    with Changes(context) as changes:
        watched, results = _forward(context, function, primals, has_aux)
    if changes.storages or changes.objects or ledger.has_effects or ledger.draws > draws:
        raise CompileError(_UNREPEATABLE.format("has a side effect"))
    for called in (x.function for x in ledger.runners.values() if x not in older):
        if is_clock(called) or (type(called) is Vouched and not has_snapshot):
            raise CompileError(_UNREPEATABLE.format(f"calls `{name_of(called)}` in Python"))
    ledger.has_effects = had_effects
    before = (x.tensor for x in flatten(context, earlier, "the result").leaves)
    for old, new in zip(before, results.leaves, strict=True):
        for a, b in zip(old.planes, new.tensor.planes, strict=True):
            trace.require(~_differ(a.conform(b.shape), b), FailureKind.VALUE, _OTHER_RESULT)
    return watched, results, changes.accessed


def _is_open(context: Context, forward: _Forward) -> bool:
    """Whether its `Watch` can be closed here: once, and not from within a later `vmap`."""
    nodes, first = context.trace.region.nodes, forward.watched.terms[0].value
    if context.trace.region is not forward.region or first.node not in nodes:
        return False
    later = nodes[nodes.index(first.node) :]
    batches = {node for node in later if isinstance(node.op, Unstack)}
    batches -= {node.inputs[-1].node for node in later if isinstance(node.op, Stack)}
    return not batches and not any(isinstance(x.op, Gradient) and first in x.inputs for x in later)


def _forward(
    context: Context, function: Abstract, primals: Abstract, has_aux: Abstract
) -> tuple[Watched, Tree]:
    call = Invocation(function, primals, {})
    watched = Watched.call(context, call, range(len(primals)), has_aux)
    return watched, flatten(context, watched.value, "the result")


def _copies(watched: Watched, results: Tree) -> list[Abstract]:
    trees = watched.arguments, results
    return [tree.holding(watched.context, (x.tensor for x in tree.leaves)) for tree in trees]


def _pulled_back(watched: Watched, results: Tree, cotangent: Abstract) -> Abstract:
    """As in JAX, a complex cotangent is not conjugated: it gives the real part of its product."""
    context, seeds = watched.context, []
    given = results.matching(context, cotangent, "the cotangent")
    for leaf, x in zip(results.leaves, given, strict=True):
        seeds += [x.real, *(-part for part in x.planes[1:])] if leaf.is_inexact else []
    terms = watched.pull_back(planes_of(results.leaves), seeds)
    return watched.arguments.holding(context, map(TracedTensor, terms))


def _differ(a: Tracer, b: Tracer) -> Tracer:
    if not a.dtype.is_float:
        return a.composer.constant(False)
    scale = reduce(MAXIMUM, where(abs(a) < float("inf"), abs(a), 0), range(a.rank))
    return anywhere(abs(a - b) > (scale + 1) * _TOLERANCES[a.dtype.bytes])
