"""Plait behind the Python interface of ONNX Runtime. docs/compat.md says how far that goes.

Like `plait.load`, a session for a cached model imports neither `onnx` nor the compiler.
"""

import sys
import warnings
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import plait
from plait.compat.onnxruntime import package
from plait.compat.onnxruntime.binding import IOBinding
from plait.compat.onnxruntime.description import ModelMetadata, NodeArg
from plait.compat.onnxruntime.providers import get_all_providers, get_available_providers
from plait.compat.onnxruntime.seeding import set_seed
from plait.compat.onnxruntime.session import InferenceSession
from plait.compat.onnxruntime.settings import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from plait.compat.onnxruntime.values import OrtValue

__version__ = "1.32.0"
"""The release of ONNX Runtime that this follows. Packages compare it with the one they need."""

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"Plait {plait.__version__}, standing in for ONNX Runtime {__version__}"


def _accept(*arguments: object, **keywords: object) -> None:
    """This has no meaning for Plait, which sends no telemetry and logs through `logging`."""


disable_telemetry_events = enable_telemetry_events = preload_dlls = _accept
set_default_logger_severity = set_default_logger_verbosity = _accept

capi = package.make_capi(sys.modules[__name__])


def __getattr__(name: str) -> ModuleType:
    """`from onnxruntime import quantization` would otherwise import it under Plait's name."""
    is_installed = sys.modules.get(package.NAME) is sys.modules[__name__]
    if is_installed and name in package.TOOLS and find_spec(f"{package.NAME}.{name}"):
        return import_module(f"{package.NAME}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def install() -> None:
    """Make `import onnxruntime` give this module, from now on and in this process."""
    this = sys.modules[__name__]
    if sys.modules.get(package.NAME) not in (None, this):
        warnings.warn(
            "ONNX Runtime has been imported already, and code that holds it goes on using it. "
            "Call install() before importing packages that use it.",
            RuntimeWarning,
            stacklevel=2,
        )
    package.take_over(this)
