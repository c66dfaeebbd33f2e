"""A vectorised loop's memory, with elements promoted to registers (cells) or packed (panels)."""

from collections.abc import Callable

from plait.ir.compound import RefType
from plait.ir.graph import Value
from plait.ir.sizes import Size, of_atom
from plait.kernels.loops.builder import immediate
from plait.kernels.loops.code import Code, Operand, Type, Variable
from plait.kernels.loops.flow import FALSE, TRUE
from plait.kernels.regions.addressing import Group, Mask
from plait.kernels.regions.counted import Trips
from plait.kernels.regions.frame import Header
from plait.kernels.regions.sizes import Sizes
from plait.kernels.regions.values import in_memory, is_small, typed
from plait.ops.sources import Constant
from plait.transforms.loops.accesses import contents_of
from plait.transforms.loops.lanes import Element, LanePlan


class GroupMemory:
    """Loads and stores. `open` and `close` enclose each group; `release` follows the last."""

    def __init__(self, trips: Trips, plan: LanePlan, give_up: Callable[[], None]) -> None:
        self._frame = frame = trips.frame
        self._builder, self._plan, self._give_up = frame.builder, plan, give_up
        self._cells: dict[
            Element, tuple[Variable, Variable]
        ] = {}  # the value, and the lanes written
        self._data = {
            value: typed(frame, in_memory(frame, held).data, contents_of(value).dtype)
            for value, held in zip(plan.body.parameters, trips.arguments, strict=True)
            if value in plan.memories or isinstance(value.any_type, RefType)
        }
        self._panels: dict[Element, tuple[Operand, Operand]] = {}  # the object, and its data
        for cell, counter in plan.panels.items():
            b, dtype = frame.builder, contents_of(cell.storage).dtype
            rows = b.apply(
                Code.MAXIMUM, Sizes(frame, dict(trips.symbols)).wrapped(counter.trips), 1
            )
            object = frame.allocate(b.multiply(rows, plan.lanes * dtype.bytes))
            self._panels[cell] = object, frame.read(object, Header.DATA, Type(dtype, pointer=True))

    def open(self, group: Group) -> None:
        b, self._group = self._builder, group
        for cell, accesses in self._plan.cells.items():
            value: Operand = immediate(0, Type(contents_of(cell.storage).dtype, group.lanes))
            if not all(access.is_write for access in accesses):
                value = b.splat(self._load_early(cell), group.lanes)
            self._cells[cell] = b.variable(value), b.variable(b.splat(FALSE, group.lanes))
        for cell, counter in self._plan.panels.items():
            with b.loop(*map(group.sizes.wrapped, (counter.start, counter.stop))) as index:
                group.bind(counter.symbol, index)
                b.store(self._row(cell), self._load_early(cell))

    def close(self) -> None:
        for cell, accesses in self._plan.cells.items():
            value, written = map(self._builder.get, self._cells[cell])
            if places := [access.place for access in accesses if access.is_write]:
                is_certain = any(not (place.is_conditional or place.loops) for place in places)
                mask = None if is_certain else written
                self._group.store(self._data_of(cell.storage), cell.offset, value, mask)

    def release(self) -> None:
        for object, _ in self._panels.values():
            self._frame.release(object)

    def load(self, storage: Value, offset: Size, mask: Mask) -> Operand:
        if (cell := Element(storage, offset)) in self._cells:
            return self._builder.get(self._cells[cell][0])
        if cell in self._panels:
            return self._builder.load(self._row(cell), self._group.lanes)
        return self._group.load(self._data_of(storage), offset, mask)

    def store(self, storage: Value, offset: Size, value: Operand, mask: Mask) -> None:
        b, lanes = self._builder, self._group.lanes
        if (cell := Element(storage, offset)) not in self._cells:
            self._group.store(self._data_of(storage), offset, value, mask)
            return
        content, written = self._cells[cell]
        b.set(
            content,
            b.splat(value, lanes) if mask is None else b.select(mask, value, b.get(content)),
        )
        b.set(written, b.splat(TRUE, lanes) if mask is None else b.any_of([mask, b.get(written)]))

    def _data_of(self, storage: Value) -> Operand:
        frame, op = self._frame, storage.op
        if storage not in self._data:
            assert isinstance(op, Constant)
            with self._builder.at_start():
                if is_small(storage.type):
                    vector = immediate(op.array.ravel(), Type(storage.dtype, op.array.size))
                    data = self._group.spill(vector)
                else:
                    data = typed(frame, frame.buffer(frame.unit.buffer_of(op)), storage.dtype)
            self._data[storage] = data
        return self._data[storage]

    def _row(self, panel: Element) -> Operand:
        b, counter = self._builder, self._plan.panels[panel]
        row = self._group.sizes.wrapped(of_atom(counter.symbol) - counter.start)
        return b.offset(self._panels[panel][1], b.multiply(row, self._group.lanes))

    def _load_early(self, cell: Element) -> Operand:
        """A load hoisted above its bounds checks. It bails out if the offset is out of range."""
        length = contents_of(cell.storage).elements
        with self._group.when_negative([cell.offset, length - 1 - cell.offset], None):
            self._give_up()
        return self._group.load(self._data_of(cell.storage), cell.offset, None)
