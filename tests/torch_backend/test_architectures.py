"""Architectures from transformers agree with eager mode, with no fallback and no graph break."""

import pytest
import torch
from torch.testing import assert_close

from support.architectures import ARCHITECTURES, build

SAMPLED = ["ConvNextModel", "WhisperModel"]
NAMES = [
    pytest.param(name, marks=pytest.mark.models if name in SAMPLED else pytest.mark.fuzz)
    for name in ARCHITECTURES
]


@pytest.mark.parametrize("name", NAMES)
@torch.no_grad()
def test_it_agrees_at_two_shapes(name):
    model, make_inputs = build(name)
    fast = torch.compile(model, backend="plait", fullgraph=True, options={"strict": True})
    for shape in ((2, 7), (3, 12)):
        inputs = make_inputs(*shape)
        expected = model(**inputs)[0]
        limit = 2e-5 * expected.abs().max().item()
        assert_close(fast(**inputs)[0], expected, atol=limit, rtol=0, check_stride=True)


@pytest.mark.models
@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_a_decoder_generates_the_same_tokens(cache):
    model, make_inputs = build("LlamaForCausalLM")
    settings = {"max_new_tokens": 6, "do_sample": False, "cache_implementation": cache}
    settings |= {"output_logits": True, "return_dict_in_generate": True, **make_inputs(2, 5)}
    expected = model.generate(**settings)
    model.forward = torch.compile(model.forward, backend="plait", options={"strict": True})
    result = model.generate(**settings)
    assert_close((result.sequences, result.logits), (expected.sequences, expected.logits))
