"""Compiled graphs run on PyTorch's own threads."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import plait
from plait.runtime import thread_count

pytestmark = pytest.mark.models


@pytest.fixture
def _three_threads():
    ours, theirs = thread_count(), torch.get_num_threads()
    plait.set_threads(1)  # so that the pool is a new one
    plait.set_threads(3)
    torch.set_num_threads(3)
    yield
    plait.set_threads(ours)
    torch.set_num_threads(theirs)


def wakings_of_the_pool():
    texts = [path.read_text() for path in Path("/proc/self/task").glob("*/status")]
    lines = [x for text in texts if "plait-worker" in text for x in text.splitlines()]
    return sum(int(line.split()[1]) for line in lines if line.startswith("voluntary_ctxt"))


@pytest.mark.usefixtures("_three_threads")
def test_the_pool_sleeps_and_any_caller_gets_the_right_result():
    x = torch.randint(4, (384, 384)).float()
    fast, expected = torch.compile(lambda x: (x @ x + 1) @ x, backend="plait"), (x @ x + 1) @ x

    def is_right(_=None):
        return bool((fast(x).numpy() == expected.numpy()).all())

    assert is_right()
    before = wakings_of_the_pool()
    assert all(map(is_right, range(100)))
    assert wakings_of_the_pool() - before < 10

    with ThreadPoolExecutor(3) as callers:
        assert all(callers.map(is_right, range(60)))

    if (child := os.fork()) == 0:  # where OpenMP would wait for threads that are gone
        try:
            signal.alarm(60)
            os._exit(not is_right())
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
