"""Lowers an area to a call of cuBLAS or cuDNN.

The call is a routine with no statements, whose source is already its object. All sizes are scalars
of the launch, in the order that native/cuda/cublas.h and cudnn.h give.
"""

from collections.abc import Mapping, Sequence

import xxhash

from plait.devices.cuda.objects import CONVOLUTION, PRODUCT, frame
from plait.fusion.fused import FusedArea
from plait.fusion.work import work_of
from plait.ir.graph import Value
from plait.ir.sizes import Size, ceil_divide, minimum, product
from plait.kernels.kernel import Kernel
from plait.kernels.loops.code import Routine
from plait.ops.libraries import LibraryConv, LibraryMatMul
from plait.ops.views import Reshape
from plait.records import dataclass

# Each library picks the best algorithm that fits the workspace it is given.
_MAX_FOR_A_PRODUCT = 32 << 20  # what NVIDIA recommends for its largest GPUs
_MAX_FOR_A_CONVOLUTION = 1 << 30
_TABLE_BYTES = 16 << 10
_CHANNELS_OF_TENSOR_CORES = 8
_FLOPS_PER_CYCLE = 32


@dataclass(frozen=True, eq=False)
class LibraryCall(Routine):
    """A routine that stands for a call to cuBLAS or cuDNN."""

    source: str = ""


def lower_call(area: FusedArea, tf32: bool) -> Kernel | None:
    """The kernel of an area that is a library call, and None for any other."""
    match op := area.dominant.op:
        case LibraryMatMul():
            return _product(area, op, tf32)
        case LibraryConv():
            return _convolution(area, op, tf32)
    return None


def _product(area: FusedArea, op: LibraryMatMul, tf32: bool) -> Kernel:
    left, right, *bias = _buffers(area)
    dtype = area.dominant.output.dtype
    form = {
        "dtype": str(dtype),
        "tf32": tf32,
        "left": (left, op.left.is_transposed),
        "right": (right, op.right.is_transposed),
        "bias": bias[0] if bias else None,
    }
    places = (size for x in (op.left, op.right) for size in (x.offset, x.stride, x.line_stride))
    # Room for the partial results of a sum that is split, which pays only where it is long.
    operands = op.batch * (op.rows + op.columns) * op.depth * dtype.bytes
    scalars = op.batch, op.rows, op.columns, op.depth, *places
    return _call(area, PRODUCT, form, scalars, minimum(operands // 2, _MAX_FOR_A_PRODUCT))


def _convolution(area: FusedArea, op: LibraryConv, tf32: bool) -> Kernel:
    conv, node = op.conv, area.dominant
    x, weight = _buffers(area)
    form = {
        "dtype": str(node.output.dtype),
        "tf32": tf32,
        "channels_last": conv.channels_last,
        "input": x,
        "weight": weight,
    }
    added = int(len(conv.strides) == 1)  # cuDNN takes a line as an image of height 1
    scalars: list[Size] = []
    # Room for all three in another layout, which some engines need. Those for tensor cores pad the
    # channels, of the filters too.
    unit = _CHANNELS_OF_TENSOR_CORES if conv.channels_last else 1
    room: Size = _TABLE_BYTES
    for value in (*node.inputs, node.output):
        first, *space = value.shape
        channels = space.pop(-1 if conv.channels_last else 0)
        scalars += first, channels, *[1] * added, *space
        outer = ceil_divide(first, unit) * unit if value is node.inputs[1] else first
        room += outer * ceil_divide(channels, unit) * unit * product(space) * value.dtype.bytes
    scalars += *[0] * added, *(before for before, _ in conv.padding)
    scalars += *[1] * added, *conv.strides, *[1] * added, *conv.dilations
    return _call(area, CONVOLUTION, form, scalars, minimum(room, _MAX_FOR_A_CONVOLUTION))


def _buffers(area: FusedArea) -> list[int]:
    """The position of each operand among the area's inputs. Only reshapes lie between them."""

    def position(value: Value) -> int:
        while value not in area.inputs:
            assert value.node and isinstance(value.op, Reshape), "an operand is not in memory"
            (value,) = value.node.inputs
        return area.inputs.index(value)

    return [position(value) for value in area.dominant.inputs]


def _call(
    area: FusedArea, kind: str, form: Mapping[str, object], scalars: Sequence[Size], scratch: Size
) -> Kernel:
    name = f"{kind}_{xxhash.xxh3_128_hexdigest(frame(form).encode())}"
    routine = LibraryCall(
        name, (), (), (), source=frame({"kind": kind, "name": name, "form": form})
    )
    tasks = minimum(area.dominant.output.type.elements, 1)
    return Kernel(routine, tuple(scalars), tasks, work_of(area).flops // _FLOPS_PER_CYCLE, scratch)
