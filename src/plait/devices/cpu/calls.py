"""Emits LLVM IR for the subroutines of a routine, and for calls to them.

They are private to their module, and use the convention that guarantees tail calls. Results come
back as a structure, which LLVM keeps in registers as far as they go.
"""

from collections.abc import Callable, Iterable, Sequence

from plait.devices.llvm.text import POINTER, FunctionWriter, LlvmType, LlvmValue
from plait.kernels.loops.code import Invoke, Operand, Routine, Subroutine


def head(number: int, function: Subroutine, parameters: Iterable[str]) -> str:
    result = _packed([LlvmType.of(type) for type in function.results])
    convention = "ccc" if function.is_foreign else "tailcc"
    return f"define internal {convention} {result} @function{number}({', '.join(parameters)})"


def address(out: FunctionWriter, target: Routine | int | str) -> LlvmValue:
    if isinstance(target, str):
        out.declarations[target] = f'@"{target}" = external constant i64'
        return LlvmValue(POINTER, f'@"{target}"')
    if isinstance(target, int):
        return LlvmValue(POINTER, f"@function{target}")
    out.declarations[target.name] = f'declare i32 @"{target.name}"(ptr, ptr, ptr, i64, i64)'
    return LlvmValue(POINTER, f'@"{target.name}"')


def invoke(
    out: FunctionWriter, call: Invoke, value: Callable[[Operand], LlvmValue]
) -> list[LlvmValue]:
    target = address(out, call.target) if isinstance(call.target, int) else value(call.target)
    types = [LlvmType.of(result.type) for result in call.results]
    verb = "call" if call.is_foreign else f"{'tail ' * call.is_tail}call tailcc"
    arguments = ", ".join(str(value(operand)) for operand in call.operands)
    text = f"{verb} {_packed(types)} {target.text}({arguments}) nounwind"
    if not types:
        out.do(text)
        return []
    packed = out.value(_packed(types), text)
    if len(types) == 1:
        return [packed]
    return [out.value(type, f"extractvalue {packed}, {n}") for n, type in enumerate(types)]


def give_back(out: FunctionWriter, results: Sequence[LlvmValue]) -> None:
    packed = LlvmValue(_packed([result.type for result in results]), "poison" if results else "")
    if len(results) == 1:
        packed = results[0]
    else:
        for n, result in enumerate(results):
            packed = out.value(packed.type, f"insertvalue {packed}, {result}, {n}")
    out.leave(f"ret {packed}")


def _packed(types: Sequence[LlvmType]) -> LlvmType:
    if len(types) == 1:
        return types[0]
    return LlvmType(f"{{{', '.join(map(str, types))}}}" if types else "void")
