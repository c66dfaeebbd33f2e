"""Loads and calls models in another process, under a cap on memory and on each one's CPU time."""

import faulthandler
import os
import pickle
import resource
import signal
import subprocess
import sys
import tempfile
import traceback
import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import plait
from support.fences import guard_pages

MAX_BYTES = 4 << 30
FAULT = "fault"


class Trial(NamedTuple):
    source: bytes
    calls: tuple = ()  # the inputs of each
    options: tuple = ()  # pairs, for `load`


class Outcome(NamedTuple):
    """`kind` is "ran", the name of one of Plait's errors, or FAULT for anything else."""

    kind: str
    message: str = ""


def outcomes(trials, seconds, guarded=False):
    """One for each trial. After a trial that kills its process, another process goes on."""
    found = []
    environment = {
        **os.environ,
        "PYTHONPATH": str(Path(__file__).parents[1]),
        # Each thread takes address space, and a worker's time would not count.
        "PLAIT_THREADS": "2",
        "OPENBLAS_NUM_THREADS": "1",
        "PLAIT_BUILD_WORKERS": "0",
    }
    while len(found) < len(trials):
        with tempfile.TemporaryFile() as results:
            done = subprocess.run(
                [sys.executable, "-c", f"import {__name__} as m; m.serve({results.fileno()})"],
                input=pickle.dumps((trials[len(found) :], seconds, guarded)),
                stderr=subprocess.PIPE,
                env=environment,
                pass_fds=[results.fileno()],
            )
            results.seek(0)
            while results.peek():
                found.append(pickle.load(results))
        if done.returncode:
            end = signal.strsignal(-done.returncode) if done.returncode < 0 else "It exited"
            found.append(Outcome(FAULT, f"{end}\n{done.stderr.decode(errors='replace')[:3000]}"))
    assert len(found) == len(trials), found[-1].message
    return found


def serve(descriptor):
    resource.setrlimit(resource.RLIMIT_AS, (MAX_BYTES, MAX_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", plait.FallbackWarning)
    trials, seconds, guarded = pickle.load(sys.stdin.buffer)
    import plait.api.compiling as _  # noqa: F401 (no trial pays for this)

    with (
        open(descriptor, "wb", buffering=0) as results,
        (guard_pages if guarded else nullcontext)(),
    ):
        for trial in trials:
            signal.setitimer(signal.ITIMER_PROF, seconds)
            outcome = _outcome(trial)
            signal.setitimer(signal.ITIMER_PROF, 0)
            results.write(pickle.dumps(outcome))


def _refusal(error):
    is_internal = "failed to compile" in str(error)  # a kernel's build has raised
    return Outcome(FAULT if is_internal else type(error).__name__, str(error))


def _outcome(trial):
    """That of the last call. An error in an earlier one must leave the model usable."""
    try:
        model, outcome = plait.load(trial.source, **dict(trial.options)), Outcome("ran")
        for inputs in trial.calls:
            try:
                model(inputs)
                outcome = Outcome("ran")
            except plait.PlaitError as error:
                if (outcome := _refusal(error)).kind == FAULT:
                    break
        return outcome
    except plait.PlaitError as error:
        return _refusal(error)
    except Exception:
        return Outcome(FAULT, traceback.format_exc(-6))
