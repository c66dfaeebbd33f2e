"""Finds the values that each step would overwrite in place, if nothing else held them."""

from collections import defaultdict
from collections.abc import Iterator

from plait.ir.graph import Value
from plait.partition import steps
from plait.runtime.flow import Operation

_CHANGING = (Operation.INSERT, Operation.ERASE, Operation.OWN)


def overwritten(program: steps.StepProgram) -> dict[steps.Step, set[Value]]:
    """A call overwrites what its callee does, as far as the callee is known by name."""
    found: defaultdict[steps.Step, set[Value]] = defaultdict(set)
    callers: defaultdict[Value, list[tuple[steps.Step, Value]]] = defaultdict(list)
    pending: list[tuple[steps.Step, Value]] = []
    for function in program.functions.values():
        for call, callee in _calls(function):
            pairs = zip(program.functions[callee].parameters, call.arguments, strict=True)
            for parameter, argument in pairs:
                callers[parameter].append((call, argument))
        pending += [
            (step, step.arguments[0])
            for step in function.steps
            if (isinstance(step, steps.RunStep) and step.overwrites)
            or (isinstance(step, steps.ValueStep) and step.operation in _CHANGING)
        ]
        launches = (step for step in function.steps if isinstance(step, steps.SuperKernelCall))
        pending += [(step, step.arguments[n]) for step in launches for n in step.overwrites]
    while pending:
        step, value = pending.pop()
        found[step].add(value)
        pending += callers.pop(value, ())
    return dict(found)


def _calls(function: steps.StepFunction) -> Iterator[tuple[steps.CallStep, str]]:
    choices = {s.result: s.choices for s in function.steps if isinstance(s, steps.SwitchStep)}
    for step in function.steps:
        if isinstance(step, steps.CallStep):
            callees = choices.get(step.callee, ()) if isinstance(step.callee, Value) else ()
            yield from ((step, name) for name in (step.callee, *callees) if isinstance(name, str))
