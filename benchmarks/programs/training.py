"""Losses, to be differentiated by a list of parameters. `xp` is NumPy, JAX's NumPy or PyTorch."""

from itertools import pairwise

import numpy as np


def mlp(xp, parameters, x, labels):
    """The cross-entropy of a network with ReLU. `labels` are one-hot."""
    for n in (0, 2):
        x = x @ parameters[n] + parameters[n + 1]
        x = xp.where(x > 0, x, 0)
    logits = x @ parameters[4] + parameters[5]
    logits = logits - xp.amax(logits, 1)[:, None]
    return (xp.log(xp.exp(logits).sum(1)) - (logits * labels).sum(1)).mean()


def mlp_inputs(rng, widths=(784, 512, 512, 10)):
    inputs = {}
    for n, (rows, columns) in enumerate(pairwise(widths)):
        inputs[f"parameter w{n}"] = rng.standard_normal((rows, columns), np.float32) / rows**0.5
        inputs[f"parameter b{n}"] = np.zeros(columns, np.float32)
    labels = np.eye(10, dtype=np.float32)[rng.integers(10, size=128)]
    return inputs | {"x": rng.standard_normal((128, widths[0]), np.float32), "labels": labels}


def slope(xp, rates, y):
    meetings = y[0] * y[1]
    return xp.stack([rates[0] * y[0] - rates[1] * meetings, rates[2] * meetings - rates[3] * y[1]])


def adaptive(xp, parameters, y):
    """Predators and prey, by the Bogacki-Shampine pair. The data decide each step's length."""
    (rates,), time, step, end = parameters, 0.0, 0.01, 10.0
    while time < end:
        step = min(step, end - time)
        k1 = slope(xp, rates, y)
        k2 = slope(xp, rates, y + step / 2 * k1)
        k3 = slope(xp, rates, y + step * 0.75 * k2)
        onward = y + step * (2 * k1 + 3 * k2 + 4 * k3) / 9
        k4 = slope(xp, rates, onward)
        error = abs(step * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * k4) / 72).max()
        if error < 1e-5:
            time, y = time + step, onward
        step = step * (1.25 if error < 3e-6 else 0.7 if error > 8e-6 else 1.0)
    return (y * y).sum()


def adaptive_inputs():
    return {"parameter": np.array([1.5, 1.0, 1.0, 3.0]), "y": np.ones(2)}


def recurrence(xp, parameters):
    """Reads and writes one element in each trip."""
    (x,) = parameters
    a = x.copy()
    for i in range(1, len(a)):
        a[i] = xp.sin(a[i - 1]) * a[i] + x[i]
    return a.sum()
