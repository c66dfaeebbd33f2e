"""The GPU's schedules against the interpreter, in each order of their threads."""

import numpy as np
import pytest

from plait.ir.types import DType
from plait.ops import elementwise as ops
from plait.ops.assembling import Concat, Gather, GatherElements, Pad
from plait.ops.contractions import Conv, MatMul
from plait.ops.reductions import Reduce
from plait.ops.updates import DynamicSlice, DynamicUpdateSlice, Scatter
from plait.ops.views import Slice, Transpose, Window
from support.gpu_kernels import program_of
from support.graphs import small_integers
from support.kernels import K, M, N, rounding_inputs

F32, I64 = DType.FLOAT32, DType.INT64


def each(name, *values):
    return pytest.mark.parametrize(name, values, ids=repr)


def calls(*pairs):
    return [{"n": n, "m": m} for n, m in pairs]


# Maps


@each("dtype", DType.BOOL, DType.INT8, DType.FLOAT16, F32, DType.FLOAT64)
def test_a_flat_map_has_any_length(dtype):
    def build(b):
        return b.apply(ops.LESS, b.input(N, dtype=dtype), b.input(N, dtype=dtype))

    program_of(build).check(*({"n": n} for n in (0, 1, 7, 8, 1023, 1024, 5001)))


@each("shape", (), (3, 1), (5, 3), (7, 6), (9, 49), (3, 384), (2, 1301), (N, M), (N, 8), (3, M))
def test_a_map_broadcasts_along_rows_and_columns(shape):
    def build(b):
        y = b.apply(ops.ADD, b.input(*shape), b.input(*shape[-1:]))
        return b.apply(ops.MULTIPLY, y, b.input(*shape[:1], *(1 for _ in shape[1:])))

    program_of(build).check(*calls((0, 3), (3, 0), (1, 1), (300, 3), (5, 130), (2, 2500)))


@each("skipped", 0, 1, 2, 4)
def test_slices_pads_and_concatenations_need_no_alignment(skipped):
    def build(b):
        x = b.input(N, 16)
        part = b.emit(Slice((0, skipped), (N, 16 - skipped), (1, 1)), x)
        padded = b.emit(Pad(((1, 0), (skipped, 4))), part, b.constant(7))
        return [padded, b.emit(Concat(1), part, x, b.input(N, skipped))]

    program_of(build).check({"n": 0}, {"n": 37})


def test_a_dtype_with_no_arithmetic_is_moved():
    dtype = DType.FLOAT8_E4M3FN
    program = program_of(lambda b: b.emit(Transpose((1, 0, 2)), b.input(3, 5, 16, dtype=dtype)))
    x = np.arange(240, dtype=np.uint8).reshape(3, 5, 16)
    (y,) = program.run([x.view(dtype.numpy)])
    np.testing.assert_array_equal(y.view(np.uint8), x.swapaxes(0, 1))


@each("shape", (64, 96), (33, 70), (N, M))
def test_transposed_inputs_go_through_tiles(shape):
    def build(b):
        mask, x = (b.input(2, *shape, dtype=dtype) for dtype in (DType.BOOL, DType.FLOAT64))
        turned = (b.emit(Transpose((0, 2, 1)), value) for value in (mask, x))
        return b.emit(ops.Select(), *turned, b.input(2, *shape[::-1], dtype=x.dtype))

    assert program_of(build).check(*calls((0, 5), (1, 1), (40, 100))).stems == ["transpose"]


# Reductions


@each("length", 1, 2, 5, 12, 67, 384, 1000, 4096, 9001, 20_000)
def test_softmax_is_one_kernel_at_any_fixed_length(length):
    program = program_of(lambda b: b.softmax(b.input(N, length), 1))
    assert len(program.check({"n": 0}, {"n": 3}, tolerance=1e-6).kernels) == 1


@each("axis", 0, 1)
def test_one_softmax_serves_every_length(axis):
    lengths = (0, 1, 16, 17, 33, 130, 512, 513, 4096, 4097, 9000)
    pairs = [(n, 5)[:: 1 - 2 * axis] for n in lengths] + [(70, 70)]
    program = program_of(lambda b: b.softmax(b.input(N, M), axis))
    assert program.check(*calls(*pairs), tolerance=1e-6).stems == ["stitch"]


def test_a_norm_gives_its_statistics_too():
    def build(b):
        x = b.apply(ops.ADD, b.input(N, 384), b.input(N, 384))
        mean = b.apply(ops.DIVIDE, b.emit(Reduce(ops.ADD, (1,)), x), 384)
        centred = b.apply(ops.SUBTRACT, x, mean)
        squares = b.emit(Reduce(ops.ADD, (1,)), b.apply(ops.MULTIPLY, centred, centred))
        y = b.apply(ops.DIVIDE, centred, b.apply(ops.SQRT, squares))
        return [b.apply(ops.MULTIPLY, y, b.input(384)), mean]

    program = program_of(build).check({"n": 11}, tolerance=1e-5)
    (ptx,) = program.ptx()
    assert (ptx.count("ld.global"), ptx.count("ld.global.nc.v4")) == (9, 9)  # 3 vectors of each


@each("dtype", DType.BOOL, DType.INT8, DType.UINT16, I64, DType.BFLOAT16, DType.FLOAT64)
@each("axis", 0, 1)
def test_each_combiner_in_each_width_of_dtype(dtype, axis):
    combiners = [
        x for x in (ops.ADD, ops.MULTIPLY, ops.MAXIMUM, ops.MINIMUM) if dtype.kind in x.kinds
    ]

    def build(b):
        x = b.input(*(M, 24)[:: 1 - 2 * axis], dtype=dtype)
        return [b.emit(Reduce(combiner, (axis,)), x) for combiner in combiners]

    program = program_of(build)
    for m in (0, 3, 700):
        (x,) = small_integers(program.source, {"m": m})
        program.assert_right([np.sign(x) if dtype.is_float else x])


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((100_003,), (0,)),
        ((N,), (0,)),
        ((N, 3), (0, 1)),
        ((3, 65_536), (1,)),
        ((50_000, 6), (0,)),
        ((2048, 260), (0,)),
        ((N, 40), (0,)),
        ((N, 2, 700), (0, 2)),
    ],
    ids=repr,
)
def test_a_long_reduction_with_few_results_takes_two_steps(shape, axes):
    program = program_of(lambda b: b.emit(Reduce(ops.ADD, axes), b.input(*shape)))
    lengths = (0, 1, 700) if shape[1:] == (2, 700) else (0, 1, 20_001)
    assert program.check(*({"n": n} for n in lengths)).stems.count("reduce") == 2


def test_a_split_sum_of_halves_accumulates_in_float32():
    program = program_of(lambda b: b.emit(Reduce(ops.ADD, (0,)), b.input(N, dtype=DType.FLOAT16)))
    x = np.repeat(np.float16([100, -100, 1]), [20_000, 20_000, 5])
    assert program.run([x])[0] == 5


@each("axes", (0,), (1,), (2,), (0, 1), (0, 2), (1, 2))
def test_any_axes_of_symbolic_sizes_are_reduced(axes):
    program = program_of(lambda b: b.emit(Reduce(ops.ADD, axes), b.input(N, M, K)))
    shapes = [(0, 2, 3), (2, 0, 3), (2, 3, 0), (1, 1, 1), (40, 7, 33)]
    program.check(*(dict(zip("nmk", shape, strict=True)) for shape in shapes))


@each("axis", 0, 1)
def test_a_long_sum_keeps_its_precision(axis):
    program = program_of(lambda b: b.emit(Reduce(ops.ADD, (axis,)), b.input(N, M)))
    x = np.full((1_000_000, 1)[:: 1 - 2 * axis], 0.1, np.float32)
    np.testing.assert_allclose(program.run([x])[0], 1e6 * float(x.flat[0]), rtol=2e-6)


def test_the_order_of_threads_changes_no_rounding():
    program = program_of(lambda b: b.softmax(b.input(N, M), 1))
    program.assert_right(rounding_inputs(program.source, {"n": 7, "m": 3000}), 1e-6)


def test_special_values_survive_a_reduction():
    def build(b):
        x = b.input(4, 3000)
        return [b.emit(Reduce(combiner, (1,)), x) for combiner in (ops.MAXIMUM, ops.ADD)]

    x = np.full((4, 3000), -1, np.float32)
    x[0, 2999], x[1, 1500], x[2], x[3, :2] = np.nan, np.inf, -np.inf, (np.inf, -np.inf)
    with np.errstate(invalid="ignore"):
        program_of(build).assert_right([x])


def test_a_whole_row_sees_the_same_zero_as_its_maximum():
    def build(b):
        x = b.input(N, 128)
        return b.apply(ops.COPYSIGN, x, b.emit(Reduce(ops.MAXIMUM, (1,)), x))

    x = np.random.default_rng(0).choice(np.float32([0.0, -0.0]), (20, 128))
    signs = np.signbit(program_of(build).run([x])[0])
    assert (signs == signs[:, :1]).all()


@each("axes", (1, 2), (2, 3))
def test_pooling_in_both_layouts(axes):
    def build(b):
        amounts = tuple((1, 1) if axis in axes else (0, 0) for axis in range(4))
        x = b.emit(Pad(amounts), b.input(N, 12, 13, 8), b.constant(-np.inf))
        return b.emit(Reduce(ops.MAXIMUM, (4, 5)), b.emit(Window(axes, (3, 3), (2, 2), (1, 1)), x))

    assert program_of(build).check({"n": 0}, {"n": 3}).stems == ["reduce"]


# Contractions


@each("shape", (N, M, K), (1, 300, 64), (40, 300, 1), (17, 5, 12))
@each("dtype", DType.INT32, DType.FLOAT16)
def test_a_product_takes_its_epilogue(shape, dtype):
    def build(b):
        y = b.emit(MatMul(), b.input(*shape[:2], dtype=dtype), b.input(*shape[1:], dtype=dtype))
        return b.apply(ops.MAXIMUM, b.apply(ops.ADD, y, b.input(shape[2], dtype=dtype)), 0)

    sizes = [{"n": 9, "m": 70, "k": 35}, {"n": 2, "m": 0, "k": 3}, {"n": 0, "m": 1, "k": 1}]
    assert len(program_of(build).check(*sizes).kernels) == 1


def test_a_convolution_of_bytes_widens():
    def build(b):
        conv = Conv((2, 1), (1, 2), ((1, 1), (2, 0)), groups=2, channels_last=True, widens=True)
        x, weight = b.input(N, 9, 7, 12, dtype=DType.UINT8), b.input(3, 3, 6, 8, dtype=DType.INT8)
        return b.emit(conv, x, weight)

    program_of(build).check({"n": 2})


# Indices


def test_a_bad_index_fails_without_stranding_its_block():
    def build(b):
        rows = b.emit(Gather(0), b.input(N, 2048), b.input(5, dtype=I64))
        return b.softmax(rows, 1)

    program, table = program_of(build), np.ones((3, 2048), np.float32)
    program.assert_right([table, np.int64([0, -3, 2, -1, 1])], 1e-6)
    for index in (3, -4, 2**40, -(2**63)):
        with pytest.raises(IndexError, match=f"index {index} "):
            program.run([table, np.int64([0, 1, index, 2, 0])])
    with pytest.raises(IndexError, match="index 0 "):
        program.run([table[:0], np.zeros(5, np.int64)])


def test_each_lane_has_an_index_of_its_own():
    program = program_of(
        lambda b: b.emit(GatherElements(1), b.input(N, 8), b.input(N, 8, dtype=I64))
    )
    x, indices = small_integers(program.check({"n": 50}).source, {"n": 50})
    indices[49, 7] = 10**12
    with pytest.raises(IndexError, match=f"index {10**12} "):
        program.run([x, indices])


@each("offset", 0, 3, 40)
def test_windows_lie_at_any_offset(offset):
    def build(b):
        x, start = b.input(N), b.input(dtype=I64)
        taken = b.emit(DynamicSlice((5, 8), (16, 1)), x, start)
        return [taken, b.emit(DynamicUpdateSlice((12, 1)), x, b.input(6, 8), start)]

    program, x = program_of(build), np.arange(112, dtype=np.float32)
    patch = -x[:48].reshape(6, 8)
    program.assert_right([x, np.array(offset), patch])
    with pytest.raises(IndexError, match="outside an array of 112"):
        program.run([x, np.array(offset + 10**9), patch])


@each("combiner", None, ops.ADD)
def test_a_scatter_writes_rows_in_order(combiner):
    def build(b):
        return b.emit(Scatter(combiner), b.input(K), b.input(N, M), b.input(N, dtype=I64))

    program, random = program_of(build), np.random.default_rng(0)
    for count, width in ((0, 4), (4, 0), (300, 1), (40, 37)):
        x, patch = (random.normal(size=n).astype(np.float32) for n in (9 * width, (count, width)))
        offsets = random.integers(0, 9, count) * width
        program.assert_right([x, patch, offsets])
    offsets[-1] = x.size - 1
    with pytest.raises(IndexError, match=f"element {x.size + 35} "):
        program.run([x, patch, offsets])
