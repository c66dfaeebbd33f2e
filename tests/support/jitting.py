"""Compares a jitted function with the plain one."""

import copy
import dataclasses
from unittest import mock

import numpy as np
import pytest

import plait


def assert_alike(actual, expected, tolerance=0, where="the result"):
    """The same types, dtypes and shapes. `tolerance` is in epsilons of the largest magnitude."""
    assert type(actual) is type(expected), where
    if dataclasses.is_dataclass(expected):
        actual, expected = vars(actual), vars(expected)
    if isinstance(expected, dict):
        actual, expected = list(actual.items()), list(expected.items())
    if isinstance(expected, tuple | list):
        assert len(actual) == len(expected), where
        for n, pair in enumerate(zip(actual, expected, strict=True)):
            assert_alike(*pair, tolerance, f"{where}[{n}]")
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    if expected.dtype.kind in "fc" and tolerance:
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        margin = tolerance * np.finfo(expected.dtype).eps * largest
        np.testing.assert_allclose(actual, expected, 0, margin, err_msg=where, strict=True)
        return
    np.testing.assert_array_equal(actual, expected, where, strict=True)
    if expected.dtype.kind == "f":
        zeros = expected == 0
        np.testing.assert_array_equal(np.signbit(actual)[zeros], np.signbit(expected)[zeros], where)


def check(function, *args, tolerance=0, **options):
    """Compares the results, and what is left in the arguments. `function` may be jitted."""
    jitted = function if hasattr(function, "repeat") else plait.jit(function, **options)
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    with np.errstate(all="ignore"):
        expected = jitted.__wrapped__(*theirs)
    assert_alike(jitted(*ours), expected, tolerance)
    assert_alike(ours, theirs, tolerance, "the arguments")


def without_replay():
    """Within it, a call raises the error of its plan."""
    return mock.patch("plait.api.jit.dispatch.is_from_the_program", lambda error: False)


def check_outcome(jitted, *args, tolerance=0):
    """As `check`, but if the plain function raises, the jitted one must raise that too.

    Its plan must have failed with that type by itself, before any replay in Python.
    """
    try:
        with np.errstate(all="ignore"):
            jitted.__wrapped__(*copy.deepcopy(args))
    except Exception as error:
        with pytest.raises(type(error)) as caught, without_replay():
            jitted(*copy.deepcopy(args))
        assert isinstance(caught.value, plait.RunError)
    else:
        check(jitted, *args, tolerance=tolerance)
