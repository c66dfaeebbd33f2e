"""Plait: a tensor compiler and actor runtime.

The names in `__all__` are public, and every other submodule is internal. Each name is imported when
it is first used, so that build workers and `plait --help` start without NumPy.
"""

import importlib
from typing import TYPE_CHECKING

from plait import forking as _forking  # noqa: F401 (it must watch the first lazy import)
from plait.errors import (
    CompileError,
    DeviceError,
    FallbackWarning,
    InputError,
    ModelError,
    PlaitError,
    RunError,
)

if TYPE_CHECKING:
    from plait import distributed
    from plait.api.eager.tensor import Tensor, tensor
    from plait.api.generating import generate
    from plait.api.jit.custom_rules import checkpoint, custom_jvp, custom_vjp
    from plait.api.jit.function import jit
    from plait.api.jit.gradients import (
        grad,
        hessian,
        jacfwd,
        jacobian,
        jacrev,
        jvp,
        value_and_grad,
        vjp,
        vmap,
    )
    from plait.api.model import Model, load
    from plait.api.stats import stats
    from plait.diagnostics.profile import profile
    from plait.diagnostics.report import explain
    from plait.frontends.python.parallel import prange
    from plait.frontends.spec import TensorSpec
    from plait.runtime import release_memory, set_threads

__version__ = "0.1.0"

__all__ = [
    "CompileError",
    "DeviceError",
    "FallbackWarning",
    "InputError",
    "Model",
    "ModelError",
    "PlaitError",
    "RunError",
    "Tensor",
    "TensorSpec",
    "checkpoint",
    "custom_jvp",
    "custom_vjp",
    "distributed",
    "explain",
    "generate",
    "grad",
    "hessian",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jit",
    "jvp",
    "load",
    "prange",
    "profile",
    "release_memory",
    "set_threads",
    "stats",
    "tensor",
    "value_and_grad",
    "vjp",
    "vmap",
]

_HOMES = {
    "Model": "plait.api.model",
    "Tensor": "plait.api.eager.tensor",
    "TensorSpec": "plait.frontends.spec",
    "checkpoint": "plait.api.jit.custom_rules",
    "custom_jvp": "plait.api.jit.custom_rules",
    "custom_vjp": "plait.api.jit.custom_rules",
    "explain": "plait.diagnostics.report",
    "generate": "plait.api.generating",
    "grad": "plait.api.jit.gradients",
    "hessian": "plait.api.jit.gradients",
    "jacfwd": "plait.api.jit.gradients",
    "jacobian": "plait.api.jit.gradients",
    "jacrev": "plait.api.jit.gradients",
    "jit": "plait.api.jit.function",
    "jvp": "plait.api.jit.gradients",
    "load": "plait.api.model",
    "prange": "plait.frontends.python.parallel",
    "profile": "plait.diagnostics.profile",
    "release_memory": "plait.runtime",
    "set_threads": "plait.runtime",
    "stats": "plait.api.stats",
    "tensor": "plait.api.eager.tensor",
    "value_and_grad": "plait.api.jit.gradients",
    "vjp": "plait.api.jit.gradients",
    "vmap": "plait.api.jit.gradients",
}

if not TYPE_CHECKING:  # a type checker would otherwise accept any misspelt name

    def __getattr__(name: str) -> object:
        if name == "distributed":
            return importlib.import_module("plait.distributed")
        if name not in _HOMES:
            raise AttributeError(f"module 'plait' has no attribute {name!r}")
        from plait.collector import fewer_collections

        with fewer_collections():
            value = globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
        return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
