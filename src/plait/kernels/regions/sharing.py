"""Parallel loops: outlines a loop into a task, which the runtime runs on blocks of its trips.

native/super/sharing.h is the other side. The task gets what it reads through a table, and counts no
reference to it. Each block leaves its part of each reduction in a record, and those are merged in
order. A float sum that keeps its order logs the term of each trip instead, for a wave of trips at a
time, and the terms are added afterwards.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from plait.ir.scopes import mentioned_by
from plait.ir.types import DType
from plait.kernels.loops.builder import immediate
from plait.kernels.loops.code import INDEX, Code, Immediate, Operand, Variable
from plait.kernels.loops.flow import BYTES, TRUE
from plait.kernels.regions.counted import Trips
from plait.kernels.regions.frame import CELL_BYTES, OBJECT, Header, ServiceField, StackFrame
from plait.kernels.regions.groups import write_trips
from plait.kernels.regions.histograms import Histogram
from plait.kernels.regions.reducing import Scalars, combined, merged, neutral
from plait.kernels.regions.sizes import Sizes
from plait.kernels.regions.values import Held, Small, Stored, typed
from plait.transforms.loops.accesses import contents_of
from plait.transforms.loops.costs import TICKS_PER_CYCLE
from plait.transforms.loops.dependence import WrittenRange
from plait.transforms.loops.reductions import CarriedRole
from plait.transforms.loops.schedule import Sharing
from plait.transforms.loops.scheduling import SHARED_CYCLES

_MAX_BLOCKS = 512
_CYCLES_PER_BLOCK = 4000
_TRIPS_PER_WAVE = 1 << 15
_SHORT_LOOP = 16
"""An inner loop with fewer trips is not worth a call."""
_LARGE = 2**30
"""Estimates are cut off here, so that their products fit."""


def write_shared(trips: Trips, start: Operand, stop: Operand, scalars: Scalars) -> Scalars:
    frame, b, schedule = trips.frame, trips.frame.builder, trips.schedule
    variables = {n: b.variable(value) for n, value in scalars.items()}
    may_be_short = not (isinstance(schedule.counter.trips, int) or schedule.has_inner_loops)
    if may_be_short and frame.loop_depth > 1:
        with b.when(b.less(b.subtract(stop, start), _SHORT_LOOP)), frame.seldom(True):
            for n, value in trips.write_plainly(start, stop, scalars).items():
                b.set(variables[n], value)
        with b.otherwise():
            _Sharer(trips.tested(), variables).write(start, stop)
    else:
        _Sharer(trips.tested(), variables).write(start, stop)
    return {n: b.get(variable) for n, variable in variables.items()}


class _Captures:
    """A task's closure: the outer function's operands that it reads, in a table of cells."""

    def __init__(self, task: StackFrame, table: Operand) -> None:
        self._task, self._table = task, table
        self._places: dict[Operand, tuple[int, Operand]] = {}
        self._cells = 0

    def operand(self, outer: Operand) -> Operand:
        if isinstance(outer, Immediate):
            return outer
        if outer not in self._places:
            type = outer.type
            self._places[outer] = self._cells, self._task.read(self._table, self._cells, type)
            self._cells += 1 if type.pointer else -(-type.lanes * type.dtype.bytes // CELL_BYTES)
        return self._places[outer][1]

    def held(self, outer: Held) -> Held:
        if isinstance(outer, Small):
            return replace(outer, lanes=self.operand(outer.lanes))
        if isinstance(outer, Stored):
            data, shape = self.operand(outer.data), tuple(map(self.operand, outer.shape))
            return outer.borrowed(self._task.outsider, data, shape)
        assert outer == ()
        return outer

    def cell_of(self, outer: Operand) -> int:
        return self._places[outer][0]

    def fill(self, frame: StackFrame) -> Operand:
        table = frame.builder.bitcast(frame.builder.local(CELL_BYTES * (self._cells + 1)), OBJECT)
        for outer, (cell, _) in self._places.items():
            frame.write(table, cell, outer)
        return table


class _Sharer:
    def __init__(self, trips: Trips, variables: dict[int, Variable]) -> None:
        self._trips, self._variables = trips, variables
        self._frame, self._builder = trips.frame, trips.frame.builder
        self._schedule = trips.schedule
        self._sharing = cast(Sharing, trips.schedule.sharing)
        self._ordered = [x for x in trips.schedule.reductions if x.role is CarriedRole.ORDERED]
        self._recorded = [x for x in trips.schedule.reductions if x.role is not CarriedRole.ORDERED]
        # A record has a part of each of those, and then the address of each of these.
        self._histograms = [Histogram(trips, position) for position in self._sharing.histograms]

    def write(self, start: Operand, stop: Operand) -> None:
        if not self._ordered:
            self._write_blocks(self._trips, start, stop)
            return
        frame, b = self._frame, self._builder
        wave = b.apply(
            Code.MINIMUM, b.convert(b.subtract(stop, start), DType.UINT64), _TRIPS_PER_WAVE
        )
        wave = b.convert(wave, DType.INT64)
        memory = frame.allocate(b.multiply(wave, CELL_BYTES * len(self._ordered)))
        cells, position = frame.read(memory, Header.DATA, OBJECT), b.variable(start)
        with b.repeat():
            begin = b.get(position)
            is_last = b.less(b.convert(b.subtract(stop, begin), DType.UINT64), _TRIPS_PER_WAVE + 1)
            b.set(position, end := b.select(is_last, stop, b.add(begin, _TRIPS_PER_WAVE)))
            logs = {}
            for n, reduction in enumerate(self._ordered):
                dtype = self._variables[reduction.position].type.dtype
                log = typed(frame, b.offset(cells, b.multiply(n, wave)), dtype)
                logs[reduction.position] = b.offset(log, b.subtract(0, begin))
            self._write_blocks(replace(self._trips, logs=logs), begin, end)
            with b.loop(begin, end) as trip:
                for reduction in self._ordered:
                    total, log = self._variables[reduction.position], logs[reduction.position]
                    term = b.load(b.offset(log, trip))
                    b.set(total, combined(frame, reduction, b.get(total), term))
            with b.when(is_last):
                b.leave_repeat()
        frame.release(memory)

    def _write_blocks(self, trips: Trips, start: Operand, stop: Operand) -> None:
        frame, b, sharing = self._frame, self._builder, self._sharing
        before = {n: b.get(variable) for n, variable in self._variables.items()}
        task, captures = self._task(trips, before)
        table = captures.fill(frame)
        record_cells = len(self._recorded) + len(self._histograms)
        records = b.bitcast(b.local(CELL_BYTES * max(_MAX_BLOCKS * record_cells, 1)), OBJECT)

        count = b.subtract(stop, start)
        ticks = self._clamped(Sizes(frame, dict(trips.symbols)).wrapped(sharing.ticks))
        cost = b.apply(Code.DIVIDE, b.multiply(self._clamped(count), ticks), TICKS_PER_CYCLE)
        is_enough = TRUE if sharing.is_open else b.apply(Code.LESS_EQUAL, SHARED_CYCLES, cost)
        blocks = b.variable(immediate(1, INDEX))
        with b.when(b.all_of([trips.is_independent, is_enough, b.less(1, count)])):
            block = self._block(count, ticks)
            b.set(blocks, several := b.apply(Code.MAXIMUM, b.apply(Code.DIVIDE, count, block), 1))
            flags = (immediate(int(x), INDEX) for x in (sharing.is_open, sharing.is_uneven))
            numbers = (immediate(x, INDEX) for x in (CELL_BYTES * record_cells, frame.part))
            fields = [task, table, start, stop, block, several, cost, *flags, records, *numbers]
            for cell, histogram in enumerate(self._histograms, len(self._recorded)):
                histogram.open(several)
                with b.loop(0, several) as n:
                    frame.write(
                        records, b.add(b.multiply(n, record_cells), cell), histogram.of_block(n)
                    )
            fields += self._extents(trips, captures, table)
            frame.serve(ServiceField.SHARE, self._table(fields))
            for histogram in self._histograms:
                histogram.close(several)
        with b.otherwise():
            for cell, histogram in enumerate(self._histograms, len(self._recorded)):
                frame.write(records, cell, histogram.data)
            b.invoke(task, (frame.services, table, start, stop, records), (), is_foreign=True)

        with b.loop(0, b.get(blocks) if self._recorded else 0) as n:
            record, variables = b.offset(records, b.multiply(n, record_cells)), self._variables
            cells = ((cell, x.position) for cell, x in enumerate(self._recorded))
            parts = {at: frame.read(record, cell, variables[at].type) for cell, at in cells}
            totals = {at: b.get(variables[at]) for at in parts}
            for at, value in merged(frame, self._recorded, before, totals, parts).items():
                b.set(variables[at], value)

    def _block(self, count: Operand, ticks: Operand) -> Operand:
        """The trips of a block. They depend on nothing but the sizes, and so no result does."""
        b, lanes = self._builder, self._schedule.lanes.lanes if self._schedule.lanes else 1
        block = b.add(b.apply(Code.DIVIDE, count, _MAX_BLOCKS), 1)
        if not self._sharing.is_open:
            least = b.apply(Code.DIVIDE, _CYCLES_PER_BLOCK * TICKS_PER_CYCLE, ticks)
            block = b.apply(Code.MAXIMUM, block, least)
        for histogram in self._histograms:
            block = b.apply(Code.MAXIMUM, block, histogram.fewest_trips(count, ticks))
        return b.apply(Code.AND, b.add(block, lanes - 1), -lanes)

    def _clamped(self, number: Operand) -> Operand:
        b = self._builder
        return b.apply(Code.MINIMUM, b.apply(Code.MAXIMUM, number, 1), _LARGE)

    def _extents(self, trips: Trips, captures: _Captures, table: Operand) -> list[Operand]:
        """The number of arrays to save, and the runtime's `Extent` of each."""
        b, saved = self._builder, self._sharing.saved
        fields = [b.select(trips.holds(self._sharing.cannot_fail), 0, len(saved))]
        for position, footprint in saved:
            data, size = trips.extent(position)
            dtype = contents_of(trips.op.body.parameters[position]).dtype
            low, high = self._written(trips, footprint, b.apply(Code.DIVIDE, size, dtype.bytes))
            part = (b.multiply(x, dtype.bytes) for x in (low, b.subtract(high, low)))
            fields += (b.offset(table, captures.cell_of(data)), size, *part)
        return fields

    def _written(
        self, trips: Trips, footprint: WrittenRange, length: Operand
    ) -> tuple[Operand, Operand]:
        """The range of an array's elements that the loop may write."""
        if footprint.condition is False:
            return immediate(0, INDEX), length
        b, sizes = self._builder, Sizes(self._frame, dict(trips.symbols))
        is_known = trips.holds(footprint.condition)
        high = b.select(
            is_known, b.apply(Code.MINIMUM, sizes.wrapped(footprint.high), length), length
        )
        low = b.select(is_known, b.apply(Code.MINIMUM, sizes.wrapped(footprint.low), high), 0)
        return low, high

    def _table(self, fields: Sequence[Operand]) -> Operand:
        """Not the frame's, which a launch may use meanwhile."""
        table = self._builder.bitcast(self._builder.local(CELL_BYTES * len(fields)), OBJECT)
        for cell, field in enumerate(fields):
            self._frame.write(table, cell, field)
        return table

    def _task(self, outer: Trips, before: Scalars) -> tuple[Operand, _Captures]:
        """Outlines the loop. Gives the task's address, and its captures."""
        frame = StackFrame(self._frame.unit)
        frame.part, frame.is_seldom, b = self._frame.part, self._frame.is_seldom, frame.builder
        table, begin, end, record = map(b.parameter, (OBJECT, INDEX, INDEX, OBJECT))
        captures, needed = _Captures(frame, table), mentioned_by(outer.node)
        by_position = {x.position: x for x in self._schedule.reductions}
        scalars = {*by_position, self._schedule.counter.position}
        arguments = [
            () if n in scalars else captures.held(x) for n, x in enumerate(outer.arguments)
        ]
        for cell, n in enumerate(self._sharing.histograms, len(self._recorded)):
            arguments[n] = replace(cast(Stored, arguments[n]), data=frame.read(record, cell, BYTES))
        trips = replace(
            outer,
            frame=frame,
            symbols={s: captures.operand(x) for s, x in outer.symbols.items() if s in needed},
            depth=captures.operand(outer.depth),
            arguments=arguments,
            is_independent=captures.operand(outer.is_independent),
            logs={n: captures.operand(log) for n, log in outer.logs.items()},
        )
        starts = {n: captures.operand(neutral(by_position[n], x)) for n, x in before.items()}
        after = write_trips(trips, begin, end, starts)
        for cell, reduction in enumerate(self._recorded):
            frame.write(record, cell, after[reduction.position])
        b.give_back(())
        function = replace(frame.finish((table, begin, end, record), ()), is_foreign=True)
        number = frame.unit.function(function, lambda: function)
        return self._builder.address(number), captures
