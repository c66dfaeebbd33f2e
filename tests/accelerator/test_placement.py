"""Programs that run on the test device and the CPU together, against plain NumPy."""

import functools
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plait
from plait.errors import CompileError, DeviceError
from support.jitting import without_replay
from support.simulated_cuda.bindings import CUresult

X = np.random.default_rng(0).standard_normal((8, 256)).astype(np.float32)
on_gpu = functools.partial(plait.jit, device="cuda")


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=2e-6)


def softmax(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def test_a_straight_line_moves_its_input_in_and_its_result_out(gpu):
    result = on_gpu(softmax)(X)
    assert type(result) is np.ndarray
    close(result, softmax(X))
    assert (gpu.bytes_to_device, gpu.bytes_to_host, gpu.kernels_run) == (X.nbytes, X.nbytes, 1)


def test_none_is_an_argument_like_any_other(gpu):
    close(on_gpu(lambda x, axis: x.max(axis=axis))(X, None), X.max())


def test_an_op_with_no_kernel_runs_on_the_cpu_between_copies(gpu, caplog):
    def f(x):
        y = np.tanh(x)
        return np.sort(y, axis=1) * y + x

    with caplog.at_level(logging.WARNING, "plait"):
        close(plait.jit(f, device="cuda", cache=False)(X), f(X))
    assert "these operations run on the CPU" in caplog.text and "test_placement.py" in caplog.text
    # x and the sorted rows go in, once each. y and the result come out.
    assert (gpu.bytes_to_device, gpu.bytes_to_host) == (2 * X.nbytes, 2 * X.nbytes)


def test_a_counted_loop_reads_nothing_back_and_sends_an_invariant_once(gpu):
    def f(x, step, count):
        for _ in range(count):
            x = np.tanh(x + step)
        return x

    close(on_gpu(f)(X, X[::-1].copy(), 20), f(X, X[::-1], 20))
    assert (gpu.uploads, gpu.downloads, gpu.kernels_run) == (2, 1, 20)


def test_only_the_predicate_of_a_loop_is_read_back(gpu):
    def f(x):
        trips = 0
        while np.abs(x).max() > 0.1:
            x, trips = x * np.float32(0.5), trips + 1
        return x, trips

    (x, trips), (expected, count) = on_gpu(f)(X), f(X)
    close(x, expected)
    assert trips == count > 3
    assert gpu.bytes_to_host == X.nbytes + count + 1


def test_a_size_that_depends_on_data(gpu):
    def f(x):
        kept = np.tanh(x)[x > 0.5]
        return kept * kept.sum()

    jitted = on_gpu(f)
    for x in (X, -np.abs(X), X * 2):
        close(jitted(x), f(x))


def test_recursion_closures_and_lists(gpu):
    def tree(x, depth, leaf):
        return (
            leaf(x) if depth == 0 else tree(x + 1, depth - 1, leaf) - tree(x, depth - 1, leaf) / 2
        )

    def f(x, count):
        rows = []
        for n in range(count):
            rows.append(tree(x, n, lambda y: np.sin(y) * x))
        return np.stack(rows)

    close(on_gpu(f)(X, 4), f(X, 4))
    assert gpu.bytes_to_host == 4 * X.nbytes


def test_an_argument_that_is_written_on_the_device_is_written_back(gpu):
    def f(x, y, count):
        for n in range(count):
            x[n] += y[n] * x[n - 1]
        x[:, 0] = np.sort(x[:, 0])  # and on the host, in between
        x *= 2

    actual, expected = X.copy(), X.copy()
    on_gpu(f)(actual, X, 5)
    f(expected, X, 5)
    close(actual, expected)


def test_an_update_computes_its_value_as_it_writes(gpu):
    def f(w, gradient, rate):
        w[1:] -= rate * 2 * gradient[1:]

    actual, expected = X.copy(), X.copy()
    on_gpu(f)(actual, X * X, 0.25)
    f(expected, X * X, 0.25)
    close(actual, expected)
    assert gpu.kernels_run == 1


def test_an_update_leaves_the_callers_array_and_earlier_values_alone(gpu):
    def f(x, count):
        y, total = x.copy(), x
        for n in range(count):
            before = y.copy()
            y[n] = y[n + 1] * 2
            total = total + before
        return y, total

    given = X.copy()
    for actual, expected in zip(on_gpu(f)(given, 4), f(X, 4), strict=True):
        close(actual, expected)
    np.testing.assert_array_equal(given, X)


def test_a_host_call_gets_values_from_the_device(gpu):
    def f(x):
        return np.linalg.tensorinv(x[:, :8] * 2 + 10 * np.eye(8, dtype=np.float32), 1) + 1

    with pytest.warns(plait.FallbackWarning):
        close(on_gpu(f)(X), f(X))


def test_gradients_through_a_loop(gpu):
    def loss(w, x, count):
        for _ in range(count):
            x = np.tanh(x * w)
        return x.sum()

    close(on_gpu(plait.grad(loss))(X[0], X, 5), plait.grad(loss)(X[0], X, 5))


def test_a_kernels_failure_names_its_line_and_the_next_call_works(gpu):
    def f(x, rows):
        return np.tanh(x[rows]).sum(axis=0)

    jitted = on_gpu(f)
    for _ in range(4):  # launched, captured and replayed
        with pytest.raises(IndexError, match=r"test_placement.py.*11"), without_replay():
            jitted(X, np.array([1, 11, 2]))
        close(jitted(X, np.array([1, 7, 2])), f(X, [1, 7, 2]))


def test_a_failure_stops_a_loop_whose_predicate_it_spoils(gpu):
    def f(x, rows):
        while x[rows].sum() < np.inf:
            rows = rows + 1
        return rows

    with pytest.raises(IndexError):
        on_gpu(f)(X, np.arange(3))


def test_timeout(gpu):
    def f(x):
        while x.sum() == x.sum():
            x = np.tanh(x)
        return x

    with pytest.raises(TimeoutError):
        plait.jit(f, device="cuda", timeout=0.05)(X)


@pytest.mark.parametrize(
    "symbol", ["cuLaunchKernel", "cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2", "cuEventRecord"]
)
def test_a_refusal_of_the_driver_is_a_device_error(gpu, symbol):
    jitted = on_gpu(softmax)
    jitted(X)
    gpu.fail(symbol, CUresult.CUDA_ERROR_INVALID_VALUE)
    with pytest.raises(DeviceError, match="CUDA_ERROR_INVALID_VALUE"):
        jitted(X)
    close(jitted(X), softmax(X))


def test_a_full_device_raises_memory_error_and_the_next_call_works(gpu):
    jitted = on_gpu(softmax)
    gpu.capacity = gpu.live_bytes + 3 * X.nbytes
    with pytest.raises(MemoryError, match="on the device"):
        jitted(np.tile(X, (4, 1)))
    close(jitted(X), softmax(X))


def test_threads_share_the_device(gpu):
    def f(x, count):
        for _ in range(count):
            x = softmax(x) * 9 - x.mean(axis=0)
        return x

    jitted, start = on_gpu(f), threading.Barrier(4)
    serial = [jitted(X + n, 3) for n in range(4)]

    def work(n):
        start.wait()
        return [jitted(X + n, 3) for _ in range(5)]

    with ThreadPoolExecutor(4) as pool:
        for results, expected in zip(pool.map(work, range(4)), serial, strict=True):
            np.testing.assert_array_equal(results, [expected] * 5)


@pytest.mark.parametrize("options", [{"tune": True}, {"control": "native"}])
def test_options_that_mean_nothing_there_are_refused(gpu, options):
    with pytest.raises(CompileError, match="Leave the option out"):
        plait.jit(softmax, device="cuda", **options)(X)
