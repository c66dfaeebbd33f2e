"""The submodules of `onnxruntime`: Plait's own `capi`, and the real package's Python tools.

The tools, such as `quantization`, then make their sessions with Plait. A few call native helpers
that quantise weights, and only those load ONNX Runtime's library.
"""

import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

from plait.compat.onnxruntime import errors

NAME = "onnxruntime"
TOOLS = ("backend", "datasets", "quantization", "tools", "transformers")

_LIBRARY = "onnxruntime_pybind11_state"
_NATIVE_HELPERS = ("quantize_", "get_all_operator_schema", "get_shape_inference_function")

_libraries: list[ModuleType] = []  # the real one, which a process can load only once


def real_folders() -> list[str]:
    """Where ONNX Runtime is installed, if it is."""
    spec = PathFinder.find_spec(NAME)
    return list(spec.submodule_search_locations or ()) if spec else []


def make_capi(top: ModuleType) -> ModuleType:
    """Code that catches ONNX Runtime's errors, or names its classes in full, imports this."""

    def state_attribute(name: str) -> Any:
        if name.startswith(_NATIVE_HELPERS):
            return getattr(_library(), name)
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(top if name in top.__all__ else errors, name)

    capi, state = ModuleType(f"{NAME}.capi"), ModuleType(f"{NAME}.capi._pybind_state")
    capi.__spec__, capi.__path__ = ModuleSpec(capi.__name__, None, is_package=True), []
    vars(state).update(__getattr__=state_attribute)
    vars(capi).update({"_pybind_state": state, _LIBRARY: state})
    vars(capi).update(onnxruntime_inference_collection=top)
    return capi


def take_over(top: ModuleType) -> None:
    """Makes `top` the package `onnxruntime`, in place of all that has been imported of it."""
    if sys.modules.get(NAME) is not top:
        if library := sys.modules.get(f"{NAME}.capi.{_LIBRARY}"):
            _libraries.append(library)
        for name in [name for name in sys.modules if name.startswith(f"{NAME}.")]:
            del sys.modules[name]
    capi, folders = top.capi, real_folders()
    top.__path__ = list(dict.fromkeys([*top.__path__, *folders]))
    capi.__path__ = [f"{folder}/capi" for folder in folders]
    sys.modules[NAME], sys.modules[capi.__name__] = top, capi
    for name in ("_pybind_state", "onnxruntime_inference_collection", _LIBRARY):
        sys.modules[f"{capi.__name__}.{name}"] = getattr(capi, name)


def _library() -> ModuleType:
    if not _libraries:
        folders = [f"{folder}/capi" for folder in real_folders()]
        spec = PathFinder.find_spec(f"{__name__}.{_LIBRARY}", folders)
        if not (spec and spec.loader):
            raise AttributeError("this is a native helper of ONNX Runtime, which is not installed")
        library = module_from_spec(spec)
        spec.loader.exec_module(library)
        _libraries.append(library)
    return _libraries[0]
