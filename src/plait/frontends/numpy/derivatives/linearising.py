"""Traces a routine together with its derivative, as `custom_jvp` does for the user's functions."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple, TypeAlias

from plait.frontends.numpy.derivatives.matrices import Matrix
from plait.frontends.numpy.tensors import TracedTensor
from plait.frontends.traced.trace import Trace
from plait.ops.composites.tracer import Tracer
from plait.ops.gradients import Placeholder, RuleEnd, Watch

LinearMap: TypeAlias = Callable[..., Sequence[Matrix]]


class Linearised(NamedTuple):
    """A routine's results, with its JVP `forward` and perhaps its VJP `backward`.

    `backward` is needed only if `forward` itself calls a routine, since other ops can be
    transposed. The cotangent of a complex number has those of its two parts as its parts.
    """

    results: Sequence[Matrix]
    forward: LinearMap
    backward: LinearMap | None = None


@contextmanager
def deeper(trace: Trace, by: int = 1) -> Iterator[None]:
    """What is traced meanwhile will be differentiated so many more times."""
    trace.open_gradients += by
    try:
        yield
    finally:
        trace.open_gradients -= by


def without_rules(trace: Trace) -> AbstractContextManager[None]:
    """A result of a routine that is traced meanwhile is refused, if a derivative needs it."""
    return deeper(trace, -trace.open_gradients)


def with_rule(rule: Callable[..., Linearised], *operands: TracedTensor) -> list[TracedTensor]:
    """The results of `rule(*operands)`. Routines in it have rules for one order less."""
    trace = operands[0].trace
    if trace.is_catching:  # its checks branch to a handler, which must happen before the `Watch`
        with without_rules(trace):
            rule(*map(Matrix, operands))
    watched = trace.control(Watch(), *_planes(operands))
    with deeper(trace, -1), _uncaught(trace):
        found = rule(*_like(operands, watched))
        results = [x.tensor for x in found.results]
        terms = _traced(found.forward, operands, watched, results)
        if found.backward:
            terms += _traced(found.backward, results, _planes(results), operands)
    op = RuleEnd(len(watched), len(_planes(results)), True, found.backward is not None)
    return [x.tensor for x in _like(results, trace.effect(op, *watched, *_planes(results), *terms))]


@contextmanager
def _uncaught(trace: Trace) -> Iterator[None]:
    unwinder = trace.unwinder
    trace.unwinder = None if trace.is_catching else unwinder
    try:
        yield
    finally:
        trace.unwinder = unwinder


def _traced(
    linear: LinearMap,
    takes: Sequence[TracedTensor],
    planes: Sequence[Tracer],
    gives: Sequence[TracedTensor],
) -> list[Tracer]:
    """The placeholders, and what the map makes of them. A real one keeps only a real part."""
    blanks = planes[0].composer.control(Placeholder(), *planes)
    pairs = zip(linear(*_like(takes, blanks)), gives, strict=True)
    return [*blanks, *_planes(x.tensor.astype(like.dtype).reshape(like.shape) for x, like in pairs)]


def _planes(tensors: Iterable[TracedTensor]) -> list[Tracer]:
    return [plane for x in tensors for plane in x.planes]


def _like(tensors: Sequence[TracedTensor], planes: Sequence[Tracer]) -> list[Matrix]:
    remaining = iter(planes)
    return [Matrix(x.map(lambda _: next(remaining))) for x in tensors]
