"""Corners in which it would be easy to differ from NumPy."""

import numpy as np
import pytest

import plait
from plait.frontends.numpy import complexes
from support.jitting import assert_alike, check
from support.numpy_cases import disagreement, in_numpy, in_plait

PARTS = [0.0, -0.0, 1.0, -1.0, 0.5, -2.0, 4.0, np.inf, -np.inf, np.nan]
COMPLEX = np.array([complex(a, b) for a in PARTS for b in PARTS])


def test_complex_infinities_and_nan_give_numpys_mixture():
    pairs = {"a": np.repeat(COMPLEX, len(COMPLEX)), "b": np.tile(COMPLEX, len(COMPLEX))}
    lines = [f"np.{ufunc.__name__}({'a, b'[: 3 * ufunc.nin - 2]})" for ufunc in complexes.RULES]
    for line in (*lines, "a ** 3", "a ** 5", "a ** -2", "a ** -1", "a ** 0.5", "a ** 1.5"):
        inputs = pairs if "b)" in line else {"a": COMPLEX}
        with np.errstate(all="ignore"):
            results = in_plait(line, inputs), in_numpy(line, inputs)
        actual, expected = (x.astype(complex).view(float) for x in results)
        np.testing.assert_allclose(actual, expected, 1e-12, 1e-12, err_msg=line)


STORES = (
    """
v[0] = w[0]; v | v[:] = w[0]; v | v[[0]] = w[0]; v | v[:] = [w[0], w[1]]; v | v.fill(w[0]); v
v[:] = w; v | np.array([w[0]], v.dtype) | np.array(w[0], v.dtype) | v[[0]] = w[0].item(); v
np.full(1, w[0], v.dtype) | v.dtype.type(w[0].item())
""".strip()
    .replace("\n", " | ")
    .split(" | ")
)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64"])
def test_a_number_that_an_array_cannot_hold_raises_just_where_numpy_does(dtype):
    numbers = [np.int64(300), np.int16(-128), np.uint8(200), np.uint64(2**63), np.float32(300)]
    cases = (
        (line, {"v": np.zeros(2, dtype), "w": np.array([x, x])})
        for line in STORES
        for x in numbers
        if not (x == 2**63 and "item" in line)
    )
    assert not (problems := [x for case in cases if (x := disagreement(*case))]), "\n".join(
        problems
    )


def test_the_error_of_a_store_is_numpys_and_follows_the_earlier_stores():
    def narrow(out, x):
        for i in range(len(x)):
            out[i] = x[i]

    def gathered(out, x):
        out[0] = 1
        return np.array([n for n in x if n > 0], out.dtype)

    for function, left in ((narrow, [5, -128, 0]), (gathered, [1, 0, 0])):
        out = np.zeros(3, np.int8)
        with pytest.raises(OverflowError, match=r"^Python integer 128 out of bounds for int8$"):
            plait.jit(function)(out, np.array([5, -128, 128]))
        assert out.tolist() == left


def test_index_arrays_whose_lengths_come_from_the_data_must_match():
    def clear(grid, x):
        grid[0, 0] = 7
        grid[np.flatnonzero(x > 0), np.flatnonzero(x > 1)] = 0

    jitted = plait.jit(clear)
    check(jitted, np.ones((3, 3)), np.array([1, 1, 2]))
    with pytest.raises(IndexError):
        jitted(np.ones((3, 3)), np.array([1, 2, 2]))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_median_of_nothing_is_nan():
    jitted = plait.jit(lambda x: np.median(x[x > 2]), strict=True)
    for x in (np.arange(3), np.arange(3) + 2):
        assert_alike(jitted(x), np.median(x[x > 2]))


@pytest.mark.falls_back
@pytest.mark.filterwarnings("ignore")
def test_a_result_of_broadcast_arrays_can_be_written_to():
    def mark(x, y):
        x[0] = 1
        np.broadcast_arrays(x, y)[1][0] = 2

    check(mark, np.zeros(3), np.zeros(3))


def test_a_stencil_of_short_loops_is_one_kernel():
    def blur(image, weights):
        out = np.zeros((6, 6))
        for i in range(3):
            for j in range(3):
                out += weights[i, j] * image[i : i + 6, j : j + 6]
        return out

    args = np.arange(64.0).reshape(8, 8), np.arange(9.0).reshape(3, 3)
    check(jitted := plait.jit(blur), *args)
    assert len(plait.explain(jitted, *args).kernels) == 1
