"""Python numbers beside tensors are rounded and promoted just as in eager mode."""

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

pytestmark = pytest.mark.models


def compiled(program):
    return torch.compile(program, backend="plait", fullgraph=True, options={"strict": True})


def with_a_number(x, s):
    return {
        "add": x + s,
        "subtract": x - s,
        "subtract from": s - x,
        "multiply": x * s,
        "multiply it": torch.mul(s, x),
        "divide": x / s,
        "divide it": torch.div(s, x),
        "floor": x // s,
        "truncate": torch.div(x, s, rounding_mode="trunc"),
        "modulo": x % s,
        "fmod": torch.fmod(x, s),
        "power": x.abs() ** s,
        "power of it": s**x,
        "compare": x > s,
    }


def test_half_precision_results_have_the_bits_of_eager_mode():
    def program(x, single):
        layers = F.leaky_relu(x, 0.1), F.elu(x, 0.1)
        return with_a_number(x, 0.1), with_a_number(x, single), layers, x**3, x**-2

    def both(x, single):
        return program(x.bfloat16(), single), program(x.half(), single)

    arguments = torch.linspace(-5, 5, 1024), torch.tensor(0.1)
    ours, theirs = (tree_leaves(f(*arguments)) for f in (compiled(both), both))
    assert_close(ours, theirs, equal_nan=True)
    # The last bit of a float32 power may decide how its half is rounded.
    assert max((a != b).sum() for a, b in zip(ours, theirs, strict=True)) <= 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_integers_meet_a_float_in_the_default_dtype(dtype):
    def program(x, s):
        return x > s, x == s, x >= s, x[2] != s, x + s, x * s, torch.searchsorted(x, 2**24 + 0.5)

    x, fast = torch.tensor([1, 2**24, 2**24 + 1, 2**24 + 2, 2**40 + 1]), compiled(program)
    torch.set_default_dtype(dtype)
    try:
        for s in (2**24 + 0.5, 2**24 + 1.0, 2**24 + 3.0, 2.0**24):  # from the second, it is passed
            assert_close(fast(x, s), program(x, s), rtol=0, atol=0)
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_float_that_changes_is_still_a_number():
    def program(x, s, t):
        half = x.bfloat16()
        plain = x[0] == s, x[0] > s, half - s, half * s, half <= s
        return plain, torch.add(x, t, alpha=2), torch.rsub(x, t, alpha=4), half[1] + t

    fast = compiled(program)
    for s in (0.2, 0.1, 0.3):
        x = torch.tensor([s, *torch.randn(63).tolist()])
        assert_close(fast(x, s, s + 1), program(x, s, s + 1), rtol=0, atol=0)


@pytest.mark.parametrize("large", [2**31 - 1, 2**63 - 1, 2**63 + 5])
def test_an_int_that_changes_may_become_huge(large):
    def program(x, n):
        return x + n * n * n % 1000, x[: min(n, 2**63 - 1)] * 2

    fast, x = torch.compile(program, backend="plait"), torch.ones(5)
    for n in (2, 3, large):
        assert_close(fast(x, n), program(x, n))


def test_a_scale_that_changes_no_length_is_rounded_as_in_eager_mode():
    def program(*images):
        modes, scales = ("nearest", "bilinear", "bicubic"), (1.1, 2.1, (1.125, 1.5))
        return [F.interpolate(x, None, s, mode) for x in images for mode in modes for s in scales]

    wide = torch.randn(1, 4, 8, 130)
    images = torch.randn(1, 2, 8, 7), wide, wide.to(memory_format=torch.channels_last)
    assert_close(compiled(program)(*images), program(*images), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("padding", [None, 2])
def test_indices_beyond_the_last_offset_go_where_eager_mode_puts_them(padding):
    def program(table, indices, offsets):
        settings = {"mode": "sum", "include_last_offset": True, "padding_idx": padding}
        return F.embedding_bag(indices, table, offsets, **settings)

    fast, given = compiled(program), (torch.ones(3, 1), torch.zeros(8, dtype=torch.long))
    for offsets in torch.tensor([[0, 2, 8], [0, 2, 5]]):
        assert_close(fast(*given, offsets), program(*given, offsets))
