"""How each system continues a prompt. Each runs in a process of its own, which imports only it."""

import json
import time
from collections.abc import Callable, Iterator
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.systems import System
from benchmarks.worker import Subject, wait_until_idle

CONTEXT = 2048

Continue = Callable[[list[int], int], Iterator[int]]
"""Yields so many of the likeliest tokens after a prompt, and stops at none."""


class Generator(Enum):
    """The value is the name of the module."""

    PLAIT = "plait"
    GENAI = "onnxruntime_genai"
    LLAMA_CPP = "llama_cpp"

    def __str__(self) -> str:
        return {"plait": "Plait", "llama_cpp": "llama.cpp"}.get(self.value, "GenAI")


class Speeds(NamedTuple):
    prefill: float  # seconds for each token
    decode: float


def _open_plait(folder: Path, threads: int, **options: Any) -> Continue:
    plait = System.PLAIT.module()
    plait.set_threads(threads)
    model = plait.load(folder / "model.onnx", **options)
    return lambda prompt, count: plait.generate(model, prompt, count, stop=())


def _open_genai(folder: Path, threads: int) -> Continue:
    import onnxruntime_genai as genai

    config = genai.Config(str(folder))
    config.clear_providers()  # the builder writes float16 only for other devices
    session = {"session_options": {"intra_op_num_threads": threads}}
    config.overlay(json.dumps({"model": {"decoder": session}}))
    model = genai.Model(config)

    def tokens(prompt: list[int], count: int) -> Iterator[int]:
        settings, length = genai.GeneratorParams(model), len(prompt) + count
        settings.set_search_options(min_length=length, max_length=length)
        generator = genai.Generator(model, settings)
        generator.append_tokens(np.array(prompt))
        for _ in range(count):
            generator.generate_next_token()
            yield int(generator.get_next_tokens()[0])

    return tokens


def _open_llama_cpp(folder: Path, threads: int, flash_attn: bool = True) -> Continue:
    import llama_cpp

    model = llama_cpp.Llama(
        str(folder / "model.gguf"),
        n_ctx=CONTEXT,
        n_threads=threads,
        n_threads_batch=threads,
        flash_attn=flash_attn,
        verbose=False,
    )

    def tokens(prompt: list[int], count: int) -> Iterator[int]:
        model.reset()
        for _ in range(count):
            model.eval(prompt)
            logits = llama_cpp.llama_get_logits_ith(model.ctx, -1)
            prompt = [int(np.ctypeslib.as_array(logits, (model.n_vocab(),)).argmax())]
            yield prompt[0]

    return tokens


_OPENERS: dict[Generator, Callable[..., Continue]] = {
    Generator.PLAIT: _open_plait,
    Generator.GENAI: _open_genai,
    Generator.LLAMA_CPP: _open_llama_cpp,
}
_opened: list[Continue] = []  # in a measured process


def start(
    generator: Generator, folder: Path, threads: int, prompt: list[int], options: dict[str, Any]
) -> tuple[float, int]:
    """The seconds from importing the system to its first token, and that token."""
    began = time.perf_counter()
    _opened.append(_OPENERS[generator](folder, threads, **options))
    token = next(_opened[-1](prompt, 1))
    return time.perf_counter() - began, token


def turn(prompt: list[int], count: int) -> Speeds:
    began = time.perf_counter()
    times = [time.perf_counter() for _ in _opened[-1](prompt, count + 1)]
    wait_until_idle()
    return Speeds((times[0] - began) / len(prompt), (times[-1] - times[0]) / count)


def peak_bytes() -> int:
    return Subject().peak_bytes()
