import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import plait
from plait.compiler import compile_module
from plait.devices.cpu.device import CpuDevice
from plait.devices.cpu.loader import load
from plait.devices.registry import backend_for
from plait.errors import CompileError, DeviceError, RunError
from plait.fusion.fused import Mode
from plait.ir.graph import Module, Origin
from plait.ir.sizes import symbol
from plait.ir.types import DType
from plait.kernelbuild.fingerprint import compiler_fingerprint
from plait.kernelbuild.manager import UnfusedWarning
from plait.kernelbuild.store import EntryKind, default_store
from plait.kernelbuild.tally import Count, total
from plait.ops.assembling import Gather
from plait.ops.contractions import MatMul
from plait.ops.elementwise import ADD, MULTIPLY
from plait.ops.views import Transpose
from plait.options import Options
from support.graphs import Sketch, assert_runs_as_interpreted, compiled, launches, small_integers

ROWS = {"rows": 21}


def layers(origin="layer"):
    """Equal in structure. They differ in their weights, and the last in a scalar too."""
    sketch, random = Sketch(), np.random.default_rng(0)
    sketch.origin = Origin(origin)
    x = sketch.input(symbol("rows"), 48)
    for scale in (0.5, 0.5, 0.25):
        x = sketch.emit(MatMul(), x, sketch.constant(random.normal(size=(48, 48))))
        x = sketch.apply(MULTIPLY, sketch.apply(ADD, x, random.normal(size=48)), scale)
        x = sketch.softmax(x, 1)
    return sketch.finish([sketch.emit(Transpose((1, 0)), x)])


@pytest.mark.parametrize("options", [{}, {"exact": True}, {"fuse": False}], ids=str)
def test_layers_that_share_a_kernel_keep_their_own_constants(options):
    graph, before = layers(), total(Count.GRAPHS_COMPILED)
    assert_runs_as_interpreted(compiled(graph, **options), graph, small_integers(graph, ROWS))
    assert total(Count.GRAPHS_COMPILED) == before + 1


def test_equal_areas_that_can_fail_keep_their_own_origins():
    sketch, results = Sketch(), []
    for name in ("first", "second"):
        sketch.origin = Origin(name)
        results.append(sketch.emit(Gather(0), sketch.input(4), sketch.input(1, dtype=DType.INT64)))
    executable = compiled(sketch.finish(results))
    data, good, bad = np.ones(4, np.float32), np.array([0]), np.array([4])
    for name, indices in [("first", (bad, good)), ("second", (good, bad))]:
        with pytest.raises(RunError, match=f"^{name}"):
            executable.run([data, indices[0], data, indices[1]])


def test_a_model_whose_fused_kernels_all_fail_still_runs():
    class CannotFuse(CpuDevice):
        def lower(self, area, schedule=None):
            assert area.mode is Mode.BASIC
            return super().lower(area, schedule)

    graph = layers()
    with pytest.warns(UnfusedWarning):
        executable = compiled(graph, CannotFuse())
    assert len(launches(executable)) > len(launches(compiled(graph)))
    assert_runs_as_interpreted(executable, graph, small_integers(graph, ROWS))


@pytest.mark.parametrize("example", [ROWS, None], ids=["example", "guess"])
def test_a_tuned_plan_is_right_at_other_sizes(example, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("PLAIT_CACHE_DIR", str(tmp_path))
    graph = layers()
    plan = compile_module(Module({"main": graph}), CpuDevice(), Options(tune=True), example)
    assert default_store().info().usage[EntryKind.TUNING].entries > 0
    assert caplog.text == ""
    for rows in (0, 1, 21, 67):
        assert_runs_as_interpreted(load(plan), graph, small_integers(graph, {"rows": rows}))


def test_the_debug_folder_keeps_every_stage_of_a_rebuild(tmp_path, monkeypatch):
    graph = layers("../../escape\x1b")
    compiled(graph)
    monkeypatch.setenv("PLAIT_DEBUG_DIR", str(tmp_path / "debug"))
    executable = compiled(graph)
    (folder,) = (tmp_path / "debug").iterdir()
    *stages, jobs, kernels = sorted(path.name for path in folder.iterdir())
    assert (jobs, kernels) == ("jobs.txt", "kernels")
    assert [name[:3] for name in stages] == [f"{number:02}-" for number in range(len(stages))]
    stages = [name[3:] for name in stages]
    assert stages[:2] == ["input.graph", "simplify.graph"]
    assert stages[-4:] == ["pack_weights.graph", "areas.graph", "refusals.txt", "launches.txt"]
    assert "hoist.graph" not in stages  # which finds no loop
    for name in executable.plan.kernels:
        for suffix in ("loops", "ll", "s"):
            assert name in (folder / "kernels" / f"{name}.{suffix}").read_text()
    for path in folder.glob("*.*"):
        assert "\x1b" not in path.read_text()
    assert not list(tmp_path.rglob("*escape*"))


def test_a_debug_folder_that_cannot_be_made_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PLAIT_DEBUG_DIR", str(tmp_path / "file"))
    with pytest.raises(CompileError, match="PLAIT_DEBUG_DIR"):
        compiled(layers())


def test_compiling_leaves_the_garbage_collector_as_it_was():
    before = gc.get_threshold()
    compiled(layers())
    assert gc.get_threshold() == before


def test_an_unknown_device_is_named_with_those_that_exist():
    with pytest.raises(DeviceError, match=r"no device 'abacus'.*'cpu'"):
        backend_for("abacus")


def test_the_fingerprint_follows_the_code_and_not_its_place(tmp_path, monkeypatch):
    copy = tmp_path / "plait"
    shutil.copytree(Path(plait.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__"))
    original = compiler_fingerprint.__wrapped__()
    monkeypatch.setattr(
        "plait.kernelbuild.fingerprint.__file__", f"{copy}/kernelbuild/fingerprint.py"
    )
    assert compiler_fingerprint.__wrapped__() == original
    with open(copy / "devices" / "cpu" / "emitter.py", "a") as file:
        file.write("\n")
    assert compiler_fingerprint.__wrapped__() != original


def test_kernels_are_named_alike_in_every_process():
    """Otherwise the disk cache would never hit."""
    program = "from test_compiler import *; print(compiled(layers(), cache=False).plan.kernels)"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONHASHSEED": "7"}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output.strip() == str(compiled(layers()).plan.kernels)
