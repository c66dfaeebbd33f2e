"""Turns the text of MODEL, `-i`, `--dim` and `-o` into a model and its inputs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from plait.api.inputs import check_names, describe_type, is_float, prepare_input
from plait.api.model import Model, load
from plait.api.names import describe_unknown, plain
from plait.cli.array_files import SUFFIXES, read_arrays, restored
from plait.cli.literals import parse_literal
from plait.cli.terminal import UsageError
from plait.errors import InputError, RunError
from plait.frontends.spec import TensorSpec
from plait.frontends.strings import STRING, decode_strings
from plait.ir.types import Array
from plait.kernelbuild.settings import cache_limit, chosen_workers
from plait.runtime import set_threads, thread_count


@dataclass(frozen=True)
class ModelFile:
    """MODEL, and the flags that say how to load it."""

    path: Path
    dims: Sequence[str] | None
    device: str | None
    trust: bool
    weights: str | None = None
    precision: str | None = None

    def keywords(self, **options: bool) -> dict[str, Any]:
        """For `load`. Only what was typed, so that the rest of a saved model's settings apply."""
        typed = {"dims": parse_dims(self.dims or ()), "trust": self.trust, **options}
        typed |= {"weights": self.weights, "precision": self.precision}
        device = {} if self.device is None else {"device": self.device}
        if self.precision and options.get("exact"):
            raise UsageError("--exact forbids the rounding that --precision allows")
        return {name: value for name, value in typed.items() if value} | device

    def open(self, **options: bool) -> Model:
        return load(self.path, **self.keywords(**options))


def settle_threads(threads: int | None = None) -> int:
    """The thread count of this command. A bad environment variable is reported here, at once."""
    if threads is not None:
        set_threads(threads)
    try:
        chosen_workers()
        cache_limit()
        return thread_count()
    except ValueError as error:
        raise UsageError(str(error)) from None


def require_tensors(specs: Sequence[TensorSpec]) -> None:
    for spec in specs:
        if spec.containers:
            raise UsageError(
                f"{spec.name!r} is not a tensor ({describe_type(spec)}), and the command line "
                "handles only tensors. Call this model from Python."
            )


def open_call(
    file: ModelFile, arguments: Sequence[str]
) -> tuple[Model, dict[str, Array], list[str]]:
    """A model, all its inputs, and the names of those that were made up."""
    model = file.open()
    given = parse_inputs(arguments, model.inputs)
    inputs = complete_inputs(given, model.inputs)
    if made_up := [name for name in inputs if name not in given]:
        try:
            model(inputs)
        except (InputError, RunError) as error:
            shapes = ", ".join(f"{name!r} as {describe_array(inputs[name])}" for name in made_up)
            advice = f"Plait made up {shapes}. Use -i or --dim to choose."
            raise UsageError(f"{error}\n{advice}") from None
    return model, inputs, made_up


def print_inputs(inputs: Mapping[str, Array], made_up: Sequence[str]) -> None:
    for name, array in inputs.items():
        print(f"{plain(name)}: {describe_array(array)}{' (made up)' * (name in made_up)}")
    print()


def parse_dims(arguments: Sequence[str]) -> dict[str, int]:
    dims: dict[str, int] = {}
    for argument in arguments:
        name, _, size = argument.rpartition("=")
        if not name or not size.strip().isdecimal():
            raise UsageError(f"--dim takes NAME=N, as in --dim batch=8; got {argument!r}")
        if dims.setdefault(name, int(size)) != int(size):
            raise UsageError(f"--dim gives {name!r} two sizes: {dims[name]} and {int(size)}")
    return dims


def check_destination(path: Path, suffix: str, option: str = "-o") -> None:
    """Finds the usual mistakes before any long work."""
    if not path.name.endswith(suffix):
        raise UsageError(f"{option} takes a name that ends in {suffix}; got {str(path)!r}")
    if not os.path.isdir(path.parent):
        raise UsageError(f"cannot write {str(path)!r}: there is no folder {str(path.parent)!r}")
    if os.path.isdir(path):
        raise UsageError(f"cannot write {str(path)!r}: it is a folder")


def parse_inputs(arguments: Sequence[str], specs: Sequence[TensorSpec]) -> dict[str, Array]:
    require_tensors(specs)
    given: dict[str, Any] = {}
    for argument in arguments:
        for name, value in _parse_input(argument, {spec.name: spec for spec in specs}).items():
            if name in given:
                raise UsageError(f"input {name!r} is given twice")
            given[name] = value
    check_names(given, specs)
    return {s.name: _as_array(given[s.name], s) for s in specs if s.name in given}


def _as_array(value: object, spec: TensorSpec) -> Array:
    array = prepare_input(
        restored(value, spec.dtype) if isinstance(value, np.ndarray) else value, spec
    )
    return decode_strings(array) if spec.dtype == STRING else array


def _parse_input(argument: str, specs: Mapping[str, TensorSpec]) -> Mapping[str, object]:
    names = list(specs)
    # A name may hold "=", and so may a path, so the model's own names decide where to split.
    if matches := [name for name in names if argument.startswith(f"{name}=")]:
        name = max(matches, key=len)
        return {name: _parse_value(argument[len(name) + 1 :], specs[name])}
    path = _as_path(argument)
    if "=" in argument and not os.path.isfile(path):
        raise UsageError(describe_unknown("input", [argument.rpartition("=")[0]], names))
    if path.suffix.lower() in SUFFIXES:
        arrays = read_arrays(path)
        if len(arrays) == len(names) == 1 and not arrays.keys() - {"", "arr_0"}:
            return dict(zip(names, arrays.values(), strict=True))
        if "" not in arrays:
            return arrays
    elif len(names) == 1 and argument not in names:
        return {names[0]: _parse_value(argument, specs[names[0]])}
    raise UsageError(
        f"-i takes NAME=VALUE or an .npz file; got {argument!r}, with no name or value"
    )


def _parse_value(text: str, spec: TensorSpec) -> object:
    if (path := _as_path(text)).suffix.lower() not in SUFFIXES:
        return parse_literal(text, spec)
    arrays = read_arrays(path)
    if len(arrays) != 1 and spec.name not in arrays:
        raise UsageError(f"{str(path)!r} has no array named {spec.name!r}")
    return arrays[spec.name] if spec.name in arrays else next(iter(arrays.values()))


def _as_path(text: str) -> Path:
    return Path(os.path.expanduser(text))  # a shell may leave a ~ that follows NAME= alone


def complete_inputs(given: Mapping[str, Array], specs: Sequence[TensorSpec]) -> dict[str, Array]:
    """Make up the inputs that are not given. A size that nothing settles is 1."""
    sizes = {
        size: length
        for spec in specs
        if spec.name in given
        for size, length in zip(spec.shape or (), given[spec.name].shape, strict=False)
        if size is not None
    }
    random = np.random.default_rng(0)
    return {s.name: given[s.name] if s.name in given else _make_up(s, sizes, random) for s in specs}


def _make_up(
    spec: TensorSpec, sizes: Mapping[int | str, int], random: np.random.Generator
) -> Array:
    if spec.shape is None:
        raise UsageError(
            f"cannot make up input {spec.name!r}, whose rank is unknown: give it with -i"
        )
    shape = [size if isinstance(size, int) else sizes.get(size or "", 1) for size in spec.shape]
    try:
        if is_float(spec.dtype):
            return random.random(shape, np.float32).astype(spec.dtype, copy=False)
        if spec.dtype == STRING:
            return np.full(shape, "1", object)
        return np.ones(shape, spec.dtype)  # most likely valid as an index, a mask or a divisor
    except (ValueError, MemoryError):
        raise UsageError(f"input {spec.name!r} ({describe_type(spec)}) is too large") from None


def describe_array(array: Array) -> str:
    return f"{name_dtype(array)}{list(array.shape)}"


def name_dtype(array: Array) -> str:
    return STRING.name if array.dtype.hasobject else array.dtype.name
