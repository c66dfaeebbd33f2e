"""Traces a function for one call, repeatedly, until its assumptions reach a fixed point."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from functools import partial
from typing import Any

from plait.api.jit.errors import Ending, Errors
from plait.collector import fewer_collections
from plait.errors import CompileError, InputError
from plait.frontends.calls.convention import convention_of, find_spans, pieces_of, roles_of
from plait.frontends.calls.guards import GuardBuilder, Restart, SpecialisationState
from plait.frontends.calls.history import History
from plait.frontends.calls.results import Packed
from plait.frontends.numpy import dialect
from plait.frontends.numpy.host_runs import Runner
from plait.frontends.python.exits import Exit
from plait.frontends.python.translate import Translator
from plait.frontends.traced.faults import AVOIDABLE, LIMITS, NEED_REPLAY
from plait.frontends.traced.trace import Budget
from plait.ir.assumptions import Assumptions, Undecidable
from plait.ir.compound import INTEGER, ListType, Type
from plait.ir.graph import Graph, IllTyped, Module, Node, Value
from plait.ir.types import TensorType
from plait.ops.assembling import OUT_OF_RANGE
from plait.ops.collectives import Collective
from plait.ops.effects import HostCall, Raise, ScatterInto, Write
from plait.ops.externs import StatefulCall
from plait.ops.sizing import RequireSize
from plait.records import dataclass
from plait.runtime.calls import Convention, Role
from plait.runtime.failures import SITE, Carried


@dataclass(frozen=True)
class Traced:
    """A finished trace: the module, its calling convention, and what a variant needs besides."""

    module: Module
    convention: Convention
    boundary: GuardBuilder
    example_sizes: Mapping[str, int]
    fallbacks: Sequence[str]
    lines: Mapping[str, str]
    errors: Errors
    runners: Sequence[Runner]  # of its calls into Python


@dataclass
class Attempt:
    """One attempt to translate a call, and how far it got."""

    is_exact: bool = False
    """Whether Python can stand in, so that what is costly or nearly right is better refused."""
    is_outlined: bool = False
    """Whether it is a loop of a function that Python runs, which may see all that it leaves."""
    budget: Budget = field(default_factory=Budget)
    boundary: GuardBuilder | None = None  # of the latest trace
    is_translated: bool = False


@fewer_collections()
def trace(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    history: History,
    strict: bool,
    attempt: Attempt | None = None,
) -> Traced:
    """Translates one call.

    Large containers are passed item by item only if the function cannot be compiled otherwise.
    """
    settle = partial(_settle, function, args, kwargs, strict, attempt := attempt or Attempt())
    try:
        return _specialised(settle, partial(SpecialisationState, history))
    except CompileError:
        boundary, spent = attempt.boundary, attempt.budget.spent
        if not (boundary and boundary.has_packed_freely):
            raise
        with contextlib.suppress(CompileError, InputError):
            attempt.budget.spent = 0
            return _specialised(
                settle, partial(SpecialisationState, history, prefers_packing=False)
            )
        attempt.boundary, attempt.budget.spent = boundary, spent
        raise


def _specialised(
    settle: Callable[[SpecialisationState], Traced], new_intent: Callable[..., SpecialisationState]
) -> Traced:
    """An integer or a flag is specialised on only if the function cannot be compiled otherwise."""
    try:
        return settle(intent := new_intent())
    except Undecidable:
        fixed = intent.integers
        if not fixed:
            raise
    traced = settle(new_intent(fixed=frozenset(fixed)))
    for place in list(fixed):
        with contextlib.suppress(Undecidable):
            traced = settle(new_intent(fixed=frozenset(fixed) - {place}))
            del fixed[place]
    return traced


def _settle(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    strict: bool,
    attempt: Attempt,
    intent: SpecialisationState,
) -> Traced:
    names = _names_of_positionals(function, args, kwargs)
    budget = attempt.budget if attempt.is_exact else None
    new_translator = partial(Translator, strict, budget, attempt.is_outlined)
    translator, assumptions = new_translator(), intent.assumptions
    while True:
        signature, spent = (len(args), tuple(kwargs)), attempt.budget.spent
        composer = translator.begin(assumptions)
        boundary = GuardBuilder(intent, composer, signature, attempt.is_exact)
        attempt.boundary = boundary
        dialect.use_outcomes(composer, intent.history.outcomes)
        given = [
            boundary.argument(n, *pair) for n, pair in enumerate(zip(names, args, strict=True))
        ]
        named = {name: boundary.argument(name, name, kwargs[name]) for name in kwargs}
        callee = boundary.holder(function, getattr(function, "__name__", "the function"))
        if attempt.is_exact:
            boundary.require_quiet_arithmetic()
        try:
            module, result = translator.run(callee, given, named, boundary)
        except Restart:
            assumptions.restart()
            continue
        except (IllTyped, CompileError):
            # A trace that went on with stale sizes may fail where the next one does not.
            if assumptions.restart():
                continue
            if translator.inlining.inline_all():
                attempt.budget.spent = spent
                continue
            raise
        if assumptions.restart():
            continue
        exits = Packed(tuple(exit.result for exit in translator.exits.values()))
        roles = roles_of(boundary, module.main, Packed((result, exits)))
        if not find_spans(boundary, roles, intent):
            only_writes = not (
                translator.has_effects or any(type(node.op) is Collective for node in module.walk())
            )
            can_replay = only_writes and Role.WRITTEN not in roles.values()
            if translator.needs_replay and budget and not can_replay:
                raise CompileError(translator.needs_replay)
            early, late = (set(), set()) if can_replay or not budget else _limits(module)
            for origin, template in late:
                if template.startswith(NEED_REPLAY):
                    reason = template.partition(SITE)[0]
                    raise CompileError(f"{origin}: after an effect, it may turn out that {reason}")
            avoidable = {origin for origin, template in late if template.startswith(AVOIDABLE)}
            lacks_spills = translator.needs_spills and not (can_replay or translator.spills)
            if lacks_spills or not avoidable <= translator.after_effects:
                translator.spills, attempt.budget.spent = True, spent
                translator.after_effects |= avoidable
                continue
            convention = convention_of(boundary, roles, intent, module, result)
            module = replace(module, guards=assumptions.guards)
            if translator.may_lose_aliases and attempt.is_outlined:
                raise CompileError("it may leave a copy where Python leaves an alias")
            errors = Errors(
                can_replay,
                only_writes,
                can_replay and (translator.needs_spills or translator.checks_late),
                {
                    template: _ending(boundary, intent, exit)
                    for template, exit in translator.exits.items()
                    if exit.is_statement or not can_replay
                },
                {(origin, OUT_OF_RANGE): text for origin, text in translator.gathers.items()},
                frozenset(early - late),
                LIMITS,
            )
            notes = (
                translator.fallbacks,
                translator.lines,
                errors,
                dialect.runners(composer, module),
            )
            return Traced(module, convention, boundary, intent.examples, *notes)
        # What was assumed of the arrays as they were passed before no longer applies.
        intent = replace(intent, integers={}, assumptions=Assumptions(), sizes={}, examples={})
        translator, assumptions = new_translator(), intent.assumptions


def _ending(boundary: GuardBuilder, intent: SpecialisationState, exit: Exit) -> Ending:
    def carried(type: Type, depth: int = 0) -> Carried:
        if isinstance(type, ListType):
            return carried(type.item, depth + 1)
        assert isinstance(type, TensorType)
        return Carried(type.dtype.numpy, type.rank, depth)

    values = [Value(INTEGER)] * 2 if exit.values is None else exit.values
    types = None if exit.values is None else [carried(x.any_type) for x in values]
    return Ending(pieces_of(boundary, intent, values, exit.result), types, exit.is_statement)


def _limits(module: Module) -> tuple[set[tuple[str, str]], set[tuple[str, str]]]:
    """The failures at which Python would go on: those ahead of all effects, and the others."""
    early: set[tuple[str, str]] = set()
    late: set[tuple[str, str]] = set()
    found = early
    pending, entered = list(module.main.nodes)[::-1], set()
    while pending:
        if (callee := (node := pending.pop()).op.calls) and callee.name not in entered:
            entered.add(callee.name)  # any later call of it is taken as a whole
            pending += module.functions[callee.name].nodes[::-1]
            continue
        inner = list(_reached(module, node))
        if any(map(_has_effect, inner)):
            found = late
        raises = (
            (x.origin.text, x.op.template) for x in inner if isinstance(x.op, Raise | RequireSize)
        )
        found.update(pair for pair in raises if pair[1].startswith(LIMITS))
    return early, late


def _has_effect(node: Node) -> bool:
    """Whether a replay could do it a second time."""
    if isinstance(node.op, StatefulCall):
        return not node.op.is_contained
    return isinstance(node.op, Write | ScatterInto | HostCall | Collective)


def _reached(module: Module, node: Node) -> Iterator[Node]:
    """The node, those in its regions, and those of the functions that they call."""
    pending, seen = [Graph((), (node,), ())], set()
    while pending:
        for inner in pending.pop().walk():
            yield inner
            if (callee := inner.op.calls) and callee.name not in seen:
                seen.add(callee.name)
                pending.append(module.functions[callee.name])


def _names_of_positionals(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[str]:
    """Raises TypeError, as Python would, if the arguments do not fit the signature."""
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except ValueError:  # it is written in C
        return [f"argument {n}" for n in range(len(args))]
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{getattr(function, '__qualname__', 'function')}(): {error}") from None
    names: list[str] = []
    for name, value in bound.arguments.items():
        is_rest = signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
        names += [f"{name}[{n}]" for n in range(len(value))] if is_rest else [name]
    return names[: len(args)]
