"""SPMD vectorisation of a loop body: a group of trips runs in lockstep, one in each lane.

A value is a list of operands, one for each of its few elements. An operand is a scalar if it is the
same in all lanes. Where lanes diverge, at a branch or an inner loop, a mask says which are active.
Code under a mask runs only if some lane does, unless it can do no harm.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import TypeAlias, cast

import numpy as np

from plait.ir.graph import Control, Graph, Node, Value
from plait.kernels.elementwise import lower_elementwise
from plait.kernels.loops.builder import Argument, immediate
from plait.kernels.loops.code import INDEX, Code, Operand, Type, Variable
from plait.kernels.loops.flow import FALSE, TRUE
from plait.kernels.regions.addressing import Group, Mask
from plait.kernels.regions.counted import Trips
from plait.kernels.regions.group_memory import GroupMemory
from plait.kernels.regions.lanes import sources_of
from plait.kernels.regions.reducing import Scalars
from plait.kernels.regions.values import Small
from plait.ops import elementwise as ops
from plait.ops.control import If, While
from plait.ops.reductions import Reduce, identity
from plait.ops.sizing import BindSize, RequireSize
from plait.ops.sources import Constant, Iota, SizeValues
from plait.ops.updates import DynamicSlice, DynamicUpdateSlice
from plait.transforms.loops.accesses import MemoryAccess
from plait.transforms.loops.forms import raises
from plait.transforms.loops.lanes import LanePlan

Elements: TypeAlias = list[Operand]

_CYCLES_PER_POLL = 1 << 18
_MAX_POLLS = 1 << 11
"""Then a group gives up, since a lane that never ends must not hide an earlier one's error."""
_CYCLES_PER_NODE = 2
_UNPOLLED_TRIPS = 256
_SLIGHT_BRANCH = 12
"""A branch that costs no more is computed without asking whether any lane takes it."""


class Lockstep:
    """The vectoriser. It writes inside a `Repeat`, which it breaks to bail out to scalar code."""

    def __init__(self, trips: Trips, plan: LanePlan) -> None:
        self._trips, self._plan, self._frame = trips, plan, trips.frame
        self._builder = b = trips.frame.builder
        self._values: dict[Value, Elements] = {}
        self._polls = b.variable(immediate(0, INDEX))  # in this group
        self._spent, self._has_given_up = b.variable(immediate(0, INDEX)), b.variable(FALSE)
        self._exits = 0
        self._memory = GroupMemory(trips, plan, self._give_up)

    def write(self, group: Group, carried: Scalars) -> Scalars:
        b, plan, self._group = self._builder, self._plan, group
        given = {**carried, plan.counter.position: b.add(group.first, group.numbers)}
        for n, (value, held) in enumerate(
            zip(plan.body.parameters, self._trips.arguments, strict=True)
        ):
            if n in given or (isinstance(held, Small) and not value.rank):
                self._define(value, [given[n] if n in given else cast(Small, held).lanes])
        b.set(self._polls, immediate(0, INDEX))
        self._memory.open(group)
        self._graph(plan.body, None)
        self._memory.close()
        self._spend(plan.body)
        return {n: b.splat(self._scalar(plan.body.results[1 + n]), group.lanes) for n in carried}

    def finish(self) -> None:
        self._memory.release()
        self._frame.spend(self._builder.get(self._spent))

    # Values

    def _define(self, value: Value, elements: Iterable[Operand]) -> None:
        lanes = self._type(value).lanes
        self._values[value] = [self._builder.splat(x, lanes) for x in elements]
        if name := self._plan.forms.names.get(value):
            self._group.bind(name, self._values[value][0])

    def _type(self, value: Value) -> Type:
        return Type(value.dtype, self._group.lanes if value in self._plan.varying else 1)

    def _scalar(self, value: Value) -> Operand:
        return self._values[value][0]

    def _elements(self, value: Value) -> Elements:
        if (memory := self._plan.memories.get(value)) is None:
            return self._values[value]
        shape = cast(tuple[int, ...], value.shape)
        offsets = (memory.offset(index, shape) for index in np.ndindex(shape))
        return [self._memory.load(memory.storage, offset, None) for offset in offsets]

    def _is_data(self, value: Value) -> bool:
        return value.is_tensor and value not in self._plan.memories

    def _declared(self, value: Value) -> list[Variable]:
        return [
            self._builder.declare(self._type(value)) for _ in range(cast(int, value.type.elements))
        ]

    def _assign(self, variables: Sequence[Variable], elements: Elements, mask: Mask = None) -> None:
        b = self._builder
        for variable, x in zip(variables, elements, strict=True):
            x = b.splat(x, variable.type.lanes)
            b.set(variable, x if mask is None else b.select(mask, x, b.get(variable)))

    # Nodes

    def _graph(self, graph: Graph, mask: Mask) -> None:
        for node in graph.nodes:
            op = node.op
            if access := self._plan.accesses.get(node):
                self._access(node, access, mask)
            elif isinstance(op, If):
                self._branch(node, op, mask)
            elif isinstance(op, While):
                self._loop(node, op, mask)
            elif (
                isinstance(op, BindSize) and self._plan.forms.names.get(node.inputs[0]) != op.symbol
            ):
                self._group.bind(op.symbol, self._scalar(node.inputs[0]))
            elif isinstance(op, RequireSize) and node in self._plan.checks:
                with self._group.when_negative(self._plan.forms.margins(op), mask):
                    self._give_up()
            elif not isinstance(op, Control) and self._is_data(node.output):
                self._define(node.output, self._computed(node))

    def _access(self, node: Node, access: MemoryAccess, mask: Mask) -> None:
        storage, offsets = access.storage, self._plan.offsets(access)
        if not access.is_write:
            self._define(node.outputs[-1], [self._memory.load(storage, x, mask) for x in offsets])
            return
        for offset, value in zip(offsets, self._elements(node.inputs[-2]), strict=True):
            self._memory.store(storage, offset, value, mask)

    def _computed(self, node: Node) -> Elements:
        b, op, type = self._builder, node.op, Type(node.output.dtype)
        inputs = list(map(self._elements, node.inputs))
        match op:
            case Constant(array):
                return [immediate(array.ravel(), type)]
            case Iota(length):
                return [immediate(n, type) for n in range(cast(int, length))]
            case SizeValues(values):
                return list(map(self._group.sizes.wrapped, values))
            case ops.Elementwise() | ops.Select() | ops.Cast() | ops.Bitcast():
                return [lower_elementwise(b, op, each) for each in zip(*inputs, strict=True)]
            case Reduce():
                return self._reduced(node, op, inputs[0])
        offset = (
            [self._plan.forms.of(node.inputs[-1])]
            if isinstance(op, DynamicSlice | DynamicUpdateSlice)
            else []
        )
        flat = [x for elements in inputs for x in elements]
        return [flat[n] for n in sources_of(node, *map(np.array, offset))]

    def _reduced(self, node: Node, op: Reduce, terms: Elements) -> Elements:
        type, shape = Type(node.output.dtype), cast(tuple[int, ...], node.inputs[0].shape)
        numbers = np.moveaxis(
            np.arange(len(terms)).reshape(shape), op.axes, range(-len(op.axes), 0)
        )
        start = (
            [immediate(identity(op.combiner, type.dtype), type)] if op.combiner == ops.ADD else []
        )

        def step(total: Operand, term: Operand) -> Operand:
            return lower_elementwise(self._builder, op.combiner, [total, term])

        rows = numbers.reshape(cast(int, node.output.type.elements), -1).tolist()
        return [reduce(step, [*start, *(terms[n] for n in row)]) for row in rows]

    # Control

    def _give_up(self) -> None:
        self._exits += 1
        self._builder.set(self._has_given_up, TRUE)
        self._builder.leave_repeat()

    @contextmanager
    def _repeat(self) -> Iterator[None]:
        b, exits = self._builder, self._exits
        with b.repeat():
            yield
        if self._exits > exits:
            with b.when(b.get(self._has_given_up), rarely=True):
                b.leave_repeat()

    def _spend(self, body: Graph, trips: Argument = 1, has_patience: bool = True) -> None:
        b = self._builder
        spent = b.add(b.get(self._spent), b.multiply(trips, _CYCLES_PER_NODE * len(body.nodes)))
        b.set(self._spent, spent)
        with b.when(b.less(_CYCLES_PER_POLL, spent), rarely=True):
            self._frame.spend(spent)
            b.set(self._spent, immediate(0, INDEX))
            if not has_patience:
                b.set(self._polls, polls := b.add(b.get(self._polls), 1))
                with b.when(b.less(_MAX_POLLS, polls)):
                    self._give_up()

    def _enter(self, pairs: Iterable[tuple[Value, Value]]) -> None:
        for inner, outer in pairs:
            if self._is_data(inner):
                self._define(inner, self._elements(outer))

    def _branch(self, node: Node, op: If, mask: Mask) -> None:
        b, selector = self._builder, self._scalar(node.inputs[0])
        places = [n for n, value in enumerate(node.outputs) if self._is_data(value)]
        ways = []
        for condition, branch in zip((b.negate(selector), selector), op.branches, strict=True):
            if not raises(branch):
                ways.append((condition, branch))
            elif node in self._plan.checks:
                with b.when(b.any(self._group.within(mask, condition)), rarely=True):
                    self._give_up()

        def write(branch: Graph, mask: Mask) -> list[Elements]:
            self._enter(zip(branch.parameters, node.inputs[1:], strict=True))
            self._graph(branch, mask)
            return [self._elements(branch.results[n]) for n in places]

        def write_guarded(branch: Graph, mask: Mask, variables: list[list[Variable]]) -> None:
            for own, elements in zip(variables, write(branch, mask), strict=True):
                self._assign(own, elements)

        def write_masked(condition: Operand, branch: Graph) -> list[Elements]:
            taken = self._group.within(mask, condition)
            if self._is_slight(branch):
                return write(branch, taken)
            variables = [self._declared(node.outputs[n]) for n in places]
            for variable in (variable for own in variables for variable in own):
                b.set(variable, immediate(0, variable.type))
            with b.when(b.any(taken)):
                write_guarded(branch, taken, variables)
            return [list(map(b.get, own)) for own in variables]

        if len(ways) == 1:
            results = write(ways[0][1], mask)
        elif self._plan.is_divergent(node):
            noes, yeses = (write_masked(*way) for way in ways)
            pairs = (zip(yes, no, strict=True) for yes, no in zip(yeses, noes, strict=True))
            results = [[b.select(selector, *choices) for choices in pair] for pair in pairs]
        else:
            variables = [self._declared(node.outputs[n]) for n in places]
            with b.when(selector):
                write_guarded(op.branches[1], mask, variables)
            with b.otherwise():
                write_guarded(op.branches[0], mask, variables)
            results = [list(map(b.get, own)) for own in variables]
        for n, elements in zip(places, results, strict=True):
            self._define(node.outputs[n], elements)

    def _is_slight(self, branch: Graph) -> bool:
        """Whether it is cheap, and safe even if no lane takes it."""
        cost = 0
        for node in branch.nodes:
            access = self._plan.accesses.get(node)
            is_scalar = access and not all(map(self._plan.lines.varies, self._plan.offsets(access)))
            is_test = isinstance(node.op, If) and any(map(raises, node.op.branches))
            if (
                is_scalar
                or (node.op.regions and not is_test)
                or (is_test and any(x.nodes for x in node.op.regions if not raises(x)))
            ):
                return False
            cost += 4 if access else getattr(node.op, "cost", 0)
        return cost <= _SLIGHT_BRANCH

    def _loop(self, node: Node, op: While, mask: Mask) -> None:
        b, body, counter = self._builder, op.body, self._plan.forms.counters.get(node)
        places = [n for n in range(op.carried) if self._is_data(node.outputs[n])]
        pairs = list(zip(body.parameters, node.inputs[1:], strict=True))
        self._enter(pairs[op.carried :])
        state = {n: self._declared(body.parameters[n]) for n in places}
        for n, variables in state.items():
            self._assign(variables, self._elements(node.inputs[1 + n]))

        def write_trip(mask: Mask, index: Operand | None = None) -> dict[int, Elements]:
            for n, variables in state.items():
                is_index = index and counter and n == counter.position
                self._define(
                    body.parameters[n], [index] if index and is_index else map(b.get, variables)
                )
            self._graph(body, mask)
            return {n: self._elements(body.results[1 + n]) for n in places}

        def write_uniform_trip(index: Operand | None = None) -> None:
            for n, elements in write_trip(mask, index).items():
                self._assign(state[n], elements)

        finals, go = state, self._scalar(node.inputs[0])
        if self._plan.is_divergent(node):
            finals = {n: self._declared(node.outputs[n]) for n in places}
            for n, variables in finals.items():
                self._assign(variables, list(map(b.get, state[n])))
            # The lanes that repeat a trip have other data now, on which a loop might never end.
            active = b.variable(
                self._group.within(self._group.within(mask, go), self._group.is_fresh)
            )
            with self._repeat():
                with b.when(b.negate(b.any(going := b.get(active)))):
                    b.leave_repeat()
                for n, elements in write_trip(going).items():
                    self._assign(finals[n], elements, going)
                    # An int goes on in a lane that has ended, so that a counter stays linear.
                    is_frozen = body.parameters[n].dtype.is_float and state[n][0].type.lanes > 1
                    self._assign(state[n], list(map(b.get, finals[n])) if is_frozen else elements)
                b.set(active, b.apply(Code.AND, going, self._scalar(body.results[0])))
                self._spend(body, has_patience=not self._plan.precedes_check(node))
        elif (
            counter
            and counter.runs_to_stop
            and body.parameters[counter.position] not in self._plan.varying
        ):
            is_short = isinstance(counter.trips, int) and counter.trips <= _UNPOLLED_TRIPS
            start = self._scalar(node.inputs[1 + counter.position])
            with b.loop(start, self._group.sizes.wrapped(counter.stop)) as index:
                write_uniform_trip(index)
                if not is_short:
                    self._spend(body)
            if is_short:
                self._spend(body, cast(int, counter.trips))
        else:
            with b.when(go), self._repeat():
                write_uniform_trip()
                self._spend(body)
                with b.when(b.negate(self._scalar(body.results[0]))):
                    b.leave_repeat()
        for n, variables in finals.items():
            self._define(node.outputs[n], map(b.get, variables))
