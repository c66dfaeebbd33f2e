"""MiniLM and ResNet-50 with seeded weights: as transformers defines them, and again for JAX."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers

Weights = Mapping[str, Any]  # by their names in the module's `state_dict`


class Network(NamedTuple):
    module: torch.nn.Module
    inputs: list[np.ndarray]
    for_jax: Callable[..., Any]  # takes the weights, and then the inputs


class _FirstOutput(torch.nn.Module):
    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network
        for vector in (x for x in network.parameters() if x.ndim == 1):
            vector.data += 0.1 * torch.randn_like(vector)  # or compilers drop the zeros and ones

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.network(*inputs)[0]


def minilm(batch: int, length: int) -> Network:
    torch.manual_seed(0)
    sizes = transformers.BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    random = np.random.default_rng(0)
    lengths = random.integers(length // 2, length, batch)
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    tokens = random.integers(1000, sizes.vocab_size, (batch, length)) * mask
    network = transformers.BertModel(sizes, add_pooling_layer=False)
    return Network(_FirstOutput(network).eval(), [tokens, mask], _minilm_for_jax)


def resnet50(batch: int) -> Network:
    torch.manual_seed(0)
    network = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
    images = np.random.default_rng(0).standard_normal((batch, 3, 224, 224), np.float32)
    return Network(_FirstOutput(network).eval(), [images], _resnet50_for_jax)


def _minilm_for_jax(weights: Weights, tokens: Any, mask: Any) -> Any:
    import jax

    def dense(x: Any, name: str) -> Any:
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(x: Any, name: str) -> Any:
        scale, shift = (weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return jax.nn.standardize(x, epsilon=1e-12) * scale + shift

    words, places, kinds = (
        weights[f"network.embeddings.{name}_embeddings.weight"]
        for name in ("word", "position", "token_type")
    )
    x = norm(words[tokens] + kinds[0] + places[: tokens.shape[1]], "network.embeddings")
    for layer in (f"network.encoder.layer.{n}" for n in range(6)):
        heads = (
            dense(x, f"{layer}.attention.self.{name}").reshape(*tokens.shape, 12, -1)
            for name in ("query", "key", "value")
        )
        mixed = jax.nn.dot_product_attention(*heads, mask=mask[:, None, None] > 0).reshape(x.shape)
        x = norm(x + dense(mixed, f"{layer}.attention.output.dense"), f"{layer}.attention.output")
        inner = jax.nn.gelu(dense(x, f"{layer}.intermediate.dense"), approximate=False)
        x = norm(x + dense(inner, f"{layer}.output.dense"), f"{layer}.output")
    return x


def _resnet50_for_jax(weights: Weights, images: Any) -> Any:
    import jax

    def convolve(x: Any, name: str, stride: int = 1) -> Any:
        filters = weights[f"{name}.convolution.weight"]
        scale, shift, mean, variance = (
            weights[f"{name}.normalization.{part}"][:, None, None]
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        x = jax.lax.conv_general_dilated(
            x, filters, [stride] * 2, [[filters.shape[2] // 2] * 2] * 2
        )
        return (x - mean) * (scale * jax.lax.rsqrt(variance + 1e-5)) + shift

    x = jax.nn.relu(convolve(images, "network.resnet.embedder.embedder", 2))
    padding = [(0, 0)] * 2 + [(1, 1)] * 2
    x = jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 1, 3, 3), (1, 1, 2, 2), padding)
    for stage, blocks in enumerate((3, 4, 6, 3)):
        for block in range(blocks):
            name = f"network.resnet.encoder.stages.{stage}.layers.{block}"
            stride = 2 if stage and not block else 1
            y = jax.nn.relu(convolve(x, f"{name}.layer.0"))
            y = convolve(jax.nn.relu(convolve(y, f"{name}.layer.1", stride)), f"{name}.layer.2")
            x = jax.nn.relu(y + (x if block else convolve(x, f"{name}.shortcut", stride)))
    last = "network.classifier.1"
    return x.mean((2, 3)) @ weights[f"{last}.weight"].T + weights[f"{last}.bias"]
