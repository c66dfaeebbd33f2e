"""Products by cuBLAS agree with the interpreter, and copy only what strides cannot say."""

import numpy as np
import pytest
from onnx import helper

from plait.errors import DeviceError
from plait.ir.sizes import symbol
from plait.ir.types import DType
from plait.ops.contractions import MatMul
from plait.ops.elementwise import ADD
from plait.ops.views import Broadcast, Reshape, Slice, Transpose
from plait.ops.weights import Dequantise
from support.kernels import K, M, N
from support.library_calls import OnGpu
from support.onnx_models import make_model, run_compiled

FLOATS = [DType.FLOAT16, DType.BFLOAT16, DType.FLOAT32, DType.FLOAT64]
B = symbol("b", 0, 1 << 24)
SIZES = [
    {"b": 2, "m": 3, "k": 4, "n": 5},
    {"b": 1, "m": 1, "k": 1, "n": 1},
    {"b": 3, "m": 8, "k": 16, "n": 8},
    {"b": 2, "m": 3, "k": 0, "n": 5},
    {"b": 0, "m": 0, "k": 4, "n": 5},
]
CALL, AFTER_A_COPY = ["product"], ["kernel", "product"]


def turned(b, x, *permutation):
    return b.emit(Transpose(permutation), x)


def part(b, x, starts, shape, steps=(1, 1)):
    return b.emit(Slice(starts, shape, steps), x)


def heads(b, batch, *permutation):
    return turned(b, b.emit(Reshape((batch, M, 2, 4)), b.input(batch, M, 8)), *permutation)


OPERANDS = {
    "plain": (lambda b: (b.input(M, K), b.input(K, N)), CALL),
    "tall": (lambda b: (b.input(B, 2, M, K), b.input(K, N)), CALL),
    "batched": (lambda b: (b.input(B, 2, M, K), b.input(B, 2, K, N)), CALL),
    "vectors": (lambda b: (b.input(1, K), b.input(K, 1)), CALL),
    "outer": (lambda b: (b.input(M, 1), b.input(1, N)), CALL),
    "left turned": (lambda b: (turned(b, b.input(K, M), 1, 0), b.input(K, N)), CALL),
    "right turned": (lambda b: (b.input(M, K), turned(b, b.input(N, K), 1, 0)), CALL),
    "turned batch, one right": (
        lambda b: (turned(b, b.input(B, K, M), 0, 2, 1), b.input(K, N)),
        CALL,
    ),
    "itself": (lambda b: (x := b.input(M, K), turned(b, x, 1, 0)), CALL),
    "left repeated": (
        lambda b: (b.spread(b.input(M, K), (B, M, K)), b.input(B, K, N)),
        CALL,
    ),
    "right repeated": (
        lambda b: (b.input(B, M, K), b.spread(b.input(K, N), (B, K, N))),
        CALL,
    ),
    "a block at an odd place": (
        lambda b: (part(b, b.input(9, 7), (1, 2), (4, 3), (2, 1)), b.input(3, N)),
        CALL,
    ),
    "heads of one item": (lambda b: (heads(b, 1, 0, 2, 1, 3), heads(b, 1, 0, 2, 3, 1)), CALL),
    "heads of a batch": (
        lambda b: (heads(b, B, 0, 2, 1, 3), heads(b, B, 0, 2, 3, 1)),
        ["kernel", "kernel", "product"],
    ),
    "every other column": (
        lambda b: (part(b, b.input(4, 8), (0, 0), (4, 4), (1, 2)), b.input(4, N)),
        AFTER_A_COPY,
    ),
    "reversed rows": (
        lambda b: (part(b, b.input(4, 3), (3, 0), (4, 3), (-1, 1)), b.input(3, N)),
        AFTER_A_COPY,
    ),
    "repeated rows": (lambda b: (b.spread(b.input(K), (4, K)), b.input(K, N)), AFTER_A_COPY),
    "partly repeated batch": (
        lambda b: (b.input(2, 3, M, K), b.emit(Broadcast((2, 3, K, N)), b.input(2, 1, K, N))),
        AFTER_A_COPY,
    ),
    "one number throughout": (
        lambda b: (b.input(M, K), b.spread(b.constant(2), (K, 3))),
        AFTER_A_COPY,
    ),
    "a lone number": (lambda b: (b.input(M, 1), b.constant([[2]])), AFTER_A_COPY),
    "a weight": (lambda b: (b.input(M, 2), b.constant([[1, 2, 3], [4, 5, 6]])), CALL),
}


@pytest.mark.parametrize(("operands", "launches"), OPERANDS.values(), ids=OPERANDS)
def test_operands_are_read_in_place_where_strides_allow(any_gpu, operands, launches):
    assert OnGpu(lambda b: b.emit(MatMul(), *operands(b))).check(*SIZES).launches == launches


def test_sizes_that_are_at_most_one_still_have_strides(any_gpu):
    m, k = symbol("m", 0, 1), symbol("k", 1, 1)
    program = OnGpu(lambda b: b.emit(MatMul(), b.input(3, m, k), b.input(3, k, 2)))
    program.check({"m": 1, "k": 1}, {"m": 0, "k": 1})


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_each_float_type_sums_in_float32_or_more(any_gpu, dtype):
    program = OnGpu(
        lambda b: b.emit(MatMul(), b.input(M, K, dtype=dtype), b.input(K, N, dtype=dtype))
    )
    program.check(*SIZES)
    (result,) = program.run([np.ones(shape, dtype.numpy) for shape in [(2, 8192), (8192, 2)]])
    assert (result == 8192).all()


def test_integers_get_a_generated_kernel(any_gpu):
    program = OnGpu(lambda b: b.emit(MatMul(), *(b.input(5, 5, dtype=DType.INT32) for _ in "ab")))
    assert program.check().launches == ["kernel"]


def test_a_batch_longer_than_a_grid_is_taken_in_parts(any_gpu):
    OnGpu(lambda b: b.emit(MatMul(), b.input(B, 1, 3), b.input(B, 3, 1))).check({"b": 70_000})


def test_four_bit_weights_become_floats(any_gpu):
    def build(b):
        codes = b.constant(np.arange(24).reshape(3, 8) * 9, DType.UINT8)
        zeros, scales = b.constant([[8], [7], [0]]), b.constant([[1], [0.5], [2]])
        return b.emit(MatMul(), b.input(M, 16), b.emit(Dequantise(16), codes, zeros, scales))

    assert OnGpu(build).check({"m": 3}).launches == CALL


def biased(b, dtype=DType.FLOAT32, depth=4, bias=(6,)):
    y = b.emit(MatMul(), b.input(B, M, depth, dtype=dtype), b.input(depth, 6, dtype=dtype))
    return y, b.apply(ADD, y, b.input(*bias, dtype=dtype))


@pytest.mark.parametrize(
    ("build", "options", "is_fused"),
    [
        (lambda b: biased(b)[1], {}, True),
        (lambda b: biased(b)[1], {"exact": True}, True),
        (lambda b: biased(b, DType.FLOAT16)[1], {}, True),
        (lambda b: biased(b, DType.FLOAT16)[1], {"exact": True}, False),
        (lambda b: biased(b, depth=K)[1], {}, False),  # which may be 0
        (lambda b: biased(b, bias=(M, 1))[1], {}, False),
        (lambda b: list(biased(b)), {}, False),
    ],
)
def test_a_bias_is_added_by_the_call_where_that_is_right(any_gpu, build, options, is_fused):
    launches = OnGpu(build, **options).check(*SIZES).launches
    assert launches == (CALL if is_fused else ["product", "kernel"])


@pytest.mark.parametrize("dtype", [DType.FLOAT16, DType.FLOAT32], ids=str)
def test_with_no_algorithm_for_a_bias_the_product_runs_without_one(simulated_gpu, dtype):
    program = OnGpu(lambda b: biased(b, dtype)[1])
    for sizes in SIZES[:3]:
        simulated_gpu.fail("cublasLtMatmulAlgoGetHeuristic", 15)
        program.check(sizes, sizes)
    assert simulated_gpu.calls("cublasLtMatmulAlgoGetHeuristic") == 6


def fine_product(**options):
    """Each sum is 64 times a number that TF32 would round to 1."""
    program = OnGpu(lambda b: b.emit(MatMul(), b.input(64, 64), b.input(64, 64)), **options)
    return program.run([np.full((64, 64), x, np.float32) for x in (1 + 2**-14, 1)])[0]


def test_float32_keeps_its_digits(any_gpu):
    assert (fine_product() == 64 + 2**-8).all()


def test_tf32_is_used_on_request(simulated_gpu):
    assert (fine_product(tf32=True) == 64).all()


def test_a_shape_is_planned_once_and_freed_with_the_program(simulated_gpu):
    before = simulated_gpu.live_descriptors
    program = OnGpu(lambda b: b.emit(MatMul(), b.input(M, 4), b.input(4, 4)))
    program.check(*({"m": m} for m in (2, 3, 2, 3)))
    assert simulated_gpu.calls("cublasLtMatmulAlgoGetHeuristic") == 2
    del program
    assert simulated_gpu.live_descriptors == before


def test_a_refusal_names_the_function(simulated_gpu):
    program = OnGpu(lambda b: b.emit(MatMul(), b.input(4, 4), b.input(4, 4)))
    simulated_gpu.fail("cublasLtMatmul", 15)
    with pytest.raises(DeviceError, match="cublasLtMatmul failed: CUBLAS_STATUS_NOT_SUPPORTED"):
        program.check()
    program.check()


def test_attention_whose_total_length_is_an_input(any_gpu):
    x = np.random.default_rng(0).normal(size=(2, 3, 16)).astype(np.float32)
    inputs = {"x": x, "last": np.int32([2, 2]), "total": np.array(3, np.int32)}
    attention = helper.make_node(
        "GroupQueryAttention",
        ["x", "x", "x", "", "", "last", "total"],
        ["y", "keys", "values"],
        domain="com.microsoft",
        num_heads=1,
        kv_num_heads=1,
    )
    model = make_model([attention], inputs, ["y"])
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    weights = np.tril(np.exp(x @ x.transpose(0, 2, 1) / 4))
    (y,) = run_compiled(model, inputs, device="cuda")
    np.testing.assert_allclose(y, weights / weights.sum(2, keepdims=True) @ x, atol=1e-5)
