"""The processor that code is made for. A warm start imports this, so it stays light."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING

from plait.devices.llvm.binding import llvm
from plait.records import dataclass

if TYPE_CHECKING:
    from plait.kernels.machine import Machine

_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")
# For sandboxes that hide the caches. The sizes steer tiling, and so only speed.
_TYPICAL_CACHE_BYTES = {1: 32 << 10, 2: 512 << 10}


@dataclass(frozen=True)
class Host:
    """An x86-64 or AArch64 processor.

    `features`, in LLVM's spelling, alone decide which instructions are used. `cpu` only tunes them.
    """

    triple: str
    cpu: str
    features: frozenset[str]
    level1_bytes: int
    level2_bytes: int

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith("aarch64")

    @property
    def has_avx512(self) -> bool:
        return "avx512f" in self.features

    @property
    def has_dot(self) -> bool:
        extension = "dotprod" if self.is_arm else "avx512vnni" if self.has_avx512 else "avxvnni"
        return extension in self.features

    @property
    def has_bfloat16_dot(self) -> bool:
        return "avx512bf16" in self.features and self.has_avx512

    @property
    def integer_extension(self) -> str | None:
        """The x86 extension, of AVX2 or later, that multiplies bytes in whole registers."""
        extension = "avx512bw" if self.has_avx512 else "avx2"
        return extension if extension in self.features else None

    @property
    def converts_float16(self) -> bool:
        return self.is_arm or "f16c" in self.features

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has_avx512 else 32 if "avx" in self.features else 16

    @property
    def machine(self) -> "Machine":
        from plait.ir.types import DType
        from plait.kernels.machine import Machine

        multiplies_bytes = self.has_dot or self.integer_extension is not None
        return Machine(
            vector_bytes=self.vector_bytes,
            vector_registers=32 if self.is_arm or self.has_avx512 else 16,
            has_fma=self.is_arm or "fma" in self.features,
            level1_bytes=self.level1_bytes,
            level2_bytes=self.level2_bytes,
            has_scale=self.has_avx512,
            has_lookup=self.has_avx512,
            dot_bytes=(DType.INT8 if self.is_arm else DType.UINT8) if multiplies_bytes else None,
            has_dot=self.has_dot,
            partition_bytes=32 if "avx2" in self.features else 0,
        )

    @property
    def feature_flags(self) -> str:
        return ",".join(f"+{feature}" for feature in sorted(self.features))

    @property
    def key(self) -> str:
        """Equal for hosts that get the same kernels."""
        caches = f"{self.level1_bytes} {self.level2_bytes}"
        return f"{self.triple} {self.cpu} {self.feature_flags} {caches}"


@functools.cache
def detect_host() -> Host:
    caches = _TYPICAL_CACHE_BYTES | _data_caches()
    features = frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)
    return Host(llvm.get_process_triple(), llvm.get_host_cpu_name(), features, caches[1], caches[2])


def _data_caches() -> dict[int, int]:
    """The bytes at each level that Linux reports, which it spells like `32K`."""
    return {
        int(size.with_name("level").read_text()): int(size.read_text().rstrip("K\n")) << 10
        for size in _CACHES.glob("index*/size")
        if size.with_name("type").read_text().strip() != "Instruction"
    }
