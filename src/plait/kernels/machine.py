"""What schedules need to know about a processor."""

from plait.ir.types import DType
from plait.records import dataclass


@dataclass(frozen=True)
class Machine:
    """A target description: vector width, registers, caches and optional instructions."""

    vector_bytes: int
    vector_registers: int
    has_fma: bool  # without it, `Code.FMA` is a slow library call
    level1_bytes: int  # of the data cache of one core
    level2_bytes: int
    has_scale: bool = False  # without it, `Code.SCALE` cannot be used
    has_lookup: bool = False  # without it, `Code.LOOKUP` cannot be used
    dot_bytes: DType | None = None  # what `Code.DOT` multiplies by int8; int16 it always takes
    has_dot: bool = False  # without it, `Code.DOT` is several instructions, and see `dot_limit`
    has_libm: bool = True  # without it, `Code.LIBM` cannot be used
    partition_bytes: int = 0  # of the only vectors that `Code.PARTITION` takes, if it takes any

    @property
    def dot_limit(self) -> int:
        """The largest magnitude of an int8 in `Code.DOT`. Beyond it, pairs could saturate."""
        return 128 if self.has_dot else 64

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.bytes
