"""Array arguments and results: an argument becomes a traced array, a result an output spec."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter, itemgetter, methodcaller
from typing import Any, TypeAlias, cast

import numpy as np

from plait.errors import CompileError
from plait.frontends.calls.guarded import GuardedArray
from plait.frontends.calls.memory_order import Order, inverse
from plait.frontends.calls.results import (
    Built,
    BuiltContainer,
    FixedObject,
    Output,
    OutputView,
    Packed,
    PassedObject,
    Result,
    Selected,
)
from plait.frontends.calls.sharing import shared
from plait.frontends.numpy import generators
from plait.frontends.numpy.arrays import Array, Plane
from plait.frontends.numpy.layouts import Layout
from plait.frontends.numpy.locations import COPIES, VIEWED, is_located, location_of
from plait.frontends.numpy.merging import Merge, argument_tag
from plait.frontends.numpy.storages import Storage, alias_info
from plait.frontends.numpy.tensors import TracedTensor
from plait.frontends.traced.trace import Trace
from plait.ir.sizes import Size, product
from plait.ops.composites.tracer import Tracer

AddOutput: TypeAlias = Callable[[Tracer, type], Output]


def from_given(trace: Trace, given: GuardedArray) -> Array:
    """The traced array of an argument. It emits nothing. Overlapping ones share a storage."""
    ledger = alias_info(trace)
    storage = ledger.given.setdefault(given.ref.value, Storage(given.ref, given))
    unit, whole = 1 + (given.dtype.kind == "c"), Layout.whole(storage.shape)
    if given.strides is None:
        stored = [whole] if unit == 1 else [whole.picked(0), whole.picked(1)]
        layouts = [layout.transposed(inverse(given.order)) for layout in stored]
    else:
        strides = tuple(unit * stride for stride in given.strides)
        layouts = [Layout(given.shape, strides, unit * given.offset + n, ()) for n in range(unit)]
    array = Array(given.dtype, tuple(Plane(storage, x.weighted(given.weights)) for x in layouts))
    return ledger.arguments.setdefault(given.place, (given, array))[1]


def given_as(array: Array) -> GuardedArray | None:
    """The guarded argument that this very array is, if it is one."""
    arguments = alias_info(array.trace).arguments.values()
    return next((given for given, argument in arguments if argument is array), None)


def as_result(trace: Trace, array: Array, output: AddOutput) -> Result:
    """How to build a returned array. A view stays one, of an argument or of an output."""
    if given := given_as(array):
        return PassedObject(given)
    if trace.budget and not (array.is_writeable or array.leaves_writeable):
        return Selected(_read_only, (_not_given(trace, array, output),))
    return _not_given(trace, array, output)


def _read_only(array: Any) -> object:
    """Another result may be the same memory, and stays as it is. So does a tensor on a device."""
    if type(array) is np.ndarray:
        array = array.view()
        array.flags.writeable = False
    return array


def _not_given(trace: Trace, array: Array, output: AddOutput) -> Result:
    if not array.planes[0].is_plain:
        return Selected(partial(_field, array.dtype), (_not_given(trace, _words(array), output),))
    alias_info(trace).returned.append(array)
    tag = argument_tag(array) if trace.budget else None
    result = _by_storage(trace, array, output)
    if is_located(array):
        location = (Packed((output(x, int),)) for x in location_of(array))
        result = Selected(_only, (_shared(trace, (Packed((result,)), *location), output),))
    if tag is None:
        return result
    arguments = (PassedObject(given) for given, _ in alias_info(trace).arguments.values())
    return Selected(_tagged, (output(tag, int), result, *arguments))


def _words(field: Array) -> Array:
    """The words of a field of records, along one more axis."""
    plane, layout = field.planes[0], field.planes[0].layout
    count, weights = plane.words * len(field.planes), (*layout.weights, 1)
    rows = Layout((*layout.shape, count), (*layout.strides, 1), layout.offset, weights)
    word = np.dtype(f"u{field.dtype.itemsize // count}")
    return replace(field, dtype=word, planes=(Plane(plane.storage, rows),))


def _field(dtype: np.dtype[Any], words: Any) -> Any:
    return words.view(dtype)[..., 0]


def as_items(trace: Trace, merge: Merge, columns: Sequence[Output], output: AddOutput) -> Result:
    """The arrays in a list of run-time length, given a column for each part of their merge."""
    alias_info(trace).returned.append(merge)
    like, count = merge.like, len(merge.like.planes)
    result: Result = Built(partial(_items, merge.order), columns[:count])
    if location := columns[count:]:
        located = Built(partial(_located_items, merge.order), (result, *location))
        result = _shared(trace, located, output)
    is_writeable = like.is_writeable or like.leaves_writeable
    return result if is_writeable else Built(partial(map, _read_only), (result,))


def _items(order: Order, *planes: Iterable[Any]) -> list[Any]:
    arrays = list(map(_complex, *planes) if planes[1:] else map(np.asarray, planes[0]))
    if list(order) == sorted(order):
        return arrays
    return [x.transpose(order).copy().transpose(inverse(order)) for x in arrays]


def _complex(real: Any, imaginary: Any) -> Any:
    result = np.array(real, np.result_type(real, np.complex64))
    result.imag = imaginary
    return result


def _located_items(order: Order, arrays: list[Any], *location: Any) -> tuple[Any, ...]:
    numbers, offsets, *stored = (column.tolist() for column in location)
    if stored:
        return arrays, numbers, offsets, *(stored[place] for place in inverse(order))
    strides = ([x.strides[axis] // x.itemsize for x in arrays] for axis in range(len(order)))
    return arrays, numbers, offsets, *strides


def _shared(trace: Trace, result: Result | tuple[Result, ...], output: AddOutput) -> Result:
    """The list of arrays that `sharing.shared` makes of one more result."""
    ledger = alias_info(trace)
    if output not in ledger.sharing:
        kind = Built if COPIES in ledger.hints else Selected
        ledger.sharing[output] = kind(shared, [BuiltContainer(_by_number, [])])
    parts = cast(list[Any], ledger.sharing[output].parts)
    parts.append(Packed(result) if isinstance(result, tuple) else result)
    for number, storage in enumerate(ledger.given.values(), 1):
        if (given := storage.given) and (VIEWED, given.place) in ledger.hints:
            size = product(storage.shape) // (1 + (given.dtype.kind == "c"))
            length = size if isinstance(size, int) else output(trace.integer(size), int)
            memory = Packed((PassedObject(given), OutputView(given, 0, (length,), (1,))))
            parts[0].parts.append(Packed((FixedObject(-number), memory)))
    return Selected(itemgetter(len(parts) - 2), (ledger.sharing[output],))


def _by_number(*pairs: tuple[int, Any]) -> dict[int, Any]:
    return dict(pairs)


_only = itemgetter(0)


def _tagged(tag: int, *options: object) -> object:
    return options[tag]


def _has_twins(array: Array) -> bool:
    """Whether the two parts of a complex array lie alike, in the two storages of one array."""
    real, imaginary = array.planes
    return real.storage.twin is imaginary.storage and real.layout == imaginary.layout


def _by_storage(trace: Trace, array: Array, output: AddOutput) -> Result:
    if array.kind is not np.ndarray:
        return Built(generators.unpacked, (output(array.read().real, np.ndarray),))
    storage, layout = array.planes[0].storage, array.planes[0].layout
    if trace.budget and storage.merge and storage.merge.hides_argument:
        raise CompileError(
            "the function returns a view of an argument that compiled code holds as a copy. "
            "Return a `.copy()` of it."
        )
    base: Output | GuardedArray
    unit = 1 + array.is_interleaved
    if storage.given and storage.given.dtype == array.dtype:
        base = storage.given
    elif storage.given and trace.budget and isinstance(part := layout.offset % 2, int):
        first = replace(layout, offset=layout.offset - part)  # of the complex numbers around it
        whole = replace(array, dtype=storage.given.dtype, planes=(Plane(storage, first),) * 2)
        return Selected(attrgetter(("real", "imag")[part]), (as_result(trace, whole, output),))
    elif storage.given or (len(array.planes) == 2 and not _has_twins(array)):
        elements = output(array.read().transpose(array.order).interleaved(), np.ndarray)
        elements = replace(elements, is_complex=array.dtype.kind == "c")
        if array.is_in_c_order:
            return elements
        return Selected(methodcaller("transpose", inverse(array.order)), (elements,))
    else:
        if (key := ("output", storage, array.dtype)) not in trace.region.memo:
            contents = TracedTensor(*(plane.storage.load() for plane in array.planes)).interleaved()
            is_complex = array.dtype.kind == "c"
            trace.region.memo[key] = replace(output(contents, np.ndarray), is_complex=is_complex)
        base = cast(Output, trace.region.memo[key])
        if layout.path == ():
            return base

    def number(size: Size) -> int | Output:
        return size if isinstance(size, int) else output(trace.integer(size), int)

    strides = tuple(number(stride // unit) for stride in layout.strides)
    return OutputView(
        base, number(layout.offset // unit), tuple(map(number, layout.shape)), strides
    )
