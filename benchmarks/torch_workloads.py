"""PyTorch programs to measure: transformers' architectures with random weights, and training steps.

Each maker gives a module, and a function that calls such a module once and returns what to check.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

Step = Callable[[Callable[..., Any]], list[torch.Tensor]]


def _tokens(*names: str) -> dict[str, torch.Tensor]:
    return {name: torch.randint(5, 1000, (1, 128)) for name in names or ["input_ids"]}


def _padded() -> dict[str, torch.Tensor]:
    return {**_tokens(), "attention_mask": (torch.arange(128) < 120).long()[None]}


def _image() -> dict[str, torch.Tensor]:
    return {"pixel_values": torch.randn(1, 3, 224, 224)}


def _speech() -> dict[str, torch.Tensor]:
    return {"input_features": torch.randn(1, 80, 3000), **_tokens("decoder_input_ids")}


def _inference(
    name: str, make_inputs: Callable[[], Any], **settings: Any
) -> tuple[nn.Module, Step]:
    import transformers

    kind = getattr(transformers, name)
    model, inputs = kind(kind.config_class(**settings)).eval(), make_inputs()
    for norm in (x for x in model.modules() if isinstance(x, nn.BatchNorm2d)):
        nn.init.normal_(norm.bias, std=0.1)  # or a deep network's values would vanish
    return model, torch.no_grad()(lambda run: [run(**inputs)[0]])


def _width(size: int, layers: int, heads: int, **others: Any) -> dict[str, Any]:
    sizes = {"hidden_size": size, "num_hidden_layers": layers, "num_attention_heads": heads}
    return {**sizes, "intermediate_size": 4 * size, **others}


INFERENCE = {
    "MiniLM": partial(_inference, "BertModel", _padded, **_width(384, 6, 12)),
    "DistilBERT": partial(_inference, "DistilBertModel", _padded),
    "GPT-2": partial(_inference, "GPT2Model", _tokens),
    "Llama": partial(_inference, "LlamaModel", _tokens, **_width(576, 8, 9, num_key_value_heads=3)),
    "T5-small": partial(_inference, "T5Model", partial(_tokens, "input_ids", "decoder_input_ids")),
    "ViT-S": partial(_inference, "ViTModel", _image, **_width(384, 12, 6)),
    "Swin-T": partial(_inference, "SwinModel", _image),
    "ResNet-50": partial(_inference, "ResNetModel", _image),
    "ConvNeXt-T": partial(_inference, "ConvNextModel", _image),
    "MobileNetV2": partial(_inference, "MobileNetV2Model", _image),
    "Whisper-tiny": partial(_inference, "WhisperModel", _speech),
    "wav2vec2": partial(
        _inference,
        "Wav2Vec2Model",
        lambda: {"input_values": torch.randn(1, 32000)},
        num_hidden_layers=4,
    ),
}


def _training(model: nn.Module, x: torch.Tensor, labels: torch.Tensor) -> tuple[nn.Module, Step]:
    def step(run: Callable[..., Any]) -> list[torch.Tensor]:
        model.zero_grad()
        F.cross_entropy(run(x), labels).backward()
        return [parameter.grad for parameter in model.parameters()]

    return model, step


def _transformer(dropout: float) -> tuple[nn.Module, Step]:
    layers = (
        nn.TransformerEncoderLayer(256, 4, 1024, dropout, "gelu", batch_first=True, norm_first=True)
        for _ in range(2)
    )
    model = nn.Sequential(nn.Embedding(1000, 256), *layers, nn.Linear(256, 1000), nn.Flatten(0, 1))
    return _training(model, torch.randint(1000, (8, 128)), torch.randint(1000, (8 * 128,)))


def _convolutional() -> tuple[nn.Module, Step]:
    def block(old: int, new: int) -> list[nn.Module]:
        return [nn.Conv2d(old, new, 3, padding=1, bias=False), nn.BatchNorm2d(new), nn.ReLU()]

    model = nn.Sequential(
        *(*block(3, 32), *block(32, 32), nn.MaxPool2d(2)),
        *(*block(32, 64), *block(64, 64), nn.MaxPool2d(2)),
        *(*block(64, 128), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10)),
    )
    return _training(model, torch.randn(32, 3, 32, 32), torch.randint(10, (32,)))


TRAINING = {
    "Transformer": partial(_transformer, 0.0),
    "Transformer with dropout": partial(_transformer, 0.1),
    "CNN": _convolutional,
}
