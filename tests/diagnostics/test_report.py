import json
import re

import numpy as np
import pytest

import plait
from support.onnx_models import make_model, node
from support.reported import (
    HOSTILE,
    area_under,
    classifier,
    features,
    hostile,
    jacobi,
    looping,
    smoothed,
)


def data_of(report, tmp_path):
    report.save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    return json.loads(re.search(r'<script id="data"[^>]*>(.*?)</script>', page)[1])


def test_a_kernel_lists_the_nodes_that_it_computes():
    report = plait.explain(plait.load(classifier()), features())
    assert [(kernel.pattern, kernel.origins) for kernel in report.kernels] == [
        ("contraction", ("node 'hidden' (MatMul)", "node 'bias' (Add)", "node 'squash' (Tanh)")),
        ("contraction", ("node 'scores' (MatMul)",)),
        ("reduce", ("node 'chances' (Softmax)",)),
    ]
    assert report.fallbacks == [] and "a contraction reads each element many times" in str(report)


def test_a_shared_constant_lends_no_origin_to_another_kernel():
    nodes = [node("Mul", "x two", "a"), node("MatMul", "a a", "b"), node("Div", "two b", "c")]
    model = make_model(nodes, {"x": ("float32", [8, 8])}, ["c"], {"two": np.float32(2)})
    _, product = plait.explain(plait.load(model), x=np.ones((8, 8), np.float32)).kernels
    assert product.origins == ("node 'b' (MatMul)", "node 'c' (Div)")


@pytest.mark.parametrize("fuse", [True, False])
def test_the_kernels_are_those_that_a_call_launches(fuse):
    model = plait.load(classifier(), fuse=fuse)
    before = plait.stats().kernel_launches
    model(features())
    launches = plait.stats().kernel_launches - before
    report = plait.explain(model, features())
    assert len(report.kernels) == launches and ("fusion is turned off" in str(report)) != fuse


def test_the_peak_follows_the_sizes_of_the_call():
    model = plait.load(classifier(), threads=1)
    small, large = (plait.explain(model, features(rows)).peak_bytes for rows in (1000, 2000))
    assert large - small == pytest.approx(1000 * 4 * (128 + 32 + 32), rel=0.05)


@pytest.mark.parametrize("control", ["actors", "native"])
def test_a_stencil_is_told_truly(control, tmp_path):
    report = plait.explain(plait.jit(jacobi, control=control), np.ones((200, 200)), 3)
    data = data_of(report, tmp_path)
    (number, stencil), *_ = ((n, x) for n, x in enumerate(data["units"]) if len(x["lines"]) == 2)
    assert [line.split()[0] for line in stencil["lines"]] == ["sums", "u[1:-1,"]
    assert stencil["time"]["bytes"] == 3 * 8 * (200**2 + 198**2)
    ((way, update, reason),) = stencil["neighbours"]
    assert (way, data["units"][update]["title"]) == (
        "to",
        "DynamicUpdateSlice",
    ) and "first be read" in reason
    assert data["memory"]["peak"] == [[number, "float64[198, 198]", 8 * 198**2, False]]
    boxes, units = data["graph"]["boxes"], data["units"]
    (end,) = (n for n, box in enumerate(boxes) if box["title"] == "next trip")
    readers = (boxes[link["to"]]["unit"] for link in data["graph"]["links"] if link["from"] == end)
    assert any("linalg.det" in units[n]["lines"][0] for n in readers if n is not None)


def test_the_peak_of_a_loop_holds_the_trip_before(tmp_path):
    def spread(x, steps):
        for _ in range(steps):
            x = np.roll(x, 1) + x
        return x

    report = plait.explain(plait.jit(spread, control="native"), np.ones(50_000), 4)
    peak = data_of(report, tmp_path)["memory"]["peak"]
    assert sum(bytes for _, _, bytes, _ in peak) == pytest.approx(report.peak_bytes, rel=0.01)


def test_padding_is_not_work():
    step = node("MaxPool", "x", "y", kernel_shape=[41], pads=[20, 20])
    x = np.ones((1, 8, 3), np.float32)
    report = plait.explain(plait.load(make_model([step], {"x": x}, ["y"])), x=x)
    assert sum(kernel.flops for kernel in report.kernels) == 3 * x.size


def test_an_average_of_a_huge_window_counts_only_the_map():
    step = node("AveragePool", "x", "y", kernel_shape=[1280, 1280], strides=[1280] * 2, ceil_mode=1)
    x = np.ones((1, 8, 7, 7), np.float32)
    report = plait.explain(plait.load(make_model([step], {"x": x}, ["y"])), x=x)
    assert x.size <= sum(kernel.flops for kernel in report.kernels) <= 2 * x.size


def test_the_obstacle_to_fusion_is_that_of_the_input_in_question(tmp_path):
    nodes = [
        node("Conv", "x w", "first"),
        node("Conv", "first w", "second"),
        node("Conv", "second w", "third"),
        node("Add", "third first", "y"),
    ]
    x, w = np.ones((1, 8, 4, 4), np.float32), np.ones((8, 8, 1, 1), np.float32)
    report = plait.explain(plait.load(make_model(nodes, {"x": x}, ["y"], {"w": w})), x=x)
    units = data_of(report, tmp_path)["units"]
    (last,) = (x for x in units if x["kind"] == "contraction" and x["note"] == "third")
    assert {units[n]["note"]: why for way, n, why in last["neighbours"] if way == "from"} == {
        "second": "a contraction reads each element many times",
        "first": "a third kernel needs the one, and the other needs that",
    }


def test_the_page_has_each_kernel_with_its_decisions_and_code(tmp_path):
    data = data_of(plait.explain(plait.load(classifier()), features()), tmp_path)
    first, second, _ = data["units"]
    rows = dict(first["rows"])
    assert "packed" in rows["Format"] and rows["Schedule"].startswith("ProductSchedule")
    assert rows["Writes"] == "float32[16, 128]"
    assert ["from", 0, "a contraction reads each element many times"] in second["neighbours"]
    listing = data["listings"][first["routines"][0]]
    assert (
        listing["loops"][0].startswith("routine")
        and f"{first['routines'][0]}:" in listing["assembly"]
    )
    (plan,) = data["memory"]["maps"]
    assert [block[1:4] for block in plan["blocks"]] == [[8192, 0, 1], [2048, 1, 2], [2048, 2, 2]]


@pytest.mark.parametrize("control", ["actors", "native"])
def test_control_flow_is_drawn_and_no_boxes_overlap(control, tmp_path):
    report = plait.explain(plait.load(looping(), control=control), features(), trips=2)
    data = data_of(report, tmp_path)
    groups = {group["kind"] for group in data["graph"]["groups"]}
    actors = {box["title"] for box in data["actors"]["boxes"]}
    assert groups == ({"loop"} if control == "actors" else {"loop", "super"})
    assert actors >= ({"switch", "gather"} if control == "actors" else {"Super-kernel actor"})
    for view in ("graph", "actors"):
        boxes = data[view]["boxes"]
        for n, a in enumerate(boxes):
            for b in boxes[:n]:
                assert any(a[p] + a[s] <= b[p] or b[p] + b[s] <= a[p] for p, s in ("xw", "yh"))


def test_a_recursive_function_is_shown_with_its_source(tmp_path):
    data = data_of(plait.explain(plait.jit(area_under), 0.0, 3.0, tolerance=1e-3), tmp_path)
    lines = {line for unit in data["units"] for _, line in unit["sources"]}
    assert "middle = (low + high) / 2" in lines
    assert sum(link["kind"] == "call" for link in data["graph"]["links"]) >= 2


def halves(x, low, high):
    if high - low <= 64:
        return np.sum(np.tanh(x[low:high]))
    return halves(x, low, (low + high) // 2) + halves(x, (low + high) // 2, high)


def test_a_kernel_in_an_unrolled_recursion_has_the_runs_of_all_its_copies(tmp_path):
    data = data_of(plait.explain(plait.jit(halves), np.ones(1024), 0, 1024), tmp_path)
    assert [x["time"]["launches"] for x in data["units"] if x["kind"] == "reduce"] == [16]


def test_a_node_keeps_the_line_that_calls_its_model(tmp_path):
    model = plait.load(classifier())
    data = data_of(plait.explain(plait.jit(lambda x: model(x=x)), features()["x"]), tmp_path)
    assert re.fullmatch(r"hidden in test_report\.py:\d+", data["units"][0]["sources"][0][1])


def test_fallbacks_are_named_and_no_argument_changes():
    matrix = np.eye(4)
    report = plait.explain(plait.jit(smoothed), matrix, np.ones(4))
    (fallback,) = report.fallbacks
    assert fallback.op == "numpy.linalg.tensorsolve" and fallback.origin.startswith("reported.py:")
    assert f"{fallback.origin}: {fallback.reason}" in str(report)
    np.testing.assert_array_equal(matrix, np.eye(4))


def test_no_generator_advances():
    def noisy(new, old):
        return new.random() + old.randn()

    def seeded():
        return np.random.default_rng(0), np.random.RandomState(0)

    generators = seeded()
    plait.explain(plait.jit(noisy), *generators)
    assert noisy(*generators) == noisy(*seeded())


class Tally:
    def __init__(self):
        self.counts = np.zeros(3)

    @plait.jit
    def add(self, x):
        self.counts += x


def test_a_method_leaves_its_object_as_it_was():
    tally = Tally()
    assert plait.explain(tally.add, np.ones(3)).kernels and not tally.counts.any()


def test_a_call_that_fails_is_still_explained(tmp_path):
    inputs = {"x": np.ones(3, np.float32), "i": np.array([7])}
    model = plait.load(make_model([node("Gather", "x i", "y")], inputs, ["y"]))
    report = plait.explain(model, inputs)
    assert "failed: node 'y' (Gather)" in str(report)
    assert "node 'y'" in data_of(report, tmp_path)["failure"]


def test_a_host_call_that_fails_is_reported_too():
    report = plait.explain(plait.jit(smoothed), np.ones((4, 4)), np.ones(4))
    assert "failed: LinAlgError: Singular matrix" in str(report)


def test_a_program_with_no_kernel_has_a_page(tmp_path):
    report = plait.explain(plait.jit(lambda: None))
    assert report.kernels == [] == data_of(report, tmp_path)["units"]


def test_mistakes_are_named():
    with pytest.raises(TypeError, match=r"plait\.load` or `plait\.jit`"):
        plait.explain(area_under, 0.0, 1.0, 0.1)
    with pytest.raises(plait.InputError, match="missing input 'x'"):
        plait.explain(plait.load(classifier()))


def test_names_are_plain_text_in_the_terminal_the_page_and_the_debug_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIT_DEBUG_DIR", str(tmp_path / "debug"))
    model = plait.load(hostile(), fuse=False)
    report = plait.explain(model, {HOSTILE[1]: np.ones((2, 8), np.float32)})
    assert HOSTILE[0] in str(report) and str(report).replace("\n", "").isprintable()
    assert data_of(report, tmp_path)["units"][0]["note"] == HOSTILE[0]
    page = (tmp_path / "report.html").read_text()
    assert not any(part in page for part in ("<img", "<!--", "\x1b", "\u202e", "\\u001b"))
    names = [path.name for path in (tmp_path / "debug").rglob("*")]
    assert names and all(re.fullmatch(r"[\w-]+(\.\w+)?", name) for name in names)


def test_a_function_is_reported_with_the_kernels_that_it_runs():
    jitted, x = plait.jit(lambda x: np.histogram(x, 20, (0, 1))[0]), np.linspace(0, 1, 300_000)
    jitted(x)
    before = plait.stats().kernel_launches
    jitted(x)
    launches = plait.stats().kernel_launches - before
    assert len(plait.explain(jitted, x).kernels) == launches == 2
