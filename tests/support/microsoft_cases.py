"""A node of each com.microsoft operator in each of its forms, with inputs."""

import numpy as np
import pytest
from onnx import helper

from support.onnx_models import make_model, node

RNG = np.random.default_rng(0)
BATCH, TOKENS, HEADS, SIZE = 2, 5, 4, 16
WIDTH = HEADS * SIZE


def floats(*shape):
    return RNG.normal(0, 0.5, shape).astype(np.float32)


def ramp(*shape):
    return np.sin(np.arange(np.prod(shape), dtype=np.float32)).reshape(shape)


def ints(values):
    return np.array(values, np.int32)


def codes(*shape, dtype=np.uint8):
    return RNG.integers(0, 256, shape).astype(dtype)


def flags(*shape):
    return RNG.integers(0, 2, shape, np.int32)


def tokens(count=TOKENS, width=WIDTH):
    return floats(BATCH, count, width)


def cache(count, heads=HEADS):
    return floats(BATCH, heads, count, SIZE)


def one_node(op_type, arrays, outputs=1, constants=(), **attributes):
    """A model whose inputs have sizes that are not declared, and those inputs."""
    names = [f"x{n}" if x is not None else "_" for n, x in enumerate(arrays)]
    given = {name: np.asarray(x) for name, x in zip(names, arrays, strict=True) if x is not None}
    weights = {f"x{n}": given.pop(f"x{n}") for n in constants if f"x{n}" in given}
    results = " ".join(f"y{n}" for n in range(outputs))
    domain = (
        "" if op_type in ("LayerNormalization", "SimplifiedLayerNormalization") else "com.microsoft"
    )
    step = node(op_type, " ".join(names), results, domain=domain, **attributes)
    declared = {name: (x.dtype, [None] * x.ndim) for name, x in given.items()}
    model = make_model([step], declared, results.split(), weights, 14 if not domain else 18)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model, given


def case(label, op_type, *arrays, **settings):
    return pytest.param(op_type, arrays, settings, id=f"{op_type}-{label}")


def attention(label, mask=None, past=None, bias=None, **settings):
    arrays = tokens(), floats(WIDTH, 3 * WIDTH) / 4, floats(3 * WIDTH), mask, past, bias
    return case(label, "Attention", *arrays, num_heads=HEADS, **settings)


def multi_head(label, *rest, key=None, value=None, **settings):
    key, value = (tokens(7) if x is None else x for x in (key, value))
    return case(
        label, "MultiHeadAttention", tokens(), key, value, *rest, num_heads=HEADS, **settings
    )


def grouped(label, count, room, lengths, *rest, packed=False, **settings):
    parts = [tokens(count), tokens(count, 2 * SIZE), tokens(count, 2 * SIZE)]
    parts = [np.concatenate(parts, 2), None, None] if packed else parts
    past = [None if room is None else cache(room, 2) for _ in range(2)]
    arrays = *parts, *past, ints(lengths) - 1, ints(max(lengths)), *rest
    settings |= {"num_heads": HEADS, "kv_num_heads": 2, "outputs": 3}
    return case(label, "GroupQueryAttention", *arrays, **settings)


def low_bits(bits, depth, zeros=None, groups=None, bias=None, constants=(1, 2, 3, 4, 5)):
    label, blocks = f"{bits}-{depth}-{zeros}-{len(constants)}", -(-depth // 32)
    shapes = {"packed": codes(24, -(-blocks * bits // 8)), "float": floats(24, blocks) + 7}
    arrays = codes(24, blocks, 4 * bits), floats(24, blocks) / 2**bits, shapes.get(zeros)
    settings = {"K": depth, "N": 24, "bits": bits, "block_size": 32, "constants": constants}
    return case(label, "MatMulNBits", tokens(3, depth), *arrays, groups, bias, **settings)


def borrowing(label, count, room, lengths, *rest, **settings):
    """Grouped attention over the cache of another layer."""
    op_type, (query, key, value, *others), settings = grouped(
        "", count, room, lengths, *rest, **settings
    ).values
    return case(label, op_type, query, key[:, :0], value[:, :0], *others, **settings)


def quantised_attention(label, scales, mask=None, zeros=None, past=None, **settings):
    x, weights = codes(BATCH, TOKENS, WIDTH), codes(WIDTH, 3 * WIDTH, dtype=np.int8) // 2
    arrays = x, weights, floats(3 * WIDTH), np.float32(0.01), scales, mask, np.uint8(120), zeros
    return case(label, "QAttention", *arrays, past, num_heads=HEADS, **settings)


def quantised_embedding(label, segments, mask, dtype):
    shapes = (9, WIDTH), (9, WIDTH), (2, WIDTH), [WIDTH], [WIDTH]
    triples = [quantised(*shape, dtype=dtype) for shape in shapes]
    triples[2] = [None] * 3 if segments is None else triples[2]
    tables, scales, zeros = zip(*triples, strict=True)
    arrays = IDS, segments, *tables, mask, *scales, *zeros
    return case(label, "QEmbedLayerNormalization", *arrays, outputs=2, constants=range(2, 7))


def bitsandbytes(kind, depth, width, constants):
    arrays = tokens(3, depth), codes(-(-depth * width // 2)), floats(-(-depth * width // 16))
    settings = {"K": depth, "N": width, "block_size": 16, "quant_type": kind}
    return case(f"{kind}-{depth}", "MatMulBnb4", *arrays, constants=constants, **settings)


def activated_product(name, **parameters):
    settings = {f"activation_{key}": value for key, value in parameters.items()}
    return case(name, "FusedGemm", floats(3, 4) * 3, floats(4, 5), activation=name, **settings)


def quantised(*shape, dtype=np.uint8):
    return codes(*shape, dtype=dtype), np.float32(RNG.uniform(0.01, 0.02)), dtype(100)


VECTORS = floats(WIDTH), floats(WIDTH), floats(WIDTH)
TABLES = floats(32, SIZE // 2), floats(32, SIZE // 2)
POSITIONS = RNG.integers(0, 32, (BATCH, TOKENS))
IDS = RNG.integers(0, 9, (BATCH, TOKENS), np.int32)
EMBEDDINGS = floats(9, WIDTH), floats(9, WIDTH), floats(2, WIDTH)
PADDING = ints([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
CONVOLVED = floats(2, 3, 6, 6), floats(4, 3, 3, 3), floats(4)
SIGNED = codes(WIDTH, 24, dtype=np.int8) // 2  # so that ONNX Runtime's sums do not saturate
RESULT = np.float32(0.031), np.uint8(90)

CASES = [
    case("plain", "Gelu", tokens() * 5),
    case("first", "CausalConvWithState", ramp(2, 4, 5), ramp(4, 1, 3), outputs=2),
    case(
        "channels last",
        "CausalConvWithState",
        *(ramp(2, 1, 2, 3), ramp(6, 1, 3), ramp(6), ramp(2, 4, 2, 3)),
        activation="silu",
        channels_last=1,
        dilation=2,
        outputs=2,
    ),
    case("plain", "BiasGelu", tokens(), VECTORS[0]),
    case("plain", "FastGelu", tokens() * 5),
    case("bias", "FastGelu", tokens(), VECTORS[0]),
    case("plain", "QuickGelu", tokens() * 5),
    case("alpha", "QuickGelu", tokens(), alpha=0.5),
    case("plain", "SkipLayerNormalization", tokens(), tokens(), VECTORS[0]),
    case("all", "SkipLayerNormalization", tokens(), tokens()[0], *VECTORS, epsilon=0.1, outputs=4),
    case("all", "SkipSimplifiedLayerNormalization", tokens(), tokens(), *VECTORS[:2], outputs=4),
    case("plain", "SimplifiedLayerNormalization", tokens(), VECTORS[0], outputs=2),
    case("axis", "SimplifiedLayerNormalization", tokens(), tokens()[0], axis=1, epsilon=0.1),
    case(
        "all",
        "EmbedLayerNormalization",
        IDS,
        IDS % 2,
        *EMBEDDINGS,
        *VECTORS[:2],
        PADDING,
        IDS[:1],
        outputs=3,
        constants=range(2, 7),
    ),
    case(
        "least",
        "EmbedLayerNormalization",
        IDS,
        None,
        *EMBEDDINGS[:2],
        None,
        *VECTORS[:2],
        outputs=2,
        constants=range(2, 7),
    ),
    case("scaled", "FusedMatMul", floats(2, 4, 3), floats(5, 4), transA=1, transB=1, alpha=0.3),
    case(
        "batch",
        "FusedMatMul",
        floats(3, 2, 4),
        floats(5, 2, 4),
        transBatchA=1,
        transBatchB=1,
        transB=1,
    ),
    case("vector", "FusedMatMul", floats(4), floats(5, 4), transA=1, transB=1),
    case("relu", "FusedConv", *CONVOLVED, floats(2, 4, 6, 6), activation="Relu", pads=[1] * 4),
    case("clip", "FusedConv", *CONVOLVED, activation="Clip", activation_params=[0.0, 0.6]),
    case(
        "leaky",
        "FusedGemm",
        floats(3, 4),
        floats(5, 4),
        floats(5),
        transB=1,
        activation="LeakyRelu",
        activation_alpha=0.2,
    ),
    case("offset", "RotaryEmbedding", tokens(), np.array([3]), *TABLES),
    case("heads", "RotaryEmbedding", cache(TOKENS), POSITIONS, *TABLES, interleaved=1, scale=2.0),
    case(
        "part",
        "RotaryEmbedding",
        tokens(),
        POSITIONS,
        *TABLES,
        num_heads=2,
        rotary_embedding_dim=SIZE,
    ),
    attention("plain", scale=0.3),
    attention("ends", ints([5, 2])),
    attention("starts", ints([5, 4, 1, 2]), mask_filter_value=-2.0),
    attention("keys", PADDING, bias=floats(1, HEADS, TOKENS, TOKENS)),
    attention("scores", flags(BATCH, TOKENS, TOKENS), mask_filter_value=-2.0, unidirectional=1),
    attention(
        "past",
        flags(BATCH, 8) | ints([1, *[0] * 7]),
        np.stack([cache(3), cache(3)]),
        unidirectional=1,
        outputs=2,
    ),
    attention("widths", qkv_hidden_sizes=[48, 48, 96]),
    multi_head("cross", value=tokens(7, 32)),
    multi_head("bias", floats(3 * WIDTH), ints([7, 3]), floats(BATCH, 1, TOKENS, 7), outputs=3),
    multi_head("cached", floats(3 * WIDTH), flags(BATCH, 7) | 1, key=cache(7), value=cache(7)),
    multi_head(
        "past",
        None,
        None,
        None,
        cache(3),
        cache(3),
        key=tokens(),
        value=tokens(),
        unidirectional=1,
        outputs=3,
    ),
    multi_head("causal", unidirectional=1),
    grouped("prompt", 5, None, [5, 5]),
    grouped("empty-past", 5, 0, [5, 5], scale=0.1, softcap=0.3),
    grouped("step", 1, 6, [7, 4], *TABLES, do_rotary=1),
    grouped("buffer", 1, 12, [7, 4], *TABLES, do_rotary=1, rotary_interleaved=1, packed=True),
    grouped("window", 5, 0, [5, 5], local_window_size=2, smooth_softmax=1),
    grouped(
        "sinks",
        5,
        0,
        [5, 5],
        *TABLES,
        POSITIONS,
        floats(BATCH, 1, 5, 5),
        floats(HEADS),
        do_rotary=1,
        softcap=0.5,
    ),
    grouped("positions", 1, 6, [7, 7], *TABLES, POSITIONS[:, :1], do_rotary=1, local_window_size=3),
    grouped("both-ways", 5, 0, [5, 5], causal=0),
    low_bits(4, 64),
    low_bits(4, 80, "packed", bias=floats(24)),
    low_bits(4, 96, "packed", constants=()),
    low_bits(4, 64, "float"),
    low_bits(4, 64, groups=RNG.integers(0, 2, 64, np.int32)),
    low_bits(8, 64, "packed"),
    low_bits(8, 80),
    low_bits(2, 96),
    low_bits(2, 80, "packed", constants=()),
    case("plain", "GatherBlockQuantized", codes(9, 24), IDS - 3, floats(9, 3), block_size=16),
    case(
        "zeros",
        "GatherBlockQuantized",
        codes(9, 24),
        IDS + 2,
        floats(9, 3),
        codes(9, 2),
        block_size=16,
        constants=[0, 2, 3],
    ),
    case("plain", "DynamicQuantizeMatMul", tokens(), SIGNED, floats(24) / 50, None, floats(24)),
    case(
        "plain",
        "MatMulIntegerToFloat",
        codes(3, WIDTH),
        SIGNED,
        np.float32(0.01),
        floats(24) / 50,
        np.uint8(3),
    ),
    case(
        "float",
        "QGemm",
        *quantised(3, WIDTH),
        SIGNED.T,
        floats(24) / 50,
        np.zeros(24, np.int8),
        ints(range(24)),
        transB=1,
        alpha=0.5,
    ),
    case("bytes", "QGemm", *quantised(3, 8), *quantised(8, 5), None, *RESULT),
    case(
        "plain",
        "DynamicQuantizeLSTM",
        *(floats(4, 1, WIDTH), SIGNED[None], SIGNED[None, :6], floats(1, 48), *[None] * 4),
        *(floats(1, 24) / 50, np.zeros((1, 24), np.int8), np.float32([0.02]), np.int8([0])),
        hidden_size=6,
        outputs=3,
    ),
    case("plain", "QLinearAdd", *quantised(3, 8), *quantised(8), *RESULT),
    case("plain", "QLinearMul", *quantised(3, 8), *quantised(3, 1), *RESULT),
    case("plain", "QLinearSigmoid", *quantised(3, 8), *RESULT),
    case("plain", "QLinearLeakyRelu", *quantised(3, 8), *RESULT, alpha=0.2),
    case(
        "plain",
        "QLinearSoftmax",
        *quantised(3, 8),
        np.float32(1 / 256),
        np.uint8(0),
        axis=-1,
        opset=13,
        constants=[1],
    ),
    case("plain", "QLinearGlobalAveragePool", *quantised(2, 3, 4, 5), *RESULT, channels_last=0),
    case("plain", "QLinearAveragePool", *quantised(2, 3, 4, 5), *RESULT, kernel_shape=[2, 3]),
    case("plain", "QLinearConcat", *RESULT, *quantised(3, 8), *quantised(2, 8), axis=0),
    case("plain", "DequantizeLinear", *quantised(3, 8)),
    case("plain", "QuantizeLinear", tokens(), *RESULT),
    case("plain", "QLinearWhere", flags(3, 8) > 0, *quantised(3, 8), *quantised(8), *RESULT),
    case("old-opset", "LayerNormalization", tokens(), *VECTORS[:2], epsilon=0.1),
    borrowing("borrowed-step", 1, 7, [7, 4]),
    borrowing("borrowed-prompt", 5, 5, [5, 5], *TABLES, do_rotary=1),
    borrowing("borrowed-buffer", 1, 12, [7, 7], *TABLES, do_rotary=1, local_window_size=3),
    quantised_attention("ends", np.float32(0.002), ints([5, 2])),
    quantised_attention("columns", floats(3 * WIDTH) / 200, PADDING, np.ones(3 * WIDTH, np.int8)),
    quantised_attention(
        "past", np.float32([0.002]), past=np.stack([cache(3)] * 2), unidirectional=1, outputs=2
    ),
    quantised_embedding("all", IDS % 2, PADDING, np.uint8),
    quantised_embedding("least", None, None, np.int8),
    bitsandbytes(0, 32, 6, constants=[1, 2]),
    bitsandbytes(1, 32, 6, constants=[1, 2]),
    bitsandbytes(1, 21, 5, constants=[]),
    activated_product("Elu", alpha=0.7),
    activated_product("HardSigmoid", alpha=0.3, beta=0.4),
    activated_product("ParametricSoftplus", alpha=0.7, beta=2.0),
    activated_product("ScaledTanh", alpha=0.7, beta=2.0),
    activated_product("Selu", alpha=0.7, gamma=2.0),
    activated_product("ThresholdedRelu", alpha=0.3),
    *map(activated_product, ["Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"]),
    case("swish", "FusedConv", *CONVOLVED, activation="HardSwish"),
    case("hard", "FusedConv", *CONVOLVED, activation="HardSigmoid", activation_params=[0.3, 0.4]),
]
