"""Export networks with seeded random weights: `python export_networks.py FOLDER/NAME.onnx ...`.

This is a program of its own so that PyTorch and its threads stay out of every other process.
"""

import sys
import warnings
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn


class Output(nn.Module):
    """One named output of a model from transformers, which is made from its configuration."""

    def __init__(self, family: str, head: str, output: str = "logits", **settings: Any) -> None:
        super().__init__()
        config = getattr(transformers, f"{family}Config")(**settings)
        self.network, self.output = getattr(transformers, family + head)(config), output
        if family == "Whisper":
            self.network = self.network.encoder

    def forward(self, x: Tensor) -> Tensor:
        return getattr(self.network(x), self.output)


def _classifier(family: str, **settings: Any) -> nn.Module:
    return Output(family, "ForImageClassification", num_labels=1000, **settings)


class UNet(nn.Module):
    def __init__(self, axes: int, widths: list[int], norm: str) -> None:
        super().__init__()
        names = "Conv", "ConvTranspose", norm, "MaxPool"
        conv, up, normalise, pool = (getattr(nn, f"{name}{axes}d") for name in names)

        def block(a: int, b: int) -> nn.Module:
            layers = ([conv(n, b, 3, padding=1), normalise(b), nn.LeakyReLU()] for n in (a, b))
            return nn.Sequential(*(layer for part in layers for layer in part))

        self.down = nn.ModuleList(block(a, b) for a, b in pairwise([3, *widths]))
        self.up = nn.ModuleList(up(b, a, 2, 2) for a, b in pairwise(widths))
        self.mix = nn.ModuleList(block(2 * a, a) for a in widths[:-1])
        self.pool, self.head = pool(2), conv(widths[0], 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for down in self.down[:-1]:
            skips.append(down(x))
            x = self.pool(skips[-1])
        x = self.down[-1](x)
        for up, mix, skip in reversed(list(zip(self.up, self.mix, skips, strict=True))):
            x = mix(torch.cat([skip, up(x)], 1))
        return self.head(x)


def _unit(a: int, b: int, size: int = 1, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(a, b, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(b), nn.SiLU())


class CrossStage(nn.Module):
    """Half of the channels go through residual blocks, and every step is kept."""

    def __init__(self, a: int, b: int, depth: int = 1) -> None:
        super().__init__()
        half = b // 2
        self.enter, self.leave = _unit(a, b), _unit((2 + depth) * half, b)
        pairs = ([_unit(half, half, 3), _unit(half, half, 3)] for _ in range(depth))
        self.blocks = nn.ModuleList(nn.Sequential(*pair) for pair in pairs)

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.enter(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]))
        return self.leave(torch.cat(parts, 1))


class Detector(nn.Module):
    """In the manner of YOLO: cross-stage blocks, a pyramid of pools, and boxes at three scales."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = _unit(3, 16, 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(_unit(n, 2 * n, 3, 2), CrossStage(2 * n, 2 * n, depth))
            for n, depth in ((16, 1), (32, 2), (64, 2), (128, 1))
        )
        self.squeeze, self.pool, self.spread = (
            _unit(256, 128),
            nn.MaxPool2d(5, 1, 2),
            _unit(512, 256),
        )
        self.necks = nn.ModuleList([CrossStage(384, 128), CrossStage(192, 64)])
        self.heads = nn.ModuleList(
            nn.Sequential(_unit(n, 64, 3), nn.Conv2d(64, 144, 1)) for n in (256, 128, 64)
        )

    def forward(self, x: Tensor) -> Tensor:
        maps = [self.stem(x)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        pooled = [self.squeeze(maps.pop())]
        for _ in range(3):
            pooled.append(self.pool(pooled[-1]))
        levels = [self.spread(torch.cat(pooled, 1))]
        for neck in self.necks:
            larger = nn.functional.interpolate(levels[-1], scale_factor=2.0)
            levels.append(neck(torch.cat([larger, maps.pop()], 1)))
        found = [head(level).flatten(2) for head, level in zip(self.heads, levels, strict=True)]
        sides, classes = torch.cat(found, 2).split([64, 80], 1)
        chances = sides.reshape(x.shape[0], 4, 16, -1).softmax(2)
        return torch.cat([(chances * torch.arange(16.0)[:, None]).sum(2), classes.sigmoid()], 1)


class Tagger(nn.Module):
    def __init__(self, layer: type[nn.RNNBase], units: int, bidirectional: bool) -> None:
        super().__init__()
        self.words, self.tags = nn.Embedding(20000, 128), nn.Linear(units << bidirectional, 17)
        self.layers = layer(128, units, 2, batch_first=True, bidirectional=bidirectional)

    def forward(self, x: Tensor) -> Tensor:
        return self.tags(self.layers(self.words(x))[0])


def _image(side: int) -> Tensor:
    return torch.randn(2, 3, side, side)


_SMALL_SPEECH = {"num_hidden_layers": 4, "hidden_size": 384, "num_attention_heads": 6}

NETWORKS: dict[str, Callable[[], tuple[nn.Module, Tensor, list[int]]]] = {
    "efficientnet": lambda: (
        _classifier("EfficientNet", width_coefficient=1.0, depth_coefficient=1.0, hidden_dim=1280),
        _image(224),
        [],
    ),
    "mobilenet": lambda: (_classifier("MobileNetV2", tf_padding=False), _image(224), [2, 3]),
    "mobilevit": lambda: (_classifier("MobileViT"), _image(256), []),
    "convnext": lambda: (
        _classifier("ConvNextV2", hidden_sizes=[48, 96, 192, 384], depths=[2, 2, 6, 2]),
        _image(224),
        [2, 3],
    ),
    "swin": lambda: (_classifier("Swin", depths=[2, 2, 2, 2]), _image(224), []),
    "segformer": lambda: (
        Output("Segformer", "ForSemanticSegmentation", num_labels=19),
        _image(128),
        [2, 3],
    ),
    "detector": lambda: (Detector(), _image(384), [2, 3]),
    "unet3d": lambda: (
        UNet(3, [16, 32, 64], "InstanceNorm"),
        torch.randn(2, 3, 8, 8, 8),
        [2, 3, 4],
    ),
    "whisper": lambda: (
        Output("Whisper", "Model", "last_hidden_state"),
        torch.randn(1, 80, 3000),
        [],
    ),
    "wav2vec2": lambda: (
        Output("Wav2Vec2", "ForCTC", intermediate_size=1536, **_SMALL_SPEECH),
        torch.randn(2, 4000),
        [1],
    ),
    "bilstm": lambda: (Tagger(nn.LSTM, 256, True), torch.randint(20000, (1, 9)), [1]),
    "gru": lambda: (Tagger(nn.GRU, 128, False), torch.randint(20000, (1, 9)), [1]),
}
"""Each gives a network, an example, and the axes that may vary besides that of the batch."""


def _enliven(network: nn.Module, example: Tensor) -> None:
    """Gives batch norms statistics that fit the weights, so that activations do not vanish."""
    norms = [each for each in network.modules() if isinstance(each, nn.BatchNorm2d)]
    for each in network.modules():
        if norms and isinstance(each, nn.Conv2d):
            nn.init.kaiming_normal_(each.weight)
    for norm in norms:
        norm.momentum = 1.0
        nn.init.ones_(norm.weight)
        norm.train()
    if norms:
        network(example)


def export(path: Path) -> None:
    torch.manual_seed(0)
    network, example, axes = NETWORKS[path.stem]()
    with torch.no_grad():
        _enliven(network.eval(), example)
        torch.onnx.export(
            network.eval(),
            (example,),
            path,
            input_names=["x"],
            output_names=["y"],
            dynamic_axes={"x": {0: "batch", **{axis: f"axis{axis}" for axis in axes}}},
            opset_version=17,
            dynamo=False,  # as optimum exports, and so as most published files are
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for argument in sys.argv[1:]:
        export(Path(argument))
