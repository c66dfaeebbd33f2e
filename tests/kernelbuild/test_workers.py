import logging
import os
import select
import subprocess
import sys
import time
from dataclasses import replace

import pytest

from plait.errors import CompileError
from plait.kernelbuild.jobs import JobKind, JobState, JobTable
from plait.kernelbuild.manager import BuildManager, UnfusedWarning
from plait.kernelbuild.pool import Policy, Pool, Task
from plait.kernelbuild.process import WorkerProcess
from plait.ops.elementwise import ABS, CEIL, NEGATIVE
from support.toy_device import (
    EAGER,
    ScriptedToolchain,
    ToyDevice,
    build_and_check,
    chain,
    distinct_areas,
)


def exists(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def compile_jobs(manager):
    return [job for job in manager.jobs if job.kind is JobKind.COMPILE_AREA]


def test_workers_share_the_jobs_and_are_gone_afterwards(tmp_path):
    toolchain = ScriptedToolchain(tmp_path, "dawdle", always=True)
    build_and_check(toolchain, policy=EAGER)
    assert len(toolchain.builders) == 8
    assert os.getpid() not in toolchain.builders
    assert not any(map(exists, toolchain.builders))


def test_a_little_work_starts_no_worker(tmp_path):
    toolchain = ScriptedToolchain(tmp_path)
    build_and_check(toolchain, policy=Policy(2))
    assert set(toolchain.builders) == {os.getpid()}


def test_the_costliest_job_is_built_first(tmp_path):
    jobs, delivered = JobTable(lambda _: None), []
    pool = Pool(ScriptedToolchain(tmp_path), jobs, Policy(0))
    for seconds in (2, 3, 1):
        job = jobs.add(JobKind.COMPILE_OP, "an empty module")
        pool.submit(Task(job, "", seconds, lambda _, seconds=seconds: delivered.append(seconds)))
    pool.drain()
    assert delivered == [3, 2, 1]


def test_a_worker_killed_in_mid_job_is_replaced_and_the_job_retried(tmp_path, caplog):
    toolchain = ScriptedToolchain(tmp_path, "die", "toy_abs_ceil")
    manager = build_and_check(toolchain, policy=replace(EAGER, most_workers=1))
    assert sorted(job.attempts for job in compile_jobs(manager)) == [1] * 7 + [2]
    assert len(set(toolchain.builders) - {os.getpid()}) == 2
    assert "last words" in caplog.text


def test_a_worker_that_hangs_is_replaced_and_the_job_retried(tmp_path, caplog):
    toolchain = ScriptedToolchain(tmp_path, "hang", "toy_abs_ceil")
    manager = build_and_check(toolchain, policy=replace(EAGER, patience_seconds=1))
    assert sorted(job.attempts for job in compile_jobs(manager)) == [1] * 7 + [2]
    assert "was silent" in caplog.text
    assert not any(map(exists, toolchain.builders))


def test_a_fused_area_that_kills_every_worker_runs_unfused(tmp_path):
    toolchain = ScriptedToolchain(tmp_path, "die", "toy_abs_ceil", always=True)
    with pytest.warns(UnfusedWarning, match="abs of layer 1: its build worker ended"):
        build_and_check(toolchain, chain([NEGATIVE], [ABS, CEIL]), EAGER)
    assert os.getpid() not in toolchain.builders


def test_an_op_that_kills_every_worker_is_an_error(tmp_path):
    toolchain = ScriptedToolchain(tmp_path, "die", always=True)
    with pytest.raises(CompileError, match=r"abs of layer 0: .*last words"):
        build_and_check(toolchain, chain([ABS]), replace(EAGER, most_workers=1))


def test_what_a_worker_logs_or_prints_reaches_the_logger_only(tmp_path, caplog, capfd):
    caplog.set_level(logging.INFO, "plait")
    build_and_check(ScriptedToolchain(tmp_path, "chatter"), policy=EAGER)
    (remark,) = (record for record in caplog.records if "a remark" in record.message)
    assert (remark.name, remark.levelno) == ("plait", logging.WARNING)
    assert "stray output" in caplog.text
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("program", ["missing", "exits"])
def test_workers_that_cannot_start_cost_a_warning(program, tmp_path, monkeypatch, caplog):
    (tmp_path / "exits").write_text("#!/bin/sh\nexit 3\n")
    (tmp_path / "exits").chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(tmp_path / program))
    toolchain = ScriptedToolchain(tmp_path)
    build_and_check(toolchain, policy=EAGER)
    assert set(toolchain.builders) == {os.getpid()}
    assert caplog.text.count("could not start") == 1


def test_ctrl_c_cancels_the_jobs_and_the_next_build_works(tmp_path):
    toolchain = ScriptedToolchain(tmp_path, "interrupt")
    manager = BuildManager(ToyDevice(toolchain), False, EAGER)
    with pytest.raises(KeyboardInterrupt), manager:
        manager.build(distinct_areas()[1], {})
    states = {job.state for job in compile_jobs(manager)}
    assert {JobState.CANCELLED} <= states <= {JobState.CANCELLED, JobState.DONE}
    assert not any(map(exists, toolchain.builders))
    build_and_check(toolchain, policy=EAGER)
    assert os.getpid() not in toolchain.builders


@pytest.mark.parametrize(
    "call",
    [
        "main()",
        "p = multiprocessing.get_context('fork').Process(target=main, daemon=True)"
        "; p.start(); p.join()",
    ],
    ids=["unguarded script", "daemonic process"],
)
def test_workers_start_where_multiprocessing_cannot(call, start_script, output_of):
    script = f"""
        import multiprocessing
        def main():
            toolchain = ScriptedToolchain(folder)
            build_and_check(toolchain, policy=EAGER)
            print(len(toolchain.builders), os.getpid() in toolchain.builders)
        {call}
    """
    assert output_of(start_script(script)) == "8 False"


def test_a_busy_worker_ends_when_its_parent_is_killed(tmp_path, start_script):
    # The worker holds a pipe open, so the pipe's end shows its death even if nobody reaps it.
    os.mkfifo(tmp_path / "builders")
    pipe = os.open(tmp_path / "builders", os.O_RDONLY | os.O_NONBLOCK)
    parent = start_script(
        "build_and_check(ScriptedToolchain(folder, 'hang'), chain(UNARY), policy=EAGER)"
    )
    assert select.select([pipe], [], [], 60)[0]
    assert int(os.read(pipe, 100)) != parent.pid
    time.sleep(0.1)
    assert not select.select([pipe], [], [], 0)[0]
    parent.kill()
    assert select.select([pipe], [], [], 30)[0]
    assert os.read(pipe, 100) == b""
    os.close(pipe)


def test_a_child_of_fork_can_build_what_another_thread_was_building(start_script, output_of):
    script = """
        import threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        toolchain = ScriptedToolchain(folder, "hang")
        threading.Thread(target=build_and_check, args=(toolchain, None, EAGER), daemon=True).start()
        while not (folder / "troubled").exists():
            time.sleep(0.01)
        if (child := os.fork()) == 0:
            build_and_check(toolchain, policy=EAGER)
            os._exit(os.getpid() in toolchain.builders)
        print(os.waitpid(child, 0)[1])
    """
    assert output_of(start_script(script)) == "0"


def test_a_worker_imports_neither_numpy_nor_the_compiler():
    program = (
        "import sys, plait.kernelbuild.worker, plait.devices.cpu.toolchain; print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"numpy", "plait.ir", "plait.runtime"}.intersection(modules)


@pytest.mark.parametrize("text", ["two", "-1", "1.5", "65"])
def test_a_bad_worker_count_is_named(text, monkeypatch):
    monkeypatch.setenv("PLAIT_BUILD_WORKERS", text)
    with pytest.raises(ValueError, match="PLAIT_BUILD_WORKERS must be a whole number"):
        Policy.default()


def test_ctrl_c_while_workers_are_reaped_leaves_them_to_the_next_build(tmp_path, monkeypatch):
    reap, reaped = WorkerProcess.reap, []

    def interrupted(worker):
        reaped.append(reap(worker))
        raise KeyboardInterrupt

    monkeypatch.setattr(WorkerProcess, "reap", interrupted)
    for _ in range(2):
        pool = Pool(ScriptedToolchain(tmp_path), JobTable(lambda jobs: None), Policy(1))
        pool.expect(60)
        with pytest.raises(KeyboardInterrupt):
            pool.close()
    assert len(reaped) == 2
