"""What the GPU's benchmark runs, and what each result must be."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from threading import Barrier, Lock
from typing import TYPE_CHECKING, Any

import numpy as np

from benchmarks.agreement import TOLERANCE, relative_error
from benchmarks.gpu import programs
from benchmarks.gpu.contenders import CONTENDERS, Contender
from benchmarks.process import BenchmarkError
from benchmarks.timing import Effort, Timing, compare

if TYPE_CHECKING:
    from benchmarks.gpu.networks import Network

EFFORT = Effort(rounds=9, seconds=0.5)
CALLS_IN_A_TURN = 20
_TF32_TOLERANCE = 1e-2


@dataclass
class Case:
    title: str
    tf32: bool

    @cached_property
    def expected(self) -> np.ndarray:
        raise NotImplementedError

    def compile(self, contender: Contender) -> Callable[[], Any]:
        raise NotImplementedError

    def turn(self, name: str, contender: Contender) -> Callable[[], float]:
        """Gives the seconds of one call. The result is checked first, in the steady state."""
        call = self.compile(contender)
        _time(call, contender.wait)
        error = relative_error({"y": contender.fetch(call())}, {"y": self.expected})
        if error > (_TF32_TOLERANCE if self.tf32 else TOLERANCE):
            raise BenchmarkError(f"{name} is off by {error:.1e} on {self.title}")
        return partial(_time, call, contender.wait)

    def race(self, all_compiled: Barrier, gpu: Lock) -> dict[str, Timing]:
        early = {name: make for name, make in CONTENDERS.items() if name != "JAX"}
        try:
            turns = {name: self.turn(name, make(self.tf32)) for name, make in early.items()}
        finally:
            all_compiled.wait()
        with gpu:
            turns["JAX"] = self.turn("JAX", CONTENDERS["JAX"](self.tf32))
            return compare(turns, EFFORT)


@dataclass
class ProgramCase(Case):
    program: programs.Program
    make_arrays: Callable[[], list[np.ndarray]]

    @cached_property
    def expected(self) -> np.ndarray:
        wide = (array.astype(np.float64) for array in self.make_arrays())
        return self.program(np)(*wide).astype(np.float32)

    def compile(self, contender: Contender) -> Callable[[], Any]:
        return contender.program(self.program, self.make_arrays())


@dataclass
class NetworkCase(Case):
    name: str
    sizes: tuple[int, ...]

    @cached_property
    def network(self) -> "Network":
        from benchmarks.gpu import networks

        return getattr(networks, self.name)(*self.sizes)

    @cached_property
    def expected(self) -> np.ndarray:
        import torch

        with torch.no_grad():
            return self.network.module(*map(torch.from_numpy, self.network.inputs)).numpy()

    def compile(self, contender: Contender) -> Callable[[], Any]:
        return contender.network(self.network)


def _time(call: Callable[[], Any], wait: Callable[[Any], None]) -> float:
    """The seconds of one call, among several that are queued back to back."""
    start = time.perf_counter()
    for _ in range(CALLS_IN_A_TURN):
        result = call()
    wait(result)
    return (time.perf_counter() - start) / CALLS_IN_A_TURN


def _array(title: str, program: programs.Program, *shapes: tuple[int, ...]) -> Case:
    size = " x ".join(f"{length:,}" for length in shapes[0])
    return ProgramCase(f"{title}, {size}", False, program, partial(programs.normal, *shapes))


def _encoder(batch: int, length: int) -> Case:
    arrays = partial(programs.encoder_arrays, batch, length)
    return ProgramCase(f"Encoder in NumPy, {batch} x {length:,}", False, programs.encoder, arrays)


_SQUARE = (8192, 8192)  # far larger than any GPU's cache

TABLES = {
    "gpu-programs": [
        _array("GELU", programs.elementwise, _SQUARE, (8192,), (8192,)),
        _array("Softmax", programs.softmax, (65536, 1024), (1024,), (1024,)),
        _array("Softmax", programs.softmax, _SQUARE, (8192,), (8192,)),
        _array("Layer norm", programs.layer_norm, (65536, 1024), (1024,), (1024,)),
        _array("Layer norm", programs.layer_norm, (128, 1024), (1024,), (1024,)),
        _array("Standardised columns", programs.standardise, (65536, 1024)),
        _array("Log-sum-exp of columns", programs.log_sum_exp, _SQUARE),
        _array("Symmetric part", programs.symmetrise, _SQUARE),
        _array("Laplacian", programs.laplacian, _SQUARE),
        _array("Gravity", programs.gravity, (8192, 3)),
    ],
    "gpu-networks": [
        _encoder(1, 128),
        _encoder(1, 2048),
        NetworkCase("MiniLM, 1 x 128", False, "minilm", (1, 128)),
        NetworkCase("MiniLM, 32 x 128", False, "minilm", (32, 128)),
        NetworkCase("MiniLM, 32 x 128, TF32", True, "minilm", (32, 128)),
        NetworkCase("ResNet-50, 1", False, "resnet50", (1,)),
        NetworkCase("ResNet-50, 32", False, "resnet50", (32,)),
        NetworkCase("ResNet-50, 32, TF32", True, "resnet50", (32,)),
    ],
}
