"""Narrow weights: decoding a language model, QDQ models, and the options that round."""

import importlib.util
import multiprocessing
import os
from collections.abc import Callable, Hashable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any
from unittest import mock

import numpy as np

import plait
from benchmarks import decoders
from benchmarks.agreement import relative_error
from benchmarks.bench import THREADS, Bench, log
from benchmarks.decoders import Generator, Speeds
from benchmarks.models import MODELS, exported
from benchmarks.process import BenchmarkError, Workload
from benchmarks.systems import PEERS, System
from benchmarks.tables import Table, figure, milliseconds, ratio
from benchmarks.timing import Timing, alternate

_WIDTHS = {"int4": "4 bits", "int8": "8 bits", "fp16": "16 bits"}
_PROMPTS = (128, 1000)
_NEW_TOKENS = 64
_NO_FLASH = "llama.cpp without flash attention"
_PERPLEXITY_TOKENS = 1024
_COUNTING = "1, 2, 3, 4, 5, 6, 7, 8,"
"""Every system continues this alike, however it rounds."""

_OPTIONS: list[dict[str, str]] = [
    {},
    *({"weights": name} for name in ("float16", "bfloat16", "int8", "int4")),
    {"precision": "bfloat16"},
]
_QDQ = {"resnet18": "ResNet-18", "resnet50": "ResNet-50", "minilm": "MiniLM"}
_ROUNDED_TOLERANCE = 0.5
"""Quantising turns a last bit into a whole step, so this only catches a broken run."""


def _folder(width: str) -> Path:
    return exported("export_narrow.py", f"smollm2-{width}")


def _encoded(folder: Path, text: str) -> list[int]:
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids


def _prose(folder: Path, count: int) -> list[int]:
    """From the chapter on the execution model that comes with Python."""
    return _encoded(folder, " ".join(topics["execmodel"].split()))[:count]


def _label(options: Mapping[str, str]) -> str:
    return ", ".join(f'`{name}="{value}"`' for name, value in options.items()) or "Default"


class _Decoder:
    """A system in a process of its own, which has given its first token."""

    def __init__(
        self, stack: ExitStack, generator: Generator, folder: Path, cache: Path, **options: Any
    ) -> None:
        pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._pool, prompt = stack.enter_context(pool), _encoded(folder, _COUNTING)
        ours = {name: value for name, value in os.environ.items() if not name.startswith("PLAIT_")}
        with mock.patch.dict(os.environ, ours, clear=True, PLAIT_CACHE_DIR=str(cache)):
            arguments = generator, folder, THREADS, prompt, options
            self.first_seconds, token = self.ask(decoders.start, *arguments)
        if token != _encoded(folder, f"{_COUNTING} 9")[len(prompt)]:
            raise BenchmarkError(f"{generator} continues {_COUNTING!r} with the token {token}")

    def ask(self, function: Callable[..., Any], *arguments: object) -> Any:
        return self._pool.submit(function, *arguments).result()


def _race(
    bench: Bench, contenders: Mapping[Hashable, _Decoder], prompt: list[int]
) -> dict[str, dict[Hashable, Timing]]:
    """For prefill and for decoding, the seconds of each contender for a token."""
    turns = {k: partial(x.ask, decoders.turn, prompt, _NEW_TOKENS) for k, x in contenders.items()}
    samples = alternate(turns, bench.effort(7))
    return {
        phase: {key: Timing([getattr(x, phase) for x in each]) for key, each in samples.items()}
        for phase in Speeds._fields
    }


def decoding(bench: Bench) -> Iterator[Table]:
    present = [each for each in Generator if importlib.util.find_spec(each.value)]
    if Generator.LLAMA_CPP not in present:
        log.info("  llama-cpp-python is not installed, so llama.cpp is left out")
    speeds, starts = [], []
    for width, title in _WIDTHS.items():
        folder, cache = _folder(width), bench.new_folder()
        with ExitStack() as stack:
            cold_bytes = _Decoder(stack, Generator.PLAIT, folder, cache).ask(decoders.peak_bytes)
        with ExitStack() as stack:
            contenders = {each: _Decoder(stack, each, folder, cache) for each in present}
            racers: dict[Hashable, _Decoder] = dict(contenders)
            if (llama := Generator.LLAMA_CPP) in present:
                racers[_NO_FLASH] = _Decoder(stack, llama, folder, cache, flash_attn=False)
            for length in _PROMPTS:
                for phase, timings in _race(bench, racers, _prose(folder, length)).items():
                    if llama in present and timings[_NO_FLASH] / timings[llama] < 1:
                        timings[llama] = timings[_NO_FLASH]
                    best = min(timings[peer] / timings[Generator.PLAIT] for peer in present[1:])
                    rates = {f"{x}, tokens/s": figure(1 / timings[x].seconds) for x in present}
                    case = {"Weights": title, "Prompt": f"{length:,}", "Phase": phase}
                    speeds.append({**case, **rates, "Speed over the best": f"{best:.2f}"})
            peaks = {each: x.ask(decoders.peak_bytes) for each, x in contenders.items()}
        starts.append(
            {
                "Weights": title,
                **{f"{x}, first token, s": figure(contenders[x].first_seconds) for x in present},
                **{f"{each}, MiB": figure(peak / 2**20) for each, peak in peaks.items()},
                "Plait cold, MiB": figure(cold_bytes / 2**20),
            }
        )
    yield Table("decoding", speeds)
    yield Table("decoding-start", starts)


def qdq(bench: Bench) -> Iterator[Table]:
    rows = []
    for name, title in _QDQ.items():
        like = MODELS["minilm" if name == "minilm" else "resnet50"]
        path = exported("export_narrow.py", f"{name}-qdq.onnx")
        workload = Workload(title, path, like.inputs(like.shapes[0]), _ROUNDED_TOLERANCE)
        with bench.contest(seconds=4) as contest:
            for system in System:
                contest.enter(system, system, workload, THREADS, cache=bench.new_folder())
            timings = contest.run()
        best = min(timings[peer] / timings[System.PLAIT] for peer in PEERS)
        times = {f"{system}, ms": milliseconds(timings[system]) for system in System}
        rows.append({"Model": title, **times, "Speed over the faster": f"{best:.2f}"})
    yield Table("qdq", rows)


def options(bench: Bench) -> Iterator[Table]:
    """OpenVINO's default rounds to bfloat16 where the processor has it."""
    folder, cache, encoder = _folder("fp32"), bench.new_folder(), MODELS["minilm"]
    with ExitStack() as stack:
        contenders = {
            _label(each): _Decoder(stack, Generator.PLAIT, folder, cache, **each)
            for each in _OPTIONS
        }
        phases = _race(bench, contenders, _prose(folder, _PROMPTS[0]))
    inputs = encoder.inputs(encoder.shapes[0])
    workload = Workload(encoder.title, encoder.fetch(), inputs, _ROUNDED_TOLERANCE)
    with bench.contest(seconds=4) as contest:
        for each in _OPTIONS:
            contest.enter(_label(each), System.PLAIT, workload, THREADS, cache=cache, **each)
        contest.enter(System.OPENVINO, System.OPENVINO, workload, THREADS, may_round=True)
        timings = contest.run()
    rows = [
        {
            "Option": label,
            **{f"SmolLM2 {p}, tokens/s": figure(1 / x[label].seconds) for p, x in phases.items()},
            "MiniLM, ms": milliseconds(timings[label]),
            "Over OpenVINO's default": ratio(timings[System.OPENVINO], timings[label]),
        }
        for label in contenders
    ]
    yield Table("narrow-options", rows)


def accuracy(bench: Bench) -> Iterator[Table]:
    folder, encoder = _folder("fp32"), MODELS["minilm"]
    tokens, sentences = _prose(folder, _PERPLEXITY_TOKENS), encoder.inputs(encoder.shapes[0])
    expected = System.ONNX_RUNTIME.open(encoder.fetch(), threads=1)(sentences)
    cases = [(_label(each), folder, each) for each in _OPTIONS]
    cases += [(f"The builder's {width}", _folder(width), {}) for width in ("int8", "int4")]
    rows = []
    for label, source, each in cases:
        model = plait.load(source / "model.onnx", outputs=["logits"], cache=False, **each)
        error = ""
        if source == folder:
            actual = plait.load(encoder.fetch(), cache=False, **each)(sentences)
            error = f"{relative_error(actual, expected):.1e}"
        perplexity = f"{_perplexity(model, tokens):.2f}"
        rows.append({"Option": label, "SmolLM2's perplexity": perplexity, "MiniLM's error": error})
    yield Table("narrow-accuracy", rows)


def _perplexity(model: plait.Model, tokens: list[int]) -> float:
    pasts = {
        spec.name: np.zeros((1, spec.shape[1], 0, 64), spec.dtype)
        for spec in model.inputs
        if spec.name.startswith("past")
    }
    inputs = {"input_ids": [tokens], "attention_mask": [[1] * len(tokens)], **pasts}
    logits = model(inputs)["logits"][0, :-1]
    logits -= logits.max(1, keepdims=True)
    chosen = logits[np.arange(len(logits)), tokens[1:]]
    return float(np.exp(np.mean(np.log(np.exp(logits).sum(1)) - chosen)))
