"""Inlines a loaded model into the trace of a jitted function that calls it."""

from collections.abc import Mapping
from weakref import WeakKeyDictionary

from plait.api.compiling import read_program
from plait.api.dispatch import Dispatcher
from plait.api.inputs import check_names, describe_type
from plait.errors import CompileError, InputError
from plait.frontends.onnx.known import KnownValues
from plait.frontends.onnx.model import OnnxModel
from plait.frontends.onnx.support import require_supported
from plait.frontends.onnx.translate import Expander
from plait.frontends.spec import TensorSpec
from plait.frontends.torch.model import AtenModel
from plait.ir.assumptions import Assumptions, ShapeError
from plait.ops.composites.tracer import Tracer, TracingBuilder

# The traces of one translation share their assumptions. So they parse a model once, all its calls
# share the weights, and those are freed afterwards.
_parsed: WeakKeyDictionary[Assumptions, dict[Dispatcher, OnnxModel | AtenModel]] = (
    WeakKeyDictionary()
)


def embed(
    dispatcher: Dispatcher, composer: TracingBuilder, inputs: Mapping[str, Tracer], strict: bool
) -> list[Tracer]:
    """The model's outputs, in order."""
    specs, outputs = dispatcher.compiled.inputs, dispatcher.compiled.outputs
    if held := [spec for spec in (*specs, *outputs) if spec.containers or spec.is_encoded]:
        raise CompileError(
            f"the model's {held[0].name!r} is a {describe_type(held[0])}, and only numbers can "
            "pass between compiled code and a model. Call the model outside the jitted function."
        )
    check_names(inputs, specs)
    if missing := [spec for spec in specs if spec.name not in inputs]:
        raise InputError(f"missing input {missing[0].name!r} ({describe_type(missing[0])})")
    terms = {spec.name: _conformed(inputs[spec.name], spec) for spec in specs}
    models = _parsed.setdefault(composer.assumptions, {})
    if dispatcher not in models:
        models[dispatcher] = read_program(dispatcher.source)
    model, names = models[dispatcher], [spec.name for spec in outputs]
    if isinstance(model, AtenModel):
        return model.embed(composer, list(terms.values()), names)
    strict = strict or dispatcher.request.options.strict
    require_supported(model, names, strict)
    caller = composer.origin
    expand = Expander(model, composer, KnownValues(composer, {}), strict, f" in {caller}")
    try:
        return expand(terms, names)
    except ShapeError as error:
        raise InputError(f"{composer.origin}: {error}") from None
    finally:
        composer.origin = caller


def _conformed(term: Tracer, spec: TensorSpec) -> Tracer:
    refusal = InputError(f"input {spec.name!r} must be {describe_type(spec)}, not {term}")
    if term.dtype.numpy != spec.dtype or (spec.shape is not None and len(spec.shape) != term.rank):
        raise refusal
    pairs = zip(spec.shape or term.shape, term.shape, strict=True)
    try:
        return term.conform([fixed if isinstance(fixed, int) else size for fixed, size in pairs])
    except ShapeError:
        raise refusal from None
