"""Weight formats: all that the driver of matmul and convolution knows about a right operand.

| Format | Panels hold | Few rows | Many rows |
|---|---|---|---|
| `DensePanels` | The dtype of the sums, or narrow integers | The tile routine | The same |
| `HalfPanels` | float16 or bfloat16 | Widened in registers | Widened by K block |
| `BlockPanels` | int8 or int4, for floats | Dequantised in registers | Dequantised by K block |
| `DotPanels` | int8 or int4, for int8 | Dot products | The same |
"""

from abc import ABC, abstractmethod
from dataclasses import replace

from plait.ir.types import DType
from plait.kernels.loops.code import Routine
from plait.kernels.machine import Machine
from plait.kernels.schedules.block_dots import dot_routine, dot_tile
from plait.kernels.schedules.dequantising import (
    DIRECT_ROWS,
    dequantising_routine,
    direct_routine,
    widening_routine,
)
from plait.kernels.schedules.microkernel import Tile, tile_routine
from plait.ops.weights import Left, QuantizedMatMul
from plait.records import dataclass

_HALF_DIRECT_TILES = 3


@dataclass(frozen=True)
class WeightFormat(ABC):
    """How a packed right operand is stored, and the routines that read it.

    A panel is a sequence of units, each of which serves a run of steps of the sum.
    """

    machine: Machine
    tile: Tile

    @property
    def unit_steps(self) -> int:
        return 1

    @property
    @abstractmethod
    def unit_words(self) -> int:
        """A unit's length, in elements of the tile's dtype."""

    @property
    def direct_rows(self) -> int | None:
        """The most rows for `microkernel`, if limited. With more, K blocks are expanded."""
        return None

    def slab_steps(self, slab_bytes: int) -> int:
        return slab_bytes // (self.tile.width * self.tile.dtype.bytes)

    @abstractmethod
    def microkernel(self) -> Routine:
        """Reads panels as they are stored, and is called as a `tile_routine` is."""

    def expansion(self) -> Routine:
        """`(source, steps, target)` writes a K block as dense float32."""
        raise AssertionError(f"{self} is never expanded")


@dataclass(frozen=True)
class DensePanels(WeightFormat):
    """Panels that the microkernel multiplies as they are stored."""

    may_reorder: bool

    @property
    def unit_words(self) -> int:
        return self.tile.width

    def microkernel(self) -> Routine:
        return tile_routine(self.machine, self.tile, self.may_reorder)


@dataclass(frozen=True)
class HalfPanels(WeightFormat):
    """Panels of 16-bit floats. Results equal those of `DensePanels`, to the bit."""

    dtype: DType

    @property
    def unit_words(self) -> int:
        return self.tile.width // 2

    @property
    def direct_rows(self) -> int:
        return _HALF_DIRECT_TILES * self.tile.rows

    def microkernel(self) -> Routine:
        return tile_routine(self.machine, self.tile, True, self.dtype)

    def expansion(self) -> Routine:
        return widening_routine(self.machine, self.dtype, self.tile.width)


@dataclass(frozen=True)
class _Quantised(WeightFormat):
    op: QuantizedMatMul

    @property
    def unit_steps(self) -> int:
        return self.op.block_steps

    @property
    def unit_words(self) -> int:
        return self.op.block_words


class BlockPanels(_Quantised):
    """Block-quantised panels, dequantised for a float left operand."""

    @property
    def direct_rows(self) -> int:
        return DIRECT_ROWS

    def slab_steps(self, slab_bytes: int) -> int:
        """Even a few rows expand their K blocks, so those stay in the first-level cache."""
        return super().slab_steps(self.machine.level1_bytes // 2)

    def microkernel(self) -> Routine:
        return direct_routine(self.machine, self.tile, self.op)

    def expansion(self) -> Routine:
        return dequantising_routine(self.machine, self.op)


class DotPanels(_Quantised):
    """Block-quantised panels, for integer dot products with an int8 left operand."""

    def microkernel(self) -> Routine:
        return dot_routine(self.machine, self.tile, self.op)


def quantised_format(machine: Machine, floats: Tile, op: QuantizedMatMul) -> WeightFormat:
    op = replace(op, columns=0)  # so that layers share their routines
    if op.left is Left.FLOATS:
        return BlockPanels(machine, floats, op)
    return DotPanels(machine, dot_tile(machine, floats, op), op)
