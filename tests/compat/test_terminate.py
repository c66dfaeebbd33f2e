"""`RunOptions.terminate` stops a run that has begun."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from plait.compat import onnxruntime
from plait.compat.onnxruntime.errors import Fail

COSINES = """<ir_version: 8, opset_import: ["" : 17]>
g (int64 n, bool c, float x) => (float y) {
    y = Loop<body = b (int64 i, bool ci, float v) => (bool co, float vo) {
        co = Identity(ci)
        vo = Cos(v)
    }>(n, c, x)
}"""


def feed(trips):
    return {"n": np.array(trips), "c": np.array(True), "x": np.array(0, np.float32)}


def test_terminate_stops_every_run_that_has_those_options():
    session = onnxruntime.InferenceSession(onnx.parser.parse_model(COSINES).SerializeToString())
    options = onnxruntime.RunOptions()
    with ThreadPoolExecutor() as pool:
        other = pool.submit(session.run, None, feed(2**62), options)
        threading.Timer(0.1, setattr, (options, "terminate", True)).start()
        with pytest.raises(Fail, match="terminate"):
            session.run(None, feed(2**62), options)
        assert isinstance(other.exception(), Fail)
    options.terminate = False
    assert session.run(None, feed(1), options) == [1]
