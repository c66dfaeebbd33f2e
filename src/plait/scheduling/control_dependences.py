"""Control dependences that keep exceptions in program order, as on one thread.

Tokens order only the steps that take them. A check, a gather or a loop without one could otherwise
fail, or never end, ahead of an earlier one that is about to fail. So such a step waits for the
last step that a token passed through, and the next of those waits for it.
"""

from plait.ir.compound import FLAG, TOKEN
from plait.ir.scopes import types_of
from plait.partition import steps
from plait.runtime.flow import Operation
from plait.scheduling.wiring import ActorDraft

_FALLIBLE = (
    Operation.GET,
    Operation.INSERT,
    Operation.ERASE,
    Operation.STACK,
    Operation.CONCATENATE,
)


class ControlDependences:
    """Adds those dependences to one function's actors, which it takes in program order."""

    def __init__(self) -> None:
        self._last: list[ActorDraft] = []
        self._since: list[ActorDraft] = []

    def take(self, step: steps.Step, place: ActorDraft) -> None:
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
    if isinstance(step, steps.ValueStep):
        return step.operation in _FALLIBLE
    if isinstance(step, steps.SwitchStep):
        return step.selector.any_type != FLAG
    return isinstance(step, steps.CheckSize | steps.CallStep | steps.SuperKernelCall)
