"""Windows at a run-time offset, as kernels and as part of a super-kernel."""

import numpy as np
import pytest

from plait.ir.compound import INTEGER, fresh_symbol
from plait.ir.sizes import of_atom, symbol
from plait.ir.types import DType, TensorType
from plait.ops.elementwise import ADD, Cast
from plait.ops.reductions import Reduce
from plait.ops.sizing import BindSize
from plait.ops.sources import Iota
from plait.ops.updates import DynamicSlice, DynamicUpdateSlice, TrueIndices
from plait.ops.views import Reshape
from support.scripts import build, program

LENGTH = 600
X = TensorType(DType.FLOAT32, (symbol("n"),))
WINDOWS = [((), ()), ((3,), (1,)), ((2, 3), (-20, 2)), ((67,), (-1,)), ((5, 19), (40, 1))]

pytestmark = pytest.mark.parametrize("control", ["actors", "native"])


def in_a_branch(body):
    """Only what steers becomes a super-kernel."""
    return lambda s, once, *xs: s.choose(once, *[lambda s: body(s, *xs)] * 2)


def compiled(control, body, *types):
    executable = build(program(in_a_branch(body), TensorType(DType.BOOL, ()), *types), control)
    return lambda *inputs: executable.run([np.array(True), *map(np.asarray, inputs)])


def positions(offset, shape, strides):
    return offset + sum(i * stride for i, stride in zip(np.indices(shape), strides, strict=True))


@pytest.mark.parametrize(("shape", "strides"), WINDOWS)
def test_a_window_is_read_and_written_wherever_it_fits(control, shape, strides):
    def body(s, x, offset):
        window = s.emit(DynamicSlice(shape, strides), x, offset)
        return [window, s.emit(DynamicUpdateSlice(strides), x, window * -2.0, offset)]

    run, x = compiled(control, body, X, INTEGER), np.arange(LENGTH, dtype=np.float32)
    reach = np.asarray(positions(0, shape, strides))
    first, last = -reach.min(), LENGTH - 1 - reach.max()
    for offset in (first, 200, last):
        expected = x.copy()
        expected[reach + offset] *= -2
        window, updated = run(x, offset)
        np.testing.assert_array_equal(window, x[reach + offset], strict=True)
        np.testing.assert_array_equal(updated, expected, strict=True)
    np.testing.assert_array_equal(x, np.arange(LENGTH))
    for offset, culprit in ((first - 1, -1), (last + 1, LENGTH), (2**63 - 1, ""), (-(2**63), "")):
        with pytest.raises(IndexError, match=f"{culprit} is outside an array of {LENGTH}"):
            run(x, offset)


def test_an_empty_window_fits_anywhere(control):
    def body(s, x, patch):
        return [
            s.emit(DynamicUpdateSlice((1,)), x, patch, 99),
            s.emit(DynamicSlice((patch.length,), (1,)), x, 99),
        ]

    run = compiled(control, body, X, X.with_shape((symbol("m"),)))
    updated, window = run(np.ones(4, np.float32), np.ones(0, np.float32))
    assert updated.tolist() == [1] * 4
    assert window.shape == (0,)
    with pytest.raises(IndexError):
        run(np.ones(0, np.float32), np.ones(1, np.float32))


@pytest.mark.parametrize("length", [5, 67])
def test_a_tensor_may_be_its_own_patch(control, length):
    def body(s, x):
        x = x + 1.0
        return [s.emit(DynamicUpdateSlice((-1,)), x, x, length - 1)]

    x = np.arange(length, dtype=np.float32)
    (reversed_,) = compiled(control, body, TensorType.of(x))(x)
    np.testing.assert_array_equal(reversed_, x[::-1] + 1)


def test_a_window_of_a_tensor_that_is_never_stored(control):
    run = compiled(
        control, lambda s, i: [s.emit(DynamicSlice((20,), (2,)), s.emit(Iota(90)), i)], INTEGER
    )
    assert run(7)[0].tolist() == list(range(7, 47, 2))


def test_true_indices_are_those_of_numpy(control):
    def body(s, mask):
        count = s.emit(Reduce(ADD, (0,)), s.emit(Cast(DType.INT64), mask))
        s.control(BindSize(size := fresh_symbol()), s.emit(Reshape(()), count))
        return [s.emit(TrueIndices(of_atom(size)), mask)]

    run = compiled(control, body, TensorType(DType.BOOL, (symbol("n"),)))
    rng = np.random.default_rng(0)
    for length, share in ((0, 1), (9, 0), (9, 1), (1000, 0.3)):
        mask = rng.random(length) < share
        np.testing.assert_array_equal(run(mask)[0], np.flatnonzero(mask), strict=True)
