"""Sequences and optionals."""

from typing import Any

from plait.frontends.onnx.model import OnnxGraph
from plait.frontends.onnx.registry import OnnxCall, Operators, dtype_of, require_tensors, scalar
from plait.ir.assumptions import ShapeError
from plait.ir.compound import ListType, OptionalType, Type, Unranked
from plait.ir.graph import require
from plait.ir.sizes import Size, ceil_divide, minimum
from plait.ir.types import DType
from plait.ops import containers
from plait.ops.composites import compound_values
from plait.ops.composites.loops import Iteration, LoopOutputs, loop
from plait.ops.composites.shaping import narrow, pick, split
from plait.ops.composites.tracer import Tracer

operators = Operators()


@operators.add("SequenceEmpty", 11)
def _empty(call: OnnxCall, *, dtype: int = 1) -> Tracer:
    return compound_values.empty_list(call.composer, dtype_of(dtype))


@operators.add("SequenceConstruct", 11, holders=True)
def _construct(*items: Tracer) -> Tracer:
    return compound_values.make_list(list(map(_item, items)))


@operators.add("SequenceInsert", 11, holders=True)
def _insert(items: Tracer, item: Tracer, position: Tracer | None = None) -> Tracer:
    return compound_values.insert(_sequence(items), _item(item), position and _position(position))


@operators.add("SequenceAt", 11, holders=True)
def _at(items: Tracer, position: Tracer) -> Tracer:
    return compound_values.item_at(_sequence(items), _position(position))


@operators.add("SequenceErase", 11, holders=True)
def _erase(call: OnnxCall, items: Tracer, position: Tracer | None = None) -> Tracer:
    position = _position(position or call.composer.constant(-1))
    return call.composer.hold(containers.ListErase(), _sequence(items), position)


@operators.add("SequenceLength", 11, holders=True)
def _length(items: Tracer) -> Tracer:
    return items.composer.hold(containers.ListLength(), _sequence(items))


@operators.add("ConcatFromSequence", 11, holders=True)
def _join(items: Tracer, *, axis: int, new_axis: int = 0) -> Tracer:
    return compound_values.join(_sequence(items), axis, stacks=bool(new_axis))


@operators.add("SplitToSequence", 11)
def _split(
    call: OnnxCall, x: Tracer, lengths: Tracer | None = None, *, axis: int = 0, keepdims: int = 1
) -> Tracer:
    axis, empty = x.axis(axis), compound_values.empty_list(call.composer, x.dtype)
    if lengths and lengths.rank:
        parts = split(x, axis, call.sizes(lengths))
        return compound_values.make_list(parts) if parts else empty
    size, (chunk,) = x.shape[axis], call.sizes(lengths or [1], pins=not keepdims)
    if not call.assumptions.assume(chunk - 1):
        raise ShapeError(f"cannot split {x} into parts of length {chunk}")
    is_even = chunk == 1 or size % chunk == 0
    # ONNX ignores `keepdims` beside a length, but PyTorch's unbind relies on it for 1.
    may_drop = not (keepdims or call.assumptions.is_run_time(chunk))
    drops_axis = may_drop and call.assumptions.decide_equal(chunk, 1)

    def append(now: Iteration) -> LoopOutputs:
        start = now.position * chunk
        if drops_axis:
            return LoopOutputs([compound_values.insert(now.carried[0], pick(x, axis, start))])
        part = narrow(x, axis, start, chunk if is_even else minimum(chunk, size - start))
        return LoopOutputs([compound_values.insert(now.carried[0], part)])

    return loop(call.composer, ceil_divide(size, chunk), [empty], append)[0][0]


@operators.add("SequenceMap", 17, holders=True)
def _map(call: OnnxCall, first: Tracer, *others: Tracer, body: OnnxGraph) -> list[Tracer]:
    def length(items: Tracer) -> Size:
        return call.composer.size_of(_length(items), 0)

    inputs = [_sequence(first), *others]
    count = length(first)
    for other in others:
        if isinstance(other.type, ListType):
            call.assumptions.assume_equal(count, length(other))

    def append(now: Iteration) -> LoopOutputs:
        items = [
            compound_values.item_at(x, now.counter) if isinstance(x.type, ListType) else x
            for x in inputs
        ]
        return LoopOutputs(list(map(compound_values.insert, now.carried, call.expand(body, items))))

    empties = [compound_values.empty_list(call.composer, DType.FLOAT32) for _ in body.outputs]
    if compound_values.is_vacant(first):
        return empties
    return loop(call.composer, count, empties, append)[0]


@operators.add("Optional", 15, holders=True)
def _optional(call: OnnxCall, x: Tracer | None = None, *, type: Any = None) -> Tracer:
    if x:
        return call.composer.hold(containers.MakeOptional(x.type), x)
    require(type is not None, "it needs an input or a type")
    is_sequence = type.HasField("sequence_type")
    tensor = (type.sequence_type.elem_type if is_sequence else type).tensor_type
    item: Type = Unranked(dtype_of(tensor.elem_type))
    return call.composer.hold(containers.MakeOptional(ListType(item) if is_sequence else item))


@operators.add("OptionalHasElement", 15, holders=True)
def _has_element(call: OnnxCall, x: Tracer | None = None) -> Tracer:
    if x and isinstance(x.type, OptionalType) and not compound_values.is_vacant(x):
        return call.composer.hold(containers.IsPresent(), x)
    return call.composer.constant(bool(x and not isinstance(x.type, OptionalType)))


operators.add("OptionalGetElement", 15, holders=True)(compound_values.content)


def _sequence(x: Tracer) -> Tracer:
    """A loop that starts from an optional sequence ends with one, where ONNX has a sequence."""
    x = compound_values.content(x)
    require(isinstance(x.type, ListType), f"it takes a sequence, not {x}")
    return x


def _item(x: Tracer) -> Tracer:
    require_tensors([] if isinstance(x.type, Unranked) else [x])
    return x


def _position(x: Tracer) -> Tracer:
    require(scalar(x).dtype.is_integer, f"{x} is not a position")
    return scalar(x).cast(DType.INT64)
