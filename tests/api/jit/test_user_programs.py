"""Idioms of real code, each called again after something has changed."""

import numpy as np
import pytest

import plait
from support.jitting import check


class Layer:
    def activation(self, x):
        return x * 2


def activated(layer, x):
    return layer.activation(x)


def with_a_new_activation(layer, x):
    before = layer.activation(x)
    layer.activation = np.negative
    return before, layer.activation(x)


def test_an_instance_may_hide_a_method_of_its_class():
    jitted, layer, x = plait.jit(activated), Layer(), np.arange(3.0)
    np.testing.assert_array_equal(jitted(layer, x), x * 2)
    layer.activation = np.square
    np.testing.assert_array_equal(jitted(layer, x), x * x)
    del layer.activation
    np.testing.assert_array_equal(jitted(layer, x), x * 2)


def test_the_program_may_hide_a_method():
    x = np.arange(1.0, 4)
    np.testing.assert_array_equal(plait.jit(with_a_new_activation)(Layer(), x), [x * 2, -x])


def writing_through_einsum(matrix, cube):
    np.einsum("ii->i", matrix)[:] += 7
    np.einsum("ji", matrix)[0] = -1
    np.einsum("iji->ji", cube)[1] *= 2
    return np.einsum("iii->i", cube) + 0, np.einsum("...jj->j...", cube) + 0


def test_einsum_gives_a_view_where_it_sums_nothing():
    jitted = plait.jit(writing_through_einsum)
    for n in (3, 4):
        check(jitted, np.arange(n**2).reshape(n, n), np.arange(n**3).reshape(n, n, n))


def factorised(a):
    q, r = np.linalg.qr(a)
    u, s, vt = np.linalg.svd(a, full_matrices=False)
    return q @ r, u * s @ vt


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_factorisations_serve_wide_and_tall_matrices():
    jitted, generator = plait.jit(factorised), np.random.default_rng(0)
    for shape in [(3, 4), (7, 2), (4, 6)]:
        check(jitted, generator.random(shape), tolerance=32)


def changed_in_python(x, y):
    np.round(x, 1, x)
    np.outer(y[:2], y[2:], y.reshape(2, 2))
    np.putmask(x, np.broadcast_to(y[0] > 0, x.shape), x[::-1].copy())


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_a_host_call_may_change_an_array_that_it_also_reads():
    check(changed_in_python, np.linspace(0, 1, 7), np.arange(1.0, 5))


def wrapped(n):
    return n % 2**64


def congruential(n):
    state, out = 12345, np.empty(n)
    for i in range(n):
        state = (state * 6364136223846793005 + 1442695040888963407) % 2**64
        out[i] = state / 2**64
    return out


@pytest.mark.falls_back
def test_a_huge_modulus_is_compiled_until_an_int_overflows():
    check(wrapped, 2**62, strict=True)
    with pytest.warns(plait.FallbackWarning, match="wrap around"):
        check(congruential, 3000)


def huge_on_one_path(x):
    factor = 1
    if x[0] > 0:
        x[0] = 1 / int(x[1])
        factor = 2**70
    return x * factor


@pytest.mark.falls_back
def test_a_huge_int_where_paths_meet_is_an_overflow():
    with pytest.warns(plait.FallbackWarning, match="64 bits"):
        check(huge_on_one_path, np.ones(2))
