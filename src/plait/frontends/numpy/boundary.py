"""Arrays on their way into a compiled function, and out of it."""

from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from typing import Any, TypeAlias, cast

import numpy as np

from plait.errors import CompileError
from plait.frontends.calls.given import GivenArray
from plait.frontends.calls.results import Built, Output, Passed, Result, Selected, View
from plait.frontends.numpy import generators
from plait.frontends.numpy.arrays import Array, Plane
from plait.frontends.numpy.layouts import Layout
from plait.frontends.numpy.merging import argument_tag
from plait.frontends.numpy.storages import Storage, ledger_of
from plait.frontends.traced.trace import Trace
from plait.ir.sizes import Size
from plait.ops.composites.terms import Term

AddOutput: TypeAlias = Callable[[Term, type], Output]


def from_given(trace: Trace, given: GivenArray) -> Array:
    """Emits nothing. Arrays that overlap share a ref, and so a storage."""
    ledger = ledger_of(trace)
    storage = ledger.given.setdefault(given.ref.value, Storage(given.ref, given))
    unit, whole = 1 + (given.dtype.kind == "c"), Layout.whole(storage.shape)
    if given.strides is None:
        layouts = [whole] if unit == 1 else [whole.picked(0), whole.picked(1)]
    else:
        strides = tuple(unit * stride for stride in given.strides)
        layouts = [Layout(given.shape, strides, unit * given.offset + n) for n in range(unit)]
    array = Array(given.dtype, tuple(Plane(storage, layout) for layout in layouts))
    return ledger.arguments.setdefault(given.place, (given, array))[1]


def given_as(array: Array) -> GivenArray | None:
    """The object of the call that this very array is, if it is one."""
    arguments = ledger_of(array.trace).arguments.values()
    return next((given for given, argument in arguments if argument is array), None)


def as_result(trace: Trace, array: Array, output: AddOutput) -> Result:
    """A view stays one, of the caller's array or of an output."""
    if given := given_as(array):
        return Passed(given)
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
    ledger_of(trace).returned.append(array)
    tag = argument_tag(array) if trace.budget else None
    if tag is None:
        return _by_storage(trace, array, output)
    arguments = (Passed(given) for given, _ in ledger_of(trace).arguments.values())
    return Selected(_tagged, (output(tag, int), _by_storage(trace, array, output), *arguments))


def _tagged(tag: int, *options: object) -> object:
    return options[tag]


def _by_storage(trace: Trace, array: Array, output: AddOutput) -> Result:
    if array.kind is not np.ndarray:
        return Built(generators.unpacked, (output(array.read().real, np.ndarray),))
    storage, layout = array.planes[0].storage, array.planes[0].layout
    if trace.budget and storage.merge and storage.merge.hides_argument:
        raise CompileError(
            "the function returns a view of an argument that compiled code holds as a copy. "
            "Return a `.copy()` of it."
        )
    base: Output | GivenArray
    if storage.given and storage.given.dtype == array.dtype:
        base = storage.given
    elif storage.given and trace.budget and isinstance(part := layout.offset % 2, int):
        first = replace(layout, offset=layout.offset - part)  # of the complex numbers around it
        whole = replace(array, dtype=storage.given.dtype, planes=(Plane(storage, first),) * 2)
        return Selected(attrgetter(("real", "imag")[part]), (as_result(trace, whole, output),))
    elif storage.given or array.dtype.kind == "c":
        elements = output(array.read().interleaved(), np.ndarray)
        return replace(elements, is_complex=array.dtype.kind == "c")
    else:
        if (key := ("output", storage)) not in trace.region.memo:
            trace.region.memo[key] = output(storage.load(), np.ndarray)
        base = cast(Output, trace.region.memo[key])
        if layout.path == ():
            return base

    def number(size: Size) -> int | Output:
        return size if isinstance(size, int) else output(trace.integer(size), int)

    unit = len(array.planes)
    strides = tuple(number(stride // unit) for stride in layout.strides)
    return View(base, number(layout.offset // unit), tuple(map(number, layout.shape)), strides)
