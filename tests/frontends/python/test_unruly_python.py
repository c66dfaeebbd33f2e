import runpy
import warnings

import numpy as np
import pytest

import plait
from support.jitting import assert_alike
from support.unruly_python import observed, random_arguments, random_program

pytestmark = pytest.mark.falls_back


def check_program(seed, folder, calls=4):
    """Returns whether the program compiled whole for ordinary objects.

    Most calls compile another variant. The last may pass objects with hooks.
    """
    source = random_program(seed)
    (path := folder / f"program_{seed}.py").write_text(source)
    plain = runpy.run_path(str(path))["program"]
    jitted, compiles = plait.jit(plain, control="actors" if seed % 4 == 3 else "auto"), True
    for call in range(calls):
        is_unusual = call == calls - 1 and seed % 3 == 0
        ours, theirs = (random_arguments(4 * seed + call, is_unusual) for _ in range(2))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            error, seen = observed(jitted, ours)
        compiles &= is_unusual or not any("is not compiled" in str(x.message) for x in caught)
        expected_error, expected = observed(plain, theirs)
        where = f"call {call} of\n{source[source.index('def program') :]}"
        assert type(error) is type(expected_error), f"{error!r} in {where}"
        if error:
            parts = ([x.args, vars(x)] for x in (error, expected_error))
            assert_alike(*parts, where=f"{error!r}, not {expected_error!r}, in {where}")
        assert_alike(seen, expected, where=where)
    return compiles


@pytest.mark.parametrize("seed", range(6))
def test_programs_that_misbehave_agree_with_cpython(seed, tmp_path):
    check_program(seed, tmp_path)


@pytest.mark.fuzz
@pytest.mark.parametrize("first", range(100, 2100, 100))
def test_most_of_many_more_compile_whole(first, tmp_path, record_property):
    compiled = sum(check_program(seed, tmp_path, calls=2) for seed in range(first, first + 100))
    record_property("of the generated Python programs compiled whole", compiled)
    assert compiled >= 80


@pytest.mark.parametrize("seed", [411])
def test_an_item_is_not_read_ahead_of_its_check_on_the_actors(seed, tmp_path):
    check_program(seed, tmp_path)


def test_an_unused_bad_index_comes_before_a_later_raise():
    def overruns(v, n):
        v[[1, n]]
        raise ValueError(n)

    with pytest.raises(IndexError):
        plait.jit(overruns)(np.ones(2), 5)


def test_an_empty_mask_of_another_length_picks_nothing():
    def picked(v):
        return v[v[v > 5] > 0]

    assert plait.jit(picked)(np.ones(4)).shape == (0,)
