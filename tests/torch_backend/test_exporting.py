"""`plait.load` of what `torch.export` gives."""

import io
import json
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim, export
from torch.nn import functional as F
from torch.testing import assert_close

import plait
from plait.frontends.torch.decompositions import decompositions

pytestmark = pytest.mark.models


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.register_buffer("scale", torch.rand(4), persistent=False)
        self.table = torch.randn(4, 4).t()

    def forward(self, x, pairs, power=2):
        with torch.no_grad():
            y = self.linear(x).relu_() * self.scale @ self.table
        y = torch.cond(x.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (y,))
        y[:, 0] = -float("inf")
        flat = y.view(x.shape[0] * 2, 2)[:, torch.tensor([1])] + pairs
        return {"flat": flat.double(), "parts": (y.max(1)[1], y.split(2, 1)[1] ** power)}


@pytest.fixture(scope="module")
def exported():
    network, batch = Network().eval(), Dim("batch", max=50)
    example = torch.randn(3, 4), torch.randn(6, 1), 2
    program = export(network, example, dynamic_shapes=({0: batch}, {0: 2 * batch}, None))
    torch.export.save(program, file := io.BytesIO())
    return network, program, file.getvalue()


def check(model, network, batch):
    x, pairs = torch.randn(batch, 4), torch.randn(2 * batch, 1)
    results, expected = model(x=x.numpy(), pairs=pairs.numpy()), network(x, pairs)
    assert list(results) == ["flat", "parts.0", "parts.1"]
    got, wanted = list(map(torch.tensor, results.values())), [expected["flat"], *expected["parts"]]
    assert_close(got, wanted, rtol=1.3e-6, atol=1e-5)  # as for float32, in which all is computed


@pytest.mark.parametrize("form", [1, 2], ids=["program", "pt2"])
def test_it_agrees_for_the_sizes_that_it_was_exported_for(exported, form):
    model = plait.load(exported[form])
    assert [spec.shape for spec in model.inputs] == [("x.0", 4), ("pairs.0", 1)]
    for batch in (1, 2, 7, 50):
        check(model, exported[0], batch)
    with pytest.raises(plait.InputError, match="axis 0 of 'x' must be at most 50"):
        check(model, exported[0], 51)
    with pytest.raises(plait.InputError, match="axis 0 of 'pairs'"):
        model(x=np.zeros((3, 4), np.float32), pairs=np.zeros((1, 1), np.float32))


def test_a_guard_of_the_export_is_kept():
    class Branching(nn.Module):
        def forward(self, x):
            return x + 1 if len(x.shape) and x.shape[0] % 3 == 1 else x - 1

    program = export(Branching(), (torch.ones(4),), dynamic_shapes=({0: Dim.AUTO},))
    model = plait.load(program)
    assert model(x=np.ones(7, np.float32))["output"].tolist() == [2] * 7
    with pytest.raises(plait.PlaitError):
        model(x=np.ones(6, np.float32))


def test_a_saved_model_compiles_and_runs_without_pytorch(exported, tmp_path):
    model = plait.load(exported[1], dims={"x.0": 2}, outputs=["flat"], control="actors")
    model.save(tmp_path / "model.plait")
    inputs = {"x": np.ones((2, 4), np.float32), "pairs": np.ones((4, 1), np.float32)}
    script = f"""
import sys; sys.modules["torch"] = None
import numpy as np, plait
model = plait.load({str(tmp_path / "model.plait")!r}, fuse=False)
print(model(x=np.ones((2, 4), "f"), pairs=np.ones((4, 1), "f"))["flat"].tolist())
"""
    printed = subprocess.check_output([sys.executable, "-c", script], timeout=120)
    np.testing.assert_allclose(json.loads(printed), model(inputs)["flat"], rtol=1e-5)
    doubled = plait.jit(lambda x, pairs: model(x=x, pairs=pairs)["flat"] * 2, strict=True)
    np.testing.assert_allclose(doubled(**inputs), model(inputs)["flat"] * 2, rtol=1e-5)
    assert "test_exporting.py:" in str(plait.explain(model, inputs))


def edited(archive, edit):
    with (
        zipfile.ZipFile(io.BytesIO(archive)) as old,
        zipfile.ZipFile(file := io.BytesIO(), "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, edit(name, old.read(name)))
    return file.getvalue()


def test_nothing_in_a_file_is_run(exported, tmp_path):
    class Marks:
        def __reduce__(self):
            return open, (str(tmp_path / "mark"), "w")

    code = f"open({str(tmp_path / 'mark')!r}, 'w')".encode()
    pickled = edited(
        exported[2], lambda name, x: pickle.dumps(Marks()) if name.endswith(".pt") else x
    )
    check(plait.load(pickled), exported[0], 3)
    for old, new, message in (
        (b'"use_pickle": false', b'"use_pickle": true', "pickle"),
        (b'"expr_str": "', b'"expr_str": "' + code + b" or ", "formula"),
        (b"torch.ops.aten.sin.default", b"torch.os.getcwd", "not an operator"),
        (b"torch.ops.aten.sin.default", b"torch.ops.aten.save.default", "not an operator"),
        (b'"as_tensor"', b'"as_tensors"', "damaged|neither"),
    ):
        with pytest.raises(plait.PlaitError, match=message):
            plait.load(edited(exported[2], lambda name, x, old=old, new=new: x.replace(old, new)))
    assert not list(tmp_path.iterdir())


def test_what_needs_pytorch_at_run_time_is_refused():
    with pytest.raises(plait.CompileError, match="writes to a buffer"):
        plait.load(export(nn.BatchNorm1d(3), (torch.randn(4, 3),)))
    with pytest.raises(plait.CompileError, match=r"no kernel for .*bernoulli"):
        plait.load(export(nn.Dropout(), (torch.randn(4, 3),)))


class Of(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.adaptive_max_pool2d(x, (4, 2), return_indices=True),
        lambda x: [F.interpolate(x, scale_factor=0.5, mode="area")],
    ],
    ids=["largest", "area"],
)
def test_adaptive_pooling_serves_every_length(function):
    shapes = [{2: Dim.DYNAMIC}]
    model = plait.load(export(Of(function), (torch.ones(1, 2, 8, 5),), dynamic_shapes=shapes))
    for length in (8, 9, 11):
        x = torch.randn(1, 2, length, 5).round()
        x[0, 0, :2, 0] = torch.nan
        results = map(torch.from_numpy, model(x=x.numpy()).values())
        assert_close(list(results), list(function(x)), equal_nan=True)


def test_what_a_decomposition_assumes_of_a_size_is_required(monkeypatch):
    def by_parity(x):
        return x * 0 + (1 if x.shape[0] % 2 else 2)

    monkeypatch.setitem(decompositions(), torch.ops.aten.cosh.default, by_parity)
    model = plait.load(export(Of(torch.cosh), (torch.ones(4),), dynamic_shapes=[{0: Dim("n")}]))
    assert model(x=np.ones(6, "f4"))["output"].tolist() == [2] * 6
    with pytest.raises(plait.InputError, match="% 2"):
        model(x=np.ones(5, "f4"))


def test_the_tensors_of_a_dict_share_a_size():
    n, example = Dim("n"), {"a": torch.ones(4), "b": torch.ones(4)}
    shapes = [{"a": {0: n}, "b": {0: n}}]
    model = plait.load(export(Of(lambda x: x["a"] + x["b"]), (example,), dynamic_shapes=shapes))
    assert model(x_a=np.ones(5, "f4"), x_b=np.ones(5, "f4"))["output"].tolist() == [2] * 5


def test_an_example_may_have_its_channels_last(tmp_path):
    module = Of(lambda x: x.permute(0, 2, 3, 1).contiguous().view(-1, 3) * 2)
    x = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    torch.export.save(program := export(module, (x,)), tmp_path / "m.pt2")
    for source in (program, tmp_path / "m.pt2"):
        assert_close(torch.from_numpy(plait.load(source)(x=x.numpy())["output"]), module(x))


def test_an_lstm_is_loaded():
    module, x = nn.LSTM(3, 4).eval(), torch.randn(2, 3, 3)
    result = plait.load(export(module, (x,)))(input=x.numpy())["output.0"]
    assert_close(torch.from_numpy(result), module(x)[0])
