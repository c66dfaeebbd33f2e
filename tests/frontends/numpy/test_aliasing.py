import numpy as np
import pytest

import plait
from plait.api.jit.tracing import trace
from plait.frontends.calls.history import History
from plait.ir.compound import RefType
from support.jitting import check, check_outcome

CONTROLS = ["native", "actors"]


def rebinding(x, n):
    for _ in range(n):
        x = x * 0.5 + 1
    return x


def filling_a_local_array(x, n):
    y = np.zeros(len(x))
    for i in range(1, n):
        if x[i] > 2:
            y[i] = y[i - 1] + x[i]
        y[1:-1] += 1
    return y


def a_new_array_on_each_pass(x, n):
    for _ in range(n):
        new = x.copy()
        new[1:-1] = x[2:] + x[:-2]
        x = new
    return x


def starting_from_a_view(x, n):
    y = x.reshape(4, -1).T[1]
    for _ in range(n):
        y = y + 1
    return y * 1


def squaring_complex_numbers(x, n):
    z = x * 0.1j
    for _ in range(n):
        z *= z
        z = z[1:] + 0.5
    return z * 1


def swapping(x, n):
    u, v = x, np.zeros_like(x)
    for _ in range(n):
        v[1:-1] = u[2:] - u[:-2]
        u, v = v, u
    return u.copy()


def writing_to_one_of_two(x, n):
    y = x * 2
    (x if n > 3 else y)[0] = -1
    return y


def writing_to_a_row_or_a_vector(x, n):
    grid = np.zeros((3, 4))
    target = grid[:, 1] if n > 3 else x[::-2]
    target[1:] = 7
    target += 1
    return grid


def seeing_a_later_write(x, n):
    y = x * 1
    z = y if n > 3 else x * 2
    y[0] = 100
    return z.sum()


def seeing_a_write_of_the_next_pass(x, n):
    y, previous, total = x * 1, x * 0, 0.0
    for _ in range(n):
        y += 1
        total += previous[0]
        previous = y
    return total


def writing_before_rebinding(x, n):
    for i in range(n):
        x[0] = i + 10
        x = x + 1
    return x * 1


def shrinking(x, n):
    while len(x) > n:
        x[0] = len(x)
        x = x[2:]
    return x.sum()


def keeping_the_old_values(x, n):
    old, half = x.copy(), x[1:] / 2
    x[:n] = 0
    x[1:] += x[:-1]
    return old + x, half


def quicksort(a):
    if len(a) > 1:
        p = 0
        for i in range(len(a) - 1):
            if a[i] > a[-1]:
                a[i], a[p] = a[p], a[i]
                p += 1
        a[p], a[-1] = a[-1], a[p]
        quicksort(a[:p])
        quicksort(a[p + 1 :])


def sorting_recursively(x, n):
    quicksort(x[n:])


def swapping_complex_arrays(x, n):
    u, v = x * 1j, np.zeros(len(x), complex)
    for _ in range(n):
        v[1:] = u[:-1] * u[1:] / 64
        v.real[0] = 1
        u, v = v, u
    return u


def from_a_function(x, n):
    return np.fromfunction(lambda i, j: i * n + j, (3, len(x))) + x


def iterating_by_index(x, n):
    grid, total = x.reshape(2, 2, -1), 0.0
    for i, j, k in np.ndindex(grid.shape):
        grid[i, j, k] += i * n - j * k
    for (_, j), value in np.ndenumerate(grid[1]):
        total += value * j
    return total, np.apply_along_axis(lambda row: row[:2] * row.sum(), -1, grid)


def masking_twice(x, n):
    x[x > n] = x[x > n] ** 2
    y = x * 1
    first = y[y > n]
    y[0] = 99
    return first, y[y > n], x[x > n + 1]


def writing_nothing(x, n):
    grid, first, second = x.reshape(4, -1), x.copy(), x.copy()
    for i in range(2 * n):
        x[len(x) + i :] = 1
        x[-99 : -99 - i : -1] += 1
        grid[i:, i:] -= 1
        grid.T[:i, 4:] = 0
    return first, second


PURE = [
    rebinding,
    filling_a_local_array,
    a_new_array_on_each_pass,
    starting_from_a_view,
    squaring_complex_numbers,
]
ALIASING = [
    swapping,
    writing_to_one_of_two,
    writing_to_a_row_or_a_vector,
    seeing_a_later_write,
    seeing_a_write_of_the_next_pass,
    writing_before_rebinding,
    shrinking,
    keeping_the_old_values,
    sorting_recursively,
    swapping_complex_arrays,
    from_a_function,
    writing_nothing,
    iterating_by_index,
    masking_twice,
]


@pytest.mark.parametrize("control", CONTROLS)
@pytest.mark.parametrize("function", PURE + ALIASING, ids=lambda function: function.__name__)
def test_aliases_see_writes_as_in_numpy(function, control):
    jitted = plait.jit(function, control=control)
    for length, n in ((20, 5), (20, 2), (24 if control == "native" else 20, 4)):
        check(jitted, np.arange(length) * 7.0 % 11, n, tolerance=64)


@pytest.mark.parametrize("function", PURE, ids=lambda function: function.__name__)
def test_no_ref_is_left_where_storage_is_known(function):
    module = trace(function, [np.ones(20), 5], {}, History(), False).module
    values = [*module.main.parameters, *(x for node in module.walk() for x in node.outputs)]
    assert not any(isinstance(value.any_type, RefType) for value in values)


@pytest.mark.parametrize("control", CONTROLS)
def test_writes_in_a_loop_copy_nothing(control):
    @plait.jit(control=control)
    def sweep(given, n):
        own = np.zeros(len(given))
        for i in range(1, n):
            own[i] = own[i - 1] + given[i]
            given[i - 1 : i + 1] = own[i]
        return own[n - 1]

    given = np.ones(1 << 22)
    plait.release_memory()
    before = plait.stats().peak_bytes
    assert sweep(given, 20_000) == 19_999
    assert plait.stats().peak_bytes <= max(before, 1.5 * given.nbytes)


def test_copies_share_no_memory():
    x = np.ones(4)
    first, second = plait.jit(lambda x: (x.copy(), np.array(x)))(x)
    first += 1
    second += 2
    assert (x[0], first[0], second[0]) == (1, 2, 3)


@pytest.mark.parametrize(
    "function",
    [lambda x: x.strides, lambda x: np.shares_memory(x, x[0])],
)
def test_what_depends_on_the_layout_is_refused(function):
    with pytest.raises(plait.CompileError, match="its own layouts"):
        plait.jit(function, strict=True)(np.ones((2, 3)))


def test_a_change_to_an_item_of_a_growing_list_is_refused():
    @plait.jit(strict=True)
    def record(x, n):
        history = []
        for _ in range(n):
            x += 1
            history.append(x)
        return np.array(history)

    with pytest.raises(plait.CompileError, match=r"test_aliasing.py:\d+.*\.copy\(\)"):
        record(np.ones(3), 40)


def test_a_change_that_another_dtype_would_hide_is_refused():
    @plait.jit(strict=True)
    def clear(x):
        x.view(np.int64)[0] = 0

    with pytest.raises(plait.CompileError, match=r"\.copy\(\)"):
        clear(np.ones(3))


def viewed_as_pairs(x):
    z = x.view(np.result_type(x, 1j))
    return z * 1j, (z * z).view(x.dtype), x.view(np.ndarray) + 1


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_pairs_of_floats_are_viewed_as_complex_numbers(dtype):
    jitted = plait.jit(viewed_as_pairs)
    for length in (4, 6, 5, 2, 0):
        check_outcome(jitted, np.arange(3 * length, dtype=dtype).reshape(3, length))


def test_reshape_finds_the_length_that_an_argument_leaves_open():
    def f(x, shape):
        view = x.reshape(shape)
        view[0] += 1
        return view.sum(axis=0), view.shape

    jitted = plait.jit(f)
    for shape in [(-1, 4), (2, -1), (-1, 3), (3, -2), (6, 2)]:
        actual, expected = np.arange(12.0), np.arange(12.0)
        np.testing.assert_equal(jitted(actual, shape), f(expected, shape))
        np.testing.assert_equal(actual, expected)
    for size, shape in [(12, (-1, 5)), (12, (-1, -1)), (0, (-1, 0))]:
        with pytest.raises(ValueError):
            jitted(np.zeros(size), shape)


def broadcast_until_a_loop_runs(x, n):
    y = np.broadcast_to(x, (2, 3))
    for _ in range(n):
        y = y + 1
        y[0] = 5
    return (y,)


def broadcast_in_a_loop(x, n):
    y = np.zeros((2, 3))
    for i in range(n):
        y = np.broadcast_to(x + i, (2, 3))
    return (y,)


def read_only_beside_its_base(x, n):
    y = x + n
    return y, np.broadcast_to(y, 3), np.broadcast_to(x, (2, 3))[1:], np.outer(x, y).diagonal()


@pytest.mark.parametrize(
    "function",
    [
        broadcast_until_a_loop_runs,
        broadcast_in_a_loop,
        read_only_beside_its_base,
        lambda x, n: np.broadcast_arrays(x, x + n),
    ],
)
def test_a_result_is_read_only_where_it_is_in_numpy(function):
    jitted = plait.jit(function)
    for n in (2, 0, 3):
        check(jitted, np.arange(3.0), n)
        ours, theirs = (f(np.arange(3.0), n) for f in (jitted, function))
        assert [y.flags.writeable for y in ours] == [y.flags.writeable for y in theirs]
