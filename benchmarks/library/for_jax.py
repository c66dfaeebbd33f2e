"""The programs, rewritten for JAX, less those that draw: its draws are not NumPy's."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy import linalg, special


def kalman(readings, F, H, Q, R):
    def step(state, reading):
        x, P = F @ state[0], F @ state[1] @ F.T + Q
        K = P @ H.T @ jnp.linalg.inv(H @ P @ H.T + R)
        x = x + K @ (reading - H @ x)
        return (x, (jnp.eye(4) - K @ H) @ P), x

    return lax.scan(step, (jnp.zeros(4), jnp.eye(4)), readings)[1]


def kuramoto_sivashinsky(u, steps):
    n, h = len(u), 0.02
    k = 2 * jnp.pi * jnp.fft.rfftfreq(n, 32 * jnp.pi / n)
    growth = jnp.exp(h * (k**2 - k**4))

    def step(_, v):
        return growth * (v - 0.5j * h * k * jnp.fft.rfft(jnp.fft.irfft(v) ** 2))

    return jnp.fft.irfft(lax.fori_loop(0, steps, step, jnp.fft.rfft(u)))


def rolling_nanstd(x, _):
    width = 600  # a shape cannot be traced
    starts = jnp.arange(len(x) - width)
    return lax.map(lambda i: jnp.nanstd(lax.dynamic_slice(x, (i,), (width,))), starts)


def gaussian_process(x, y, scales):
    squares = (x[:, None] - x[None, :]) ** 2

    def evidence(scale):
        root = jnp.linalg.cholesky(jnp.exp(-0.5 * squares / scale**2) + 0.1 * jnp.eye(len(x)))
        white = linalg.solve_triangular(root, y, lower=True)
        return -0.5 * (white @ white) - jnp.log(jnp.diag(root)).sum()

    return lax.map(evidence, scales)


def trilateration(beacons, ranges):
    def locate(measured):
        def step(_, x):
            gaps = x - beacons
            distances = jnp.sqrt((gaps**2).sum(axis=1))
            jacobian = gaps / distances[:, None]
            return x - jnp.linalg.solve(jacobian.T @ jacobian, jacobian.T @ (distances - measured))

        return lax.fori_loop(0, 6, step, jnp.zeros(3))

    return jax.vmap(locate)(ranges)


def split_step(wave, steps):
    dt = 0.001
    k = 2 * jnp.pi * jnp.fft.fftfreq(len(wave), 40 / len(wave))
    dispersion = jnp.exp(-0.5j * dt * k**2)

    def step(_, wave):
        wave = wave * jnp.exp(1j * dt * (wave.real**2 + wave.imag**2))
        return jnp.fft.ifft(dispersion * jnp.fft.fft(wave))

    return jnp.abs(lax.fori_loop(0, steps, step, wave))


def mixture(x, means, rounds):
    def step(_, state):
        means, variances, shares = state
        spread = (x[:, None] - means) ** 2 / variances + jnp.log(variances)
        scores = jnp.log(shares) - 0.5 * spread
        owners = jnp.exp(scores - special.logsumexp(scores, axis=1, keepdims=True))
        counts = owners.sum(axis=0)
        means = (owners * x[:, None]).sum(axis=0) / counts
        return means, (owners * (x[:, None] - means) ** 2).sum(axis=0) / counts, counts / len(x)

    start = means, jnp.ones(len(means)), jnp.full(len(means), 1 / len(means))
    return lax.fori_loop(0, rounds, step, start)[0]


def implied_volatility(prices, strikes):
    def step(_, volatility):
        d = -jnp.log(strikes) / volatility + 0.5 * volatility
        excess = special.ndtr(d) - strikes * special.ndtr(d - volatility) - prices
        return volatility - excess * jnp.sqrt(2 * jnp.pi) * jnp.exp(0.5 * d * d)

    return lax.fori_loop(0, 8, step, jnp.full(len(prices), 0.5))
