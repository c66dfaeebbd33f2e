"""Bounds-check elimination for many trips of a loop at once, by run-time interval arithmetic.

The bounds of each integer follow from those of the loop's counters. The code that computes them
goes before the loop, with guards: if all of those hold, no bound has overflowed, and each condition
in `decided` has that value in every trip.

    for i in range(a, b): x[i + 1]    guards: a + 1 >= 0, b < len(x), and no overflow
"""

from typing import NamedTuple

from plait.ir.types import DType
from plait.kernels.loops.builder import known
from plait.kernels.loops.code import (
    INDEX,
    Block,
    Code,
    ForStatement,
    Instruction,
    Invoke,
    Operand,
    Type,
    is_pure,
    statements_in,
)
from plait.kernels.loops.flow import FALSE, TRUE, FlowBuilder

_UNSIGNED = Type(DType.UINT64)
_OVERFLOW_TESTS = {Code.ADD_OVERFLOWS: Code.ADD, Code.MULTIPLY_OVERFLOWS: Code.MULTIPLY}
_DEEPEST = 60
"""How many instructions are followed back from a check."""

_Guards = tuple[Operand, ...]


class _Range(NamedTuple):
    low: Operand
    high: Operand
    guards: _Guards = ()


class Ranges:
    """The range analysis of one loop body."""

    def __init__(self, builder: FlowBuilder, body: Block) -> None:
        self.guards: dict[Operand, None] = {}
        self.decided: dict[Operand, Operand] = {}
        self._builder = builder
        self._definitions: dict[Operand, Instruction | None] = {}
        self._invariants: dict[Operand, Operand] = {}
        self._ranges: dict[Operand, _Range | None] = {}
        for statement in statements_in(body):
            if isinstance(statement, Instruction) and statement.result:
                self._define(statement, statement.result)
            elif isinstance(statement, Invoke):
                self._definitions.update(dict.fromkeys(statement.results))
            elif isinstance(statement, ForStatement):
                self._definitions[statement.counter] = None

    def definition(self, operand: Operand) -> Instruction | None:
        return self._definitions.get(operand)

    def invariant(self, operand: Operand) -> Operand | None:
        """The same value, outside the loop, if no trip changes it."""
        return self._invariants.get(operand) if operand in self._definitions else operand

    def add_induction(
        self, operand: Operand, first: Operand, step: Operand, count: Operand
    ) -> None:
        steps = _Range(self._builder.unify(0)[0], self._builder.subtract(count, 1))
        gained = self._arithmetic(Code.MULTIPLY, steps, _Range(step, step))
        self._ranges[operand] = self._arithmetic(Code.ADD, _Range(first, first), gained)

    def assume(self, condition: Operand, value: bool, depth: int = 0) -> bool:
        """Adds the guards that give a condition this value, or as many of its parts as can be."""
        b, wanted = self._builder, TRUE if value else FALSE
        if condition in self.decided:
            return self.decided[condition] == wanted
        guards: _Guards | None = None
        if fixed := self.invariant(condition):
            guards = (fixed if value else b.negate(fixed),)
        elif depth < _DEEPEST and (instruction := self.definition(condition)):
            guards = self._prove(instruction, value, depth + 1)
        if guards is not None:
            self.guards.update(dict.fromkeys(guards))
            self.decided[condition] = wanted
        return guards is not None

    def _define(self, instruction: Instruction, result: Operand) -> None:
        # The builder hoists nothing out of a branch. What is not needed here is dropped later.
        self._definitions[result] = instruction
        operands = list(filter(None, map(self.invariant, instruction.operands)))
        is_invariant = operands and len(operands) == len(instruction.operands)
        if is_invariant and is_pure(instruction.code):
            self._invariants[result] = self._builder.again(instruction, operands)

    def _prove(self, instruction: Instruction, value: bool, depth: int) -> _Guards | None:
        code, operands = instruction.code, instruction.operands
        if code is (Code.AND if value else Code.OR):
            proved = [self.assume(operand, value, depth) for operand in operands]
            return () if all(proved) else None
        if code is Code.XOR and known(operands[1]):
            return () if self.assume(operands[0], not value, depth) else None
        if code not in (Code.LESS, Code.LESS_EQUAL, *_OVERFLOW_TESTS):
            return None
        x, y = (self._range(operand, depth) for operand in operands)
        if x is None or y is None:
            return None
        if code in _OVERFLOW_TESTS:
            return None if value else self._arithmetic(_OVERFLOW_TESTS[code], x, y).guards
        if not value:
            code, x, y = Code.LESS_EQUAL if code is Code.LESS else Code.LESS, y, x
        return (*x.guards, *y.guards, self._builder.apply(code, x.high, y.low))

    def _range(self, operand: Operand, depth: int) -> _Range | None:
        """The bounds are signed. An unsigned number has them only if it is below 2**63."""
        if operand not in self._ranges:
            b, found = self._builder, None
            if fixed := self.invariant(operand):
                if operand.type in (INDEX, _UNSIGNED):
                    found = _Range(b.convert(fixed, DType.INT64), b.convert(fixed, DType.INT64))
            elif depth < _DEEPEST and (instruction := self.definition(operand)):
                is_followed = operand.type == INDEX or instruction.code is Code.CONVERT
                found = self._follow(instruction, depth + 1) if is_followed else None
            if found and operand.type != INDEX:
                guards = (*found.guards, b.apply(Code.LESS_EQUAL, 0, found.low))
                found = found._replace(guards=guards) if operand.type == _UNSIGNED else None
            self._ranges[operand] = found
        return self._ranges[operand]

    def _follow(self, instruction: Instruction, depth: int) -> _Range | None:
        code, operands = instruction.code, instruction.operands
        if code is Code.CONVERT:
            return self._range(operands[0], depth)
        if code is Code.SELECT:
            # An index that counts from the end if it is negative: in a loop, few are.
            match self.definition(operands[0]):
                case Instruction(Code.LESS, (index, zero)) if known(zero) == 0:
                    if index is operands[2] and self.assume(operands[0], False, depth):
                        return self._range(index, depth)
            return None
        if code not in (Code.ADD, Code.SUBTRACT, Code.MULTIPLY, Code.MINIMUM, Code.MAXIMUM):
            return None
        x, y = (self._range(operand, depth) for operand in operands)
        return x and y and self._arithmetic(code, x, y)

    def _arithmetic(self, code: Code, x: _Range, y: _Range) -> _Range:
        b = self._builder
        if code is Code.SUBTRACT:
            minus_one = b.unify(-1)[0]
            y = self._arithmetic(Code.MULTIPLY, y, _Range(minus_one, minus_one))
            code = Code.ADD
        pairs = [(x.low, y.low), (x.high, y.high)]
        if code is Code.MULTIPLY:
            pairs = list(dict.fromkeys([*pairs, (x.low, y.high), (x.high, y.low)]))
        ends = [b.apply(code, *pair) for pair in pairs]
        low, high = ends[0], ends[-1]
        if code is Code.MULTIPLY:
            for end in ends:
                low, high = b.apply(Code.MINIMUM, low, end), b.apply(Code.MAXIMUM, high, end)
        tests = [test for test, tested in _OVERFLOW_TESTS.items() if tested is code]
        fit = (b.negate(b.apply(test, *pair)) for test in tests for pair in pairs)
        return _Range(low, high, tuple(dict.fromkeys((*x.guards, *y.guards, *fit))))
