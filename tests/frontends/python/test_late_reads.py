"""Output, strings and `reversed` see a container as it is at that moment."""

from collections import Counter, deque

import numpy as np
import pytest

import plait
from support.jitting import check


def show(items):
    print(items, f"<{items}>")


@pytest.mark.parametrize(
    "items", [[(n, n / 2) for n in range(40)], [np.float32(n) for n in range(40)]]
)
def test_a_list_is_printed_with_the_types_of_its_items(items, capsys):
    with pytest.warns(plait.FallbackWarning, match="makes calls that run in Python"):
        plait.jit(show)(items)
    assert capsys.readouterr().out == f"{items} <{items}>\n"


def texts(grid, x):
    grid[1][0] = 9
    made = f"{grid}", str(grid), "%s %s" % (grid, x), "{}".format([x])  # noqa: UP031, UP032
    grid[0][0] = x[0] = 7
    return made


def test_a_string_shows_its_values_as_they_were():
    check(texts, [[1, 2], [3, 4]], np.zeros(2))


class Tally:
    count = 0

    def __repr__(self):
        return f"Tally({self.count})"


def counted(tally):
    tally.count = 2
    return str(tally)


@pytest.mark.falls_back
def test_python_formats_an_object_that_changes():
    with pytest.warns(plait.FallbackWarning, match="formats an object"):
        assert plait.jit(counted)(Tally()) == "Tally(2)"


def backward(table):
    seen = []
    for _, value in reversed(table.items()):
        table[1] = value + 1
        seen.append(value)
    return seen


def emptied(table):
    for key in reversed(table):
        del table[key]


@pytest.mark.parametrize("length", [3, 40])
def test_reversed_sees_the_changes_of_a_dict(length):
    check(backward, {n: 2 * n for n in range(length)})


@pytest.mark.parametrize("length", [3, 40])
def test_reversed_notices_a_deleted_key(length):
    with pytest.raises(RuntimeError, match="changed size"):
        plait.jit(emptied)(dict.fromkeys(range(length), 0))


def halved(items):
    total = 0
    for item in reversed(items):
        total += item
        del items[len(items) // 2 :]
    return total


@pytest.mark.falls_back
def test_reversed_ends_where_its_list_has_shrunk():
    with pytest.warns(plait.FallbackWarning):
        assert plait.jit(halved)(list(range(40))) == 39


def longer(queue):
    copy = queue.copy()
    copy.append(4)
    return copy


def test_a_copy_of_the_callers_deque_can_grow():
    assert plait.jit(longer, strict=True)(deque([1, 2, 3], 3)) == deque([2, 3, 4])


def test_an_empty_counter_takes_counts_as_they_are():
    assert plait.jit(lambda x: Counter({3: x}), strict=True)(True)[3] is True


def save(path, rows):
    np.save(path, rows)


def test_a_list_is_saved_with_the_dtype_of_its_items(tmp_path):
    path = str(tmp_path / "rows.npy")
    with pytest.warns(plait.FallbackWarning, match="makes calls that run in Python"):
        plait.jit(save)(path, [(np.float32(n),) for n in range(40)])
    assert np.load(path).dtype == np.float32


@pytest.mark.parametrize("first", [{1: 1}, dict.fromkeys(range(40), 1)])
def test_a_generator_over_a_dict_notices_a_change_before_its_first_item(first):
    def late(d):
        keys = (key for key in d)
        d[77] = 1
        return list(keys)

    with pytest.raises(RuntimeError, match="changed size"):
        plait.jit(late, strict=True)(dict(first))


def test_a_library_gets_a_long_list_with_the_dtype_of_its_items():
    def matrix(n):
        return np.vander([np.float32(i) for i in range(n)], 2), np.i0([np.float32(1)] * n)

    with pytest.warns(plait.FallbackWarning):
        assert [x.dtype for x in plait.jit(matrix)(40)] == [x.dtype for x in matrix(40)]
