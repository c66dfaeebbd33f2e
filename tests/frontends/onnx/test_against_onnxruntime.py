"""Operators with many attributes, on seeded random sizes that the model leaves symbolic."""

import random
from functools import partial

import numpy as np
import pytest

from support.nearest import resized
from support.onnx_models import make_model, node, run_compiled, run_interpreted, run_onnxruntime

INT64 = np.iinfo(np.int64)
REDUCTIONS = ["add", "mul", "max", "min"]


class Draw(random.Random):
    def ints(self, low, high, count):
        return [self.randint(low, high) for _ in range(count)]

    def floats(self, *shape):
        return np.random.default_rng(self.getrandbits(32)).standard_normal(shape, np.float32)

    def indices(self, size, *shape):
        return np.random.default_rng(self.getrandbits(32)).integers(-size, size, shape)

    def boxes(self, *shape):
        """Two corners, of which the first is nearer the origin."""
        first, sides = self.floats(*shape, 2) * 3 + 3, abs(self.floats(*shape, 2)) * 5
        return np.concatenate([first, first + sides], -1)

    def window(self, *, dilated=True):
        """The attributes of a window, and spatial sizes that hold it."""
        rank = self.choice([1, 2, 2, 3])
        window, dilations = self.ints(1, 4, rank), self.ints(1, 1 + dilated, rank)
        attributes = {"kernel_shape": window, "strides": self.ints(1, 3, rank)}
        if self.random() < 0.3:
            # ONNX Runtime ignores dilations here, and crops where a stride exceeds the window.
            attributes["strides"] = list(map(min, attributes["strides"], window))
            attributes["auto_pad"] = self.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
        else:
            attributes["pads"] = [self.randrange(size) for size in window * 2]
            attributes["dilations"] = dilations
        extents = [(size - 1) * d + 1 for size, d in zip(window, dilations, strict=True)]
        return attributes, [extent + self.randrange(7) for extent in extents]


def conv(draw):
    (attributes, space), (groups, each, out) = draw.window(), draw.ints(1, 3, 3)
    weights = {"w": draw.floats(groups * out, each, *attributes["kernel_shape"])}
    weights["b"] = draw.floats(groups * out)
    x = draw.floats(draw.randint(1, 2), groups * each, *space)
    return node("Conv", "x w b", "y", group=groups, **attributes), x, weights


def conv_transpose(draw):
    (attributes, space), (groups, each, out) = draw.window(), draw.ints(1, 3, 3)
    weights = {"w": draw.floats(groups * each, out, *attributes["kernel_shape"])}
    weights["b"] = draw.floats(groups * out)
    if "pads" in attributes:
        attributes["output_padding"] = [draw.randrange(s) for s in attributes["strides"]]
    x = draw.floats(draw.randint(1, 2), groups * each, *space)
    return node("ConvTranspose", "x w b", "y", group=groups, **attributes), x, weights


def pool(op_type, outputs, draw, **more):
    attributes, space = draw.window()
    attributes["ceil_mode"] = draw.randrange(2) if "pads" in attributes else 0
    return node(op_type, "x", outputs, **attributes, **more), draw.floats(2, 3, *space), {}


def max_pool(draw):
    return pool("MaxPool", draw.choice(["y", "y at"]), draw, storage_order=draw.randrange(2))


def average_pool(draw):
    return pool("AveragePool", "y", draw, count_include_pad=draw.randrange(2))


def lp_pool(draw):
    return pool("LpPool", "y", draw, p=draw.randint(1, 3))


def slice_(draw):
    rank = draw.randint(1, 3)
    axes = draw.sample(range(-rank, 0), draw.randint(1, rank))
    bounds = [*range(-8, 9), INT64.min, -(10**6), 10**6]
    weights = {
        "starts": draw.choices([*bounds, INT64.max], k=len(axes)),
        "ends": draw.choices(bounds, k=len(axes)),
        "axes": axes,
        "steps": draw.choices([1, 1, 2, 3, -1, -2], k=len(axes)),
    }
    return (
        node("Slice", "x starts ends axes steps", "y"),
        draw.floats(*draw.ints(0, 7, rank)),
        weights,
    )


def pad(draw):
    rank, mode = draw.randint(1, 3), draw.choice(["constant", "edge", "reflect", "wrap"])
    weights = {"pads": draw.ints(-1, 3, 2 * rank), "value": np.float32(7)}
    return node("Pad", "x pads value", "y", mode=mode), draw.floats(*draw.ints(6, 9, rank)), weights


def resize(draw):
    transformations = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    attributes = {
        "mode": draw.choice(["nearest", "nearest", "linear", "cubic"]),
        "nearest_mode": draw.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
        "coordinate_transformation_mode": draw.choice([*transformations, "half_pixel_symmetric"]),
    }
    x = draw.floats(2, 3, *draw.ints(4, 9, 2))
    if draw.random() < 0.5:
        weights = {"sizes": [2, 3, *draw.ints(1, 15, 2)]}
        return node("Resize", "x _ _ sizes", "y", **attributes), x, weights
    weights = {"scales": np.float32([1, 1, *draw.choices([0.5, 0.7, 1, 1.5, 2, 2, 3], k=2)])}
    return node("Resize", "x _ scales", "y", **attributes), x, weights


def matmul(draw):
    batch, (m, k, n) = draw.ints(1, 3, draw.randrange(3)), draw.ints(1, 20, 3)
    left = [draw.choice([1, size]) for size in batch] + [m, k]
    right = [draw.choice([1, size]) for size in batch[draw.randrange(3) :]] + [k, n]
    left, right = (shape if draw.random() < 0.8 else [k] for shape in (left, right))
    return node("MatMul", "x w", "y"), draw.floats(*left), {"w": draw.floats(*right)}


def einsum(draw):
    sizes = dict(zip("abcde", draw.ints(1, 4, 5), strict=True))
    operands = ["".join(draw.sample("abcde", draw.randint(1, 4))) for _ in range(3)]
    letters = sorted(set("".join(operands)))
    output = "".join(draw.sample(letters, draw.randint(0, len(letters))))
    x, v, w = (draw.floats(*map(sizes.get, operand)) for operand in operands)
    equation = f"{','.join(operands)}->{output}"
    return node("Einsum", "x v w", "y", equation=equation), x, {"v": v, "w": w}


def top_k(draw):
    shape, axis = draw.ints(1, 6, 2), draw.randrange(3)
    shape.insert(axis, draw.choice([3, 40, 700]))
    operator = node("TopK", "x k", "y at", axis=axis, largest=draw.randrange(2))
    return operator, (draw.floats(*shape) * 9).round(), {"k": [draw.randint(1, shape[axis])]}


def cum_sum(draw):
    operator = node("CumSum", "x axis", "y", exclusive=draw.randrange(2), reverse=draw.randrange(2))
    return operator, draw.floats(*draw.ints(1, 20, 3)), {"axis": draw.randrange(-3, 3)}


def unique(draw):
    axis = draw.choice([{}, {"axis": 0}, {"axis": -1}])
    operator = node("Unique", "x", "y at inverse counts", sorted=draw.randrange(2), **axis)
    return operator, abs(draw.floats(*draw.ints(1, 9, 2))).round(), {}


def scatter_elements(draw):
    shape, axis = draw.ints(2, 9, 3), draw.randrange(3)
    part = [draw.randint(1, size + 5 * (n == axis)) for n, size in enumerate(shape)]
    weights = {"i": draw.indices(shape[axis], *part), "u": draw.floats(*part)}
    operator = node("ScatterElements", "x i u", "y", axis=axis, reduction=draw.choice(REDUCTIONS))
    return operator, draw.floats(*shape), weights


def scatter_nd(draw):
    shape, outer, depth = (
        draw.ints(1, 12, 3),
        draw.ints(1, 5, draw.randrange(3)),
        draw.randint(1, 3),
    )
    points = np.stack([draw.indices(size, *outer) for size in shape[:depth]], -1)
    weights = {"i": points, "u": draw.floats(*outer, *shape[depth:])}
    operator = node("ScatterND", "x i u", "y", reduction=draw.choice(REDUCTIONS))
    return operator, draw.floats(*shape), weights


def gather_nd(draw):
    shape, batch = draw.ints(1, 7, 4), draw.randrange(2)
    outer, sizes = shape[:batch] + draw.ints(1, 5, 2), shape[batch : batch + draw.randint(1, 3)]
    points = np.stack([draw.indices(size, *outer) for size in sizes], -1)
    return node("GatherND", "x i", "y", batch_dims=batch), draw.floats(*shape), {"i": points}


def dft(draw):
    length, parts = draw.choice([1, 6, 64, 67, 90, 409, 512]), draw.randint(1, 2)
    onesided = draw.randrange(2) if parts == 1 else 0
    operator = node(
        "DFT", "x n", "y", onesided=onesided, inverse=draw.randrange(2) * (1 - onesided)
    )
    return operator, draw.floats(2, length + draw.randrange(2), parts) / length, {"n": length}


def stft(draw):
    length = draw.choice([8, 20, 128])
    weights = {"step": draw.randint(1, 9), "window": draw.floats(length) / length}
    operator = node("STFT", "x step window", "y", onesided=draw.randrange(2))
    return operator, draw.floats(2, length + draw.randrange(30), 1), weights


def grid_sample(draw):
    mode = draw.choice(["nearest", "linear", "cubic"])
    rank = 2 if mode == "cubic" else draw.randint(2, 3)
    padding = draw.choice(["zeros", "border", "reflection"])
    operator = node(
        "GridSample", "x at", "y", mode=mode, padding_mode=padding, align_corners=draw.randrange(2)
    )
    grid = draw.floats(2, *draw.ints(1, 6, rank), rank)
    return operator, draw.floats(2, 3, *draw.ints(2, 9, rank)), {"at": grid}


def roi_align(draw):
    operator = node(
        "RoiAlign",
        "x rois images",
        "y",
        coordinate_transformation_mode=draw.choice(["half_pixel", "output_half_pixel"]),
        mode=draw.choice(["avg", "max"]),
        output_height=draw.randint(1, 4),
        output_width=draw.randint(1, 4),
        sampling_ratio=draw.randrange(3),
        spatial_scale=draw.choice([0.5, 1.0]),
    )
    weights = {"rois": draw.boxes(5), "images": draw.ints(0, 1, 5)}
    return operator, draw.floats(2, 3, *draw.ints(4, 15, 2)), weights


def max_roi_pool(draw):
    operator = node(
        "MaxRoiPool", "x rois", "y", pooled_shape=draw.ints(1, 4, 2), spatial_scale=0.75
    )
    rois = np.column_stack([np.float32(draw.ints(0, 1, 5)), draw.boxes(5)])
    return operator, draw.floats(2, 3, *draw.ints(4, 15, 2)), {"rois": rois}


def non_max_suppression(draw):
    count = draw.randint(1, 60)
    weights = {"boxes": draw.boxes(2, count), "most": [draw.randrange(30)]}
    weights |= {"iou": np.float32([draw.random() / 2]), "bar": draw.floats(1)}
    inputs, centred = draw.choice(["boxes x most iou bar", "boxes x most iou"]), draw.randrange(2)
    operator = node("NonMaxSuppression", inputs, "y", center_point_box=centred)
    return operator, draw.floats(2, 3, count).round(1), weights


def col2im(draw):
    block, strides, dilations = (draw.ints(1, 3, 2) for _ in range(3))
    pads, image = draw.ints(0, 2, 4), draw.ints(7, 12, 2)
    room = np.add(image, pads[:2]) + pads[2:] - np.multiply(np.subtract(block, 1), dilations) - 1
    x = draw.floats(2, 3 * np.prod(block), np.prod(room // strides + 1))
    operator = node("Col2Im", "x image block", "y", strides=strides, dilations=dilations, pads=pads)
    return operator, x, {"image": image, "block": block}


def deform_conv(draw):
    window, strides, space = draw.ints(1, 3, 2), draw.ints(1, 2, 2), draw.ints(3, 8, 2)
    (groups, sharing), taps = draw.ints(1, 2, 2), np.prod(window)
    outer = (np.subtract(space, window) + 2) // strides + 1
    weights = {"w": draw.floats(6, 4 // groups, *window), "b": draw.floats(6)}
    weights["at"] = draw.floats(2, 2 * sharing * taps, *outer)
    weights["mask"] = draw.floats(2, sharing * taps, *outer)
    attributes = {"group": groups, "offset_group": sharing, "strides": strides, "pads": [1] * 4}
    return (
        node("DeformConv", "x w at b mask", "y", **attributes),
        draw.floats(2, 4, *space),
        weights,
    )


def det(draw):
    size = draw.choice([*range(1, 10), 33, 50])
    return (
        node("Det", "x", "y"),
        draw.floats(*draw.ints(1, 3, draw.randrange(3)), size, size) / max(2, size**0.5 / 1.6),
        {},
    )


def recurrent(draw):
    op_type, gates = draw.choice([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
    direction = draw.choice(["forward", "reverse", "bidirectional"])
    ways, (steps, batch, width, hidden) = 1 + (direction == "bidirectional"), draw.ints(1, 9, 4)
    shapes = {
        "w": (gates * hidden, width),
        "r": (gates * hidden, hidden),
        "b": (2 * gates * hidden,),
    }
    weights = {name: draw.floats(ways, *shape) / 2 for name, shape in shapes.items()}
    weights["lengths"] = np.int32(draw.ints(1, steps, batch))
    more = {"linear_before_reset": draw.randrange(2)} if op_type == "GRU" else {}
    inputs = draw.choice(["x w r b", "x w r b lengths"])
    operator = node(op_type, inputs, "y h", direction=direction, hidden_size=hidden, **more)
    return operator, draw.floats(steps, batch, width), weights


def attention(draw):
    (shared, each), (length, width) = draw.ints(1, 3, 2), draw.ints(1, 20, 2)
    weights = {name: draw.floats(2, shared, length + 3, width) for name in "kv"}
    weights["mask"] = draw.floats(length, length + 3)
    inputs = draw.choice(["x k v", "x k v mask"])
    operator = node("Attention", inputs, "y", is_causal=draw.randrange(2))
    return operator, draw.floats(2, shared * each, length, width), weights


def qlinear_conv(draw):
    (attributes, space), (each, out) = draw.window(), draw.ints(1, 9, 2)
    weights = {"w": draw.indices(60, out, each, *attributes["kernel_shape"]).astype(np.int8)}
    weights |= {"s": np.float32(1 / 32), "ws": np.float32(2.0 ** -np.array(draw.ints(6, 9, out)))}
    weights |= {"z": np.uint8(draw.randrange(256)), "wz": np.zeros(out, np.int8)}
    x = draw.indices(128, 2, each, *space).astype(np.uint8)
    return node("QLinearConv", "x s z w ws wz s z", "y", **attributes), x, weights


CASES = [
    *(conv, conv_transpose, deform_conv, qlinear_conv, max_pool, average_pool, lp_pool),
    *(slice_, pad, resize, grid_sample, roi_align, max_roi_pool, col2im),
    *(matmul, einsum, det, recurrent, attention, dft, stft, cum_sum),
    *(top_k, unique, non_max_suppression, scatter_elements, scatter_nd, gather_nd),
]
OPSETS = {attention: 23, max_roi_pool: 21, roi_align: 21}  # ONNX Runtime lacks them at 22


def compare(case, seed, run):
    operator, x, weights = case(Draw(seed))
    inputs = {"x": (x.dtype, [None] * x.ndim)}
    model = make_model([operator], inputs, list(operator.output), weights, OPSETS.get(case, 22))
    settings = {attribute.name: attribute.s.decode() for attribute in operator.attribute}
    if "sizes" in weights and settings["mode"] == "nearest":
        ways = settings["coordinate_transformation_mode"], settings["nearest_mode"]
        results = [resized(x, weights["sizes"], *ways)]
    else:
        results = run_onnxruntime(model, {"x": x})
    for got, wanted in zip(run(model, {"x": x}), results, strict=True):
        message = f"seed {seed}, {x.shape}: {operator}"
        np.testing.assert_allclose(got, wanted, 1e-4, 1e-4, err_msg=message, strict=True)


@pytest.mark.parametrize("case", CASES)
def test_interpreted_results_agree(case):
    for seed in range(15):
        compare(case, seed, run_interpreted)


@pytest.mark.parametrize("case", CASES)
def test_compiled_results_agree(case):
    for seed in range(2):
        compare(case, seed, run_compiled)


@pytest.mark.conformance
@pytest.mark.parametrize("case", [attention, max_roi_pool, resize, roi_align])
def test_results_on_a_gpu_agree(simulated_gpu, case):
    for seed in range(4):
        compare(case, seed, partial(run_compiled, device="cuda"))


@pytest.mark.conformance
@pytest.mark.parametrize("case", CASES)
def test_more_results_agree(case):
    for seed in range(15, 50):
        compare(case, seed, run_interpreted)
    for seed in range(2, 8):
        compare(case, seed, run_compiled)
