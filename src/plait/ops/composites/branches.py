"""Builds an `If` by tracing a Python function for each branch."""

from collections.abc import Callable, Sequence
from functools import reduce

from plait.ir.assumptions import ShapeError, Undecidable
from plait.ir.compound import Type, is_unknown, map_sizes
from plait.ir.fitting import leaving
from plait.ir.graph import Origin, require
from plait.ir.nesting import Region, close
from plait.ir.types import TensorType
from plait.ops.composites.compound_values import coerce, common_type, is_vacant, optional_if
from plait.ops.composites.tracer import Tracer, TracingBuilder
from plait.ops.control import If
from plait.ops.effects import NewToken, Raise
from plait.records import dataclass
from plait.runtime.plan import FailureKind

_UNFIT = "this branch cannot run on inputs of such shapes"


@dataclass
class _Arm:
    region: Region
    results: list[Tracer]
    misfit: tuple[Origin, ShapeError] | None = None


def branch(selector: Tracer, arms: Sequence[Callable[[], Sequence[Tracer]]]) -> list[Tracer]:
    """The results of the arm that `selector` picks as the program runs.

    An arm that does not suit the shapes raises ValueError if it is taken. Raises `Undecidable` if
    the arms' results differ in rank.
    """
    composer, origin = selector.composer, selector.composer.origin
    built = [_build(composer, arm) for arm in arms]
    valid = [arm for arm in built if not arm.misfit]
    if not valid and built[0].misfit:
        composer.origin, error = built[0].misfit
        raise error
    composer.origin = origin
    require(len({len(arm.results) for arm in valid}) == 1, "its branches differ in their outputs")
    types = [_shared_type(valid, position) for position in range(len(valid[0].results))]
    for arm in valid:
        with composer.inside(arm.region):
            arm.results = list(map(coerce, arm.results, types))
    for arm in built:
        if arm.misfit:
            with composer.inside(arm.region):
                composer.origin = Origin("{}: {}".format(*arm.misfit))
                like = tuple(map(_made_up, _seen_from_outside(valid[0])))
                token = composer.control(NewToken())
                arm.results = composer.control(Raise(FailureKind.VALUE, _UNFIT, like), *token)[1:]
    composer.origin = origin
    graphs, captured = close((), ((arm.region, [x.value for x in arm.results]) for arm in built))
    outputs = composer.emit_control(If(tuple(graphs)), selector.value, *captured)
    return [Tracer(composer, value) for value in outputs]


def _build(composer: TracingBuilder, arm: Callable[[], Sequence[Tracer]]) -> _Arm:
    region, assumptions = composer.new_region(), composer.assumptions
    try:
        with composer.inside(region), assumptions.guarding_refusals():
            return _Arm(region, list(arm()))
    except ShapeError as error:
        if assumptions.may_be_at_fault:
            raise
        # Its traceback would make a cycle that keeps the caller's outputs alive.
        return _Arm(composer.new_region(), [], (composer.origin, error.with_traceback(None)))


def _seen_from_outside(arm: _Arm) -> tuple[Type, ...]:
    return leaving([result.type for result in arm.results], {}, arm.region.bound())


def _made_up(type: Type) -> Type:
    is_tensor = isinstance(type, TensorType)
    return map_sizes(type, lambda size: 0 if is_unknown(size) else size) if is_tensor else type


def _shared_type(arms: Sequence[_Arm], position: int) -> Type:
    results = [(arm.results[position], _seen_from_outside(arm)[position]) for arm in arms]
    if all(x.value.is_tensor for x, _ in results) and len({x.rank for x, _ in results}) > 1:
        shown = " and ".join(str(x) for x, _ in results)
        raise Undecidable(f"its branches give {shown}, but a rank cannot depend on the data")
    informed = [type for x, type in results if not is_vacant(x)] or [results[0][1]]
    return optional_if(reduce(common_type, informed), [type for _, type in results])
