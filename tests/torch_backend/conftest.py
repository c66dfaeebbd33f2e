"""These tests need PyTorch, which only the `models` extra installs."""

import logging
import re
import warnings
from importlib.util import find_spec

import pytest

from plait import FallbackWarning


def pytest_ignore_collect(config):
    """Only a run that asks for their marks reads them. `fuzz` also runs without the extra."""
    marks = re.findall(r"(?:not )?\w+", config.getoption("markexpr")) or ["models"]
    is_installed = all(map(find_spec, ("torch", "transformers", "expecttest")))
    return None if "models" in marks or ("fuzz" in marks and is_installed) else True


@pytest.fixture(autouse=True)
def _fresh_dynamo(monkeypatch):
    """A fallback fails a test that does not expect it."""
    import torch

    # With pytest's handlers on this log, PyTorch would write out every graph that it makes.
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "disabled", True)
    torch.compiler.reset()
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("error", FallbackWarning)
        yield
