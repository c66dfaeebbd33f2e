"""A vectorised quicksort for long rows, and a stable argsort that is built on it.

Each partition moves a range to the other half of a double buffer. Short ranges are merge sorted,
and so are those that bad pivots have left too deep, so no input takes quadratic time.
"""

from dataclasses import replace
from functools import partial, reduce

from plait.ir.sizes import Size
from plait.ir.types import DType
from plait.kernels.loops.builder import immediate
from plait.kernels.loops.code import INDEX, Code, Operand, Type
from plait.kernels.loops.flow import FALSE, TRUE, FlowBuilder
from plait.kernels.merge_sort import CYCLES_PER_ITEM, MergeSort, halvings
from plait.kernels.scope import lanes_below
from plait.kernels.writer import KernelWriter

_VECTORS_PER_LEAF = 4
_MAX_DEPTH = 64
_SAMPLES = (1, 12, 22, 7, 16, 28, 3, 19, 30)
"""Where a pivot's candidates are, in 32nds of the range."""


def quicksort(
    writer: KernelWriter,
    merger: MergeSort,
    target: Operand,
    begin: Operand,
    end: Operand,
    length: Size,
) -> None:
    """Sorts a range of the buffer's first half into that range of `target`.

    Ranges are finished from right to left, so each may use what follows it in both halves.
    """
    b, (buffer,) = writer.builder, merger.arrays
    stack = writer.allocate(DType.INT64, 2 * _MAX_DEPTH)  # the start and depth of waiting ranges
    top, depth = b.variable(writer.size(0)), b.variable(writer.size(0))
    left, right, is_sorted = b.variable(begin), b.variable(end), b.variable(FALSE)
    with b.repeat():
        low, high, level = b.get(left), b.get(right), b.get(depth)
        side = b.multiply(b.apply(Code.AND, level, 1), merger.half)
        source, other = b.offset(buffer, side), b.offset(buffer, b.subtract(merger.half, side))
        is_long = b.less(_VECTORS_PER_LEAF * merger.lanes, count := b.subtract(high, low))
        splits = b.all_of([is_long, b.less(level, _MAX_DEPTH), b.negate(b.get(is_sorted))])
        if merger.may_be_long:
            b.spend(b.multiply(count, CYCLES_PER_ITEM // 4))
        if b.machine.partition_bytes:
            with b.when(splits):
                pivot = _pivot(b, b.offset(source, low), count)
                partition = partial(_partition, writer, source, other, low, high, pivot, length)
                middle = b.variable(partition(Code.LESS_EQUAL))
                with b.when(b.apply(Code.EQUAL, b.get(middle), high), rarely=True):
                    b.set(middle, partition(Code.LESS))  # all on the right equal the pivot
                    b.set(is_sorted, TRUE)
                entry = b.offset(stack, b.get(top))
                b.store(entry, low)
                b.store(b.offset(entry, 1), deeper := b.add(level, 1))
                b.set_all([top, left, depth], [b.add(b.get(top), 2), b.get(middle), deeper])
        with b.otherwise() if b.machine.partition_bytes else b.when(TRUE):
            b.set(merger.start, b.add(side, low))
            with b.when(b.negate(b.get(is_sorted))):
                merger.store(merger.at(count), [merger.padding])
                replace(merger, half=b.add(merger.half, b.add(low, low))).sort(count)
            _copy(writer, b.offset(buffer, merger.at(0)), b.offset(target, low), count, length)
            with b.when(b.apply(Code.EQUAL, b.get(top), 0)):
                b.leave_repeat()
            b.set(top, b.subtract(b.get(top), 2))
            waiting = (b.load(b.offset(stack, b.add(b.get(top), n))) for n in (0, 1))
            b.set_all([left, depth, right, is_sorted], [*waiting, low, FALSE])


def _pivot(b: FlowBuilder, source: Operand, count: Operand) -> Operand:
    """Tukey's ninther: the median of three medians of three."""

    def median(x: Operand, y: Operand, z: Operand) -> Operand:
        lesser, greater = b.apply(Code.MINIMUM, x, y), b.apply(Code.MAXIMUM, x, y)
        return b.apply(Code.MAXIMUM, lesser, b.apply(Code.MINIMUM, greater, z))

    places = (b.apply(Code.SHIFT_RIGHT, b.multiply(count, n), 5) for n in _SAMPLES)
    samples = [b.load(b.offset(source, place)) for place in places]
    return median(*(median(*samples[n : n + 3]) for n in (0, 3, 6)))


def _partition(
    writer: KernelWriter,
    source: Operand,
    target: Operand,
    low: Operand,
    high: Operand,
    pivot: Operand,
    length: Size,
    test: Code,
) -> Operand:
    """Gives the border between the elements that pass the test against the pivot, and the rest.

    Each vector is stored at both ends of the gap. The odd elements go first, so that the two stores
    never overlap in part.
    """
    b = writer.builder
    lanes = b.machine.partition_bytes // pivot.type.dtype.bytes
    left, split = b.variable(low), b.add(low, b.apply(Code.AND, b.subtract(high, low), lanes - 1))
    for start, stop, step in ((low, split, 1), (split, high, lanes)):
        with writer.long_loop(start, stop, step, length=length, cycles=2) as place:
            items = b.load(b.offset(source, place), step)
            passes, gap = b.apply(test, items, pivot), b.offset(target, b.get(left))
            items = b.partition(items, passes)
            b.store(gap, items)
            b.store(b.offset(gap, b.subtract(b.subtract(high, step), place)), items)
            b.set(left, b.add(b.get(left), b.count(passes)))
    return b.get(left)


def _copy(
    writer: KernelWriter, source: Operand, target: Operand, count: Operand, length: Size
) -> None:
    b, lanes = writer.builder, writer.builder.machine.lanes(source.type.dtype)
    whole = b.apply(Code.AND, count, -lanes)
    with writer.long_loop(0, whole, lanes, length=length, cycles=1) as n:
        b.store(b.offset(target, n), b.load(b.offset(source, n), lanes))
    rest = lanes_below(b, b.subtract(count, whole), lanes)
    b.store(b.offset(target, whole), b.load(b.offset(source, whole), lanes), rest)


def argsort(
    writer: KernelWriter, merger: MergeSort, keys: Operand, target: Operand, length: Size
) -> None:
    """An MSD radix sort of int64 keys, whose digits are as wide as fits beside a position.

    An item has a digit above its position, so a plain sort of the items is stable. The first digit
    all but settles the order, and only runs that share it are sorted by the next. The sign bit of
    an item alternates from run to run, so that neighbouring runs never seem to be one.
    """
    b, (buffer,), end = writer.builder, merger.arrays, writer.size(length)
    loop = partial(writer.long_loop, length=length, cycles=2)
    least, key_bits = _range_of(writer, keys, length)
    position_bits = b.apply(Code.MAXIMUM, halvings(b, end), 1)
    positions = b.subtract(b.apply(Code.SHIFT_LEFT, 1, position_bits), 1)
    lanes = b.machine.lanes(DType.INT64)
    with loop(0, end) as n:
        b.store(b.offset(target, n), n)
    unsorted_bits = b.variable(key_bits)
    with b.when(b.less(0, end)), b.repeat():
        shift = b.apply(Code.MAXIMUM, b.add(b.get(unsorted_bits), b.subtract(position_bits, 63)), 0)
        cursor, sign = b.variable(writer.size(0)), b.variable(writer.size(0))
        with b.repeat():
            low = b.get(cursor)
            head, high = b.load(b.offset(target, low)), b.variable(b.add(low, 1))
            with b.repeat():
                with b.when(b.apply(Code.EQUAL, place := b.get(high), end)):
                    b.leave_repeat()
                differing = b.apply(Code.XOR, head, b.load(b.offset(target, place)))
                with b.when(b.less(_unsigned(b, positions), _unsigned(b, differing))):
                    b.leave_repeat()
                b.set(high, b.add(place, 1))
            stop, mark = b.get(high), b.get(sign)
            b.store(
                b.offset(target, low), b.apply(Code.OR, mark, b.apply(Code.AND, head, positions))
            )
            with b.when(b.less(b.add(low, 1), stop), rarely=True):
                previous, is_mixed = b.variable(mark), b.variable(FALSE)
                with loop(low, stop) as n:
                    position = b.apply(Code.AND, b.load(b.offset(target, n)), positions)
                    key = b.subtract(b.load(b.offset(keys, position)), least)
                    digit = b.apply(Code.SHIFT_RIGHT, _unsigned(b, key), _unsigned(b, shift))
                    digit = b.apply(Code.SHIFT_LEFT, b.convert(digit, DType.INT64), position_bits)
                    item = b.any_of([mark, b.apply(Code.AND, digit, 2**63 - 1), position])
                    b.store(b.offset(buffer, n), item)
                    b.store(b.offset(target, n), item)
                    b.set(is_mixed, b.any_of([b.get(is_mixed), b.less(item, b.get(previous))]))
                    b.set(previous, item)
                with b.when(b.get(is_mixed)):
                    quicksort(writer, merger, target, low, stop, length)
            b.set_all([cursor, sign], [stop, b.apply(Code.XOR, mark, immediate(-(2**63), INDEX))])
            with b.when(b.apply(Code.EQUAL, stop, end)):
                b.leave_repeat()
        b.set(unsorted_bits, shift)
        with b.when(b.apply(Code.EQUAL, shift, 0)):
            b.leave_repeat()
    whole = b.apply(Code.AND, end, -lanes)
    for start, stop, step in ((writer.size(0), whole, lanes), (whole, end, 1)):
        with loop(start, stop, step) as n:
            items = b.offset(target, n)
            b.store(items, b.apply(Code.AND, b.load(items, step), positions))


def _range_of(writer: KernelWriter, keys: Operand, length: Size) -> tuple[Operand, Operand]:
    """The least key, and a bound on the bits of any key's distance from it."""
    b, end, lanes = writer.builder, writer.size(length), writer.builder.machine.lanes(DType.INT64)
    type, ends = Type(DType.INT64, lanes), {Code.MINIMUM: 2**63 - 1, Code.MAXIMUM: -(2**63)}
    variables = {code: b.variable(immediate(start, type)) for code, start in ends.items()}
    b.store(b.offset(keys, end), b.splat(b.load(keys), lanes))
    with writer.long_loop(0, end, lanes, length=length, cycles=1) as n:
        vector = b.load(b.offset(keys, n), lanes)
        for code, variable in variables.items():
            b.set(variable, b.apply(code, b.get(variable), vector))
    least, most = (
        reduce(partial(b.apply, code), (b.extract(b.get(x), lane) for lane in range(lanes)))
        for code, x in variables.items()
    )
    quarter = b.apply(Code.SHIFT_RIGHT, _unsigned(b, b.subtract(most, least)), 2)
    bits = halvings(b, b.add(b.convert(quarter, DType.INT64), 1))
    return least, b.add(b.apply(Code.MAXIMUM, bits, 0), 2)


def _unsigned(b: FlowBuilder, number: Operand) -> Operand:
    return b.convert(number, DType.UINT64)
