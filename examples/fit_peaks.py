"""Fits peaks to a noisy spectrum with SciPy and an exact Jacobian, and draws the fit."""

import numpy as np
from scipy.optimize import least_squares

import plait


def spectrum(parameters, x):
    """A baseline, and a Gaussian for each later row of height, centre and width."""
    y = np.full_like(x, parameters[0])
    for height, centre, width in parameters[1:].reshape(-1, 3):
        y += height * np.exp(-(((x - centre) / width) ** 2))
    return y


def residuals(parameters, x, observed):
    return spectrum(parameters, x) - observed


def drawing(observed, fitted, rows=16):
    """A column for each point, with a dot for the data and a star for the fit."""
    canvas = np.full((rows, len(observed)), " ")
    low, high = min(observed.min(), fitted.min()), max(observed.max(), fitted.max())
    for values, mark in ((observed, "."), (fitted, "*")):
        heights = np.round((values - low) / (high - low) * (rows - 1)).astype(int)
        canvas[rows - 1 - heights, np.arange(len(values))] = mark
    return "\n".join("".join(row).rstrip() for row in canvas)


if __name__ == "__main__":
    x, truth = (
        np.linspace(0, 10, 4000),
        np.array([0.2, 1.0, 3.0, 0.8, 0.6, 5.0, 1.0, 0.8, 8.0, 0.5]),
    )
    observed = spectrum(truth, x) + np.random.default_rng(0).normal(0, 0.05, len(x))
    guess = np.array([0.0, 1, 2.5, 1, 1, 5.5, 1, 1, 7.5, 1])
    fit = least_squares(plait.jit(residuals), guess, plait.jacobian(residuals), args=(x, observed))
    print(drawing(observed[::50], spectrum(fit.x, x)[::50]))
    print("true centres:  ", truth[2::3])
    print("fitted centres:", fit.x[2::3].round(1))
