"""Translates a GPU's routine into LLVM IR for NVPTX. It makes no decisions.

A kernel's parameters are 8 bytes each: the buffers, the scalars, the number of tasks, the scratch,
the error record and the launch's site. `native/accelerator/driver.h` has the record.

A thread has only scalar arithmetic, so each lane is a value of its own. Vectors are formed just to
be loaded and stored.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from typing import cast

from plait.devices.cuda.objects import PTX, frame
from plait.devices.cuda.target import MAX_PARAMETERS
from plait.devices.llvm.emitter import Emitter, stored
from plait.devices.llvm.text import I1, I32, I64, POINTER, LlvmType, LlvmValue, constant, uniform
from plait.errors import CompileError
from plait.ir.types import DType
from plait.kernels.gpu.writer import GPU, WARP
from plait.kernels.loops.code import (
    Code,
    GridEntry,
    Immediate,
    Instruction,
    Operand,
    Routine,
    Statement,
    Type,
    Variable,
)

_MAX_BLOCKS = 2**31 - 1
"""The hardware's limit. Its scheduler shares blocks out better than a loop shares tasks."""

_RECORD, _SITE = LlvmValue(POINTER, "%record"), LlvmValue(I64, "%site")
_SHARED = LlvmValue(POINTER, "addrspacecast (ptr addrspace(3) @shared to ptr)")


def emit(routine: Routine) -> str:
    entry = routine.entry
    assert isinstance(entry, GridEntry) and not routine.callees and not routine.functions
    emitter = _Emitter()
    out = emitter.out
    buffers = [LlvmValue(POINTER, f"%buffer{n}") for n in range(entry.buffers)]
    scalars = [LlvmValue(I64, f"%scalar{n}") for n in range(entry.scalars)]
    tasks, scratch = LlvmValue(I64, "%tasks"), LlvmValue(POINTER, "%scratch")
    block, blocks, thread = (
        out.cast("zext", out.call(f"llvm.nvvm.read.ptx.sreg.{name}.x", I32), "i64")
        for name in ("ctaid", "nctaid", "tid")
    )
    arguments = (*buffers, *scalars, block, tasks, scratch, blocks, thread, _SHARED)
    emitter.values.update(zip(routine.parameters, arguments, strict=True))
    emitter.block(routine.body)
    out.do("ret void")

    # These promises let loads pass stores, and go through the cache for constant data.
    parameters = [f"ptr noalias readonly {buffer.text}" for buffer in buffers[: entry.read_only]]
    parameters += map(str, (*buffers[entry.read_only :], *scalars, tasks, scratch, _RECORD, _SITE))
    if len(parameters) > MAX_PARAMETERS:
        raise CompileError(
            f"its kernel has {len(parameters):,} parameters, and CUDA allows {MAX_PARAMETERS:,}"
        )
    name, memory = f'@"{routine.name}"', f"[{entry.shared} x i8]"
    lines = (
        f"@shared = internal addrspace(3) global {memory} undef, align {GPU.vector_bytes}"
        if entry.shared
        else "",
        f"define ptx_kernel void {name}({', '.join(parameters)}) nounwind {{",
        out.body(),
        "}",
        *out.declarations.values(),
        "!nvvm.annotations = !{!0}",
        f'!0 = !{{ptr {name}, !"reqntidx", i32 {entry.threads}}}',
    )
    launch = {"threads": entry.threads, "most_blocks": _MAX_BLOCKS}
    return frame({"kind": PTX, "name": routine.name, **launch}, "\n".join((*lines, "")))


class _Emitter(Emitter):
    def __init__(self) -> None:
        super().__init__(converts_float16=True)
        self._lanes: dict[Operand, list[LlvmValue]] = {}
        self._variables: dict[Variable, list[Variable]] = {}

    def statement(self, statement: Statement) -> None:
        if not isinstance(statement, Instruction):
            super().statement(statement)
            return
        operands = [self._split(operand) for operand in statement.operands]
        if (result := statement.result) is None:
            self._perform(statement, operands)
        elif len(lanes := self._evaluate(statement, operands, result.type)) == 1:
            self.values[result] = lanes[0]
        else:
            self._lanes[result] = lanes

    def _split(self, operand: Operand) -> list[LlvmValue]:
        if operand.type.lanes == 1:
            return [self.value(operand)]
        if isinstance(operand, Immediate):
            lanes = [constant(Immediate(Type(operand.type.dtype), (x,))) for x in operand.bits]
            return _spread(lanes, operand.type.lanes)
        return self._lanes[operand]

    def _parts(self, instruction: Instruction) -> list[Instruction]:
        """A `GET` or a `SET` for each lane of its variable."""
        whole = cast(Variable, instruction.detail)
        if whole not in self._variables:
            self._variables[whole] = [
                Variable(Type(whole.type.dtype)) for _ in range(whole.type.lanes)
            ]
        return [replace(instruction, detail=part) for part in self._variables[whole]]

    def _evaluate(
        self, instruction: Instruction, operands: list[list[LlvmValue]], result: Type
    ) -> list[LlvmValue]:
        out, scalar, detail = self.out, replace(result, lanes=1), instruction.detail
        match instruction.code:
            case Code.GET:
                return [self.compute(part, [], scalar) for part in self._parts(instruction)]
            case Code.SPLAT:
                return operands[0] * result.lanes
            case Code.EXTRACT:
                return [operands[0][cast(int, detail)]]
            case Code.ANY:
                return [reduce(partial(out.binary, "or"), operands[0])]
            case Code.LOAD:
                (pointer,), *masks = operands
                return self._load(pointer, result, *(mask for (mask,) in masks))
            case Code.GATHER:
                (base,), *rest = operands
                element = stored(scalar).element
                return [
                    self._load(out.offset(base, element, offset), scalar, *mask)[0]
                    for offset, *mask in _by_lane(rest, result.lanes)
                ]
            case Code.EXCHANGE:
                lanes, (thread,) = operands
                return [self._exchange(x, result.dtype, thread) for x in lanes]
        return [
            self.compute(instruction, list(x), scalar) for x in _by_lane(operands, result.lanes)
        ]

    def _perform(self, instruction: Instruction, operands: list[list[LlvmValue]]) -> None:
        out = self.out
        match instruction.code:
            case Code.SET:
                for part, value in zip(self._parts(instruction), operands[0], strict=True):
                    self.effect(part, [value])
            case Code.STORE:
                (pointer,), lanes, *masks = operands
                dtype = instruction.operands[0].type.dtype
                self._store(pointer, lanes, dtype, *(mask for (mask,) in masks))
            case Code.SCATTER:
                (base,), *rest = operands
                dtype = instruction.operands[0].type.dtype
                for offset, value, *mask in _by_lane(rest, len(rest[0])):
                    pointer = out.offset(base, stored(Type(dtype)).element, offset)
                    self._store(pointer, [value], dtype, *mask)
            case Code.BARRIER:
                out.call_void("llvm.nvvm.barrier0")
            case Code.FAIL:
                self._fail(cast(int, instruction.detail), [number for (number,) in operands])
            case Code.RETURN:
                out.leave("ret void")
            case _:
                self.effect(instruction, [value for (value,) in operands])

    @contextmanager
    def _when(self, condition: LlvmValue | None) -> Iterator[None]:
        """The assembler turns so short a branch into a predicate."""
        if condition is None:
            yield
            return
        name = self.out.fresh("masked")
        self.out.do(f"br {condition}, label %{name}, label %{name}.end")
        self.out.label(name)
        yield
        self.out.do(f"br label %{name}.end")
        self.out.label(f"{name}.end")

    def _load(
        self, pointer: LlvmValue, result: Type, mask: LlvmValue | None = None
    ) -> list[LlvmValue]:
        out, type, align = self.out, stored(result), result.dtype.bytes * result.lanes
        if mask is None:
            value = out.load(type, pointer, align)
        else:
            slot = out.alloca(type)
            out.store(LlvmValue(type, "zeroinitializer"), slot)
            with self._when(mask):
                out.store(out.load(type, pointer, align), slot)
            value = out.load(type, slot)
        lanes = [value] if type.lanes == 1 else [out.extract(value, n) for n in range(type.lanes)]
        return (
            [out.compare("icmp ne", x, 0) for x in lanes] if result.dtype is DType.BOOL else lanes
        )

    def _store(
        self,
        pointer: LlvmValue,
        lanes: list[LlvmValue],
        dtype: DType,
        mask: LlvmValue | None = None,
    ) -> None:
        out, type = self.out, stored(Type(dtype, len(lanes)))
        lanes = [out.cast("zext", x, type.element) for x in lanes]  # bools
        value = lanes[0]
        if type.lanes > 1:
            value = LlvmValue(type, "poison")
            for number, lane in enumerate(lanes):
                value = out.value(type, f"insertelement {value}, {lane}, i32 {number}")
        with self._when(mask):
            out.store(value, pointer, dtype.bytes * type.lanes)

    def _exchange(self, x: LlvmValue, dtype: DType, thread: LlvmValue) -> LlvmValue:
        """A warp shuffle. The instruction moves 32 bits, so a 64-bit value takes two."""
        out = self.out
        source = out.binary("and", out.cast("trunc", thread, "i32"), WARP - 1)

        def move(word: LlvmValue) -> LlvmValue:
            everyone, last = uniform(I32, -1), uniform(I32, WARP - 1)
            return out.call("llvm.nvvm.shfl.sync.idx.i32", I32, everyone, word, source, last)

        if dtype.bytes < 4:
            return out.cast("trunc", move(out.cast("zext", x, "i32")), x.type.element)
        if dtype.bytes == 4:
            return out.cast("bitcast", move(out.cast("bitcast", x, "i32")), x.type.element)
        bits = out.cast("bitcast", x, "i64")
        low, high = (
            out.cast("zext", move(out.cast("trunc", half, "i32")), "i64")
            for half in (bits, out.binary("lshr", bits, 32))
        )
        whole = out.binary("or", low, out.binary("shl", high, 32))
        return out.cast("bitcast", whole, x.type.element)

    def _fail(self, status: int, numbers: Sequence[LlvmValue]) -> None:
        """The record is in the host's memory, where a read costs far less than a swap."""
        out = self.out
        earlier = out.value(I32, f"load volatile i32, {_RECORD}, align 4")
        with self._when(out.compare("icmp eq", earlier, 0)):
            swap = f"cmpxchg {_RECORD}, i32 0, i32 {status} monotonic monotonic"
            pair = out.value(LlvmType("{i32, i1}"), swap)
            with self._when(out.value(I1, f"extractvalue {pair}, 1")):
                site = out.offset(_RECORD, "i32", uniform(I64, 1))
                out.store(out.cast("trunc", _SITE, "i32"), site, align=4)
                for cell, number in enumerate(numbers, start=1):
                    out.store(number, out.offset(_RECORD, "i64", uniform(I64, cell)))


def _spread(lanes: list[LlvmValue], count: int) -> list[LlvmValue]:
    return lanes * count if len(lanes) == 1 else lanes


def _by_lane(operands: Sequence[list[LlvmValue]], count: int) -> Iterator[tuple[LlvmValue, ...]]:
    """A scalar stands for every lane."""
    return zip(*(_spread(lanes, count) for lanes in operands), strict=True)
