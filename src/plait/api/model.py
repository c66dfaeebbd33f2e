"""`load`, and the `Model` that it returns."""

import io
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from plait.api.blobs import Blob
from plait.api.compiled import Compiled
from plait.api.dispatch import Dispatcher
from plait.api.eager.operands import remote_among
from plait.api.inputs import describe_type, merge_inputs, prepare_inputs
from plait.api.plan_cache import read_cached, write_cached
from plait.api.request import Request
from plait.api.source import Source, open_given
from plait.collector import fewer_collections
from plait.devices.registry import backend_for
from plait.errors import InputError, RunError
from plait.files import replacing
from plait.frontends.spec import Embeddable, TensorSpec
from plait.frontends.strings import STRING, decode_strings
from plait.kernelbuild.settings import debug_folder
from plait.runtime import Eager

if TYPE_CHECKING:
    from onnx import ModelProto
    from torch.export import ExportedProgram

    from plait.api.stateful import Stateful
    from plait.ops.composites.tracer import Tracer, TracingBuilder

SUFFIX = ".plait"

Input: TypeAlias = ArrayLike | Sequence[ArrayLike] | None


class Model(Embeddable):
    """A compiled model, made by `plait.load`. Any number of threads may call it at once."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._input_names = tuple(spec.name for spec in self.inputs)
        self._output_names = tuple(spec.name for spec in self.outputs)
        self._encoded = [s.name for s in (*self.inputs, *self.outputs) if s.is_encoded]
        self._takes_text = any(spec.is_encoded for spec in self.inputs)
        self._absent = (...,) * len(self._input_names)  # None would be an empty optional

    @property
    def inputs(self) -> list[TensorSpec]:
        return list(self._dispatcher.compiled.inputs)

    @property
    def outputs(self) -> list[TensorSpec]:
        return list(self._dispatcher.compiled.outputs)

    def __call__(
        self, inputs: Mapping[str, Input] | None = None, /, **named: Input
    ) -> dict[str, Any]:
        """Run the model on inputs given by name. The caller owns the arrays that it returns."""
        names = self._input_names
        if type(inputs) is not dict or named:
            inputs = merge_inputs(inputs, named, names)
        if len(inputs) == len(names) and not self._takes_text:
            # The plans check all the rest, a missing input included, without any Python.
            arrays: Any = tuple(map(inputs.get, names, self._absent))
            if (results := self._dispatcher.try_variants(arrays)) is not None:
                if self._encoded:
                    return self._decode(results)
                return dict(zip(self._output_names, results))  # noqa: B905 (strict is slower)
        if remote := remote_among([x for x in inputs.values() if isinstance(x, Eager)]):
            return remote.model(self, inputs)  # type: ignore[no-any-return]
        if tensor := _tensor_among(inputs):
            return tensor._around(self(_contents(inputs)))  # type: ignore[no-any-return]
        return self._decode(self._dispatcher.run(prepare_inputs(inputs, self.inputs)))

    def _decode(self, results: Sequence[Any]) -> dict[str, Any]:
        pairs = zip(self._dispatcher.compiled.outputs, results, strict=True)
        return {spec.name: _decoded(x, spec) for spec, x in pairs}

    def repeat(
        self,
        count: int,
        inputs: Mapping[str, Input] | None = None,
        carry: Mapping[str, str] | None = None,
        feed: Iterable[Mapping[str, Input]] | None = None,
        collect: Iterable[str] | None = None,
    ) -> dict[str, Any]:
        """Run `count` steps in one call, and return the outputs of the last.

        `carry` maps an input to the output that feeds it in the next step. `feed` yields a dict of
        further inputs for each step. The outputs named in `collect` are stacked over all steps.
        """
        from plait.api.repeating import repeat

        if self._encoded:
            raise InputError(f"{self._encoded[0]!r} holds more than numbers, so it cannot repeat")
        given = merge_inputs(inputs, {}, self._input_names)
        carry, collect = {} if carry is None else carry, () if collect is None else collect
        results = repeat(self._dispatcher, count, _contents(given), carry, feed, collect)
        outputs = dict(zip(self._output_names, results, strict=True))
        return tensor._around(outputs) if (tensor := _tensor_among(given)) else outputs

    def stateful(self, carry: Mapping[str, str]) -> "Stateful":
        """A callable that keeps the outputs in `carry` for its next call, until its `reset()`.

        `carry` maps an input to the output that feeds it. A tensor that the model extends, as a
        decoder does its cache, grows in place.
        """
        from plait.api.repeating import find_carries
        from plait.api.stateful import Stateful

        if self._encoded:
            raise InputError(f"{self._encoded[0]!r} holds more than numbers, so it has no state")
        return Stateful(self._dispatcher, find_carries(carry, self.inputs, self.outputs))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one .plait file with the source model and all the code compiled so far."""
        from plait.api.archive import write_archive

        if not os.fspath(path).endswith(SUFFIX):
            raise ValueError(
                f"cannot save to {os.fspath(path)!r}: the name must end in {SUFFIX}, since "
                "compiled code is loaded only from such files"
            )
        dispatcher = self._dispatcher
        with replacing(path) as file:
            write_archive(file, dispatcher.source, dispatcher.request, dispatcher.compiled)

    def _embed(
        self, composer: "TracingBuilder", inputs: "Mapping[str, Tracer]", strict: bool
    ) -> "dict[str, Tracer]":
        from plait.api.embedding import embed

        terms = embed(self._dispatcher, composer, inputs, strict)
        return dict(zip(self._output_names, terms, strict=True))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the source and the settings. The code comes from the cache."""
        from plait.api.archive import write_archive

        file = io.BytesIO()
        write_archive(file, self._dispatcher.source, self._dispatcher.request, None)
        return load, (file.getvalue(),)

    def __copy__(self) -> Self:
        return type(self)(self._dispatcher)  # nothing that a caller can see ever changes

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{spec.name!r}: {describe_type(spec)}" for spec in specs)
            for specs in (self.inputs, self.outputs)
        )
        return f"<plait.Model ({inputs}) -> ({outputs})>"


def _tensor_among(inputs: Mapping[str, Any]) -> type[Eager] | None:
    return next((type(x) for x in inputs.values() if isinstance(x, Eager)), None)


def _contents(inputs: Mapping[str, Input]) -> dict[str, Input]:
    return {n: np.asarray(x._settled) if isinstance(x, Eager) else x for n, x in inputs.items()}


def _decoded(result: Any, spec: TensorSpec) -> Any:
    if not spec.keys:
        return decode_strings(result) if spec.dtype == STRING else result
    if result.ndim not in (1, 2) or result.shape[-1] != len(spec.keys):
        shape = list(result.shape)
        raise RunError(f"output {spec.name!r} has {len(spec.keys)} keys, but the shape {shape}")
    rows = result.tolist() if result.ndim == 2 else [result.tolist()]
    return list(map(dict, map(partial(zip, spec.keys), rows)))


def count_variants(model: Model) -> int:
    return len(model._dispatcher.runners)


def compiled_afresh(model: Model, inputs: Mapping[str, ArrayLike]) -> Model:
    """A copy with one variant, compiled for `inputs`. A cached one may be tuned for others."""
    from plait.api.compiling import compile_for_call

    old = model._dispatcher
    variant = compile_for_call(old.source, old.request, prepare_inputs(inputs, model.inputs))
    return Model(Dispatcher(old.source, old.request, replace(old.compiled, variants=(variant,))))


def load(
    source: "str | os.PathLike[str] | bytes | ModelProto | ExportedProgram",
    dims: Mapping[str, int] | None = None,
    outputs: Iterable[str] | None = None,
    *,
    trust: bool = False,
    **options: Any,
) -> Model:
    """Compile an ONNX model, an `ExportedProgram` or a .pt2 file, or open a .plait file.

    `dims` pins named sizes, and `outputs` names the only outputs to compute. The options are
    `device`, `threads`, `fuse`, `control`, `tune`, `exact`, `tf32`, `strict`, `cache`,
    `memory_limit`, `timeout`, `max_depth`, `weights` and `precision`.

    The machine code in a .plait file is used only if this user saved that very file. Otherwise the
    model inside it is compiled. `trust=True` uses the code anyway, which is to run a program.
    """
    if not isinstance(trust, bool):
        raise TypeError(f"`trust` must be a bool, not {trust!r}")
    span, path = open_given(source)
    is_named_plait = path is not None and path.name.endswith(SUFFIX)
    compiled = None
    if is_named_plait or span.is_zip():
        from plait.api.archive import read_archive

        archive = read_archive(span)
        held, request = archive.source, archive.request.updated(dims, outputs, options)
        if (is_named_plait or trust) and debug_folder() is None:
            compiled = archive.compiled_for(request, trust)
    else:
        request = Request().updated(dims, outputs, options)
        held = Source(Blob.of(span), path)
    return load_source(held, request, compiled)


@fewer_collections()
def load_source(held: Source, request: Request, compiled: Compiled | None = None) -> Model:
    """The code is `compiled` if given, and otherwise comes from the cache or the compiler."""
    backend_for(request.options.device)  # an unknown device fails before any long work
    compiled = compiled or read_cached(held, request)
    if compiled is None:
        from plait.api.compiling import compile_at_load

        compiled = compile_at_load(held, request)
        write_cached(held, request, compiled)
    return Model(Dispatcher(held, request, compiled))
