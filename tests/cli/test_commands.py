import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import plait
from plait.cli import measuring
from plait.cli.measuring import relative_difference
from support.dense import Dense, counting
from support.onnx_models import make_model, node

HOSTILE = "[red]a[/b]\x1b[2J"


def write_negation(*names, dtype="float32", shape=("n",)):
    nodes = [node("Neg", name, f"-{name}") for name in names]
    inputs = dict.fromkeys(names, (dtype, shape))
    onnx.save(make_model(nodes, inputs, [f"-{name}" for name in names]), "negate.onnx")


def values(result):
    assert (result.code, result.err) == (0, "")
    return {name: out["values"] for name, out in json.loads(result.out)["outputs"].items()}


@pytest.mark.parametrize(
    "command",
    [
        "",
        "demo",
        "run",
        "bench",
        "check",
        "explain",
        "compile",
        "cache",
        "cache info",
        "cache clear",
    ],
)
def test_help_has_an_example(cli, command):
    assert f"Example: plait {command}" in cli(*command.split(), "--help").out


@pytest.mark.parametrize("command", ["run", "bench"])
def test_a_model_that_gives_a_sequence_is_refused(cli, command):
    nodes = [node("SequenceConstruct", "x", "y")]
    onnx.save(make_model(nodes, {"x": ("float32", [1])}, ["y"]), "list.onnx")
    assert "'y' is not a tensor" in cli(command, "list.onnx", "-i", "x=[1]").code


def test_the_demo_agrees_with_the_interpreter_and_needs_no_program_on_the_path(tmp_path):
    command = [Path(sys.executable).with_name("plait"), "demo", "--json"]
    done = subprocess.run(command, env={"PATH": "", "HOME": tmp_path}, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    report = json.loads(done.stdout)
    assert report["graphs_compiled"] == 1
    assert report["solver"]["iterations"] > 50
    assert report["solver"]["relative_error"] < 1e-9
    for run in report["runs"]:
        assert run["relative_error"] < 1e-4
        assert 0 < run["kernel_launches"] < report["nodes"] / 3


def test_several_inputs_may_follow_one_flag_and_be_spelt_as_in_python(cli):
    write_negation("a", "b", "c")
    result = cli("run", "negate.onnx", "-i", "a=[1., .5]", "b=[True]", "c=1,2", "--json")
    assert values(result) == {"-a": [-1, -0.5], "-b": [-1], "-c": [-1, -2]}


def test_run_reads_and_writes_npz(cli):
    assert cli("run", "dense.onnx", "-i", "inputs.npz", "-o", "out.npz").code == 0
    with np.load("out.npz") as outputs:
        assert list(outputs) == ["y", "product"]
        Dense().check(lambda inputs: outputs)


def test_run_reads_each_kind_of_value_under_any_name(cli):
    write_negation("input.1", "a/b:0", "a", "a=b", "file")
    np.save("lr=1.npy", np.array([1, 2], ">f4"))
    onnx.save_tensor(onnx.numpy_helper.from_array(np.float32([3]), "other"), "T.PB", "protobuf")
    np.savez("both.npz", other=np.float32([0]), a=np.float32([4]))
    given = ["input.1=lr=1.npy", "a/b:0=T.PB", "a=both.npz", "a=b=[5, 6.5]", "file=[]"]
    result = cli("run", "negate.onnx", "--json", *(f"--input={each}" for each in given))
    expected = {"-input.1": [-1, -2], "-a/b:0": [-3], "-a": [-4], "-a=b": [-5, -6.5], "-file": []}
    assert values(result) == expected


@pytest.mark.parametrize("given", ["x.npy", "unnamed.npz", "named.pb", "[2]"])
def test_the_only_input_needs_no_name(cli, given):
    write_negation("x")
    np.save("x.npy", x := np.float32([2]))
    np.savez("unnamed.npz", x)
    onnx.save_tensor(onnx.numpy_helper.from_array(x, "x"), "named.pb")
    assert values(cli("run", "negate.onnx", "-i", given, "--json")) == {"-x": [-2]}


def test_json_output_is_strict_json_and_keeps_every_value(cli):
    write_negation("x")
    result = cli("run", "negate.onnx", "-i", "x=[NaN, Infinity, -Infinity]", "--json")
    assert values(result) == {"-x": ["NaN", "-Infinity", "Infinity"]}
    write_negation("x", dtype="int64", shape=())
    assert values(cli("run", "negate.onnx", "-i", f"x={2**62 + 1}", "--json")) == {
        "-x": -(2**62) - 1
    }


def test_names_print_as_plain_text(cli):
    write_negation(HOSTILE, shape=[HOSTILE])
    for text in (
        cli("run", "negate.onnx", "-i", f"{HOSTILE}=[1]").out,
        cli("run", "negate.onnx").code,
        cli("compile", "negate.onnx", "-i", f"{HOSTILE}=[1]", "-o", "m.plait").out,
    ):
        assert r"[red]a[/b]\x1b[2J" in text
        assert "\x1b" not in text


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run absent.onnx", "'absent.onnx': there is no such file"),
        ("run inputs.npz", "not an intact .plait file or an ONNX model"),
        ("run dense.onnx", "missing inputs 'x' (float32[batch, 24])"),
        ("run dense.onnx -i shfit=1", "did you mean 'shift'?"),
        ("run dense.onnx -i x", "NAME=VALUE"),
        ("run dense.onnx -i double.npy", "NAME=VALUE"),
        ("run dense.onnx -i x=[1,", "JSON literal"),
        ("run dense.onnx -i x=exit(0)", "JSON literal"),
        ("run dense.onnx -i x={1}", "not set"),
        ("run dense.onnx -i x=cat.jpg", "a .npy file"),
        ("run dense.onnx -i x=absent.npy", "cannot read 'absent.npy'"),
        ("run dense.onnx -i x=text.npy", "not a valid .npy file: it starts with b'1,2'"),
        ("run dense.onnx -i x=pointer.npy", "it is a Git LFS pointer"),
        ("run dense.onnx -i x=text.pb", "not a valid .pb file"),
        ("run dense.onnx -i x=pickled.npy", "not a valid .npy file"),
        ("run dense.onnx -i x=double.npy", "dtype float32, not float64"),
        ("run dense.onnx -i x=[[1,2]]", "axis 1 has length 2, not 24"),
        ("run dense.onnx -i inputs.npz -i x=1", "'x' is given twice"),
        ("run dense.onnx -i inputs.npz -o dense.onnx", "ends in .npz"),
        ("run dense.onnx -i inputs.npz -o absent/out.npz", "no folder 'absent'"),
        ("bench dense.onnx --dim batch", "NAME=N"),
        ("bench dense.onnx --dim batch=-1", "NAME=N"),
        ("bench dense.onnx --dim batch=1 --dim batch=2", "two sizes"),
        ("bench dense.onnx --dim size=1", "'size'"),
        ("bench m.plait --against onnxruntime", "Give the ONNX model"),
        ("bench negate.onnx", "rank is unknown"),
        ("compile dense.onnx -o dense.bin", "ends in .plait"),
        ("compile negate.onnx -o m.plait", "give one with -i"),
    ],
)
def test_a_mistake_gets_one_line(cli, command, message):
    write_negation("x", shape=None)
    np.save("double.npy", np.zeros((3, 24)))
    np.save("pickled.npy", np.array([{}]))
    for name in ("text.npy", "text.pb"):
        Path(name).write_text("1,2")
    Path("pointer.npy").write_text("version https://git-lfs.github.com/spec/v1\n")
    result = cli(*command.split())
    assert message in result.code
    assert "\n" not in result.code
    assert (result.out, result.err) == ("", "")


def test_a_bad_environment_variable_exits_with_one_line_and_no_traceback(cli):
    command = [Path(sys.executable).with_name("plait"), "run", "dense.onnx"]
    done = subprocess.run(command, env={"PLAIT_THREADS": "many"}, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("plait: PLAIT_THREADS")
    assert done.stderr.count("\n") == 1


def test_compile_saves_the_variant_that_the_example_needs(cli):
    np.savez("example.npz", **Dense().inputs(broadcast=True))
    result = cli("compile", "dense.onnx", "-i", "example.npz", "-o", "dense.plait", "--json")
    assert json.loads(result.out)["bytes"] == os.path.getsize("dense.plait")
    with counting() as change:
        Dense().check(plait.load("dense.plait", cache=False), 5, broadcast=True)
    assert change["graphs_compiled"] == 0


def test_compile_pins_sizes_and_tunes(cli):
    assert cli("compile", "dense.onnx", "--dim", "batch=2", "--tune", "-o", "dense.plait").code == 0
    model = plait.load("dense.plait")
    assert model.inputs[0].shape == (2, 24)
    Dense().check(model, 2)


def test_compile_tunes_for_the_sizes_given_whatever_is_cached(cli):
    arguments = ("-i", "inputs.npz", "--tune", "-o", "dense.plait")
    Dense().check(plait.load("dense.onnx", tune=True), 1)
    assert cli("compile", "dense.onnx", *arguments).code == 0
    (variant,) = plait.load("dense.plait")._dispatcher.compiled.variants
    assert variant.example == ((3, 24), (3, 16))


def test_bench_completes_the_inputs_and_compares_with_the_peer(cli):
    np.save("x.npy", Dense().inputs(5)["x"])
    arguments = ["-i", "x=x.npy", "--against", "onnxruntime", "--seconds", "0", "--json"]
    result = cli("bench", "dense.onnx", *arguments)
    assert (result.code, result.err) == (0, "")
    report = json.loads(result.out)
    assert (report["inputs"], report["made_up"]) == ({"x": [5, 24], "shift": [5, 16]}, ["shift"])
    assert list(report["systems"]) == ["plait", "onnxruntime"]
    assert report["relative_difference"] < 1e-5


def test_bench_shows_progress_on_a_terminal_and_keeps_it_out_of_the_results(cli):
    controller, terminal = pty.openpty()
    command = [Path(sys.executable).with_name("plait"), "bench", "dense.onnx", "--seconds", "0"]
    environment = {"TERM": "xterm", "PLAIT_CACHE_DIR": "cache"}
    with open(controller, "rb", buffering=0) as screen, open(terminal, "wb"):
        out = subprocess.check_output(command, stderr=terminal, env=environment, text=True)
        assert b"Measuring" in screen.read(4096)
    assert "x: float32[1, 24] (made up)" in out
    assert "\x1b" not in out


@pytest.mark.parametrize(
    ("actual", "expected", "difference"),
    [
        ([1, 5], [1, 4], 0.25),
        ([np.nan, np.inf, 0], [np.nan, np.inf, 0], 0),
        ([np.nan], [1], np.inf),
        ([1], [np.inf], np.inf),
        ([1, 1], [1], np.inf),
        ([], [], 0),
    ],
)
def test_no_disagreement_hides_behind_a_nan(actual, expected, difference):
    assert relative_difference({"y": np.array(actual)}, {"y": np.array(expected)}) == difference


def test_the_cache_is_shown_and_cleared(cli, tmp_path):
    cli("run", "dense.onnx", "-i", "inputs.npz")
    files = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    usage = json.loads(cli("cache", "info", "--json").out)["usage"]
    assert sum(kind["bytes"] for kind in usage.values()) == sum(f.stat().st_size for f in files) > 0
    assert str(tmp_path / "cache") in cli("cache", "info").out
    assert f"Removed {len(files)} entries" in cli("cache", "clear").out
    assert not any(file.exists() for file in files)


ON_A_MODEL = [["run"], ["explain"], ["check"], ["compile", "-o", "out.plait"]]


@pytest.mark.parametrize("command", ON_A_MODEL, ids=lambda command: command[0])
def test_a_command_runs_on_the_chosen_device(cli, command, simulated_gpu):
    result = cli(*command, "dense.onnx", "-i", "inputs.npz", "--device", "cuda")
    assert (result.code, result.err) == (0, "")
    assert simulated_gpu.calls("cuLaunchKernel")


@pytest.mark.parametrize("command", [["demo"], ["run", "dense.onnx"], ["bench", "dense.onnx"]])
def test_an_unknown_device_is_named(cli, command):
    assert "there is no device 'abacus'" in cli(*command, "--device", "abacus").code


def test_a_saved_device_applies_unless_another_is_typed(cli, simulated_gpu):
    assert cli("compile", "dense.onnx", "-o", "gpu.plait", "--device", "cuda").code == 0
    on_cpu = values(cli("run", "gpu.plait", "-i", "inputs.npz", "--json", "--device", "cpu"))
    assert not simulated_gpu.calls("cuLaunchKernel")
    on_gpu = values(cli("run", "gpu.plait", "-i", "inputs.npz", "--json"))
    assert simulated_gpu.calls("cuLaunchKernel")
    np.testing.assert_allclose(on_gpu["y"], on_cpu["y"], atol=1e-5)


def test_bench_measures_on_the_chosen_device(cli, simulated_gpu, monkeypatch):
    def measure_here(job):
        before = simulated_gpu.calls("cuLaunchKernel")
        measurement = measuring._measure(job)
        assert simulated_gpu.calls("cuLaunchKernel") > before
        return measurement

    monkeypatch.setattr("plait.cli.bench._measure_apart", measure_here)  # where the test device is
    command = "bench", "dense.onnx", "--seconds", "0", "--device", "cuda"
    assert cli(*command).code == 0
    assert "on the CPU" in cli(*command, "--against", "onnxruntime").code


def test_the_code_in_anothers_file_runs_only_under_trust(cli, monkeypatch):
    assert cli("compile", "dense.onnx", "-o", "dense.plait").code == 0
    monkeypatch.setenv("PLAIT_CACHE_DIR", "another user's")
    for flags, compiled in [(["--trust"], 0), ([], 1)]:
        with counting() as change:
            assert cli("run", "dense.plait", "-i", "inputs.npz", *flags).code == 0
        assert change["graphs_compiled"] == compiled


@pytest.mark.parametrize("command", [["cache", "info"], ["run", "dense.onnx"]])
def test_a_bad_cache_limit_is_one_message(cli, command, monkeypatch):
    monkeypatch.setenv("PLAIT_CACHE_LIMIT", "lots")
    assert cli(*command).code.startswith("plait: PLAIT_CACHE_LIMIT must be")
