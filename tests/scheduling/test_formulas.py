import random

import pytest

from plait.ir.sizes import LARGEST, evaluate, maximum, minimum, symbol
from plait.runtime.plan import SizeCode
from plait.scheduling.formulas import Formulas

a, b, c = map(symbol, "abc")
COMBINE = {
    SizeCode.ADD: lambda x, y: x + y,
    SizeCode.MULTIPLY: lambda x, y: x * y,
    SizeCode.FLOOR_DIVIDE: lambda x, y: x // y if y else 0,
    SizeCode.MODULO: lambda x, y: x % y if y else 0,
    SizeCode.MINIMUM: min,
    SizeCode.MAXIMUM: max,
}


def run_steps(formulas, *shapes):
    """The value of every step, in unbounded integers."""
    values = []
    for code, x, y in formulas.steps:
        if code is SizeCode.CONSTANT:
            assert -LARGEST - 1 <= x <= LARGEST
            values.append(x)
        elif code is SizeCode.INPUT:
            values.append(shapes[x][y])
        else:
            values.append(COMBINE[code](values[x], values[y]))
    return values


def random_size(rng, depth):
    if depth == 0:
        return rng.choice([a, b, c, rng.randint(-3, 9)])
    x, y = random_size(rng, depth - 1), random_size(rng, depth - 1)
    divisor = rng.choice([a + 1, 3, 16])
    return rng.choice(
        [x + y, x - y, x * y, x // divisor, x % divisor, minimum(x, y), maximum(x, y)]
    )


@pytest.mark.parametrize("seed", range(40))
def test_formulas_agree_with_the_size_algebra(seed):
    rng = random.Random(seed)
    size = random_size(rng, 3)
    formulas = Formulas([(a, 4), (b, c, a)])
    exact, estimate = formulas.exact(size), formulas.estimate(size)
    for _ in range(10):
        x, y, z = (rng.randint(0, 9) for _ in range(3))
        values = run_steps(formulas, (x, 4), (y, z, x))
        assert values[exact] == values[estimate] == evaluate(size, {"a": x, "b": y, "c": z})


@pytest.mark.parametrize("seed", range(40))
def test_no_step_of_an_estimate_overflows(seed):
    rng = random.Random(seed)
    formulas = Formulas([(a, b, c)])
    formulas.estimate(random_size(rng, 3) * rng.choice([1, 10**6, 10**30]))
    for _ in range(20):
        lengths = [rng.choice([0, 1, 2**31, 2**40, LARGEST]) for _ in range(3)]
        assert all(abs(value) <= LARGEST for value in run_steps(formulas, lengths))


def test_a_saturated_estimate_is_still_large():
    formulas = Formulas([(a, b)])
    cost = formulas.estimate(768 * a * b * b // 16)
    assert run_steps(formulas, (2**30, 2**30))[cost] > 2**40


def test_a_number_too_large_for_a_step_is_computed():
    formulas = Formulas([])
    formula = formulas.exact(-(10**30))
    assert run_steps(formulas)[formula] == -(10**30)


def test_multiples_of_a_product_share_it():
    formulas = Formulas([(a, b)])
    for size in (4 * a * b, 8 * a * b, 4 * a * b):
        formulas.exact(size)
    assert [step.code for step in formulas.steps].count(SizeCode.MULTIPLY) == 3


def test_the_largest_of_several_sizes():
    formulas = Formulas([(a, b)])
    largest = formulas.largest([a * b, 7, 2 * a, 30, 7])
    for x, y in [(0, 0), (20, 1), (6, 6)]:
        assert run_steps(formulas, (x, y))[largest] == max(x * y, 2 * x, 30)


def test_an_estimate_keeps_a_large_coefficient():
    formulas = Formulas([(a, b)])
    flops = formulas.estimate(3_456_000_000 * a + 10**10 * a * b)
    assert run_steps(formulas, (2, 3))[flops] == 66_912_000_000
