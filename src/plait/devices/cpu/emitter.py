"""Translates one routine of the loop IR into a module of LLVM IR. It makes no decisions.

Callees are only declared. A routine with an entry gets the runtime's kernel signature, and a callee
that polls gets the kernel's context. No instruction carries a fast-math flag, so LLVM neither
contracts nor reorders arithmetic.
"""

from collections.abc import Sequence
from typing import cast

from plait.devices.cpu import avx512, calls, partitions
from plait.devices.cpu.dots import dot
from plait.devices.cpu.host import Host
from plait.devices.cpu.toolchain import OPTIMIZE_FULLY
from plait.devices.llvm.emitter import RARELY, Emitter, stored
from plait.devices.llvm.text import (
    I1,
    I32,
    I64,
    POINTER,
    LlvmType,
    LlvmValue,
    uniform,
)
from plait.ir.types import DType
from plait.kernels.loops.code import (
    Code,
    Entry,
    ForStatement,
    Instruction,
    Invoke,
    Register,
    Routine,
    Statement,
    Type,
    polls,
)
from plait.runtime.plan import ALIGNMENT

_KERNEL_PARAMETERS = "ptr %context, ptr %buffers, ptr %scalars, i64 %begin, i64 %end"
_CONTEXT = LlvmValue(POINTER, "%context")
_FUEL, _POLL = 4, 5  # cells of `KernelContext` in native/core/kernel.h


def emit(routine: Routine, host: Host) -> str:
    emitter = _Emitter(host, leave := "ret i32 0" if routine.entry else "ret void")
    if routine.entry:
        result, parameters = "i32", _KERNEL_PARAMETERS
        emitter.unpack(routine.entry, routine.parameters)
    else:
        received = (*map(str, _context_for(routine)), *map(emitter.receive, routine.parameters))
        result, parameters = "void", ", ".join(received)
    emitter.block(routine.body)
    emitter.out.do(leave)

    # Without the two widths, LLVM splits 512-bit vectors in half on most of Intel's processors.
    bits = 8 * host.vector_bytes
    widths = f'"prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
    attributes = f'nounwind "tune-cpu"="{host.cpu}" {widths}'
    lines = [OPTIMIZE_FULLY] if routine.is_composed else []
    head = f'define {result} @"{routine.name}"({parameters})'
    lines += (f"{head} {attributes} {{", emitter.out.body(), "}")
    declarations = emitter.out.declarations
    for number, function in enumerate(routine.functions):
        emitter = _Emitter(host)
        head = calls.head(number, function, map(emitter.receive, function.parameters))
        emitter.block(function.body)
        lines += (f"{head} {attributes} {{", emitter.out.body(), "  unreachable", "}")
        declarations |= emitter.out.declarations
    return "\n".join((*lines, *declarations.values(), ""))


def _context_for(callee: Routine) -> tuple[LlvmValue, ...]:
    return (_CONTEXT,) if polls(callee.body) else ()


class _Emitter(Emitter):
    def __init__(self, host: Host, on_cancel: str = "unreachable") -> None:
        super().__init__(host.converts_float16)
        self._host = host
        self._on_cancel = on_cancel  # the functions of a super-kernel poll through its services

    def receive(self, parameter: Register) -> str:
        self.values[parameter] = LlvmValue(LlvmType.of(parameter.type), f"%{self.out.fresh()}")
        return str(self.values[parameter])

    def unpack(self, entry: Entry, parameters: Sequence[Register]) -> None:
        def fields(array: str, type: LlvmType, count: int) -> list[LlvmValue]:
            cells = (self._cell(LlvmValue(POINTER, array), index) for index in range(count))
            return [self.out.load(type, cell) for cell in cells]

        arguments = (
            *fields("%buffers", POINTER, entry.buffers),
            *fields("%scalars", I64, entry.scalars),
            LlvmValue(I64, "%begin"),
            LlvmValue(I64, "%end"),
            self.out.load(POINTER, _CONTEXT),
        )
        self.values.update(zip(parameters, arguments, strict=True))

    def _cell(self, array: LlvmValue, index: int) -> LlvmValue:
        return self.out.offset(array, "i64", uniform(I64, index))

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, Invoke):
            results = calls.invoke(self.out, statement, self.value)
            self.values.update(zip(statement.results, results, strict=True))
        elif isinstance(statement, ForStatement) and statement.strip:
            self._in_strips(statement)
        else:
            super().statement(statement)

    def compute(
        self, instruction: Instruction, operands: list[LlvmValue], result: Type
    ) -> LlvmValue:
        out, detail, type = self.out, instruction.detail, LlvmType.of(result)
        match instruction.code:
            case Code.LOCAL:
                return out.alloca(f"[{detail} x i8]", ALIGNMENT)
            case Code.ADDRESS:
                return calls.address(out, cast(Routine | int | str, detail))
            case Code.STACK_POINTER:
                return out.call("llvm.stacksave.p0", POINTER)
            case Code.LOAD | Code.GATHER:
                return self._read(instruction.code, operands, result)
            case Code.SPLAT:
                return out.splat(operands[0], type.lanes)
            case Code.SCALE:
                return avx512.scale(out, *operands)
            case Code.DOT:
                return dot(out, self._host, cast(int, detail), *operands)
            case Code.LOOKUP:
                return avx512.look_up(out, *operands)
            case Code.SHUFFLE:
                a, b = (out.as_vector(operand) for operand in operands)
                return out.shuffle(a, b, cast(tuple[int, ...], detail))
            case Code.EXTRACT:
                return out.extract(operands[0], cast(int, detail))
            case Code.INSERT:
                return out.value(type, f"insertelement {operands[0]}, {operands[1]}, i32 {detail}")
            case Code.ANY:
                return out.call(f"llvm.vector.reduce.or.{operands[0].type.mangled}", I1, *operands)
            case Code.COUNT:
                return partitions.count(out, *operands)
            case Code.PARTITION:
                return partitions.partition(out, *operands)
            case Code.LIBM:
                return self._libm(cast(str, detail), operands)
        return super().compute(instruction, operands, result)

    def effect(self, instruction: Instruction, operands: list[LlvmValue]) -> None:
        out, detail = self.out, instruction.detail
        match instruction.code:
            case Code.STORE | Code.SCATTER:
                self._write(instruction.code, operands, instruction.operands[0].type.dtype)
            case Code.PREFETCH:
                for_reading, locality, of_data = 0, 4 - cast(int, detail), 1
                hints = (uniform(I32, hint) for hint in (for_reading, locality, of_data))
                out.call_void("llvm.prefetch.p0", operands[0], *hints)
            case Code.RANDOMISE:
                out.call("getentropy", I32, operands[0], uniform(I64, 8))
            case Code.CALL:
                callee = cast(Routine, detail)
                out.call_void(callee.name, *_context_for(callee), *operands)
            case Code.FAIL:
                for index, number in enumerate(operands, start=1):
                    out.store(number, self._cell(_CONTEXT, index))
                out.leave(f"ret i32 {detail}")
            case Code.SPEND:
                self._spend(operands[0])
            case Code.RETURN:
                calls.give_back(out, operands)
            case Code.UNREACHABLE:
                out.leave("unreachable")
            case _:
                super().effect(instruction, operands)

    def _in_strips(self, loop: ForStatement) -> None:
        out, name = self.out, self.out.fresh("strip")
        start, stop, step = map(self.value, (loop.start, loop.stop, loop.step))
        ends = out.alloca(I64), out.alloca(I64)

        def begin_at(first: LlvmValue) -> None:
            out.store(first, ends[0])
            out.store(
                out.call("llvm.smin.i64", I64, out.binary("add", first, loop.strip), stop), ends[1]
            )
            out.do(f"br label %{name}")

        begin_at(start)
        out.label(name)
        first, end = (out.load(I64, slot) for slot in ends)
        with out.loop(first, end, step) as self.values[loop.counter]:
            self.block(loop.body)
        self._poll_if(out.compare("icmp slt", end, stop), otherwise=f"{name}.end")
        begin_at(end)
        out.label(f"{name}.end")

    def _spend(self, cycles: LlvmValue) -> None:
        out, after, cell = self.out, self.out.fresh("spent"), self._cell(_CONTEXT, _FUEL)
        out.store(fuel := out.binary("sub", out.load(I64, cell), cycles), cell)
        self._poll_if(out.compare("icmp slt", fuel, 0), otherwise=after)
        out.do(f"br label %{after}")
        out.label(after)

    def _poll_if(self, is_due: LlvmValue, otherwise: str) -> None:
        """What follows runs after a poll that found the call still wanted."""
        out, name = self.out, self.out.fresh("poll")
        out.do(f"br {is_due}, label %{name}, label %{otherwise}, {RARELY}")
        out.label(name)
        poll = out.load(POINTER, self._cell(_CONTEXT, _POLL))
        is_moot = out.value(I32, f"call i32 {poll.text}({_CONTEXT}) nounwind")
        out.do(f"br {out.compare('icmp ne', is_moot, 0)}, label %{name}.stop, label %{name}.end")
        out.label(f"{name}.stop")
        out.do(self._on_cancel)
        out.label(f"{name}.end")

    def _read(self, code: Code, operands: list[LlvmValue], result: Type) -> LlvmValue:
        type, align = stored(result), result.dtype.bytes
        address, *masks = operands
        if code is Code.GATHER:
            address = self.out.offset(address, type.element, masks.pop(0))
        if not masks and address.type.lanes == 1:
            value = self.out.load(type, address, align)
        else:
            zeros = self.out.as_vector(LlvmValue(type, "zeroinitializer"))
            name = _masked_intrinsic(code if address.type.lanes > 1 else Code.LOAD, zeros, address)
            mask = self._mask(masks, type.lanes)
            value = self.out.call(name, zeros.type, address, uniform(I32, align), mask, zeros)
            if self._host.has_avx512 and address.type.lanes == 1:
                value = avx512.fenced(self.out, value, align)
            value = value if value.type == type else self.out.extract(value, 0)
        return self.out.compare("icmp ne", value, 0) if result.dtype is DType.BOOL else value

    def _write(self, code: Code, operands: list[LlvmValue], dtype: DType) -> None:
        address, *rest = operands
        if code is Code.SCATTER:
            address = self.out.offset(address, stored(Type(dtype)).element, rest.pop(0))
        value, *masks = rest
        if dtype is DType.BOOL:
            value = self.out.cast("zext", value, "i8")
        if not masks and address.type.lanes == 1:
            self.out.store(value, address, dtype.bytes)
        else:
            mask, value = self._mask(masks, value.type.lanes), self.out.as_vector(value)
            name = _masked_intrinsic(code if address.type.lanes > 1 else Code.STORE, value, address)
            self.out.call_void(name, value, address, uniform(I32, dtype.bytes), mask)

    def _mask(self, masks: list[LlvmValue], lanes: int) -> LlvmValue:
        """The optional mask of an access, with a lane for each element."""
        # Where LLVM takes a gather apart, it tests each lane unless the mask is a literal.
        mask = masks[0] if masks else uniform(LlvmType("i1", lanes), "true")
        return self.out.splat(mask, lanes) if mask.type.lanes < lanes else self.out.as_vector(mask)

    def _libm(self, name: str, operands: list[LlvmValue]) -> LlvmValue:
        out, type = self.out, operands[0].type

        def call(arguments: list[LlvmValue]) -> LlvmValue:
            doubles = (out.cast("fpext", argument, "double") for argument in arguments)
            if name == "lgamma":  # whose sign goes to a global, which threads would fight over
                result = out.call("lgamma_r", LlvmType("double"), *doubles, out.alloca(I32))
            else:
                result = out.call(name, LlvmType("double"), *doubles)
            return out.cast("fptrunc", result, type.element)

        if type.lanes == 1:
            return call(operands)
        slots = [out.alloca(type) for _ in operands]
        for operand, slot in zip(operands, slots, strict=True):
            out.store(operand, slot)
        with out.loop(*(uniform(I64, bound) for bound in (0, type.lanes, 1))) as lane:
            cells = [out.offset(slot, type.element, lane) for slot in slots]
            value = call([out.load(LlvmType(type.element), cell, align=4) for cell in cells])
            out.store(value, cells[0], align=4)
        return out.load(type, slots[0])


def _masked_intrinsic(code: Code, value: LlvmValue, address: LlvmValue) -> str:
    return f"llvm.masked.{code.name.lower()}.{value.type.mangled}.{address.type.mangled}"
