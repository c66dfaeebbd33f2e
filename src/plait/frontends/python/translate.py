"""Translates a call of a Python function into a module."""

from collections.abc import Mapping, Sequence

from plait.errors import CompileError, InputError
from plait.frontends.calls.guarded import Guarded, SourcePath
from plait.frontends.calls.guards import GuardBuilder, Restart
from plait.frontends.calls.results import FixedObject, Result
from plait.frontends.numpy import dialect
from plait.frontends.numpy.storages import alias_info
from plait.frontends.python.branching import attempt
from plait.frontends.python.bridge import imported
from plait.frontends.python.calling import Caller
from plait.frontends.python.captures import Captures
from plait.frontends.python.context import ContainerForms, Context
from plait.frontends.python.exits import Exit, Exits
from plait.frontends.python.inlining import Inlining
from plait.frontends.python.objects import NeedsGeneralForm
from plait.frontends.python.returning import Returner
from plait.frontends.traced.errors import BUILT_IN
from plait.frontends.traced.trace import Budget, Trace, Unreachable
from plait.ir.assumptions import Assumptions, Undecidable
from plait.ir.graph import IllTyped, Module, Origin
from plait.ops.effects import Raise
from plait.ops.sizing import RequireSize

_CHAINED = "with effects, neither `raise ... from` nor recursion in a handler can be compiled"


class Translator:
    """Drives the traces of one call, and keeps what each has learnt for the next."""

    def __init__(self, strict: bool, budget: Budget | None, keeps_orders: bool = False) -> None:
        self._strict, self._budget, self._hints = strict, budget, dialect.Hints()
        self._forms = ContainerForms()
        self._keeps_orders = keeps_orders  # whether results must be in NumPy's memory order
        self.inlining = Inlining()
        self.has_effects = False  # whether a call into Python changes something outside
        self.may_lose_aliases = False  # whether a result may be a copy of what it should be
        self.checks_late = False  # whether a `raise` may overtake an earlier bad index
        self.spills = False  # whether failures carry the state, since Python cannot replay
        self.after_effects: set[str] = set()  # origins of avoidable limits that come too late
        self.needs_replay = ""  # says why, if only a replay can give one of its exceptions
        self.needs_spills = False  # whether any would
        self.exits: Mapping[str, Exit] = {}
        self.gathers: Mapping[str, str] = {}
        self.fallbacks: list[str] = []
        self.lines: dict[str, str] = {}  # the source at each origin

    def begin(self, assumptions: Assumptions) -> Trace:
        self._trace = Trace(assumptions, self._strict, self._budget)
        dialect.begin(self._trace, self._hints)
        return self._trace

    def run(
        self,
        function: Guarded,
        args: Sequence[Guarded],
        kwargs: Mapping[str, Guarded],
        boundary: GuardBuilder,
    ) -> tuple[Module, Result]:
        trace = self._trace
        trace.identities.shared |= self._forms.shared_fields
        captures = Captures(trace, boundary, self._forms.removes)
        context = Context(trace, captures, self.inlining, self._forms)
        caller, returner = Caller(context), Returner(context)
        trace.assume_not_negative, trace.after_effects = (
            captures.assume_not_negative,
            self.after_effects,
        )
        context.invoke, exits = caller.call, Exits(context, self.spills)
        trace.unwinder = exits if self._budget else None
        trace.call = lambda f, given: caller.call(f, [imported(trace, x) for x in given], {})
        positional = list(map(captures.value, args))
        named = {name: captures.value(given) for name, given in kwargs.items()}
        result: Result = FixedObject(None)
        trace.origin = Origin(function.place.name)  # until there is a line
        try:
            # A path may be invalid for these sizes, and so for all that the guards let through.
            with trace.assumptions.guarding_refusals():
                callee = captures.value(function)
                result = returner.finish(
                    attempt(trace, lambda: caller.call_jitted(callee, positional, named))
                )
        except Unreachable:
            pass
        except RecursionError:
            message = "calls and branches are nested too deeply to compile"
            raise CompileError(_located(context, message)) from None
        except (CompileError, InputError) as error:
            if isinstance(error, NeedsGeneralForm) and not error.sites <= self._forms.general:
                self._forms.general |= error.sites
                boundary.pack(x for x in error.sites if isinstance(x, SourcePath))
                raise Restart from None
            kind = next(x for x in (InputError, Undecidable, CompileError) if isinstance(error, x))
            raise kind(_located(context, str(error))) from error.__cause__
        except BUILT_IN as error:
            message = f"the compiler has no rule for this, and met {type(error).__name__}: {error}"
            raise CompileError(_located(context, message)) from error
        except (AssertionError, IllTyped, RuntimeError) as error:
            message = f"the compiler has a bug, and met {type(error).__name__}: {error}"
            raise CompileError(_located(context, message)) from error
        if trace.identities.assumed & trace.identities.shared:
            self._forms.shared_fields |= trace.identities.shared
            raise Restart
        if context.returns_sets and context.reorders_sets:
            raise CompileError("the caller could tell that a set is not in CPython's order")
        dialect.guard_memory(trace, boundary, self._keeps_orders)
        self.may_lose_aliases, self.has_effects = returner.copies_items, dialect.has_effects(trace)
        if trace.chained_raise:
            trace.origin = trace.chained_raise
            self.needs_replay = _located(context, _CHAINED)
        self.gathers = alias_info(trace).gather_templates
        trace.region.nodes[:0] = captures.prologue.nodes
        functions = {"main": trace.finish(list(returner.outputs)), **caller.functions.graphs}
        self.fallbacks = dialect.fallbacks(trace)
        self.lines = {origin.text: line.strip() for origin, line in context.lines.items()}
        module = dialect.finish(trace, Module(functions).reachable())
        used = {
            node.op.template for node in module.walk() if isinstance(node.op, Raise | RequireSize)
        }
        self.exits = {template: x for template, x in exits.by_template.items() if template in used}
        self.needs_spills = exits.needs_spills or bool(trace.chained_raise)
        self.checks_late = dialect.checks_late(trace)
        return module, result


def _located(context: Context, message: str) -> str:
    origin = context.trace.origin
    if origin not in context.lines:
        return message
    line = "".join(c if c.isprintable() else "?" for c in context.lines[origin].strip())
    return f"{origin}: {message}\n    {line}"
