"""The loop IR's builder, which does CSE and LICM as it goes.

A pure instruction is made once, and in the outermost loop that its operands allow, so callers need
not think about sharing or hoisting. Nothing moves out of a branch. Where an operand is a Python
number, or a scalar beside a vector, it takes the type of the others.
"""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import field, replace
from functools import lru_cache
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np
import xxhash

from plait.ir.types import Array, DType
from plait.kernels.loops.code import (
    INDEX,
    Block,
    Code,
    Entry,
    ForStatement,
    IfStatement,
    Immediate,
    Instruction,
    Invoke,
    Operand,
    Register,
    Repeat,
    Routine,
    Statement,
    Type,
    Variable,
)
from plait.kernels.loops.printer import format_routine
from plait.kernels.machine import Machine
from plait.records import dataclass

Argument: TypeAlias = Operand | float

_LANES = attrgetter("lanes")
_COMPARISONS = (Code.EQUAL, Code.NOT_EQUAL, Code.LESS, Code.LESS_EQUAL)
_OVERFLOW_TESTS = (Code.ADD_OVERFLOWS, Code.MULTIPLY_OVERFLOWS)


def immediate(value: float | Sequence[float] | Array, type: Type) -> Immediate:
    """One number for all lanes, or one for each."""
    return _whole_immediate(value, type) if isinstance(value, int) else _immediate(value, type)


def _immediate(value: float | Sequence[float] | Array, type: Type) -> Immediate:
    with np.errstate(over="ignore"):
        array = np.array(value, type.dtype.numpy, ndmin=1)
    return Immediate(type, tuple(array.view(f"u{type.dtype.bytes}").tolist()))


_whole_immediate = lru_cache(maxsize=1 << 12)(_immediate)  # not for floats, as 0.0 equals -0.0


def known(operand: Operand) -> Any:
    """The number in every lane of a constant, or None."""
    if not isinstance(operand, Immediate) or len(operand.bits) > 1:
        return None
    dtype = operand.type.dtype
    return np.array(operand.bits[0], f"u{dtype.bytes}").view(dtype.numpy).item()


def named(routine: Routine) -> Routine:
    """The routine with the hash of its content added to its name."""
    digest = xxhash.xxh3_128_hexdigest(format_routine(routine).encode())
    return replace(routine, name=f"{routine.name}_{digest}")


@dataclass
class _Scope:
    floor: int  # the depth of the innermost branch around it
    statements: list[Statement] = field(default_factory=list)
    made: dict[Hashable, Register] = field(default_factory=dict)


class RoutineBuilder:
    """Builds one routine, with a method for each instruction."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self._scopes = [_Scope(0)]
        self._callees: dict[str, Routine] = {}

    @property
    def depth(self) -> int:
        return len(self._scopes) - 1

    def parameter(self, type: Type) -> Register:
        return Register(type, 0)

    def finish(
        self, stem: str, parameters: Sequence[Register], entry: Entry | None = None
    ) -> Routine:
        callees = tuple(self._callees.values())
        return named(Routine(stem, tuple(parameters), self.body(), callees, entry))

    def body(self) -> Block:
        return _without_dead_code(self._scopes[0].statements, set())

    # Arithmetic

    def apply(self, code: Code, *arguments: Argument) -> Operand:
        """An operation whose operands have one type."""
        operands = self.unify(*arguments)
        type = operands[0].type
        if code in _COMPARISONS or code in _OVERFLOW_TESTS:
            type = Type(DType.BOOL, type.lanes)
        return self._pure(code, operands, type)

    def add(self, a: Argument, b: Argument) -> Operand:
        return self.apply(Code.ADD, a, b)

    def subtract(self, a: Argument, b: Argument) -> Operand:
        return self.apply(Code.SUBTRACT, a, b)

    def multiply(self, a: Argument, b: Argument) -> Operand:
        return self.apply(Code.MULTIPLY, a, b)

    def multiply_add(self, a: Argument, b: Argument, c: Argument) -> Operand:
        """`a * b + c`, fused where the machine can."""
        x, y, z = self.unify(a, b, c)
        if x.type.dtype.is_float and self.machine.has_fma:
            return self.apply(Code.FMA, x, y, z)
        return self.add(self.multiply(x, y), z)

    def dot(self, a: Operand, b: Operand, c: Operand, bits: int) -> Operand:
        """`c` plus the dot products of the narrow integers packed in each int32 of `a` and `b`.

        `Machine.dot_bytes` gives their signs.

        Each float32 holds two bfloat16, where the processor multiplies those.
        """
        operands = self.unify(a, b, c)
        return self._pure(Code.DOT, operands, operands[0].type, bits)

    def less(self, a: Argument, b: Argument) -> Operand:
        return self.apply(Code.LESS, a, b)

    def select(self, condition: Operand, a: Argument, b: Argument) -> Operand:
        x, y = self.unify(a, b)
        lanes = max(condition.type.lanes, x.type.lanes)
        x, y = self.splat(x, lanes), self.splat(y, lanes)
        return self._pure(Code.SELECT, (condition, x, y), x.type)

    def convert(self, x: Operand, dtype: DType) -> Operand:
        if x.type.dtype is dtype:
            return x
        return self._pure(Code.CONVERT, (x,), Type(dtype, x.type.lanes))

    def bitcast(self, x: Operand, type: Type) -> Operand:
        return x if x.type == type else self._pure(Code.BITCAST, (x,), type)

    def libm(self, name: str, *arguments: Argument) -> Operand:
        operands = self.unify(*arguments)
        return self._pure(Code.LIBM, operands, operands[0].type, name)

    def unify(self, *arguments: Argument) -> tuple[Operand, ...]:
        types = [a.type for a in arguments if isinstance(a, Operand)]
        type = max(types, key=_LANES, default=INDEX)
        operands = []
        for a in arguments:
            x = self.splat(a, type.lanes) if isinstance(a, Operand) else immediate(a, type)
            assert x.type is type or x.type == type, f"mixed types {types}"
            operands.append(x)
        return tuple(operands)

    # Lanes

    def splat(self, x: Operand, lanes: int) -> Operand:
        if x.type.lanes == lanes:
            return x
        assert x.type.lanes == 1, f"cannot widen {x.type} to {lanes} lanes"
        type = Type(x.type.dtype, lanes)
        return (
            Immediate(type, x.bits)
            if isinstance(x, Immediate)
            else self._pure(Code.SPLAT, (x,), type)
        )

    def shuffle(self, a: Operand, b: Operand, lanes: Sequence[int]) -> Operand:
        if len(lanes) == 1:
            source, lane = divmod(lanes[0], a.type.lanes)
            return self.extract((a, b)[source], lane)
        return self._pure(Code.SHUFFLE, (a, b), Type(a.type.dtype, len(lanes)), tuple(lanes))

    def look_up(self, table: Operand, indices: Operand) -> Operand:
        return self._pure(Code.LOOKUP, (table, indices), Type(table.type.dtype, indices.type.lanes))

    def extract(self, x: Operand, lane: int) -> Operand:
        return x if x.type.lanes == 1 else self._pure(Code.EXTRACT, (x,), Type(x.type.dtype), lane)

    def insert(self, x: Operand, scalar: Operand, lane: int) -> Operand:
        return scalar if x.type.lanes == 1 else self._pure(Code.INSERT, (x, scalar), x.type, lane)

    def any(self, x: Operand) -> Operand:
        return x if x.type.lanes == 1 else self._pure(Code.ANY, (x,), Type(DType.BOOL))

    def count(self, mask: Operand) -> Operand:
        if mask.type.lanes == 1:
            return self.convert(mask, DType.INT64)
        return self._pure(Code.COUNT, (mask,), INDEX)

    def partition(self, x: Operand, mask: Operand) -> Operand:
        return x if x.type.lanes == 1 else self._pure(Code.PARTITION, (x, mask), x.type)

    # Memory

    def offset(self, pointer: Operand, elements: Argument) -> Operand:
        (count,) = self.unify(elements)
        return (
            pointer
            if known(count) == 0
            else self._pure(Code.OFFSET, (pointer, count), pointer.type)
        )

    def load(self, pointer: Operand, lanes: int = 1, mask: Operand | None = None) -> Operand:
        return self._read(Code.LOAD, _masked((pointer,), mask), Type(pointer.type.dtype, lanes))

    def gather(self, pointer: Operand, offsets: Operand, mask: Operand | None = None) -> Operand:
        type = Type(pointer.type.dtype, offsets.type.lanes)
        return self._read(Code.GATHER, _masked((pointer, offsets), mask), type)

    def store(self, pointer: Operand, value: Operand, mask: Operand | None = None) -> None:
        assert pointer.type.dtype is value.type.dtype
        self._place(Instruction(Code.STORE, _masked((pointer, value), mask)))

    def scatter(
        self, pointer: Operand, offsets: Operand, value: Operand, mask: Operand | None = None
    ) -> None:
        self._place(Instruction(Code.SCATTER, _masked((pointer, offsets, value), mask)))

    def prefetch(self, pointer: Operand, level: int = 1) -> None:
        self._place(Instruction(Code.PREFETCH, (pointer,), detail=level))

    def randomise(self, pointer: Operand) -> None:
        self._place(Instruction(Code.RANDOMISE, (pointer,)))

    def variable(self, initial: Operand) -> Variable:
        variable = Variable(initial.type)
        self.set(variable, initial)
        return variable

    def get(self, variable: Variable) -> Operand:
        return self._read(Code.GET, (), variable.type, variable)

    def set(self, variable: Variable, value: Operand) -> None:
        assert value.type == variable.type, f"cannot assign {value.type} to {variable.type}"
        self._place(Instruction(Code.SET, (value,), detail=variable))

    # Control

    @contextmanager
    def loop(
        self, start: Argument, stop: Argument, step: Argument = 1, *, strip: int = 0
    ) -> Iterator[Register]:
        first, end, stride = self.unify(start, stop, step)
        counter = Register(INDEX, self.depth + 1)
        self._scopes.append(_Scope(self._scopes[-1].floor))
        yield counter
        body = tuple(self._scopes.pop().statements)
        self._place(ForStatement(counter, first, end, stride, body, strip))

    @contextmanager
    def when(self, condition: Operand, rarely: bool = False) -> Iterator[None]:
        self._scopes.append(_Scope(self.depth + 1))
        yield
        body = tuple(self._scopes.pop().statements)
        self._place(IfStatement(condition, body, (), rarely))

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """The else branch of the `when` just before it."""
        branch = self._scopes[-1].statements.pop()
        assert isinstance(branch, IfStatement)
        self._scopes.append(_Scope(self.depth + 1))
        yield
        body = tuple(self._scopes.pop().statements)
        self._place(replace(branch, otherwise=body))

    def call(self, routine: Routine, *arguments: Argument) -> None:
        operands = tuple(self.unify(argument)[0] for argument in arguments)
        assert [x.type for x in operands] == [x.type for x in routine.parameters]
        self._callees[routine.name] = routine
        self._place(Instruction(Code.CALL, operands, detail=routine))

    def fail(self, status: int, first: Argument, second: Argument) -> None:
        self._place(Instruction(Code.FAIL, self.unify(first, second), detail=status))

    def spend(self, cycles: Argument) -> None:
        """Counts `cycles` of work towards the next poll for cancellation."""
        self._place(Instruction(Code.SPEND, self.unify(cycles)))

    def give_back(self, results: Sequence[Operand]) -> None:
        """Returns from the function."""
        self._place(Instruction(Code.RETURN, tuple(results)))

    # The threads of a GPU

    def exchange(self, x: Operand, thread: Operand) -> Operand:
        return self._read(Code.EXCHANGE, (x, thread), x.type)

    def barrier(self) -> None:
        self._place(Instruction(Code.BARRIER, ()))

    def _pure(
        self,
        code: Code,
        operands: tuple[Operand, ...],
        type: Type,
        detail: int | str | tuple[int, ...] | None = None,
    ) -> Operand:
        key = (code, operands, type, detail)
        depth = max([x.depth for x in operands if isinstance(x, Register)], default=0)
        for scope in self._scopes[depth:]:
            if scope.made and (made := scope.made.get(key)):
                return made
        depth = max(depth, self._scopes[-1].floor)
        result = self._scopes[depth].made[key] = Register(type, depth)
        self._scopes[depth].statements.append(Instruction(code, operands, result, detail))
        return result

    def _read(
        self, code: Code, operands: tuple[Operand, ...], type: Type, detail: Variable | None = None
    ) -> Operand:
        result = Register(type, self.depth)
        self._place(Instruction(code, operands, result, detail))
        return result

    def _place(self, statement: Statement) -> None:
        self._scopes[-1].statements.append(statement)


def _masked(operands: tuple[Operand, ...], mask: Operand | None) -> tuple[Operand, ...]:
    return operands if mask is None else (*operands, mask)


def _without_dead_code(block: Sequence[Statement], live: set[Operand]) -> Block:
    kept: list[Statement] = []
    for statement in reversed(block):
        if isinstance(statement, ForStatement):
            if body := _without_dead_code(statement.body, live):
                live.update((statement.start, statement.stop, statement.step))
                kept.append(replace(statement, body=body))
        elif isinstance(statement, IfStatement):
            then = _without_dead_code(statement.then, live)
            otherwise = _without_dead_code(statement.otherwise, live)
            live.add(statement.condition)
            kept.append(replace(statement, then=then, otherwise=otherwise))
        elif isinstance(statement, Repeat):
            kept.append(Repeat(_without_dead_code(statement.body, live)))
        elif isinstance(statement, Invoke):
            live.update(
                x for x in (statement.target, *statement.operands) if isinstance(x, Register)
            )
            kept.append(statement)
        elif statement.result is None or statement.result in live:
            live.update(statement.operands)
            kept.append(statement)
    return tuple(reversed(kept))
