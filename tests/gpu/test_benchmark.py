"""The benchmark's own code runs, at toy sizes."""

from dataclasses import replace
from functools import partial

import pytest

from benchmarks.gpu import cases, programs
from benchmarks.gpu.__main__ import row
from benchmarks.gpu.contenders import Plait
from benchmarks.process import BenchmarkError
from benchmarks.timing import Timing


@pytest.fixture(autouse=True)
def toy_sizes(monkeypatch):
    monkeypatch.setattr(cases, "CALLS_IN_A_TURN", 2)
    monkeypatch.setattr(programs, "LAYERS", 1)


def small(case):
    shapes = [tuple(min(length, 12) for length in shape) for shape in case.make_arrays.args]
    return replace(case, make_arrays=partial(programs.normal, *shapes))


ENCODER = cases.ProgramCase(
    "encoder", False, programs.encoder, lambda: programs.encoder_arrays(2, 3)
)


@pytest.mark.parametrize(
    "case", [*map(small, cases.TABLES["gpu-programs"]), ENCODER], ids=lambda case: case.title
)
def test_each_program_agrees_with_numpy(simulated_gpu, case):
    assert case.turn("Plait", Plait())() > 0


def test_a_wrong_answer_gets_no_figure(simulated_gpu):
    class Wrong(Plait):
        def fetch(self, result):
            return result.numpy() * 1.001

    with pytest.raises(BenchmarkError, match=r"Plait is off by 1\.0e-03 on encoder"):
        ENCODER.turn("Plait", Wrong())


def test_a_row_compares_plait_with_the_faster_peer():
    timings = {"Plait": Timing([0.002]), "A": Timing([0.004]), "B": Timing([0.003])}
    assert row("case", timings)["Best peer / Plait"] == "1.50"
