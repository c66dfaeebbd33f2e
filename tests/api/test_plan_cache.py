import json
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import plait
from plait.api import codec
from plait.api.plan_cache import MAX_VARIANTS
from plait.devices.cpu.device import CpuDevice
from plait.fusion.fused import Mode
from plait.kernelbuild import tuner
from plait.runtime.plan import ALIGNMENT
from support.dense import counting
from support.onnx_models import make_model, node

NEW_PROCESS = """
import dataclasses, json, sys
import numpy as np, plait
model = plait.load(sys.argv[1])
y = model(x=np.ones((5, 24), "f"), shift=np.ones((1, 16), "f"))["y"]
print(json.dumps([y.tolist(), dataclasses.asdict(plait.stats()), list(sys.modules)]))
"""


def compiles(dense, source, broadcast=False, **arguments):
    """How many graphs it takes to load `source` and get a right answer from it."""
    with counting() as change:
        dense.check(plait.load(source, **arguments), broadcast=broadcast)
    return change["graphs_compiled"]


@pytest.mark.parametrize("external", [False, True])
def test_a_new_process_runs_any_cached_variant_without_the_compiler(dense, write, external):
    path = write(dense.proto(), external)
    assert compiles(dense, path, broadcast=True) == 2
    printed = subprocess.check_output([sys.executable, "-c", NEW_PROCESS, path])
    y, stats, modules = json.loads(printed)
    np.testing.assert_allclose(y[4], np.maximum(dense.weight.sum(0) + 1, 0), atol=1e-4)
    assert (stats["graphs_compiled"], stats["kernels_built"], stats["cache_hits"]) == (0, 0, 1)
    heavy = {"onnx", "rich", "plait.compiler", "plait.transforms", "plait.fusion", "plait.ops"}
    assert not heavy.intersection(modules)


def test_the_key_is_the_content_and_not_the_way_it_was_given(dense, write):
    path = write(dense.proto())
    assert [compiles(dense, s) for s in (path, path.read_bytes(), dense.proto())] == [1, 0, 0]


@pytest.mark.parametrize("changed", ["model.onnx", "weights.bin"])
def test_one_weight_changed_in_place_is_noticed(dense, write, overwrite_weight, tmp_path, changed):
    path = write(dense.proto(), external=changed == "weights.bin")
    assert [compiles(dense, path), compiles(dense, path)] == [1, 0]
    overwrite_weight(tmp_path / changed, dense)
    assert [compiles(dense, path), compiles(dense, path)] == [1, 0]


def test_what_changes_the_code_changes_the_key(dense, monkeypatch):
    proto = dense.proto()
    for arguments in (
        {},
        {"fuse": False},
        {"exact": True},
        {"dims": {"batch": 3}},
        {"outputs": ["y"]},
        {"outputs": ["product", "y"]},
    ):
        assert [compiles(dense, proto, **arguments) for _ in range(2)] == [1, 0]
    assert compiles(dense, proto, threads=1) == 0
    monkeypatch.setattr("plait.api.request.compiler_fingerprint", lambda: "another release")
    assert compiles(dense, proto) == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: data[:-40] + bytes([data[-40] ^ 1]) + data[-39:] if len(data) > 40 else data,
    ],
)
def test_a_damaged_entry_is_a_miss_and_is_replaced(dense, cache_folder, damage):
    assert compiles(dense, dense.proto()) == 1
    for entry in (cache_folder / "plans").iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    assert [compiles(dense, dense.proto()) for _ in range(2)] == [1, 0]


def test_without_the_cache_nothing_is_written_or_read(dense, cache_folder):
    assert compiles(dense, dense.proto(), broadcast=True, cache=False) == 2
    assert not cache_folder.exists()
    plait.load(dense.proto())
    with counting() as change:
        plait.load(dense.proto(), cache=False)
    assert (change["graphs_compiled"], change["cache_hits"]) == (1, 0)


def test_a_plan_that_runs_unfused_is_not_cached(dense, monkeypatch):
    lower = CpuDevice.lower

    def lower_single_ops(self, area, schedule=None):
        if area.mode is Mode.COMPOSITE:
            raise MemoryError
        return lower(self, area, schedule)

    with monkeypatch.context() as patch:
        patch.setattr(CpuDevice, "lower", lower_single_ops)
        for _ in range(2):
            with pytest.warns(RuntimeWarning, match="run unfused"):
                assert compiles(dense, dense.proto(), broadcast=True) == 2
    assert [compiles(dense, dense.proto()) for _ in range(2)] == [1, 0]


def test_tuning_that_ran_out_of_time_goes_on_at_the_next_load(dense, monkeypatch, caplog):
    monkeypatch.setattr(CpuDevice, "schedules", lambda self, area: (None, None))
    with monkeypatch.context() as patch:
        patch.setattr(tuner, "Tuner", partial(tuner.Tuner, budget_seconds=0))
        assert compiles(dense, dense.proto(), tune=True) == 1
    assert "ran out of time" in caplog.text
    assert [compiles(dense, dense.proto(), tune=True) for _ in range(2)] == [1, 0]


def test_a_debug_folder_forces_a_rebuild(dense, tmp_path, monkeypatch):
    plait.load(dense.proto()).save(tmp_path / "model.plait")
    monkeypatch.setenv("PLAIT_DEBUG_DIR", str(tmp_path / "debug"))
    assert [compiles(dense, s) for s in (dense.proto(), tmp_path / "model.plait")] == [1, 1]


def test_a_variant_cached_after_load_is_taken_from_the_cache(dense):
    first, second = plait.load(dense.proto()), plait.load(dense.proto())
    dense.check(first, broadcast=True)
    with counting() as change:
        dense.check(second, broadcast=True)
    assert change["graphs_compiled"] == 0


def test_an_entry_keeps_the_first_variant_and_the_newest():
    proto = make_model([node("Identity", "x", "y")], {"x": ("int8", None)}, ["y"])
    model = plait.load(proto)
    for rank in range(MAX_VARIANTS + 1):
        model(x=np.ones((1,) * rank, np.int8))
    model = plait.load(proto)
    for rank, expected in ((0, 0), (MAX_VARIANTS, 0), (2, 0), (1, 1)):
        with counting() as change:
            assert model(x=np.ones((1,) * rank, np.int8))["y"].ndim == rank
        assert change["graphs_compiled"] == expected


def test_variants_hold_and_store_a_weight_once(large):
    model = plait.load(large.proto())
    large.check(model, broadcast=True)
    stored = b"".join(codec.encode(model._dispatcher.compiled))
    assert len(stored) < 1.5 * large.weight.nbytes
    for each in (model, plait.load(large.proto())):
        variants = each._dispatcher.compiled.variants
        first, second = (max(v.plan.weights, key=np.size) for v in variants)
        assert first is second
        assert first.ctypes.data % ALIGNMENT == 0
