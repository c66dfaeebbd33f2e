"""`torch.compile(backend="plait")` without gradients, against eager mode."""

import re

import pytest
import torch
from torch import nn
from torch._dynamo.exc import BackendCompilerFailed
from torch._higher_order_ops import scan, while_loop
from torch.nn import functional as F
from torch.testing import assert_close

import plait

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
