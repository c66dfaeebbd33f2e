import gc
import os
import signal
from collections import Counter

import pytest


def pytest_configure(config):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads it as it is imported
    # A job in the background inherits an ignored SIGINT, and would pass that on to its children.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Running unfused gives right results, which would hide a fault in a fused kernel.
    config.addinivalue_line("filterwarnings", "error:these fused operations failed to compile")


def pytest_terminal_summary(terminalreporter):
    """Adds up the counts that tests give to `record_property`, in whichever process they ran."""
    totals = Counter()
    for report in terminalreporter.getreports("passed"):
        totals.update(dict(report.user_properties))
    for name, total in totals.items():
        terminalreporter.line(f"{total} {name}")


@pytest.fixture(scope="session", autouse=True)
def private_settings(tmp_path_factory):
    """No test touches the user's cache, and every pass is verified."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("PLAIT_")]:
            patch.delenv(name)
        patch.setenv("PLAIT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("PLAIT_VERIFY", "1")
        if "PYTEST_XDIST_WORKER" in os.environ:  # the other tests keep every core busy
            patch.setenv("PLAIT_BUILD_WORKERS", "0")
        yield


@pytest.fixture(scope="module", autouse=True)
def short_collections():
    """Tests that count live bytes collect garbage first. That need not scan what others kept."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def four_threads():
    from plait.runtime import set_threads, thread_count

    before = thread_count()
    set_threads(4)
    yield
    set_threads(before)


@pytest.fixture
def simulated_gpu(monkeypatch):
    """Makes "cuda" and "cuda:1" the test device, and gives its counters and controls."""
    from support.simulated_cuda import simulator

    device = simulator()
    device.install(monkeypatch)
    device.reset()
    yield device
    device.run()
    assert device.take_misuses() == []


@pytest.fixture
def real_gpu():
    from plait.devices.cuda.gpu import open_gpu
    from plait.errors import DeviceError

    try:
        return open_gpu(0)
    except DeviceError as error:
        pytest.skip(str(error))


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def any_gpu(request):
    """The test runs on the test device, and under `-m gpu` on a real one."""
    request.getfixturevalue(f"{request.param}_gpu")


@pytest.fixture(autouse=True)
def no_unexpected_fallback(request, monkeypatch):
    """A function that Python runs gives right results, which would hide that it did not compile."""

    from plait.api.jit.fallback import warn

    def fail(name, reason):
        pytest.fail(f"{name} fell back to Python: {reason}")

    if not request.node.get_closest_marker("falls_back"):
        monkeypatch.setattr("plait.api.jit.fallback.warn", fail)
    return warn


@pytest.fixture
def fallback_allowed(no_unexpected_fallback, monkeypatch):
    """As the marker `falls_back`, for a block of the docs."""
    monkeypatch.setattr("plait.api.jit.fallback.warn", no_unexpected_fallback)
