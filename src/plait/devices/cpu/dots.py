"""Emits dot products of narrow numbers: four bytes, two int16 or two bfloat16 to a lane."""

from plait.devices.cpu.host import Host
from plait.devices.llvm.text import FunctionWriter, LlvmType, LlvmValue, uniform

# Each has the intrinsics that multiply and add pairs of bytes, and pairs of int16.
_PAIRWISE = {
    "avx2": ("llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd"),
    "avx512bw": ("llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512"),
}


def dot(
    out: FunctionWriter, host: Host, bits: int, a: LlvmValue, b: LlvmValue, sums: LlvmValue
) -> LlvmValue:
    """The operands are one register each."""
    type, width = sums.type, 8 * host.vector_bytes
    if type.element == "float":
        pairs = LlvmType("bfloat", width // 16)
        a, b = (out.value(pairs, f"bitcast {x} to {pairs}") for x in (a, b))
        return out.call(f"llvm.x86.avx512bf16.dpbf16ps.{width}", type, sums, a, b)
    if host.has_dot and not host.is_arm:
        name = "vpdpbusd" if bits == 8 else "vpdpwssd"
        return out.call(f"llvm.x86.avx512.{name}.{width}", type, sums, a, b)
    parts, halves = LlvmType(f"i{bits}", width // bits), LlvmType("i16", width // 16)
    a, b = (out.value(parts, f"bitcast {x} to {parts}") for x in (a, b))
    if host.integer_extension:
        of_bytes, of_halves = _PAIRWISE[host.integer_extension]
        if bits == 8:
            a, b = out.call(of_bytes, halves, a, b), uniform(halves, 1)
        return out.binary("add", sums, out.call(of_halves, type, a, b))
    if bits == 8:
        return out.call(f"llvm.aarch64.neon.sdot.{type.mangled}.{parts.mangled}", type, sums, a, b)
    products = out.binary("mul", *(out.cast("sext", x, "i32") for x in (a, b)))
    even, odd = (out.shuffle(products, products, range(n, parts.lanes, 2)) for n in (0, 1))
    return out.binary("add", sums, out.binary("add", even, odd))
