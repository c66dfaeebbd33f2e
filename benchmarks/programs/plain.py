"""The programs, as a NumPy user would write them. Plait compiles these unchanged."""

import math

import numpy as np


def gelu(x, bias):
    y = x + bias
    return 0.5 * y * (1 + np.tanh(0.7978845608 * (y + 0.044715 * y * y * y)))


def softmax(x):
    powers = np.exp(x - x.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def layer_norm(x, scale, shift):
    centred = x - x.mean(axis=1, keepdims=True)
    variance = (centred**2).mean(axis=1, keepdims=True)
    return centred / np.sqrt(variance + 1e-5) * scale + shift


def distances(points):
    return np.sqrt(((points[:, None, :] - points[None, :, :]) ** 2).sum(axis=2))


def small_call(x):
    return x * 2 + 1


def conjugate_gradients(a, b):
    x = np.zeros_like(b)
    residual = b.copy()
    direction = b.copy()
    error = residual @ residual
    while error > 1e-20:
        product = a @ direction
        step = error / (direction @ product)
        x += step * direction
        residual -= step * product
        previous, error = error, residual @ residual
        direction = residual + error / previous * direction
    return x


def lorenz(state):
    x, y, z = state
    return np.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])


def runge_kutta(state, dt, steps):
    for _ in range(steps):
        k1 = lorenz(state)
        k2 = lorenz(state + dt / 2 * k1)
        k3 = lorenz(state + dt / 2 * k2)
        k4 = lorenz(state + dt * k3)
        state = state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return state


def fibonacci(n):
    if n < 2:
        return n
    return fibonacci(n - 1) + fibonacci(n - 2)


def jacobi(u, sweeps):
    for _ in range(sweeps):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u


def mandelbrot(c, limit):
    z = np.zeros_like(c)
    counts = np.zeros(c.shape, np.int64)
    for _ in range(limit):
        inside = np.abs(z) < 2
        z[inside] = z[inside] ** 2 + c[inside]
        counts[inside] += 1
    return counts


def n_body(position, velocity, mass, dt, steps):
    for _ in range(steps):
        gap = position[None, :, :] - position[:, None, :]
        squared = (gap**2).sum(axis=2) + 0.01
        pull = mass / (squared * np.sqrt(squared))
        velocity = velocity + dt * (gap * pull[:, :, None]).sum(axis=1)
        position = position + dt * velocity
    return position


def k_means(points, centres, rounds):
    centres = centres.copy()
    for _ in range(rounds):
        squared = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2)
        nearest = np.argmin(squared, axis=1)
        for k in range(len(centres)):
            members = points[nearest == k]
            centres[k] = members.sum(axis=0) / len(members)
    return centres


def cholesky(a):
    lower = np.zeros_like(a)
    for i in range(len(a)):
        for j in range(i):
            lower[i, j] = (a[i, j] - lower[i, :j] @ lower[j, :j]) / lower[j, j]
        lower[i, i] = np.sqrt(a[i, i] - lower[i, :i] @ lower[i, :i])
    return lower


def edit_distance(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), np.int64)
    table[:, 0] = np.arange(len(a) + 1)
    table[0, :] = np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            change = 0 if a[i - 1] == b[j - 1] else 1
            table[i, j] = min(
                table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + change
            )
    return table[-1, -1]


def saxpy(a, x, y, out):
    for i in range(len(x)):
        out[i] = a * x[i] + y[i]
    return out


def scalar_stencil(u, out):
    for i in range(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            out[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
    return out


def wiggle(x):
    return math.sin(1 / x)


def simpson(f, a, b, fa, fm, fb, tolerance):
    middle = (a + b) / 2
    fl, fr = f((a + middle) / 2), f((middle + b) / 2)
    coarse = (b - a) / 6 * (fa + 4 * fm + fb)
    fine = (b - a) / 12 * (fa + 4 * fl + 2 * fm + 4 * fr + fb)
    if abs(fine - coarse) < tolerance:
        return fine
    left = simpson(f, a, middle, fa, fl, fm, tolerance / 2)
    return left + simpson(f, middle, b, fm, fr, fb, tolerance / 2)


def quadrature(a, b, tolerance):
    return simpson(wiggle, a, b, wiggle(a), wiggle((a + b) / 2), wiggle(b), tolerance)


def pendulum_with_warning(angle, steps):
    speed = 0.0
    for i in range(steps):
        speed -= 0.001 * math.sin(angle)
        angle += 0.001 * speed
        if abs(angle) > 100:
            print("diverged at step", i)  # never reached
    return angle


def lasso_on_fortran_columns(x, y, sweeps):
    w, residual = np.zeros(x.shape[1]), y.copy()
    for _ in range(sweeps):
        for j in range(x.shape[1]):
            column = x[:, j]
            z = w[j] + column @ residual / (column @ column)
            new = np.sign(z) * max(abs(z) - 0.01, 0.0)
            residual -= (new - w[j]) * column
            w[j] = new
    return w


def ranks(x):
    out = np.empty(len(x))
    out[np.argsort(x)] = np.arange(len(x))
    return out


def even_histogram(x):
    return np.histogram(x, bins=200, range=(-4.0, 4.0))[0]


def life(grid, steps):
    for _ in range(steps):
        rolled = (np.roll(np.roll(grid, i, 0), j, 1) for i in (-1, 0, 1) for j in (-1, 0, 1))
        near = sum(rolled) - grid
        grid = ((near == 3) | ((grid == 1) & (near == 2))).astype(np.uint8)
    return grid


def long_formula(a, b):
    return formula_of(a, b, np.sqrt(a), np.log(1 + b))


def formula_of(a, b, root, logarithm):
    """About 450 ops in a straight line that reuse their intermediates, as computer algebra does."""

    def step(values, k):
        p, q, r, s = values[-1], values[len(values) // 2], values[len(values) // 3], values[-2]
        return (
            *values,
            (0.1 * k + p * (0.3 + q * (0.2 - 0.1 * r)) - 0.2 * s * a) * (0.4 + 0.1 * b),
        )

    def ten(v):
        v = step(step(step(step(step(v, 1), 2), 3), 4), 5)
        return step(step(step(step(step(v, 4), 3), 2), 1), 0)

    v = ten(ten(ten((a, b, root, logarithm))))
    return v[-1] * v[5] + v[9] * v[-3] - v[14] * v[20] + v[25] * v[7] + v[17] / (1 + v[11] * v[11])


def fluxes(field, mask, dz, out):
    """Slices of a 4-D field, written in place into a 5-D array whose last axes are short."""
    slope = np.zeros(mask.shape)
    slope[:, :, :-1] = mask[:, :, :-1] * (field[:, :, 1:, 0] - field[:, :, :-1, 0]) / dz[:-1]
    total = np.zeros(mask.shape)[1:-2, 2:-2]
    for side in range(2):
        for up in range(2):
            below = np.minimum(slope[1 + side : -2 + side, 2:-2, : -up or None], 0) - 1
            ratio = (field[2:-1, 2:-2, up:, 0] - field[1:-2, 2:-2, up:, 0]) / below
            taper = 0.5 * (1 + np.tanh(1 - np.abs(ratio))) * mask[1:-2, 2:-2, up:]
            total[:, :, up:] += dz[: -up or None] * np.maximum(0.1, taper)
            out[1:-2, 2:-2, up:, side, up] = taper * ratio
    return total


def few_rows(x, w):
    return np.maximum(x @ w, 0)
