"""A call stops in the middle of one task. The endless ones would take hours."""

import re
import signal
import threading

import numpy as np
import pytest

import plait
from plait.kernels import writer
from plait.runtime import StopToken


def energy(x):
    return np.exp(-((x[:, None] - x[None, :]) ** 2)).sum()


def diameter(x):
    return np.abs(x[:, None] - x).max()


def energies(x):
    """Two tasks, so the caller may finish its own and wait for a worker's."""
    return np.exp(np.stack([x, -x])[:, :, None] * x).sum(axis=(1, 2))


def relaxed(x):
    while energy(x) > 1e30:
        x = x * 2
    return x


LONG = np.linspace(0, 1, 3_000_000)


def compiled(function, **options):
    jitted = plait.jit(function, strict=True, **options)
    jitted(LONG[:50]), jitted(LONG[:60])
    return jitted


@pytest.mark.parametrize(
    ("function", "control"),
    [(energy, "auto"), (diameter, "auto"), (energies, "auto"), (relaxed, "native")],
)
def test_a_stop_token_ends_a_task(function, control, four_threads):
    jitted, token = compiled(function, control=control), StopToken()
    token.is_set = True
    with pytest.raises(plait.RunError, match="cancelled"):
        token.call(jitted, LONG)
    np.testing.assert_allclose(jitted(LONG[:70]), function(LONG[:70]))


def test_a_timeout_ends_a_task():
    with pytest.raises(TimeoutError):
        plait.jit(energy, timeout=0.05)(LONG)


def test_ctrl_c_ends_a_task(four_threads):
    jitted, main = compiled(energy), threading.get_ident()
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, signal.pthread_kill, (main, signal.SIGINT)).start()
        jitted(LONG)


def scattered(x):
    total = np.zeros(7)
    np.add.at(total, (x.ravel() * 7).astype(np.int64), x.ravel())
    return total


LONG_TASKS = {
    "sum": lambda x: x.sum(axis=1),
    "maximum": lambda x: np.abs(x - 0.5).max(axis=1),
    "stitched": lambda x: np.exp(x) / np.exp(x).sum(axis=1, keepdims=True),
    "columns": lambda x: x - x.sum(axis=0),
    "scan": lambda x: np.cumsum(x, axis=1),
    "wide scan": lambda x: np.cumsum(x, axis=0),
    "sort": lambda x: np.sort(x, axis=1),
    "scatter": scattered,
    "mask": lambda x: x[x > 0.5],
    "product": lambda x: x @ x.T,
    "sibling products": lambda x: (x @ x[:16].T) * (x @ x[16:32].T).max(),
}


@pytest.mark.parametrize("name", LONG_TASKS)
def test_a_task_that_may_be_long_polls_between_strips(name, monkeypatch, tmp_path):
    monkeypatch.setattr(writer, "_CYCLES_PER_STRIP", 1000)
    monkeypatch.setenv("PLAIT_DEBUG_DIR", str(tmp_path))
    function, x = LONG_TASKS[name], np.random.default_rng(0).random((37, 3001))
    np.testing.assert_allclose(plait.jit(function, strict=True)(x), function(x), rtol=1e-10)
    assert any(re.search("spend|poll", path.read_text()) for path in tmp_path.rglob("*.loops"))
