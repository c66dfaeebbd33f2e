"""Models of one node, for each native operator: at realistic sizes, in its modes and awkward forms.

An input is written as a shape, for normal floats, or as a `Fed`. Anything else is a constant.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks.systems import Arrays

IMAGE, MAP, TOKENS, LOGITS = (1, 64, 56, 56), (1, 256, 14, 14), (1, 256, 768), (16, 32000)
VOLUME, SOUND, HEADS = (1, 16, 16, 32, 32), (1, 128, 2000), (1, 12, 256, 64)
MS, ML = "com.microsoft.", "ai.onnx.ml."


class Fed(NamedTuple):
    """Uniform numbers from `low` to `high`. With `is_weight`, they are a constant of the model."""

    shape: tuple[int, ...]
    low: float = -1
    high: float = 1
    dtype: str = "f4"
    is_weight: bool = False
    finish: Callable[[np.ndarray], np.ndarray] = np.asarray

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        numbers = rng.uniform(self.low, self.high, self.shape)
        is_float = np.dtype(self.dtype).kind == "f"
        return self.finish(np.asarray(numbers if is_float else np.floor(numbers), self.dtype))


@dataclass(frozen=True)
class NodeCase:
    operator: str
    inputs: tuple[Any, ...]
    attributes: dict[str, Any]
    outputs: int
    opset: int

    @property
    def title(self) -> str:
        def shown(x: Any) -> str:
            if isinstance(x, Fed):
                return "x".join(map(str, x.shape)) + f":{x.dtype}" * (x.dtype != "f4")
            return str(np.asarray(x).tolist()).replace(" ", "")

        parts = [shown(x) for x in self.inputs[:4] if x is not None]
        parts += [f"{k}={shown(v)}" for k, v in self.attributes.items() if np.size(v) <= 6]
        return " ".join([self.operator.rpartition(".")[2], *parts])

    def build(self) -> tuple[onnx.ModelProto, Arrays]:
        rng, fed, weights = np.random.default_rng(0), {}, []
        names = ["" if x is None else f"x{n}" for n, x in enumerate(self.inputs)]
        for name, x in zip(names, self.inputs, strict=True):
            if isinstance(x, Fed) and not x.is_weight:
                fed[name] = x.draw(rng)
            elif name:
                array = x.draw(rng) if isinstance(x, Fed) else np.asarray(x)
                array = array.astype("f4") if array.dtype == "f8" else array
                weights.append(numpy_helper.from_array(array, name))
        domain, _, op_type = self.operator.rpartition(".")
        results = [f"y{n}" for n in range(self.outputs)]
        graph = helper.make_graph(
            [helper.make_node(op_type, names, results, domain=domain, **self.attributes)],
            "node",
            [
                helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
                for n, x in fed.items()
            ],
            list(map(helper.make_empty_tensor_value_info, results)),
            weights,
        )
        opsets = {"": self.opset, MS[:-1]: 1, ML[:-1]: 3}
        imports = [helper.make_opsetid(*pair) for pair in opsets.items()]
        return helper.make_model(graph, opset_imports=imports, ir_version=10), fed


def case(
    operator: str, *inputs: Any, outputs: int = 1, opset: int = 21, **attributes: Any
) -> NodeCase:
    given = tuple(Fed(x) if type(x) is tuple else x for x in inputs)
    return NodeCase(operator, given, attributes, outputs, opset)


def weight(*shape: int) -> Fed:
    return Fed(shape, -0.1, 0.1, is_weight=True)


def positive(*shape: int) -> Fed:
    return Fed(shape, 0.1, 0.9)


def indices(limit: int, *shape: int, dtype: str = "i8") -> Fed:
    return Fed(shape, 0, limit, dtype)


def flags(*shape: int) -> Fed:
    return Fed(shape, 0, 2, "?")


def boxes(extent: int, *shape: int) -> Fed:
    """Two corners each, with sides of up to a quarter of the extent."""

    def corners(x: np.ndarray) -> np.ndarray:
        return np.concatenate([x[..., :2], x[..., :2] + x[..., 2:] / 4 + 1], -1)

    return Fed((*shape, 4), 0, extent * 0.75, finish=corners)


def _elementwise() -> Iterator[NodeCase]:
    unary = """Abs Acos Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid
        HardSwish IsInf IsNaN LeakyRelu Mish Neg Relu Round Selu Shrink Sigmoid Sign Sin Sinh
        Softplus Softsign Tan Tanh ThresholdedRelu Identity Dropout"""
    yield from (case(name, TOKENS) for name in unary.split())
    yield from (case(name, positive(*TOKENS)) for name in ("Log", "Sqrt", "Reciprocal"))
    yield case("Acosh", Fed(TOKENS, 1, 9))
    yield case("Gelu", TOKENS, approximate="tanh")
    yield case("Clip", IMAGE, 0.0, 0.5)
    arithmetic = "Add", "Sub", "Mul", "Div", "Max", "Min", "Mean", "Sum"
    for name in (*arithmetic, "Equal", "Less", "LessOrEqual", "Greater"):
        yield case(name, TOKENS, TOKENS)
    yield case("GreaterOrEqual", TOKENS, 0.0)
    for shapes in ((IMAGE, (64, 1, 1)), ((60000, 3), (3,)), ((60000, 3), (60000, 1))):
        yield case("Mul", *shapes)
    yield case("Sub", (500, 1, 2), (1, 500, 2))
    yield case("PRelu", IMAGE, weight(64, 1, 1))
    yield from (case("Pow", positive(*TOKENS), y) for y in (2.0, 3.0, 0.5, 1.7, TOKENS))
    yield case("Mod", TOKENS, positive(*TOKENS), fmod=1)
    for name, y in product(("Div", "Mod"), (7, Fed(TOKENS, 1, 99, "i8"))):
        yield case(name, indices(9999, *TOKENS), y)
    for name in ("BitwiseAnd", "BitwiseOr", "BitwiseXor"):
        yield case(name, *[indices(9999, *TOKENS, dtype="i4")] * 2)
    yield case("BitwiseNot", indices(9999, *TOKENS))
    yield case("BitShift", *[indices(9, *TOKENS, dtype="u4")] * 2, direction="LEFT")
    yield from (case(name, flags(*LOGITS), flags(*LOGITS)) for name in ("And", "Or", "Xor"))
    yield case("Not", flags(*LOGITS))
    yield case("Where", flags(1, 1, 256, 256), (1, 12, 256, 256), -1e4)
    for to in (TensorProto.FLOAT16, TensorProto.INT64, TensorProto.BOOL):
        yield case("Cast", Fed(TOKENS, -99, 99), to=to)
    yield case("Cast", indices(256, 1, 480, 640, 3, dtype="u1"), to=TensorProto.FLOAT)
    yield case("QuantizeLinear", IMAGE, 0.01, np.uint8(128))
    yield case("DequantizeLinear", indices(256, *IMAGE, dtype="u1"), 0.01, np.uint8(128))
    yield case("DynamicQuantizeLinear", TOKENS, outputs=3)


def _reductions() -> Iterator[NodeCase]:
    for name in ("Sum", "Mean", "Max"):
        yield from (case(f"Reduce{name}", IMAGE, axes) for axes in ([1], [3], [2, 3], [0, 1, 2, 3]))
        yield from (case(f"Reduce{name}", (60000, 3), [axis]) for axis in (0, 1))
    for name in ("Min", "Prod", "L1", "L2", "LogSum", "LogSumExp", "SumSquare"):
        yield case(f"Reduce{name}", Fed(TOKENS, 0.99, 1.01), [2])
    for x, axis in ((LOGITS, 1), (IMAGE, 1), ((60000, 3), 1), ((1, 21, 128, 128), 1)):
        yield from (case(name, x, axis=axis) for name in ("ArgMax", "Softmax", "LogSoftmax"))
    yield case("ArgMin", TOKENS, axis=2, select_last_index=1)
    yield case("Hardmax", LOGITS)
    yield from (case("CumSum", TOKENS, axis) for axis in (1, 2))
    yield case("CumSum", LOGITS, 1, exclusive=1, reverse=1)
    yield case("LayerNormalization", TOKENS, weight(768), weight(768))
    yield case("LayerNormalization", (8192, 24), weight(24), weight(24))
    yield case("RMSNormalization", TOKENS, weight(768), opset=23)
    yield case("BatchNormalization", IMAGE, *[Fed((64,), 0.1, 1, is_weight=True)] * 4)
    yield case("InstanceNormalization", IMAGE, weight(64), weight(64))
    yield case("GroupNormalization", IMAGE, weight(64), weight(64), num_groups=8)
    yield case("MeanVarianceNormalization", IMAGE)
    yield from (case("LpNormalization", TOKENS, axis=axis) for axis in (1, 2))
    yield case("LRN", IMAGE, size=5)
    yield case("SoftmaxCrossEntropyLoss", LOGITS, indices(32000, 16))
    yield case("NegativeLogLikelihoodLoss", IMAGE, indices(64, 1, 56, 56))


def _matmuls() -> Iterator[NodeCase]:
    for rows, depth, columns in ((256, 768, 768), (1, 768, 3072), (4, 768, 3072), (9999, 20, 2)):
        yield case("MatMul", (rows, depth), weight(depth, columns))
    for shapes in ((HEADS, (1, 12, 64, 256)), ((4096, 3, 3),) * 2, ((2048, 768), (768,))):
        yield case("MatMul", *shapes)
    yield case("MatMul", (192, 49, 32), (192, 32, 49))
    yield case("MatMul", (1, 768), (768, 2048))
    yield case("MatMul", *[Fed((256, 256), dtype="f8")] * 2)
    for a, b in product((0, 1), repeat=2):
        yield case("Gemm", (384, 384), (384, 384), weight(384), transA=a, transB=b)
    yield case("Einsum", HEADS, HEADS, equation="bhid,bhjd->bhij")
    yield case("Einsum", (1, 100, 64), IMAGE, equation="bqc,bchw->bqhw")
    yield case("Einsum", TOKENS, TOKENS, equation="bij,bij->bi")
    yield case("Det", (2000, 3, 3))
    yield case("Det", (8, 64, 64))
    bytes_ = indices(256, 256, 768, dtype="u1"), Fed((768, 768), -64, 64, "i1", True)
    yield case("MatMulInteger", *bytes_)
    yield from (case("Attention", *[HEADS] * 3, is_causal=n, opset=23) for n in (0, 1))
    yield case("Attention", (1, 12, 1, 64), *[(1, 4, 1024, 64)] * 2, opset=23)
    yield case("RotaryEmbedding", HEADS, (1, 256, 32), (1, 256, 32), opset=23)
    yield case(f"{MS}MultiHeadAttention", *[TOKENS] * 3, num_heads=12)
    yield case(f"{MS}SkipLayerNormalization", TOKENS, TOKENS, weight(768), weight(768))
    yield case(f"{MS}BiasGelu", TOKENS, weight(768))
    for name, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
        for batch, units, ways in ((1, 256, 2), (16, 128, 1), (1, 32, 1)):
            yield case(
                name,
                (100, batch, 128),
                *(weight(ways, gates * units, n) for n in (128, units)),
                hidden_size=units,
                direction="bidirectional" if ways == 2 else "forward",
            )


def _convolutions() -> Iterator[NodeCase]:
    def conv(x: tuple[int, ...], out: int, size: int, group: int = 1, **more: int) -> NodeCase:
        axes = len(x) - 2
        lists = {name: [value] * axes for name, value in more.items()}
        pads = [(size - 1) // 2 * more.get("dilations", 1)] * 2 * axes
        filters = weight(out, x[1] // group, *[size] * axes)
        return case("Conv", x, filters, weight(out), group=group, pads=pads, **lists)

    for x in (IMAGE, MAP, SOUND, VOLUME):
        yield from (conv(x, x[1], size) for size in (1, 3))
        yield from (conv(x, x[1], 3, **{name: 2}) for name in ("strides", "dilations"))
        yield from (conv(x, x[1], size, x[1]) for size in (3, 7))
        yield from (conv(x, x[1], 3, x[1] // 4), conv(x, 1, 3), conv(x, 2 * x[1], 3, x[1]))
        for size, pads in ((2, 0), (4, 1), (3, 1)):
            axes = len(x) - 2
            filters = weight(x[1], x[1] // 2, *[size] * axes)
            yield case("ConvTranspose", x, filters, strides=[2] * axes, pads=[pads] * 2 * axes)
    yield case("ConvTranspose", IMAGE, weight(64, 1, 4, 4), strides=[2, 2], group=64)
    yield conv((1, 3, 224, 224), 64, 7, strides=2)
    yield conv((1, 3, 224, 224), 192, 16, strides=16)
    yield conv((1, 1, 512, 512), 1, 5)
    yield conv((1, 1, 32000), 256, 10, strides=5)
    yield conv(SOUND, 128, 31, 128)
    yield case("Conv", MAP, (256, 256, 3, 3))
    yield case("DeformConv", (1, 32, 28, 28), weight(32, 32, 3, 3), (1, 18, 26, 26))
    yield case("Col2Im", (1, 144, 54 * 54), [56, 56], [3, 3])
    yield case("Col2Im", (1, 768, 196), [224, 224], [16, 16], strides=[16, 16])
    yield case("Col2Im", (1, 288, 784), [56, 56], [3, 3], strides=[2, 2], pads=[1] * 4)
    yield case("Col2Im", (1, 1024, 200), [1, 51968], [1, 1024], strides=[1, 256])


def _pools() -> Iterator[NodeCase]:
    for name in ("MaxPool", "AveragePool"):
        for x in (IMAGE, SOUND, VOLUME):
            axes = len(x) - 2
            for size, stride, pads in ((2, 2, 0), (3, 2, 1), (3, 1, 1)):
                window = {"kernel_shape": [size] * axes, "strides": [stride] * axes}
                yield case(name, x, **window, pads=[pads] * 2 * axes)
        yield case(name, MAP, kernel_shape=[13, 13], pads=[6] * 4)
        yield case(name, IMAGE, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)
        yield case(name, IMAGE, kernel_shape=[56, 56])
        yield case(name, (1, 1280, 7, 7), kernel_shape=[1280] * 2, strides=[1280] * 2, ceil_mode=1)
    yield case("MaxPool", IMAGE, kernel_shape=[2, 2], strides=[2, 2], outputs=2)
    yield case("LpPool", IMAGE, kernel_shape=[3, 3])
    for name in ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"):
        yield from (case(name, x) for x in (IMAGE, (1, 2048, 7, 7)))
    places = Fed(IMAGE, dtype="i8", finish=lambda x: 4 * np.arange(x.size).reshape(x.shape))
    yield case("MaxUnpool", IMAGE, places, kernel_shape=[2, 2], strides=[2, 2])


def _sampling() -> Iterator[NodeCase]:
    photo = (1, 3, 480, 640)
    for mode, (x, size) in product(
        ("nearest", "linear", "cubic"), ((IMAGE, 112), (MAP, 33), (photo, 224))
    ):
        for antialias in (0, 1)[: 1 + (mode != "nearest")]:
            yield case(
                "Resize", x, None, None, [*x[:2], size, size], mode=mode, antialias=antialias
            )
    corners = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    yield case("Resize", IMAGE, None, None, [1, 64, 112, 112], **corners)
    yield case("Resize", VOLUME, None, None, [1, 16, 32, 64, 64], mode="linear")
    yield case("Resize", (1, 480, 640, 3), None, None, [1, 224, 224, 3], mode="linear")
    yield case("Resize", (1, 3, 1080, 1920), None, None, [1, 3, 64, 64], mode="cubic", antialias=1)
    for mode, border in (("linear", "zeros"), ("nearest", "border"), ("cubic", "reflection")):
        yield case("GridSample", IMAGE, (1, 56, 56, 2), mode=mode, padding_mode=border)
    yield case("GridSample", photo, (1, 224, 224, 2))
    yield case("AffineGrid", (4, 2, 3), [4, 3, 224, 224])
    for ratio in (0, 2):
        shape = {"output_height": 7, "output_width": 7, "sampling_ratio": ratio}
        yield case("RoiAlign", IMAGE, boxes(56, 100), indices(1, 100), **shape)
    regions = boxes(56, 100)
    regions = regions._replace(finish=lambda x: np.pad(boxes(56).finish(x), [(0, 0), (1, 0)]))
    yield case("MaxRoiPool", IMAGE, regions, pooled_shape=[7, 7])
    for count, classes, most, least in (
        (1000, 1, 1000, 0.0),
        (8400, 80, 100, 0.99),
        (5000, 4, 200, 0.3),
        (3000, 20, 10, 0.0),
        (2000, 2, 9999, 0.0),
    ):
        scores = Fed((1, classes, count), 0, 1)
        yield case("NonMaxSuppression", boxes(640, 1, count), scores, [most], [0.5], [least])
    yield from (case("DFT", (64, n, 1), onesided=1) for n in (512, 400))
    yield case("STFT", (1, 48000, 1), 160, weight(512))


def _movement() -> Iterator[NodeCase]:
    for x, order in (
        (IMAGE, [0, 2, 3, 1]),
        (HEADS, [0, 2, 1, 3]),
        (HEADS, [0, 1, 3, 2]),
        ((1, 480, 640, 3), [0, 3, 1, 2]),
        ((1, 3, 480, 640), [0, 2, 3, 1]),
        ((8, 7, 8, 7, 96), [0, 2, 1, 3, 4]),
    ):
        yield case("Transpose", x, perm=order)
    yield case("Transpose", indices(256, 1, 480, 640, 3, dtype="u1"), perm=[0, 3, 1, 2])
    yield from (case("Concat", IMAGE, IMAGE, axis=axis) for axis in (1, 3))
    yield case("Concat", *[(60000, 1)] * 4, axis=1)
    yield from (case("Split", x, axis=-1, num_outputs=3, outputs=3) for x in (TOKENS, (60000, 3)))
    for start, end, step in ((1, 55, 1), (0, 56, 2), (55, -99, -1)):
        yield case("Slice", IMAGE, [start] * 2, [end] * 2, [2, 3], [step] * 2)
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield case("Pad", IMAGE, [0, 0, 3, 3] * 2, mode=mode)
    yield from (case("Tile", MAP, repeats) for repeats in ([4, 1, 1, 1], [1, 1, 2, 2]))
    yield case("Expand", (1, 12, 256, 1), list(HEADS))
    yield from (case("DepthToSpace", IMAGE, blocksize=2, mode=mode) for mode in ("DCR", "CRD"))
    yield case("SpaceToDepth", IMAGE, blocksize=2)
    yield case("Reshape", IMAGE, [64, -1])
    yield case("CenterCropPad", IMAGE, [48, 64], axes=[2, 3])
    yield case("Trilu", (4, 256, 256))
    yield case("EyeLike", (512, 512))
    yield case("ReverseSequence", (256, 16, 64), Fed((16,), 1, 256, "i8"))
    yield case("OneHot", indices(1000, 256), 1000, [0.0, 1.0])


def _indexing() -> Iterator[NodeCase]:
    yield case("Gather", weight(9999, 768), indices(9999, 1, 256))
    yield from (case("Gather", TOKENS, indices(256, 500), axis=axis) for axis in (1, 2))
    yield case("Gather", (99999,), indices(99999, 99999))
    for axis in (1, 2):
        yield case("GatherElements", TOKENS, indices(256, *TOKENS), axis=axis)
        for reduction in ("none", "add"):
            places = indices(256, *TOKENS)
            yield case("ScatterElements", TOKENS, places, TOKENS, axis=axis, reduction=reduction)
    yield case("GatherND", (256, 256, 16), indices(256, 9999, 2))
    yield case("ScatterND", (9999, 64), indices(9999, 5000, 1), (5000, 64), reduction="add")
    yield case("NonZero", flags(*IMAGE))
    yield from (case("Compress", (20000, n), flags(20000), axis=0) for n in (4, 64))
    for x, k, axis in ((LOGITS, 1, 1), (LOGITS, 50, 1), ((1, 20000), 1000, 1), ((4096, 8), 2, 1)):
        yield case("TopK", x, [k], axis=axis, outputs=2)
    yield case("TopK", IMAGE, [4], axis=1, outputs=2)
    yield case("Unique", indices(999, 50000), outputs=4)


def _learning() -> Iterator[NodeCase]:
    rows, numbers = (5000, 40), np.linspace(0.5, 1, 40).tolist()
    yield case(f"{ML}Scaler", rows, offset=numbers, scale=numbers)
    yield case(f"{ML}Normalizer", rows, norm="L2")
    yield case(f"{ML}Binarizer", rows)
    yield case(f"{ML}Imputer", rows, imputed_value_floats=numbers)
    yield case(f"{ML}FeatureVectorizer", rows, rows, inputdimensions=[40, 40])
    yield case(f"{ML}ArrayFeatureExtractor", rows, list(range(0, 40, 3)))
    yield case(f"{ML}OneHotEncoder", indices(50, 5000, 1), cats_int64s=list(range(50)))
    table = {"keys_int64s": list(range(0, 1000, 2)), "values_int64s": list(range(500))}
    yield case(f"{ML}LabelEncoder", indices(1000, 50000), **table)
    yield case(f"{ML}LinearRegressor", rows, coefficients=numbers)
    linear = {"coefficients": np.sin(range(400)).tolist(), "intercepts": [0.0] * 10}
    linear |= {"classlabels_ints": list(range(10)), "post_transform": "SOFTMAX"}
    yield case(f"{ML}LinearClassifier", rows, **linear, outputs=2)
    machine = {"support_vectors": np.sin(range(1600)).tolist(), "coefficients": numbers}
    machine |= {"kernel_params": [0.1, 0.0, 3.0], "rho": [0.0], "n_supports": 40}
    yield from (case(f"{ML}SVMRegressor", rows, **machine, kernel_type=k) for k in ("RBF", "POLY"))


def cases() -> list[NodeCase]:
    families = _elementwise, _reductions, _matmuls, _convolutions, _pools, _sampling, _movement
    return [each for family in (*families, _indexing, _learning) for each in family()]
