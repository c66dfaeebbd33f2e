"""How each library takes the derivatives of `training.py` and `derivatives.py`.

One stands where a `System` does.
"""

import importlib
from collections.abc import Callable
from enum import Enum
from functools import partial
from types import ModuleType

import numpy as np

from benchmarks.programs import derivatives, training
from benchmarks.systems import Run

_RATE = 0.01


class Differentiator(Enum):
    PLAIT = "Plait", "plait"
    FORWARD = "Plait, forward only", "plait"
    JAX = "JAX", "jax"
    TORCH = "PyTorch", "torch"

    def __init__(self, title: str, package: str) -> None:
        self.title, self.package = title, package

    def __str__(self) -> str:
        return self.title

    def module(self) -> ModuleType:
        return importlib.import_module(self.package)

    def open(self, name: str, threads: int) -> Run:
        """A run gives the loss, and the parameters after one step of descent."""
        if hasattr(derivatives, name):
            return self._open_whole(name, threads)
        module, arguments = self.module(), []
        loss = getattr(training, name)
        place: Callable = np.copy
        if self is Differentiator.TORCH:
            module.set_num_threads(threads)
            function, place = partial(_with_torch, module, partial(loss, module)), module.tensor
        elif self is Differentiator.JAX:
            function = module.jit(_descent(module, partial(loss, module.numpy)))
            place = module.device_put
        else:
            module.set_threads(threads)
            loss = partial(loss, np)
            is_forward = self is Differentiator.FORWARD
            function = module.jit(_forward(loss) if is_forward else _descent(module, loss))

        def run(inputs):
            if not arguments:
                arguments.extend(map(place, inputs.values()))
            count = sum(key.startswith("parameter") for key in inputs)
            value, moved = function(arguments[:count], *arguments[count:])
            return {str(n): np.asarray(x) for n, x in enumerate([value, *moved])}

        return run

    def _open_whole(self, name: str, threads: int) -> Run:
        module, arguments = self.module(), []
        job, place = getattr(derivatives, name), np.copy
        if self is Differentiator.TORCH:
            module.set_num_threads(threads)
            solve = partial(module.linalg.solve_triangular, upper=False)
            scan = partial(derivatives.plain_scan, module)
            function = partial(job, derivatives.Library(module, module.func, solve, scan))
            place = module.tensor
        elif self is Differentiator.JAX:
            module.config.update("jax_enable_x64", True)
            solve = partial(
                importlib.import_module("jax.scipy.linalg").solve_triangular, lower=True
            )
            library = derivatives.Library(module.numpy, module, solve, partial(_scan, module))
            function, place = module.jit(partial(job, library)), module.device_put
        else:
            module.set_threads(threads)
            solve = partial(importlib.import_module("scipy.linalg").solve_triangular, lower=True)
            library = derivatives.Library(np, module, solve, partial(derivatives.plain_scan, np))
            function = module.jit(partial(job, library), strict=True)

        def run(inputs):
            if not arguments:
                arguments.extend(map(place, inputs.values()))
            return {str(n): np.asarray(x) for n, x in enumerate(function(*arguments))}

        return run


def _scan(jax: ModuleType, step: Callable, state: object, count: int) -> tuple:
    return jax.lax.scan(lambda state, _: step(state), state, length=count)


def _forward(loss: Callable) -> Callable:
    return lambda parameters, *rest: (loss(parameters, *rest), [])


def _descent(module: ModuleType, loss: Callable) -> Callable:
    def step(parameters, *rest):
        value, slopes = module.value_and_grad(loss)(parameters, *rest)
        return value, [x - _RATE * slope for x, slope in zip(parameters, slopes, strict=True)]

    return step


def _with_torch(torch: ModuleType, loss: Callable, parameters: list, *rest: object) -> tuple:
    value = loss([x.requires_grad_() for x in parameters], *rest)
    slopes = torch.autograd.grad(value, parameters)
    with torch.no_grad():
        pairs = zip(parameters, slopes, strict=True)
        return value.detach(), [x.add(slope, alpha=-_RATE) for x, slope in pairs]
