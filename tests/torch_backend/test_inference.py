"""`torch.compile(backend="plait")` without gradients, against eager mode."""

import copy
import gc
import re
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch._dynamo.exc import BackendCompilerFailed
from torch._higher_order_ops import scan, while_loop
from torch.nn import functional as F
from torch.testing import assert_close

import plait
from plait.api.torch.freezing import MAX_REPACKS

pytestmark = pytest.mark.models


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def compiled(program, **settings):
    return torch.compile(program, backend="plait", fullgraph=True, **settings)


def compilations():
    return plait.stats().graphs_compiled


def perceptron():
    return nn.Sequential(nn.Linear(40, 48), nn.BatchNorm1d(48), nn.GELU(), nn.Linear(48, 3)).eval()


def test_results_have_the_strides_and_aliases_of_eager_mode():
    def program(image, matrix, wide):
        y = matrix.sin()
        views = y.t(), y[1:, ::2], y[0].expand(2, -1), y.diagonal(), matrix[1]
        return y, *views, image.relu(), wide * 2, matrix.clone(), matrix.clone(), y.sum(0)[:, None]

    image = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    inputs = image, torch.randn(5, 4).t(), torch.randn(3, 8)[:, 1::3]
    results, expected = compiled(program)(*inputs), program(*inputs)
    assert_close(results, expected, check_stride=True)

    def sharing(tensors):
        addresses = [x.untyped_storage().data_ptr() for x in (*inputs, *tensors)]
        return [addresses.index(address) for address in addresses]

    assert sharing(results) == sharing(expected)
    assert all(x.untyped_storage().resizable() for x in inputs)


def test_writes_to_inputs_and_their_views_are_seen():
    def program(x, row):
        x[:, 1].mul_(2)
        row.add_(x[1])
        return x.sum(1)

    x = torch.randn(3, 4)
    y, rows = x.clone(), torch.zeros(2, 4)
    assert_close(compiled(program)(x, rows[0]), program(y, rows[1]))
    assert_close((x, rows[0]), (y, rows[1]))
    torch.compiler.reset()
    with pytest.warns(plait.FallbackWarning, match="as_strided_scatter"):
        assert_close(compiled(program)(x, x[0]), program(y, y[0]))
    assert_close(x, y)


WRITES = {
    "load_state_dict": lambda model: model.load_state_dict(perceptron().state_dict()),
    "assign": lambda model: model.load_state_dict(perceptron().state_dict(), assign=True),
    "data": lambda model: model[0].weight.data[3, 5].add_(1),
    "new data": lambda model: setattr(model[3].weight, "data", torch.randn(3, 48)),
    "numpy": lambda model: model[0].weight.detach().numpy().__imul__(2),
    "buffer": lambda model: model[1].running_mean.data.add_(1),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_changed_parameter_is_never_stale(write):
    model, x = perceptron(), torch.randn(5, 40)
    fast, other = compiled(model), compiled(lambda x: model(x) * 2)
    for _ in range(2):
        assert_close((fast(x), other(x)), (model(x), model(x) * 2))
        write(model)
    assert_close((other(x), fast(x)), (model(x) * 2, model(x)))


def test_a_write_through_an_earlier_numpy_view_is_seen():
    model, x = perceptron(), torch.randn(5, 40)
    view = model[0].weight.detach().numpy()
    model[3].weight.data = torch.from_numpy(array := np.ones((3, 48), np.float32))
    fast = compiled(model)
    for _ in range(2):
        assert_close(fast(x), model(x))
        view *= 2
        array += 1


EXPORTS = {
    "capsule": lambda x: torch.from_dlpack(torch.utils.dlpack.to_dlpack(x)),
    "numpy": lambda x: np.from_dlpack(x.detach()),
}


@pytest.mark.parametrize("export", EXPORTS.values(), ids=EXPORTS)
def test_a_write_through_a_dlpack_export_is_seen(export):
    model, x = perceptron(), torch.randn(5, 40)
    fast, views = compiled(model), [export(model[0].weight), export(model[1].running_mean)]
    for _ in range(2):
        assert_close(fast(x), model(x))
        views.append(export(model[3].weight))
        for view in views:
            view += 0.125
            assert_close(fast(x), model(x))


def test_a_parameter_is_packed_once_its_other_holders_have_gone(monkeypatch):
    monkeypatch.setattr("plait.api.torch.freezing._REST_PER_COMPILATION", 0)
    model, x = perceptron(), torch.randn(5, 40)
    state = model.state_dict()
    fast, before = compiled(model, options={"cache": False}), compilations()
    for _ in range(4):
        fast(x)
    assert compilations() == before + 1
    del state
    for _ in range(4):
        assert_close(fast(x), model(x))
    assert compilations() == before + 2


def test_a_buffer_can_still_be_resized():
    model = nn.Module()
    model.register_buffer("table", torch.ones(4))
    fast = compiled(lambda x: x + model.table[:4])
    for size in (4, 9, 100_000, 200_000):
        model.table.resize_(size).normal_()
        assert_close(fast(torch.zeros(4)), model.table[:4])


def test_parameters_are_packed_once_unless_they_keep_changing():
    model, x = perceptron(), torch.randn(5, 40)
    fast, before = compiled(model, options={"cache": False}), compilations()
    for _ in range(3):
        fast(x)
        model[0].weight.data.mul_(1)
        copy.deepcopy(model)
    assert compilations() == before + 1
    for _ in range(10):
        model[0].weight.data.mul_(0.9)
        assert_close(fast(x), model(x))
    assert compilations() == before + MAX_REPACKS + 2


def test_instances_share_a_graph_and_keep_their_own_parameters():
    models, x = [perceptron(), perceptron()], torch.randn(5, 40)
    run, before = compiled(lambda model, x: model(x), options={"cache": False}), compilations()
    for model in models * 3:
        assert_close(run(model, x), model(x))
    assert compilations() == before + 2
    storage = weakref.ref(models[1][0].weight.untyped_storage())
    del model, models[1]
    gc.collect()
    assert storage() is None
    assert_close(run(models[0], x), models[0](x))


def test_one_compilation_serves_all_sizes():
    def program(x, n):
        rows, length = x.shape
        joined = torch.cat([x, x[:, 1:].flip(1)], 1).softmax(1)
        return joined.reshape(-1) * n / length, torch.arange(rows * 2), x[:, : length // 2] + 1

    fast, before = compiled(program, dynamic=True, options={"cache": False}), compilations()
    for shape, n in (((3, 7), 4), ((8, 20), 9), ((2, 5), 100)):
        x = torch.randn(shape)
        assert_close(fast(x, n), program(x, n), check_stride=True)
    assert compilations() == before + 1
    assert_close(fast(x, -3), program(x, -3))


def test_sizes_may_depend_on_data():
    def program(x):
        chosen = x[x > 0]
        return chosen.exp(), x.nonzero(), x.new_ones((x > 0).sum().item()), x * x.max().item()

    fast = compiled(program)
    for x in (torch.randn(4, 5), -torch.ones(4, 5)):
        assert_close(fast(x), program(x))


@pytest.mark.parametrize(
    "options", [{"control": "actors"}, {"control": "native"}, {"device": "cuda"}], ids=str
)
def test_control_flow_is_native(options, simulated_gpu):
    def program(x, w):
        y = torch.cond(x.sum() > 0, lambda x: x @ w, lambda x: x.cos(), (x,))
        count, z = while_loop(
            lambda i, z: z.abs().sum() < 100, lambda i, z: (i + 1, z * 2), (torch.tensor(0), y)
        )
        return count, *scan(lambda total, row: (total + row, total * row), z[0].clone(), z)

    fast, w = compiled(program, options={"strict": True, **options}), torch.randn(3, 3)
    for sign in (1, -1):
        x = torch.rand(4, 3) * sign
        assert_close(fast(x, w), program(x, w))


@torch.library.custom_op("plait_tests::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


@torch.library.custom_op("plait_tests::count", mutates_args=["x"])
def count(x: torch.Tensor) -> None:
    x.add_(1)


twice.register_fake(torch.empty_like)


def with_fallbacks(x):
    y = twice(x.sin().t()) + 1
    count(y)
    return torch.fft.rfft(y).abs() * y[:, :1]


def test_what_plait_lacks_runs_in_pytorch_under_one_warning():
    x, fast = torch.randn(4, 6), compiled(with_fallbacks)
    with pytest.warns(plait.FallbackWarning) as caught:
        for _ in range(2):
            assert_close(fast(x), with_fallbacks(x))
    (message,) = (str(w.message) for w in caught if w.category is plait.FallbackWarning)
    assert all(word in message for word in ("test_inference.py:", "twice", "count", "fft"))


def test_strict_refuses_a_fallback_and_a_bad_option_is_named():
    with pytest.raises(BackendCompilerFailed, match=r"(?s)CompileError.*plait_tests\.twice"):
        compiled(with_fallbacks, options={"strict": True})(torch.randn(4, 6))
    with pytest.raises(BackendCompilerFailed, match="unknown option `fast`"):
        compiled(with_fallbacks, options={"fast": True})(torch.randn(4, 6))


def test_a_module_on_another_device_runs_as_it_would_have():
    with pytest.warns(plait.FallbackWarning, match="meta"):
        y = compiled(perceptron().to("meta"))(torch.empty(5, 40, device="meta"))
    assert (y.device.type, y.shape) == ("meta", (5, 3))


def test_bad_values_raise_what_eager_mode_raises():
    table, look_up, divide = torch.randn(4, 3), compiled(F.embedding), compiled(torch.floor_divide)
    for index in (4, -1):
        with pytest.raises(IndexError, match="index out of range"):
            look_up(torch.tensor([0, index]), table)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        divide(torch.tensor([1, 2]), torch.tensor([1, 0]))
    assert_close(look_up(torch.tensor([3, 0]), table), table[[3, 0]])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_integers_are_compared_with_a_float_in_the_default_dtype(dtype):
    def program(x):
        return x > 2**24 + 0.5, x == 2**24 + 1.0, torch.searchsorted(x, 2**24 + 0.5)

    x = torch.tensor([1, 2**24, 2**24 + 1])
    torch.set_default_dtype(dtype)
    try:
        assert_close(compiled(program)(x), program(x))
    finally:
        torch.set_default_dtype(torch.float32)


def test_bfloat16_modules_and_autocast_work():
    model, x = perceptron(), torch.randn(5, 40)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(compiled(model)(x), model(x), atol=0.01, rtol=0.02)
    model, x = model.bfloat16(), x.bfloat16()
    with torch.inference_mode():
        assert_close(compiled(model)(x), model(x), atol=0.01, rtol=0.02)


def test_reports_and_profiles_name_modules_and_lines():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = perceptron()

        def forward(self, x):
            return twice(self.layers(x))

    fast, x = compiled(Block()), torch.randn(5, 40)
    with pytest.warns(plait.FallbackWarning):
        report = plait.explain(fast, x)
    with plait.profile() as profile:
        fast(x)
    for text in (str(report), str(profile)):
        assert re.search(r"test_inference\.py:\d+ in layers\.3: addmm", text), text
    assert [fallback.op for fallback in report.fallbacks] == ["plait_tests.twice"]


def test_the_fused_encoder_layer_is_native():
    layers = [
        nn.TransformerEncoderLayer(16, 2, 32, 0, activation, 1e-5, True, norm_first).eval()
        for activation, norm_first in (("relu", False), ("gelu", True))
    ]
    causal, padding = torch.ones(6, 6).triu(1).bool(), torch.arange(6) >= torch.tensor([[4], [0]])

    def program(x):
        return layers[0](x), layers[0](x, causal), layers[1](x, src_key_padding_mask=padding)

    x = torch.randn(2, 6, 16)
    assert_close(compiled(program)(x), program(x), equal_nan=True)
