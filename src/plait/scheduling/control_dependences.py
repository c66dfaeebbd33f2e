"""Control dependences that keep exceptions in program order, as on one thread.

Tokens order only the steps that take them. A check, a gather or a loop without one could otherwise
fail, or never end, ahead of an earlier call that is about to fail. So such a step waits for the
last step that a token passed through, and the next of those waits for it.
"""

from plait.ir.compound import TOKEN
from plait.ir.scopes import types_of
from plait.ops.updates import DynamicSlice, DynamicUpdateSlice
from plait.partition import steps
from plait.scheduling.wiring import ActorDraft


def needs_turns(program: steps.StepProgram) -> bool:
    """Whether the program spawns calls, or could run a dynamic slice ahead of a check."""
    every = [step for function in program.functions.values() for step in function.steps]
    has_checks = any(type(step) in (steps.FailStep, steps.HostCallStep) for step in every)
    spawns = any(isinstance(step, steps.SpawnStep) for step in every)
    return spawns or (has_checks and _has_windows(every))


def _has_windows(every: list[steps.Step]) -> bool:
    areas = (
        area for step in every if isinstance(step, steps.RunStep) for area in step.segment.areas
    )
    return any(
        isinstance(node.op, DynamicSlice | DynamicUpdateSlice)
        for area in areas
        for node in area.nodes
    )


class ControlDependences:
    """Adds those dependences to one function's actors, which it takes in program order."""

    def __init__(self, is_needed: bool) -> None:
        self._is_needed = is_needed
        self._last: list[ActorDraft] = []
        self._since: list[ActorDraft] = []

    def take(self, step: steps.Step, place: ActorDraft) -> None:
        if not self._is_needed:
            return
        if _passes_token(step):
            place.after += self._since
            self._last, self._since = [place], []
        elif _may_fail(step):
            place.after += self._last
            self._since.append(place)


def _passes_token(step: steps.Step) -> bool:
    if isinstance(step, steps.CollectiveCall):  # it is meant to overlap with what follows
        return False
    if not isinstance(
        step, steps.CallStep | steps.SuperKernelCall | steps.HostCallStep | steps.FailStep
    ):
        return False
    return all(TOKEN in types_of(values) for values in (step.arguments, step.results))


def _may_fail(step: steps.Step) -> bool:
    if isinstance(step, steps.RunStep):
        return any(node.op.can_fail for area in step.segment.areas for node in area.nodes)
    return isinstance(step, steps.CheckSize | steps.CallStep | steps.SuperKernelCall)
