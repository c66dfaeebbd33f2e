"""The public names, signatures, options and flags are a promise. These tables only grow."""

import dataclasses
import importlib
import inspect
import operator
import re
from pathlib import Path

import numpy as np
import pytest
import typer

import plait
import plait.compat.onnx_backend
import plait.compat.onnxruntime
from plait.cli.main import app
from plait.options import Options

ROOT = Path(__file__).parents[2]

NAMES = {
    "plait": """
        CompileError DeviceError FallbackWarning InputError Model ModelError PlaitError RunError
        Tensor TensorSpec distributed explain generate grad jit load prange profile release_memory
        set_threads stats tensor value_and_grad
        checkpoint custom_jvp custom_vjp hessian jacfwd jacobian jacrev jvp vjp vmap""",
    "plait.distributed": "all_gather all_reduce broadcast rank size",
    "plait.compat.onnx_backend": """
        PlaitBackend PlaitRep is_compatible prepare run_model run_node supports_device""",
    "plait.compat.onnxruntime": """
        ExecutionMode ExecutionOrder GraphOptimizationLevel IOBinding InferenceSession ModelMetadata
        NodeArg OrtValue RunOptions SessionOptions capi disable_telemetry_events
        enable_telemetry_events get_all_providers get_available_providers get_build_info get_device
        get_version_string install preload_dlls set_default_logger_severity
        set_default_logger_verbosity set_seed""",
}

SIGNATURES = {
    "load": "(source, dims=None, outputs=None, *, trust=False, **options)",
    "Model.__call__": "(self, inputs=None, /, **named)",
    "Model.repeat": "(self, count, inputs=None, carry=None, feed=None, collect=None)",
    "Model.stateful": "(self, carry)",
    "Model.save": "(self, path)",
    "jit": "(function=Ellipsis, /, **options)",
    "generate": (
        "(model, tokens, max_new_tokens, temperature=0, top_k=None, top_p=None, seed=None, "
        "stop=None)"
    ),
    "grad": "(fn, argnums=0, has_aux=False)",
    "value_and_grad": "(fn, argnums=0, has_aux=False)",
    "jacobian": "(fn, argnums=0, has_aux=False)",
    "jacfwd": "(fn, argnums=0, has_aux=False)",
    "jacrev": "(fn, argnums=0, has_aux=False)",
    "hessian": "(fn, argnums=0, has_aux=False)",
    "jvp": "(fn, primals, tangents, has_aux=False)",
    "vjp": "(fn, *primals, has_aux=False)",
    "vmap": "(fn, in_axes=0, out_axes=0)",
    "checkpoint": "(fn)",
    "custom_jvp": "(fn, nondiff_argnums=())",
    "custom_vjp": "(fn, nondiff_argnums=())",
    "tensor": "(array, device='cpu')",
    "Tensor.numpy": "(self)",
    "Tensor.to": "(self, device)",
    "Tensor.wait": "(self)",
    "distributed.rank": "()",
    "distributed.size": "()",
    "distributed.all_reduce": "(x, op='sum')",
    "distributed.all_gather": "(x)",
    "distributed.broadcast": "(x, root=0)",
    "explain": "(program, /, *args, **kwargs)",
    "profile": "()",
    "stats": "()",
    "set_threads": "(n)",
    "release_memory": "()",
    "compat.onnxruntime.install": "()",
}

OPTIONS = {
    "device": "cpu",
    "strict": False,
    "threads": None,
    "fuse": True,
    "control": "auto",
    "tune": False,
    "exact": False,
    "tf32": False,
    "cache": True,
    "memory_limit": None,
    "timeout": None,
    "max_depth": 100_000,
    "weights": None,
    "precision": None,
}

STATS = """
    graphs_compiled kernels_built cache_hits kernel_launches actor_messages host_calls live_bytes
    peak_bytes"""

ON_A_MODEL = "-i --input --dim --device --trust --weights --precision --json"
FLAGS = {
    "": "--version",
    "demo": "--device --json",
    "run": f"{ON_A_MODEL} -o --output --threads",
    "bench": f"{ON_A_MODEL} --against --threads --seconds --profile --trace",
    "explain": f"{ON_A_MODEL} -o --output --threads",
    "check": ON_A_MODEL,
    "compile": f"{ON_A_MODEL} -o --output --tune --exact",
    "generate": """
        -n --max-new-tokens --temperature --top-k --top-p --seed --device --weights --precision
        --threads --json""",
    "cache": "",
    "cache info": "--json",
    "cache clear": "--json",
}

VARIABLES = """
    PLAIT_BUILD_WORKERS PLAIT_CACHE_DIR PLAIT_CACHE_LIMIT PLAIT_DEBUG_DIR PLAIT_DISABLE_JIT
    PLAIT_THREADS PLAIT_VERIFY"""


def signature(function):
    found = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in found.parameters.values()]
    return str(inspect.Signature(bare))


def undocumented(words, *pages):
    text = "".join((ROOT / "docs" / page).read_text("utf-8") for page in pages)
    return [word for word in words if not re.search(rf"(?<![\w-]){word}(?![\w-])", text)]


def flags_under(command, path=()):
    flags = {flag for each in command.params for flag in each.opts if flag.startswith("-")}
    yield " ".join(path), flags
    for name, inner in getattr(command, "commands", {}).items():
        yield from flags_under(inner, (*path, name))


@pytest.mark.parametrize("name", NAMES)
def test_a_module_offers_just_its_names(name):
    module = importlib.import_module(name)
    assert set(module.__all__) == set(NAMES[name].split())
    assert all(hasattr(module, each) for each in module.__all__)


def test_signatures_stay():
    assert {name: signature(operator.attrgetter(name)(plait)) for name in SIGNATURES} == SIGNATURES
    assert signature(plait.jit(signature).repeat) == "(count, state, feed=None, has_aux=False)"


def test_options_keep_their_names_and_defaults():
    assert dataclasses.asdict(Options()) == OPTIONS


def test_errors_keep_their_bases():
    for name in ("ModelError", "CompileError", "InputError", "DeviceError", "RunError"):
        assert getattr(plait, name).__bases__ == (plait.PlaitError,)
    assert issubclass(plait.FallbackWarning, UserWarning)


def test_results_keep_their_attributes():
    @plait.jit
    def halve(x):
        while x.sum() > 1:
            x = np.linalg.tensorinv(x, 1) / 2
        return x

    with pytest.warns(plait.FallbackWarning), plait.profile() as profile:
        halve(np.eye(2))
        report = plait.explain(halve, np.eye(2))
    site = "name pattern origins launches seconds flops bytes limit"
    for result, names in [
        (plait.stats(), STATS),
        (plait.TensorSpec("x", np.dtype("f4"), (1,)), "name dtype shape containers"),
        (plait.Model, "inputs outputs"),
        (plait.tensor([1]), "device"),
        (profile, "calls seconds kernels host_calls flow save"),
        (profile.kernels[0], site),
        (profile.host_calls[0], site),
        (profile.flow[0], "kind name origin count seconds"),
        (report, "kernels fallbacks loops peak_bytes save"),
        (report.kernels[0], site),
        (report.fallbacks[0], "op origin reason"),
    ]:
        assert set(names.split()) <= set(dir(result))


def test_commands_keep_their_flags():
    found = dict(flags_under(typer.main.get_command(app)))
    assert found == {command: set(flags.split()) for command, flags in FLAGS.items()}


def test_the_environment_is_read_only_under_known_names():
    sources = (path.read_text("utf-8") for path in (ROOT / "src").rglob("*.py"))
    found = {name for text in sources for name in re.findall(r'"(PLAIT_\w+)"', text)}
    assert found == set(VARIABLES.split())


def test_the_docs_name_the_whole_surface():
    assert not undocumented([*NAMES["plait"].split(), *STATS.split(), *OPTIONS], "api.md")
    assert not undocumented(NAMES["plait.distributed"].split(), "distributed.md")
    assert not undocumented(" ".join([*FLAGS, *FLAGS.values()]).split(), "cli.md")
    assert not undocumented(VARIABLES.split(), "api.md", "building.md")
