import os
import pty
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from plait.errors import CompileError
from plait.ir.builder import Builder
from plait.ir.graph import Module, Origin
from plait.ir.types import DType, TensorType
from plait.ir.verifier import VerificationError
from plait.kernelbuild.jobs import JobKind, JobState
from plait.kernelbuild.manager import BuildManager, UnfusedWarning
from plait.kernelbuild.passes import Pass, run_passes
from plait.kernelbuild.prebuild import structure_of
from plait.kernelbuild.support import check_support
from plait.kernelbuild.tally import Count, total
from plait.ops.elementwise import ABS, ADD, CEIL, FLOOR, NEGATIVE, SUBTRACT
from plait.ops.sources import Constant
from support.toy_device import (
    EAGER,
    IN_PROCESS,
    VECTOR,
    ScriptedToolchain,
    ToyDevice,
    area_of,
    build_and_check,
    chain,
    check,
)

COUNT_BUILDS = """
    from plait.kernelbuild.tally import Count, total
    build_and_check(ScriptedToolchain(folder), cache={cache})
    print(total(Count.KERNELS_BUILT), total(Count.CACHE_HITS))
"""


class FailsToLowerFused(ToyDevice):
    def lower(self, area, schedule=None):
        assert len(area.nodes) == 1, "a fault in lowering"
        return super().lower(area, schedule)


class FailsToEmitFused(ToyDevice):
    def emit(self, routine):
        assert "abs_ceil" not in routine.name, "a fault in emitting"
        return super().emit(routine)


def test_equal_layers_are_lowered_once_and_built_once(tmp_path):
    toolchain, before = ScriptedToolchain(tmp_path), total(Count.KERNELS_BUILT)
    manager = build_and_check(toolchain, chain(*[[NEGATIVE, FLOOR], [ABS]] * 10))
    assert [(job.id, job.kind, job.state) for job in manager.jobs] == [
        (0, JobKind.PREBUILD, JobState.DONE),
        (1, JobKind.PREBUILD, JobState.DONE),
        (2, JobKind.COMPILE_AREA, JobState.DONE),
        (3, JobKind.COMPILE_OP, JobState.DONE),
    ]
    assert manager.jobs[3].subject.startswith("toy_abs")
    assert len(manager.device.lowered) == 2
    build_and_check(toolchain, chain([ABS], [NEGATIVE, FLOOR]))
    assert len(toolchain.builders) == total(Count.KERNELS_BUILT) - before == 2


def test_areas_are_equal_only_if_their_kernels_must_be():
    def structure(array, inside, op=ADD, swap=False):
        builder = Builder()
        x = builder.parameter("x", TensorType.of(array))
        constant = builder.emit(Constant(array))
        node = builder.emit(op, *((constant, x) if swap else (x, constant))).node
        return structure_of(area_of(constant.node, node) if inside else area_of(node))

    zero, one = np.zeros(1, np.float32), np.ones(1, np.float32)
    assert structure(zero, inside=False) == structure(one, inside=False)
    assert structure(zero, inside=True) == structure(zero.copy(), inside=True)
    different = [
        *(structure(array, inside=True) for array in (zero, -zero, one, np.zeros(1))),
        *(structure(np.array([index]), inside=False) for index in (0, 9)),
        *(structure(one, True, SUBTRACT, swap) for swap in (False, True)),
        *(structure(np.ones(length, np.float32), inside=False) for length in (1, 2)),
    ]
    assert len(set(different)) == len(different)


@pytest.mark.parametrize("policy", [IN_PROCESS, EAGER], ids=["in process", "workers"])
def test_threads_that_compile_at_once_build_each_routine_once(policy, tmp_path):
    toolchain = ScriptedToolchain(tmp_path, "dawdle")
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: build_and_check(toolchain, policy=policy), range(4)))
    assert len(toolchain.builders) == 8


def test_a_thread_builds_for_itself_what_another_failed_to(tmp_path):
    toolchain = ScriptedToolchain(tmp_path, "refuse")
    with ThreadPoolExecutor(4) as threads:
        builds = [threads.submit(build_and_check, toolchain, chain([ABS])) for _ in range(4)]
    errors = [type(build.exception()) for build in builds if build.exception()]
    assert errors == [CompileError]


@pytest.mark.parametrize(
    ("make_device", "trouble", "reason"),
    [
        (FailsToLowerFused, "", "a fault in lowering"),
        (FailsToEmitFused, "", "a fault in emitting"),
        (ToyDevice, "refuse", "the toolchain refuses"),
    ],
)
def test_a_fused_area_that_fails_runs_unfused(make_device, trouble, reason, tmp_path):
    module, segment = chain([NEGATIVE], [ABS, CEIL], [NEGATIVE], [ABS, CEIL])
    device = make_device(ScriptedToolchain(tmp_path, trouble, "toy_abs_ceil", always=True))
    expected = f"abs of layer 1, abs of layer 3: .*{reason}"
    with BuildManager(device, False) as manager, pytest.warns(UnfusedWarning, match=expected):
        built = manager.build(segment, {})
    assert len(built.kernels) == 6
    assert [job.state for job in manager.jobs].count(JobState.FAILED) == 1
    check(module, built)


def test_a_single_op_that_fails_is_an_error_with_its_origin(tmp_path):
    toolchain = ScriptedToolchain(tmp_path, "refuse", "ceil_", always=True)
    with pytest.raises(CompileError, match="\n  ceil of layer 1: RuntimeError: the toolchain"):
        build_and_check(toolchain, chain([NEGATIVE], [ABS, CEIL]))


def test_all_that_the_device_lacks_is_listed_at_once():
    builder, results = Builder(), []
    for name, dtype in [("\x1b[2J", DType.INT8), *((f"n{i}", DType.INT32) for i in range(5))]:
        builder.origin = Origin(name)
        results.append(builder.emit(ABS, builder.parameter("", TensorType(dtype, ()))))
    with pytest.raises(CompileError) as raised:
        check_support(ToyDevice(None), Module({"main": builder.finish(results)}))
    assert str(raised.value).splitlines()[1:] == [
        r"  '\x1b[2J': int8 is not float32",
        "  n0, n1, n2 and 2 more: int32 is not float32",
    ]


def test_a_pass_that_breaks_the_graph_is_named():
    def forget_nodes(module):
        return module.map(lambda graph: replace(graph, nodes=()))

    builder = Builder()
    graph = builder.finish([builder.emit(ABS, builder.parameter("x", VECTOR))])
    with pytest.raises(VerificationError, match="forget_nodes"):
        run_passes(Module({"main": graph}), [Pass("forget_nodes", forget_nodes)])


def test_six_processes_fill_one_cache_that_survives_damage(tmp_path, start_script, output_of):
    script = COUNT_BUILDS.format(cache=True)
    for process in [start_script(script) for _ in range(6)]:
        assert sum(map(int, output_of(process).split())) == 8
    assert output_of(start_script(script)) == "0 8"
    truncated, flipped, *rest = (tmp_path / "cache" / "kernels").iterdir()
    assert len(rest) == 6
    truncated.write_bytes(truncated.read_bytes()[:200])
    content = bytearray(flipped.read_bytes())
    content[100] ^= 4
    flipped.write_bytes(content)
    assert output_of(start_script(script)) == "2 6"
    assert output_of(start_script(COUNT_BUILDS.format(cache=False))) == "8 0"


def test_a_cache_that_cannot_be_written_costs_only_a_warning(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PLAIT_CACHE_DIR", str(tmp_path / "file" / "cache"))
    build_and_check(ScriptedToolchain(tmp_path), cache=True)
    assert caplog.text.count("cannot write to the cache") == 1


def test_a_long_build_shows_progress_on_a_terminal_only(start_script, output_of, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    script = "build_and_check(ScriptedToolchain(folder, 'dawdle', always=True))"
    screen, terminal = pty.openpty()
    piped, _ = start_script(script), start_script(script, stderr=terminal)
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as file, suppress(OSError):  # how Linux reports the end
        while chunk := file.read(4096):
            shown += chunk
    assert b"Building kernels" in shown
    assert output_of(piped) == ""


@pytest.mark.parametrize("stream", ["None", "object()", "open(__file__); sys.stderr.close()"])
def test_a_build_needs_nothing_of_standard_error(stream, start_script, output_of):
    script = f"import sys; sys.stderr = {stream}; build_and_check(ScriptedToolchain(folder))"
    assert output_of(start_script(f"{script}; sys.stderr = None; print('built')")) == "built"
