"""GroupQueryAttention's cache in a jitted loop, against ONNX Runtime a step at a time."""

import numpy as np
import pytest

import plait
from plait.transforms import grow
from support.onnx_models import make_model, node, run_onnxruntime

BATCH, HEADS, SHARED, SIZE = 2, 4, 2, 16


def decoder(room):
    attributes = {"num_heads": HEADS, "kv_num_heads": SHARED, "domain": "com.microsoft"}
    nodes = [
        node("Slice", "x zero width two", "k"),
        node("Neg", "k", "v"),
        node("GroupQueryAttention", "x k v keys values last total", "y k2 v2", **attributes),
    ]
    inputs = {
        "x": ("float32", [BATCH, "tokens", HEADS * SIZE]),
        **dict.fromkeys(["keys", "values"], ("float32", [BATCH, SHARED, room, SIZE])),
        "last": ("int32", [BATCH]),
        "total": ("int32", []),
    }
    weights = {"zero": [0], "two": [2], "width": [SHARED * SIZE]}
    model = make_model(nodes, inputs, ["y", "k2", "v2"], weights)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


def decode(model, x, keys, values, lasts, totals):
    for step in range(len(lasts)):
        outputs = model(x=x, keys=keys, values=values, last=lasts[step], total=totals[step])
        x, keys, values = outputs["y"][:, -1:], outputs["k2"], outputs["v2"]
    return x, keys, values


# The room in the cache at first, the tokens of the first step, and each step's last positions.
CASES = {
    "a padded prompt": (0, 5, [(4 + n, 1 + n) for n in range(20)]),
    "a past": (7, 1, [(7 + n, 3 + n) for n in range(12)]),
    "room to spare": (12, 1, [(2 + n, 5 + n) for n in range(7)]),
    "too little room": (8, 1, [(2 + n, 5 + n) for n in range(10)]),
    "going back": (9, 1, [(5, 5), (6, 6), (7, 7), (3, 8), (4, 2), (8, 3)]),
    "no step": (3, 1, []),
}


@pytest.mark.parametrize(
    ("control", "room"), [("actors", "room"), ("native", "room"), ("auto", 12)]
)
def test_the_cache_is_written_in_place(control, room, monkeypatch):
    proto, random, calls = decoder(room), np.random.default_rng(0), []
    append_into = grow.append_into
    monkeypatch.setattr(grow, "append_into", lambda *x: calls.append(x) or append_into(*x))
    jitted, model = plait.jit(decode, control=control, cache=False), plait.load(proto)

    def reference(**inputs):
        arrays = {name: np.asarray(x) for name, x in inputs.items()}
        return dict(zip(["y", "k2", "v2"], run_onnxruntime(proto, arrays), strict=True))

    for length, tokens, steps in CASES.values():
        if room in ("room", length):
            x = random.standard_normal((BATCH, tokens, HEADS * SIZE), np.float32)
            caches = random.standard_normal((2, BATCH, SHARED, length, SIZE), np.float32)
            lasts, before = np.int32(steps).reshape(-1, BATCH), caches.copy()
            arguments = x, *caches, lasts, lasts.max(1) + 1
            pairs = zip(jitted(model, *arguments), decode(reference, *arguments), strict=True)
            for actual, expected in pairs:
                np.testing.assert_allclose(actual, expected, 0, 1e-5, strict=True)
            np.testing.assert_array_equal(caches, before)
    assert len(calls) >= 2


def test_under_repeat():
    proto, random = decoder("room"), np.random.default_rng(0)
    model = plait.load(proto)

    def step(state):
        x, keys, values = state
        total = keys.shape[2] + 1
        last = np.full(BATCH, total - 1, np.int32)
        outputs = model(x=x, keys=keys, values=values, last=last, total=np.int32(total))
        return outputs["y"], outputs["k2"], outputs["v2"]

    x = random.standard_normal((BATCH, 1, HEADS * SIZE), np.float32)
    state = expected = (x, *random.standard_normal((2, BATCH, SHARED, 3, SIZE), np.float32))
    for total in range(4, 14):
        numbers = np.full(BATCH, total - 1, np.int32), np.array(total, np.int32)
        names = (spec.name for spec in model.inputs)
        expected = run_onnxruntime(proto, dict(zip(names, (*expected, *numbers), strict=True)))
    for actual, wanted in zip(plait.jit(step).repeat(10, state), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, 0, 1e-5, strict=True)
