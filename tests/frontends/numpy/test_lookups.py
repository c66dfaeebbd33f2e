"""Searches for many values, in tables that are and are not fit for the short cuts."""

import numpy as np
import pytest

import plait
from support.jitting import check

EVEN = np.linspace(-1, 2, 31)


def test_any_table_is_searched_as_numpy_searches_it():
    @plait.jit(strict=True)
    def search(knots, x):
        return np.searchsorted(knots, x), knots.searchsorted(x, "right")

    ends = [np.nan, np.inf, -np.inf, 1e308, -1e308]
    near = [*EVEN, *np.nextafter(EVEN, 9), *np.nextafter(EVEN, -9), *(EVEN + 0.05)]
    x = np.r_[ends, near, np.random.default_rng(0).normal(size=5000)]
    tables = (EVEN, EVEN + 0.02 * np.sin(EVEN * 99), EVEN**3, EVEN * 0, EVEN * 1e-320, EVEN * 8e307)
    for knots in (*tables, np.r_[EVEN[1:], np.inf], np.r_[EVEN[1:], np.nan], EVEN[:1], EVEN[:0]):
        check(search, knots, x)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint64])
def test_integers_are_found_among_members_of_any_range(dtype):
    among, limits = plait.jit(lambda x, members: np.isin(x, members), strict=True), np.iinfo(dtype)
    x = np.r_[np.arange(-2500, 2500).astype(dtype), np.array([limits.min, limits.max], dtype)]
    lows = [limits.min, limits.min + 1, limits.min + 5]
    for members in (
        [3, 100, 7],
        lows,
        [limits.max, limits.max - 1, limits.max],
        [*lows[:2], limits.max],
    ):
        check(among, x, np.array(members, dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_histogram_of_many_values_counts_those_on_its_edges_as_numpy_does(dtype):
    @plait.jit(strict=True)
    def histograms(x):
        return np.histogram(x, 30, (-1, 2))[0], np.histogram(x, EVEN**3)[0]

    edges = EVEN.astype(dtype)
    near = [*edges, *np.nextafter(edges, 9), *np.nextafter(edges, -9), np.nan, np.inf, -np.inf]
    for count in (5003, 5000, 7):
        check(histograms, np.r_[near, np.random.default_rng(0).normal(size=count)].astype(dtype))
