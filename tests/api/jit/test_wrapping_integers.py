"""NumPy's integers wrap around, even where they are made of Python's."""

import numpy as np

import plait
from support.jitting import assert_alike


def test_numpy_integers_of_python_ints_wrap_around():
    def wrap(a, b, out):
        x, y, n = np.int64(a), np.int64(b), np.int64(len(out))
        out[0] = x * y
        both = np.array([a, b])
        wide = x + y, x - y, -x, abs(x), x * 3, x // -1, x + 1 > x, x * x >= 0, n * 2**61 * n
        narrow = x.astype(np.int32) * y.astype(np.int32), x.astype(np.uint64) - y.astype(np.uint64)
        for i in range(1, len(out)):
            out[i] = np.int64(i) * x + y
        return wide, narrow, both.sum(), both.prod(), both * both

    jitted = plait.jit(wrap, strict=True)
    for a, b in [(3, 4), (5, 6), (2**62 + 1, 2**62 + 7), (2**63 - 1, -5), (-(2**63), 2**40)]:
        ours, theirs = np.zeros(9, np.int64), np.zeros(9, np.int64)
        with np.errstate(all="ignore"):
            assert_alike((jitted(a, b, ours), ours), (wrap(a, b, theirs), theirs))
