"""Writes LLVM IR as text, which is many times faster than building `llvmlite.ir` objects.

float16 is held as i16, so that moving it never needs arithmetic that a processor may lack.
"""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from plait.ir.types import DType
from plait.kernels.loops.code import Immediate, Type

_ELEMENTS = {dtype: f"i{8 * dtype.bytes}" for dtype in DType} | {
    DType.BOOL: "i1",
    DType.FLOAT32: "float",
    DType.FLOAT64: "double",
}
_MANGLED = {"float": "f32", "double": "f64", "ptr": "p0"}


class LlvmType(NamedTuple):
    element: str
    lanes: int = 1

    @staticmethod
    def of(type: Type) -> "LlvmType":
        return LlvmType("ptr" if type.pointer else _ELEMENTS[type.dtype], type.lanes)

    @property
    def mangled(self) -> str:
        """As it appears in the name of an intrinsic."""
        element = _MANGLED.get(self.element, self.element)
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def __str__(self) -> str:
        return self.element if self.lanes == 1 else f"<{self.lanes} x {self.element}>"


class LlvmValue(NamedTuple):
    type: LlvmType
    text: str

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


POINTER = LlvmType("ptr")
I1, I32, I64 = LlvmType("i1"), LlvmType("i32"), LlvmType("i64")


def uniform(type: LlvmType, literal: object) -> LlvmValue:
    """A constant with `literal` in every lane."""
    return LlvmValue(type, f"{literal}" if type.lanes == 1 else f"splat ({type.element} {literal})")


def constant(immediate: Immediate) -> LlvmValue:
    type = LlvmType.of(immediate.type)
    lanes = [str(bits) for bits in immediate.bits]
    if type.element in ("float", "double"):
        integer = f"i{8 * immediate.type.dtype.bytes}"
        lanes = [f"bitcast ({integer} {bits} to {type.element})" for bits in lanes]
    if len(lanes) == 1:
        return uniform(type, lanes[0])
    return LlvmValue(type, f"<{', '.join(f'{type.element} {lane}' for lane in lanes)}>")


class FunctionWriter:
    """Collects the body of one function, and the declarations that it needs."""

    def __init__(self) -> None:
        self.declarations: dict[str, str] = {}
        self._allocas: list[str] = []
        self._lines: list[str] = []
        self._serials = itertools.count()

    def body(self) -> str:
        return "\n".join(("entry:", *self._allocas, *self._lines))

    def fresh(self, stem: str = "v") -> str:
        return f"{stem}{next(self._serials)}"

    def do(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def value(self, type: LlvmType, instruction: str) -> LlvmValue:
        name = f"%v{next(self._serials)}"
        self._lines.append(f"  {name} = {instruction}")
        return LlvmValue(type, name)

    # Arithmetic. A second operand that is a number stands for a constant of the first's type.

    def binary(self, opcode: str, a: LlvmValue, b: LlvmValue | float) -> LlvmValue:
        return self.value(a.type, f"{opcode} {a}, {_beside(a, b).text}")

    def compare(self, predicate: str, a: LlvmValue, b: LlvmValue | float) -> LlvmValue:
        return self.value(LlvmType("i1", a.type.lanes), f"{predicate} {a}, {_beside(a, b).text}")

    def select(self, condition: LlvmValue, a: LlvmValue, b: LlvmValue | float) -> LlvmValue:
        return self.value(a.type, f"select {condition}, {a}, {_beside(a, b)}")

    def cast(self, opcode: str, x: LlvmValue, element: str) -> LlvmValue:
        type = LlvmType(element, x.type.lanes)
        return x if type == x.type else self.value(type, f"{opcode} {x} to {type}")

    def call(self, name: str, result: LlvmType, *arguments: LlvmValue) -> LlvmValue:
        return self.value(result, self._call(name, str(result), arguments))

    def call_void(self, name: str, *arguments: LlvmValue) -> None:
        self.do(self._call(name, "void", arguments))

    def _call(self, name: str, result: str, arguments: tuple[LlvmValue, ...]) -> str:
        if name not in self.declarations:
            types = ", ".join(str(argument.type) for argument in arguments)
            self.declarations[name] = f'declare {result} @"{name}"({types}) nounwind'
        return f'call {result} @"{name}"({", ".join(map(str, arguments))})'

    # Lanes

    def shuffle(self, a: LlvmValue, b: LlvmValue, lanes: Iterable[int]) -> LlvmValue:
        picks = [f"i32 {lane}" for lane in lanes]
        mask = f"<{len(picks)} x i32> <{', '.join(picks)}>"
        return self.value(LlvmType(a.type.element, len(picks)), f"shufflevector {a}, {b}, {mask}")

    def splat(self, x: LlvmValue, lanes: int) -> LlvmValue:
        type = LlvmType(x.type.element, lanes)
        first = self.value(type, f"insertelement {type} poison, {x}, i32 0")
        mask = f"<{lanes} x i32> zeroinitializer"
        return self.value(type, f"shufflevector {first}, {type} poison, {mask}")

    def as_vector(self, x: LlvmValue) -> LlvmValue:
        """Intrinsics and shuffles take no scalar, so one gets a second lane of zero."""
        if x.type.lanes > 1:
            return x
        pair = LlvmType(x.type.element, 2)
        return self.value(pair, f"insertelement {pair} zeroinitializer, {x}, i32 0")

    def extract(self, x: LlvmValue, lane: int) -> LlvmValue:
        return self.value(LlvmType(x.type.element), f"extractelement {x}, i32 {lane}")

    def join(self, pieces: list[LlvmValue], lanes: int) -> LlvmValue:
        """The first `lanes` lanes of vectors of one type, laid end to end."""
        while len(pieces) > 1:
            pairs = itertools.zip_longest(pieces[::2], pieces[1::2], fillvalue=pieces[-1])
            pieces = [self.shuffle(a, b, range(2 * a.type.lanes)) for a, b in pairs]
        (whole,) = pieces
        return self.extract(whole, 0) if lanes == 1 else self.shuffle(whole, whole, range(lanes))

    # Memory

    def alloca(self, type: LlvmType | str, align: int = 8) -> LlvmValue:
        slot = LlvmValue(POINTER, f"%{self.fresh('slot')}")
        self._allocas.append(f"  {slot.text} = alloca {type}, align {align}")
        return slot

    def offset(self, pointer: LlvmValue, element: str, count: LlvmValue) -> LlvmValue:
        """Not `inbounds`: prefetches and masked accesses point outside their buffers."""
        type = LlvmType("ptr", count.type.lanes)
        return self.value(type, f"getelementptr {element}, {pointer}, {count}")

    def load(self, type: LlvmType, pointer: LlvmValue, align: int = 8) -> LlvmValue:
        return self.value(type, f"load {type}, {pointer}, align {align}")

    def store(self, value: LlvmValue, pointer: LlvmValue, align: int = 8) -> None:
        self.do(f"store {value}, {pointer}, align {align}")

    # Control

    def label(self, name: str) -> None:
        self._lines.append(f"{name}:")

    def leave(self, terminator: str) -> None:
        """Ends a block early. What follows goes into one that nothing reaches."""
        self.do(terminator)
        self.label(self.fresh("unreachable"))

    @contextmanager
    def loop(self, start: LlvmValue, stop: LlvmValue, step: LlvmValue) -> Iterator[LlvmValue]:
        """Tests once before the loop, and then at its foot."""
        name = self.fresh("loop")
        enters = self.compare("icmp slt", start, stop)
        self.do(f"br {enters}, label %{name}.enter, label %{name}.end")
        self.label(f"{name}.enter")
        self.do(f"br label %{name}")
        self.label(name)
        arrivals = f"[{start.text}, %{name}.enter], [%{name}.next, %{name}.foot]"
        counter = self.value(I64, f"phi i64 {arrivals}")
        yield counter
        self.do(f"br label %{name}.foot")
        self.label(f"{name}.foot")
        self.do(f"%{name}.next = add nsw {counter}, {step.text}")
        repeats = self.compare("icmp slt", LlvmValue(I64, f"%{name}.next"), stop)
        self.do(f"br {repeats}, label %{name}, label %{name}.end")
        self.label(f"{name}.end")


def _beside(a: LlvmValue, b: LlvmValue | float) -> LlvmValue:
    return b if isinstance(b, LlvmValue) else uniform(a.type, b)
