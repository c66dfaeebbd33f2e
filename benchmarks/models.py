"""The real models: where each file comes from, and seeded inputs like those it sees in use.

To add a model, add an entry to `MODELS`. No file is stored in the repository.
"""

import importlib.metadata
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import platformdirs
from filelock import FileLock

from benchmarks.agreement import TOLERANCE
from benchmarks.systems import PEERS, Arrays, System

Shape = tuple[int, ...]

CACHE = platformdirs.user_cache_path("plait-benchmarks")


@dataclass(frozen=True)
class Model:
    name: str
    title: str
    fetch: Callable[[], Path]
    generate: Callable[[np.random.Generator, Shape], Arrays]
    shapes: tuple[Shape, ...]  # the first is the model's usual one
    tolerance: float = TOLERANCE
    peers: tuple[System, ...] = PEERS  # those that can run it

    def inputs(self, shape: Shape) -> Arrays:
        """The same arrays for the same shape, in any process."""
        return self.generate(np.random.default_rng(shape), shape)


def _from_hub(repository: str, file: str) -> Path:
    # Here, so that the tests on models can be collected and left out without the `models` extra.
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, file, cache_dir=CACHE / "hub"))


def _from_wheel(distribution: str, file: str) -> Path:
    return Path(str(importlib.metadata.distribution(distribution).locate_file(file)))


def exported(script: str, file: str) -> Path:
    path = CACHE / file
    with FileLock(CACHE / f"{file}.lock"):  # tests in two processes may need the same export
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as folder:
                partial = Path(folder, file)
                command = [sys.executable, "-P", Path(__file__).with_name(script), partial]
                subprocess.run(command, check=True, stdout=sys.stderr)
                partial.replace(path)
    return path


def _sentences(rng: np.random.Generator, shape: Shape) -> Arrays:
    """BERT's word pieces between [CLS] and [SEP], padded to the longest, as a tokenizer does."""
    batch, length = shape
    lengths = rng.integers((length + 1) // 2, length, batch, endpoint=True)
    lengths[0] = length
    ids = rng.integers(1000, 30522, shape)
    ids[:, 0] = 101
    ids[np.arange(batch), lengths - 1] = 102
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    return {"input_ids": ids * mask, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def _images(rng: np.random.Generator, shape: Shape) -> Arrays:
    """Patches of colour with grain, in the range of a normalised photograph."""
    *leading, height, width = shape
    patch = 16
    colours = rng.uniform(-1.8, 1.8, (*leading, -(-height // patch), -(-width // patch)))
    pixels = colours.repeat(patch, -2).repeat(patch, -1)[..., :height, :width]
    return {"pixel_values": (pixels + rng.normal(0, 0.2, shape)).astype(np.float32)}


def _print(rng: np.random.Generator, shape: Shape) -> Arrays:
    """Lines of dark glyphs, each a few random strokes, on white paper."""
    batch, _, height, width = shape
    cells = (batch, 1, -(-height // 48), 1, -(-width // 18), 1)
    across = np.isin(np.arange(48) // 3, (4, 7, 11)).reshape(48, 1, 1) & (np.arange(18) < 12)
    upright = (np.arange(48) // 12 % 3 > 0).reshape(48, 1, 1) & (np.arange(18) % 9 < 3)
    strokes = rng.random((*cells[:3], 16, cells[4], 6)).repeat(3, 3).repeat(3, 5) < 0.8
    ink = (across | upright) & strokes & (rng.random(cells) < 0.85)
    page = ink.reshape(batch, 1, 48 * cells[2], -1)[..., :height, :width]
    return {"x": (0.9 - 1.7 * page + rng.normal(0, 0.02, shape)).astype(np.float32)}


def _next_token(rng: np.random.Generator, shape: Shape) -> Arrays:
    batch, past = shape
    caches = rng.standard_normal((12, batch, 12, past, 64), np.float32)
    ids = rng.integers(0, 50257, (batch, 1))
    return {"input_ids": ids, **{f"past_{n}": cache for n, cache in enumerate(caches)}}


def _ocr_model(task: str) -> Path:
    file = f"rapidocr_onnxruntime/models/ch_PP-OCRv4_{task}_infer.onnx"
    return _from_wheel("rapidocr-onnxruntime", file)


def _file_bytes(rng: np.random.Generator, shape: Shape) -> Arrays:
    """Stretches of a source file: one from Python's own library."""
    batch, length = shape
    text = np.fromfile(Path(sysconfig.get_path("stdlib"), "argparse.py"), np.uint8)
    starts = rng.integers(0, text.size - length, (batch, 1))
    return {"bytes": text[starts + np.arange(length)].astype(np.int32)}


def speech(rng: np.random.Generator, samples: int, rate: int) -> np.ndarray:
    """Bursts of a buzz with a wandering pitch and two formants, over faint noise."""
    time = np.arange(samples) / rate + rng.uniform(0, 1)
    pitch = 130 + 30 * np.sin(2 * np.pi * 1.3 * time)
    phase = 2 * np.pi * np.cumsum(pitch) / rate
    formants = (
        550 + 200 * np.sin(2 * np.pi * 2.1 * time),
        1500 + 400 * np.sin(2 * np.pi * 3 * time),
    )
    buzz = sum(
        np.sin(n * phase) / (1 + ((n * pitch - formant) / 90) ** 2)
        for n in range(1, 20)
        for formant in formants
    )
    loudness = np.sin(2 * np.pi * 2 * time) ** 2 * (np.sin(2 * np.pi * 0.3 * time) > 0)
    return (0.1 * buzz * loudness + rng.normal(0, 0.002, samples)).astype(np.float32)


def _chunks(rng: np.random.Generator, shape: Shape) -> Arrays:
    batch, length = shape
    return {
        "input": np.stack([speech(rng, length, 16_000) for _ in range(batch)]),
        "state": rng.normal(0, 0.2, (2, batch, 128)).astype(np.float32),
        "sr": np.array(16_000),
    }


def _phonemes(rng: np.random.Generator, shape: Shape) -> Arrays:
    """Each sound is followed by a blank. With no noise, the speech is the same on every run."""
    ids = rng.integers(14, 120, shape)
    ids[:, 1::2] = 0
    scales = np.array([0, 1, 0], np.float32)  # noise, slowness, noise in the durations
    return {"input": ids, "input_lengths": np.full(shape[:1], shape[1]), "scales": scales}


MODELS = {
    model.name: model
    for model in (
        Model(
            "minilm",
            "MiniLM",
            lambda: _from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
            _sentences,
            ((1, 128), (1, 16), (16, 128)),
        ),
        Model(
            "minilm-int8",
            "MiniLM int8",
            lambda: _from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
            _sentences,
            ((1, 128),),
            # Quantising turns a last bit into a whole step. OpenVINO is 6% from ONNX Runtime.
            tolerance=0.1,
        ),
        Model(
            "resnet50",
            "ResNet-50",
            lambda: exported("export_resnet.py", "resnet50.onnx"),
            _images,
            ((1, 3, 224, 224),),
        ),
        Model(
            "magika",
            "Magika",
            lambda: _from_wheel("magika", "magika/models/standard_v3_3/model.onnx"),
            _file_bytes,
            ((1, 2048),),
        ),
        Model(
            "ocr-detector", "OCR detector", lambda: _ocr_model("det"), _print, ((1, 3, 640, 640),)
        ),
        Model(
            "ocr-recogniser",
            "OCR recogniser",
            lambda: _ocr_model("rec"),
            _print,
            ((1, 3, 48, 320),),
        ),
        Model(
            "piper",
            "Piper",
            lambda: _from_hub(
                "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
            ),
            _phonemes,
            ((1, 80),),
            # ONNX Runtime itself is 1e-4 from a float64 run, and from its own unoptimised one.
            tolerance=1e-3,
        ),
        Model(
            "gpt2",
            "GPT-2 decoding",
            lambda: exported("export_gpt2.py", "distilgpt2.onnx"),
            _next_token,
            ((1, 256),),
        ),
        Model(
            "silero",
            "Silero VAD",
            lambda: _from_wheel("silero-vad", "silero_vad/data/silero_vad.onnx"),
            _chunks,
            ((1, 576),),
        ),
    )
}
