"""The least rewrites with which Numba compiles the programs that it refuses or changes."""

import numpy as np

prange = range  # parallel Numba gets its own


def gelu(x, bias):
    """With Python's floats it would compute in float64."""
    y, single = x + bias, np.float32
    inner = single(0.7978845608) * (y + single(0.044715) * y * y * y)
    return single(0.5) * y * (single(1) + np.tanh(inner))


def softmax(x):
    out = np.empty_like(x)
    for i in range(len(x)):
        powers = np.exp(x[i] - x[i].max())
        out[i] = powers / powers.sum()
    return out


def layer_norm(x, scale, shift):
    out = np.empty_like(x)
    for i in range(len(x)):
        centred = x[i] - x[i].mean()
        out[i] = centred / np.sqrt((centred**2).mean() + 1e-5) * scale + shift
    return out


def mandelbrot(plane, limit):
    c = plane.ravel()
    z = np.zeros_like(c)
    counts = np.zeros(c.shape, np.int64)
    for _ in range(limit):
        inside = np.abs(z) < 2
        z[inside] = z[inside] ** 2 + c[inside]
        counts[inside] += 1
    return counts.reshape(plane.shape)


def life(grid, steps):
    """Its `np.roll` takes no axis."""
    n, m = grid.shape
    for _ in range(steps):
        following = np.empty_like(grid)
        for i in prange(n):
            above, row, below = grid[i - 1], grid[i], grid[(i + 1) % n]
            for j in range(m):
                left, right = j - 1, j + 1 if j + 1 < m else 0
                near = above[left] + above[j] + above[right] + row[left] + row[right]
                near += below[left] + below[j] + below[right]
                following[i, j] = near == 3 or (row[j] == 1 and near == 2)
        grid = following
    return grid
