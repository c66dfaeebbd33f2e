"""QDQ models run on integers, and give what the ONNX operators define."""

import numpy as np
import pytest

import plait
from support.onnx_models import make_model, node, run_interpreted


def network(dtype, zero):
    """Its scales are powers of two, so the float32 form is exact too."""
    random, nodes = np.random.default_rng(0), []
    weights = {"zero": np.array(zero, dtype), "scale": np.float32(0.5)}

    def rounded(name):
        nodes.append(node("QuantizeLinear", f"{name} scale zero", f"{name}q"))
        nodes.append(node("DequantizeLinear", f"{name}q scale zero", f"{name}d"))
        return f"{name}d"

    def weight(name, axis, *shape):
        weights[name] = random.integers(-128, 128, shape, np.int8)
        weights[f"{name}s"] = 2 ** random.integers(-10, -7, shape[axis]).astype(np.float32)
        nodes.append(node("DequantizeLinear", f"{name} {name}s", f"{name}d", axis=axis))
        return f"{name}d"

    def layer(op_type, inputs, output, **attributes):
        nodes.append(node(op_type, " ".join(inputs), output, **attributes))
        return rounded(output)

    same = {"pads": [1] * 4}
    a = layer("Conv", [rounded("x"), weight("w1", 0, 64, 3, 3, 3)], "a", **same)
    b = layer("MaxPool", [a], "b", kernel_shape=[3, 3], strides=[2, 2], **same)
    c = layer("Conv", [b, weight("w2", 0, 64, 1, 3, 3)], "c", group=64, **same)
    d = layer("Add", [b, layer("Conv", [c, weight("w3", 0, 64, 64, 1, 1)], "e")], "d")
    y = layer("Gemm", [layer("Flatten", [d], "f"), weight("w4", 0, 9, 64 * 20)], "y", transB=1)
    inputs = {"x": random.normal(0, 30, (2, 3, 8, 9)).astype(np.float32)}
    return make_model(nodes, inputs, [y], weights), inputs


@pytest.mark.parametrize(("dtype", "zero"), [(np.uint8, 100), (np.int8, -128)])
def test_a_qdq_network_is_exact_and_small(dtype, zero):
    proto, inputs = network(dtype, zero)
    model, (expected,) = plait.load(proto), run_interpreted(proto, inputs)
    assert len(np.unique(expected)) > 4
    np.testing.assert_array_equal(model(inputs)["yd"], expected, strict=True)
    weights = model._dispatcher.compiled.variants[0].plan.weights
    assert max(w.size for w in weights if w.dtype == np.float32) < 100
