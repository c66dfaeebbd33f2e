"""The programs, rewritten for JAX with `lax` loops. It has no recursion that depends on data."""

import jax
import jax.numpy as jnp
from jax import lax

from benchmarks.programs.plain import formula_of


def gelu(x, bias):
    y = x + bias
    return 0.5 * y * (1 + jnp.tanh(0.7978845608 * (y + 0.044715 * y * y * y)))


def softmax(x):
    return jax.nn.softmax(x, axis=1)


def layer_norm(x, scale, shift):
    centred = x - x.mean(axis=1, keepdims=True)
    variance = (centred**2).mean(axis=1, keepdims=True)
    return centred / jnp.sqrt(variance + 1e-5) * scale + shift


def distances(points):
    return jnp.sqrt(((points[:, None, :] - points[None, :, :]) ** 2).sum(axis=2))


def small_call(x):
    return x * 2 + 1


def conjugate_gradients(a, b):
    def iterate(state):
        x, residual, direction, error = state
        product = a @ direction
        step = error / (direction @ product)
        residual = residual - step * product
        new = residual @ residual
        return x + step * direction, residual, residual + new / error * direction, new

    return lax.while_loop(lambda s: s[3] > 1e-20, iterate, (jnp.zeros_like(b), b, b, b @ b))[0]


def runge_kutta(state, dt, steps):
    def lorenz(state):
        x, y, z = state
        return jnp.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])

    def step(_, state):
        k1 = lorenz(state)
        k2 = lorenz(state + dt / 2 * k1)
        k3 = lorenz(state + dt / 2 * k2)
        k4 = lorenz(state + dt * k3)
        return state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

    return lax.fori_loop(0, steps, step, state)


def jacobi(u, sweeps):
    def sweep(_, u):
        mean = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        return u.at[1:-1, 1:-1].set(mean)

    return lax.fori_loop(0, sweeps, sweep, u)


def mandelbrot(c, limit):
    def step(_, state):
        z, counts = state
        inside = jnp.abs(z) < 2
        return jnp.where(inside, z**2 + c, z), counts + inside

    return lax.fori_loop(0, limit, step, (jnp.zeros_like(c), jnp.zeros(c.shape, jnp.int64)))[1]


def n_body(position, velocity, mass, dt, steps):
    def step(_, state):
        position, velocity = state
        gap = position[None, :, :] - position[:, None, :]
        squared = (gap**2).sum(axis=2) + 0.01
        pull = mass / (squared * jnp.sqrt(squared))
        velocity = velocity + dt * (gap * pull[:, :, None]).sum(axis=1)
        return position + dt * velocity, velocity

    return lax.fori_loop(0, steps, step, (position, velocity))[0]


def k_means(points, centres, rounds):
    def step(_, centres):
        nearest = jnp.argmin(((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2), axis=1)
        totals = jax.ops.segment_sum(points, nearest, len(centres))
        return totals / jnp.bincount(nearest, length=len(centres))[:, None]

    return lax.fori_loop(0, rounds, step, centres)


def cholesky(a):
    """A slice cannot grow, so whole rows are multiplied. Their tails are still zero."""

    def row(i, lower):
        def element(j, new):
            return new.at[j].set((a[i, j] - new @ lower[j]) / lower[j, j])

        new = lax.fori_loop(0, i, element, jnp.zeros(len(a)))
        return lower.at[i].set(new.at[i].set(jnp.sqrt(a[i, i] - new @ new)))

    return lax.fori_loop(0, len(a), row, jnp.zeros_like(a))


def edit_distance(a, b):
    def row(above, letter):
        def cell(left, seen):
            up, corner, other = seen
            best = jnp.minimum(jnp.minimum(up, left) + 1, corner + (letter != other))
            return best, best

        first = above[0] + 1
        return jnp.append(first, lax.scan(cell, first, (above[1:], above[:-1], b))[1]), None

    return lax.scan(row, jnp.arange(len(b) + 1), a)[0][-1]


def saxpy(a, x, y, out):
    return a * x + y


def scalar_stencil(u, out):
    mean = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return out.at[1:-1, 1:-1].set(mean)


def lasso_on_fortran_columns(x, y, sweeps):
    columns = x.T

    def update(trip, state):
        (w, residual), j = state, trip % len(columns)
        z = w[j] + columns[j] @ residual / (columns[j] @ columns[j])
        new = jnp.sign(z) * jnp.maximum(abs(z) - 0.01, 0.0)
        return w.at[j].set(new), residual - (new - w[j]) * columns[j]

    return lax.fori_loop(0, sweeps * len(columns), update, (jnp.zeros(len(columns)), y))[0]


def ranks(x):
    return jnp.empty(len(x)).at[jnp.argsort(x)].set(jnp.arange(len(x), dtype=float))


def even_histogram(x):
    return jnp.histogram(x, bins=200, range=(-4.0, 4.0))[0].astype(int)


def life(grid, steps):
    def step(_, grid):
        near = sum(jnp.roll(grid, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1)) - grid
        return ((near == 3) | ((grid == 1) & (near == 2))).astype(jnp.uint8)

    return lax.fori_loop(0, steps, step, grid)


def long_formula(a, b):
    return formula_of(a, b, jnp.sqrt(a), jnp.log(1 + b))


def fluxes(field, mask, dz, out):
    """It returns what the plain program leaves in `out` too, or it would skip that work."""
    steps = mask[:, :, :-1] * (field[:, :, 1:, 0] - field[:, :, :-1, 0]) / dz[:-1]
    slope, total = jnp.zeros(mask.shape).at[:, :, :-1].set(steps), jnp.zeros(mask.shape)[1:-2, 2:-2]
    for side in range(2):
        for up in range(2):
            below = jnp.minimum(slope[1 + side : -2 + side, 2:-2, : -up or None], 0) - 1
            ratio = (field[2:-1, 2:-2, up:, 0] - field[1:-2, 2:-2, up:, 0]) / below
            taper = 0.5 * (1 + jnp.tanh(1 - abs(ratio))) * mask[1:-2, 2:-2, up:]
            total = total.at[:, :, up:].add(dz[: -up or None] * jnp.maximum(0.1, taper))
            out = out.at[1:-2, 2:-2, up:, side, up].set(taper * ratio)
    return total, out


def few_rows(x, w):
    return jnp.maximum(x @ w, 0)
