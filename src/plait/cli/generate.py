"""`plait generate`."""

import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from plait.api.generating import beside, generate, read_config
from plait.api.model import load
from plait.api.names import listing, plain
from plait.api.sampling import Sampler
from plait.cli.arguments import settle_threads
from plait.cli.terminal import UsageError, print_json

_USUAL_NAMES = ("model.onnx", "decoder_model_merged.onnx")


@dataclass(frozen=True)
class Continuation:
    """The flags that say how to continue the prompt."""

    max_new_tokens: int
    temperature: float
    top_k: int | None
    top_p: float | None
    seed: int | None


def generate_text(
    folder: Path,
    prompt: str,
    how: Continuation,
    options: dict[str, Any],
    threads: int | None,
    as_json: bool,
) -> None:
    try:
        Sampler(how.temperature, how.top_k, how.top_p)
    except ValueError as error:
        raise UsageError(str(error)) from None
    file = _model_file(folder)
    tokenizer = _tokenizer(file)
    try:
        prompt.encode()
    except UnicodeEncodeError:
        raise UsageError("the prompt holds bytes that are not text in this locale") from None
    if not (tokens := tokenizer.encode(prompt).ids):
        raise UsageError("the prompt is empty, and a decoder needs a token to continue")
    settle_threads(threads)
    stream = generate(load(file, **options), tokens, **vars(how))
    new, times = [], [time.perf_counter()]

    def noted() -> Iterator[int]:
        for token in stream:
            new.append(token)
            times.append(time.perf_counter())
            yield token

    pieces = _pieces(tokenizer, tokens, noted())
    if as_json:
        text = "".join(pieces)
        speed = (len(new) - 1) / (times[-1] - times[1]) if len(new) > 1 else None
        print_json({"text": text, "tokens": new, "tokens_per_second": speed})
        return
    for piece in pieces:
        # The text is the model's, so it may not control the terminal.
        sys.stdout.write("".join(x if x in "\n\t" else plain(x) for x in piece))
        sys.stdout.flush()
    print()


def _pieces(tokenizer: Any, prompt: list[int], tokens: Iterable[int]) -> Iterator[str]:
    """A token's text depends on the one before it, and a character may take several."""
    context, pending = prompt[-4:], []
    for token in tokens:
        pending.append(token)
        before, after = (tokenizer.decode(ids) for ids in (context, context + pending))
        if len(after) > len(before) and not after.endswith("\N{REPLACEMENT CHARACTER}"):
            yield after[len(before) :]
            context, pending = pending, []
    yield tokenizer.decode(context + pending)[len(tokenizer.decode(context)) :]


def _model_file(folder: Path) -> Path:
    if folder.is_file():
        return folder
    if not folder.is_dir():
        raise UsageError(f"there is no folder or file {str(folder)!r}")
    names = list(_USUAL_NAMES)
    if (config := folder / "genai_config.json").is_file():
        match read_config(config):
            case {"model": {"decoder": {"filename": str(name)}}} if name == Path(name).name:
                names.insert(0, name)
    found = sorted((*folder.glob("*.onnx"), *folder.glob("onnx/*.onnx")))
    usual = [file for name in names for file in found if file.name == name]
    if usual or len(found) == 1:
        return (usual or found)[0]
    if not found:
        raise UsageError(f"the folder {str(folder)!r} holds no .onnx file")
    choices = listing([str(file) for file in found])
    raise UsageError(f"the folder holds several models. Name one of {choices}.")


def _tokenizer(model: Path) -> Any:
    try:
        from tokenizers import Tokenizer
    except ImportError:
        raise UsageError(
            "plait generate needs the package tokenizers: pip install 'plait[generate]'"
        ) from None
    if (file := beside(model, "tokenizer.json")) is None:
        raise UsageError(f"there is no tokenizer.json beside {str(model)!r}")
    try:
        tokenizer = Tokenizer.from_file(str(file))
    except Exception as error:  # it raises nothing narrower
        raise UsageError(f"cannot read {str(file)!r}: {error}") from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer
