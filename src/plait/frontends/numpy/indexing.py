"""Basic, integer-array and boolean indexing, to read and to write.

The integers and slices of an index make a view. Its arrays then pick from that view.
"""

import operator
from collections.abc import Sequence
from itertools import combinations
from typing import cast

import numpy as np

from plait.errors import CompileError
from plait.frontends.numpy import conversion, tensors
from plait.frontends.numpy.arrays import Array, Plane, assigned
from plait.frontends.numpy.bounds import checked_in_order, take_in_order
from plait.frontends.numpy.positions import IndexRun, position, run
from plait.frontends.numpy.result_orders import laid_out, of_gather
from plait.frontends.numpy.storages import alias_info
from plait.frontends.numpy.tensors import TracedTensor
from plait.frontends.traced.faults import EMPTY_MASK, PendingOperation
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, DynamicList, python_type
from plait.ir.assumptions import ShapeError, distance
from plait.ir.sizes import Size, maximum, minimum, product
from plait.ir.types import DType, Shape
from plait.ops.composites.broadcasting import broadcast_shapes
from plait.ops.composites.indexing import take, true_positions
from plait.ops.composites.tracer import Tracer, elementwise
from plait.ops.effects import ScatterInto
from plait.ops.elementwise import FLOOR_DIVIDE, Elementwise
from plait.ops.updates import Scatter
from plait.records import dataclass
from plait.runtime.plan import FailureKind

PICKED = "picked"
"""With a mask, a key of a region's memo: how many of its elements are true."""

_WRONG_MASK = "a boolean index of length {} does not match an axis of length {}"
_WRONG_LENGTHS = "the indexing arrays do not match: they have the lengths {} and {}"
_INVALID = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean "
    "arrays are valid indices"
)


@dataclass(frozen=True)
class _Picker:
    """An array in an index: one of integers picks along an axis, and a mask along several."""

    array: Array
    axis: int = 0
    shown_axis: int = 0  # among those of the array that is indexed

    @property
    def is_mask(self) -> bool:
        return self.array.dtype.kind == "b"

    @property
    def axes(self) -> range:
        return range(self.axis, self.axis + (self.array.ndim if self.is_mask else 1))

    def positions(self) -> Tracer:
        """For a mask, they count through all of its axes."""
        return where_true(self.array) if self.is_mask else self.array.read().real.cast(DType.INT64)


@dataclass(frozen=True)
class _Selection:
    view: Array
    pickers: Sequence[_Picker]
    is_element: bool  # the index is an integer for each axis
    place: int  # how many of the view's other axes come before the picked ones, in the result

    @property
    def others(self) -> list[int]:
        picked = {axis for picker in self.pickers for axis in picker.axes}
        return [axis for axis in range(self.view.ndim) if axis not in picked]

    def extent(self, picker: _Picker) -> Size:
        return product(self.view.shape[axis] for axis in picker.axes)

    def shape(self, positions: Sequence[Tracer]) -> Shape:
        trace = self.view.trace
        for first, second in combinations(positions, 2):
            for a, b in zip(first.shape[::-1], second.shape[::-1], strict=False):
                if 1 not in (a, b) and a != b and trace.assumptions.is_run_time(a, b):
                    misfit = minimum(distance(a, b), minimum(distance(a, 1), distance(b, 1)))
                    conversion.check(trace, -misfit, FailureKind.INDEX, _WRONG_LENGTHS, a, b)
        try:
            return broadcast_shapes(trace.assumptions, *(x.shape for x in positions))
        except ShapeError as error:
            raise IndexError(f"the indexing arrays do not match: {error}") from None


def get_item(trace: Trace, x: Array, key: Abstract) -> Abstract:
    selection = _select(trace, x, key)
    if selection.pickers:
        result = conversion.abstract(_gather(selection))
        indices = [picker.array for picker in selection.pickers if not picker.is_mask]
        rule = of_gather(selection.view, indices, selection.others, selection.place)
        return laid_out(result, rule, [selection.view, *indices])
    return conversion.abstract(selection.view.read()) if selection.is_element else selection.view


def set_item(trace: Trace, x: Array, key: Abstract, value: Abstract) -> None:
    x.require_writeable()
    selection = _select(trace, x, key)
    view = selection.view
    if isinstance(value, Array) and value.planes == view.planes and not selection.pickers:
        return  # the second half of `x[key] += y`
    if python_type(value) is complex and x.dtype.kind in "iuf":
        raise TypeError(f"a complex number cannot be converted to {x.dtype}")
    if not selection.pickers or python_type(value) is float:
        conversion.require_storable(trace, value, x.dtype)
    if not (selection.pickers or selection.is_element):  # the sizes of a slice are now known
        trace.operation = PendingOperation(operator.setitem, (view, ..., value), {})
    patch = conversion.tensor(trace, value, x.dtype)
    match selection.pickers:
        case []:
            view.write(patch)
        case [picker] if picker.is_mask and patch.ndim == 0:
            sizes = view.shape[picker.axis : picker.axes.stop]
            mask = picker.array.read().real.reshape(sizes).along(picker.axis, view.ndim)
            view.write(tensors.where(mask, patch, view.read()))
        case [picker] if picker.is_mask and not selection.others:
            view.write(_with_masked(view.read(), picker.positions(), patch))
        case _:
            _scatter(selection, patch, None)


def combine_at(trace: Trace, x: Array, key: Abstract, patch: TracedTensor, op: Elementwise) -> None:
    """`ufunc.at`: an element that is picked twice is combined twice."""
    x.require_writeable()
    selection = _select(trace, x, key)
    if selection.pickers:
        _scatter(selection, patch, op)
    else:
        view = selection.view
        view.write(tensors.planewise(lambda a, b: elementwise(op, a, b), view.read(), patch))


def where_true(mask: Array) -> Tracer:
    """Positions in C order. Equal masks share them, as in `x[x > 0] = f(x[x > 0])`."""
    trace, flags = mask.trace, mask.read().astype(bool).ravel().real
    if (key := ("where", alias_info(trace).formula(flags.value))) not in trace.region.memo:
        trace.region.memo[key] = true_positions(flags)
    positions = cast(Tracer, trace.region.memo[key])
    trace.region.memo[PICKED, mask] = positions.shape[0]
    return positions


def unravel(positions: Tracer, shape: Shape) -> list[Tracer]:
    coordinates = []
    for size in shape[:0:-1]:
        coordinates.append(positions % size)
        positions = elementwise(FLOOR_DIVIDE, positions, size)
    return [positions, *reversed(coordinates)][: len(shape)]


def _entry(trace: Trace, item: Abstract) -> Abstract:
    """None, an ellipsis, a slice, a size or a picker."""
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    kind = python_type(item)
    if issubclass(kind, int | np.integer) and kind is not bool:
        return conversion.index(trace, item)
    if isinstance(item, list | tuple) and not item:
        item = np.zeros(0, int)
    if not issubclass(kind, np.ndarray | list | tuple | range | DynamicList | bool | np.bool_):
        raise IndexError(_INVALID)
    array = conversion.array(trace, item)
    if array.dtype.kind not in "biu":
        raise IndexError("arrays used as indices must be of integer (or boolean) type")
    if array.dtype.kind == "b" and array.shape == (0,):  # NumPy lets it stand for any length
        array = conversion.array(trace, np.zeros(0, int))
    return _Picker(array)


def _select(trace: Trace, x: Array, key: Abstract) -> _Selection:
    entries = [_entry(trace, item) for item in (key if isinstance(key, tuple) else [key])]
    is_element = len(entries) == x.ndim and all(isinstance(entry, Size) for entry in entries)
    axes = iter(x.shape)
    runs: list[IndexRun] = []
    shape: list[Size] = []
    pickers: list[_Picker] = []
    for entry in _without_ellipsis(entries, x.ndim):
        if entry is None:
            shape.append(1)
        elif isinstance(entry, slice):
            runs.append(run(trace, entry, next(axes)))
            shape.append(runs[-1].length)
        elif isinstance(entry, _Picker):
            sizes = [next(axes) for _ in entry.axes]
            arrays = _fitted(trace, entry.array, sizes, x) if entry.is_mask else [entry.array]
            pickers += (_Picker(a, len(shape) + n, len(runs) + n) for n, a in enumerate(arrays))
            runs += (IndexRun(0, size, 1) for size in sizes)
            shape += sizes
        else:
            runs.append(IndexRun(position(trace, entry, next(axes), len(runs)), 1, 1))
    starts, lengths, steps = (tuple(each[field] for each in runs) for field in range(3))
    view = x.view(lambda layout: layout.sliced(starts, lengths, steps)).reshaped(tuple(shape))
    # Beside an array, an integer counts as one in deciding where the picked axes go.
    places = [n for n, entry in enumerate(entries) if isinstance(entry, _Picker | Size)]
    is_together = pickers and places[-1] - places[0] == len(places) - 1
    return _Selection(view, pickers, is_element, pickers[0].axis if is_together else 0)


def _fitted(trace: Trace, mask: Array, sizes: Sequence[Size], x: Array) -> list[Array]:
    """A mask that has been checked against its axes, or else its coordinates along each.

    NumPy does not check an empty axis of a mask. Equal lengths make faster code, so where Python
    can replay the call, such a mask fails it.
    """
    assumptions, pairs = trace.assumptions, list(zip(sizes, mask.shape, strict=True))
    unknown = [(size, length) for size, length in pairs if assumptions.is_run_time(size - length)]
    allows_empty = bool(unknown) and trace.origin.text in trace.after_effects
    for size, length in unknown:
        if allows_empty:
            margins = [-minimum(length, distance(size, length))]
        else:
            is_usual = maximum(length - 1, -size)
            conversion.check(trace, is_usual, FailureKind.INDEX, EMPTY_MASK, length, size)
            margins = [size - length, length - size]
        for margin in margins:
            conversion.check(trace, margin, FailureKind.INDEX, _WRONG_MASK, length, size)
    rest = [pair for pair in pairs if not (allows_empty and pair in unknown)]
    if not all(assumptions.assume_equal(*pair) for pair in rest):
        if assumptions.decide_equal(product(mask.shape), 0):
            raise CompileError(EMPTY_MASK)
        raise IndexError(f"the boolean index {mask} does not match the array {x}")
    if not allows_empty:
        return [mask]
    return [Array.holding(TracedTensor(term)) for term in unravel(where_true(mask), mask.shape)]


def _without_ellipsis(entries: Sequence[Abstract], ndim: int) -> list[Abstract]:
    """With a slice for each axis that the index does not mention."""
    named = (entry for entry in entries if entry is not None and entry is not Ellipsis)
    count = sum(len(entry.axes) if isinstance(entry, _Picker) else 1 for entry in named)
    if count > ndim:
        raise IndexError(f"too many indices: the array has {ndim} axes, but {count} were indexed")
    gaps = [n for n, entry in enumerate(entries) if entry is Ellipsis] or [len(entries)]
    if len(gaps) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    return [*entries[: gaps[0]], *[slice(None)] * (ndim - count), *entries[gaps[0] + 1 :]]


def _gather(selection: _Selection) -> TracedTensor:
    view, pickers, place = selection.view, selection.pickers, selection.place
    positions = [picker.positions() for picker in pickers]
    extents = list(map(selection.extent, pickers))
    combined = positions[0]
    if len(pickers) > 1:
        shape = selection.shape(positions)
        combined, *rest = (
            (x if picker.is_mask else _checked(picker, x, extent, shape)).broadcast(shape)
            for picker, x, extent in zip(pickers, positions, extents, strict=True)
        )
        for x, extent in zip(rest, extents[1:], strict=True):
            combined = combined * extent + x
    before, after = selection.others[:place], selection.others[place:]
    order = [*before, *(axis for picker in pickers for axis in picker.axes), *after]
    sizes = [*(view.shape[a] for a in before), product(extents), *(view.shape[a] for a in after)]
    source = view.read().transpose(order).reshape(sizes)
    if len(pickers) > 1 or pickers[0].is_mask:
        return source.map(lambda x: take(x, combined, place))
    shown = pickers[0].shown_axis
    return source.map(lambda x: take_in_order(view.trace, x, combined, place, shown))


def _checked(picker: _Picker, positions: Tracer, extent: Size, picked: Shape) -> Tracer:
    """NumPy checks no index if the arrays together pick nothing."""
    trace = picker.array.trace
    if positions.shape != picked and not trace.assumptions.is_known(product(picked) - 1):
        positions = positions.broadcast(picked)
    return checked_in_order(trace, positions, extent, picker.shown_axis)


def _with_masked(x: TracedTensor, positions: Tracer, patch: TracedTensor) -> TracedTensor:
    """In the form that `simplify` turns into a select, if the patch was picked by the same mask."""
    rows = assigned(patch, positions.shape).reshape((*positions.shape, 1))
    return tensors.planewise(lambda old, new: old.apply(Scatter(), new, positions), x, rows)


def _scatter(selection: _Selection, patch: TracedTensor, combiner: Elementwise | None) -> None:
    view, place, others = selection.view, selection.place, selection.others
    positions = [picker.positions() for picker in selection.pickers]
    picked = selection.shape(positions)
    coordinates: dict[int, Tracer] = {}
    for picker, x in zip(selection.pickers, positions, strict=True):
        sizes = tuple(view.shape[axis] for axis in picker.axes)
        found = unravel(x, sizes) if picker.is_mask else [_checked(picker, x, sizes[0], picked)]
        coordinates.update(zip(picker.axes, found, strict=True))
    sizes = tuple(view.shape[axis] for axis in others)
    patch = assigned(patch, (*sizes[:place], *picked, *sizes[place:]))
    for plane, term in zip(view.planes, patch.planes, strict=True):
        if combiner and not plane.is_plain:
            raise CompileError("cannot compile `ufunc.at` on this field of records. Use a loop.")
        for store in plane.stores(term):
            _scatter_plane(*store, coordinates, others[:place], others[place:], combiner)


def _scatter_plane(
    plane: Plane,
    patch: Tracer,
    coordinates: dict[int, Tracer],
    before: Sequence[int],
    after: Sequence[int],
    combiner: Elementwise | None,
) -> None:
    """The axes of `patch` are those `before`, the picked ones, and those `after`."""
    layout, trace, width = plane.layout, plane.storage.trace, cast(Size, 1)
    picked = patch.shape[len(before) : patch.rank - len(after)]
    while after and layout.strides[after[-1]] == width:
        width, after = width * layout.shape[after[-1]], after[:-1]
    rank = len(before) + len(picked) + len(after)
    offsets = plane.offset()
    for axis, x in coordinates.items():
        offsets = offsets + x.broadcast(picked).along(len(before), rank) * layout.strides[axis]
    for n, axis in (*enumerate(before), *enumerate(after, rank - len(after))):
        offsets = offsets + trace.iota(layout.shape[axis]).along(n, rank) * layout.strides[axis]
    count = product(offsets.shape)
    rows = patch.reshape((count, width))
    plane.storage.change(ScatterInto(combiner), rows, offsets.reshape((count,)))
