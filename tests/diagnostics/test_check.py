"""Faults are planted in the compiler: it lowers one op as another, or spoils a pass."""

import numpy as np
import pytest
from onnx import TensorProto

import plait
from plait import compiler
from plait.devices.cpu.device import CpuDevice
from plait.devices.cpu.host import detect_host
from plait.diagnostics.check import Finding, check
from plait.diagnostics.reference import is_rounding
from plait.errors import RunValueError
from plait.ir.rewriting import rewrite
from plait.ops import elementwise as ew
from plait.ops.composites.halves import Halves
from plait.ops.weights import QuantizedMatMul
from support.onnx_models import make_model, node
from support.reported import classifier, features, looping

RISING = np.linspace(1, 2, 64, dtype=np.float32)


def plant(monkeypatch, origin, right, wrong):
    lower = CpuDevice.lower

    def faulty(device, area, schedule=None):
        victims = [x for x in area.nodes if x.op == right and origin in x.origin.text]
        with monkeypatch.context() as patch:
            for victim in victims:
                patch.setattr(victim, "op", wrong)
            return lower(device, area, schedule)

    monkeypatch.setattr(CpuDevice, "lower", faulty)


def verdict_on(nodes, inputs, weights=None, **options):
    model = make_model(nodes, inputs, nodes[-1].output, weights)
    return check(plait.load(model, **options), inputs)


@pytest.mark.parametrize(("model", "more"), [(classifier, {}), (looping, {"trips": 3})])
def test_a_right_model_agrees(model, more):
    verdict = check(plait.load(model()), features() | more)
    assert (verdict.finding, verdict.node) == (Finding.AGREES, None) and verdict.differences[
        0
    ] < 1e-5


@pytest.mark.parametrize(
    ("origin", "right", "wrong"),
    [
        ("node 'bias' (Add)", ew.ADD, ew.SUBTRACT),
        ("node 'squash' (Tanh)", ew.TANH, ew.ERF),
        ("node 'chances' (Softmax)", ew.EXP, ew.LOGISTIC),
    ],
)
def test_a_fault_in_a_fused_kernel_is_traced_to_its_node(monkeypatch, origin, right, wrong):
    plant(monkeypatch, origin, right, wrong)
    verdict = check(plait.load(classifier(), cache=False), features())
    assert (verdict.finding, verdict.node) == (Finding.KERNEL, origin) and origin in verdict.message


@pytest.mark.parametrize("control", ["actors", "native"])
def test_a_fault_within_a_loop_is_traced_to_its_node(monkeypatch, control):
    plant(monkeypatch, "squash", ew.TANH, ew.ERF)
    model = plait.load(looping(), cache=False, control=control)
    assert check(model, features() | {"trips": 3}).node == "node 'squash' (Tanh)"


def test_a_fault_that_only_a_super_kernel_has_is_traced_to_it(monkeypatch):
    lower_region = CpuDevice.lower_region

    def faulty(*arguments):
        with monkeypatch.context() as patch:
            plant(patch, "squash", ew.TANH, ew.ERF)
            return lower_region(*arguments)

    monkeypatch.setattr(CpuDevice, "lower_region", faulty)
    model = plait.load(looping(), cache=False, control="native")
    verdict = check(model, features() | {"trips": 3})
    assert (verdict.finding, verdict.node) == (Finding.SUPER_KERNEL, "node 'looped' (Loop)")


def test_a_fault_in_a_pass_is_traced_to_it(monkeypatch):
    def fold_scales(graph):
        return rewrite(
            graph, lambda b, x, inputs: b.emit(ew.ERF, *inputs) if x.op == ew.TANH else None
        )

    monkeypatch.setattr(compiler._Compilation, "_fold_scales", staticmethod(fold_scales))
    verdict = check(plait.load(classifier(), cache=False), features())
    assert verdict.finding is Finding.PASS and "`fold_scales`" in verdict.message


def test_rounding_that_the_model_magnifies_is_no_fault():
    nodes = [node("MatMul", "x w", "a"), node("Mul", "a large", "b"), node("Sin", "b", "c")]
    random = np.random.default_rng(0)
    x, w = (random.standard_normal(shape, np.float32) for shape in ((8, 999), (999, 8)))
    verdict = verdict_on(nodes, {"x": x}, {"w": w, "large": np.float32(1000)})
    assert verdict.finding is Finding.ROUNDING and verdict.is_good


@pytest.mark.parametrize(
    "nodes",
    [
        [node("Sub", "x z", "faulty"), node("ArgMax", "faulty", "y")],
        [
            node("Ceil", "x", "whole"),
            node("ReduceSum", "whole", "count"),
            node("Sub", "count one", "faulty"),
            node("Cast", "faulty", "y", to=TensorProto.INT64),
        ],
        [
            node("Ceil", "x", "whole"),
            node("Div", "whole one", "steps"),
            node("Ceil", "steps", "count"),
            node("Sub", "count one", "faulty"),
            node("Cast", "faulty", "y", to=TensorProto.INT64),
        ],
    ],
)
def test_a_fault_beside_an_exact_op_is_not_taken_for_rounding(monkeypatch, nodes):
    plant(monkeypatch, "faulty", ew.SUBTRACT, ew.ADD)
    inputs = {"x": RISING, "z": 2 * RISING, "one": np.ones(1, np.float32)}
    assert verdict_on(nodes, inputs, cache=False).node == "node 'faulty' (Sub)"


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("mask", [-1e4, np.finfo(np.float32).min])
def test_a_mask_hides_no_fault(monkeypatch, fuse, mask):
    nodes = [node("Where", "hidden mask x", "masked"), node("Add", "masked z", "faulty")]
    inputs = {"hidden": RISING > 1.2, "mask": np.float32(mask), "x": RISING, "z": RISING / 9}
    plant(monkeypatch, "faulty", ew.ADD, ew.SUBTRACT)
    for rest in ([], [node("Softmax", "faulty", "y")]):
        verdict = verdict_on(nodes + rest, inputs, cache=False, fuse=fuse)
        assert verdict.node == "node 'faulty' (Add)"


def test_an_error_is_traced_to_its_cause_unless_the_reference_has_it_too(monkeypatch):
    nodes = [node("Sub", "i k", "faulty"), node("Gather", "x faulty", "y")]
    inputs = {"x": RISING, "i": np.array([60, 61]), "k": np.array([9, 9])}
    with pytest.raises(IndexError, match="node 'y'"):
        verdict_on(nodes, inputs | {"k": -inputs["k"]})
    with monkeypatch.context() as patch:
        plant(patch, "faulty", ew.SUBTRACT, ew.ADD)
        verdict = verdict_on(nodes, inputs, cache=False)
    assert verdict.node == "node 'faulty' (Sub)" and "out of range" in verdict.message

    def fold_scales(graph):
        return rewrite(graph, lambda b, x, xs: b.emit(ew.ADD, *xs) if x.op == ew.SUBTRACT else None)

    monkeypatch.setattr(compiler._Compilation, "_fold_scales", staticmethod(fold_scales))
    assert verdict_on(nodes, inputs, cache=False).finding is Finding.PASS


def test_a_reference_that_fails_with_noise_shows_nothing():
    def reference(step):
        raise RunValueError("the sizes 156 and 155 should be equal")

    assert not is_rounding([RISING], [2 * RISING], reference)


def test_the_nan_that_reaches_an_output_is_the_one_named():
    nodes = [
        node("Log", "x", "masked"),
        node("IsNaN", "masked", "is_bad"),
        node("Where", "is_bad x masked", "clean"),
        node("Sqrt", "clean", "root"),
        node("Exp", "root", "y"),
    ]
    x = np.array([-1, 4], np.float32)
    verdict = verdict_on(nodes, {"x": x})
    assert (verdict.finding, verdict.node) == (Finding.NAN, "node 'root' (Sqrt)")
    verdict = verdict_on(nodes[:3], {"x": x})
    assert verdict.is_good and "'masked' (Log), but reaches no output" in verdict.message
    assert verdict_on(nodes[:1], {"x": x * np.nan}).node == "the input 'x'"


def test_a_model_that_draws_random_numbers_can_be_checked():
    nodes = [node("RandomNormalLike", "x", "noise"), node("Add", "x noise", "y")]
    assert verdict_on(nodes, features()).finding is Finding.AGREES


def verdict_on_rounded_layers(**options):
    random = np.random.default_rng(0)
    weights = {
        "w": random.integers(0, 256, (300, 10, 16), np.uint8),
        "scales": random.uniform(-0.1, 0.1, (300, 10)).astype(np.float32),
    }
    sizes = {"K": 300, "N": 300, "block_size": 32, "accuracy_level": 4, "domain": "com.microsoft"}
    nodes = [node("MatMulNBits", f"{x} w scales", y, **sizes) for x, y in ("xh", "hy")]
    inputs = {"x": random.standard_normal((2, 9, 300), np.float32)}
    model = make_model(nodes, inputs, ["y"], weights)
    model.opset_import.add(domain="com.microsoft", version=1)
    return check(plait.load(model, cache=False, **options), inputs)


@pytest.mark.skipif(not detect_host().machine.dot_bytes, reason="no product here is rounded")
def test_rounding_that_the_model_asks_for_is_no_fault():
    verdict = verdict_on_rounded_layers()
    assert verdict.finding is Finding.ROUNDING and "accuracy_level=4" in verdict.message
    assert verdict.differences[0] > 1e-3
    assert verdict_on_rounded_layers(exact=True).finding is Finding.AGREES


def test_rounding_that_the_model_asks_for_hides_no_smaller_fault(monkeypatch):
    pack = QuantizedMatMul.pack

    def spoilt(op, codes, zeros, scales, panels):
        pack(op, codes, zeros, scales * 1.001, panels)

    monkeypatch.setattr(QuantizedMatMul, "pack", spoilt)
    verdict = verdict_on_rounded_layers()
    assert verdict.finding is Finding.PASS and "pack_weights" in verdict.message


def test_a_nan_behind_a_mask_is_blamed_on_its_source():
    inputs = dict(zip("qkv", np.ones((3, 1, 2, 99, 8), np.float32), strict=True))
    inputs["v"][:, :, -1] = np.nan
    model = make_model([node("Attention", "q k v", "y", is_causal=1)], inputs, ["y"], opset=23)
    verdict = check(plait.load(model), inputs)
    assert (verdict.finding, verdict.node) == (Finding.NAN, "the input 'v'")


def verdict_on_half_norm(scale, *squaring):
    """Its mask overflows too, and does no harm."""
    nodes = [
        node("Cast", "lowest", "mask", to=TensorProto.FLOAT16),
        node("Cast", "x", "h", to=TensorProto.FLOAT16),
        node("Max", "h mask", "masked"),
        *squaring,
        node("ReduceMean", "squares", "mean"),
        node("Sqrt", "mean", "root"),
        node("Div", "masked root", "y"),
    ]
    return verdict_on(nodes, {"x": RISING * scale, "lowest": np.float32([-1e9])}, cache=False)


@pytest.mark.parametrize(("scale", "finding"), [(1, "agrees"), (300, "range"), (5e-5, "range")])
def test_a_cast_beyond_the_range_of_float16_is_named(scale, finding):
    verdict = verdict_on_half_norm(
        scale,
        node("Mul", "x x", "wide"),
        node("Cast", "wide", "squares", to=TensorProto.FLOAT16),
    )
    assert verdict.finding == finding and verdict.is_good == (finding == "agrees")
    assert verdict.node == (None if verdict.is_good else "node 'squares' (Cast)")


def test_a_translation_that_rounded_after_each_op_would_be_caught(monkeypatch):
    squaring = node("Mul", "masked masked", "squares")
    assert verdict_on_half_norm(300, squaring).finding is Finding.AGREES
    monkeypatch.setattr(Halves, "emit", lambda halves, op, inputs: halves._emit(op, *inputs))
    verdict = verdict_on_half_norm(300, squaring)
    assert (verdict.finding, verdict.node) == (Finding.RANGE, "node 'squares' (Mul)")
