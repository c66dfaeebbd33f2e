"""Makes the plan of a program with control flow: an actor for each step of each function."""

from collections.abc import Mapping, Sequence

from plait.fusion.fused import FusedArea
from plait.ir.compound import TOKEN, RefType, carried_shape, carried_symbols
from plait.ir.graph import Value
from plait.ir.scopes import types_of
from plait.ir.sizes import Symbol, as_atom
from plait.kernels.kernel import Kernel
from plait.partition import steps
from plait.runtime import flow
from plait.runtime.flow import Gathering, Operation, Slot
from plait.scheduling.control_dependences import ControlDependences
from plait.scheduling.forms import form_of
from plait.scheduling.formulas import Formulas
from plait.scheduling.overwriting import overwritten
from plait.scheduling.schedule import OverwriteTarget, plan_checks, plan_segment
from plait.scheduling.tables import Tables
from plait.scheduling.wiring import ActorDraft, Wiring, without_tokens


def schedule_program(
    program: steps.StepProgram, kernels: Mapping[FusedArea, Kernel], objects: Sequence[bytes]
) -> flow.FlowPlan:
    """`objects` hold the code of `kernels`, and of the super-kernels that the steps name."""
    tables = Tables(dict.fromkeys(("main", *program.functions)), kernels)
    changes = overwritten(program)
    functions = [
        _FunctionScheduler(tables, kernels, changes).schedule(name, program.functions[name])
        for name in tables.functions
    ]
    parameters = without_tokens(program.functions["main"].parameters)
    formulas, known = _formulas_over(parameters), carried_symbols(types_of(parameters))
    return flow.FlowPlan(
        guards=formulas.guards(program.guards),
        inputs=tuple(form_of(value.any_type, formulas, known) for value in parameters),
        sizes=formulas.steps,  # after those, which add to it
        functions=tuple(functions),
        segments=tuple(tables.segments),
        hosts=tuple(tables.hosts),
        weights=tables.weights(),
        kernels=tuple(tables.kernels),
        objects=tuple(objects),
    )


def _formulas_over(inputs: Sequence[Value]) -> Formulas:
    return Formulas([carried_shape(value.any_type) for value in inputs])


class _FunctionScheduler:
    def __init__(
        self,
        tables: Tables,
        kernels: Mapping[FusedArea, Kernel],
        changes: Mapping[steps.Step, set[Value]],
    ) -> None:
        self._tables, self._kernels, self._changes = tables, kernels, changes
        self._wiring = Wiring(tables)
        self._last_check: list[ActorDraft] = []
        self._turns = ControlDependences()

    def schedule(self, name: str, function: steps.StepFunction) -> flow.Function:
        wiring = self._wiring
        entrance = flow.EntranceActor((), wiring.define(function.parameters), "")
        wiring.add(entrance, (), function.parameters)
        tail = _tail_call(function)
        checks: list[steps.CheckSize] = []
        for step in function.steps:
            if isinstance(step, steps.CheckSize):
                checks.append(step)
                continue
            self._check(checks)
            if place := self._step(step, is_tail=step is tail):
                place.after += self._last_check
                self._turns.take(step, place)
                place.overwritten = sorted(wiring.slots(self._changes.get(step, ())))
        self._check(checks)
        if tail is None:
            wiring.add(flow.ExitActor(wiring.slots(function.results), (), ""), (), ())
        return wiring.function(name, function.is_nested)

    def _step(self, step: steps.Step, is_tail: bool) -> ActorDraft | None:
        wiring = self._wiring
        actor: flow.FlowActor
        match step:
            case steps.RunStep():
                return self._run(step)
            case steps.AwaitStep():
                return self._call(step, Gathering.AWAIT)
            case steps.CallStep():
                return self._call(step, Gathering.TAIL_CALL if is_tail else Gathering.CALL)
            case steps.ValueStep():
                return self._operate(step)
            case steps.HostCallStep() | steps.SuperKernelCall():
                return wiring.add(self._foreign(step), step.arguments, step.results)
            case steps.BindStep(callee, arguments, result, origin):
                inputs, outputs = wiring.slots((callee, *arguments)), wiring.define([result])
                mode = Gathering.SPAWN if isinstance(step, steps.SpawnStep) else Gathering.PARTIAL
                actor = flow.GatherActor(inputs, outputs, origin.text, mode)
                return wiring.add(actor, arguments, ())
            case steps.SwitchStep(selector, choices, result, origin):
                inputs, outputs = wiring.slots((selector, *choices)), wiring.define([result])
                return wiring.add(flow.SwitchActor(inputs, outputs, origin.text), (), ())
            case steps.FailStep(failure, arguments, results):
                inputs, outputs = wiring.slots(arguments), wiring.define(results)
                actor = flow.RaiseActor(inputs, outputs, failure.origin, failure)
                return wiring.add(actor, arguments, results)
            case steps.BindSizeStep(symbol, scalar):
                (wiring.numbers[symbol],) = wiring.slots([scalar])
        return None

    def _call(self, step: steps.CallStep, mode: Gathering) -> ActorDraft:
        results = () if mode is Gathering.TAIL_CALL else step.results
        inputs, outputs = (
            self._wiring.slots((step.callee, *step.arguments)),
            self._wiring.define(results),
        )
        actor = flow.GatherActor(inputs, outputs, step.origin.text, mode)
        return self._wiring.add(actor, step.arguments, results)

    def _operate(self, step: steps.ValueStep) -> ActorDraft | None:
        wiring = self._wiring
        if step.operation is Operation.NONE and step.results[0].any_type == TOKEN:
            wiring.tokens[step.results[0]] = wiring.awaited(step.arguments)
            return None
        inputs, outputs = wiring.slots(step.arguments), wiring.define(step.results)
        if step.operation is Operation.MEASURE:
            size = carried_shape(step.arguments[0].any_type)[step.axis]
            if isinstance(symbol := as_atom(size), Symbol):
                wiring.numbers.setdefault(symbol, outputs[0])
        actor = flow.ValueActor(inputs, outputs, step.origin.text, step.operation, step.axis)
        return wiring.add(actor, step.arguments, step.results)

    def _run(self, step: steps.RunStep) -> ActorDraft:
        wiring, segment = self._wiring, step.segment
        pairs = zip(segment.parameters, step.arguments, strict=False)
        refs = {parameter for parameter, given in pairs if isinstance(given.any_type, RefType)}
        overwrite = OverwriteTarget.NOTHING
        if step.overwrites:
            overwrite = (
                OverwriteTarget.REF if segment.parameters[0] in refs else OverwriteTarget.TENSOR
            )
        formulas = _formulas_over(segment.parameters)
        kernels = [self._kernels[area] for area in segment.areas]
        plan = plan_segment(segment, kernels, formulas, self._tables, overwrite=overwrite)
        inputs, results = self._inputs(step.arguments, formulas), wiring.define(step.results)
        # A later write to a ref must not show through a result that only reshapes it.
        outputs = tuple(
            wiring.new_slot() if segment.storage(value) in refs else slot
            for value, slot in zip(segment.results, results, strict=False)
        )
        origin = segment.areas[0].dominant.origin.text if segment.areas else ""
        kind = flow.DeviceSegmentActor if step.is_offloaded else flow.SegmentActor
        actor = kind(inputs, outputs, origin, self._tables.segment(plan))
        place = wiring.add(actor, step.arguments, step.results)
        for view, slot in zip(outputs, results, strict=True):
            if view != slot:
                place.followers.append(
                    ActorDraft(flow.ValueActor((view,), (slot,), origin, Operation.OWN))
                )
                wiring.tokens[step.results[-1]].append(place.followers[-1])
        return place

    def _foreign(self, step: steps.HostCallStep | steps.SuperKernelCall) -> flow.FlowActor:
        """An actor whose code is outside the plan."""
        arguments, results = without_tokens(step.arguments), without_tokens(step.results)
        formulas, outputs = _formulas_over(arguments), self._wiring.define(results)
        is_host = isinstance(step, steps.HostCallStep)
        known = self._wiring.numbers.keys() | self._wiring.axes.keys() if is_host else ()
        forms = tuple(form_of(value.any_type, formulas, known) for value in results)
        scalars = (
            () if isinstance(step, steps.HostCallStep) else tuple(map(formulas.exact, step.scalars))
        )
        inputs = self._inputs(arguments, formulas)
        common = (inputs, outputs, step.origin.text, len(arguments), formulas.steps, forms)
        if isinstance(step, steps.CollectiveCall):
            return flow.CollectiveActor(*common, self._tables.host(step.name), step.waits)
        if isinstance(step, steps.HostCallStep):
            return flow.HostActor(*common, self._tables.host(step.name))
        kernel, hosts = self._tables.kernel(step.name), tuple(map(self._tables.host, step.hosts))
        return flow.SuperKernelActor(
            *common, kernel, scalars, step.failures, step.is_recursive, step.parts, hosts
        )

    def _check(self, checks: list[steps.CheckSize]) -> None:
        """Empties `checks` into one actor. All later steps wait for it, as they may rely on it."""
        if not checks:
            return
        formulas = Formulas(())
        segment = self._tables.segment(plan_checks(checks, formulas))
        actor = flow.SegmentActor(self._inputs((), formulas), (), checks[0].failure.origin, segment)
        awaited = [token for check in checks for token in check.arguments]
        place = self._wiring.add(actor, awaited, (x for check in checks for x in check.results))
        place.after += self._last_check
        self._turns.take(checks[0], place)
        self._last_check = [place]
        checks.clear()

    def _inputs(self, arguments: Sequence[Value], formulas: Formulas) -> tuple[Slot, ...]:
        return (*self._wiring.slots(arguments), *map(self._wiring.number, formulas.passed))


def _tail_call(function: steps.StepFunction) -> steps.CallStep | None:
    last = function.steps[-1] if function.steps else None
    if not isinstance(last, steps.CallStep) or isinstance(last, steps.AwaitStep):
        return None
    return last if without_tokens(last.results) == without_tokens(function.results) else None
