"""Which site got the time is asserted here, and never how much."""

import gc
import json
import threading

import numpy as np
import pytest

import plait
from plait.devices.peaks import Peaks
from support.reported import HOSTILE, area_under, classifier, features, hostile, looping, smoothed


@pytest.fixture(scope="module")
def model():
    return plait.load(classifier())


def by_origin(times):
    return {time.origins[0].split("'")[1]: time for time in times}


def events(profile, tmp_path):
    profile.save(tmp_path / "trace.json")
    return json.loads((tmp_path / "trace.json").read_text())["traceEvents"]


def test_each_kernel_has_its_launches_flops_and_bytes(model):
    with plait.profile() as profile:
        model(features(16)), model(features(4))
    kernels = by_origin(profile.kernels)
    assert (profile.calls, set(kernels)) == (2, {"hidden", "scores", "chances"})
    scores = kernels["scores"]
    assert (scores.launches, scores.pattern, scores.flops) == (2, "contraction", 2 * 20 * 128 * 32)
    assert scores.bytes >= 4 * (20 * 128 + 2 * 128 * 32 + 20 * 32)
    assert 0 < sum(time.seconds for time in profile.kernels) <= profile.seconds
    assert "node 'scores' (MatMul)" in str(profile) and "GFLOP/s" in str(profile)


def test_only_the_calls_in_the_block_count(model):
    model(features())
    with plait.profile() as outer:
        model(features())
        with plait.profile() as inner:
            thread = threading.Thread(target=model, args=[features()])
            thread.start(), thread.join()
        with pytest.raises(RuntimeError, match="after its `with` block"):
            str(outer)
    model(features())
    with plait.profile() as empty:
        pass
    assert (outer.calls, inner.calls, empty.calls, empty.kernels) == (2, 1, 0, [])
    assert str(empty) == "No compiled code was called."


def test_a_profile_outlives_its_model_and_changes_no_result(model):
    with plait.profile() as profile:
        result = plait.load(classifier())(features())
        gc.collect()
    np.testing.assert_array_equal(result["chances"], model(features())["chances"])
    assert len(profile.kernels) == 3


def test_the_steps_of_a_repeat_are_recorded(model):
    with plait.profile() as profile:
        model.repeat(5, features())
    assert [time.launches for time in profile.kernels] == [5, 5, 5]


@pytest.mark.parametrize(("control", "trips"), [("actors", 7), ("native", None)])
def test_a_loop_holds_the_time_of_its_kernels(control, trips):
    model = plait.load(looping(), control=control)
    with plait.profile() as profile:
        model(features(), trips=7)
    (loop,), kernels = profile.flow, by_origin(profile.kernels)
    assert (loop.kind, loop.origin, loop.count) == ("loop", "node 'looped' (Loop)", trips)
    assert (kernels["next"].launches, kernels["next"].flops) == (7, 7 * 2 * 16 * 128 * 64)
    assert kernels["next"].seconds + kernels["wide"].seconds <= loop.seconds <= profile.seconds


def two_loops(first, second):
    x = 0.5
    for _ in range(first):
        x = 3.9 * x * (1 - x)
    for _ in range(second):
        x = 3.8 * x * (1 - x)
    return x


def test_time_within_a_super_kernel_goes_to_the_loop_that_ran():
    jitted, start = plait.jit(two_loops, control="native"), two_loops.__code__.co_firstlineno
    for counts, line in (((10**6, 0), start + 2), ((0, 10**6), start + 4)):
        with plait.profile() as profile:
            jitted(*counts)
        assert [time.origin for time in profile.flow] == [f"test_profile.py:{line}"]


@pytest.mark.parametrize("control", ["actors", "native"])
def test_a_recursive_function_has_a_time(control):
    with plait.profile() as profile:
        assert plait.jit(area_under, control=control)(0.0, 3.0, 1e-6) == area_under(0.0, 3.0, 1e-6)
    (time,) = profile.flow
    assert time.kind == "function" and time.name.startswith("area_under")


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_host_calls_are_listed_apart():
    (jitted := plait.jit(smoothed))(np.eye(4), np.ones(4))
    with plait.profile() as profile:
        jitted(np.eye(4), np.ones(4))
    (host,) = profile.host_calls
    assert host.launches == 3 and host.origins[0].endswith("numpy.linalg.tensorsolve")


def test_the_trace_nests_kernels_in_calls_on_a_track_for_each_thread(model, tmp_path):
    with plait.profile() as profile:
        thread = threading.Thread(target=model, args=[features()])
        thread.start(), thread.join()
        for _ in range(20):
            model(features(4096))
    all_events = events(profile, tmp_path)
    names = {x["tid"]: x["args"]["name"] for x in all_events if x["name"] == "thread_name"}
    assert names[threading.get_native_id()] == "MainThread" and thread.native_id in names
    for track in names:
        ends = []
        for event in (x for x in all_events if x["ph"] == "X" and x["tid"] == track):
            ends = [end for end in ends if end > event["ts"] + 1e-4]
            assert bool(ends) == (event["cat"] != "call") or event["cat"] == "share"
            ends.append(event["ts"] + event["dur"])
            assert ends[-1] <= min(ends) + 1e-3


def test_a_full_trace_loses_events_but_no_launch():
    counting = plait.jit(two_loops, control="actors")
    with plait.profile() as profile:
        counting(210_000, 0)
    assert max(time.launches for time in profile.kernels) == 210_000
    assert "The trace had no room" in str(profile)


def test_names_are_plain_text(tmp_path):
    model = plait.load(hostile(), fuse=False)
    with plait.profile() as profile:
        model({HOSTILE[1]: np.ones((2, 8), np.float32)})
    names = [event["name"] for event in events(profile, tmp_path)]
    assert f"node {HOSTILE[0]!r} (Sqrt)" in names and f"node {HOSTILE[2]!r} (Softmax)" in names
    assert all(map(str.isprintable, [*names, *str(profile).split("\n")]))
    assert HOSTILE[0] in str(profile) and "[red]a[/b]" in str(profile)


@pytest.mark.parametrize(
    ("flops", "bytes", "expected"),
    [
        (80, 10, (0.8, "compute")),
        (1, 20, (0.2, "cache")),
        (1, 30, (0.75, "memory")),
        (1, 50, (0.5, "cache")),
    ],
)
def test_the_nearest_limit_binds(flops, bytes, expected):
    peaks = Peaks({4: 100}, cache_bytes=20, cache_rate=100, memory_rate=40)
    assert peaks.limit(flops, bytes, 4, thread_seconds=1) == expected


@pytest.mark.falls_back
def test_a_rehearsal_is_not_a_call():
    jitted = plait.jit(lambda p: np.abs(np.roots(p * 2)).max())
    with plait.profile() as profile:
        jitted(np.array([1.0, -3, 2]))
    assert (profile.calls, [time.launches for time in profile.host_calls]) == (1, [1])
