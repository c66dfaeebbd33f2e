"""The programs, as a scientist writes them for NumPy and SciPy."""

import numpy as np
from scipy import linalg, special


def metropolis(rng, data, steps):
    chain = np.empty((steps, 2))
    mu, log_sd, current = 0.0, 0.0, -np.inf
    for i in range(steps):
        m, s = mu + 0.3 * rng.normal(), log_sd + 0.1 * rng.normal()
        proposed = -len(data) * s - 0.5 * np.sum((data - m) ** 2) * np.exp(-2 * s)
        if np.log(rng.random()) < proposed - current:
            mu, log_sd, current = m, s, proposed
        chain[i, 0], chain[i, 1] = mu, log_sd
    return chain


def kalman(readings, F, H, Q, R):
    x, P = np.zeros(4), np.eye(4)
    track = np.empty((len(readings), 4))
    for t in range(len(readings)):
        x = F @ x
        P = F @ P @ F.T + Q
        K = P @ H.T @ np.linalg.inv(H @ P @ H.T + R)
        x = x + K @ (readings[t] - H @ x)
        P = (np.eye(4) - K @ H) @ P
        track[t] = x
    return track


def kuramoto_sivashinsky(u, steps):
    n, h = len(u), 0.02
    k = 2 * np.pi * np.fft.rfftfreq(n, 32 * np.pi / n)
    growth = np.exp(h * (k**2 - k**4))
    v = np.fft.rfft(u)
    for _ in range(steps):
        v = growth * (v - 0.5j * h * k * np.fft.rfft(np.fft.irfft(v) ** 2))
    return np.fft.irfft(v)


def rolling_nanstd(x, width):
    out = np.empty(len(x) - width)
    for i in range(len(out)):
        out[i] = np.nanstd(x[i : i + width])
    return out


def particle_filter(rng, readings, count):
    particles = rng.normal(0.0, 1.0, count)
    estimates = np.empty(len(readings))
    for t in range(len(readings)):
        particles = 0.7 * particles + 0.2 * np.sin(particles) + rng.normal(0.0, 0.5, count)
        weights = np.exp(-0.5 * (readings[t] - particles) ** 2)
        weights /= weights.sum()
        estimates[t] = np.sum(weights * particles)
        positions = (rng.random() + np.arange(count)) / count
        particles = particles[np.minimum(np.searchsorted(np.cumsum(weights), positions), count - 1)]
    return estimates


def gaussian_process(x, y, scales):
    """The log evidence for each length scale."""
    squares = (x[:, None] - x[None, :]) ** 2
    evidence = np.empty(len(scales))
    for i in range(len(scales)):
        root = np.linalg.cholesky(np.exp(-0.5 * squares / scales[i] ** 2) + 0.1 * np.eye(len(x)))
        white = linalg.solve_triangular(root, y, lower=True)
        evidence[i] = -0.5 * (white @ white) - np.log(np.diag(root)).sum()
    return evidence


def bootstrap(rng, sample, rounds):
    medians = np.empty(rounds)
    for i in range(rounds):
        medians[i] = np.median(sample[rng.integers(0, len(sample), len(sample))])
    return np.percentile(medians, np.array([2.5, 97.5]))


def sparse_gradients(a, b, steps):
    x, residual, direction = np.zeros_like(b), b.copy(), b.copy()
    error = residual @ residual
    for _ in range(steps):
        product = a @ direction
        step = error / (direction @ product)
        x += step * direction
        residual -= step * product
        error, last = residual @ residual, error
        direction = residual + error / last * direction
    return x


def trilateration(beacons, ranges):
    """Gauss and Newton's method, for each position."""
    positions = np.empty((len(ranges), 3))
    for i in range(len(ranges)):
        x = np.zeros(3)
        for _ in range(6):
            gaps = x - beacons
            distances = np.sqrt((gaps**2).sum(axis=1))
            jacobian = gaps / distances.reshape(-1, 1)
            x = x - np.linalg.solve(jacobian.T @ jacobian, jacobian.T @ (distances - ranges[i]))
        positions[i] = x
    return positions


def epidemic(rng, people, runs):
    """Gillespie's algorithm. Gives the size and the length of each outbreak."""
    outcomes = np.empty((runs, 2))
    for run in range(runs):
        healthy, ill, time = people - 5, 5, 0.0
        while ill > 0:
            infections, recoveries = 2.0 * healthy * ill / people, 1.0 * ill
            time += rng.exponential(1 / (infections + recoveries))
            if rng.random() * (infections + recoveries) < infections:
                healthy, ill = healthy - 1, ill + 1
            else:
                ill -= 1
        outcomes[run, 0], outcomes[run, 1] = people - healthy, time
    return outcomes


def split_step(wave, steps):
    """The nonlinear Schrödinger equation."""
    dt = 0.001
    dispersion = np.exp(-0.5j * dt * (2 * np.pi * np.fft.fftfreq(len(wave), 40 / len(wave))) ** 2)
    for _ in range(steps):
        wave = wave * np.exp(1j * dt * (wave.real**2 + wave.imag**2))
        wave = np.fft.ifft(dispersion * np.fft.fft(wave))
    return np.abs(wave)


def mixture(x, means, rounds):
    """Expectation and maximisation, for normal distributions."""
    variances, shares = np.ones(len(means)), np.full(len(means), 1 / len(means))
    for _ in range(rounds):
        scores = np.log(shares) - 0.5 * ((x[:, None] - means) ** 2 / variances + np.log(variances))
        owners = np.exp(scores - special.logsumexp(scores, axis=1, keepdims=True))
        counts = owners.sum(axis=0)
        means = (owners * x[:, None]).sum(axis=0) / counts
        variances = (owners * (x[:, None] - means) ** 2).sum(axis=0) / counts
        shares = counts / len(x)
    return means


def implied_volatility(prices, strikes):
    """Newton's method on Black and Scholes's formula, for a spot price and a term of 1."""
    volatility = np.full(len(prices), 0.5)
    for _ in range(8):
        d = -np.log(strikes) / volatility + 0.5 * volatility
        excess = special.ndtr(d) - strikes * special.ndtr(d - volatility) - prices
        volatility = volatility - excess * np.sqrt(2 * np.pi) * np.exp(0.5 * d * d)
    return volatility
