"""Buffers, tensors and Series are arrays where the function makes arrays of them."""

import array
import ctypes

import numpy as np
import pytest

import plait
from support.jitting import assert_alike
from support.numpy_cases import as_function

SLOW = pytest.mark.conformance  # to import torch and pandas
BUFFERS = {
    "array": lambda x: array.array("d", x),
    "memoryview": lambda x: memoryview(np.array([x, x], float).T.copy()[:, 0]),
    "bytearray": bytearray,
    "ctypes": lambda x: (ctypes.c_int * len(x))(*x),
}
MAKERS = BUFFERS | {
    "tensor": lambda x: pytest.importorskip("torch").tensor(x, dtype=float),
    "Series": lambda x: pytest.importorskip("pandas").Series(x, index=range(len(x), 0, -1)),
}
OF_ANY = """
np.array(v, float) | np.asanyarray(v) | np.ascontiguousarray(v) | np.asfortranarray(v) | len(v)
np.atleast_1d(v) | np.atleast_2d(v) | np.bincount(np.arange(4), v) | np.column_stack((v, v))
np.concatenate([v, v]) | np.convolve(v, v) | np.copy(v) | np.correlate(v, v) | np.diff(v)
np.digitize(v, v) | np.dot(v, v) | np.empty_like(v).shape | np.full_like(v, 2) | np.histogram(v, 2)
np.hstack([v, v]) | np.inner(v, v) | np.interp(v, v, v) | np.isin(v, v) | np.linalg.norm(v, 1)
np.median(v) | np.ones_like(v) | np.outer(v, v) | np.ravel(v) | np.sort(v) | np.stack([v, v])
np.vdot(v, v) | np.vstack([v, v]) | np.where(v, v, v) | np.zeros_like(v)
"""
OF_BUFFERS = "np.add(v, v) | np.sum(v) | np.mean(v) | np.argmax(v) | np.cumsum(v) | np.all(v)"


@pytest.mark.filterwarnings("ignore:__array__ implementation")
@pytest.mark.parametrize(
    "kind", ["array", *(pytest.param(x, marks=SLOW) for x in ("tensor", "Series"))]
)
def test_each_call_reads_it_anew(kind, tmp_path):
    text = OF_ANY + OF_BUFFERS * (kind in BUFFERS)
    function = as_function(text.strip().replace("\n", " | ").split(" | "), ["v"], tmp_path)
    jitted = plait.jit(function, strict=True)
    for numbers in ([0, 1, 2, 5], [1, 3, 4, 9]):
        assert_alike(jitted(MAKERS[kind](numbers)), function(MAKERS[kind](numbers)), 4)
    assert len(jitted._variants) == 1


@pytest.mark.parametrize("kind", [*BUFFERS, pytest.param("tensor", marks=SLOW)])
def test_it_is_written_in_place_and_viewed(kind):
    def shift(buffer):
        x = np.asarray(buffer)
        for i in range(1, len(buffer)):
            x[i] += x[i - 1]
        return x[1:]

    buffer = MAKERS[kind]([1, 2, 3])
    plait.jit(shift, strict=True)(buffer)[0] = 9
    assert np.asarray(buffer).tolist() == [1, 9, 6]


@SLOW
def test_the_usual_ways_to_the_array_are_compiled():
    def total(tensor, series, frame):
        return tensor.numpy() + series.values + series.to_numpy() + np.asarray(frame).T

    frame = pytest.importorskip("pandas").DataFrame({"a": [1, 2], "b": [0.5, 1.5]})
    args = MAKERS["tensor"]([1, 2]), MAKERS["Series"]([3, 4]), frame
    assert_alike(plait.jit(total, strict=True)(*args), total(*args))


@SLOW
@pytest.mark.falls_back
@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_python_runs_what_would_not_be_a_plain_array():
    series, double = MAKERS["Series"]([1, 2]), plait.jit(lambda x: np.asarray(x) * 2)
    assert type(plait.jit(lambda x: np.sqrt(x))(series)) is type(series)
    assert double(series).tolist() == double(series.astype("Int64")).tolist() == [2, 4]
    assert double(MAKERS["tensor"]([1, 2])).tolist() == [2, 4]
    with pytest.raises(RuntimeError, match="requires grad"):
        double(MAKERS["tensor"]([1, 2]).requires_grad_())
