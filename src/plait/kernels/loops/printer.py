"""Prints loop IR. The text holds all of a routine's meaning, so its hash can name the routine."""

import numpy as np

from plait.kernels.loops.code import (
    Block,
    ForStatement,
    IfStatement,
    Immediate,
    Instruction,
    Invoke,
    Operand,
    Register,
    Repeat,
    Routine,
    Variable,
)


def format_routine(routine: Routine) -> str:
    printer = _Printer()
    parameters = printer.declare(routine.parameters)
    printer.lines.append(f"routine {routine.name}({parameters}) {routine.entry or ''}".rstrip())
    printer.block(routine.body, "  ")
    for number, function in enumerate(routine.functions):
        parameters = printer.declare(function.parameters)
        printer.lines.append(f"function {number}({parameters}) -> {list(function.results)}")
        printer.block(function.body, "  ")
    return "\n".join(printer.lines)


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._names: dict[object, str] = {}

    def name(self, item: Operand | Variable) -> str:
        if item not in self._names:
            sigil = "$" if isinstance(item, Variable) else "%"
            self._names[item] = (
                _literal(item) if isinstance(item, Immediate) else f"{sigil}{len(self._names)}"
            )
        return self._names[item]

    def declare(self, registers: tuple[Register, ...]) -> str:
        return ", ".join(f"{self.name(register)}: {register.type}" for register in registers)

    def block(self, block: Block, indent: str) -> None:
        for statement in block:
            match statement:
                case ForStatement(counter, start, stop, step, body, strip):
                    bounds = ", ".join(map(self.name, (start, stop, step)))
                    bounds += f", poll every {strip}" if strip else ""
                    self.lines.append(f"{indent}for {self.name(counter)} in range({bounds}):")
                    self.block(body, indent + "  ")
                case IfStatement(condition, then, otherwise, rarely):
                    self.lines.append(f"{indent}if {'rarely ' * rarely}{self.name(condition)}:")
                    self.block(then, indent + "  ")
                    if otherwise:
                        self.lines.append(f"{indent}else:")
                        self.block(otherwise, indent + "  ")
                case Repeat(body):
                    self.lines.append(f"{indent}repeat:")
                    self.block(body, indent + "  ")
                case Invoke(target, operands, results, is_foreign, is_tail):
                    verb = f"{'tail ' * is_tail}{'foreign ' * is_foreign}invoke"
                    callee = target if isinstance(target, int) else self.name(target)
                    call = f"{verb} {callee}({', '.join(map(self.name, operands))})"
                    self.lines.append(
                        f"{indent}{self.declare(results)}{' = ' * bool(results)}{call}"
                    )
                case Instruction():
                    self.lines.append(indent + self._instruction(statement))

    def _instruction(self, instruction: Instruction) -> str:
        parts = [self.name(operand) for operand in instruction.operands]
        match instruction.detail:
            case Variable() as variable:
                parts.insert(0, self.name(variable))
            case Routine() as routine:
                parts.insert(0, routine.name)
            case detail if detail is not None:
                parts.append(f"<{detail}>")
        result = instruction.result
        target = f"{self.name(result)}: {result.type} = " if result else ""
        return f"{target}{instruction.code.name.lower()} {', '.join(parts)}"


def _literal(constant: Immediate) -> str:
    dtype = constant.type.dtype
    values = np.array(constant.bits, f"u{dtype.bytes}").view(dtype.numpy).tolist()
    # Only the bits tell one NaN from another.
    lanes = (
        repr(v) if v == v else f"nan:{b:x}" for v, b in zip(values, constant.bits, strict=True)
    )
    return f"{constant.type}({' '.join(lanes)})"
