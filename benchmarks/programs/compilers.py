"""How each compiler runs a program. A `Compiler` stands where a `System` does for a model."""

import copy
import importlib
import os
from collections.abc import Callable
from enum import Enum
from types import FunctionType, ModuleType

import numpy as np

from benchmarks.programs import for_numba, kernels
from benchmarks.programs.cases import CASES, Group
from benchmarks.systems import Run


class Compiler(Enum):
    PLAIT = "Plait", "plait"
    NUMPY = "NumPy", "numpy"
    JAX = "JAX", "jax"
    NUMBA = "Numba", "numba"
    PARALLEL_NUMBA = "Numba, parallel", "numba"
    INDUCTOR = "Inductor", "torch"

    def __init__(self, title: str, package: str) -> None:
        self.title, self.package = title, package

    def __str__(self) -> str:
        return self.title

    def can_run(self, name: str) -> bool:
        case = CASES[name]
        if self is Compiler.PARALLEL_NUMBA and case.group is Group.CONTAINERS:
            return False
        return self.package not in case.without and (
            self is not Compiler.INDUCTOR or case.is_straight
        )

    def module(self) -> ModuleType:
        return importlib.import_module(self.package)

    def open(self, name: str, threads: int) -> Run:
        """The result takes the arguments by position, as the values of a dict."""
        case, function, place = CASES[name], *self._compile(name, threads)
        arguments: list = []

        def run(inputs):
            if not arguments:
                arguments.extend(map(place, inputs.values()))
            if case.overwrites and self is not Compiler.JAX:
                np.copyto(arguments[0], inputs["0"])
            if isinstance(arguments[0], np.random.Generator):
                arguments[0].bit_generator.state = inputs["0"].bit_generator.state
            for _ in range(case.calls):
                result = function(*arguments)
            if isinstance(result, list):  # to make an array of it would take longer than the call
                return {"result": result}
            if isinstance(result, tuple):
                result, _ = self.module().block_until_ready(result)
            return {"result": np.asarray(result)}  # which waits for JAX

        return run

    def _compile(self, name: str, threads: int) -> tuple[Callable, Callable]:
        """The function, and what puts an argument where the function wants it."""
        module, function = self.module(), getattr(_home(name), name)
        match self:
            case Compiler.PLAIT:
                module.set_threads(threads)
                function = module.jit(function, strict=not CASES[name].calls_python)
            case Compiler.JAX:
                module.config.update("jax_enable_x64", True)
                rewritten = _file(name, "for_jax")
                return module.jit(getattr(rewritten, name)), module.device_put
            case Compiler.NUMBA | Compiler.PARALLEL_NUMBA:
                function = _with_numba(module, name, self is Compiler.PARALLEL_NUMBA)
                module.set_num_threads(threads)
                return function, _for_numba
            case Compiler.INDUCTOR:
                os.environ["TORCHINDUCTOR_FREEZING"] = "1"
                module.set_num_threads(threads)
                function = module.compile(function)
        return function, _copied


def _home(name: str) -> ModuleType:
    return importlib.import_module(f"benchmarks.{CASES[name].group.value}")


def _file(name: str, stem: str) -> ModuleType:
    return importlib.import_module(f"{_home(name).__package__}.{stem}")


def _copied(argument):
    return argument.copy("K") if isinstance(argument, np.ndarray) else copy.deepcopy(argument)


def _for_numba(argument):
    """It takes a sparse matrix as its three arrays."""
    is_sparse = hasattr(argument, "indptr")
    return (argument.data, argument.indices, argument.indptr) if is_sparse else _copied(argument)


def _with_numba(numba: ModuleType, name: str, is_parallel: bool) -> Callable:
    """Numba calls only what is decorated. This process runs nothing else, so it rebinds all."""
    entry = getattr(_file(name, "for_numba"), name, None) or getattr(_home(name), name)
    kernels.prange = for_numba.prange = numba.prange
    plain = _file(name, "plain")
    for other, function in list(vars(plain).items()):
        if isinstance(function, FunctionType):
            setattr(plain, other, numba.njit(function))
    compiled = numba.njit(entry, parallel=is_parallel)
    setattr(_home(name), name, compiled)
    return compiled
