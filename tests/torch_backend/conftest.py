"""These tests need PyTorch, which only the `models` extra installs."""

import logging
import warnings

import pytest

from plait import FallbackWarning


def pytest_ignore_collect(config):
    """Importing PyTorch takes seconds, so a run that leaves these out does not even read them."""
    return True if "not models" in config.getoption("markexpr") else None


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
