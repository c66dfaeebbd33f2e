"""Whole derivatives, each written once for a `Library`: Plait with NumPy, JAX or PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from benchmarks.programs import training


@dataclass(frozen=True)
class Library:
    xp: ModuleType
    transforms: ModuleType  # with `grad`, `jacfwd`, `hessian` and `vmap`
    solve_lower: Callable
    scan: Callable  # `(step, state, count)` gives the last state, and a stack of what steps show


def plain_scan(xp, step, state, count):
    shown = []
    for _ in range(count):
        state, item = step(state)
        shown.append(item)
    return state, xp.stack(shown)


def gaussian_process(library, scales, x, y, identity):
    """The gradient of the marginal likelihood, by the logarithms of the kernel's scales."""
    xp = library.xp

    def likelihood(scales):
        z = x * xp.exp(scales[2:])
        squares = (z * z).sum(1)
        kernel = xp.exp(scales[0] + z @ z.T - (squares[:, None] + squares) / 2)
        factor = xp.linalg.cholesky(kernel + xp.exp(scales[1]) * identity)
        return (library.solve_lower(factor, y) ** 2).sum() / 2 + xp.log(xp.diag(factor)).sum()

    return [library.transforms.grad(likelihood)(scales)]


def gaussian_process_inputs(rng, count=400):
    x = rng.normal(size=(count, 4))
    y = np.sin(x.sum(1, keepdims=True))
    return {"scales": np.array([0.0, -2, 0, -1, 0, -1]), "x": x, "y": y, "identity": np.eye(count)}


def ode_jacobian(library, rates, start):
    """Predators and prey after each of 500 Runge-Kutta steps, by the four rates."""

    def path(rates):
        def step(y):
            k1 = training.slope(library.xp, rates, y)
            k2 = training.slope(library.xp, rates, y + 0.01 * k1)
            k3 = training.slope(library.xp, rates, y + 0.01 * k2)
            k4 = training.slope(library.xp, rates, y + 0.02 * k3)
            y = y + 0.02 / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            return y, y

        return library.scan(step, start, 500)[1]

    return [library.transforms.jacfwd(path)(rates)]


def ode_jacobian_inputs(rng):
    return {"rates": np.array([1.5, 1.0, 1.0, 3.0]), "start": np.ones(2)}


def cluster_hessian(library, atoms, identity):
    """The force constants of a Lennard-Jones cluster."""

    def energy(atoms):
        sixth = 1 / (((atoms[:, None] - atoms) ** 2).sum(-1) + identity) ** 3
        return 2 * (sixth * sixth - sixth).sum()

    return [library.transforms.hessian(energy)(atoms)]


def cluster_hessian_inputs(rng):
    lattice = np.indices((4, 4, 4)).reshape(3, -1).T * 1.1
    return {"atoms": lattice + rng.normal(0, 0.03, (64, 3)), "identity": np.eye(64)}


def per_sample(library, *arrays):
    """The gradient of an MLP's loss for each sample of a batch."""
    *parameters, x, labels = arrays

    def loss(parameters, x, label):
        return training.mlp(library.xp, parameters, x[None], label[None])

    transforms = library.transforms
    return transforms.vmap(transforms.grad(loss), (None, 0, 0))(parameters, x, labels)


def per_sample_inputs(rng):
    return training.mlp_inputs(rng, (64, 128, 128, 10))


def wave_adjoint(library, speed, pulse):
    """The gradient of what a line of sensors hears in 500 steps, by the speed of the medium."""
    xp = library.xp

    def misfit(speed):
        def step(state):
            before, u = state
            around = xp.roll(u, 1, 0) + xp.roll(u, -1, 0) + xp.roll(u, 1, 1) + xp.roll(u, -1, 1)
            after = 2 * u - before + speed * (around - 4 * u)
            return (u, after), after[8]

        return (library.scan(step, (pulse, pulse), 500)[1] ** 2).sum()

    return [library.transforms.grad(misfit)(speed)]


def wave_adjoint_inputs(rng, side=128):
    pulse = np.exp(-((np.indices((side, side)) - side / 2) ** 2).sum(0) / 20)
    return {"speed": rng.uniform(0.19, 0.21, (side, side)), "pulse": pulse}
