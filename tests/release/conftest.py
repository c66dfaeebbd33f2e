"""What the docs suppose that their reader has. A code block asks for these by `<!-- given: -->`."""

import logging
import os
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.parser import parse_model

import plait
from support.decoders import save_decoder
from support.pages import ROOT

HEADER = '<ir_version: 8, opset_import: ["": 17]>'
MODELS = {
    "model.onnx": "g (float[batch, 3] x) => (float[batch, 3] y) { y = Tanh(x) }",
    "negate.onnx": "g (float[n] x) => (float[n] y) { y = Neg(x) }",
    "silero_vad.onnx": """
        g (float[1, n] input, float[2, 1, 128] state, int64 sr)
            => (float[1, 1] output, float[2, 1, 128] stateN) {
            output = ReduceMean<axes = [1]>(input)
            stateN = Add(state, output)
        }""",
    "decoder.onnx": """
        g (int64[n] prompt, int64 limit) => (int64[m] tokens) <int64 end = {50}, bool go = {1}> {
            first = ReduceSum<keepdims = 0>(prompt)
            last, tokens = Loop(limit, go, first) <
                body = step (int64 i, bool going, int64 old) => (bool on, int64 new, int64 token) {
                    new = Add(old, old)
                    on = Less(new, end)
                    token = Identity(new)
                }
            >
        }""",
}


@pytest.fixture
def x():
    return np.linspace(-1, 1, 24, dtype=np.float32).reshape(8, 3)


@pytest.fixture
def model(readers_folder):
    return plait.load("model.onnx")


@pytest.fixture
def chunks():
    return np.ones((5, 1, 576), np.float32)


@pytest.fixture
def readers_folder(x, tmp_path, monkeypatch, caplog):
    """The working folder has the files that the docs name, and the environment is active."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    caplog.set_level(logging.NOTSET, "plait.jit")  # so that it is put back
    for name, text in MODELS.items():
        onnx.save(parse_model(HEADER + text), name)
    np.save("x.npy", x)
    Path("examples").symlink_to(ROOT / "examples")


@pytest.fixture
def smollm2(readers_folder):
    return save_decoder(Path("smollm2"))
