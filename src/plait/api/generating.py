"""`plait.generate`: runs a decoder a token at a time, with its cache kept in place."""

import json
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from plait.api.inputs import describe_type
from plait.api.model import Model
from plait.api.names import listing
from plait.api.repeating import find_carries
from plait.api.sampling import Sampler, is_integer
from plait.api.stateful import Stateful
from plait.errors import InputError, ModelError

PREFILL_CHUNK = 512
"""The most tokens of a prompt in one call. It bounds the memory for activations."""

_RESERVED_TOKENS = 512
"""The cache starts with room for at most so many new tokens."""

_KNOWN_INPUTS = (
    "input_ids",
    "attention_mask",
    "position_ids",
    "cache_position",
    "use_cache_branch",
    "num_logits_to_keep",
)
_CONFIGS = ("genai_config.json", "generation_config.json", "config.json")


def generate(
    model: Model,
    tokens: ArrayLike,
    max_new_tokens: int,
    temperature: float = 0,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | None = None,
    stop: Collection[int] | None = None,
) -> Iterator[int]:
    """Continue the prompt `tokens`, and yield each new token's id as it comes.

    At a `temperature` of 0 that is the likeliest token. It ends before a token in `stop`, which by
    default has those that the configuration beside the model's file names.
    """
    if not isinstance(model, Model):
        raise TypeError(f"`model` must come from plait.load, but it is a {type(model).__name__}")
    if not (is_integer(max_new_tokens) and max_new_tokens >= 0):
        raise ValueError(f"`max_new_tokens` must be an int of 0 or more, not {max_new_tokens!r}")
    if seed is not None and not (is_integer(seed) and seed >= 0):
        raise ValueError(f"`seed` must be an int of 0 or more, or None, not {seed!r}")
    sampler, prompt = Sampler(temperature, top_k, top_p), _checked_prompt(tokens)
    ends = stop_tokens(model._dispatcher.source.path) if stop is None else _checked_stop(stop)
    decoder = Decoder(model, len(prompt) + min(max_new_tokens, _RESERVED_TOKENS))
    if decoder.vocabulary is not None and prompt.max() >= decoder.vocabulary:
        raise InputError(
            f"`tokens` holds {prompt.max()}, but the model has only {decoder.vocabulary}"
        )
    random = np.random.default_rng(seed) if temperature else None

    def continuation() -> Iterator[int]:
        new = prompt
        for _ in range(max_new_tokens):
            if (token := sampler.choose(decoder.read(new), random)) in ends:
                return
            yield token
            new = np.array([token])

    return continuation()


class Decoder:
    """The decoding state of one sequence, for a model with the usual input and output names."""

    def __init__(self, model: Model, expected_length: int = 0) -> None:
        outputs = [spec.name for spec in model.outputs]
        carry = {
            spec.name: present
            for spec in model.inputs
            if (present := _present(spec.name)) != spec.name and present in outputs
        }
        self._specs = {spec.name: spec for spec in model.inputs if spec.name not in carry}
        if "input_ids" not in self._specs or "logits" not in outputs:
            raise InputError("a decoder needs the input 'input_ids' and the output 'logits'")
        if unknown := [name for name in self._specs if name not in _KNOWN_INPUTS]:
            raise InputError(
                f"generate cannot make the input {unknown[0]!r} "
                f"({describe_type(self._specs[unknown[0]])}). It knows {listing(_KNOWN_INPUTS)}, "
                "and each past tensor that has a present one among the outputs. "
                "Drive other decoders with `model.stateful`."
            )
        self._logits = outputs.index("logits")
        shape = model.outputs[self._logits].shape
        self.vocabulary = shape[-1] if shape and isinstance(shape[-1], int) else None
        last_row = self._logits if shape and len(shape) == 3 else None
        carries = find_carries(carry, model.inputs, model.outputs)
        self._step = Stateful(model._dispatcher, carries, last_row) if carry else None
        if self._step:
            self._step.expected_length, self._step.starts_empty = expected_length, True
        self._model, self._length = model, 0
        self._history = np.zeros(0, np.int64)  # only without a cache
        fixed = (self._specs["input_ids"].shape or (None,))[-1]
        self._chunk = 1 if fixed == 1 else PREFILL_CHUNK

    def read(self, tokens: NDArray[Any]) -> NDArray[Any]:
        """Extends the sequence. Gives the logits of the token that follows."""
        if self._step is None:
            self._history = np.concatenate([self._history, tokens])
            logits = self._model(self._inputs(self._history))["logits"]
        else:
            # The branch with a past may take only one token.
            chunk = len(tokens) if "use_cache_branch" in self._specs else self._chunk
            count = -(-len(tokens) // chunk)
            for part in np.array_split(tokens, count) if count > 1 else [tokens]:
                logits = self._step.advance(self._inputs(part))[self._logits]
                self._length += len(part)
        return np.asarray(logits.reshape(-1, logits.shape[-1])[-1])

    def _inputs(self, tokens: NDArray[Any]) -> dict[str, Any]:
        start, end, inputs = self._length, self._length + len(tokens), {}
        for name, spec in self._specs.items():
            match name:
                case "input_ids":
                    value = tokens[None].astype(spec.dtype)
                case "attention_mask":
                    value = np.ones((1, end), spec.dtype)
                case "position_ids":
                    value = np.arange(start, end, dtype=spec.dtype)[None]
                case "cache_position":
                    value = np.arange(start, end, dtype=spec.dtype)
                case _:
                    number = start > 0 or name == "num_logits_to_keep"
                    value = np.full((1,) * len(spec.shape or ()), number, spec.dtype)
            inputs[name] = value
        return inputs


def _present(name: str) -> str:
    return name.replace("past_key_values", "present").replace("past", "present")


def _checked_prompt(tokens: ArrayLike) -> NDArray[Any]:
    refusal = "`tokens` must be the ids of one prompt, as a list or a vector of ints"
    if isinstance(tokens, str | bytes):
        raise InputError(f"{refusal}. Encode the text with the model's tokenizer.")
    try:
        array = np.asarray(tokens)
    except ValueError:
        raise InputError(refusal) from None
    array = array[0] if array.ndim == 2 and len(array) == 1 else array
    if array.size == 0:
        raise InputError("`tokens` is empty, and a decoder needs at least one to continue")
    if array.ndim != 1 or array.dtype.kind not in "iu":
        raise InputError(f"{refusal}, not {array.dtype}{list(array.shape)}")
    if array.min() < 0 or array.max() >= 2**31:
        raise InputError(f"{refusal}, but it holds {array[(array < 0) | (array >= 2**31)][0]}")
    return array.astype(np.int64)


def _checked_stop(stop: object) -> frozenset[int]:
    ids = list(stop) if isinstance(stop, Iterable) and not isinstance(stop, str | bytes) else None
    if ids is None or not all(map(is_integer, ids)):
        raise TypeError(f"`stop` is a collection of token ids, as in [2]; got {stop!r}")
    return frozenset(map(int, ids))


def beside(model: Path, name: str) -> Path | None:
    """A file of the model's folder. On the hub, models lie one deeper, in `onnx/`."""
    folders = (model.parent, *([model.parent.parent] if model.parent.name == "onnx" else []))
    return next((folder / name for folder in folders if (folder / name).is_file()), None)


def read_config(file: Path) -> dict[str, Any]:
    try:
        config = json.loads(file.read_bytes())
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {str(file)!r}: {error}") from None
    if not isinstance(config, dict):
        raise ModelError(f"cannot read {str(file)!r}: it holds no JSON object")
    return config


def stop_tokens(model: Path | None) -> frozenset[int]:
    for file in filter(None, (beside(model, name) for name in _CONFIGS) if model else ()):
        config = read_config(file)
        section = config["model"] if isinstance(config.get("model"), dict) else config
        if (ids := section.get("eos_token_id")) is not None:
            ids = ids if isinstance(ids, list) else [ids]
            if not all(map(is_integer, ids)):
                raise ModelError(f"the eos_token_id in {str(file)!r} is {ids}, and not token ids")
            return frozenset(ids)
    return frozenset()
