"""`plait generate`."""

import json

import pytest

from support.decoders import Peer, decoder, save_decoder


@pytest.fixture
def folder(tmp_path):
    return save_decoder(tmp_path / "decoder")


def test_it_streams_the_text_without_control_characters(cli, folder):
    expected = Peer(decoder()).greedy([2, 4], 9)
    found = json.loads(cli("generate", str(folder), "w2 w4", "-n", "9", "--json").out)
    assert found["tokens"] == expected and max(expected) >= 10
    assert found["text"] == "".join(f" w{n}" + "\x1b" * (n >= 10) for n in expected)
    out = cli("generate", str(folder), "w2 w4", "-n", "9").out
    assert out.startswith(f" w{expected[0]}") and "\x1b" not in out


def test_mistakes_are_named(cli, folder):
    assert "no folder or file" in cli("generate", "absent", "w2").code
    assert "no tokenizer.json" in cli("generate", "dense.onnx", "w2").code
    assert "prompt is empty" in cli("generate", str(folder), "").code
    assert "top_p" in cli("generate", str(folder), "w2", "--top-p", "2").code
