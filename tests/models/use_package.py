"""Print, as JSON, what a package answers: `python use_package.py PACKAGE plait|onnxruntime`.

The packages are used as their own documentation says.
"""

import contextlib
import json
import sys
import sysconfig
import tempfile
import warnings
from pathlib import Path

import numpy as np

import plait
from benchmarks.models import CACHE, speech


def magika():
    from magika import Magika

    library = Path(sysconfig.get_path("stdlib"))
    files = [library / "argparse.py", library / "LICENSE.txt", Path(sys.executable).resolve()]
    files += [Path(name) for name in ("README.md", "pyproject.toml", "Makefile", ".ci/run")]
    results = Magika().identify_paths([file for file in files if file.exists()])
    return [str(result.output.label) for result in results], [result.score for result in results]


def rapidocr():
    from PIL import Image, ImageDraw
    from rapidocr_onnxruntime import RapidOCR

    image = Image.new("RGB", (640, 220), "white")
    for row, text in enumerate(["Tensors and actors", "Invoice 20394", "total: 17.50"]):
        ImageDraw.Draw(image).text((20 + 40 * row, 20 + 65 * row), text, "black", font_size=40)
    engine = RapidOCR()
    lines = [line for page in (image, image.rotate(180)) for line in engine(np.array(page))[0]]
    return [[box, text] for box, text, _ in lines], [float(score) for *_, score in lines]


def silero_vad():
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    spans, probabilities = [], []
    for opset, rate in ((16, 16_000), (16, 8000), (15, 16_000)):
        model = load_silero_vad(onnx=True, opset_version=opset)
        sound = torch.from_numpy(speech(np.random.default_rng(0), 10 * rate, rate))
        spans += get_speech_timestamps(sound, model, sampling_rate=rate)
        probabilities += model.audio_forward(sound, rate).flatten().tolist()
    return spans, probabilities


SENTENCES = ["A cat sits on the mat.", "Tensors and actors", "Kittens like rugs", "Compilers", "Hi"]


def optimum_encoder():
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    name, settings = "Xenova/all-MiniLM-L6-v2", {"cache_dir": CACHE / "hub"}
    model = ORTModelForFeatureExtraction.from_pretrained(
        name, subfolder="onnx", file_name="model.onnx", **settings
    )
    tokens = AutoTokenizer.from_pretrained(name, **settings)(
        SENTENCES, padding=True, return_tensors="pt"
    )
    first = model(**tokens).last_hidden_state[:, 0]
    return (first @ first.T).argsort().tolist(), first.ravel().tolist()


def optimum_whisper():
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
    from transformers import WhisperFeatureExtractor

    folder = CACHE / "optimum-whisper"
    if not folder.exists():
        exported = ORTModelForSpeechSeq2Seq.from_pretrained(
            "openai/whisper-tiny", export=True, cache_dir=CACHE / "hub"
        )
        exported.save_pretrained(partial := tempfile.mkdtemp(dir=CACHE))
        Path(partial).rename(folder)
    sound = speech(np.random.default_rng(0), 3 * 16_000, 16_000)
    features = WhisperFeatureExtractor()(sound, sampling_rate=16_000, return_tensors="pt")
    result = ORTModelForSpeechSeq2Seq.from_pretrained(folder).generate(
        features.input_features,
        language="en",
        min_new_tokens=6,
        max_new_tokens=6,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return result.sequences[0].tolist(), [x.softmax(-1).max().item() for x in result.logits]


def sentence_transformers():
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(
        "Xenova/all-MiniLM-L6-v2",
        backend="onnx",
        cache_folder=str(CACHE / "hub"),
        model_kwargs={"file_name": "onnx/model.onnx"},
    )
    vectors = model.encode(SENTENCES, batch_size=2)
    return model.similarity(vectors, vectors).argsort().tolist(), vectors.ravel().tolist()


if __name__ == "__main__":
    package, system = sys.argv[1:]
    warnings.simplefilter("error", plait.FallbackWarning)
    if system == "plait":
        import plait.compat.onnxruntime

        plait.compat.onnxruntime.install()
    with contextlib.redirect_stdout(sys.stderr):
        answers, scores = globals()[package]()
    print(json.dumps([answers, scores, plait.stats().kernel_launches]))
