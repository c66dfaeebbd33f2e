"""Eager tensors on the test device, against the same lines on arrays."""

import copy  # noqa: F401 (the lines use it)
import ctypes
import dataclasses
import pickle  # noqa: F401

import numpy as np
import pytest

import plait
from plait.devices.cuda.gpu import open_gpu
from support.simulated_cuda.bindings import CUresult

X = np.random.default_rng(3).standard_normal((6, 10)).astype(np.float32)

READS = [
    "np.tanh(t) * 2 + t",
    "t.T @ t[::-1]",
    "t[1:] - t[:-1]",
    "t[1, 1:] * t[2, :-1]",
    "t.T.reshape(-1)",
    "t.flatten()",
    "np.clip(t, None, 0).sum(axis=None)",
    "t.T.flatten('K')",
    "t[:, ::2].T.ravel('K')",
    "t[:, ::2].reshape(-1, order='F')",
    "t.sum(axis=0) / t.max()",
    "t[t > 0]",
    "t[np.array([3, 0])]",
    "t[2, 3]",
    "np.sort(t, axis=0)",
    "np.concatenate([t, t[:, ::-1]])",
    "np.broadcast_to(t[0], (3, 10)) + 1",
    "np.split(t, 2)[1].astype(np.int32)",
    "np.where(t.T > 0, t.T, X.T * 2)",
    "(t * 1j + 1).imag",
    "t[:0] + 1",
    "t[0, :2] + 1",
    "copy.copy(t.T)",
    "pickle.loads(pickle.dumps(t[:, 2]))",
]
WRITES = [
    "t += 1",
    "t[1] = 5",
    "t[1, 1:] *= 2",
    "t[: (t[0] > 0).sum()] = 4",
    "t[1:, 2:5] = t[:-1, 3:6]",
    "t[:, 0] += t[:, 1]",
    "t[1:] += t[:-1]",
    "v = t.T; v[2] = 0",
    "t[t < 0] = 0",
    "np.add(t[0], 1, out=t[3])",
    "np.negative(t[:, 0], out=t[:, 4])",
    "t.T.sort()",
    "t.flat[7] = 3",
    "v = t.reshape(-1); v += 1; t *= v[:10]",
]


@pytest.mark.parametrize("line", READS)
def test_reading(gpu, line):
    actual, expected = (eval(line, globals(), {"t": t}) for t in (plait.tensor(X, "cuda"), X))
    assert isinstance(actual, plait.Tensor)
    assert (actual.device, actual.shape, actual.dtype) == ("cuda", expected.shape, expected.dtype)
    np.testing.assert_allclose(actual.numpy(), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("line", WRITES)
def test_writing(gpu, line):
    actual, expected = plait.tensor(X, "cuda"), X.copy()
    for t in (actual, expected):
        exec(line, globals(), {"t": t})
    np.testing.assert_allclose(actual.numpy(), expected, rtol=1e-6)


def test_ops_neither_wait_nor_leave_the_device(gpu):
    t = plait.tensor(X, "cuda")
    for _ in range(2):  # the second time, nothing compiles
        gpu.reset()
        y = np.exp(t.reshape(3, 20)[1:] + t.reshape(3, 20)[:1])
    assert (gpu.downloads, gpu.synchronisations, gpu.launches) == (0, 0, 2)
    assert y.wait() is y and gpu.synchronisations == 1


def test_moving_between_devices(gpu):
    t = plait.tensor(X).to("cuda")
    assert t.to("cuda:0") is t
    other = t.to("cuda:1")
    assert [x.device for x in (t, other, other.to("cpu"))] == ["cuda", "cuda:1", "cpu"]
    np.testing.assert_array_equal(other.to("cpu").numpy(), X)
    with pytest.raises(plait.InputError, match="both 'cuda' and 'cuda:1'"):
        t + other
    assert (t + plait.tensor(X)).device == "cuda"
    assert repr(t[0, :1] * 0).endswith("dtype=float32, device='cuda')")


def test_an_array_of_a_tensor_is_a_copy(gpu):
    t = plait.tensor(X, "cuda")
    t.numpy()[...] = 0
    np.testing.assert_array_equal(np.asarray(t), X)
    with pytest.raises(ValueError, match="only by a copy"):
        np.asarray(t, copy=False)


def test_a_function_that_numpy_runs_gets_the_elements(gpu):
    with pytest.warns(plait.FallbackWarning):
        actual = np.unwrap(np.unique(plait.tensor(X, "cuda").T))
    np.testing.assert_array_equal(actual.numpy(), np.unwrap(np.unique(X)))


def step(state, x):
    state["w"] += x
    return {"w": state["w"], "row": state["w"][1], "y": [np.tanh(x)], "sum": x.sum()}


@pytest.mark.parametrize("device", ["cuda", "cpu", "cuda:1"])
def test_a_jitted_function_on_any_device_writes_and_views_its_argument(gpu, device):
    w, jitted = plait.tensor(X, "cuda"), plait.jit(step, device=device)
    jitted({"w": w}, plait.tensor(X, "cuda"))
    gpu.reset()
    result = jitted({"w": w}, plait.tensor(X, "cuda"))
    assert device != "cuda" or gpu.bytes_to_host == 4
    assert result["w"] is w and result["y"][0].device == "cuda"
    result["row"][...] = 0
    np.testing.assert_allclose(w.numpy(), 3 * X * (np.arange(6) != 1)[:, None], rtol=1e-6)
    np.testing.assert_allclose(result["y"][0].numpy(), np.tanh(X), rtol=1e-5)
    assert float(result["sum"]) == pytest.approx(X.sum(), rel=1e-5)


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_a_jitted_function_stores_tensors_in_the_callers_containers(gpu, device):
    def f(state, log):
        state["w"] = state["w"] * 2
        log.append(state["w"][0] + 1)
        return state

    state, jitted = {"w": plait.tensor(X, "cuda")}, plait.jit(f, device=device)
    for scale in (2, 4):
        gpu.reset()
        log = []
        assert jitted(state, log) is state
        assert state["w"].device == log[0].device == "cuda"
        assert device == "cpu" or scale == 2 or gpu.downloads == 0
        np.testing.assert_array_equal(state["w"].numpy(), X * scale)
        np.testing.assert_array_equal(log[0].numpy(), X[0] * scale + 1)


def test_a_strided_argument_goes_through_the_host_with_a_warning(gpu):
    w = plait.tensor(X, "cuda")
    with pytest.warns(plait.FallbackWarning, match="not C-ordered"):
        plait.jit(step, device="cuda")({"w": w.T}, X.T)
    np.testing.assert_array_equal(w.numpy(), 2 * X)


@dataclasses.dataclass
class Pair:
    first: object
    second: object


def test_a_result_in_an_object_has_its_elements(gpu):
    jitted, t = plait.jit(lambda x: Pair(x + 1, x[1]), device="cuda"), plait.tensor(X, "cuda")
    increment = plait.jit(lambda x: x + 1, device="cuda")
    for n in range(2):
        with pytest.warns(plait.FallbackWarning, match="in objects"):
            pair = jitted(t + n)
        np.testing.assert_array_equal(pair.first, X + n + 1)
        np.testing.assert_array_equal(pair.second, X[1] + n)
        pair.second[0] = 7  # it is an array like any other
        np.testing.assert_array_equal(increment(pair.second), pair.second + 1)


def test_a_function_that_stores_in_an_object_writes_its_argument(gpu):
    def f(pair, x):
        x += 1
        pair.first = x

    jitted, pair, t = plait.jit(f, device="cuda"), Pair(None, None), plait.tensor(X, "cuda")
    jitted(pair, X.copy())
    with pytest.warns(plait.FallbackWarning, match="in objects"):
        jitted(pair, t)
    np.testing.assert_array_equal(t.numpy(), X + 1)
    np.testing.assert_array_equal(plait.jit(np.negative, device="cuda")(pair.first), -(X + 1))


@pytest.mark.parametrize("device", ["cpu", "cuda", "cuda:1"])
def test_a_captured_tensor_on_any_device_meets_an_argument(gpu, device):
    w, t = plait.tensor(X * 2, device), plait.tensor(X, "cuda")
    total, same = plait.jit(lambda x: (x + w, x), device="cuda")(t)
    assert total.device == "cuda" and same is t
    np.testing.assert_array_equal(total.numpy(), X + X * 2)


@pytest.mark.parametrize("kind", [np.recarray, "S4", "f4,f4"])
def test_a_view_that_is_no_tensor_has_its_elements(gpu, kind):
    assert plait.tensor(X, "cuda").view(kind).tobytes() == X.tobytes()


def test_the_bounds_of_an_assignment_compile_nothing(gpu):
    t = plait.tensor(np.zeros(40), "cuda")
    for n in range(6):
        if n == 3:
            modules = gpu.live_modules
        t[n * 4 : n * 4 + 4] = float(n)
    assert gpu.live_modules <= modules
    np.testing.assert_array_equal(t.numpy()[:24], np.arange(24) // 4)


def test_a_tensor_in_an_object_is_read_and_refuses_a_write(gpu):
    def write(pair):
        pair.first[0] = 1

    pair = Pair(plait.tensor(X, "cuda"), 2)
    read = plait.jit(lambda pair: pair.first * pair.second, device="cuda")
    np.testing.assert_array_equal(read(pair).numpy(), X * 2)
    with pytest.raises(ValueError, match="read-only"):
        plait.jit(write, device="cuda", strict=True)(pair)


def test_a_report_of_a_call_that_writes_leaves_the_tensor_alone(gpu):
    w = plait.tensor(X, "cuda")
    plait.explain(plait.jit(step, device="cuda"), {"w": w}, w.copy())
    np.testing.assert_array_equal(w.numpy(), X)


def test_without_jit_numpy_gets_the_elements(gpu, monkeypatch):
    monkeypatch.setenv("PLAIT_DISABLE_JIT", "1")
    result = plait.jit(lambda x: np.cbrt(x.T), device="cuda")(plait.tensor(X, "cuda"))
    np.testing.assert_array_equal(result.numpy(), np.cbrt(X.T))


class Foreign:
    """Another library's array: it has nothing but DLPack."""

    def __init__(self, tensor):
        self.__dlpack_device__, self._tensor, self.streams = tensor.__dlpack_device__, tensor, []

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        return self._tensor.__dlpack__(stream=stream)


@pytest.mark.parametrize("line", ["t", "t.T[::-2]", "t[:0]", "t > 0", "t * 1j", "t.sum()"])
def test_dlpack_within_the_device(gpu, line):
    foreign = Foreign(eval(line, {"t": plait.tensor(X, "cuda")}))
    assert foreign.__dlpack_device__() == (2, 0)
    for device in ("cuda", "cpu"):
        actual = plait.tensor(foreign, device)
        np.testing.assert_allclose(actual.numpy(), eval(line, {"t": X}), rtol=1e-5)
    assert None not in foreign.streams


def test_a_producer_gets_a_stream_that_is_waited_for_and_never_captured(gpu):
    driver, pointer = open_gpu(0).driver, ctypes.c_void_p
    contents = ctypes.PYFUNCTYPE(ctypes.POINTER(pointer), ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )

    class Late(Foreign):
        def __dlpack__(self, stream=None):
            capsule = self._tensor.__dlpack__(stream=-1)
            data = pointer(contents(capsule, b"dltensor")[0])
            with driver:
                gpu.library.cuMemsetD8Async(data, 7, ctypes.c_size_t(64), pointer(stream))
            self.streams.append(stream)
            return capsule

    late = Late(plait.tensor(np.zeros(64, np.uint8), "cuda").wait())
    t = plait.tensor(late, "cuda")
    np.testing.assert_array_equal(t.numpy(), 7)
    t + 1
    gpu.reset()
    gpu.run(stream=late.streams[0])
    assert gpu.kernels_run == 0  # so it is not the stream of the kernels


def test_a_consumers_stream_waits_for_the_tensor(gpu):
    result = plait.tensor(X, "cuda") + 1
    gpu.reset()
    result.__dlpack__()
    gpu.run(stream=1)
    assert gpu.kernels_run == 1


def test_dlpack_to_the_host(gpu):
    np.testing.assert_array_equal(np.from_dlpack(plait.tensor(X, "cuda"), device="cpu"), X)


@pytest.mark.parametrize("after", [0, 1])
@pytest.mark.parametrize(
    "symbol",
    ["cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2", "cuEventRecord", "cuEventSynchronize"],
)
def test_a_transfer_in_pieces_that_fails_keeps_no_memory(gpu, symbol, after):
    large = np.arange(1_100_000)  # three pieces
    before = gpu.held(), gpu.pinned_bytes
    gpu.fail(symbol, CUresult.CUDA_ERROR_INVALID_VALUE, after)
    with pytest.raises(plait.DeviceError):
        plait.tensor(large, "cuda").numpy()
    np.testing.assert_array_equal(plait.tensor(large, "cuda").numpy(), large)
    assert (gpu.held(), gpu.pinned_bytes) == before


def test_tensors_give_their_memory_back(gpu):
    before = gpu.held()
    t = plait.tensor(X, "cuda")
    view = (t + 1)[2:]
    del t
    assert gpu.held() > before
    del view
    assert gpu.held() == before
