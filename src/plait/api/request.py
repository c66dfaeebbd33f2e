"""What `load` was asked for, besides the source."""

import json
import operator
from collections.abc import Iterable, Mapping
from dataclasses import asdict, field, replace
from typing import Any, Self

from plait.api.source import Source
from plait.devices.registry import backend_for
from plait.errors import InputError
from plait.kernelbuild.fingerprint import compiler_fingerprint
from plait.options import Options
from plait.records import dataclass

_LARGEST_SIZE = 2**63 - 1


@dataclass(frozen=True)
class Request:
    """The pinned sizes, chosen outputs and options that a program is compiled with."""

    dims: Mapping[str, int] = field(default_factory=dict)
    outputs: tuple[str, ...] | None = None
    options: Options = field(default_factory=Options)

    def updated(
        self,
        dims: Mapping[str, int] | None,
        outputs: Iterable[str] | None,
        options: Mapping[str, Any],
    ) -> Self:
        """This request, overridden by whatever is given. Checks all that needs no model."""
        return type(self)(
            self.dims if dims is None else _checked_dims(dims),
            self.outputs if outputs is None else _checked_outputs(outputs),
            Options.from_keywords({**asdict(self.options), **options}),
        )

    def arguments(self) -> dict[str, Any]:
        """The arguments of `updated` that make this request from the default one."""
        defaults = asdict(Options())
        options = {k: v for k, v in asdict(self.options).items() if v != defaults[k]}
        return {"dims": dict(self.dims), "outputs": self.outputs, "options": options}

    def code_key(self, source: Source) -> str:
        """Everything that decides the compiled code, except the external weights."""
        return self.key_for(source.model.digest)

    def key_for(self, digest: str) -> str:
        """Everything that decides the code of the program that has this digest."""
        # An option counts unless it is named here, so a new one cannot be forgotten.
        options = replace(
            self.options,
            threads=None,
            cache=True,
            memory_limit=None,
            timeout=None,
            max_depth=Options.max_depth,
        )
        parts = {
            **replace(self, options=options).arguments(),
            "model": digest,
            "device": backend_for(options.device).key(),
            "compiler": compiler_fingerprint(),
        }
        return json.dumps(parts, sort_keys=True)


def _checked_dims(dims: Mapping[str, int]) -> dict[str, int]:
    if not isinstance(dims, Mapping):
        raise TypeError(f'`dims` maps names to sizes, as in {{"batch": 1}}; got {dims!r}')
    for name, size in dims.items():
        if not isinstance(name, str) or isinstance(size, bool) or not hasattr(size, "__index__"):
            raise TypeError(f"`dims` maps names to ints; got {name!r}: {size!r}")
        if not 0 <= size <= _LARGEST_SIZE:
            raise InputError(f"the size {name!r} must be from 0 to 2**63 - 1, not {size}")
    return {name: operator.index(size) for name, size in dims.items()}


def _checked_outputs(outputs: Iterable[str]) -> tuple[str, ...]:
    is_list = isinstance(outputs, Iterable) and not isinstance(outputs, str)
    names = tuple(outputs) if is_list else ()
    if not is_list or not all(isinstance(name, str) for name in names):
        raise TypeError(f'`outputs` is a list of names, as in ["logits"]; got {outputs!r}')
    if not names:
        raise InputError("`outputs` is empty. Name at least one, or pass None for all of them.")
    return tuple(dict.fromkeys(names))
