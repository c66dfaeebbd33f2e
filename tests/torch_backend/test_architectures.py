"""Architectures from transformers agree with eager mode, with no fallback and no graph break."""

import pytest
import torch
from torch.testing import assert_close

from support.architectures import ARCHITECTURES, build

pytestmark = pytest.mark.models

SAMPLED = ["ConvNextModel", "WhisperModel"]


def pytest_generate_tests(metafunc):
    """All of them take some minutes, so only `-k architectures` runs them."""
    if "name" in metafunc.fixturenames:
        is_asked = "architectures" in metafunc.config.getoption("keyword")
        metafunc.parametrize("name", ARCHITECTURES if is_asked else SAMPLED)


@torch.no_grad()
def test_it_agrees_at_two_shapes(name):
    model, make_inputs = build(name)
    fast = torch.compile(model, backend="plait", fullgraph=True, options={"strict": True})
    for shape in ((2, 7), (3, 12)):
        inputs = make_inputs(*shape)
        expected = model(**inputs)[0]
        limit = 2e-5 * expected.abs().max().item()
        assert_close(fast(**inputs)[0], expected, atol=limit, rtol=0, check_stride=True)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_a_decoder_generates_the_same_tokens(cache):
    model, make_inputs = build("LlamaForCausalLM")
    settings = {"max_new_tokens": 6, "do_sample": False, "cache_implementation": cache}
    settings |= {"output_logits": True, "return_dict_in_generate": True, **make_inputs(2, 5)}
    expected = model.generate(**settings)
    model.forward = torch.compile(model.forward, backend="plait", options={"strict": True})
    result = model.generate(**settings)
    assert_close((result.sequences, result.logits), (expected.sequences, expected.logits))
