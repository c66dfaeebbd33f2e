"""Finds cliffs: each operator alone beside ONNX Runtime, the worst first. And trees."""

from collections.abc import Callable, Iterator
from functools import partial
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
import onnx

from benchmarks import nodes
from benchmarks.bench import THREADS, Bench, log
from benchmarks.process import BenchmarkError
from benchmarks.systems import Arrays, System
from benchmarks.tables import Row, Table, figure, ratio
from benchmarks.timing import Timing, compare
from benchmarks.worker import time_calls, wait_until_idle

_TURN_SECONDS = 0.01
_OVERHEAD_SECONDS = 50e-6  # a call that takes ONNX Runtime less measures overhead
_CLIFF = 0.7
_LISTED = 15
_TOLERANCE = 1e-3  # Resize rounds its coordinates, which on noise moves a result by 1e-4


class _Result(NamedTuple):
    title: str
    plait: Timing
    peer: Timing

    @property
    def speed(self) -> float:
        return self.peer / self.plait

    def row(self) -> Row:
        return {
            "Case": self.title,
            "Plait, µs": figure(self.plait.seconds * 1e6),
            "ONNX Runtime, µs": figure(self.peer.seconds * 1e6),
            "Speed": ratio(self.peer, self.plait),
        }


def nodes_alone(bench: Bench) -> Iterator[Table]:
    results = [_measure(bench, case.title, *case.build()) for case in nodes.cases()]
    long = sorted((x for x in results if x.peer.seconds > _OVERHEAD_SECONDS), key=lambda x: x.speed)
    summary = {
        "Cases": str(len(results)),
        "Of over 50 µs": str(len(long)),
        "Geometric mean of their speeds": f"{geometric_mean(x.speed for x in long):.2f}",
        f"Below {_CLIFF}": str(sum(x.speed < _CLIFF for x in long)),
    }
    yield Table("operators", [summary])
    yield Table("cliffs", [result.row() for result in long[:_LISTED]])


def trees(bench: Bench) -> Iterator[Table]:
    import lightgbm
    import onnxmltools
    import skl2onnx
    from sklearn import datasets, ensemble

    x, y = datasets.make_classification(3000, 20, n_informative=10, random_state=0)
    known, unseen = np.split(x.astype(np.float32), [2000])
    estimators = {
        "Random forest, depth 8": ensemble.RandomForestClassifier(max_depth=8, random_state=0),
        "Random forest": ensemble.RandomForestClassifier(101, random_state=0),  # odd, so no tie
        "Gradient boosting": ensemble.GradientBoostingClassifier(random_state=0),
        "LightGBM": lightgbm.LGBMClassifier(verbose=-1),
    }
    rows = []
    for title, estimator in estimators.items():
        estimator.fit(known, y[: len(known)])
        if isinstance(estimator, lightgbm.LGBMModel):
            types = [("X", onnxmltools.convert.common.data_types.FloatTensorType([None, 20]))]
            model = onnxmltools.convert_lightgbm(estimator, initial_types=types, zipmap=False)
        else:
            model = skl2onnx.to_onnx(estimator, known, options={"zipmap": False}, target_opset=17)
        for count in (1, len(unseen)):
            label = f"{title}, {count:,} row{'s' * (count > 1)}"
            rows.append(_measure(bench, label, model, {"X": unseen[:count]}).row())
    yield Table("trees", rows)


def _measure(bench: Bench, title: str, model: onnx.ModelProto, inputs: Arrays) -> _Result:
    """Both share this process, since starting two for each case would take most of the time."""
    log.info("  %s", title)
    onnx.save(model, path := bench.scratch / "case.onnx")
    ours = System.PLAIT.open(path, THREADS, strict=True, cache=False)
    theirs = System.ONNX_RUNTIME.open(path, THREADS)
    results = ours(inputs)
    # On several threads, ONNX Runtime's scatters lose updates to one element.
    for name, expected in System.ONNX_RUNTIME.open(path, threads=1)(inputs).items():
        slack = _TOLERANCE * abs(expected).max(initial=0) if expected.dtype.kind == "f" else 0
        if results[name].shape != expected.shape or not np.allclose(
            results[name], expected, 0, slack
        ):
            raise BenchmarkError(f"Plait differs from ONNX Runtime on {title}")
    turns = {run: partial(_turn, partial(run, inputs)) for run in (ours, theirs)}
    return _Result(title, *compare(turns, bench.effort(6)).values())


def _turn(call: Callable[[], object]) -> float:
    wait_until_idle()
    call()
    return time_calls(call, _TURN_SECONDS)
