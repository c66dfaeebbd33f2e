"""The device-independent part of LLVM IR emission: control flow, variables and arithmetic.

No instruction carries a fast-math flag, so LLVM neither contracts nor reorders arithmetic.
"""

from typing import cast

from plait.devices.llvm.conversions import convert
from plait.devices.llvm.text import (
    I1,
    I64,
    POINTER,
    FunctionWriter,
    LlvmType,
    LlvmValue,
    constant,
    uniform,
)
from plait.ir.types import DType
from plait.kernels.loops.code import (
    Block,
    Code,
    ForStatement,
    IfStatement,
    Immediate,
    Instruction,
    Operand,
    Repeat,
    Statement,
    Type,
    Variable,
)

# Each has the opcodes for floats, for signed integers, and for unsigned ones and bools.
_BINARY = {
    Code.ADD: ("fadd", "add", "add"),
    Code.SUBTRACT: ("fsub", "sub", "sub"),
    Code.MULTIPLY: ("fmul", "mul", "mul"),
    Code.DIVIDE: ("fdiv", "sdiv", "udiv"),
    Code.REMAINDER: ("frem", "srem", "urem"),
    Code.AND: ("and",) * 3,
    Code.OR: ("or",) * 3,
    Code.XOR: ("xor",) * 3,
    Code.SHIFT_LEFT: ("shl",) * 3,
    Code.SHIFT_RIGHT: ("lshr", "ashr", "lshr"),
}
_COMPARISONS = {
    Code.EQUAL: ("fcmp oeq", "icmp eq", "icmp eq"),
    Code.NOT_EQUAL: ("fcmp une", "icmp ne", "icmp ne"),
    Code.LESS: ("fcmp olt", "icmp slt", "icmp ult"),
    Code.LESS_EQUAL: ("fcmp ole", "icmp sle", "icmp ule"),
}
_EXTREMES = {
    Code.MINIMUM: ("fcmp olt", "icmp slt", "icmp ult"),
    Code.MAXIMUM: ("fcmp ogt", "icmp sgt", "icmp ugt"),
}
_OVERFLOW_TESTS = {Code.ADD_OVERFLOWS: "sadd", Code.MULTIPLY_OVERFLOWS: "smul"}
_FLAVORS = {"f": 0, "i": 1, "u": 2, "b": 2, "n": 2}
_FLOAT_INTRINSICS = {
    Code.FMA: "fma",
    Code.ABS: "fabs",
    Code.SQRT: "sqrt",
    Code.FLOOR: "floor",
    Code.CEIL: "ceil",
    Code.ROUND: "nearbyint",
}

RARELY = '!prof !{!"branch_weights", i32 1, i32 2000}'


class Emitter:
    """The base emitter. A device adds memory, lanes and calls in `compute` and `effect`."""

    def __init__(self, converts_float16: bool) -> None:
        self.out = FunctionWriter()
        self.values: dict[Operand, LlvmValue] = {}
        self._converts_float16 = converts_float16
        self._slots: dict[Variable, LlvmValue] = {}
        self._exits: list[str] = []  # of the open `Repeat`s

    def block(self, block: Block) -> None:
        for statement in block:
            self.statement(statement)

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, ForStatement):
            bounds = map(self.value, (statement.start, statement.stop, statement.step))
            with self.out.loop(*bounds) as counter:
                self.values[statement.counter] = counter
                self.block(statement.body)
        elif isinstance(statement, IfStatement):
            self._branch(statement)
        elif isinstance(statement, Repeat):
            self._repeat(statement)
        else:
            assert isinstance(statement, Instruction), "this device has no calls"
            operands = [self.value(operand) for operand in statement.operands]
            if (result := statement.result) is None:
                self.effect(statement, operands)
            else:
                self.values[result] = self.compute(statement, operands, result.type)

    def value(self, operand: Operand) -> LlvmValue:
        return constant(operand) if isinstance(operand, Immediate) else self.values[operand]

    def compute(
        self, instruction: Instruction, operands: list[LlvmValue], result: Type
    ) -> LlvmValue:
        out, code, type = self.out, instruction.code, LlvmType.of(result)
        if code is Code.GET:
            return out.load(type, self._slots[cast(Variable, instruction.detail)])
        x, dtype = operands[0], instruction.operands[0].type.dtype
        flavor = _FLAVORS[dtype.kind]
        if code in _BINARY:
            return out.binary(_BINARY[code][flavor], *operands)
        if code in _COMPARISONS:
            return out.compare(_COMPARISONS[code][flavor], *operands)
        if code in _OVERFLOW_TESTS:
            name = f"llvm.{_OVERFLOW_TESTS[code]}.with.overflow.{x.type.mangled}"
            pair = out.call(name, LlvmType(f"{{{x.type}, {type}}}"), *operands)
            return out.value(type, f"extractvalue {pair}, 1")
        if code in _EXTREMES:
            return out.select(out.compare(_EXTREMES[code][flavor], *operands), *operands)
        if code in _FLOAT_INTRINSICS and dtype.is_float:
            return out.call(f"llvm.{_FLOAT_INTRINSICS[code]}.{type.mangled}", type, *operands)
        match code:
            case Code.OFFSET:
                return out.offset(x, stored(Type(dtype)).element, operands[1])
            case Code.SELECT:
                return out.select(*operands)
            case Code.NEGATE:
                return out.value(type, f"fneg {x}") if dtype.is_float else out.binary("mul", x, -1)
            case Code.ABS if dtype.is_signed:
                return out.call(f"llvm.abs.{type.mangled}", type, x, uniform(I1, "false"))
            case Code.ABS:
                return x
            case Code.CONVERT:
                return convert(out, x, dtype, result.dtype, self._converts_float16)
            case Code.BITCAST:
                casts = {(POINTER, I64): "ptrtoint", (I64, POINTER): "inttoptr"}
                return out.value(type, f"{casts.get((x.type, type), 'bitcast')} {x} to {type}")
        raise AssertionError(f"{code} gives no {result} on this device")

    def effect(self, instruction: Instruction, operands: list[LlvmValue]) -> None:
        match instruction.code:
            case Code.SET:
                variable = cast(Variable, instruction.detail)
                if variable not in self._slots:
                    self._slots[variable] = self.out.alloca(operands[0].type)
                self.out.store(operands[0], self._slots[variable])
            case Code.BREAK:
                self.out.leave(f"br label %{self._exits[-1]}")
            case code:
                raise AssertionError(f"{code} has no effect on this device")

    def _branch(self, branch: IfStatement) -> None:
        name = self.out.fresh("if")
        targets = f"label %{name}.then, label %{name}.else"
        self.out.do(f"br {self.value(branch.condition)}, {targets}{f', {RARELY}' * branch.rarely}")
        for side, block in (("then", branch.then), ("else", branch.otherwise)):
            self.out.label(f"{name}.{side}")
            self.block(block)
            self.out.do(f"br label %{name}.end")
        self.out.label(f"{name}.end")

    def _repeat(self, loop: Repeat) -> None:
        name = self.out.fresh("repeat")
        self.out.do(f"br label %{name}")
        self.out.label(name)
        self._exits.append(f"{name}.end")
        self.block(loop.body)
        self.out.do(f"br label %{name}")
        self.out.label(self._exits.pop())


def stored(type: Type) -> LlvmType:
    return LlvmType("i8", type.lanes) if type.dtype is DType.BOOL else LlvmType.of(type)
