"""Lists of run-time length and recursive calls hold copies, which no program can tell."""

import numpy as np
import pytest

import plait

X = np.arange(70) % 9 + 3


class Point:
    def __init__(self, v):
        self.v = v


def history_of_one_array(x):
    history, u = [], np.zeros(2)
    while u[0] < x[0]:
        history.append(u)
        u += 1
    return history


def one_object_many_times(x):
    point = Point(0)
    return [point for v in x if v > 4]


def also_by_name(x):
    points = [Point(v) for v in x if v > 4]
    return points, points[1]


def in_two_lists(x):
    points = [Point(v) for v in x if v > 4]
    return points, points.copy()


def changed_in_the_next_iteration(x):
    points, point = [Point(int(v)) for v in x if v > 4], Point(int(x[0]))
    for i in range(len(points)):
        point.v = int(x[i])
        points[i] = point
    return points[0].v


def keep(item, n, kept, make):
    if n > 0:
        keep(make(n), n - 1, kept, make)
    kept.append(item)


def kept_by_a_recursion(x):
    keep(point := Point(9), int(x[0]), kept := [], Point)
    point.v = 7
    return kept[-1].v


def hand_back(point, n):
    if n > 5:
        return hand_back(Point(n), n - 1)
    return point


def returned_by_a_recursion(x):
    point = Point(9)
    other = hand_back(point, int(x[0]))
    other.v = 1
    return point.v


def peek(point, other, n):
    if n > 5:
        return peek(Point(n), other, n - 1)
    other.v += 1
    return point.v


def changed_by_another_name(x):
    return peek(point := Point(9), point, int(x[0]))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (history_of_one_array, "holds it too"),
        (one_object_many_times, "copies of one object"),
        (also_by_name, "copies of one object"),
        (in_two_lists, "copies of one object"),
        (changed_in_the_next_iteration, "changes a Point"),
        (kept_by_a_recursion, "changes a Point"),
        (returned_by_a_recursion, "changes a Point"),
        (changed_by_another_name, "changes a Point"),
    ],
)
def test_what_could_tell_is_refused(function, words):
    with pytest.raises(plait.CompileError, match=words):
        plait.jit(function, strict=True)(X)


def test_the_items_of_an_argument_are_not_returned_as_copies():
    with pytest.raises(plait.CompileError, match="copies of one object"):
        plait.jit(lambda rows, k: [r for r in rows if r[0] > k], strict=True)([[1], [3]], X[0])


def test_lists_keep_their_identity_and_new_objects_compile():
    @plait.jit(strict=True)
    def build(x):
        keep(row := [9], int(x[0]), kept := [], lambda n: [n])
        row[0] = 7
        points = [Point(0)]
        for v in x:
            point = Point(int(v))
            if v > 4:
                points.append(point)
        return kept[-1][0], [[0, 0]] * x[0], points

    last, rows, points = build(X)
    assert (last, rows, rows[0] is rows[2]) == (7, [[0, 0]] * 3, True)
    assert [point.v for point in points] == [0, *X[X > 4]]
