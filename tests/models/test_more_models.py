"""Real models that are not benchmarks, with `strict=True` and against ONNX Runtime."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.version_converter
import onnxruntime
import pytest

import plait
from benchmarks.agreement import TOLERANCE, relative_error
from benchmarks.models import CACHE, MODELS
from benchmarks.systems import System

pytestmark = pytest.mark.models

RNG = np.random.default_rng(0)


@pytest.fixture(scope="module")
def exported():
    folder = CACHE / "transformers"
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = tempfile.mkdtemp(dir=CACHE)
        script = Path(__file__).with_name("export_transformers.py")
        subprocess.run([sys.executable, "-P", script, partial], check=True)
        os.rename(partial, folder)
    return folder


def reference(path):
    return System.ONNX_RUNTIME.open(path, threads=2)


def images(batch, _):
    return MODELS["resnet50"].inputs((batch, 3, 224, 224))


def spectra(batch, tokens):
    return {
        "input_features": RNG.normal(0, 0.4, (batch, 80, 3000)).astype(np.float32),
        "decoder_input_ids": RNG.integers(0, 50_000, (batch, tokens)),
    }


def sentences(batch, tokens):
    given = MODELS["minilm"].inputs((batch, 20 + tokens))
    del given["token_type_ids"]
    return given | {"decoder_input_ids": RNG.integers(0, 32_000, (batch, tokens))}


@pytest.mark.parametrize(
    ("name", "generate"), [("vit", images), ("whisper", spectra), ("t5", sentences)]
)
def test_one_compile_of_an_export_agrees_at_several_sizes(exported, name, generate):
    path = exported / f"{name}.onnx"
    model, wanted = plait.load(path, strict=True, cache=False), reference(path)
    before = plait.stats().graphs_compiled
    for sizes in ((1, 9), (2, 1)):
        inputs = generate(*sizes)
        assert relative_error(model(inputs), wanted(inputs)) <= TOLERANCE
    assert plait.stats().graphs_compiled == before


def assert_agrees_as_it_is_and_quantised(path):
    """Gives the operators that the two models use."""
    from onnxruntime.quantization import quantize_dynamic

    quantised = path.with_name("quantised.onnx")
    quantize_dynamic(path, quantised, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})
    for file, tolerance in ((path, TOLERANCE), (quantised, MODELS["minilm-int8"].tolerance)):
        model, wanted = plait.load(file, strict=True, cache=False), reference(file)
        for shape in ((1, 128), (3, 17)):
            inputs = MODELS["minilm"].inputs(shape)
            assert relative_error(model(inputs), wanted(inputs)) <= tolerance
    return {step.op_type for file in (path, quantised) for step in onnx.load(file).graph.node}


@pytest.mark.parametrize("level", [0, 1, 2, 99])
def test_minilm_agrees_after_the_optimiser_for_transformers(level, tmp_path):
    from onnxruntime.transformers.optimizer import optimize_model

    source, path = str(MODELS["minilm"].fetch()), tmp_path / "optimised.onnx"
    optimised = optimize_model(source, num_heads=12, hidden_size=384, opt_level=level)
    optimised.save_model_to_file(str(path))
    used = assert_agrees_as_it_is_and_quantised(path)
    assert used >= {"Attention", "EmbedLayerNormalization", "SkipLayerNormalization", "BiasGelu"}
    assert used >= {"QAttention", "QEmbedLayerNormalization"}


@pytest.mark.parametrize("level", ["BASIC", "EXTENDED", "ALL"])
def test_minilm_agrees_after_a_sessions_optimiser(level, tmp_path):
    options, path = onnxruntime.SessionOptions(), tmp_path / "optimised.onnx"
    levels = onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = getattr(levels, f"ORT_ENABLE_{level}")
    options.optimized_model_filepath, options.log_severity_level = str(path), 3
    onnxruntime.InferenceSession(MODELS["minilm"].fetch(), options)
    assert "MatMulInteger" in assert_agrees_as_it_is_and_quantised(path)


def test_minilm_agrees_with_weights_of_4_bits(tmp_path):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    path = tmp_path / "quantised.onnx"
    original = onnx.version_converter.convert_version(onnx.load(MODELS["minilm"].fetch()), 21)
    quantiser = MatMulNBitsQuantizer(
        original, block_size=32, op_types_to_quantize=("MatMul", "Gather")
    )
    quantiser.process()
    onnx.save(quantiser.model.model, path)
    used = {step.op_type for step in quantiser.model.model.graph.node}
    assert used >= {"MatMulNBits", "GatherBlockQuantized"}
    inputs = MODELS["minilm"].inputs((2, 17))
    got = plait.load(path, strict=True, cache=False)(inputs)
    assert relative_error(got, reference(path)(inputs)) <= TOLERANCE


def test_kokoro_agrees_wherever_onnx_runtime_agrees_with_itself():
    """The model takes the phase of a Fourier transform, also of bins that hold only rounding.

    So ONNX Runtime's waveforms with and without its optimiser differ by as much as their own size.
    The halves before and after that transform are stable, and are compared by themselves.
    """
    from huggingface_hub import hf_hub_download

    repository = "onnx-community/Kokoro-82M-v1.0-ONNX"
    proto = onnx.load(hf_hub_download(repository, "onnx/model.onnx", cache_dir=CACHE / "hub"))
    (transform,) = (step for step in proto.graph.node if step.op_type == "STFT")
    spectrum = onnx.helper.make_tensor_value_info(transform.output[0], onnx.TensorProto.FLOAT, None)
    proto.graph.output.append(spectrum)
    inputs = {
        "input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 4, 0]]),
        "style": np.random.default_rng(1).normal(0, 0.03, (1, 256)).astype(np.float32),
        "speed": np.ones(1, np.float32),
    }
    got = plait.load(proto, strict=True, cache=False)(inputs)

    optimised, plain = (run_at(level, proto, inputs) for level in ("ENABLE_ALL", "DISABLE_ALL"))
    assert got["waveform"].shape == optimised["waveform"].shape
    first, wanted, drifted = ({"": x[spectrum.name]} for x in (got, optimised, plain))
    assert relative_error(first, wanted) <= max(4 * relative_error(drifted, wanted), TOLERANCE)

    proto.graph.node.remove(transform)
    proto.graph.input.append(proto.graph.output.pop())
    inputs[spectrum.name] = got.pop(spectrum.name)
    assert relative_error(got, run_at("ENABLE_ALL", proto, inputs)) <= TOLERANCE


def run_at(level, proto, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_{level}")
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))
