import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import plait
from plait.distributed import all_reduce, broadcast

PROGRAMS = Path(__file__).with_name("programs.py")
MPIEXEC = Path(sys.executable).with_name("mpiexec")


def launch(ranks, program):
    launcher = [MPIEXEC, "-n", str(ranks)] if ranks else []
    command = [*launcher, sys.executable, PROGRAMS, program]
    environment = {**os.environ, "PLAIT_BUILD_WORKERS": "0", "MPIEXEC_TIMEOUT": "300"}
    return subprocess.run(command, capture_output=True, text=True, env=environment)


@pytest.mark.parametrize(
    ("program", "ranks"),
    [
        *(("values", ranks) for ranks in (None, 3)),
        *(("solver", ranks) for ranks in (1, 2, 4)),
        *(("gradients", ranks) for ranks in (None, 2)),
        ("training", 2),
        ("order", 2),
        ("mixed", 2),
        ("merging", 2),
        ("overlap", 2),
        ("tensors", 2),
        ("pieces", 3),
        ("lateness", 2),
        ("disagreement", 2),
        ("lopsided_gradient", 2),
    ],
)
def test_every_rank_gets_the_right_results(program, ranks):
    job = launch(ranks, program)
    assert job.returncode == 0, job.stderr
    assert job.stdout.count("finished") == (ranks or 1)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("raising", "KeyError: 'the cause'"),
        ("raising_at_once", "KeyError: 'the cause'"),
        ("exiting", "rank 1 has exited, and will not take part in all_reduce (sum) of float64[3]"),
    ],
)
def test_a_rank_that_fails_ends_the_job(program, message):
    job = launch(2, program)
    assert job.returncode != 0
    assert message in job.stderr
    assert "so the job ends" in job.stderr


def test_a_launcher_of_another_library_is_named():
    command = [sys.executable, "-c", "import plait; plait.distributed.rank()"]
    environment = {**os.environ, "OMPI_COMM_WORLD_SIZE": "4"}
    job = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert "DeviceError: the launcher started 4 ranks, but MPI sees 1" in job.stderr


@pytest.mark.parametrize(
    ("launcher", "variables", "printed"),
    [
        ([], {"SLURM_STEP_NUM_TASKS": "4"}, "DeviceError: srun started 4 tasks, but MPI sees only"),
        ([], {}, "size 1"),  # a batch script
        ([MPIEXEC, "-launcher", "fork", "-n", "2"], {"SLURM_STEP_NUM_TASKS": "4"}, "size 2"),
    ],
)
def test_a_task_of_slurm_joins_its_job_or_refuses(launcher, variables, printed):
    code = "import plait; print(f'size {plait.distributed.size()}')"
    environment = {**os.environ, "SLURM_NTASKS": "4", "SLURM_PROCID": "0", **variables}
    command = [*launcher, sys.executable, "-c", code]
    job = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert printed in job.stdout + job.stderr


@pytest.mark.parametrize("wrap", [lambda f: f, plait.jit(strict=True)])
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: all_reduce(x, "mean"), "`op` must be one of 'sum', 'prod', 'min', 'max'"),
        (lambda x: all_reduce(x * 1j, "max"), "can only sum complex numbers"),
        (lambda x: broadcast(x, 1), "`root` is 1, but the ranks are 0 to 0"),
    ],
)
def test_a_wrong_argument_is_named(wrap, function, message):
    with pytest.raises(plait.PlaitError, match=message):
        wrap(function)(np.ones(3))


def test_only_numbers_are_exchanged():
    with pytest.raises(plait.InputError, match="this dict has the dtype object"):
        broadcast({"rate": 1})


def test_a_product_over_ranks_has_no_gradient():
    with pytest.raises(plait.CompileError, match="Use `all_gather` and"):
        plait.grad(lambda x: all_reduce(x, "prod"))(2.0)


def test_a_report_does_not_call_a_collective_a_fallback(tmp_path):
    report = plait.explain(plait.jit(lambda x: all_reduce(x * 2) + 1), np.ones(100))
    assert not report.fallbacks
    assert [kernel.pattern for kernel in report.kernels].count("collective") == 2
    report.save(tmp_path / "report.html")
    assert "Collective actor" in (tmp_path / "report.html").read_text("utf-8")
