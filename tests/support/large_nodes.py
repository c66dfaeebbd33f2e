"""A node of each composite operator, at about ten times its usual size."""

from typing import NamedTuple

import numpy as np
from onnx import helper

from support.onnx_models import make_model, node

RNG = np.random.default_rng(0)
LONG = 4096


class Large(NamedTuple):
    """Inputs that are arrays are fed, with symbols for long axes. The others are constants."""

    op_type: str
    inputs: list
    attributes: dict
    outputs: int = 1

    def build(self):
        domain, _, op_type = self.op_type.rpartition(".")
        named = {f"x{n}": x for n, x in enumerate(self.inputs)}
        fed = {name: x for name, x in named.items() if isinstance(x, np.ndarray)}
        weights = {name: x for name, x in named.items() if name not in fed and x is not None}
        names = " ".join("_" if x is None else name for name, x in named.items())
        results = [f"y{n}" for n in range(self.outputs)]
        step = node(op_type, names, " ".join(results), domain=domain, **self.attributes)
        declared = {
            name: (x.dtype, [n if n <= 16 else None for n in x.shape]) for name, x in fed.items()
        }
        model = make_model([step], declared, results, weights, opset=29)
        model.opset_import.extend([helper.make_opsetid(domain, 1)] if domain else [])
        return model, fed


def f(*shape):
    return RNG.standard_normal(shape, np.float32)


def indices(size, *shape):
    return RNG.integers(0, size, shape)


def constant(x):
    return list(x)


def large(op_type, *inputs, outputs=1, **attributes):
    return Large(op_type, list(inputs), attributes, outputs)


def heads(count=2, length=LONG):
    return f(1, count, length, 16)


def tokens(width=32):
    return f(1, LONG, width)


def regions(count):
    """Small boxes, and one that covers the image."""
    return np.float32([[0, 0, 290, 190]] + [[10, 10, 20, 20]] * count)


def boxes(count):
    corners = abs(f(1, count, 2)) * 100
    return np.concatenate([corners, corners + 9], 2)


MS, IMAGE = "com.microsoft.", (1, 16, 200, 300)
ENDS = np.int32([LONG - 1]), np.int32(LONG)
NODES = {
    "attention": lambda: large("Attention", heads(), heads(), heads()),
    "causal": lambda: large("Attention", heads(), heads(), heads(), is_causal=1),
    "causal-one-head": lambda: large("Attention", heads(1), heads(1), heads(1), is_causal=1),
    "causal-one-head-padded": lambda: large("Attention", *[heads(1)] * 3, f(1, LONG), is_causal=1),
    "causal-half": lambda: large(
        "Attention", *[heads(4).astype("f2")] * 3, is_causal=1, softmax_precision=1
    ),
    "causal-grouped": lambda: large(
        "Attention", heads(4), heads(), heads(), is_causal=1, softcap=9.0
    ),
    "causal-padded": lambda: large(
        "Attention", heads(), heads(), heads(), f(1, LONG) > 0, is_causal=1
    ),
    "causal-past": lambda: large(
        "Attention", heads(), heads(), heads(), None, heads(), heads(), is_causal=1, outputs=3
    ),
    "causal-lengths": lambda: large(
        "Attention", heads(), heads(), heads(), None, None, None, np.array([LONG - 9]), is_causal=1
    ),
    "windowed": lambda: large(
        "Attention", heads(), heads(), heads(), is_causal=1, left_window_size=9
    ),
    "padded": lambda: large("Attention", heads(), heads(), heads(), f(1, 1, 1, LONG) > 0),
    "flex": lambda: large("ai.onnx.preview.FlexAttention", heads(), heads(), heads()),
    "fused-causal": lambda: large(
        f"{MS}Attention", tokens(), f(32, 96), f(96), ENDS[0], num_heads=2, unidirectional=1
    ),
    "multi-head": lambda: large(
        f"{MS}MultiHeadAttention", tokens(), tokens(), tokens(), num_heads=2, unidirectional=1
    ),
    "grouped": lambda: large(
        f"{MS}GroupQueryAttention",
        tokens(),
        tokens(16),
        tokens(16),
        None,
        None,
        *ENDS,
        num_heads=2,
        kv_num_heads=1,
        local_window_size=99,
    ),
    "linear-attention": lambda: large(
        "LinearAttention",
        tokens(),
        tokens(),
        tokens(),
        q_num_heads=2,
        kv_num_heads=2,
        update_rule="linear",
        outputs=2,
    ),
    "roi-align": lambda: large(
        "RoiAlign", f(*IMAGE), regions(500), indices(1, 501), output_height=7, output_width=7
    ),
    "roi-align-max": lambda: large(
        "RoiAlign",
        f(*IMAGE),
        regions(500),
        indices(1, 501),
        output_height=7,
        output_width=7,
        mode="max",
        sampling_ratio=8,
    ),
    "roi-pool": lambda: large(
        "MaxRoiPool", f(*IMAGE), np.pad(regions(500), [(0, 0), (1, 0)]), pooled_shape=[7, 7]
    ),
    "grid-sample": lambda: large("GridSample", f(*IMAGE), f(1, 200, 300, 2), mode="cubic"),
    "deform": lambda: large("DeformConv", f(*IMAGE), constant(f(16, 16, 3, 3)), f(1, 18, 198, 298)),
    "conv": lambda: large("Conv", f(*IMAGE), constant(f(16, 16, 11, 11))),
    "conv-transpose": lambda: large(
        "ConvTranspose", f(*IMAGE), constant(f(16, 4, 8, 8)), strides=[2, 2]
    ),
    "conv-transpose-long": lambda: large(
        "ConvTranspose", f(1, 64, 1000), constant(f(64, 1, 1024)), strides=[256]
    ),
    "max-pool": lambda: large("MaxPool", f(*IMAGE), kernel_shape=[13, 13], outputs=2),
    "average-pool": lambda: large("AveragePool", f(*IMAGE), kernel_shape=[13, 13], pads=[6] * 4),
    "lp-pool": lambda: large("LpPool", f(*IMAGE), kernel_shape=[13, 13], p=3),
    "lrn": lambda: large("LRN", f(*IMAGE), size=15),
    "resize-down": lambda: large(
        "Resize", f(*IMAGE), None, None, [1, 16, 20, 30], mode="cubic", antialias=1
    ),
    "resize-across": lambda: large(
        "Resize", f(1, 1, 10, 20000), None, None, [1, 1, 2000, 100], mode="linear"
    ),
    "nearest-across": lambda: large("Resize", f(1, 1, 10, 20000), None, None, [1, 1, 2001, 100]),
    "col2im": lambda: large("Col2Im", f(1, 49, 194 * 294), [200, 300], [7, 7]),
    "suppression": lambda: large(
        "NonMaxSuppression", boxes(20000), f(1, 8, 20000), [2000], [np.float32(0.5)]
    ),
    "top-k": lambda: large("TopK", f(16, 50000), [5000], outputs=2),
    "unique": lambda: large("Unique", indices(9999, 500000), outputs=4),
    "multinomial": lambda: large("Multinomial", f(4, 50000), sample_size=500, seed=1.0),
    "einsum": lambda: large(
        "Einsum", f(LONG, 16), f(LONG, 16), f(LONG, 16), equation="ad,bd,be->ae"
    ),
    "einsum-chain": lambda: large("Einsum", f(LONG), f(LONG), f(LONG, 16), equation="a,b,bc->ac"),
    "det": lambda: large("Det", f(8, 200, 200)),
    "dft": lambda: large("DFT", f(4, 65536, 2)),
    "dft-prime": lambda: large("DFT", f(4, 65537, 2)),
    "stft": lambda: large("STFT", f(1, 480000, 1), np.int64(160), constant(f(400))),
    "cumulative": lambda: large("CumSum", f(16, 50000), np.int64(1), exclusive=1, reverse=1),
    "log-cumulative": lambda: large("LogCumSumExp", f(16, LONG), axis=1),
    "loss": lambda: large("SoftmaxCrossEntropyLoss", f(256, 5000), indices(5000, 256), f(5000)),
    "scatter": lambda: large(
        "ScatterND", f(50000, 16), indices(50000, 9999, 1), f(9999, 16), reduction="add"
    ),
    "scatter-elements": lambda: large(
        "ScatterElements", f(50000, 16), indices(50000, 9999, 16), f(9999, 16)
    ),
    "gather": lambda: large("GatherND", f(50000, 16), indices(16, 99999, 2)),
    "nonzero": lambda: large("NonZero", f(*IMAGE) > 2),
    "compress": lambda: large("Compress", f(50000, 16), f(50000) > 0, axis=0),
    "reverse": lambda: large("ReverseSequence", f(LONG, 16, 16), indices(LONG, 16)),
    "pad": lambda: large("Pad", f(*IMAGE), [0, 0, 99, 99] * 2, mode="reflect"),
    "lstm": lambda: large(
        "LSTM", f(LONG, 4, 64), constant(f(1, 256, 64)), constant(f(1, 256, 64)), hidden_size=64
    ),
    "affine-grid": lambda: large("AffineGrid", f(4, 2, 3), [4, 1, 400, 600]),
    "causal-conv": lambda: large(
        "CausalConvWithState", f(1, 256, LONG), constant(f(256, 1, 32)), outputs=2
    ),
    "group-norm": lambda: large("GroupNormalization", f(*IMAGE), f(16), f(16), num_groups=4),
    "hardmax": lambda: large("Hardmax", f(16, 50000)),
}
