"""The loop IR's builder for general control flow: unbounded loops, locals, calls and inlining."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from typing import TypeAlias, cast

from plait.ir.types import DType
from plait.kernels.loops.builder import Argument, RoutineBuilder, immediate, known
from plait.kernels.loops.code import (
    Block,
    Code,
    ForStatement,
    IfStatement,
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

BYTES = Type(DType.UINT8, pointer=True)
BOOL = Type(DType.BOOL)
FALSE, TRUE = immediate(False, BOOL), immediate(True, BOOL)

OnFailure: TypeAlias = Callable[[int, Operand, Operand], None]
"""Writes what an inlined routine does in place of returning a status and two numbers."""


class FlowBuilder(RoutineBuilder):
    @property
    def callees(self) -> tuple[Routine, ...]:
        return tuple(self._callees.values())

    def negate(self, condition: Operand) -> Operand:
        if (is_true := known(condition)) is not None:
            return FALSE if is_true else TRUE
        return self.apply(Code.XOR, condition, True)

    def all_of(self, conditions: Iterable[Operand]) -> Operand:
        open_ones = [condition for condition in dict.fromkeys(conditions) if condition != TRUE]
        return reduce(partial(self.apply, Code.AND), open_ones) if open_ones else TRUE

    def any_of(self, operands: Iterable[Operand]) -> Operand:
        """The bits that are set in any of at least one."""
        return reduce(partial(self.apply, Code.OR), operands)

    def declare(self, type: Type) -> Variable:
        """A variable that must be set on every path before it is read."""
        return Variable(type)

    def set_all(self, variables: Sequence[Variable], values: Sequence[Operand]) -> None:
        for variable, value in zip(variables, values, strict=True):
            self.set(variable, value)

    @contextmanager
    def repeat(self) -> Iterator[None]:
        with self.when(TRUE):
            yield
        statements = self._scopes[-1].statements
        statements.append(Repeat(cast(IfStatement, statements.pop()).then))

    @contextmanager
    def detached(self) -> Iterator[list[Statement]]:
        """Collects the body of a loop, for `place` or `replay` to put where it belongs."""
        body: list[Statement] = []
        with self.loop(0, 0):
            yield body
        body += cast(ForStatement, self._scopes[-1].statements.pop()).body

    @contextmanager
    def at_start(self) -> Iterator[None]:
        """Writes what depends on the parameters alone outside every open loop and branch."""
        scopes, self._scopes = self._scopes, self._scopes[:1]
        yield
        self._scopes = scopes

    def place(self, block: Block) -> None:
        self._scopes[-1].statements += block

    def again(self, instruction: Instruction, operands: Sequence[Operand]) -> Operand:
        """Repeats a pure instruction on other operands."""
        assert instruction.result
        detail = cast(int | str | tuple[int, ...] | None, instruction.detail)
        return self._pure(instruction.code, tuple(operands), instruction.result.type, detail)

    def leave_repeat(self) -> None:
        self._place(Instruction(Code.BREAK, ()))

    def unreachable(self) -> None:
        self._place(Instruction(Code.UNREACHABLE, ()))

    def invoke(
        self,
        target: int | Operand,
        arguments: Sequence[Argument],
        results: Sequence[Type],
        is_foreign: bool = False,
        is_tail: bool = False,
    ) -> tuple[Register, ...]:
        operands = tuple(self.unify(argument)[0] for argument in arguments)
        registers = tuple(Register(type, self.depth) for type in results)
        self._place(Invoke(target, operands, registers, is_foreign, is_tail))
        return registers

    def local(self, bytes: int) -> Operand:
        """Memory in the frame. Each pass through a loop gets the same."""
        return self._nullary(Code.LOCAL, bytes)

    def address(self, target: Routine | int | str) -> Operand:
        if isinstance(target, Routine):
            self._callees[target.name] = target
        return self._nullary(Code.ADDRESS, target)

    def stack_pointer(self) -> Operand:
        return self._nullary(Code.STACK_POINTER, None)

    def inline(self, routine: Routine, arguments: Sequence[Argument], fail: OnFailure) -> None:
        operands = (self.unify(argument)[0] for argument in arguments)
        self._callees.update((callee.name, callee) for callee in routine.callees)
        self.replay(routine.body, dict(zip(routine.parameters, operands, strict=True)), fail)

    def replay(
        self, block: Block, renamed: dict[Operand, Operand], fail: OnFailure | None = None
    ) -> None:
        """Writes a copy of a block that has no `Repeat`, and adds its registers to `renamed`.

        An instruction whose result is there already is left out.
        """

        def rename(*operands: Operand) -> tuple[Operand, ...]:
            return tuple(renamed.get(operand, operand) for operand in operands)

        for statement in block:
            match statement:
                case ForStatement(counter, start, stop, step, body):
                    with self.loop(*rename(start, stop, step)) as renamed[counter]:
                        self.replay(body, renamed, fail)
                case IfStatement(condition, then, otherwise, rarely):
                    (condition,) = rename(condition)
                    if (is_true := known(condition)) is not None:
                        self.replay(then if is_true else otherwise, renamed, fail)
                        continue
                    with self.when(condition, rarely):
                        self.replay(then, renamed, fail)
                    with self.otherwise():
                        self.replay(otherwise, renamed, fail)
                case Invoke(target, operands, results, is_foreign):
                    target = target if isinstance(target, int) else rename(target)[0]
                    types = [result.type for result in results]
                    new = self.invoke(target, rename(*operands), types, is_foreign)
                    renamed.update(zip(results, new, strict=True))
                case Instruction(Code.FAIL, operands, _, int(status)) if fail:
                    fail(status, *rename(*operands))
                case Instruction(Code.SPEND):
                    pass  # only short routines are copied, and the loop around the copy polls
                case Instruction(_, operands, None):
                    self._place(replace(statement, operands=rename(*operands)))
                case Instruction(_, operands, Register() as old):
                    if old not in renamed:
                        result = renamed[old] = Register(old.type, self.depth)
                        self._place(replace(statement, operands=rename(*operands), result=result))
                case _:
                    raise AssertionError(f"{type(statement).__name__} cannot be copied")

    def _nullary(self, code: Code, detail: Routine | int | str | None) -> Operand:
        result = Register(BYTES, self.depth)
        self._place(Instruction(code, (), result, detail))
        return result
