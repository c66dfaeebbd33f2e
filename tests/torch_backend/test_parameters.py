"""Parameters are packed once, and are never stale."""

import copy
import ctypes
import gc
import weakref

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.testing import assert_close

import plait
from plait.api.torch import freezing
from plait.api.torch.segments import observing
from plait.runtime import dirty_pages

pytestmark = pytest.mark.models

with_page_watch = pytest.mark.skipif(
    not dirty_pages.is_available(), reason="this kernel does not report written pages"
)


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def compiled(program):
    return torch.compile(program, backend="plait", fullgraph=True, options={"cache": False})


def compilations():
    return plait.stats().graphs_compiled


def perceptron():
    """The first weight spans many pages, and the others are small enough to hash."""
    return nn.Sequential(nn.Linear(400, 48), nn.BatchNorm1d(48), nn.Linear(48, 3)).eval()


def passed(fast, x):
    """How many inputs of a call are not compiled in."""
    with observing() as runs:
        fast(x)
    return sum(len(run.arrays) for run in runs.values())


def raw(tensor):
    """An alias that PyTorch knows nothing of."""
    return np.frombuffer((ctypes.c_float * tensor.numel()).from_address(tensor.data_ptr()), "f")


@pytest.mark.parametrize("is_watched", [pytest.param(True, marks=with_page_watch), False])
def test_no_write_goes_unseen(is_watched, monkeypatch):
    monkeypatch.setattr(freezing, "MAX_REPACKS", 100)
    if not is_watched:
        monkeypatch.setattr(dirty_pages.Protector, "protect", lambda *_: None)
    model, x = perceptron(), torch.randn(5, 400)
    weight, address = model[0].weight, raw(model[0].weight)
    export, small = np.from_dlpack(weight.detach()), raw(model[2].weight)
    writes = [
        lambda: address.put(0, 3),
        lambda: address.put(9000, 3),
        lambda: address.put(-1, 3),
        lambda: small.put(7, 3),
        lambda: model[1].running_mean.data.add_(1),
        lambda: export.__imul__(0.5),
        lambda: weight.data[20, 5].add_(1),
        lambda: model.load_state_dict(perceptron().state_dict()),
        lambda: setattr(weight, "data", torch.randn(48, 400) / 20),
        lambda: model.load_state_dict(perceptron().state_dict(), assign=True),
    ]
    fast = compiled(model)
    for write in writes if is_watched else writes[1:4]:
        assert passed(fast, x) == (1 if is_watched else 2)
        write()
        assert_close(fast(x), model(x))


def test_each_graph_sees_a_write_that_another_has_seen():
    model, x = perceptron(), torch.randn(5, 400)
    model.register_parameter("rows", nn.Parameter(model[0].weight.data[10:40]))
    programs = [model, lambda x: model(x) * 2, lambda x: x @ model.rows.t()]
    pairs = [(compiled(program), program) for program in programs]
    for order in (pairs, pairs[::-1]):
        raw(model[0].weight)[9000] += 1
        for fast, program in order:
            assert_close(fast(x), program(x))


def test_storages_can_be_resized():
    model, x = perceptron(), torch.randn(5, 400)
    fast, weight, before = compiled(model), model[0].weight, compilations()
    for size in range(2, 8):
        assert_close(fast(x), model(x))
        weight.untyped_storage().resize_(0)
        weight.untyped_storage().resize_(weight.nbytes * size)
        weight.normal_(std=0.05)
    assert compilations() <= before + freezing.MAX_REPACKS + 2

    model.register_buffer("table", torch.ones(4))
    fast = compiled(lambda x: x + model.table[:4])
    for size in (4, 9, 100_000):
        model.table.resize_(size).normal_()
        assert_close(fast(torch.zeros(4)), model.table[:4])


@with_page_watch
def test_weights_in_a_mapped_file_are_packed(tmp_path):
    model, x = perceptron(), torch.randn(5, 400)
    for name in "ab":
        save_file(perceptron().state_dict(), tmp_path / name)
    model.load_state_dict(load_file(tmp_path / "a"), assign=True)
    assert not model[0].weight.untyped_storage().resizable()
    fast = compiled(model)
    assert passed(fast, x) == 1
    assert_close(fast(x), model(x))
    (tmp_path / "a").write_bytes((tmp_path / "b").read_bytes())
    assert_close(fast(x), model(x))


def test_a_write_through_another_mapping_of_shared_memory_is_seen(tmp_path):
    model, x = perceptron(), torch.randn(5, 400)
    theirs = np.memmap(tmp_path / "weight", np.float32, "w+", shape=(48, 400))
    model[0].weight.data = torch.from_numpy(np.memmap(tmp_path / "weight", "f", shape=(48, 400)))
    fast = compiled(model)
    for _ in range(2):
        theirs[20] += 0.125
        assert_close(fast(x), model(x))


@with_page_watch
def test_parameters_are_packed_once_unless_they_keep_changing(monkeypatch):
    model, x = perceptron(), torch.randn(5, 400)
    fast, before = compiled(model), compilations()
    for _ in range(3):
        fast(x)
        model[0].weight.data.mul_(1)
        copy.deepcopy(model)
    assert compilations() == before + 1
    for _ in range(10):
        model[0].weight.data.mul_(0.9)
        assert_close(fast(x), model(x))
    assert compilations() == before + freezing.MAX_REPACKS + 2
    monkeypatch.setattr(freezing, "_REST_PER_COMPILATION", 0)
    assert [passed(fast, x) for _ in range(3)] == [2, 1, 1]


def test_instances_share_a_graph_and_keep_their_own_parameters():
    models, x = [perceptron(), perceptron()], torch.randn(5, 400)
    run, before = compiled(lambda model, x: model(x)), compilations()
    for model in models * 3:
        assert_close(run(model, x), model(x))
    assert compilations() == before + 2
    storage = weakref.ref(models[1][0].weight.untyped_storage())
    del model, models[1]
    gc.collect()
    assert storage() is None
    assert_close(run(models[0], x), models[0](x))
