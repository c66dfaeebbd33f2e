"""InferenceSession: a `Model`, called and described as ONNX Runtime's sessions are."""

import os
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from plait.api.blobs import Blob, Span
from plait.api.model import Model, load_source
from plait.api.names import describe_unknown
from plait.api.request import Request
from plait.api.source import Source, open_given
from plait.compat.onnxruntime.binding import IOBinding
from plait.compat.onnxruntime.description import Description, ModelMetadata, NodeArg
from plait.compat.onnxruntime.errors import InvalidArgument, InvalidProtobuf, equivalent_of
from plait.compat.onnxruntime.providers import CPU, ProviderOptions, Providers, check_providers
from plait.compat.onnxruntime.seeding import SeededModel, current_seed
from plait.compat.onnxruntime.settings import ModelEdits, RunOptions, SessionOptions
from plait.compat.onnxruntime.values import OrtValue, content_of
from plait.errors import InputError, ModelError, PlaitError
from plait.options import Options

_EXTERNAL_FOLDER = "session.model_external_initializers_file_folder_path"
_COPIED_DATA = "session.optimized_model_external_initializers_file_name"


class InferenceSession:
    """Any number of threads may run one session at once."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        **kwargs: Any,
    ) -> None:
        check_providers(providers, provider_options)
        self._sess_options = options = sess_options or SessionOptions()
        self._request = Request(
            options=Options(threads=max(options.intra_op_num_threads, 0) or None)
        )
        self._source = _open(path_or_bytes, options)
        self._seed = current_seed()
        self._model = _load(self._source, self._request, self._seed)
        self._input_names = tuple(spec.name for spec in self._model.inputs)
        self._optional_names = {
            spec.name for spec in self._model.inputs if spec.containers[:1] == ("optional",)
        }
        self._output_names = tuple(spec.name for spec in self._model.outputs)
        self._overriding: dict[tuple[frozenset[str], frozenset[str]], Model | SeededModel] = {}
        if options.optimized_model_filepath:  # the caller may go on to load it
            from plait.compat.onnxruntime.protos import save_copy

            path = Path(options.optimized_model_filepath)
            save_copy(self._source, path, options._entries.get(_COPIED_DATA))

        # Clients read these, though ONNX Runtime does not document them.
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._model_path = os.fspath(path_or_bytes) if is_path else None
        self._providers, self._provider_options = self.get_providers(), self.get_provider_options()

    def run(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The outputs that are named, in that order, or all of them."""
        if run_options:
            return run_options._supervise(InferenceSession.run, self, output_names, input_feed)
        try:
            try:
                results = self._model(input_feed)
            except InputError:
                feed = _contents(input_feed)
                feed = {n: x for n, x in feed.items() if x is not None or n in self._optional_names}
                results = self._model_for(feed)(feed)
        except PlaitError as error:
            raise equivalent_of(error) from None
        try:
            return [results[name] for name in output_names or self._output_names]
        except KeyError as error:
            raise InvalidArgument(describe_unknown("output", error.args, list(results))) from None

    def _model_for(self, feed: Mapping[str, Any]) -> Model | SeededModel:
        """Some feeds take another model.

        Initializers are constants unless they are fed. And an input that is declared as a scalar
        may have any shape, since ONNX Runtime does not check its rank.
        """
        required = (name for name in self._input_names if name not in self._optional_names)
        if missing := [name for name in required if name not in feed]:
            raise ValueError(f"the inputs {missing} are missing; the feed has {list(feed)}")
        scalars = (s.name for s in self._model.inputs if s.shape == () and not s.containers)
        unranked = frozenset(name for name in scalars if _has_axes(feed[name]))
        fed = frozenset(feed) - set(self._input_names)
        fed = fed and fed & {x.name for x in self.get_overridable_initializers()}
        if (fed or unranked) and (fed, unranked) not in self._overriding:
            from plait.compat.onnxruntime.protos import changed

            source = changed(self._source, ModelEdits(), fed, unranked)
            self._overriding[fed, unranked] = _compiled(source, self._request, self._seed)
        return self._overriding.get((fed, unranked), self._model)

    def run_with_ort_values(
        self,
        output_names: Iterable[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        feed = _contents(input_dict_ort_values)
        return list(map(OrtValue, self.run(output_names, feed, run_options)))

    def run_async(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread calls `callback(outputs, user_data, error)`. No error is an empty one."""

        def work(feed: Mapping[str, Any]) -> None:
            try:
                outputs, error = self.run(output_names, feed, run_options), ""
            except Exception as failure:
                outputs, error = [], str(failure)
            callback(outputs, user_data, error)

        threading.Thread(target=work, args=[dict(input_feed)]).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        try:
            iobinding._run(lambda names, feed: self.run(names, feed, run_options))
        except (PlaitError, ValueError) as error:
            raise RuntimeError(str(error)) from error

    @cached_property
    def _description(self) -> Description:
        from plait.compat.onnxruntime.protos import describe_model

        try:
            return describe_model(self._source, self._model.outputs)
        except PlaitError as error:
            raise equivalent_of(error) from None

    def get_inputs(self) -> list[NodeArg]:
        return list(self._description.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._description.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._description.overridable)

    def get_modelmeta(self) -> ModelMetadata:
        return self._description.metadata

    _inputs_meta, _outputs_meta = property(get_inputs), property(get_outputs)
    _model_meta = property(get_modelmeta)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(
        self, providers: Providers = None, provider_options: ProviderOptions = None
    ) -> None:
        check_providers(providers, provider_options)

    def enable_fallback(self) -> None:
        """There is no other provider to fall back to."""

    disable_fallback = enable_fallback

    def end_profiling(self) -> str:
        """The name of the profile, which is empty: none is written."""
        return ""


def _contents(feed: Mapping[str, Any]) -> dict[str, Any]:
    return {name: content_of(value) for name, value in feed.items()}


def _has_axes(value: object) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _open(given: object, options: SessionOptions) -> Source:
    """Whatever its name, the file is read as ONNX, so no stored machine code is ever run."""
    try:
        span, path = open_given(given)
    except PlaitError as error:
        raise equivalent_of(error) from None
    if path is None and (folder := options._entries.get(_EXTERNAL_FOLDER)):
        path = Path(folder, "model.onnx").absolute()
    files = {
        name: Blob.of(Span.of_bytes(data, repr(name))) for name, data in options._files.items()
    }
    source = Source(Blob.of(span), path, files)
    if not options._changes:
        return source
    from plait.compat.onnxruntime.protos import changed

    return changed(source, options._changes)


def _compiled(source: Source, request: Request, seed: int | None) -> Model | SeededModel:
    if seed is not None:
        from plait.compat.onnxruntime.protos import keyed

        if drawing := keyed(source):
            return SeededModel(load_source(drawing, request), seed)
    return load_source(source, request)


def _load(source: Source, request: Request, seed: int | None) -> Model | SeededModel:
    try:
        return _compiled(source, request, seed)
    except PlaitError as error:
        from plait.compat.onnxruntime.protos import is_protobuf

        is_garbage = isinstance(error, ModelError) and not is_protobuf(source.model.span)
        raise (InvalidProtobuf(str(error)) if is_garbage else equivalent_of(error)) from None
