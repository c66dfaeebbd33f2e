"""ONNX's own node cases and models, at ONNX's own tolerances.

Every run takes the cases of a single node through the interpreter. `-m conformance` compiles all.
"""

import warnings
import zlib
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest

import plait
from support.onnx_cases import as_array, assert_conforms, data_of, node_cases
from support.onnx_models import run_interpreted

UNSEEDED = "it draws with no seed, and expects one particular draw"
CAUSES = {
    UNSEEDED: ["bernoulli", "bernoulli_expanded", "bernoulli_double", "bernoulli_double_expanded"],
    "it expects the numbers of NumPy's generator, which the specification does not name": [
        "bernoulli_seed",
        "bernoulli_seed_expanded",
        "training_dropout",
        "training_dropout_default",
        "training_dropout_default_mask",
        "training_dropout_mask",
    ],
    "it expects a rounding error of 1.9e-7 where the exact result is 0": [
        "dft_inverse",
        "dft_inverse_opset19",
    ],
    "it counts what a window reaches beyond the padding, unlike ONNX's other cases": [
        "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    ],
}
KNOWN_FAILURES = {name: cause for cause, names in CAUSES.items() for name in names}

SHAPING_INPUTS = {"OneHot": [1], "Resize": [1, 2], "Upsample": [1]}
"""The floats that decide the shape of a result. They are not data."""

SHARDS = range(8)
MODELS = Path(onnx.__file__).parent / "backend" / "test" / "data"


def shard_of(names, shard):
    return [name for name in names if zlib.crc32(name.encode()) % len(SHARDS) == shard]


def assert_just_known_ones_fail(errors):
    """`errors` has an exception or None for each name. An unseeded draw may pass by luck."""
    surprises = {
        name: "it passes now" if error is None else f"{type(error).__name__}: {error}"
        for name, error in errors.items()
        if (error is None) == (name in KNOWN_FAILURES) and KNOWN_FAILURES.get(name) != UNSEEDED
    }
    assert not surprises, "\n".join(f"{name}: {what}" for name, what in surprises.items())


def error_of(check, *arguments):
    try:
        check(*arguments)
    except Exception as error:
        return error.with_traceback(None)
    return None


def check_interpreted(case):
    for inputs, outputs in data_of(case):
        assert_conforms(run_interpreted(case.model, inputs), outputs, case.rtol, case.atol)


def has_dtype(case, dtype):
    infos = (*case.model.graph.input, *case.model.graph.output)
    return any(info.type.tensor_type.elem_type == dtype for info in infos)


@pytest.mark.parametrize("shard", SHARDS)
def test_the_cases_of_one_node_on_the_interpreter(shard):
    cases = node_cases()
    names = [
        n
        for n, case in cases.items()
        if "_expanded" not in n and not has_dtype(case, onnx.TensorProto.STRING)
    ]
    assert_just_known_ones_fail(
        {name: error_of(check_interpreted, cases[name]) for name in shard_of(names, shard)}
    )


def test_a_log_softmax_that_is_spelled_out_keeps_small_log_probabilities():
    cases = [case for name, case in node_cases().items() if "logsoftmax_small_log" in name]
    assert len(cases) > 12
    for case in cases:
        check_interpreted(case)


def check_compiled(case, strict, device):
    with warnings.catch_warnings():
        warnings.simplefilter("error" if strict else "ignore", plait.FallbackWarning)
        # Tensor cores round a product's operands to float16, for which ONNX allows nothing.
        exact = device != "cpu" and has_dtype(case, onnx.TensorProto.FLOAT16)
        model = plait.load(case.model, strict=strict, cache=False, device=device, exact=exact)
        for inputs, outputs in data_of(case):
            assert_conforms(list(model(inputs).values()), outputs, case.rtol, case.atol)
    if strict:
        before = plait.stats()
        with suppress(plait.RunError):  # as when the new data are indices
            model(with_new_data(case, inputs))
        after = plait.stats()
        assert after.graphs_compiled == before.graphs_compiled, "new data compiled a variant"
        assert after.host_calls == before.host_calls


def with_new_data(case, inputs):
    """Changes the first input, and every one that holds floats."""
    shaping = {
        node.input[n]
        for node in node_cases().get(case.name[5:].split("_expanded")[0], case).model.graph.node
        for n in SHAPING_INPUTS.get(node.op_type, ())
        if n < len(node.input)
    }
    new = dict(inputs)
    for position, (name, x) in enumerate(inputs.items()):
        if isinstance(x, np.ndarray) and name not in shaping:
            if x.dtype.kind == "f":
                new[name] = np.asarray(x.astype(np.float64) * 0.75 + 0.125).astype(x.dtype)
            elif position == 0:
                new[name] = np.roll(x, 1)
    return new


def outcome(name, device):
    """How the case is run, and what went wrong."""
    error = error_of(check_compiled, node_cases()[name], True, device)
    if isinstance(error, plait.CompileError) and "strict=False allows" in str(error):
        return "host", error_of(check_compiled, node_cases()[name], False, device)
    return "native", error


@pytest.fixture(
    params=[
        pytest.param("cpu", marks=pytest.mark.conformance),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ]
)
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("real_gpu")
    return request.param


@pytest.mark.parametrize("shard", SHARDS)
def test_every_case_compiled(shard, device, record_property):
    outcomes = {name: outcome(name, device) for name in shard_of(node_cases(), shard)}
    assert_just_known_ones_fail({name: error for name, (_, error) in outcomes.items()})
    passes = Counter(way for name, (way, _) in outcomes.items() if name not in KNOWN_FAILURES)
    record_property("node cases", len(outcomes))
    record_property("node cases that pass with strict=True", passes["native"])
    record_property("node cases that pass with host fallbacks", passes.total())
    assert passes["native"] >= 0.9 * len(outcomes)


def read_tensors(folder, pattern):
    return [as_array(onnx.load_tensor(path)) for path in sorted(folder.glob(pattern))]


def check_simple(folder):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", plait.FallbackWarning)
        model = plait.load(folder / "model.onnx", cache=False)
        for data in folder.glob("test_data_set_*"):
            arrays = zip(model.inputs, read_tensors(data, "input_*"), strict=True)
            results = model({spec.name: array for spec, array in arrays})
            assert_conforms(list(results.values()), read_tensors(data, "output_*"))


def test_the_simple_models():
    folders = sorted(MODELS.glob("simple/test_*"))
    assert folders
    assert_just_known_ones_fail({f.name[5:]: error_of(check_simple, f) for f in folders})


@pytest.mark.parametrize("path", sorted(MODELS.glob("light/*.onnx")), ids=lambda path: path.stem)
def test_a_light_model(path, device):
    model = plait.load(path, strict=True, cache=False, device=device)
    (spec,) = model.inputs
    count = np.prod(spec.shape)
    results = model({spec.name: (np.arange(count).reshape(spec.shape) / count).astype(spec.dtype)})
    assert_conforms(list(results.values()), read_tensors(path.parent, f"{path.stem}_output_*"))
