"""What `grad` takes, gives and refuses."""

import dataclasses
import pickle
from typing import NamedTuple

import numpy as np
import pytest

import plait
from support.differences import assert_close, check_gradient, differences
from support.jitting import assert_alike
from support.onnx_models import make_model, node

X = np.array([1.0, 2.0, 3.0])


class Layer(NamedTuple):
    weight: np.ndarray
    bias: float


@dataclasses.dataclass
class Scale:
    by: np.float32
    unused: np.ndarray


def product(a, b, offset=0.0):
    return np.sum(a * b) + offset


def test_a_gradient_has_the_structure_of_its_argument():
    def loss(p):
        (layer,) = p["layers"]
        return layer.weight @ layer.weight * layer.bias * p["scale"].by

    def parameters(weight, bias, by, unused):
        return {"layers": [Layer(weight, bias)], "scale": Scale(np.float32(by), unused), "no": None}

    gradient = plait.grad(loss)(parameters(X, 0.5, 2, np.array(1.0)))
    assert_alike(gradient, parameters(2 * X, 28.0, 7, np.array(0.0)))


def test_argnums_picks_arguments_and_tells_equal_ones_apart():
    assert_alike(plait.grad(product, 1)(2 * X, X, offset=1.0), 2 * X)
    assert_alike(plait.grad(product, (-1, 0))(X, X), (X, X))
    assert_alike(plait.value_and_grad(product, [0])(2.0, X), (np.float64(12), (6.0,)))


def test_aux_is_returned_and_not_differentiated():
    def loss(x):
        return x @ x, {
            "sorted": np.sort(-x),
            "inverse": np.linalg.tensorinv(np.diag(x * 0 + 2), 1)[0, 0],
        }

    with pytest.warns(plait.FallbackWarning):
        gradient, aux = plait.grad(loss, has_aux=True)(X)
        both = plait.value_and_grad(loss, has_aux=True)(X)
    assert_alike((gradient, aux), (2 * X, loss(X)[1]))
    assert_alike(both, (loss(X), 2 * X))


def test_an_inner_gradient_does_not_confuse_its_argument_with_a_closures():
    def outer(x):
        return x * plait.grad(lambda y: x + y)(x)

    assert plait.grad(outer)(3.0) == 1


def test_the_argument_is_not_changed():
    def loss(x):
        x *= x
        return x.sum()

    x = X.copy()
    assert_alike((plait.grad(loss)(x), x), (2 * X, X))


def test_a_gradient_passes_through_the_callers_scratch_array():
    def loss(x, scratch):
        for i in range(1, len(x)):
            scratch[i] += np.sin(scratch[i - 1] * x[i])
        return scratch @ x

    check_gradient(loss, (X, X / 2))


def test_a_constant_argument_may_decide_a_branch():
    def loss(x, a):
        return a[int(x)] * x * x if x > 1 else x

    assert plait.jit(lambda a: plait.grad(loss)(2.5, a))(X) == 15


def test_training_repeats_in_flat_memory():
    slope = plait.grad(lambda w, x: np.sum((np.tanh(w * x) - 0.5) ** 2))

    @plait.jit
    def step(w, x=X):
        return w - 0.1 * slope(w, x)

    fitted = np.arctanh(0.5) / X
    assert_close(step.repeat(10_000, np.zeros(3)), fitted)
    step.repeat(2, np.zeros(3), feed=[(X,)] * 2)
    before = plait.stats().live_bytes
    assert_close(step.repeat(10_000, np.zeros(3), feed=[(X,)] * 10_000), fitted)
    assert plait.stats().live_bytes <= before


def test_a_loop_over_elements_saves_elements():
    def loss(x):
        a = x.copy()
        for i in range(1, len(a)):
            if x[i] > 0:
                a[i] = np.sin(a[i - 1]) * a[i]
        return a[-1]

    x = np.full(5_000, 2.0)  # a copy of `a` for each trip would take 200 MB
    before = plait.stats().peak_bytes
    assert plait.grad(loss)(x)[-1] > 0
    assert plait.stats().peak_bytes <= max(before, plait.stats().live_bytes + 100 * x.nbytes)


@pytest.mark.parametrize("length", [7, 9])
def test_a_gradient_passes_through_a_models_convolution_and_pooling(length):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(2, 4, length, 8)), rng.normal(size=(6, 2, 3, 2))
    nodes = [
        node("Conv", "x w", "c", group=2, strides=[2, 1], dilations=[1, 2], pads=[1, 0, 0, 2]),
        node("Sigmoid", "c", "s"),
        node("MaxPool", "s", "m", kernel_shape=[2, 3], strides=[1, 2], pads=[0, 1, 0, 1]),
        node("AveragePool", "m", "a", kernel_shape=[2, 2]),
        node("Softmax", "a", "y"),
    ]
    model = plait.load(make_model(nodes, {"x": x, "w": w}, ["y"]))

    def loss(x, w):
        return np.sum(np.sin(9 * model(x=x, w=w)["y"]))

    of_x, of_w = plait.grad(loss, (0, 1))(x, w)
    assert_close(of_x, differences(loss, x, w))
    assert_close(of_w, differences(lambda w: loss(x, w), w))


def test_a_function_that_may_run_off_its_end_raises_only_if_it_does():
    def first_above(x, limit):
        for value in x:
            if value > limit:
                return value * x.sum()
        return None

    def with_aux(x, limit):
        if x[0] > limit:
            return first_above(x, limit), x
        return None

    check_gradient(first_above, (X, 1.5), (X[:2], 0.0))
    assert_alike(plait.grad(with_aux, has_aux=True)(X, 0.0), (np.array([7.0, 1.0, 1.0]), X))
    with pytest.raises(TypeError, match="returned None"):
        plait.grad(first_above)(X, 9.0)


def test_the_scalar_may_be_a_number_on_one_path_and_an_array_on_another():
    def loss(x):
        return 0.0 if x[0] > 1 else np.where(x[1] > 0, x @ x, x[0])

    check_gradient(loss, (X / 2,), (X * 2,))


def test_a_gradient_function_is_made_once_and_can_be_pickled():
    assert plait.grad(product) is plait.grad(product)
    assert_alike(pickle.loads(pickle.dumps(plait.grad(product)))(X, 2 * X), 2 * X)


def test_it_is_compiled_even_where_jit_is_disabled(monkeypatch):
    monkeypatch.setenv("PLAIT_DISABLE_JIT", "1")
    assert plait.jit(lambda x: plait.grad(lambda y: y * y)(x))(3.0) == 6


def inverse(x):
    return np.linalg.tensorinv(np.diag(x), 1).sum()


def bits(x):
    return np.frexp(x)[0].sum()


def scaled_at(x):
    np.multiply.at(x, np.array([0, 0]), x[1:])
    return x.sum()


def swapped(x, count=3):
    u, v = x * 2, x * x
    for _ in range(count):
        u[0] *= v[1]
        u, v = v, u
    return u @ v


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (inverse, r"test_interface.py:\d+.*inv.*runs in Python"),
        (bits, r"test_interface.py:\d+.*bits of a float"),
        (scaled_at, r"test_interface.py:\d+.*scattering with multiply"),
        (lambda x: plait.grad(swapped)(x).sum(), r"test_interface.py:\d+.*second backward pass"),
        (lambda x: x * 2, r"real scalar.*float64\[3\]"),
        (lambda x: (x.sum(), x), "has_aux=True"),
        (lambda x: x.sum() * 1j, "complex"),
    ],
)
def test_what_has_no_gradient_is_refused(function, message):
    with pytest.raises(plait.CompileError, match=message):
        plait.grad(function)(X)


@pytest.mark.parametrize(
    ("argnums", "args", "message"),
    [
        (0, (3, X), "argument 0 is int64"),
        (1, (X, {"w": [X + 1j]}), r"argument 1\['w'\]\[0\] is complex128"),
        (0, ("text", X), "argument 0 is a str"),
        (2, (X, X), "has 2 positional"),
        ((0, -2), (X, X), "twice"),
    ],
)
def test_unfit_arguments_are_refused(argnums, args, message):
    with pytest.raises(plait.InputError, match=message):
        plait.grad(product, argnums)(*args)


def test_a_gradient_passes_through_a_models_loop():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5, 2, 3))
    weights = {"w": rng.normal(size=(2, 16, 3)), "r": rng.normal(size=(2, 16, 4))}
    nodes = [node("LSTM", "x w r", "y", hidden_size=4, direction="bidirectional")]
    model = plait.load(make_model(nodes, {"x": x}, ["y"], weights))
    check_gradient(lambda x: np.sum(np.sin(model(x=x)["y"])), (x,), (x,))
