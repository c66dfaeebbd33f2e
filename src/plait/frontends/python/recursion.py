"""Compiles a recursive or shared callee as a function of the module.

Its parameters are its arguments and all the state that it touches. Its results are its value and
the state that it changes. At first a recursive call is taken never to return. The body is then
traced again, with what the other paths gave, until nothing widens.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

from plait.errors import CompileError
from plait.frontends.python.abstract_types import AbstractType, Composed, Copied, PathState, Union
from plait.frontends.python.block_arguments import BlockArguments, Parts, Visibility
from plait.frontends.python.branching import attempt
from plait.frontends.python.columns import Listed
from plait.frontends.python.joins import (
    JoinKind,
    PathJoin,
    StateLayout,
    flattened,
    restore,
)
from plait.frontends.python.objects import (
    IN_FUNCTION,
    Box,
    Sentinel,
    TaggedUnion,
    require_changeable,
    taken_apart,
)
from plait.frontends.traced.trace import Slot, Trace, Unreachable
from plait.frontends.traced.values import Abstract
from plait.ir.compound import TOKEN, FunctionType
from plait.ir.graph import Graph, Value
from plait.ir.nesting import Region, close
from plait.ir.scopes import types_of
from plait.ops.composites.tracer import Tracer
from plait.ops.control import Call, Callee
from plait.records import dataclass

_MAX_ATTEMPTS = 12


@dataclass(eq=False)
class _Point:
    """A call site or a return: the state there, and the region to which nodes can be added."""

    side: PathState
    region: Region
    token: Tracer


class _Edge:
    """One side of the function's signature: the join of its call sites, or of its returns."""

    def __init__(self, trace: Trace, before: PathState, place: JoinKind) -> None:
        self._trace, self._before, self._place = trace, before, place
        self.slots: dict[Slot, None] = {}
        self.varying: list[Slot] = []  # whose numbers are passed even if they are constants
        self.points: list[_Point] = []
        self.layouts: StateLayout = {}
        self.carriage = BlockArguments(trace, repeats=True)

    def add_point(self) -> None:
        trace = self._trace
        self.points.append(_Point(PathState(trace, dict(trace.state)), trace.region, trace.token))

    def widen(self) -> bool:
        """Makes it fit every point so far. Returns whether it had to change."""
        trace = self._trace
        layouts = self._layouts([point.side for point in self.points])
        if has_changed := layouts != self.layouts:
            self.layouts, self.carriage = layouts, BlockArguments(trace, repeats=True)
        state, token = trace.state, trace.token
        for point in self.points:
            trace.state, trace.token = dict(point.side.state), point.token
            with trace.inside(Region([], list(point.region.facts), dict(point.region.memo))):
                has_changed |= self.carriage.admit(
                    flattened(self.layouts, point.side), Visibility()
                )
        trace.state, trace.token = state, token
        return has_changed

    def fits_here(self) -> bool:
        """Whether it fits the present path as it is."""
        trace = self._trace
        state, token, here = trace.state, trace.token, PathState(trace, dict(trace.state))
        if self._layouts([*(point.side for point in self.points), here]) != self.layouts:
            return False
        trace.state = dict(state)
        with trace.inside(trace.new_region()):
            fits = self.carriage.holds(flattened(self.layouts, here), Visibility())
        trace.state, trace.token = state, token
        return fits

    def _layouts(self, sides: Sequence[PathState]) -> StateLayout:
        meeting = PathJoin(self._trace, self._place, self._before.state)
        return meeting.state(sides, self.slots, self.varying)

    def terms(self) -> list[Tracer]:
        """What the present path passes."""
        parts: Parts = flattened(self.layouts, PathState(self._trace, dict(self._trace.state)))
        return self.carriage.terms(parts)


class _Misfit(Exception):
    """A recursive call passes what the parameters cannot hold."""


class FunctionInstance:
    """A callee, compiled as a function of the module for one signature.

    If it `is_general`, no number that it is passed is a constant.
    """

    def __init__(
        self,
        trace: Trace,
        name: str,
        graphs: dict[str, Graph],
        run: Callable[[Abstract], Abstract],
        is_general: bool = False,
    ) -> None:
        self._trace, self._graphs, self._run = trace, graphs, run
        self._label, self._name = name, f"{name}.{len(graphs)}"
        graphs[self._name] = Graph((), (), ())
        self._inputs, self._result = Slot(), Slot()
        self._before = PathState(trace, dict(trace.state))
        self._entry = _Edge(trace, self._before, JoinKind.CALL)
        self._exit = _Edge(trace, self._before, JoinKind.RETURN)
        self._entry.slots[self._inputs] = self._exit.slots[self._result] = None
        self._entry.varying = [self._inputs] if is_general else []
        self._callee = Callee(self._name, FunctionType((), ()))
        self._origin = trace.origin

    def call(self, inputs: Abstract) -> Abstract:
        trace = self._trace
        self._require_no_handler()
        trace.store(self._inputs, inputs)
        self._entry.add_point()
        self._entry.widen()
        state, token, touched = trace.state, trace.token, trace.touched
        try:
            is_stable = any(self._attempt() for _ in range(_MAX_ATTEMPTS))
        finally:
            trace.state, trace.token, trace.touched = state, token, touched
        trace.origin = self._origin
        if not is_stable:
            raise CompileError(
                f"the arguments or the result of `{self._label}` have another type at every depth. "
                "A compiled array keeps its rank, and a tuple its length. Use a list."
            )
        return self._emit_call()

    def call_again(self, inputs: Abstract) -> Abstract:
        trace = self._trace
        self._require_no_handler()
        trace.store(self._inputs, inputs)
        self._entry.add_point()
        origin, trace.origin = trace.origin, self._origin
        if self._entry.widen():
            raise _Misfit(self)
        trace.origin = origin
        return self._emit_call()

    def accepts(self, inputs: Abstract) -> bool:
        """Whether `call_finished` can pass these, and the state that the function touches."""
        trace = self._trace
        origin, trace.origin, trace.state[self._inputs] = trace.origin, self._origin, inputs
        fits = self._entry.fits_here()
        trace.origin = origin
        del trace.state[self._inputs]
        return fits

    def call_finished(self, inputs: Abstract) -> Abstract:
        self._trace.store(self._inputs, inputs)
        return self._emit_call()

    def _require_no_handler(self) -> None:
        """Refuses a call within a `try`: an error cannot unwind out of a module's function."""
        if self._trace.handled:
            self._trace.chained_raise = self._trace.origin
        if self._trace.is_catching:
            raise CompileError(f"cannot compile the recursion of `{self._label}` within a `try`")

    def _emit_call(self) -> Abstract:
        trace = self._trace
        trace.touched |= self._entry.slots
        terms = self._entry.terms()
        self._freeze_originals()
        del trace.state[self._inputs]
        *outputs, trace.token = trace.control(Call(self._callee), *terms, trace.token)
        if not self._exit.points:
            raise Unreachable
        restore(trace, self._exit.layouts, self._exit.carriage.parts(outputs))
        return trace.state.pop(self._result)

    def _freeze_originals(self) -> None:
        """Of the boxes that the function gets copies of, those that it may keep or also change."""
        side = PathState(self._trace, self._trace.state)
        kept = {x.type for x in _copies(self._exit.layouts.values()) if x.is_frozen}
        for slot, layout in self._entry.layouts.items():
            for box in _originals(side, layout, side[slot]):
                box.is_frozen |= box.type in kept or box in self._exit.slots
        for slot in self._exit.slots:
            require_changeable(slot)

    def _attempt(self) -> bool:
        """Traces the body. Returns whether all that it assumed has held."""
        trace, entry, exit = self._trace, self._entry, self._exit
        parameters = [*entry.carriage.parameters()[0], Tracer(trace, Value(TOKEN))]
        values = [x.value for x in parameters]
        signature = FunctionType(types_of(values), (*exit.carriage.types.values(), TOKEN))
        self._callee = Callee(self._name, signature)
        trace.state, trace.token, trace.touched = dict(self._before.state), parameters[-1], {}
        trace.origin = self._origin
        with trace.inside(region := Region(memo={IN_FUNCTION: self})):
            restore(trace, entry.layouts, entry.carriage.parts(parameters[:-1]))
            inputs, start = trace.state.pop(self._inputs), PathState(trace, dict(trace.state))
            try:
                trace.store(self._result, attempt(trace, lambda: self._run(inputs)))
                returns = True
            except Unreachable:
                returns = False
            except _Misfit as misfit:
                if misfit.args[0] is not self:
                    raise
                return False
            trace.origin = self._origin
            if self._widen(start, returns):
                return False
            results = [*(exit.terms() if returns else exit.carriage.terms({})), trace.token]
        (self._graphs[self._name],), captured = close(
            values, [(region, [x.value for x in results])]
        )
        assert not captured
        return True

    def _widen(self, start: PathState, returns: bool) -> bool:
        trace, entry, exit = self._trace, self._entry, self._exit
        used = [slot for slot in trace.touched if self._before[slot] is not Sentinel.ABSENT]
        if any(slot not in entry.slots for slot in used):
            entry.slots |= dict.fromkeys(used)
            entry.widen()
            return True
        if not returns:
            return False
        end = PathState(trace, trace.state)
        for slot, content in start.state.items():
            if isinstance(slot, Box) and slot not in used and end[slot] is not content:
                raise CompileError(
                    f"`{self._label}` changes a {slot.type.__name__} that differs between its "
                    "recursive calls. Pass the same one to all of them, or use an array."
                )
        exit.slots |= dict.fromkeys(slot for slot in used if end[slot] is not start[slot])
        exit.add_point()
        return exit.widen()


def _copies(layouts: Iterable[AbstractType]) -> Iterator[Copied]:
    for layout in layouts:
        match layout:
            case Copied(content=inner):
                yield from (layout, *_copies([inner]))
            case Listed(item=inner):
                yield from _copies([inner])
            case Composed(items=parts) | Union(options=parts):
                yield from _copies(parts)


def _originals(side: PathState, layout: AbstractType, value: Abstract) -> Iterator[Box]:
    """The boxes in a value that its type copies. Those in a `Listed` are frozen already."""
    match layout:
        case Copied(content=inner) if isinstance(value, Box):
            yield from (value, *_originals(side, inner, side[value]))
        case Composed(items=parts) if pieces := taken_apart(value):
            for part, piece in zip(parts, pieces[1], strict=True):
                yield from _originals(side, part, piece)
        case Union(kinds, options):
            for x in value.options if isinstance(value, TaggedUnion) else (value,):
                if (kind := layout.kind_of(x)) in kinds:
                    yield from _originals(side, options[kinds.index(kind)], x)
