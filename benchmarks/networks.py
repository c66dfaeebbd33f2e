"""Architectures of other kinds than those in `MODELS`, with random weights, so none is downloaded.

`export_networks.py` defines them. Each is measured at a second shape or batch size too.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.models import Model, Shape, exported, speech
from benchmarks.systems import PEERS, Arrays, System


def _noise(rng: np.random.Generator, shape: Shape) -> Arrays:
    return {"x": rng.standard_normal(shape, np.float32)}


def _words(rng: np.random.Generator, shape: Shape) -> Arrays:
    return {"x": rng.integers(0, 20000, shape)}


def _sound(rng: np.random.Generator, shape: Shape) -> Arrays:
    return {"x": np.stack([speech(rng, shape[1], 16_000) for _ in range(shape[0])])}


def _network(
    name: str,
    title: str,
    *shapes: Shape,
    generate: Callable[[np.random.Generator, Shape], Arrays] = _noise,
    peers: tuple[System, ...] = PEERS,
) -> tuple[str, Model]:
    fetch = partial(exported, "export_networks.py", f"{name}.onnx")
    return name, Model(name, title, fetch, generate, shapes, peers=peers)


NETWORKS = dict(
    [
        _network(
            "efficientnet",
            "EfficientNet-B0",
            (1, 3, 224, 224),
            (4, 3, 224, 224),
            peers=(System.ONNX_RUNTIME,),  # OpenVINO refuses a pooling window larger than the image
        ),
        _network("mobilenet", "MobileNetV2", (1, 3, 224, 224), (8, 3, 160, 160)),
        _network("mobilevit", "MobileViT", (1, 3, 256, 256), (2, 3, 256, 256)),
        _network("convnext", "ConvNeXt V2", (1, 3, 224, 224), (2, 3, 288, 288)),
        _network("swin", "Swin", (1, 3, 224, 224), (2, 3, 224, 224)),
        _network("segformer", "SegFormer", (1, 3, 256, 256), (2, 3, 192, 320)),
        _network("detector", "YOLO-style detector", (1, 3, 640, 640), (4, 3, 256, 320)),
        _network("unet3d", "3-D U-Net", (1, 3, 32, 48, 48), (2, 3, 16, 32, 32)),
        _network("whisper", "Whisper encoder", (1, 80, 3000), (2, 80, 3000)),
        _network("wav2vec2", "wav2vec 2.0", (1, 48000), (4, 16000), generate=_sound),
        _network("bilstm", "Bidirectional LSTM", (1, 100), (16, 40), generate=_words),
        _network("gru", "GRU", (1, 300), (32, 50), generate=_words),
    ]
)
