"""Forward mode, reverse mode and finite differences agree, at first and second order."""

import runpy

import numpy as np
import pytest

import plait
from autodiff.test_primitives import FAMILIES, X
from support.differences import assert_close, differences, interpreted
from support.random_losses import random_source

WEIGHTS = np.array([1.0, -2.0])


def first_order(loss):
    def all_ways(x, batch):
        return (
            plait.jacfwd(loss)(x),
            plait.jacrev(lambda x: loss(x) * np.array([1.0, -2.0]))(x),
            plait.vmap(plait.value_and_grad(loss))(batch),
            plait.grad(lambda batch: plait.vmap(loss)(batch).sum())(batch),
        )

    return all_ways


def second_order(loss):
    def all_ways(x):
        forward, reverse = plait.jacfwd, plait.jacrev
        return plait.hessian(loss)(x), reverse(forward(loss))(x), forward(forward(loss))(x)

    return all_ways


def check_first_order(loss, x, run=interpreted):
    batch = np.stack([x, 0.9 * x[::-1]])
    forward, reverse, values, each, summed = run(first_order(loss), x, batch)
    expected = [differences(loss, item) for item in batch]
    assert_close(forward, expected[0])
    assert_close(reverse, np.multiply.outer(WEIGHTS, forward), 1e-12)
    assert_close(values, [loss(item.copy()) for item in batch], 1e-12)
    assert_close(each, expected)
    assert_close(summed, each, 1e-12)


def check_second_order(loss, x, run=interpreted):
    hessian, *others = run(second_order(loss), x)
    for other in others:
        assert_close(other, hessian, 1e-10)
    u, v = np.random.default_rng(0).normal(size=(2, *x.shape)) * 2e-5
    corners = [a * b * loss(x + a * u + b * v) for a in (1, -1) for b in (1, -1)]
    curvature = u.ravel() @ hessian.reshape(x.size, -1) @ v.ravel()
    assert_close(curvature / 4e-10, sum(corners) / 16e-10, 1e-3)


def generated(seed, folder, aliases):
    (path := folder / f"loss_{seed}.py").write_text(random_source(seed, aliases))
    loss, count = runpy.run_path(str(path))["loss"], np.array(seed % 4)
    return (lambda x: loss(x, int(count))), np.random.default_rng(seed).normal(size=6)


def compiled(control):
    def run(function, *args):
        results = plait.jit(function, strict=True, control=control)(*args)
        return [x for result in results for x in (result if type(result) is tuple else [result])]

    return run


def seeds(quick, count):
    slow = [pytest.param(seed, marks=pytest.mark.fuzz) for seed in range(quick, count)]
    return [*range(quick), *slow]


@pytest.mark.conformance
@pytest.mark.parametrize("loss", FAMILIES)
def test_each_primitive_agrees_in_every_mode(loss):
    check_first_order(loss, X)


@pytest.mark.conformance
@pytest.mark.parametrize("loss", FAMILIES)
def test_each_primitive_agrees_at_second_order(loss):
    check_second_order(loss, X)


@pytest.mark.parametrize("seed", seeds(1, 100))
def test_generated_programs_agree_in_every_mode(seed, tmp_path):
    check_first_order(*generated(seed, tmp_path, aliases=True))


@pytest.mark.parametrize("seed", seeds(1, 50))
def test_generated_programs_agree_at_second_order(seed, tmp_path):
    check_second_order(*generated(seed, tmp_path, aliases=False))


@pytest.mark.fuzz
@pytest.mark.parametrize("seed", range(50))
def test_hessians_agree_where_arrays_have_several_names(seed, tmp_path):
    loss, x = generated(seed, tmp_path, aliases=True)

    def both(x):
        return plait.hessian(loss)(x), plait.jacfwd(plait.jacfwd(loss))(x)

    try:
        assert_close(*interpreted(both, x), 1e-10)
    except plait.CompileError as error:
        assert "repeats recursive calls" in str(error)


@pytest.mark.conformance
@pytest.mark.parametrize(("seed", "control"), [(3, "actors"), (4, "native")])
def test_generated_programs_agree_when_compiled(seed, control, tmp_path):
    check_first_order(*generated(seed, tmp_path, aliases=True), compiled(control))
