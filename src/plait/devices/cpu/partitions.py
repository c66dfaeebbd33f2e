"""Emits the partition of a vector by a mask: AVX2's permutation, with indices from a table."""

from functools import cache

from plait.devices.llvm.text import POINTER, FunctionWriter, LlvmType, LlvmValue

_WORDS = LlvmType("i32", 8)


def count(out: FunctionWriter, mask: LlvmValue) -> LlvmValue:
    number = _as_number(out, mask)
    return out.call("llvm.ctpop.i64", number.type, number)


def partition(out: FunctionWriter, vector: LlvmValue, mask: LlvmValue) -> LlvmValue:
    """The vector has 32 bytes, in 4 or 8 lanes."""
    name = f"@partitions{mask.type.lanes}"
    out.declarations[name] = f"{name} = {_table(mask.type.lanes)}"
    row = out.offset(LlvmValue(POINTER, name), "i64", _as_number(out, mask))
    indices = out.cast("zext", out.load(LlvmType("i8", _WORDS.lanes), row), _WORDS.element)
    words = out.value(_WORDS, f"bitcast {vector} to {_WORDS}")
    words = out.call("llvm.x86.avx2.permd", _WORDS, words, indices)
    return out.value(vector.type, f"bitcast {words} to {vector.type}")


def _as_number(out: FunctionWriter, mask: LlvmValue) -> LlvmValue:
    bits = LlvmType(f"i{mask.type.lanes}")
    return out.cast("zext", out.value(bits, f"bitcast {mask} to {bits}"), "i64")


@cache
def _table(lanes: int) -> str:
    """For each mask, the numbers of the words in their new order."""
    each = _WORDS.lanes // lanes
    rows = [
        bytes(sorted(range(_WORDS.lanes), key=lambda word: ~mask >> word // each & 1))
        for mask in range(1 << lanes)
    ]
    text = "".join(f"\\{byte:02X}" for row in rows for byte in row)
    return f'private constant [{len(rows) * _WORDS.lanes} x i8] c"{text}", align 8'
