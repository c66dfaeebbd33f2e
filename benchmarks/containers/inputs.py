"""Each program's title and its inputs."""

import numpy as np


def _graph(rng, nodes=200_000, degree=6):
    return np.arange(0, nodes * degree + 1, degree), rng.integers(nodes, size=nodes * degree)


def _sparse_edges(rng):
    return (rng.choice(rng.integers(10**12, size=80_000), (100_000, 2)),)


def _customers(rng, n=150_000):
    return rng.exponential(1.0, n), rng.exponential(48.0, n), 50


def _roads(rng, nodes=20_000):
    return rng.integers(nodes, size=(6 * nodes, 2)), rng.random(6 * nodes), nodes


PROGRAMS = {
    "breadth_first": ("Breadth-first search by lists, 200,000 nodes", _graph),
    "bursts": ("Bursts as a list of tuples, 600,000", lambda r: (r.normal(size=600_000), 1.0)),
    "a_star": ("A* with a dict and a set, 250²", lambda r: (1 + 4 * r.random((250, 250)),)),
    "flood_fill": ("Flood fill with a deque, 500²", lambda r: (r.random((500, 500)) < 0.2,)),
    "cell_lists": ("Cell lists, 15,000 points", lambda r: (r.random((15_000, 2)), 0.014)),
    "collatz_memo": ("Collatz with a memo table, 200,000", lambda r: (200_000,)),
    "union_find": ("Union-find in dicts, 100,000 edges", _sparse_edges),
    "event_queue": ("Event queue, 150,000 customers", _customers),
    "bigram_entropy": ("Bigrams in a `Counter`, 400,000", lambda r: (r.zipf(1.3, 400_000),)),
    "distinct_in_window": (
        "Distinct items in a window, 300,000",
        lambda r: (r.integers(20_000, size=300_000), 5000),
    ),
    "longest_rise": ("Longest rise by `bisect`, 400,000", lambda r: (r.random(400_000),)),
    "dijkstra": ("Dijkstra on lists of lists, 20,000 nodes", _roads),
}
