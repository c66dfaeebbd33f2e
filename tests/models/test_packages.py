"""Packages that import onnxruntime give the same answers after `install()`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.models

ROOT = Path(__file__).parents[2]
CLIENTS = ROOT / ".venv-clients/bin/python"  # which `make test-models` sets up
INTERPRETERS = {
    **dict.fromkeys(["magika", "rapidocr", "silero_vad"], sys.executable),
    **dict.fromkeys(["optimum_encoder", "optimum_whisper", "sentence_transformers"], CLIENTS),
}


def use(package, system):
    script = Path(__file__).with_name("use_package.py")
    command = [INTERPRETERS[package], "-P", script, package, system]
    settings = os.environ | {"PYTHONPATH": str(ROOT)}
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=settings))


@pytest.mark.parametrize("package", INTERPRETERS)
def test_a_package_runs_unchanged(package):
    wanted, wanted_scores, none = use(package, "onnxruntime")
    answers, scores, launches = use(package, "plait")
    assert none == 0 < launches
    assert len(wanted) > 3 and answers == wanted
    np.testing.assert_allclose(scores, wanted_scores, atol=1e-4)
