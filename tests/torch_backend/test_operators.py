"""PyTorch's operator database, through the back end."""

import random
from contextlib import suppress

import pytest
import torch

from plait.frontends.torch.capture import name_of
from plait.frontends.torch.decompositions import decompositions
from plait.frontends.torch.operators import OPERATORS
from support.torch_ops import (
    DTYPES,
    assert_agrees,
    cases_of,
    gradients_together,
    operators,
    run_together,
)

PARTS = 12

UNTRACEABLE = """
__getitem__ allclose argwhere bincount combinations corrcoef cov equal item masked_select narrow
nn.functional.ctc_loss nn.functional.gaussian_nll_loss nn.functional.one_hot nonzero
repeat_interleave take tensor_split unique unique_consecutive linalg.lstsq
"""
"""Some of their samples need a value to be traced, so that Dynamo would break the graph."""


def traceable(dtype):
    return [op for op in operators(dtype) if op.name not in UNTRACEABLE.split()]


def check(cases):
    for case, result in zip(cases, run_together(cases)[0], strict=True):
        assert_agrees(case, result)


@pytest.mark.models
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_seeded_part_of_the_database_agrees(dtype):
    chosen = random.Random(0).sample(traceable(dtype), 50)
    check([case for op in chosen for case in cases_of(op, dtype, 2)])


@pytest.mark.fuzz
@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_sample_of_the_database_agrees(dtype, part):
    cases = [case for op in traceable(dtype)[part::PARTS] for case in cases_of(op, dtype, None, 2)]
    for first in range(0, len(cases), 100):
        check(cases[first : first + 100])


@pytest.mark.models
def test_gradients_of_windows_and_norms_agree():
    names = "conv2d conv_transpose1d max_pool2d avg_pool2d adaptive_avg_pool2d instance_norm"
    names = [f"nn.functional.{name}" for name in names.split()]
    chosen = [op for op in operators(torch.float32) if op.name in names]
    cases = [case for op in chosen for case in cases_of(op, torch.float32, 4, requires_grad=True)]
    torch.testing.assert_close(*gradients_together(cases), atol=2e-3, rtol=1e-3)


@pytest.mark.models
def test_nine_in_ten_core_operators_are_native():
    core = set()
    for name in torch._C._dispatch_get_all_op_names():
        namespace, _, full = name.partition("::")
        packet, _, overload = full.partition(".")
        with suppress(AttributeError):
            op = getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")
            core |= {op} if torch.Tag.core in op.tags else set()

    def is_native(op):
        return name_of(op) in OPERATORS or op in decompositions() or op._can_decompose()

    missing = sorted(name_of(op) for op in core if not is_native(op))
    assert len(core) > 150 and len(missing) <= len(core) / 10, missing
