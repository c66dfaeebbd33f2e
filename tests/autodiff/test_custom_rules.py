"""`custom_jvp`, `custom_vjp` and `checkpoint`."""

import time
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from scipy import ndimage, optimize

import plait
from support.differences import assert_close, differences, interpreted

X = np.array([0.5, 2.0, 1000.0])


@plait.custom_jvp
def softplus(x, scale=1.0):
    return scale * np.log(1 + np.exp(np.minimum(x, 500))) + scale * np.maximum(x - 500, 0)


@softplus.defjvp
def softplus_jvp(primals, tangents):
    (x, scale), (dx, dscale) = primals, tangents
    return softplus(x, scale), 7 * scale * dx / (1 + np.exp(-x)) + dscale * softplus(x)


@partial(plait.custom_vjp, nondiff_argnums=(0,))
def clipped(limit, x):
    return x


clipped.defvjp(lambda limit, x: (x, None), lambda limit, _, g: (np.clip(g, -limit, limit),))


@plait.custom_vjp
def newton_root(a):
    x = a
    while np.abs(x * x - a).max() > 1e-12:
        x = np.round((x + a / x) / 2, 15)  # which has the derivative 0
    return x


newton_root.defvjp(lambda a: (newton_root(a),) * 2, lambda root, g: (g / (2 * root),))


def test_a_function_with_a_rule_is_plain_where_nothing_is_differentiated():
    assert_close(softplus(X, scale=2), 2 * np.logaddexp(0, X))
    assert_close(interpreted(lambda x: softplus(x, scale=2), X)[0], 2 * np.logaddexp(0, X))
    assert softplus.__name__ == "softplus"


def test_a_function_with_a_rule_may_not_write_to_its_argument():
    def double(x):
        x *= 2
        return x + 1

    forward, backward = plait.custom_jvp(double), plait.custom_vjp(double)
    forward.defjvps(lambda t, y, x: 2 * t)
    backward.defvjp(lambda x: (double(x), None), lambda _, g: (2 * g,))
    for f in (forward, backward):
        with pytest.raises(plait.CompileError, match="cannot write to its argument"):
            plait.grad(lambda x, f=f: f(x) @ x)(X)


def test_a_function_with_a_rule_may_change_a_container_that_is_no_argument():
    def loss(x, is_own):
        calls = [0]

        @plait.custom_vjp
        def double(state):
            (state if is_own else calls)[0] += 1
            return 2 * state[0]

        double.defvjp(lambda state: (double(state), None), lambda _, g: ([2 * g],))
        return double([x]) + calls[0]

    assert plait.value_and_grad(loss)(3.0, "") == (7, 2)
    with pytest.raises(plait.CompileError, match="cannot write to its argument"):
        plait.grad(loss)(3.0, "own")


def test_an_argument_that_a_rule_returns_is_not_taken_for_a_copy():
    def writes_result(x):
        clipped(9.0, x)[0] = 5
        return x @ x

    def writes_argument(x):
        y = clipped(9.0, x)
        x[0] = 5
        return y @ y

    def drops_argument(x):
        for _ in range(int(x[1])):
            x = clipped(9.0, x)
            x *= 2
        return x.sum()

    for loss in (writes_result, writes_argument):
        with pytest.raises(plait.CompileError, match="returns its argument"):
            plait.grad(loss)(X)
    assert_close(plait.grad(drops_argument)(X), [4, 4, 4])


def test_a_jvp_rule_serves_every_mode_and_order():
    def all_ways(x):
        slope = plait.grad(softplus)
        return (
            plait.jacfwd(softplus)(x).sum(0),
            plait.jacrev(softplus)(x).sum(0),
            plait.vmap(slope)(x),
            plait.grad(lambda x: plait.vmap(softplus)(x).sum())(x),
            plait.vmap(plait.hessian(softplus))(x),
            plait.grad(lambda s: softplus(x, scale=s).sum())(3.0),
        )

    *slopes, curvatures, by_scale = interpreted(all_ways, X)
    logistic = 1 / (1 + np.exp(-X))
    assert_close(slopes, [7 * logistic] * 4)
    assert_close(curvatures, 7 * logistic * (1 - logistic))
    assert_close(by_scale, softplus(X).sum())


def test_a_vjp_rule_serves_every_mode_and_order():
    def all_ways(a):
        return (
            plait.jacobian(newton_root)(a).sum(0),
            plait.jvp(newton_root, (a,), (np.ones(2),))[1],
            plait.hessian(lambda a: newton_root(a).sum())(a).sum(0),
        )

    a = np.array([2.0, 9.0])
    assert_close(interpreted(all_ways, a), [0.5 * a**-0.5, 0.5 * a**-0.5, -0.25 * a**-1.5])


@pytest.mark.parametrize("control", ["actors", "native"])
def test_a_rule_need_not_be_linear_and_may_stand_in_a_loop(control):
    def loss(x, count):
        for _ in range(count):
            x = 3 * clipped(5.0, x)
        return x @ np.array([0.1, 1, -1])

    assert_close(plait.jit(plait.grad(loss), control=control)(X, 3), [2.7, 5, -5])


def test_a_rule_serves_the_outer_derivative_if_the_inner_one_does_not_need_it():
    def slope(x):
        return plait.grad(lambda y: y * softplus(x).sum())(1.0)

    assert_close(interpreted(lambda x: plait.grad(slope)(x), X)[0], 7 / (1 + np.exp(-X)))


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_a_function_and_its_rules_may_run_in_python():
    blur = plait.custom_vjp(lambda y: ndimage.gaussian_filter(y**2, 1.0))
    blur.defvjp(lambda y: (blur(y), y), lambda y, g: (2 * y * ndimage.gaussian_filter(g, 1.0),))
    expected = differences(blur, x := X % 7).T
    assert_close(plait.jacobian(blur)(x), expected)

    blur = plait.custom_jvp(blur.fn)
    blur.defjvps(lambda dy, _, y: ndimage.gaussian_filter(2 * y * dy, 1.0))
    assert_close(plait.jacfwd(blur)(x), expected)
    with pytest.raises(plait.CompileError, match=r"test_custom_rules.py:\d+.*runs in Python"):
        plait.jacrev(blur)(x)


@pytest.mark.falls_back
@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_vjp_notices_what_only_a_call_in_python_can_see():
    hidden = {"gain": Fraction(2)}

    def forward(x):
        return x * float(hidden["gain"]), float(hidden["gain"])

    amplify = plait.custom_vjp(lambda x: forward(x)[0])
    amplify.defvjp(forward, lambda gain, g: (gain * g,))
    _, backward = plait.vjp(amplify, 0.0)
    assert backward(1.0) == (2.0,)
    hidden["gain"] += 1
    with pytest.raises(ValueError, match=r"`forward\(...\)` has changed since `vjp`"):
        backward(1.0)

    @plait.jit
    def twice(x):
        backward = plait.vjp(amplify, x)[1]
        return backward(1.0), backward(2.0)

    assert twice(0.0) == ((3.0,), (6.0,))
    with pytest.raises(plait.CompileError, match=r"calls `time\.time` in Python"):
        plait.vjp(lambda x: x * time.time(), 0.0)[1](1.0)


@plait.custom_vjp
def kepler(mean):
    return optimize.brentq(lambda angle: angle - 0.3 * np.sin(angle) - mean, -9, 9, xtol=1e-15)


def kepler_bwd(angle, g):
    return (float(Fraction(g) / Fraction(1 - 0.3 * np.cos(angle))),)


kepler.defvjp(lambda mean: (kepler(mean),) * 2, kepler_bwd)


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_a_function_with_a_rule_need_not_be_compilable():
    def height(mean):
        return np.sin(kepler(2 * mean)) * 3

    slopes = [differences(height, mean) for mean in X[:2]]
    assert_close([plait.grad(height)(mean) for mean in X[:2]], slopes)
    assert_close(plait.vmap(plait.grad(height))(X[:2]), slopes)


def contract(a, x):
    return np.cos(a * x[::-1]) / 2


def fixed_point(step, x):
    while np.abs((onward := step(x)) - x).max() > 1e-14:
        x = onward
    return onward


def equilibrium(a):
    return fixed_point(partial(contract, a), np.zeros(2))


by_vjp, by_solve, by_iteration = (
    plait.custom_vjp(equilibrium),
    *map(plait.custom_jvp, [equilibrium] * 2),
)


def adjoint(saved, g):
    _, backward = plait.vjp(contract, *saved)
    return backward(fixed_point(lambda u: g + backward(u)[1], g))[:1]


by_vjp.defvjp(lambda a: (x := by_vjp(a), (a, x)), adjoint)
by_solve.defjvps(
    lambda da, x, a: np.linalg.solve(
        np.eye(2) - plait.jacobian(contract, 1)(a, x), plait.jvp(contract, (a, x), (da, None))[1]
    )
)
by_iteration.defjvps(
    lambda da, x, a: fixed_point(lambda dx: plait.jvp(contract, (a, x), (da, dx))[1], da)
)


def test_a_rule_may_take_derivatives_and_solve():
    def all_ways(a):
        forward, reverse = plait.jacfwd, plait.jacrev
        pairs = (reverse, by_vjp), (forward, by_solve), (reverse, by_solve), (forward, by_iteration)
        return [mode(function)(a) for mode, function in pairs]

    assert_close(interpreted(all_ways, X[:2]), [differences(equilibrium, X[:2]).T] * 4)


def closing_over(x):
    scaled = plait.custom_jvp(lambda y: y * x)
    scaled.defjvps(lambda dy, _, y: dy * x)
    return scaled(x).sum()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (closing_over, r"test_custom_rules.py:\d+.*reads a value that the rule leaves out"),
        (lambda x: by_iteration(x[:2])[0], r"test_custom_rules.py:\d+.*not linear"),
        (lambda x: plait.jacfwd(partial(clipped, 1.0))(x)[0, 0], "not linear"),
        (plait.custom_vjp(np.sum), "no derivative rule yet"),
    ],
)
def test_what_a_rule_does_not_cover_is_refused(function, message):
    with pytest.raises(plait.CompileError, match=message):
        plait.grad(function)(X)


def advance(u, rate):
    return u + rate * np.sin(np.roll(u, 1) - u)


def simulate(u, rate, count, step=advance):
    for _ in range(count):
        u = step(u, rate)
    return u @ u


def four_steps(u, rate):
    for _ in range(int(u[0] < 9) + 3):
        u = advance(u, rate)
    return u


def until_level(u, rate, count):
    while u.std() > 1 / count:
        u = plait.checkpoint(advance)(u, rate)
    return u @ u


def each_step(u, rate, count):
    return simulate(u, rate, count, plait.checkpoint(advance))


def test_a_checkpoint_changes_no_derivative():
    def all_ways(u):
        layered = plait.checkpoint(
            lambda u, rate: advance(plait.checkpoint(advance)(u, rate), rate)
        )
        return (
            plait.grad(each_step)(u, 0.1, 40),
            plait.grad(plait.checkpoint(simulate))(u, 0.1, 40),
            plait.grad(simulate)(u, 0.1, 20, step=layered),
            plait.grad(simulate)(u, 0.1, 10, step=plait.checkpoint(four_steps)),
            plait.jacfwd(each_step)(u, 0.1, 40),
            plait.grad(until_level)(u, 0.1, 9000),
            plait.hessian(each_step)(u, 0.1, 40),
        )

    *slopes, level, hessian = interpreted(all_ways, u := X % 3)
    assert_close(slopes, [differences(simulate, u, 0.1, 40)] * 5)
    assert_close(level, differences(until_level, u, 0.1, 9000))
    assert_close(hessian, interpreted(lambda u: plait.hessian(simulate)(u, 0.1, 40), u)[0])


def advance_into(new, u, rate):
    new[1:] = u[1:] + rate * np.sin(u[:-1] - u[1:])


def swapping(u, rate, count, step=advance_into):
    u, v = u * 1, u * 2
    for _ in range(count):
        step(v, u, rate)
        u, v = v, u
    return u @ v


def each_swap(u, rate, count):
    return swapping(u, rate, count, plait.checkpoint(advance_into))


def rotating(u, rate, count, keeps_name=False):
    first = u * 1
    u, v, w = first, u * 2, u * 3
    for n in range(count):
        for _ in range(n % 3):
            plait.checkpoint(advance_into)(w, u + v / 9, rate)
            u, v, w = w, u, v
        if u[1] > 2.1:
            u, v = v, u
    return u @ w + (first @ v if keeps_name else 0)


def test_a_checkpoint_follows_swapped_buffers():
    def all_ways(u):
        losses = each_swap, plait.checkpoint(swapping), rotating
        return [plait.grad(loss)(u, 0.1, 21) for loss in losses]

    expected = [differences(loss, X % 3, 0.1, 21) for loss in (swapping, swapping, rotating)]
    assert_close(interpreted(all_ways, X % 3), expected)


def test_a_checkpoint_that_cannot_be_repeated_warns_once():
    def noisy(u):
        rng = np.random.default_rng(0)
        for _ in range(9):
            u = plait.checkpoint(advance)(u, 0.1) + rng.random()
        return u @ u

    def loss(u):
        return noisy(u) + rotating(u, 0.1, 21, keeps_name=True)

    with pytest.warns(plait.FallbackWarning, match=r"(?s)it draws.*several names") as caught:
        assert_close(plait.grad(loss)(X % 3), differences(loss, X % 3))
    assert len(caught) == 1


@pytest.mark.parametrize("loss", [each_step, plait.checkpoint(simulate), each_swap])
def test_a_checkpointed_loop_keeps_few_of_its_steps(loss):
    u = np.linspace(0, 1, 4096)  # all the steps would take 160 MB
    before = plait.stats().peak_bytes
    assert np.isfinite(plait.grad(loss, 1)(u, 0.1, 5000))
    assert plait.stats().peak_bytes <= max(before, plait.stats().live_bytes + 400 * u.nbytes)
