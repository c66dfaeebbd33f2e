"""The least rewrites with which Numba compiles the programs. It has no FFT and no SciPy."""

import math

import numpy as np


def gaussian_process(x, y, scales):
    squares = (x[:, None] - x[None, :]) ** 2
    evidence = np.empty(len(scales))
    for i in range(len(scales)):
        root = np.linalg.cholesky(np.exp(-0.5 * squares / scales[i] ** 2) + 0.1 * np.eye(len(x)))
        white = y.copy()
        for row in range(len(y)):
            for column in range(row):
                white[row] -= root[row, column] * white[column]
            white[row] /= root[row, row]
        evidence[i] = -0.5 * (white @ white) - np.log(np.diag(root)).sum()
    return evidence


def sparse_gradients(a, b, steps):
    values, columns, starts = a
    x, residual, direction = np.zeros_like(b), b.copy(), b.copy()
    error, product = residual @ residual, np.empty_like(b)
    for _ in range(steps):
        for row in range(len(b)):
            total = 0.0
            for n in range(starts[row], starts[row + 1]):
                total += values[n] * direction[columns[n]]
            product[row] = total
        step = error / (direction @ product)
        x += step * direction
        residual -= step * product
        error, last = residual @ residual, error
        direction = residual + error / last * direction
    return x


def mixture(x, means, rounds):
    variances, shares = np.ones(len(means)), np.full(len(means), 1 / len(means))
    for _ in range(rounds):
        owners = np.log(shares) - 0.5 * ((x[:, None] - means) ** 2 / variances + np.log(variances))
        for row in owners:
            top = row.max()
            for k in range(len(row)):
                row[k] = math.exp(row[k] - top)
            row /= row.sum()
        counts = owners.sum(axis=0)
        means = (owners * x[:, None]).sum(axis=0) / counts
        variances = (owners * (x[:, None] - means) ** 2).sum(axis=0) / counts
        shares = counts / len(x)
    return means


def implied_volatility(prices, strikes):
    volatility = np.full(len(prices), 0.5)
    for _ in range(8):
        for i in range(len(prices)):
            d = -math.log(strikes[i]) / volatility[i] + 0.5 * volatility[i]
            first, second = math.erfc(-d * 0.5**0.5), math.erfc((volatility[i] - d) * 0.5**0.5)
            excess = 0.5 * (first - strikes[i] * second) - prices[i]
            volatility[i] -= excess * math.sqrt(2 * math.pi) * math.exp(0.5 * d * d)
    return volatility
