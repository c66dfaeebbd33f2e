"""What `jvp`, `vjp`, `jacobian`, `hessian` and `vmap` take, give and refuse."""

from types import SimpleNamespace

import numpy as np
import pytest

import plait
from support.differences import assert_close, differences, interpreted
from support.jitting import assert_alike
from support.onnx_models import make_model, node

X = np.array([1.0, 2.0, 3.0])
A = np.arange(6.0).reshape(2, 3) / 5


def pair(p, scale):
    return {"sines": np.sin(p["x"]) * scale, "count": len(p["x"])}, p["x"] @ p["x"]


def test_jvp_follows_the_structure_of_arguments_and_results():
    value, tangent = plait.jvp(pair, ({"x": X}, 2.0), ({"x": 2 * X}, 1.0))
    assert_alike(value, pair({"x": X}, 2.0))
    sines = 4 * X * np.cos(X) + np.sin(X)
    assert_alike(tangent, ({"sines": sines, "count": 0}, np.float64(56)))


def test_a_new_lambda_for_each_call_compiles_once():
    def slope(scale):
        return plait.jvp(lambda x: (x * scale, "aux"), [X], [X], has_aux=True)[1:]

    slope(X + 1)
    before = plait.stats().graphs_compiled
    assert_alike(slope(X + 2), (X * (X + 2), "aux"))
    assert plait.stats().graphs_compiled == before


def test_vjp_gives_a_function_for_any_number_of_cotangents():
    x = X.copy()
    value, backward = plait.vjp(lambda x, a: a @ np.sin(x), x, A)
    x[:] = 0
    assert_close(value, A @ np.sin(X))
    for row in np.eye(2):
        assert_alike(backward(row), (row @ A * np.cos(X), np.outer(row, np.sin(X))))
    assert_close(interpreted(plait.vmap(backward).__wrapped__, np.eye(2))[0], A * np.cos(X))


def test_vjp_notices_a_change_that_leaves_the_result_as_it_was():
    a, layer = A.copy(), SimpleNamespace(scales=[2.0], activation=np.sin)
    _, backward = plait.vjp(lambda x: a @ layer.activation(x) * layer.scales[0], 0 * X)

    def check(name):
        with pytest.raises(ValueError, match=rf"{name}.* has changed since `vjp`"):
            backward(np.ones(2))

    a += 1
    check("a")
    a, layer.scales[0] = A.copy(), 2.0 + 1e-12
    check("scales")
    layer.scales, layer.activation = [2.0], np.tanh
    check("activation")
    layer.activation = np.sin
    assert_close(backward(np.ones(2))[0], 2 * A.sum(0))

    def writing(g):
        while g.sum() < 100:
            g = g + backward(g)[0].sum()
            a[0] += 1
        return g

    with pytest.raises(plait.CompileError, match="an earlier `vjp` reads"):
        interpreted(writing, np.ones(2))


def test_vjp_in_compiled_code_is_not_misled_by_a_later_change():
    def rebinding(x, w):
        scales = [2.0]
        _, backward = plait.vjp(lambda x: w * x * scales[0], x)
        total = backward(w)[0]
        while total.sum() < 1e3:
            total = total + backward(np.ones(3))[0]
            w, scales[0] = w + 1, scales[0] + 1
        return total

    def writing(x, w):
        _, backward = plait.vjp(lambda x: w * x, x)
        total = x
        while total.sum() < 1e3:
            total = total + backward(np.ones(3))[0]
            w += 1
        return total

    assert_close(interpreted(rebinding, np.zeros(3), np.full(3, 2.0))[0], np.full(3, 336.0))
    with pytest.raises(ValueError, match="an array has changed since `vjp`"):
        interpreted(writing, np.zeros(3), np.ones(3))


def test_vjp_in_compiled_code_runs_its_function_once():
    def gauss_newton(x, a):
        calls = []

        def model(x):
            calls.append(None)
            return a @ x**2

        y, backward = plait.vjp(model, x)
        a = a * 0
        return backward(y)[0], np.array(len(calls))

    step, calls = interpreted(gauss_newton, X, A)
    assert_close(step, 2 * X * (A @ X**2 @ A))
    assert calls == 1


def test_vjp_in_compiled_code_may_be_used_in_a_loop():
    def powers(x, a):
        y, backward = plait.vjp(lambda x: a @ x**2, x)
        while y.sum() < 1e4:
            y = a @ backward(y)[0]
        return y

    y = A @ X**2
    while y.sum() < 1e4:
        y = A @ (2 * X * (y @ A))
    assert_close(interpreted(powers, X, A)[0], y)


@pytest.mark.parametrize("transform", [plait.jacobian, plait.jacfwd, plait.jacrev])
def test_a_jacobian_has_a_block_for_each_result_and_argument(transform):
    def model(x, s):
        return [np.outer(x[:2], x) * s, s * 1j], x.sum()

    (blocks, by_scalar), aux = transform(model, (0, 1), has_aux=True)(X, 2.0)
    assert_close(blocks[0], np.moveaxis(differences(lambda x: model(x, 2.0)[0][0], X), 0, -1))
    assert_close(blocks[1], np.outer(X[:2], X))
    assert (by_scalar[0].tolist(), by_scalar[1], aux) == ([0, 0, 0], 1j, 6)


def test_sizes_may_be_symbolic_or_depend_on_the_data():
    def tail(x, depth=2):
        return x if depth == 0 else tail(np.sin(x) * x[0], depth - 1)

    def model(x):
        return tail(x, int(x[0]))[x > 1.3]

    both = plait.jit(lambda x: (plait.jacfwd(model)(x), plait.jacrev(model)(x)), strict=True)
    for length in (3, 4, 5):
        x = np.linspace(2.2, 0.1, length)
        for matrix in both(x):
            assert_close(matrix, differences(model, x).T)


def test_a_hessian_has_a_block_for_each_pair_of_arguments():
    (xx, xs), (sx, ss) = plait.hessian(lambda x, s: np.sum(x**3) * s**2, (0, 1))(X, 2.0)
    assert_alike((xx, xs, sx, ss), (np.diag(24 * X), 12 * X**2, 12 * X**2, np.float64(72)))


def test_a_hessian_follows_swapped_buffers():
    def swapping(x):
        u, v = x * 2, x * x
        for _ in range(int(x[2])):
            u[:2] = np.sin(u[1:] * v[1])
            u, v = v, u
        return u @ v

    expected = differences(plait.grad(swapping), X + 0.1)
    assert_close(plait.hessian(swapping)(X + 0.1), expected, 1e-6)


def test_a_jvp_of_a_gradient_is_a_hessian_vector_product():
    assert_close(plait.jvp(plait.grad(lambda x: np.sum(x**3)), (X,), (X,)), [3 * X**2, 6 * X**2])


def test_inner_and_outer_tangents_are_not_confused():
    def outer(x):
        return x * plait.jvp(lambda y: x * y, (x,), (np.ones(3),))[1]

    assert_close(interpreted(lambda x: plait.jacfwd(outer)(x), X)[0], np.diag(2 * X))


def test_vmap_takes_and_gives_axes_anywhere():
    def model(p, x, *, shift):
        return {"y": p["w"] @ x + shift, "same": p["b"] * 2}, np.argmax(x)

    w, x = np.arange(24.0).reshape(2, 4, 3), np.arange(12.0).reshape(3, 4) % 5
    mapped = plait.vmap(model, ({"w": 1, "b": None}, -1), ({"y": 1, "same": None}, 0))
    y = np.einsum("ibk,kb->ib", w, x) + np.arange(4)
    assert_alike(
        mapped({"w": w, "b": X}, x, shift=np.arange(4)), ({"y": y, "same": 2 * X}, x.argmax(0))
    )


def diverging(x, label):
    steps = 0
    while x.sum() < 20:
        x, steps = x * 1.5 + 1, steps + 1
    return np.tanh(A @ x / 30)[label], steps


@pytest.mark.parametrize("control", ["actors", "native"])
def test_items_may_take_paths_of_their_own(control):
    mapped = plait.jit(plait.vmap(diverging), control=control)
    for count in (3, 5, 0):
        xs, labels = np.arange(count * 3.0).reshape(count, 3), np.arange(count) % 2
        expected = np.reshape(list(map(diverging, xs, labels)), (count, 2))
        assert_close(np.stack(mapped(xs, labels), 1), expected)
    with pytest.raises(IndexError):
        mapped(np.ones((4, 3)), np.arange(4))


def test_items_write_to_an_outer_array_in_turn():
    def running(xs):
        total = np.zeros(3)

        def add(x):
            total[:] = total * 0.5 + x
            return total.sum()

        return plait.vmap(add)(xs), total

    sums, total = interpreted(running, A)
    assert_close(total, A[0] / 2 + A[1])
    assert_close(sums, [A[0].sum(), total.sum()])


def test_vmap_takes_a_model():
    rng = np.random.default_rng(0)
    xs, w = rng.normal(size=(3, 1, 2, 5, 5)), rng.normal(size=(4, 2, 3, 3))
    nodes = [node("Conv", "x w", "c"), node("Softmax", "c", "y")]
    model = plait.load(make_model(nodes, {"x": xs[0]}, ["y"], {"w": w}))
    assert_close(plait.vmap(model)({"x": xs})["y"], [model(x=x)["y"] for x in xs])


def test_they_run_on_a_gpu(simulated_gpu):
    def rows(xs):
        return plait.vmap(plait.jacobian(lambda x: diverging(x, 1)[0] * x))(xs)

    assert_close(plait.jit(rows, device="cuda")(A), interpreted(rows, A)[0])


def guarded(x):
    try:
        return float(np.linalg.cholesky(np.diag(x)).sum()) / float(x[0] - 1)
    except np.linalg.LinAlgError:
        return x @ x
    except ZeroDivisionError:
        return x.sum()


def test_an_error_that_is_caught_inside_is_one_more_branch():
    def both(xs):
        return plait.vmap(plait.grad(guarded))(xs), plait.vmap(plait.jacfwd(guarded))(xs)

    expected = [differences(guarded, X + 1), -2 * X, np.ones(3)]
    assert_close(interpreted(both, np.stack([X + 1, -X, X])), [expected] * 2)


@pytest.mark.falls_back
@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_an_error_may_be_caught_outside():
    @plait.jit
    def slope(x):
        try:
            return plait.grad(lambda x: 1 / float(x[0]))(x)
        except ZeroDivisionError:
            return x

    assert_close([slope(X + 1), slope(X - 1)], [[-0.25, 0, 0], X - 1])


def collecting(xs):
    kept = []
    return plait.vmap(lambda x: kept.append(x) or x)(xs)


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: plait.jvp(np.sin, (X,), (A,)), plait.InputError, r"shape \[2, 3\]"),
        (lambda: plait.jvp(np.sin, X, X), plait.InputError, "tuples or lists"),
        (lambda: plait.jvp(np.sin, (X,), (X, X)), plait.InputError, "structure"),
        (lambda: plait.jacfwd(lambda x: np.i0(x))(X), plait.CompileError, r"py:\d+.*differentiate"),
        (lambda: plait.jacfwd(lambda x: np.frexp(x)[0])(X), plait.CompileError, "bits of a float"),
        (lambda: plait.vmap(np.add)(X, A), plait.InputError, "3 items and .* has 2"),
        (lambda: plait.vmap(np.add, (0,))(X, X), plait.InputError, "structure of the positional"),
        (lambda: plait.vmap(np.sin, 1)(X), plait.InputError, "has 1 for argument"),
        (lambda: plait.vmap(np.sin, None)(X), plait.InputError, "at least one array"),
        (lambda: plait.vmap(np.sin, 0, None)(X), plait.CompileError, "give it an axis"),
        (lambda: plait.jit(collecting, strict=True)(X), plait.CompileError, "cannot change"),
        (lambda: plait.vmap(lambda x: x[x > 0.3])(A), ValueError, None),
    ],
)
def test_what_cannot_be_done_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()
