"""The calling convention and closures of a super-kernel.

A function takes the services, how many more calls may nest, and its arguments, which it owns. The
code of a function value also takes the record of what has been bound. It is a stub, which unpacks
that and goes on to the function. Its other arguments and its results have no known sizes.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias, cast

from plait.ir import compound
from plait.ir.compound import FunctionType
from plait.kernels.loops.code import INDEX, Operand, Subroutine
from plait.kernels.regions.frame import OBJECT, StackFrame
from plait.kernels.regions.unit import Unit
from plait.kernels.regions.values import (
    Boxed,
    Held,
    Record,
    Small,
    erased,
    field_types,
    from_fields,
    share,
    to_fields,
)

FunctionValue: TypeAlias = tuple[Small, Boxed]


class CallTarget(NamedTuple):
    """A callee: a function's number, or a closure's code and record."""

    code: int | Operand
    signature: FunctionType
    record: tuple[Operand, ...] = ()

    @staticmethod
    def of(function: Held, type: compound.Type) -> "CallTarget":
        code, bound = cast(FunctionValue, function)
        return CallTarget(code.lanes, cast(FunctionType, erased(type)), (bound.object,))


def call(
    frame: StackFrame,
    target: CallTarget,
    depth: Operand,
    arguments: Sequence[Held],
    is_tail: bool = False,
) -> list[Held]:
    """Consumes the arguments, and the target's record."""
    fields = to_fields(frame, arguments, target.signature.parameters)
    operands = (frame.services, depth, *target.record, *fields)
    types = target.signature.results
    results = frame.builder.invoke(target.code, operands, field_types(types), is_tail=is_tail)
    return from_fields(results, types)


def write_function(
    unit: Unit,
    signature: FunctionType,
    write_body: Callable[[StackFrame, Operand, list[Held]], None],
) -> Subroutine:
    """`write_body(frame, depth, arguments)` must end each path with `give_back`."""
    frame = StackFrame(unit)
    depth = frame.builder.parameter(INDEX)
    fields = [frame.builder.parameter(type) for type in field_types(signature.parameters)]
    write_body(frame, depth, from_fields(fields, signature.parameters))
    return frame.finish((depth, *fields), field_types(signature.results))


def give_back(frame: StackFrame, results: Sequence[Held], types: Sequence[compound.Type]) -> None:
    frame.builder.give_back(to_fields(frame, results, types))


def partial_of(frame: StackFrame, target: CallTarget, arguments: Sequence[Held]) -> FunctionValue:
    """Makes a closure. Consumes the arguments, and the target's record."""
    signature, count = cast(FunctionType, erased(target.signature)), len(arguments)
    types, values = list(signature.parameters[:count]), list(arguments)
    if not isinstance(target.code, int):
        types.insert(0, signature)
        values.insert(0, (Small(target.code, ()), Boxed(*target.record)))
    object = frame.outsider
    if values:
        record = Record(frame, types)
        object = record.allocate(1)
        record.store(record.at(object), values)
    key = (target.code if isinstance(target.code, int) else signature, count)
    stub = frame.unit.function(key, partial(_write_stub, frame.unit, target, types, count))
    return Small(frame.builder.address(stub), ()), Boxed(object)


def _write_stub(
    unit: Unit, target: CallTarget, bound: Sequence[compound.Type], count: int
) -> Subroutine:
    frame, signature = StackFrame(unit), cast(FunctionType, erased(target.signature))
    b, rest = frame.builder, signature.parameters[count:]
    depth, object = b.parameter(INDEX), b.parameter(OBJECT)
    fields = [b.parameter(type) for type in field_types(rest)]
    arguments = []
    if bound:
        record = Record(frame, bound)
        arguments = [share(frame, value) for value in record.load(record.at(object))]
        frame.release(object)
    if not isinstance(target.code, int):
        frame.watch_stack()
        target = CallTarget.of(arguments.pop(0), signature)
    results = call(frame, target, depth, arguments + from_fields(fields, rest), is_tail=True)
    give_back(frame, results, signature.results)
    return frame.finish((depth, object, *fields), field_types(signature.results))
