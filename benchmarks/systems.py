"""How each system opens an ONNX file, at its best float32 settings.

Measured processes import this module, so it imports no system until `System.module` is called.
"""

import importlib
import os
import sys
from collections.abc import Callable
from enum import Enum
from types import ModuleType
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]
Run = Callable[[Arrays], Arrays]


class System(Enum):
    """The value is the name of the module, and of its distribution."""

    PLAIT = "plait"
    ONNX_RUNTIME = "onnxruntime"
    OPENVINO = "openvino"

    def __str__(self) -> str:
        return _TITLES[self]

    def module(self) -> ModuleType:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        # Without this package OpenVINO reports nothing, and no consent file need be written.
        sys.modules["openvino_telemetry"] = None
        return importlib.import_module(self.value)

    def open(self, path: os.PathLike[str], threads: int, **options: Any) -> Run:
        return _OPENERS[self](self.module(), os.fspath(path), threads, **options)


def _open_plait(plait: ModuleType, path: str, threads: int, **options: Any) -> Run:
    plait.set_threads(threads)
    return plait.load(path, **options)


def _open_onnxruntime(ort: ModuleType, path: str, threads: int, branches: bool = False) -> Run:
    """With `branches`, the threads run independent nodes rather than parts of one node."""
    settings = ort.SessionOptions()
    settings.intra_op_num_threads = 1 if branches else threads
    if branches and threads > 1:
        settings.execution_mode = ort.ExecutionMode.ORT_PARALLEL
        settings.inter_op_num_threads = threads
    session = ort.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def _open_openvino(openvino: ModuleType, path: str, threads: int, may_round: bool = False) -> Run:
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        **({} if may_round else {"INFERENCE_PRECISION_HINT": "f32"}),
        "PERFORMANCE_HINT": "LATENCY",
    }
    model = openvino.Core().compile_model(path, "CPU", settings)
    request = model.create_infer_request()
    # An output also takes the names of the values that were folded into it.
    names = [output.node.friendly_name.partition("/sink_port")[0] for output in model.outputs]

    def run(inputs: Arrays) -> Arrays:
        results = request.infer(inputs, share_inputs=True, share_outputs=True)
        return dict(zip(names, results.to_tuple(), strict=True))

    return run


_TITLES = {System.PLAIT: "Plait", System.ONNX_RUNTIME: "ONNX Runtime", System.OPENVINO: "OpenVINO"}
_OPENERS: dict[System, Callable[..., Run]] = {
    System.PLAIT: _open_plait,
    System.ONNX_RUNTIME: _open_onnxruntime,
    System.OPENVINO: _open_openvino,
}
PEERS = (System.ONNX_RUNTIME, System.OPENVINO)
