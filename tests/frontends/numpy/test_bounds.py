"""A bad index raises at its place in the program, whatever becomes of its result."""

import numpy as np
import pytest

import plait
from plait.api.jit.tracing import trace
from plait.frontends.calls.history import History
from plait.ops.control import If
from support.jitting import assert_alike, check, check_outcome

TABLE = np.arange(4.0)
GOOD, BAD = np.array([3, -4]), np.array([1, -5])


def unused(table, ids):
    table[ids]
    return True


def unused_in_a_branch(table, ids):
    if table[1] > 0:
        table[ids]


def unused_element_in_a_branch(table, ids):
    if table[1] > 0:
        table[ids[1]]


def unused_element_in_a_loop(table, ids):
    for i in ids:
        table[i]


def unused_after_a_loop(table, ids):
    y = table[:2]
    for _ in range(int(table[3])):
        y = table[ids] + y


def used_on_another_path(table, ids):
    y = table[ids]
    return y.sum() if table[1] < 0 else 0.0


def written_to_an_unused_array(table, ids):
    table.copy()[ids] = 1


@pytest.mark.parametrize(
    "function",
    [
        unused,
        unused_in_a_branch,
        unused_element_in_a_branch,
        unused_element_in_a_loop,
        unused_after_a_loop,
        used_on_another_path,
        written_to_an_unused_array,
        lambda table, ids: len(table[ids]),
        lambda table, ids: table[ids][0],
        lambda table, ids: table[ids][:0],
        lambda table, ids: table[ids][np.array([0, 0])],
        lambda table, ids: np.concatenate([table, table[ids]])[:2],
        lambda table, ids: np.where(False, table[ids], 1.0),
        lambda table, ids: np.take(table, ids).shape,
        lambda table, ids: np.outer(table, table)[ids, ids[:1]].ndim,
        lambda table, ids: np.outer(table, table)[ids[1:], ids[:0]],
    ],
)
def test_a_bad_index_raises_though_its_result_is_not_needed(function):
    jitted = plait.jit(function)
    check(jitted, TABLE, GOOD)
    check_outcome(jitted, TABLE, BAD)


def element_between_writes(flags, table, ids):
    flags[:] = 1
    y = table[ids[1]]
    flags[0] = 2
    return y


def gather_between_writes(flags, table, ids):
    flags[:] = 1
    y = table[ids]
    flags[0] = 2
    return y


def gather_before_a_write(flags, table, ids):
    y = table[ids]
    flags[0] = 2
    return y


def scatter_between_writes(flags, table, ids):
    flags[:] = 1
    table[ids] = 7
    flags[0] = 2


def gathers_in_a_loop(flags, table, ids):
    total = 0.0
    for i in range(len(ids)):
        flags[i] = 1
        total += table[ids[: i + 1]].sum()
        flags[i] = 2
    return total


@pytest.mark.parametrize("control", ["actors", "native"])
@pytest.mark.parametrize(
    "function",
    [
        element_between_writes,
        gather_between_writes,
        gather_before_a_write,
        scatter_between_writes,
        gathers_in_a_loop,
    ],
)
def test_only_the_writes_before_a_bad_index_are_made(function, control):
    jitted = plait.jit(function, control=control)
    check(jitted, np.zeros(3), TABLE, GOOD)
    ours, theirs = ((np.zeros(3), TABLE.copy(), BAD) for _ in range(2))
    for callee, args in ((jitted, ours), (function, theirs)):
        with pytest.raises(IndexError, match="-5"):
            callee(*args)
    assert_alike(ours, theirs)


def test_a_bad_index_comes_before_a_later_raise():
    @plait.jit
    def validate(table, ids):
        y = table[ids]
        if table[1] > 0:
            raise KeyError("later")
        return y

    with pytest.raises(IndexError):
        validate(TABLE, BAD)
    with pytest.raises(KeyError):
        validate(TABLE, GOOD)


def stores(table, ids):
    table[:2] = table[ids] * 2


@pytest.mark.parametrize("function", [lambda table, ids: np.exp(table[ids]).sum(), stores])
def test_a_gather_that_is_needed_at_once_has_no_other_check(function):
    module = trace(function, (TABLE.copy(), GOOD), {}, History(), True).module
    assert not any(isinstance(node.op, If) for node in module.walk())
    check_outcome(plait.jit(function), TABLE, BAD)
